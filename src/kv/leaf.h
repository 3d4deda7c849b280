/*
 * Leaves and cells, as a memory node holds them. A leaf has an entry for each record, and a cell is
 * one entry that leads to an inner node's index. Entries are in no order, so an insert moves none.
 * A key's hash picks a window of them, which is all that a get reads when it has no hint.
 *
 * An entry's word checks its key and value against the node's id, which no other node has had. So
 * an entry that is read alone shows whether it is whole and still this node's. The word and the
 * value are an aligned pair, and one WRITE of that publishes a change. A reader may see half of it,
 * but no writer stops halfway: it is one packet and one cache line, or on shm one store.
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

/* A word has this bit, the forms of the key and the value, perhaps a stamp, and then the check. */
#define FROZEN      UINT64_C(1)
#define KEY_SHIFT   1
#define VALUE_SHIFT 5
#define STAMP_SHIFT 9

/* A form is a length of up to SHORT_BYTES, or one of these. */
#define FORM_LONG  9  /* it is in a record, and the entry has its hash or its reference */
#define FORM_INDEX 10 /* a cell's value */
#define FORM_EMPTY 15

/*
 * A stamp counts an entry's changes, and ties it to its record. A cell's must not come round while
 * a cache has a copy, and takes bits that its check can spare, since its key is its id.
 */
#define RECORD_STAMP_BITS 16
#define INDEX_STAMP_BITS  32

/*
 * Remotely, one in an odd slot has its key first, so that every pair is aligned. An empty one has
 * for its value the nonce of the delete, by which a deleter knows its work after a failover.
 */
struct entry {
    uint64_t word;
    uint64_t value;
    uint64_t key;
};

#define PAIR_BYTES 16

struct leaf {
    struct entry entries[SLOTS];
};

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
    return slots_at(level) * sizeof(struct entry);
}

HOT_INLINE struct rdmx_gaddr entry_addr(struct child node, unsigned slot)
{
    return rdmx_gaddr_add(node.addr, slot * sizeof(struct entry));
}

HOT_INLINE struct rdmx_gaddr pair_addr(struct child node, unsigned slot)
{
    return rdmx_gaddr_add(entry_addr(node, slot), slot % 2 * sizeof(uint64_t));
}

static inline struct rdmx_gaddr key_addr(struct child node, unsigned slot)
{
    return rdmx_gaddr_add(entry_addr(node, slot), slot % 2 ? 0 : PAIR_BYTES);
}

/* Turn @count @entries, from the slot @first on, from their remote form. */
HOT_INLINE void entries_arrive(struct entry *entries, unsigned first, unsigned count)
{
    for (struct entry *odd = entries + !(first % 2); odd < entries + count; odd += 2)
        *odd = (struct entry){odd->value, odd->key, odd->word};
}

/* Turn a whole node into it. */
static inline void entries_depart(struct entry *entries, unsigned level)
{
    for (struct entry *odd = entries + 1; odd < entries + slots_at(level); odd += 2)
        *odd = (struct entry){odd->key, odd->word, odd->value};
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

HOT_INLINE uint64_t check_mask(const struct entry *entry)
{
    if (likely(value_form(entry) < FORM_LONG))
        return UINT64_MAX << STAMP_SHIFT;
    return UINT64_MAX << STAMP_SHIFT
                      << (value_form(entry) == FORM_INDEX ? INDEX_STAMP_BITS : RECORD_STAMP_BITS);
}

HOT_INLINE uint64_t stamp_of(const struct entry *entry)
{
    return (entry->word & ~check_mask(entry)) >> STAMP_SHIFT;
}

HOT_INLINE bool is_empty(const struct entry *entry)
{
    return key_form(entry) == FORM_EMPTY;
}

HOT_INLINE struct slice short_value(const struct entry *entry)
{
    return (struct slice){(const uint8_t *)&entry->value, value_form(entry)};
}

static inline bool is_cell_of(const struct entry *entry, uint64_t id)
{
    return entry->key == id && value_form(entry) == FORM_INDEX;
}

/* For a long key, only the record can say for sure. */
HOT_INLINE bool may_be_for(const struct entry *entry, const struct key *key)
{
    return entry->key == key->field && key_form(entry) == form_of(key->name.len);
}

/* What decides a key's window in the node @id, and begins its check. */
HOT_INLINE uint64_t lot_of(uint64_t field, uint64_t id)
{
    return scramble(field + id);
}

HOT_INLINE unsigned window_of(uint64_t lot)
{
    return (unsigned)((lot >> 32) * (SLOTS - WINDOW + 1) >> 32);
}

HOT_INLINE uint32_t window_slots(uint64_t lot)
{
    return ((UINT32_C(1) << WINDOW) - 1) << window_of(lot);
}

HOT_INLINE bool matches_lot(const struct entry *entry, uint64_t lot)
{
    return !((entry->word ^ scramble(lot + entry->value)) & check_mask(entry));
}

HOT_INLINE uint64_t empty_word(uint64_t id)
{
    return id >> STAMP_SHIFT << STAMP_SHIFT | FORM_EMPTY << KEY_SHIFT;
}

HOT_INLINE bool is_whole(const struct entry *entry, uint64_t id)
{
    if (is_empty(entry))
        return (entry->word & ~FROZEN) == empty_word(id);
    return matches_lot(entry, lot_of(entry->key, id));
}

/* Give @entry a word, for its key and value, of which only the check depends on its node. */
static inline void entry_shape(struct entry *entry, unsigned key, unsigned value, uint64_t stamp)
{
    entry->word = key << KEY_SHIFT | value << VALUE_SHIFT | stamp << STAMP_SHIFT;
}

static inline void entry_seal(struct entry *entry, uint64_t id)
{
    uint64_t check = scramble(lot_of(entry->key, id) + entry->value), mask = check_mask(entry);

    entry->word = (check & mask) | (entry->word & ~mask & ~FROZEN);
}

enum node_state {
    NODE_LIVE,
    NODE_FROZEN, /* in whole or in part */
    NODE_TORN,   /* or its memory serves something else by now */
};

/* Judge @count @entries of the node @id, from the slot @first on, that have just been read. */
enum node_state rdmxi_entries_check(struct entry *entries, unsigned first, unsigned count,
                                    uint64_t id);

unsigned rdmxi_leaf_count(const struct leaf *leaf);

/* The slot for a new key with this @field, or -1 if its window is full. */
int rdmxi_leaf_room(const struct leaf *leaf, uint64_t id, uint64_t field);

#endif
