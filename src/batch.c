/* Doorbell chains and batches, and the fences that keep a chain in program order. */
#include "fastpath.h"

/* The longest blocking batch that shm runs in line. */
#define MOST_RUN_AT_ONCE 64

/*
 * On one reliable QP nothing passes a write or a send, but a write, send or atomic may pass an
 * earlier READ or atomic. Two READs start in order and may still overlap in time, which would break
 * "read a version, the data, the version". A READ waits for an earlier atomic, unless the responder
 * hands atomics to PCIe. Where the fabric lets requests pass a write, queue.c holds them back.
 */
bool rdmxi_chain_needs_fence(unsigned chain, unsigned op, unsigned caps)
{
    if (op == RDMX_OP_READ && !(caps & CAP_PCIE_ATOMICS))
        return chain & CHAIN_READ;
    return chain & (CHAIN_READ | CHAIN_ATOMIC);
}

static NOINLINE int queue_pair(struct rdmx_qp *qp, const struct draft *first,
                               const struct draft *last, unsigned flags)
{
    unsigned inlined = op_has_payload(first->req.op) ? flags & RDMX_INLINE : 0;
    int rc = rdmxi_queue_reserve(qp, 2, flags);

    if (rc == 0)
        rc = rdmxi_queue(qp, first, RDMX_LINK | inlined);
    if (rc == 0)
        rc = rdmxi_queue(qp, last, flags & ~inlined);
    return rc;
}

HOT_INLINE void draft_xfer(struct draft *draft, enum rdmx_op op, const struct rdmx_xfer *xfer,
                           uint64_t tag)
{
    draft_transfer(draft, op, xfer->local, xfer->remote, xfer->len, tag);
}

/* Draft @op from @args, which is a struct of its kind. */
HOT_INLINE void draft_op(struct draft *draft, enum rdmx_op op, const void *args, uint64_t tag)
{
    if (op == RDMX_OP_CAS || op == RDMX_OP_MASKED_CAS)
        draft_cas(draft, op, args, tag);
    else if (op == RDMX_OP_FAA || op == RDMX_OP_MASKED_FAA)
        draft_faa(draft, op, args, tag);
    else
        draft_xfer(draft, op, args, tag);
}

/* Two operations, each with a struct of its kind. */
struct pair {
    enum rdmx_op first_op, last_op;
    const void *first, *last;
    uint64_t tag;
};

/* Loading the arguments again, each when it is due, is cheaper than keeping them all. */
HOT_INLINE int put_pair(enum way way, struct rdmx_qp *qp, struct pair pair, enum carry carry,
                        uint16_t flags)
{
    struct cursor slots = slots_start(way, qp);
    struct draft first, last;

    forget_loads();
    draft_op(&first, pair.first_op, pair.first, pair.tag);
    first.req.flags = REQ_PART;
    slots_put(way, qp, &slots, &first);
    draft_op(&last, pair.last_op, pair.last, pair.tag);
    last.req.flags = flags;
    slots_put(way, qp, &slots, &last);
    slots_commit(qp, &slots, flags);
    forget_loads();

    struct mlx5_cursor ring = ring_start(way, qp);

    draft_op(&first, pair.first_op, pair.first, pair.tag);
    ring_put(way, qp, &ring, &first, carry);
    draft_op(&last, pair.last_op, pair.last, pair.tag);
    last.req.flags = flags;
    ring_put(way, qp, &ring, &last, CARRY_BY_KEY);
    ring_commit(way, qp, &ring, flags);
    return 0;
}

/* The short cuts are for pairs that need no fence. */
HOT_INLINE int do_pair(enum way way, struct rdmx_qp *qp, enum rdmx_op first_op,
                       const void *first_args, enum rdmx_op last_op, const void *last_args,
                       uint64_t tag, unsigned flags)
{
    const struct pair pair = {first_op, last_op, first_args, last_args, tag};
    struct draft first, last;

    draft_op(&first, first_op, first_args, tag);
    draft_op(&last, last_op, last_args, tag);
    first.req.flags = REQ_PART;
    if (way == WAY_GENERAL)
        return queue_pair(qp, &first, &last, flags);
    if (way == WAY_SHM_RUN)
        return fast_run(qp, &first, &last, flags) ? 0 : WAY_DECLINED;

    enum carry carry = fast_check(way, qp, &first, &last);

    if (carry == CARRY_DECLINED)
        return WAY_DECLINED;
    if (likely(flags_beyond(carry, flags) == RDMX_SIGNAL))
        return put_pair(way, qp, pair, carry, RDMX_SIGNAL);
    if (unlikely(!may_go_unsignalled(way, flags_beyond(carry, flags))))
        return WAY_DECLINED;
    put_pair(way, qp, pair, carry, 0);
    return wait_if_asked(way, qp, 2, flags);
}

HOT_INLINE int do_cas_read(enum way way, struct rdmx_qp *qp, const struct rdmx_cas *cas,
                           const struct rdmx_xfer *read, uint64_t tag, unsigned flags)
{
    if (unlikely(!cas) || unlikely(!read))
        return refuse_null(way, qp);
    if (way != WAY_GENERAL && way != WAY_SHM_RUN && unlikely(qp->caps & CAP_PCIE_ATOMICS))
        return WAY_DECLINED;
    if (cas_is_masked(cas))
        return do_pair(way, qp, RDMX_OP_MASKED_CAS, cas, RDMX_OP_READ, read, tag, flags);
    return do_pair(way, qp, RDMX_OP_CAS, cas, RDMX_OP_READ, read, tag, flags);
}

DEFINE_OPERATION(rdmx_qp_cas_read, do_cas_read,
                 (const struct rdmx_cas *cas, const struct rdmx_xfer *read), cas, read)

HOT_INLINE int do_write_cas(enum way way, struct rdmx_qp *qp, const struct rdmx_xfer *write,
                            const struct rdmx_cas *cas, uint64_t tag, unsigned flags)
{
    if (unlikely(!write) || unlikely(!cas))
        return refuse_null(way, qp);
    if (cas_is_masked(cas))
        return do_pair(way, qp, RDMX_OP_WRITE, write, RDMX_OP_MASKED_CAS, cas, tag, flags);
    return do_pair(way, qp, RDMX_OP_WRITE, write, RDMX_OP_CAS, cas, tag, flags);
}

DEFINE_OPERATION(rdmx_qp_write_cas, do_write_cas,
                 (const struct rdmx_xfer *write, const struct rdmx_cas *cas), write, cas)

HOT_INLINE int do_write_faa(enum way way, struct rdmx_qp *qp, const struct rdmx_xfer *write,
                            const struct rdmx_faa *faa, uint64_t tag, unsigned flags)
{
    if (unlikely(!write) || unlikely(!faa))
        return refuse_null(way, qp);
    if (faa->boundary)
        return do_pair(way, qp, RDMX_OP_WRITE, write, RDMX_OP_MASKED_FAA, faa, tag, flags);
    return do_pair(way, qp, RDMX_OP_WRITE, write, RDMX_OP_FAA, faa, tag, flags);
}

DEFINE_OPERATION(rdmx_qp_write_faa, do_write_faa,
                 (const struct rdmx_xfer *write, const struct rdmx_faa *faa), write, faa)

/* A batch is a chain that declines its inner fences, so it is refused or waited for as one. */
static int queue_many(struct rdmx_qp *qp, enum rdmx_op op, const struct rdmx_xfer *xfers,
                      size_t count, uint64_t tag, unsigned flags)
{
    unsigned fence = flags & (RDMX_FENCE | RDMX_NO_FENCE);
    int rc = rdmxi_queue_reserve(qp, count, flags);

    for (size_t i = 0; rc == 0 && i < count; i++, fence = RDMX_NO_FENCE) {
        unsigned own = i + 1 < count ? RDMX_LINK | (flags & RDMX_INLINE) : flags & ~RDMX_FENCE;
        struct draft draft;

        draft_xfer(&draft, op, &xfers[i], tag);
        draft.req.flags = i + 1 < count ? REQ_PART : 0;
        rc = rdmxi_queue(qp, &draft, own | fence);
    }
    return rc;
}

/* Whether the next WQE cannot wrap, if those before it took more than a block each. */
HOT_INLINE bool ring_has_space(enum way way, const struct rdmx_qp *qp,
                               const struct mlx5_cursor *ring)
{
    return way == WAY_MLX5 ? ring->block < qp->run_end : mlx5_ring_fits(qp, ring->block);
}

HOT_INLINE bool put_next(enum way way, struct rdmx_qp *qp, struct mlx5_cursor *ring,
                         struct cursor *slots, struct draft *draft)
{
    enum carry carry = carry_of(way, qp, draft);

    if (carry == CARRY_DECLINED || (carry == CARRY_INLINE && !ring_has_space(way, qp, ring)))
        return false;
    slots_put(way, qp, slots, draft);
    ring_put(way, qp, ring, draft, carry);
    return true;
}

HOT_INLINE bool fast_many(enum way way, struct rdmx_qp *qp, enum rdmx_op op,
                          const struct rdmx_xfer *xfers, size_t count, uint64_t tag, unsigned flags)
{
    struct mlx5_cursor ring = ring_start(way, qp);
    struct cursor slots = slots_start(way, qp);
    struct draft draft;

    for (const struct rdmx_xfer *last = xfers + count - 1; xfers != last; xfers++) {
        draft_xfer(&draft, op, xfers, tag);
        draft.req.flags = REQ_PART;
        if (!put_next(way, qp, &ring, &slots, &draft))
            return false;
    }
    draft_xfer(&draft, op, xfers, tag);
    draft.req.flags = flags & RDMX_SIGNAL;
    if (!put_next(way, qp, &ring, &slots, &draft))
        return false;
    commit(way, qp, &ring, &slots, flags);
    return true;
}

/* One pass checks the whole batch, so that the second cannot fail and leave it half done. */
HOT_INLINE bool run_many(struct rdmx_qp *qp, enum rdmx_op op, const struct rdmx_xfer *xfers,
                         size_t count)
{
    void *targets[MOST_RUN_AT_ONCE];
    uint64_t bytes = 0;
    struct draft draft;

    if (count > min_u32(MOST_RUN_AT_ONCE, qp->opts.depth) || qp->head != qp->done)
        return false;
    for (size_t i = 0; i < count; i++) {
        draft_xfer(&draft, op, &xfers[i], 0);
        if (!is_well_formed(qp, &draft) || !shm_prepare(qp, &draft.req, &targets[i]))
            return false;
        bytes += draft.len;
    }
    for (size_t i = 0; i < count; i++) {
        draft_xfer(&draft, op, &xfers[i], 0);
        shm_apply(&draft.req, targets[i]);
    }
    qp->immediates++;
    qp->immediate_links += count - 1;
    qp->tally.bytes += bytes;
    return true;
}

HOT_INLINE int do_many(enum way way, struct rdmx_qp *qp, enum rdmx_op op,
                       const struct rdmx_xfer *xfers, size_t count, uint64_t tag, unsigned flags)
{
    if (unlikely(!xfers) || unlikely(!count))
        return refuse_null(way, qp);
    if (way == WAY_GENERAL)
        return queue_many(qp, op, xfers, count, tag, flags);
    if (way == WAY_SHM_RUN)
        return flags == RDMX_WAIT && run_many(qp, op, xfers, count) ? 0 : WAY_DECLINED;

    if (unlikely(flags & ~RDMX_SIGNAL) || !has_room(way, qp, count))
        return WAY_DECLINED;
    return fast_many(way, qp, op, xfers, count, tag, flags) ? 0 : WAY_DECLINED;
}

HOT_INLINE int do_read_many(enum way way, struct rdmx_qp *qp, const struct rdmx_xfer *reads,
                            size_t count, uint64_t tag, unsigned flags)
{
    return do_many(way, qp, RDMX_OP_READ, reads, count, tag, flags);
}

DEFINE_OPERATION(rdmx_qp_read_many, do_read_many, (const struct rdmx_xfer *reads, size_t count),
                 reads, count)

HOT_INLINE int do_write_many(enum way way, struct rdmx_qp *qp, const struct rdmx_xfer *writes,
                             size_t count, uint64_t tag, unsigned flags)
{
    return do_many(way, qp, RDMX_OP_WRITE, writes, count, tag, flags);
}

DEFINE_OPERATION(rdmx_qp_write_many, do_write_many, (const struct rdmx_xfer *writes, size_t count),
                 writes, count)
