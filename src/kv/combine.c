#include "kv/combine.h"

#include "worker/pausing.h"

static struct stripe *lock_stripe(struct rdmx_kv *kv, const struct change *change)
{
    struct stripe *stripe = &kv->stripes[scramble(change->key.field) % CHANGE_STRIPES];

    pthread_mutex_lock(&stripe->mutex);
    return stripe;
}

static struct change *find_leader(const struct stripe *stripe, const struct key *key)
{
    struct change *leader;

    LIST_FOREACH(leader, &stripe->leaders, among_leaders)
        if (leader->key.field == key->field && slice_equals(leader->key.name, key->name))
            break;
    return leader;
}

static void make_leader(struct stripe *stripe, struct change *change)
{
    change->standing = CHANGE_LEADS;
    TAILQ_INIT(&change->waiting);
    TAILQ_INIT(&change->taken);
    TAILQ_INSERT_TAIL(&change->taken, change, link);
    LIST_INSERT_HEAD(&stripe->leaders, change, among_leaders);
}

/* One that has been taken stays until its leader, which has a deadline too, is done with it. */
static int follow(struct op *op, struct change *change)
{
    int rc;

    while ((rc = rdmxi_blocking_await(op->worker, &change->latch, op->kv->timeout_us)) < 0) {
        struct stripe *stripe = lock_stripe(op->kv, change);
        bool leaves = change->standing == CHANGE_WAITS;

        if (leaves)
            TAILQ_REMOVE(&find_leader(stripe, &change->key)->waiting, change, link);
        pthread_mutex_unlock(&stripe->mutex);
        if (leaves && rc == -ETIMEDOUT)
            return fail(ETIMEDOUT, "an earlier change of that key, in this process, did not get "
                                   "its lock within the job's timeout");
        if (leaves)
            return rc;
    }
    return change->standing == CHANGE_LEADS ? AGAIN : 0;
}

int rdmxi_combine_join(struct op *op, struct change *change)
{
    struct stripe *stripe = lock_stripe(op->kv, change);
    struct change *leader = find_leader(stripe, &change->key);

    if (leader) {
        change->standing = CHANGE_WAITS;
        change->latch = (struct rdmx_latch){0};
        TAILQ_INSERT_TAIL(&leader->waiting, change, link);
    } else {
        make_leader(stripe, change);
    }
    pthread_mutex_unlock(&stripe->mutex);
    return leader ? follow(op, change) : AGAIN;
}

void rdmxi_combine_take(struct rdmx_kv *kv, struct change *leader)
{
    struct stripe *stripe = lock_stripe(kv, leader);
    struct change *each;

    TAILQ_FOREACH(each, &leader->waiting, link)
        each->standing = CHANGE_TAKEN;
    TAILQ_CONCAT(&leader->taken, &leader->waiting, link);
    pthread_mutex_unlock(&stripe->mutex);
}

void rdmxi_combine_put_back(struct rdmx_kv *kv, struct change *leader)
{
    struct stripe *stripe = lock_stripe(kv, leader);

    for (struct change *each; (each = TAILQ_LAST(&leader->taken, changes)) != leader;) {
        TAILQ_REMOVE(&leader->taken, each, link);
        TAILQ_INSERT_HEAD(&leader->waiting, each, link);
        each->standing = CHANGE_WAITS;
    }
    pthread_mutex_unlock(&stripe->mutex);
}

void rdmxi_combine_end(struct rdmx_kv *kv, struct change *leader)
{
    struct stripe *stripe = lock_stripe(kv, leader);
    struct change *each, *next;

    TAILQ_REMOVE(&leader->taken, leader, link);
    LIST_REMOVE(leader, among_leaders);
    next = TAILQ_FIRST(&leader->waiting);
    if (next) {
        TAILQ_REMOVE(&leader->waiting, next, link);
        make_leader(stripe, next);
        TAILQ_CONCAT(&next->waiting, &leader->waiting, link);
    }
    pthread_mutex_unlock(&stripe->mutex);
    if (next)
        rdmx_latch_open(&next->latch);
    for (each = TAILQ_FIRST(&leader->taken); each; each = next) {
        next = TAILQ_NEXT(each, link);
        rdmx_latch_open(&each->latch);
    }
}
