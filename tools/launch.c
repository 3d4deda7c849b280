/* SPDX-License-Identifier: Apache-2.0 */
/*
 * rdmx launch: a whole job on this host.
 *
 * It takes two processes, so that either can clean up after a SIGKILL of the other. The one that
 * the user started only passes signals on. Its child, the supervisor, is the parent of memcached
 * and the nodes, and has its own process group to survive a SIGKILL of the user's. Both adopt
 * orphans, so what the nodes started falls to whichever is left.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <rdmx/rdmx_cluster.h>

#include "cli.h"
#include "memcached.h"
#include "process.h"
#include "schedule.h"
#include "util/launchers.h"

static const char help[] =
    "Usage: rdmx launch [OPTION...] -- CMD [ARG...]\n"
    "\n"
    "Runs a job on this host: a private memcached, memory nodes, and copies of CMD as the\n"
    "compute nodes. The first node to fail ends the job.\n"
    "\n"
    "  --memory-nodes M       how many of rdmx serve to start (default 1)\n"
    "  --compute-nodes N      how many copies of CMD to start (default 1)\n"
    "  --replicas R           copies of all memory, up to 3 (default $RDMX_REPLICAS, else 1)\n"
    "  --size SIZE            the memory of each memory node, such as 512M or 8G (default 256M)\n"
    "  --on-chip SIZE         the on-chip memory of each (default: as for rdmx serve)\n"
    "  --keep-going           let the other nodes run on when one fails\n"
    "  --kill ROLE:RANK@TIME  kill that node, which is no failure; may be repeated\n"
    "  --add ROLE@TIME        start one more node; may be repeated\n"
    "  -h, --help             print this text\n"
    "  --version              print the version\n"
    "\n"
    "ROLE is memory or compute. TIME counts from the start, as in 2, 1.5s, 300ms or 1m30s.\n"
    "--kill and --add also take lists with commas.\n"
    "With --memory-nodes 0, each copy of CMD is expected to join in both roles.\n"
    "Each node gets RDMX_MEMCACHED, RDMX_JOB, RDMX_MEMORY_NODES, RDMX_COMPUTE_NODES,\n"
    "RDMX_REPLICAS and RDMX_RANK or, if it was added, RDMX_LATE.\n"
    "Compute node 0 gets the standard input.\n"
    "If RDMX_ETCD is set, the job meets there and no memcached is started.\n"
    "\n"
    "Exit status: that of the first node to fail, 128 plus the signal if it was killed,\n"
    "127 if CMD was not found, 2 for a usage error.\n"
    "\n"
    "Examples:\n"
    "  rdmx launch --memory-nodes 2 --compute-nodes 4 --size 1G -- ./my-index\n"
    "  rdmx launch --compute-nodes 4 --kill compute:1@2s --add compute@3s -- ./my-index\n";

enum {
    RUNNING = -1,
    MAX_EVENTS = 4096,
};

struct node {
    pid_t pid;   /* 0 once it has ended */
    bool killed; /* by --kill */
};

struct role {
    const char *const *argv;
    unsigned count; /* at the start */
    unsigned started;
    unsigned unfinished; /* running, or yet to start */
    struct node nodes[RDMX_MAX_NODES];
};

struct job {
    struct role roles[ROLES];
    const char *size, *on_chip;
    unsigned replicas;
    bool keep_going, has_kills, has_memcached;
    bool was_served;  /* a memory node has ended by itself, as it does with its job */
    unsigned joining; /* memory nodes that have yet to see the job form */
    int status;       /* of the first node to fail */

    struct event events[MAX_EVENTS]; /* by time */
    unsigned event_count, events_done;

    char self[PATH_MAX];
    const char *serve[10];
    char notify[32];
    char name[64];
    struct memcached memcached;
    sigset_t signals; /* SIGCHLD, those that end the job, and the supervisor's JOINED_SIGNAL */
    pid_t user_group;
};

/* Events at one time keep the order in which they were given. */
static void add_event(struct job *job, const char *text, bool kills)
{
    struct event event;
    const char *problem = event_parse(text, kills, &event);
    unsigned at = job->event_count++;

    if (problem)
        usage_error("%s %s: %s", event_option(&event), text, problem);
    if (at == MAX_EVENTS)
        usage_error("--kill and --add can be given at most %d times", MAX_EVENTS);
    for (; at > 0 && job->events[at - 1].at_ms > event.at_ms; at--)
        job->events[at] = job->events[at - 1];
    job->events[at] = event;
    job->has_kills |= kills;
}

static void count_nodes(struct job *job)
{
    for (enum role_id id = 0; id < ROLES; id++)
        job->roles[id].unfinished = job->roles[id].count;
    for (const struct event *event = job->events; event < job->events + job->event_count; event++) {
        struct role *role = &job->roles[event->role];

        if (event->kills && event->rank >= role->unfinished)
            usage_error("--kill %s: by then the launch has started %u of that role, from rank 0",
                        event->text, role->unfinished);
        if (!event->kills && ++role->unfinished > RDMX_MAX_NODES)
            usage_error("--add %s: a role has at most %d nodes", event->text, RDMX_MAX_NODES);
    }
}

static unsigned founding_memory_nodes(const struct job *job)
{
    return job->roles[job->roles[ROLE_MEMORY].count ? ROLE_MEMORY : ROLE_COMPUTE].count;
}

static void resolve_replicas(struct job *job)
{
    const char *text = getenv("RDMX_REPLICAS");

    if (!job->replicas)
        job->replicas =
            text && *text ? parse_count("RDMX_REPLICAS", text, 1, RDMX_MAX_REPLICAS) : 1;
    if (job->replicas > founding_memory_nodes(job))
        usage_error(
            "%u replicas need as many memory nodes, and the job has %u; raise --memory-nodes",
            job->replicas, founding_memory_nodes(job));
}

static void parse_arguments(struct job *job, int argc, char **argv)
{
    static const struct option options[] = {
        {"memory-nodes", required_argument, NULL, 'm'},
        {"compute-nodes", required_argument, NULL, 'c'},
        {"replicas", required_argument, NULL, 'r'},
        {"size", required_argument, NULL, 's'},
        {"on-chip", required_argument, NULL, 'o'},
        {"keep-going", no_argument, NULL, 'g'},
        {"kill", required_argument, NULL, 'k'},
        {"add", required_argument, NULL, 'a'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct role *memory = &job->roles[ROLE_MEMORY], *compute = &job->roles[ROLE_COMPUTE];

    for (int option; (option = next_option(argc, argv, options, help)) != -1;) {
        if (option == 'm')
            memory->count = parse_count("--memory-nodes", optarg, 0, RDMX_MAX_NODES);
        else if (option == 'c')
            compute->count = parse_count("--compute-nodes", optarg, 1, RDMX_MAX_NODES);
        else if (option == 'r')
            job->replicas = parse_count("--replicas", optarg, 1, RDMX_MAX_REPLICAS);
        else if (option == 's')
            job->size = optarg;
        else if (option == 'o')
            job->on_chip = optarg;
        else if (option == 'g')
            job->keep_going = true;
        else
            for (char *list = optarg; list;)
                add_event(job, strsep(&list, ","), option == 'k');
    }
    parse_size("--size", job->size, RDMX_HOST_START);
    if (job->on_chip)
        parse_size("--on-chip", job->on_chip, 0);
    count_nodes(job);
    resolve_replicas(job);
    if (optind == argc)
        usage_error("no command to run");
    compute->argv = (const char *const *)argv + optind;
}

static int set_number(const char *name, unsigned value)
{
    char text[16];

    snprintf(text, sizeof(text), "%u", value);
    return setenv(name, text, 1);
}

static int set_job_variables(struct job *job)
{
    int rc;

    if (job->has_memcached) {
        strcpy(job->name, "launch");
        rc = setenv("RDMX_MEMCACHED", job->memcached.address.sun_path, 1);
    } else {
        struct timespec now;

        /* Other launches, of any host, may meet in the same etcd. */
        clock_gettime(CLOCK_REALTIME, &now);
        snprintf(job->name, sizeof(job->name), "launch-%d-%jd.%09ld", getpid(),
                 (intmax_t)now.tv_sec, now.tv_nsec);
        rc = unsetenv("RDMX_MEMCACHED");
    }
    if (rc < 0 || setenv("RDMX_JOB", job->name, 1) < 0 ||
        set_number("RDMX_MEMORY_NODES", founding_memory_nodes(job)) < 0 ||
        set_number("RDMX_COMPUTE_NODES", job->roles[ROLE_COMPUTE].count) < 0 ||
        set_number("RDMX_REPLICAS", job->replicas) < 0)
        return fail("cannot set the job's variables: %s", strerror(errno));
    return 0;
}

/* An added node asks the job for a rank, so it must not inherit that of whatever launched us. */
static int set_rank(const struct role *role)
{
    static const char *const names[] = {"RDMX_RANK", LAUNCHER_RANK_VARIABLES};

    if (role->started < role->count)
        return unsetenv("RDMX_LATE") < 0 ? -1 : set_number("RDMX_RANK", role->started);
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        unsetenv(names[i]);
    return set_number("RDMX_LATE", 1);
}

static int start_node(struct job *job, enum role_id id)
{
    struct role *role = &job->roles[id];
    struct spawn_opts opts = {0};

    /* The user's command stays in the foreground, where a debugger can use the terminal. */
    if (id == ROLE_COMPUTE)
        opts = (struct spawn_opts){.group = job->user_group, .has_stdin = role->started == 0};
    if (set_rank(role) < 0)
        return fail("cannot set RDMX_RANK: %s", strerror(errno));

    pid_t pid = spawn(role->argv, opts);

    if (pid < 0) {
        const char *name = role->argv[0];
        bool is_here = pid == -ENOENT && !strchr(name, '/') && access(name, X_OK) == 0;

        say("cannot run %s: %s%s%s", name, strerror(-pid), is_here ? "; try ./" : "",
            is_here ? name : "");
        return pid == -ENOENT ? 127 : 126;
    }
    role->nodes[role->started++].pid = pid;
    return 0;
}

static void compose_serve(struct job *job)
{
    const char **word = job->serve;

    job->roles[ROLE_MEMORY].argv = job->serve;
    *word++ = job->self;
    *word++ = "serve";
    *word++ = "--quiet";
    *word++ = "--size";
    *word++ = job->size;
    if (job->on_chip) {
        *word++ = "--on-chip";
        *word++ = job->on_chip;
    }
    if (job->has_kills) {
        snprintf(job->notify, sizeof(job->notify), "--notify=%d", getpid());
        *word++ = job->notify;
        job->joining = job->roles[ROLE_MEMORY].count;
    }
    if (job->keep_going || job->has_kills)
        *word = "--allow-deaths";
}

static int start_job(struct job *job)
{
    unsigned nodes = job->roles[ROLE_MEMORY].unfinished + job->roles[ROLE_COMPUTE].unfinished;
    int status = find_self(job->self);

    compose_serve(job);
    if (status == 0 && job->has_memcached)
        status = memcached_start(&job->memcached, nodes);
    if (status == 0)
        status = set_job_variables(job);
    for (enum role_id id = 0; id < ROLES; id++)
        while (status == 0 && job->roles[id].started < job->roles[id].count)
            status = start_node(job, id);
    return status;
}

/* Returns whether the job is to end. */
static bool note_end(struct job *job, enum role_id id, unsigned rank, int wait_status)
{
    struct node *node = &job->roles[id].nodes[rank];
    int signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    pid_t pid = node->pid;
    char end[96];

    node->pid = 0;
    job->roles[id].unfinished--;
    job->was_served |= id == ROLE_MEMORY && wait_status == 0;
    if (wait_status == 0 || (node->killed && signal == SIGKILL))
        return false;
    if (job->status == 0)
        job->status = shell_status(wait_status);
    /* Ctrl-C reaches the compute nodes before us, and is not their fault. */
    if (signal != SIGINT) {
        describe_end(wait_status, end, sizeof(end));
        say("%s node %u (process %d) %s; %s", role_names[id], rank, pid, end,
            job->keep_going ? "the job goes on" : "ending the job");
    }
    return !job->keep_going;
}

/* A node that is added after that would find no job, or found another. */
static bool has_ended(const struct job *job)
{
    for (enum role_id id = 0; id < ROLES; id++)
        for (unsigned rank = 0; rank < job->roles[id].started; rank++)
            if (job->roles[id].nodes[rank].pid)
                return false;
    return job->was_served;
}

/* Returns the job's exit status, or RUNNING. */
static int reap(struct job *job)
{
    char end[96];
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (enum role_id id = 0; id < ROLES; id++)
            for (unsigned rank = 0; rank < job->roles[id].started; rank++)
                if (job->roles[id].nodes[rank].pid == pid && note_end(job, id, rank, status))
                    return job->status;
        if (pid == job->memcached.pid) {
            job->memcached.pid = 0;
            describe_end(status, end, sizeof(end));
            say("memcached %s; a job that has started goes on, but no node can join it, and it "
                "cannot outlive a memory node",
                end);
        }
    }
    return job->roles[ROLE_COMPUTE].unfinished && !has_ended(job) ? RUNNING : job->status;
}

static int carry_out(struct job *job, const struct event *event)
{
    struct role *role = &job->roles[event->role];
    unsigned rank = event->kills ? event->rank : role->started;
    struct node *node = &role->nodes[rank];
    int status = event->kills ? 0 : start_node(job, event->role);

    if (status != 0)
        return status;
    if (!node->pid) {
        say("--kill %s: that node has already ended", event->text);
        return RUNNING;
    }
    if (event->kills) {
        node->killed = true;
        kill_tree(node->pid);
    }
    say("%s %s node %u (process %d) at %.3f s", event->kills ? "killed" : "added",
        role_names[event->role], rank, node->pid, (double)event->at_ms / 1000);
    if (event->kills && job->joining)
        say("that was before the job had formed, so the other nodes may wait for it until "
            "RDMX_TIMEOUT; give --kill a later time");
    return RUNNING;
}

static int watch_job(struct job *job)
{
    int64_t start_ms = now_ms();
    int status = RUNNING;

    while (status == RUNNING) {
        const struct event *next = &job->events[job->events_done];
        int64_t left_ms =
            job->events_done < job->event_count ? start_ms + next->at_ms - now_ms() : INT_MAX;

        if (left_ms <= 0) {
            job->events_done++;
            status = carry_out(job, next);
            continue;
        }

        int number = await_signal(&job->signals, left_ms < INT_MAX ? (int)left_ms : INT_MAX);

        if (number == SIGCHLD)
            status = reap(job);
        else if (number == JOINED_SIGNAL)
            job->joining -= job->joining > 0;
        else if (number)
            return 128 + number;
    }
    for (unsigned i = job->events_done; i < job->event_count; i++)
        say("the job ended before %s %s", event_option(&job->events[i]), job->events[i].text);
    return status;
}

/* Have the end of @parent end the job. Returns false if that has come already. */
static bool follow(pid_t parent)
{
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    return getppid() == parent;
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
    sigaddset(&job->signals, JOINED_SIGNAL);
    sigprocmask(SIG_BLOCK, &job->signals, NULL);
    setpgid(0, 0);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    if (follow(parent))
        status = start_job(job);
    if (status == 0)
        status = watch_job(job);
    memcached_stop(&job->memcached);
    if (!end_children())
        status = fail("a process of the job did not end, even on SIGKILL");
    memcached_remove_folder(&job->memcached);
    return status;
}

/* Pass signals on to @child until it ends. Returns its wait status, and the last of them. */
static int relay(const struct job *job, pid_t child, int *interrupt)
{
    int status = 0;

    while (waitpid(child, &status, WNOHANG) == 0) {
        int number = sigwaitinfo(&job->signals, NULL);

        if (number > 0 && number != SIGCHLD) {
            *interrupt = number;
            kill(child, number);
            kill(child, SIGCONT);
        }
    }
    return status;
}

/* Returns the job's exit status. */
static int guard(struct job *job, int *interrupt)
{
    pid_t self = getpid();
    int status = STATUS_FAILED;
    char end[96];

    if (job->has_memcached && memcached_make_folder(&job->memcached) != 0)
        return status;
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    pid_t supervisor = fork();

    if (supervisor == 0)
        _exit(supervise(job, self));
    if (supervisor < 0) {
        say("cannot start a process: %s", strerror(errno));
    } else {
        status = relay(job, supervisor, interrupt);
        if (!WIFSIGNALED(status))
            return WEXITSTATUS(status);
        end_children();
        describe_end(status, end, sizeof(end));
        say("the supervisor %s, and its nodes with it", end);
        status = shell_status(status);
    }
    memcached_remove_folder(&job->memcached);
    return status;
}

/* A shell that ran us by exec may have left us its children, which are not the job's to end. */
static int guard_apart(struct job *job, int *interrupt)
{
    pid_t self = getpid(), child = fork();

    if (child == 0)
        _exit(follow(self) ? guard(job, interrupt) : STATUS_FAILED);
    if (child < 0)
        return fail("cannot start a process: %s", strerror(errno));
    return shell_status(relay(job, child, interrupt));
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
    const char *etcd = getenv("RDMX_ETCD");
    static struct job job; /* too large for a small stack */
    int status, interrupt = 0;

    job.roles[ROLE_MEMORY].count = job.roles[ROLE_COMPUTE].count = 1;
    job.size = "256M";
    job.has_memcached = !etcd || !*etcd;
    job.user_group = getpgrp();
    parse_arguments(&job, argc, argv);
    block_signals(&job.signals);
    status = has_children() ? guard_apart(&job, &interrupt) : guard(&job, &interrupt);
    /* Die of the signal that ended the job, so that a calling script stops. */
    if (interrupt)
        raise(interrupt);
    sigprocmask(SIG_UNBLOCK, &job.signals, NULL);
    return status;
}
