/* SPDX-License-Identifier: Apache-2.0 */
/**
 * Locks and validated reads over a cluster's memory. The rules of rdmx_cluster.h hold here too.
 *
 * Each operation may take several round trips, and runs in a task. With RDMX_WAIT in its flags the
 * call blocks until it has ended. Without, it may also return RDMX_TASK_POSTED or RDMX_TASK_PAUSED,
 * and the caller drives it with rdmx_task_advance() while its other tasks go on.
 *
 * A @timeout_us bounds the wait for other processes and threads; zero makes one attempt. A call
 * that finds a recovery under way may give that up to a second more. Buffers are as the worker's,
 * so with RDMX_WAIT a small one may lie anywhere. Any operation may also fail as the worker's do,
 * or with -EALREADY (the task is busy).
 *
 * An acquire that fails leaves the caller with no lock. After a release that fails,
 * rdmx_task_kept_lock() says whether it has one. What either left undone is put right with no
 * further call.
 *
 * On a group, lock tables and validated reads go on through a failover, and a release writes to
 * every copy. Reader-writer locks give -EOPNOTSUPP there.
 */
#ifndef RDMX_SYNC_H
#define RDMX_SYNC_H

#include "rdmx_cluster.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rdmx_task;
struct rdmx_locks;

/* ---- Tasks ---- */

enum rdmx_task_status {
    RDMX_TASK_DONE,
    /** Done: the lock is held, but a writer before it was lost, and may have written by half. */
    RDMX_TASK_RECOVERED,
    /** Requests are queued: submit, and advance the task with each completion that has its tag. */
    RDMX_TASK_POSTED,
    /** It waits for time or for another holder: advance it with NULL after doing other work. */
    RDMX_TASK_PAUSED,
};

#define RDMX_TASK_SCRATCH_BYTES 64

/**
 * Open a task, which runs one operation at a time on @worker, in that worker's thread. Its requests
 * carry @tag. It borrows RDMX_TASK_SCRATCH_BYTES of registered, 8-byte aligned memory at @scratch,
 * such as a part of rdmx_worker_scratch(), which no other task and no buffer may share. A task is
 * idle again once it has a lock, so one task can take several. Returns 0.
 */
int rdmx_task_open(struct rdmx_worker *worker, void *scratch, uint64_t tag, struct rdmx_task **out);

/**
 * Close @task before its worker. It gives up a lock that it was taking or releasing, and its place
 * in a line, but not the locks that it has taken. If it has requests out, this drains the worker,
 * and leaves their completions for the caller to drop.
 */
void rdmx_task_close(struct rdmx_task *task);

/**
 * Go on with the task's operation, given one of its completions or NULL.
 * Returns an enum rdmx_task_status, or the operation's error; -EINVAL if the task is idle.
 */
int rdmx_task_advance(struct rdmx_task *task, const struct rdmx_completion *done);

/**
 * After a release on @task has failed, returns 1 if the lock is as it was: the call was refused,
 * or one of its writes had a bad buffer or key. A holder then releases again. Returns 0 if the lock
 * is not the caller's; unless the release ran, it passes on as RDMX_TASK_RECOVERED.
 */
int rdmx_task_kept_lock(const struct rdmx_task *task);

/* ---- Lock tables ---- */

enum rdmx_locks_flags {
    RDMX_LOCKS_NO_HANDOVER = 1 << 0, /* always release through the lock word */
    RDMX_LOCKS_NO_REVOKE = 1 << 1,   /* wait for a silent holder; recover only from a dead one */
};

struct rdmx_locks_opts {
    size_t size;
    uint64_t backoff_ns; /* the longest pause between two attempts; default 100,000 */
    uint32_t word_bits;  /* 16 or 64; default 16 */
    uint32_t handovers;  /* in a row within this process, before others get a turn; default 8 */
    uint32_t flags;      /* enum rdmx_locks_flags */
    uint32_t reserved;
};

/**
 * Open this process's view of @count lock words, which start zeroed at the 8-byte aligned @base in
 * either space of one node. Only these calls touch them. A process opens a table once, after
 * joining, and all its threads share that. Returns 0, -ENOTCONN (not joined), -ERANGE, -EEXIST (it
 * has some of these words open already) or -EOVERFLOW (16-bit words, in the member with id 65535).
 */
int rdmx_locks_open(struct rdmx_cluster *cluster, struct rdmx_gaddr base, uint32_t count,
                    const struct rdmx_locks_opts *opts, struct rdmx_locks **out);

/**
 * Close @locks, once no task is using it. Locks that are still held pass on as RDMX_TASK_RECOVERED.
 * For that, and for what failed before, it waits for the table's node, up to the job's timeout.
 */
void rdmx_locks_close(struct rdmx_locks *locks);

/**
 * Take lock @index and, unless @read is NULL, read what it guards on the same node, with one
 * doorbell. Callers within a process queue in order, and only the first goes to the network. A
 * holder that is dead, gone or silent is first fenced off, and then loses the lock.
 * Returns an enum rdmx_task_status, -EBUSY (taken, and @timeout_us is zero) or -ETIMEDOUT.
 */
int rdmx_locks_acquire(struct rdmx_task *task, struct rdmx_locks *locks, uint32_t index,
                       const struct rdmx_gxfer *read, uint64_t timeout_us, unsigned flags);

/**
 * For a release on a group: its lock guards all the bytes of its writes, even those that they link
 * in, so the library may make them twice.
 */
#define RDMX_REPEATABLE (1U << 17)

/**
 * Do @count writes on the lock's node, in order, and release lock @index, with one doorbell. Any
 * task of the process may release, once the holder's own operations on the data have completed.
 * @writes and their buffers last until the task ends; RDMX_INLINE applies to them.
 * Returns an enum rdmx_task_status, or -EPERM (the process does not hold the lock). After any
 * error, see rdmx_task_kept_lock(). A group's locks are lost with its primary, and then it gives:
 *
 *   -ENOLCK      nothing was written, and what was read under the lock is void; start again
 *   -ECONNRESET  the writes may have been made, on all copies alike: none, all or the first few
 *
 * Without RDMX_REPEATABLE, several writes can end in -ECONNRESET at any change of the group.
 */
int rdmx_locks_release(struct rdmx_task *task, struct rdmx_locks *locks, uint32_t index,
                       const struct rdmx_gxfer *writes, size_t count, unsigned flags);

/**
 * Give up lock @index when it cannot be released. That needs no worker and does not wait. The lock
 * soon passes on as RDMX_TASK_RECOVERED. Any thread may call it, once the holder's own operations
 * on the data have ended. Returns 0 or -EPERM (the process does not hold it).
 */
int rdmx_locks_abandon(struct rdmx_locks *locks, uint32_t index);

/* ---- Reader-writer locks ---- */

enum rdmx_rwlock_mode {
    RDMX_SHARED = 1,
    RDMX_EXCLUSIVE,
};

/**
 * Take the fair lock in the 64-bit @word, which starts zeroed, and read as rdmx_locks_acquire()
 * does. Callers are served in order of arrival, and readers in a row share. The line has room for
 * 65,535 readers and 4,095 writers, and further callers wait for a place. Those that are dead, gone
 * or silent are fenced off and passed. After such a writer, each holder gets RDMX_TASK_RECOVERED
 * until another writer has released the lock. A place that was given up stays in line until its
 * turn, so where there may be one, take and release the lock as a writer before freeing its word.
 *
 * Returns an enum rdmx_task_status, -EBUSY (taken, and @timeout_us is zero), -EOVERFLOW (65,535
 * readers hold it) or -ETIMEDOUT. After that last error the task keeps its place in line, and
 * holds up all behind it: the same call waits on. Meanwhile the task can release locks, and all
 * else gives -EALREADY. Closing the task gives the place up, as does a failure while waiting.
 */
int rdmx_rwlock_acquire(struct rdmx_task *task, struct rdmx_gaddr word, unsigned mode,
                        const struct rdmx_gxfer *read, uint64_t timeout_us, unsigned flags);

/**
 * Do @count writes and release, as rdmx_locks_release() does. Returns an enum rdmx_task_status, or
 * -EPERM (the process does not hold the lock in that @mode).
 */
int rdmx_rwlock_release(struct rdmx_task *task, struct rdmx_gaddr word, unsigned mode,
                        const struct rdmx_gxfer *writes, size_t count, unsigned flags);

/* ---- Validated reads ---- */

/** A sealed block ends in the little-endian XXH3-64 of the bytes before these. */
#define RDMX_CHECKSUM_BYTES 8

/**
 * Seal the @len bytes at @block, its checksum included. A @seed such as the key or the address
 * makes a block that was reused for something else fail too. Returns 0.
 */
int rdmx_checksum_seal(void *block, size_t len, uint64_t seed);

/** Returns 0 if @block is as it was sealed with @seed, or -EBADMSG. */
int rdmx_checksum_check(const void *block, size_t len, uint64_t seed);

/**
 * Read a sealed block, again and again until it is whole. This holds on every device.
 * Returns an enum rdmx_task_status, or -EBADMSG if it was still torn after @timeout_us.
 */
int rdmx_checksum_read(struct rdmx_task *task, const struct rdmx_gxfer *read, uint64_t seed,
                       uint64_t timeout_us, unsigned flags);

/** A versioned block is 64-byte lines, each a little-endian 64-bit version and 56 bytes of data. */
#define RDMX_LINES_BYTES(len) (((len) + 55) / 56 * 64)

/**
 * Spread @len bytes of @data over the RDMX_LINES_BYTES(len) at @block. Each write of a block needs
 * a @version that it has not had before, and covers all its lines. Returns 0.
 */
int rdmx_lines_pack(void *block, const void *data, size_t len, uint64_t version);

/** Gather @len bytes of @data, and the @version unless that is NULL. Returns 0 or -EBADMSG. */
int rdmx_lines_unpack(void *data, const void *block, size_t len, uint64_t *version);

/**
 * Read a versioned block at a 64-byte aligned address until all its lines agree. Returns as
 * rdmx_checksum_read(), or -EOPNOTSUPP where a line can tear: see untorn_bytes.
 */
int rdmx_lines_read(struct rdmx_task *task, const struct rdmx_gxfer *read, uint64_t timeout_us,
                    unsigned flags);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
