#include "network/scenes.h"

#include <stdio.h>
#include <string.h>

#include "support/own.h"

/* For half of them, the old connection's sequence numbers are ahead of the new one's. */
#define QPS 16

#define FIRST_DELAY_MS 1000
#define LAST_DELAY_MS  32000
#define REPEAT_US      2000000 /* seven attempts then outlast the slowest tc */

struct addresses {
    struct rdmx_qp_addr qps[QPS];
    struct rdmx_qp_addr deaf; /* of a QP that is never connected */
    struct rdmx_mr_addr region;
};

struct end {
    struct rdmx_mr *mr;
    struct rdmx_cq *cq;
    struct rdmx_qp *qps[QPS];
    struct addresses theirs;
};

static void connect_ends(struct end *end, uint32_t ack_timeout_us)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){.ack_timeout_us = ack_timeout_us});
    struct rdmx_qp_opts opts = {.depth = 2, .timeout_us = LINK_PATIENCE_US};

    end->mr = new_mr(ctx, MEMORY_LIBRARY, 16, RDMX_REMOTE_ALL);
    end->cq = new_cq(ctx, (struct rdmx_cq_opts){0});
    end->theirs.deaf = qp_addr(new_qp(end->cq, opts));
    assert_ok(rdmx_mr_pack(end->mr, &end->theirs.region));
    for (size_t i = 0; i < QPS; i++) {
        end->qps[i] = new_qp(end->cq, opts);
        end->theirs.qps[i] = qp_addr(end->qps[i]);
    }
    trade(&end->theirs, sizeof(end->theirs));
    for (size_t i = 0; i < QPS; i++)
        assert_ok(rdmx_qp_connect(end->qps[i], &end->theirs.qps[i]));
    meet();
}

static void write_on_all(const struct end *end)
{
    struct rdmx_remote target;

    assert_ok(rdmx_mr_unpack(&end->theirs.region, &target, NULL));
    for (size_t i = 0; i < QPS; i++) {
        assert_ok(rdmx_qp_write(end->qps[i], target, rdmx_mr_local(end->mr, 0), 8, i, RDMX_SIGNAL));
        assert_ok(rdmx_qp_submit(end->qps[i]));
    }
}

/* Returns how many of the writes had succeeded. */
static int reset_all(const struct end *end)
{
    int succeeded = 0;

    for (size_t i = 0; i < QPS; i++)
        assert_ok(rdmx_qp_reset(end->qps[i]));
    for (size_t i = 0; i < QPS; i++)
        succeeded += take_completion(end->cq, HERE).status == 0;
    return succeeded;
}

/* This and the next return whether the acknowledgements were held for long enough. */
static bool write_twice(const struct end *end)
{
    bool held = false;

    meet();
    write_on_all(end);
    meet();
    reset_all(end);
    for (size_t i = 0; i < QPS; i++)
        assert_ok(rdmx_qp_connect(end->qps[i], &end->theirs.deaf));
    write_on_all(end);
    meet();
    trade(&held, sizeof(held));

    int succeeded = reset_all(end);

    require(succeeded == 0, "%d of %d writes that reached nobody succeeded", succeeded, QPS);
    return held;
}

static bool hold_acknowledgements(unsigned delay_ms)
{
    uint64_t received = rxe_counter("rcvd_pkts");
    char delay[32];

    snprintf(delay, sizeof(delay), "delay %ums", delay_ms);
    link_shape(delay);
    meet();
    await(rxe_counter("rcvd_pkts") >= received + QPS, "the writes did not arrive");
    meet();
    meet();

    bool held = link_statistic("qlen") >= QPS;

    link_shape("");
    await(link_statistic("qlen") == 0, "the acknowledgements did not leave");
    trade(&(bool){held}, sizeof(held));
    return held;
}

void late_acknowledgements_complete_nothing(void)
{
    bool held = false;

    for (unsigned delay_ms = FIRST_DELAY_MS; !held; delay_ms *= 2) {
        struct end end;

        require(delay_ms <= LAST_DELAY_MS, "the guests are too slow to overtake a packet");
        connect_ends(&end, LINK_PATIENCE_US);
        held = this_guest() == COMPUTE_GUEST ? write_twice(&end) : hold_acknowledgements(delay_ms);
        release_all(NULL);
    }
}

static void write_and_add(const struct end *end)
{
    struct rdmx_local source = rdmx_mr_local(end->mr, 0), old = rdmx_mr_local(end->mr, 8);
    const uint64_t value = 42;
    struct rdmx_completion done;
    struct rdmx_remote target;

    memcpy(source.addr, &value, sizeof(value));
    assert_ok(rdmx_mr_unpack(&end->theirs.region, &target, NULL));
    assert_ok(rdmx_qp_write(end->qps[0], target, source, 8, 0, RDMX_LINK));
    assert_ok(rdmx_qp_faa(end->qps[0], target, 1, old, 0, RDMX_SIGNAL));
    meet();
    assert_ok(rdmx_qp_submit(end->qps[0]));
    done = take_completion(end->cq, HERE);
    assert_ok(rdmx_completion_check(&done));
    assert_memory_equal(old.addr, &value, sizeof(value));
}

static void drop_first_answers(void)
{
    link_shape("loss 100%");

    uint64_t drops = link_statistic("drops"), received = rxe_counter("rcvd_pkts");

    meet();
    await(rxe_counter("rcvd_pkts") > received && link_statistic("drops") > drops,
          "the write did not arrive");
    link_shape("");
}

void atomic_behind_a_repeated_write_gets_its_result(void)
{
    struct end end;

    connect_ends(&end, REPEAT_US);
    if (this_guest() == COMPUTE_GUEST)
        write_and_add(&end);
    else
        drop_first_answers();
    meet();
    release_all(NULL);
}

static void hold_through_outage(struct load *node, struct rdmx_task *task)
{
    uint64_t spoilt = UINT64_MAX;
    struct rdmx_gxfer write = {&spoilt, remote(model.guarded), sizeof(spoilt), 0};

    /* A busy host can stall the other guest for longer than a QP waits. */
    await(!network_failed(node,
                          rdmx_locks_acquire(task, node->locks, 0, NULL, PATIENCE_US, RDMX_WAIT)),
          "the lock cannot be had");
    link_set_up(false);
    meet();
    meet();
    link_set_up(true);

    int rc = rdmx_locks_release(task, node->locks, 0, &write, 1, RDMX_WAIT);

    assert_true(rc == -EKEYREVOKED || network_failed(node, rc));
    await(rdmx_worker_room(node->worker, 0) == -EKEYREVOKED, "the holder was never told");
}

static void take_over(struct load *node, struct rdmx_task *task)
{
    uint64_t holder;

    meet();
    /* On Linux 6.12 even this connection has ended with its link. */
    fetch(node, &holder, &model.lock, sizeof(holder));
    assert_returns(rdmx_locks_acquire(task, node->locks, 0, NULL, PATIENCE_US, RDMX_WAIT),
                   RDMX_TASK_RECOVERED);
    assert_ok(rdmx_locks_release(task, node->locks, 0, NULL, 0, RDMX_WAIT));
    meet();
}

/* The audit that follows would find the holder's write. */
void holder_that_is_cut_off_loses_its_lock(struct load *node)
{
    struct rdmx_task *task;

    assert_ok(rdmx_task_open(node->worker, rdmx_worker_scratch(node->worker), 0, &task));
    (this_guest() == COMPUTE_GUEST ? hold_through_outage : take_over)(node, task);
    rdmx_task_close(task);
}
