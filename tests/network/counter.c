/*
 * A counter that all clients add to at once. Each has a field of the word, and each FAA of a round
 * adds another power of four. So the field tells which of them ran, and whether one ran twice.
 */
#include <inttypes.h>

#include "network/load.h"

#define BURST 6 /* a field then lasts three million rounds */

static uint32_t field_of(const struct load *load, uint64_t word)
{
    return (uint32_t)(word >> 32 * load->client);
}

/* How often the round's FAA number @index is in @word. */
static unsigned times_in(const struct load *load, uint64_t word, size_t index)
{
    return (field_of(load, word) - model.counter[load->client]) >> 2 * index & 3;
}

void counter_round(struct load *load)
{
    uint64_t *olds = rdmx_worker_scratch(load->worker), *word = &olds[BURST];
    uint32_t *field = &model.counter[load->client], added = 0;
    enum rdmx_outcome outcomes[BURST];

    reconnect(load);
    for (size_t i = 0; i < BURST; i++) {
        olds[i] = UINT64_MAX;
        assert_ok(rdmx_worker_faa(load->worker, remote(model.counter),
                                  UINT64_C(1) << (32 * load->client + 2 * i), &olds[i], i,
                                  RDMX_SIGNAL));
    }
    settle(load, BURST, outcomes);
    fetch(load, word, model.counter, sizeof(*word));

    for (size_t i = 0; i < BURST; i++) {
        bool ran = times_in(load, *word, i) != 0;

        account(load, outcomes[i], ran);
        /* Soft-RoCE runs them in order, and must answer a repeat with the first answer. */
        require(outcomes[i] != RDMX_DONE || field_of(load, olds[i]) == *field + added,
                "FAA %zu found %#" PRIx64 ", not %#x in field %u", i, olds[i], *field + added,
                load->client);
        added += (uint32_t)ran << 2 * i;
    }
    require(field_of(load, *word) == *field + added, "field %u of %#" PRIx64 " is not %#x + %#x",
            load->client, *word, *field, added);
    *field += added;
}
