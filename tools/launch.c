/* SPDX-License-Identifier: Apache-2.0 */
/*
 * rdmx launch: a whole job on this host.
 *
 * It takes two processes, so that either can clean up after a SIGKILL of the other. The one that
 * the user started only passes signals on. Its child, the supervisor, is the parent of memcached
 * and the nodes, and has its own process group to survive a SIGKILL of the user's.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdmx/rdmx_cluster.h>

#include "cli.h"
#include "memcached.h"
#include "process.h"

static const char help[] =
    "Usage: rdmx launch [OPTION...] -- CMD [ARG...]\n"
    "\n"
    "Runs a job on this host: a private memcached, memory nodes, and copies of CMD as the\n"
    "compute nodes. The first node to fail ends the job.\n"
    "\n"
    "  --memory-nodes M   how many of rdmx serve to start (default 1)\n"
    "  --compute-nodes N  how many copies of CMD to start (default 1)\n"
    "  --size SIZE        the memory of each memory node, such as 512M or 8G (default 256M)\n"
    "  --on-chip SIZE     the on-chip memory of each memory node (default: as for rdmx serve)\n"
    "  -h, --help         print this text\n"
    "  --version          print the version\n"
    "\n"
    "With --memory-nodes 0, each copy of CMD is expected to join in both roles.\n"
    "Each node gets RDMX_MEMCACHED, RDMX_JOB, RDMX_MEMORY_NODES, RDMX_COMPUTE_NODES and\n"
    "RDMX_RANK. Compute node 0 gets the standard input.\n"
    "\n"
    "Exit status: that of the first node to fail, 128 plus the signal if it was killed,\n"
    "127 if CMD was not found, 2 for a usage error.\n"
    "\n"
    "Example:\n"
    "  rdmx launch --memory-nodes 2 --compute-nodes 4 --size 1G -- ./my-index\n";

enum {
    RUNNING = -1
};

struct role {
    const char *name;
    const char *const *argv;
    unsigned count;
    unsigned running;
    pid_t pids[RDMX_MAX_NODES];
};

struct job {
    struct role memory, compute;
    const char *size, *on_chip;
    struct memcached memcached;
    sigset_t signals; /* SIGCHLD, and those that end the job */
    pid_t user_group;
};

static void parse_arguments(struct job *job, int argc, char **argv)
{
    static const struct option options[] = {
        {"memory-nodes", required_argument, NULL, 'm'},
        {"compute-nodes", required_argument, NULL, 'c'},
        {"size", required_argument, NULL, 's'},
        {"on-chip", required_argument, NULL, 'o'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };

    for (int option; (option = next_option(argc, argv, options, help)) != -1;) {
        if (option == 'm')
            job->memory.count = parse_count("--memory-nodes", optarg, 0, RDMX_MAX_NODES);
        else if (option == 'c')
            job->compute.count = parse_count("--compute-nodes", optarg, 1, RDMX_MAX_NODES);
        else if (option == 's')
            job->size = optarg;
        else
            job->on_chip = optarg;
    }
    parse_size("--size", job->size, RDMX_HOST_START);
    if (job->on_chip)
        parse_size("--on-chip", job->on_chip, 0);
    if (optind == argc)
        usage_error("no command to run");
    job->compute.argv = (const char *const *)argv + optind;
}

static int set_number(const char *name, unsigned value)
{
    char text[16];

    snprintf(text, sizeof(text), "%u", value);
    return setenv(name, text, 1);
}

static int set_variables(const struct job *job, unsigned rank)
{
    unsigned memory_nodes = job->memory.count ? job->memory.count : job->compute.count;

    if (setenv("RDMX_MEMCACHED", job->memcached.address.sun_path, 1) < 0 ||
        setenv("RDMX_JOB", "launch", 1) < 0 || set_number("RDMX_MEMORY_NODES", memory_nodes) < 0 ||
        set_number("RDMX_COMPUTE_NODES", job->compute.count) < 0 ||
        set_number("RDMX_RANK", rank) < 0)
        return fail("cannot set the job's variables: %s", strerror(errno));
    return 0;
}

static int start_nodes(struct job *job, struct role *role)
{
    for (unsigned rank = 0; rank < role->count; rank++) {
        struct spawn_opts opts = {0};

        /* The user's command stays in the foreground, where a debugger can use the terminal. */
        if (role == &job->compute)
            opts = (struct spawn_opts){.group = job->user_group, .has_stdin = rank == 0};
        if (set_variables(job, rank) != 0)
            return STATUS_FAILED;

        pid_t pid = spawn(role->argv, opts);

        if (pid < 0) {
            say("cannot run %s: %s", role->argv[0], strerror(-pid));
            return pid == -ENOENT ? 127 : 126;
        }
        role->pids[rank] = pid;
        role->running++;
    }
    return 0;
}

static int start_job(struct job *job)
{
    char self[PATH_MAX];
    const char *serve[] = {self,         "serve",   "--quiet",
                           "--size",     job->size, job->on_chip ? "--on-chip" : NULL,
                           job->on_chip, NULL};
    int status = find_self(self);

    job->memory.argv = serve;
    if (status == 0)
        status = memcached_start(&job->memcached, job->memory.count + job->compute.count);
    if (status == 0)
        status = start_nodes(job, &job->memory);
    job->memory.argv = NULL;
    return status == 0 ? start_nodes(job, &job->compute) : status;
}

/* Returns whether @pid was a node of @role, and failed. */
static bool note_end(struct role *role, pid_t pid, int wait_status)
{
    char end[96];

    for (unsigned rank = 0; rank < role->count; rank++) {
        if (role->pids[rank] != pid)
            continue;
        role->pids[rank] = 0;
        role->running--;
        /* Ctrl-C reaches the compute nodes before us, and is not their fault. */
        if (wait_status != 0 && !(WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGINT)) {
            describe_end(wait_status, end, sizeof(end));
            say("%s node %u (process %d) %s; ending the job", role->name, rank, pid, end);
        }
        return wait_status != 0;
    }
    return false;
}

/* Returns the job's exit status, or RUNNING. */
static int reap(struct job *job)
{
    char end[96];
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (note_end(&job->compute, pid, status) || note_end(&job->memory, pid, status))
            return shell_status(status);
        if (pid == job->memcached.pid) {
            job->memcached.pid = 0;
            describe_end(status, end, sizeof(end));
            say("memcached %s; the job goes on, but no more nodes can join", end);
        }
    }
    return job->compute.running ? RUNNING : 0;
}

static int watch_job(struct job *job)
{
    int status = RUNNING;

    while (status == RUNNING) {
        int number = sigwaitinfo(&job->signals, NULL);

        if (number > 0)
            status = number == SIGCHLD ? reap(job) : 128 + number;
    }
    return status;
}

static int supervise(struct job *job, pid_t parent)
{
    int status = STATUS_FAILED;
    sigset_t output;

    /* Neither a closed pipe nor a terminal that we write from the background may stop us. */
    sigemptyset(&output);
    sigaddset(&output, SIGPIPE);
    sigaddset(&output, SIGTTOU);
    sigprocmask(SIG_BLOCK, &output, NULL);
    setpgid(0, 0);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGTERM);

    if (getppid() == parent)
        status = start_job(job);
    if (status == 0)
        status = watch_job(job);
    memcached_stop(&job->memcached);
    if (!end_children())
        status = fail("a process of the job did not end, even on SIGKILL");
    memcached_remove_folder(&job->memcached);
    return status;
}

/* Returns the job's status, or dies of the signal that ended it, so that a calling script stops. */
static int await_supervisor(const struct job *job, pid_t supervisor)
{
    int status = 0, interrupt = 0;
    char end[96];

    while (waitpid(supervisor, &status, WNOHANG) == 0) {
        int number = sigwaitinfo(&job->signals, NULL);

        if (number > 0 && number != SIGCHLD) {
            interrupt = number;
            kill(supervisor, number);
            kill(supervisor, SIGCONT);
        }
    }
    if (WIFSIGNALED(status)) {
        describe_end(status, end, sizeof(end));
        say("the supervisor %s, and its nodes with it", end);
        memcached_remove_folder(&job->memcached);
    }
    if (interrupt)
        raise(interrupt);
    sigprocmask(SIG_UNBLOCK, &job->signals, NULL);
    return shell_status(status);
}

static void block_signals(sigset_t *signals)
{
    static const int optional[] = {SIGHUP, SIGINT, SIGQUIT};
    struct sigaction inherited;

    signal(SIGCHLD, SIG_DFL);
    sigemptyset(signals);
    sigaddset(signals, SIGCHLD);
    sigaddset(signals, SIGTERM);
    /* Under nohup, say, what the caller ignores stays ignored. */
    for (size_t i = 0; i < ARRAY_LEN(optional); i++) {
        if (sigaction(optional[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaddset(signals, optional[i]);
    }
    sigprocmask(SIG_BLOCK, signals, NULL);
}

int run_launch(int argc, char **argv)
{
    struct job job = {
        .memory = {.name = "memory", .count = 1},
        .compute = {.name = "compute", .count = 1},
        .size = "256M",
        .user_group = getpgrp(),
    };
    pid_t self = getpid();

    parse_arguments(&job, argc, argv);
    block_signals(&job.signals);
    if (memcached_make_folder(&job.memcached) != 0)
        return STATUS_FAILED;

    pid_t supervisor = fork();

    if (supervisor == 0)
        _exit(supervise(&job, self));
    if (supervisor > 0)
        return await_supervisor(&job, supervisor);
    say("cannot start a process: %s", strerror(errno));
    memcached_remove_folder(&job.memcached);
    return STATUS_FAILED;
}
