/* Deadlines, and waiting for memory to change without starving whoever will change it. */
#ifndef RDMX_UTIL_WAIT_H
#define RDMX_UTIL_WAIT_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

static inline uint64_t clock_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

#define timespec_of_us(us)                                                                         \
    ((struct timespec){(time_t)((us) / 1000000), (long)((us) % 1000000 * 1000)})

/* CLOCK_MONOTONIC. */
uint64_t rdmxi_now_ns(void);
uint64_t rdmxi_now_us(void);

/* The time @timeout_us from now, saturating. */
uint64_t rdmxi_deadline_us(uint64_t timeout_us);

/* The time @us after @now_ns, saturating. */
static inline uint64_t later_ns(uint64_t now_ns, uint64_t us)
{
    return us > (UINT64_MAX - now_ns) / 1000 ? UINT64_MAX : now_ns + us * 1000;
}

/* Pass some of the time until @wake_ns, and not beyond it. Returns whether any was left. */
bool rdmxi_approach(uint64_t wake_ns);

void rdmxi_yield(void);

/* Its timed waits take such a deadline, through timespec_of_us(). */
void rdmxi_cond_init(pthread_cond_t *cond);

/* Start with {.timeout_us = ...}. The clock is first read when spinning has not sufficed. */
struct waiter {
    uint64_t timeout_us;
    uint64_t start_us;
    uint32_t turns;
};

/* Pause between two looks: spin at first, then yield, then nap. False once the time is up. */
bool rdmxi_waiter_pause(struct waiter *waiter);

/* The same, but sleep until @fd is readable, for at most @longest_us. With no @fd, only yield. */
bool rdmxi_waiter_sleep(struct waiter *waiter, int fd, uint64_t longest_us);

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
