/* SPDX-License-Identifier: Apache-2.0 */
/*
 * An ordered store in the memory of one thread, which goes wrong as the property `fault` says: to
 * show that the driver notices. It needs -p insertorder=ordered, and keys below twice recordcount.
 * String keys need -p zeropadding=4.
 */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdmx/rdmx_ycsb.h>

/* Faults strike at this key alone. */
enum {
    VICTIM = 7
};

struct table {
    const char *fault;
    uint64_t slots;
    unsigned changes;
    size_t *lengths;
    unsigned char *records;
};

static uint64_t number_of(const struct rdmx_ycsb_fiber *fiber, uint64_t key)
{
    return fiber->key ? strtoull(fiber->key + strlen("user"), NULL, 10) : key;
}

static bool strikes(const struct rdmx_ycsb_fiber *fiber, uint64_t key, const char *fault)
{
    const struct table *table = fiber->job->state;

    return key == VICTIM && table->fault && strcmp(table->fault, fault) == 0;
}

/* Whether a failover is to cut this change off, as it does every other one. */
static bool cuts(const struct rdmx_ycsb_fiber *fiber, uint64_t key, const char *fault)
{
    return strikes(fiber, key, fault) && ((struct table *)fiber->job->state)->changes++ % 2 == 0;
}

static int end_change(struct rdmx_ycsb_fiber *fiber, uint64_t key)
{
    if (cuts(fiber, key, "made") || strikes(fiber, key, "unsettled"))
        return fiber->job->fail(-ECONNRESET, "the change is in doubt");
    return fiber->pause(fiber, 0);
}

static unsigned char *record(const struct rdmx_ycsb_fiber *fiber, uint64_t key)
{
    return ((struct table *)fiber->job->state)->records + key * fiber->job->record_bytes;
}

static int plan(const struct rdmx_ycsb_job *job, struct rdmx_ycsb_needs *needs)
{
    job->text(job, "fault");
    needs->job_bytes = sizeof(struct table);
    needs->fiber_bytes = job->record_bytes;
    needs->flags = RDMX_YCSB_STRING_KEYS;
    return 0;
}

static int open_table(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker)
{
    struct table *table = job->state;

    (void)worker;
    table->fault = job->text(job, "fault");
    table->slots = 2 * job->records;
    table->lengths = calloc(table->slots, sizeof(*table->lengths));
    table->records = calloc(table->slots, job->record_bytes);
    return table->lengths && table->records ? 0 : -ENOMEM;
}

static void close_table(const struct rdmx_ycsb_job *job)
{
    free(((struct table *)job->state)->lengths);
    free(((struct table *)job->state)->records);
}

static int insert(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len)
{
    struct table *table = fiber->job->state;

    key = number_of(fiber, key);
    if (key >= table->slots)
        return fiber->job->fail(-ERANGE, "the key is too large");
    if (cuts(fiber, key, "unmade"))
        return -ECONNRESET;
    table->lengths[key] = strikes(fiber, key, "lost") ? 0 : len;
    memcpy(record(fiber, key), data, len);
    record(fiber, key)[len - 1] ^= strikes(fiber, key, "flipped");
    return end_change(fiber, key);
}

static int read_record(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, void *data,
                       size_t len)
{
    const struct table *table = fiber->job->state;

    key = number_of(fiber, key);
    if (key >= table->slots || !table->lengths[key])
        return -ENOENT;
    if (strikes(fiber, key, "unsignalled"))
        return fiber->wait(fiber, 1);
    if (!strikes(fiber, key, "uncopied"))
        memcpy(data, record(fiber, key + strikes(fiber, key, "foreign")) + offset, len);
    return fiber->pause(fiber, 0);
}

static int update(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, const void *data,
                  size_t len)
{
    unsigned char *previous = fiber->state;
    unsigned char *at;

    key = number_of(fiber, key);
    if (cuts(fiber, key, "unmade"))
        return -ECONNRESET;
    at = record(fiber, key) + offset;
    if (strikes(fiber, key, "lagging")) {
        /* Each update stores the one before it, so even the first stores a value once written. */
        memcpy(at, previous[len / 2] | previous[len - 1] ? previous : data, len);
        memcpy(previous, data, len);
    } else if (!strikes(fiber, key, "dropped")) {
        memcpy(at, data, strikes(fiber, key, "torn") ? len / 2 : len);
    }
    return end_change(fiber, key);
}

static size_t *length(const struct rdmx_ycsb_fiber *fiber, uint64_t key)
{
    return &((struct table *)fiber->job->state)->lengths[number_of(fiber, key)];
}

static int get(struct rdmx_ycsb_fiber *fiber, uint64_t key, void *data, size_t size)
{
    const struct table *table = fiber->job->state;
    int len = number_of(fiber, key) < table->slots ? (int)*length(fiber, key) : 0;
    int rc = read_record(fiber, key, 0, data, size);

    return rc < 0 ? rc : len;
}

static int replace(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len)
{
    *length(fiber, key) = len - strikes(fiber, key, "shortened");
    return update(fiber, key, 0, data, len);
}

static int erase(struct rdmx_ycsb_fiber *fiber, uint64_t key)
{
    if (!*length(fiber, key))
        return -ENOENT;
    if (cuts(fiber, key, "unmade"))
        return -ECONNRESET;
    *length(fiber, key + (strikes(fiber, key, "greedy") ? 12 : 0)) = 0;
    *length(fiber, key) = strikes(fiber, key, "undeleted");
    return end_change(fiber, key);
}

static void give(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t len)
{
    char name[32];
    size_t key_len = (size_t)snprintf(name, sizeof(name), "user%04u", (unsigned)key);

    if (fiber->key)
        fiber->found_string(fiber, name, key_len, record(fiber, key), len);
    else
        fiber->found(fiber, key, record(fiber, key), len);
}

static int scan(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t count)
{
    const struct table *table = fiber->job->state;

    key = number_of(fiber, key);
    count += strikes(fiber, key, "overlong");
    for (; key < table->slots && count > 0 && !strikes(fiber, key, "short"); key++) {
        uint64_t given = key - strikes(fiber, key, "repeated");

        if (!table->lengths[key] || strikes(fiber, key, "skipped"))
            continue;
        give(fiber, given, table->lengths[given] - strikes(fiber, key, "truncated"));
        count--;
    }
    return fiber->pause(fiber, 0);
}

const struct rdmx_ycsb_store rdmx_ycsb_store = {
    .size = sizeof(rdmx_ycsb_store),
    .name = "faulty",
    .plan = plan,
    .open = open_table,
    .close = close_table,
    .insert = insert,
    .read = read_record,
    .update = update,
    .scan = scan,
    .erase = erase,
    .get = get,
    .replace = replace,
};
