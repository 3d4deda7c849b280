/* Joining a job: finding its leader through memcached or becoming it, and waiting for the rest. */
#include "control/cluster.h"
#include "control/directory.h"
#include "util/random.h"

/*
 * The pause between two looks at memcached doubles from the first to the last. Both grow with the
 * job, so that however large it is, its nodes soon ask at most 1000 times a second between them.
 */
#define FIRST_PAUSE_US_PER_NODE 250
#define LAST_PAUSE_US_PER_NODE  1000
#define MIN_LAST_PAUSE_US       200000

static void adopt_link(struct rdmx_cluster *cluster, struct channel *link, uint32_t id)
{
    link->id = id;
    link->max_body_bytes = MAX_RESULT_BYTES;
    cluster->links[rdmxi_peer(cluster, id)->member.memory_rank] = link;
}

static int dial_member(struct rdmx_cluster *cluster, const struct peer *node, struct channel **out)
{
    struct record hello;
    struct writer *writer = record_start(&hello);
    int rc = rdmxi_dial(cluster, &node->control, out);

    if (rc < 0)
        return rc;
    adopt_link(cluster, *out, node->member.id);
    put_bytes(writer, cluster->posting.token, TOKEN_BYTES);
    rdmxi_put_peer(writer, &cluster->self);
    rdmxi_tell(*out, MSG_HELLO, &hello);
    return 0;
}

/* The leader's id is 1, and its record is the next message. */
void rdmxi_job_admitted(struct rdmx_cluster *cluster)
{
    struct reader in = blob_reader(cluster->admission.reply);
    struct peer placed;

    if (rdmxi_get_peer(&in, &placed) && placed.member.id > 1 && !placed.leads) {
        cluster->self.member = placed.member;
        cluster->leader->id = 1;
        if (rdmxi_roster_update(cluster, &placed) == 0)
            return;
    }
    cluster->admission.status = -ESTALE;
    rdmxi_channel_break(cluster->leader);
}

void rdmxi_job_start(struct rdmx_cluster *cluster)
{
    for (uint32_t node = 0; node < cluster->opts.memory_nodes; node++)
        if (!rdmxi_holder(cluster, RDMX_MEMORY, node))
            return;
    if (cluster->roster.leader_id != 1)
        return;
    if (cluster->leader)
        adopt_link(cluster, cluster->leader, 1);
    cluster->started = true;
    pthread_cond_broadcast(&cluster->changed);
}

static int dial_memory_nodes(struct rdmx_cluster *cluster)
{
    struct channel *link;
    int rc = 0;

    for (uint32_t node = 0; rc == 0 && node < cluster->opts.memory_nodes; node++) {
        const struct peer *peer = rdmxi_holder(cluster, RDMX_MEMORY, node);

        if (!cluster->links[node] && !state_is_gone(peer->member.state))
            rc = dial_member(cluster, peer, &link);
    }
    return rc;
}

static void hang_up(struct rdmx_cluster *cluster)
{
    rdmxi_call_end(cluster, &cluster->admission);
    if (cluster->leader) {
        /* A leader that was only stopped may yet admit us, and should not then mourn us. */
        rdmxi_tell(cluster->leader, MSG_GOODBYE, NULL);
        rdmxi_channel_break(cluster->leader);
    }
    cluster->leader = NULL;
}

static int apply(struct rdmx_cluster *cluster, const struct posting *posting)
{
    struct record request;
    struct writer *out = record_start(&request);

    hang_up(cluster);
    cluster->posting = *posting;

    int rc = rdmxi_dial(cluster, &posting->leader, &cluster->leader);

    if (rc < 0)
        return rc;
    put_bytes(out, posting->token, TOKEN_BYTES);
    put_uint(out, cluster->opts.memory_nodes, 4);
    put_uint(out, cluster->opts.compute_nodes, 4);
    rdmxi_put_peer(out, &cluster->self);
    rdmxi_call_start(cluster, &cluster->admission, cluster->leader, MSG_ADMIT, request.bytes,
                     record_len(&request));
    return 0;
}

/* The lock stays held, so that whoever reads the new key finds a leader that is ready. */
static int take_lead(struct rdmx_cluster *cluster, const struct listing *stale)
{
    struct posting posting = {.leader = cluster->self.control};
    int rc = random_bytes(posting.token, TOKEN_BYTES);

    hang_up(cluster);
    if (rc == 0)
        rc = rdmxi_directory_claim(cluster->memcached, cluster->job, stale, &posting);
    if (rc <= 0)
        return rc;
    cluster->posting = posting;
    rc = rdmxi_leader_admit_self(cluster);
    if (rc == 0)
        rc = dial_member(cluster, &cluster->self, &cluster->leader);
    if (rc == 0)
        rdmxi_leader_check_start(cluster);
    return rc;
}

static bool was_refused(const struct call *admission)
{
    return admission->done && admission->reply && admission->status < 0 &&
           admission->status != -ESTALE;
}

static bool is_decided(const struct rdmx_cluster *cluster)
{
    return cluster->self.member.id || was_refused(&cluster->admission);
}

/* A key proves nothing: it is live only if somebody at its address knows its token. */
static int seek_leader(struct rdmx_cluster *cluster)
{
    const struct call *admission = &cluster->admission;
    struct listing listing;

    cluster_unlock(cluster, 0);

    int rc = rdmxi_directory_read(cluster->memcached, cluster->job, &listing);

    cluster_lock(cluster);
    if (is_decided(cluster))
        return 0;
    if (rc < 0)
        return rc;
    if (listing.format && listing.format != PROTOCOL_VERSION)
        cluster->foreign_format = listing.format;

    bool tried = listing.sound && (admission->done || admission->link) &&
                 memcmp(listing.posting.token, cluster->posting.token, TOKEN_BYTES) == 0;
    bool stale = !listing.sound || (tried && (admission->done || admission->link->silent));

    if (stale && cluster->opts.roles & RDMX_MEMORY)
        return take_lead(cluster, &listing);
    if (listing.sound && (!tried || admission->done))
        return apply(cluster, &listing.posting);
    return 0;
}

static int no_leader(const struct rdmx_cluster *cluster)
{
    struct rank_list all = {0};

    for (uint32_t rank = 0; rank < cluster->opts.memory_nodes; rank++)
        rdmxi_ranks_add(&all, rank);
    if (!cluster->posting.leader.any.sa_family)
        return fail(ETIMEDOUT,
                    "job \"%s\" is missing %s: none has announced itself to memcached at %s; start "
                    "`rdmx serve` with the same RDMX_JOB",
                    cluster->job, RANKS_TEXT(&all, RDMX_MEMORY), cluster->memcached);
    return fail(ETIMEDOUT,
                "job \"%s\" is missing %s: memcached names a leader at %s, which admits nobody; "
                "its run is over, or this host cannot reach that address",
                cluster->job, RANKS_TEXT(&all, RDMX_MEMORY), ADDR_TEXT(&cluster->posting.leader));
}

/* While a leader may yet answer, memcached is unlikely to know better, so the pause is the last. */
static void pause_search(struct rdmx_cluster *cluster, uint64_t pause_us, uint64_t last_pause_us,
                         uint64_t deadline_us)
{
    uint64_t soon_us = min_u64(rdmxi_deadline_us(pause_us), deadline_us);
    uint64_t late_us = min_u64(rdmxi_deadline_us(last_pause_us), deadline_us);

    while (!is_decided(cluster) &&
           rdmxi_sleep(cluster, cluster->admission.link ? late_us : soon_us))
        continue;
}

static int await_admission(struct rdmx_cluster *cluster, uint64_t deadline_us)
{
    uint32_t nodes = cluster->opts.memory_nodes + cluster->opts.compute_nodes;
    uint64_t last_pause_us = max_u32(nodes * LAST_PAUSE_US_PER_NODE, MIN_LAST_PAUSE_US);

    for (uint64_t pause_us = nodes * FIRST_PAUSE_US_PER_NODE;;
         pause_us = min_u64(2 * pause_us, last_pause_us)) {
        int rc = cluster->self.member.id ? 0 : seek_leader(cluster);

        if (rc < 0 && rc != -EAGAIN)
            return rc;
        pause_search(cluster, pause_us, last_pause_us, deadline_us);
        if (cluster->self.member.id)
            return 0;
        if (was_refused(&cluster->admission)) {
            rc = rdmxi_call_wait(cluster, &cluster->admission, 0, 0);
            hang_up(cluster);
            return rc;
        }
        if (rdmxi_now_us() >= deadline_us)
            return rc < 0 ? fail(ECONNREFUSED, "%s", rdmx_last_error()) : no_leader(cluster);
    }
}

static void list_absent(const struct rdmx_cluster *cluster, unsigned role, uint32_t count,
                        struct rank_list *list)
{
    for (uint32_t rank = 0; rank < count; rank++) {
        const struct peer *peer = rdmxi_holder(cluster, role, rank);

        if (!peer || (state_is_gone(peer->member.state) && !peer->leads))
            rdmxi_ranks_add(list, rank);
    }
}

static int incomplete(const struct rdmx_cluster *cluster)
{
    struct rank_list memory = {0}, compute = {0};

    list_absent(cluster, RDMX_MEMORY, cluster->opts.memory_nodes, &memory);
    list_absent(cluster, RDMX_COMPUTE, cluster->opts.compute_nodes, &compute);
    rdmxi_set_error("job \"%s\" is missing %s%s%s", cluster->job, RANKS_TEXT(&memory, RDMX_MEMORY),
                    memory.count && compute.count   ? " and "
                    : memory.count || compute.count ? ""
                                                    : "its leader's word to start",
                    RANKS_TEXT(&compute, RDMX_COMPUTE));
    if (!cluster->leader)
        return fail(EHOSTDOWN, "%s, and %s", rdmx_last_error(),
                    PEER_TEXT(rdmxi_peer(cluster, cluster->roster.leader_id)));
    return fail(ETIMEDOUT, "%s; start every node with the same RDMX_JOB, or raise RDMX_TIMEOUT",
                rdmx_last_error());
}

/* Such a key may be left from a job that is over, so it is blamed only once joining has failed. */
static int blame_release(const struct rdmx_cluster *cluster)
{
    return fail(ETIMEDOUT,
                "the job's key in memcached had format %u, and this rdmx reads %u, so run one "
                "major release on all nodes; %s",
                cluster->foreign_format, PROTOCOL_VERSION, rdmx_last_error());
}

int rdmx_cluster_join(struct rdmx_cluster *cluster, uint64_t timeout_us)
{
    if (!cluster)
        return fail_null();

    uint64_t deadline_us = cluster_deadline(cluster, timeout_us);
    int rc = rdmxi_control_start(cluster);

    if (rc < 0)
        return rc;
    cluster_lock(cluster);
    rc = await_admission(cluster, deadline_us);
    if (rc == -EADDRINUSE && strstr(rdmx_last_error(), " is taken "))
        rc = rdmxi_blame_rank(cluster, rc);
    while (rc == 0 && !cluster->started)
        if (!cluster->leader || !rdmxi_sleep(cluster, deadline_us))
            rc = incomplete(cluster);
    if (rc == -ETIMEDOUT && cluster->foreign_format)
        rc = blame_release(cluster);
    if (rc == 0 && cluster->opts.roles & RDMX_COMPUTE)
        rc = dial_memory_nodes(cluster);
    return cluster_unlock(cluster, rc);
}

static int ended_by_death(const struct rdmx_cluster *cluster)
{
    for (uint32_t rank = 0; rank < RDMX_MAX_NODES; rank++) {
        const struct peer *peer = rdmxi_holder(cluster, RDMX_COMPUTE, rank);

        if (peer && !peer->retired && peer->member.state != RDMX_LEFT)
            return fail(EHOSTDOWN, "job \"%s\" ended unfinished: %s", cluster->job,
                        PEER_TEXT(peer));
    }
    return fail(EHOSTDOWN, "job \"%s\" ended unfinished", cluster->job);
}

int rdmx_cluster_serve(struct rdmx_cluster *cluster, uint64_t timeout_us)
{
    if (!cluster)
        return fail_null();
    if (!(cluster->opts.roles & RDMX_MEMORY))
        return fail(EINVAL, "only a memory node serves; add RDMX_MEMORY to roles");

    uint64_t deadline_us = cluster_deadline(cluster, timeout_us);

    cluster_lock(cluster);

    int rc = rdmxi_check_joined(cluster);

    if (rc == 0 && cluster->opts.roles & RDMX_COMPUTE && !cluster->self.retired) {
        cluster->self.retired = true;
        for (uint32_t node = 0; node < cluster->opts.memory_nodes; node++)
            if (cluster->links[node])
                rdmxi_tell(cluster->links[node], MSG_RETIRE, NULL);
    }
    while (rc == 0 && !cluster->ended)
        if (!rdmxi_sleep(cluster, deadline_us))
            rc = fail(ETIMEDOUT, "job \"%s\" is still running", cluster->job);
    if (rc == 0 && cluster->ended_by_death)
        rc = ended_by_death(cluster);
    return cluster_unlock(cluster, rc);
}
