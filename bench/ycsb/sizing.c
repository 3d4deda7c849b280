/* SPDX-License-Identifier: Apache-2.0 */
#include "sizing.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "board.h"

#define MIB (1ULL << 20)

/* The least that a thread takes: under half of what the built-in stores do on shm. */
#define LOOKUP_NS         80.0
#define LOOKUP_BYTE_NS    0.1
#define INSERT_NS         250.0
#define INSERT_BYTE_NS    0.25
#define SCANNED_RECORD_NS 4.0
#define NETWORK_TRIP_NS   1500.0

/* The operations that @threads can do in a second. @device may be unknown. */
static double top_rate(const struct plan *plan, const struct rdmx_ctx_info *device,
                       uint64_t threads)
{
    const struct settings *s = &plan->settings;
    double bytes = (double)(s->record.fields * s->record.field.min);
    double inserts = s->transactions ? s->shares[OP_INSERT] : 1;
    double scans = s->transactions ? s->shares[OP_SCAN] : 0;
    uint64_t scan =
        s->scan.choice == LENGTH_UNIFORM ? (s->scan.min + s->scan.max) / 2 : s->scan.min;
    double ns = inserts * (INSERT_NS + bytes * INSERT_BYTE_NS) +
                (1 - inserts) * (LOOKUP_NS + bytes * LOOKUP_BYTE_NS) +
                scans * (double)(scan - 1) * (SCANNED_RECORD_NS + bytes * LOOKUP_BYTE_NS / 2);

    if (device && device->link != RDMX_LINK_LAYER_SHM)
        ns = fmax(ns, NETWORK_TRIP_NS / (double)s->depth);
    return NS_PER_S * (double)threads / ns;
}

/* The records that there will be if the last phase does no more than @rate operations a second. */
static uint64_t records_after(const struct plan *plan, double rate)
{
    const struct settings *s = &plan->settings;
    uint64_t loaded = plan_operations(plan, PHASE_LOAD);
    double operations = (double)plan_operations(plan, plan_last_phase(plan));
    double mean;

    if (s->run_trace)
        return loaded + plan->traces[PHASE_RUN].counts[OP_INSERT];
    if (s->target)
        rate = fmin(rate, (double)s->target);
    if (s->seconds > 0)
        operations = fmin(operations, rate * s->seconds + (rate > 0 ? (double)job_threads(s) : 0));
    if (s->warmup > 0)
        operations += rate * s->warmup;
    if (!s->transactions)
        return (uint64_t)fmax(operations, 1);
    mean = fmin(fmin(operations, 0x1p64) * s->shares[OP_INSERT], MAX_COUNT);
    return loaded + (uint64_t)(mean + 8 * sqrt(mean));
}

uint64_t sizing_records(const struct plan *plan)
{
    return records_after(plan, top_rate(plan, NULL, job_threads(&plan->settings)));
}

/* Each memory node's or group's share, with room for keys that spread unevenly and for unfinished
 * chunks. */
static int node_needs(struct plan *plan, uint64_t records, uint64_t *bytes)
{
    const struct rdmx_ycsb_job *job = &plan->store.job;
    int rc = store_expect(&plan->store, records);
    uint32_t shares = job->memory_nodes / (uint32_t)plan->settings.replicas;
    double share = (double)plan->store.needs.memory_bytes / shares;
    double spread = 0.01 + 8 / sqrt((double)job->records / shares + 1);
    uint64_t workers = job_threads(&plan->settings) + 1;
    /* The allocator rounds sizes up, and loses the end of each chunk. */
    double offcuts = 1.0 / 16 + fmin((double)job->record_bytes / CHUNK_BYTES, 1.0 / 4);

    *bytes = round_up((uint64_t)(share * (1 + spread + offcuts)) + workers * CHUNK_BYTES +
                          board_bytes(job) + 2 * MIB,
                      MIB);
    return rc;
}

/* Plan for as many records as fit in nodes of @limit bytes, from the sure ones up to @most. */
static int fit(struct plan *plan, uint64_t most, uint64_t limit, uint64_t *bytes)
{
    uint64_t least = records_after(plan, 0);

    for (uint64_t records = most; least < most; records = most - (most - least) / 2) {
        int rc = node_needs(plan, records, bytes);

        if (rc < 0)
            return rc;
        if (*bytes <= limit)
            least = records;
        else
            most = records - 1;
    }
    return node_needs(plan, least, bytes);
}

/* Within a container, what that allows. */
static uint64_t host_bytes(void)
{
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    FILE *file = fopen("/sys/fs/cgroup/memory.max", "re");
    char text[32];

    if (!file)
        return bytes;
    if (fgets(text, sizeof(text), file) && strtoull(text, NULL, 10))
        bytes = min_u64(bytes, strtoull(text, NULL, 10));
    fclose(file);
    return bytes;
}

int sizing_for_host(struct plan *plan, const struct rdmx_ctx_info *device, bool whole_job,
                    uint64_t *node_bytes)
{
    const struct settings *s = &plan->settings;
    uint64_t cores = whole_job ? (uint64_t)sysconf(_SC_NPROCESSORS_ONLN) : UINT64_MAX;
    uint64_t threads = min_u64(job_threads(s), cores);
    uint64_t nodes = whole_job ? s->memory_nodes : 1;
    uint64_t most = records_after(plan, top_rate(plan, device, threads));
    uint64_t host = host_bytes();
    uint64_t limit = host / nodes;
    uint64_t sure;
    int rc = node_needs(plan, records_after(plan, 0), &sure);

    if (rc == 0 && sure > limit)
        return fail(-ENOMEM,
                    "%" PRIu64 " records, with the likely inserts, need %llu MiB and this host has "
                    "%llu; ask for fewer or shorter records, or spread the job over hosts",
                    plan->store.job.records, sure / MIB * nodes, host / MIB);
    if (rc == 0)
        rc = node_needs(plan, most, node_bytes);
    /* What a count or a target asks for may fill the host. A guess leaves half of the rest. */
    if (rc == 0 && (most < records_after(plan, INFINITY) || *node_bytes > limit))
        rc = fit(plan, most, (sure + limit) / 2, node_bytes);
    return rc;
}

int sizing_for_job(struct plan *plan, const struct rdmx_ctx_info *device, uint64_t node_bytes)
{
    uint64_t most = records_after(plan, top_rate(plan, device, job_threads(&plan->settings)));

    return most == records_after(plan, 0) ? 0 : fit(plan, most, node_bytes, &(uint64_t){0});
}
