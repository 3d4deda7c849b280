/* Runs in which each fiber has a part to play. */
#ifndef TESTS_FIBERS_CREW_H
#define TESTS_FIBERS_CREW_H

#include <rdmx/rdmx_fiber.h>

#include "cluster/split.h"

#define ACTOR_WORDS 256

struct actor;

typedef void part_fn(struct actor *self);

struct crew {
    struct rdmx_worker *worker;
    void *shared;
    uint32_t count;
    part_fn *const *parts; /* one for each fiber; the last is for all the rest too */
    size_t part_count;
    uint32_t ended;
    uint64_t turns; /* of a bystander */
};

struct actor {
    struct crew *crew;
    struct rdmx_worker *worker;
    void *shared;
    struct rdmx_fiber *fiber; /* NULL on a plain thread */
    uint32_t index;
    uint64_t tag;
    uint64_t *words; /* ACTOR_WORDS, borrowed and zeroed */
};

/* Returns what rdmx_fibers_run() does. */
int run_crew(struct crew crew);

#define TRY_RUN(worker_, shared_, count_, ...)                                                     \
    run_crew((struct crew){.worker = (worker_),                                                    \
                           .shared = (shared_),                                                    \
                           .count = (count_),                                                      \
                           .parts = (part_fn *const[]){__VA_ARGS__},                               \
                           .part_count = COUNT_OF(((part_fn *const[]){__VA_ARGS__}))})
#define RUN(...) check_result(TRY_RUN(__VA_ARGS__), 0, "the run", HERE)

void run_on_thread(struct rdmx_worker *worker, void *shared, part_fn *part);

/* The part that counts its turns until all others have ended. */
void stand_by(struct actor *self);

/* @call returns @result and, on a fiber, a bystander has a turn meanwhile. */
#define assert_gives_way(self, call, result)                                                       \
    do {                                                                                           \
        uint64_t turns_ = (self)->crew->turns;                                                     \
                                                                                                   \
        check_result((call), (result), #call, HERE);                                               \
        if ((self)->fiber && (self)->crew->turns == turns_)                                        \
            fail_at(HERE, "%s held the thread", #call);                                            \
    } while (0)

/* The same for a @call that times out. One that loses the CPU for all its time is made again. */
#define assert_times_out_giving_way(self, call)                                                    \
    do {                                                                                           \
        uint64_t turns_ = (self)->crew->turns;                                                     \
                                                                                                   \
        for (unsigned tries_ = 0; tries_ == 0 || ((self)->fiber && (self)->crew->turns == turns_); \
             tries_++) {                                                                           \
            if (tries_ == 20)                                                                      \
                fail_at(HERE, "%s held the thread", #call);                                        \
            check_result((call), -ETIMEDOUT, #call, HERE);                                         \
        }                                                                                          \
    } while (0)

static inline void take_turns(struct actor *self, unsigned count)
{
    while (count--)
        assert_ok(rdmx_worker_sleep(self->worker, 0));
}

#endif
