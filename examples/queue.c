/*
 * A bounded queue in remote memory, with no lock. Rank 0 consumes, and the other ranks produce:
 *
 *   rdmx launch --compute-nodes 4 -- ./queue
 *
 * A producer draws a ticket by FAA, which names its slot and its place in line. A producer that
 * dies with a ticket stops the line, and the others time out.
 */
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <time.h>

#include <rdmx/rdmx_cluster.h>

#include "check.h"

#define SLOTS     16
#define ITEMS     100 /* from each producer */
#define TIMEOUT_S 30

struct item {
    uint64_t producer;
    uint64_t serial;
};

/* In lap n of the ring, `turn` is 2n while the slot is empty and 2n + 1 while it is full. */
struct slot {
    uint64_t turn;
    struct item item;
};

struct queue {
    uint64_t tickets;
    struct slot slots[SLOTS];
};

/* Wait until the slot of @ticket is empty or @full in that ticket's lap, and return its address. */
static struct rdmx_gaddr await_slot(struct rdmx_worker *worker, struct rdmx_gaddr queue,
                                    uint64_t ticket, uint64_t full)
{
    struct rdmx_gaddr slot =
        rdmx_gaddr_add(queue, offsetof(struct queue, slots) + ticket % SLOTS * sizeof(struct slot));

    for (time_t deadline = time(NULL) + TIMEOUT_S; time(NULL) < deadline; sched_yield()) {
        uint64_t turn;

        CHECK(rdmx_worker_read(worker, &turn, slot, sizeof(turn), 0, RDMX_WAIT));
        if (turn == ticket / SLOTS * 2 + full)
            return slot;
    }
    fprintf(stderr, "the turn of ticket %" PRIu64 " never came\n", ticket);
    exit(1);
}

static void push(struct rdmx_worker *worker, struct rdmx_gaddr queue, struct item item)
{
    uint64_t ticket;

    CHECK(rdmx_worker_faa(worker, queue, 1, &ticket, 0, RDMX_WAIT));

    struct rdmx_gaddr slot = await_slot(worker, queue, ticket, 0);
    struct rdmx_gxfer fill = {.local = &item,
                              .remote = rdmx_gaddr_add(slot, offsetof(struct slot, item)),
                              .len = sizeof(item)};
    struct rdmx_gfaa pass = {.word = slot, .add = 1};

    /* A chain runs in order, so whoever sees the new turn can read the item. */
    CHECK(rdmx_worker_write_faa(worker, &fill, &pass, 0, RDMX_WAIT));
}

static struct item pop(struct rdmx_worker *worker, struct rdmx_gaddr queue, uint64_t ticket)
{
    struct rdmx_gaddr slot = await_slot(worker, queue, ticket, 1);
    struct item *copy = rdmx_worker_scratch(worker);

    /*
     * One read of the turn and the item could fetch the item first, so this is a second one. The
     * link keeps the FAA, which lets the next producer in, from passing it.
     */
    CHECK(rdmx_worker_read(worker, copy, rdmx_gaddr_add(slot, offsetof(struct slot, item)),
                           sizeof(*copy), 0, RDMX_LINK));
    CHECK(rdmx_worker_faa(worker, slot, 1, NULL, 0, RDMX_WAIT));
    return *copy;
}

/* Returns how many items were not the next of their producer. */
static int consume(struct rdmx_worker *worker, struct rdmx_gaddr queue, uint32_t producers)
{
    static uint64_t next[RDMX_MAX_NODES];
    uint64_t items = (uint64_t)producers * ITEMS;
    int wrong = 0;

    for (uint64_t ticket = 0; ticket < items; ticket++) {
        struct item item = pop(worker, queue, ticket);

        wrong += item.producer - 1 >= producers || item.serial != next[item.producer]++;
    }
    printf("%" PRIu64 " items from %" PRIu32 " producers, %d out of order\n", items, producers,
           wrong);
    return wrong;
}

int main(void)
{
    struct rdmx_cluster *cluster;
    struct rdmx_cluster_info job = {.size = sizeof(job)};
    struct rdmx_worker *worker;
    struct rdmx_gaddr queue;
    int wrong = 0;

    CHECK(rdmx_cluster_open(NULL, &cluster));
    CHECK(rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT));
    CHECK(rdmx_cluster_query(cluster, &job));
    CHECK(rdmx_worker_open(cluster, NULL, &worker));

    if (job.compute_rank == 0) {
        CHECK(rdmx_worker_alloc(worker, 0, RDMX_HOST, sizeof(struct queue), 0, &queue));
        CHECK(rdmx_cluster_publish(cluster, "queue", queue));
        wrong = consume(worker, queue, job.compute_nodes - 1);
    } else {
        CHECK(rdmx_cluster_lookup(cluster, "queue", RDMX_JOB_TIMEOUT, &queue));
        for (uint64_t serial = 0; serial < ITEMS; serial++)
            push(worker, queue, (struct item){(uint64_t)job.compute_rank, serial});
    }

    rdmx_worker_close(worker);
    rdmx_cluster_close(cluster);
    return wrong ? 1 : 0;
}
