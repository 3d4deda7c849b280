/*
 * --explain. A run that ends its liberties at some point is the same as the failing one up to
 * there. So bisection finds the point before which the command passes, and from which it fails.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "explain/explain.h"

struct search {
    struct sim *sim;
    run_fn *run;
    struct rerun *rerun; /* shared with the runs */
    struct rerun first;
    int status;
};

/* A command that would run for ever if it did not fail is stopped well past where it did. */
static bool fails(const struct search *search, uint64_t cut, FILE *verdict)
{
    *search->rerun = (struct rerun){.cut = cut,
                                    .most_requests = 2 * search->first.requests + 10000,
                                    .most_ns = 2 * search->first.length_ns + 60 * SECOND,
                                    .verdict = verdict};
    return search->run(search->sim, search->rerun, true) == search->status &&
           !search->rerun->passed;
}

static void bisect(const struct search *search)
{
    uint64_t passing = 0, failing = 2 * search->first.incidents + 1;
    FILE *verdict;

    say("rerunning the command %d times, to find which of %" PRIu64 " liberties made it fail",
        66 - __builtin_clzll(failing), search->first.incidents);
    if (fails(search, 0, NULL)) {
        say("it fails without any liberty too, so the fault is not one of ordering on the NIC");
        return;
    }
    while (failing - passing > 1 && !search->sim->interrupted) {
        uint64_t cut = passing + (failing - passing) / 2;

        *(fails(search, cut, NULL) ? &failing : &passing) = cut;
    }
    if (search->sim->interrupted)
        return;
    verdict = fdopen(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "w");
    if (verdict && !fails(search, failing, verdict))
        say("but the last rerun passed, so the command does not replay and this may be wrong");
}

int explain_failure(struct sim *sim, run_fn *run)
{
    struct search search = {.sim = sim, .run = run};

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
        bisect(&search);
    return search.status;
}
