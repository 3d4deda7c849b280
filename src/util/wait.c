#include "util/wait.h"

#include <poll.h>
#include <sched.h>

#include "util/compiler.h"

/* A few microseconds of spinning covers a round trip on a NIC. */
#define SPIN_TURNS 128

/* Past this, whatever we wait for is slow or gone, and a nap's delay no longer shows. */
#define YIELD_US 20000
#define NAP_US   200

#define SPIN_NS      2000   /* a longer pause offers the processor, perhaps to a lock's holder */
#define OVERSLEEP_NS 200000 /* how late the kernel may end a sleep */

uint64_t rdmxi_now_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC);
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

bool rdmxi_approach(uint64_t wake_ns)
{
    uint64_t left_ns = wake_ns - min_u64(rdmxi_now_ns(), wake_ns);

    if (left_ns > OVERSLEEP_NS)
        nanosleep(&timespec_of_us((left_ns - OVERSLEEP_NS / 2) / 1000), NULL);
    else if (left_ns > SPIN_NS)
        sched_yield();
    return left_ns != 0;
}

void rdmxi_yield(void)
{
    sched_yield();
}

void rdmxi_cond_init(pthread_cond_t *cond)
{
    pthread_condattr_t monotonic;

    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

/* Yield for the first @yield_us of the wait, and sleep after that. */
static NOINLINE bool give_way(struct waiter *waiter, uint64_t yield_us, int fd, uint64_t longest_us)
{
    uint64_t now = rdmxi_now_us();

    if (waiter->start_us == 0)
        waiter->start_us = now;

    uint64_t waited_us = now - waiter->start_us;
    uint64_t sleep_us = min_u64(waiter->timeout_us - waited_us, longest_us);

    if (waited_us >= waiter->timeout_us)
        return false;
    if (waited_us < yield_us)
        sched_yield();
    else
        ppoll(&(struct pollfd){.fd = fd, .events = POLLIN}, fd >= 0, &timespec_of_us(sleep_us),
              NULL);
    return true;
}

bool rdmxi_waiter_pause(struct waiter *waiter)
{
    if (waiter->timeout_us == 0)
        return false;
    if (waiter->turns >= SPIN_TURNS)
        return give_way(waiter, YIELD_US, -1, NAP_US);
    waiter->turns++;
    cpu_relax();
    return true;
}

bool rdmxi_waiter_sleep(struct waiter *waiter, int fd, uint64_t longest_us)
{
    return give_way(waiter, fd < 0 ? UINT64_MAX : 0, fd, longest_us);
}
