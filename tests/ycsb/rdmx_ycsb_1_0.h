/* SPDX-License-Identifier: Apache-2.0 */
/* rdmx_ycsb.h as 1.0.0 had it, without its comments. It never changes. */
#ifndef RDMX_YCSB_H
#define RDMX_YCSB_H

#include <rdmx/rdmx_sync.h>

#pragma GCC visibility push(default)

struct rdmx_ycsb_job {
    size_t size;
    void *state;
    struct rdmx_cluster *cluster;
    uint32_t rank;
    uint32_t memory_nodes;
    uint32_t compute_nodes;
    uint32_t threads;
    uint32_t depth;
    uint32_t record_bytes;
    uint32_t scan_records;
    uint32_t reserved;
    uint64_t records;
    const char *(*text)(const struct rdmx_ycsb_job *job, const char *key);
    int (*number)(const struct rdmx_ycsb_job *job, const char *key, uint64_t min, uint64_t max,
                  uint64_t *value);
    int (*fail)(int rc, const char *format, ...) __attribute__((format(printf, 2, 3)));
};

struct rdmx_ycsb_needs {
    size_t size;
    uint64_t memory_bytes;
    uint64_t scratch_bytes;
    uint64_t requests;
    uint64_t job_bytes;
    uint64_t thread_bytes;
    uint64_t fiber_bytes;
};

struct rdmx_ycsb_fiber {
    size_t size;
    const struct rdmx_ycsb_job *job;
    struct rdmx_worker *worker;
    uint64_t tag;
    void *scratch;
    void *state;
    void *thread_state;
    uint32_t thread;
    uint32_t index;
    int (*wait)(struct rdmx_ycsb_fiber *fiber, unsigned count);
    int (*pause)(struct rdmx_ycsb_fiber *fiber, uint64_t ns);
    void (*found)(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len);
    struct rdmx_task *task;
    int (*finish)(struct rdmx_ycsb_fiber *fiber, int status);
};

struct rdmx_ycsb_store {
    size_t size;
    const char *name;
    int (*plan)(const struct rdmx_ycsb_job *job, struct rdmx_ycsb_needs *needs);
    int (*open)(const struct rdmx_ycsb_job *job, struct rdmx_worker *worker);
    void (*close)(const struct rdmx_ycsb_job *job);
    int (*start)(struct rdmx_ycsb_fiber *fiber);
    void (*stop)(struct rdmx_ycsb_fiber *fiber);
    int (*insert)(struct rdmx_ycsb_fiber *fiber, uint64_t key, const void *data, size_t len);
    int (*read)(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, void *data, size_t len);
    int (*update)(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t offset, const void *data,
                  size_t len);
    int (*scan)(struct rdmx_ycsb_fiber *fiber, uint64_t key, size_t count);
    int (*erase)(struct rdmx_ycsb_fiber *fiber, uint64_t key);
};

extern const struct rdmx_ycsb_store rdmx_ycsb_store;

#pragma GCC visibility pop

#endif
