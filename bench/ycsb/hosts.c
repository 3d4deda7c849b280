/* SPDX-License-Identifier: Apache-2.0 */
#include "hosts.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "meeting.h"
#include "random.h"

static uint64_t digest_of(const struct grid *grid)
{
    uint64_t digest = grid->compute_nodes;

    for (const struct run *run = grid->runs; run < grid->runs + grid->run_count; run++)
        digest = mix(digest + run->point * 2 + run->loads);
    return digest;
}

int hosts_open(struct hosts *hosts, const struct grid *grid)
{
    uint32_t count = grid->compute_nodes + grid->memory_nodes;
    struct rdmx_cluster_info info = {.size = sizeof(info)};
    struct rdmx_ycsb_job *job = &hosts->job;
    struct rdmx_cluster_opts opts = {
        .size = sizeof(opts),
        .memory_bytes = 16 * RDMX_HOST_START,
        .roles = RDMX_COMPUTE | RDMX_MEMORY,
        .flags = RDMX_CLUSTER_NO_ON_CHIP,
        .memory_nodes = count,
        .compute_nodes = count,
        .replicas = 1,
    };
    int rc;

    if (!grid->joins)
        return 0;
    notice("this sweep needs the same command on %u hosts: %u to compute and %u to serve memory",
           count, grid->compute_nodes, grid->memory_nodes);
    rc = rdmx_cluster_open(&opts, &job->cluster);
    if (rc == 0)
        rc = rdmx_cluster_join(job->cluster, RDMX_JOB_TIMEOUT);
    if (rc < 0)
        return fail_library(rc);
    rdmx_cluster_query(job->cluster, &info);
    if ((uint32_t)info.compute_rank >= count)
        return fail(-EBUSY, "the sweep \"%s\" has its %u hosts; set RDMX_JOB to a name of your own",
                    info.job, count);
    snprintf(hosts->name, sizeof(hosts->name), "%s", info.job);
    job->rank = (uint32_t)info.compute_rank;
    job->memory_nodes = job->compute_nodes = count;
    hosts->computing = grid->compute_nodes;
    return meeting_match(job, digest_of(grid), "sweep differs from that");
}

void hosts_close(struct hosts *hosts)
{
    /* Any host may be the one that passes the last meeting's outcome on. */
    if (hosts->computing)
        rdmx_cluster_serve(hosts->job.cluster, 5 * US_PER_S);
    rdmx_cluster_close(hosts->job.cluster);
}

int hosts_agree(const struct hosts *hosts, int rc)
{
    return hosts->computing ? meeting_agree(&hosts->job, rc) : rc;
}

struct post hosts_post(const struct hosts *hosts, const struct settings *s)
{
    struct post post = {
        .part = hosts->job.rank < hosts->computing ? COMPUTE_NODE : MEMORY_NODE,
        .memory_nodes = (uint32_t)s->memory_nodes,
        .compute_nodes = (uint32_t)s->compute_nodes,
        .replicas = (uint32_t)s->replicas,
    };

    if (!hosts->computing)
        return (struct post){.part = WHOLE_JOB};
    post.rank = hosts->job.rank - (post.part == MEMORY_NODE ? hosts->computing : 0);
    post.idle = post.rank >= (post.part == MEMORY_NODE ? post.memory_nodes : post.compute_nodes);
    return post;
}

static bool export(const char *variable, const char *start, size_t number)
{
    char value[2 * RDMX_MAX_NAME_BYTES];

    snprintf(value, sizeof(value), "%s%s%zu", start, *start ? "/" : "", number);
    return setenv(variable, value, 1) == 0;
}

int hosts_export(const struct hosts *hosts, struct post post, size_t run)
{
    if (!hosts->computing ||
        (export("RDMX_JOB", hosts->name, run + 1) && export("RDMX_RANK", "", post.rank) &&
         export("RDMX_MEMORY_NODES", "", post.memory_nodes) &&
         export("RDMX_COMPUTE_NODES", "", post.compute_nodes) &&
         export("RDMX_REPLICAS", "", post.replicas)))
        return 0;
    return fail(-ENOMEM, "cannot set the job's variables: %s", strerror(errno));
}
