/* Trace files of rdmx-ycsb. */
#include <stdlib.h>

#include "trace.h"

#undef fail /* cmocka has one too */
#include "support/expect.h"

static void expect_requests(struct trace trace, const struct request *expected, size_t count)
{
    assert_int_equal(trace_survey(&trace), 0);
    assert_int_equal(trace.total, count);
    assert_int_equal(trace_keep(&trace, 0, count), 0);
    assert_memory_equal(trace.requests, expected, count * sizeof(*expected));
    free(trace.requests);
}

static void a_recorded_trace_means_the_same_requests(void **state UNUSED)
{
    static const struct request expected[] = {
        {1, OP_READ, 0}, {2, OP_UPDATE, 0}, {4, OP_INSERT, 0},          {1, OP_SCAN, 3},
        {2, OP_SCAN, 2}, {3, OP_RMW, 0},    {UINT64_MAX, OP_DELETE, 0}, {UINT64_MAX, OP_READ, 0},
    };

    expect_requests((struct trace){.path = FOLDER "/run.trace"}, expected, COUNT_OF(expected));
}

static void a_string_means_the_same_key(void **state UNUSED)
{
    expect_requests((struct trace){.path = FOLDER "/strings.trace", .string_keys = true},
                    &(struct request){6912678791395184700, OP_READ, 0}, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_recorded_trace_means_the_same_requests),
        cmocka_unit_test(a_string_means_the_same_key),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
