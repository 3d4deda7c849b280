/* Opening a store by its charter, which is a record of the job, and making one. */
#include <stdlib.h>

#include "kv/pieces.h"
#include "util/bytes.h"
#include "util/hash.h"
#include "util/opts.h"

#define CHARTER_MAGIC       0x31766b78 /* "xkv1" */
#define DEFAULT_CACHE_BYTES (UINT64_C(256) << 20)

uint64_t rdmxi_long_field(const struct rdmx_kv *kv, struct slice name)
{
    return XXH3_64bits_withSeed(name.bytes, name.len, kv->seed);
}

int rdmxi_bad_key(const void *bytes, size_t len)
{
    if (len <= RDMX_KV_MAX_KEY_BYTES && !bytes)
        return fail(EINVAL, "a key of %zu bytes is NULL", len);
    return fail(EMSGSIZE, "a key has at most %d bytes, not %zu", RDMX_KV_MAX_KEY_BYTES, len);
}

int rdmxi_charter_get(const struct rdmx_kv *kv, struct charter *charter, uint64_t *version)
{
    uint8_t bytes[RDMX_MAX_RECORD_BYTES];
    int len =
        rdmx_cluster_get(kv->cluster, kv->name, bytes, sizeof(bytes), version, RDMX_JOB_TIMEOUT);

    *charter = (struct charter){0};
    if (len < 0 || *version == 0)
        return len;

    struct reader in = {bytes, (size_t)len, false};
    uint64_t magic = get_uint(&in, 4);

    charter->kind = (uint32_t)get_uint(&in, 1);
    charter->flags = (uint32_t)get_uint(&in, 1);
    charter->lock_bits = (uint32_t)get_uint(&in, 1);
    charter->seed = get_uint(&in, 8);
    charter->root.addr.raw = get_uint(&in, 8);
    charter->root.id = get_uint(&in, 8);
    for (unsigned node = 0; in.left && node < MAX_SITES; node++)
        charter->tables[node] = get_uint(&in, 8);
    if (magic != CHARTER_MAGIC || in.overrun || in.left)
        return fail(EINVAL, "the job's record \"%s\" is not a store's; choose another name",
                    kv->name);
    return 0;
}

int rdmxi_charter_swap(const struct rdmx_kv *kv, const struct charter *charter, uint64_t version)
{
    uint8_t bytes[RDMX_MAX_RECORD_BYTES];
    struct writer out = {bytes, sizeof(bytes), false};
    unsigned nodes = MAX_SITES;

    while (nodes && !charter->tables[nodes - 1])
        nodes--;
    put_uint(&out, CHARTER_MAGIC, 4);
    put_uint(&out, charter->kind, 1);
    put_uint(&out, charter->flags, 1);
    put_uint(&out, charter->lock_bits, 1);
    put_uint(&out, charter->seed, 8);
    put_uint(&out, charter->root.addr.raw, 8);
    put_uint(&out, charter->root.id, 8);
    for (unsigned node = 0; node < nodes; node++)
        put_uint(&out, charter->tables[node], 8);
    return rdmx_cluster_swap(kv->cluster, kv->name, bytes, sizeof(bytes) - out.left, version,
                             RDMX_JOB_TIMEOUT);
}

/* A root over one empty leaf. Returns -ESTALE if another process was quicker. */
static int create(struct op *op, const struct rdmx_kv_opts *opts)
{
    struct charter charter = {.kind = opts->kind ? opts->kind : RDMX_KV_HASH,
                              .flags = opts->flags,
                              .lock_bits = opts->lock_bits};
    struct buffer memory = {0};
    struct hold writes = {0};
    int rc = rdmxi_buffer_reserve(op, &memory, 2 * sizeof(struct pieces));

    if (rc != 0)
        return rc;

    struct pieces *leaf = memset(memory.bytes, 0, 2 * sizeof(*leaf)), *root = leaf + 1;
    bool is_kept = false;

    rc = random_bytes(&charter.seed, sizeof(charter.seed));
    if (rc == 0)
        rc = rdmxi_make_leaves(op, leaf, NULL, 0, &writes);
    if (rc == 0)
        rc = rdmxi_make_inner(op, root, 1, &leaf->each->branch, 1, &writes);
    if (rc == 0)
        rc = rdmxi_write_ahead(op, writes.writes, writes.count);
    if (rc == 0) {
        charter.root = root->each->branch.child;
        rc = rdmxi_charter_swap(op->kv, &charter, 0);
        is_kept = rc == 0 || rc == -ETIMEDOUT;
    }
    rdmxi_pieces_close(op, leaf, is_kept);
    rdmxi_pieces_close(op, root, is_kept);
    buffer_close(op, &memory);
    return rc;
}

static int adopt(struct op *op, const struct rdmx_kv_opts *opts)
{
    struct rdmx_kv *kv = op->kv;
    struct charter charter;
    uint64_t version;
    int rc;

    while ((rc = rdmxi_charter_get(kv, &charter, &version)) == 0 && version == 0)
        if ((rc = create(op, opts)) < 0 && rc != -ESTALE)
            break;
    if (rc < 0)
        return rc;
    if (opts->kind && opts->kind != charter.kind)
        return fail(EINVAL, "the store \"%s\" is a %s; open it as that, or choose another name",
                    kv->name, charter.kind == RDMX_KV_HASH ? "hash table" : "tree");
    kv->root = charter.root;
    kv->seed = charter.seed;
    kv->is_hashed = charter.kind == RDMX_KV_HASH;
    rc = rdmxi_site_open(kv, op->worker, rdmx_gaddr_node(kv->root.addr));
    if (rc == -EEXIST)
        return fail(EEXIST,
                    "this process has the store \"%s\" open already; open it once, and share that "
                    "among threads",
                    kv->name);
    if (rc < 0)
        return rc;

    /* The first leaf was made before its memory node could be given a lock table. */
    struct visit visit;

    rc = rdmxi_descend(op, &(struct place){0}, 0, NULL, &visit);
    if (rc != 0)
        return rc == -EHOSTDOWN ? 0 : rc;
    cache_leave(visit.visit);
    return rdmxi_site_open(kv, op->worker, rdmx_gaddr_node(op->spot.node.addr));
}

static int check_opts(const char *name, const struct rdmx_kv_opts *opts)
{
    if (!*name || strlen(name) > RDMX_MAX_NAME_BYTES)
        return fail(EINVAL, "a store's name has from 1 to %d bytes", RDMX_MAX_NAME_BYTES);
    if (opts->kind > RDMX_KV_TREE)
        return fail(EINVAL, "a store's kind is RDMX_KV_HASH or RDMX_KV_TREE, not %u", opts->kind);
    if (opts->flags & ~RDMX_KV_HOST_LOCKS)
        return fail(EINVAL, "unknown store flags %#x", opts->flags & ~RDMX_KV_HOST_LOCKS);
    if (opts->lock_bits && opts->lock_bits != 16 && opts->lock_bits != 64)
        return fail(EINVAL, "a lock word has 16 or 64 bits, not %u", opts->lock_bits);
    return opts->reserved ? fail(EINVAL, "rdmx_kv_open: a reserved field is set") : 0;
}

int rdmx_kv_open(struct rdmx_worker *worker, const char *name, const struct rdmx_kv_opts *opts,
                 struct rdmx_kv **out)
{
    struct rdmx_cluster_info info = {.size = sizeof(info)};
    struct rdmx_kv_opts chosen;
    uint64_t random = 0;
    struct op op;
    int rc = worker && name && out ? opts_read(&chosen, opts) : fail_null();

    if (rc == 0)
        rc = check_opts(name, &chosen);
    if (rc == 0)
        rc = rdmx_cluster_query(rdmx_worker_cluster(worker), &info);
    if (rc == 0)
        rc = random_bytes(&random, sizeof(random));
    if (rc != 0)
        return rc;

    struct rdmx_kv *kv = aligned_alloc(CACHE_LINE, sizeof(*kv));

    if (!kv)
        return fail_memory();
    memset(kv, 0, sizeof(*kv));
    memcpy(kv->name, name, strlen(name) + 1);
    kv->cluster = rdmx_worker_cluster(worker);
    kv->timeout_us = info.timeout_us;
    kv->random = random;
    kv->fork_depth = rdmxi_fork_depth();
    pthread_mutex_init(&kv->mutex, NULL);
    for (unsigned i = 0; i < CHANGE_STRIPES; i++)
        pthread_mutex_init(&kv->stripes[i].mutex, NULL);
    rc = rdmxi_copies_open(&kv->cache,
                           chosen.cache_bytes ? chosen.cache_bytes : DEFAULT_CACHE_BYTES);
    if (rc == 0)
        rc = op_begin(&op, kv, worker);
    if (rc == 0)
        rc = op_end(&op, adopt(&op, &chosen));
    if (rc < 0) {
        rdmx_kv_close(kv);
        return rc;
    }
    *out = kv;
    return 0;
}

void rdmx_kv_close(struct rdmx_kv *kv)
{
    if (!kv || kv_is_inherited(kv))
        return;
    for (unsigned node = 0; node < MAX_SITES; node++)
        rdmx_locks_close(kv->sites[node].locks);
    for (unsigned i = 0; i < CHANGE_STRIPES; i++)
        pthread_mutex_destroy(&kv->stripes[i].mutex);
    pthread_mutex_destroy(&kv->mutex);
    rdmxi_copies_close(&kv->cache);
    free(kv);
}
