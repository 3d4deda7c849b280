/* Keys, and the order of a store. A hash table is a tree that is ordered by its keys' hashes. */
#ifndef RDMX_KV_KEY_H
#define RDMX_KV_KEY_H

#include <endian.h>
#include <stdbool.h>
#include <string.h>

#include "util/compiler.h"

/* The most of a key or a value that a leaf holds itself. */
#define SHORT_BYTES 8

struct slice {
    const uint8_t *bytes;
    size_t len;
};

/* A point in the order. */
struct place {
    struct slice text;
    uint64_t head; /* see head_of() */
};

/* It points into itself, so it is never copied. */
struct key {
    struct slice name;
    struct place place;
    uint64_t field; /* of its entry: the head of a short key, or the hash of a long one */
    uint64_t spelt; /* the bytes of its place, if name lacks them */
};

/* The first eight bytes as a number. Where two differ, they order their texts. */
HOT_INLINE uint64_t head_of(struct slice text)
{
    uint64_t head = 0;

    if (likely(text.len >= sizeof(head))) {
        memcpy(&head, text.bytes, sizeof(head));
        return be64toh(head);
    }
    for (size_t i = 0; i < text.len; i++)
        head |= (uint64_t)text.bytes[i] << (56 - 8 * i);
    return head;
}

static inline struct place place_of(struct slice text)
{
    return (struct place){text, head_of(text)};
}

static inline int slice_compare(struct slice a, struct slice b)
{
    size_t common = min_u64(a.len, b.len);
    int order = common ? memcmp(a.bytes, b.bytes, common) : 0;

    return order ? order : (a.len > b.len) - (a.len < b.len);
}

static inline bool slice_equals(struct slice a, struct slice b)
{
    return a.len == b.len && slice_compare(a, b) == 0;
}

HOT_INLINE bool is_before(const struct place *a, const struct place *b)
{
    return likely(a->head != b->head) ? a->head < b->head : slice_compare(a->text, b->text) < 0;
}

static inline size_t common_prefix(struct slice a, struct slice b)
{
    size_t len = 0;

    while (len < a.len && len < b.len && a.bytes[len] == b.bytes[len])
        len++;
    return len;
}

static inline void slice_copy(void *to, struct slice from)
{
    if (from.len)
        memcpy(to, from.bytes, from.len);
}

#endif
