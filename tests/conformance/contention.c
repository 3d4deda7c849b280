/* Several processes or threads on the same words. */
#include <pthread.h>

#include "suite.h"

#define WORKERS 3

/* The simulator serves one request at a time, and its clients meet in almost every turn. */
#define TURNS (is_simulated ? 40u : 300u)

/* The words of the shared region. */
enum {
    FAA_WORD = 0,
    CAS_WORD = 8,
    FIELD_WORD = 16, /* a 16-bit field for each worker, and the top one for all */
    LOCK_WORD = 24,  /* bit 0 locks GUARDED_WORD, while the top half counts */
    GUARDED_WORD = 32,
    TORN_WORD = 40,
    WIDE_WORD = 48,
};

#define FIELDS      0x8000800080008000
#define FIELD_START 0xffe0 /* so that each field overflows */

struct worker {
    struct rdmx_qp *qp;
    struct rdmx_local scratch;
    struct rdmx_remote base;
    unsigned index;
    bool wide;
    uint64_t tickets; /* the sum of what its FAAs returned */
};

struct greeting {
    struct rdmx_qp_addr qp;
    struct rdmx_mr_addr mr;
    unsigned index;
    bool dc;
};

static struct rdmx_remote at(const struct worker *w, size_t offset)
{
    return rdmx_remote_add(w->base, offset);
}

static void count_by_cas(struct worker *w)
{
    const uint64_t *old = w->scratch.addr;

    for (uint64_t guess = 0, start = clock_us();; guess = *old) {
        assert_ok(rdmx_qp_cas(w->qp, at(w, CAS_WORD), guess, guess + 1, w->scratch, 0, RDMX_WAIT));
        if (*old == guess)
            return;
        keep_waiting(start);
    }
}

/* Released by an atomic, since rxe can lose a WRITE that races a failing CAS. */
static void count_under_lock(struct worker *w)
{
    uint64_t *words = w->scratch.addr;
    struct rdmx_cas lock = {at(w, LOCK_WORD), w->scratch, 0, 1, 1, 1};
    struct rdmx_faa unlock = {at(w, LOCK_WORD), w->scratch, 1, 1};
    struct rdmx_xfer data = {rdmx_local_add(w->scratch, 8), at(w, GUARDED_WORD), 8, 0};

    for (uint64_t start = clock_us();; keep_waiting(start)) {
        assert_ok(rdmx_qp_cas_read(w->qp, &lock, &data, 0, RDMX_WAIT));
        if (!(words[0] & 1))
            break;
    }
    words[1]++;
    assert_ok(rdmx_qp_write_faa(w->qp, &data, &unlock, 0, RDMX_WAIT));
    assert_true(words[0] & 1);
    assert_ok(rdmx_qp_faa(w->qp, at(w, LOCK_WORD), 1ULL << 32, w->scratch, 0, RDMX_WAIT));
}

static void contend(void *state, void *arg)
{
    struct worker *w = state;
    const uint64_t *old = w->scratch.addr;
    struct rdmx_faa field = {at(w, FIELD_WORD), w->scratch, 1ULL << 48 | 1ULL << 16 * w->index,
                             FIELDS};
    struct rdmx_wide_faa wide = {at(w, WIDE_WORD), w->scratch, {1, 1}, {0}};

    for (uint64_t turn = 0; turn < TURNS; turn++) {
        assert_ok(rdmx_qp_faa(w->qp, at(w, FAA_WORD), 1, w->scratch, 0, RDMX_WAIT));
        w->tickets += *old;
        count_by_cas(w);
        assert_ok(rdmx_qp_masked_faa(w->qp, &field, 0, RDMX_WAIT));
        assert_int_equal((uint16_t)(*old >> 16 * w->index), (uint16_t)(FIELD_START + turn));
        count_under_lock(w);

        uint64_t pattern = 0x0101010101010101ULL * (uint8_t)(turn * WORKERS + w->index);
        assert_ok(rdmx_qp_write(w->qp, at(w, TORN_WORD), rdmx_local_inline(&pattern), 8, 0,
                                RDMX_INLINE | RDMX_LINK));
        assert_ok(rdmx_qp_read(w->qp, w->scratch, at(w, TORN_WORD), 8, 0, RDMX_WAIT));
        assert_int_equal(*old, 0x0101010101010101ULL * (uint8_t)*old);
        if (w->wide) {
            assert_ok(rdmx_qp_wide_faa(w->qp, &wide, 0, RDMX_WAIT));
            assert_int_equal(old[0], old[1]);
        }
    }
    *(uint64_t *)arg = w->tickets;
}

static void join_from(struct rdmx_ctx *ctx, struct worker *w, struct greeting *hello)
{
    struct rdmx_cq *cq = new_cq(ctx, (struct rdmx_cq_opts){0});

    w->scratch = rdmx_mr_local(new_mr(ctx, MEMORY_LIBRARY, 64, 0), 0);
    w->qp =
        new_qp(cq, (struct rdmx_qp_opts){.type = hello->dc ? RDMX_QP_DC_INITIATOR : RDMX_QP_RC});
    w->index = hello->index;
    w->wide = ctx_info(ctx).wide_atomics;
    assert_ok(rdmx_mr_unpack(&hello->mr, &w->base, NULL));
    assert_ok(rdmx_qp_connect(w->qp, hello->dc ? NULL : &hello->qp));
    if (hello->dc)
        assert_ok(rdmx_qp_set_peer(w->qp, w->base.peer, new_ah(ctx, &hello->qp)));
    hello->qp = qp_addr(w->qp);
}

static void join(void *state, void *arg)
{
    join_from(new_ctx(rc.ctx), state, arg);
}

/* Connect worker @index to the target: in @peer, or else as @w on the initiator's context. */
static void admit(struct pair *p, unsigned index, struct peer *peer, struct worker *w)
{
    struct greeting hello = {.index = index, .dc = p->shape.type == RDMX_QP_DC_INITIATOR};
    struct rdmx_qp *server = hello.dc ? p->target.qp : new_qp(p->target.cq, rc.qp);

    hello.qp = qp_addr(server);
    assert_ok(rdmx_mr_pack(p->target.mr, &hello.mr));
    if (w)
        join_from(p->ctx, w, &hello);
    else
        peer_call(peer, join, &hello, sizeof(hello));
    if (!hello.dc)
        assert_ok(rdmx_qp_connect(server, &hello.qp));
}

static struct pair *open_arena(void **state)
{
    struct pair *p = pair_of(state);

    need(p->info.masked_atomics);
    target_set_word(p, FIELD_WORD, 0x0001000100010001ULL * FIELD_START);
    return p;
}

static void assert_exact(struct pair *p, const uint64_t *tickets)
{
    const uint64_t total = (uint64_t)WORKERS * TURNS;
    uint64_t sum = 0, fields = (FIELD_START + total) << 48;

    for (size_t i = 0; i < WORKERS; i++) {
        sum += tickets[i];
        fields |= (uint64_t)(uint16_t)(FIELD_START + TURNS) << 16 * i;
    }
    assert_int_equal(sum, total * (total - 1) / 2);
    assert_int_equal(target_word(p, FAA_WORD), total);
    assert_int_equal(target_word(p, CAS_WORD), total);
    assert_int_equal(target_word(p, FIELD_WORD), fields);
    assert_int_equal(target_word(p, LOCK_WORD), total << 32);
    assert_int_equal(target_word(p, GUARDED_WORD), total);
    assert_int_equal(target_word(p, WIDE_WORD + 8), p->info.wide_atomics ? total : 0);
}

static void counters_end_exact_across_processes(void **state)
{
    struct peer *peers[WORKERS];
    uint64_t tickets[WORKERS] = {0};

    for (size_t i = 0; i < WORKERS; i++)
        peers[i] = peer_fork();

    struct pair *p = open_arena(state);
    for (size_t i = 0; i < WORKERS; i++)
        admit(p, i, peers[i], NULL);
    for (size_t i = 0; i < WORKERS; i++)
        peer_start(peers[i], contend, &tickets[i], 8);
    for (size_t i = 0; i < WORKERS; i++)
        peer_finish(peers[i], &tickets[i], 8);
    assert_exact(p, tickets);
}

static void *contend_in_thread(void *worker)
{
    uint64_t tickets;

    contend(worker, &tickets);
    return NULL;
}

/* cmocka cannot unwind another thread, so a failure in one ends the program. */
static void counters_end_exact_across_threads_of_one_context(void **state)
{
    struct pair *p = open_arena(state);
    struct worker workers[WORKERS] = {0};
    pthread_t threads[WORKERS];
    uint64_t tickets[WORKERS];

    for (size_t i = 0; i < WORKERS; i++)
        admit(p, i, NULL, &workers[i]);
    for (size_t i = 0; i < WORKERS; i++)
        assert_ok(pthread_create(&threads[i], NULL, contend_in_thread, &workers[i]));
    for (size_t i = 0; i < WORKERS; i++) {
        assert_ok(pthread_join(threads[i], NULL));
        tickets[i] = workers[i].tickets;
    }
    assert_exact(p, tickets);
}

static const struct CMUnitTest tests[] = {
    ON_EACH_MEMORY(counters_end_exact_across_processes),
    ON(dc, counters_end_exact_across_processes),
    ON_RELIABLE(counters_end_exact_across_threads_of_one_context),
};

TOPIC(contention, tests);
