/* SPDX-License-Identifier: Apache-2.0 */
#include "builtin.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <rdmx/rdmx_kv.h>

#include "store.h"

enum {
    INDEX_BYTES = 64,         /* for each record, in leaves that ascending inserts left half full */
    INLINE_BYTES = 8,         /* a longer key or value lies outside the leaf */
    RECORD_EXTRA = 16,        /* bytes of such a record's own, and the unit of its size */
    EMPTY_BYTES = 256 * 1024, /* on each node, with locks that are not on the chip */
};

static const char *name_of(const struct rdmx_ycsb_job *job)
{
    return ((const struct store *)job)->ops.name;
}

static const char *property(const struct rdmx_ycsb_job *job, const char *name, char key[64])
{
    snprintf(key, 64, "%s.%s", name_of(job), name);
    return key;
}

static int read_opts(const struct rdmx_ycsb_job *job, struct rdmx_kv_opts *opts)
{
    bool tree = name_of(job) == btree_store.name;
    uint64_t cache = UINT64_MAX, bits = 0;
    const char *memory;
    char key[64];

    /* These shaped the stores of 1.0.0, and users' files may have them. */
    job->text(job, tree ? "btree.nodebytes" : "hash.buckets");
    if (job->number(job, property(job, "cachebytes", key), 0, INT64_MAX, &cache) < 0 ||
        job->number(job, property(job, "lockbits", key), 16, 64, &bits) < 0)
        return -EINVAL;
    if (bits && bits != 16 && bits != 64)
        return fail(-EINVAL, "%s=%" PRIu64 ": expected 16 or 64", key, bits);
    *opts = (struct rdmx_kv_opts){
        .size = sizeof(*opts),
        .cache_bytes = cache == UINT64_MAX ? 0 : max_u64(cache, 1),
        .kind = tree ? RDMX_KV_TREE : RDMX_KV_HASH,
        .lock_bits = (uint32_t)bits,
    };
    memory = job->text(job, property(job, "lockmemory", key));
    if (memory && strcasecmp(memory, "host") == 0)
        opts->flags = RDMX_KV_HOST_LOCKS;
    else if (memory && strcasecmp(memory, "onchip") != 0)
        return fail(-EINVAL, "%s=%.100s: expected onchip or host", key, memory);
    return 0;
}

static int plan(const struct rdmx_ycsb_job *job, struct rdmx_ycsb_needs *needs)
{
    uint64_t key = job->key_bytes ? job->key_bytes : sizeof(uint64_t);
    uint64_t record = key <= INLINE_BYTES && job->record_bytes <= INLINE_BYTES
                          ? 0
                          : round_up(key + job->record_bytes + RECORD_EXTRA, RECORD_EXTRA);
    /* An update allocates the new record before it frees the old. */
    uint64_t in_flight = (uint64_t)job->compute_nodes * job->threads * job->depth;

    needs->memory_bytes = job->records * INDEX_BYTES + (job->records + in_flight) * record +
                          (uint64_t)job->memory_nodes * EMPTY_BYTES;
    needs->job_bytes = sizeof(struct rdmx_kv *);
    needs->fiber_bytes = job->record_bytes;
    needs->flags = RDMX_YCSB_GIVES_WAY | RDMX_YCSB_STRING_KEYS | RDMX_YCSB_RUNS_AGAIN;
    return read_opts(job, &(struct rdmx_kv_opts){0});
}

static struct rdmx_kv *kv_of(const struct rdmx_ycsb_job *job)
{
    return *(struct rdmx_kv **)job->state;
}

/* Tell the report what the locks use. Host memory that nobody asked for is an emulation too. */
static int declare(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker, uint32_t node,
                   bool host_locks)
{
    struct rdmx_kv_info info = {.size = sizeof(info)};
    struct rdmx_member member = {0};
    int rc = rdmx_kv_query(kv_of(job), worker, node, &info);
    bool on_chip = info.lock_space == RDMX_ON_CHIP;

    if (rc == 0)
        rc = rdmx_cluster_node(job->cluster, RDMX_MEMORY, node, &member);
    if (rc < 0)
        return rc;
    if (native_only() && !host_locks && !(on_chip && member.on_chip == RDMX_NATIVE))
        return fail(-EOPNOTSUPP,
                    "memory node %u does not offer the native on-chip memory that its locks need, "
                    "and RDMX_NATIVE_ONLY=1 refuses a stand-in; ask for host memory with "
                    "-p %s.lockmemory=host",
                    (uint32_t)member.memory_rank, name_of(job));
    return job->uses(job, node,
                     (on_chip ? RDMX_YCSB_ON_CHIP : 0U) |
                         (info.lock_bits == 16 ? RDMX_YCSB_MASKED_ATOMICS : 0U));
}

static int explain_full(int rc)
{
    return rc == -ENOSPC
               ? fail(rc,
                      "the store is full; raise --size in the command that starts the memory nodes")
               : rc;
}

static int open_store(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker)
{
    struct node_range nodes = addressed_nodes(job->cluster);
    struct rdmx_kv_opts opts = {0};
    int rc = read_opts(job, &opts);

    if (rc == 0)
        rc = rdmx_kv_open(worker, "rdmx-ycsb", &opts, job->state);
    for (uint32_t node = nodes.first; node < nodes.end && rc == 0; node++)
        rc = declare(job, worker, node, opts.flags & RDMX_KV_HOST_LOCKS);
    return explain_full(rc);
}

static void close_store(const struct rdmx_ycsb_job *job)
{
    rdmx_kv_close(kv_of(job));
}

/* The first four arguments of a call on a key. Big-endian numbers are in order as bytes. */
#define ON(fiber, number)                                                                          \
    kv_of((fiber)->job), (fiber)->worker,                                                          \
        (fiber)->key ? (const void *)(fiber)->key : &(uint64_t){htobe64(number)},                  \
        (fiber)->key ? (fiber)->key_len : sizeof(uint64_t)

static int get(struct rdmx_ycsb_fiber *fiber, uint64_t key, void *data, size_t size)
{
    return rdmx_kv_get(ON(fiber, key), data, size);
}

static int read_part(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, void *data,
                     size_t len)
{
    int rc = get(fiber, key, fiber->state, fiber->job->record_bytes);

    if (rc < 0)
        return rc;
    if (offset + len > (size_t)rc)
        return fail(-ERANGE, "a record has %d bytes, too few for its fields", rc);
    memcpy(data, (char *)fiber->state + offset, len);
    return 0;
}

static int insert(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len)
{
    return explain_full(rdmx_kv_put(ON(fiber, key), data, len, 0));
}

static int replace(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len)
{
    return explain_full(rdmx_kv_put(ON(fiber, key), data, len, RDMX_KV_IF_PRESENT));
}

static int update(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, const void *data,
                  size_t len)
{
    return explain_full(rdmx_kv_update(ON(fiber, key), offset, data, len));
}

static int erase(struct rdmx_ycsb_fiber *fiber, uint64_t key)
{
    return rdmx_kv_delete(ON(fiber, key));
}

static int found(void *arg, const void *key, size_t key_len, const void *data, size_t len)
{
    struct rdmx_ycsb_fiber *fiber = arg;
    uint64_t number;

    if (fiber->key) {
        fiber->found_string(fiber, key, key_len, data, len);
        return 0;
    }
    if (key_len != sizeof(number))
        return fail(-EBADMSG, "a scan gave a key of %zu bytes, where all are numbers", key_len);
    memcpy(&number, key, sizeof(number));
    fiber->found(fiber, be64toh(number), data, len);
    return 0;
}

static int scan(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t count)
{
    return rdmx_kv_scan(ON(fiber, key), count, found, fiber);
}

#define COMMON                                                                                     \
    .size = sizeof(struct rdmx_ycsb_store), .plan = plan, .open = open_store,                      \
    .close = close_store, .insert = insert, .read = read_part, .update = update, .erase = erase,   \
    .get = get, .replace = replace

const struct rdmx_ycsb_store hash_store = {COMMON, .name = "hash"};
const struct rdmx_ycsb_store btree_store = {COMMON, .name = "btree", .scan = scan};
