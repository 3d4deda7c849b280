/* One suite for every back end: rdma.h is the specification; the environment picks the device. */
#include <stdio.h>
#include <stdlib.h>

#include "suite.h"

#define DC RDMX_QP_DC_INITIATOR

const struct shape rc = {0};
const struct shape rc_caller = {.memory = MEMORY_CALLER};
const struct shape rc_chip = {.memory = MEMORY_ON_CHIP};
const struct shape rc_loop = {.one_ctx = true};
const struct shape rc_forked = {.forked = true};
const struct shape rc_caller_forked = {.memory = MEMORY_CALLER, .forked = true};
const struct shape rc_chip_forked = {.memory = MEMORY_ON_CHIP, .forked = true};
const struct shape rc_srq = {.srq = true};
const struct shape rc_srq_forked = {.srq = true, .forked = true};
const struct shape uc = {.type = RDMX_QP_UC};
const struct shape uc_caller_forked = {.type = RDMX_QP_UC, .memory = MEMORY_CALLER, .forked = true};
const struct shape ud = {.type = RDMX_QP_UD};
const struct shape ud_srq = {.type = RDMX_QP_UD, .srq = true};
const struct shape ud_forked = {.type = RDMX_QP_UD, .forked = true};
const struct shape dc = {.type = DC};
const struct shape dc_chip = {.type = DC, .memory = MEMORY_ON_CHIP};
const struct shape dc_forked = {.type = DC, .forked = true};
const struct shape dc_caller_forked = {.type = DC, .memory = MEMORY_CALLER, .forked = true};

bool over_xrc, is_simulated;
struct rdmx_ctx *lent[2];

extern const struct topic contexts_topic, regions_topic, addresses_topic, states_topic,
    transfers_topic, atomics_topic, messages_topic, chains_topic, blocking_topic, counters_topic,
    arguments_topic, failures_topic, wakeups_topic, closing_topic, mixes_topic, contention_topic,
    queues_topic, prepared_topic;

static const struct topic *const topics[] = {
    &contexts_topic,   &regions_topic,  &addresses_topic, &states_topic,   &transfers_topic,
    &atomics_topic,    &messages_topic, &chains_topic,    &blocking_topic, &counters_topic,
    &arguments_topic,  &failures_topic, &wakeups_topic,   &closing_topic,  &mixes_topic,
    &contention_topic, &queues_topic,   &prepared_topic,
};

static const char usage[] =
    "usage: test-conformance [--xrc] [FILTER...]\n"
    "\n"
    "Checks the device that RDMX_DEVICE and RDMX_BACKEND name against rdma.h.\n"
    "A FILTER picks a topic by name, or the tests whose names contain it; -FILTER drops them.\n"
    "--xrc runs the tests of RC and DC over XRC instead.\n"
    "RDMX_TEST_SEED sets the seed of the random inputs.\n";

static bool is_wanted(const struct topic *topic, const char *test, char **filters)
{
    bool any = false, picked = false;

    for (; *filters; filters++) {
        bool drops = **filters == '-';
        const char *text = *filters + drops;
        bool matches = strcmp(topic->name, text) == 0 || strstr(test, text);

        if (drops && matches)
            return false;
        any |= !drops;
        picked |= matches;
    }
    return picked || !any;
}

/* These are about what XRC lacks: a QP with receives or an SRQ, or a pair that works both ways. */
static const char *const not_over_xrc[] = {
    "a_dc_target_ends_at_rtr",
    "a_message_too_long_for_its_receive",
    "a_qp_reports_its_defaults",
    "a_qp_works_on_after_all_that_it_needs",
    "a_receive_with_a_wrong_key",
    "an_srqs_completions_outlive_their_qp",
    "both_ends_initiate",
    "lengths_and_counts_that_would_wrap",
    "null_is_refused_by_operations",
    "one_dc_initiator_reaches_many",
    "receives_do_not_count",
    "several_qps_draw_from_one_srq",
    "stop_flushes_requests_and_receives",
    "two_sleeping_processes",
};

/* Whether @test applies to XRC, and would not repeat one of the @count that are @wanted. */
static bool suits_xrc(const struct CMUnitTest *test, const struct CMUnitTest *wanted, size_t count)
{
    const struct shape *shape = test->initial_state;

    for (size_t i = 0; i < COUNT_OF(not_over_xrc); i++)
        if (strstr(test->name, not_over_xrc[i]))
            return false;
    for (size_t i = 0; i < count; i++) {
        const struct shape *other = wanted[i].initial_state;

        if (wanted[i].test_func == test->test_func && other->memory == shape->memory &&
            other->forked == shape->forked && other->one_ctx == shape->one_ctx)
            return false;
    }
    return shape->type == RDMX_QP_RC || shape->type == DC;
}

int main(int argc, char **argv)
{
    static struct CMUnitTest wanted[1024];
    size_t count = 0;

    if (argc > 1 && strcmp(argv[1], "--help") == 0)
        return fputs(usage, stdout) == EOF;
    over_xrc = argc > 1 && strcmp(argv[1], "--xrc") == 0;
    for (size_t t = 0; t < COUNT_OF(topics); t++) {
        for (size_t i = 0; i < topics[t]->count; i++) {
            if (count == COUNT_OF(wanted))
                abort();
            if (over_xrc && !suits_xrc(&topics[t]->tests[i], wanted, count))
                continue;
            if (is_wanted(topics[t], topics[t]->tests[i].name, argv + 1 + over_xrc))
                wanted[count++] = topics[t]->tests[i];
        }
    }
    if (count == 0) {
        fprintf(stderr, "no test matches\n%s", usage);
        return 2;
    }
    is_simulated = getenv("RDMX_SIM_CONTROL") != NULL;
    for (size_t i = 0; is_simulated && i < COUNT_OF(lent); i++)
        assert_ok(rdmx_ctx_open(NULL, &lent[i]));
    printf("RDMX_TEST_SEED=%ju\n", rng_seed());
    return _cmocka_run_group_tests("conformance", wanted, count, NULL, NULL) != 0;
}
