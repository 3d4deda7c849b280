/* The checks that a responder's NIC would make, and the caches that spare us repeating them. */
#include <stdlib.h>

#include "backend/shm/channel.h"
#include "backend/shm/fast.h"
#include "util/log.h"

/* A pulse is never this: the futex's flags and a thread's number do not go together. */
#define NEVER_FRESH UINT64_MAX

static const uint64_t no_pulse;
static const struct window no_window;

void rdmxi_shm_route_init(struct route *route)
{
    *route = (struct route){
        .pulse = &no_pulse,
        .fresh = NEVER_FRESH,
        .windows = (struct window *)&no_window,
    };
}

void rdmxi_shm_route_aim(struct route *route, struct space *space)
{
    route->space = space;
    route->pulse = &space->dir->pulse;
}

static void forget(struct route *route)
{
    for (uint32_t i = 0; i <= route->mask; i++) {
        if (route->windows[i].mapping) {
            rdmxi_shm_unmap(route->windows[i].mapping);
            route->windows[i] = no_window;
        }
    }
    route->inbox.head = NULL;
    rdmxi_shm_sweep(route->space);
}

static void route_drop(struct route *route)
{
    if (route->space) {
        forget(route);
        rdmxi_shm_space_release(route->space);
    }
    if (route->windows != &no_window)
        free(route->windows);
    rdmxi_shm_route_init(route);
}

void rdmxi_shm_routes_drop(struct shm_qp *qp)
{
    route_drop(&qp->route);
    for (uint32_t i = 0; i < qp->route_count; i++) {
        if (qp->routes[i])
            route_drop(qp->routes[i]);
        free(qp->routes[i]);
    }
    free(qp->routes);
    qp->routes = NULL;
    qp->route_count = 0;
}

static struct route *route_add(struct shm_qp *qp, uint32_t peer)
{
    const struct shm_ah *ah = shm_ah(qp->base.peers[peer]);

    if (peer >= qp->route_count) {
        uint32_t count = pow2_at_least(peer + 1);
        struct route **routes = reallocarray(qp->routes, count, sizeof(struct route *));

        if (!routes)
            return NULL;
        while (qp->route_count < count)
            routes[qp->route_count++] = NULL;
        qp->routes = routes;
    }
    if (qp->routes[peer])
        route_drop(qp->routes[peer]);
    else if (!(qp->routes[peer] = malloc(sizeof(struct route))))
        return NULL;
    rdmxi_shm_space_hold(ah->space);
    rdmxi_shm_route_init(qp->routes[peer]);
    rdmxi_shm_route_aim(qp->routes[peer], ah->space);
    qp->routes[peer]->serial = ah->serial;
    return qp->routes[peer];
}

static int refresh(struct shm_qp *qp, struct route *route, const struct endpoint *peer)
{
    struct directory *dir = route->space->dir;
    uint32_t index = table_index(peer->number);
    uint64_t pulse = pulse_read(dir);
    struct qp_duty duty;

    route->fresh = NEVER_FRESH;
    if (route->checked != pulse)
        forget(route);
    route->checked = pulse;

    /* A peer that stops us stops itself, so its pulse brings us here. */
    if (qp_is_faulted(qp))
        return -ECANCELED;
    if (!rdmxi_shm_space_is_alive(route->space) || index >= atomic_load(&dir->qp_count))
        return -EHOSTUNREACH;
    record_read(dir, &duty, &dir->qps[index].duty, sizeof(duty));
    if (duty.status != qp_status(peer->number, QP_SERVING) ||
        !terms_admit(&duty.terms, &qp->base.self, peer->key))
        return -EHOSTUNREACH;

    route->record = &dir->qps[index];
    route->number = peer->number;
    route->deny = duty.terms.deny & RDMX_REMOTE_ALL;
    route->bell = duty.bell;
    route->fenced = !dir->barriers || !shm_ctx(qp->base.ctx)->space->dir->barriers;
    if (dir->robust || route->space->ours)
        route->fresh = pulse;
    return 0;
}

int rdmxi_shm_route_get(struct shm_qp *qp, uint32_t peer, struct route **out)
{
    const struct endpoint *endpoint = &qp->base.peer;
    struct route *route = &qp->route;

    if (qp_is_addressed(&qp->base)) {
        endpoint = &qp->base.peers[peer]->peer;
        route = route_cached(qp, peer);
        if (!route && !(route = route_add(qp, peer)))
            return -EIO;
    }
    *out = route;
    return route_is_fresh(route) ? 0 : refresh(qp, route, endpoint);
}

static bool windows_double(struct route *route)
{
    uint32_t count = 2 * (route->mask + 1);
    struct window *windows = aligned_alloc(CACHE_LINE, count * sizeof(*windows));

    if (!windows)
        return false;
    memset(windows, 0, count * sizeof(*windows));
    for (uint32_t i = 0; i <= route->mask; i++)
        if (route->windows[i].mapping)
            windows[route->windows[i].key & (count - 1)] = route->windows[i];
    if (route->windows != &no_window)
        free(route->windows);
    route->windows = windows;
    route->mask = count - 1;
    return true;
}

/* An empty window for @key, or NULL. */
static struct window *window_for(struct route *route, uint32_t key)
{
    for (;;) {
        struct window *window = &route->windows[key & route->mask];

        if (window->mapping && table_index(window->key) == table_index(key)) {
            rdmxi_shm_unmap(window->mapping);
            *window = no_window;
        }
        if (window != &no_window && !window->mapping)
            return window;
        if (!windows_double(route))
            return NULL;
    }
}

static int window_open(struct route *route, const struct region_record *region)
{
    if (region->store >= STORE_FILES || !range_fits(region->start, region->len, INT64_MAX))
        return -EREMOTEIO;

    struct window *window = window_for(route, (uint32_t)region->key);

    if (!window)
        return -EIO;
    window->mapping = rdmxi_shm_map(route->space, region);
    if (!window->mapping) {
        rdmxi_log(RDMX_LOG_ERROR, "%s", rdmx_last_error());
        return -EIO;
    }

    /* If it has closed meanwhile, the mapping came too late to keep its pages. */
    if (!region_is_open(route->space->dir, region)) {
        rdmxi_shm_unmap(window->mapping);
        *window = no_window;
        return -EACCES;
    }
    window->key = (uint32_t)region->key;
    window->start = (int64_t)region->start;
    window->shift = (uintptr_t)window->mapping->addr - region->start;
    for (enum right right = 0; right < RIGHT_COUNT; right++)
        if (access_grants(region->access, right) && !is_denied(route->deny, right))
            window->end[right] = (int64_t)(region->start + region->len);
    return 0;
}

int rdmxi_shm_resolve(struct route *route, enum right right, struct rdmx_remote remote,
                      uint32_t len, void **target)
{
    struct region_record region;

    *target = NULL;
    if (is_denied(route->deny, right))
        return -EPROTO;
    if (len == 0 || window_find(route, right, remote, len, target))
        return 0;
    if (!region_find(route->space->dir, remote.key, &region) ||
        !region_admits(&region, right, remote.addr, len))
        return -EACCES;
    if (region.store == STORE_PRIVATE)
        return 0;

    int rc = window_open(route, &region);

    if (rc < 0)
        return rc;
    return window_find(route, right, remote, len, target) ? 0 : -EACCES;
}

static int call_owner(struct shm_qp *qp, struct route *route, const struct call *call, void *data)
{
    return rdmxi_shm_call(route->space, call, data, patience_us(&qp->base));
}

int rdmxi_shm_move(struct shm_qp *qp, struct route *route, enum right right,
                   struct rdmx_remote remote, void *target, void *local, uint32_t len)
{
    if (target) {
        if (right == RIGHT_READ)
            remote_read(local, target, len);
        else
            remote_write(target, local, len);
        return 0;
    }

    struct call call = {.key = remote.key, .target = route->number, .right = (uint16_t)right};

    for (uint32_t done = 0; done < len; done += call.len) {
        call.addr = remote.addr + done;
        call.len = min_u32(len - done, CALL_DATA - call.addr % 8); /* no word is split */

        int rc = call_owner(qp, route, &call, (char *)local + done);

        if (rc < 0)
            return rc;
    }
    return 0;
}

int rdmxi_shm_served_atomic(struct shm_qp *qp, struct route *route, const struct request *req)
{
    struct call call = {
        .addr = req->remote.addr,
        .key = req->remote.key,
        .len = req->len,
        .target = route->number,
        .right = RIGHT_ATOMIC,
        .op = req->op,
    };

    operands_gather(req, call.operands);
    return call_owner(qp, route, &call, req->local.addr);
}
