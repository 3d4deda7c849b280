/* The load. Every value that a step reads is checked against the board, whoever has died. */
#include <inttypes.h>
#include <string.h>

#include "faults/node.h"
#include "support/expect.h"

#define CHAINS_PER_STEP    8
#define READS_WHILE_LOCKED 8
#define RECORD_BYTES       256
#define LOCK_TIMEOUT_US    20000
#define BARRIER_TIMEOUT_US 500

#define IN_ARENA(target, field)                                                                    \
    rdmx_gaddr_make((target), RDMX_HOST, RDMX_HOST_START + offsetof(struct arena, field))

static int get(struct node *node, void *dst, struct rdmx_gaddr src, size_t len)
{
    return rdmx_worker_read(node->worker, dst, src, len, 0, RDMX_WAIT);
}

/* @done is from before @value was read. Anything else lost an operation, or made one up. */
static void check_count(const struct node *node, const char *name, uint64_t value, uint64_t done,
                        const struct tally *tally)
{
    uint64_t tried = tally->tried;

    if (value < done || value > tried)
        give_up(node, "the %s is %" PRIu64 ", with %" PRIu64 " acknowledged and %" PRIu64 " tried",
                name, value, done, tried);
}

int step_add(struct node *node, uint32_t target)
{
    struct tally *adds = &node->board->adds[target];
    uint64_t done = adds->done, old;

    adds->tried++;

    int rc = rdmx_worker_faa(node->worker, IN_ARENA(target, counter), 1, &old, 0, RDMX_WAIT);

    if (rc < 0)
        return rc;
    adds->done++;
    check_count(node, "counter", old + 1, done + 1, adds);
    return 0;
}

static struct rdmx_gaddr version_of(uint32_t target, uint64_t rank)
{
    return rdmx_gaddr_add(IN_ARENA(target, rings), rank * sizeof(struct ring));
}

static struct rdmx_gaddr slot_of(uint32_t target, uint64_t rank, uint64_t version)
{
    return rdmx_gaddr_add(version_of(target, rank),
                          offsetof(struct ring, slots) + version % RING_SLOTS * PAYLOAD_WORDS * 8);
}

static void fill_payload(uint64_t *payload, uint64_t version)
{
    rng_fill(&(struct rng){version}, payload, PAYLOAD_WORDS * sizeof(*payload));
}

static int append(struct node *node, uint32_t target, uint64_t version)
{
    uint32_t rank = node->seat->rank;
    uint64_t payload[PAYLOAD_WORDS], old;
    struct rdmx_gxfer write = {payload, slot_of(target, rank, version + 1), sizeof(payload), 0};
    struct rdmx_gcas cas = {
        version_of(target, rank), &old, version, version + 1, UINT64_MAX, UINT64_MAX};

    fill_payload(payload, version + 1);
    node->board->chains_tried[target][rank] = version + 1;
    enter_moment(IN_CHAIN);

    int rc = rdmx_worker_write_cas(node->worker, &write, &cas, 0, RDMX_WAIT);

    enter_moment(ELSEWHERE);
    if (rc == 0 && old != version)
        give_up(node, "its own ring went from version %" PRIu64 " to %" PRIu64, version, old);
    return rc;
}

/* A chain that was cut short may have written its payload alone, but never its version alone. */
static int inspect(struct node *node, uint32_t target, uint64_t rank)
{
    uint64_t version, payload[PAYLOAD_WORDS], expected[PAYLOAD_WORDS];
    int rc = get(node, &version, version_of(target, rank), sizeof(version));

    if (rc < 0 || version == 0)
        return rc;
    rc = get(node, payload, slot_of(target, rank, version), sizeof(payload));
    fill_payload(expected, version);
    if (rc == 0 && memcmp(payload, expected, sizeof(payload)) != 0 &&
        node->board->chains_tried[target][rank] < version + RING_SLOTS)
        give_up(node, "version %" PRIu64 " of ring %" PRIu64 " lacks its payload", version, rank);
    return rc;
}

int step_chains(struct node *node, uint32_t target)
{
    uint64_t version;
    int rc = get(node, &version, version_of(target, node->seat->rank), sizeof(version));

    for (unsigned i = 0; rc == 0 && i < CHAINS_PER_STEP; i++)
        rc = append(node, target, version + i);
    return rc < 0 ? rc : inspect(node, target, rng_below(&node->rng, COMPUTE_NODES));
}

/* The tags of a pipeline, after those of its additions. */
enum {
    TAG_BATCH = PIPELINED_ADDS,
    TAG_CHAIN,
    TAGS,
};

static int queue_tag(struct node *node, uint32_t target, unsigned tag)
{
    struct scratch *scratch = rdmx_worker_scratch(node->worker);
    struct rdmx_gaddr counter = IN_ARENA(target, counter);
    struct rdmx_gxfer batch[] = {{&scratch->batch[0], counter, 8, 0},
                                 {&scratch->batch[1], counter, 8, 0}};
    struct rdmx_gxfer read = {&scratch->chain[1], counter, 8, 0};
    struct rdmx_gcas never = {counter, &scratch->chain[0], UINT64_MAX, 0, UINT64_MAX, UINT64_MAX};

    if (tag == TAG_BATCH)
        return rdmx_worker_read_many(node->worker, batch, COUNT_OF(batch), tag, RDMX_SIGNAL);
    if (tag == TAG_CHAIN)
        return rdmx_worker_cas_read(node->worker, &never, &read, tag, RDMX_SIGNAL);
    node->board->adds[target].tried++;
    return rdmx_worker_faa(node->worker, counter, 1, &scratch->olds[tag], tag, RDMX_SIGNAL);
}

/* The tags that have completed, as bits. Each part of a batch or a chain may fail for itself. */
struct endings {
    unsigned succeeded;
    unsigned failed;
    int error;
};

static void note_ending(const struct node *node, struct endings *endings,
                        const struct rdmx_completion *done)
{
    unsigned bit = 1U << done->tag % TAGS;
    bool may_repeat = done->status < 0 && done->tag >= TAG_BATCH;

    if (endings->succeeded & bit || (endings->failed & bit && !may_repeat))
        give_up(node, "tag %" PRIu64 " has completed twice", done->tag);
    if (done->status == 0 && endings->failed)
        give_up(node, "tag %" PRIu64 " has succeeded behind a failure", done->tag);
    *(done->status ? &endings->failed : &endings->succeeded) |= bit;
    if (!endings->error)
        endings->error = rdmx_completion_check(done);
}

static struct endings collect(struct node *node, unsigned accepted)
{
    uint64_t timeout_us = node->board->operation_timeout_us;
    struct endings endings = {0};
    struct rdmx_completion done;
    int rc = rdmx_worker_submit(node->worker);

    while (rc >= 0 && !endings.failed && endings.succeeded != accepted) {
        rc = rdmx_worker_wait(node->worker, 1, timeout_us ? timeout_us : PATIENCE_US, &done);
        if (rc > 0)
            note_ending(node, &endings, &done);
    }
    if (rc < 0)
        endings.error = rc;
    if (endings.error)
        rdmx_worker_drain(node->worker);
    while (rdmx_worker_poll(node->worker, 1, &done) > 0)
        note_ending(node, &endings, &done);
    if ((endings.succeeded | endings.failed) != accepted)
        give_up(node, "of the tags %#x, only %#x have completed", accepted,
                endings.succeeded | endings.failed);
    return endings;
}

int step_pipeline(struct node *node, uint32_t target)
{
    const struct scratch *scratch = rdmx_worker_scratch(node->worker);
    struct tally *adds = &node->board->adds[target];
    uint64_t done = adds->done;
    unsigned accepted = 0;
    int rc = 0;

    enter_moment(IN_CHAIN);
    for (unsigned tag = 0; tag < TAGS && (rc = queue_tag(node, target, tag)) == 0; tag++)
        accepted |= 1U << tag;

    struct endings endings = accepted ? collect(node, accepted) : (struct endings){0};

    enter_moment(ELSEWHERE);
    for (unsigned tag = 0; tag < PIPELINED_ADDS && endings.succeeded >> tag & 1; tag++) {
        adds->done++;
        check_count(node, "counter", scratch->olds[tag] + 1, ++done, adds);
    }
    for (unsigned i = 0; i < 2 && endings.succeeded >> TAG_CHAIN & 1; i++) {
        check_count(node, "counter, in a batch,", scratch->batch[i], done, adds);
        check_count(node, "counter, in a chain,", scratch->chain[i], done, adds);
    }
    return endings.error ? endings.error : rc;
}

/* A record is sealed for its slot, so one that was reused too early fails its check. */
static int replace_record(struct node *node, struct rdmx_gaddr slot)
{
    struct rdmx_worker *worker = node->worker;
    struct rdmx_gaddr current, fresh = {0};
    char record[RECORD_BYTES];
    uint64_t old = 0;
    int rc = get(node, &current.raw, slot, sizeof(current.raw));

    if (rc == 0 && current.raw) {
        rc = get(node, record, current, sizeof(record));
        if (rc == 0 && rdmx_checksum_check(record, sizeof(record), slot.raw) < 0)
            give_up(node, "the record at %#" PRIx64 " was reused while it was read", current.raw);
    }
    if (rc == 0)
        rc = rdmx_worker_alloc(worker, rdmx_gaddr_node(slot), RDMX_HOST, sizeof(record), 0, &fresh);
    if (rc < 0)
        return rc;
    rng_fill(&node->rng, record, sizeof(record));
    rdmx_checksum_seal(record, sizeof(record), slot.raw);
    rc = rdmx_worker_write(worker, fresh, record, sizeof(record), 0, RDMX_WAIT);
    if (rc == 0)
        rc = rdmx_worker_cas(worker, slot, current.raw, fresh.raw, &old, 0, RDMX_WAIT);
    if (rc < 0)
        return rc;
    if (old != current.raw)
        return rdmx_worker_free(worker, fresh, sizeof(record));
    return old ? rdmx_worker_retire(worker, current, sizeof(record)) : 0;
}

int step_record(struct node *node, uint32_t target)
{
    uint64_t slot = rng_below(&node->rng, RECORD_SLOTS);
    int ticket = rdmx_worker_enter(node->worker);
    int rc = replace_record(node, rdmx_gaddr_add(IN_ARENA(target, records), slot * 8));

    rdmx_worker_leave(node->worker, ticket);
    /* Retired memory waits for a process that is stopped. */
    return (rc == -ENOSPC || rc == -EAGAIN) && node->board->struck_pid ? 0 : rc;
}

/* Raise the first of the guarded words, and see that nobody else does. */
static int work_locked(struct node *node, uint32_t target, uint64_t count)
{
    struct rdmx_gaddr first = IN_ARENA(target, guarded);
    uint64_t seen = count;
    int rc = rdmx_worker_write(node->worker, first, &count, sizeof(count), 0, RDMX_WAIT);

    for (int i = 0; rc == 0 && seen == count && i < READS_WHILE_LOCKED; i++)
        rc = get(node, &seen, first, sizeof(seen));
    if (rc == 0 && seen != count)
        give_up(node, "another process wrote %" PRIu64 " under this one's lock", seen);
    return rc;
}

int step_lock(struct node *node, uint32_t target)
{
    struct tally *guarded = &node->board->guarded[target];
    uint64_t done = guarded->done, words[2];
    struct rdmx_gxfer both = {words, IN_ARENA(target, guarded), sizeof(words), 0};

    enter_moment(LOCKING);

    int rc =
        rdmx_locks_acquire(node->task, node->locks[target], 0, &both, LOCK_TIMEOUT_US, RDMX_WAIT);

    enter_moment(rc < 0 ? ELSEWHERE : HOLDING);
    if (rc < 0)
        return rc;
    if (rc == RDMX_TASK_RECOVERED)
        node->board->recoveries++;
    else if (words[0] != words[1])
        give_up(node, "a holder of the lock did not finish, and the next was not told");
    check_count(node, "guarded count", words[0], done, guarded);
    words[1] = ++words[0];
    guarded->tried++;

    int failure = work_locked(node, target, words[0]);

    enter_moment(LOCKING);
    rc = rdmx_locks_release(node->task, node->locks[target], 0, &both, 1, RDMX_WAIT);
    enter_moment(ELSEWHERE);
    if (rc == 0)
        guarded->done++;
    return failure < 0 ? failure : rc;
}

int step_barrier(struct node *node)
{
    struct board *board = node->board;

    if (!node->in_barrier)
        board->barriers_entered[node->seat->rank]++;
    enter_moment(AT_BARRIER);

    int rc = rdmx_cluster_barrier(node->cluster, BARRIER_TIMEOUT_US);

    enter_moment(ELSEWHERE);
    node->in_barrier = rc == -ETIMEDOUT;
    if (rc < 0)
        return node->in_barrier ? 0 : rc;
    node->seat->barriers++;
    for (unsigned rank = 0; rank < COMPUTE_NODES; rank++)
        if (board->barriers_entered[rank] < node->seat->barriers)
            give_up(node, "it passed a barrier without compute node %u", rank);
    return 0;
}
