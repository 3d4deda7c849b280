/* The posts of prepared requests: what they add to the calls of sinks.h. */
#ifndef RDMX_BACKEND_POSTS_H
#define RDMX_BACKEND_POSTS_H

#include "backend/sinks.h"

/* Begin a post of @prepared, which has @count steps and goes to @peer. */
HOT_INLINE bool call_begin_post(enum sink sink, struct qp_call *call, struct rdmx_qp *qp,
                                const struct rdmx_prepared *prepared, size_t count, uint32_t peer,
                                unsigned flags, struct shm_step *steps)
{
    /* A run holds any two requests. For more, the images tell how much it has to hold. */
    bool by_images = sink_is_plain_ring(sink) && !__builtin_constant_p(count);

    if (!call_begin(sink, call, qp, 0, by_images ? 2 : count, flags & ~RDMX_DEFER, steps))
        return false;
    call->build.count = count;
    if (by_images && !mlx5_cursor_holds(qp, &call->ring, prepared->blocks))
        return false;
    return !sink_is_ring(sink) || build_adopt(sink, &call->build, prepared, peer);
}

/* Add @step. A ring copies its image. For any other sink the builder takes it as a new request. */
HOT_INLINE bool call_add_step(enum sink sink, struct qp_call *call, const struct step *step,
                              const struct patch *patch, uint64_t tag, bool first, bool keyed)
{
    struct build *b = &call->build;
    unsigned flags = REQ_PART | step->flags;
    struct draft draft;

    if (sink_is_ring(sink)) {
        if ((sink_has_chains(sink) && !mlx5_cursor_holds(b->qp, &call->ring, step->image_blocks)) ||
            (patch->kind == IMAGE_INLINE && step->req.len > b->qp->opts.max_inline))
            return false;
        if (places_late(sink, call))
            mlx5_cursor_place(b->qp, &call->ring);
        if (!mlx5_cursor_copy(&call->ring, step, patch, b->ah, keyed))
            return false;
        build_add_step(sink, b, step, patch->remote.peer);
        return true;
    }
    if (first && b->flags & (RDMX_FENCE | RDMX_NO_FENCE))
        flags = (flags & ~RDMX_NO_FENCE) | (b->flags & (RDMX_FENCE | RDMX_NO_FENCE));
    if (likely(step->req.op == RDMX_OP_READ)) { /* apart, so that its checks fold */
        draft_transfer(&draft, RDMX_OP_READ, patch->local, patch->remote, step->req.len, tag);
        return call_add(sink, call, &draft, flags & ~RDMX_INLINE);
    }
    assume(step->req.op <= RDMX_OP_MASKED_FAA);
    draft_transfer(&draft, step->req.op, patch->local, patch->remote, step->req.len, tag);
    if (op_is_cas(step->req.op)) {
        draft.req.expect = *patch->expect;
        draft.req.desired = *patch->value;
        draft.req.compare_mask = step->req.compare_mask;
        draft.req.swap_mask = step->req.swap_mask;
    } else {
        draft.req.add = *patch->value;
        draft.req.boundary = step->req.boundary;
    }
    return call_add(sink, call, &draft, flags);
}

HOT_INLINE int call_commit_post(enum sink sink, struct qp_call *call,
                                const struct rdmx_prepared *prepared, uint64_t tag)
{
    if (!sink_is_ring(sink))
        return call_commit_batch(sink, call, 0);
    copies_done();
    call_end_loop(sink, call);
    build_conclude_steps(&call->build, prepared, tag);
    if (!(call->build.flags & RDMX_SIGNAL))
        mlx5_cursor_signal(&call->ring, false);
    return call_commit(sink, call);
}

HOT_INLINE bool post_submits(unsigned flags)
{
    return !(flags & (RDMX_DEFER | RDMX_LINK | RDMX_WAIT));
}

/* rdmx_qp_submit(), behind a call with @flags that @sink took. */
HOT_INLINE void submit_after(enum sink sink, struct rdmx_qp *qp, unsigned flags)
{
    if (sink_is_ring(sink) && flags & RDMX_SIGNAL)
        mlx5_submit(qp);
    else
        rdmx_qp_submit(qp);
}

#define POST_PARAMS(type, patch_type)                                                              \
    struct type *self, const struct rdmx_prepared *prepared, const struct patch_type *patches,     \
        uint64_t tag, unsigned flags

#define POST_MIXED(ring, type, patch_type) type##_post##ring##_mixed

#define DEFINE_SHAPE(shape, sink, ring, ...)                                                       \
    APART int post##ring##_##shape(POST_PARAMS(__VA_ARGS__))                                       \
    {                                                                                              \
        int rc = post_steps(sink, shape, self, prepared, patches, tag,                             \
                            RDMX_SIGNAL | (flags & RDMX_DEFER));                                   \
                                                                                                   \
        return likely(rc != DECLINED)                                                              \
                   ? rc                                                                            \
                   : POST_MIXED(ring, __VA_ARGS__)(self, prepared, patches, tag, flags);           \
    }

/*
 * Define post@ring(), for a signalled post that is sound, by the file's post_steps(). It is for the
 * body of the file's post to call, and goes on with the next function of that.
 */
#define DEFINE_SHAPES(sink, ring, ...)                                                             \
    APART int POST_MIXED(ring, __VA_ARGS__)(POST_PARAMS(__VA_ARGS__));                             \
    DEFINE_SHAPE(SHAPE_ANY, sink, ring, __VA_ARGS__)                                               \
    DEFINE_SHAPE(SHAPE_PLAIN, sink, ring, __VA_ARGS__)                                             \
    DEFINE_SHAPE(SHAPE_CAS_PLAIN, sink, ring, __VA_ARGS__)                                         \
    DEFINE_SHAPE(SHAPE_ALL_PLAIN, sink, ring, __VA_ARGS__)                                         \
                                                                                                   \
    HOT_INLINE int post##ring(POST_PARAMS(__VA_ARGS__))                                            \
    {                                                                                              \
        static int (*const shapes[])(POST_PARAMS(__VA_ARGS__)) = {                                 \
            post##ring##_SHAPE_ANY, post##ring##_SHAPE_PLAIN, post##ring##_SHAPE_CAS_PLAIN,        \
            post##ring##_SHAPE_ALL_PLAIN};                                                         \
                                                                                                   \
        return never_positive(shapes[prepared->shape](self, prepared, patches, tag, flags));       \
    }

#endif
