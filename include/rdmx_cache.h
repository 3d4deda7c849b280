/* SPDX-License-Identifier: Apache-2.0 */
/**
 * A registration cache: regions for buffers that come and go, kept for their next use.
 *
 * The rules of rdma.h on errors and options hold here too. A cache serves any number of threads.
 * The child of a fork() opens its own context and cache, and leaves its parent's alone.
 *
 * The cache notices when memory is freed, unmapped, remapped or dropped, and ends its regions
 * there. Where it could not notice, it keeps a region only while that is held: in files and shared
 * memory, and on a host that forbids userfaultfd().
 */
#ifndef RDMX_CACHE_H
#define RDMX_CACHE_H

#include "rdma.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rdmx_cache;

enum rdmx_cache_flags {
    /**
     * The caller promises to call rdmx_cache_invalidate() before memory that went through the cache
     * is freed, unmapped, remapped or dropped. The cache then watches nothing, and keeps any
     * region.
     */
    RDMX_CACHE_CALLER_INVALIDATES = 1 << 0,
};

struct rdmx_cache_opts {
    size_t size;
    uint64_t max_bytes;   /* pinned at once, each region counted in whole pages; default 4 GiB */
    uint32_t max_regions; /* default 1024 */
    uint32_t reserved;
    uint64_t flags; /* enum rdmx_cache_flags */
};

/** Open an empty cache on @ctx, which stays open as long as the cache. Returns 0. */
int rdmx_cache_open(struct rdmx_ctx *ctx, const struct rdmx_cache_opts *opts,
                    struct rdmx_cache **out);

/** Close @cache and all its regions, held or not. Closing NULL does nothing. */
void rdmx_cache_close(struct rdmx_cache *cache);

/**
 * Find or register a region that covers @len bytes at @data, and hold it until rdmx_cache_put().
 * It has exactly the remote rights in @access (enum rdmx_access). With any, it is the buffer and no
 * more; with none it may start earlier, so name the buffer by rdmx_mr_local_at(). Regions that
 * nobody holds make room for it, the least recently used first. Returns 0 or:
 *
 *   -EAGAIN  held regions fill the cache: put some back and try again
 *   -ENOMEM  the buffer is larger than max_bytes, or cannot be pinned with nothing left to evict
 *   -EFAULT  it is not mapped, or not writable and without RDMX_READ_ONLY
 */
int rdmx_cache_get(struct rdmx_cache *cache, const void *data, size_t len, unsigned access,
                   struct rdmx_mr **out);

/**
 * End one hold on @mr, once the operations that use it have ended. If the cache keeps it, its
 * keys go on working until it is evicted or invalidated. Returns 0 or -EINVAL (it is not held).
 */
int rdmx_cache_put(struct rdmx_cache *cache, struct rdmx_mr *mr);

/**
 * Never again serve a region that now overlaps @len bytes at @data. Each closes at once or, if it
 * is held, with its last rdmx_cache_put(). NULL and SIZE_MAX stand for all memory. Returns 0.
 */
int rdmx_cache_invalidate(struct rdmx_cache *cache, const void *data, size_t len);

struct rdmx_cache_info {
    size_t size;
    uint64_t hits; /* since it was opened, as are the next three */
    uint64_t misses;
    uint64_t evictions;
    uint64_t invalidations; /* regions, not calls */
    uint64_t regions;       /* now, as are the rest */
    uint64_t bytes;
    uint64_t held_regions;
    uint64_t held_bytes;
    uint64_t unwatched; /* misses so far whose region could not be kept */
};

/** Describe @cache in @info, whose size the caller sets. Returns 0. */
int rdmx_cache_query(struct rdmx_cache *cache, struct rdmx_cache_info *info);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
