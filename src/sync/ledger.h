/*
 * A reader-writer lock's word names nobody, so each process keeps a ledger: an account of what it
 * has on each such word. A ticket is in its account from before it is drawn until no request for it
 * can land any more. One that is in no living process's account is lost, and can be passed.
 */
#ifndef RDMX_SYNC_LEDGER_H
#define RDMX_SYNC_LEDGER_H

#include "control/recovery.h"
#include "sync/keeper.h"
#include "sync/rwword.h"
#include "util/error.h"
#include "util/wait.h"

#define BUCKET_BITS 10

enum standing {
    TICKET_WAITS,
    TICKET_SURVEYED, /* the account's survey asks who is ahead of it */
    TICKET_FIRST,    /* all that are still ahead of it are lost, and fenced */
};

struct ticket {
    TAILQ_ENTRY(ticket) link;
    uint64_t drawn;
    unsigned mode;
    atomic_uint standing; /* enum standing */
    bool is_orphan;       /* it was given up, is the keeper's, and came from malloc() */
};

/* What is known of a line that stands still: see watch.c. */
struct watch {
    atomic_flag attended; /* whoever sets it may touch the rest */
    bool fresh;           /* all the rest is about another word */
    uint32_t losses;      /* when the last survey began */
    uint64_t seen;
    uint64_t since_ns; /* that the departures have been as seen */
    uint64_t asked_ns;
    uint64_t polled_ns;
    struct survey *survey;
    uint64_t suspect; /* the word, if the survey is for a caller with no ticket */
    _Atomic uint64_t hope_until_ns;
};

struct account {
    /* Under the bucket's latch, down to the tickets. */
    struct rdmx_gaddr word;
    uint32_t users;   /* whatever keeps the account on this word, other than a hold */
    uint32_t held[2]; /* by mode - RDMX_SHARED */
    uint32_t drawing; /* arrivals whose result is not yet known */
    uint32_t leaving;
    bool dirty;   /* as the writer that holds it found the word */
    bool crowded; /* the line may be full; it counts as a user */
    struct account *next;
    struct bucket *bucket;

    /* For the keeper. While either of these is set, they count as one user. */
    uint32_t doubts;   /* requests that failed, and that the network may still hold */
    uint64_t deserted; /* the word, as seen while nobody living had a ticket */

    TAILQ_HEAD(ticket_list, ticket) tickets; /* that wait; each is a user */
    struct watch watch;
    struct chore chore;
};

/* Accounts are reused for other words, and freed only with the ledger. */
struct bucket {
    _Alignas(CACHE_LINE) atomic_flag latch;
    struct keeper *keeper;
    struct account first;
};

void rdmxi_latch_wait(struct bucket *bucket);

HOT_INLINE void latch(struct bucket *bucket)
{
    if (unlikely(atomic_flag_test_and_set_explicit(&bucket->latch, memory_order_acquire)))
        rdmxi_latch_wait(bucket);
}

HOT_INLINE void unlatch(struct bucket *bucket)
{
    atomic_flag_clear_explicit(&bucket->latch, memory_order_release);
}

HOT_INLINE struct bucket *bucket_of(struct bucket *ledger, struct rdmx_gaddr word)
{
    return &ledger[word.raw * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
}

/* Under the latch, as are the next four. */
HOT_INLINE struct account *account_find(struct bucket *bucket, struct rdmx_gaddr word)
{
    struct account *account = &bucket->first;

    while (account && account->word.raw != word.raw)
        account = account->next;
    return account;
}

/* Give @word an account, if it has none. Returns NULL if memory ran out. */
struct account *rdmxi_account_make(struct bucket *bucket, struct rdmx_gaddr word);

HOT_INLINE void account_set_crowded(struct account *account, bool crowded)
{
    if (unlikely(crowded != account->crowded)) {
        account->crowded = crowded;
        account->users += crowded ? 1 : -1;
    }
}

/* Call it before setting doubts or deserted, and add the chore once unlatched. */
static inline void account_entrust(struct account *account)
{
    account->users += !(account->doubts || account->deserted);
}

/* Whether this process has, or may have, something ahead of @ticket, which @word does not admit. */
bool rdmxi_account_is_ahead(const struct account *account, uint64_t word, uint64_t ticket,
                            unsigned mode);

int rdmxi_ledger_open(struct keeper *keeper);
void rdmxi_ledger_close(struct keeper *keeper);

/* A survey on TOPIC_TICKETS: whoever has something ahead of the ticket answers with a byte. */
int rdmxi_ledger_ask(const struct account *account, uint64_t word, uint64_t ticket, unsigned mode,
                     struct survey **out);
bool rdmxi_ledger_answer(void *keeper, struct iovec question, struct iovec *answer);

/* orphans.c */

/* Put the keeper in the place of the task that has @ticket. */
void rdmxi_ticket_give_up(struct account *account, struct ticket *ticket);

/* Leave a request of @worker that failed to the keeper, in the place of one of @pending. */
void rdmxi_account_doubt(struct account *account, struct rdmx_worker *worker, uint32_t *pending);

int rdmxi_account_mend(struct chore *chore, struct rdmx_worker *worker);

/* watch.c. The caller is one of the account's users. */

/* Note that @word does not admit @ticket, or for NULL a caller that has none. It never waits. */
void rdmxi_watch(struct account *account, uint64_t word, const struct ticket *ticket);

/* Whether a caller with no ticket should look again, as the lock may be about to be recovered. */
bool rdmxi_watch_has_hope(const struct account *account);

/* Whether some process is slow to say what it has on the word. */
bool rdmxi_watch_is_unanswered(struct account *account);

#endif
