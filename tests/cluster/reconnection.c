/* A worker's DC initiators: whom a failure stops, and what becomes of old requests afterwards. */
#include "cluster/job.h"
#include "core/core.h"

#define LANES 8
#define NODES (LANES + 1) /* so that the first and the last share an initiator */

/* Stands in for a request that the network held back: it names the target that @worker has now. */
static struct rdmx_qp *new_straggler(struct rdmx_worker *worker, uint32_t node)
{
    struct rdmx_cq *cq = new_cq(rdmx_worker_ctx(worker), (struct rdmx_cq_opts){0});
    struct rdmx_qp *qp = new_qp(cq, (struct rdmx_qp_opts){.type = RDMX_QP_DC_INITIATOR});

    assert_ok(rdmx_worker_faa(worker, host_at(node, 0), 0, NULL, 0, RDMX_SIGNAL));
    assert_ok(rdmx_worker_submit(worker));
    assert_ok(rdmx_qp_connect(qp, NULL));
    assert_ok(rdmx_qp_set_peer(qp, 0, next_completion(worker).qp->peers[node]));
    return qp;
}

static int arrive_late(struct rdmx_qp *straggler, struct rdmx_cluster *node, uint64_t value)
{
    struct rdmx_remote word = rdmx_mr_remote(rdmx_cluster_mr(node, RDMX_HOST), RDMX_HOST_START);

    return rdmx_qp_write(straggler, word, rdmx_local_inline(&value), 8, 0, RDMX_INLINE | RDMX_WAIT);
}

static void an_old_request_cannot_land_behind_a_new_one(void **state UNUSED)
{
    struct job job = new_job(NODES, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    struct rdmx_worker *bystander = plain_worker(job.compute[0]);
    void *bad = read_only_buffer(job.compute[0]);
    struct rdmx_qp *stragglers[NODES];
    uint64_t newer = 2;

    for (uint32_t node = 0; node < NODES; node += LANES) {
        stragglers[node] = new_straggler(worker, node);
        assert_ok(arrive_late(stragglers[node], job.memory[node], 1));
    }
    assert_fails(rdmx_worker_read(worker, bad, host_at(0, 0), 8, 0, RDMX_WAIT), -EFAULT);
    for (uint32_t node = 0; node < NODES; node += LANES) {
        assert_ok(rdmx_worker_write(worker, host_at(node, 0), &newer, 8, 0, RDMX_WAIT));
        assert_true(arrive_late(stragglers[node], job.memory[node], 1) < 0);
        assert_int_equal(word_in(job.memory[node], host_at(node, 0)), newer);
        assert_ok(rdmx_worker_faa(bystander, host_at(node, 8), 1, NULL, 0, RDMX_WAIT));
    }
}

static void a_failure_stops_only_the_nodes_that_share_its_initiator(void **state UNUSED)
{
    struct job job = new_job(NODES, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);

    assert_ok(rdmx_worker_read(worker, read_only_buffer(job.compute[0]), host_at(0, 0), 8, 0, 0));
    for (uint32_t node = 1; node < NODES; node++)
        assert_ok(rdmx_worker_faa(worker, host_at(node, 0), 1, NULL, node, RDMX_SIGNAL));
    assert_ok(rdmx_worker_submit(worker));
    for (uint32_t i = 0; i < NODES; i++) {
        struct rdmx_completion done = next_completion(worker);

        assert_int_equal(done.peer, done.tag);
        assert_int_equal(done.status, done.tag == 0 ? -EFAULT : done.tag == LANES ? -ECANCELED : 0);
    }
}

static void a_batch_and_a_drain_cover_every_initiator(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(NODES, 1).compute[0]);
    uint64_t *words = rdmx_worker_scratch(worker);
    struct rdmx_gxfer batch[NODES];

    for (uint32_t node = 0; node < NODES; node++) {
        assert_ok(rdmx_worker_faa(worker, host_at(node, 0), node + 1, NULL, 0, 0));
        batch[node] = (struct rdmx_gxfer){&words[node], host_at(node, 0), 8, 0};
    }
    assert_ok(rdmx_worker_drain(worker));
    assert_ok(rdmx_worker_read_many(worker, batch, NODES, 0, RDMX_WAIT));
    for (uint32_t node = 0; node < NODES; node++)
        assert_int_equal(words[node], node + 1);

    uint64_t doorbells = worker_counters(worker).doorbells;

    batch[1] = batch[LANES];
    assert_ok(rdmx_worker_read_many(worker, batch, 2, 0, RDMX_WAIT));
    assert_int_equal(worker_counters(worker).doorbells, doorbells + 1);
}

static void a_closed_worker_leaves_no_target_behind(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct rdmx_worker *worker = plain_worker(job.compute[0]);
    struct rdmx_qp *straggler = new_straggler(worker, 0);

    release(worker);
    wait_while(arrive_late(straggler, job.memory[0], 1) == 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(an_old_request_cannot_land_behind_a_new_one),
        TEST(a_failure_stops_only_the_nodes_that_share_its_initiator),
        TEST(a_batch_and_a_drain_cover_every_initiator),
        TEST(a_closed_worker_leaves_no_target_behind),
    };

    return run_job_tests(tests, argc, argv);
}
