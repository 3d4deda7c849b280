/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The inner nodes that a compute node has seen, shared by its threads. Nothing keeps them fresh.
 * Since a node is never freed and keeps its low fence, a stale one still leads to the left of the
 * key's node, whose high fence then shows the mistake.
 */
#ifndef YCSB_STORES_BTREE_CACHE_H
#define YCSB_STORES_BTREE_CACHE_H

#include "btree_node.h"

struct cache;

/* A node on the way to a key, as its parent describes it. */
struct step {
    struct rdmx_gaddr addr;
    uint64_t high;
    unsigned level; /* ROOT_LEVEL if it is not known */
};

#define ROOT_LEVEL UINT16_MAX

/* A cache of at most @bytes, for free(); NULL with the failure noted. */
struct cache *cache_create(const struct shape *shape, uint64_t bytes);

void cache_put(struct cache *cache, struct rdmx_gaddr addr, struct node *node);

/* Take @step down towards @key, through nodes of level @lowest or more. Returns whether it moved.
 */
bool cache_descend(struct cache *cache, uint64_t key, unsigned lowest, struct step *step);

#endif
