/* The timing model's state: what requests queue for, and how busy each of those has been. */
#ifndef SIM_TIMING_RESOURCES_H
#define SIM_TIMING_RESOURCES_H

#include "timing/profile.h"
#include "timing/timing.h"

enum resource_kind {
    THREAD_CPU,
    DOORBELL_REGISTER,
    QP_RATE,
    QP_READS, /* the READs and atomics that a QP may have in flight */
    NIC_RATE,
    NIC_ATOMICS,
    LINK_OUT,
    LINK_IN,
    PCIE_READS,
    PCIE_WRITES,
    RESOURCE_KINDS,
};

/* It serves one thing at a time, in order. */
struct resource {
    SLIST_ENTRY(resource) link;
    const struct process *process; /* the first to use it */
    double free_ns, busy_ns;
    double first_ns; /* of its use, by the model's active time */
    double last_ns;
    uint64_t uses;
    uint32_t number; /* of its thread, register, QP or device */
    enum resource_kind kind;
    bool shared; /* a register, by threads that have met at it */
};

struct nic {
    struct resource *rate, *atomics, *out, *in, *pcie_reads, *pcie_writes;
    uint32_t sent, served; /* requests in flight from it, and to it */
    uint32_t held_back;    /* that it has been told of, and may not send yet */
};

struct host {
    SLIST_ENTRY(host) link;
    struct nic nics[MAX_DEVICES];
    char name[64];
};

#define MAX_CONTENDERS 64

/* libmlx5 takes a lock around each BlueFlame copy. */
struct register_lock {
    struct resource *resource;
    struct contender {
        double until_ns;
        pid_t thread;
    } contenders[MAX_CONTENDERS];
    unsigned count;
};

/* A word that requests have lately started at. One that is idle and cold gives up its place. */
struct word {
    struct destination place;
    double free_ns, busy_ns;
    uint64_t uses[OP_FAA + 1];
    uint32_t rkey, heat;
};

#define WORD_BITS 12
#define SATURATED 0.8

/* What no published figure covers. */
enum estimate {
    ESTIMATES_DC = 1 << 0,
    ESTIMATES_FENCES = 1 << 1,
    ESTIMATES_MASKED = 1 << 2,
    ESTIMATES_SENDS = 1 << 3,
};

struct model {
    struct profile profile;
    const char *name;
    SLIST_HEAD(, resource) resources;
    SLIST_HEAD(, host) hosts;
    uint64_t in_flight, requests, cache_misses;
    uint64_t near_limit; /* requests that left a QP which had room for few more READs */
    unsigned read_limit; /* of the latest such QP */
    uint64_t active_ns, active_since_ns; /* the time during which any request was in flight */
    unsigned estimates;
    struct word words[1 << WORD_BITS];
};

#endif
