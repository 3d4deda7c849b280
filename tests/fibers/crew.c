#include "crew.h"

#include <stdlib.h>

/* A failed assertion must not jump off a fiber's stack, and then close a worker that is in use. */
__attribute__((constructor)) static void abort_on_failure(void)
{
    setenv("CMOCKA_TEST_ABORT", "1", 1);
}

static int play(struct crew *crew, struct rdmx_fiber *fiber)
{
    uint32_t index = fiber ? rdmx_fiber_index(fiber) : 0;
    struct actor self = {crew, crew->worker, crew->shared, fiber, index, RDMX_FIBER_TAG(index), 0};
    size_t len = ACTOR_WORDS * sizeof(*self.words);

    assert_ok(rdmx_worker_borrow(self.worker, len, (void **)&self.words));
    memset(self.words, 0, len);
    crew->parts[index < crew->part_count ? index : crew->part_count - 1](&self);
    rdmx_worker_return(self.worker, self.words, len);
    crew->ended++;
    return 0;
}

static int begin(struct rdmx_fiber *fiber, void *crew)
{
    return play(crew, fiber);
}

int run_crew(struct crew crew)
{
    int rc = rdmx_fibers_run(crew.worker, crew.count, begin, &crew);

    assert_int_equal(crew.ended, crew.count);
    return rc;
}

void run_on_thread(struct rdmx_worker *worker, void *shared, part_fn *part)
{
    play(&(struct crew){worker, shared, 1, &part, 1, 0, 0}, NULL);
}

void stand_by(struct actor *self)
{
    for (uint64_t since = clock_us(); self->crew->ended + 1 < self->crew->count;) {
        self->crew->turns++;
        take_turns(self, 1);
        keep_waiting(since);
    }
}
