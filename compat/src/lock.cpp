#include "lock.h"

#include <sched.h>

#include <thread>

using namespace std::chrono_literals;

namespace rdmx_compat
{

/*
 * On a crowded core a yield costs a whole time slice, as the callers' other threads spin, while a
 * sleeper is woken promptly. So after a slow yield this thread naps instead for a while.
 */
void give_way()
{
    static thread_local std::chrono::steady_clock::time_point crowded_until;
    const auto start = std::chrono::steady_clock::now();

    if (start < crowded_until) {
        std::this_thread::sleep_for(20us);
        return;
    }
    sched_yield();
    if (std::chrono::steady_clock::now() - start > 1ms)
        crowded_until = start + 100ms;
}

std::chrono::steady_clock::duration Backoff::pause()
{
    if (turns_ < spin_turns) {
        if (++turns_ == spin_turns)
            start_ = std::chrono::steady_clock::now();
        return {};
    }

    const auto waited = std::chrono::steady_clock::now() - start_;

    if (waited < 20ms)
        give_way();
    else
        std::this_thread::sleep_for(200us);
    return waited;
}

void SharedLock::wait_for_root()
{
    for (Backoff backoff;; backoff.pause()) {
        std::atomic<bool> &held = root()->held_;

        if (!held.load(std::memory_order_relaxed) &&
            !held.exchange(true, std::memory_order_acquire))
            return;
    }
}

void SharedLock::merge(SharedLock &other)
{
    SharedLock *kept = root(), *given_up = other.root();

    if (kept == given_up)
        return;
    kept->lock();
    given_up->lock();
    given_up->merged_into_.store(kept, std::memory_order_release);
    kept->unlock();
}

} // namespace rdmx_compat
