/* SPDX-License-Identifier: Apache-2.0 */
#include "client.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "scheduler.h"

#define NO_INSERT UINT64_MAX

enum {
    NEWS_EVERY = 64,             /* operations between looks at the other threads' inserts */
    LONGEST_PAUSE_NS = 50000000, /* before a paced fiber looks whether to stop */
};

/* What one fiber is doing. */
struct slot {
    struct client *client;
    struct task *task;
    unsigned char *record;
    struct layout layout;
    uint64_t stamp;
    uint64_t insert; /* the number among the thread's inserts of the one in flight */
    uint64_t start_ns;
    uint64_t clock; /* the checker's, at the start */
    struct scan_check scan;
    uint64_t checking_ns; /* spent on the scan's records, which is not the store's time */
    bool scan_right;
};

struct client {
    const struct plan *plan;
    const struct settings *settings;
    const struct rdmx_ycsb_store *store;
    struct board *board;
    struct progress *progress;
    struct scheduler *scheduler;
    struct workload *workload;
    struct source source;
    struct random random; /* for fields, so that keys do not depend on them */
    uint64_t start_ns;
    uint64_t end_ns; /* when the latest operation ended */
    uint64_t deadline_ns;
    uint64_t quota;
    uint64_t issued;
    uint64_t news_at;
    double interval_ns; /* between operations, or 0 */
    int error;
    struct checker checker;
    struct results results;
    struct slot slots[];
};

static enum status status_of(struct client *client, int rc, uint64_t key)
{
    if (rc >= 0)
        return STATUS_OK;
    if (rc == -ENOENT) {
        /* A trace's slices run side by side, so one may look for what another has yet to insert. */
        bool traced = client->settings->run_trace;

        if (traced && !key_list_has(client->checker.loaded, key))
            return STATUS_NOT_FOUND;
        checker_complain(&client->checker, key, "not found, although it had been inserted");
        return traced ? STATUS_UNEXPECTED : STATUS_NOT_FOUND;
    }
    if (!client->error)
        client->error = fail_library(rc);
    client->board->stop = true;
    return STATUS_ERROR;
}

/* Account for a call of the store that has just returned @rc. The slot's next step starts now. */
static enum status finish(struct slot *slot, enum op op, int rc, uint64_t key)
{
    struct client *client = slot->client;
    struct measure *measure = &client->results.measures[op];
    enum status status = status_of(client, rc, key);

    client->end_ns = now_ns();
    measure_add(measure, status, client->end_ns - slot->start_ns);
    measure->waits += slot->task->waits;
    slot->task->waits = 0;
    slot->start_ns = client->end_ns;
    return status;
}

/* Start the clock, unless it runs from when the operation was due. */
static void begin(struct slot *slot)
{
    if (!slot->start_ns)
        slot->start_ns = now_ns();
    slot->clock = slot->client->checker.clock;
}

static void record_check(struct slot *slot, bool right, uint64_t start_ns)
{
    measure_add(&slot->client->results.measures[OP_VERIFY], right ? STATUS_OK : STATUS_UNEXPECTED,
                now_ns() - start_ns);
}

static inline struct fields choose_fields(struct client *client, bool all)
{
    uint32_t count = (uint32_t)client->settings->record.fields;
    uint32_t field = all ? 0 : (uint32_t)random_below(&client->random, count);

    return (struct fields){field, all || !count ? count : field + 1};
}

static enum status do_read(struct slot *slot, uint64_t key)
{
    struct client *client = slot->client;
    struct fields fields = choose_fields(client, client->settings->record.read_all);
    uint32_t offset = slot->layout.offsets[fields.first];
    uint32_t len = slot->layout.offsets[fields.end] - offset;
    enum status status;

    /* Else a store that copied nothing might pass with the previous operation's bytes. */
    if (client->settings->record.verify)
        memset(slot->record + offset, 0, len);
    begin(slot);
    status = finish(
        slot, OP_READ,
        client->store->read(&slot->task->handle, key, offset, slot->record + offset, len), key);
    if (status == STATUS_OK && client->settings->record.verify)
        record_check(
            slot,
            checker_record(&client->checker, key, &slot->layout, fields, slot->record, slot->clock),
            client->end_ns);
    return status;
}

static enum status do_write(struct slot *slot, enum op op, uint64_t key)
{
    struct client *client = slot->client;
    const struct record_settings *record = &client->settings->record;
    struct fields fields = choose_fields(client, op == OP_INSERT || record->write_all);
    uint64_t stamp = client->source.phase == PHASE_LOAD ? STAMP_LOADED : ++slot->stamp;
    const uint32_t *offsets = slot->layout.offsets;
    uint32_t offset = offsets[fields.first];
    uint32_t len = offsets[fields.end] - offset;
    struct rdmx_ycsb_fiber *fiber = &slot->task->handle;
    enum status status;

    for (uint32_t i = fields.first; i < fields.end; i++)
        field_fill(slot->record + offsets[i], offsets[i + 1] - offsets[i], key, i, stamp);
    begin(slot);
    status = finish(slot, op,
                    op == OP_INSERT
                        ? client->store->insert(fiber, key, slot->record, len)
                        : client->store->update(fiber, key, offset, slot->record + offset, len),
                    key);
    if (status == STATUS_OK && op == OP_INSERT)
        client->results.totals[TOTAL_INSERTED_BYTES] += len;
    if (status == STATUS_OK && record->verify)
        checker_wrote(&client->checker, key, fields, stamp);
    return status;
}

static void do_read_modify_write(struct slot *slot, uint64_t key)
{
    struct client *client = slot->client;
    enum status status;
    uint64_t start_ns;

    begin(slot);
    start_ns = slot->start_ns;
    status = do_read(slot, key);
    slot->start_ns = 0;
    if (status == STATUS_OK)
        status = do_write(slot, OP_UPDATE, key);
    measure_add(&client->results.measures[OP_RMW], status, client->end_ns - start_ns);
}

static void do_insert(struct slot *slot, uint64_t key)
{
    struct client *client = slot->client;
    struct workload *workload = client->workload;
    uint64_t done;

    slot->insert = workload->inserts - 1;
    if (do_write(slot, OP_INSERT, key) != STATUS_OK || !workload->inserts)
        return;
    /* Fibers finish in any order, and only an unbroken run of inserts can be announced. */
    slot->insert = NO_INSERT;
    done = workload->inserts;
    for (uint64_t i = 0; i < client->settings->depth; i++)
        done = min_u64(done, client->slots[i].insert);
    workload->inserted[workload->thread] = done;
    /* Pairs with the acquire in hear_news(): whoever sees the count can find the records. */
    atomic_store_explicit(&client->progress->inserted, done, memory_order_release);
}

static bool check_scanned(struct slot *slot, uint64_t key, const void *data, size_t len)
{
    struct checker *checker = &slot->client->checker;
    struct fields all = choose_fields(slot->client, true);

    layout_set(&slot->layout, key);
    if (len != slot->layout.offsets[all.end])
        return checker_complain(checker, key, "a scan gave it %zu bytes, not %u", len,
                                slot->layout.offsets[all.end]);
    return checker_scan_key(checker, &slot->scan, key) &&
           checker_record(checker, key, &slot->layout, all, data, slot->clock);
}

static void found(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len)
{
    struct slot *slot = ((struct task *)fiber)->owner;

    if (slot->client->settings->record.verify && slot->scan_right) {
        uint64_t start_ns = now_ns();

        slot->scan_right = check_scanned(slot, key, data, len);
        slot->checking_ns += now_ns() - start_ns;
    }
    slot->scan.found++;
}

static void do_scan(struct slot *slot, const struct request *request)
{
    struct client *client = slot->client;
    bool verify = client->settings->record.verify;
    int rc;

    slot->scan = (struct scan_check){.start = request->key, .wanted = request->count};
    slot->scan_right = true;
    slot->checking_ns = 0;
    if (verify)
        checker_scan_begin(&client->checker, &slot->scan);
    begin(slot);
    rc = client->store->scan(&slot->task->handle, request->key, request->count);
    slot->start_ns += slot->checking_ns;
    if (finish(slot, OP_SCAN, rc, request->key) == STATUS_OK && verify)
        record_check(slot, slot->scan_right && checker_scan_end(&client->checker, &slot->scan),
                     client->end_ns - slot->checking_ns);
    client->results.totals[TOTAL_SCANNED] += slot->scan.found;
}

static void perform(struct slot *slot, const struct request *request)
{
    uint64_t key = request->key;

    layout_set(&slot->layout, key);
    switch (request->op) {
    case OP_READ:
        do_read(slot, key);
        break;
    case OP_UPDATE:
        do_write(slot, OP_UPDATE, key);
        break;
    case OP_INSERT:
        do_insert(slot, key);
        break;
    case OP_SCAN:
        do_scan(slot, request);
        break;
    case OP_RMW:
        do_read_modify_write(slot, key);
        break;
    default:
        begin(slot);
        finish(slot, OP_DELETE, slot->client->store->erase(&slot->task->handle, key), key);
    }
}

static void hear_news(struct client *client)
{
    struct workload *workload = client->workload;

    for (uint64_t i = 0; i < workload->threads; i++)
        workload->inserted[i] =
            atomic_load_explicit(&client->board->threads[i].inserted, memory_order_acquire);
    client->news_at = client->issued + NEWS_EVERY + workload->threads;
}

static bool stopping(const struct client *client)
{
    return atomic_load_explicit(&client->board->stop, memory_order_relaxed);
}

/* Wait until operation @number of this thread is due. Returns false if the run ends first. */
static bool pace(struct slot *slot, uint64_t number)
{
    struct client *client = slot->client;
    /* The threads take turns, rather than all starting theirs at once. */
    double turn = (double)client->workload->thread / (double)client->workload->threads;
    uint64_t due_ns = client->start_ns + (uint64_t)(((double)number + turn) * client->interval_ns);
    uint64_t until_ns = min_u64(due_ns, client->deadline_ns);
    struct rdmx_ycsb_fiber *fiber = &slot->task->handle;

    for (uint64_t now; (now = now_ns()) < until_ns;) {
        if (stopping(client) || fiber->pause(fiber, min_u64(until_ns - now, LONGEST_PAUSE_NS)) < 0)
            return false;
    }
    if (due_ns >= client->deadline_ns)
        return false;
    if (client->settings->report.intended)
        slot->start_ns = due_ns;
    return true;
}

static void work(struct task *task)
{
    struct slot *slot = task->owner;
    struct client *client = slot->client;
    struct source *source = &client->source;
    uint64_t *done = &client->results.totals[TOTAL_OPERATIONS];

    while (client->issued < client->quota && client->end_ns < client->deadline_ns &&
           !stopping(client)) {
        uint64_t number = client->issued++;
        struct request request;

        slot->start_ns = 0;
        if (client->interval_ns > 0 && !pace(slot, number))
            break;
        if (number >= client->news_at)
            hear_news(client);
        request = source_next(source);
        perform(slot, &request);
        timeline_add(&client->results.timeline, client->end_ns - client->start_ns);
        atomic_store_explicit(&client->progress->done[source->phase], ++*done,
                              memory_order_relaxed);
    }
}

/* Add the worker's counters to the totals, or take them away. */
static void count_traffic(struct client *client, uint64_t sign)
{
    struct rdmx_counters counters = {.size = sizeof(counters)};
    uint64_t *totals = client->results.totals;

    rdmx_worker_counters(client->scheduler->worker, &counters);
    totals[TOTAL_ROUND_TRIPS] += sign * counters.round_trips;
    totals[TOTAL_REQUESTS] += sign * counters.operations;
    totals[TOTAL_BYTES] += sign * counters.bytes;
    totals[TOTAL_DOORBELLS] += sign * counters.doorbells;
    totals[TOTAL_EMULATED] += sign * counters.emulated;
}

int client_run(struct client *client, enum phase phase, uint64_t start_ns)
{
    const struct settings *s = client->settings;
    bool last = phase == plan_last_phase(client->plan);
    int rc;

    source_init(&client->source, client->plan, phase, client->workload);
    client->quota = client->source.end - client->source.next;
    client->issued = 0;
    client->news_at = phase == PHASE_RUN && s->shares[OP_INSERT] > 0 ? 0 : UINT64_MAX;
    client->start_ns = client->end_ns = start_ns;
    client->deadline_ns = last && s->seconds ? start_ns + s->seconds * NS_PER_S : UINT64_MAX;
    if (last && s->target)
        client->interval_ns = (double)(NS_PER_S * client->workload->threads) / (double)s->target;

    count_traffic(client, UINT64_MAX);
    rc = scheduler_run(client->scheduler, work);
    client->results.runtime_ns = now_ns() - start_ns;
    count_traffic(client, 1);
    return rc < 0 ? rc : client->error;
}

const struct rdmx_worker *client_worker(const struct client *client)
{
    return client->scheduler->worker;
}

void client_collect(struct client *client, struct results *sum)
{
    results_merge(sum, &client->results);
    memset(&client->results, 0, sizeof(client->results));
}

static int open_slot(struct client *client, uint64_t index)
{
    const struct settings *s = client->settings;
    uint32_t *offsets = allocate(s->record.fields + 1, sizeof(*offsets));
    struct slot *slot = &client->slots[index];

    if (!offsets)
        return -ENOMEM;
    layout_init(&slot->layout, s, offsets);
    slot->client = client;
    slot->task = &client->scheduler->tasks[index];
    slot->task->owner = slot;
    slot->task->handle.found = found;
    slot->insert = NO_INSERT;
    slot->stamp = (client->workload->thread * s->depth + index + 1) << STAMP_COUNT_BITS;
    slot->record = allocate(1, client->plan->store.job.record_bytes);
    return slot->record ? 0 : -ENOMEM;
}

int client_open(const struct plan *plan, struct board *board, const struct key_list *loaded,
                uint32_t thread, struct client **out)
{
    const struct settings *s = &plan->settings;
    struct client *client = *out = allocate(1, sizeof(*client) + s->depth * sizeof(struct slot));
    uint64_t number = plan->store.job.rank * s->threads + thread;
    int rc;

    if (!client)
        return -ENOMEM;
    client->plan = plan;
    client->settings = s;
    client->store = &plan->store.ops;
    client->board = board;
    client->progress = &board->threads[number];
    client->random = random_stream(s->seed, ~number);
    client->checker.settings = s;
    client->checker.loaded = loaded;
    client->workload = workload_create(s, number);
    if (!client->workload)
        return -ENOMEM;
    rc = scheduler_open(&plan->store, thread, s->timeout_ns, &client->scheduler);
    if (rc == 0)
        client->scheduler->abandon = &board->abandon;
    for (uint64_t i = 0; i < s->depth && rc == 0; i++)
        rc = open_slot(client, i);
    return rc;
}

void client_close(struct client *client)
{
    if (!client)
        return;
    scheduler_close(client->scheduler);
    for (uint64_t i = 0; i < client->settings->depth; i++) {
        free(client->slots[i].layout.offsets);
        free(client->slots[i].record);
    }
    free(client->workload);
    free(client);
}
