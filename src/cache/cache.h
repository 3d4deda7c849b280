/* For the layers that are given a cache. */
#ifndef RDMX_CACHE_CACHE_H
#define RDMX_CACHE_CACHE_H

#include "rdmx_cache.h"

const struct rdmx_ctx *rdmxi_cache_ctx(const struct rdmx_cache *cache);

#endif
