/* The simulator's WQEs. An input is a transport and then a WQE. */
#include <stdlib.h>

#include "fuzz/fuzz.h"
#include "wqe.h"

static void walk(const struct wqe *wqe)
{
    uint8_t old[ATOMIC_MAX_BYTES] = {0}, updated[ATOMIC_MAX_BYTES];
    struct segment segment;
    uint64_t total = 0;

    for (size_t offset = wqe->data_offset; wqe_next_segment(wqe, &offset, &segment);) {
        require(!segment.inlined || segment.inlined + segment.length <= wqe->bytes + wqe->size);
        total += segment.length;
    }
    require(total == wqe->length);
    if (wqe_is_atomic(wqe)) {
        atomic_apply(wqe, old, updated);
        atomic_to_reply(wqe, old);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    static FILE *nowhere;
    struct wqe wqe;

    if (len < 1 + WQE_UNIT)
        return 0;
    if (!nowhere)
        nowhere = fopen("/dev/null", "we");

    size_t size = wqe_blocks(data + 1) * WQE_BLOCK;
    uint8_t *blocks = malloc(size);

    require(blocks && nowhere);
    fuzz_fill(blocks, size, data + 1, len - 1);
    if (!wqe_decode(blocks, data[0] % DCT, &wqe)) {
        fuzz_accepted++;
        if (wqe.operation != OP_NONE)
            walk(&wqe);
    }
    /* A report shows a malformed one too. */
    wqe_describe(&wqe, nowhere);
    wqe_dump(&wqe, nowhere);
    free(blocks);
    return 0;
}

#define CONTROL(opmod, opcode, units) [1] = (opmod), [4] = (opcode), [8] = (units), [12] = 8
#define UNIT(n, byte)                 [1 + (n)*WQE_UNIT + (byte)]

void fuzz_seeds(seed_fn *add)
{
    static const uint8_t wqes[][1 + 11 * WQE_UNIT] = {
        {RC, CONTROL(0, 0x10, 4), UNIT(2, 3) = 64, UNIT(3, 3) = 8},
        {UC, CONTROL(0, 0x09, 4), UNIT(2, 0) = 0x80, UNIT(2, 3) = 28},
        {UD, CONTROL(0, 0x0a, 5), UNIT(1, 8) = 0x80, UNIT(4, 3) = 1},
        {DCI, CONTROL(0, 0x11, 5), UNIT(4, 3) = 8},
        {RC, CONTROL(0x0b, 0x14, 11), UNIT(10, 3) = 32},
        {RC, CONTROL(0x0a, 0x15, 5), UNIT(4, 3) = 16},
        {RC, CONTROL(0x08, 0x15, 4), UNIT(3, 3) = 4},
    };

    for (size_t i = 0; i < sizeof(wqes) / sizeof(*wqes); i++)
        add(wqes[i], 1 + wqe_size(wqes[i] + 1));
}
