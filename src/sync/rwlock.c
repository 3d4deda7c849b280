/* The steps of taking and releasing a reader-writer lock: see rwword.h and ledger.h. */
#include <inttypes.h>

#include "sync/task.h"

/* In the place of an atomic's result until that comes. No counter carries into the top bit. */
#define NO_RESULT UINT64_MAX

/* What each turn ahead of a waiter adds to its longest pause. */
#define MOST_US_PER_TURN 32

static const char *mode_name(unsigned mode)
{
    return mode == RDMX_SHARED ? "RDMX_SHARED" : "RDMX_EXCLUSIVE";
}

/* Whether an atomic ran although its operation failed. An emulated one leaves guesses there. */
static bool has_result(const struct rdmx_task *task)
{
    struct rdmx_counters counters = {.size = sizeof(counters)};

    rdmx_worker_counters(task->worker, &counters);
    return counters.emulated == 0 && *task->old != NO_RESULT;
}

static int overwritten(const struct rdmx_task *task)
{
    return fail(EPERM,
                "something else wrote to the reader-writer lock at %#" PRIx64 " while this process "
                "had a ticket; keep its word apart from other data, and free it only when unused",
                task->word.raw);
}

static int read_word(struct rdmx_task *task, task_step *next)
{
    int rc = rdmx_worker_read(task->worker, task->old, task->word, 8, task->tag, task->flags);

    return task_posted(task, rc, RDMX_OP_READ, next);
}

/* Latch the bucket of the task's word, and become a user of its account. */
HOT_INLINE int open_account(struct rdmx_task *task)
{
    struct bucket *bucket = bucket_of(task->ledger, task->word);

    latch(bucket);
    task->account = account_find(bucket, task->word);
    if (!task->account)
        task->account = rdmxi_account_make(bucket, task->word);
    if (unlikely(!task->account)) {
        unlatch(bucket);
        return fail_memory();
    }
    task->account->users++;
    return 0;
}

/* Stop being one, and count the task out of @pending unless that is NULL. */
HOT_INLINE void close_account(const struct rdmx_task *task, uint32_t *pending)
{
    latch(task->account->bucket);
    if (pending)
        --*pending;
    task->account->users--;
    unlatch(task->account->bucket);
}

/* ---- In line ---- */

/* Under the latch. Holds that this one rules out were never released before the word was reused. */
HOT_INLINE int hold(const struct rdmx_task *task, uint64_t word)
{
    struct account *account = task->account;
    bool shared = task->ticket.mode == RDMX_SHARED;

    account->users--;
    account->held[0] = shared ? account->held[0] + 1 : 0;
    account->held[1] = !shared;
    account->dirty = word & DIRTY;
    return word & DIRTY ? RDMX_TASK_RECOVERED : RDMX_TASK_DONE;
}

static int entered(struct rdmx_task *task)
{
    latch(task->account->bucket);
    TAILQ_REMOVE(&task->account->tickets, &task->ticket, link);

    int status = hold(task, task->seen);

    unlatch(task->account->bucket);
    task->has_ticket = false;
    return status;
}

static int read_late(struct rdmx_task *task)
{
    return rdmxi_task_read(task, entered);
}

static int leave_line(struct rdmx_task *task, int rc)
{
    if (rc != -ETIMEDOUT) {
        task->has_ticket = false;
        rdmxi_ticket_give_up(task->account, &task->ticket);
    }
    return rc;
}

static int outlasted(const struct rdmx_task *task)
{
    return fail(
        ETIMEDOUT,
        "a reader-writer lock stayed taken until the timeout%s; the task keeps its place "
        "in line, so call rdmx_rwlock_acquire() again, or close the task to give it up",
        rdmxi_watch_is_unanswered(task->account)
            ? ", and a compute process that may have it does not answer (continue or end it)"
            : "");
}

static int look(struct rdmx_task *task);

static int repair(struct rdmx_task *task)
{
    struct rdmx_gcas cas =
        repair_of(task->word, task->old, task->seen, task->ticket.drawn, task->ticket.mode);
    int rc = rdmx_worker_masked_cas(task->worker, &cas, task->tag, task->flags);

    return task_posted(task, rc, RDMX_OP_CAS, look);
}

static uint64_t turns_left(const struct rdmx_task *task)
{
    return turn_of(task->seen, task->ticket.drawn, task->ticket.mode);
}

/*
 * Pauses start again whenever the line moves, so that the next to enter is prompt. They grow faster
 * than the distance from the front, so that a long line looks little more often than a short one.
 */
static void pace_by_place(struct rdmx_task *task)
{
    uint64_t turns = turns_left(task);

    task->backoff_ns = FIRST_BACKOFF_NS * (turns + turns * turns / 8);
}

static int wait_in_line(struct rdmx_task *task)
{
    uint64_t further_us = min_u64(turns_left(task) * MOST_US_PER_TURN, task->timeout_us / 16);

    rdmxi_watch(task->account, task->seen, &task->ticket);
    if (task->ticket.standing == TICKET_FIRST)
        return task_go(task, repair);
    if (rdmxi_task_expired(task))
        return outlasted(task);
    return rdmxi_task_back_off(task, DEFAULT_BACKOFF_NS + 1000 * further_us, look);
}

static int looked(struct rdmx_task *task)
{
    uint64_t before = turns_left(task);

    task->seen = *task->old;
    if (!counts(task->seen, task->ticket.drawn, task->ticket.mode))
        return overwritten(task);
    if (admits(task->seen, task->ticket.drawn, task->ticket.mode))
        return task_go(task, read_late);
    if (turns_left(task) < before)
        pace_by_place(task);
    return wait_in_line(task);
}

static int look(struct rdmx_task *task)
{
    return read_word(task, looked);
}

/* ---- Arriving ---- */

/* Under the latch, as is the next. */
HOT_INLINE void note_arrival(const struct rdmx_task *task, uint64_t word)
{
    task->account->drawing--;
    account_set_crowded(task->account, in_line(word, RDMX_SHARED) + 1 >= MAX_READERS ||
                                           in_line(word, RDMX_EXCLUSIVE) + 1 >= MAX_WRITERS);
}

static void line_up(struct rdmx_task *task, uint64_t word)
{
    task->seen = task->ticket.drawn = word;
    atomic_store_explicit(&task->ticket.standing, TICKET_WAITS, memory_order_relaxed);
    TAILQ_INSERT_TAIL(&task->account->tickets, &task->ticket, link);
    task->has_ticket = true;
    task->line = task->account;
    task->abandon = leave_line;
}

static int arrived(struct rdmx_task *task)
{
    struct bucket *bucket = task->account->bucket;
    uint64_t word = *task->old;

    latch(bucket);
    note_arrival(task, word);
    if (likely(admits(word, word, task->ticket.mode))) {
        int status = hold(task, word);

        unlatch(bucket);
        return status;
    }
    line_up(task, word);
    unlatch(bucket);
    pace_by_place(task);
    return wait_in_line(task);
}

/* @drew says whether the result, if there is one, is a ticket. */
static int arrival_failed(struct rdmx_task *task, int rc, bool drew)
{
    struct account *account = task->account;

    if (has_result(task) && drew) {
        latch(account->bucket);
        note_arrival(task, *task->old);
        line_up(task, *task->old);
        unlatch(account->bucket);
        return leave_line(task, rc);
    }
    if (task->in_doubt && !has_result(task)) {
        rdmxi_account_doubt(account, task->worker, &account->drawing);
        close_account(task, NULL);
    } else {
        close_account(task, &account->drawing);
    }
    return rc;
}

/* Call it with the account open and latched. */
HOT_INLINE void begin_arrival(struct rdmx_task *task, int (*abandon)(struct rdmx_task *, int))
{
    task->account->drawing++;
    unlatch(task->account->bucket);
    task->abandon = abandon;
    *task->old = NO_RESULT;
}

/* A step that has to run again begins from nothing. */
HOT_INLINE int end_arrival(struct rdmx_task *task, int status)
{
    if (unlikely(status == RDMX_TASK_PAUSED)) {
        close_account(task, &task->account->drawing);
        task->abandon = NULL;
    }
    return status;
}

/* A try draws a ticket only if that is served at once, and others only if the line has room. */

static int glance(struct rdmx_task *task);

static struct rdmx_gcas careful_arrival(const struct rdmx_task *task)
{
    return arrival_at(task->word, task->old, task->seen, task->ticket.mode);
}

static int busy(void)
{
    return fail_literal(EBUSY, "the reader-writer lock is taken, or another caller was faster");
}

static int swapped(struct rdmx_task *task)
{
    struct rdmx_gcas cas = careful_arrival(task);

    if (was_swapped(&cas))
        return arrived(task);
    close_account(task, &task->account->drawing);
    task->abandon = NULL;
    if (task->timeout_us == 0)
        return busy();
    if (rdmxi_task_expired(task))
        return fail(ETIMEDOUT,
                    "other callers kept arriving first at a reader-writer lock until the "
                    "timeout; call rdmx_rwlock_acquire() again");
    return rdmxi_task_back_off(task, DEFAULT_BACKOFF_NS, glance);
}

static int swap_failed(struct rdmx_task *task, int rc)
{
    struct rdmx_gcas cas = careful_arrival(task);

    return arrival_failed(task, rc, was_swapped(&cas));
}

static int swap_in(struct rdmx_task *task)
{
    struct rdmx_gcas cas = careful_arrival(task);
    int rc = open_account(task);

    if (rc < 0)
        return rc;
    begin_arrival(task, swap_failed);
    return end_arrival(task, task_swap(task, &cas, swapped));
}

static int turned_away(struct rdmx_task *task)
{
    unsigned mode = task->ticket.mode;

    if (admits(task->seen, task->seen, mode))
        return fail(EOVERFLOW,
                    "a reader-writer lock has %d readers, which is the limit; release some first",
                    MAX_READERS);
    if (task->timeout_us == 0)
        return busy();
    if (rdmxi_task_expired(task))
        return fail(ETIMEDOUT,
                    "the line for a reader-writer lock stayed full until the timeout, with %" PRIu64
                    " callers for %s; call rdmx_rwlock_acquire() again",
                    in_line(task->seen, mode), mode_name(mode));
    return rdmxi_task_back_off(task, DEFAULT_BACKOFF_NS, glance);
}

static int glanced(struct rdmx_task *task)
{
    uint64_t word = task->seen = *task->old;
    unsigned mode = task->ticket.mode;
    bool had_hope = task->has_hope;

    if (in_line(word, mode) < line_limit(mode) && (task->timeout_us || admits(word, word, mode)))
        return task_go(task, swap_in);

    int rc = open_account(task);

    if (rc < 0)
        return rc;
    unlatch(task->account->bucket);
    rdmxi_watch(task->account, word, NULL);
    task->has_hope = rdmxi_watch_has_hope(task->account);
    close_account(task, NULL);
    if ((task->has_hope || had_hope) && !rdmxi_task_overdue(task))
        return rdmxi_task_back_off(task, DEFAULT_BACKOFF_NS, glance);
    return turned_away(task);
}

static int glance(struct rdmx_task *task)
{
    return read_word(task, glanced);
}

static int addition_failed(struct rdmx_task *task, int rc)
{
    return arrival_failed(task, rc, true);
}

static int arrive(struct rdmx_task *task)
{
    unsigned mode = task->ticket.mode;
    int rc = open_account(task);

    if (unlikely(rc < 0))
        return rc;
    if (unlikely(task->account->crowded ||
                 task->account->drawing >=
                     task->keeper->blind_arrivals * (mode == RDMX_SHARED ? READER_SHARES : 1))) {
        task->account->users--;
        unlatch(task->account->bucket);
        return task_go(task, glance);
    }
    begin_arrival(task, addition_failed);

    struct rdmx_gfaa faa = addition(task->word, task->old, one_of(mode));
    bool reads = task->read.len != 0;

    rc = rdmx_worker_masked_faa(task->worker, &faa, task->tag, reads ? RDMX_LINK : task->flags);
    return end_arrival(task, rc == 0 && reads ? rdmxi_task_read(task, arrived)
                                              : task_posted(task, rc, RDMX_OP_FAA, arrived));
}

static int check_lock(struct rdmx_gaddr word, unsigned mode)
{
    if (mode != RDMX_SHARED && mode != RDMX_EXCLUSIVE)
        return fail(EINVAL, "a lock's mode is RDMX_SHARED or RDMX_EXCLUSIVE, not %u", mode);
    if (word.raw % 8 != 0)
        return fail(EINVAL, "a reader-writer lock's word must be aligned to 8 bytes");
    return 0;
}

int rdmx_rwlock_acquire(struct rdmx_task *task, struct rdmx_gaddr word, unsigned mode,
                        const struct rdmx_gxfer *read, uint64_t timeout_us, unsigned flags)
{
    if (!task)
        return fail_null();

    bool resumes = unlikely(task->has_ticket);

    if (resumes && (task->line->word.raw != word.raw || task->ticket.mode != mode))
        return rdmxi_task_not_idle(task, flags);

    int rc = task_ready(task, read, timeout_us, flags);

    if (rc == 0)
        rc = check_lock(word, mode);
    if (rc == 0)
        rc = check_same_node(read, task->read.len != 0, word);
    if (rc < 0)
        return rc;
    task->word = word;
    if (resumes) {
        task->account = task->line;
        task->abandon = leave_line;
        return task_run(task, look);
    }
    task->ticket.mode = mode;
    return task_run(task, timeout_us ? arrive : glance);
}

/* ---- Leaving ---- */

/* A departure that never ran leaves a lost ticket, which those behind it pass. */
static int departure_failed(struct rdmx_task *task, int rc)
{
    struct account *account = task->account;
    bool may_land = task->in_doubt && !has_result(task);

    if ((may_land || !task->in_doubt) && rdmxi_release_keeps(task, rc)) {
        latch(account->bucket);
        account->held[task->leaves_as - RDMX_SHARED]++;
        unlatch(account->bucket);
        close_account(task, &account->leaving);
        return rc;
    }
    if (may_land)
        rdmxi_account_doubt(account, task->worker, &account->leaving);
    close_account(task, may_land ? NULL : &account->leaving);
    return rdmxi_release_failed(rc);
}

static int departed(struct rdmx_task *task)
{
    close_account(task, &task->account->leaving);
    task->abandon = NULL;
    return likely(in_line(*task->old, task->leaves_as)) ? RDMX_TASK_DONE : overwritten(task);
}

static int depart(struct rdmx_task *task)
{
    struct rdmx_gfaa faa = addition(task->word, task->old, task->departure);
    int rc;

    *task->old = NO_RESULT;
    if (task->write_count == 1) {
        rc = rdmx_worker_write_faa(task->worker, task->writes, &faa, task->tag,
                                   task->flags | task->inlined);
    } else {
        rc = rdmxi_task_link_writes(task);
        if (rc == 0)
            rc = rdmx_worker_masked_faa(task->worker, &faa, task->tag, task->flags);
    }
    return task_posted(task, rc, RDMX_OP_FAA, departed);
}

/*
 * Turn one of the process's holds, if it has any, into the task's departure. Adding to DIRTY flips
 * it, and nobody else touches it while a writer holds the lock.
 */
static bool let_go(struct rdmx_task *task)
{
    struct bucket *bucket = bucket_of(task->ledger, task->word);
    unsigned mode = task->leaves_as;

    latch(bucket);

    struct account *account = task->account = account_find(bucket, task->word);
    bool holds = account && account->held[mode - RDMX_SHARED];

    if (likely(holds)) {
        account->held[mode - RDMX_SHARED]--;
        account->leaving++;
        account->users++;
        task->departure =
            one_of(mode) << LEFT | (mode == RDMX_EXCLUSIVE && account->dirty ? DIRTY : 0);
    }
    unlatch(bucket);
    return holds;
}

int rdmx_rwlock_release(struct rdmx_task *task, struct rdmx_gaddr word, unsigned mode,
                        const struct rdmx_gxfer *writes, size_t count, unsigned flags)
{
    if (!task)
        return fail_null();

    int rc = task_begin_writes(task, writes, count, flags);

    if (rc == 0)
        rc = check_lock(word, mode);
    if (rc == 0)
        rc = check_same_node(writes, count, word);
    task->kept_lock = rc < 0;
    if (rc < 0)
        return rc;
    task->word = word;
    task->leaves_as = mode;
    if (unlikely(!let_go(task)))
        return fail(EPERM, "this process does not hold the reader-writer lock as %s",
                    mode_name(mode));
    task->abandon = departure_failed;
    return task_run(task, depart);
}
