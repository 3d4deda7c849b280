/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What a block costs. scripts/bench runs each compute node of a job as one of:
 *
 *   bench-alloc pairs COUNT LEN HELD       allocate, and free the block of HELD allocations before;
 *                                          callgrind counts the instructions of counted_pairs()
 *   bench-alloc ordered COUNT LEAST MOST   node 0 allocates and node 1 frees; prints the round
 *                                          trips for each block
 *   bench-alloc shuffled COUNT LEAST MOST  likewise, but each batch is freed in a random order
 */
#include <stdbool.h>
#include <string.h>

#include <rdmx/rdmx_cluster.h>

#include "check.h"
#include "ycsb/random.h"

#define BATCH   20000
#define WARM_UP 2000

struct block {
    struct rdmx_gaddr addr;
    uint64_t len;
};

static struct block blocks[BATCH];

static void allocate(struct rdmx_worker *worker, struct block *block, uint64_t len)
{
    CHECK(rdmx_worker_alloc(worker, 0, RDMX_HOST, len, 0, &block->addr));
    block->len = len;
}

static inline void run_pairs(struct rdmx_worker *worker, uint64_t count, uint64_t len,
                             uint64_t held)
{
    static uint64_t at;

    while (count--) {
        allocate(worker, &blocks[at], len);
        at = at == held ? 0 : at + 1;
        if (blocks[at].len)
            CHECK(rdmx_worker_free(worker, blocks[at].addr, len));
    }
}

static __attribute__((noinline)) void counted_pairs(struct rdmx_worker *worker, uint64_t count,
                                                    uint64_t len, uint64_t held)
{
    run_pairs(worker, count, len, held);
}

static void free_batch(struct rdmx_worker *worker, struct random *random, bool shuffled)
{
    for (uint64_t i = 0; i < BATCH; i++) {
        struct block *next = &blocks[i + (shuffled ? random_below(random, BATCH - i) : 0)];

        CHECK(rdmx_worker_free(worker, next->addr, next->len));
        *next = blocks[i];
    }
}

static void hand_over(struct rdmx_worker *worker, uint64_t count, uint64_t least, uint64_t most,
                      bool shuffled)
{
    struct rdmx_cluster *cluster = rdmx_worker_cluster(worker);
    struct rdmx_cluster_info job = {.size = sizeof(job)};
    struct rdmx_counters counters = {.size = sizeof(counters)};
    struct rdmx_usage usage = {.size = sizeof(usage)};
    struct random random = random_stream(1, 0);
    uint64_t done = 0;

    CHECK(rdmx_cluster_query(cluster, &job));
    for (; done < count; done += BATCH) {
        memset(blocks, 0, sizeof(blocks));
        for (size_t i = 0; job.compute_rank == 0 && i < BATCH; i++)
            allocate(worker, &blocks[i], least + random_below(&random, most - least + 1));
        CHECK(rdmx_cluster_sum(cluster, (void *)blocks, sizeof(blocks) / 8, RDMX_JOB_TIMEOUT));
        if (job.compute_rank == 1)
            free_batch(worker, &random, shuffled);
    }
    CHECK(rdmx_worker_settle(worker));
    CHECK(rdmx_worker_counters(worker, &counters));
    CHECK(rdmx_cluster_sum(cluster, &counters.round_trips, 1, RDMX_JOB_TIMEOUT));
    CHECK(rdmx_worker_usage(worker, 0, RDMX_HOST, &usage));
    if (usage.live_bytes) {
        fputs("bench-alloc: some blocks were not freed\n", stderr);
        exit(1);
    }
    if (job.compute_rank == 0)
        printf("%.4f\n", (double)counters.round_trips / (double)done);
}

int main(int argc, char **argv)
{
    struct rdmx_cluster *cluster;
    struct rdmx_worker *worker;
    uint64_t numbers[3] = {0};

    for (int i = 0; argc == 5 && i < 3; i++)
        numbers[i] = strtoull(argv[2 + i], NULL, 10);
    if (!numbers[0] || numbers[2] >= BATCH) {
        fputs("Usage: bench-alloc MODE COUNT NUMBER NUMBER\nscripts/bench runs this.\n", stderr);
        return 2;
    }
    CHECK(rdmx_cluster_open(NULL, &cluster));
    CHECK(rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT));
    CHECK(rdmx_worker_open(cluster, NULL, &worker));
    if (strcmp(argv[1], "pairs") == 0) {
        run_pairs(worker, WARM_UP, numbers[1], numbers[2]);
        counted_pairs(worker, numbers[0], numbers[1], numbers[2]);
    } else {
        hand_over(worker, numbers[0], numbers[1], numbers[2], strcmp(argv[1], "shuffled") == 0);
    }
    rdmx_worker_close(worker);
    rdmx_cluster_close(cluster);
    return 0;
}
