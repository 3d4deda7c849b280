/* SPDX-License-Identifier: Apache-2.0 */
/* What rdmx's routes share. */
#ifndef BENCH_ROUTES_RDMX_H
#define BENCH_ROUTES_RDMX_H

#include <rdmx/rdma.h>

#include "steps.h"

ALWAYS_INLINE void must(int rc)
{
    if (rc < 0)
        die("rdmx: %s", rdmx_last_error());
}

/* Returns @count, the result of a poll for one completion. */
ALWAYS_INLINE unsigned must_succeed(int count, const struct rdmx_completion *done)
{
    must(count);
    if (count && done->status != 0)
        must(rdmx_completion_check(done));
    return (unsigned)count;
}

enum {
    PATIENCE_US = 120000000,
};

#define COUNTER_BOUNDARY ((COUNTER_MASK + 1) / 2)

static inline struct rdmx_ctx *open_context(const struct route *route)
{
    const struct rdmx_ctx_opts opts = {
        .size = sizeof(opts),
        .device = route->variant == ON_SHM ? "shm" : NULL,
        .backend = route->variant == ON_VERBS ? "verbs" : NULL,
    };
    struct rdmx_ctx *ctx;

    must(rdmx_ctx_open(&opts, &ctx));
    return ctx;
}

/* An emulated atomic waits for the device within the submit, so it has no one count. */
static inline bool is_native(const struct rdmx_ctx *ctx, enum kind kind)
{
    struct rdmx_ctx_info info = {.size = sizeof(info)};

    must(rdmx_ctx_query(ctx, &info));
    if (kind == WIDE_CAS || kind == WIDE_FAA)
        return info.wide_atomics == RDMX_NATIVE;
    return (kind != MASKED_CAS && kind != MASKED_FAA && kind != LOCKED_UPDATE) ||
           info.masked_atomics == RDMX_NATIVE;
}

/* Fills @steps with those of one of PREPARED_KINDS, and returns how many. A CAS comes first. */
static inline size_t describe_steps(const struct task *task, struct rdmx_step steps[MANY])
{
    for (size_t i = 0; i < MANY; i++)
        steps[i] = (struct rdmx_step){.op = RDMX_OP_READ,
                                      .flags = task->kind == READ_MANY ? RDMX_NO_FENCE : 0,
                                      .len = task->len};
    if (task->kind == CAS_READ)
        steps->op = RDMX_OP_CAS;
    return task->kind == READ_MANY ? MANY : task->kind == CAS_READ ? 2 : 1;
}

/* Takes the word's next value, for the calls that have their operands in a struct. */
ALWAYS_INLINE void next_operands(struct client *client, enum kind kind, uint64_t *expect,
                                 uint64_t *desired)
{
    uint64_t word = client->word++ & (kind == MASKED_CAS ? COUNTER_MASK : UINT64_MAX);

    *expect = word;
    *desired = word + 1;
}

#endif
