/* Counts the incidents, and ends the liberties where a rerun asks for that. */
#include <stdlib.h>

#include "explain/incident.h"
#include "nic.h"

/* A thread that has posted this many requests since a torn READ is not going to repeat it. */
#define PATIENCE_REQUESTS 256
#define EARLIER_STEPS     64

static void tame(struct sim *sim)
{
    sim->liberties->tamed_ns = sim->now_ns;
    strict_tame(sim);
}

void liberties_open(struct sim *sim, struct rerun *rerun)
{
    sim->liberties = allocate(sizeof(*sim->liberties));
    sim->liberties->rerun = rerun;
    TAILQ_INIT(&sim->liberties->accesses);
    if (rerun && !rerun->cut)
        tame(sim);
}

static struct tally *tally_of(struct liberties *liberties, const struct incident *incident)
{
    struct tally *tally;

    SLIST_FOREACH(tally, &liberties->tallies, link)
        if (tally->example.liberty == incident->liberty &&
            tally->example.victim.origin.stack == incident->victim.origin.stack &&
            tally->example.other.origin.stack == incident->other.origin.stack)
            return tally;
    tally = allocate(sizeof(*tally));
    tally->example = *incident;
    SLIST_INSERT_HEAD(&liberties->tallies, tally, link);
    return tally;
}

static void count(struct liberties *liberties, const struct incident *incident)
{
    struct tally *tally = tally_of(liberties, incident);
    struct doubt *doubt;

    tally->count++;
    tally->grave += incident->grave;
    tally->believed += incident->liberty == LOST_WRITE || incident->liberty == LATE_SOURCE;
    if (incident->liberty != TORN_READ || !incident->grave)
        return;
    doubt = allocate(sizeof(*doubt));
    *doubt = (struct doubt){
        .tally = tally, .read = incident->victim, .requests_left = PATIENCE_REQUESTS};
    LIST_INSERT_HEAD(&liberties->doubts, doubt, link);
}

bool incident_happens(struct sim *sim, struct incident incident)
{
    struct liberties *liberties = sim->liberties;
    uint64_t cut = liberties->rerun && !sim->tame ? liberties->rerun->cut : NEVER;
    bool withheld;

    incident.number = liberties->count + 1;
    incident.time_ns = sim->now_ns;
    withheld = cut == 2 * incident.number - 1;
    if (cut <= 2 * incident.number)
        tame(sim);
    if (withheld && incident.liberty != PASSED) /* which is too late to undo */
        return false;
    count(liberties, &incident);
    /* Those around the cut are kept. */
    if (!liberties->rerun || !sim->tame ||
        incident.number < liberties->rerun->cut / 2 + RECENT_INCIDENTS / 2)
        liberties->recent[incident.number % RECENT_INCIDENTS] = incident;
    liberties->count++;
    return true;
}

/* A program may also go back to an earlier step, such as the READ that gave it the address. */
static bool starts_again(const struct liberties *liberties, const struct party *torn,
                         const struct party *request)
{
    unsigned steps = 0;

    for (uint64_t back = 1; back < MIN(torn->serial, RECENT_READS) && steps < EARLIER_STEPS;
         back++) {
        const struct party *earlier = &liberties->reads[(torn->serial - back) % RECENT_READS];

        if (earlier->serial != torn->serial - back || earlier->origin.thread != torn->origin.thread)
            continue;
        if (request->origin.stack != torn->origin.stack && parties_overlap(request, earlier))
            return true;
        steps++;
    }
    return false;
}

static bool repeats(const struct liberties *liberties, const struct party *torn,
                    const struct party *request)
{
    return request->operation == OP_READ &&
           (parties_overlap(request, torn) || starts_again(liberties, torn, request));
}

void doubts_review(struct liberties *liberties, const struct party *request)
{
    struct doubt *next;

    if (request->operation == OP_READ)
        liberties->reads[request->serial % RECENT_READS] = *request;
    for (struct doubt *doubt = LIST_FIRST(&liberties->doubts); doubt; doubt = next) {
        next = LIST_NEXT(doubt, link);
        if (doubt->read.origin.thread != request->origin.thread ||
            (!repeats(liberties, &doubt->read, request) && --doubt->requests_left))
            continue;
        doubt->tally->believed += !doubt->requests_left;
        LIST_REMOVE(doubt, link);
        free(doubt);
    }
}

bool rerun_has_passed(const struct sim *sim)
{
    struct rerun *rerun = sim->liberties ? sim->liberties->rerun : NULL;

    if (rerun && sim->command)
        rerun->passed =
            sim->requests > rerun->most_requests || sim->now_ns - sim->started_ns > rerun->most_ns;
    return rerun && rerun->passed;
}

void liberties_close(struct sim *sim)
{
    struct liberties *liberties = sim->liberties;
    struct rerun *rerun = liberties->rerun;
    const struct doubt *doubt;

    /* A program that succeeds may simply have had no more use for what it read last. */
    LIST_FOREACH(doubt, &liberties->doubts, link)
        doubt->tally->believed += sim->exit_status || doubt->read.process->failed;
    if (!rerun || rerun->cut == NEVER)
        list_tallies(sim);
    if (!rerun)
        return;
    rerun->incidents = liberties->count;
    rerun->unscheduled = sim->unscheduled;
    rerun->requests = sim->requests;
    rerun->length_ns = sim->now_ns - sim->started_ns;
    if (rerun->verdict)
        print_verdict(sim);
}
