/* SPDX-License-Identifier: Apache-2.0 */
/* All that can be known and checked of a run before there is a job. */
#ifndef YCSB_PLAN_H
#define YCSB_PLAN_H

#include "keys.h"
#include "store.h"
#include "trace.h"

enum phase {
    PHASE_LOAD,
    PHASE_RUN,
    PHASES
};

struct plan {
    struct properties props;
    struct settings settings;
    struct trace traces[PHASES]; /* with no path where the operations are generated */
    struct store store;
    struct properties *first; /* of the job's first run, once there has been another */
    bool dry_run;
};

/* Complete @plan from its properties. Any failure is the input's. */
int plan_prepare(struct plan *plan);
void plan_free(struct plan *plan);

/* Forget all but the store and its properties, before preparing another run on it. */
int plan_forget_run(struct plan *plan);

/* Equal for runs that can follow each other on one load; 0 if this one needs a job of its own. */
uint64_t plan_load_digest(const struct plan *plan);

static inline bool plan_has_strings(const struct plan *plan)
{
    return plan->store.job.key_bytes;
}

/* Whether a key may be missing and the store be right. */
static inline bool plan_may_miss(const struct plan *plan)
{
    return plan->settings.run_trace || plan->settings.shares[OP_DELETE] > 0;
}

/* How many operations the whole job does in @phase; UINT64_MAX if only time ends it. */
uint64_t plan_operations(const struct plan *plan, enum phase phase);

/* The last phase, which is the one that is paced, timed and reported. */
static inline enum phase plan_last_phase(const struct plan *plan)
{
    return plan->settings.transactions ? PHASE_RUN : PHASE_LOAD;
}

/* One thread's operations in a phase, whether generated or replayed. */
struct source {
    const struct plan *plan;
    enum phase phase;
    struct workload *workload;
    uint64_t next;
    uint64_t share; /* how many it has, from where next starts */
};

void source_init(struct source *source, const struct plan *plan, enum phase phase,
                 struct workload *workload);

/* Only generated operations go on beyond the share. */
static inline struct request source_next(struct source *source)
{
    const struct trace *trace = &source->plan->traces[source->phase];
    uint64_t index = source->next++;

    if (trace->path)
        return trace->requests[index - trace->first];
    if (source->phase == PHASE_RUN)
        return workload_next(source->workload);
    return (struct request){workload_key(&source->plan->settings, index), OP_INSERT, 0};
}

/* The key of the latest request, whose number is @key, as a string. It may lie in @name. */
struct key source_string(const struct source *source, uint64_t key, char name[KEY_NAME_BYTES]);

/* Read into memory the parts of the traces that @count threads from @first on will replay. */
int plan_keep_traces(struct plan *plan, uint64_t first, uint64_t count);

/* Print every thread's operations in turn, instead of running them. */
int plan_print(struct plan *plan);

#endif
