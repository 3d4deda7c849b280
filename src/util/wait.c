#include "util/wait.h"

#include <sched.h>
#include <time.h>

/* A few microseconds of spinning covers a round trip on a NIC. */
#define SPIN_TURNS 128

/* Past this, whatever we wait for is slow or gone, and a nap's delay no longer shows. */
#define YIELD_US 20000
#define NAP_NS   200000

uint64_t rdmxi_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t rdmxi_now_us(void)
{
    return rdmxi_now_ns() / 1000;
}

uint64_t rdmxi_deadline_us(uint64_t timeout_us)
{
    uint64_t now = rdmxi_now_us();

    return timeout_us > UINT64_MAX - now ? UINT64_MAX : now + timeout_us;
}

bool rdmxi_waiter_pause(struct waiter *waiter)
{
    if (waiter->timeout_us == 0)
        return false;
    if (waiter->turns < SPIN_TURNS) {
        waiter->turns++;
        cpu_relax();
        return true;
    }

    uint64_t now = rdmxi_now_us();

    if (waiter->start_us == 0)
        waiter->start_us = now;
    if (now - waiter->start_us >= waiter->timeout_us)
        return false;
    if (now - waiter->start_us < YIELD_US)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    return true;
}
