/* Deadlines, and waiting for memory to change without starving whoever will change it. */
#ifndef RDMX_UTIL_WAIT_H
#define RDMX_UTIL_WAIT_H

#include <stdbool.h>
#include <stdint.h>

/* CLOCK_MONOTONIC. */
uint64_t rdmxi_now_ns(void);
uint64_t rdmxi_now_us(void);

/* The time @timeout_us from now, saturating. */
uint64_t rdmxi_deadline_us(uint64_t timeout_us);

/* Start with {.timeout_us = ...}. The clock is first read when spinning has not sufficed. */
struct waiter {
    uint64_t timeout_us;
    uint64_t start_us;
    uint32_t turns;
};

/* Pause between two looks: spin at first, then yield, then nap. False once the time is up. */
bool rdmxi_waiter_pause(struct waiter *waiter);

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
