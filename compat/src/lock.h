/* Waiting, and the lock by which threads share the library's queues. */
#ifndef RDMX_COMPAT_LOCK_H
#define RDMX_COMPAT_LOCK_H

#include <atomic>
#include <chrono>

#define likely(condition)   __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

namespace rdmx_compat
{

/* Empty polls that cover a round trip on a NIC. Only after them is the CPU given away. */
constexpr unsigned spin_turns = 128;

/* Let another thread have the CPU. */
void give_way();

/* Pauses that give more of the CPU away the longer a wait lasts. */
class Backoff
{
  public:
    /* Returns how long the wait has lasted. */
    std::chrono::steady_clock::duration pause();

  private:
    unsigned turns_ = 0;
    std::chrono::steady_clock::time_point start_;
};

/*
 * Verbs objects serve any thread, and the library's one at a time. So CQs that share a QP share a
 * lock, which is that QP's too. Threads with CQs of their own never meet.
 */
class SharedLock
{
  public:
    void lock()
    {
        /* Pairs with the release in unlock(). */
        if (unlikely(held_.exchange(true, std::memory_order_acquire)))
            wait_for_root();
    }

    /* A root that is held cannot be merged away, so this is the one that lock() took. */
    void unlock()
    {
        root()->held_.store(false, std::memory_order_release);
    }

    /* From now on this and @other are one lock. Their context's mutex is held, and neither lock. */
    void merge(SharedLock &other);

  private:
    SharedLock *root()
    {
        SharedLock *at = this, *next;

        /* Pairs with the release in merge(). */
        while (unlikely(next = at->merged_into_.load(std::memory_order_acquire)))
            at = next;
        return at;
    }

    void wait_for_root();

    alignas(64) std::atomic<bool> held_{false}; /* for ever, once it is merged into another */
    std::atomic<SharedLock *> merged_into_{nullptr};
};

} // namespace rdmx_compat

#endif
