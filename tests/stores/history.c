/*
 * Each key's calls are replayed in time, keeping every state that some order of them could have
 * reached: the value, and which of the open calls have taken effect. When a call returns, the
 * states are extended by open calls in every order, and those in which it has not taken effect are
 * dropped, unless it is in doubt.
 */
#include "history.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/rng.h"

enum {
    MAX_STATES = 1 << 17,
    INDEX_SLOTS = 2 * MAX_STATES
};

/* A call's start or return, as it concerns one key. */
struct event {
    uint64_t key;
    uint64_t time;
    bool returns;
    const struct call *call;
    uint64_t value;
};

struct state {
    uint64_t value;
    uint64_t done; /* a bit for each client */
};

struct replay {
    const struct event *open[MAX_CLIENTS];
    size_t count;
    struct state states[MAX_STATES];
    uint32_t round; /* the index holds the states that were added in this one */
    struct {
        uint32_t round;
        uint32_t state;
    } index[INDEX_SLOTS];
};

struct events {
    struct event *all;
    size_t count;
    size_t room;
};

static char sentence[200];

static const char *blame(const struct call *call, uint64_t key, const char *what)
{
    snprintf(sentence, sizeof(sentence),
             "key %" PRIu64 ": client %u's call of kind %d, from %" PRIu64 " to %" PRIu64 ", %s",
             key, call->client, call->kind, call->start, call->end, what);
    return sentence;
}

static void add_events(struct events *events, const struct call *call, uint64_t key, uint64_t value)
{
    if (events->count + 2 > events->room) {
        events->room = 2 * events->room + 2;
        events->all = test_realloc(events->all, events->room * sizeof(struct event));
    }
    events->all[events->count++] = (struct event){key, call->start, false, call, value};
    if (call->end != NEVER)
        events->all[events->count++] = (struct event){key, call->end, true, call, value};
}

static const char *add_scan(struct events *events, const struct call *call, uint64_t keys)
{
    uint64_t key = call->key;

    if (call->count > call->wanted)
        return blame(call, key, "gave too many records");
    for (const struct scanned *got = call->scanned; got < call->scanned + call->count; got++) {
        if (got->key < key || got->key >= keys)
            return blame(call, got->key, "gave it out of order");
        while (key < got->key)
            add_events(events, call, key++, ABSENT);
        add_events(events, call, key++, got->value);
    }
    while (call->count < call->wanted && key < keys)
        add_events(events, call, key++, ABSENT);
    return NULL;
}

static int compare_events(const void *left, const void *right)
{
    const struct event *a = left, *b = right;

    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    if (a->time != b->time)
        return a->time < b->time ? -1 : 1;
    return a->returns - b->returns;
}

static bool reads(const struct call *call)
{
    return call->kind == CALL_READ || call->kind == CALL_SCAN;
}

static bool is_in_doubt(const struct call *call)
{
    return call->end == NEVER || call->result == -ECONNRESET;
}

static bool only_looks(const struct call *call)
{
    return reads(call) || (!is_in_doubt(call) && call->result != 0);
}

static int right_result(const struct call *call, uint64_t value)
{
    if (call->kind == CALL_PUT)
        return 0;
    if (call->kind == CALL_PUT_IF_ABSENT)
        return value == ABSENT ? 0 : -EEXIST;
    if (value == ABSENT)
        return -ENOENT;
    return call->kind == CALL_SWAP && value != call->other ? -ESTALE : 0;
}

/* Whether the call could take effect on @value, which it then changes. */
static bool apply(const struct event *event, uint64_t *value)
{
    const struct call *call = event->call;

    if (reads(call))
        return *value == event->value;
    if (only_looks(call))
        return right_result(call, *value) == call->result;
    if (right_result(call, *value) != 0)
        return false;
    if (call->kind == CALL_UPDATE)
        *value = (*value & ~call->other) | (call->value & call->other);
    else
        *value = call->kind == CALL_DELETE ? ABSENT : call->value;
    return true;
}

static uint64_t hash(uint64_t word)
{
    return rng_next(&(struct rng){word});
}

static void add_state(struct replay *r, struct state state)
{
    uint64_t slot;

    /* A call that changes nothing loses no later choice by taking effect as soon as it can. */
    for (unsigned i = 0; i < MAX_CLIENTS; i++)
        if (r->open[i] && only_looks(r->open[i]->call) && apply(r->open[i], &state.value))
            state.done |= UINT64_C(1) << i;
    for (slot = hash(hash(state.value) + state.done) % INDEX_SLOTS;
         r->index[slot].round == r->round; slot = (slot + 1) % INDEX_SLOTS) {
        const struct state *known = &r->states[r->index[slot].state];

        if (known->value == state.value && known->done == state.done)
            return;
    }
    assert_true(r->count < MAX_STATES);
    r->index[slot].round = r->round;
    r->index[slot].state = (uint32_t)r->count;
    r->states[r->count++] = state;
}

static void settle(struct replay *r, unsigned client)
{
    uint64_t bit = UINT64_C(1) << client;
    size_t count = r->count;

    r->round++;
    r->count = 0;
    for (size_t i = 0; i < count; i++)
        add_state(r, r->states[i]);
    for (size_t i = 0; i < r->count; i++) {
        for (unsigned other = 0; other < MAX_CLIENTS && !(r->states[i].done & bit); other++) {
            struct state next = r->states[i];

            if (r->open[other] && !(next.done >> other & 1) && apply(r->open[other], &next.value))
                add_state(r, (struct state){next.value, next.done | UINT64_C(1) << other});
        }
    }
    count = r->count;
    r->count = 0;
    for (size_t i = 0; i < count; i++)
        if (r->states[i].done & bit || is_in_doubt(r->open[client]->call))
            r->states[r->count++] = (struct state){r->states[i].value, r->states[i].done & ~bit};
    r->open[client] = NULL;
}

static const char *replay(struct replay *r, const struct events *events)
{
    for (size_t i = 0; i < events->count; i++) {
        const struct event *event = &events->all[i];

        if (i == 0 || event->key != event[-1].key) {
            memset(r->open, 0, sizeof(r->open));
            r->states[0] = (struct state){ABSENT, 0};
            r->count = 1;
        }
        if (event->returns)
            settle(r, event->call->client);
        else
            r->open[event->call->client] = event;
        if (r->count == 0)
            return blame(event->call, event->key, "fits no order of the calls so far");
    }
    return NULL;
}

const char *history_fault(const struct call *calls, size_t count, uint64_t keys)
{
    struct replay *r = new_memory(sizeof(*r));
    struct events events = {0};
    const char *fault = NULL;

    for (const struct call *call = calls; call < calls + count && !fault; call++) {
        if (call->kind == CALL_NONE || (call->end == NEVER && only_looks(call)))
            continue;
        if (call->kind == CALL_SCAN)
            fault = add_scan(&events, call, keys);
        else
            add_events(&events, call, call->key, call->value);
    }
    if (!fault && events.count) {
        qsort(events.all, events.count, sizeof(struct event), compare_events);
        fault = replay(r, &events);
    }
    test_free(events.all);
    release(r);
    return fault;
}
