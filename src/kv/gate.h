/*
 * A cap on what one worker's fibers have in flight. A NIC that is given too much slows down, so the
 * cap shrinks while round trips are much longer than the shortest seen, and else it grows.
 *
 * Fibers that wait at the gate share reads of one address. Such a read is posted after all of them
 * have come, so none gets a value from before its call.
 */
#ifndef RDMX_KV_GATE_H
#define RDMX_KV_GATE_H

#include <stdbool.h>
#include <sys/queue.h>

#include "rdmx_fiber.h"
#include "util/compiler.h"
#include "util/wait.h"

#define MAX_BATCH   32 /* reads; a quarter of a worker's usual depth */
#define LEAST_CAP   8
#define SHARED_BITS 11

/* Round trips that take about as long as each other. */
enum trip {
    TRIP_READ,
    TRIP_BATCH,
    TRIP_WRITE,
    TRIPS,
};

struct gate {
    uint32_t flying;
    uint32_t extra; /* the cap, less LEAST_CAP */
    STAILQ_HEAD(, passage) waiting;
    bool is_timing;
    uint64_t shortest_ns[TRIPS];
    struct share *unposted[1 << SHARED_BITS];
};

/* Do @count reads, or writes to what nothing refers to yet, however few the worker's depth allows
 * at once. */
int rdmxi_transfer_all(struct rdmx_worker *worker, const struct rdmx_gxfer *list, size_t count,
                       bool writes);

static inline int read_all(struct rdmx_worker *worker, const struct rdmx_gxfer *reads, size_t count)
{
    return rdmxi_transfer_all(worker, reads, count, false);
}

/* The same through the gate, for up to MAX_BATCH. */
int rdmxi_gate_read(struct gate *gate, struct rdmx_worker *worker, const struct rdmx_gxfer *reads,
                    unsigned count);

void rdmxi_gate_wait(struct gate *gate, struct rdmx_worker *worker, unsigned weight);
void rdmxi_gate_admit(struct gate *gate);

HOT_INLINE bool gate_is_open(const struct gate *gate)
{
    return gate->flying < LEAST_CAP + gate->extra && STAILQ_EMPTY(&gate->waiting);
}

/* For other work, which counts as @weight requests and must not come to the gate again. */
HOT_INLINE void gate_enter(struct gate *gate, struct rdmx_worker *worker, unsigned weight)
{
    if (likely(gate_is_open(gate)))
        gate->flying += weight;
    else
        rdmxi_gate_wait(gate, worker, weight);
}

HOT_INLINE void gate_leave(struct gate *gate, unsigned weight)
{
    gate->flying -= weight;
    if (unlikely(!STAILQ_EMPTY(&gate->waiting)))
        rdmxi_gate_admit(gate);
}

static inline void gate_narrow(struct gate *gate)
{
    gate->extra /= 2;
}

HOT_INLINE int gate_read_one(struct gate *gate, struct rdmx_worker *worker,
                             const struct rdmx_gxfer *read)
{
    if (unlikely(!gate_is_open(gate) || !gate->shortest_ns[TRIP_READ]))
        return rdmxi_gate_read(gate, worker,
                               &(struct rdmx_gxfer){read->local, read->remote, read->len, 0}, 1);
    gate->flying++;

    int rc = rdmx_worker_read(worker, read->local, read->remote, read->len, 0, RDMX_WAIT);

    gate_leave(gate, 1);
    return rc;
}

/* Time a round trip, if the gate has use for that. The first returns what the second takes. */
HOT_INLINE uint64_t trip_begin(struct gate *gate, enum trip trip)
{
    /* One at a time, so that the cap takes a step for each round trip. */
    if (likely(STAILQ_EMPTY(&gate->waiting) && gate->shortest_ns[trip]) || gate->is_timing)
        return 0;
    gate->is_timing = true;
    return rdmxi_now_ns();
}

void rdmxi_trip_note(struct gate *gate, enum trip trip, uint64_t began_ns);

HOT_INLINE void trip_end(struct gate *gate, enum trip trip, uint64_t began_ns)
{
    if (unlikely(began_ns))
        rdmxi_trip_note(gate, trip, began_ns);
}

#endif
