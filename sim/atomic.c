/* The arithmetic of atomics. Wide operands are 8-byte words, each with a byte order of its own. */
#include <string.h>

#include "wqe.h"

static size_t word_bytes(const struct wqe *wqe)
{
    return wqe->length == 4 ? 4 : 8;
}

static uint64_t load_host(const uint8_t *bytes, size_t width)
{
    uint32_t narrow;
    uint64_t wide;

    if (width == sizeof(narrow)) {
        memcpy(&narrow, bytes, sizeof(narrow));
        return narrow;
    }
    memcpy(&wide, bytes, sizeof(wide));
    return wide;
}

static void store_host(uint8_t *bytes, size_t width, uint64_t value)
{
    uint32_t narrow = (uint32_t)value;

    memcpy(bytes, width == sizeof(narrow) ? (void *)&narrow : (void *)&value, width);
}

static uint64_t operand(const struct wqe *wqe, size_t field, size_t offset)
{
    return load_be(wqe->operands + field * wqe->length + offset, word_bytes(wqe));
}

static enum atomic_effect compare_and_swap(const struct wqe *wqe, const uint8_t *old,
                                           uint8_t *updated)
{
    enum {
        SWAP,
        COMPARE,
        SWAP_MASK,
        COMPARE_MASK
    };
    size_t width = word_bytes(wqe);

    for (size_t at = 0; at < wqe->length; at += width) {
        uint64_t value = load_host(old + at, width);
        uint64_t swapped = wqe->masked ? operand(wqe, SWAP_MASK, at) : UINT64_MAX;
        uint64_t compared = wqe->masked ? operand(wqe, COMPARE_MASK, at) : UINT64_MAX;

        if ((value ^ operand(wqe, COMPARE, at)) & compared)
            return ATOMIC_KEEPS;
        store_host(updated + at, width, (value & ~swapped) | (operand(wqe, SWAP, at) & swapped));
    }
    return ATOMIC_STORES;
}

/* One bit at a time: slower than the closed formula, and independent of it. */
static enum atomic_effect fetch_and_add(const struct wqe *wqe, const uint8_t *old, uint8_t *updated)
{
    enum {
        ADD,
        BOUNDARY
    };
    size_t width = word_bytes(wqe);
    uint64_t carry = 0;

    for (size_t at = 0; at < wqe->length; at += width) {
        uint64_t value = load_host(old + at, width);
        uint64_t add = operand(wqe, ADD, at);
        uint64_t boundary = wqe->masked ? operand(wqe, BOUNDARY, at) : 0;
        uint64_t sum = 0;

        if (carry)
            return ATOMIC_UNKNOWN;
        for (size_t bit = 0; bit < width * 8; bit++) {
            uint64_t column = (value >> bit & 1) + (add >> bit & 1) + carry;

            sum |= (column & 1) << bit;
            carry = boundary >> bit & 1 ? 0 : column >> 1;
        }
        store_host(updated + at, width, sum);
    }
    return ATOMIC_STORES;
}

enum atomic_effect atomic_apply(const struct wqe *wqe, const uint8_t *old, uint8_t *updated)
{
    return wqe->operation == OP_CAS ? compare_and_swap(wqe, old, updated)
                                    : fetch_and_add(wqe, old, updated);
}

void atomic_to_reply(const struct wqe *wqe, uint8_t *value)
{
    size_t width = word_bytes(wqe);

    /* The kernel has the NIC return 8-byte values in host order. All other sizes are big-endian. */
    if (wqe->length == 8)
        return;
    for (size_t at = 0; at < wqe->length; at += width)
        store_be(value + at, width, load_host(value + at, width));
}
