/* SPDX-License-Identifier: Apache-2.0 */
#include "events.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static void add(struct events *events, const char *role, int32_t rank, const char *what)
{
    struct event *event = &events->list[events->count];
    unsigned times = 1;
    size_t len;

    if (events->count == ARRAY_SIZE(events->list))
        return;
    event->at_ns = now_ns();
    snprintf(event->text, sizeof(event->text), "%s node %d%s", role, rank, what);
    len = strlen(event->text);
    for (size_t i = 0; i < events->count; i++)
        times += strncmp(events->list[i].text, event->text, len) == 0;
    if (times > 1)
        snprintf(event->text + len, sizeof(event->text) - len, " #%u", times);
    events->count++;
}

static int check_nodes(struct events *events, const struct rdmx_ycsb_job *job)
{
    bool replicated = job_info(job->cluster).groups;
    struct rdmx_member member;

    while (rdmx_cluster_poll_event(job->cluster, &member) > 0) {
        bool memory = member.memory_rank >= 0;
        int32_t rank = memory ? member.memory_rank : member.compute_rank;
        bool late = (uint32_t)rank >= (memory ? job->memory_nodes : job->compute_nodes);
        const char *role = memory ? "memory" : "compute";

        if (member.state == RDMX_DEAD || (late && member.state == RDMX_ALIVE))
            add(events, role, rank, member.state == RDMX_DEAD ? " died" : " joined");
        /* A node that came late holds nothing of the run's, unless that has other copies. */
        if (member.state != RDMX_DEAD || late || (memory && replicated))
            continue;
        failure_clear();
        return fail(-EHOSTDOWN, "%s node %d, process %u on %s, has died", role, rank, member.pid,
                    member.host);
    }
    return 0;
}

/* Returns how many there are. */
static size_t list_members(struct events *events, const struct rdmx_ycsb_job *job)
{
    int count = rdmx_cluster_members(job->cluster, ARRAY_SIZE(events->members), events->members);

    return count < 0 ? 0 : min_u64((uint64_t)count, ARRAY_SIZE(events->members));
}

static void count_copies(struct events *events, size_t members)
{
    events->repairing = false;
    memset(events->copies, 0, events->groups);
    for (const struct rdmx_member *node = events->members; node < events->members + members;
         node++) {
        if (node->memory_rank >= 0)
            events->held[node->memory_rank] = (uint8_t)node->copy;
        if (node->copy >= RDMX_BACKUP)
            events->copies[node->group - RDMX_FIRST_GROUP]++;
        events->repairing |= node->copy == RDMX_FILLING;
    }
}

void events_begin(struct events *events, const struct rdmx_ycsb_job *job)
{
    events->groups = job_info(job->cluster).groups;
    if (events->groups)
        count_copies(events, list_members(events, job));
}

/* A failover ends when the group answers again, which may be a lease after it has a new primary. */
static bool answers(struct rdmx_worker *worker, uint32_t group)
{
    struct rdmx_gaddr start = rdmx_gaddr_make(group, RDMX_HOST, RDMX_HOST_START);

    return !worker || rdmx_worker_read(worker, &(char){0}, start, 1, 0, RDMX_WAIT) == 0;
}

static void add_failover(struct events *events, const struct rdmx_member *node,
                         struct rdmx_worker *worker)
{
    if (node->copy == RDMX_PRIMARY && events->held[node->memory_rank] != RDMX_PRIMARY &&
        answers(worker, node->group))
        add(events, "memory", node->memory_rank, " took over");
}

static void add_repair(struct events *events, const struct rdmx_member *node)
{
    unsigned was = node->memory_rank >= 0 ? events->held[node->memory_rank] : RDMX_NO_COPY;

    if (node->copy < was)
        add(events, "memory", node->memory_rank, " lost its copy");
    if (node->copy != was && (was == RDMX_NO_COPY || node->copy == RDMX_FILLING))
        add(events, "memory", node->memory_rank, " began a repair");
    if (node->copy >= RDMX_BACKUP && was < RDMX_BACKUP)
        add(events, "memory", node->memory_rank, " ended a repair");
}

static int check_groups(const struct events *events, const struct rdmx_ycsb_job *job)
{
    struct rdmx_member last;

    for (uint32_t group = 0; group < events->groups; group++) {
        if (events->copies[group] ||
            rdmx_cluster_node(job->cluster, RDMX_MEMORY, RDMX_FIRST_GROUP + group, &last) < 0 ||
            last.state < RDMX_DEAD)
            continue;
        failure_clear();
        return fail(-EHOSTDOWN,
                    "group %u has no copy left: memory node %d, process %u on %s, has %s", group,
                    last.memory_rank, last.pid, last.host,
                    last.state == RDMX_DEAD ? "died" : "left");
    }
    return 0;
}

int events_check(struct events *events, const struct rdmx_ycsb_job *job, struct rdmx_worker *worker)
{
    /* The list is taken first, so that a death is noted before what it causes. */
    size_t members = events->groups ? list_members(events, job) : 0;
    int rc = check_nodes(events, job);

    for (size_t i = 0; i < members; i++)
        add_failover(events, &events->members[i], worker);
    for (size_t i = 0; i < members; i++)
        add_repair(events, &events->members[i]);
    count_copies(events, members);
    return rc < 0 ? rc : check_groups(events, job);
}

int events_await_repair(struct events *events, const struct rdmx_ycsb_job *job,
                        struct rdmx_worker *worker)
{
    uint64_t since_ns = now_ns();
    int rc;

    while ((rc = events_check(events, job, worker)) == 0 && events->repairing) {
        if ((now_ns() - since_ns) / NS_PER_US > job_info(job->cluster).timeout_us) {
            warn("a repair is still under way; RDMX_TIMEOUT sets how long to wait for one");
            break;
        }
        sleep_ns(EVENTS_EVERY_NS);
    }
    return rc;
}
