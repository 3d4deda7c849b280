#include "worker/groups.h"

#include "control/groups.h"
#include "core/completion.h"

#define REDIAL_US 1000

#define for_each_group(group, worker)                                                              \
    for (uint32_t group = RDMX_FIRST_GROUP;                                                        \
         (group) < RDMX_FIRST_GROUP + groups_of((worker)->cluster); (group)++)

/* A failover may take a failure timeout to begin, and a lease as long again to run out. */
static uint64_t patience_us(const struct rdmx_worker *worker)
{
    return min_u64(worker->opts.timeout_us, INT64_MAX) +
           2 * min_u64(worker->cluster->machine.patience_us, UINT32_MAX);
}

int rdmxi_stale(void)
{
    return fail_literal(ESTALE,
                        "a replica group changed meanwhile, or its lease ran out; try again");
}

/* A copy that has shut us out, or has gone, shows in one of these ways. */
bool rdmxi_goes_again(const struct rdmx_worker *worker, int rc, uint64_t *since_us)
{
    if (!worker->ways || (rc != -ESTALE && rc != -ECANCELED && rc != -EHOSTUNREACH &&
                          rc != -EACCES && rc != -EPROTO))
        return false;
    *since_us = *since_us ? *since_us : rdmxi_now_us();
    return rdmxi_now_us() - *since_us < patience_us(worker);
}

/* ---- Leaving a term ---- */

static void void_completion(struct rdmx_completion *done)
{
    if (done->qp->state == RDMX_QP_RTS || (done->status && done->status != -ECANCELED))
        return;
    done->status = -ESTALE;
    done->outcome = RDMX_UNKNOWN;
    detail_set(done, &(struct verbs_detail){.where = IN_WORKER});
}

void rdmxi_suspect_groups(struct rdmx_worker *worker, const struct lane *lane)
{
    for_each_group(group, worker)
    {
        const struct way *way = way_of(worker, group);

        for (uint32_t copy = 0; copy <= way->term.backups; copy++)
            if (lane_of(worker, way->copies[copy].node) == lane)
                shut_routes(worker, group);
    }
}

void rdmxi_cut(struct rdmx_worker *worker, uint32_t group)
{
    struct way *way = way_of(worker, group);
    struct rdmx_cq *cq = worker->cq;

    for (uint32_t copy = 0; way->term.epoch && copy <= way->term.backups; copy++)
        rdmxi_stop_lane(worker, way->copies[copy].node);
    for (uint32_t i = 0; i < cq->count; i++)
        void_completion(&cq->backlog[(cq->first + i) & cq->mask]);
    way->term.epoch = 0;
    worker->cuts++;
}

void rdmxi_spoil(struct rdmx_worker *worker, uint32_t group, uint32_t epoch)
{
    cluster_lock(worker->cluster);
    rdmxi_group_spoil(worker->cluster, group, epoch);
    cluster_unlock(worker->cluster, 0);
    rdmxi_review(worker, NULL, 0);
}

bool rdmxi_journal_is_needed(const struct rdmx_worker *worker, uint32_t node)
{
    for_each_group(group, worker)
    {
        const struct way *way = way_of(worker, group);

        for (uint32_t copy = 1; copy <= way->term.backups; copy++)
            if (way->copies[copy].node == node &&
                (way->busy || way->writes_tables || !lease_of(worker->cluster, group)->epoch))
                return true;
    }
    return false;
}

void rdmxi_review(struct rdmx_worker *worker, struct rdmx_completion *done, int count)
{
    uint64_t now_ns = rdmxi_now_ns();
    bool has_cut = false;

    worker->news = worker->cluster->groups_news;
    worker->lease_ns = UINT64_MAX;
    for_each_group(group, worker)
    {
        const struct lease *lease = lease_of(worker->cluster, group);
        uint32_t epoch = way_of(worker, group)->term.epoch;
        uint64_t ends_ns = lease->ends_ns; /* before the epoch: see rdmxi_groups_tend() */

        if (epoch && epoch == lease->epoch && now_ns < ends_ns) {
            worker->lease_ns = min_u64(worker->lease_ns, ends_ns);
        } else if (epoch) {
            rdmxi_cut(worker, group);
            has_cut = true;
        }
    }
    for (int i = 0; has_cut && i < count; i++)
        void_completion(&done[i]);
}

void rdmxi_heed_news(void *arg)
{
    struct rdmx_worker *worker = arg;

    if (worker->news != worker->cluster->groups_news)
        rdmxi_review(worker, NULL, 0);
}

int rdmxi_change_begin(struct rdmx_worker *worker, uint32_t group, uint32_t epoch)
{
    /* Pairs with changes_have_ended(): either that sees the mark, or we see its news. */
    if (worker->cluster->self.maps_memory)
        atomic_store(&worker->mark.changing, worker->news);
    rdmxi_heed_news(worker);
    return way_of(worker, group)->term.epoch == epoch && node_is_open(worker, group)
               ? 0
               : rdmxi_stale();
}

void rdmxi_change_end(struct rdmx_worker *worker)
{
    if (!worker->cluster->self.maps_memory)
        return;
    rdmxi_submit_lanes(worker, NULL);
    atomic_store_explicit(&worker->mark.changing, 0, memory_order_release);
}

/* ---- Entering one ---- */

static int aim_at(struct copy_way *copy, const struct peer *peer)
{
    int rc = 0;

    copy->node = (uint32_t)peer->member.memory_rank;
    copy->journals = journals_offset(&peer->member) + offsetof(struct journals, each);
    for (unsigned region = 0; rc == 0 && region < REGIONS; region++) {
        if (region != RDMX_ON_CHIP || peer->member.on_chip_bytes)
            rc = rdmx_mr_unpack(&peer->regions[region], &copy->regions[region], NULL);
        copy->regions[region].peer = copy->node;
    }
    return rc;
}

/* Wait until @group is open, and take its term. */
static int take_term(struct rdmx_worker *worker, uint32_t group, uint64_t deadline_us,
                     uint32_t *began)
{
    struct rdmx_cluster *cluster = worker->cluster;
    struct way *way = way_of(worker, group), next = *way;
    int rc = rdmxi_cluster_enter(cluster);

    if (rc < 0)
        return rc;
    rc = rdmxi_group_await(cluster, group, deadline_us);
    if (rc < 0)
        return cluster_unlock(cluster, rc);

    const struct group *now = group_at(cluster, group);

    *began = now->began;
    next.term = (struct term){now->epoch, now->promoted, now->lock_base, now->count - 1};
    for (uint32_t copy = 0; rc == 0 && copy < now->count; copy++)
        rc = aim_at(&next.copies[copy], &rdmxi_server_of(cluster, now->nodes[copy])->peer);
    cluster_unlock(cluster, 0);
    for (uint32_t copy = 0; rc == 0 && copy <= next.term.backups; copy++)
        rc = rdmxi_add_nodes(worker, next.copies[copy].node);
    if (rc < 0)
        return rc;
    /* Another group may have had one of these nodes, in a term that is over by now. */
    rdmxi_review(worker, NULL, 0);
    if (way->term.epoch && way->term.epoch != next.term.epoch)
        return rdmxi_stale();
    *way = next;
    return 0;
}

/* For reading only: all else goes by way of mirror.c. */
static void open_routes(struct rdmx_worker *worker, uint32_t group)
{
    const struct copy_way *primary = way_of(worker, group)->copies;

    for (unsigned space = 0; space < SPACES; space++) {
        struct space_route *route = route_of(worker, group, space);

        *route = *route_of(worker, primary->node, space);
        route->first = rdmx_gaddr_make(group, space, space_start(space)).raw;
        route->limits[false] = *size_of(worker, group, space) - space_start(space) + 1;
    }
    rdmxi_follow_sink(worker, lane_of(worker, primary->node));
}

static int connect_group(struct rdmx_worker *worker, uint32_t group, uint32_t began)
{
    struct way *way = way_of(worker, group);
    uint32_t epoch = way->term.epoch;
    int rc = 0;

    for (uint32_t copy = 0; rc == 0 && way->term.epoch && copy <= way->term.backups; copy++)
        rc = rdmxi_connect(worker, way->copies[copy].node, began);
    /* The term may have ended while a lane was being reset, before that was connected for it. */
    if (!way->term.epoch) {
        way->term.epoch = epoch;
        rdmxi_cut(worker, group);
    }
    rdmxi_review(worker, NULL, 0);
    return rc == 0 && !way->term.epoch ? rdmxi_stale() : rc;
}

int rdmxi_reach_group(struct rdmx_worker *worker, uint32_t group)
{
    uint64_t deadline_us = rdmxi_deadline_us(patience_us(worker));
    uint32_t began = 0;

    for (;;) {
        uint32_t news = worker->cluster->groups_news;
        int rc = take_term(worker, group, deadline_us, &began);

        if (rc < 0 && rc != -ESTALE)
            return rc;
        if (rc == 0 && (rc = connect_group(worker, group, began)) == 0)
            break;
        if (rc != -ESTALE && rc != -EHOSTDOWN && rc != -EHOSTUNREACH && rc != -ETIMEDOUT)
            return rc;
        if (rdmxi_now_us() >= deadline_us)
            return fail(ETIMEDOUT, "cannot connect to every copy of group %u: %s", group,
                        rdmx_last_error());
        cluster_lock(worker->cluster);
        if (news == worker->cluster->groups_news)
            rdmxi_sleep(worker->cluster, rdmxi_deadline_us(REDIAL_US));
        cluster_unlock(worker->cluster, 0);
    }
    open_routes(worker, group);
    return 0;
}

int rdmxi_write_reach(struct rdmx_worker *worker, struct group_write *write)
{
    int rc = mind_port(worker);

    rdmxi_heed_news(worker);
    if (rc == 0)
        rc = rdmxi_reach(worker, write->group);
    if (rc == 0)
        write->term = way_of(worker, write->group)->term;
    return rc;
}

/* A group that is in trouble keeps nobody from the others, and is reached when it is used. */
int rdmxi_groups_open(struct rdmx_worker *worker)
{
    struct rdmx_cluster *cluster = worker->cluster;
    int rc = 0;

    for_each_group(group, worker)
    {
        cluster_lock(cluster);
        for (unsigned space = 0; space < SPACES; space++)
            *size_of(worker, group, space) =
                rdmxi_group_bytes(&cluster->machine, group - RDMX_FIRST_GROUP, space);
        cluster_unlock(cluster, 0);
        if (rc == 0 && lease_of(cluster, group)->epoch && !worker->in_background)
            rc = rdmxi_reach_group(worker, group);
        rc = rc == -EHOSTDOWN || rc == -ETIMEDOUT ? 0 : rc;
    }
    return rc;
}
