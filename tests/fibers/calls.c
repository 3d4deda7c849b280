/* Blocking calls give way on a fiber, and do what they do on a thread. */
#include <rdmx/rdmx_sync.h>

#include "crew.h"

#define ACTORS     4
#define AREA_BYTES 4096

static struct rdmx_gaddr word_of(const struct actor *self, uint32_t node, unsigned word)
{
    return host_at(node, (uint64_t)self->index * AREA_BYTES + word * UINT64_C(8));
}

/* Run @part on a thread, and then on fibers beside a bystander. */
static void run_both_ways(struct rdmx_worker *worker, void *shared, part_fn *part)
{
    run_on_thread(worker, shared, part);
    RUN(worker, shared, 1 + ACTORS, stand_by, part);
}

/* ---- Operations ---- */

static void do_single_operations(struct actor *self, uint64_t *local)
{
    struct rdmx_worker *worker = self->worker;
    struct rdmx_gaddr word = word_of(self, self->index % 2, 0);
    uint64_t mine = UINT64_C(0x1000) * (self->index + 1);
    struct rdmx_gcas cas = {word, &local[1], 7, 0x90, 0xf, 0xf0};
    struct rdmx_gfaa faa = {word, &local[1], 0x70, 0x80};

    local[0] = mine;
    assert_gives_way(self, rdmx_worker_write(worker, word, local, 8, 0, RDMX_WAIT), 0);
    assert_gives_way(self, rdmx_worker_faa(worker, word, 2, &local[1], 0, RDMX_WAIT), 0);
    assert_int_equal(local[1], mine);
    assert_gives_way(self, rdmx_worker_cas(worker, word, mine + 2, mine + 7, local, 0, RDMX_WAIT),
                     0);
    assert_int_equal(local[0], mine + 2);
    assert_gives_way(self, rdmx_worker_masked_cas(worker, &cas, 0, RDMX_WAIT), 0);
    assert_int_equal(local[1], mine + 7);
    assert_gives_way(self, rdmx_worker_masked_faa(worker, &faa, 0, RDMX_WAIT), 0);
    assert_int_equal(local[1], mine + 0x97);
    assert_gives_way(self, rdmx_worker_faa(worker, word, 1, NULL, 0, RDMX_WAIT), 0);
    assert_gives_way(self, rdmx_worker_read(worker, local, word, 8, 0, RDMX_WAIT), 0);
    assert_int_equal(local[0], mine + 8);
}

static void do_named_chains(struct actor *self, uint64_t *local)
{
    struct rdmx_worker *worker = self->worker;
    struct rdmx_gaddr word = word_of(self, 1, 1);
    struct rdmx_gxfer write = {&local[0], word, 8, 0}, read = {&local[2], word, 8, 0};
    struct rdmx_gcas cas = {.word = word, .old = &local[1], .expect = self->tag, .desired = 5};
    struct rdmx_gfaa faa = {.word = word, .old = &local[1], .add = 3};

    local[0] = self->tag;
    assert_gives_way(self, rdmx_worker_write_cas(worker, &write, &cas, 0, RDMX_WAIT), 0);
    assert_int_equal(local[1], self->tag);
    assert_gives_way(self, rdmx_worker_cas_read(worker, &cas, &read, 0, RDMX_WAIT), 0);
    assert_true(local[1] == 5 && local[2] == 5);
    assert_gives_way(self, rdmx_worker_write_faa(worker, &write, &faa, 0, RDMX_WAIT | RDMX_INLINE),
                     0);
    assert_int_equal(local[1], self->tag);
}

static void do_lists(struct actor *self, uint64_t *local)
{
    struct rdmx_worker *worker = self->worker;
    struct rdmx_gaddr pair = word_of(self, 0, 2);
    struct iovec out[] = {{&local[1], 8}, {&local[0], 8}}, in[] = {{&local[2], 8}, {&local[3], 8}};
    struct rdmx_gxfer batch[] = {{&local[0], pair, 8, 0}, {&local[1], word_of(self, 1, 3), 8, 0}};

    local[0] = self->tag;
    local[1] = ~self->tag;
    assert_gives_way(self, rdmx_worker_writev(worker, pair, out, 2, 0, RDMX_WAIT), 0);
    assert_gives_way(self, rdmx_worker_readv(worker, in, 2, pair, 0, RDMX_WAIT), 0);
    assert_true(local[2] == ~self->tag && local[3] == self->tag);
    for (uint32_t node = 0; node < 2; node++) {
        batch[1].remote = word_of(self, node, 4);
        assert_gives_way(self, rdmx_worker_write_many(worker, batch, 2, 0, RDMX_WAIT), 0);
        local[0] = local[1] = 0;
        assert_gives_way(self, rdmx_worker_read_many(worker, batch, 2, 0, RDMX_WAIT), 0);
        assert_true(local[0] == self->tag && local[1] == ~self->tag);
    }
}

static void do_prepared(struct actor *self, uint64_t *local)
{
    const struct rdmx_step steps[] = {
        {.op = RDMX_OP_WRITE, .len = 8}, {.op = RDMX_OP_FAA}, {.op = RDMX_OP_READ, .len = 8}};
    struct rdmx_gaddr word = word_of(self, 1, 5);
    struct rdmx_gpatch patches[] = {
        {&local[0], word, 0, 0}, {&local[1], word, 0, 9}, {&local[2], word, 0, 0}};
    struct rdmx_prepared *prepared;

    local[0] = self->tag;
    assert_ok(rdmx_worker_prepare(self->worker, steps, 3, &prepared));
    assert_gives_way(self, rdmx_worker_post(self->worker, prepared, patches, 0, RDMX_WAIT), 0);
    assert_true(local[1] == self->tag && local[2] == self->tag + 9);
    rdmx_prepared_close(prepared);
}

static void do_wide_atomics(struct actor *self, uint64_t *local)
{
    const uint64_t top = UINT64_C(1) << 63;
    struct rdmx_gaddr word = word_of(self, 0, 8);
    struct rdmx_wide_gcas cas = {word, local, {0}, {self->tag, 4}, {0}, {UINT64_MAX, UINT64_MAX}};
    struct rdmx_wide_gfaa faa = {word, local, {1, 1}, {top, top}};

    if (ctx_info(rdmx_worker_ctx(self->worker)).wide_atomics == RDMX_ABSENT)
        return;
    assert_gives_way(self, rdmx_worker_wide_cas(self->worker, &cas, 0, RDMX_WAIT), 0);
    assert_gives_way(self, rdmx_worker_wide_faa(self->worker, &faa, 0, RDMX_WAIT), 0);
    assert_true(local[0] == self->tag && local[1] == 4);
}

static void do_a_chain(struct actor *self, uint64_t *local)
{
    struct rdmx_worker *worker = self->worker;
    struct rdmx_gaddr word = word_of(self, 0, 6);

    self->words[8] = self->tag;
    assert_ok(rdmx_worker_write(worker, word, &self->words[8], 8, 0, RDMX_LINK));
    assert_ok(rdmx_worker_faa(worker, word, 1, &self->words[9], 0, RDMX_LINK));
    assert_gives_way(self, rdmx_worker_read(worker, local, word, 8, 0, RDMX_WAIT), 0);
    assert_true(self->words[9] == self->tag && *local == self->tag + 1);
}

static void be_refused(struct actor *self, uint64_t *local)
{
    struct rdmx_worker *worker = self->worker;
    struct rdmx_gaddr word = word_of(self, 0, 7);
    char large[RDMX_BOUNCE_BYTES + 1];

    assert_fails(rdmx_worker_read(worker, large, word, sizeof(large), 0, RDMX_WAIT), -EFAULT);
    assert_fails(rdmx_worker_read(worker, large, word, 8, self->tag, RDMX_SIGNAL), -EFAULT);
    assert_fails(rdmx_worker_read(worker, local, host_at(0, NODE_BYTES), 8, 0, RDMX_WAIT), -ERANGE);
    assert_fails(rdmx_worker_faa(worker, rdmx_gaddr_add(word, 4), 1, local, 0, RDMX_WAIT), -EINVAL);
    assert_ok(rdmx_worker_faa(worker, word, 1, NULL, 0, RDMX_LINK));
    assert_fails(rdmx_worker_read(worker, local, word_of(self, 1, 0), 8, 0, RDMX_WAIT), -EXDEV);
    assert_gives_way(self, rdmx_worker_read(worker, local, word, 8, 0, RDMX_WAIT), 0);
    assert_int_equal(*local, 0);
}

static void do_operations(struct actor *self)
{
    uint64_t unregistered[4];

    for (int round = 0; round < 2; round++) {
        uint64_t *local = round ? unregistered : self->words;

        do_single_operations(self, local);
        do_named_chains(self, local);
        do_lists(self, local);
        do_prepared(self, local);
        do_wide_atomics(self, local);
        do_a_chain(self, local);
        be_refused(self, local);
    }
}

static void operations_give_way_with_any_buffer(void **state UNUSED)
{
    run_both_ways(new_worker(new_job(2, 1).compute[0], (struct rdmx_worker_opts){.max_sge = 2}),
                  NULL, do_operations);
}

static void hold_the_thread(struct actor *self)
{
    uint64_t turns = self->crew->turns;

    assert_ok(add_one(self->worker, 0));
    assert_int_equal(self->crew->turns, turns);
    assert_ok(rdmx_worker_faa(self->worker, host_at(0, 0), 1, NULL, self->tag, RDMX_SIGNAL));
    assert_gives_way(self, rdmx_fiber_wait(self->fiber, 1, NULL), 0);
    assert_gives_way(self, rdmx_worker_sleep(self->worker, 0), 0);
}

static void a_worker_can_have_only_the_fibers_own_waits_give_way(void **state UNUSED)
{
    struct job job = new_job(2, 1);

    RUN(new_worker(job.compute[0], (struct rdmx_worker_opts){.flags = RDMX_WORKER_HOLD_THREAD}),
        NULL, 3, stand_by, hold_the_thread);
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), 4);
}

/* ---- Sharing the queues ---- */

static void add_on_my_node(struct actor *self)
{
    assert_ok(add_one(self->worker, self->index % 2));
}

static void one_doorbell_for_each_node_carries_all_requests(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);

    RUN(worker, NULL, 32, add_on_my_node);
    assert_int_equal(worker_counters(worker).operations, 32);
    assert_int_equal(worker_counters(worker).doorbells, 2);
    assert_int_equal(word_in(job.memory[1], host_at(1, 0)), 16);
}

static void add_on_both_nodes(struct actor *self)
{
    struct rdmx_gxfer batch[] = {{self->words, host_at(0, 0), 8, 0},
                                 {self->words, host_at(1, 0), 8, 0}};

    assert_ok(add_one(self->worker, 0));
    assert_ok(rdmx_worker_read_many(self->worker, batch, 2, 0, RDMX_WAIT));
    assert_ok(add_one(self->worker, 1));
}

static void there_may_be_more_fibers_than_the_depth(void **state UNUSED)
{
    struct job job = new_job(2, 1);

    for (uint32_t depth = 2; depth <= 8; depth *= 2)
        RUN(new_worker(job.compute[0], (struct rdmx_worker_opts){.depth = depth}), NULL, 40,
            add_on_both_nodes);
    RUN(new_worker(job.compute[0], (struct rdmx_worker_opts){.depth = 1}), NULL, 40,
        add_on_my_node);
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), 3 * 40 + 20);
}

/* The queue that it fills is not the last that it uses, and it waits for nothing there. */
static void queue_a_quarter(struct actor *self)
{
    for (int i = 0; i < 4; i++)
        assert_ok(rdmx_worker_faa(self->worker, host_at(0, 0), 1, NULL, self->tag, 0));
    assert_ok(add_one(self->worker, 1));
}

static void a_quarter_of_the_depth_is_free_on_every_node(void **state UNUSED)
{
    struct job job = new_job(2, 1);

    RUN(new_worker(job.compute[0], (struct rdmx_worker_opts){.depth = 16}), NULL, 24,
        queue_a_quarter);
    assert_int_equal(word_in(job.memory[0], host_at(0, 0)), 4 * 24);
}

static void keep_the_queue_busy(struct actor *self)
{
    while (!self->crew->ended)
        assert_ok(add_one(self->worker, 0));
}

static void need_the_whole_queue(struct actor *self)
{
    struct rdmx_gxfer batch[16];
    struct rdmx_gaddr block;

    for (size_t i = 0; i < COUNT_OF(batch); i++)
        batch[i] = (struct rdmx_gxfer){&self->words[i], host_at(0, 0), 8, 0};
    assert_ok(add_one(self->worker, 0));
    for (int i = 0; i < 3; i++)
        assert_ok(rdmx_worker_read_many(self->worker, batch, COUNT_OF(batch), 0, RDMX_WAIT));
    assert_ok(rdmx_worker_alloc(self->worker, 0, RDMX_HOST, NODE_BYTES / 2, 0, &block));
}

static void busy_fibers_do_not_keep_a_long_batch_out(void **state UNUSED)
{
    RUN(new_worker(new_job(2, 1).compute[0], (struct rdmx_worker_opts){.depth = 16}), NULL, 32,
        keep_the_queue_busy, need_the_whole_queue, keep_the_queue_busy);
}

/* ---- The allocator ---- */

static void allocate_and_free(struct actor *self)
{
    struct rdmx_worker *worker = self->worker;
    struct rdmx_usage usage = {.size = sizeof(usage)};
    struct rdmx_gaddr large, small[20];

    assert_gives_way(self, rdmx_worker_alloc(worker, 0, RDMX_HOST, 100000, 0, &large), 0);
    for (uint64_t i = 0; i < COUNT_OF(small); i++) {
        assert_ok(rdmx_worker_alloc(worker, RDMX_ANY_NODE, RDMX_HOST, 1000, 0, &small[i]));
        assert_ok(rdmx_worker_write(worker, small[i], &self->tag, 8, 0, RDMX_WAIT));
    }
    for (uint64_t i = 0; i < COUNT_OF(small); i++) {
        assert_ok(rdmx_worker_read(worker, self->words, small[i], 8, 0, RDMX_WAIT));
        assert_int_equal(*self->words, self->tag);
        assert_ok(rdmx_worker_free(worker, small[i], 1000));
    }
    assert_gives_way(self, rdmx_worker_usage(worker, 0, RDMX_HOST, &usage), 0);
    assert_true(usage.live_bytes >= 100000);
    assert_gives_way(self, rdmx_worker_free(worker, large, 100000), 0);
    assert_gives_way(self, rdmx_worker_alloc(worker, 0, RDMX_HOST, NODE_BYTES, 0, &large), -ENOSPC);
    assert_ok(rdmx_worker_settle(worker));
}

static void the_allocator_gives_way_and_loses_nothing(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(2, 1).compute[0]);
    struct rdmx_usage usage = {.size = sizeof(usage)};

    run_both_ways(worker, NULL, allocate_and_free);
    assert_ok(rdmx_worker_usage(worker, 0, RDMX_HOST, &usage));
    assert_true(usage.live_bytes == 0 && usage.bad_frees == 0);
}

#define MOST_BYTES (NODE_BYTES * 2 / 3)

struct reuse {
    struct rdmx_gaddr block;
    bool is_read;
    bool is_retired;
};

static void read_for_a_while(struct actor *self)
{
    struct reuse *reuse = self->shared;
    int ticket = rdmx_worker_enter(self->worker);

    reuse->is_read = true;
    while (!reuse->is_retired)
        take_turns(self, 1);
    assert_ok(rdmx_worker_sleep(self->worker, 20000000));
    reuse->is_read = false;
    assert_ok(rdmx_worker_leave(self->worker, ticket));
}

static void retire_and_need_it_again(struct actor *self)
{
    struct rdmx_worker *worker = self->worker;
    struct reuse *reuse = self->shared;

    assert_ok(rdmx_worker_retire(worker, reuse->block, MOST_BYTES));
    reuse->is_retired = true;

    int ticket = rdmx_worker_enter(worker);

    assert_fails(rdmx_worker_alloc(worker, 0, RDMX_HOST, MOST_BYTES, 0, &reuse->block), -EAGAIN);
    assert_ok(rdmx_worker_leave(worker, ticket));
    assert_ok(rdmx_worker_alloc(worker, 0, RDMX_HOST, MOST_BYTES, 0, &reuse->block));
    assert_false(reuse->is_read);
}

static void retired_memory_waits_for_the_other_fibers_sections(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(2, 1).compute[0]);
    struct reuse reuse = {0};

    assert_ok(rdmx_worker_alloc(worker, 0, RDMX_HOST, MOST_BYTES, 0, &reuse.block));
    RUN(worker, &reuse, 2, read_for_a_while, retire_and_need_it_again);
}

struct stall {
    struct rdmx_gaddr block;
    struct rdmx_worker *reader;
};

static void need_retired_memory(struct actor *self)
{
    struct stall *stall = self->shared;

    assert_ok(rdmx_worker_retire(self->worker, stall->block, MOST_BYTES));
    assert_ok(rdmx_worker_alloc(self->worker, 0, RDMX_HOST, MOST_BYTES, 0, &stall->block));
}

/* By now the other fiber waits in the allocator, for as long as the reader stays in its section. */
static void allocate_and_then_let_the_reader_go(struct actor *self)
{
    struct stall *stall = self->shared;
    int held = rdmx_worker_enter(stall->reader);
    struct rdmx_gaddr block;

    assert_ok(rdmx_worker_sleep(self->worker, 50000000));

    int ticket = rdmx_worker_enter(self->worker);
    uint64_t since = clock_us();

    assert_ok(rdmx_worker_alloc(self->worker, 1, RDMX_HOST, 8, 0, &block));
    assert_in_range(clock_us() - since, 0, 5000000); /* half the other's timeout */
    assert_ok(rdmx_worker_leave(self->worker, ticket));
    assert_ok(rdmx_worker_leave(stall->reader, held));
}

static void a_wait_for_retired_memory_keeps_no_section_out_of_the_allocator(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    struct stall stall = {.reader = plain_worker(job.compute[0])};

    assert_ok(rdmx_worker_alloc(worker, 0, RDMX_HOST, MOST_BYTES, 0, &stall.block));
    RUN(worker, &stall, 2, allocate_and_then_let_the_reader_go, need_retired_memory);
}

/* ---- Locks and validated reads ---- */

#define ROUNDS  5
#define COUNTER host_at(0, 64)
#define RWLOCK  host_at(0, 8)

static struct rdmx_task *open_task(struct actor *self)
{
    struct rdmx_task *task;

    assert_ok(rdmx_task_open(self->worker, &self->words[ACTOR_WORDS / 2], 0, &task));
    return task;
}

static void count_under_locks(struct actor *self)
{
    struct rdmx_task *task = open_task(self);
    struct rdmx_locks *locks = self->shared;
    uint64_t unregistered;

    for (int i = 0; i < ROUNDS; i++) {
        uint64_t *count = i % 2 ? &unregistered : self->words;
        struct rdmx_gxfer copy = {count, COUNTER, 8, 0};

        assert_gives_way(self, rdmx_locks_acquire(task, locks, 1, &copy, PATIENCE_US, RDMX_WAIT),
                         0);
        ++*count;
        assert_gives_way(self, rdmx_locks_release(task, locks, 1, &copy, 1, RDMX_WAIT), 0);
    }
    rdmx_task_close(task);
}

static struct rdmx_locks *new_locks(struct rdmx_cluster *cluster)
{
    struct rdmx_locks *locks;

    assert_ok(rdmx_locks_open(cluster, host_at(0, 0), 4, NULL, &locks));
    return own(locks, close_locks);
}

static void a_lock_table_excludes_fibers_from_each_other(void **state UNUSED)
{
    struct job job = new_job(2, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);

    run_both_ways(worker, new_locks(job.compute[0]), count_under_locks);
    assert_int_equal(word_in(job.memory[0], COUNTER), (1 + ACTORS) * ROUNDS);
}

static void hold_lock_zero(struct actor *self)
{
    struct rdmx_task *task = open_task(self);

    assert_ok(rdmx_locks_acquire(task, self->shared, 0, NULL, 0, RDMX_WAIT));
    stand_by(self);
    assert_ok(rdmx_locks_release(task, self->shared, 0, NULL, 0, RDMX_WAIT));
    rdmx_task_close(task);
}

static void wait_in_vain(struct actor *self)
{
    struct rdmx_task *task = open_task(self);

    /* Lock 0 is wanted by a fiber, and lock 1 held by the other process. */
    for (uint32_t i = 0; i < 2; i++) {
        uint64_t since = clock_us();

        assert_times_out_giving_way(
            self, rdmx_locks_acquire(task, self->shared, i, NULL, QUIET_US, RDMX_WAIT));
        assert_true(clock_us() - since >= QUIET_US);
    }
    rdmx_task_close(task);
}

static void take_lock_one(struct actor *self)
{
    struct rdmx_task *task = open_task(self);

    assert_ok(rdmx_locks_acquire(task, self->shared, 1, NULL, 0, RDMX_WAIT));
    rdmx_task_close(task);
}

static void a_fiber_waits_for_a_lock_until_its_timeout(void **state UNUSED)
{
    struct job job = new_job(1, 2);

    run_on_thread(plain_worker(job.compute[1]), new_locks(job.compute[1]), take_lock_one);
    RUN(plain_worker(job.compute[0]), new_locks(job.compute[0]), 2, hold_lock_zero, wait_in_vain);
}

static void count_under_a_rwlock(struct actor *self)
{
    struct rdmx_task *task = open_task(self);
    uint64_t count, again;
    struct rdmx_gxfer copy = {&count, COUNTER, 8, 0};

    for (int i = 0; i < ROUNDS; i++) {
        assert_gives_way(
            self, rdmx_rwlock_acquire(task, RWLOCK, RDMX_EXCLUSIVE, &copy, PATIENCE_US, RDMX_WAIT),
            0);
        count++;
        assert_gives_way(self,
                         rdmx_rwlock_release(task, RWLOCK, RDMX_EXCLUSIVE, &copy, 1, RDMX_WAIT), 0);
        assert_gives_way(
            self, rdmx_rwlock_acquire(task, RWLOCK, RDMX_SHARED, &copy, PATIENCE_US, RDMX_WAIT), 0);
        assert_ok(rdmx_worker_read(self->worker, &again, COUNTER, 8, 0, RDMX_WAIT));
        assert_int_equal(again, count);
        assert_gives_way(self, rdmx_rwlock_release(task, RWLOCK, RDMX_SHARED, NULL, 0, RDMX_WAIT),
                         0);
    }
    rdmx_task_close(task);
}

static void a_rwlock_excludes_fibers_from_each_other(void **state UNUSED)
{
    struct job job = new_job(2, 1);

    run_both_ways(plain_worker(job.compute[0]), NULL, count_under_a_rwlock);
    assert_int_equal(word_in(job.memory[0], COUNTER), (1 + ACTORS) * ROUNDS);
}

#define SEALED host_at(0, 0)
#define LINES  host_at(0, 128)

/* Both blocks are torn until the readers have tried a few times. */
static void mend_the_blocks(struct actor *self)
{
    uint64_t block[16] = {42}, data[14] = {43};

    assert_ok(rdmx_worker_sleep(self->worker, UINT64_C(1000) * QUIET_US));
    assert_ok(rdmx_checksum_seal(block, sizeof(block), 7));
    assert_ok(rdmx_worker_write(self->worker, SEALED, block, sizeof(block), 0, RDMX_WAIT));
    assert_ok(rdmx_lines_pack(block, data, sizeof(data), 2));
    assert_ok(rdmx_worker_write(self->worker, LINES, block, sizeof(block), 0, RDMX_WAIT));
}

static void read_whole_blocks(struct actor *self)
{
    struct rdmx_task *task = open_task(self);
    uint64_t block[16];
    struct rdmx_gxfer copy = {block, self->index == 1 ? SEALED : LINES, sizeof(block), 0};

    if (self->index == 1) {
        assert_ok(rdmx_checksum_read(task, &copy, 7, PATIENCE_US, RDMX_WAIT));
        assert_int_equal(block[0], 42);
    } else if (ctx_info(rdmx_worker_ctx(self->worker)).untorn_bytes >= 64) {
        assert_ok(rdmx_lines_read(task, &copy, PATIENCE_US, RDMX_WAIT));
        assert_int_equal(block[1], 43);
    }
    rdmx_task_close(task);
}

static void a_validated_read_lets_the_writer_finish(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(2, 1).compute[0]);

    assert_ok(rdmx_worker_faa(worker, LINES, 1, NULL, 0, RDMX_WAIT));
    RUN(worker, NULL, 3, mend_the_blocks, read_whole_blocks);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(operations_give_way_with_any_buffer),
        TEST(a_worker_can_have_only_the_fibers_own_waits_give_way),
        TEST(one_doorbell_for_each_node_carries_all_requests),
        TEST(there_may_be_more_fibers_than_the_depth),
        TEST(a_quarter_of_the_depth_is_free_on_every_node),
        TEST(busy_fibers_do_not_keep_a_long_batch_out),
        TEST(the_allocator_gives_way_and_loses_nothing),
        TEST(retired_memory_waits_for_the_other_fibers_sections),
        TEST(a_wait_for_retired_memory_keeps_no_section_out_of_the_allocator),
        TEST(a_lock_table_excludes_fibers_from_each_other),
        TEST(a_fiber_waits_for_a_lock_until_its_timeout),
        TEST(a_rwlock_excludes_fibers_from_each_other),
        TEST(a_validated_read_lets_the_writer_finish),
    };

    return run_job_tests(tests, argc, argv);
}
