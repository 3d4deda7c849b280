/* Doorbell chains and batches, and the fences that keep a chain in program order. */
#include "fastpath.h"
#include "util/error.h"

/*
 * On one reliable QP nothing passes a write or a send, but a write, send or atomic may pass an
 * earlier READ or atomic. Two READs start in order and may still overlap in time, which would break
 * "read a version, the data, the version". A READ waits for an earlier atomic, unless the responder
 * hands atomics to PCIe.
 */
bool rdmxi_chain_needs_fence(unsigned chain, unsigned op, unsigned caps)
{
    if (op == RDMX_OP_READ && !(caps & CAP_PCIE_ATOMICS))
        return chain & CHAIN_READ;
    return chain & (CHAIN_READ | CHAIN_ATOMIC);
}

static NOINLINE int queue_pair_any(struct rdmx_qp *qp, const struct draft pair[2], unsigned flags)
{
    unsigned inlined = op_has_payload(pair[0].req.op) ? flags & RDMX_INLINE : 0;
    int rc = rdmxi_queue_reserve(qp, 2, flags);

    if (rc == 0)
        rc = rdmxi_queue(qp, &pair[0], RDMX_LINK | inlined);
    if (rc == 0)
        rc = rdmxi_queue(qp, &pair[1], flags & ~inlined);
    return rc;
}

HOT_INLINE int queue_pair(struct rdmx_qp *qp, struct draft first, struct draft last, unsigned flags)
{
    bool fenced = op_is_atomic(first.req.op) && qp && qp->caps & CAP_PCIE_ATOMICS;

    if (likely(!fenced && fast_path(qp, &first, &last, flags)))
        return 0;
    return queue_pair_any(qp, (struct draft[]){first, last}, flags);
}

HOT_INLINE struct draft draft_xfer(enum rdmx_op op, const struct rdmx_xfer *xfer, uint64_t tag)
{
    return draft_transfer(op, xfer->local, xfer->remote, xfer->len, tag);
}

static COLD int refuse_null(struct rdmx_qp *qp)
{
    return rdmxi_queue_refuse(qp, fail(EINVAL, "a chain or batch has a NULL or empty argument"));
}

int rdmx_qp_cas_read(struct rdmx_qp *qp, const struct rdmx_cas *cas, const struct rdmx_xfer *read,
                     uint64_t tag, unsigned flags)
{
    if (unlikely(!cas || !read))
        return refuse_null(qp);
    if (cas_is_masked(cas))
        return queue_pair(qp, draft_cas(RDMX_OP_MASKED_CAS, cas, tag),
                          draft_xfer(RDMX_OP_READ, read, tag), flags);
    return queue_pair(qp, draft_cas(RDMX_OP_CAS, cas, tag), draft_xfer(RDMX_OP_READ, read, tag),
                      flags);
}

int rdmx_qp_write_cas(struct rdmx_qp *qp, const struct rdmx_xfer *write, const struct rdmx_cas *cas,
                      uint64_t tag, unsigned flags)
{
    if (unlikely(!write || !cas))
        return refuse_null(qp);
    if (cas_is_masked(cas))
        return queue_pair(qp, draft_xfer(RDMX_OP_WRITE, write, tag),
                          draft_cas(RDMX_OP_MASKED_CAS, cas, tag), flags);
    return queue_pair(qp, draft_xfer(RDMX_OP_WRITE, write, tag), draft_cas(RDMX_OP_CAS, cas, tag),
                      flags);
}

int rdmx_qp_write_faa(struct rdmx_qp *qp, const struct rdmx_xfer *write, const struct rdmx_faa *faa,
                      uint64_t tag, unsigned flags)
{
    if (unlikely(!write || !faa))
        return refuse_null(qp);
    if (faa->boundary)
        return queue_pair(qp, draft_xfer(RDMX_OP_WRITE, write, tag),
                          draft_faa(RDMX_OP_MASKED_FAA, faa, tag), flags);
    return queue_pair(qp, draft_xfer(RDMX_OP_WRITE, write, tag), draft_faa(RDMX_OP_FAA, faa, tag),
                      flags);
}

/* A batch is a chain that declines its inner fences, so it is refused or waited for as one. */
static NOINLINE int queue_many_any(struct rdmx_qp *qp, enum rdmx_op op,
                                   const struct rdmx_xfer *xfers, size_t count, uint64_t tag,
                                   unsigned flags)
{
    unsigned fence = flags & (RDMX_FENCE | RDMX_NO_FENCE);
    int rc = rdmxi_queue_reserve(qp, count, flags);

    for (size_t i = 0; rc == 0 && i < count; i++, fence = RDMX_NO_FENCE) {
        struct draft draft = draft_xfer(op, &xfers[i], tag);
        unsigned own = i + 1 < count ? RDMX_LINK | (flags & RDMX_INLINE) : flags & ~RDMX_FENCE;

        rc = rdmxi_queue(qp, &draft, own | fence);
    }
    return rc;
}

HOT_INLINE bool fast_many(struct rdmx_qp *qp, enum qp_path lane, enum rdmx_op op,
                          const struct rdmx_xfer *xfers, size_t count, uint64_t tag, unsigned flags)
{
    struct cursor cursor = cursor_start(qp, lane);
    const struct rdmx_xfer *end = xfers + count;

    do {
        struct draft draft = draft_xfer(op, xfers, tag);

        if (!cursor_put(qp, lane, &cursor, &draft, 0))
            return false;
    } while (++xfers != end);
    cursor_commit(qp, lane, &cursor, flags);
    if (flags & RDMX_SIGNAL) {
        qp_slot(qp, cursor.head - 1)->flags = RDMX_SIGNAL;
        if (lane == PATH_MLX5)
            mlx5_signal_last(qp);
    }
    return true;
}

HOT_INLINE int queue_many(struct rdmx_qp *qp, enum rdmx_op op, const struct rdmx_xfer *xfers,
                          size_t count, uint64_t tag, unsigned flags)
{
    if (unlikely(!qp || !xfers || !count))
        return refuse_null(qp);
    if (unlikely(qp->limit - qp->head < count)) {
        int rc = rdmxi_queue_reserve(qp, count, flags);

        if (rc < 0)
            return rc;
    }

    bool plain = flags == RDMX_WAIT || !(flags & ~RDMX_SIGNAL);

    if (plain && (qp->lane == PATH_MLX5 ? fast_many(qp, PATH_MLX5, op, xfers, count, tag, flags)
                                        : qp->lane == PATH_SHM && fast_many(qp, PATH_SHM, op, xfers,
                                                                            count, tag, flags)))
        return flags & RDMX_WAIT ? rdmxi_queue_block(qp, qp->head - count) : 0;
    return queue_many_any(qp, op, xfers, count, tag, flags);
}

int rdmx_qp_read_many(struct rdmx_qp *qp, const struct rdmx_xfer *reads, size_t count, uint64_t tag,
                      unsigned flags)
{
    return queue_many(qp, RDMX_OP_READ, reads, count, tag, flags);
}

int rdmx_qp_write_many(struct rdmx_qp *qp, const struct rdmx_xfer *writes, size_t count,
                       uint64_t tag, unsigned flags)
{
    return queue_many(qp, RDMX_OP_WRITE, writes, count, tag, flags);
}
