/* A compute process's part in replica groups: its leases, and waiting for one to open. */
#include "control/groups.h"
#include "util/log.h"

#define DRIFT_SHARE 64 /* of a lease, that is given up to the difference between two clocks */
#define POLL_US     1000
#define CATCH_UP_US 2000000 /* to hear from the store of a later view */

const struct contact *rdmxi_server_of(const struct rdmx_cluster *cluster, uint32_t node)
{
    const struct machine *m = &cluster->machine;

    if (is_group(node) && node - RDMX_FIRST_GROUP >= group_count(m))
        return NULL;
    if (is_group(node))
        node = m->ledger.groups ? group_at(cluster, node)->nodes[0] : node - RDMX_FIRST_GROUP;
    return holder_of(m, RDMX_MEMORY, node);
}

/* Only a whole backup can replace the primary. On shm none does so without our word. */
static const struct contact *first_to_lapse(const struct machine *m, const struct group *group)
{
    const struct contact *first = NULL;

    for (uint32_t copy = 1; copy < group->whole && !m->opts.self.maps_memory; copy++) {
        const struct contact *backup = holder_of(m, RDMX_MEMORY, group->nodes[copy]);

        first = first && first->grant_ends <= backup->grant_ends ? first : backup;
    }
    return first;
}

static uint64_t lease_end_ns(const struct machine *m, const struct group *group)
{
    const struct contact *backup = first_to_lapse(m, group);

    if (!backup)
        return UINT64_MAX;
    return later_ns(0,
                    backup->grant_ends - min_u64(backup->grant_ends, m->patience_us / DRIFT_SHARE));
}

/* The loads pair with the store in rdmxi_change_begin(). */
static bool changes_have_ended(const struct rdmx_cluster *cluster)
{
    const struct section_mark *mark;

    SLIST_FOREACH(mark, &cluster->marks, entry) {
        uint32_t began = atomic_load(&mark->changing);

        if (began && began != cluster->groups_news)
            return false;
    }
    return true;
}

static bool is_bare(const struct machine *m, const struct group *group)
{
    for (uint32_t copy = 0; copy < group->whole; copy++)
        if (!state_is_gone(holder_of(m, RDMX_MEMORY, group->nodes[copy])->shown))
            return false;
    return true;
}

static void log_change(const struct group *group, uint32_t number)
{
    static const char *const phases[] = {"is shut", "is being patched", "is open", "is lost"};

    rdmxi_log(RDMX_LOG_INFO,
              "group %u %s in epoch %u: memory node %u is its primary, of %u whole %s", number,
              phases[group->phase], group->epoch, group->nodes[0], group->whole,
              group->whole == 1 ? "copy" : "copies");
}

uint64_t rdmxi_groups_tend(struct rdmx_cluster *cluster)
{
    struct machine *m = &cluster->machine;
    uint32_t version = groups_version(m);

    if (!m->ledger.groups)
        return RDMX_FOREVER;
    rdmxi_server_enter_epoch(cluster);
    for (uint32_t index = 0; index < group_count(m); index++) {
        const struct group *group = &m->ledger.groups[index];
        struct lease *lease = &cluster->leases[index];

        if (group->changed > cluster->leases_version)
            log_change(group, RDMX_FIRST_GROUP + index);
        /* In this order, so that whoever sees the lease of a new epoch sees that epoch too. */
        lease->epoch =
            group->phase == PHASE_OPEN && group->epoch > lease->spoiled ? group->epoch : 0;
        lease->ends_ns = lease_end_ns(m, group);
        lease->bare_us = !is_bare(m, group) ? 0 : lease->bare_us ? lease->bare_us : m->now;
        if (group->phase == PHASE_LOST)
            atomic_store(&cluster->node_is_gone[RDMX_FIRST_GROUP + index], true);
    }
    if (cluster->leases_version != version)
        cluster->groups_news++;
    cluster->leases_version = version;
    if (m->heeds == version)
        return RDMX_FOREVER;
    if (!changes_have_ended(cluster))
        return POLL_US;
    m->heeds = version;
    return 0;
}

/* There may be no keeper left to write that into the ledger. But ours may lag, for a while. */
int rdmxi_check_group(const struct rdmx_cluster *cluster, uint32_t node)
{
    const struct group *group = group_at(cluster, node);
    uint64_t bare_us = lease_of(cluster, node)->bare_us;

    if (!cluster->machine.orphaned && !(group && group->phase == PHASE_LOST) &&
        !(bare_us && rdmxi_now_us() - bare_us >= CATCH_UP_US))
        return 0;
    return fail(EHOSTDOWN, "group %u has lost every whole copy, and its memory is gone: %s", node,
                MEMBER_TEXT(rdmxi_server_of(cluster, node)));
}

static const struct contact *first_silent(const struct machine *m)
{
    for_each_contact(member, m)
        if (member->shown == RDMX_SILENT)
            return member;
    return NULL;
}

static int explain_wait(const struct rdmx_cluster *cluster, uint32_t node, bool is_open)
{
    const struct machine *m = &cluster->machine;
    const struct contact *silent = first_silent(m);

    if (is_open)
        return fail(
            ETIMEDOUT,
            "this process has no lease to read group %u, as a backup grants none: %s; to go on "
            "without it takes a failure timeout, and the job's key in %s at %s",
            node, MEMBER_TEXT(first_to_lapse(m, group_at(cluster, node))), cluster->store.kind,
            cluster->store.address);
    if (silent)
        return fail(ETIMEDOUT, "group %u is shut until its copies are equal again, and %s", node,
                    MEMBER_TEXT(silent));
    return fail(ETIMEDOUT,
                "group %u is shut until its copies are equal again; they must reach each other "
                "and %s at %s, and RDMX_LOG=warn on them says more",
                node, cluster->store.kind, cluster->store.address);
}

int rdmxi_group_await(struct rdmx_cluster *cluster, uint32_t node, uint64_t deadline_us)
{
    const struct lease *lease = lease_of(cluster, node);

    for (;;) {
        bool is_open = lease->epoch;
        int rc = rdmxi_check_reachable(cluster, node);

        if (rc < 0 || (is_open && rdmxi_now_ns() < lease->ends_ns))
            return rc;
        if (!rdmxi_sleep(cluster, deadline_us))
            return explain_wait(cluster, node, is_open);
    }
}

void rdmxi_group_spoil(struct rdmx_cluster *cluster, uint32_t node, uint32_t epoch)
{
    struct lease *lease = lease_of(cluster, node);

    if (epoch <= lease->spoiled || epoch != group_at(cluster, node)->epoch)
        return;
    lease->spoiled = epoch;
    lease->epoch = 0;
    cluster->groups_news++;
    rdmxi_call_and_forget(&cluster->machine, 0, MSG_SPOIL,
                          rdmxi_blob_of((node - RDMX_FIRST_GROUP) | (uint64_t)epoch << 16, 6));
    rdmxi_control_flush(cluster);
}
