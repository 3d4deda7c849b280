/* A cluster's options: from the caller, else from the environment, else the defaults. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "control/cluster.h"
#include "util/launchers.h"
#include "util/opts.h"

#define DEFAULT_MEMORY_BYTES (UINT64_C(256) << 20)
#define DEFAULT_TIMEOUT_US   60000000
#define MAX_SECONDS          1000000000
#define MAX_SLURM_STEP       0xfffffff0 /* those above stand for scripts and shells */

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Returns where the digits end, or the digit that took the number past @max. */
static const char *read_digits(const char *text, uint64_t max, uint64_t *out)
{
    for (*out = 0; is_digit(*text) && *out * 10 + (uint64_t)(*text - '0') <= max; text++)
        *out = *out * 10 + (uint64_t)(*text - '0');
    return text;
}

/* Returns 1, or 0 if the variable is not set. */
static int number_variable(const char *name, uint32_t min, uint32_t max, uint32_t *out)
{
    const char *text = variable(name);
    uint64_t value;

    if (!text)
        return 0;
    if (*read_digits(text, max, &value) || value < min)
        return fail(EINVAL, "%s is \"%.40s\"; it must be a whole number from %u to %u", name, text,
                    min, max);
    *out = (uint32_t)value;
    return 1;
}

/* Read by hand, since strtod() would want the locale's decimal mark. */
static int seconds_variable(const char *name, uint64_t default_us, uint64_t *out_us)
{
    const char *text = variable(name);
    uint64_t seconds;

    *out_us = default_us;
    if (!text)
        return 0;
    if (strcmp(text, "never") == 0) {
        *out_us = UINT64_MAX;
        return 0;
    }

    const char *at = read_digits(text, MAX_SECONDS, &seconds);

    *out_us = seconds * 1000000;
    if (*at == '.' && is_digit(at[1]))
        for (uint64_t unit = 100000; is_digit(*++at); unit /= 10)
            *out_us += unit * (uint64_t)(*at - '0');
    if (*at)
        return fail(EINVAL, "%s is \"%.40s\"; it must be seconds, such as 30 or 0.5, or never",
                    name, text);
    return 0;
}

static int resolve_timeouts(struct rdmx_cluster_opts *opts)
{
    int rc = 0;

    if (!opts->timeout_us)
        rc = seconds_variable("RDMX_TIMEOUT", DEFAULT_TIMEOUT_US, &opts->timeout_us);
    if (rc == 0 && !opts->timeout_us)
        return fail(EINVAL, "RDMX_TIMEOUT is zero; give the nodes some seconds to meet");
    if (rc == 0 && !opts->failure_timeout_us)
        rc = seconds_variable("RDMX_FAILURE_TIMEOUT", DEFAULT_FAILURE_TIMEOUT_US,
                              &opts->failure_timeout_us);
    if (rc == 0 && !opts->failure_timeout_us)
        return fail(EINVAL, "RDMX_FAILURE_TIMEOUT is zero; give it some seconds, or never");
    return rc;
}

static int resolve_count(uint32_t *count, const char *name)
{
    if (*count > RDMX_MAX_NODES)
        return fail(EINVAL, "a job has at most %d nodes of each role, not %u", RDMX_MAX_NODES,
                    *count);
    if (*count)
        return 0;
    *count = 1;
    return number_variable(name, 1, RDMX_MAX_NODES, count);
}

static int resolve_replicas(struct rdmx_cluster_opts *opts)
{
    int rc = 0;

    if (opts->replicas > RDMX_MAX_REPLICAS)
        return fail(EINVAL, "a job has at most %d replicas, not %u", RDMX_MAX_REPLICAS,
                    opts->replicas);
    if (!opts->replicas) {
        opts->replicas = 1;
        rc = number_variable("RDMX_REPLICAS", 1, RDMX_MAX_REPLICAS, &opts->replicas);
    }
    if (rc >= 0 && opts->replicas > opts->memory_nodes)
        return fail(EINVAL,
                    "%u replicas take as many memory nodes, and the job starts with %u; raise "
                    "RDMX_MEMORY_NODES, or lower RDMX_REPLICAS",
                    opts->replicas, opts->memory_nodes);
    return rc;
}

static int resolve_transport(struct rdmx_cluster_opts *opts)
{
    const char *text = variable("RDMX_TRANSPORT");

    if (opts->transport > RDMX_TRANSPORT_DC)
        return fail(EINVAL, "transport %u is neither RDMX_TRANSPORT_RC nor RDMX_TRANSPORT_DC",
                    opts->transport);
    if (opts->transport)
        return 0;
    if (!text || strcasecmp(text, "rc") == 0)
        opts->transport = RDMX_TRANSPORT_RC;
    else if (strcasecmp(text, "dc") == 0)
        opts->transport = RDMX_TRANSPORT_DC;
    else
        return fail(EINVAL, "RDMX_TRANSPORT is \"%.40s\"; it must be rc or dc", text);
    return 0;
}

/*
 * Slurm gives rank 0 to a batch script and to the shell of salloc or srun --pty, and all that they
 * start by hand inherits it.
 */
static bool is_slurm_task(void)
{
    const char *step = variable("SLURM_STEP_ID"), *tasks = variable("SLURM_STEP_NUM_TASKS");
    uint64_t id;

    if (variable("SLURM_PTY_PORT") && tasks && strcmp(tasks, "1") == 0)
        return false;
    return step && !*read_digits(step, MAX_SLURM_STEP, &id);
}

/* Returns 1, or 0 if no launcher started us. */
static int launcher_rank(uint32_t *rank, const char **source)
{
    static const char *const names[] = {LAUNCHER_RANK_VARIABLES};
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(names); i++) {
        if (strcmp(names[i], "SLURM_PROCID") != 0 || is_slurm_task())
            rc = number_variable(names[i], 0, INT32_MAX, rank);
        *source = rc ? names[i] : NULL;
    }
    return rc;
}

int rdmxi_blame_rank(const struct rdmx_cluster *cluster, int rc)
{
    if (!cluster->rank_source)
        return rc;
    return fail(-rc,
                "%s; this process took its rank from %s=%u, so unset that to get one by arrival, "
                "or give each process its own RDMX_RANK",
                rdmx_last_error(), cluster->rank_source, cluster->opts.rank);
}

static int resolve_ranks(struct rdmx_cluster *cluster)
{
    struct rdmx_cluster_opts *opts = &cluster->opts;
    struct rdmx_member *self = &cluster->self.member;
    uint32_t late = 0;
    int rc = number_variable("RDMX_LATE", 0, 1, &late);
    int32_t memory = late ? RANK_LATE : RANK_ANY, compute = memory;

    if (rc < 0)
        return rc;
    rc = 1;
    if (!(opts->flags & RDMX_CLUSTER_RANK)) {
        cluster->rank_source = "RDMX_RANK";
        rc = number_variable(cluster->rank_source, 0, RDMX_MAX_NODES - 1, &opts->rank);
    }
    if (rc > 0) {
        uint32_t limit = opts->roles & RDMX_MEMORY ? opts->memory_nodes : RDMX_MAX_NODES;

        if (opts->rank >= limit)
            return rdmxi_blame_rank(
                cluster, fail(EINVAL, "rank %u is out of range: this role's ranks are below %u",
                              opts->rank, limit));
        memory = compute = (int32_t)opts->rank;
    } else if (rc == 0 && (rc = launcher_rank(&opts->rank, &cluster->rank_source)) > 0) {
        /* A launcher numbers both roles in one sequence, in which each role is a block. */
        memory = (int32_t)(opts->rank % opts->memory_nodes);
        compute = (int32_t)(opts->rank % opts->compute_nodes);
    }
    self->memory_rank = opts->roles & RDMX_MEMORY ? memory : RANK_NONE;
    self->compute_rank = opts->roles & RDMX_COMPUTE ? compute : RANK_NONE;
    return rc;
}

/* The name becomes a memcached key, where a space or a line end would start something else. */
static int resolve_job(struct rdmx_cluster *cluster)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                  "0123456789-_.:/@+";
    const char *job = cluster->opts.job ? cluster->opts.job : variable("RDMX_JOB");

    if (!job)
        job = "default";

    size_t len = strnlen(job, RDMX_MAX_NAME_BYTES + 1);

    rdmxi_printable(cluster->job, sizeof(cluster->job), job, len);
    if (len == 0 || len > RDMX_MAX_NAME_BYTES || strspn(job, allowed) != len)
        return fail(EINVAL, "\"%s\" cannot name a job: use 1 to %d letters, digits and -_.:/@+",
                    cluster->job, RDMX_MAX_NAME_BYTES);
    cluster->opts.job = cluster->job;
    return 0;
}

/* A store that the program names wins over both variables, and RDMX_ETCD over RDMX_MEMCACHED. */
static int resolve_store(struct rdmx_cluster *cluster)
{
    struct rdmx_cluster_opts *opts = &cluster->opts;
    struct job_store *store = &cluster->store;
    const char *memcached = opts->memcached, *etcd = opts->etcd;

    if (memcached && etcd)
        return fail(EINVAL, "a job meets in one store; set only one of memcached and etcd");
    if (!memcached && !etcd) {
        memcached = variable("RDMX_MEMCACHED");
        etcd = variable("RDMX_ETCD");
    }
    if (!memcached && !etcd)
        return fail(EINVAL, "no memcached is named to introduce the job's nodes; set "
                            "RDMX_MEMCACHED to its host:port, or RDMX_ETCD to an etcd's, or run "
                            "under `rdmx launch`");
    opts->memcached = opts->etcd = NULL; /* the caller's strings need not last */
    snprintf(store->key, sizeof(store->key), "rdmx:%s", cluster->job);
    return etcd ? rdmxi_store_in_etcd(store, etcd) : rdmxi_store_in_memcached(store, memcached);
}

static int resolve_memory(struct rdmx_cluster_opts *opts)
{
    if (!(opts->roles & RDMX_MEMORY)) {
        if (opts->memory || opts->memory_bytes || opts->on_chip_bytes)
            return fail(EINVAL, "only a memory node serves memory; add RDMX_MEMORY to roles");
        return 0;
    }
    if (!opts->memory && !opts->memory_bytes)
        opts->memory_bytes = DEFAULT_MEMORY_BYTES;
    if (opts->memory_bytes <= RDMX_HOST_START || opts->memory_bytes >> RDMX_OFFSET_BITS)
        return fail(EINVAL, "a memory node cannot serve %s: only over 4 KiB and under 128 TiB",
                    SIZE_TEXT(opts->memory_bytes));
    if ((uintptr_t)opts->memory % 8)
        return fail(EINVAL, "a memory node's memory must be aligned to 8 bytes, for atomics");
    if (opts->on_chip_bytes && (opts->flags & RDMX_CLUSTER_NO_ON_CHIP))
        return fail(EINVAL, "on_chip_bytes and RDMX_CLUSTER_NO_ON_CHIP contradict each other");
    return 0;
}

int rdmxi_cluster_settings(struct rdmx_cluster *cluster, const struct rdmx_cluster_opts *given)
{
    struct rdmx_cluster_opts *opts = &cluster->opts;
    int rc = rdmxi_opts_read(opts, sizeof(*opts), given, "rdmx_cluster_open");

    if (rc < 0)
        return rc;
    if (opts->roles & ~(unsigned)(RDMX_COMPUTE | RDMX_MEMORY) ||
        opts->flags &
            ~(unsigned)(RDMX_CLUSTER_RANK | RDMX_CLUSTER_NO_ON_CHIP | RDMX_CLUSTER_NO_ATOMICS))
        return fail(EINVAL, "rdmx_cluster_open: unknown roles or flags");
    if (opts->reserved)
        return fail(EINVAL, "rdmx_cluster_open: a reserved field is set");
    if (!opts->roles)
        opts->roles = RDMX_COMPUTE;
    if (!opts->ports)
        opts->ports = variable("RDMX_PORTS");

    uint32_t no_atomics = 0;

    rc = number_variable("RDMX_NO_ATOMICS", 0, 1, &no_atomics);
    if (rc < 0)
        return rc;
    opts->flags |= no_atomics ? RDMX_CLUSTER_NO_ATOMICS : 0;

    rc = resolve_job(cluster);
    if (rc >= 0)
        rc = resolve_store(cluster);
    if (rc >= 0)
        rc = resolve_timeouts(opts);
    if (rc >= 0)
        rc = resolve_count(&opts->memory_nodes, "RDMX_MEMORY_NODES");
    if (rc >= 0)
        rc = resolve_count(&opts->compute_nodes, "RDMX_COMPUTE_NODES");
    if (rc >= 0)
        rc = resolve_replicas(opts);
    if (rc >= 0)
        rc = resolve_ranks(cluster);
    if (rc >= 0)
        rc = resolve_transport(opts);
    return rc < 0 ? rc : resolve_memory(opts);
}
