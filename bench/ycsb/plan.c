/* SPDX-License-Identifier: Apache-2.0 */
#include "plan.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "sizing.h"
#include "values.h"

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

/* Whether the run has any @op. */
static bool has(const struct plan *plan, enum op op)
{
    const struct settings *s = &plan->settings;

    return s->run_trace ? plan->traces[PHASE_RUN].counts[op] > 0 : s->shares[op] > 0;
}

static int survey_traces(struct plan *plan)
{
    const struct settings *s = &plan->settings;
    int rc = 0;

    plan->traces[PHASE_LOAD] = (struct trace){.path = s->load_trace, .inserts_only = true};
    plan->traces[PHASE_RUN].path = s->run_trace;
    for (struct trace *trace = plan->traces; trace < plan->traces + PHASES && rc == 0; trace++) {
        trace->string_keys = s->string_traces;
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
        warn("the load trace has %" PRIu64 " slices and the run trace %" PRIu64 "; is %s%" PRIu64
             " missing?",
             load->slices, run->slices, fewer->path, fewer->slices);
}

/* Strings that nobody asked for by name are hashed to numbers, if the store cannot take them. */
static int choose_key_form(struct plan *plan)
{
    const struct settings *s = &plan->settings;
    struct store *store = &plan->store;
    struct trace *traces = plan->traces;
    uint32_t traced = (uint32_t)max_u64(traces[0].longest_key, traces[1].longest_key);
    bool asked = s->keys.form == FORM_STRING;
    bool able = store->needs.flags & RDMX_YCSB_STRING_KEYS;

    if (asked && !able)
        return property_fail(&plan->props, "keys",
                             "the store \"%s\" takes only numbers; give it RDMX_YCSB_STRING_KEYS, "
                             "or hash a trace's strings with -p trace.keys=string instead",
                             store->ops.name);
    if (asked && traced > MAX_KEY_BYTES)
        return property_fail(&plan->props, "keys",
                             "a trace has a key of %u bytes, and the limit is %d; hash the keys "
                             "with -p trace.keys=string instead",
                             traced, MAX_KEY_BYTES);
    if (!asked && !(s->keys.form == FORM_OF_TRACE && able && traced && traced <= MAX_KEY_BYTES))
        return traced && store->job.scan_records
                   ? fail(-EINVAL, "the trace's keys are hashed to numbers, so they cannot be "
                                   "scanned; use -p keys=string")
                   : 0;
    traces[0].keeps_names = traces[1].keeps_names = traced;
    store->job.key_bytes =
        (uint32_t)max_u64(traced, s->load_trace && traced ? 0 : key_name_bytes(s));
    return store_expect(store, store->job.records);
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
    if (has(plan, OP_DELETE) && !store->ops.erase)
        return fail(-EINVAL,
                    "this workload deletes, and the store \"%s\" has no erase(); give it one, or "
                    "use --store hash",
                    store->ops.name);
    if (plan->settings.record.resize && !(store->ops.get && store->ops.replace))
        return property_fail(&plan->props, "resizeonupdate",
                             "the store \"%s\" cannot change a record's length; give it get() and "
                             "replace(), or use --store hash",
                             store->ops.name);
    if (job_threads(&plan->settings) * plan->settings.depth > MAX_FIBERS)
        return fail(-EINVAL, "a job can have at most %llu operations in flight; lower --depth",
                    MAX_FIBERS);
    return 0;
}

int plan_prepare(struct plan *plan)
{
    const struct settings *s = &plan->settings;
    struct rdmx_ycsb_job *job = &plan->store.job;
    int rc = settings_read(&plan->props, &plan->settings);

    if (rc == 0)
        rc = property_bool(&plan->props, "dryrun", &plan->dry_run);
    if (rc == 0)
        rc = survey_traces(plan);
    if (rc < 0)
        return rc;
    job->memory_nodes = (uint32_t)s->memory_nodes;
    job->compute_nodes = (uint32_t)s->compute_nodes;
    job->threads = (uint32_t)s->threads;
    job->depth = (uint32_t)s->depth;
    job->record_bytes = (uint32_t)(s->record.fields * s->record.field.max);
    job->scan_records = longest_scan(plan);
    job->records = sizing_records(plan);
    rc = plan->first ? store_expect(&plan->store, job->records)
                     : store_plan(&plan->store, s->store, &plan->props);
    if (rc == 0)
        rc = choose_key_form(plan);
    if (rc < 0)
        return rc;
    compare_slices(plan);
    return check_fit(plan);
}

static void free_run(struct plan *plan)
{
    for (size_t phase = 0; phase < PHASES; phase++)
        trace_free(&plan->traces[phase]);
    properties_free(&plan->props);
}

int plan_forget_run(struct plan *plan)
{
    /* The store may have kept pointers to their values. */
    if (!plan->first) {
        plan->first = plan->store.props = allocate(1, sizeof(*plan->first));
        if (!plan->first)
            return -ENOMEM;
        *plan->first = plan->props;
        plan->props = (struct properties){0};
    }
    free_run(plan);
    return 0;
}

void plan_free(struct plan *plan)
{
    store_close(&plan->store);
    free_run(plan);
    if (plan->first)
        properties_free(plan->first);
    free(plan->first);
}

uint64_t plan_load_digest(const struct plan *plan)
{
    static const char *const of_the_run[] = {
        "threadcount",   "depth",     "cpus",          "operation*",     "maxexecutiontime",
        "warmup",        "target",    "seed",          "*proportion",    "requestdistribution",
        "zipfian.*",     "hotspot*",  "exponential.*", "*scanlength*",   "*allfields",
        "dataintegrity", "trace.run", "measurement*",  "hdrhistogram.*", "label",
        "status",        NULL,
    };
    const struct settings *s = &plan->settings;
    double theta = s->record.field.choice == LENGTH_ZIPFIAN ? s->keys.theta : 0;

    if (!(plan->store.needs.flags & RDMX_YCSB_RUNS_AGAIN) || !s->transactions ||
        has(plan, OP_INSERT) || has(plan, OP_DELETE) || s->launch.kills || s->launch.adds ||
        s->launch.keep_going)
        return 0;
    return hash_bytes(&theta, sizeof(theta),
                      properties_digest(&plan->props, of_the_run) + plan->store.job.key_bytes) |
           1;
}

static uint64_t first_operation(const struct plan *plan, enum phase phase, uint64_t thread)
{
    return slice_start(plan_operations(plan, phase), job_threads(&plan->settings), thread);
}

void source_init(struct source *source, const struct plan *plan, enum phase phase,
                 struct workload *workload)
{
    *source = (struct source){
        .plan = plan,
        .phase = phase,
        .workload = workload,
        .next = first_operation(plan, phase, workload->thread),
    };
    source->share = first_operation(plan, phase, workload->thread + 1) - source->next;
}

struct key source_string(const struct source *source, uint64_t key, char name[KEY_NAME_BYTES])
{
    const struct trace *trace = &source->plan->traces[source->phase];

    if (trace->names)
        return (struct key){key, trace->names[source->next - 1 - trace->first]};
    return key_of_name(key_name(&source->plan->settings, key, name));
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

static int print_operations(struct source *source, const char *table)
{
    char name[KEY_NAME_BYTES];

    for (uint64_t i = 0; i < source->share && !ferror(stdout); i++) {
        struct request request = source_next(source);

        if (request.op == OP_KINDS)
            return -ENOENT;
        printf("%s %s %s", op_name(request.op), table,
               source_string(source, request.key, name).name);
        if (request.op == OP_SCAN)
            printf(" %" PRIu32, request.count);
        putchar('\n');
        source->workload->inserted[source->workload->thread] = source->workload->inserts;
    }
    return 0;
}

int plan_print(struct plan *plan)
{
    const char *table = property_text(&plan->props, "table");
    int rc = plan_keep_traces(plan, 0, job_threads(&plan->settings));

    for (uint64_t thread = 0; thread < job_threads(&plan->settings) && rc == 0; thread++) {
        struct workload *workload = workload_create(&plan->settings, thread);
        struct source source;

        if (!workload)
            return -ENOMEM;
        source_init(&source, plan, plan_last_phase(plan), workload);
        rc = print_operations(&source, table ? table : "usertable");
        free(workload);
    }
    return rc < 0 ? rc : flush_output("the operations");
}
