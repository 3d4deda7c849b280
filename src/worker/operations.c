/* A worker's single operations. */
#include "worker/translate.h"

DEFINE_WORKER_CALL(rdmx_worker_read, LONE, (void *dst, struct rdmx_gaddr src, size_t len), dst, src,
                   len)
{
    const struct rdmx_gxfer xfer = {.local = dst, .remote = src, .len = len};

    return do_ops(sink, worker, 0, NULL, RDMX_OP_READ, &xfer, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_write, LONE | RDMX_INLINE,
                   (struct rdmx_gaddr dst, const void *src, size_t len), dst, src, len)
{
    const struct rdmx_gxfer xfer = {.local = (void *)src, .remote = dst, .len = len};

    if (sink == SINK_ANY && unlikely(flags & RDMX_SOLE_WRITER))
        return rdmxi_write_alone(worker, &xfer, 1, tag, flags);
    return do_ops(sink, worker, 0, NULL, RDMX_OP_WRITE, &xfer, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_masked_cas, 0, (const struct rdmx_gcas *cas), cas)
{
    if (has_masks(cas))
        return do_ops(sink, worker, 0, NULL, RDMX_OP_MASKED_CAS, cas, tag, flags);
    return do_ops(sink, worker, 0, NULL, RDMX_OP_CAS, cas, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_masked_faa, 0, (const struct rdmx_gfaa *faa), faa)
{
    if (likely(faa) && faa->boundary)
        return do_ops(sink, worker, 0, NULL, RDMX_OP_MASKED_FAA, faa, tag, flags);
    return do_ops(sink, worker, 0, NULL, RDMX_OP_FAA, faa, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_cas, LONE,
                   (struct rdmx_gaddr word, uint64_t expect, uint64_t desired, uint64_t *old), word,
                   expect, desired, old)
{
    const struct rdmx_gcas cas = {.word = word, .old = old, .expect = expect, .desired = desired};

    return do_ops(sink, worker, 0, NULL, RDMX_OP_CAS, &cas, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_faa, LONE, (struct rdmx_gaddr word, uint64_t add, uint64_t *old),
                   word, add, old)
{
    const struct rdmx_gfaa faa = {.word = word, .old = old, .add = add};

    return do_ops(sink, worker, 0, NULL, RDMX_OP_FAA, &faa, tag, flags);
}

/* ---- The calls that translate as for SINK_ANY, and then call their twins of rdma.h ---- */

HOT_INLINE bool to_wide(struct pass *pass, struct rdmx_gaddr word, const uint64_t *old,
                        struct rdmx_remote *remote, struct rdmx_local *local)
{
    if (!choose_route(SINK_ANY, pass, word, 16, true) ||
        !to_local(SINK_ANY, pass, RDMX_OP_WIDE_CAS, old, 16, local))
        return false;
    *remote = route_remote(pass->route, word);
    note_route(SINK_ANY, pass);
    return true;
}

static int wide_cas(struct rdmx_worker *worker, const struct rdmx_wide_gcas *cas, uint64_t tag,
                    unsigned flags)
{
    struct rdmx_wide_cas ours;
    struct pass pass;

    if (!begin(SINK_ANY, &pass, worker, 1, tag, flags) || !given(SINK_ANY, &pass, cas) ||
        !to_wide(&pass, cas->word, cas->old, &ours.word, &ours.old))
        return give_up(SINK_ANY, &pass);
    memcpy(ours.expect, cas->expect, sizeof(ours.expect));
    memcpy(ours.desired, cas->desired, sizeof(ours.desired));
    memcpy(ours.compare_mask, cas->compare_mask, sizeof(ours.compare_mask));
    memcpy(ours.swap_mask, cas->swap_mask, sizeof(ours.swap_mask));
    return conclude(SINK_ANY, &pass, rdmx_qp_wide_cas(pass.route->qp, &ours, tag, flags));
}

APART int wide_cas_diverted(struct rdmx_worker *worker, const struct rdmx_wide_gcas *cas,
                            uint64_t tag, unsigned flags)
{
    RETURN_DIVERTED(worker, tag, flags, wide_cas(worker, cas, tag, flags));
}

int rdmx_worker_wide_cas(struct rdmx_worker *worker, const struct rdmx_wide_gcas *cas, uint64_t tag,
                         unsigned flags)
{
    if (worker && is_diverted(worker, flags))
        return wide_cas_diverted(worker, cas, tag, flags);
    return wide_cas(worker, cas, tag, flags);
}

static int wide_faa(struct rdmx_worker *worker, const struct rdmx_wide_gfaa *faa, uint64_t tag,
                    unsigned flags)
{
    struct rdmx_wide_faa ours;
    struct pass pass;

    if (!begin(SINK_ANY, &pass, worker, 1, tag, flags) || !given(SINK_ANY, &pass, faa) ||
        !to_wide(&pass, faa->word, faa->old, &ours.word, &ours.old))
        return give_up(SINK_ANY, &pass);
    memcpy(ours.add, faa->add, sizeof(ours.add));
    memcpy(ours.boundary, faa->boundary, sizeof(ours.boundary));
    return conclude(SINK_ANY, &pass, rdmx_qp_wide_faa(pass.route->qp, &ours, tag, flags));
}

APART int wide_faa_diverted(struct rdmx_worker *worker, const struct rdmx_wide_gfaa *faa,
                            uint64_t tag, unsigned flags)
{
    RETURN_DIVERTED(worker, tag, flags, wide_faa(worker, faa, tag, flags));
}

int rdmx_worker_wide_faa(struct rdmx_worker *worker, const struct rdmx_wide_gfaa *faa, uint64_t tag,
                         unsigned flags)
{
    if (worker && is_diverted(worker, flags))
        return wide_faa_diverted(worker, faa, tag, flags);
    return wide_faa(worker, faa, tag, flags);
}

static int do_pieces(struct rdmx_worker *worker, enum rdmx_op op, const struct iovec *pieces,
                     size_t count, struct rdmx_gaddr addr, uint64_t tag, unsigned flags)
{
    struct pass pass;
    size_t len = 0;

    if (!begin(SINK_ANY, &pass, worker, 1, tag, flags) ||
        (count && !list_fits(SINK_ANY, &pass, pieces, count, worker->opts.max_sge, "max_sge")))
        return give_up(SINK_ANY, &pass);

    struct rdmx_sge *sges = worker->sges;

    for (size_t i = 0; i < count; i++) {
        sges[i].len = pieces[i].iov_len;
        if (!to_local(SINK_ANY, &pass, op, pieces[i].iov_base, sges[i].len, &sges[i].local))
            return give_up(SINK_ANY, &pass);
        if (__builtin_add_overflow(len, sges[i].len, &len))
            len = SIZE_MAX;
    }
    if (!choose_route(SINK_ANY, &pass, addr, len, counts_as_change(&pass, op)))
        return give_up(SINK_ANY, &pass);
    note_route(SINK_ANY, &pass);

    struct rdmx_remote remote = route_remote(pass.route, addr);
    struct rdmx_qp *qp = pass.route->qp;

    return conclude(SINK_ANY, &pass,
                    op == RDMX_OP_READ ? rdmx_qp_readv(qp, sges, count, remote, tag, flags)
                                       : rdmx_qp_writev(qp, remote, sges, count, tag, flags));
}

APART int pieces_diverted(struct rdmx_worker *worker, enum rdmx_op op, const struct iovec *pieces,
                          size_t count, struct rdmx_gaddr addr, uint64_t tag, unsigned flags)
{
    RETURN_DIVERTED(worker, tag, flags, do_pieces(worker, op, pieces, count, addr, tag, flags));
}

int rdmx_worker_readv(struct rdmx_worker *worker, const struct iovec *dst, size_t count,
                      struct rdmx_gaddr src, uint64_t tag, unsigned flags)
{
    if (worker && is_diverted(worker, flags))
        return pieces_diverted(worker, RDMX_OP_READ, dst, count, src, tag, flags);
    return do_pieces(worker, RDMX_OP_READ, dst, count, src, tag, flags);
}

int rdmx_worker_writev(struct rdmx_worker *worker, struct rdmx_gaddr dst, const struct iovec *src,
                       size_t count, uint64_t tag, unsigned flags)
{
    if (worker && is_diverted(worker, flags))
        return pieces_diverted(worker, RDMX_OP_WRITE, src, count, dst, tag, flags);
    return do_pieces(worker, RDMX_OP_WRITE, src, count, dst, tag, flags);
}
