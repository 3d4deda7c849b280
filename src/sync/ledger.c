#include "sync/ledger.h"

#include <stdlib.h>

#include "util/bytes.h"

#define BUCKETS        (1U << BUCKET_BITS)
#define QUESTION_BYTES (3 * 8 + 1)

void rdmxi_latch_wait(struct bucket *bucket)
{
    struct waiter waiter = {.timeout_us = UINT64_MAX};

    while (atomic_flag_test_and_set_explicit(&bucket->latch, memory_order_acquire))
        rdmxi_waiter_pause(&waiter);
}

static void account_init(struct account *account, struct bucket *bucket)
{
    *account = (struct account){.bucket = bucket, .chore.run = rdmxi_account_mend};
    TAILQ_INIT(&account->tickets);
}

struct account *rdmxi_account_make(struct bucket *bucket, struct rdmx_gaddr word)
{
    struct account *account = &bucket->first;

    for (; account->users | account->held[0] | account->held[1]; account = account->next) {
        if (account->next)
            continue;
        account->next = malloc(sizeof(*account));
        if (!account->next)
            return NULL;
        account_init(account->next, bucket);
    }
    account->word = word;
    account->watch.fresh = true;
    return account;
}

/* A reader shares with those that hold the lock, but must not take the line past one that waits. */
bool rdmxi_account_is_ahead(const struct account *account, uint64_t word, uint64_t ticket,
                            unsigned mode)
{
    uint64_t turn = turn_of(word, ticket, mode);
    const struct ticket *other;

    if (account->drawing || account->leaving || account->doubts || account->held[1] ||
        (account->held[0] && mode == RDMX_EXCLUSIVE))
        return true;
    TAILQ_FOREACH(other, &account->tickets, link)
        if (turn_of(word, other->drawn, other->mode) < turn)
            return true;
    return false;
}

int rdmxi_ledger_ask(const struct account *account, uint64_t word, uint64_t ticket, unsigned mode,
                     struct survey **out)
{
    uint8_t question[QUESTION_BYTES];
    struct writer to = {question, sizeof(question), false};

    put_uint(&to, account->word.raw, 8);
    put_uint(&to, word, 8);
    put_uint(&to, ticket, 8);
    put_uint(&to, mode, 1);
    return rdmxi_survey_start(account->bucket->keeper->cluster, TOPIC_TICKETS, question,
                              sizeof(question), out);
}

bool rdmxi_ledger_answer(void *keeper, struct iovec question, struct iovec *answer)
{
    struct bucket *ledger = atomic_load(&((struct keeper *)keeper)->ledger);
    struct reader from = {question.iov_base, question.iov_len, false};
    struct rdmx_gaddr at = {get_uint(&from, 8)};
    uint64_t word = get_uint(&from, 8);
    uint64_t ticket = get_uint(&from, 8);
    unsigned mode = (unsigned)get_uint(&from, 1);

    if (!ledger)
        return true;

    struct bucket *bucket = bucket_of(ledger, at);

    latch(bucket);

    const struct account *account = account_find(bucket, at);
    bool is_ahead = account && rdmxi_account_is_ahead(account, word, ticket, mode);

    unlatch(bucket);
    if (!is_ahead)
        return true;
    answer->iov_base = calloc(1, 1);
    answer->iov_len = answer->iov_base != NULL;
    return answer->iov_len;
}

int rdmxi_ledger_open(struct keeper *keeper)
{
    struct bucket *none = NULL;

    if (atomic_load(&keeper->ledger))
        return 0;

    struct bucket *ledger = aligned_alloc(CACHE_LINE, BUCKETS * sizeof(*ledger));

    if (!ledger)
        return fail_memory();
    for (struct bucket *bucket = ledger; bucket < ledger + BUCKETS; bucket++) {
        *bucket = (struct bucket){.keeper = keeper};
        account_init(&bucket->first, bucket);
    }
    if (!atomic_compare_exchange_strong(&keeper->ledger, &none, ledger))
        free(ledger);
    return 0;
}

static void account_clear(struct account *account)
{
    for (struct ticket *ticket = TAILQ_FIRST(&account->tickets), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        if (ticket->is_orphan)
            free(ticket);
    }
    rdmxi_survey_close(account->watch.survey);
}

void rdmxi_ledger_close(struct keeper *keeper)
{
    struct bucket *ledger = keeper->ledger;

    for (unsigned i = 0; ledger && i < BUCKETS; i++) {
        account_clear(&ledger[i].first);
        for (struct account *account = ledger[i].first.next, *next; account; account = next) {
            next = account->next;
            account_clear(account);
            free(account);
        }
    }
    free(ledger);
}
