/* SPDX-License-Identifier: Apache-2.0 */
#include "client.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "fibers.h"

enum {
    NEWS_EVERY = 64,             /* operations between looks at the other threads' inserts */
    LONGEST_PAUSE_NS = 50000000, /* before a paced fiber looks whether to stop */
};

/* What one fiber is doing. */
struct slot {
    struct client *client;
    struct fiber *fiber;
    struct key key;
    uint64_t index; /* of the key's record, unless it is a trace's */
    unsigned char *record;
    struct layout layout;
    uint64_t stamp;
    uint64_t start_ns;
    uint64_t clock;  /* the checker's, at the start */
    uint64_t insert; /* the number among the thread's inserts of the one in flight */
    TAILQ_ENTRY(slot) inserting;
    uint64_t checking_ns; /* spent on the scan's records, which is not the store's time */
    struct scan_check scan;
    char name[KEY_NAME_BYTES];
};

struct client {
    const struct plan *plan;
    const struct settings *settings;
    const struct rdmx_ycsb_store *store;
    struct board *board;
    struct progress *progress;
    struct fibers *fibers;
    struct workload *workload;
    struct source source;
    struct random random;         /* for fields, so that keys do not depend on them */
    TAILQ_HEAD(, slot) inserting; /* oldest first */
    uint64_t paced_from_ns;
    uint64_t start_ns;    /* of what is measured */
    uint64_t end_ns;      /* when the latest operation ended */
    uint64_t deadline_ns; /* of the warm-up, and then of the run */
    uint64_t quota;
    uint64_t issued;
    uint64_t done;
    uint64_t news_at;
    uint64_t round_trips; /* the worker's, when operations of the kind below began */
    enum op kind;
    double interval_ns; /* between operations, or 0 */
    bool warming;
    bool verify;
    bool strings;
    bool gets; /* whole records */
    bool replaces;
    int error;
    struct checker checker;
    struct results results;
    struct slot slots[];
};

static COLD void give_up(struct client *client, int rc)
{
    if (!client->error)
        client->error = fail_library(rc);
    client->board->stop = true;
}

static COLD enum status status_of_failure(struct slot *slot, enum op op, int rc)
{
    struct client *client = slot->client;
    bool deletes_own = op == OP_DELETE && !client->settings->run_trace;

    if (rc != -ENOENT) {
        give_up(client, rc);
        return STATUS_ERROR;
    }
    if (!deletes_own && checker_may_miss(&client->checker, slot->key, slot->index))
        return STATUS_NOT_FOUND;
    checker_complain(&client->checker, slot->key, "not found, although it had been inserted");
    client->results.totals[TOTAL_LOST]++;
    return plan_may_miss(client->plan) ? STATUS_UNEXPECTED : STATUS_NOT_FOUND;
}

static INLINE void measure(struct client *client, enum op op, enum status status, uint64_t ns)
{
    if (!client->warming)
        measure_add(&client->results.measures[op], status, ns);
}

static struct rdmx_counters counters_of(const struct client *client)
{
    struct rdmx_counters counters = {.size = sizeof(counters)};

    rdmx_worker_counters(client->fibers->worker, &counters);
    return counters;
}

/*
 * A store that gives way by itself does not call wait(), so its waits are the worker's round trips.
 * Only at depth 1 can those be told apart by the kind of operation, which is now @kind.
 */
static void change_kind(struct client *client, enum op kind)
{
    if (client->plan->store.needs.flags & RDMX_YCSB_GIVES_WAY && client->fibers->depth == 1) {
        uint64_t round_trips = counters_of(client).round_trips;

        client->results.measures[client->kind].waits += round_trips - client->round_trips;
        client->round_trips = round_trips;
    }
    client->kind = kind;
}

/* Start the clock, unless it runs from when the operation was due. */
static INLINE void begin(struct slot *slot, enum op op)
{
    if (op != slot->client->kind)
        change_kind(slot->client, op);
    if (!slot->start_ns)
        slot->start_ns = now_ns();
    slot->clock = slot->client->checker.clock;
}

/* Account for a call of the store that has just returned @rc. */
static INLINE enum status finish(struct slot *slot, enum op op, int rc)
{
    struct client *client = slot->client;
    enum status status = rc >= 0 ? STATUS_OK : status_of_failure(slot, op, rc);

    client->end_ns = now_ns();
    measure(client, op, status, client->end_ns - slot->start_ns);
    if (slot->fiber->waits && !(client->plan->store.needs.flags & RDMX_YCSB_GIVES_WAY)) {
        client->results.measures[op].waits += slot->fiber->waits;
        slot->fiber->waits = 0;
    }
    slot->start_ns = 0;
    return status;
}

static void record_check(struct client *client, bool right, uint64_t start_ns)
{
    client->results.totals[TOTAL_WRONG] += !right;
    measure(client, OP_VERIFY, right ? STATUS_OK : STATUS_UNEXPECTED, now_ns() - start_ns);
}

static inline struct fields choose_fields(struct client *client, bool all)
{
    uint32_t count = (uint32_t)client->settings->record.fields;
    uint32_t field = all ? 0 : (uint32_t)random_below(&client->random, count);

    return (struct fields){field, all || !count ? count : field + 1};
}

/* Check @fields of the whole record of @key, which is @len bytes at @data. */
static bool check_whole(struct slot *slot, struct key key, struct fields fields, const void *data,
                        size_t len)
{
    const struct record_settings *record = &slot->client->settings->record;
    struct checker *checker = &slot->client->checker;

    if (record->resize && !layout_spread(&slot->layout, len))
        return checker_complain(checker, key, "it has %zu bytes, which no write gave it", len);
    if (!record->resize)
        layout_set(&slot->layout, key.id);
    if (len != slot->layout.offsets[record->fields])
        return checker_complain(checker, key, "it has %zu bytes, not %u", len,
                                slot->layout.offsets[record->fields]);
    return checker_record(checker, key, &slot->layout, fields, data, slot->clock);
}

static enum status read_fields(struct slot *slot)
{
    struct client *client = slot->client;
    struct fields fields = choose_fields(client, client->settings->record.read_all);
    const uint32_t *offsets = slot->layout.offsets;
    unsigned char *data;
    enum status status;
    uint32_t len;

    layout_set(&slot->layout, slot->key.id);
    data = slot->record + offsets[fields.first];
    len = offsets[fields.end] - offsets[fields.first];
    /* Else a store that copied nothing might pass with the previous operation's bytes. */
    if (client->verify)
        memset(data, 0, len);
    begin(slot, OP_READ);
    status = finish(
        slot, OP_READ,
        client->store->read(&slot->fiber->handle, slot->key.id, offsets[fields.first], data, len));
    if (status == STATUS_OK && client->verify)
        record_check(client,
                     checker_record(&client->checker, slot->key, &slot->layout, fields,
                                    slot->record, slot->clock),
                     client->end_ns);
    return status;
}

static INLINE enum status do_read(struct slot *slot)
{
    struct client *client = slot->client;
    uint32_t size = client->plan->store.job.record_bytes;
    enum status status;
    int len;

    if (!client->gets)
        return read_fields(slot);
    if (client->verify)
        memset(slot->record, 0, size);
    begin(slot, OP_READ);
    len = client->store->get(&slot->fiber->handle, slot->key.id, slot->record, size);
    status = finish(slot, OP_READ, len);
    if (status == STATUS_OK && client->verify)
        record_check(
            client,
            check_whole(slot, slot->key, choose_fields(client, true), slot->record, (size_t)len),
            client->end_ns);
    return status;
}

/* Have the store make the insert or update @op, with @len bytes at @offset of the slot's record. */
static INLINE int change(struct slot *slot, enum op op, uint64_t key, uint32_t offset, uint32_t len)
{
    const struct client *client = slot->client;
    struct rdmx_ycsb_fiber *fiber = &slot->fiber->handle;

    if (op == OP_INSERT)
        return client->store->insert(fiber, key, slot->record, len);
    if (client->replaces)
        return client->store->replace(fiber, key, slot->record, len);
    return client->store->update(fiber, key, offset, slot->record + offset, len);
}

/*
 * Make a change again if it failed with @rc because a failover left it in doubt. Twice does no
 * harm: an insert replaces, and the bytes and their stamp are the same and still the fiber's
 * latest.
 */
static COLD int settle(struct slot *slot, enum op op, uint32_t offset, uint32_t len, int rc)
{
    struct client *client = slot->client;
    uint64_t deadline_ns;

    if (rc != -ECONNRESET || client->settings->replicas == 1)
        return rc;
    deadline_ns = now_ns() + client->settings->timeout_ns;
    while (rc == -ECONNRESET && !client->fibers->error && now_ns() < deadline_ns) {
        /* A cause that the store has noted would hide that of a later failure. */
        if (!client->error)
            failure_clear();
        rc = op == OP_DELETE ? client->store->erase(&slot->fiber->handle, slot->key.id)
                             : change(slot, op, slot->key.id, offset, len);
    }
    client->results.totals[TOTAL_SETTLED] += rc >= 0 || rc == -ENOENT;
    return op == OP_DELETE && rc == -ENOENT ? 0 : rc;
}

static enum status do_write(struct slot *slot, enum op op)
{
    struct client *client = slot->client;
    const struct record_settings *record = &client->settings->record;
    struct fields fields =
        choose_fields(client, op == OP_INSERT || client->replaces || record->write_all);
    uint64_t stamp = client->source.phase == PHASE_LOAD ? STAMP_LOADED : ++slot->stamp;
    const uint32_t *offsets = slot->layout.offsets;
    uint64_t key = slot->key.id;
    uint32_t offset, len;
    enum status status;
    int rc;

    layout_set(&slot->layout,
               record->resize && op == OP_UPDATE ? random_next(&client->random) : key);
    offset = offsets[fields.first];
    len = offsets[fields.end] - offset;
    for (uint32_t i = fields.first; i < fields.end; i++)
        field_fill(slot->record + offsets[i], offsets[i + 1] - offsets[i], key + slot->layout.salt,
                   i, stamp);
    begin(slot, op);
    rc = change(slot, op, key, offset, len);
    if (rc < 0)
        rc = settle(slot, op, offset, len, rc);
    status = finish(slot, op, rc);
    if (status == STATUS_OK && op == OP_INSERT)
        client->results.totals[TOTAL_INSERTED_BYTES] += len;
    if (status == STATUS_OK && client->verify)
        checker_wrote(&client->checker, key, fields, stamp);
    return status;
}

static void do_read_modify_write(struct slot *slot)
{
    enum status status;
    uint64_t start_ns;

    begin(slot, OP_READ);
    start_ns = slot->start_ns;
    status = do_read(slot);
    if (status == STATUS_OK)
        status = do_write(slot, OP_UPDATE);
    measure(slot->client, OP_RMW, status, slot->client->end_ns - start_ns);
}

static void do_insert(struct slot *slot)
{
    struct client *client = slot->client;
    struct workload *workload = client->workload;
    const struct slot *oldest;
    enum status status;

    slot->insert = workload->inserts - 1;
    TAILQ_INSERT_TAIL(&client->inserting, slot, inserting);
    status = do_write(slot, OP_INSERT);
    TAILQ_REMOVE(&client->inserting, slot, inserting);
    if (status != STATUS_OK || client->error || !workload->inserts)
        return;
    /* Fibers finish in any order, and only an unbroken run of inserts can be announced. */
    oldest = TAILQ_FIRST(&client->inserting);
    workload->inserted[workload->thread] = oldest ? oldest->insert : workload->inserts;
    /* Pairs with the acquire in hear_news(): whoever sees the count can find the records. */
    atomic_store_explicit(&client->progress->inserted, workload->inserted[workload->thread],
                          memory_order_release);
}

static void do_delete(struct slot *slot)
{
    struct client *client = slot->client;
    const struct workload *workload = client->workload;
    struct rdmx_ycsb_fiber *fiber = &slot->fiber->handle;
    uint64_t start_ns;
    int rc;

    /* Whoever misses the record from now on sees why. */
    if (workload->deleted)
        client->progress->deleted = workload->deleted[workload->thread];
    begin(slot, OP_DELETE);
    rc = client->store->erase(fiber, slot->key.id);
    if (rc < 0)
        rc = settle(slot, OP_DELETE, 0, 0, rc);
    if (finish(slot, OP_DELETE, rc) != STATUS_OK || !client->verify || !workload->deleted)
        return;
    start_ns = client->end_ns;
    change_kind(client, OP_VERIFY);
    rc = client->store->read(fiber, slot->key.id, 0, slot->record, 0);
    slot->fiber->waits = 0;
    if (rc < 0 && rc != -ENOENT)
        give_up(client, rc);
    else
        record_check(client,
                     rc < 0 || checker_complain(&client->checker, slot->key,
                                                "found, although it had been deleted"),
                     start_ns);
}

static void check_scanned(struct slot *slot, struct key key, const void *data, size_t len)
{
    struct client *client = slot->client;
    uint64_t start_ns = now_ns();

    slot->scan.right = checker_scan_key(&client->checker, &slot->scan, key) &&
                       check_whole(slot, key, choose_fields(client, true), data, len);
    slot->checking_ns += now_ns() - start_ns;
}

static void found(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len)
{
    struct slot *slot = ((struct fiber *)fiber)->owner;

    if (slot->client->strings)
        give_up(slot->client, fail(-EINVAL, "keys are strings, and the store called found()"));
    else if (slot->scan.right)
        check_scanned(slot, (struct key){key, NULL}, data, len);
    slot->scan.found++;
}

static void found_string(struct rdmx_ycsb_fiber *fiber, const void *key, size_t key_len,
                         const void *data, size_t len)
{
    struct slot *slot = ((struct fiber *)fiber)->owner;
    char name[MAX_KEY_BYTES + 1];

    if (!slot->client->strings) {
        give_up(slot->client,
                fail(-EINVAL, "keys are numbers, and the store called found_string()"));
    } else if (slot->scan.right) {
        *(char *)mempcpy(name, key, min_u64(key_len, MAX_KEY_BYTES)) = '\0';
        check_scanned(slot, (struct key){hash_bytes(key, key_len, 0), name}, data, len);
    }
    slot->scan.found++;
}

static void do_scan(struct slot *slot, uint32_t count)
{
    struct client *client = slot->client;
    int rc;

    slot->scan.found = slot->checking_ns = 0;
    if (client->verify)
        checker_scan_begin(&client->checker, &slot->scan, slot->key, count);
    begin(slot, OP_SCAN);
    rc = client->store->scan(&slot->fiber->handle, slot->key.id, count);
    slot->start_ns += slot->checking_ns;
    if (finish(slot, OP_SCAN, rc) == STATUS_OK && client->verify)
        record_check(client, checker_scan_end(&client->checker, &slot->scan),
                     client->end_ns - slot->checking_ns);
    client->results.totals[TOTAL_SCANNED] += slot->scan.found;
}

static INLINE void perform(struct slot *slot, struct request request)
{
    struct client *client = slot->client;

    slot->key.id = request.key;
    slot->index = client->workload->index;
    if (client->strings) {
        slot->key = source_string(&client->source, request.key, slot->name);
        slot->fiber->handle.key = slot->key.name;
        slot->fiber->handle.key_len = strlen(slot->key.name);
    }
    if (request.op == OP_READ)
        do_read(slot);
    else if (request.op == OP_UPDATE)
        do_write(slot, OP_UPDATE);
    else if (request.op == OP_INSERT)
        do_insert(slot);
    else if (request.op == OP_SCAN)
        do_scan(slot, request.count);
    else if (request.op == OP_RMW)
        do_read_modify_write(slot);
    else if (request.op == OP_DELETE)
        do_delete(slot);
    else
        give_up(client, -ENOENT);
}

static void hear_news(struct client *client)
{
    struct workload *workload = client->workload;

    for (uint64_t i = 0; i < workload->threads; i++) {
        const struct progress *other = &client->board->threads[i];

        workload->inserted[i] = atomic_load_explicit(&other->inserted, memory_order_acquire);
        if (workload->deleted)
            workload->deleted[i] = other->deleted;
    }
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
    uint64_t due_ns =
        client->paced_from_ns + (uint64_t)(((double)number + turn) * client->interval_ns);
    struct rdmx_ycsb_fiber *fiber = &slot->fiber->handle;

    for (;;) {
        uint64_t end_ns = client->warming ? UINT64_MAX : client->deadline_ns;
        uint64_t until_ns = min_u64(due_ns, end_ns);
        uint64_t now = now_ns();

        if (now >= until_ns) {
            slot->start_ns = client->settings->report.intended ? due_ns : 0;
            return due_ns < end_ns;
        }
        if (stopping(client) || fiber->pause(fiber, min_u64(until_ns - now, LONGEST_PAUSE_NS)) < 0)
            return false;
    }
}

/* Add the worker's counters to the totals, or take them away. */
static void count_traffic(struct client *client, uint64_t sign)
{
    struct rdmx_counters counters = counters_of(client);
    uint64_t *totals = client->results.totals;

    totals[TOTAL_OPERATIONS] += sign * client->done;
    totals[TOTAL_ROUND_TRIPS] += sign * counters.round_trips;
    totals[TOTAL_REQUESTS] += sign * counters.operations;
    totals[TOTAL_BYTES] += sign * counters.bytes;
    totals[TOTAL_DOORBELLS] += sign * counters.doorbells;
    totals[TOTAL_EMULATED] += sign * counters.emulated;
    change_kind(client, client->kind);
}

static uint64_t after(uint64_t ns, double seconds)
{
    return ns + (uint64_t)ceil(seconds * NS_PER_S);
}

/* Forget all but what went wrong, and start the count and the time. What is in flight counts. */
static void start_measuring(struct client *client)
{
    const struct settings *s = client->settings;
    struct results *results = &client->results;
    struct source *source = &client->source;
    bool timed = source->phase == plan_last_phase(client->plan) && s->seconds > 0;

    memset(results->totals + TOTAL_OPERATIONS, 0,
           (TOTAL_KINDS - TOTAL_OPERATIONS) * sizeof(results->totals[0]));
    count_traffic(client, UINT64_MAX);
    results->timeline = (struct timeline){0};
    for (size_t op = 0; op < OP_KINDS; op++)
        results->measures[op].waits = 0;
    if (client->warming && !s->run_trace)
        client->quota = client->done + min_u64(source->share, INT64_MAX);
    client->warming = false;
    client->start_ns = client->end_ns;
    client->deadline_ns = timed ? after(client->start_ns, s->seconds) : UINT64_MAX;
}

static void work(struct fiber *fiber)
{
    struct slot *slot = fiber->owner;
    struct client *client = slot->client;
    _Atomic uint64_t *done = &client->progress->done[client->source.phase];

    while (client->issued < client->quota && !stopping(client)) {
        uint64_t number;

        if (client->end_ns >= client->deadline_ns) {
            if (!client->warming)
                break;
            start_measuring(client);
            continue;
        }
        number = client->issued++;
        if (client->interval_ns > 0 && !pace(slot, number))
            break;
        if (number >= client->news_at)
            hear_news(client);
        perform(slot, source_next(&client->source));
        timeline_add(&client->results.timeline, client->end_ns - client->start_ns);
        atomic_store_explicit(done, ++client->done, memory_order_relaxed);
    }
}

int client_run(struct client *client, enum phase phase, uint64_t start_ns)
{
    const struct settings *s = client->settings;
    bool grows = s->shares[OP_INSERT] > 0 || s->shares[OP_DELETE] > 0;
    int rc;

    source_init(&client->source, client->plan, phase, client->workload);
    client->quota = client->source.share;
    client->issued = client->done = 0;
    client->news_at = phase == PHASE_RUN && grows ? 0 : UINT64_MAX;
    client->paced_from_ns = client->end_ns = start_ns;
    if (phase == plan_last_phase(client->plan) && s->target)
        client->interval_ns = (double)(NS_PER_S * client->workload->threads) / (double)s->target;
    start_measuring(client);
    if (phase == PHASE_RUN && s->warmup > 0) {
        client->warming = true;
        client->deadline_ns = after(start_ns, s->warmup);
        client->quota = s->run_trace ? client->quota : UINT64_MAX;
    }

    rc = fibers_run(client->fibers, work);
    if (client->warming) {
        if (rc == 0 && client->done && !stopping(client))
            give_up(client, fail(-EINVAL, "the warm-up used up a thread's share of the run trace; "
                                          "shorten --warmup"));
        start_measuring(client);
    }
    client->results.runtime_ns = now_ns() - client->start_ns;
    count_traffic(client, 1);
    return rc < 0 ? rc : client->error;
}

const struct rdmx_worker *client_worker(const struct client *client)
{
    return client->fibers->worker;
}

void client_collect(struct client *client, struct results *sum)
{
    client->results.totals[TOTAL_LOST] += checker_unexplained(&client->checker);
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
    slot->fiber = &client->fibers->each[index];
    slot->fiber->owner = slot;
    slot->fiber->handle.found = found;
    slot->fiber->handle.found_string = found_string;
    slot->stamp = (client->workload->thread * s->depth + index + 1) << STAMP_COUNT_BITS;
    slot->record = allocate(1, client->plan->store.job.record_bytes);
    return slot->record ? 0 : -ENOMEM;
}

int client_open(const struct plan *plan, struct board *board, const struct key_list *loaded,
                uint32_t thread, struct client **out)
{
    const struct settings *s = &plan->settings;
    const struct record_settings *record = &s->record;
    struct client *client = *out = allocate(1, sizeof(*client) + s->depth * sizeof(struct slot));
    uint64_t number = plan->store.job.rank * s->threads + thread;
    bool whole = record->resize || record->fields <= 1;
    int rc;

    if (!client)
        return -ENOMEM;
    client->plan = plan;
    client->settings = s;
    client->store = &plan->store.ops;
    client->board = board;
    client->progress = &board->threads[number];
    client->random = random_stream(s->seed, ~number);
    client->verify = record->verify;
    client->strings = plan_has_strings(plan);
    client->gets = client->store->get && (whole || record->read_all);
    client->replaces = client->store->replace && (whole || record->write_all);
    TAILQ_INIT(&client->inserting);
    client->checker.settings = s;
    client->checker.loaded = loaded;
    client->checker.board = board;
    client->checker.workload = client->workload = workload_create(s, number);
    client->checker.missed = allocate(board->count, sizeof(*client->checker.missed));
    if (!client->workload || !client->checker.missed)
        return -ENOMEM;
    rc = fibers_open(&plan->store, thread, s->timeout_ns, &board->abandon, &client->fibers);
    for (uint64_t i = 0; i < s->depth && rc == 0; i++)
        rc = open_slot(client, i);
    return rc;
}

void client_close(struct client *client)
{
    if (!client)
        return;
    fibers_close(client->fibers);
    for (uint64_t i = 0; i < client->settings->depth; i++) {
        free(client->slots[i].layout.offsets);
        free(client->slots[i].record);
    }
    free(client->checker.missed);
    free(client->workload);
    free(client);
}
