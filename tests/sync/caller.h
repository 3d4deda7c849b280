/* Callers of the synchronisation layer, which block or are pipelined as the running test says. */
#ifndef RDMX_TESTS_SYNC_CALLER_H
#define RDMX_TESTS_SYNC_CALLER_H

#include <rdmx/rdmx_sync.h>

#include "cluster/split.h"

#define BRIEF_US   2000 /* a timeout that is meant to run out */
#define DATA_WORDS 24   /* of a record: three cache lines */

/* RDMX_WAIT, or zero for a pipelined test. */
extern unsigned way;

int go_blocking(void **state);
int go_pipelined(void **state);

#define ONE_WAY(test, setup)                                                                       \
    {                                                                                              \
#test ", " #setup, test, go_##setup, release_all, NULL                                     \
    }
#define BOTH_WAYS(test) ONE_WAY(test, blocking), ONE_WAY(test, pipelined)

struct caller {
    struct rdmx_worker *worker;
    struct rdmx_task *task;
    uint64_t *data;           /* registered */
    struct rdmx_gxfer record; /* between that and record 0 */
};

/* The caller whose tag and share of the scratch are numbered @slot. */
struct caller caller_on(struct rdmx_worker *worker, unsigned slot);
struct caller new_caller(struct rdmx_cluster *cluster);

/* Take an operation that began with @rc to its end, or only until it pauses. Any thread may. */
int finish(const struct caller *caller, int rc);
int until_paused(const struct caller *caller, int rc);

static inline bool is_running(int rc)
{
    return rc == RDMX_TASK_POSTED || rc == RDMX_TASK_PAUSED;
}

/* Lock words lie below the records, on node 0. */
static inline struct rdmx_gaddr record_at(uint32_t index)
{
    return host_at(0, 1024 + (uint64_t)index * DATA_WORDS * 8);
}

void fill(uint64_t *data, uint64_t value);
bool is_uniform(const uint64_t *data);

struct rdmx_locks *new_locks(struct rdmx_cluster *cluster, struct rdmx_gaddr base,
                             struct rdmx_locks_opts opts);
#define TABLE_LOCKS 8

/* Lock @index and read the caller's record; write that and unlock. Both in the test's way. */
int lock(const struct caller *caller, struct rdmx_locks *locks, uint32_t index,
         uint64_t timeout_us);
int unlock(const struct caller *caller, struct rdmx_locks *locks, uint32_t index);

/* A reader-writer lock, taken and released likewise. Only a writer writes its record. */
#define WORD host_at(0, 512)

int begin(const struct caller *caller, unsigned mode, uint64_t timeout_us, unsigned flags);
int enter(const struct caller *caller, unsigned mode, uint64_t timeout_us);
int leave(const struct caller *caller, unsigned mode);
void set_word(struct rdmx_cluster *memory, uint64_t value);

/* Close the caller's task, and then its worker. */
void dismiss(const struct caller *caller);

struct rdmx_ctx_info device_of(struct rdmx_cluster *cluster);

#endif
