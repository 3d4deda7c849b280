/* SPDX-License-Identifier: Apache-2.0 */
#include "sweep.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "arguments.h"
#include "command.h"
#include "hosts.h"

/* The runs [first, end), which share a load, as this host sees them. */
struct job {
    size_t first;
    size_t end;
    struct post post;
    struct command command;
    bool goes_on; /* the sweep, if this fails */
    int pipe[2];  /* for the reports */
};

static int add_run(const struct sweep *sweep, const struct hosts *hosts, struct job *job,
                   const struct run *run, struct plan *plan)
{
    static const char *const outputs[] = {"report.*", "exportfile", NULL};
    const struct settings *s = &plan->settings;
    struct command *command = &job->command;
    int rc = grid_plan(&sweep->grid, run->point, plan);

    if (rc < 0)
        return rc;
    job->post = hosts_post(hosts, s);
    job->goes_on = s->launch.keep_going || s->launch.kills;
    if (!run->loads)
        command_add(command, NEXT_RUN);
    command_add_properties(command, &plan->props, outputs);
    command_add(command, "-p=seed=%" PRIu64, s->seed + run->repeat - 1);
    command_add(command, "-p=exportfile=/dev/null");
    command_add(command, "--json=/proc/self/fd/%d", job->pipe[1]);
    return 0;
}

/* Before their arguments, the runs differ only in the memory that they need. */
static int compose(const struct sweep *sweep, const struct hosts *hosts, struct job *job)
{
    struct plan *plan = allocate(1, sizeof(*plan));
    struct command whole = {0};
    uint64_t bytes = 0, most = 0;
    int rc = plan ? 0 : -ENOMEM;

    for (size_t i = job->first; i < job->end && rc == 0; i++) {
        rc = add_run(sweep, hosts, job, &sweep->grid.runs[i], plan);
        if (rc == 0 && !job->post.idle)
            rc = command_size(plan, job->post.part, &bytes);
        most = max_u64(most, bytes);
        if (rc == 0 && i + 1 == job->end)
            command_begin(&whole, &plan->settings, job->post.part, most);
        plan_free(plan);
        memset(plan, 0, sizeof(*plan));
    }
    for (size_t i = 0; i < job->command.count && job->post.part != MEMORY_NODE; i++)
        command_add(&whole, "%s", job->command.words[i]);
    if (rc == 0 && (whole.failed || job->command.failed))
        rc = -ENOMEM;
    command_free(&job->command);
    job->command = whole;
    free(plan);
    return rc;
}

static pid_t start(const struct hosts *hosts, const struct job *job)
{
    pid_t parent = getpid(), child = fork();

    if (child < 0)
        return fail(-errno, "cannot start a process: %s", strerror(errno));
    if (child > 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    fcntl(job->pipe[1], F_SETFD, 0);
    if (getppid() == parent && hosts_export(hosts, job->post, job->first) == 0)
        command_exec(&job->command);
    _exit(complain(EXIT_FAILURE));
}

/* Take each report as it comes, until all nodes have ended. */
static int collect(struct sweep *sweep, const struct job *job)
{
    json_tokener *tokener = json_tokener_new();
    int rc = tokener ? 0 : fail(-ENOMEM, "out of memory");
    char bytes[4096];

    for (ssize_t len; (len = read(job->pipe[0], bytes, sizeof(bytes))) > 0;) {
        for (size_t at = 0; rc == 0 && at < (size_t)len;
             at += json_tokener_get_parse_end(tokener)) {
            json_object *report =
                json_tokener_parse_ex(tokener, bytes + at, (int)(len - (ssize_t)at));

            if (report && json_object_array_length(sweep->runs) < job->end)
                rc = sweep_add(sweep, report);
            else if (report)
                json_object_put(report);
            else if (json_tokener_get_error(tokener) != json_tokener_continue)
                rc = fail(-EBADMSG, "a run's report is damaged");
        }
    }
    if (tokener)
        json_tokener_free(tokener);
    return rc;
}

static int run_job(struct sweep *sweep, const struct hosts *hosts, struct job *job)
{
    pid_t child = 0;
    int status = 0;
    int rc;

    if (pipe2(job->pipe, O_CLOEXEC) < 0)
        return hosts_agree(hosts, fail(-errno, "cannot make a pipe: %s", strerror(errno)));
    rc = hosts_agree(hosts, compose(sweep, hosts, job));
    if (rc == 0 && !job->post.idle)
        child = start(hosts, job);
    close(job->pipe[1]);
    if (rc == 0) {
        rc = child < 0 ? child : collect(sweep, job);
        if (child > 0)
            waitpid(child, &status, 0);
        if (rc == 0 && status)
            rc = fail(-EIO, "the job ended with status %d",
                      WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
        if (rc == 0 && hosts->job.rank == 0 && json_object_array_length(sweep->runs) < job->end)
            rc = fail(-EIO, "the job ended with no report");
        rc = hosts_agree(hosts, rc);
    }
    close(job->pipe[0]);
    command_free(&job->command);
    return rc;
}

/* A job that failed may not have said so in a report, or have left none. */
static int add_failure(struct sweep *sweep, const struct job *job)
{
    size_t count = json_object_array_length(sweep->runs);
    json_object *report;

    if (count > job->first &&
        json_object_object_get(json_object_array_get_idx(sweep->runs, count - 1), "failure"))
        return 0;
    if (count == job->end) {
        if (!*sweep->failure)
            snprintf(sweep->failure, sizeof(sweep->failure), "after run %zu, %s", count, failure());
        return 0;
    }
    report = json_object_new_object();
    if (tree_add_text(report, "failure", failure()))
        return sweep_add(sweep, report);
    json_object_put(report);
    return -ENOMEM;
}

static int run_jobs(struct sweep *sweep, const struct hosts *hosts)
{
    const struct grid *grid = &sweep->grid;
    int status = EXIT_SUCCESS;

    for (struct job job = {0}; job.end < grid->run_count;) {
        job = (struct job){.first = job.end, .end = job.end + 1};
        while (job.end < grid->run_count && !grid->runs[job.end].loads)
            job.end++;
        if (run_job(sweep, hosts, &job) == 0)
            continue;
        status = EXIT_FAILURE;
        if (hosts->job.rank != 0)
            notice("%s", failure());
        if ((hosts->job.rank == 0 && add_failure(sweep, &job) < 0) || !job.goes_on)
            break;
        failure_clear();
    }
    if (hosts->job.rank != 0)
        return status;
    failure_clear();
    if (outputs_write(&sweep->outputs, sweep_write, sweep) < 0)
        status = complain(EXIT_FAILURE);
    if (*sweep->failure)
        notice("%s", sweep->failure);
    return *sweep->failure ? EXIT_FAILURE : status;
}

static int print_runs(const struct grid *grid)
{
    char name[FAILURE_BYTES];

    for (const struct run *run = grid->runs; run < grid->runs + grid->run_count; run++)
        printf("%-8s %s%srepeat=%" PRIu64 "\n", run->loads ? "load+run" : "run",
               grid_name(grid, run->point, NULL, name), grid->count ? " " : "", run->repeat);
    return flush_output("the runs") < 0 ? complain(EXIT_FAILURE) : EXIT_SUCCESS;
}

static int run_on(struct sweep *sweep, struct hosts *hosts)
{
    if (grid_schedule(&sweep->grid) < 0)
        return complain(EXIT_USAGE);
    if (sweep->grid.dry_run)
        return print_runs(&sweep->grid);
    sweep->runs = json_object_new_array();
    sweep->summaries = allocate(sweep->grid.points, sizeof(*sweep->summaries));
    if (!sweep->runs || !sweep->summaries || hosts_open(hosts, &sweep->grid) < 0)
        return complain(EXIT_FAILURE);
    if (hosts_agree(hosts, hosts->job.rank == 0 ? outputs_check(&sweep->outputs) : 0) < 0)
        return complain(EXIT_USAGE);
    if (hosts->job.rank == 0)
        outputs_clear(&sweep->outputs);
    /* Whoever started this process may have had its children's ends ignored. */
    signal(SIGCHLD, SIG_DFL);
    return run_jobs(sweep, hosts);
}

int sweep_run(struct properties *props)
{
    struct sweep sweep = {0};
    struct hosts hosts = {0};
    int status;

    settings_read_outputs(props, &sweep.outputs);
    status = grid_read(&sweep.grid, props) < 0 ? complain(EXIT_USAGE) : run_on(&sweep, &hosts);
    hosts_close(&hosts);
    json_object_put(sweep.runs);
    free(sweep.summaries);
    grid_free(&sweep.grid);
    return status;
}
