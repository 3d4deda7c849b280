/* SPDX-License-Identifier: Apache-2.0 */
#include "check.h"

#include "fiber.h"

enum {
    FIBERS = 5,
    STEPS = 1000
};

struct runner {
    struct fiber *fiber; /* NULL to run straight through */
    uint64_t seed;
    char result[128];
};

/* Enough integers and doubles stay live across each switch to fill the callee-saved registers. */
static void compute(void *arg)
{
    struct runner *runner = arg;
    uint64_t a = runner->seed, b = a + 1, c = a + 2, d = a + 3, e = a + 4, f = a + 5, g = a + 6;
    double x = (double)a, y = x + 1, z = x + 2;
    volatile char deep[FIBER_STACK_BYTES / 2];

    deep[0] = (char)a;
    for (int step = 0; step < STEPS; step++) {
        a += mix(g), b ^= a, c += b, d ^= c, e += d, f ^= e, g += f;
        x = y / 2 + 1, y = z / 3 + x, z = x + y / 7 + (double)(a & 7);
        if (runner->fiber)
            fiber_suspend(runner->fiber);
    }
    /* Printing a double also faults on a stack that is not aligned. */
    snprintf(runner->result, sizeof(runner->result), "%llx %a %d",
             (unsigned long long)(a ^ b ^ c ^ d ^ e ^ f ^ g), x + y + z, deep[0]);
}

static void interleaved_fibers_keep_their_registers_and_stacks(void **state)
{
    struct runner runners[FIBERS];

    (void)state;
    for (int i = 0; i < FIBERS; i++)
        runners[i] = (struct runner){fiber_create(compute, &runners[i]), i + 1, ""};
    for (int step = 0; step <= STEPS; step++) {
        for (int i = 0; i < FIBERS; i++)
            assert_int_equal(fiber_resume(runners[i].fiber), step < STEPS);
    }
    for (int i = 0; i < FIBERS; i++) {
        struct runner alone = {NULL, i + 1, ""};

        compute(&alone);
        assert_string_equal(runners[i].result, alone.result);
        fiber_destroy(runners[i].fiber);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(interleaved_fibers_keep_their_registers_and_stacks),
    };

    return cmocka_run_group_tests_name("ycsb fibers", tests, NULL, NULL);
}
