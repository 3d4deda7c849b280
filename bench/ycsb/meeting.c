/* SPDX-License-Identifier: Apache-2.0 */
#include "meeting.h"

#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static bool all_alive(const struct rdmx_ycsb_job *job, unsigned role, uint32_t count)
{
    struct rdmx_member member;

    for (uint32_t rank = 0; rank < count; rank++) {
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
    } while (rc == -ETIMEDOUT && all_alive(job, RDMX_COMPUTE, job->compute_nodes) &&
             all_alive(job, RDMX_MEMORY, job->memory_nodes));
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

/* Paths, pinning and reports may differ from host to host. */
static bool is_local(const char *key)
{
    static const char *const prefixes[] = {
        "cpus",
        "exportfile",
        "report.",
        "label",
        "status",
        "trace.",
        "store",
        "memorynodes",
        "computenodes",
        "memorysize",
        "fieldlengthhistogram",
    };

    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
        if (strncmp(key, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    }
    return false;
}

static uint64_t hash_text(const char *text, uint64_t seed)
{
    return XXH3_64bits_withSeed(text, strlen(text), seed);
}

static uint64_t hash_properties(const struct properties *props)
{
    uint64_t hash = 0;

    for (size_t i = 0; i < props->count; i++) {
        const struct property *item = &props->items[i];

        if (item->used && !is_local(item->key))
            hash += hash_text(item->value, hash_text(item->key, 0));
    }
    return hash;
}

int meeting_compare(const struct plan *plan)
{
    static const char *const differences[] = {
        "properties differ from those",    "store differs from that",
        "load trace differs from that",    "run trace differs from that",
        "field lengths differ from those",
    };
    const struct record_settings *record = &plan->settings.record;
    uint64_t mine[ARRAY_SIZE(differences)] = {
        htole64(hash_properties(&plan->props)),
        htole64(hash_text(plan->store.ops.name, 0)),
        htole64(plan->traces[PHASE_LOAD].digest),
        htole64(plan->traces[PHASE_RUN].digest),
        htole64(XXH3_64bits_withSeed(record->weights, record->buckets * sizeof(record->weights[0]),
                                     record->block_bytes)),
    };
    uint64_t *first = gather(&plan->store.job, mine, sizeof(mine));
    int rc = first ? 0 : -EIO;

    for (size_t i = 0; i < ARRAY_SIZE(mine) && rc == 0; i++) {
        if (first[i] != mine[i])
            rc = fail(-EINVAL,
                      "its %s of compute node 0; give every node the same files and options",
                      differences[i]);
    }
    free(first);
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

int meeting_check(const struct rdmx_ycsb_job *job)
{
    struct rdmx_member member;

    while (rdmx_cluster_poll_event(job->cluster, &member) > 0) {
        bool memory = member.memory_rank >= 0;
        int32_t rank = memory ? member.memory_rank : member.compute_rank;

        if (member.state != RDMX_DEAD || (!memory && (uint32_t)rank >= job->compute_nodes))
            continue;
        failure_clear();
        return fail(-EHOSTDOWN, "%s node %d, process %u on %s, has died",
                    memory ? "memory" : "compute", rank, member.pid, member.host);
    }
    return 0;
}
