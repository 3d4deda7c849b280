/* Futexes, under every lock, condition and join. The kernel never sees their waits. */
#include <errno.h>
#include <linux/futex.h>

#include "schedule/threads.h"

#define OPERATION(thread) (INT_ARG(thread, 1) & FUTEX_CMD_MASK)

static bool is_shared(const struct thread *thread)
{
    return !(ARG(thread, 1) & FUTEX_PRIVATE_FLAG);
}

static uint32_t bits_of(const struct thread *thread)
{
    return OPERATION(thread) == FUTEX_WAIT_BITSET || OPERATION(thread) == FUTEX_WAKE_BITSET
               ? (uint32_t)ARG(thread, 5)
               : FUTEX_BITSET_MATCH_ANY;
}

void futex_leave(struct thread *thread)
{
    if (thread->waits_for_futex)
        TAILQ_REMOVE(&scheduler_of(thread)->futex_waiters, thread, on_futex);
    thread->waits_for_futex = false;
}

static void wake(struct thread *waiter)
{
    futex_leave(waiter);
    waiter->woken = true;
    thread_wake(waiter);
}

static bool has_changed(const struct thread *waiter)
{
    uint32_t word;

    return !peek(waiter, ARG(waiter, 0), &word, sizeof(word)) || word != (uint32_t)ARG(waiter, 2);
}

void futex_review(struct scheduler *scheduler)
{
    struct thread *next;

    for (struct thread *waiter = TAILQ_FIRST(&scheduler->futex_waiters); waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, on_futex);
        if (is_shared(waiter) && !waiter->program->ending && has_changed(waiter))
            wake(waiter);
    }
}

static int64_t wait_on_word(struct thread *thread)
{
    int64_t answer;

    if (thread->woken) {
        made_progress(thread);
        return 0;
    }
    /* The kernel has the right error for each of these. */
    if (!read_deadline(thread, ARG(thread, 3),
                       OPERATION(thread) == FUTEX_WAIT ? RELATIVE : ABSOLUTE) ||
        has_changed(thread))
        return PROCEED;
    answer = block(thread, -ETIMEDOUT, ARG(thread, 3) ? -EINTR : RESTART_IF_ALLOWED);
    if (answer == WAIT) {
        TAILQ_INSERT_TAIL(&scheduler_of(thread)->futex_waiters, thread, on_futex);
        thread->waits_for_futex = true;
    }
    return answer;
}

/*
 * Another process may have the word at another address. So all of its waiters at that place in a
 * page are woken too, which a waiter must always allow for.
 */
static int wake_waiters(struct thread *thread, uint64_t address, int most)
{
    struct thread *next;
    int count = 0;

    for (struct thread *waiter = TAILQ_FIRST(&scheduler_of(thread)->futex_waiters); waiter;
         waiter = next) {
        bool own = waiter->program == thread->program && ARG(waiter, 0) == address;

        next = TAILQ_NEXT(waiter, on_futex);
        if (!(bits_of(waiter) & bits_of(thread)) ||
            !(own ? count < most
                  : is_shared(thread) && is_shared(waiter) && !((ARG(waiter, 0) ^ address) % 4096)))
            continue;
        wake(waiter);
        made_progress(thread);
        count += own;
    }
    return count;
}

int64_t on_futex(struct thread *thread)
{
    int count;

    switch (OPERATION(thread)) {
    case FUTEX_WAIT:
    case FUTEX_WAIT_BITSET:
        return wait_on_word(thread);
    case FUTEX_WAKE:
    case FUTEX_WAKE_BITSET:
        count = wake_waiters(thread, ARG(thread, 0), MAX(INT_ARG(thread, 2), 1));
        return count ? count : PROCEED;
    case FUTEX_WAKE_OP:
        wake_waiters(thread, ARG(thread, 4), INT32_MAX);
        /* fall through */
    case FUTEX_REQUEUE:
    case FUTEX_CMP_REQUEUE:
        wake_waiters(thread, ARG(thread, 0), INT32_MAX);
        return PROCEED;
    default:
        return PROCEED;
    }
}
