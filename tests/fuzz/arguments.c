/* NULL, zero, wrapping lengths and unknown flags on the calls of the headers above rdma.h. */
#include <rdmx/rdmx_msg.h>
#include <rdmx/rdmx_sync.h>
#include <rdmx/rdmx_verbs.h>

#include "cluster/job.h"

#define UNKNOWN_FLAG (1U << 30)

#define refused(call) assert_fails(call, -EINVAL)

/* With whichever of its errors fits, and a sentence. */
#define failed(call) (plant_sentence(), check_failed_somehow((call), #call, HERE))

static void check_failed_somehow(int rc, const char *call, struct site site)
{
    check_failure(rc, rc < 0 ? rc : -EINVAL, call, site);
}

static void null_is_refused_by_a_cluster(void **state UNUSED)
{
    struct rdmx_cluster *node = new_job(1, 1).compute[0];
    struct rdmx_member member;
    struct rdmx_gaddr addr = host_at(0, 0);
    uint64_t word;

    refused(rdmx_cluster_reserve(NULL, RDMX_HOST, 8, 0, &word));
    refused(rdmx_cluster_serve(NULL, 1));
    refused(rdmx_cluster_query(
        NULL, &(struct rdmx_cluster_info){sizeof(struct rdmx_cluster_info), .id = 0}));
    refused(rdmx_cluster_query(node, NULL));
    refused(rdmx_cluster_query(node, &(struct rdmx_cluster_info){0}));
    refused(rdmx_cluster_add_mr(NULL, NULL));
    refused(rdmx_cluster_add_mr(node, NULL));
    refused(rdmx_cluster_member(NULL, 1, &member));
    refused(rdmx_cluster_member(node, 1, NULL));
    refused(rdmx_cluster_node(NULL, RDMX_MEMORY, 0, &member));
    refused(rdmx_cluster_node(node, RDMX_MEMORY, 0, NULL));
    refused(rdmx_cluster_event_fd(NULL));
    refused(rdmx_cluster_poll_event(NULL, &member));
    refused(rdmx_cluster_poll_event(node, NULL));
    refused(rdmx_cluster_revoke(NULL, 1, 1));
    refused(rdmx_cluster_publish(NULL, "root", addr));
    refused(rdmx_cluster_publish(node, NULL, addr));
    refused(rdmx_cluster_lookup(NULL, "root", 1, &addr));
    refused(rdmx_cluster_lookup(node, NULL, 1, &addr));
    refused(rdmx_cluster_lookup(node, "root", 1, NULL));
    refused(rdmx_cluster_barrier(NULL, 1));
    refused(rdmx_cluster_sum(NULL, &word, 1, 1));
    refused(rdmx_cluster_allgather(NULL, &word, &word, 8, 1));
    refused(rdmx_cluster_allgather(node, &word, NULL, 8, 1));
    refused(rdmx_cluster_allgather(node, NULL, &word, 8, 1));
    refused(rdmx_worker_open(NULL, NULL, &(struct rdmx_worker *){NULL}));
    refused(rdmx_worker_open(node, NULL, NULL));
    assert_null(rdmx_cluster_mr(NULL, RDMX_HOST));
    assert_ok(rdmx_cluster_barrier(node, RDMX_JOB_TIMEOUT));
}

static void a_cluster_refuses_values_out_of_range(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct rdmx_cluster *node = job.compute[0], *fresh = new_node(&job.plan, RDMX_MEMORY, 0);
    struct rdmx_cluster_opts opts = node_opts(&job.plan, RDMX_MEMORY, 0);
    struct rdmx_member member;
    uint64_t word;

    refused(rdmx_cluster_reserve(fresh, RDMX_HOST, 8, 0, NULL));
    refused(rdmx_cluster_reserve(fresh, 2, 8, 0, &word));
    refused(rdmx_cluster_reserve(fresh, RDMX_HOST, 0, 0, &word));
    refused(rdmx_cluster_reserve(fresh, RDMX_HOST, 8, 24, &word));
    failed(rdmx_cluster_reserve(fresh, RDMX_HOST, UINT64_MAX, 0, &word));
    failed(rdmx_cluster_reserve(fresh, RDMX_HOST, 8, UINT64_C(1) << 63, &word));
    assert_null(rdmx_cluster_mr(fresh, UINT32_MAX));
    assert_fails(rdmx_cluster_member(node, 0, &member), -ESRCH);
    assert_fails(rdmx_cluster_member(node, UINT32_MAX, &member), -ESRCH);
    assert_fails(rdmx_cluster_node(node, RDMX_MEMORY, UINT32_MAX, &member), -ESRCH);
    assert_fails(rdmx_cluster_revoke(node, 65536 + 2, RDMX_JOB_TIMEOUT), -ESRCH);
    refused(rdmx_cluster_node(node, UNKNOWN_FLAG, 0, &member));
    refused(rdmx_cluster_publish(node, "", host_at(0, 0)));
    failed(rdmx_cluster_sum(node, &word, SIZE_MAX / 8 + 2, RDMX_JOB_TIMEOUT));
    failed(rdmx_cluster_allgather(node, &word, &word, SIZE_MAX, RDMX_JOB_TIMEOUT));
    failed(rdmx_cluster_allgather(node, &word, &word, (UINT64_C(1) << 32) + 8, RDMX_JOB_TIMEOUT));

    opts.flags |= UNKNOWN_FLAG;
    refused(rdmx_cluster_open(&opts, &fresh));
    opts.flags = 0;
    opts.on_chip_bytes = UINT64_MAX;
    failed(rdmx_cluster_open(&opts, &fresh));
    assert_ok(rdmx_cluster_barrier(node, RDMX_JOB_TIMEOUT));
}

static void a_workers_options_are_checked(void **state UNUSED)
{
    static const struct rdmx_worker_opts bad[] = {
        {.scratch_bytes = UINT64_MAX}, {.chunk_bytes = UINT64_MAX}, {.depth = UINT32_MAX},
        {.max_sge = UINT32_MAX},       {.max_inline = UINT32_MAX},  {.reserved = 1},
    };
    struct rdmx_cluster *node = new_job(1, 1).compute[0];
    struct rdmx_worker *worker;

    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        struct rdmx_worker_opts opts = bad[i];

        opts.size = sizeof(opts);
        failed(rdmx_worker_open(node, &opts, &worker));
    }
}

/* Each operation of @worker, with sound arguments but perhaps for those given. */
static void expect_all_refused(struct rdmx_worker *worker, void *buffer, struct rdmx_gaddr at,
                               unsigned flags, int error)
{
    struct rdmx_gcas cas = {.word = at, .old = buffer};
    struct rdmx_gfaa faa = {.word = at, .old = buffer};
    struct rdmx_gxfer xfer = {buffer, at, 8, 0};
    struct iovec piece = {buffer, 8};

    assert_fails(rdmx_worker_read(worker, buffer, at, 8, 0, flags), error);
    assert_fails(rdmx_worker_write(worker, at, buffer, 8, 0, flags), error);
    assert_fails(rdmx_worker_cas(worker, at, 0, 1, buffer, 0, flags), error);
    assert_fails(rdmx_worker_faa(worker, at, 1, buffer, 0, flags), error);
    assert_fails(rdmx_worker_masked_cas(worker, &cas, 0, flags), error);
    assert_fails(rdmx_worker_masked_faa(worker, &faa, 0, flags), error);
    assert_fails(rdmx_worker_wide_cas(worker, &(struct rdmx_wide_gcas){.word = at}, 0, flags),
                 error);
    assert_fails(rdmx_worker_wide_faa(worker, &(struct rdmx_wide_gfaa){.word = at}, 0, flags),
                 error);
    assert_fails(rdmx_worker_readv(worker, &piece, 1, at, 0, flags), error);
    assert_fails(rdmx_worker_writev(worker, at, &piece, 1, 0, flags), error);
    assert_fails(rdmx_worker_cas_read(worker, &cas, &xfer, 0, flags), error);
    assert_fails(rdmx_worker_write_cas(worker, &xfer, &cas, 0, flags), error);
    assert_fails(rdmx_worker_write_faa(worker, &xfer, &faa, 0, flags), error);
    assert_fails(rdmx_worker_read_many(worker, &xfer, 1, 0, flags), error);
    assert_fails(rdmx_worker_write_many(worker, &xfer, 1, 0, flags), error);
}

static void expect_unused(struct rdmx_worker *worker)
{
    assert_ok(rdmx_worker_drain(worker));
    assert_int_equal(worker_counters(worker).operations, 0);
    assert_ok(rdmx_worker_faa(worker, host_at(0, 0), 1, NULL, 0, RDMX_WAIT));
}

static void every_operation_checks_its_worker_flags_and_address(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(1, 1).compute[0]);
    void *buffer = rdmx_worker_scratch(worker);

    expect_all_refused(NULL, buffer, host_at(0, 0), 0, -EINVAL);
    for (unsigned wait = 0; wait <= RDMX_WAIT; wait += RDMX_WAIT) {
        expect_all_refused(worker, buffer, host_at(0, 0), wait | UNKNOWN_FLAG, -EINVAL);
        expect_all_refused(worker, buffer, host_at(0, 0), wait | 1 << 6, -EINVAL);
        expect_all_refused(worker, buffer, (struct rdmx_gaddr){0}, wait, -ERANGE);
        expect_all_refused(worker, buffer, (struct rdmx_gaddr){UINT64_MAX - 15}, wait, -ERANGE);
    }
    expect_unused(worker);
}

static void null_is_refused_by_a_worker(void **state UNUSED)
{
    struct rdmx_worker *worker = plain_worker(new_job(1, 1).compute[0]);
    struct rdmx_gaddr at = host_at(0, 0);
    struct rdmx_gxfer xfer = {rdmx_worker_scratch(worker), at, 8, 0};
    struct rdmx_gcas cas = {.word = at};
    struct rdmx_completion done;

    for (unsigned flags = 0; flags <= RDMX_WAIT; flags += RDMX_WAIT) {
        failed(rdmx_worker_read(worker, NULL, at, 8, 0, flags));
        failed(rdmx_worker_write(worker, at, NULL, 8, 0, flags));
        failed(rdmx_worker_write(worker, at, NULL, 8, 0, flags | RDMX_INLINE));
        failed(rdmx_worker_writev(worker, at, &(struct iovec){NULL, 8}, 1, 0, flags | RDMX_INLINE));
        failed(rdmx_worker_read_many(worker, &(struct rdmx_gxfer){NULL, at, 8, 0}, 1, 0, flags));
    }
    refused(rdmx_worker_masked_cas(worker, NULL, 0, 0));
    refused(rdmx_worker_masked_faa(worker, NULL, 0, 0));
    refused(rdmx_worker_wide_cas(worker, NULL, 0, 0));
    refused(rdmx_worker_wide_faa(worker, NULL, 0, 0));
    refused(rdmx_worker_readv(worker, NULL, 1, at, 0, 0));
    refused(rdmx_worker_writev(worker, at, NULL, 1, 0, 0));
    refused(rdmx_worker_cas_read(worker, NULL, &xfer, 0, 0));
    refused(rdmx_worker_cas_read(worker, &cas, NULL, 0, 0));
    refused(rdmx_worker_write_cas(worker, NULL, &cas, 0, 0));
    refused(rdmx_worker_write_cas(worker, &xfer, NULL, 0, 0));
    refused(rdmx_worker_write_faa(worker, NULL, &(struct rdmx_gfaa){.word = at}, 0, 0));
    refused(rdmx_worker_write_faa(worker, &xfer, NULL, 0, 0));
    refused(rdmx_worker_read_many(worker, NULL, 1, 0, 0));
    refused(rdmx_worker_write_many(worker, NULL, 1, 0, 0));
    refused(rdmx_worker_alloc(NULL, 0, RDMX_HOST, 8, 0, &at));
    refused(rdmx_worker_alloc(worker, 0, RDMX_HOST, 8, 0, NULL));
    refused(rdmx_worker_free(NULL, at, 8));
    refused(rdmx_worker_retire(NULL, at, 8));
    refused(rdmx_worker_enter(NULL));
    refused(rdmx_worker_leave(NULL, 0));
    refused(rdmx_worker_room(NULL, 0));
    refused(rdmx_worker_poll(worker, 1, NULL));
    refused(rdmx_worker_wait(NULL, 1, 1, &done));
    refused(rdmx_worker_wait(worker, 1, 1, NULL));
    refused(rdmx_worker_counters(NULL, &(struct rdmx_counters){.size = 16}));
    refused(rdmx_worker_counters(worker, NULL));
    rdmx_worker_discard(NULL);
    assert_null(rdmx_worker_cluster(NULL));
    assert_null(rdmx_worker_ctx(NULL));
    assert_null(rdmx_worker_scratch(NULL));
    expect_unused(worker);
}

static void a_worker_refuses_lengths_and_counts_that_would_wrap(void **state UNUSED)
{
    static const size_t lens[] = {SIZE_MAX, SIZE_MAX - 7, (UINT64_C(1) << 32) + 8};
    struct rdmx_worker *worker = plain_worker(new_job(1, 1).compute[0]);
    void *buffer = rdmx_worker_scratch(worker);
    struct rdmx_gaddr at = host_at(0, 0);

    for (size_t i = 0; i < 2 * COUNT_OF(lens); i++) {
        size_t len = lens[i / 2];
        unsigned flags = i % 2 ? RDMX_WAIT : 0;
        struct iovec pieces[] = {{buffer, 16}, {buffer, len}};
        struct rdmx_gxfer xfer = {buffer, at, len, 0};

        failed(rdmx_worker_read(worker, buffer, at, len, 0, flags));
        failed(rdmx_worker_write(worker, at, buffer, len, 0, flags | RDMX_INLINE));
        failed(rdmx_worker_readv(worker, pieces, 2, at, 0, flags));
        failed(rdmx_worker_writev(worker, at, pieces, 2, 0, flags | RDMX_INLINE));
        failed(rdmx_worker_readv(worker, pieces, len, at, 0, flags));
        failed(rdmx_worker_cas_read(worker, &(struct rdmx_gcas){.word = at}, &xfer, 0, flags));
        failed(rdmx_worker_write_many(worker, &xfer, 1, 0, flags));
        failed(rdmx_worker_read_many(worker, &xfer, len, 0, flags));
        failed(rdmx_worker_free(worker, at, len));
        failed(rdmx_worker_retire(worker, at, len));
    }
    failed(rdmx_worker_free(worker, at, 0));
    failed(rdmx_worker_room(worker, UINT32_MAX));
    refused(rdmx_worker_leave(worker, 0));
    refused(rdmx_worker_leave(worker, -1));
    refused(rdmx_worker_leave(worker, INT32_MAX));
    refused(rdmx_worker_poll(worker, -1, &(struct rdmx_completion){0}));
    refused(rdmx_worker_wait(worker, -1, 1, &(struct rdmx_completion){0}));
    expect_unused(worker);
    failed(rdmx_worker_alloc(worker, 0, RDMX_HOST, UINT64_MAX, 0, &at));
    failed(rdmx_worker_alloc(worker, RDMX_ANY_NODE, RDMX_HOST, 8, UINT64_C(1) << 63, &at));
}

static void tasks_and_blocks_refuse_bad_arguments(void **state UNUSED)
{
    struct rdmx_cluster *node = new_job(1, 1).compute[0];
    struct rdmx_worker *worker = plain_worker(node);
    char *scratch = rdmx_worker_scratch(worker), *block = scratch + 64;
    struct rdmx_gaddr at = host_at(0, 0);
    struct rdmx_gxfer read = {block, at, 64, 0}, huge = {block, at, SIZE_MAX - 63, 0};
    struct rdmx_locks *locks;
    struct rdmx_task *task;

    refused(rdmx_task_open(worker, scratch, 0, NULL));
    assert_ok(rdmx_task_open(worker, scratch, 0, &task));
    own(task, close_task);
    failed(rdmx_locks_open(node, at, UINT32_MAX, NULL, &locks));
    refused(rdmx_locks_release(task, NULL, 0, NULL, 0, 0));
    refused(rdmx_rwlock_release(NULL, at, RDMX_SHARED, NULL, 0, 0));
    refused(rdmx_rwlock_release(task, at, RDMX_SHARED, NULL, 1, 0));
    refused(rdmx_rwlock_release(task, at, RDMX_SHARED, NULL, 0, UNKNOWN_FLAG));
    failed(rdmx_rwlock_release(task, at, RDMX_SHARED, &read, SIZE_MAX, RDMX_WAIT));
    failed(rdmx_rwlock_acquire(task, at, RDMX_SHARED, &huge, 1, RDMX_WAIT));
    refused(rdmx_checksum_read(NULL, &read, 0, 0, 0));
    refused(rdmx_checksum_read(task, NULL, 0, 0, 0));
    refused(rdmx_checksum_read(task, &read, 0, 0, UNKNOWN_FLAG));
    failed(rdmx_checksum_read(task, &huge, 0, 0, RDMX_WAIT));
    refused(rdmx_checksum_seal(NULL, 64, 0));
    refused(rdmx_checksum_seal(block, 0, 0));
    refused(rdmx_checksum_seal(block, SIZE_MAX, 0));
    refused(rdmx_checksum_check(block, SIZE_MAX, 0));
    refused(rdmx_lines_pack(NULL, block, 8, 1));
    refused(rdmx_lines_pack(block, NULL, 8, 1));
    refused(rdmx_lines_pack(block, block, SIZE_MAX, 1));
    refused(rdmx_lines_unpack(NULL, block, 8, NULL));
    refused(rdmx_lines_unpack(block, block, SIZE_MAX, NULL));
    rdmx_task_close(NULL);
    expect_unused(worker);
}

static void an_endpoint_refuses_bad_arguments(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct rdmx_msg_completion done = {0};
    struct rdmx_msg_caller caller = {0};
    struct rdmx_msg_addr addr;
    struct rdmx_msg *msg;
    uint32_t rank = 0;

    refused(rdmx_msg_open(NULL, 0, 1, NULL, &msg));
    refused(rdmx_msg_open(ctx, 0, 1, NULL, NULL));
    refused(rdmx_msg_open(ctx, 0, 0, NULL, &msg));
    assert_ok(rdmx_msg_open(ctx, 0, 1, NULL, &msg));
    own(msg, close_msg);
    refused(rdmx_msg_pack(NULL, &addr));
    refused(rdmx_msg_pack(msg, NULL));
    refused(rdmx_msg_add_peers(NULL, &addr, 1));
    refused(rdmx_msg_add_peers(msg, NULL, 1));
    refused(rdmx_msg_connect(NULL, &rank, 1, 1));
    refused(rdmx_msg_connect(msg, NULL, 1, 1));
    failed(rdmx_msg_connect(msg, &(uint32_t){UINT32_MAX}, 1, 1));
    refused(rdmx_msg_drop_peer(NULL, 0));
    failed(rdmx_msg_drop_peer(msg, UINT32_MAX));
    refused(rdmx_msg_query(NULL, &(struct rdmx_msg_info){.size = 16}));
    refused(rdmx_msg_query(msg, NULL));
    refused(rdmx_msg_send(msg, 0, &rank, 4, NULL, 0, UNKNOWN_FLAG));
    assert_fails(rdmx_msg_send(msg, 0, &rank, (UINT64_C(1) << 32) + 4, NULL, 0, 0), -EMSGSIZE);
    refused(rdmx_msg_recv(NULL, 0, &rank, 4, NULL, 0, 0));
    refused(rdmx_msg_recv(msg, 0, NULL, 4, NULL, 0, 0));
    refused(rdmx_msg_recv(msg, 0, &rank, 4, NULL, 0, UNKNOWN_FLAG));
    refused(rdmx_msg_call(NULL, &(struct rdmx_call){0}, 0, 0));
    refused(rdmx_msg_call(msg, NULL, 0, 0));
    refused(rdmx_msg_call(msg, &(struct rdmx_call){0}, 0, UNKNOWN_FLAG));
    refused(rdmx_msg_call(msg, &(struct rdmx_call){.args_len = 8}, 0, 0));
    refused(rdmx_msg_call(msg, &(struct rdmx_call){.reply_len = 8}, 0, 0));
    refused(rdmx_msg_call(msg, &(struct rdmx_call){.handler = UINT32_MAX}, 0, 0));
    refused(rdmx_msg_set_handler(NULL, 0, NULL, NULL));
    refused(rdmx_msg_set_handler(msg, RDMX_MSG_MAX_HANDLERS, NULL, NULL));
    refused(rdmx_msg_reply(NULL, &caller, NULL, 0));
    refused(rdmx_msg_reply(msg, NULL, NULL, 0));
    refused(rdmx_msg_reply(msg, &caller, NULL, 8));
    failed(rdmx_msg_reply(msg, &(struct rdmx_msg_caller){.rank = UINT32_MAX}, NULL, 0));
    refused(rdmx_msg_completion_check(NULL, &done));
    refused(rdmx_msg_completion_check(msg, NULL));
    failed(rdmx_msg_completion_check(msg, &(struct rdmx_msg_completion){0, 0, 99, -EPROTO, 99, 0}));
    refused(rdmx_msg_poll(NULL, 1, &done));
    refused(rdmx_msg_poll(msg, 1, NULL));
    refused(rdmx_msg_wait(NULL, 1, 1, &done));
    refused(rdmx_msg_wait(msg, 1, 1, NULL));
    refused(rdmx_msg_drain(NULL, 1));
    refused(rdmx_msg_fd(NULL));
    refused(rdmx_msg_fd(msg));
    refused(rdmx_msg_arm(NULL));
    rdmx_msg_close(NULL);
    assert_returns(rdmx_msg_poll(msg, 1, &done), 0);
}

static void null_is_refused_by_the_bridge_to_verbs(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct rdmx_cq *cq = new_cq(ctx, (struct rdmx_cq_opts){0});
    struct rdmx_qp *qp = new_qp(cq, (struct rdmx_qp_opts){0});
    struct rdmx_verbs_addr peer = {.size = sizeof(peer)};
    struct rdmx_qp_addr addr = qp_addr(qp);
    void *out = new_memory(4096);

    refused(rdmx_ctx_adopt(NULL, NULL, out));
    refused(rdmx_mr_adopt(NULL, NULL, 0, out));
    refused(rdmx_mr_adopt(ctx, NULL, 0, out));
    refused(rdmx_cq_adopt(NULL, NULL, out));
    refused(rdmx_cq_adopt(ctx, NULL, out));
    refused(rdmx_qp_adopt(NULL, NULL, NULL, out));
    refused(rdmx_ctx_to_verbs(NULL, out));
    refused(rdmx_ctx_to_verbs(ctx, NULL));
    refused(rdmx_mr_to_verbs(NULL, out));
    refused(rdmx_mr_to_verbs(new_mr(ctx, MEMORY_LIBRARY, 8, 0), NULL));
    refused(rdmx_cq_to_verbs(NULL, out));
    refused(rdmx_cq_to_verbs(cq, NULL));
    refused(rdmx_srq_to_verbs(NULL, out));
    refused(rdmx_qp_to_verbs(NULL, out));
    refused(rdmx_qp_to_verbs(qp, NULL));
    refused(rdmx_qp_peek_verbs(NULL, out));
    refused(rdmx_qp_peek_verbs(qp, NULL));
    refused(rdmx_qp_follow_verbs(NULL, 0));
    refused(rdmx_qp_follow_verbs(qp, ~0U));
    refused(rdmx_srq_open_verbs(NULL, NULL, out));
    refused(rdmx_srq_open_verbs(ctx, NULL, NULL));
    refused(rdmx_completion_to_verbs(NULL, out));
    refused(rdmx_completion_to_verbs(&(struct rdmx_completion){0}, NULL));
    refused(rdmx_qp_addr_from_verbs(NULL, &peer, &addr));
    refused(rdmx_qp_addr_from_verbs(ctx, NULL, &addr));
    refused(rdmx_qp_addr_from_verbs(ctx, &peer, NULL));
    refused(rdmx_qp_addr_to_verbs(NULL, &peer));
    refused(rdmx_qp_addr_to_verbs(&addr, NULL));
    refused(rdmx_route_to_verbs(NULL, &peer, out));
    refused(rdmx_route_to_verbs(ctx, NULL, out));
    refused(rdmx_route_to_verbs(ctx, &peer, NULL));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(null_is_refused_by_a_cluster),
        TEST(a_cluster_refuses_values_out_of_range),
        TEST(a_workers_options_are_checked),
        TEST(every_operation_checks_its_worker_flags_and_address),
        TEST(null_is_refused_by_a_worker),
        TEST(a_worker_refuses_lengths_and_counts_that_would_wrap),
        TEST(tasks_and_blocks_refuse_bad_arguments),
        TEST(an_endpoint_refuses_bad_arguments),
        TEST(null_is_refused_by_the_bridge_to_verbs),
    };

    return run_job_tests(tests, argc, argv);
}
