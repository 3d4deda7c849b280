/*
 * --explain. A run that ends its liberties at some point is the same as the failing one up to
 * there. So bisection finds the point before which the command passes, and from which it fails.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "explain/explain.h"

#define PROGRESS_NS (10 * SECOND)

struct search {
    struct sim *sim;
    run_fn *run;
    struct rerun *rerun; /* shared with the runs */
    struct rerun first;
    uint64_t told_ns;
    unsigned reruns;
    int status;
};

/* A command that would run for ever if it did not fail is stopped well past where it did. */
static bool fails(struct search *search, uint64_t cut, FILE *verdict)
{
    if (search->sim->interrupted)
        return true;
    if (clock_ns() - search->told_ns > PROGRESS_NS) {
        search->told_ns = clock_ns();
        say("%u reruns so far", search->reruns);
    }
    search->reruns++;
    *search->rerun = (struct rerun){.cut = cut,
                                    .most_requests = 2 * search->first.requests + 10000,
                                    .most_ns = 2 * search->first.length_ns + 60 * SECOND,
                                    .verdict = verdict};
    return search->run(search->sim, search->rerun, true) == search->status &&
           !search->rerun->passed;
}

/* Returns why there is no verdict, or NULL. */
static const char *bisect(struct search *search)
{
    uint64_t passing = 0, failing = 2 * search->first.incidents + 1;

    say("rerunning the command up to %d times, to find which of %" PRIu64 " liberties made it fail",
        67 - __builtin_clzll(failing), search->first.incidents);
    search->told_ns = clock_ns();
    if (!fails(search, failing, NULL) || search->rerun->requests != search->first.requests)
        return "a second run was not like the first; the command must start afresh each time, and "
               "not go by its standard input, by files that it left, or by a server outside";
    if (fails(search, 0, NULL))
        return "it fails without any liberty too, so the fault is not one of ordering on the NIC";
    while (failing - passing > 1) {
        uint64_t cut = passing + (failing - passing) / 2;

        *(fails(search, cut, NULL) ? &failing : &passing) = cut;
    }
    if (!fails(search, failing, fdopen(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO), "w")))
        return "but the last rerun passed, so the command does not replay and this may be wrong";
    return NULL;
}

int explain_failure(struct sim *sim, run_fn *run)
{
    struct search search = {.sim = sim, .run = run};
    const char *obstacle = NULL;

    search.rerun = mmap(NULL, sizeof(*search.rerun), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (search.rerun == MAP_FAILED)
        die("cannot share memory with the reruns");
    *search.rerun = (struct rerun){.cut = NEVER, .most_requests = NEVER, .most_ns = NEVER};
    search.status = run(sim, search.rerun, false);
    search.first = *search.rerun;
    if (!search.status)
        say("the command succeeded with seed %" PRIu64 ", so there is nothing to explain",
            sim->options.seed);
    else if (!search.first.requests)
        say("the command failed before it posted a request, so there is nothing to explain");
    else if (!sim->interrupted && !search.first.unscheduled)
        obstacle = bisect(&search);
    if (sim->interrupted)
        say("interrupted, with nothing explained");
    else if (obstacle)
        say("%s", obstacle);
    return sim->interrupted ? 128 + SIGINT : search.status;
}
