/* A worker's calls of several requests: named chains, batches and prepared requests. */
#include "backend/posts.h"
#include "worker/translate.h"

DEFINE_WORKER_CALL(rdmx_worker_cas_read, 0,
                   (const struct rdmx_gcas *cas, const struct rdmx_gxfer *read), cas, read)
{
    if (has_masks(cas))
        return do_ops(sink, worker, RDMX_OP_MASKED_CAS, cas, RDMX_OP_READ, read, tag, flags);
    return do_ops(sink, worker, RDMX_OP_CAS, cas, RDMX_OP_READ, read, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_write_cas, RDMX_INLINE,
                   (const struct rdmx_gxfer *write, const struct rdmx_gcas *cas), write, cas)
{
    if (has_masks(cas))
        return do_ops(sink, worker, RDMX_OP_WRITE, write, RDMX_OP_MASKED_CAS, cas, tag, flags);
    return do_ops(sink, worker, RDMX_OP_WRITE, write, RDMX_OP_CAS, cas, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_write_faa, RDMX_INLINE,
                   (const struct rdmx_gxfer *write, const struct rdmx_gfaa *faa), write, faa)
{
    if (likely(faa) && unlikely(faa->boundary))
        return do_ops(sink, worker, RDMX_OP_WRITE, write, RDMX_OP_MASKED_FAA, faa, tag, flags);
    return do_ops(sink, worker, RDMX_OP_WRITE, write, RDMX_OP_FAA, faa, tag, flags);
}

/* Add @item to the share of its lane, and that lane to the list that ends at @end. */
HOT_INLINE void add_share(const struct rdmx_worker *worker, struct lane ***end,
                          const struct space_route *route, const struct rdmx_gxfer *item,
                          void *data, uint32_t key)
{
    struct lane *lane = lane_of(worker, route->remote.peer);
    const struct rdmx_remote remote = route_remote(route, item->remote);
    struct rdmx_xfer *xfer = lane->share_end++;

    xfer->len = item->len;
    xfer->local.addr = data;
    xfer->local.key = key;
    xfer->remote = remote;
    if (unlikely(xfer == lane->share))
        *(*end)++ = lane;
}

/* Share out the items from @item on that need no search, and return the first that does. */
HOT_INLINE const struct rdmx_gxfer *share_known(const struct rdmx_worker *worker,
                                                struct lane ***end, const struct rdmx_gxfer *item,
                                                const struct rdmx_gxfer *stop, bool changes)
{
    for (; item != stop; item++) {
        const struct space_route *route = open_route(worker, item->remote, item->len, changes);
        uint32_t key;

        if (!route || !key_at_hand(worker, item->local, item->len, &key))
            break;
        add_share(worker, end, route, item, item->local, key);
    }
    return item;
}

static NOINLINE const struct rdmx_gxfer *share_reads(const struct rdmx_worker *worker,
                                                     struct lane ***end,
                                                     const struct rdmx_gxfer *item,
                                                     const struct rdmx_gxfer *stop)
{
    return share_known(worker, end, item, stop, false);
}

static NOINLINE const struct rdmx_gxfer *share_writes(const struct rdmx_worker *worker,
                                                      struct lane ***end,
                                                      const struct rdmx_gxfer *item,
                                                      const struct rdmx_gxfer *stop)
{
    return share_known(worker, end, item, stop, true);
}

/* Translate a batch in one pass into the lanes' shares, each of which is a batch of its QP. */
static NOINLINE int share_out(struct rdmx_worker *worker, enum rdmx_op op,
                              const struct rdmx_gxfer *list, size_t count, uint64_t tag,
                              unsigned flags)
{
    struct pass pass;

    if (unlikely(flags & RDMX_SOLE_WRITER) && op == RDMX_OP_WRITE)
        return rdmxi_write_alone(worker, list, count, tag, flags);
    if (!begin(SINK_ANY, &pass, worker, count, tag, flags) ||
        !(count || refuse(SINK_ANY, &pass, fail(EINVAL, "the batch's count is 0"))) ||
        !list_fits(SINK_ANY, &pass, list, count, worker->opts.depth, "depth"))
        return give_up(SINK_ANY, &pass);

    const struct rdmx_gxfer *stop = list + count;
    struct lane **end = worker->sharers;
    bool changes = counts_as_change(&pass, op);
    struct rdmx_local local;
    int rc;

    pass.may_span = !worker->linked && !(flags & RDMX_LINK);
    while ((list = pass.may_span ? (changes ? share_writes : share_reads)(worker, &end, list, stop)
                                 : list) != stop &&
           choose_route(SINK_ANY, &pass, list->remote, list->len, changes) &&
           to_local(SINK_ANY, &pass, op, list->local, list->len, &local))
        add_share(worker, &end, pass.route, list++, local.addr, local.key);

    if (list == stop) {
        pass.route = &worker->routes[stop[-1].remote.raw >> RDMX_OFFSET_BITS];
        note_route(SINK_ANY, &pass);
        rc = conclude(SINK_ANY, &pass,
                      rdmxi_spread(worker, op, (uint32_t)(end - worker->sharers), tag, flags));
    } else {
        rc = give_up(SINK_ANY, &pass);
    }
    while (end-- != worker->sharers)
        (*end)->share_end = (*end)->share;
    return rc;
}

HOT_INLINE int do_many(enum sink sink, struct rdmx_worker *worker, enum rdmx_op op,
                       const struct rdmx_gxfer *list, size_t count, uint64_t tag, unsigned flags)
{
    struct shm_step steps[MOST_STEPS];
    struct pass pass;

    /* Most batches that span nodes show it at their ends, before any work is wasted. */
    if (sink == SINK_ANY || unlikely(!list) || unlikely(count - 1 >= worker->opts.depth) ||
        unlikely(rdmx_gaddr_node(list->remote) != rdmx_gaddr_node(list[count - 1].remote)))
        return never_positive(share_out(worker, op, list, count, tag, flags));
    if (!begin(sink, &pass, worker, count, tag, flags))
        return DECLINED;
    pass.steps = steps;
    if (!add_op(sink, &pass, op, list, batch_flags(flags, true)))
        return DECLINED;
    for (const struct rdmx_gxfer *end = list + count; ++list != end;)
        if (!add_op(sink, &pass, op, list, batch_flags(flags, false)))
            return DECLINED;
    note_route(sink, &pass);
    return conclude(sink, &pass, call_commit_batch(sink, &pass.call, op));
}

DEFINE_WORKER_CALL(rdmx_worker_read_many, 0, (const struct rdmx_gxfer *reads, size_t count), reads,
                   count)
{
    return do_many(sink, worker, RDMX_OP_READ, reads, count, tag, flags);
}

DEFINE_WORKER_CALL(rdmx_worker_write_many, RDMX_INLINE,
                   (const struct rdmx_gxfer *writes, size_t count), writes, count)
{
    return do_many(sink, worker, RDMX_OP_WRITE, writes, count, tag, flags);
}

int rdmx_worker_prepare(struct rdmx_worker *worker, const struct rdmx_step *steps, size_t count,
                        struct rdmx_prepared **out)
{
    if (worker && check_own(worker) < 0)
        return -EBADF;
    return rdmxi_prepare(worker ? worker->lanes->qp : NULL, steps, count, true, out);
}

/* Only SINK_ANY takes the time to look, and so takes the steps that read a group. */
HOT_INLINE bool step_changes(enum sink sink, const struct pass *pass, const struct step *step)
{
    return sink != SINK_ANY || counts_as_change(pass, step->req.op);
}

HOT_INLINE bool add_step(enum sink sink, struct pass *pass, const struct step *step, unsigned kind,
                         const struct rdmx_gpatch *patch, bool first)
{
    unsigned op = kind == IMAGE_CAS ? RDMX_OP_CAS : step->req.op;
    size_t len = kind == IMAGE_CAS ? 8 : step->req.len;
    struct rdmx_local local;

    if (!choose_route(sink, pass, patch->remote, len, step_changes(sink, pass, step)))
        return false;
    /* Data that goes inline needs no key. */
    if ((!sink_is_ring(sink) || kind == IMAGE_INLINE) && unlikely(step->flags & RDMX_INLINE) &&
        patch->local)
        local = rdmx_local_inline(patch->local);
    else if (!to_local(sink, pass, op, patch->local, len, &local))
        return false;

    const struct patch whole = {local, route_remote(pass->route, patch->remote), &patch->expect,
                                &patch->value, kind};

    return call_add_step(sink, &pass->call, step, &whole, pass->tag, first, true) ||
           refuse(sink, pass, pass->call.refusal);
}

/* Connecting may reset a QP, so SINK_ANY finds every route before it begins. */
HOT_INLINE bool find_routes(enum sink sink, struct pass *pass, const struct rdmx_prepared *prepared,
                            const struct rdmx_gpatch *patches)
{
    size_t i = 0;

    do {
        if (!choose_route(sink, pass, patches[i].remote, prepared->steps[i].req.len,
                          step_changes(sink, pass, &prepared->steps[i])))
            return false;
    } while (sink == SINK_ANY && ++i < prepared->count);
    return true;
}

HOT_INLINE int post_steps(enum sink sink, enum post_shape shape, struct rdmx_worker *worker,
                          const struct rdmx_prepared *prepared, const struct rdmx_gpatch *patch,
                          uint64_t tag, unsigned flags)
{
    struct shm_step steps[MOST_STEPS];
    struct pass pass;

    if (!begin(sink, &pass, worker, 0, tag, flags) || !find_routes(sink, &pass, prepared, patch))
        return give_up(sink, &pass);

    struct rdmx_qp *qp = pass.route->qp;
    size_t count = step_count(shape, prepared);
    const struct step *step = prepared->steps, *end = step + count;

    if (sink == SINK_ANY)
        note_route(sink, &pass);
    if (!sink_suits(sink, qp) || !call_begin_post(sink, &pass.call, qp, prepared, count,
                                                  pass.route->remote.peer, flags, steps))
        return sink == SINK_ANY ? conclude(sink, &pass, pass.call.refusal) : DECLINED;
    if (shape == SHAPE_CAS_PLAIN && !add_step(sink, &pass, step++, IMAGE_CAS, patch++, true))
        return DECLINED;
    do {
        if (!add_step(sink, &pass, step, step_kind(shape, step), patch++, step == prepared->steps))
            return refusal_of(sink, conclude(sink, &pass, rdmxi_queue_refuse(qp, pass.refusal)));
    } while (++step != end);
    if (sink_is_plain_ring(sink) && post_submits(flags) && likely(!worker->queued)) {
        call_commit_post(sink, &pass.call, prepared, tag);
        submit_after(sink, qp, flags);
        return 0;
    }
    if (sink != SINK_ANY)
        note_route(sink, &pass);

    int rc = conclude(sink, &pass, call_commit_post(sink, &pass.call, prepared, tag));

    return rc == 0 && post_submits(flags) ? never_positive(rdmx_worker_submit(worker)) : rc;
}

DEFINE_SHAPES(SINK_RC, _rc, rdmx_worker, rdmx_gpatch)
DEFINE_SHAPES(SINK_DC, _dc, rdmx_worker, rdmx_gpatch)

DEFINE_WORKER_CALL(rdmx_worker_post, RDMX_DEFER,
                   (const struct rdmx_prepared *prepared, const struct rdmx_gpatch *patches),
                   prepared, patches)
{
    if ((sink != SINK_ANY || worker) && !post_is_sound(sink, prepared, patches, true, flags))
        return refusal_of(sink, rdmxi_refuse(worker, rdmxi_explain_post(prepared, patches, flags)));
    if (sink_is_plain_ring(sink) && flags & RDMX_SIGNAL)
        return sink == SINK_RC ? post_rc(worker, prepared, patches, tag, flags)
                               : post_dc(worker, prepared, patches, tag, flags);
    return post_steps(sink, SHAPE_ANY, worker, prepared, patches, tag, flags);
}
