/*
 * A reader-writer lock's word is a ticket lock. Its low half counts the readers and the writers
 * that have arrived, and its high half those that have left. A ticket is the word as an arrival
 * found it. A reader may enter once all writers before it have left; a writer, once everyone before
 * it has. Masked FAA lets each counter wrap alone, and a turn is tested by equality: nobody behind
 * a waiter can leave before it, so the value that it waits for cannot be skipped.
 */
#ifndef RDMX_SYNC_RWWORD_H
#define RDMX_SYNC_RWWORD_H

#include <stdbool.h>

#include "rdmx_sync.h"

#define READER  UINT64_C(1)
#define WRITER  (READER << 17)
#define DIRTY   (READER << 31) /* a writer did not finish, and no other has since */
#define READERS (WRITER - READER)
#define WRITERS (DIRTY - WRITER)
#define LEFT    32 /* the shift from the arrivals to the departures */

#define ARRIVALS   (READERS | WRITERS)
#define DEPARTURES (ARRIVALS << LEFT)

/*
 * An FAA cannot refuse, so the counters have room beyond a full line. A process that has found it
 * full arrives by CAS. Until it has, it keeps within its share of BLIND_ARRIVALS in flight, or
 * within one if it is not among the job's first nodes. So at most twice (BLIND_ARRIVALS +
 * RDMX_MAX_NODES) writers get past the limit, and READER_SHARES times as many readers.
 */
#define MAX_READERS    65535
#define MAX_WRITERS    4095
#define BLIND_ARRIVALS 2048
#define READER_SHARES  5

#define EXCESS (UINT64_C(2) * (BLIND_ARRIVALS + RDMX_MAX_NODES))
_Static_assert(MAX_WRITERS + EXCESS <= WRITERS / WRITER, "writers can overflow");
_Static_assert(MAX_READERS + EXCESS * READER_SHARES <= READERS, "readers can overflow");

static inline uint64_t one_of(unsigned mode)
{
    return mode == RDMX_SHARED ? READER : WRITER;
}

static inline uint64_t counter_of(unsigned mode)
{
    return mode == RDMX_SHARED ? READERS : WRITERS;
}

/* The counters that a caller in @mode waits on. */
static inline uint64_t awaited_by(unsigned mode)
{
    return mode == RDMX_SHARED ? WRITERS : ARRIVALS;
}

/* How many in @mode that had arrived in @ticket have yet to leave in @word. */
static inline uint64_t still_ahead(uint64_t word, uint64_t ticket, unsigned mode)
{
    uint64_t counter = counter_of(mode);

    return (((ticket & counter) - (word >> LEFT & counter)) & counter) / one_of(mode);
}

static inline uint64_t in_line(uint64_t word, unsigned mode)
{
    return still_ahead(word, word, mode);
}

static inline uint64_t line_limit(unsigned mode)
{
    return mode == RDMX_SHARED ? MAX_READERS : MAX_WRITERS;
}

static inline bool admits(uint64_t word, uint64_t ticket, unsigned mode)
{
    return ((word >> LEFT ^ ticket) & awaited_by(mode)) == 0;
}

/* Turns count from the front of the line in @word. Readers in a row share one. */
static inline uint64_t turn_of(uint64_t word, uint64_t ticket, unsigned mode)
{
    return 2 * still_ahead(word, ticket, RDMX_EXCLUSIVE) + (mode == RDMX_EXCLUSIVE);
}

/* Whether @word can still count @ticket. If not, something else has written to it. */
static inline bool counts(uint64_t word, uint64_t ticket, unsigned mode)
{
    return in_line(word, mode) && turn_of(word, ticket, mode) <= turn_of(word, word, RDMX_SHARED);
}

static inline struct rdmx_gfaa addition(struct rdmx_gaddr at, uint64_t *old, uint64_t add)
{
    uint64_t tops = WRITER >> 1 | DIRTY >> 1 | DIRTY;

    return (struct rdmx_gfaa){at, old, add, tops | tops << LEFT};
}

/* Draw the ticket @word. Readers may leave under a reader's arrival without harm. */
static inline struct rdmx_gcas arrival_at(struct rdmx_gaddr at, uint64_t *old, uint64_t word,
                                          unsigned mode)
{
    uint64_t unchanged = ARRIVALS | awaited_by(mode) << LEFT;

    return (struct rdmx_gcas){at, old, word, word + one_of(mode), unchanged, counter_of(mode)};
}

static inline bool was_swapped(const struct rdmx_gcas *cas)
{
    return ((*cas->old ^ cas->expect) & cas->compare_mask) == 0;
}

/* Move the front of the line in @word up to @ticket, past callers that will never leave. */
static inline struct rdmx_gcas repair_of(struct rdmx_gaddr at, uint64_t *old, uint64_t word,
                                         uint64_t ticket, unsigned mode)
{
    uint64_t dirty = still_ahead(word, ticket, RDMX_EXCLUSIVE) ? DIRTY : word & DIRTY;
    uint64_t mask = awaited_by(mode) << LEFT | DIRTY;

    return (struct rdmx_gcas){at, old, word, ticket << LEFT | dirty, mask, mask};
}

#endif
