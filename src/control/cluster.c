/* Opening and closing a cluster, and the memory that it holds. */
#include "control/cluster.h"
#include "core/hold.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "control/spaces.h"
#include "util/log.h"
#include "util/opts.h"

#define DEFAULT_ON_CHIP_BYTES (UINT64_C(128) << 10)
#define MIN_ON_CHIP_BYTES     1024

/* Others may hold part of the device's memory, and only trying tells how much. */
static int open_on_chip(struct rdmx_cluster *cluster)
{
    struct rdmx_ctx *ctx = cluster->opts.ctx;
    struct rdmx_mr **mr = &cluster->spaces[RDMX_ON_CHIP];

    if (cluster->opts.on_chip_bytes)
        return rdmx_mr_alloc_on_chip(ctx, cluster->opts.on_chip_bytes, RDMX_REMOTE_ALL, mr);
    if (cluster->opts.flags & RDMX_CLUSTER_NO_ON_CHIP || cluster->device.on_chip == RDMX_ABSENT)
        return 0;
    for (uint64_t len = DEFAULT_ON_CHIP_BYTES; len >= MIN_ON_CHIP_BYTES; len /= 2) {
        int rc = rdmx_mr_alloc_on_chip(ctx, len, RDMX_REMOTE_ALL, mr);

        if (rc != -ENOSPC)
            return rc;
        /* With less than the others it could not stand in for them. */
        if (groups_of(cluster) && rdmxi_ctx_may_emulate(ctx)) {
            cluster->device.on_chip = RDMX_EMULATED;
            return rdmx_mr_alloc(ctx, len, RDMX_REMOTE_ALL, mr);
        }
    }
    rdmxi_log(RDMX_LOG_WARN, "serving no on-chip memory: %s", rdmx_last_error());
    return 0;
}

static struct space_header *header_of(struct rdmx_cluster *cluster, unsigned space)
{
    return (struct space_header *)rdmx_mr_local(cluster->spaces[RDMX_HOST], 0).addr + space;
}

static size_t journals_bytes(const struct rdmx_cluster_opts *opts)
{
    if (opts->replicas == 1)
        return 0;
    return sizeof(struct journals) + most_journals(opts) * sizeof(struct journal);
}

static int open_allocator_tables(struct rdmx_cluster *cluster)
{
    const struct rdmx_member *self = &cluster->self.member;
    uint64_t len = journals_offset(self) + journals_bytes(&cluster->opts);
    int rc = rdmx_mr_alloc(cluster->opts.ctx, len, RDMX_REMOTE_ALL, &cluster->tables);

    if (rc < 0)
        return fail(-rc, "a memory node needs %s more for the allocator's tables: %s",
                    SIZE_TEXT(len), rdmx_last_error());
    rc = rdmx_mr_pack(cluster->tables, &cluster->self.regions[REGION_TABLES]);
    memset(header_of(cluster, RDMX_HOST), 0, RDMX_HOST_START);
    for (unsigned space = 0; space < SPACES; space++)
        *header_of(cluster, space) =
            (struct space_header){space_start(space), cluster->self.regions[REGION_TABLES]};
    return rc;
}

static int open_copy(struct rdmx_cluster *cluster)
{
    const struct rdmx_cluster_opts *opts = &cluster->opts;

    cluster->journals = rdmx_mr_local(cluster->tables, journals_offset(&cluster->self.member)).addr;
    cluster->journal_is_taken = calloc(most_journals(opts), sizeof(bool));
    return cluster->journal_is_taken ? 0 : fail_memory();
}

static int open_spaces(struct rdmx_cluster *cluster)
{
    const struct rdmx_cluster_opts *opts = &cluster->opts;
    struct rdmx_mr **host = &cluster->spaces[RDMX_HOST];
    struct peer *self = &cluster->self;
    int rc = opts->memory ? rdmx_mr_register(opts->ctx, opts->memory, opts->memory_bytes,
                                             RDMX_REMOTE_ALL, host)
                          : rdmx_mr_alloc(opts->ctx, opts->memory_bytes, RDMX_REMOTE_ALL, host);

    if (rc == 0)
        rc = open_on_chip(cluster);
    for (unsigned space = 0; rc == 0 && space < SPACES; space++)
        if (cluster->spaces[space])
            rc = rdmx_mr_pack(cluster->spaces[space], &self->regions[space]);
    if (rc < 0)
        return rc;

    self->member.memory_bytes = opts->memory_bytes;
    self->member.on_chip = cluster->device.on_chip;
    self->member.masked_atomics = cluster->device.masked_atomics;
    if (cluster->spaces[RDMX_ON_CHIP])
        self->member.on_chip_bytes = rdmx_mr_len(cluster->spaces[RDMX_ON_CHIP]);
    rc = open_allocator_tables(cluster);
    if (rc == 0 && opts->replicas > 1)
        rc = open_copy(cluster);
    return rc < 0 ? rc : rdmx_cluster_add_mr(cluster, *host);
}

static int open_device(struct rdmx_cluster *cluster)
{
    struct rdmx_cluster_opts *opts = &cluster->opts;
    int rc =
        opts->ctx ? 0 : rdmxi_ctx_open_toward(NULL, cluster->store.address, &cluster->held_ctx);

    if (rc < 0)
        return rc;
    if (opts->ctx)
        cluster->held_ctx = rdmxi_ctx_hold(opts->ctx);
    opts->ctx = cluster->held_ctx;
    cluster->device.size = sizeof(cluster->device);
    rc = rdmx_ctx_query(opts->ctx, &cluster->device);
    cluster->self.maps_memory = cluster->device.link == RDMX_LINK_LAYER_SHM;
    return rc < 0 ? rc : rdmxi_ports_open(cluster);
}

static int open_tables(struct rdmx_cluster *cluster)
{
    struct rdmx_member *self = &cluster->self.member;
    char host[sizeof(self->host) + 1] = "";

    gethostname(host, sizeof(host) - 1);
    rdmxi_printable(self->host, sizeof(self->host), host, sizeof(host));
    self->pid = (uint32_t)getpid();
    self->state = RDMX_ALIVE;
    atomic_init(&cluster->node_count, cluster->opts.memory_nodes);
    cluster->leases = calloc(groups_of(cluster) + 1, sizeof(*cluster->leases));
    if (!cluster->leases)
        return fail_memory();

    cluster->events.fd = fd_open(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (cluster->events.fd < 0)
        return fail(errno, "cannot make the cluster's event descriptor: %s%s", strerror(errno),
                    cure_for(errno));
    return 0;
}

static void destroy(struct rdmx_cluster *cluster)
{
    rdmxi_respondents_close(cluster);
    rdmxi_control_stop(cluster);
    rdmxi_call_end(&cluster->machine, &cluster->collective.call);
    rdmxi_call_end(&cluster->machine, &cluster->meeting.call);

    rdmx_srq_close(cluster->served_srq);
    rdmx_cq_close(cluster->served_cq);
    rdmxi_ports_close(cluster);
    for (unsigned space = 0; space < SPACES; space++)
        rdmx_mr_close(cluster->spaces[space]);
    rdmx_mr_close(cluster->tables);
    rdmx_ctx_close(cluster->held_ctx);

    rdmxi_fd_close(cluster->events.fd);
    pthread_cond_destroy(&cluster->changed);
    pthread_mutex_destroy(&cluster->lock);
    pthread_mutex_destroy(&cluster->ports_lock);
    free(cluster->journal_is_taken);
    free(cluster->leases);
    free(cluster);
}

int rdmx_cluster_open(const struct rdmx_cluster_opts *opts, struct rdmx_cluster **out)
{
    if (!out)
        return fail_null();

    struct rdmx_cluster *cluster = calloc(1, sizeof(*cluster));

    if (!cluster)
        return fail_memory();
    cluster->refs = 1;
    cluster->fork_depth = rdmxi_fork_depth();
    cluster->epoll_fd = cluster->wake_fd = cluster->listen_fd = cluster->pulse_fd = -1;
    cluster->events.fd = -1;
    atomic_init(&cluster->epoch, 1);
    atomic_init(&cluster->groups_news, 1);
    pthread_mutex_init(&cluster->lock, NULL);
    pthread_mutex_init(&cluster->ports_lock, NULL);
    rdmxi_cond_init(&cluster->changed);

    int rc = rdmxi_cluster_settings(cluster, opts);

    if (rc == 0)
        rc = open_tables(cluster);
    if (rc == 0)
        rc = open_device(cluster);
    if (rc == 0 && cluster->opts.roles & RDMX_MEMORY)
        rc = open_spaces(cluster);
    if (rc < 0) {
        destroy(cluster);
        return rc;
    }
    *out = cluster;
    return 0;
}

void rdmx_cluster_close(struct rdmx_cluster *cluster)
{
    if (!cluster || cluster_is_inherited(cluster))
        return;
    cluster_lock(cluster);
    if (cluster_unlock(cluster, --cluster->refs == 0))
        destroy(cluster);
}

int rdmxi_cluster_enter(struct rdmx_cluster *cluster)
{
    if (!cluster)
        return fail(EINVAL, "the cluster is NULL");
    if (cluster_is_inherited(cluster))
        return fail_inherited("cluster");
    cluster_lock(cluster);
    return 0;
}

int rdmxi_job_enter(struct rdmx_cluster *cluster)
{
    int rc = rdmxi_cluster_enter(cluster);

    if (rc < 0 || cluster->machine.ledger.started)
        return rc;
    return cluster_unlock(
        cluster,
        fail(ENOTCONN, "job \"%s\" has not started; call rdmx_cluster_join() first", cluster->job));
}

int rdmxi_check_extent(unsigned space, uint64_t len, uint64_t *align)
{
    if (space >= SPACES)
        return fail(EINVAL, "space %u is neither RDMX_HOST nor RDMX_ON_CHIP", space);
    if (len == 0)
        return fail(EINVAL, "a range of zero bytes has no address");
    if (*align & (*align - 1) || *align >> RDMX_OFFSET_BITS)
        return fail(EINVAL, "the alignment %" PRIu64 " is not a power of two below 2^47", *align);
    if (len >> RDMX_OFFSET_BITS)
        return fail(ENOSPC, "no space holds %s", SIZE_TEXT(len));
    if (*align < 8)
        *align = 8;
    return 0;
}

int rdmx_cluster_reserve(struct rdmx_cluster *cluster, unsigned space, uint64_t len, uint64_t align,
                         uint64_t *offset)
{
    if (!cluster || !offset)
        return fail_null();

    int rc = cluster_is_inherited(cluster) ? fail_inherited("cluster")
                                           : rdmxi_check_extent(space, len, &align);

    if (rc < 0)
        return rc;
    if (!(cluster->opts.roles & RDMX_MEMORY))
        return fail(EINVAL, "only a memory node has ranges to reserve");
    if (groups_of(cluster))
        return fail(EOPNOTSUPP,
                    "a replicated job has no reserved ranges, as no node owns any of its "
                    "memory; use rdmx_worker_alloc(), and publish the address");
    if (cluster->running)
        return fail(EISCONN, "ranges are reserved before rdmx_cluster_join()");

    uint64_t total = cluster->spaces[space] ? rdmx_mr_len(cluster->spaces[space]) : 0;
    uint64_t start = align_up(header_of(cluster, space)->start, align);

    if (!range_fits(start, len, total))
        return fail(ENOSPC, "cannot reserve %s of %s memory: %s of its %s are left", SIZE_TEXT(len),
                    space == RDMX_HOST ? "host" : "on-chip",
                    SIZE_TEXT(total - min_u64(start, total)), SIZE_TEXT(total));
    *offset = start;
    header_of(cluster, space)->start = start + len;
    return 0;
}

struct rdmx_mr *rdmx_cluster_mr(struct rdmx_cluster *cluster, unsigned space)
{
    if (!cluster || space >= SPACES)
        return NULL;
    cluster->may_be_filled = true;
    return cluster->spaces[space];
}

int rdmx_cluster_query(struct rdmx_cluster *cluster, struct rdmx_cluster_info *info)
{
    int rc = info ? rdmxi_cluster_enter(cluster) : fail_null();

    if (rc < 0)
        return rc;

    const struct machine *m = &cluster->machine;
    struct rdmx_cluster_info ours = {
        .ctx = cluster->opts.ctx,
        .job = cluster->job,
        .timeout_us = cluster->opts.timeout_us,
        .memory_rank = RANK_NONE,
        .compute_rank = RANK_NONE,
        .memory_nodes = cluster->opts.memory_nodes,
        .compute_nodes = cluster->opts.compute_nodes,
        .transport = cluster->opts.transport,
        .all_memory_nodes = cluster->node_count,
        .view = m->ledger.slots[SLOT_VIEW].number,
        .replicas = cluster->opts.replicas,
        .groups = groups_of(cluster),
    };

    if (m->me) {
        ours.id = m->me->peer.member.id;
        ours.memory_rank = m->me->peer.member.memory_rank;
        ours.compute_rank = m->me->peer.member.compute_rank;
        ours.coordinator = m->view->coordinator;
    }
    return cluster_unlock(cluster, info_write(info, &ours));
}
