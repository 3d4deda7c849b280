/*
 * The thread in which a memory node makes its copy equal to the primary's. In each epoch it patches
 * the ranges that unfinished writes may have touched, and a recruit also fills the rest.
 */
#include <stdlib.h>

#include "control/groups.h"
#include "control/spaces.h"
#include "core/hold.h"
#include "util/log.h"
#include "util/thread.h"

#define STEP_BYTES  (UINT32_C(1) << 20)
#define READ_BYTES  (UINT32_C(64) << 10) /* of a fill, so that clients queue behind little */
#define STORE_BYTES 4096
#define DEPTH       64
#define LOOK_US     500 /* between two looks at the group, while the primary does not answer */
#define RETRY_US    10000
#define REST_FACTOR 2 /* a fill rests for so many times as long as it has worked */

struct ranges {
    struct intent *each;
    size_t count;
    size_t room;
    bool failed; /* to grow */
};

struct copier {
    struct rdmx_cluster *cluster;
    pthread_t thread;
    bool closing;
    uint64_t failing_us; /* since when a patch has been; or 0 */
    uint64_t port_up_us; /* when the node's port was last seen so */
    uint64_t port_due_us;

    /* The duty in hand. */
    uint32_t number; /* of the group */
    struct group group;
    uint32_t news; /* at which that was last seen to be current */
    uint32_t copy;
    uint64_t ends[REGIONS];
    struct peer primary;

    struct rdmx_cq *cq;
    struct rdmx_qp *qp;
    struct rdmx_remote regions[REGIONS];
    struct rdmx_mr *mr;
    uint8_t *theirs; /* STEP_BYTES of that, as is the next */
    uint8_t *ours;

    /* A fill, which goes on over epochs. */
    uint64_t enlistment; /* the group and the epoch that it is for */
    uint64_t place;      /* how far it has come */
    struct ranges suspects;
};

static struct rdmx_mr *mr_of(const struct copier *copier, unsigned region)
{
    return region == REGION_TABLES ? copier->cluster->tables : copier->cluster->spaces[region];
}

static int load(const struct copier *copier, struct intent range)
{
    return rdmx_mr_load(mr_of(copier, region_of(range.place)), copier->ours, offset_of(range.place),
                        range.len);
}

static int store(const struct copier *copier, struct intent range, const uint8_t *bytes)
{
    return rdmx_mr_store(mr_of(copier, region_of(range.place)), offset_of(range.place), bytes,
                         range.len);
}

/* ---- Ranges ---- */

static void add_range(struct ranges *ranges, struct intent range)
{
    if (ranges->count == ranges->room) {
        size_t room = 2 * ranges->room + 256;
        struct intent *each = reallocarray(ranges->each, room, sizeof(*each));

        if (!each) {
            ranges->failed = true;
            return;
        }
        ranges->each = each;
        ranges->room = room;
    }
    ranges->each[ranges->count++] = range;
}

/* Add what @count @intents name from @first to @end, in whole words. One may be torn. */
static void add_intents(const struct copier *copier, struct ranges *ranges,
                        const struct intent *intents, size_t count, uint64_t first, uint64_t end)
{
    for (size_t i = 0; i < count; i++) {
        struct intent intent = intents[i];
        unsigned region = region_of(intent.place);
        uint64_t from = intent.place & ~UINT64_C(7), to = align_up(intent.place + intent.len, 8);

        if (!intent.len || region >= REGIONS)
            continue;
        from = from > first ? from : first;
        to = min_u64(min_u64(to, end), place_in(region, copier->ends[region]));
        if (from < to)
            add_range(ranges, (struct intent){from, to - from});
    }
}

static void add_own_intents(const struct copier *copier, struct ranges *ranges, uint64_t first,
                            uint64_t end)
{
    const struct journals *journals = copier->cluster->journals;

    cluster_lock(copier->cluster);
    add_intents(copier, ranges, journals->each->intents, journals->used * JOURNAL_INTENTS, first,
                end);
    cluster_unlock(copier->cluster, 0);
}

static int by_place(const void *a, const void *b)
{
    uint64_t x = ((const struct intent *)a)->place, y = ((const struct intent *)b)->place;

    return (x > y) - (x < y);
}

/* Join those that touch. Returns how many bytes they have. */
static uint64_t merge(struct ranges *ranges)
{
    size_t count = 0;
    uint64_t total = 0, end = 0;

    if (ranges->count)
        qsort(ranges->each, ranges->count, sizeof(*ranges->each), by_place);
    for (size_t i = 0; i < ranges->count; i++) {
        struct intent range = ranges->each[i];

        if (!count || range.place > end)
            ranges->each[count++] = (struct intent){end = range.place, 0};
        if (range.place + range.len > end) {
            ranges->each[count - 1].len += range.place + range.len - end;
            total += range.place + range.len - end;
            end = range.place + range.len;
        }
    }
    ranges->count = count;
    return total;
}

/* ---- Reading the primary ---- */

/* Under the cluster's lock. */
static bool is_current(struct copier *copier)
{
    copier->news = copier->cluster->groups_news;
    return !copier->closing &&
           group_at(copier->cluster, copier->number)->changed == copier->group.changed;
}

/* Pause until @deadline_us. Returns 0, or -ESTALE as soon as there is another duty. */
static int rest(struct copier *copier, uint64_t deadline_us)
{
    cluster_lock(copier->cluster);
    while (is_current(copier) && rdmxi_sleep(copier->cluster, deadline_us))
        continue;
    return cluster_unlock(copier->cluster, is_current(copier) ? 0 : -ESTALE);
}

static int dial(struct copier *copier)
{
    struct rdmx_cluster *cluster = copier->cluster;
    struct rdmx_qp_opts opts = {.size = sizeof(opts), .depth = DEPTH, .recv_depth = 1};
    struct service service = {.node = copier->group.nodes[0], .worker = COPIER};
    int rc = rdmx_qp_open(copier->cq, &opts, &copier->qp);

    if (rc == 0)
        rc = rdmx_qp_pack(copier->qp, &service.addr);
    for (unsigned region = 0; rc == 0 && region < REGIONS; region++)
        if (copier->ends[region])
            rc = rdmx_mr_unpack(&copier->primary.regions[region], &copier->regions[region], NULL);
    if (rc < 0)
        return rc;
    cluster_lock(cluster);
    rdmxi_control_wake(cluster);
    /* The wait ends with the next news of the groups, so none must have come yet. */
    rc = is_current(copier)
             ? rdmxi_serve_me(cluster, &service, cluster_deadline(cluster, RDMX_JOB_TIMEOUT))
             : -ESTALE;
    cluster_unlock(cluster, 0);
    return rc < 0 ? rc : rdmx_qp_connect(copier->qp, &service.addr);
}

static void hang_up(struct copier *copier)
{
    if (copier->qp)
        rdmxi_serve_me_no_more(copier->cluster, copier->group.nodes[0], COPIER);
    rdmx_qp_close(copier->qp);
    copier->qp = NULL;
}

static struct rdmx_xfer read_of(const struct copier *copier, struct intent range, size_t at)
{
    return (struct rdmx_xfer){
        .local = rdmx_mr_local(copier->mr, at),
        .remote = rdmx_remote_add(copier->regions[region_of(range.place)], offset_of(range.place)),
        .len = range.len};
}

static int read_all(struct copier *copier, const struct rdmx_xfer *reads, size_t count)
{
    struct rdmx_completion done;
    int rc = rdmx_qp_read_many(copier->qp, reads, count, 0, RDMX_SIGNAL);

    if (rc == 0)
        rc = rdmx_qp_submit(copier->qp);
    /* The device gives up on a primary that does not answer, but later than the job may. */
    while (rc == 0 && (rc = rdmx_cq_wait(copier->cq, 1, LOOK_US, &done)) == -ETIMEDOUT)
        rc = copier->news == copier->cluster->groups_news ? 0 : rest(copier, 0);
    return rc < 0 ? rc : rdmx_completion_check(&done);
}

/* Read up to STEP_BYTES into theirs. */
static int fetch(struct copier *copier, struct intent range)
{
    int rc = 0;

    for (uint64_t at = 0; rc == 0 && at < range.len; at += READ_BYTES) {
        struct rdmx_xfer read = read_of(
            copier, (struct intent){range.place + at, min_u64(range.len - at, READ_BYTES)}, at);

        rc = read_all(copier, &read, 1);
    }
    return rc;
}

/* ---- Patching ---- */

static int add_primarys_intents(struct copier *copier, struct ranges *ranges)
{
    uint64_t place = place_in(REGION_TABLES, journals_offset(&copier->primary.member)), used = 0;
    int rc = fetch(copier, (struct intent){place, sizeof(used)});

    memcpy(&used, copier->theirs, sizeof(used));
    place += offsetof(struct journals, each);
    for (uint64_t left = used * sizeof(struct journal), len; rc == 0 && left; left -= len) {
        len = min_u64(left, STEP_BYTES);
        rc = fetch(copier, (struct intent){place, len});
        add_intents(copier, ranges, (const struct intent *)copier->theirs,
                    len / sizeof(struct intent), 0, UINT64_MAX);
        place += len;
    }
    return rc;
}

/* Read the @ranges into @bytes, one behind the other. */
static int gather(struct copier *copier, const struct ranges *ranges, uint8_t *bytes)
{
    struct rdmx_xfer reads[DEPTH];
    uint64_t done = 0; /* of the next range */

    for (size_t next = 0; next < ranges->count;) {
        size_t count = 0, len = 0;

        while (next < ranges->count && count < DEPTH && len < STEP_BYTES) {
            struct intent range = ranges->each[next];
            struct intent part = {range.place + done, min_u64(range.len - done, STEP_BYTES - len)};

            reads[count++] = read_of(copier, part, len);
            len += part.len;
            done = done + part.len < range.len ? done + part.len : 0;
            next += !done;
        }

        int rc = read_all(copier, reads, count);

        if (rc < 0)
            return rc;
        bytes = mempcpy(bytes, copier->theirs, len);
    }
    return 0;
}

/* All of it is read before any is stored: half a patch would be a state that never was. */
static int patch(struct copier *copier)
{
    struct ranges ranges = {0};
    int rc = dial(copier);

    if (rc == 0)
        rc = add_primarys_intents(copier, &ranges);
    add_own_intents(copier, &ranges, 0, UINT64_MAX);
    if (copier->group.is_filled && copier->copy == copier->group.whole)
        add_intents(copier, &ranges, copier->suspects.each, copier->suspects.count, 0, UINT64_MAX);

    uint8_t *bytes = malloc(merge(&ranges) + 1), *next = bytes;

    if (rc == 0)
        rc = bytes && !ranges.failed ? gather(copier, &ranges, bytes) : fail_memory();
    for (size_t i = 0; rc == 0 && i < ranges.count; next += ranges.each[i++].len)
        rc = store(copier, ranges.each[i], next);
    free(bytes);
    free(ranges.each);
    return rc;
}

/* ---- Filling ---- */

/* The next part of @range, from @at on and @unit bytes long, in which the two copies differ. */
static bool find_difference(const struct copier *copier, struct intent range, uint64_t unit,
                            uint64_t *at, struct intent *part)
{
    for (; *at < range.len; *at += unit) {
        *part = (struct intent){range.place + *at, min_u64(range.len - *at, unit)};
        if (memcmp(copier->ours + *at, copier->theirs + *at, part->len) != 0)
            return true;
    }
    return false;
}

static int fetch_both(struct copier *copier, struct intent range)
{
    int rc = fetch(copier, range);

    return rc < 0 ? rc : load(copier, range);
}

/*
 * What it stores may cover a newer write. That write is either unfinished, and so in a journal, or
 * has reached the primary by the second read. Both kinds are left to the last patch.
 */
static int fill_step(struct copier *copier, struct intent range)
{
    struct intent part;
    bool has_stored = false;
    int rc = fetch_both(copier, range);

    for (uint64_t at = 0; rc == 0 && find_difference(copier, range, STORE_BYTES, &at, &part);
         at += STORE_BYTES) {
        rc = store(copier, part, copier->theirs + at);
        has_stored = true;
    }
    if (!has_stored)
        return rc;
    __sync_synchronize(); /* an intent that we miss, and so its write, lands after those stores */
    add_own_intents(copier, &copier->suspects, range.place, range.place + range.len);
    if (rc == 0)
        rc = fetch_both(copier, range);
    for (uint64_t at = 0; rc == 0 && find_difference(copier, range, CACHE_LINE, &at, &part);
         at += CACHE_LINE)
        add_range(&copier->suspects, part);
    return rc;
}

static int fill(struct copier *copier)
{
    int rc = dial(copier);

    for (unsigned region; rc == 0 && (region = region_of(copier->place)) < REGIONS;) {
        uint64_t left = copier->ends[region] - offset_of(copier->place), began_us = rdmxi_now_us();

        if (left)
            rc = fill_step(copier, (struct intent){copier->place, min_u64(left, STEP_BYTES)});
        if (copier->suspects.failed) {
            copier->enlistment = 0;
            return fail_memory();
        }
        if (rc < 0)
            break;
        copier->place = left > STEP_BYTES ? copier->place + STEP_BYTES : place_in(region + 1, 0);
        rc = rest(copier, rdmxi_deadline_us(REST_FACTOR * (rdmxi_now_us() - began_us)));
    }
    return rc;
}

/* ---- Duties ---- */

/* Only the primary advances these, so the next goes on above all that an earlier one reached. */
static void raise_table_epochs(const struct copier *copier)
{
    char *tables = rdmx_mr_local(copier->cluster->tables, 0).addr;
    uint64_t epoch = (uint64_t)copier->group.lock_base << 32;

    for (unsigned space = 0; space < SPACES; space++) {
        struct table_head *ours = (struct table_head *)tables;

        if (ours->epoch < epoch)
            ours->epoch = epoch;
        tables += table_bytes(copier->ends[space]);
    }
}

static int work(struct copier *copier)
{
    const struct group *group = &copier->group;
    uint64_t enlistment = (uint64_t)copier->number << 32 | group->recruited;
    uint64_t start = place_in(RDMX_HOST, RDMX_HOST_START);
    bool is_recruit = copier->copy == group->whole;

    if (is_recruit && copier->enlistment != enlistment) {
        copier->enlistment = enlistment;
        copier->place = start;
        copier->suspects.count = 0;
        copier->suspects.failed = false;
    }
    if (group->phase == PHASE_SHUT && copier->copy == 0)
        raise_table_epochs(copier);
    if (group->phase == PHASE_PATCH && copier->copy && !(is_recruit && copier->place == start))
        return patch(copier);
    return group->phase == PHASE_OPEN && is_recruit ? fill(copier) : 0;
}

/* Under the cluster's lock. Returns whether there is one. */
static bool take_duty(struct copier *copier)
{
    const struct machine *m = &copier->cluster->machine;
    const struct group *group = m->ledger.our_group;

    if (!group || m->worked >= group->changed)
        return false;

    uint32_t index = (uint32_t)(group - m->ledger.groups);

    copier->number = RDMX_FIRST_GROUP + index;
    copier->group = *group;
    copier->copy = m->ledger.our_copy;
    copier->primary = rdmxi_server_of(copier->cluster, copier->number)->peer;
    copier->ends[REGION_TABLES] = 0;
    for (unsigned space = 0; space < SPACES; space++) {
        copier->ends[space] = rdmxi_group_bytes(m, index, space);
        copier->ends[REGION_TABLES] += table_bytes(copier->ends[space]);
    }
    return is_current(copier);
}

/* That keeps the group shut. If the fault is the primary's, the job finds that out sooner. */
static bool cannot_patch(const struct copier *copier, uint64_t now_us)
{
    const struct machine *m = &copier->cluster->machine;

    if (!copier->failing_us || (now_us - copier->failing_us) / 3 < m->patience_us)
        return false;

    const struct contact *primary = rdmxi_server_of(copier->cluster, copier->number);

    return primary->shown == RDMX_ALIVE && !primary->is_unplugged;
}

/* Control links may take another network, and then nobody misses a node whose RDMA link is down. */
static void mind_port(struct copier *copier)
{
    struct machine *m = &copier->cluster->machine;
    uint64_t now_us = rdmxi_now_us();

    if (now_us < copier->port_due_us)
        return;
    cluster_unlock(copier->cluster, 0);

    bool is_down = rdmxi_ctx_is_down(copier->cluster->opts.ctx);

    cluster_lock(copier->cluster);
    copier->port_due_us = now_us + 2 * m->tick_us;
    copier->port_up_us = is_down && copier->port_up_us ? copier->port_up_us : now_us;
    m->is_unplugged = now_us - copier->port_up_us >= m->patience_us || cannot_patch(copier, now_us);
}

static void *copy(void *arg)
{
    struct copier *copier = arg;
    struct rdmx_cluster *cluster = copier->cluster;

    cluster_lock(cluster);
    while (!copier->closing) {
        mind_port(copier);
        if (!take_duty(copier)) {
            copier->failing_us = 0;
            rdmxi_sleep(cluster, copier->port_due_us);
            continue;
        }
        cluster_unlock(cluster, 0);

        int rc = work(copier);

        if (rc == 0 || copier->group.phase != PHASE_PATCH)
            copier->failing_us = 0;
        else if (!copier->failing_us)
            copier->failing_us = rdmxi_now_us();
        if (rc < 0 && rc != -ESTALE && rest(copier, rdmxi_deadline_us(RETRY_US)) == 0)
            rdmxi_log(RDMX_LOG_WARN, "cannot copy from the primary of group %u: %s", copier->number,
                      rdmx_last_error());
        cluster_lock(cluster);
        hang_up(copier);
        if (rc == 0)
            cluster->machine.worked = copier->group.changed;
        rdmxi_control_wake(cluster);
    }
    cluster_unlock(cluster, 0);
    return NULL;
}

static void destroy(struct copier *copier)
{
    rdmx_cq_close(copier->cq);
    rdmx_mr_close(copier->mr);
    free(copier->suspects.each);
    free(copier);
}

int rdmxi_copier_start(struct rdmx_cluster *cluster)
{
    struct copier *copier = calloc(1, sizeof(*copier));

    if (!copier)
        return fail_memory();
    copier->cluster = cluster;

    int rc = rdmx_mr_alloc(cluster->opts.ctx, (size_t)2 * STEP_BYTES, 0, &copier->mr);

    if (rc == 0) {
        copier->theirs = rdmx_mr_local(copier->mr, 0).addr;
        copier->ours = copier->theirs + STEP_BYTES;
        rc = rdmx_cq_open(cluster->opts.ctx, NULL, &copier->cq);
    }
    if (rc == 0)
        rc = rdmxi_thread_start("rdmx-copier", copy, copier, &copier->thread);
    if (rc < 0)
        destroy(copier);
    else
        cluster->copier = copier;
    return rc;
}

void rdmxi_copier_stop(struct rdmx_cluster *cluster)
{
    struct copier *copier = cluster->copier;

    if (!copier)
        return;
    cluster_lock(cluster);
    copier->closing = true;
    cluster->groups_news++; /* which ends its waits for a primary */
    pthread_cond_broadcast(&cluster->changed);
    cluster_unlock(cluster, 0);
    pthread_join(copier->thread, NULL);
    destroy(copier);
    cluster->copier = NULL;
}
