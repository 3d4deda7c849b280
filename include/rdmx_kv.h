/* SPDX-License-Identifier: Apache-2.0 */
/**
 * Key-value stores in a job's memory: a hash table and an ordered tree, which any processes share.
 * The rules of rdmx_cluster.h hold here too.
 *
 * Every call blocks, and gives way on a fiber. A store serves all of a process's threads, each with
 * its own worker, of a depth of 2 or more. Keys and values are bytes, may be empty, and may lie
 * anywhere.
 *
 * Each operation on a key is linearizable, and a writer that is killed has done all of it or
 * nothing. Besides the errors that they name, the calls give:
 *
 *   -EMSGSIZE    a key or a value is over its limit
 *   -ENOSPC      the memory nodes are full; nothing has changed
 *   -ETIMEDOUT   others stayed in the way for the job's timeout
 *   -EBADMSG     something else has written to the store's memory
 *   -ECONNRESET  a failover cut a change off; it was made or not; a get shows what the key holds
 *
 * They also fail as a blocking operation does, and a change may then have been made or not.
 */
#ifndef RDMX_KV_H
#define RDMX_KV_H

#include "rdmx_cluster.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rdmx_kv;

#define RDMX_KV_MAX_KEY_BYTES   1024
#define RDMX_KV_MAX_VALUE_BYTES 1048576

enum rdmx_kv_kind {
    RDMX_KV_HASH = 1,
    RDMX_KV_TREE, /* ordered as by memcmp(), with a prefix first */
};

enum rdmx_kv_flags {
    RDMX_KV_HOST_LOCKS = 1 << 0, /* use no on-chip memory */
};

/** Of the kind and the locks, what the process that creates the store says holds for all. */
struct rdmx_kv_opts {
    size_t size;
    uint64_t cache_bytes; /* of this process's copy of the index; default 256 MiB, as it fills */
    uint32_t kind;        /* enum rdmx_kv_kind; default: as the store is, or else a hash table */
    uint32_t flags;       /* enum rdmx_kv_flags */
    uint32_t lock_bits;   /* 16 or 64; default 16 with native masked atomics and no replicas */
    uint32_t reserved;
};

/**
 * Open the job's store @name, which is created empty if there is none. It lasts as long as the job.
 * The name is that of one of the job's records: see rdmx_cluster_get(). A process opens a store
 * once, and all its threads share that. @worker is only lent.
 * Returns 0, -EEXIST (this process has it open) or -EINVAL (it is of the other kind, or that record
 * is no store).
 */
int rdmx_kv_open(struct rdmx_worker *worker, const char *name, const struct rdmx_kv_opts *opts,
                 struct rdmx_kv **out);

/** Close @kv before its cluster, once no call is using it. Its data stays in the job. */
void rdmx_kv_close(struct rdmx_kv *kv);

struct rdmx_kv_info {
    size_t size;
    uint64_t cached_bytes; /* in this process now */
    uint32_t kind;         /* enum rdmx_kv_kind */
    uint32_t lock_space;   /* enum rdmx_space: of the locks on that node, as is the next */
    uint32_t lock_bits;
    uint32_t reserved;
};

/**
 * Describe @kv and its locks on the memory node or group @node in @info, whose size the caller
 * sets. It may have to set those locks up. Returns 0 or -ESRCH (the job has no such node).
 */
int rdmx_kv_query(struct rdmx_kv *kv, struct rdmx_worker *worker, uint32_t node,
                  struct rdmx_kv_info *info);

/* ---- Reading ---- */

/**
 * Copy the value of @key to the @size bytes at @value, or with a NULL @value only measure it.
 * Returns its length, -ENOENT or -EMSGSIZE (it exceeds @size, and nothing was copied).
 */
int rdmx_kv_get(struct rdmx_kv *kv, struct rdmx_worker *worker, const void *key, size_t key_len,
                void *value, size_t size);

/** The arguments of one rdmx_kv_get(), and its result. */
struct rdmx_kv_item {
    const void *key;
    size_t key_len;
    void *value;
    size_t size;
    int64_t result;
};

/**
 * Get each of @count items, many in one round trip. Each is read at a moment of its own.
 * Returns 0 if every result is a length, -ENOENT or -EMSGSIZE. Otherwise it returns the first other
 * error, and the items that it did not get have that error or -ECANCELED.
 */
int rdmx_kv_get_many(struct rdmx_kv *kv, struct rdmx_worker *worker, struct rdmx_kv_item *items,
                     size_t count);

/**
 * Give @found the first @count records of a tree from @key on, in order. It leaves out none that is
 * there throughout, but is no snapshot. @found may call the store, and its arguments last until it
 * returns: 0 to go on, more to stop, or an error for the scan to return. No exception may leave it.
 * Returns how many it was given, at most INT_MAX, or -EOPNOTSUPP (@kv is a hash table).
 */
int rdmx_kv_scan(struct rdmx_kv *kv, struct rdmx_worker *worker, const void *key, size_t key_len,
                 size_t count,
                 int (*found)(void *arg, const void *key, size_t key_len, const void *value,
                              size_t len),
                 void *arg);

/* ---- Changing ---- */

enum rdmx_kv_put_flags {
    RDMX_KV_IF_ABSENT = 1 << 8,  /* or else -EEXIST */
    RDMX_KV_IF_PRESENT = 1 << 9, /* or else -ENOENT */
};

/** Give @key the @len bytes at @value, in place of any that it had. Returns 0. */
int rdmx_kv_put(struct rdmx_kv *kv, struct rdmx_worker *worker, const void *key, size_t key_len,
                const void *value, size_t len, unsigned flags);

/** Compare and set: put, if the value is @expect. Returns 0, -ENOENT or -ESTALE (it is another). */
int rdmx_kv_swap(struct rdmx_kv *kv, struct rdmx_worker *worker, const void *key, size_t key_len,
                 const void *expect, size_t expect_len, const void *value, size_t len);

/** Overwrite @len bytes at @offset of a value. Returns 0, -ENOENT or -ERANGE (it is too short). */
int rdmx_kv_update(struct rdmx_kv *kv, struct rdmx_worker *worker, const void *key, size_t key_len,
                   size_t offset, const void *data, size_t len);

/** Remove @key, which works on full memory nodes too. Returns 0 or -ENOENT. */
int rdmx_kv_delete(struct rdmx_kv *kv, struct rdmx_worker *worker, const void *key, size_t key_len);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
