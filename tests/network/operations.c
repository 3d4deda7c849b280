/* A random mix of RC operations and chains, signalled or not, each on a slot of its own. */
#include <string.h>

#include "network/load.h"

enum kind {
    READ,
    WRITE,
    RELAY, /* a write of what the READ before it fetches, which takes a fence */
    FAA,
    CAS,
    MASKED_CAS,
    KINDS,
};

struct step {
    enum kind kind;
    unsigned flags;
    size_t len;
    uint8_t *slot; /* in the model */
    _Alignas(8) uint8_t local[SLOT_BYTES];
    uint8_t after[SLOT_BYTES];
    uint8_t found[SLOT_BYTES];
};

static bool is_write(const struct step *step)
{
    return step->kind == WRITE || step->kind == RELAY;
}

static void choose(struct load *load, struct step *step, struct step *previous)
{
    step->kind = rng_below(&load->rng, KINDS);
    step->flags =
        (rng_one_in(&load->rng, 2) ? RDMX_SIGNAL : 0) | (rng_one_in(&load->rng, 3) ? RDMX_LINK : 0);
    step->len = step->kind >= FAA ? 8 : 1 + rng_below(&load->rng, SLOT_BYTES);
    if (step->kind < FAA && rng_one_in(&load->rng, 16))
        step->len = 0;
    if (step->kind == RELAY && previous && previous->kind == READ) {
        previous->flags |= RDMX_LINK;
        step->len = previous->len;
    } else if (step->kind == RELAY) {
        step->kind = WRITE;
    }
}

static int post_atomic(struct load *load, struct step *step, uint64_t tag)
{
    struct rdmx_gcas cas = {.word = remote(step->slot), .old = (uint64_t *)step->local};
    uint64_t change = rng_next(&load->rng) | 1;

    memcpy(&cas.expect, step->slot, 8);
    cas.desired = cas.expect + change;
    if (step->kind == MASKED_CAS) {
        cas.compare_mask = cas.swap_mask = change;
        cas.desired = cas.expect ^ change;
    }
    memcpy(step->after, &cas.desired, 8);
    if (step->kind == FAA)
        return rdmx_worker_faa(load->worker, cas.word, change, cas.old, tag, step->flags);
    return rdmx_worker_masked_cas(load->worker, &cas, tag, step->flags);
}

static int post(struct load *load, struct step *step, uint64_t tag)
{
    struct rdmx_gaddr slot = remote(step->slot);

    rng_fill(&load->rng, step->local, step->len);
    switch (step->kind) {
    case READ:
        memcpy(step->after, step->slot, step->len);
        return rdmx_worker_read(load->worker, step->local, slot, step->len, tag, step->flags);
    case WRITE:
        memcpy(step->after, step->local, step->len);
        return rdmx_worker_write(load->worker, slot, step->local, step->len, tag, step->flags);
    case RELAY:
        memcpy(step->after, step[-1].slot, step->len);
        return rdmx_worker_write(load->worker, slot, step[-1].local, step->len, tag, step->flags);
    default:
        return post_atomic(load, step, tag);
    }
}

/* Of a write that failed, any of the packets may have landed. */
static bool is_mixture(const struct step *step)
{
    for (size_t i = 0; i < step->len; i++)
        if (step->found[i] != step->slot[i] && step->found[i] != step->after[i])
            return false;
    return true;
}

/* Returns whether the step has had its whole effect. @may_run is false behind a broken chain. */
static bool check(struct load *load, struct step *step, enum rdmx_outcome outcome, bool may_run)
{
    require(outcome != RDMX_DONE || is_write(step) || !memcmp(step->local, step->slot, step->len),
            "an operation of kind %d fetched the wrong %zu bytes", step->kind, step->len);
    if (!memcmp(step->after, step->slot, step->len))
        return may_run;
    fetch(load, step->found, step->slot, step->len);

    bool whole = !memcmp(step->found, step->after, step->len);
    bool ran = memcmp(step->found, step->slot, step->len) != 0;

    account(load, outcome, ran);
    require(!ran || whole || (outcome == RDMX_UNKNOWN && is_write(step) && is_mixture(step)),
            "an operation of kind %d and outcome %d left the wrong %zu bytes", step->kind, outcome,
            step->len);
    require(!ran || may_run, "a chain went on past an operation that did not finish");
    memcpy(step->slot, step->found, step->len);
    return whole;
}

void operations_round(struct load *load)
{
    struct step *steps = rdmx_worker_scratch(load->worker);
    size_t count = 1 + rng_below(&load->rng, SLOTS), first = rng_below(&load->rng, SLOTS);
    enum rdmx_outcome outcomes[SLOTS];
    bool may_run = true;

    for (size_t i = 0; i < count; i++) {
        steps[i].slot = model.slots[load->client][(first + i) % SLOTS];
        choose(load, &steps[i], i ? &steps[i - 1] : NULL);
    }
    steps[count - 1].flags = RDMX_SIGNAL;

    reconnect(load);
    for (size_t i = 0; i < count; i++)
        assert_ok(post(load, &steps[i], i));
    settle(load, count, outcomes);
    for (size_t i = 0; i < count; i++)
        may_run = check(load, &steps[i], outcomes[i], may_run) || !(steps[i].flags & RDMX_LINK);
}
