/* SPDX-License-Identifier: Apache-2.0 */
/**
 * How a store plugs into rdmx-ycsb. Define rdmx_ycsb_store in a shared object, and run it with
 * `rdmx-ycsb --store ./mine.so`.
 *
 * Fibers. Each thread has a worker and `depth` fibers, and each fiber does one operation at a time
 * as straight-line code, on a stack of 256 KiB. It queues requests on the worker with its tag,
 * signals those that it will wait for, and calls wait(). The driver submits for all fibers at once.
 * A fiber gives way only in wait(), pause() and finish(), so what a thread's fibers share needs no
 * lock; a chain must be whole before those, and no mutex may be held across them. With
 * RDMX_YCSB_GIVES_WAY it also does so in every blocking call, as rdmx_fiber.h describes.
 *
 * Errors. A store's functions return zero or a negative errno. -ENOENT is YCSB's NOT_FOUND. Any
 * other ends the run, with the sentence given to fail(), or else the library's. With --replicas, a
 * change that gives -ECONNRESET is made again; only blocking calls go on through a failover.
 */
#ifndef RDMX_YCSB_H
#define RDMX_YCSB_H

#include "rdmx_sync.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/** What a store may use on a memory node, and a device may lack. */
enum rdmx_ycsb_feature {
    RDMX_YCSB_ON_CHIP = 1 << 0,
    RDMX_YCSB_MASKED_ATOMICS = 1 << 1,
};

/** What a store can do, beyond what all must. */
enum rdmx_ycsb_flags {
    /** Its blocking calls may let the thread's other fibers run. */
    RDMX_YCSB_GIVES_WAY = 1 << 0,

    /** It takes string keys from the fiber, and its scans call found_string(). */
    RDMX_YCSB_STRING_KEYS = 1 << 1,

    /**
     * A sweep may run on one load again and again. In between, all fibers stop, the job's threads,
     * depth and scan_records may change, plan() is called, and new fibers start with zeroed state.
     * The store is not opened again, and its properties stay those of the first run.
     */
    RDMX_YCSB_RUNS_AGAIN = 1 << 2,
};

/** The run, as one compute node sees it. Later versions only append fields, here and below. */
struct rdmx_ycsb_job {
    size_t size;
    void *state;                  /* needs.job_bytes, zeroed, from open() on */
    struct rdmx_cluster *cluster; /* from open() on; so is the rank */
    uint32_t rank;
    uint32_t memory_nodes;
    uint32_t compute_nodes;
    uint32_t threads;      /* on each compute node */
    uint32_t depth;        /* fibers on each thread */
    uint32_t record_bytes; /* the longest record */
    uint32_t scan_records; /* the longest scan; 0 if there are none */
    uint32_t key_bytes;    /* the longest string key; 0 if keys are numbers */
    uint64_t records;      /* the most to expect, with the run's inserts */

    /** In plan() and open(): the value of a property, or NULL. Ask in plan() for all you know. */
    const char *(*text)(const struct rdmx_ycsb_job *job, const char *key);

    /** Likewise for a number; @value keeps its default if it is not set. Returns 0 or -EINVAL. */
    int (*number)(const struct rdmx_ycsb_job *job, const char *key, uint64_t min, uint64_t max,
                  uint64_t *value);

    /** Give the cause of an error that is about to be returned. Returns @rc. */
    int (*fail)(int rc, const char *format, ...) __attribute__((format(printf, 2, 3)));

    /**
     * In open(), for the report: the store uses these of enum rdmx_ycsb_feature on memory node
     * @node, and no others. Of a store that never calls it, the report says "unknown".
     * Returns 0, or -EOPNOTSUPP (one is not native at both ends, and RDMX_NATIVE_ONLY is 1).
     */
    int (*uses)(const struct rdmx_ycsb_job *job, uint32_t node, unsigned features);
};

/** What a store asks of the driver. All but size are zero when plan() is called. */
struct rdmx_ycsb_needs {
    size_t size;
    uint64_t memory_bytes;  /* of all memory nodes together, to size a job that is launched */
    uint64_t scratch_bytes; /* registered memory for each fiber */
    uint64_t requests;      /* the most that a fiber queues before it waits; default 4 */
    uint64_t job_bytes;     /* the sizes of the three kinds of state */
    uint64_t thread_bytes;
    uint64_t fiber_bytes;
    uint64_t flags; /* enum rdmx_ycsb_flags */
};

struct rdmx_ycsb_fiber {
    size_t size;
    const struct rdmx_ycsb_job *job;
    struct rdmx_worker *worker; /* the thread's: leave submitting and polling to the driver */
    uint64_t tag;               /* for every request of this fiber */
    void *scratch;              /* aligned to 64 bytes, as all state is */
    void *state;                /* needs.fiber_bytes, zeroed */
    void *thread_state;         /* needs.thread_bytes, zeroed, shared by the thread's fibers */
    uint32_t thread;            /* within the compute node, from 0 */
    uint32_t index;             /* within the thread, from 0 */

    /**
     * Let other fibers run until @count signalled requests of this one have completed.
     * Returns 0, or why the thread is stopping: pass that on, and queue nothing more.
     */
    int (*wait)(struct rdmx_ycsb_fiber *fiber, unsigned count);

    /** Let other fibers run for a turn, and at least @ns: to back off. Returns as wait(). */
    int (*pause)(struct rdmx_ycsb_fiber *fiber, uint64_t ns);

    /** In scan(): hand over the next record. @data is free again on return. */
    void (*found)(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len);

    /**
     * The fiber's task, for the calls of rdmx_sync.h without RDMX_WAIT. finish() takes what such a
     * call returned, and waits and pauses until the task ends. Returns its result, or as wait().
     */
    struct rdmx_task *task;
    int (*finish)(struct rdmx_ycsb_fiber *fiber, int status);

    /** The operation's key if keys are strings, and else NULL. The call's number is its hash. */
    const char *key;
    size_t key_len;

    /** As found(), if keys are strings. They are ordered as by memcmp(), with a prefix first. */
    void (*found_string)(struct rdmx_ycsb_fiber *fiber, const void *key, size_t key_len,
                         const void *data, size_t len);
};

/**
 * A key is any 64-bit number: for YCSB's "user123" it is 123. A record is a run of bytes whose
 * length, which may be zero, is set by insert() or replace(). The driver's buffers are not
 * registered.
 */
struct rdmx_ycsb_store {
    size_t size; /* sizeof(struct rdmx_ycsb_store) */
    const char *name;

    /**
     * Read properties and fill in @needs. It acquires nothing, and may be called again with another
     * number of records, to find how many fit; the last call before open() counts.
     */
    int (*plan)(const struct rdmx_ycsb_job *job, struct rdmx_ycsb_needs *needs);

    /**
     * Build the store or find it, with blocking calls on @worker, which is only lent. Rank 0 has
     * returned before the others are called. close() follows even a failure, and may be NULL.
     */
    int (*open)(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker);
    void (*close)(const struct rdmx_ycsb_job *job);

    /**
     * Optional: set a fiber up, with blocking calls, and release what it has. A thread's fibers
     * start in order and stop in reverse, so fiber 0 can look after the thread's state.
     */
    int (*start)(struct rdmx_ycsb_fiber *fiber);
    void (*stop)(struct rdmx_ycsb_fiber *fiber);

    /** Add a record, or replace the one that has this key. */
    int (*insert)(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len);

    /** Copy out, or overwrite, @len bytes at @offset of a record, as one atomic step. */
    int (*read)(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, void *data, size_t len);
    int (*update)(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, const void *data,
                  size_t len);

    /** Optional: give found() the first @count records from @key on, in ascending order. */
    int (*scan)(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t count);

    /** Optional: delete a record. */
    int (*erase)(struct rdmx_ycsb_fiber *fiber, uint64_t key);

    /**
     * Optional, in place of read() and update() for a whole record; resizeonupdate needs both.
     * get() copies it to the @size bytes at @data, and returns its length. replace() gives a key
     * that is there a record of any length.
     */
    int (*get)(struct rdmx_ycsb_fiber *fiber, uint64_t key, void *data, size_t size);
    int (*replace)(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len);
};

/** The symbol that --store looks for. */
extern const struct rdmx_ycsb_store rdmx_ycsb_store;

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
