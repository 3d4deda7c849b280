/* The calls that queue several requests: named chains, batches and prepared requests. */
#include <stdlib.h>

#include "backend/posts.h"

DEFINE_QP_CALL(rdmx_qp_cas_read, 0, (const struct rdmx_cas *cas, const struct rdmx_xfer *read), cas,
               read)
{
    if (has_masks(cas))
        return call_chain(sink, qp, RDMX_OP_MASKED_CAS, cas, RDMX_OP_READ, read, tag, flags);
    return call_chain(sink, qp, RDMX_OP_CAS, cas, RDMX_OP_READ, read, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_write_cas, RDMX_INLINE,
               (const struct rdmx_xfer *write, const struct rdmx_cas *cas), write, cas)
{
    if (has_masks(cas))
        return call_chain(sink, qp, RDMX_OP_WRITE, write, RDMX_OP_MASKED_CAS, cas, tag, flags);
    return call_chain(sink, qp, RDMX_OP_WRITE, write, RDMX_OP_CAS, cas, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_write_faa, RDMX_INLINE,
               (const struct rdmx_xfer *write, const struct rdmx_faa *faa), write, faa)
{
    if (likely(faa) && faa->boundary)
        return call_chain(sink, qp, RDMX_OP_WRITE, write, RDMX_OP_MASKED_FAA, faa, tag, flags);
    return call_chain(sink, qp, RDMX_OP_WRITE, write, RDMX_OP_FAA, faa, tag, flags);
}

HOT_INLINE int do_many(enum sink sink, struct rdmx_qp *qp, enum rdmx_op op,
                       const struct rdmx_xfer *xfers, size_t count, uint64_t tag, unsigned flags)
{
    struct shm_step steps[MOST_STEPS];
    struct qp_call call;
    struct draft spare;

    if (unlikely(!xfers) || unlikely(!count))
        return refuse_null(sink, qp);
    if (!call_begin(sink, &call, qp, op, count, flags, steps) ||
        !call_add(sink, &call, draft_op(&spare, op, xfers, tag), batch_flags(flags, true)))
        return call_refusal(sink, &call);
    for (const struct rdmx_xfer *end = xfers + count; ++xfers != end;)
        if (!call_add(sink, &call, draft_op(&spare, op, xfers, tag), batch_flags(flags, false)))
            return call_refusal(sink, &call);
    return call_commit_batch(sink, &call, op);
}

DEFINE_QP_CALL(rdmx_qp_read_many, 0, (const struct rdmx_xfer *reads, size_t count), reads, count)
{
    return do_many(sink, qp, RDMX_OP_READ, reads, count, tag, flags);
}

DEFINE_QP_CALL(rdmx_qp_write_many, RDMX_INLINE, (const struct rdmx_xfer *writes, size_t count),
               writes, count)
{
    return do_many(sink, qp, RDMX_OP_WRITE, writes, count, tag, flags);
}

int rdmx_qp_prepare(struct rdmx_qp *qp, const struct rdmx_step *steps, size_t count,
                    struct rdmx_prepared **out)
{
    return rdmxi_prepare(qp, steps, count, false, out);
}

void rdmx_prepared_close(struct rdmx_prepared *prepared)
{
    free(prepared);
}

HOT_INLINE bool add_step(enum sink sink, struct qp_call *call, const struct step *step,
                         unsigned kind, const struct rdmx_patch *patch, uint64_t tag, bool first)
{
    const struct patch whole = {rdmx_local_add(step->req.local, patch->local_offset),
                                rdmx_remote_add(step->req.remote, patch->remote_offset),
                                &patch->expect, &patch->value, kind};

    return call_add_step(sink, call, step, &whole, tag, first, false);
}

HOT_INLINE int post_steps(enum sink sink, enum post_shape shape, struct rdmx_qp *qp,
                          const struct rdmx_prepared *prepared, const struct rdmx_patch *patch,
                          uint64_t tag, unsigned flags)
{
    size_t count = step_count(shape, prepared);
    const struct step *step = prepared->steps, *end = step + count;
    struct shm_step steps[MOST_STEPS];
    struct qp_call call;

    if (!call_begin_post(sink, &call, qp, prepared, count, step->req.remote.peer, flags, steps))
        return call_refusal(sink, &call);
    if (shape == SHAPE_CAS_PLAIN && !add_step(sink, &call, step++, IMAGE_CAS, patch++, tag, true))
        return DECLINED;
    do {
        if (!add_step(sink, &call, step, step_kind(shape, step), patch++, tag,
                      step == prepared->steps))
            return call_refusal(sink, &call);
    } while (++step != end);

    int rc = call_commit_post(sink, &call, prepared, tag);

    if (rc == 0 && post_submits(flags))
        submit_after(sink, qp, flags);
    return rc;
}

DEFINE_SHAPES(SINK_RC, _rc, rdmx_qp, rdmx_patch)
DEFINE_SHAPES(SINK_DC, _dc, rdmx_qp, rdmx_patch)

DEFINE_QP_CALL(rdmx_qp_post, RDMX_DEFER,
               (const struct rdmx_prepared *prepared, const struct rdmx_patch *patches), prepared,
               patches)
{
    if (!post_is_sound(sink, prepared, patches, false, flags))
        return refusal_of(sink,
                          rdmxi_queue_refuse(qp, rdmxi_explain_post(prepared, patches, flags)));
    if (sink_is_plain_ring(sink) && flags & RDMX_SIGNAL)
        return sink == SINK_RC ? post_rc(qp, prepared, patches, tag, flags)
                               : post_dc(qp, prepared, patches, tag, flags);
    return post_steps(sink, SHAPE_ANY, qp, prepared, patches, tag, flags);
}
