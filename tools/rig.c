/* SPDX-License-Identifier: Apache-2.0 */
#include "rig.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ON_CHIP_BYTES = 8192
};

enum verdict rig_stop(struct rig *rig, enum verdict verdict, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(rig->why, sizeof(rig->why), format, args);
    va_end(args);
    return verdict;
}

struct rdmx_local rig_local(const struct rig *rig, size_t offset)
{
    return rdmx_mr_local(rig->local_mr, offset);
}

struct rdmx_remote rig_remote(const struct rig *rig, size_t offset)
{
    return rdmx_mr_remote(rig->remote_mr, offset);
}

/* Marsaglia's xorshift: the same data on every host makes reports comparable. */
uint64_t rig_random(struct rig *rig)
{
    rig->random ^= rig->random << 13;
    rig->random ^= rig->random >> 7;
    rig->random ^= rig->random << 17;
    return rig->random;
}

static enum verdict compare_region(struct rig *rig, const char *name, const struct rdmx_mr *mr,
                                   const uint8_t *model)
{
    size_t len = rdmx_mr_len(mr), at = 0;

    CALL(rdmx_mr_load(mr, rig->actual, 0, len));
    if (memcmp(rig->actual, model, len) == 0)
        return PASSED;
    while (rig->actual[at] == model[at])
        at++;
    return rig_stop(rig, FAILED, "byte %zu of the %s memory is 0x%02x, and should be 0x%02x", at,
                    name, rig->actual[at], model[at]);
}

enum verdict rig_compare(struct rig *rig)
{
    STEP(compare_region(rig, "local", rig->local_mr, rig->local));
    return compare_region(rig, "remote", rig->remote_mr, rig->remote);
}

enum verdict rig_finish(struct rig *rig, enum rdmx_op op, uint64_t tag)
{
    struct rdmx_completion done;

    CALL(rdmx_qp_submit(rig->qp));
    CALL(rdmx_cq_wait(rig->cq, 1, RIG_TIMEOUT_US, &done));
    CALL(rdmx_completion_check(&done));
    EXPECT(done.op == op && done.tag == tag && done.qp == rig->qp && done.outcome == RDMX_DONE);
    EXPECT(rdmx_cq_poll(rig->cq, 1, &done) == 0);
    return PASSED;
}

static enum verdict fill(struct rig *rig, struct rdmx_mr *mr, uint8_t *model)
{
    for (size_t i = 0; i < rdmx_mr_len(mr); i++)
        model[i] = (uint8_t)rig_random(rig);
    CALL(rdmx_mr_store(mr, 0, model, rdmx_mr_len(mr)));
    return PASSED;
}

static enum verdict open_regions(struct rig *rig, enum rig_memory memory)
{
    CALL(rdmx_mr_alloc(rig->ctx, RIG_BYTES, 0, &rig->local_mr));
    if (memory == MEMORY_ON_CHIP) {
        CALL(rdmx_mr_alloc_on_chip(rig->ctx, ON_CHIP_BYTES, RDMX_REMOTE_ALL, &rig->remote_mr));
        EXPECT(rig_remote(rig, 0).addr == 0);
    } else if (memory == MEMORY_REGISTERED) {
        rig->own_memory = calloc(1, RIG_BYTES);
        EXPECT(rig->own_memory);
        CALL(rdmx_mr_register(rig->ctx, rig->own_memory, RIG_BYTES, RDMX_REMOTE_ALL,
                              &rig->remote_mr));
    } else {
        CALL(rdmx_mr_alloc(rig->ctx, RIG_BYTES, RDMX_REMOTE_ALL, &rig->remote_mr));
    }
    rig->remote_bytes = rdmx_mr_len(rig->remote_mr);
    STEP(rig_compare(rig)); /* both start as zeros */
    STEP(fill(rig, rig->local_mr, rig->local));
    return fill(rig, rig->remote_mr, rig->remote);
}

enum verdict rig_connect(struct rig *rig)
{
    struct rdmx_qp_addr ours, theirs;

    if (rig->info.type == RDMX_QP_RC || rig->info.type == RDMX_QP_UC) {
        CALL(rdmx_qp_pack(rig->qp, &ours));
        CALL(rdmx_qp_pack(rig->responder, &theirs));
        CALL(rdmx_qp_connect(rig->qp, &theirs));
        CALL(rdmx_qp_connect(rig->responder, &ours));
    } else {
        CALL(rdmx_qp_connect(rig->qp, NULL));
        CALL(rdmx_qp_connect(rig->responder, NULL));
        CALL(rdmx_qp_pack(rig->responder, &theirs));
        CALL(rdmx_ah_open(rig->ctx, &theirs, &rig->ah));
        CALL(rdmx_qp_set_peer(rig->qp, 0, rig->ah));
    }
    CALL(rdmx_qp_query(rig->qp, &rig->info));
    return PASSED;
}

static enum verdict open_queues(struct rig *rig, const struct check *check)
{
    struct rdmx_cq_opts wakeup = {.size = sizeof(wakeup), .flags = RDMX_CQ_WAKEUP};
    struct rdmx_qp_opts opts = {.size = sizeof(opts), .type = check->type};
    bool dc = check->type == RDMX_QP_DC_INITIATOR;

    CALL(rdmx_cq_open(rig->ctx, NULL, &rig->cq));
    CALL(rdmx_cq_open(rig->ctx, &wakeup, &rig->responder_cq));
    CALL(rdmx_qp_open(rig->cq, &opts, &rig->qp));
    if (check->srq || dc)
        CALL(rdmx_srq_open(rig->ctx, NULL, &rig->srq));
    opts.srq = rig->srq;
    opts.type = dc ? RDMX_QP_DC_TARGET : check->type;
    CALL(rdmx_qp_open(rig->responder_cq, &opts, &rig->responder));
    rig->info = (struct rdmx_qp_info){.size = sizeof(rig->info), .type = check->type};
    return rig_connect(rig);
}

static enum verdict open_and_run(struct rig *rig, const struct check *check)
{
    struct rdmx_ctx_info device = {.size = sizeof(device)};

    CALL(rdmx_ctx_query(rig->ctx, &device));
    if (check->type == RDMX_QP_DC_INITIATOR && device.dc == RDMX_ABSENT)
        return rig_stop(rig, SKIPPED, "the device has no DC");
    if (check->memory == MEMORY_ON_CHIP && device.on_chip == RDMX_ABSENT)
        return rig_stop(rig, SKIPPED, "the device has no on-chip memory");
    if (check->memory == MEMORY_ON_CHIP && device.on_chip == RDMX_EMULATED)
        rig_stop(rig, PASSED, "emulated");
    STEP(open_regions(rig, check->memory));
    STEP(open_queues(rig, check));
    STEP(check->run(rig));
    return rig_compare(rig);
}

enum verdict rig_run(struct rig *rig, struct rdmx_ctx *ctx, const struct check *check)
{
    memset(rig, 0, sizeof(*rig));
    rig->ctx = ctx;
    rig->random = 0x9e3779b97f4a7c15;

    enum verdict verdict = open_and_run(rig, check);

    rdmx_qp_close(rig->qp);
    rdmx_qp_close(rig->responder);
    rdmx_ah_close(rig->ah);
    rdmx_srq_close(rig->srq);
    rdmx_cq_close(rig->cq);
    rdmx_cq_close(rig->responder_cq);
    rdmx_mr_close(rig->local_mr);
    rdmx_mr_close(rig->remote_mr);
    free(rig->own_memory);
    return verdict;
}
