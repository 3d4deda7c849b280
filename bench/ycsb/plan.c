/* SPDX-License-Identifier: Apache-2.0 */
#include "plan.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "sizing.h"
#include "values.h"

static uint64_t job_threads(const struct plan *plan)
{
    return plan->settings.threads * plan->settings.compute_nodes;
}

uint64_t plan_operations(const struct plan *plan, enum phase phase)
{
    const struct settings *s = &plan->settings;

    if (plan->traces[phase].path)
        return plan->traces[phase].total;
    if (phase == PHASE_LOAD)
        return s->insert_count;
    return s->operation_count ? s->operation_count : UINT64_MAX;
}

static uint32_t longest_scan(const struct plan *plan)
{
    const struct settings *s = &plan->settings;

    if (s->run_trace)
        return plan->traces[PHASE_RUN].longest_scan;
    return s->transactions && s->shares[OP_SCAN] > 0 ? (uint32_t)s->scan.max : 0;
}

static int survey_traces(struct plan *plan)
{
    const struct settings *s = &plan->settings;
    int rc = 0;

    plan->traces[PHASE_LOAD] = (struct trace){.path = s->load_trace, .inserts_only = true};
    plan->traces[PHASE_RUN].path = s->run_trace;
    for (struct trace *trace = plan->traces; trace < plan->traces + PHASES && rc == 0; trace++) {
        trace->string_keys = s->string_keys;
        rc = trace->path ? trace_survey(trace) : 0;
    }
    return rc;
}

/* No file says that it is the last. But traces that were made together are cut alike. */
static void compare_slices(const struct plan *plan)
{
    const struct trace *load = &plan->traces[PHASE_LOAD];
    const struct trace *run = &plan->traces[PHASE_RUN];
    const struct trace *fewer = load->slices < run->slices ? load : run;

    if (fewer->slices && load->slices != run->slices && !plan->settings.launch.done)
        notice("warning: the load trace has %" PRIu64 " slices and the run trace %" PRIu64
               "; is %s%" PRIu64 " missing?",
               load->slices, run->slices, fewer->path, fewer->slices);
}

static int check_fit(struct plan *plan)
{
    const struct store *store = &plan->store;

    if (plan->dry_run && plan_operations(plan, plan_last_phase(plan)) == UINT64_MAX)
        return property_fail(&plan->props, "operationcount", "--dry-run needs a count");
    if (plan->dry_run)
        return 0;
    if (plan->settings.run_trace && plan_operations(plan, PHASE_LOAD) == 0 &&
        plan->traces[PHASE_RUN].first_op != OP_INSERT)
        return fail(-EINVAL,
                    "nothing is loaded, so the trace %s would look for its keys in an empty store; "
                    "add --load-trace, or the recordcount that it was made with",
                    plan->settings.run_trace);
    if (store->job.scan_records && !store->ops.scan)
        return fail(-EINVAL,
                    "this workload scans, which needs an ordered store, and \"%s\" is not one; "
                    "use --store btree",
                    store->ops.name);
    if (plan->traces[PHASE_RUN].counts[OP_DELETE] && !store->ops.erase)
        return fail(-EINVAL,
                    "this trace deletes, and the store \"%s\" has no erase(); give it one, or use "
                    "--store hash",
                    store->ops.name);
    if (job_threads(plan) * plan->settings.depth > MAX_FIBERS)
        return fail(-EINVAL, "a job can have at most %llu operations in flight; lower --depth",
                    MAX_FIBERS);
    return 0;
}

int plan_prepare(struct plan *plan)
{
    const struct settings *s = &plan->settings;
    int rc = settings_read(&plan->props, &plan->settings);

    if (rc == 0)
        rc = property_bool(&plan->props, "dryrun", &plan->dry_run);
    if (rc == 0)
        rc = survey_traces(plan);
    if (rc < 0)
        return rc;
    plan->store.job = (struct rdmx_ycsb_job){
        .memory_nodes = (uint32_t)s->memory_nodes,
        .compute_nodes = (uint32_t)s->compute_nodes,
        .threads = (uint32_t)s->threads,
        .depth = (uint32_t)s->depth,
        .record_bytes = (uint32_t)(s->record.fields * s->record.field.max),
        .scan_records = longest_scan(plan),
        .records = sizing_records(plan),
    };
    rc = store_plan(&plan->store, s->store, &plan->props);
    if (rc < 0)
        return rc;
    settings_warn_unused(&plan->props);
    compare_slices(plan);
    return check_fit(plan);
}

void plan_free(struct plan *plan)
{
    store_close(&plan->store);
    for (size_t phase = 0; phase < PHASES; phase++)
        free(plan->traces[phase].requests);
    properties_free(&plan->props);
}

static uint64_t first_operation(const struct plan *plan, enum phase phase, uint64_t thread)
{
    return slice_start(plan_operations(plan, phase), job_threads(plan), thread);
}

void source_init(struct source *source, const struct plan *plan, enum phase phase,
                 struct workload *workload)
{
    *source = (struct source){
        .plan = plan,
        .phase = phase,
        .workload = workload,
        .next = first_operation(plan, phase, workload->thread),
        .end = first_operation(plan, phase, workload->thread + 1),
    };
}

int plan_keep_traces(struct plan *plan, uint64_t first, uint64_t count)
{
    int rc = 0;

    for (enum phase phase = PHASE_LOAD; phase < PHASES && rc == 0; phase++) {
        uint64_t start = first_operation(plan, phase, first);

        if (plan->traces[phase].path)
            rc = trace_keep(&plan->traces[phase], start,
                            first_operation(plan, phase, first + count) - start);
    }
    return rc;
}

static void print_operations(struct source *source, const char *table)
{
    char name[KEY_NAME_BYTES];

    while (source->next < source->end && !ferror(stdout)) {
        struct request request = source_next(source);

        printf("%s %s %s", op_name(request.op), table,
               key_name(&source->plan->settings, request.key, name));
        if (request.op == OP_SCAN)
            printf(" %" PRIu32, request.count);
        putchar('\n');
        source->workload->inserted[source->workload->thread] = source->workload->inserts;
    }
}

int plan_print(struct plan *plan)
{
    const char *table = property_text(&plan->props, "table");
    int rc = plan_keep_traces(plan, 0, job_threads(plan));

    for (uint64_t thread = 0; thread < job_threads(plan) && rc == 0; thread++) {
        struct workload *workload = workload_create(&plan->settings, thread);
        struct source source;

        if (!workload)
            return -ENOMEM;
        source_init(&source, plan, plan_last_phase(plan), workload);
        print_operations(&source, table ? table : "usertable");
        free(workload);
    }
    return rc < 0 ? rc : flush_output("the operations");
}
