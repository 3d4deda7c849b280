/* SPDX-License-Identifier: Apache-2.0 */
#include "btree_node.h"

#include <rdmx/rdmx_sync.h>

/* The bit of an image's word that names a copy. The others are those of its checksum. */
#define SIDE UINT64_C(1)

struct shape shape_of(uint32_t image_bytes, uint32_t leaf_payload_bytes)
{
    uint32_t copy_bytes = (uint32_t)(image_bytes - sizeof(struct image)) / 16 * 8;
    uint32_t room = copy_bytes - (uint32_t)sizeof(struct node) - RDMX_CHECKSUM_BYTES;
    uint32_t leaf = (uint32_t)sizeof(uint64_t) + leaf_payload_bytes;
    uint32_t inner = sizeof(uint64_t) + sizeof(struct rdmx_gaddr);

    return (struct shape){image_bytes, copy_bytes, {leaf, inner}, {room / leaf, room / inner}};
}

bool node_find(const struct shape *shape, struct node *node, uint64_t key, size_t *index)
{
    size_t first = 0;

    for (size_t end = node->count; first < end;) {
        size_t middle = (first + end) / 2;

        if (node_key(shape, node, middle) < key)
            first = middle + 1;
        else
            end = middle;
    }
    *index = first;
    return first < node->count && node_key(shape, node, first) == key;
}

struct rdmx_gaddr node_child(const struct shape *shape, struct node *node, uint64_t key)
{
    size_t index;

    /* The first entry's key is the node's low, so there is always one at or below @key. */
    if (!node_find(shape, node, key, &index))
        index--;
    return (struct rdmx_gaddr){load_u64(node_payload(shape, node, index))};
}

static size_t entries_bytes(const struct shape *shape, const struct node *node, size_t count)
{
    return count * shape->entry_bytes[node->level > 0];
}

void node_add(const struct shape *shape, struct node *node, uint64_t key, const void *payload)
{
    size_t index;

    node_find(shape, node, key, &index);
    memmove(node_entry(shape, node, index + 1), node_entry(shape, node, index),
            entries_bytes(shape, node, node->count - index));
    memcpy(node_entry(shape, node, index), &key, sizeof(key));
    memcpy(node_payload(shape, node, index), payload, entries_bytes(shape, node, 1) - sizeof(key));
    node->count++;
}

void node_remove(const struct shape *shape, struct node *node, size_t index)
{
    node->count--;
    memmove(node_entry(shape, node, index), node_entry(shape, node, index + 1),
            entries_bytes(shape, node, node->count - index));
}

void node_split(const struct shape *shape, struct node *node, struct node *right,
                struct rdmx_gaddr addr)
{
    uint16_t kept = (uint16_t)((node->count + 1) / 2);

    *right = *node;
    right->low = node_key(shape, node, kept);
    right->count = (uint16_t)(node->count - kept);
    memcpy(right->entries, node_entry(shape, node, kept), entries_bytes(shape, node, right->count));
    node->high = right->low - 1;
    node->right = addr;
    node->count = kept;
}

static size_t sealed_bytes(const struct shape *shape, const struct node *node)
{
    return sizeof(*node) + entries_bytes(shape, node, node->count) + RDMX_CHECKSUM_BYTES;
}

static uint64_t word_for(const struct node *node, size_t bytes, uint64_t side)
{
    return (load_u64((const char *)node + bytes - RDMX_CHECKSUM_BYTES) & ~SIDE) | side;
}

static size_t copy_offset(const struct shape *shape, uint64_t side)
{
    return sizeof(struct image) + side * shape->copy_bytes;
}

static struct node *named_copy(const struct shape *shape, struct image *image)
{
    return (struct node *)((char *)image + copy_offset(shape, image->word & SIDE));
}

struct node *image_node(const struct shape *shape, struct image *image, struct rdmx_gaddr addr)
{
    struct node *node = named_copy(shape, image);
    size_t bytes = sealed_bytes(shape, node);

    /* A whole copy that is not the word's may be older, or one that a dead writer never named. */
    if (bytes > shape->copy_bytes || image->word != word_for(node, bytes, image->word & SIDE))
        return NULL;
    return rdmx_checksum_check(node, bytes, addr.raw) == 0 ? node : NULL;
}

static size_t seal(const struct shape *shape, struct image *image, struct node *node,
                   struct rdmx_gaddr addr, uint64_t side)
{
    size_t bytes = sealed_bytes(shape, node);

    node->version++;
    rdmx_checksum_seal(node, bytes, addr.raw);
    image->word = word_for(node, bytes, side);
    return bytes;
}

struct rdmx_gxfer image_create(const struct shape *shape, struct image *image,
                               struct rdmx_gaddr addr)
{
    size_t bytes = seal(shape, image, image_first(image), addr, 0);

    return (struct rdmx_gxfer){image, addr, sizeof(*image) + bytes, 0};
}

void image_replace(const struct shape *shape, struct image *image, struct rdmx_gaddr addr,
                   struct rdmx_gxfer writes[2])
{
    struct node *node = named_copy(shape, image);
    uint64_t side = ~image->word & SIDE;
    size_t bytes = seal(shape, image, node, addr, side);

    writes[0] = (struct rdmx_gxfer){node, rdmx_gaddr_add(addr, copy_offset(shape, side)), bytes, 0};
    writes[1] = (struct rdmx_gxfer){&image->word, addr, sizeof(image->word), 0};
}
