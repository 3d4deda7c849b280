/*
 * Leaves and cells, as a memory node holds them. Both are a spare value and entries: a leaf has one
 * for each record, and a cell has one that leads to an inner node's index.
 *
 * An entry's word checks its key and value against the node's id, which no other node has had. So
 * an entry that is read alone shows whether it is whole and still this node's. To change a value, a
 * writer copies it to the spare, overwrites it, and then writes the word. Until then the word
 * matches the spare, so a writer that stops anywhere has changed all or nothing.
 *
 * A node is frozen, by a bit in every word, before it is replaced. What a frozen node holds counts
 * only if its parent, read afterwards, still has it.
 */
#ifndef RDMX_KV_LEAF_H
#define RDMX_KV_LEAF_H

#include "kv/key.h"
#include "rdmx_cluster.h"
#include "util/random.h"

#define SLOTS  21 /* in a leaf */
#define WINDOW 10 /* slots in a row, among which a key is */

/* A word's bits. */
#define FROZEN      UINT64_C(1)
#define KEY_SHIFT   1
#define VALUE_SHIFT 5
#define STAMP_SHIFT 9 /* counts the entry's changes, and ties it to its record */
#define CHECK_SHIFT 25

/* Beside lengths of up to SHORT_BYTES. */
#define FORM_LONG  9 /* it is in a record, and the entry has its hash or its reference */
#define FORM_EMPTY 15

struct entry {
    uint64_t word;
    uint64_t key;
    uint64_t value;
};

struct leaf {
    uint64_t spare;
    struct entry entries[SLOTS];
};

#define CELL_BYTES (offsetof(struct leaf, entries) + sizeof(struct entry))

struct child {
    struct rdmx_gaddr addr;
    uint64_t id;
};

static inline unsigned slots_at(unsigned level)
{
    return level ? 1 : SLOTS;
}

static inline size_t node_bytes(unsigned level)
{
    return level ? CELL_BYTES : sizeof(struct leaf);
}

HOT_INLINE unsigned form_of(size_t len)
{
    return len <= SHORT_BYTES ? (unsigned)len : FORM_LONG;
}

HOT_INLINE unsigned key_form(const struct entry *entry)
{
    return entry->word >> KEY_SHIFT & 15;
}

HOT_INLINE unsigned value_form(const struct entry *entry)
{
    return entry->word >> VALUE_SHIFT & 15;
}

HOT_INLINE uint16_t stamp_of(const struct entry *entry)
{
    return (uint16_t)(entry->word >> STAMP_SHIFT);
}

HOT_INLINE bool is_empty(const struct entry *entry)
{
    return key_form(entry) == FORM_EMPTY;
}

HOT_INLINE struct slice short_value(const struct entry *entry)
{
    return (struct slice){(const uint8_t *)&entry->value, value_form(entry)};
}

/* For a long key, only the record can say for sure. */
HOT_INLINE bool may_be_for(const struct entry *entry, const struct key *key)
{
    return entry->key == key->field && key_form(entry) == form_of(key->name.len);
}

/* What decides a key's window in the node @id, and begins its check. */
HOT_INLINE uint64_t lot_of(uint64_t field, uint64_t id)
{
    return scramble(field ^ id);
}

HOT_INLINE unsigned window_of(uint64_t lot)
{
    return (unsigned)((lot >> 32) * (SLOTS - WINDOW + 1) >> 32);
}

HOT_INLINE bool word_matches(uint64_t word, uint64_t lot, uint64_t value)
{
    return (word ^ scramble(lot + value)) >> CHECK_SHIFT == 0;
}

HOT_INLINE uint64_t empty_word(uint64_t id)
{
    return id >> CHECK_SHIFT << CHECK_SHIFT | FORM_EMPTY << KEY_SHIFT;
}

HOT_INLINE bool is_whole(const struct entry *entry, uint64_t id)
{
    if (is_empty(entry))
        return (entry->word & ~FROZEN) == empty_word(id);
    return word_matches(entry->word, lot_of(entry->key, id), entry->value);
}

/* Give @entry a word, for its key and value, of which only the check depends on its node. */
static inline void entry_shape(struct entry *entry, unsigned key, unsigned value, uint16_t stamp)
{
    entry->word = key << KEY_SHIFT | value << VALUE_SHIFT | (uint64_t)stamp << STAMP_SHIFT;
}

static inline void entry_seal(struct entry *entry, uint64_t id)
{
    uint64_t check = scramble(lot_of(entry->key, id) + entry->value) >> CHECK_SHIFT;

    entry->word = check << CHECK_SHIFT | (entry->word & ((UINT64_C(1) << CHECK_SHIFT) - 2));
}

enum node_state {
    NODE_LIVE,
    NODE_FROZEN, /* in whole or in part */
    NODE_TORN,   /* or its memory serves something else by now */
};

/* Judge a node that was read whole, and give @mended the slot that got its value from the spare. */
enum node_state rdmxi_node_check(struct leaf *node, unsigned level, uint64_t id, int *mended);

void rdmxi_node_set_frozen(struct leaf *node, unsigned level, bool frozen);

unsigned rdmxi_leaf_count(const struct leaf *leaf);

/* The slot for a new key with this @field, or -1 if its window is full. */
int rdmxi_leaf_room(const struct leaf *leaf, uint64_t id, uint64_t field);

#endif
