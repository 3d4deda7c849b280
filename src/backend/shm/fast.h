/* A one-sided operation whose checks can all be answered from caches, for running in line. */
#ifndef RDMX_SHM_FAST_H
#define RDMX_SHM_FAST_H

#include "backend/shm/objects.h"
#include "backend/soft/access.h"

/* Whether the peer lives, and has withdrawn nothing since @route was checked. */
HOT_INLINE bool route_is_fresh(const struct route *route)
{
#ifdef SOFT_TSAN
    return __atomic_load_n(route->pulse, __ATOMIC_RELAXED) == route->fresh;
#else
    /* The compiler would treat even a relaxed atomic as a reason to reload the request. */
    return *(const volatile uint64_t *)route->pulse == route->fresh;
#endif
}

/* The route that a UD QP or a DC initiator already has to @peer, or NULL. */
HOT_INLINE struct route *route_cached(const struct shm_qp *qp, uint32_t peer)
{
    struct route *route = peer < qp->route_count ? qp->routes[peer] : NULL;

    return route && route->serial == shm_ah(qp->base.peers[peer])->serial ? route : NULL;
}

HOT_INLINE bool window_find(const struct route *route, enum right right, struct rdmx_remote remote,
                            uint32_t len, void **target)
{
    const struct window *window = &route->windows[remote.key & route->mask];

    if (unlikely(window->key != remote.key) ||
        !within(remote.addr, len, window->start, window->end[right]))
        return false;
    *target = (void *)(uintptr_t)(remote.addr + window->shift);
    return true;
}

HOT_INLINE bool shm_prepare_as(unsigned op, struct rdmx_qp *base, const struct request *req,
                               void **target)
{
    const struct shm_qp *qp = shm_qp(base);
    const struct route *route = &qp->route;

    /* A DC initiator's own route is never fresh, so RC does not pay for asking the type. */
    if (unlikely(!route_is_fresh(route))) {
        route = route_cached(qp, req->remote.peer);
        if (!route || !route_is_fresh(route))
            return false;
    }
    if (!(op == RDMX_OP_WRITE && req->flags & RDMX_INLINE) &&
        !local_is_valid(qp->locals, req->local, req->len, op != RDMX_OP_WRITE))
        return false;
    return window_find(route, op_right(op), req->remote, req->len, target);
}

HOT_INLINE void shm_apply_as(unsigned op, const struct request *req, void *target)
{
    void *local = req->local.addr;

    if (op == RDMX_OP_READ)
        remote_read(local, target, req->len);
    else if (op == RDMX_OP_WRITE)
        remote_write(target, local, req->len);
    else
        *(loose_word_t *)local = remote_atomic(op, req, target);
}

/* A request that can no longer fail. Its target stays mapped until the QP's next qp_post(). */
struct shm_step {
    struct request req;
    void *target;
};

/*
 * Make every check of a READ, a WRITE or an 8-byte atomic that is neither empty nor gathered, and
 * find its target. False, with no effect, on a miss or any fault: qp_post() deals with both.
 */
HOT_INLINE bool shm_prepare(struct rdmx_qp *qp, const struct request *req, struct shm_step *step)
{
    step->req.op = req->op;
    step->req.len = req->len;
    request_copy_operands(&step->req, req);
    return shm_prepare_as(req->op, qp, req, &step->target);
}

HOT_INLINE void shm_apply(unsigned op, const struct shm_step *step)
{
    shm_apply_as(op, &step->req, step->target);
}

/* shm_prepare() for a stored request, which may be empty or gathered. */
HOT_INLINE bool shm_check_as(unsigned op, struct rdmx_qp *qp, const struct request *req,
                             void **target)
{
    if (!op_is_atomic(op) && unlikely(req->flags & REQ_GATHER || req->len == 0))
        return false;
    return shm_prepare_as(op, qp, req, target);
}

HOT_INLINE bool shm_run_as(unsigned op, struct rdmx_qp *qp, const struct request *req)
{
    void *target;

    if (unlikely(!shm_check_as(op, qp, req, &target)))
        return false;
    shm_apply_as(op, req, target);
    return true;
}

/* Carry out a stored request of any kind, if the caches allow. */
HOT_INLINE bool shm_run_cached(struct rdmx_qp *qp, const struct request *req)
{
    switch (req->op) {
    case RDMX_OP_READ:
        return shm_run_as(RDMX_OP_READ, qp, req);
    case RDMX_OP_WRITE:
        return shm_run_as(RDMX_OP_WRITE, qp, req);
    case RDMX_OP_CAS:
        return shm_run_as(RDMX_OP_CAS, qp, req);
    case RDMX_OP_FAA:
        return shm_run_as(RDMX_OP_FAA, qp, req);
    case RDMX_OP_MASKED_CAS:
        return shm_run_as(RDMX_OP_MASKED_CAS, qp, req);
    case RDMX_OP_MASKED_FAA:
        return shm_run_as(RDMX_OP_MASKED_FAA, qp, req);
    default:
        return false;
    }
}

#endif
