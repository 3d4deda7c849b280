#include "exhaustion/sweep.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "exhaustion/shortage.h"

#define MAX_RUNS   5000
#define SPACE_STEP (UINT64_C(12) << 20)
#define FILE_STEP  (UINT64_C(2) << 20)

static struct {
    enum shortage shortage;
    long number;    /* zero while nothing is short */
    bool was_short; /* before the latest step */
    struct rlimit former;
    struct {
        void *handle;
        void (*close)(void *);
    } kept[64];
    size_t kept_count;
} run;

static const int resources[] = {
    [FEW_DESCRIPTORS] = RLIMIT_NOFILE,
    [LITTLE_ADDRESS_SPACE] = RLIMIT_AS,
    [SMALL_FILES] = RLIMIT_FSIZE,
};

static bool is_limit(enum shortage shortage)
{
    return shortage >= FEW_DESCRIPTORS;
}

static rlim_t limit_of_run(void)
{
    if (run.shortage == FEW_DESCRIPTORS)
        return (rlim_t)run.number;
    if (run.shortage == SMALL_FILES)
        return run.number * FILE_STEP;
    return address_space_bytes() + run.number * SPACE_STEP;
}

static void begin_shortage(long number)
{
    run.number = number;
    if (!is_limit(run.shortage)) {
        shortage_plan(number, run.shortage == ALL_LATER_CALLS_FAIL);
        return;
    }
    assert_ok(getrlimit(resources[run.shortage], &run.former));
    assert_ok(
        setrlimit(resources[run.shortage], &(struct rlimit){limit_of_run(), run.former.rlim_max}));
}

static void end_shortage(void)
{
    shortage_end();
    if (run.number && is_limit(run.shortage))
        setrlimit(resources[run.shortage], &run.former);
    run.number = 0;
}

bool is_short(void)
{
    return run.number && (is_limit(run.shortage) || shortage_victim());
}

void step_begin(void)
{
    plant_sentence();
    run.was_short = is_short();
}

bool may_repeat(void)
{
    return run.shortage == ONE_CALL_FAILS && !run.was_short;
}

bool step_passed(int rc, const char *call, struct site site)
{
    if (rc >= 0)
        return true;
    if (getenv("RDMX_LOG"))
        print_message("%ld %s: %d %s\n", run.number,
                      is_limit(run.shortage) ? "" : shortage_victim(), rc, rdmx_last_error());
    check_failure(rc, is_short() ? rc : 0, call, site);
    if (rc == -ENODEV || rc == -ECONNREFUSED)
        fail_at(site, "%s blames a device or a server: %s", call, rdmx_last_error());
    return false;
}

bool keep(void *handle, void (*close)(void *))
{
    assert_true(run.kept_count < COUNT_OF(run.kept));
    run.kept[run.kept_count].handle = handle;
    run.kept[run.kept_count++].close = close;
    return true;
}

static void close_kept(void)
{
    while (run.kept_count > 0) {
        run.kept_count--;
        run.kept[run.kept_count].close(run.kept[run.kept_count].handle);
    }
}

/* An assertion leaves a run by longjmp(). */
static void abandon(void *unused UNUSED)
{
    if (run.number)
        print_error("in run %ld, where %s failed\n", run.number,
                    is_limit(run.shortage) || !shortage_victim() ? "no wrapper"
                                                                 : shortage_victim());
    end_shortage();
    close_kept();
}

struct holdings {
    long descriptors;
    long threads;
    int64_t mapped_bytes;
};

static struct holdings holdings(void)
{
    return (struct holdings){count_entries("/proc/self/fd"), count_entries("/proc/self/task"),
                             mapped_bytes()};
}

static void expect_holdings(struct holdings before, long number)
{
    struct holdings now = holdings();

    /* A thread that has been joined is listed for a moment longer. */
    for (uint64_t since = clock_us(); now.threads > before.threads; now = holdings())
        keep_waiting(since);
    if (now.descriptors != before.descriptors || now.mapped_bytes != before.mapped_bytes)
        fail_at(HERE, "run %ld left %ld descriptors and %jd mapped bytes", number,
                now.descriptors - before.descriptors, now.mapped_bytes - before.mapped_bytes);
}

void sweep(scenario_fn *scenario, enum shortage shortage)
{
    long stopped = 0;

#ifdef SANITIZED
    if (shortage == LITTLE_ADDRESS_SPACE)
        skip(); /* the sanitizer would be the one to run out */
#endif
    own(&run, abandon);
    run.shortage = shortage;

    /* Libraries keep some of what their first use takes. */
    assert_true(scenario());
    close_kept();

    struct holdings before = holdings();

    for (long number = 1; number < MAX_RUNS; number++) {
        begin_shortage(number);

        bool finished = scenario();

        close_kept();

        bool enough = is_limit(shortage) ? finished : !shortage_victim();

        end_shortage();
        expect_holdings(before, number);
        stopped += !finished;
        if (enough) {
            print_message("%ld runs, of which %ld ended early\n", number, stopped);
            assert_true(finished && number > 1);
            return;
        }
    }
    fail_at(HERE, "the scenario never had enough");
}
