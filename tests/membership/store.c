/* A store that is as bad as control/store.h allows: a request that failed may land at any time. */
#include <inttypes.h>
#include <stdlib.h>

#include "membership/world.h"

#define GIVE_UP_US (1000 * MS)

struct request {
    struct request *next;
    uint64_t due;
    struct process *owner; /* NULL if nobody waits */
    struct blob *expect;
    struct blob *value;
};

static struct blob *copy(const struct blob *blob)
{
    return blob ? rdmxi_blob_new(blob->bytes, blob->len) : NULL;
}

static void submit(struct request request)
{
    struct request **at = &world.store.requests, *copied = malloc(sizeof(*copied));

    if (!copied)
        world_fail("out of memory");
    while (*at && (*at)->due <= request.due)
        at = &(*at)->next;
    request.next = *at;
    *copied = request;
    *at = copied;
}

static void answer(struct process *p, uint64_t after_us, int status)
{
    p->status = status;
    p->answer_at = world.now + after_us;
    wake_by(p, p->answer_at);
}

static uint64_t delay_us(void)
{
    return world.now < world.store.slow_until && one_in(2) ? below(GIVE_UP_US) : latency_us();
}

void rdmxi_shell_store(struct machine *m, const struct blob *expect, const struct blob *value)
{
    struct process *p = process_of(m);
    struct request request = {NULL, world.now + delay_us(), p, copy(expect), copy(value)};

    if (value) {
        world.swaps++;
        world.actor = p;
    }
    if (world.now < world.store.slow_until && one_in(3)) {
        answer(p, GIVE_UP_US, -ECONNREFUSED);
        request.owner = NULL;
        request.due += one_in(2) ? 0 : below(2 * TIMEOUT_US);
    }
    submit(request);
}

void store_withdraw(struct blob *view)
{
    if (view)
        submit((struct request){NULL, world.now + delay_us(), NULL, view, rdmxi_blob_new(NULL, 0)});
}

uint64_t store_next(void)
{
    return world.store.requests ? world.store.requests->due : NEVER;
}

static void trace_view(const char *event, const struct blob *value)
{
    struct view *view = world.verbose && value ? rdmxi_get_view(blob_reader(value)) : NULL;
    uint64_t ids = 0;

    for (uint32_t i = 0; view && i < view->count; i++)
        ids |= UINT64_C(1) << view->keepers[i].id % 64;
    if (view)
        world_say("%s job %02x, view %" PRIx64 ", coordinator %u, keepers %#" PRIx64
                  ", nonce %" PRIx64,
                  event, view->token[0], view->number, view->coordinator, ids, view->nonce);
    free(view);
}

static void pop(void)
{
    struct request *request = world.store.requests;

    world.store.requests = request->next;
    rdmxi_blob_put(request->expect);
    rdmxi_blob_put(request->value);
    free(request);
}

void store_serve(void)
{
    struct request *request = world.store.requests;
    struct process *p = request->owner && !request->owner->dead ? request->owner : NULL;
    bool is_up = world.now >= world.store.down_until;

    /* A process may be stopped before its request has left. */
    if (p && p->stopped_until > world.now && one_in(2)) {
        submit((struct request){NULL, p->stopped_until, p, blob_get(request->expect),
                                blob_get(request->value)});
        pop();
        return;
    }
    if (is_up && request->value && blobs_equal(world.store.value, request->expect)) {
        blob_replace(&world.store.value, blob_get(request->value));
        trace_view("the store takes", request->value);
    }
    if (p && is_up) {
        p->found = blob_get(world.store.value);
        answer(p, delay_us(), 0);
    } else if (p) {
        answer(p, one_in(2) ? GIVE_UP_US : latency_us(), -ECONNREFUSED);
    }
    pop();
}

void store_deliver(struct process *p)
{
    struct blob *found = p->found;

    if (p->answer_at > world.now)
        return;
    p->answer_at = NEVER;
    p->found = NULL;
    world.digest = mix_blob(mix(world.digest, world.now), found);
    trace("p%u has the store's answer: %s", p->slot, p->status ? "failed" : found ? "" : "no key");
    trace_view("   ", found);
    rdmxi_machine_stored(&p->machine, p->status, "the store is down", found);
}

void store_close(void)
{
    while (world.store.requests)
        pop();
    blob_replace(&world.store.value, NULL);
}
