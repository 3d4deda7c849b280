/* Bytes that many messages may share, and writing them without knowing their length. */
#ifndef RDMX_CONTROL_BLOB_H
#define RDMX_CONTROL_BLOB_H

#include "util/bytes.h"

#define MAX_BLOB_BYTES (UINT32_C(3) << 29)

struct blob {
    uint32_t refs;
    uint32_t len;
    uint8_t bytes[];
};

/* With @data NULL it is zeroed. Returns NULL if memory ran out. */
struct blob *rdmxi_blob_new(const void *data, size_t len);
void rdmxi_blob_put(struct blob *blob);

static inline struct blob *blob_get(struct blob *blob)
{
    if (blob)
        blob->refs++;
    return blob;
}

/* Put what is in @place, and leave @blob there. */
static inline void blob_replace(struct blob **place, struct blob *blob)
{
    rdmxi_blob_put(*place);
    *place = blob;
}

static inline bool blobs_equal(const struct blob *a, const struct blob *b)
{
    return a && b ? a->len == b->len && memcmp(a->bytes, b->bytes, a->len) == 0 : a == b;
}

static inline struct reader blob_reader(const struct blob *blob)
{
    return (struct reader){blob->bytes, blob->len, false};
}

/* Whether a record was exactly as long as what has been read of it. */
static inline bool read_whole(const struct reader *in)
{
    return !in->overrun && in->left == 0;
}

/* Step over @len bytes. Returns them, or NULL on an overrun. */
static inline const uint8_t *skip_bytes(struct reader *in, size_t len)
{
    in->overrun |= len > in->left;
    if (in->overrun)
        return NULL;
    in->at += len;
    in->left -= len;
    return in->at - len;
}

/* A blob that grows. It starts as zeros, and running out of memory shows only at its end. */
struct sheet {
    struct blob *blob;
    size_t room;
    bool failed;
};

void rdmxi_sheet_bytes(struct sheet *sheet, const void *data, size_t len);
void rdmxi_sheet_uint(struct sheet *sheet, uint64_t value, size_t width);

/* Returns the blob, or NULL if memory ran out. The sheet is empty again. */
struct blob *rdmxi_sheet_end(struct sheet *sheet);

/* A blob of one number. */
struct blob *rdmxi_blob_of(uint64_t value, size_t width);

#endif
