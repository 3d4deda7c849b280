/* The arguments of rdmx launch's --kill and --add. */
#include <stdio.h>
#include <string.h>

#include <rdmx/rdmx_cluster.h>

#include "schedule.h"
#include "support/expect.h"
#include "support/rng.h"

static int64_t time_of(const char *time)
{
    struct event event;
    char text[64];

    snprintf(text, sizeof(text), "memory@%s", time);
    return event_parse(text, false, &event) ? -1 : event.at_ms;
}

static void times_are_read_as_people_write_them(void **state UNUSED)
{
    static const struct {
        const char *text;
        int64_t ms;
    } times[] = {
        {"0", 0},         {"2", 2000},       {".5", 500},       {"1.5s", 1500},  {"300ms", 300},
        {"1m30s", 90000}, {"1m 30s", 90000}, {"2 min", 120000}, {"1H", 3600000}, {"2000us", 2},
        {"", -1},         {"-1", -1},        {"s", -1},         {"1m30", -1},    {"1e3", -1},
        {"0x10", -1},     {"inf", -1},       {"1.2.3", -1},     {"2x", -1},      {"999999999h", -1},
    };

    for (size_t i = 0; i < COUNT_OF(times); i++)
        if (time_of(times[i].text) != times[i].ms)
            fail_msg("\"%s\" gives %jd ms", times[i].text, (intmax_t)time_of(times[i].text));
}

static void whatever_is_accepted_is_in_range(void **state UNUSED)
{
    static const char *const pieces[] = {"memory:", "compute:",    "memory@", "@",   "@",  "1",
                                         "7",       "99999999999", ".",       "s",   "ms", "h",
                                         " ",       "-",           "e",       "\xff"};
    struct rng rng = rng_open(0);
    int accepted = 0;

    for (int run = 0; run < 50000; run++) {
        char text[128] = "", *end = stpcpy(text, pieces[rng_below(&rng, 3)]);
        struct event event;

        for (uint64_t left = rng_below(&rng, 7); left > 0; left--)
            end = stpcpy(end, pieces[rng_below(&rng, COUNT_OF(pieces))]);
        if (event_parse(text, run % 2, &event))
            continue;
        assert_true(event.role < ROLES && event.rank < RDMX_MAX_NODES && event.at_ms >= 0);
        assert_null(strpbrk(strchr(text, '@') + 1, "@:-\xff"));
        accepted++;
    }
    assert_true(accepted > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_read_as_people_write_them),
        cmocka_unit_test(whatever_is_accepted_is_in_range),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
