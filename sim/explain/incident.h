/* An incident: one time that a liberty made a difference between two requests. */
#ifndef SIM_EXPLAIN_INCIDENT_H
#define SIM_EXPLAIN_INCIDENT_H

#include "explain/explain.h"

enum liberty {
    LOST_WRITE,  /* the other, an atomic, stored over it */
    LATE_SOURCE, /* the other completed first, and the program then changed its source */
    TORN_READ,   /* by the other */
    PASSED,      /* by the other */
};

/* A request, as it is remembered when it has gone. */
struct party {
    struct origin origin;
    const struct process *process;
    struct destination place;
    const char *name;
    uint64_t serial, length, posted_ns;
    uint32_t qp_number, rkey;
    enum operation operation;
};

struct incident {
    enum liberty liberty;
    struct party victim, other, writer;
    uint64_t number, time_ns;
    uint32_t piece_bytes, piece_skew; /* of a torn READ */
    uint32_t old_pieces, new_pieces;
    uint64_t first_changed, last_changed; /* bytes of a late source */
    /* A READ saw a part of one WRITE; or a pass gave a result that no order could, by the writer.
     */
    bool grave;
};

/* The incidents of one kind between two call sites. */
struct tally {
    SLIST_ENTRY(tally) link;
    struct incident example;
    uint64_t count, grave, believed;
};

/* A torn READ that its thread may yet repeat. */
struct doubt {
    LIST_ENTRY(doubt) link;
    struct tally *tally;
    struct party read;
    unsigned requests_left;
};

#define RECENT_INCIDENTS 256
#define RECENT_READS     4096

struct liberties {
    struct rerun *rerun;
    TAILQ_HEAD(, access) accesses; /* under way, oldest first */
    SLIST_HEAD(, tally) tallies;
    LIST_HEAD(, doubt) doubts;
    uint64_t serial, count, tamed_ns;
    struct incident recent[RECENT_INCIDENTS];
    struct party reads[RECENT_READS]; /* by serial */
};

static inline bool parties_overlap(const struct party *one, const struct party *other)
{
    return (one->place.on_chip ? other->place.on_chip
                               : one->place.process == other->place.process) &&
           one->place.address < other->place.address + other->length &&
           other->place.address < one->place.address + one->length;
}

/* incidents.c */

/* Returns false if liberties end in its place, and it is to be undone. */
bool incident_happens(struct sim *sim, struct incident incident);
/* A thread has posted this request, which may repeat a torn READ. */
void doubts_review(struct liberties *liberties, const struct party *request);

/* listing.c */

void list_tallies(const struct sim *sim);
void print_verdict(const struct sim *sim);

#endif
