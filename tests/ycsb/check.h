/* SPDX-License-Identifier: Apache-2.0 */
/* What the driver's tests share. */
#ifndef TESTS_YCSB_CHECK_H
#define TESTS_YCSB_CHECK_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/expect.h"

#undef fail /* the driver has a function of that name */

#include "arguments.h"
#include "plan.h"

#define assert_near(value, expected, margin)                                                       \
    assert_near_at(value, expected, margin, __FILE__, __LINE__)

static inline void assert_near_at(double value, double expected, double margin, const char *file,
                                  int line)
{
    if (!(fabs(value - expected) <= margin)) {
        print_error("%.12g is not within %g of %.12g\n", value, margin, expected);
        _fail(file, line);
    }
}

/* The plan for a command line, or NULL with the failure noted. */
#define PLAN(...) plan_for((const char *[]){"rdmx-ycsb", __VA_ARGS__, NULL})

static inline void plan_drop(struct plan *plan)
{
    plan_free(plan);
    free(plan);
}

static inline struct plan *plan_for(const char **argv)
{
    struct plan *plan = allocate(1, sizeof(*plan));

    failure_clear();
    if (arguments_parse((char **)argv, &plan->props) == 0 && plan_prepare(plan) == 0)
        return plan;
    plan_drop(plan);
    return NULL;
}

#endif
