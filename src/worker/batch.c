/* A worker's calls of several requests: named chains, batches and prepared requests. */
#include "worker/translate.h"

HOT_INLINE int do_cas_read(enum sink sink, struct rdmx_worker *worker, const struct rdmx_gcas *cas,
                           const struct rdmx_gxfer *read, uint64_t tag, unsigned flags)
{
    if (has_masks(cas))
        return do_ops(sink, worker, RDMX_OP_MASKED_CAS, cas, RDMX_OP_READ, read, tag, flags);
    return do_ops(sink, worker, RDMX_OP_CAS, cas, RDMX_OP_READ, read, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_cas_read, do_cas_read, 0,
                   (const struct rdmx_gcas *cas, const struct rdmx_gxfer *read), cas, read)

HOT_INLINE int do_write_cas(enum sink sink, struct rdmx_worker *worker,
                            const struct rdmx_gxfer *write, const struct rdmx_gcas *cas,
                            uint64_t tag, unsigned flags)
{
    if (has_masks(cas))
        return do_ops(sink, worker, RDMX_OP_WRITE, write, RDMX_OP_MASKED_CAS, cas, tag, flags);
    return do_ops(sink, worker, RDMX_OP_WRITE, write, RDMX_OP_CAS, cas, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_write_cas, do_write_cas, RDMX_INLINE,
                   (const struct rdmx_gxfer *write, const struct rdmx_gcas *cas), write, cas)

HOT_INLINE int do_write_faa(enum sink sink, struct rdmx_worker *worker,
                            const struct rdmx_gxfer *write, const struct rdmx_gfaa *faa,
                            uint64_t tag, unsigned flags)
{
    if (likely(faa) && unlikely(faa->boundary))
        return do_ops(sink, worker, RDMX_OP_WRITE, write, RDMX_OP_MASKED_FAA, faa, tag, flags);
    return do_ops(sink, worker, RDMX_OP_WRITE, write, RDMX_OP_FAA, faa, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_write_faa, do_write_faa, RDMX_INLINE,
                   (const struct rdmx_gxfer *write, const struct rdmx_gfaa *faa), write, faa)

/* The common case needs no search, and leaves @pass alone. */
HOT_INLINE const struct space_route *translate_item(struct pass *pass, struct rdmx_worker *worker,
                                                    bool spans, enum rdmx_op op,
                                                    const struct rdmx_gxfer *item,
                                                    struct rdmx_local *local)
{
    uint64_t index = item->remote.raw >> RDMX_OFFSET_BITS;

    *local = rdmx_local_inline(item->local);
    if (likely(spans) && likely(index < worker->route_count) &&
        route_holds(&worker->routes[index], item->remote, item->len) &&
        key_at_hand(worker, item->local, item->len, &local->key))
        return &worker->routes[index];

    struct rdmx_local found;

    if (!choose_route(SINK_ANY, pass, item->remote, item->len) ||
        !to_local(SINK_ANY, pass, op, item->local, item->len, &found))
        return NULL;
    *local = found;
    return pass->route;
}

/* Translate a batch in one pass into the shares of the lanes, each of which is a batch of its QP.
 */
static NOINLINE int share_out(struct rdmx_worker *worker, enum rdmx_op op,
                              const struct rdmx_gxfer *list, size_t count, uint64_t tag,
                              unsigned flags)
{
    struct pass pass;

    if (!begin(SINK_ANY, &pass, worker, count, tag, flags) ||
        !rdmxi_list_fits(&pass, count ? list : NULL, count, worker->opts.depth, "depth"))
        return give_up(SINK_ANY, &pass);

    const bool spans = pass.may_span = !worker->linked && !(flags & RDMX_LINK);
    const struct rdmx_gxfer *stop = list + count;
    const struct space_route *route;
    struct lane **sharers = worker->sharers, **end = sharers;
    struct rdmx_local local;

    while ((route = translate_item(&pass, worker, spans, op, list, &local))) {
        struct lane *lane = lane_of(worker, route->remote.peer);
        struct rdmx_xfer *xfer = &lane->share[lane->shared];

        if (unlikely(lane->shared++ == 0))
            *end++ = lane;
        xfer->local.addr = local.addr;
        xfer->local.key = local.key;
        xfer->remote = route_remote(route, list->remote);
        xfer->len = list->len;
        if (++list == stop)
            break;
    }

    int rc;

    if (route) {
        pass.route = route;
        note_route(SINK_ANY, &pass);
        rc = conclude(SINK_ANY, &pass,
                      rdmxi_spread(worker, op, (uint32_t)(end - sharers), tag, flags));
    } else {
        rc = give_up(SINK_ANY, &pass);
    }
    while (end != sharers)
        (*--end)->shared = 0;
    return rc;
}

HOT_INLINE int do_many(enum sink sink, struct rdmx_worker *worker, enum rdmx_op op,
                       const struct rdmx_gxfer *list, size_t count, uint64_t tag, unsigned flags)
{
    struct shm_step steps[MOST_STEPS];
    struct draft first;
    struct pass pass;

    /* Most batches that span nodes show it at their ends, before any work is wasted. */
    if (sink == SINK_ANY || unlikely(!list) || unlikely(count - 1 >= worker->opts.depth) ||
        unlikely(rdmx_gaddr_node(list->remote) != rdmx_gaddr_node(list[count - 1].remote))) {
        int rc = share_out(worker, op, list, count, tag, flags);

        if (rc > 0)
            __builtin_unreachable();
        return rc;
    }
    if (!begin(sink, &pass, worker, count, tag, flags) ||
        !translate(sink, &pass, &first, op, list->local, list->remote, list->len))
        return DECLINED;
    call_is_batch(sink, &pass.call, steps);
    if (!call_add(sink, &pass.call, &first, batch_flags(flags, true)))
        return DECLINED;
    for (const struct rdmx_gxfer *end = list + count; ++list != end;)
        if (!add_op(sink, &pass, op, list, batch_flags(flags, false)))
            return DECLINED;
    note_route(sink, &pass);
    return conclude(sink, &pass, call_commit_batch(sink, &pass.call, op));
}

HOT_INLINE int do_read_many(enum sink sink, struct rdmx_worker *worker,
                            const struct rdmx_gxfer *reads, size_t count, uint64_t tag,
                            unsigned flags)
{
    return do_many(sink, worker, RDMX_OP_READ, reads, count, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_read_many, do_read_many, 0,
                   (const struct rdmx_gxfer *reads, size_t count), reads, count)

HOT_INLINE int do_write_many(enum sink sink, struct rdmx_worker *worker,
                             const struct rdmx_gxfer *writes, size_t count, uint64_t tag,
                             unsigned flags)
{
    return do_many(sink, worker, RDMX_OP_WRITE, writes, count, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_write_many, do_write_many, RDMX_INLINE,
                   (const struct rdmx_gxfer *writes, size_t count), writes, count)

int rdmx_worker_prepare(struct rdmx_worker *worker, const struct rdmx_step *steps, size_t count,
                        struct rdmx_prepared **out)
{
    return rdmxi_prepare(worker ? worker->lanes->qp : NULL, steps, count, true, out);
}

HOT_INLINE bool add_step(enum sink sink, struct pass *pass, const struct step *step,
                         const struct rdmx_gpatch *patch, bool first)
{
    struct rdmx_local local;
    struct draft draft;

    if (!choose_route(sink, pass, patch->remote, step->req.len))
        return false;
    /* Data that goes inline needs no key. */
    if (unlikely(step->flags & RDMX_INLINE) && patch->local)
        local = rdmx_local_inline(patch->local);
    else if (!to_local(sink, pass, step->req.op, patch->local, step->req.len, &local))
        return false;
    draft_transfer(&draft, 0, local, route_remote(pass->route, patch->remote), 0, pass->tag);
    draft.req.expect = patch->expect;
    draft.req.desired = patch->value;
    return call_add_step(sink, &pass->call, step, &draft, first, true) ||
           refuse(sink, pass, pass->call.refusal);
}

/* Connecting may reset a QP, so SINK_ANY finds every route before it begins. */
HOT_INLINE bool find_routes(enum sink sink, struct pass *pass, const struct rdmx_prepared *prepared,
                            const struct rdmx_gpatch *patches)
{
    if (!post_is_sound(prepared, patches, true, pass->flags))
        return refuse(sink, pass, rdmxi_explain_post(prepared, patches, pass->flags));
    for (size_t i = 0; i < (sink == SINK_ANY ? prepared->count : 1); i++)
        if (!choose_route(sink, pass, patches[i].remote, prepared->steps[i].req.len))
            return false;
    return true;
}

HOT_INLINE int do_post(enum sink sink, struct rdmx_worker *worker,
                       const struct rdmx_prepared *prepared, const struct rdmx_gpatch *patch,
                       uint64_t tag, unsigned flags)
{
    struct shm_step steps[MOST_STEPS];
    struct pass pass;

    if (!begin(sink, &pass, worker, 0, tag, flags) || !find_routes(sink, &pass, prepared, patch))
        return give_up(sink, &pass);

    struct rdmx_qp *qp = pass.route->qp;
    const struct step *step = prepared->steps, *end = step + prepared->count;

    if (sink == SINK_ANY)
        note_route(sink, &pass);
    if (!sink_suits(sink, qp) || !call_begin_post(sink, &pass.call, qp, prepared, prepared->count,
                                                  pass.route->remote.peer, flags))
        return sink == SINK_ANY ? conclude(sink, &pass, pass.call.refusal) : DECLINED;
    call_is_batch(sink, &pass.call, steps);
    do {
        if (!add_step(sink, &pass, step, patch, step == prepared->steps))
            return sink == SINK_ANY ? conclude(sink, &pass, rdmxi_queue_refuse(qp, pass.refusal))
                                    : DECLINED;
    } while (patch++, ++step != end);
    if (sink != SINK_ANY)
        note_route(sink, &pass);

    int rc = conclude(sink, &pass, call_commit_post(sink, &pass.call));

    if (rc == 0 && post_submits(flags))
        rdmx_worker_submit(worker);
    return rc;
}

DEFINE_WORKER_CALL(rdmx_worker_post, do_post, RDMX_DEFER,
                   (const struct rdmx_prepared *prepared, const struct rdmx_gpatch *patches),
                   prepared, patches)
