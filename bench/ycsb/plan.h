/* SPDX-License-Identifier: Apache-2.0 */
/* All that can be known and checked of a run before there is a job. */
#ifndef YCSB_PLAN_H
#define YCSB_PLAN_H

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
    bool dry_run;
};

/* Complete @plan from its properties. Any failure is the input's. */
int plan_prepare(struct plan *plan);
void plan_free(struct plan *plan);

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
    uint64_t end;
};

void source_init(struct source *source, const struct plan *plan, enum phase phase,
                 struct workload *workload);

/* Only while next is below end. */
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

/* Read into memory the parts of the traces that @count threads from @first on will replay. */
int plan_keep_traces(struct plan *plan, uint64_t first, uint64_t count);

/* Print every thread's operations in turn, instead of running them. */
int plan_print(struct plan *plan);

#endif
