/* One worker in a job of two memory nodes. */
#ifndef RDMX_TESTS_CLUSTER_BENCH_H
#define RDMX_TESTS_CLUSTER_BENCH_H

#include "cluster/job.h"

#define DEPTH 16

struct bench {
    struct job job;
    struct rdmx_worker *worker;
    uint64_t *words; /* its scratch */
};

static inline struct bench new_bench(void)
{
    struct bench b = {.job = new_job(2, 1)};

    b.worker = new_worker(b.job.compute[0], (struct rdmx_worker_opts){.depth = DEPTH});
    b.words = rdmx_worker_scratch(b.worker);
    return b;
}

static inline uint64_t word_at(const struct bench *b, struct rdmx_gaddr addr)
{
    return word_in(b->job.memory[rdmx_gaddr_node(addr)], addr);
}

static inline void store(const struct bench *b, struct rdmx_gaddr addr, uint64_t value)
{
    assert_ok(rdmx_worker_write(b->worker, addr, &value, 8, 0, RDMX_WAIT));
}

/* Word i of the scratch goes with word i of node i % 2. */
static inline void alternate(const struct bench *b, struct rdmx_gxfer *batch, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        batch[i] = (struct rdmx_gxfer){&b->words[i], host_at(i % 2, 8 * i), 8, 0};
}

#endif
