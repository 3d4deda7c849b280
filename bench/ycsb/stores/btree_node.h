/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A tree node in remote memory: one word, then room for two copies.
 *
 * The word names the current copy and repeats its checksum. A writer fills the other copy and then
 * the word, so one that stops anywhere has changed all or nothing. A reader fetches the three in
 * one READ. If the named copy matches the word, then it is the node as it was when the word was
 * fetched, in whatever order the lines arrived.
 */
#ifndef YCSB_STORES_BTREE_NODE_H
#define YCSB_STORES_BTREE_NODE_H

#include <stdbool.h>
#include <string.h>

#include <rdmx/rdmx_cluster.h>

/* One copy. Its entries are sorted and packed: each is a key, then a payload. The checksum follows.
 */
struct node {
    uint64_t low;            /* the fence keys: it covers low to high, both included */
    uint64_t high;           /* falls when it splits; low never changes */
    struct rdmx_gaddr right; /* covers high + 1 onwards; null if there is no such key */
    uint32_t version;        /* keeps the word from coming back to an earlier value */
    uint16_t count;
    uint16_t level; /* 0 for a leaf. Above, a key is a child's low and the payload its address */
    unsigned char entries[];
};

struct image {
    uint64_t word;
    unsigned char copies[];
};

/* The sizes of one tree's nodes. */
struct shape {
    uint32_t image_bytes;
    uint32_t copy_bytes;
    uint32_t entry_bytes[2]; /* in a leaf, and above */
    uint32_t capacity[2];
};

struct shape shape_of(uint32_t image_bytes, uint32_t leaf_payload_bytes);

static inline unsigned char *node_entry(const struct shape *shape, struct node *node, size_t index)
{
    return node->entries + index * shape->entry_bytes[node->level > 0];
}

static inline void *node_payload(const struct shape *shape, struct node *node, size_t index)
{
    return node_entry(shape, node, index) + sizeof(uint64_t);
}

static inline uint64_t load_u64(const void *unaligned)
{
    uint64_t value;

    memcpy(&value, unaligned, sizeof(value));
    return value;
}

static inline uint64_t node_key(const struct shape *shape, struct node *node, size_t index)
{
    return load_u64(node_entry(shape, node, index));
}

static inline bool node_is_full(const struct shape *shape, const struct node *node)
{
    return node->count == shape->capacity[node->level > 0];
}

/* Whether @key is there. @index is its place, or else that of the next higher key. */
bool node_find(const struct shape *shape, struct node *node, uint64_t key, size_t *index);

/* The child of an inner node that covers @key. */
struct rdmx_gaddr node_child(const struct shape *shape, struct node *node, uint64_t key);

/* Add a @key that is absent to a node that is not full. */
void node_add(const struct shape *shape, struct node *node, uint64_t key, const void *payload);
void node_remove(const struct shape *shape, struct node *node, size_t index);

/* Move the upper half of @node to @right, which will be at @addr. */
void node_split(const struct shape *shape, struct node *node, struct node *right,
                struct rdmx_gaddr addr);

/* The current copy in an @image that was read from @addr, or NULL if that is torn. */
struct node *image_node(const struct shape *shape, struct image *image, struct rdmx_gaddr addr);

/* The copy to fill in an image that is new, and then the write that creates it at @addr. */
static inline struct node *image_first(struct image *image)
{
    return (struct node *)image->copies;
}

struct rdmx_gxfer image_create(const struct shape *shape, struct image *image,
                               struct rdmx_gaddr addr);

/* The two writes, in order, that make the changes to image_node() current at @addr. */
void image_replace(const struct shape *shape, struct image *image, struct rdmx_gaddr addr,
                   struct rdmx_gxfer writes[2]);

#endif
