/* What the files of the scheduler's preload share. It is loaded only in virtual time. */
#ifndef SIM_SCHEDULE_PRELOAD_H
#define SIM_SCHEDULE_PRELOAD_H

#include <setjmp.h>

#include "next.h"
#include "schedule/shared.h"

#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

static inline uint64_t digest(const void *start, size_t length)
{
    uint64_t sum = 0;

    for (const uint8_t *byte = start; length--; byte++)
        sum = sum * 131 + *byte;
    return sum;
}

#pragma GCC visibility push(hidden)

/* preload_clock.c */

/* NULL in a program that is not scheduled, such as a debugger. */
struct sim_time *shared_time(void);
/* Gives up the turn until the scheduler answers. Keeps errno. */
long ask(enum sim_request request, uintptr_t argument);
uint64_t own_cpu_ns(void);
/* Under --cpu measured, bill() charges the time since resume_billing(), unless that had NULL. */
void bill(struct sim_time *time);
void resume_billing(const struct sim_time *time);
/* Gives way if the slice has no more credit. */
void spend(struct sim_time *time, int64_t credit);
uint64_t read_tsc(void);

/* preload_signals.c */

void take_signals(void);
/* Keeps errno. */
void hold_ticks(bool held);
/* While this is set, a bad access jumps there. */
extern THREAD_LOCAL sigjmp_buf *volatile escape;
/* Returns whether it was trapped before. */
bool trap_tsc(bool trapped);

#pragma GCC visibility pop

#endif
