/* Records that cross between hosts: field by field, little-endian, never past the buffer's end. */
#ifndef RDMX_UTIL_BYTES_H
#define RDMX_UTIL_BYTES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Overruns are sticky, so a whole record is encoded or decoded and then checked once. */
struct writer {
    uint8_t *at;
    size_t left;
    bool overrun;
};

struct reader {
    const uint8_t *at;
    size_t left;
    bool overrun;
};

static inline void put_bytes(struct writer *out, const void *src, size_t len)
{
    if (len > out->left) {
        out->overrun = true;
        return;
    }
    memcpy(out->at, src, len);
    out->at += len;
    out->left -= len;
}

/* The low @width bytes of @value. */
static inline void put_uint(struct writer *out, uint64_t value, size_t width)
{
    uint8_t bytes[8];

    for (size_t i = 0; i < width; i++)
        bytes[i] = (uint8_t)(value >> (8 * i));
    put_bytes(out, bytes, width);
}

/* Zeros on an overrun. */
static inline void get_bytes(struct reader *in, void *dst, size_t len)
{
    if (len > in->left) {
        in->overrun = true;
        memset(dst, 0, len);
        return;
    }
    memcpy(dst, in->at, len);
    in->at += len;
    in->left -= len;
}

static inline uint64_t get_uint(struct reader *in, size_t width)
{
    uint8_t bytes[8];
    uint64_t value = 0;

    get_bytes(in, bytes, width);
    for (size_t i = 0; i < width; i++)
        value |= (uint64_t)bytes[i] << (8 * i);
    return value;
}

static inline bool all_zero(const uint8_t *bytes, size_t len)
{
    return !len || (bytes[0] == 0 && memcmp(bytes, bytes + 1, len - 1) == 0);
}

#endif
