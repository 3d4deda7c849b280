/* The nodes. They allocate, lock and swap a record, and check each step against the board. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"

#define PATIENCE_US  30000000
#define SUCCESSOR_US 100000 /* for which a memory node outlasts a death */

/* On the data node. The two counts are on different cache lines, and equal between updates. */
struct guarded {
    uint64_t count;
    struct block block; /* whose first word is that count */
    uint64_t unused[12], count_again;
};

enum {
    TABLE_AT = 0,
    RWLOCK_AT = 64,
    GUARDED_AT = 128,
    ROOT_BYTES = GUARDED_AT + sizeof(struct guarded),
};

static struct board *board;
static int own_rank = NOBODY;
static struct rdmx_cluster *cluster;
static struct rdmx_worker *worker;
static struct rdmx_task *task;
static struct rdmx_locks *locks;
static struct rdmx_gaddr root;

static bool is_excused(int rank)
{
    return board && board->struck && rank == board->victim;
}

static void require(bool holds, const char *what, int line)
{
    if (holds)
        return;
    if (!is_excused(own_rank))
        fprintf(stderr, "node %d, line %d: not so: %s (%s)\n", own_rank, line, what,
                rdmx_last_error());
    _Exit(EXIT_FAILURE);
}

#define REQUIRE(truth) require(truth, #truth, __LINE__)

static void join(uint32_t role, uint32_t rank, uint32_t transport)
{
    struct rdmx_cluster_opts opts = {.size = sizeof(opts),
                                     .memory_bytes = role == RDMX_MEMORY ? 2 << 20 : 0,
                                     .timeout_us = role == RDMX_MEMORY ? SUCCESSOR_US : 0,
                                     .failure_timeout_us = FAILURE_TIMEOUT_US,
                                     .roles = role,
                                     .flags = RDMX_CLUSTER_RANK,
                                     .memory_nodes = MEMORY_NODES,
                                     .compute_nodes = COMPUTE_NODES,
                                     .rank = rank,
                                     .transport = transport};

    REQUIRE(rdmx_cluster_open(&opts, &cluster) == 0);
    REQUIRE(rdmx_cluster_join(cluster, PATIENCE_US) == 0);
}

int serve(uint32_t rank, uint32_t transport)
{
    int rc;

    join(RDMX_MEMORY, rank, transport);
    rc = rdmx_cluster_serve(cluster, 4 * PATIENCE_US);
    REQUIRE(rc == 0 || rc == -EHOSTDOWN);
    rdmx_cluster_close(cluster);
    return 0;
}

static bool overlap(struct block one, struct block other)
{
    return one.at.raw < other.at.raw + other.len && other.at.raw < one.at.raw + one.len;
}

/* Has no length if its node is gone. */
static struct block allocate(uint32_t node)
{
    static const uint64_t limits[] = {64, 1024, 16384, 100000};
    struct block block = {.len = 8 + below(limits[below(4)])}, *place = NULL;
    int rc = rdmx_worker_alloc(worker, node, RDMX_HOST, block.len, 0, &block.at);

    REQUIRE(rc == 0 || (node != board->data_node && board->struck && board->loses_memory));
    if (rc < 0)
        return (struct block){0};
    for (struct block *live = board->live; live < (&board->live)[1]; live++) {
        REQUIRE(!overlap(block, *live));
        place = live->len ? place : live;
    }
    *place = block;
    return block;
}

static void give_back(struct block block)
{
    int rc;

    if (!block.len)
        return;
    for (struct block *live = board->live; live < (&board->live)[1]; live++)
        if (live->at.raw == block.at.raw)
            *live = (struct block){0};
    rc = (below(2) ? rdmx_worker_free : rdmx_worker_retire)(worker, block.at, block.len);
    REQUIRE(rc == 0 || (rdmx_gaddr_node(block.at) != board->data_node && board->struck));
}

/* Puts a new block in the place of the guarded one, which another node has mostly allocated. */
static void update(void)
{
    struct guarded *copy = (struct guarded *)rdmx_worker_scratch(worker) + 1;
    struct rdmx_gxfer whole = {copy, rdmx_gaddr_add(root, GUARDED_AT), sizeof(*copy), 0};
    struct block fresh = allocate(board->data_node), old = {0};
    int rc = rdmx_locks_acquire(task, locks, 0, &whole, PATIENCE_US, RDMX_WAIT);
    uint64_t word = 0;

    REQUIRE(rc == RDMX_TASK_DONE || (rc == RDMX_TASK_RECOVERED && board->struck));
    REQUIRE(board->holder == NOBODY || is_excused(board->holder));
    board->holder = own_rank;
    if (rc == RDMX_TASK_DONE) {
        old = copy->block;
        REQUIRE(copy->count == copy->count_again && copy->count >= board->updates);
        REQUIRE(!old.len || rdmx_worker_read(worker, &word, old.at, 8, 0, RDMX_WAIT) == 0);
        REQUIRE(word == copy->count);
    }
    word = (copy->count > board->updates ? copy->count : board->updates) + 1;
    REQUIRE(rdmx_worker_write(worker, fresh.at, &word, 8, 0, RDMX_WAIT) == 0);
    *copy = (struct guarded){.count = word, .block = fresh, .count_again = word};
    REQUIRE(board->holder == own_rank || is_excused(board->holder) || board->struck);
    board->holder = NOBODY;
    REQUIRE(rdmx_locks_release(task, locks, 0, &whole, 1, RDMX_WAIT) == RDMX_TASK_DONE);
    board->updates = word > board->updates ? word : board->updates;
    give_back(old);
}

static void read_or_write(void)
{
    unsigned mode = below(2) ? RDMX_SHARED : RDMX_EXCLUSIVE;
    struct rdmx_gaddr word = rdmx_gaddr_add(root, RWLOCK_AT);

    REQUIRE(rdmx_rwlock_acquire(task, word, mode, NULL, PATIENCE_US, RDMX_WAIT) >= 0);
    for (int rank = 0; rank < COMPUTE_NODES; rank++)
        REQUIRE(!board->modes[rank] || is_excused(rank) ||
                (mode == RDMX_SHARED && board->modes[rank] == RDMX_SHARED));
    board->modes[own_rank] = (int)mode;
    give_back(allocate(!board->data_node));
    board->modes[own_rank] = 0;
    REQUIRE(rdmx_rwlock_release(task, word, mode, NULL, 0, RDMX_WAIT) == RDMX_TASK_DONE);
}

static uint64_t read_record(uint64_t *version)
{
    uint64_t count = 0, done = board->swaps_done;
    int rc = rdmx_cluster_get(cluster, "count", &count, sizeof(count), version, PATIENCE_US);

    REQUIRE(rc >= 0 || rc == -ENOENT);
    REQUIRE(count >= done && count <= board->swaps_tried);
    return count;
}

static void count_in_record(void)
{
    uint64_t version = 0, count = read_record(&version) + 1;
    int rc;

    board->swaps_tried++;
    rc = rdmx_cluster_swap(cluster, "count", &count, sizeof(count), version, PATIENCE_US);
    REQUIRE(rc == 0 || rc == -ESTALE);
    board->swaps_done += rc == 0;
    board->swaps_tried -= rc != 0;
}

/* Each offers a root, as any may die before it has. */
static void find_root(void)
{
    int rc = rdmx_worker_alloc(worker, board->data_node, RDMX_HOST, ROOT_BYTES, 64, &root);

    REQUIRE(rc == 0);
    rc = rdmx_cluster_publish(cluster, "root", root);
    REQUIRE(rc == 0 || rc == -EEXIST);
    REQUIRE(rdmx_cluster_lookup(cluster, "root", PATIENCE_US, &root) == 0);
}

int compute(struct board *shared, int rank, uint32_t transport)
{
    struct rdmx_usage usage = {.size = sizeof(usage)};
    uint64_t live_bytes = 0, version;

    board = shared;
    own_rank = rank;
    join(RDMX_COMPUTE, (uint32_t)rank, transport);
    board->started = true;
    REQUIRE(rdmx_worker_open(cluster, NULL, &worker) == 0);
    REQUIRE(rdmx_task_open(worker, rdmx_worker_scratch(worker), 1, &task) == 0);
    find_root();
    REQUIRE(rdmx_locks_open(cluster, rdmx_gaddr_add(root, TABLE_AT), 1, NULL, &locks) == 0);
    for (int round = 0; round < ROUNDS; round++) {
        update();
        read_or_write();
        if (!below(3))
            count_in_record();
    }
    REQUIRE(rdmx_cluster_meet(cluster, PATIENCE_US) >= 0);

    read_record(&version);
    for (const struct block *live = board->live; live < (&board->live)[1]; live++)
        live_bytes += rdmx_gaddr_node(live->at) == board->data_node ? live->len : 0;
    REQUIRE(rdmx_worker_usage(worker, board->data_node, RDMX_HOST, &usage) == 0);
    REQUIRE(!usage.bad_frees && usage.live_bytes >= live_bytes);
    rdmx_locks_close(locks);
    rdmx_task_close(task);
    rdmx_worker_close(worker);
    rdmx_cluster_close(cluster);
    return 0;
}
