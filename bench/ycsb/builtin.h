/* SPDX-License-Identifier: Apache-2.0 */
/* The stores that --store knows by name: those of rdmx_kv.h. */
#ifndef YCSB_BUILTIN_H
#define YCSB_BUILTIN_H

#include <rdmx/rdmx_ycsb.h>

extern const struct rdmx_ycsb_store hash_store;
extern const struct rdmx_ycsb_store btree_store;

#endif
