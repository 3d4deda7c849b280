/* What compute nodes keep in a memory node's memory: lock words. */
#include "formats/recorded.h"
#include "sync/caller.h"

#define HOST(offset) rdmx_gaddr_make(0, RDMX_HOST, (offset))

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

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ONE_WAY(lock_words_are_as_recorded, blocking),
    };

    return run_job_tests(tests, argc, argv);
}
