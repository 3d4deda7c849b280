/* Makes the library's allocations, system calls and verbs fail. The linker wraps them. */
#ifndef RDMX_TESTS_EXHAUSTION_SHORTAGE_H
#define RDMX_TESTS_EXHAUSTION_SHORTAGE_H

#include <stdbool.h>
#include <stdint.h>

/* Fail the @nth such call of any thread, from 1, and if @lasting all that follow it. */
void shortage_plan(long nth, bool lasting);
void shortage_end(void);

/* The first function that failed since the plan, or NULL. */
const char *shortage_victim(void);

/* What the library has mapped and not unmapped. */
int64_t mapped_bytes(void);

#endif
