/* Threads of two compute nodes that allocate on one memory node at once. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "cluster/blocks.h"
#include "support/rng.h"

#define THREADS 4

struct churner {
    struct rdmx_cluster *cluster;
    struct rdmx_gaddr slot;
    uint64_t stream;
    int rc;
    unsigned wrong;
};

/* Who holds each 8 bytes of node 0, as the test's threads record it. */
static _Atomic uint8_t holders[NODE_BYTES / 8];

static void run_churners(const struct job *job, void *(*churn)(void *), struct rdmx_gaddr slot)
{
    struct churner churners[THREADS];
    pthread_t threads[THREADS];

    for (size_t i = 0; i < COUNT_OF(holders); i++)
        holders[i] = 0;
    for (unsigned i = 0; i < THREADS; i++) {
        churners[i] = (struct churner){job->compute[i % 2], slot, i + 1, 0, 0};
        assert_int_equal(pthread_create(&threads[i], NULL, churn, &churners[i]), 0);
    }
    for (unsigned i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (unsigned i = 0; i < THREADS; i++) {
        assert_int_equal(churners[i].rc, 0);
        assert_int_equal(churners[i].wrong, 0);
    }
}

static unsigned hand_over(struct rdmx_gaddr addr, uint64_t len, uint8_t from, uint8_t to)
{
    unsigned wrong = 0;

    for (uint64_t i = 0; i < (len + 7) / 8; i++)
        wrong += atomic_exchange(&holders[rdmx_gaddr_offset(addr) / 8 + i], to) != from;
    return wrong;
}

static void *churn_sizes(void *arg)
{
    struct churner *c = arg;
    struct rng rng = rng_open(c->stream);
    struct rdmx_worker_opts opts = {.size = sizeof(opts), .chunk_bytes = 512};
    struct rdmx_worker *worker = NULL;
    struct rdmx_gxfer held[64] = {0};

    c->rc = rdmx_worker_open(c->cluster, &opts, &worker);
    for (int i = 0; c->rc == 0 && i < 1500; i++) {
        struct rdmx_gxfer *block = &held[rng_below(&rng, COUNT_OF(held))];
        uint64_t align = UINT64_C(1) << rng_below(&rng, 8);

        if (block->len) {
            c->wrong += hand_over(block->remote, block->len, (uint8_t)c->stream, 0);
            c->rc = rdmx_worker_free(worker, block->remote, block->len);
            block->len = 0;
            continue;
        }
        block->len = 1 + rng_below(&rng, 40) + 900 * rng_below(&rng, 2);
        c->rc = rdmx_worker_alloc(worker, 0, RDMX_HOST, block->len, align, &block->remote);
        if (c->rc == 0)
            c->wrong += block->remote.raw % align != 0 ||
                        hand_over(block->remote, block->len, 0, (uint8_t)c->stream);
    }
    rdmx_worker_close(worker);
    return NULL;
}

static void contending_workers_never_hold_the_same_byte(void **state UNUSED)
{
    struct job job = new_job(1, 2);

    run_churners(&job, churn_sizes, (struct rdmx_gaddr){0});
}

static void *churn_ranges(void *arg)
{
    struct churner *c = arg;
    struct rng rng = rng_open(c->stream);
    struct rdmx_worker *worker = NULL;
    struct rdmx_gaddr addr;

    c->rc = rdmx_worker_open(c->cluster, NULL, &worker);
    for (int i = 0; (c->rc == 0 || c->rc == -ENOSPC) && i < 15; i += c->rc == 0) {
        uint64_t len = 70000 + rng_below(&rng, 400000);

        c->rc = rdmx_worker_alloc(worker, 0, RDMX_HOST, len, 0, &addr);
        if (c->rc < 0)
            continue;
        c->wrong += hand_over(addr, len, 0, (uint8_t)c->stream);
        c->wrong += hand_over(addr, len, (uint8_t)c->stream, 0);
        c->rc = rdmx_worker_free(worker, addr, len);
    }
    rdmx_worker_close(worker);
    return NULL;
}

static void workers_that_merge_at_once_lose_nothing(void **state UNUSED)
{
    struct job job = new_job(1, 2);

    run_churners(&job, churn_ranges, (struct rdmx_gaddr){0});
    allocate(plain_worker(job.compute[0]), USABLE_BYTES);
}

/*
 * Between them the threads ask for all of the node, in blocks of the slot's size. Those that span
 * pages spare one, as a thread that stalls with a page locked is passed over, and leaves a gap.
 */
static void *take_a_share(void *arg)
{
    struct churner *c = arg;
    struct rdmx_worker *worker = NULL;
    uint64_t len = c->slot.raw, blocks = USABLE_BYTES / len - (len > 65536);
    struct rdmx_gaddr addr;

    c->rc = rdmx_worker_open(c->cluster, NULL, &worker);
    for (uint64_t i = c->stream - 1; c->rc == 0 && i < blocks; i += THREADS) {
        c->rc = rdmx_worker_alloc(worker, 0, RDMX_HOST, len, 0, &addr);
        if (c->rc == 0)
            c->wrong += hand_over(addr, len, 0, (uint8_t)c->stream);
        else
            print_error("%s\n", rdmx_last_error());
    }
    rdmx_worker_close(worker);
    return NULL;
}

static void workers_that_allocate_side_by_side_get_the_whole_node(void **state)
{
    static const uint64_t sizes[] = {256, 4096, 32768, 130000};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct job job = new_job(1, 2);

        run_churners(&job, take_a_share, (struct rdmx_gaddr){sizes[i]});
        release_all(state);
    }
}

static void *churn_last_room(void *arg)
{
    struct churner *c = arg;
    struct rdmx_worker *worker = NULL;
    struct rdmx_gaddr addr;

    c->rc = rdmx_worker_open(c->cluster, NULL, &worker);
    for (int i = 0; c->rc == 0 && i < 40; i++) {
        c->rc = rdmx_worker_alloc(worker, 0, RDMX_HOST, 1000, 0, &addr);
        if (c->rc == 0)
            c->rc = (i % 4 ? rdmx_worker_retire : rdmx_worker_free)(worker, addr, 1000);
    }
    rdmx_worker_close(worker);
    return NULL;
}

static void a_node_with_one_block_for_each_worker_refuses_none(void **state UNUSED)
{
    struct job job = new_job(1, 2);

    allocate(plain_worker(job.compute[0]), USABLE_BYTES - THREADS * UINT64_C(1000));
    run_churners(&job, churn_last_room, (struct rdmx_gaddr){0});
}

#define RECORD_BYTES 4096

/* Read the current record twice with a pause between, then replace it and retire it. */
static int replace_record(struct churner *c, struct rdmx_worker *worker, uint64_t stamp)
{
    struct rdmx_gaddr fresh, current = {0};
    uint64_t first = 0, second = 0, seen = 0;
    int rc = rdmx_worker_alloc(worker, 0, RDMX_HOST, RECORD_BYTES, 0, &fresh);
    int ticket = rdmx_worker_enter(worker);

    if (rc == 0)
        rc = rdmx_worker_write(worker, fresh, &stamp, 8, 0, RDMX_WAIT);
    while (rc == 0 &&
           (rc = rdmx_worker_cas(worker, c->slot, current.raw, fresh.raw, &seen, 0, RDMX_WAIT)) ==
               0 &&
           seen != current.raw) {
        current.raw = seen;
        rc = rdmx_worker_read(worker, &first, current, 8, 0, RDMX_WAIT);
        if (stamp % 32 == 0 && !second)
            usleep(2000);
        if (rc == 0)
            rc = rdmx_worker_read(worker, &second, current, 8, 0, RDMX_WAIT);
        c->wrong += first != second;
    }
    rdmx_worker_leave(worker, ticket);
    return rc == 0 && current.raw ? rdmx_worker_retire(worker, current, RECORD_BYTES) : rc;
}

static void *churn_records(void *arg)
{
    struct churner *c = arg;
    struct rdmx_worker_opts opts = {.size = sizeof(opts), .chunk_bytes = RECORD_BYTES};
    struct rdmx_worker *worker = NULL;

    c->rc = rdmx_worker_open(c->cluster, &opts, &worker);
    for (uint64_t i = 0; c->rc == 0 && i < 300; i++)
        c->rc = replace_record(c, worker, c->stream << 32 | i);
    rdmx_worker_close(worker);
    return NULL;
}

/* The records come to several times the node's memory, so it must be reused. */
static void a_record_does_not_change_under_its_reader(void **state UNUSED)
{
    struct job job = new_job(1, 2);

    run_churners(&job, churn_records, rdmx_gaddr_make(0, RDMX_ON_CHIP, 0));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(contending_workers_never_hold_the_same_byte),
        TEST(workers_that_merge_at_once_lose_nothing),
        TEST(workers_that_allocate_side_by_side_get_the_whole_node),
        TEST(a_node_with_one_block_for_each_worker_refuses_none),
        TEST(a_record_does_not_change_under_its_reader),
    };

    return run_job_tests(tests, argc, argv);
}
