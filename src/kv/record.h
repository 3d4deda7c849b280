/*
 * Records hold long keys, long values and the indexes of inner nodes. One is written out of place,
 * read without a lock, and freed at once: its checksum is tied to the entry that refers to it, so a
 * reader that comes too late notices.
 */
#ifndef RDMX_KV_RECORD_H
#define RDMX_KV_RECORD_H

#include "kv/leaf.h"
#include "rdmx_sync.h"

#define RECORD_ALIGN 16

/* The key, the value and the checksum follow. */
struct record {
    uint32_t key_len : 11;
    uint32_t value_len : 21;
    uint32_t check; /* of those two, for whoever reads no further than the key */
    uint8_t bytes[];
};

static inline void record_start(struct record *record, size_t key_len, size_t value_len)
{
    record->key_len = key_len & 0x7ff;
    record->value_len = value_len & 0x1fffff;
}

static inline size_t record_bytes(size_t key_len, size_t value_len)
{
    return sizeof(struct record) + key_len + value_len + RDMX_CHECKSUM_BYTES;
}

static inline struct slice record_key(const struct record *record)
{
    return (struct slice){record->bytes, record->key_len};
}

static inline struct slice record_value(const struct record *record)
{
    return (struct slice){record->bytes + record->key_len, record->value_len};
}

/* A reference has a node, an offset and, in its low byte, one of 16 sizes for each power of two. */
static inline unsigned size_class(size_t len)
{
    size_t last = (len - 1) / RECORD_ALIGN;
    unsigned shift = last < 32 ? 0 : 59 - __builtin_clzll(last);

    return (unsigned)(16 * shift + (last >> shift));
}

static inline size_t ref_bytes(uint64_t ref)
{
    unsigned class = ref & 0xff, shift = class < 32 ? 0 : class / 16 - 1;

    return ((size_t)(class - 16 * shift + 1) << shift) * RECORD_ALIGN;
}

static inline uint64_t ref_make(struct rdmx_gaddr addr, unsigned class)
{
    return (uint64_t)rdmx_gaddr_node(addr) << 51 | rdmx_gaddr_offset(addr) / RECORD_ALIGN << 8 |
           class;
}

static inline struct rdmx_gaddr ref_addr(uint64_t ref)
{
    return rdmx_gaddr_make((uint32_t)(ref >> 51), RDMX_HOST, (ref << 13 >> 21) * RECORD_ALIGN);
}

/* An index has room for two, and its stamp says which is current. So a change allocates nothing. */
static inline struct rdmx_gaddr index_addr(const struct entry *entry)
{
    return rdmx_gaddr_add(ref_addr(entry->value), (stamp_of(entry) & 1) * ref_bytes(entry->value));
}

static inline uint64_t record_seed(const struct entry *entry)
{
    return scramble(entry->key ^ entry->value) + stamp_of(entry);
}

static inline uint32_t lengths_check(const struct record *record, const struct entry *entry)
{
    return (uint32_t)scramble(record_seed(entry) ^
                              ((uint64_t)record->value_len << 11 | record->key_len) << 32);
}

/* Returns how many bytes there are to write. */
static inline size_t record_seal(struct record *record, const struct entry *entry)
{
    size_t len = record_bytes(record->key_len, record->value_len);

    record->check = lengths_check(record, entry);
    rdmx_checksum_seal(record, len, record_seed(entry));
    return len;
}

/* Whether the ref_bytes() at @record are what @entry was written for. */
static inline bool record_is_for(const struct record *record, const struct entry *entry)
{
    size_t len = record_bytes(record->key_len, record->value_len);

    return len <= ref_bytes(entry->value) &&
           rdmx_checksum_check(record, len, record_seed(entry)) == 0;
}

#endif
