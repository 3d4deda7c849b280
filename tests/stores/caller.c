#include "caller.h"

#define HOT_KEYS 3

struct log *new_log(uint32_t kind, enum spelling spelling, uint64_t keys, size_t room)
{
    struct log *log = new_shared(sizeof(*log) + room * sizeof(struct call));

    *log = (struct log){.kind = kind, .spelling = spelling, .keys = keys, .room = room};
    return log;
}

/* The sanitizer sees no order in this, so it hides no race. */
static uint64_t tick(struct log *log)
{
    __sync_synchronize();

    uint64_t now = __atomic_add_fetch(&log->clock, 1, __ATOMIC_RELAXED);

    __sync_synchronize();
    return now;
}

/* A process may die at any instruction, so an entry's kind and end follow what they vouch for. */
static struct call *begin(struct caller *caller, struct call call)
{
    struct log *log = caller->log;
    size_t index = __atomic_fetch_add(&log->count, 1, __ATOMIC_RELAXED);
    struct call *entry = &log->calls[index];
    enum call_kind kind = call.kind;

    assert_true(index < log->room);
    call.kind = CALL_NONE;
    call.client = caller->number;
    call.end = NEVER;
    call.start = tick(log);
    *entry = call;
    __atomic_store_n(&entry->kind, kind, __ATOMIC_SEQ_CST);
    return entry;
}

static void end(struct caller *caller, struct call *entry)
{
    __atomic_store_n(&entry->end, tick(caller->log), __ATOMIC_SEQ_CST);
}

/* Whether @rc is an error that leaves its call open for good. Any other fails the test. */
static bool is_lost(struct caller *caller, int64_t rc)
{
    if (rc >= 0 || rc == -ENOENT)
        return false;
    if (!caller->may_fail || !*caller->may_fail || (rc != -ETIMEDOUT && rc != -EKEYREVOKED))
        assert_ok((int)rc);
    caller->error = (int)rc;
    return true;
}

static uint64_t get(struct caller *caller, uint64_t key)
{
    struct call *call = begin(caller, (struct call){.kind = CALL_READ, .key = key});
    struct text name, value;

    spell_key(&name, caller->log->spelling, key);

    int rc = rdmx_kv_get(caller->client.kv, caller->client.worker, name.bytes, name.len,
                         value.bytes, sizeof(value.bytes));

    if (is_lost(caller, rc))
        return ABSENT;
    call->value = value_in(value.bytes, rc);
    end(caller, call);
    return call->value;
}

static void get_many(struct caller *caller, uint64_t first)
{
    const struct log *log = caller->log;
    struct text keys[MAX_BATCH], values[MAX_BATCH];
    struct rdmx_kv_item items[MAX_BATCH];
    struct call *calls[MAX_BATCH];

    for (unsigned i = 0; i < MAX_BATCH; i++) {
        uint64_t key = (first + (uint64_t)i * i * i) % log->keys;

        spell_key(&keys[i], log->spelling, key);
        items[i] = (struct rdmx_kv_item){keys[i].bytes, keys[i].len, values[i].bytes,
                                         sizeof(values[i].bytes), 0};
        calls[i] = begin(caller, (struct call){.kind = CALL_READ, .key = key});
    }
    if (is_lost(caller,
                rdmx_kv_get_many(caller->client.kv, caller->client.worker, items, MAX_BATCH)))
        return;
    for (unsigned i = 0; i < MAX_BATCH && !is_lost(caller, items[i].result); i++) {
        calls[i]->value = value_in(values[i].bytes, items[i].result);
        end(caller, calls[i]);
    }
}

static void scan(struct caller *caller, uint64_t key)
{
    size_t wanted = 1 + rng_below(&caller->rng, MAX_SCAN);
    struct call *call =
        begin(caller, (struct call){.kind = CALL_SCAN, .key = key, .wanted = wanted});
    int rc = try_scan(caller->client, caller->log->spelling, key, wanted, call->scanned);

    assert_int_not_equal(rc, -ENOENT);
    if (is_lost(caller, rc))
        return;
    call->count = (size_t)rc;
    end(caller, call);
}

static int perform(const struct caller *caller, const struct call *call)
{
    struct rdmx_worker *worker = caller->client.worker;
    struct rdmx_kv *kv = caller->client.kv;
    size_t offset = call->other == STAMP_MASK(1) ? STAMP_BYTES : 2 * STAMP_BYTES;
    struct text key, value, expect;

    spell_key(&key, caller->log->spelling, call->key);
    spell_value(&value, call->value);
    switch (call->kind) {
    case CALL_SWAP:
        spell_value(&expect, call->other);
        return rdmx_kv_swap(kv, worker, key.bytes, key.len, expect.bytes, expect.len, value.bytes,
                            value.len);
    case CALL_UPDATE:
        return rdmx_kv_update(kv, worker, key.bytes, key.len, offset, value.bytes, STAMP_BYTES);
    case CALL_DELETE:
        return rdmx_kv_delete(kv, worker, key.bytes, key.len);
    default:
        return rdmx_kv_put(kv, worker, key.bytes, key.len, value.bytes, value.len,
                           call->kind == CALL_PUT_IF_ABSENT    ? RDMX_KV_IF_ABSENT
                           : call->kind == CALL_PUT_IF_PRESENT ? RDMX_KV_IF_PRESENT
                                                               : 0);
    }
}

void caller_change(struct caller *caller, enum call_kind kind, uint64_t key)
{
    uint64_t stamp = __atomic_add_fetch(&caller->log->stamps, 1, __ATOMIC_RELAXED);
    uint64_t other = kind == CALL_SWAP ? get(caller, key) : STAMP_MASK(1 + stamp / 2 % 2);

    if (caller->error)
        return;

    struct call *call = begin(
        caller, (struct call){.kind = kind, .key = key, .value = stamped(stamp), .other = other});

    assert_in_range(stamp, 1, UINT16_MAX);

    int rc = call->result = perform(caller, call);

    if (rc == -EEXIST || rc == -ESTALE || (rc == -ECONNRESET && caller->may_fail) ||
        !is_lost(caller, rc))
        end(caller, call);
}

static uint64_t choose_key(struct caller *caller, uint64_t odds_of_cold)
{
    uint64_t keys = caller->log->keys;

    return rng_one_in(&caller->rng, odds_of_cold) ? rng_below(&caller->rng, keys)
                                                  : keys / 2 + rng_below(&caller->rng, HOT_KEYS);
}

void caller_look(struct caller *caller, uint64_t odds_of_cold)
{
    uint64_t key = choose_key(caller, odds_of_cold);
    uint64_t choice = rng_below(&caller->rng, 8);

    if (choice == 0 && caller->log->kind == RDMX_KV_TREE)
        scan(caller, key);
    else if (choice == 1)
        get_many(caller, key);
    else
        get(caller, key);
}

void caller_step(struct caller *caller, uint64_t step)
{
    static const enum call_kind kinds[] = {CALL_PUT,    CALL_PUT_IF_ABSENT, CALL_PUT_IF_PRESENT,
                                           CALL_SWAP,   CALL_UPDATE,        CALL_UPDATE,
                                           CALL_DELETE, CALL_READ};
    enum call_kind kind = kinds[rng_below(&caller->rng, COUNT_OF(kinds))];
    uint64_t keys = caller->log->keys;

    caller_change(caller, step / keys % 2 ? CALL_DELETE : CALL_PUT, step % keys);
    if (caller->error)
        return;
    if (kind == CALL_READ)
        caller_look(caller, 2);
    else
        caller_change(caller, kind, choose_key(caller, 4));
}

void audit(struct caller *caller, uint64_t keys)
{
    struct log *log = caller->log;

    for (uint64_t key = 0; key < keys; key++)
        get(caller, key);

    const char *fault = history_fault(log->calls, log->count, keys);

    if (fault)
        fail_at(HERE, "with RDMX_TEST_SEED=%ju, %s", rng_seed(), fault);

    /* The verdict depends on this very history. */
    log->calls[log->count - keys].value = stamped(UINT16_MAX);
    assert_non_null(history_fault(log->calls, log->count, keys));
}
