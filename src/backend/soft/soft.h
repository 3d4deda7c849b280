/* What shm and tcp have in common, as devices in software: limits, tables, timers and atomics. */
#ifndef RDMX_SOFT_SOFT_H
#define RDMX_SOFT_SOFT_H

#include "backend/soft/checks.h"
#include "util/linux.h"

/* ---- Objects ---- */

/* A zeroed context, whose pages cost nothing until they are touched; or NULL. munmap() frees it. */
void *rdmxi_soft_ctx_alloc(size_t bytes);

/* Fill in all of @ctx but its reason and where it is. */
void rdmxi_soft_describe(struct rdmx_ctx *ctx, const struct backend *backend,
                         const struct rdmx_ctx_opts *opts, enum rdmx_link_layer link);

int rdmxi_soft_check_qp(const struct rdmx_qp *qp);

/* Check the caller's memory, or count that on the chip; and stop counting it. */
int rdmxi_soft_mr_admit(const struct rdmx_mr *mr, _Atomic uint64_t *on_chip_used);
void rdmxi_soft_mr_release(const struct rdmx_mr *mr, _Atomic uint64_t *on_chip_used);

/* Whether this process may touch @bytes more. Returns 0 or -ENOMEM. */
int rdmxi_soft_check_budget(uint64_t bytes);

/* The free places of a table. Its user has a lock for it. */
struct id_pool {
    uint16_t free[TABLE_SIZE];
    uint32_t free_count;
    uint32_t used;
    uint32_t generation;
};

enum id_kind {
    ID_KEY,
    ID_NUMBER,
};

int rdmxi_soft_id_take(const struct rdmx_ctx *ctx, struct id_pool *pool, enum id_kind kind,
                       uint32_t *id);

static inline void id_return(struct id_pool *pool, uint32_t id)
{
    pool->free[pool->free_count++] = (uint16_t)table_index(id);
}

/* ---- Timers ---- */

/* How long a NIC would try to reach a peer. */
static inline uint64_t retry_time_us(const struct rdmx_ctx *ctx)
{
    return (uint64_t)ctx->opts.ack_timeout_us * ctx->opts.attempts;
}

/* How long a NIC would wait for its peer to post a receive. */
static inline uint64_t rnr_time_us(const struct rdmx_ctx *ctx)
{
    return (uint64_t)ctx->opts.rnr_delay_us * ctx->opts.rnr_attempts;
}

/* A peer's thread has to be scheduled, which on a busy host takes longer than a NIC's retries. */
#define MIN_PATIENCE_US 2000000

/* How long @qp waits for such a thread. */
static inline uint64_t patience_us(const struct rdmx_qp *qp)
{
    uint64_t retries_us = retry_time_us(qp->ctx);

    return min_u64(retries_us > MIN_PATIENCE_US ? retries_us : MIN_PATIENCE_US,
                   qp->opts.timeout_us);
}

/* ---- Atomics that another thread carries out ---- */

#define MAX_OPERANDS 8

/* Where the operands start in the structs of wide atomics. */
#define WIDE_OPERANDS offsetof(struct rdmx_wide_cas, expect)
_Static_assert(WIDE_OPERANDS == offsetof(struct rdmx_wide_faa, add), "one offset serves both");

static inline uint32_t atomic_bytes(unsigned op)
{
    return op_is_wide(op) ? 16 : 8;
}

static inline unsigned operand_count(unsigned op)
{
    if (op == RDMX_OP_WIDE_CAS)
        return MAX_OPERANDS;
    if (op == RDMX_OP_WIDE_FAA || op == RDMX_OP_MASKED_CAS)
        return 4;
    if (op == RDMX_OP_CAS || op == RDMX_OP_MASKED_FAA)
        return 2;
    return op == RDMX_OP_FAA;
}

/* As they lie in a request, or in a wide atomic's struct. Returns how many there are. */
static inline unsigned operands_gather(const struct request *req, uint64_t out[MAX_OPERANDS])
{
    const char *from = op_is_wide(req->op) ? (const char *)req->wide_cas + WIDE_OPERANDS
                                           : (const char *)req + offsetof(struct request, expect);

    memcpy(out, from, operand_count(req->op) * sizeof(*out));
    return operand_count(req->op);
}

/* Returns 0, or -EPROTO if it is no atomic on @len aligned bytes. The former value goes to @old. */
int rdmxi_soft_serve_atomic(unsigned op, uint32_t len, const uint64_t operands[MAX_OPERANDS],
                            void *target, void *old);

#endif
