/* What the simulator prints about programs: violations, the trace and the summary. */
#include <errno.h>
#include <inttypes.h>
#include <json-c/json.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"

#define MAX_REPORTS 100

#define COUNTER(field) .name = #field, .offset = offsetof(struct counters, field)

static const struct {
    const char *name;
    size_t offset;
} columns[] = {
    {COUNTER(operations)},  {COUNTER(reads)},  {COUNTER(writes)},     {COUNTER(sends)},
    {COUNTER(atomics)},     {COUNTER(bytes)},  {COUNTER(doorbells)},  {COUNTER(fences)},
    {COUNTER(round_trips)}, {COUNTER(errors)}, {COUNTER(violations)},
};

const char *transport_name(enum transport transport)
{
    static const char *const names[] = {"RC", "UC", "UD", "DCI", "DCT", "XRC send", "XRC receive"};

    return names[transport];
}

const char *state_name(enum ibv_qp_state state)
{
    static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

    return (size_t)state < COUNT_OF(names) ? names[state] : "an unknown state";
}

__attribute__((format(printf, 5, 0))) static void
print_report(struct process *process, const char *kind, const struct qp *qp, const struct wqe *wqe,
             const char *format, va_list arguments)
{
    fprintf(stderr, "rdmx sim: %s%s[%d]: ", kind, process->name, process->pid);
    if (qp)
        fprintf(stderr, "%s QP %#" PRIx32 ": ", transport_name(qp->transport), qp->number);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    if (wqe) {
        fputs("    ", stderr);
        wqe_describe(wqe, stderr);
        fputc('\n', stderr);
        wqe_dump(wqe, stderr);
    }
    fflush(stderr);
}

/* Counts one more of its @kind. Returns whether it is still to be printed. */
static bool is_within_cap(uint64_t *count, const char *kind)
{
    if (++*count == MAX_REPORTS + 1)
        say("further %s are not printed", kind);
    return *count <= MAX_REPORTS;
}

__attribute__((format(printf, 4, 0))) static void
report_violation(struct process *process, const struct qp *qp, const struct wqe *wqe,
                 const char *format, va_list arguments)
{
    process->counters.violations++;
    if (process->expected_violations) {
        process->expected_violations--;
        if (is_within_cap(&process->sim->remarks, "remarks"))
            print_report(process, "expected violation: ", qp, wqe, format, arguments);
    } else if (is_within_cap(&process->sim->violations, "violations")) {
        print_report(process, "violation: ", qp, wqe, format, arguments);
    }
}

void violation(struct process *process, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    report_violation(process, NULL, NULL, format, arguments);
    va_end(arguments);
}

void qp_violation(struct qp *qp, const struct wqe *wqe, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    report_violation(owner_of(&qp->object), qp, wqe, format, arguments);
    va_end(arguments);
}

void remark(struct process *process, const char *format, ...)
{
    va_list arguments;

    if (!is_within_cap(&process->sim->remarks, "remarks"))
        return;
    va_start(arguments, format);
    print_report(process, "", NULL, NULL, format, arguments);
    va_end(arguments);
}

static FILE *open_output(const char *path)
{
    FILE *file;

    if (!path)
        return NULL;
    file = strcmp(path, "-") == 0 ? stderr : fopen(path, "we");
    if (!file) {
        say("cannot write %s: %s", path, strerror(errno));
        exit(EXIT_USAGE);
    }
    return file;
}

void report_open(struct sim *sim)
{
    sim->trace = open_output(sim->options.trace_path);
    sim->json = open_output(sim->options.json_path);
}

static const char *syndrome_name(enum syndrome syndrome)
{
    static const char *const names[] = {
        [SUCCESS] = "SUCCESS",
        [LOCAL_LENGTH] = "LOC_LEN_ERR",
        [LOCAL_OPERATION] = "LOC_QP_OP_ERR",
        [LOCAL_PROTECTION] = "LOC_PROT_ERR",
        [FLUSHED] = "WR_FLUSH_ERR",
        [BIND_FAILED] = "MW_BIND_ERR",
        [REMOTE_INVALID] = "REM_INV_REQ_ERR",
        [REMOTE_ACCESS] = "REM_ACCESS_ERR",
        [REMOTE_OPERATION] = "REM_OP_ERR",
        [RETRIES_EXCEEDED] = "RETRY_EXC_ERR",
        [RNR_RETRIES_EXCEEDED] = "RNR_RETRY_EXC_ERR",
    };

    return names[syndrome];
}

void report_request(const struct qp *qp, const struct request *request, enum syndrome syndrome)
{
    const struct sim *sim = sim_of(qp);

    if (!sim->trace)
        return;
    fprintf(sim->trace, "%.*f pid=%d qp=%#" PRIx32 " %s ", sim->virtual_time ? 9 : 6,
            (double)(sim->now_ns - sim->started_ns) / SECOND, owner_of(&qp->object)->pid,
            qp->number, transport_name(qp->transport));
    wqe_describe(&request->wqe, sim->trace);
    fprintf(sim->trace, " trip=%" PRIu64 " %s\n", request->depth, syndrome_name(syndrome));
}

static uint64_t column_value(const struct process *process, size_t column)
{
    return *(const uint64_t *)((const char *)&process->counters + columns[column].offset);
}

static void add(json_object *row, const char *key, json_object *value)
{
    if (!row || !value || json_object_object_add(row, key, value) < 0)
        die("cannot report the counters");
}

void report_counters(const struct process *process, FILE *out)
{
    json_object *row = json_object_new_object();

    add(row, "pid", json_object_new_int(process->pid));
    add(row, "name", json_object_new_string(process->name));
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        add(row, columns[i].name, json_object_new_uint64(column_value(process, i)));

    /* Scripts match the text, so it has no spaces. */
    const char *text = json_object_to_json_string_ext(row, JSON_C_TO_STRING_NOSLASHESCAPE);

    if (!text)
        die("cannot report the counters");
    fprintf(out, "%s\n", text);
    json_object_put(row);
}

static void print_table(const struct sim *sim)
{
    const struct process *process;

    fprintf(stderr, "%8s %-15s", "pid", "name");
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        fprintf(stderr, " %11s", columns[i].name);
    TAILQ_FOREACH(process, &sim->departed, link) {
        fprintf(stderr, "\n%8d %-15s", process->pid, process->name);
        for (size_t i = 0; i < COUNT_OF(columns); i++)
            fprintf(stderr, " %11" PRIu64, column_value(process, i));
    }
    fputc('\n', stderr);
}

static bool finish_output(FILE *file, const char *path)
{
    if (!file || (!fflush(file) && !ferror(file)))
        return true;
    say("cannot write %s: %s", path, strerror(errno));
    return false;
}

bool report_close(struct sim *sim)
{
    const struct process *process;
    bool traced = finish_output(sim->trace, sim->options.trace_path);

    if (sim->options.summary)
        print_table(sim);
    if (sim->json)
        TAILQ_FOREACH(process, &sim->departed, link)
            report_counters(process, sim->json);
    return finish_output(sim->json, sim->options.json_path) && traced;
}
