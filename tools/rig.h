/* SPDX-License-Identifier: Apache-2.0 */
/* What each check of rdmx selftest runs on: two queue pairs, and memory with a model of it. */
#ifndef TOOLS_RIG_H
#define TOOLS_RIG_H

#include <stdbool.h>

#include <rdmx/rdma.h>

#include "cli.h"

enum {
    RIG_BYTES = 128 * 1024,
    RIG_TIMEOUT_US = 20000000,
};

enum rig_memory {
    MEMORY_ALLOCATED,
    MEMORY_REGISTERED,
    MEMORY_ON_CHIP,
};

enum verdict {
    PASSED,
    FAILED,
    SKIPPED,
};

struct rig;

struct check {
    const char *name;
    enum verdict (*run)(struct rig *rig);
    enum rdmx_qp_type type; /* of the requester */
    enum rig_memory memory;
    bool srq;
};

extern const struct check checks[];
extern const size_t check_count;

struct rig {
    struct rdmx_ctx *ctx;
    struct rdmx_cq *cq, *responder_cq;
    struct rdmx_srq *srq;
    struct rdmx_qp *qp, *responder;
    struct rdmx_ah *ah;
    struct rdmx_mr *local_mr, *remote_mr;
    struct rdmx_qp_info info; /* of qp */
    uint8_t *own_memory;
    size_t remote_bytes;
    uint64_t random;
    char why[1024];

    /* What the two regions should hold. A check changes these as it expects its operations to. */
    uint8_t local[RIG_BYTES];
    uint8_t remote[RIG_BYTES];
    uint8_t actual[RIG_BYTES];
};

/* Run @check on a new rig in @rig, and compare the memory. rig->why has any remark. */
enum verdict rig_run(struct rig *rig, struct rdmx_ctx *ctx, const struct check *check);

struct rdmx_local rig_local(const struct rig *rig, size_t offset);
struct rdmx_remote rig_remote(const struct rig *rig, size_t offset);
uint64_t rig_random(struct rig *rig);

enum verdict rig_connect(struct rig *rig);
enum verdict rig_compare(struct rig *rig);

/* Submit, and wait for the one completion, which is of @op and has @tag. */
enum verdict rig_finish(struct rig *rig, enum rdmx_op op, uint64_t tag);

PRINTF_LIKE(3)
enum verdict rig_stop(struct rig *rig, enum verdict verdict, const char *format, ...);

/* Each returns from the calling function, which has a `rig`, unless all is well. */
#define STEP(call)                                                                                 \
    do {                                                                                           \
        enum verdict step_verdict = (call);                                                        \
        if (step_verdict != PASSED)                                                                \
            return step_verdict;                                                                   \
    } while (0)
#define CALL(call)                                                                                 \
    STEP((call) >= 0 ? PASSED                                                                      \
                     : rig_stop(rig, FAILED, "%s:%d: %s", __func__, __LINE__, rdmx_last_error()))
#define EXPECT(truth)                                                                              \
    STEP((truth) ? PASSED                                                                          \
                 : rig_stop(rig, FAILED, "%s:%d: not true: %s", __func__, __LINE__, #truth))

#endif
