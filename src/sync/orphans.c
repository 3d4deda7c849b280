/* The keeper's chore for a reader-writer lock: take the turns that were given up, and leave. */
#include <stdlib.h>

#include "sync/ledger.h"
#include "worker/mending.h"

/* Without memory the ticket is simply lost, and those behind it find that out. */
void rdmxi_ticket_give_up(struct account *account, struct ticket *ticket)
{
    struct ticket *orphan = malloc(sizeof(*orphan));

    latch(account->bucket);
    if (orphan) {
        *orphan = (struct ticket){.drawn = ticket->drawn, .mode = ticket->mode, .is_orphan = true};
        TAILQ_INSERT_BEFORE(ticket, orphan, link);
    } else {
        account->users--;
    }
    TAILQ_REMOVE(&account->tickets, ticket, link);
    unlatch(account->bucket);
    rdmxi_keeper_add(account->bucket->keeper, &account->chore);
}

void rdmxi_account_doubt(struct account *account, struct rdmx_worker *worker, uint32_t *pending)
{
    rdmxi_worker_hang_up(worker, rdmx_gaddr_node(account->word));
    latch(account->bucket);
    account_entrust(account);
    account->doubts++;
    if (pending == &account->drawing)
        account_set_crowded(account, true);
    --*pending;
    unlatch(account->bucket);
    rdmxi_keeper_add(account->bucket->keeper, &account->chore);
}

/* Under the latch, after clearing one of the things that account_entrust() speaks of. */
static void relieve(struct account *account)
{
    account->users -= !(account->doubts || account->deserted);
}

/* Whether those requests ran does not matter. If one left a ticket behind, that is now lost. */
static int settle_doubts(struct account *account, struct rdmx_worker *worker, uint32_t doubts)
{
    int rc = rdmxi_worker_redial(worker, rdmx_gaddr_node(account->word));

    if (rc < 0)
        return rc;
    latch(account->bucket);
    account->doubts -= doubts;
    relieve(account);
    unlatch(account->bucket);
    return 0;
}

/* Count a request that returned @rc out of @pending. */
static int settle(struct account *account, struct rdmx_worker *worker, uint32_t *pending, int rc)
{
    if (rc < 0) {
        rdmxi_account_doubt(account, worker, pending);
        return rc;
    }
    latch(account->bucket);
    --*pending;
    unlatch(account->bucket);
    return 0;
}

/* Draw a ticket if the word is still as it was found deserted. */
static int join_line(struct account *account, struct rdmx_worker *worker)
{
    struct ticket *orphan = malloc(sizeof(*orphan));
    uint64_t old;

    if (!orphan)
        return fail_memory();
    latch(account->bucket);

    struct rdmx_gcas cas = arrival_at(account->word, &old, account->deserted, RDMX_EXCLUSIVE);

    account->deserted = 0;
    relieve(account);
    account->drawing++;
    unlatch(account->bucket);

    int rc = rdmx_worker_masked_cas(worker, &cas, 0, RDMX_WAIT);

    if (rc == 0 && was_swapped(&cas)) {
        *orphan = (struct ticket){.drawn = old, .mode = RDMX_EXCLUSIVE, .is_orphan = true};
        latch(account->bucket);
        TAILQ_INSERT_TAIL(&account->tickets, orphan, link);
        account->users++;
        unlatch(account->bucket);
    } else {
        free(orphan);
    }
    return settle(account, worker, &account->drawing, rc);
}

/*
 * Under the latch. Take out the orphans up to @last that @word admits, and return their departures.
 * If there are none, @first is the earliest of those that wait on.
 */
static uint64_t take_turns(struct account *account, const struct ticket *last, uint64_t word,
                           struct ticket **first)
{
    uint64_t departures = 0;

    for (struct ticket *each = TAILQ_FIRST(&account->tickets), *next; each; each = next) {
        next = each == last ? NULL : TAILQ_NEXT(each, link);
        if (!each->is_orphan)
            continue;

        bool is_counted = counts(word, each->drawn, each->mode);

        if (is_counted && !admits(word, each->drawn, each->mode)) {
            if (!*first || turn_of(word, each->drawn, each->mode) <
                               turn_of(word, (*first)->drawn, (*first)->mode))
                *first = each;
            continue;
        }
        if (is_counted)
            departures += one_of(each->mode) << LEFT;
        TAILQ_REMOVE(&account->tickets, each, link);
        account->users--;
        free(each);
        if (departures & WRITERS << LEFT)
            break;
    }
    return departures;
}

/* Only the keeper takes an orphan out of the list, so it may keep a pointer to one. */
static struct ticket *last_orphan(struct account *account)
{
    struct ticket *last = TAILQ_LAST(&account->tickets, ticket_list);

    while (last && !last->is_orphan)
        last = TAILQ_PREV(last, ticket_list, link);
    return last;
}

/* Returns CHORE_AGAIN if an orphan has to wait. One drawn after the read is left for the next. */
static int serve(struct account *account, struct rdmx_worker *worker, const struct ticket *last)
{
    struct ticket *first = NULL;
    uint64_t word;
    int rc = rdmx_worker_read(worker, &word, account->word, sizeof(word), 0, RDMX_WAIT);

    if (rc < 0)
        return rc;
    latch(account->bucket);

    uint64_t add = take_turns(account, last, word, &first);

    account->leaving += add != 0;
    unlatch(account->bucket);

    if (add) {
        struct rdmx_gfaa faa = addition(account->word, NULL, add);

        rc = rdmx_worker_masked_faa(worker, &faa, 0, RDMX_WAIT);
        return settle(account, worker, &account->leaving, rc);
    }
    if (!first)
        return 0;
    if (first->standing == TICKET_FIRST) {
        struct rdmx_gcas cas = repair_of(account->word, NULL, word, first->drawn, first->mode);

        return rdmx_worker_masked_cas(worker, &cas, 0, RDMX_WAIT);
    }
    rdmxi_watch(account, word, first);
    return CHORE_AGAIN;
}

int rdmxi_account_mend(struct chore *chore, struct rdmx_worker *worker)
{
    struct account *account = container_of(chore, struct account, chore);

    for (;;) {
        latch(account->bucket);

        const struct ticket *last = last_orphan(account);
        uint32_t doubts = account->doubts;
        bool is_deserted = account->deserted, has_work = doubts || is_deserted || last;

        account->users += has_work;
        unlatch(account->bucket);
        if (!has_work) {
            account->watch.hope_until_ns = 0;
            return 0;
        }

        int rc = doubts        ? settle_doubts(account, worker, doubts)
                 : is_deserted ? join_line(account, worker)
                               : serve(account, worker, last);

        latch(account->bucket);
        account->users--;
        unlatch(account->bucket);
        if (rc != 0)
            return rc;
    }
}
