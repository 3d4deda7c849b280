/* SPDX-License-Identifier: Apache-2.0 */
#include "meeting.h"

#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BEGUN          "rdmx-ycsb/begun"
#define REJOIN_NS      (200 * NS_PER_MS)
#define REPORT_WAIT_NS (5 * NS_PER_S)

/* Returns 0, 1 if the job's run had begun without this node, or a negative errno. */
static int join_once(struct rdmx_ycsb_job *job, uint32_t replicas, struct rdmx_cluster_info *info)
{
    struct rdmx_cluster_opts opts = {
        .size = sizeof(opts),
        .memory_nodes = job->memory_nodes,
        .compute_nodes = job->compute_nodes,
        .replicas = replicas,
    };
    uint64_t version = 0;
    char value;
    int rc = rdmx_cluster_open(&opts, &job->cluster);

    if (rc == 0)
        rc = rdmx_cluster_join(job->cluster, RDMX_JOB_TIMEOUT);
    if (rc == 0)
        rc = rdmx_cluster_get(job->cluster, BEGUN, &value, 1, &version, RDMX_JOB_TIMEOUT);
    if (rc < 0)
        return fail_library(rc);
    rdmx_cluster_query(job->cluster, info);
    job->rank = (uint32_t)info->compute_rank;
    return version > 0 || job->rank >= job->compute_nodes;
}

/* A run is over, or soon will be, once one of its compute nodes has gone. */
static bool is_ending(const struct rdmx_ycsb_job *job, uint32_t own_id)
{
    struct rdmx_member member;

    for (uint32_t id = 1; id < own_id; id++) {
        if (rdmx_cluster_member(job->cluster, id, &member) == 0 &&
            (uint32_t)member.compute_rank < job->compute_nodes &&
            (member.state == RDMX_DEAD || member.state == RDMX_LEFT))
            return true;
    }
    return false;
}

int meeting_join(struct rdmx_ycsb_job *job, uint32_t replicas)
{
    struct rdmx_cluster_info info = {.size = sizeof(info)};
    uint64_t since_ns = 0;
    int rc;

    while ((rc = join_once(job, replicas, &info)) > 0) {
        if (!is_ending(job, info.id) ||
            (since_ns && (now_ns() - since_ns) / NS_PER_US > info.timeout_us))
            return fail(-EBUSY,
                        "the job \"%s\" already has its %u compute nodes; set RDMX_JOB to a name "
                        "of your own",
                        info.job, job->compute_nodes);
        if (!since_ns) {
            notice("the job \"%s\" is an earlier run's; waiting for memory nodes to start it anew",
                   info.job);
            since_ns = now_ns();
        }
        rdmx_cluster_close(job->cluster);
        job->cluster = NULL;
        sleep_ns(REJOIN_NS);
    }
    return rc;
}

int meeting_begin(const struct rdmx_ycsb_job *job)
{
    return job->rank != 0
               ? 0
               : fail_library(rdmx_cluster_swap(job->cluster, BEGUN, "", 1, 0, RDMX_JOB_TIMEOUT));
}

static bool all_alive(const struct rdmx_ycsb_job *job, unsigned role, struct node_range nodes)
{
    struct rdmx_member member;

    for (uint32_t rank = nodes.first; rank < nodes.end; rank++) {
        if (rdmx_cluster_node(job->cluster, role, rank, &member) < 0 || member.state != RDMX_ALIVE)
            return false;
    }
    return true;
}

/* Every node's @len bytes, for free(); NULL with the failure noted. */
static void *gather(const struct rdmx_ycsb_job *job, const void *mine, size_t len)
{
    void *all = allocate(job->compute_nodes, len);
    int rc;

    if (!all)
        return NULL;
    /* A slower node may be hours behind. It has deadlines of its own, and then comes here. */
    do {
        rc = rdmx_cluster_allgather(job->cluster, all, mine, len, RDMX_JOB_TIMEOUT);
    } while (rc == -ETIMEDOUT &&
             all_alive(job, RDMX_COMPUTE, (struct node_range){0, job->compute_nodes}) &&
             all_alive(job, RDMX_MEMORY, addressed_nodes(job->cluster)));
    if (fail_library(rc) == 0)
        return all;
    free(all);
    return NULL;
}

int meeting_agree(const struct rdmx_ycsb_job *job, int rc)
{
    char mine[FAILURE_BYTES] = "";
    char(*all)[FAILURE_BYTES];

    if (rc < 0)
        snprintf(mine, sizeof(mine), "%s", *failure() ? failure() : strerror(-rc));
    all = gather(job, mine, sizeof(mine));
    if (!all)
        return -EIO;
    rc = 0;
    for (uint32_t rank = 0; rank < job->compute_nodes && rc == 0; rank++) {
        if (!all[rank][0])
            continue;
        failure_clear();
        if (rank == 0)
            rc = fail(-ECANCELED, "%.*s", FAILURE_BYTES - 1, all[rank]);
        else
            rc = fail(-ECANCELED, "compute node %u: %.*s", rank, FAILURE_BYTES - 1, all[rank]);
    }
    free(all);
    return rc;
}

int meeting_match(const struct rdmx_ycsb_job *job, uint64_t digest, const char *difference)
{
    uint64_t mine = htole64(digest);
    uint64_t *all = gather(job, &mine, sizeof(mine));
    int rc = all ? 0 : -EIO;

    for (uint32_t rank = 1; rank < job->compute_nodes && rc == 0; rank++) {
        if (all[rank] != all[0])
            rc = fail(-ECANCELED,
                      "compute node %u: its %s of compute node 0; give every node the same files "
                      "and options",
                      rank, difference);
    }
    free(all);
    return rc;
}

int meeting_compare(const struct plan *plan)
{
    /* Paths, pinning and reports may differ from host to host. */
    static const char *const local[] = {
        "cpus",   "exportfile",  "report.*",     "label",    "status",     "trace.*",
        "store*", "memorynodes", "computenodes", "replicas", "memorysize", "fieldlengthhistogram",
        NULL,
    };
    const struct record_settings *record = &plan->settings.record;
    const char *store = plan->store.ops.name;
    const struct {
        uint64_t digest;
        const char *difference;
    } parts[] = {
        {properties_digest(&plan->props, local), "properties differ from those"},
        {hash_bytes(store, strlen(store), 0), "store differs from that"},
        {plan->traces[PHASE_LOAD].digest, "load trace differs from that"},
        {plan->traces[PHASE_RUN].digest, "run trace differs from that"},
        {hash_bytes(record->weights, record->buckets * sizeof(record->weights[0]),
                    record->block_bytes),
         "field lengths differ from those"},
    };
    int rc = 0;

    for (size_t i = 0; i < ARRAY_SIZE(parts) && rc == 0; i++)
        rc = meeting_match(&plan->store.job, parts[i].digest, parts[i].difference);
    return rc;
}

static int merge_packed(const struct rdmx_ycsb_job *job, struct results *results, size_t count)
{
    struct packed_word *mine = allocate(count, sizeof(*mine));
    struct results *part = allocate(1, sizeof(*part));
    struct packed_word *all = NULL;
    int rc;

    if (mine && part) {
        results_pack(results, mine);
        all = gather(job, mine, count * sizeof(*mine));
    }
    rc = all ? 0 : -EIO;
    for (uint32_t rank = 0; rank < job->compute_nodes && rc == 0; rank++) {
        if (rank != job->rank && (rc = results_unpack(all + rank * count, count, part)) == 0)
            results_merge(results, part);
    }
    free(all);
    free(part);
    free(mine);
    return rc;
}

int meeting_merge(const struct rdmx_ycsb_job *job, struct results *results)
{
    uint64_t count = htole64(results_pack(results, NULL));
    uint64_t *counts = gather(job, &count, sizeof(count));

    if (!counts)
        return -EIO;
    count = 1;
    for (uint32_t rank = 0; rank < job->compute_nodes; rank++)
        count = max_u64(count, le64toh(counts[rank]));
    free(counts);
    return merge_packed(job, results, count);
}

int meeting_merge_platform(const struct rdmx_ycsb_job *job, struct platform *platform)
{
    struct platform *all = gather(job, platform, sizeof(*platform));

    if (!all)
        return -EIO;
    for (uint32_t rank = 0; rank < job->compute_nodes; rank++)
        platform_merge(platform, &all[rank]);
    free(all);
    return 0;
}

bool meeting_is_first_left(const struct rdmx_ycsb_job *job)
{
    uint64_t deadline_ns = now_ns() + REPORT_WAIT_NS;
    struct rdmx_member member;

    for (uint32_t rank = 0; rank < job->rank;) {
        if (rdmx_cluster_node(job->cluster, RDMX_COMPUTE, rank, &member) < 0 ||
            member.state == RDMX_LEFT || now_ns() > deadline_ns)
            return false;
        if (member.state == RDMX_ALIVE)
            sleep_ns(10 * NS_PER_MS);
        else
            rank++;
    }
    return true;
}
