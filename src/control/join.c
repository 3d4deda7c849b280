/* Joining a job, and serving it to its end. */
#include "control/cluster.h"

#define STORE_US 4000000

static bool has_both_roles(const struct rdmx_cluster *cluster)
{
    return cluster->self.member.memory_rank != RANK_NONE &&
           cluster->self.member.compute_rank != RANK_NONE;
}

static bool is_late(const struct rdmx_cluster *cluster)
{
    return cluster->self.member.memory_rank == RANK_LATE ||
           cluster->self.member.compute_rank == RANK_LATE;
}

static int not_admitted(const struct rdmx_cluster *cluster)
{
    const struct machine *m = &cluster->machine;
    const struct view *posted = m->search.posted;
    struct rank_list all = {0};

    if (m->store.status < 0)
        return fail(m->store.status == -EAGAIN ? ECONNREFUSED : -m->store.status, "%s",
                    m->store.sentence);
    for (uint32_t rank = 0; rank < cluster->opts.memory_nodes; rank++)
        rdmxi_ranks_add(&all, rank);
    if (!posted)
        return fail(
            ETIMEDOUT,
            "job \"%s\" is missing %s: none has announced itself to %s at %s, or stayed; start "
            "`rdmx serve` with the same RDMX_JOB",
            cluster->job, RANKS_TEXT(&all, RDMX_MEMORY), cluster->store.kind,
            cluster->store.address);
    if (m->search.doors[0] && m->search.doors[0]->is_answered)
        return fail(ETIMEDOUT,
                    "job \"%s\" has yet to find this process a place: the job has not started and "
                    "%s, or is waiting to learn the fate of another node%s",
                    cluster->job,
                    is_late(cluster) ? "RDMX_LATE says to wait for that" : "has its memory nodes",
                    has_both_roles(cluster)
                        ? ", or an earlier run of it is still ending, which a process with both "
                          "roles waits out"
                        : "");

    const union net_addr *addr = &view_keeper(posted, posted->coordinator)->at.addr;

    return fail(
        ETIMEDOUT,
        "job \"%s\" is missing %s: %s names a coordinator at %s, which admits nobody; its "
        "run is over, or this host cannot reach that address%s",
        cluster->job, RANKS_TEXT(&all, RDMX_MEMORY), cluster->store.kind, ADDR_TEXT(addr),
        net_is_loopback(addr)
            ? "; across hosts, every node must name the store by an address other than localhost"
            : "");
}

static int refused(const struct rdmx_cluster *cluster)
{
    const struct search *search = &cluster->machine.search;

    if (search->refusal != -EADDRINUSE || cluster->self.member.memory_rank <= RANK_ANY ||
        cluster->self.member.compute_rank <= RANK_ANY)
        return fail(-search->refusal, "%s", search->sentence);
    return rdmxi_blame_rank(cluster,
                            fail(EADDRINUSE, "%s%s", search->sentence,
                                 cluster->rank_source ? "" : "; choose another rank or job"));
}

/* Another release's key may be left from a job that is over, so it is blamed only now. */
static int timed_out(struct rdmx_cluster *cluster)
{
    const struct machine *m = &cluster->machine;

    if (m->store.status == -EOPNOTSUPP)
        return fail(EOPNOTSUPP, "%s", m->store.sentence);
    if (cluster->lacks_descriptors) {
        cluster->lacks_descriptors = false;
        return fail(ETIMEDOUT, "this node cannot accept the other nodes of job \"%s\": %s%s",
                    cluster->job, strerror(EMFILE), cure_for(EMFILE));
    }

    int rc = m->me ? rdmxi_explain_wait(cluster, 0) : not_admitted(cluster);

    if (cluster->self.member.compute_rank >= (int32_t)cluster->opts.compute_nodes)
        rc = rdmxi_blame_rank(cluster, fail(-rc,
                                            "%s; this process has rank %d, and the job starts "
                                            "only with those below %u",
                                            rdmx_last_error(), cluster->self.member.compute_rank,
                                            cluster->opts.compute_nodes));
    if (*m->search.foreign)
        return fail(-rc,
                    "a node of job \"%s\" runs rdmx %s, and this one %s, which cannot work "
                    "together; run one release on all nodes: %s",
                    cluster->job, m->search.foreign, RDMX_VERSION, rdmx_last_error());
    return rc;
}

/* However short its timeout, a join hears the store out once, so that it can name the cause. */
static bool goes_on(struct rdmx_cluster *cluster, uint64_t deadline_us, uint64_t last_us)
{
    const struct machine *m = &cluster->machine;
    bool is_early = !m->me && (m->store.busy || !(m->store.has_answered || m->store.status));

    /* The groups follow the start by a batch. */
    if (m->ledger.started && group_count(m) && !m->ledger.groups && !m->orphaned)
        return rdmxi_sleep(cluster, last_us > deadline_us ? last_us : deadline_us);
    if (m->ledger.started || m->search.refusal || m->store.status == -EOPNOTSUPP)
        return false;
    return rdmxi_sleep(cluster, is_early && last_us > deadline_us ? last_us : deadline_us);
}

/* A spare that could never stand in would only give false comfort. */
static int check_size(const struct machine *m)
{
    const struct rdmx_member *self = &m->me->peer.member;

    for (uint32_t index = 0; index < group_count(m); index++)
        if (rdmxi_suits_group(m, m->me, index))
            return 0;
    if (!group_count(m) || !is_memory_node(m->me))
        return 0;
    return fail(ENOSPC,
                "this node is too small to be a spare: it serves %s and %s on the chip, and the "
                "first group has %s and %s",
                SIZE_TEXT(self->memory_bytes), SIZE_TEXT(self->on_chip_bytes),
                SIZE_TEXT(rdmxi_group_bytes(m, 0, RDMX_HOST)),
                SIZE_TEXT(rdmxi_group_bytes(m, 0, RDMX_ON_CHIP)));
}

/* Copies have to start equal. */
static int check_blank(const struct rdmx_cluster *cluster)
{
    uint8_t bytes[4096];

    for (unsigned space = 0; space < SPACES; space++) {
        uint64_t end = space_bytes(&cluster->self, space);

        for (uint64_t at = space_start(space); at < end; at += sizeof(bytes)) {
            size_t len = min_u64(sizeof(bytes), end - at);
            int rc = rdmx_mr_load(cluster->spaces[space], bytes, at, len);

            if (rc < 0)
                return rc;
            if (!all_zero(bytes, len))
                return fail(EINVAL,
                            "with replicas a node's memory must be zero when it joins; have "
                            "a worker write the data, so that every copy gets it");
        }
    }
    return 0;
}

static int check_atomics(const struct rdmx_cluster *cluster)
{
    const struct rdmx_cluster_opts *opts = &cluster->opts;
    bool needs_them = opts->roles & RDMX_COMPUTE && !(opts->flags & RDMX_CLUSTER_NO_ATOMICS);

    if (cluster->device.link != RDMX_LINK_LAYER_IWARP || (!needs_them && opts->replicas <= 1))
        return 0;
    return fail(EOPNOTSUPP,
                "%s is an iWARP device, which has no atomics, and allocation, locks, stores and "
                "replicas need them; use RDMX_DEVICE=tcp, or set RDMX_NO_ATOMICS=1 for a job that "
                "only reads, writes and sends messages",
                cluster->device.device);
}

int rdmx_cluster_join(struct rdmx_cluster *cluster, uint64_t timeout_us)
{
    int rc = rdmxi_cluster_enter(cluster);

    if (rc < 0)
        return rc;

    struct machine *m = &cluster->machine;
    bool has_started = cluster_unlock(cluster, m->ledger.started);
    uint64_t deadline_us = cluster_deadline(cluster, timeout_us);

    rc = check_atomics(cluster);
    if (rc == 0 && cluster->opts.replicas > 1 && !has_started &&
        (cluster->opts.memory || cluster->may_be_filled))
        rc = check_blank(cluster);
    if (rc == 0)
        rc = rdmxi_control_start(cluster);
    if (rc < 0)
        return rc;
    cluster_lock(cluster);
    rdmxi_machine_join(m);
    rdmxi_control_wake(cluster);
    for (uint64_t last_us = rdmxi_deadline_us(STORE_US); goes_on(cluster, deadline_us, last_us);)
        continue;
    if (!m->ledger.started)
        rc = m->search.refusal ? refused(cluster) : timed_out(cluster);
    return cluster_unlock(cluster, m->ledger.started ? check_size(m) : rc);
}

static int ended_by_death(const struct rdmx_cluster *cluster)
{
    for (uint32_t rank = 0; rank < RDMX_MAX_NODES; rank++) {
        const struct contact *holder = holder_of(&cluster->machine, RDMX_COMPUTE, rank);

        if (holder && !holder->peer.retired && holder->shown != RDMX_LEFT)
            return fail(EHOSTDOWN, "job \"%s\" ended unfinished: %s", cluster->job,
                        holder->shown == RDMX_ALIVE ? "this node has lost touch with it"
                                                    : MEMBER_TEXT(holder));
    }
    return fail(EHOSTDOWN, "job \"%s\" ended unfinished", cluster->job);
}

static int serve(struct rdmx_cluster *cluster, uint64_t deadline_us)
{
    struct machine *m = &cluster->machine;

    if (peer_computes(&m->me->peer))
        rdmxi_call_and_forget(m, 0, MSG_RETIRE, rdmxi_blob_new(NULL, 0));
    while (!m->ending) {
        if (m->me->peer.doom == RDMX_DEAD)
            return fail(EHOSTDOWN,
                        "job \"%s\" could not reach this node for its failure timeout, and has "
                        "gone on without it; join again as a new one",
                        cluster->job);
        if (!rdmxi_sleep(cluster, deadline_us))
            return fail(ETIMEDOUT, "job \"%s\" is still running", cluster->job);
    }
    return m->ending == DESERTED ? ended_by_death(cluster) : 0;
}

int rdmx_cluster_serve(struct rdmx_cluster *cluster, uint64_t timeout_us)
{
    if (!cluster)
        return fail_null();
    if (!(cluster->opts.roles & RDMX_MEMORY))
        return fail(EINVAL, "only a memory node serves; add RDMX_MEMORY to roles");

    int rc = rdmxi_job_enter(cluster);

    return rc < 0 ? rc
                  : cluster_unlock(cluster, serve(cluster, cluster_deadline(cluster, timeout_us)));
}
