/* Changing a key: lock and read its leaf, then write and unlock. */
#include "kv/combine.h"

#define CHANGE_WEIGHT    3 /* requests that it has in flight, on average */
#define CROWDED_ATTEMPTS 2 /* more retries show that too many writers want the same leaves */
#define SPARSE_COUNT     3 /* of a leaf that is merged */

/* The key, as the changes so far have left it. */
struct draft {
    int slot; /* of its entry, or -1 */
    bool is_present;
    bool is_changed;
    bool is_known;  /* the value, which otherwise is in the entry's record */
    bool is_staged; /* it is in op->record, behind the key */
    struct slice value;
};

/* What is left to do once the changes are made. */
struct aftermath {
    uint64_t old_ref;
    bool is_emptier;
    struct glance read; /* the slots that are in the kit */
};

static int fetch_value(struct op *op, struct draft *draft)
{
    const struct entry *entry = &op->kit->leaf.entries[draft->slot];
    int rc = rdmxi_record_read(op, &op->record, ref_addr(entry->value), entry);

    if (rc != 0)
        return rc == AGAIN ? rdmxi_damaged(op) : rc;
    draft->value = record_value(op->record.bytes);
    draft->is_known = draft->is_staged = true;
    return 0;
}

/* Returns whether the record of the draft's slot has the long @key, or an error. */
static int has_key(struct op *op, const struct key *key, struct draft *draft)
{
    const struct entry *entry = &op->kit->leaf.entries[draft->slot];
    int rc = ref_bytes(entry->value) <= WHOLE_BYTES
                 ? fetch_value(op, draft)
                 : rdmxi_record_peek(op, &op->record, entry, key->name.len);

    if (rc == AGAIN)
        return rdmxi_damaged(op);
    return rc < 0 ? rc : slice_equals(record_key(op->record.bytes), key->name);
}

/* Look in the slots that have been read under the lock. */
static int find(struct op *op, const struct key *key, const struct glance *read,
                struct draft *draft)
{
    for (unsigned slot = read->first; slot < read->first + read->count; slot++) {
        const struct entry *entry = &op->kit->leaf.entries[slot];

        if (!may_be_for(entry, key))
            continue;
        *draft = (struct draft){.slot = (int)slot,
                                .is_present = true,
                                .is_known = value_form(entry) != FORM_LONG,
                                .value = short_value(entry)};

        int rc = key_form(entry) == FORM_LONG ? has_key(op, key, draft) : 1;

        if (rc != 0)
            return rc < 0 ? rc : 0;
    }
    *draft = (struct draft){.slot = -1};
    return 0;
}

/* Lock the leaf, and read no more than a get would. Returns AGAIN if that does not serve. */
static int find_at_a_glance(struct op *op, const struct key *key, struct glance *read,
                            struct draft *draft)
{
    int rc = aim_glance(op, key, read);

    if (rc != 0)
        return rc;
    rc = rdmxi_lock(op, &op->hold, op->spot.node, 0, op->kit->leaf.entries, read->first,
                    read->count);
    op->fresh = rc > NODE_LIVE;
    if (rc == NODE_LIVE)
        rc = find(op, key, read, draft);
    if (rc == 0 && (draft->is_present || read->count == WINDOW))
        return 0;
    return rdmxi_unlock(op, &op->hold, rc < 0 && !is_down(rc) ? rc : AGAIN);
}

static int find_in_leaf(struct op *op, const struct key *key, struct glance *read,
                        struct draft *draft)
{
    int rc = rdmxi_read_leaf(op, &key->place, true, NULL);

    *read = (struct glance){.count = SLOTS};
    return rc != 0 ? rc : find(op, key, read, draft);
}

static int stage(struct op *op, const struct key *key, struct draft *draft)
{
    if (draft->is_staged)
        return 0;

    int rc = rdmxi_buffer_reserve(op, &op->record, record_bytes(key->name.len, draft->value.len));
    struct record *record = op->record.bytes;

    if (rc != 0)
        return rc;
    record_start(record, key->name.len, draft->value.len);
    slice_copy(record->bytes, key->name);
    slice_copy(record->bytes + key->name.len, draft->value);
    draft->value = record_value(record);
    draft->is_staged = true;
    return 0;
}

static int refusal_of(const struct change *change, const struct draft *draft)
{
    if (!draft->is_present)
        return change->verb == VERB_PUT && !(change->flags & RDMX_KV_IF_PRESENT) ? 0 : -ENOENT;
    if (change->verb == VERB_SWAP)
        return slice_equals(draft->value, change->expect) ? 0 : -ESTALE;
    if (change->verb == VERB_UPDATE)
        return range_fits(change->offset, change->data.len, draft->value.len) ? 0 : -ERANGE;
    return change->flags & RDMX_KV_IF_ABSENT ? -EEXIST : 0;
}

/* Give @change its result. Returns 0, or an error that is not its own. */
static int apply(struct op *op, struct change *change, struct draft *draft)
{
    bool needs_value = change->verb == VERB_SWAP || change->verb == VERB_UPDATE;
    int rc = needs_value && draft->is_present && !draft->is_known ? fetch_value(op, draft) : 0;

    if (rc < 0 || (change->result = refusal_of(change, draft)) < 0)
        return rc;
    draft->is_changed = true;
    if (change->verb == VERB_UPDATE) {
        rc = stage(op, &change->key, draft);
        if (rc == 0)
            slice_copy((uint8_t *)(uintptr_t)draft->value.bytes + change->offset, change->data);
        return rc;
    }
    draft->is_present = change->verb != VERB_DELETE;
    draft->is_known = true;
    draft->is_staged = false;
    draft->value = change->data;
    return 0;
}

/* Make the key's new @entry, and have the release write its record if it needs one. */
static int make_entry(struct op *op, const struct key *key, struct draft *draft,
                      struct entry *entry)
{
    const struct entry *old = &op->kit->leaf.entries[draft->slot];
    bool is_short = key->name.len <= SHORT_BYTES && draft->value.len <= SHORT_BYTES;

    *entry = (struct entry){.key = key->field};
    entry_shape(entry, form_of(key->name.len), is_short ? (unsigned)draft->value.len : FORM_LONG,
                is_short                       ? 0
                : value_form(old) == FORM_LONG ? stamp_of(old) + 1
                                               : kv_random(op->kv));
    if (is_short) {
        slice_copy(&entry->value, draft->value);
        return 0;
    }

    int rc = stage(op, key, draft);

    if (rc == 0)
        rc = rdmxi_record_alloc(op, op->spot.node.addr,
                                record_bytes(key->name.len, draft->value.len), 1, &entry->value);
    if (rc == 0)
        hold_write(&op->hold, ref_addr(entry->value), op->record.bytes,
                   record_seal(op->record.bytes, entry));
    return rc;
}

/*
 * Whether the pair that was @found can only be that of @entry. Others may write the same short
 * value, but not a record that only we would free, nor the nonce of a delete.
 */
static bool proves(const struct entry *found, const struct entry *entry)
{
    return (is_empty(entry) || value_form(entry) == FORM_LONG) &&
           (found->word ^ entry->word) <= FROZEN && found->value == entry->value;
}

/*
 * The release that was to replace @old in @slot gave @rc. After a failover the slot shows how that
 * ended, unless another process has changed it since. Returns 0 if the change was made.
 */
static COLD int settle(struct op *op, unsigned slot, struct entry old, int rc)
{
    const struct entry *ours = &op->kit->leaf.entries[slot];
    struct entry *found = &op->kit->cell;

    if (rc == -ECONNRESET && op->hold.in_doubt) {
        if (rdmx_worker_read(op->worker, found, pair_addr(op->spot.node, slot), PAIR_BYTES, 0,
                             RDMX_WAIT) < 0 ||
            !(proves(found, ours) || proves(found, &old)))
            return fail(ECONNRESET, "a failover cut the change off, and it may have been made or "
                                    "not; get the key to find out");
        op->hold.in_doubt = false;
        if (proves(found, ours))
            return 0;
    }
    if (!op->hold.in_doubt && value_form(ours) == FORM_LONG)
        rdmxi_record_free(op, ours->value, 1);
    return rc;
}

static int commit(struct op *op, const struct key *key, struct draft *draft,
                  struct aftermath *aftermath)
{
    unsigned slot = (unsigned)draft->slot;
    struct entry *at = &op->kit->leaf.entries[slot], entry;
    const struct entry old = *at;
    int rc;

    if (!draft->is_present)
        entry = (struct entry){.word = empty_word(0), .value = op->desk->nonce++};
    else if ((rc = make_entry(op, key, draft, &entry)) != 0)
        return rdmxi_unlock(op, &op->hold, rc);
    rdmxi_hold_entry(&op->hold, op->spot.node, slot, at, &entry);
    rc = rdmxi_unlock(op, &op->hold, 0);
    if (unlikely(rc < 0) && (rc = settle(op, slot, old, rc)) < 0)
        return rc;
    aftermath->old_ref = value_form(&old) == FORM_LONG ? old.value : 0;
    aftermath->is_emptier = is_empty(&entry);
    return 0;
}

static int attempt(struct op *op, struct change *leader, bool is_alone, struct aftermath *aftermath)
{
    const struct key *key = &leader->key;
    struct change *change;
    struct draft draft = {0};
    /* A delete needs to know how many records the leaf has left. */
    int rc = leader->verb != VERB_DELETE && op->attempts < 2
                 ? find_at_a_glance(op, key, &aftermath->read, &draft)
                 : AGAIN;

    if (rc == AGAIN)
        rc = find_in_leaf(op, key, &aftermath->read, &draft);
    if (rc == 0 && !is_alone)
        rdmxi_combine_take(op->kv, leader);
    for (change = leader; rc == 0 && change; change = TAILQ_NEXT(change, link))
        rc = apply(op, change, &draft);
    if (rc < 0 || !draft.is_changed || (!draft.is_present && draft.slot < 0))
        return rdmxi_unlock(op, &op->hold, rc);
    if (draft.slot < 0)
        draft.slot = rdmxi_leaf_room(&op->kit->leaf, op->spot.node.id, key->field);
    if (draft.slot >= 0)
        return commit(op, key, &draft, aftermath);
    rc = rdmxi_rebuild(op, &key->place, 0, op->spot.node, &op->hold, AIM_SPLIT);
    return rc < 0 ? rc : rdmxi_op_retry(op);
}

/* The change is made whatever becomes of this. */
static void tidy(struct op *op, const struct key *key, const struct aftermath *aftermath)
{
    const struct glance *read = &aftermath->read;
    const struct leaf *leaf = &op->kit->leaf;

    if (read->count > 1 || aftermath->is_emptier)
        rdmxi_learn(op, &op->spot, leaf->entries + read->first, read->first, read->count);
    if (aftermath->old_ref)
        rdmxi_record_free(op, aftermath->old_ref, 1);
    if (!aftermath->is_emptier ||
        (read->count < SLOTS &&
         rdmxi_unlock(op, &op->hold, rdmxi_read_leaf(op, &key->place, false, NULL)) < 0))
        return;

    unsigned left = rdmxi_leaf_count(leaf);

    if (left <= SPARSE_COUNT)
        rdmxi_rebuild(op, &key->place, 0, op->spot.node, &op->hold, left ? AIM_MERGE : AIM_DROP);
}

/* A lock that went with its primary has cost only time, unless the change is still in doubt. */
static COLD int after_failover(struct op *op, int rc)
{
    if (rc == -ESTALE) /* the worker's, which a swap's caller would take for a mismatch */
        return fail(ETIMEDOUT, "%s", rdmx_last_error());
    return rc == -ENOLCK || (rc == -ECONNRESET && !op->hold.in_doubt) ? rdmxi_op_retry(op)
                                                                      : with_cause(op->worker, rc);
}

static int lead(struct op *op, struct change *leader)
{
    struct aftermath aftermath = {0};
    struct change *change;
    int rc;

    op->hold.in_doubt = false;
    gate_enter(&op->desk->gate, op->worker, CHANGE_WEIGHT);
    op->weight = CHANGE_WEIGHT;
    for (bool is_alone = false; (rc = attempt(op, leader, is_alone, &aftermath)) == AGAIN ||
                                (unlikely(rc < 0) && (rc = after_failover(op, rc)) == AGAIN) ||
                                (rc == -ENOSPC && TAILQ_NEXT(leader, link));) {
        /* It may be another's change that has no room. */
        if (rc == -ENOSPC) {
            rdmxi_combine_put_back(op->kv, leader);
            is_alone = true;
        }
    }
    for (change = leader; rc < 0 && change; change = TAILQ_NEXT(change, link))
        change->result = rc;
    if (rc < 0 && !op->hold.in_doubt)
        rdmxi_combine_put_back(op->kv, leader);
    rdmxi_combine_end(op->kv, leader);
    if (rc == 0)
        tidy(op, &leader->key, &aftermath);
    if (op->attempts > CROWDED_ATTEMPTS)
        gate_narrow(&op->desk->gate);
    op_leave_gate(op);
    return rc;
}

static int explain(const struct change *change)
{
    switch (change->result) {
    case 0:
        return 0;
    case -ENOENT:
        return no_such_key();
    case -EEXIST:
        return fail_literal(EEXIST, "the store has that key already");
    case -ESTALE:
        return fail_literal(ESTALE, "the key has another value than was expected");
    case -ERANGE:
        return fail(ERANGE, "%zu bytes at offset %zu are not within the key's value",
                    change->data.len, change->offset);
    default:
        return fail(-change->result,
                    "the change was written together with another of that key, and may have been "
                    "made or not: %s",
                    strerror(-change->result));
    }
}

static int check_value(struct slice value)
{
    if (value.len > RDMX_KV_MAX_VALUE_BYTES)
        return fail(EMSGSIZE, "a value has at most %d bytes, not %zu; split it over several keys",
                    RDMX_KV_MAX_VALUE_BYTES, value.len);
    return value.bytes || !value.len ? 0 : fail(EINVAL, "a value of %zu bytes is NULL", value.len);
}

static int make(struct rdmx_kv *kv, struct rdmx_worker *worker, const void *key, size_t key_len,
                struct change *change)
{
    struct op op;
    int rc = op_begin(&op, kv, worker);

    if (rc != 0)
        return rc;
    rc = key_make(kv, &change->key, key, key_len);
    if (rc == 0)
        rc = check_value(change->data);
    if (rc == 0)
        rc = check_value(change->expect);
    if (rc == 0)
        rc = rdmxi_combine_join(&op, change);
    if (rc == AGAIN)
        rc = lead(&op, change);
    return op_end(&op, rc < 0 ? rc : explain(change));
}

int rdmx_kv_put(struct rdmx_kv *kv, struct rdmx_worker *worker, const void *key, size_t key_len,
                const void *value, size_t len, unsigned flags)
{
    struct change change = {.verb = VERB_PUT, .flags = flags, .data = {value, len}};

    if (flags && flags != RDMX_KV_IF_ABSENT && flags != RDMX_KV_IF_PRESENT)
        return fail(EINVAL, "a put takes RDMX_KV_IF_ABSENT, RDMX_KV_IF_PRESENT or 0, not %#x",
                    flags);
    return make(kv, worker, key, key_len, &change);
}

int rdmx_kv_swap(struct rdmx_kv *kv, struct rdmx_worker *worker, const void *key, size_t key_len,
                 const void *expect, size_t expect_len, const void *value, size_t len)
{
    struct change change = {
        .verb = VERB_SWAP, .expect = {expect, expect_len}, .data = {value, len}};

    return make(kv, worker, key, key_len, &change);
}

int rdmx_kv_update(struct rdmx_kv *kv, struct rdmx_worker *worker, const void *key, size_t key_len,
                   size_t offset, const void *data, size_t len)
{
    struct change change = {.verb = VERB_UPDATE, .offset = offset, .data = {data, len}};

    return make(kv, worker, key, key_len, &change);
}

int rdmx_kv_delete(struct rdmx_kv *kv, struct rdmx_worker *worker, const void *key, size_t key_len)
{
    struct change change = {.verb = VERB_DELETE};

    return make(kv, worker, key, key_len, &change);
}
