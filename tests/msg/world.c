#include "world.h"

#include <sched.h>

void world_turn(struct world *w)
{
    for (uint32_t rank = 0; rank < w->ranks; rank++)
        if (w->at[rank] && !w->stalled[rank])
            assert_ok(rdmx_msg_poll(w->at[rank], 0, NULL));
}

/* Closing waits for the others, whom nobody else would poll. */
void world_close(struct world *w, uint32_t rank)
{
    for (uint64_t since = clock_us();
         rdmx_msg_drain(w->at[rank], 0) == -ETIMEDOUT && clock_us() - since < 200000; sched_yield())
        world_turn(w);
    rdmx_msg_close(w->at[rank]);
    w->at[rank] = NULL;
}

static void world_free(void *world)
{
    struct world *w = world;

    for (uint32_t rank = 0; rank < w->ranks; rank++)
        w->stalled[rank] = false;
    for (uint32_t rank = 0; rank < w->ranks; rank++)
        if (w->at[rank])
            world_close(w, rank);
}

struct world *world_new(uint32_t ranks)
{
    struct world *w = new_memory(sizeof(*w));

    w->ranks = ranks;
    return own(w, world_free);
}

void world_add(struct world *w, uint32_t rank, struct rdmx_ctx *ctx, struct rdmx_msg_opts opts)
{
    opts.size = sizeof(opts);
    w->ctx = ctx;
    assert_ok(rdmx_msg_open(ctx, rank, w->ranks, &opts, &w->at[rank]));
}

void world_introduce(struct world *w)
{
    struct rdmx_msg_addr all[MAX_RANKS];

    for (uint32_t rank = 0; rank < w->ranks; rank++)
        assert_ok(rdmx_msg_pack(w->at[rank], &all[rank]));
    for (uint32_t rank = 0; rank < w->ranks; rank++)
        assert_ok(rdmx_msg_add_peers(w->at[rank], all, w->ranks));
}

struct world *world_open(uint32_t ranks, struct rdmx_msg_opts opts)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct world *w = world_new(ranks);

    for (uint32_t rank = 0; rank < ranks; rank++)
        world_add(w, rank, ctx, opts);
    world_introduce(w);
    return w;
}

void world_connect(struct world *w, uint32_t from, uint32_t to)
{
    int rc;

    for (uint64_t since = clock_us(); (rc = rdmx_msg_connect(w->at[from], &to, 1, 0)) == -ETIMEDOUT;
         keep_waiting(since))
        world_turn(w);
    assert_ok(rc);
}

struct rdmx_msg_completion world_take(struct world *w, uint32_t rank, struct site site)
{
    struct rdmx_msg_completion done;

    for (uint64_t since = clock_us(); rdmx_msg_poll(w->at[rank], 1, &done) != 1;
         check_patience(since, site))
        world_turn(w);
    return done;
}

struct rdmx_msg_completion world_expect(struct world *w, uint32_t rank, uint64_t tag, int status,
                                        struct site site)
{
    struct rdmx_msg_completion done = world_take(w, rank, site);

    plant_sentence();
    if (status)
        check_failure(rdmx_msg_completion_check(w->at[rank], &done), status, "the request", site);
    else
        check_result(rdmx_msg_completion_check(w->at[rank], &done), 0, "the request", site);
    if (done.tag != tag)
        fail_at(site, "request %ju completed, not %ju", (uintmax_t)done.tag, (uintmax_t)tag);
    return done;
}

struct rdmx_msg_info msg_info(const struct rdmx_msg *msg)
{
    struct rdmx_msg_info info = {.size = sizeof(info)};

    assert_ok(rdmx_msg_query(msg, &info));
    return info;
}

uint8_t *random_bytes_of(size_t len, uint64_t stream)
{
    struct rng rng = rng_open(stream);
    uint8_t *bytes = new_memory(len + 1);

    rng_fill(&rng, bytes, len);
    return bytes;
}

void pass_message(struct world *w, uint32_t from, uint32_t to, size_t len)
{
    uint8_t *out = random_bytes_of(len, len), *in = new_memory(len + 1);

    assert_ok(rdmx_msg_recv(w->at[to], from, in, len + 1, NULL, 2, 0));
    assert_ok(rdmx_msg_send(w->at[from], to, out, len, NULL, 1, 0));

    struct rdmx_msg_completion received = expect(w, to, 2, 0), sent = expect(w, from, 1, 0);

    assert_true(received.op == RDMX_MSG_OP_RECV && received.rank == from && received.len == len);
    assert_true(sent.op == RDMX_MSG_OP_SEND && sent.rank == to && sent.len == len);
    assert_memory_equal(in, out, len + 1);
    release(in);
    release(out);
}
