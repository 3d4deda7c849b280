/* What compute nodes keep in a memory node's memory: the allocator's state, and lock words. */
#include "formats/recorded.h"
#include "sync/caller.h"

/*
 * A space's header is its cursor, a count of merges, and the heads of its stacks: long ranges,
 * short ones, single words, then bundles for each class of size. A head holds the top's offset in
 * words plus one, and from bit 45 on a count of changes.
 */
#define HOST(offset)  rdmx_gaddr_make(0, RDMX_HOST, (offset))
#define CHIP(offset)  rdmx_gaddr_make(0, RDMX_ON_CHIP, (offset))
#define HOST_HEADER   HOST(0)
#define CHIP_HEADER   HOST(2048)
#define BUNDLES(kind) HOST(40 + 8 * (kind))

static struct rdmx_mr *space_of(const struct job *job, struct rdmx_gaddr at)
{
    return rdmx_cluster_mr(job->memory[0], rdmx_gaddr_space(at));
}

static void plant(const struct job *job, struct rdmx_gaddr at, const char *text)
{
    struct recorded from = recorded(text);

    assert_ok(rdmx_mr_store(space_of(job, at), rdmx_gaddr_offset(at), from.bytes, from.len));
}

#define assert_holds(job, at, text) check_holds((job), (at), (text), HERE)
static void check_holds(const struct job *job, struct rdmx_gaddr at, const char *text,
                        struct site site)
{
    struct recorded found = recorded(text);

    assert_ok(rdmx_mr_load(space_of(job, at), found.bytes, rdmx_gaddr_offset(at), found.len));
    check_recorded(found.bytes, found.len, text, site);
}

static uint64_t allocate(struct rdmx_worker *worker, unsigned space, uint64_t len, uint64_t align)
{
    struct rdmx_gaddr addr;

    assert_ok(rdmx_worker_alloc(worker, 0, space, len, align, &addr));
    return rdmx_gaddr_offset(addr);
}

static void the_allocator_writes_what_is_recorded(void **state)
{
    struct job job = new_job(1, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);

    (void)state;
    assert_holds(&job, HOST_HEADER, "0010000000000000 00*504");
    assert_holds(&job, CHIP_HEADER, "00*512");
    assert_int_equal(allocate(worker, RDMX_HOST, 0x20000, 8), 0x1000);
    assert_ok(rdmx_worker_free(worker, HOST(0x1000), 0x20000));
    assert_holds(&job, HOST_HEADER, "0010020000000000 00*8 0102000000200000 00*16");
    assert_holds(&job, HOST(0x1000), "00*8 0000020000000000");

    /* On chip nothing is taken ahead or held back. Alignment leaves a word, then a short range. */
    assert_int_equal(allocate(worker, RDMX_ON_CHIP, 24, 8), 0);
    assert_int_equal(allocate(worker, RDMX_ON_CHIP, 24, 32), 32);
    assert_int_equal(allocate(worker, RDMX_ON_CHIP, 8, 128), 128);
    assert_ok(rdmx_worker_free(worker, CHIP(0), 24));
    assert_ok(rdmx_worker_free(worker, CHIP(32), 24));
    assert_holds(&job, CHIP_HEADER,
                 "8800000000000000 00*8  00*8 0800000000200000 0400000000200000 "
                 "00*16 0500000000400000");
    assert_holds(&job, CHIP(0),
                 "00*8 ff*8 00*8  00*8  0100000000000000 ff*8 00*8  00*8 4800000000000000");
}

static void the_allocator_takes_recorded_ranges(void **state)
{
    struct job job = new_job(1, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);

    (void)state;
    plant(&job, HOST_HEADER, "0000100000000000 00*8 0104000000200000");
    plant(&job, HOST(0x2000), "00*8 0000020000000000");
    assert_int_equal(allocate(worker, RDMX_HOST, 0x20000, 8), 0x2000);

    /* The space is full but for a word and the short range after it, which must be merged. */
    plant(&job, CHIP_HEADER, "0010000000000000 00*8  00*8 0500000000200000 0400000000200000");
    plant(&job, CHIP(24), "00*8  00*8 2000000000000000");
    assert_int_equal(allocate(worker, RDMX_ON_CHIP, 40, 8), 24);
    assert_holds(&job, CHIP_HEADER,
                 "0010000000000000 0200000000000000  00*8 0000000000400000 0000000000400000");
}

static void the_allocator_takes_recorded_bundles_of_each_class(void **state)
{
    static const struct {
        unsigned kind;
        uint64_t least, most;
    } classes[] = {{2, 17, 24},    {15, 121, 128},  {16, 129, 136},   {31, 249, 256},
                   {32, 257, 272}, {63, 993, 1024}, {96, 4097, 4352}, {159, 63489, 65536}};
    struct job job = new_job(1, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);

    (void)state;
    plant(&job, HOST_HEADER, "0000100000000000");
    plant(&job, HOST(0x10000), "00*8 0000020000000000 ff*8");
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        plant(&job, BUNDLES(classes[i].kind), "0120000000200000");

        uint64_t one = allocate(worker, RDMX_HOST, classes[i].least, 8);
        uint64_t other = allocate(worker, RDMX_HOST, classes[i].most, 8);

        assert_true(one + other == 0x30000 && (one == 0x10000 || other == 0x10000));
        assert_holds(&job, BUNDLES(classes[i].kind), "0000000000400000");
    }
}

/* A word holds the id of its holder's process: here 2, and for the others the memory node's 1. */
static void lock_words_are_as_recorded(void **state)
{
    struct job job = new_job(1, 1);
    struct caller caller = new_caller(job.compute[0]);
    struct rdmx_locks *narrow = new_locks(job.compute[0], HOST(4096), (struct rdmx_locks_opts){0});
    struct rdmx_locks *wide =
        new_locks(job.compute[0], HOST(4112), (struct rdmx_locks_opts){.word_bits = 64});

    (void)state;
    plant(&job, HOST(4096), "00*12 0100 0000  0100000000000000");
    assert_ok(lock(&caller, narrow, 5, 0));
    assert_ok(lock(&caller, wide, 1, 0));
    assert_holds(&job, HOST(4096), "00*10 0200 0100 0000  0100000000000000 0200000000000000");
    assert_ok(unlock(&caller, narrow, 5));
    assert_ok(unlock(&caller, wide, 1));
    assert_fails(lock(&caller, narrow, 6, 0), -EBUSY);
    assert_fails(lock(&caller, wide, 0, 0), -EBUSY);
    assert_holds(&job, HOST(4096), "00*12 0100 0000  0100000000000000 00*8");
}

/* Readers and writers that have arrived, then those that have left. Each count wraps alone. */
static void a_reader_writer_word_is_as_recorded(void **state)
{
    struct job job = new_job(1, 1);
    struct rdmx_task *task = new_caller(job.compute[0]).task;
    struct rdmx_gaddr word = HOST(4096);

    (void)state;
    plant(&job, word, "ffff 0201 ffff 0201");
    assert_ok(rdmx_rwlock_acquire(task, word, RDMX_SHARED, NULL, PATIENCE_US, RDMX_WAIT));
    assert_holds(&job, word, "0000 0201 ffff 0201");
    assert_ok(rdmx_rwlock_release(task, word, RDMX_SHARED, NULL, 0, RDMX_WAIT));
    assert_ok(rdmx_rwlock_acquire(task, word, RDMX_EXCLUSIVE, NULL, PATIENCE_US, RDMX_WAIT));
    assert_holds(&job, word, "0000 0301 0000 0201");
    assert_ok(rdmx_rwlock_release(task, word, RDMX_EXCLUSIVE, NULL, 0, RDMX_WAIT));
    assert_holds(&job, word, "0000 0301 0000 0301");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(the_allocator_writes_what_is_recorded),
        JOB_TEST(the_allocator_takes_recorded_ranges),
        JOB_TEST(the_allocator_takes_recorded_bundles_of_each_class),
        ONE_WAY(lock_words_are_as_recorded, blocking),
        JOB_TEST(a_reader_writer_word_is_as_recorded),
    };

    return run_job_tests(tests, argc, argv);
}
