/* SPDX-License-Identifier: Apache-2.0 */
/* rdmx serve: a memory node. */
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include <rdmx/rdmx_cluster.h>

#include "cli.h"

static const char help[] =
    "Usage: rdmx serve [OPTION...]\n"
    "\n"
    "Serves memory to the job $RDMX_JOB, which meets at $RDMX_MEMCACHED or $RDMX_ETCD and has\n"
    "$RDMX_MEMORY_NODES memory nodes and $RDMX_COMPUTE_NODES compute nodes. Ends with the job.\n"
    "If $RDMX_REPLICAS is 2 or 3, it holds a copy of one group's memory, or is a spare.\n"
    "\n"
    "  --size SIZE     host memory, such as 512M or 8G (default 256M)\n"
    "  --on-chip SIZE  on-chip memory, or 0 for none (default: what is free, up to 128K)\n"
    "  --keep          wait for a job however long it takes, and after each serve the next\n"
    "                  with cleared memory\n"
    "  --allow-deaths  exit with 0 even if the job ended by a death\n"
    "  --notify PID    send that process SIGRTMIN on joining a job\n"
    "  --quiet         report only failures\n"
    "  -h, --help      print this text\n"
    "  --version       print the version\n"
    "\n"
    "Exit status: 0 if the compute nodes left, 1 if the job ended by a death or could not start,\n"
    "2 for a usage error.\n"
    "\n"
    "Example:\n"
    "  RDMX_MEMCACHED=head:11211 RDMX_COMPUTE_NODES=8 rdmx serve --size 8G\n";

enum {
    SIGNAL_CHECK_US = 200000
};

struct server {
    struct rdmx_cluster_opts opts;
    bool keep, quiet, allow_deaths;
    pid_t notified;
};

static volatile sig_atomic_t interrupt;

static void note_interrupt(int number)
{
    interrupt = number;
}

static void handle_interrupts(void (*handler)(int))
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};

    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        if (signal(numbers[i], handler) == SIG_IGN)
            signal(numbers[i], SIG_IGN);
    }
}

static void parse_arguments(struct server *server, int argc, char **argv)
{
    static const struct option options[] = {
        {"size", required_argument, NULL, 's'},   {"on-chip", required_argument, NULL, 'o'},
        {"keep", no_argument, NULL, 'k'},         {"quiet", no_argument, NULL, 'q'},
        {"allow-deaths", no_argument, NULL, 'd'}, {"notify", required_argument, NULL, 'n'},
        {"help", no_argument, NULL, 'h'},         {0},
    };

    for (int option; (option = next_option(argc, argv, options, help)) != -1;) {
        if (option == 's') {
            server->opts.memory_bytes = parse_size("--size", optarg, RDMX_HOST_START);
        } else if (option == 'o') {
            server->opts.on_chip_bytes = parse_size("--on-chip", optarg, 0);
            server->opts.flags = server->opts.on_chip_bytes ? 0 : RDMX_CLUSTER_NO_ON_CHIP;
        } else if (option == 'k') {
            server->keep = true;
        } else if (option == 'd') {
            server->allow_deaths = true;
        } else if (option == 'n') {
            server->notified = (pid_t)parse_count("--notify", optarg, 1, INT_MAX);
        } else {
            server->quiet = true;
        }
    }
    refuse_operands(argc, argv);
}

static size_t space_bytes(struct rdmx_cluster *cluster, unsigned space)
{
    const struct rdmx_mr *region = rdmx_cluster_mr(cluster, space);

    return region ? rdmx_mr_len(region) : 0;
}

static void announce(struct rdmx_cluster *cluster)
{
    struct rdmx_cluster_info job = {.size = sizeof(job)};
    struct rdmx_ctx_info ctx = {.size = sizeof(ctx)};

    if (rdmx_cluster_query(cluster, &job) < 0 || rdmx_ctx_query(job.ctx, &ctx) < 0)
        return;
    if (job.memory_rank >= 0)
        say("serving as memory node %d of the job '%s'", job.memory_rank, job.job);
    else
        say("offering %s and %s on-chip through %s; waiting for the job '%s'",
            format_size(space_bytes(cluster, RDMX_HOST)).text,
            format_size(space_bytes(cluster, RDMX_ON_CHIP)).text, ctx.device, job.job);
}

/* Say what this node of a replicated job holds, unless @told has that already. */
static void tell_copy(struct rdmx_cluster *cluster, struct rdmx_member *told)
{
    static const char *const copies[] = {
        [RDMX_FILLING] = "filling a new",
        [RDMX_BACKUP] = "holding a backup",
        [RDMX_PRIMARY] = "holding the primary",
    };
    struct rdmx_cluster_info job = {.size = sizeof(job)};
    struct rdmx_member self;

    if (rdmx_cluster_query(cluster, &job) < 0 || !job.groups ||
        rdmx_cluster_member(cluster, job.id, &self) < 0 ||
        (told->id && self.copy == told->copy && self.group == told->group))
        return;
    *told = self;
    if (self.copy == RDMX_NO_COPY)
        say("waiting as a spare");
    else
        say("%s copy of group %u", copies[self.copy], self.group - RDMX_FIRST_GROUP);
}

/* Returns 0 when the job ends or a signal comes, or a negative errno. */
static int serve_job(const struct server *server, struct rdmx_cluster *cluster)
{
    struct rdmx_member told = {0};
    int rc;

    if (!server->quiet)
        announce(cluster);
    do
        rc = rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT);
    while (rc == -ETIMEDOUT && server->keep);
    if (rc < 0)
        return rc;

    /* From here on there are peers, who should hear that we left and not that we died. */
    handle_interrupts(note_interrupt);
    if (server->notified && kill(server->notified, JOINED_SIGNAL) < 0)
        say("cannot notify process %d: %s", server->notified, strerror(errno));
    if (!server->quiet)
        announce(cluster);
    do {
        if (!server->quiet)
            tell_copy(cluster, &told);
        rc = rdmx_cluster_serve(cluster, SIGNAL_CHECK_US);
    } while (rc == -ETIMEDOUT && !interrupt);
    return interrupt ? 0 : rc;
}

/* Every other node takes a descriptor or more, and the soft limit is there only for select(). */
static void allow_all_descriptors(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

int run_serve(int argc, char **argv)
{
    struct server server = {.opts = {.size = sizeof(server.opts), .roles = RDMX_MEMORY}};

    parse_arguments(&server, argc, argv);
    allow_all_descriptors();
    for (bool first = true;; first = false) {
        struct rdmx_cluster *cluster = NULL;
        int rc = rdmx_cluster_open(&server.opts, &cluster);

        if (rc == 0)
            rc = serve_job(&server, cluster);
        if (rc == -EHOSTDOWN && server.allow_deaths && !server.keep)
            rc = 0;
        if (rc < 0)
            say("%s", rdmx_last_error());
        rdmx_cluster_close(cluster);
        handle_interrupts(SIG_DFL);
        if (interrupt)
            raise(interrupt);

        /* The last job's other memory nodes may not have left it yet. */
        bool passing = rc == -EHOSTDOWN || (rc == -EADDRINUSE && !first);

        if (rc < 0 && !(server.keep && passing))
            return rc == -EINVAL ? STATUS_USAGE : STATUS_FAILED;
        if (!server.keep)
            return 0;
        if (rc < 0)
            sleep(1);
    }
}
