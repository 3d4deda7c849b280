/*
 * A worker's fibers. Each turn runs those that are ready, submits once for all of them, and polls.
 * The scheduler has no stack of its own: a fiber that gives way picks the next and switches to it.
 *
 * A blocking operation is posted as a signalled one under a tag of its fiber's.
 */
#ifndef RDMX_WORKER_FIBER_H
#define RDMX_WORKER_FIBER_H

#include "worker/groups.h"
#include "worker/pausing.h"
#include "worker/stack.h"

/* Each has RDMX_MAX_FIBERS tags. */
enum tag_kind {
    TAG_OWN,
    TAG_BLOCKING,
    TAG_LINKED, /* ahead of a blocking operation in its chain */
    TAG_KINDS,
};

enum fiber_state {
    FIBER_READY,
    FIBER_BLOCKED, /* in an operation */
    FIBER_COUNTING,
    FIBER_SLEEPING,
    FIBER_LATCHED,
    FIBER_IN_LINE,
    FIBER_ENDED,
};

TAILQ_HEAD(fiber_line, rdmx_fiber);

/* What the C++ runtime keeps for a thread: __cxa_eh_globals of the Itanium ABI. */
struct exceptions {
    void *caught;
    unsigned uncaught;
};

struct rdmx_fiber {
    struct stack stack;
    struct fibers *run;
    TAILQ_ENTRY(rdmx_fiber) link; /* among the ready, or in a line */
    uint64_t tag;
    uint32_t state; /* enum fiber_state */
    uint32_t timer; /* its place in run->timers, or 0 */
    uint64_t wake_ns;
    struct fiber_line *line;
    struct rdmx_latch *latch;
    struct rdmx_fiber *next_opened;

    int64_t awaited; /* completions still to come; negative if they came early */
    uint64_t sweeps; /* the run's, when it began to count */
    int64_t sections;
    bool ends_chain; /* its blocking operation does */
    struct bounce bounce;
    struct exceptions exceptions;
    struct rdmx_completion blocked; /* these two if their status is set */
    struct rdmx_completion failure;
    struct rdmx_completion latest;
    struct sentence sentence;
};

struct fibers {
    struct rdmx_worker *worker;
    struct rdmx_fiber *current;
    struct fiber_line ready; /* for this turn */
    struct fiber_line woken; /* for the next */
    struct fiber_line listeners;
    struct sentence *sentence; /* the thread's, as is the next */
    struct exceptions *exceptions;
    bool blocking_gives_way;
    uint64_t crowded; /* a bit for each lane that has too little room for another fiber */
    uint32_t least_room;
    uint32_t count;
    uint32_t alive;
    uint32_t sleeping;

    struct rdmx_fiber **timers; /* a heap by wake_ns, from index 1 */
    uint32_t timer_count;
    uint32_t turns;
    uint32_t quiet_turns;
    uint64_t sweeps;
    uint64_t next_sweep_ns;

    int (*body)(struct rdmx_fiber *fiber, void *arg);
    void *arg;
    int result;
    const struct rdmx_fiber *first_to_fail;
    struct rdmx_completion culprit; /* of the latest flush */

    _Alignas(CACHE_LINE) _Atomic(struct rdmx_fiber *) opened; /* whose latches have opened */
    _Alignas(CACHE_LINE) struct rdmx_fiber origin;            /* the caller of the run */
    struct rdmx_fiber fibers[];
};

/* scheduler.c */

/* Run other fibers until this one, now in @state, is woken. That is at @wake_ns, unless it is 0. */
void rdmxi_fiber_suspend(struct rdmx_fiber *fiber, enum fiber_state state, uint64_t wake_ns);
void rdmxi_fiber_wake(struct rdmx_fiber *fiber);

/* Hand over a completion that has a fiber's tag. */
void rdmxi_fiber_deliver(struct fibers *run, const struct rdmx_completion *done);

HOT_INLINE bool is_for_fiber(const struct fibers *run, uint64_t tag)
{
    uint64_t number = tag - RDMX_FIBER_TAG(0);

    return number < (uint64_t)TAG_KINDS * RDMX_MAX_FIBERS && number % RDMX_MAX_FIBERS < run->count;
}

/* The wake_ns for a wait of @timeout_us. */
static inline uint64_t wake_after(uint64_t timeout_us)
{
    return timeout_us == RDMX_FOREVER ? 0 : later_ns(rdmxi_now_ns(), timeout_us);
}

/* waits.c */

/* Give way until @line is woken, or until @wake_ns unless that is 0. */
void rdmxi_fiber_line_up(struct rdmx_fiber *fiber, struct fiber_line *line, uint64_t wake_ns);

static inline void wake_line(struct fiber_line *line)
{
    while (!TAILQ_EMPTY(line))
        rdmxi_fiber_wake(TAILQ_FIRST(line));
}

/* Wait for the blocking operation of worker->fiber, and return its status. */
int rdmxi_fiber_block(struct rdmx_worker *worker);

/* Have the open chain's failures come to the fiber, or refuse as it has failures to wait for. */
COLD int rdmxi_fiber_take_chain(struct rdmx_worker *worker);

/* After an operation that gave @rc: whether to try it again, having given way for room. */
COLD bool rdmxi_fiber_retries(struct rdmx_worker *worker, int rc, struct waiter *waiter);

HOT_INLINE bool is_diverted(const struct rdmx_worker *worker, unsigned flags)
{
    return (flags & (RDMX_WAIT | RDMX_LINK | RDMX_SIGNAL | RDMX_SOLE_WRITER)) == RDMX_WAIT &&
           unlikely(worker->diverts);
}

HOT_INLINE uint64_t tag_of(const struct rdmx_fiber *fiber, enum tag_kind kind)
{
    return fiber->tag + (uint64_t)kind * RDMX_MAX_FIBERS;
}

HOT_INLINE int begin_blocking(struct rdmx_worker *worker)
{
    worker->fiber->ends_chain = worker->linked;
    worker->fiber->bounce.copy_count = 0;
    worker->bounce = &worker->fiber->bounce;
    return unlikely(worker->linked || worker->fiber->failure.status)
               ? rdmxi_fiber_take_chain(worker)
               : 0;
}

/*
 * The body of a call that is_diverted(). @call is the same call, with the same tag and flags. On a
 * group it can only be a read, and so can be repeated.
 */
#define RETURN_DIVERTED(worker, tag, flags, call)                                                  \
    do {                                                                                           \
        struct waiter waiter_ = {0};                                                               \
        int rc_;                                                                                   \
                                                                                                   \
        while (unlikely(!(worker)->fiber)) {                                                       \
            bool ends_chain_ = (worker)->linked;                                                   \
            uint32_t cuts_ = (worker)->cuts;                                                       \
                                                                                                   \
            (worker)->diverts = false;                                                             \
            rc_ = vetted(worker, cuts_, call);                                                     \
            (worker)->diverts = true;                                                              \
            if (likely(rc_ == 0) || ends_chain_ ||                                                 \
                !rdmxi_goes_again(worker, rc_, &waiter_.start_us))                                 \
                return rc_;                                                                        \
        }                                                                                          \
        (tag) = tag_of((worker)->fiber, TAG_BLOCKING);                                             \
        (flags) = ((flags) & ~RDMX_WAIT) | RDMX_SIGNAL;                                            \
        do {                                                                                       \
            rc_ = begin_blocking(worker);                                                          \
            rc_ = likely(rc_ == 0) ? (call) : rc_;                                                 \
            (worker)->bounce = &(worker)->own_bounce;                                              \
            rc_ = likely(rc_ == 0) ? rdmxi_fiber_block(worker) : rc_;                              \
        } while (unlikely(rc_ < 0) && rdmxi_fiber_retries(worker, rc_, &waiter_));                 \
        return rc_;                                                                                \
    } while (0)

/*
 * For blocking operations that go straight to the QP of a route: the tag and flags of each of a
 * chain's requests, and then the wait, which on a plain thread is over.
 */
static inline uint64_t blocking_tag(const struct rdmx_worker *worker, bool last)
{
    return worker->fiber ? tag_of(worker->fiber, last ? TAG_BLOCKING : TAG_LINKED) : 0;
}

static inline unsigned blocking_flags(const struct rdmx_worker *worker, bool last)
{
    return !last ? RDMX_LINK : worker->fiber ? RDMX_SIGNAL : RDMX_WAIT;
}

static inline int finish_blocking(struct rdmx_worker *worker, const struct space_route *route)
{
    if (!worker->fiber)
        return 0;
    worker->queued |= route->lane_bit;
    worker->fiber->bounce.copy_count = 0;
    return rdmxi_fiber_block(worker);
}

#endif
