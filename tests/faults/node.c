/*
 * test-faults-node BOARD-FD [SEAT]: a node that works until it is dismissed, and posts what it
 * sees. It gives up at any error that the fault on the board does not explain.
 */
#include "faults/node.h"

#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/expect.h"

#define MEMORY_BYTES      (UINT64_C(32) << 20)
#define CHUNK_BYTES       (UINT64_C(64) << 10)
#define MAX_LATENESS_US   10000 /* of a node's start */
#define PAUSE_US          10000
#define JOIN_TIMEOUT_US   50000
#define TURNS_PER_BARRIER 3
#define TURNS_PER_WORKER  256
#define MEASURE_EVERY_US  100000

#define must(node, call) check((node), (call), #call)

void give_up(const struct node *node, const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    fprintf(stderr, "%s node %u: %s\n", node->seat->role == RDMX_MEMORY ? "memory" : "compute",
            node->seat->rank, text);
    node->board->failed = true;
    _exit(1);
}

/* Without its launcher or its device a node has no future, and may end as it likes. */
static bool is_doomed(const struct board *board)
{
    return board->struck_pid && ends_job(&board->fault);
}

static void note_once(_Atomic uint64_t *when_us)
{
    if (!*when_us)
        *when_us = clock_us();
}

static void check(const struct node *node, int rc, const char *call)
{
    if (rc < 0 && is_doomed(node->board)) {
        fprintf(stderr, "node %u ends at %s: %s\n", node->seat->rank, call, rdmx_last_error());
        note_once(&node->board->doom_seen_us);
        _exit(1);
    }
    if (rc < 0)
        give_up(node, "%s: %s (%s)", call, rdmx_last_error(), strerror(-rc));
}

static void take_events(struct node *node)
{
    struct rdmx_member event;

    while (rdmx_cluster_poll_event(node->cluster, &event) > 0) {
        if ((pid_t)event.pid != node->board->struck_pid) {
            if (event.state == RDMX_DEAD && !is_doomed(node->board) && !node->seat->dismissed)
                give_up(node, "process %u is said to be dead, and is not", event.pid);
        } else if (event.state != RDMX_ALIVE || node->seat->heard_us[RDMX_SILENT]) {
            note_once(&node->seat->heard_us[event.state]);
        }
    }
}

static void measure(struct footprint *footprint)
{
    static uint64_t measured_us;
    char text[128] = "", *rest;

    if (clock_us() - measured_us < MEASURE_EVERY_US)
        return;
    measured_us = clock_us();
    malloc_trim(0); /* a closed worker's pages are malloc's, wherever the next one is placed */

    struct mallinfo2 heap = mallinfo2();
    FILE *file = fopen("/proc/self/statm", "re");

    if (!file)
        return;
    if (fgets(text, sizeof(text), file)) {
        strtoull(text, &rest, 10);

        uint64_t resident = strtoull(rest, &rest, 10), shared = strtoull(rest, NULL, 10);

        footprint->resident_bytes = (resident - shared) * (uint64_t)getpagesize();
    }
    fclose(file);
    footprint->heap_bytes = heap.uordblks + heap.hblkhd;
    footprint->descriptors = (uint64_t)count_entries("/proc/self/fd");
}

/* Whether @sentence has the node of @seat in a list such as "compute nodes 0, 2-3". */
static bool names(const char *sentence, const struct seat *seat)
{
    const char *role = seat->role == RDMX_MEMORY ? "memory node" : "compute node";

    for (const char *at = sentence; (at = strstr(at, role));) {
        char *end = strchr(at + strlen(role), ' ');

        for (at++; end && *end == ' '; end += *end == ',') {
            const char *number = end;
            unsigned long first = strtoul(number, &end, 10);
            unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;

            if (end == number)
                break;
            if (first <= seat->rank && seat->rank <= last)
                return true;
        }
    }
    return false;
}

static void open_cluster(struct node *node)
{
    struct rdmx_cluster_opts opts = {
        .size = sizeof(opts),
        .memory_bytes = node->seat->role == RDMX_MEMORY ? MEMORY_BYTES : 0,
        .roles = node->seat->role,
        .flags = RDMX_CLUSTER_RANK | RDMX_CLUSTER_NO_ON_CHIP,
        .memory_nodes = MEMORY_NODES,
        .compute_nodes = COMPUTE_NODES,
        .rank = node->seat->rank,
    };
    uint64_t offset;

    must(node, rdmx_cluster_open(&opts, &node->cluster));
    if (opts.roles == RDMX_MEMORY)
        must(node,
             rdmx_cluster_reserve(node->cluster, RDMX_HOST, sizeof(struct arena), 0, &offset));
}

static enum stage join(struct node *node)
{
    const struct board *board = node->board;
    const struct fault *fault = &board->fault;

    while (!node->seat->dismissed) {
        bool struck = board->struck_pid;
        int rc = rdmx_cluster_join(node->cluster, JOIN_TIMEOUT_US);

        if (rc == 0)
            return JOINED;
        if (struck &&
            (!victim_is_node(fault) || names(rdmx_last_error(), &board->seats[fault->seat])))
            note_once(&node->seat->missed_us);
        if (rc != -ETIMEDOUT && rc != -ECONNREFUSED)
            must(node, rc);
        take_events(node);
    }
    return ARRIVING;
}

static void close_worker(struct node *node)
{
    struct rdmx_counters counters = {.size = sizeof(counters)};

    if (node->worker && rdmx_worker_counters(node->worker, &counters) == 0)
        node->seat->operations += counters.operations;
    rdmx_task_close(node->task);
    rdmx_worker_close(node->worker);
    node->task = NULL;
    node->worker = NULL;
}

static void open_worker(struct node *node)
{
    struct rdmx_worker_opts opts = {.size = sizeof(opts),
                                    .scratch_bytes = sizeof(struct scratch),
                                    .chunk_bytes = CHUNK_BYTES,
                                    .timeout_us = node->board->operation_timeout_us};

    must(node, rdmx_worker_open(node->cluster, &opts, &node->worker));
    must(node, rdmx_task_open(node->worker, rdmx_worker_scratch(node->worker), 0, &node->task));
}

static void open_locks(struct node *node)
{
    struct rdmx_locks_opts opts = {.size = sizeof(opts), .word_bits = 64};
    uint64_t offset = RDMX_HOST_START + offsetof(struct arena, lock);

    for (uint32_t target = 0; target < MEMORY_NODES; target++)
        must(node, rdmx_locks_open(node->cluster, rdmx_gaddr_make(target, RDMX_HOST, offset), 1,
                                   &opts, &node->locks[target]));
}

static bool is_victim(const struct node *node)
{
    return node->board->struck_pid == node->seat->pid;
}

/* Whether the fault accounts for the error @rc of an operation on the memory node @target. */
static bool is_explained(const struct node *node, uint32_t target, int rc)
{
    const struct board *board = node->board;
    const struct fault *fault = &board->fault;

    if (fault->victim == SIMULATOR && rc == -ETIMEDOUT)
        return true; /* the operations' timeout is short enough for a busy host to reach */
    if (!board->struck_pid)
        return false;
    if (fault->victim == MEMORY_NODE && fault->seat == target) {
        if (rc == -EHOSTDOWN && !names(rdmx_last_error(), &board->seats[target]))
            return false;
        /* A stopped node's memory stays in reach, but a new connection needs its CPU. */
        return is_out_of_reach(board, target) || (fault->moment == JOINING && rc == -ETIMEDOUT);
    }
    return is_victim(node); /* it was revoked while it was stopped */
}

static int timed(struct node *node, int (*step)(struct node *, uint32_t), uint32_t target)
{
    uint64_t start_us = clock_us();
    int rc = step(node, target);
    uint64_t took_us = clock_us() - start_us;

    if (took_us > node->seat->longest_step_us && !is_victim(node))
        node->seat->longest_step_us = took_us;
    if (rc == -ETIMEDOUT && is_doomed(node->board) && took_us >= node->board->operation_timeout_us)
        node->seat->stage = TIMED_OUT;
    return rc;
}

static int take_turn(struct node *node, uint32_t target)
{
    int rc = timed(node, step_add, target);

    if (rc == 0)
        rc = timed(node, step_chains, target);
    if (rc == 0)
        rc = timed(node, step_pipeline, target);
    if (rc == 0)
        rc = timed(node, step_record, target);
    if (rc < 0)
        return rc;
    node->seat->turns[target]++;
    rc = timed(node, step_lock, target);
    if (rc == 0)
        node->seat->locks[target]++;
    return rc == -ETIMEDOUT ? 0 : rc;
}

static int meet(struct node *node, uint32_t unused UNUSED)
{
    int rc = step_barrier(node);

    if (rc == -EHOSTDOWN && (node->board->struck_pid || node->seat->dismissed))
        return 0;
    return is_victim(node) ? 0 : rc;
}

static void compute(struct node *node)
{
    const struct board *board = node->board;

    for (uint64_t turn = 1; !node->seat->dismissed; turn++) {
        uint32_t target = turn % MEMORY_NODES;
        int rc = take_turn(node, target);

        if (rc == -EKEYREVOKED && is_victim(node))
            node->seat->stage = SHUT_OUT;
        if (node->seat->stage != JOINED)
            return;
        if (rc < 0 && !is_explained(node, target, rc))
            must(node, rc);
        node->seat->error[target] = rc;
        if (turn % TURNS_PER_BARRIER == 0)
            must(node, timed(node, meet, 0));
        if (turn % TURNS_PER_WORKER == 0 && board->fault.victim == NOBODY) {
            close_worker(node);
            open_worker(node);
        }
        take_events(node);
        measure(&node->seat->footprint);
        if (board->gentle)
            usleep(PAUSE_US);
    }
}

static void idle(struct node *node)
{
    while (!node->seat->dismissed) {
        turns_readable(rdmx_cluster_event_fd(node->cluster), PAUSE_US);
        take_events(node);
        measure(&node->seat->footprint);
    }
}

/* The compute nodes have gone. A successor has a new number, which none of them uses. */
static void audit(const struct node *node)
{
    static const struct arena untouched;
    const struct board *board = node->board;
    const struct tally *adds = &board->adds[node->seat->rank];
    const struct arena *arena =
        rdmx_mr_local(rdmx_cluster_mr(node->cluster, RDMX_HOST), RDMX_HOST_START).addr;

    if (node->seat == &board->seats[SUCCESSOR]) {
        if (memcmp(arena, &untouched, sizeof(untouched)) != 0)
            give_up(node, "an old address has reached new memory");
    } else if (node->seat->stage == JOINED &&
               (arena->counter < adds->done || arena->counter > adds->tried)) {
        give_up(node, "its counter ends at %" PRIu64 ", after %" PRIu64 " acknowledged additions",
                arena->counter, adds->done);
    }
}

static void run(struct node *node)
{
    usleep((useconds_t)rng_below(&node->rng, MAX_LATENESS_US));
    open_cluster(node);
    enter_moment(JOINING);

    enum stage stage = join(node);

    if (stage == JOINED && node->seat->role == RDMX_COMPUTE) {
        open_worker(node);
        open_locks(node);
    }
    enter_moment(ELSEWHERE);
    node->seat->stage = stage;
    if (node->worker)
        compute(node);
    idle(node);
    if (node->seat->role == RDMX_MEMORY)
        audit(node);
    close_worker(node);
    for (uint32_t target = 0; target < MEMORY_NODES; target++)
        rdmx_locks_close(node->locks[target]);
    rdmx_cluster_close(node->cluster);
}

int main(int argc, char **argv)
{
    const char *number = argc > 2 ? argv[2] : getenv("RDMX_RANK");

    if (argc < 2 || !number)
        return 2;

    unsigned long seat = strtoul(number, NULL, 10);
    struct board *board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED,
                               (int)strtol(argv[1], NULL, 10), 0);

    if (board == MAP_FAILED || seat >= SEATS)
        return 2;

    struct node node = {.board = board, .seat = &board->seats[seat], .rng = {board->seed + seat}};
    int descriptors = count_entries("/proc/self/fd");

    node.seat->pid = getpid();
    strike_prepare(&node);
    run(&node);
    if (count_entries("/proc/self/fd") != descriptors)
        give_up(&node, "descriptors are left open");
    node.seat->finished = true;
    return 0;
}
