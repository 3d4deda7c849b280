/*
 * On the simulator, a writer is killed after each request in turn of a release that writes a record
 * in two halves, on three copies. In one of the two tests its primary has gone just before.
 */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"
#include "support/control.h"

/* The intent, two marks, two writes and a READ on each backup, and three on the primary. */
#define REQUESTS (2 * 6 + 3)

struct doom {
    struct rig rig;
    unsigned requests;
};

struct writer {
    struct rdmx_cluster *cluster;
    struct rdmx_locks *locks;
    struct caller caller;
};

static void take_lock(void *state, void *arg)
{
    const struct doom *doom = arg;
    struct writer *writer = state;

    peer_join(state, NULL);
    writer->locks = new_locks(writer->cluster, doom->rig.table, (struct rdmx_locks_opts){0});
    writer->caller = caller_for(&doom->rig, plain_worker(writer->cluster), 0);
    assert_ok(lock(&writer->caller, writer->locks, 0, 0));
}

static void die_releasing(void *state, void *arg)
{
    const struct doom *doom = arg;
    const struct writer *writer = state;
    uint64_t *data = writer->caller.data;
    const struct rdmx_gxfer halves[] = {
        {data, doom->rig.record, RECORD_LEN / 2, 0},
        {data, rdmx_gaddr_add(doom->rig.record, RECORD_LEN / 2), RECORD_LEN / 2, 0}};

    fill(data, 2);
    tell_simulator("kill self %u", doom->requests);
    rdmx_locks_release(writer->caller.task, writer->locks, 0, halves, 2, RDMX_WAIT);
    pause();
}

/* Returns whether the record was half written. */
static bool kill_after(unsigned requests, bool kills_primary)
{
    struct doom doom = {new_rig(3, 3), requests};
    struct rig *rig = &doom.rig;
    uint64_t *data = rig->caller.data, copy[DATA_WORDS];

    set_record(rig, 1);

    pid_t pid = peer_arrive(rig->other, &rig->plan, RDMX_COMPUTE, ANY_RANK);

    peer_call(rig->other, take_lock, &doom, sizeof(doom));
    if (kills_primary)
        stop_process(rig->pids[0]); /* so that no epoch of its own follows the writer's death */
    peer_start(rig->other, die_releasing, &doom, sizeof(doom));
    assert_return_code(waitid(P_PID, (id_t)pid, &(siginfo_t){0}, WEXITED | WNOWAIT), errno);
    peer_kill(rig->other);
    if (kills_primary) {
        peer_kill(rig->nodes[0]);
        await_copy(rig, 1, RDMX_PRIMARY);
    }

    int rc = lock(&rig->caller, rig->locks, 0, PATIENCE_US);

    if (rc != RDMX_TASK_RECOVERED) {
        assert_returns(rc, RDMX_TASK_DONE);
        assert_true(is_uniform(data));
    }
    for (uint32_t rank = kills_primary; rank < 3; rank++) {
        record_on(rig, rank, copy);
        assert_memory_equal(copy, data, RECORD_LEN);
    }
    if (requests >= REQUESTS - 1)
        assert_int_equal(data[DATA_WORDS - 1], 2);

    bool is_torn = !is_uniform(data);

    release_all(NULL);
    return is_torn;
}

static void kill_at_every_request(bool kills_primary)
{
    unsigned torn = 0;

    for (unsigned requests = 1; requests <= REQUESTS; requests++)
        torn += kill_after(requests, kills_primary);
    assert_int_not_equal(torn, 0);
}

static void a_dead_writer_leaves_equal_copies(void **state UNUSED)
{
    kill_at_every_request(false);
}

static void so_it_does_when_its_primary_is_lost_too(void **state UNUSED)
{
    kill_at_every_request(true);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_dead_writer_leaves_equal_copies),
        TEST(so_it_does_when_its_primary_is_lost_too),
    };

    return run_job_tests(tests, argc, argv);
}
