/* SPDX-License-Identifier: Apache-2.0 */
#include "node.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "arguments.h"
#include "client.h"
#include "meeting.h"
#include "report.h"
#include "sizing.h"

enum {
    TERMINAL_NS = 250000000,
    STATUS_NS = 1000000000,
};

struct thread {
    struct node *node;
    struct client *client;
    pthread_t id;
    uint32_t index;
    int rc;
    char cause[FAILURE_BYTES];
};

struct node {
    struct board board;
    struct plan *plan;
    struct rdmx_ycsb_job *job;
    struct rdmx_worker *worker; /* the main thread's */
    struct rdmx_ctx_info device;
    struct key_list loaded;
    struct thread *threads;
    uint64_t start_ns;
    uint64_t shown_ns;
    uint64_t shown_done;
    enum phase phase; /* PHASES while the clients open */
    unsigned run;     /* how many came before it on this load */
    bool terminal;
    struct report report;
    struct results results[PHASES];
};

static const char *const phase_names[PHASES] = {"load", "run"};

static void show_progress(struct node *node)
{
    const struct settings *s = &node->plan->settings;
    const struct report_settings *report = &s->report;
    uint64_t total = plan_operations(node->plan, node->phase);
    uint64_t done = board_done(&node->board, node->phase);
    uint64_t now = now_ns();
    char share[32] = "";

    if (node->job->rank != 0 || !(node->terminal || report->status) ||
        now - node->shown_ns < (node->terminal ? TERMINAL_NS : STATUS_NS))
        return;
    /* A count that time may cut short says nothing of how far the run has come. */
    if (s->seconds + s->warmup == 0 || node->phase != plan_last_phase(node->plan))
        snprintf(share, sizeof(share), " (%.0f%%)", 100.0 * (double)done / (double)total);
    fprintf(stderr, "%s%s%s: %.1f s, %" PRIu64 " operations%s, now %.0f a second%s%s",
            report->label ? report->label : "", report->label ? " " : "", phase_names[node->phase],
            (double)(now - node->start_ns) / NS_PER_S, done, share,
            (double)(done - node->shown_done) * NS_PER_S / (double)(now - node->shown_ns),
            time_label().suffix, node->terminal ? "\033[K\r" : "\n");
    node->shown_ns = now;
    node->shown_done = done;
}

static void clear_progress(const struct node *node)
{
    if (node->terminal && node->shown_ns != node->start_ns)
        fputs("\033[K", stderr);
}

static void *thread_main(void *arg)
{
    struct thread *thread = arg;
    struct node *node = thread->node;

    if (node->phase == PHASES)
        thread->rc =
            client_open(node->plan, &node->board, &node->loaded, thread->index, &thread->client);
    else
        thread->rc = client_run(thread->client, node->phase, node->start_ns);
    if (thread->rc < 0)
        node->board.stop = true;
    snprintf(thread->cause, sizeof(thread->cause), "%s", failure());
    return NULL;
}

static int start_thread(struct node *node, struct thread *thread)
{
    const struct settings *s = &node->plan->settings;
    uint64_t number = node->job->rank * s->threads + thread->index;
    unsigned cpu = s->cpu_count ? s->cpus[number % s->cpu_count] : 0;
    pthread_attr_t attr;
    cpu_set_t cpus;
    int error;

    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    pthread_attr_init(&attr);
    error = s->cpu_count ? pthread_attr_setaffinity_np(&attr, sizeof(cpus), &cpus) : 0;
    if (!error)
        error = pthread_create(&thread->id, &attr, thread_main, thread);
    pthread_attr_destroy(&attr);
    if (error == EINVAL)
        return fail(-error,
                    "cannot pin a thread to CPU %u, which this process may not use; "
                    "check --cpus",
                    cpu);
    return error ? fail(-error, "cannot start a thread: %s; lower -threads", strerror(error)) : 0;
}

static int check_events(struct node *node)
{
    return events_check(&node->report.events, node->job, node->worker);
}

/* While a phase runs, the main thread keeps the board and the progress line. */
static int watch(struct node *node, struct thread *thread)
{
    const struct launch_settings *launch = &node->plan->settings.launch;
    bool eager =
        node->job->compute_nodes > 1 || launch->kills || launch->adds || node->report.events.groups;
    int rc = 0;

    for (;;) {
        struct timespec until;
        long ns;

        clock_gettime(CLOCK_REALTIME, &until);
        ns = until.tv_nsec + (eager ? EVENTS_EVERY_NS : TERMINAL_NS);
        until = (struct timespec){until.tv_sec + ns / (long)NS_PER_S, ns % (long)NS_PER_S};
        if (pthread_timedjoin_np(thread->id, NULL, &until) != ETIMEDOUT)
            return rc;
        if (node->phase == PHASES || rc < 0)
            continue;
        rc = board_exchange(&node->board);
        if (rc == 0)
            rc = check_events(node);
        if (rc < 0)
            node->board.stop = node->board.abandon = true;
        show_progress(node);
    }
}

static int run_threads(struct node *node, enum phase phase)
{
    uint32_t started = 0;
    int rc = 0;

    node->phase = phase;
    node->start_ns = node->shown_ns = now_ns();
    node->shown_done = 0;
    while (started < node->job->threads && (rc = start_thread(node, &node->threads[started])) == 0)
        started++;
    if (rc < 0)
        node->board.stop = true;
    for (struct thread *thread = node->threads; thread < node->threads + started; thread++) {
        int watched = watch(node, thread);

        if (rc == 0)
            rc = thread->rc < 0 ? fail(thread->rc, "%s", thread->cause) : watched;
    }
    clear_progress(node);
    /* An operation that failed on a node's death knows only the symptom. */
    if (rc < 0 && check_events(node) < 0)
        return -EHOSTDOWN;
    return rc;
}

static int run_phase(struct node *node, enum phase phase)
{
    struct results *results = &node->results[phase];
    int rc = run_threads(node, phase);
    int exchanged = board_exchange(&node->board);

    /* The misses of the other nodes' records are judged by how many they deleted in the end. */
    if (phase == PHASE_RUN && node->plan->settings.shares[OP_DELETE] > 0 &&
        meeting_agree(node->job, 0) == 0 && exchanged == 0)
        exchanged = board_exchange(&node->board);
    node->report.start_ns[phase] =
        node->start_ns +
        (phase == PHASE_RUN ? (uint64_t)(node->plan->settings.warmup * NS_PER_S) : 0);
    for (uint32_t i = 0; i < node->job->threads; i++)
        client_collect(node->threads[i].client, results);
    node->report.phases[phase] = results;
    if (meeting_merge(node->job, results) == 0)
        return meeting_agree(node->job, rc < 0 ? rc : exchanged);
    node->report.partial = node->job->compute_nodes > 1 ? results : NULL;
    return -EIO;
}

static int open_shared(struct node *node)
{
    int rc = board_open(&node->board, node->job, node->worker, node->run);

    return rc < 0 || node->run > 0 ? rc : store_open(&node->plan->store, node->worker);
}

/* The checks of scans and traces need the loaded keys, and the report their number. */
static int list_loaded(struct node *node)
{
    const struct plan *plan = node->plan;
    const struct settings *s = &plan->settings;
    bool checked = s->record.verify && (node->job->scan_records || s->run_trace) &&
                   !plan->traces[PHASE_RUN].counts[OP_DELETE];
    int rc = 0;

    if (checked || (s->load_trace && node->job->rank == 0 && node->run == 0)) {
        rc = key_list_fill(&node->loaded, s, &plan->traces[PHASE_LOAD],
                           checked && plan_has_strings(plan));
        node->report.distinct_keys = node->loaded.count;
    }
    if (!checked)
        key_list_free(&node->loaded);
    return rc;
}

static int fit_to_job(struct node *node)
{
    struct node_range nodes = addressed_nodes(node->job->cluster);
    struct rdmx_member member;
    uint64_t smallest = UINT64_MAX;

    for (uint32_t rank = nodes.first; rank < nodes.end; rank++) {
        int rc = rdmx_cluster_node(node->job->cluster, RDMX_MEMORY, rank, &member);

        if (rc < 0)
            return fail_library(rc);
        smallest = min_u64(smallest, member.memory_bytes);
    }
    return sizing_for_job(node->plan, &node->device, smallest);
}

static int open_private(struct node *node)
{
    struct plan *plan = node->plan;
    const struct settings *s = &plan->settings;
    struct rdmx_worker_opts opts = {
        .size = sizeof(opts),
        .scratch_bytes = max_u64(board_bytes(node->job), plan->store.needs.scratch_bytes),
        .chunk_bytes = CHUNK_BYTES,
        .timeout_us = s->timeout_ns / NS_PER_US,
    };
    int rc = node->job->rank == 0 ? outputs_check(&s->report) : 0;

    if (rc == 0)
        rc = plan_keep_traces(plan, node->job->rank * s->threads, s->threads);
    if (rc == 0)
        rc = list_loaded(node);
    if (rc < 0)
        return rc;
    node->threads = allocate(s->threads, sizeof(*node->threads));
    if (!node->threads)
        return -ENOMEM;
    for (uint32_t i = 0; i < s->threads; i++)
        node->threads[i] = (struct thread){.node = node, .index = i};
    return fail_library(rdmx_worker_open(node->job->cluster, &opts, &node->worker));
}

static int describe_platform(struct node *node)
{
    struct platform *platform = &node->report.platform;

    *platform = node->plan->store.platform;
    for (uint32_t i = 0; node->threads && i < node->job->threads; i++)
        platform_add_worker(platform, client_worker(node->threads[i].client));
    return meeting_merge_platform(node->job, platform);
}

static int set_up(struct node *node)
{
    const struct rdmx_ycsb_job *job = node->job;
    int rc = meeting_compare(node->plan);

    if (rc == 0 && node->run == 0)
        rc = meeting_agree(job, meeting_begin(job));
    if (rc == 0 && node->run == 0) {
        events_begin(&node->report.events, job);
        rc = meeting_agree(job, fit_to_job(node));
    }
    if (rc == 0)
        rc = meeting_agree(job, open_private(node));
    if (rc == 0)
        rc = meeting_agree(job, job->rank == 0 ? open_shared(node) : 0);
    if (rc == 0)
        rc = meeting_agree(job, job->rank != 0 ? open_shared(node) : 0);
    if (rc == 0)
        rc = meeting_agree(job, run_threads(node, PHASES));
    return rc < 0 ? rc : describe_platform(node);
}

/* A trace may miss now and then. One that was made for other records measures only misses. */
static int judge_trace(const struct plan *plan, const struct results *results)
{
    uint64_t missed = results_count(results, STATUS_NOT_FOUND);
    uint64_t found = results->totals[TOTAL_SCANNED];
    const struct trace *load = &plan->traces[PHASE_LOAD];
    const struct trace *run = &plan->traces[PHASE_RUN];

    found += results->measures[OP_READ].statuses[STATUS_OK] +
             results->measures[OP_UPDATE].statuses[STATUS_OK] +
             results->measures[OP_DELETE].statuses[STATUS_OK];
    if (found == 0 && (missed || results->measures[OP_SCAN].ok.count))
        return fail(-ENOENT, "the run trace found none of its keys; give the --load-trace that was "
                             "made with it, or the same recordcount and insertorder");
    if (missed > found && plan_operations(plan, PHASE_LOAD) == 0)
        return fail(-ENOENT, "nothing was loaded, and the run trace missed most of its keys; add "
                             "--load-trace, or the recordcount that it was made with");
    /* With no insert or delete to race with, a key that is missed was never loaded. */
    if (missed && load->slices && load->slices < run->slices && !run->counts[OP_INSERT] &&
        !run->counts[OP_DELETE])
        return fail(-ENOENT,
                    "the run trace missed %" PRIu64 " keys, and has more slices than the load "
                    "trace; copy %s%" PRIu64 " and any after it",
                    missed, load->path, load->slices);
    return 0;
}

static int judge(const struct plan *plan, const struct results *results)
{
    uint64_t wrong = results->totals[TOTAL_WRONG];
    uint64_t missing = results->totals[TOTAL_LOST];

    if (wrong || missing)
        return fail(-EIO,
                    "the store gave %" PRIu64 " wrong results and lost a key %" PRIu64 " times",
                    wrong, missing);
    return plan->traces[PHASE_RUN].path ? judge_trace(plan, results) : 0;
}

/* The nodes can no longer meet, so the figures of the phase that saw the loss are one's own. */
static int report_alone(struct node *node, int rc)
{
    char sentence[2 * FAILURE_BYTES];

    check_events(node);
    if (!meeting_is_first_left(node->job))
        return rc;
    snprintf(sentence, sizeof(sentence), "%s; the last figures are those of compute node %u alone",
             failure(), node->job->rank);
    node->report.failure = node->report.partial ? sentence : failure();
    report_write(&node->report);
    node->report.failure = NULL;
    return rc;
}

static int benchmark(struct node *node)
{
    const struct results *load = &node->results[PHASE_LOAD];
    enum phase last = plan_last_phase(node->plan);
    int rc = set_up(node);
    int reported = 0;

    if (rc == 0 && node->run == 0)
        rc = run_phase(node, PHASE_LOAD);
    if (rc == 0 && last == PHASE_RUN) {
        if (node->job->rank == 0 && node->run == 0)
            notice("loaded %" PRIu64 " records in %.*f s%s", load->totals[TOTAL_OPERATIONS],
                   time_label().kind ? 6 : 3, (double)load->runtime_ns / NS_PER_S,
                   time_label().suffix);
        rc = run_phase(node, PHASE_RUN);
    }
    if (rc < 0 && rc != -ECANCELED)
        return report_alone(node, rc);
    if (node->job->rank == 0) {
        if (rc == 0 && node->report.events.groups)
            rc = events_await_repair(&node->report.events, node->job, node->worker);
        if (rc == 0)
            rc = judge(node->plan, &node->results[last]);
        node->report.failure = rc < 0 ? failure() : NULL;
        reported = report_write(&node->report);
    }
    /* A launcher ends the job when one node fails, so none leaves before the report is out. */
    return meeting_agree(node->job, rc < 0 ? rc : reported);
}

static int join(struct node *node)
{
    int rc = meeting_join(node->job, (uint32_t)node->plan->settings.replicas);

    if (rc < 0)
        return rc;
    node->report.plan = node->plan;
    node->device.size = sizeof(node->device);
    return fail_library(rdmx_ctx_query(job_info(node->job->cluster).ctx, &node->device));
}

static void end_run(struct node *node)
{
    for (uint32_t i = 0; node->threads && i < node->job->threads; i++)
        client_close(node->threads[i].client);
    free(node->threads);
    key_list_free(&node->loaded);
    free(node->board.threads);
    node->threads = NULL;
    node->board.threads = NULL;
}

static int prepare_next(struct node *node, char **argv)
{
    int rc;

    end_run(node);
    rdmx_worker_close(node->worker);
    node->worker = NULL;
    node->run++;
    node->report.phases[PHASE_RUN] = NULL;
    memset(&node->results[PHASE_RUN], 0, sizeof(node->results[PHASE_RUN]));
    rc = plan_forget_run(node->plan);
    if (rc == 0)
        rc = arguments_parse(argv, &node->plan->props);
    return rc < 0 ? rc : plan_prepare(node->plan);
}

static void leave(struct node *node)
{
    end_run(node);
    store_close(&node->plan->store);
    rdmx_worker_close(node->worker);
    rdmx_cluster_close(node->job->cluster);
}

int node_run(struct plan *plan, char **more)
{
    struct node *node = allocate(1, sizeof(*node));
    int rc = -ENOMEM;

    if (node) {
        node->plan = plan;
        node->job = &plan->store.job;
        node->terminal = isatty(STDERR_FILENO);
        rc = join(node);
    }
    if (rc == 0)
        rc = benchmark(node);
    while (rc == 0 && more) {
        char **argv = more;

        more = arguments_split(argv);
        rc = meeting_agree(node->job, prepare_next(node, argv));
        if (rc == 0)
            rc = benchmark(node);
    }
    /* All nodes have the same cause by now, unless they could not meet. */
    if (rc < 0 && (rc != -ECANCELED || plan->store.job.rank == 0))
        notice("%s", failure());
    if (rc == -ECANCELED)
        meeting_agree(&plan->store.job, 0);
    if (node)
        leave(node);
    free(node);
    return rc < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
