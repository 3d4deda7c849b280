/* What an endpoint keeps on each of its ports: a CQ, a greeter, and registered buffers. */
#include <stdlib.h>

#include "msg/msg.h"
#include "util/log.h"

#define GREETER_DEPTH  64
#define OUTBOX_SLOTS   (2 * GREETER_DEPTH) /* more than the greeter can have in flight */
#define GREETING_RECVS 128
#define SLAB_LARGES    16

/* A CQ that is too shallow for all its QPs works, but more slowly. */
#define MAX_SHARED_CQ_DEPTH 32768

/* Reads on shm run in the caller, who should get to its other peers now and then. */
#define MAX_READ_BYTES (1u << 20)

/* An SRQ starts with the first count and doubles up to the second. */
static const struct size_class {
    uint32_t bytes, first_count, max_count, private_count;
} classes[SIZE_CLASSES] = {
    [LANE_SMALL] = {SMALL_BYTES, 256, 2048, WINDOW + WINDOW / 2},
    [LANE_LARGE] = {LARGE_BYTES, 32, 256, 2 * LARGE_WINDOW},
};

struct slab {
    SLIST_ENTRY(slab) link;
    struct area area;
    struct large larges[SLAB_LARGES];
};

uint32_t rdmxi_lane_depth(enum lane lane)
{
    return lane == LANE_LARGE ? LARGE_WINDOW + 1 : WINDOW + READS_IN_FLIGHT;
}

uint32_t rdmxi_private_depth(enum lane lane)
{
    return classes[lane].private_count;
}

/* A port that has failed must not keep the others from working, so one region is enough. */
static int area_spread(struct rdmx_msg *msg, size_t len, unsigned access, uint32_t skipped,
                       struct area *area)
{
    bool any = skipped < MAX_PORTS;
    int rc = 0;

    for (uint32_t i = 0; i < msg->port_count; i++) {
        if (i == skipped || (msg->ports[i].failed && any))
            continue;
        rc = rdmx_mr_register(msg->ports[i].ctx, area->bytes, len, access, &area->mrs[i]);
        if (rc == -ENOMEM || rc == -EFAULT) {
            rdmxi_area_close(area);
            return rc;
        }
        if (rc == 0) {
            area->keys[i] = rdmx_mr_local(area->mrs[i], 0).key;
            any = true;
        }
    }
    return any ? 0 : rc;
}

int rdmxi_area_alloc(struct rdmx_msg *msg, size_t len, unsigned access, struct area *out)
{
    int rc = 0;

    *out = (struct area){0};
    for (uint32_t i = 0; i < msg->port_count; i++) {
        rc = rdmx_mr_alloc(msg->ports[i].ctx, len, access, &out->mrs[i]);
        if (rc < 0)
            continue;
        out->bytes = rdmx_mr_local(out->mrs[i], 0).addr;
        out->keys[i] = rdmx_mr_local(out->mrs[i], 0).key;
        out->owner = i;
        return area_spread(msg, len, access, i, out);
    }
    return rc;
}

int rdmxi_area_register(struct rdmx_msg *msg, void *data, size_t len, unsigned access,
                        const struct rdmx_mr *first, struct area *out)
{
    *out = (struct area){.bytes = data};
    return area_spread(msg, len, access, first ? 0 : MAX_PORTS, out);
}

void rdmxi_area_close(struct area *area)
{
    for (uint32_t i = 1; i <= MAX_PORTS; i++)
        rdmx_mr_close(area->mrs[(area->owner + i) % MAX_PORTS]);
    *area = (struct area){0};
}

static COLD bool slab_add(struct rdmx_msg *msg)
{
    struct slab *slab = malloc(sizeof(*slab));

    if (!slab)
        return fail_memory() == 0;
    if (rdmxi_area_alloc(msg, (size_t)SLAB_LARGES * LARGE_BYTES, 0, &slab->area) < 0) {
        free(slab);
        return false;
    }
    for (size_t i = 0; i < SLAB_LARGES; i++) {
        slab->larges[i] =
            (struct large){.area = &slab->area, .end = slab->area.bytes + (i + 1) * LARGE_BYTES};
        SLIST_INSERT_HEAD(&msg->free_larges, &slab->larges[i], link);
    }
    SLIST_INSERT_HEAD(&msg->slabs, slab, link);
    return true;
}

struct large *rdmxi_large_take(struct rdmx_msg *msg)
{
    if (SLIST_EMPTY(&msg->free_larges) && !slab_add(msg))
        return NULL;

    struct large *large = SLIST_FIRST(&msg->free_larges);

    SLIST_REMOVE_HEAD(&msg->free_larges, link);
    return large;
}

void rdmxi_larges_close(struct rdmx_msg *msg)
{
    for (struct slab *slab; (slab = SLIST_FIRST(&msg->slabs)); free(slab)) {
        SLIST_REMOVE_HEAD(&msg->slabs, link);
        rdmxi_area_close(&slab->area);
    }
}

static int pool_grow(struct pool *pool, uint32_t more)
{
    struct rdmx_mr **chunk = &pool->chunks[pool->chunk_count];
    int rc = rdmx_mr_alloc(pool->ctx, (size_t)more * pool->buffer_bytes, 0, chunk);

    if (rc < 0)
        return rc;
    pool->chunk_count++;
    for (size_t i = 0; i < more; i++) {
        pool->buffers[pool->count] = rdmx_mr_local(*chunk, i * pool->buffer_bytes);
        pool_return(pool, pool->count++);
    }
    return 0;
}

void rdmxi_pool_refill(struct pool *pool)
{
    if (unlikely(pool->ran_low) && pool->count < pool->max_count &&
        pool_grow(pool, min_u32(pool->count, pool->max_count - pool->count)) < 0) {
        rdmxi_log(RDMX_LOG_WARN, "an SRQ stays at %u receives: %s", pool->count, rdmx_last_error());
        pool->max_count = pool->count;
    }
    pool->ran_low = false;

    for (; pool->idle_count; pool->idle_count--, pool->posted++) {
        uint32_t index = pool->idle[pool->idle_count - 1];
        uint64_t tag = (uint64_t)index << 8 | pool->work;
        struct rdmx_local buffer = pool->buffers[index];

        if ((pool->srq ? rdmx_srq_recv(pool->srq, buffer, pool->buffer_bytes, tag)
                       : rdmx_qp_recv(pool->qp, buffer, pool->buffer_bytes, tag)) < 0)
            return;
    }
}

/* @pool has its queue, its sizes and its kind of work. */
static int pool_open(struct pool *pool, uint32_t count)
{
    pool->buffers = calloc(pool->max_count, sizeof(*pool->buffers));
    pool->idle = calloc(pool->max_count, sizeof(*pool->idle));

    int rc = pool->buffers && pool->idle ? pool_grow(pool, count) : fail_memory();

    if (rc == 0)
        rdmxi_pool_refill(pool);
    return rc;
}

int rdmxi_pool_open_private(struct pool *pool, struct port *port, struct rdmx_qp *qp,
                            enum lane lane)
{
    *pool = (struct pool){
        .ctx = port->ctx,
        .qp = qp,
        .max_count = classes[lane].private_count,
        .buffer_bytes = classes[lane].bytes,
        .work = lane,
    };
    return pool_open(pool, pool->max_count);
}

static int pool_open_shared(struct port *port, enum lane lane, uint32_t max_depth)
{
    struct pool *pool = &port->pools[lane];

    *pool = (struct pool){
        .ctx = port->ctx,
        .max_count = min_u32(classes[lane].max_count, max_depth),
        .buffer_bytes = classes[lane].bytes,
        .work = lane,
    };

    struct rdmx_srq_opts opts = {.size = sizeof(opts), .depth = pool->max_count};
    int rc = rdmx_srq_open(port->ctx, &opts, &pool->srq);

    return rc < 0 ? rc : pool_open(pool, min_u32(classes[lane].first_count, pool->max_count));
}

void rdmxi_pool_close(struct pool *pool)
{
    rdmx_srq_close(pool->srq);
    for (uint32_t i = 0; i < pool->chunk_count; i++)
        rdmx_mr_close(pool->chunks[i]);
    free(pool->buffers);
    free(pool->idle);
    *pool = (struct pool){0};
}

static int greeter_open(struct port *port)
{
    struct rdmx_qp_opts opts = {
        .size = sizeof(opts),
        .type = RDMX_QP_UD,
        .depth = GREETER_DEPTH,
        .recv_depth = GREETING_RECVS,
        .max_sge = 1,
    };
    int rc = rdmx_qp_open(port->cq, &opts, &port->greeter);

    if (rc == 0)
        rc = rdmx_qp_connect(port->greeter, NULL);
    if (rc == 0)
        rc = rdmx_mr_alloc(port->ctx, (size_t)OUTBOX_SLOTS * GREETING_BYTES, 0, &port->outbox);
    if (rc < 0)
        return rc;
    port->greetings = (struct pool){
        .ctx = port->ctx,
        .qp = port->greeter,
        .max_count = GREETING_RECVS,
        .buffer_bytes = RDMX_UD_HEADER_BYTES + GREETING_BYTES,
        .work = WORK_GREETING,
    };
    return pool_open(&port->greetings, GREETING_RECVS);
}

/* A QP's queue holds a quarter more than its depth. */
static uint32_t cq_depth(const struct rdmx_msg *msg, const struct rdmx_ctx_info *info)
{
    bool shared = !(msg->opts.flags & RDMX_MSG_NO_SRQ);
    uint32_t base = 2 * GREETER_DEPTH + GREETING_RECVS, each = 0;

    for (enum lane lane = 0; lane < LANES; lane++)
        each += rdmxi_lane_depth(lane) * 5 / 4;
    for (enum lane lane = 0; lane < SIZE_CLASSES; lane++) {
        base += shared ? classes[lane].max_count : 0;
        each += shared ? 0 : classes[lane].private_count;
    }
    return min_u32(min_u32(base + each * msg->ranks, info->max_cq_depth),
                   shared ? MAX_SHARED_CQ_DEPTH : UINT32_MAX);
}

/* shm stores a write in ascending order, and x86 makes stores visible in theirs. */
static uint32_t whole_bytes(const struct rdmx_ctx_info *info)
{
#ifdef __x86_64__
    if (info->link == RDMX_LINK_LAYER_SHM)
        return SMALL_BYTES;
#endif
    return min_u32(info->untorn_bytes, SMALL_BYTES);
}

int rdmxi_port_open(struct rdmx_msg *msg, struct port *port, struct rdmx_ctx *ctx)
{
    struct rdmx_ctx_info info = {.size = sizeof(info)};
    int rc = rdmx_ctx_query(ctx, &info);

    if (rc < 0)
        return rc;
    port->ctx = ctx;
    port->read_bytes = min_u32(info.max_message_bytes, MAX_READ_BYTES);
    port->whole_bytes = whole_bytes(&info);
    port->is_iwarp = info.link == RDMX_LINK_LAYER_IWARP;
    port->runs_in_line = info.link == RDMX_LINK_LAYER_SHM;
    port->pins = !port->runs_in_line && info.link != RDMX_LINK_LAYER_TCP;

    /* There a send that finds no receive is not repeated, so each peer needs its own. */
    if (port->is_iwarp)
        msg->opts.flags |= RDMX_MSG_NO_SRQ;

    struct rdmx_cq_opts opts = {
        .size = sizeof(opts),
        .depth = cq_depth(msg, &info),
        .flags = msg->opts.flags & RDMX_MSG_WAKEUP ? RDMX_CQ_WAKEUP : 0,
    };

    rc = rdmx_cq_open(ctx, &opts, &port->cq);
    if (rc == 0)
        rc = greeter_open(port);
    for (enum lane lane = 0; lane < SIZE_CLASSES; lane++)
        if (rc == 0 && !(msg->opts.flags & RDMX_MSG_NO_SRQ))
            rc = pool_open_shared(port, lane, info.max_depth);
    return rc;
}

void rdmxi_port_close(struct port *port)
{
    rdmx_qp_close(port->greeter);
    rdmxi_pool_close(&port->greetings);
    for (enum lane lane = 0; lane < SIZE_CLASSES; lane++)
        rdmxi_pool_close(&port->pools[lane]);
    rdmx_mr_close(port->outbox);
    rdmx_cq_close(port->cq);
}

int rdmxi_port_greet(struct port *port, uint32_t rank, const struct greeting *greeting)
{
    size_t offset = (size_t)(port->greeted % OUTBOX_SLOTS) * GREETING_BYTES;
    struct rdmx_local slot = rdmx_mr_local(port->outbox, offset);

    rdmxi_greeting_encode(greeting, slot.addr);

    /* Signalled, because its route cannot be changed before it is known to have gone. */
    int rc = rdmx_qp_send(port->greeter, rank, slot, GREETING_BYTES, WORK_GREET, RDMX_SIGNAL);

    if (rc < 0)
        return rc;
    port->greeted++;
    port->greets_in_flight++;
    return rdmx_qp_submit(port->greeter);
}

/* A UD QP keeps its number and its key through a reset, so our address stays good. */
void rdmxi_port_mend(struct port *port)
{
    if (port->greeter_stopped && !port->failed && rdmx_qp_reset(port->greeter) == 0 &&
        rdmx_qp_connect(port->greeter, NULL) == 0)
        port->greeter_stopped = false;
}
