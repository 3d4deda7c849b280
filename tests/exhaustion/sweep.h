/* Runs a scenario again and again, each time with one more of some resource, until it has enough.
 */
#ifndef RDMX_TESTS_EXHAUSTION_SWEEP_H
#define RDMX_TESTS_EXHAUSTION_SWEEP_H

#include "support/own.h"

/* It returns whether it came to its end. What it has passed to KEEP() is closed after it. */
typedef bool scenario_fn(void);

enum shortage {
    ONE_CALL_FAILS,
    ALL_LATER_CALLS_FAIL,
    FEW_DESCRIPTORS,
    LITTLE_ADDRESS_SPACE,
    SMALL_FILES,
};

/* After each run the process has the descriptors, mappings and threads that it had before. */
void sweep(scenario_fn *scenario, enum shortage shortage);

/* Whether the current run has met its shortage, or may have. */
bool is_short(void);

/* Whether @rc is a success. A failure must be due to the shortage, and have a sentence. */
bool step_passed(int rc, const char *call, struct site site);
void step_begin(void);
bool may_repeat(void);

/* A step that may end the scenario. */
#define STEP(call) (step_begin(), step_passed((call), #call, HERE))

/* A step whose failure leaves no trace: if the one call to fail was its own, it works again. */
#define CLEAN_STEP(call) (STEP(call) || (may_repeat() && (assert_ok(call), true)))

/* A clean step that opens @handle, which is a struct rdmx_@kind. */
#define OPEN(kind, handle, call) (CLEAN_STEP(call) && KEEP(kind, handle))
#define KEEP(kind, handle)       keep((handle), close_##kind)
bool keep(void *handle, void (*close)(void *));

#endif
