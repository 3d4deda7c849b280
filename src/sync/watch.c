/*
 * When a reader-writer lock's line stands still, a waiter asks every process whether it has
 * anything ahead of that waiter's ticket. If none has, and the lost are fenced, the ticket is first
 * for good, since whoever arrives later is behind it. Its owner then moves the front of the line up
 * to itself.
 *
 * Nobody stops for this, and nothing is left half done. The line cannot pass a ticket while its
 * owner has it, so a repair that comes late, or twice, finds the word changed and does nothing.
 *
 * A caller with no ticket has no such protection. If nobody living is in line at all, it has the
 * keeper draw a ticket, which then goes through the same steps.
 */
#include "sync/ledger.h"

#define POLL_NS         100000
#define STILL_NS        4000000 /* before the first waiter asks; each behind it leaves as long again */
#define MAX_STAGGER     64
#define AFTER_LOSS_NS   1000000
#define SILENCE_NS      500000000  /* that a survey waits before the silent are fenced */
#define SURVEY_HOPE_NS  250000000  /* that a caller with no ticket waits for one */
#define MENDING_HOPE_NS 1000000000 /* and then for the keeper */

static bool attend(struct watch *watch)
{
    return !atomic_flag_test_and_set_explicit(&watch->attended, memory_order_acquire);
}

static void turn_away(struct watch *watch)
{
    atomic_flag_clear_explicit(&watch->attended, memory_order_release);
}

static void end_survey(struct watch *watch)
{
    rdmxi_survey_close(watch->survey);
    watch->survey = NULL;
}

static bool is_due(const struct account *account, const struct ticket *ticket, uint64_t now_ns)
{
    const struct watch *watch = &account->watch;
    const struct keeper *keeper = account->bucket->keeper;
    uint64_t ahead = still_ahead(watch->seen, ticket ? ticket->drawn : watch->seen, RDMX_EXCLUSIVE);
    uint64_t still_ns = now_ns - watch->since_ns;

    /* It may never call again, so it cannot wait for the line to stand still. */
    if (!ticket && now_ns >= atomic_load(&keeper->calm_until_ns))
        return true;
    if (watch->losses != rdmxi_losses(keeper->cluster))
        return still_ns >= AFTER_LOSS_NS;
    return still_ns >= STILL_NS * (1 + min_u64(ahead, MAX_STAGGER)) &&
           now_ns - watch->asked_ns >= min_u64(still_ns / 2, keeper->calm_ns);
}

static void ask(struct account *account, const struct ticket *ticket, uint64_t now_ns)
{
    struct watch *watch = &account->watch;
    struct keeper *keeper = account->bucket->keeper;
    uint64_t word = watch->seen, drawn = ticket ? ticket->drawn : word;
    unsigned mode = ticket ? ticket->mode : RDMX_EXCLUSIVE;
    struct ticket *each;

    latch(account->bucket);

    bool is_first = !rdmxi_account_is_ahead(account, word, drawn, mode);

    /* One that is drawn from now on may be behind what the answers leave out. */
    for (each = TAILQ_FIRST(&account->tickets); is_first && each; each = TAILQ_NEXT(each, link))
        if (each->standing != TICKET_FIRST)
            each->standing = turn_of(word, each->drawn, each->mode) == turn_of(word, drawn, mode)
                                 ? TICKET_SURVEYED
                                 : TICKET_WAITS;
    unlatch(account->bucket);
    if (!is_first)
        return;

    watch->asked_ns = now_ns;
    watch->losses = rdmxi_losses(keeper->cluster);
    watch->suspect = ticket ? 0 : word;
    if (rdmxi_ledger_ask(account, word, drawn, mode, &watch->survey) == 0 && !ticket) {
        watch->hope_until_ns = now_ns + SURVEY_HOPE_NS;
        keeper->calm_until_ns = now_ns + keeper->calm_ns;
    }
}

static void go_ahead(struct account *account, uint64_t now_ns)
{
    struct watch *watch = &account->watch;
    struct keeper *keeper = account->bucket->keeper;
    bool is_deserted = watch->suspect == watch->seen;
    struct ticket *each;

    latch(account->bucket);
    TAILQ_FOREACH(each, &account->tickets, link)
        if (each->standing == TICKET_SURVEYED)
            each->standing = TICKET_FIRST;
    if (is_deserted) {
        account_entrust(account);
        account->deserted = watch->suspect;
    }
    unlatch(account->bucket);
    if (!is_deserted)
        return;
    watch->losses = UINT32_MAX; /* so that the keeper's ticket asks at once */
    watch->hope_until_ns = now_ns + MENDING_HOPE_NS;
    keeper->calm_until_ns = 0;
    rdmxi_keeper_add(keeper, &account->chore);
}

static bool is_unanswered(const struct watch *watch, uint64_t now_ns, uint64_t for_ns)
{
    return watch->survey && !rdmxi_survey_ended(watch->survey) &&
           now_ns - watch->asked_ns >= for_ns && now_ns - watch->since_ns >= for_ns;
}

static void conclude(struct account *account, uint64_t now_ns)
{
    struct watch *watch = &account->watch;
    const struct keeper *keeper = account->bucket->keeper;
    struct iovec answers;

    if (now_ns - watch->polled_ns < POLL_NS)
        return;
    watch->polled_ns = now_ns;
    if (is_unanswered(watch, now_ns, SILENCE_NS) && !keeper->patient_tables)
        rdmxi_fence_silent(keeper->cluster, EVERY_MEMBER);
    if (!rdmxi_survey_ended(watch->survey))
        return;

    bool is_first = rdmxi_survey_wait(watch->survey, &answers) == 0 && answers.iov_len == 0;

    if (is_first &&
        !rdmxi_is_shut_out(keeper->cluster, EVERY_MEMBER, rdmx_gaddr_node(account->word)))
        return;
    end_survey(watch);
    if (!is_first || watch->suspect)
        watch->hope_until_ns = 0;
    if (is_first)
        go_ahead(account, now_ns);
}

void rdmxi_watch(struct account *account, uint64_t word, const struct ticket *ticket)
{
    struct watch *watch = &account->watch;

    if (!attend(watch))
        return;

    uint64_t now_ns = rdmxi_now_ns();

    if (watch->fresh) {
        end_survey(watch);
        watch->losses = 0;
        watch->hope_until_ns = 0;
    }
    if (watch->fresh || (word ^ watch->seen) & DEPARTURES)
        watch->since_ns = now_ns;
    watch->fresh = false;
    watch->seen = word;
    if (watch->survey)
        conclude(account, now_ns);
    else if (is_due(account, ticket, now_ns))
        ask(account, ticket, now_ns);
    turn_away(watch);
}

bool rdmxi_watch_has_hope(const struct account *account)
{
    return rdmxi_now_ns() < account->watch.hope_until_ns;
}

bool rdmxi_watch_is_unanswered(struct account *account)
{
    if (!attend(&account->watch))
        return false;

    bool unanswered = is_unanswered(&account->watch, rdmxi_now_ns(), SURVEY_HOPE_NS);

    turn_away(&account->watch);
    return unanswered;
}
