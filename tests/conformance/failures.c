/* Failed completions: their status, their outcome, and who is to blame. */
#include "suite.h"

#define SPARE     (PAIR_BYTES - 64)
#define WRONG_KEY 0x00555500 /* flips bits of a key's index and leaves its low byte */

/*
 * Submit @o, unsignalled, between work that succeeds and work that must be flushed. The culprit
 * alone has @status. Leaves the pair connected again.
 */
static void provoke(struct pair *p, const struct operation *o, struct operands x, int status)
{
    uint64_t stamp = rng_next(&p->rng);

    assert_ok(write_word(p, SPARE, stamp, 1, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    expect_done(p->cq, 1, RDMX_OP_WRITE);
    assert_ok(o->queue(p->qp, x, 2, 0));
    assert_ok(read_word(p, SPARE, 3, 0));
    assert_ok(read_word(p, SPARE, 4, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));

    struct rdmx_completion culprit = take_completion(p->cq, HERE);
    if (rdmx_completion_check(&culprit) != status)
        fail_at(HERE, "%s ended with %d, not %d. %s", o->name, culprit.status, status,
                rdmx_last_error());
    check_failed(culprit, 2, status, HERE);
    assert_int_equal(culprit.op, o->op);
    /* The peer's refusal proves that nothing ran. A local fault may show only on the reply. */
    assert_int_equal(culprit.outcome, status == -EFAULT ? RDMX_UNKNOWN : RDMX_NOT_EXECUTED);
    assert_int_equal(culprit.peer, PAIR_PEER);
    assert_ptr_equal(culprit.qp, p->qp);

    struct rdmx_completion flushed = expect_failed(p->cq, 3, -ECANCELED);
    assert_true(flushed.outcome == RDMX_NOT_EXECUTED || status == -EFAULT);
    assert_int_equal(expect_failed(p->cq, 4, -ECANCELED).len, 8);
    assert_int_equal(qp_info(p->qp).state, RDMX_QP_ERR);
    assert_fails(read_word(p, 0, 0, 0), -ENOTCONN);
    assert_fails(rdmx_qp_room(p->qp), -ENOTCONN);
    assert_int_equal(target_word(p, SPARE), stamp);
    pair_reconnect(p);
}

/* The calls of one request that touch the target's memory without its help. */
static bool is_one_sided(const struct pair *p, const struct operation *o)
{
    return o->count == 1 && !(o->traits & TAKES_RECV) && device_has(p, o);
}

static unsigned right_for(const struct operation *o)
{
    return o->traits & ATOMIC  ? RDMX_REMOTE_ATOMIC
           : o->traits & READS ? RDMX_REMOTE_READ
                               : RDMX_REMOTE_WRITE;
}

static struct rdmx_remote remote_of(const struct rdmx_mr *mr, size_t offset)
{
    struct rdmx_remote remote = rdmx_mr_remote(mr, offset);

    remote.peer = PAIR_PEER;
    return remote;
}

static void assert_untouched(struct pair *p, uint8_t *before)
{
    uint64_t stamp = target_word(p, SPARE);

    memcpy(before + SPARE, &stamp, sizeof(stamp));
    assert_target(p, before);
}

static void a_wrong_remote_key_is_eacces(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *before = pair_scramble(p);

    FOR_EACH_OPERATION(o)
    {
        struct operands x = operands_at(p, 0, 64);

        x.remote.key ^= (o - operations) % 2 ? WRONG_KEY : 1;
        if (is_one_sided(p, o))
            provoke(p, o, x, -EACCES);
    }
    assert_untouched(p, before);
    assert_usable(p);
}

static void a_range_outside_the_region_is_eacces(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *before = pair_scramble(p);
    const unsigned ops[] = {RDMX_OP_READ, RDMX_OP_WRITE, RDMX_OP_FAA};
    const uint64_t addrs[] = {p->base.addr + PAIR_BYTES, p->base.addr - 8,
                              p->base.addr + (1ULL << 32), UINT64_MAX - 7};

    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        struct operands x = operands_at(p, 0, 16);

        for (size_t a = 0; a < COUNT_OF(addrs); a++) {
            x.remote.addr = addrs[a];
            provoke(p, operation_of(ops[i]), x, -EACCES);
        }
        x.remote = there(p, PAIR_BYTES - 15);
        if (ops[i] != RDMX_OP_FAA)
            provoke(p, operation_of(ops[i]), x, -EACCES);
    }
    assert_untouched(p, before);
}

static void a_region_grants_only_the_rights_asked_for(void **state)
{
    struct pair *p = pair_of(state);
    const unsigned grants[] = {0, RDMX_REMOTE_READ, RDMX_REMOTE_WRITE, RDMX_REMOTE_ATOMIC};

    for (size_t i = 0; i < COUNT_OF(grants); i++) {
        struct rdmx_mr *mr = new_mr(p->target.ctx, p->shape.memory, 64, grants[i]);
        struct operands x = {here(p, 0), remote_of(mr, 0), 8};
        uint64_t word;

        memset(p->bytes, 0xff, 8);
        FOR_EACH_OPERATION(o)
        {
            if (is_one_sided(p, o) && !(grants[i] & right_for(o)))
                provoke(p, o, x, -EACCES);
        }
        assert_ok(rdmx_mr_load(mr, &word, 0, 8));
        assert_int_equal(word, 0);
        FOR_EACH_OPERATION(o)
        {
            if (is_one_sided(p, o) && (grants[i] & right_for(o)))
                assert_ok(o->queue(p->qp, x, 0, RDMX_WAIT));
        }
    }
}

static void a_right_that_the_qp_denies_is_eproto(void **state)
{
    const unsigned ops[] = {RDMX_OP_READ, RDMX_OP_WRITE, RDMX_OP_FAA};

    for (size_t denied = 0; denied < COUNT_OF(ops); denied++) {
        struct pair *p =
            pair_with(state, (struct rdmx_qp_opts){.deny = right_for(operation_of(ops[denied]))});

        for (size_t i = 1; i < COUNT_OF(ops); i++)
            assert_ok(operation_of(ops[(denied + i) % 3])
                          ->queue(p->qp, operands_at(p, 0, 8), 0, RDMX_WAIT));

        uint8_t *before = pair_scramble(p);
        assert_fails(operation_of(ops[denied])->queue(p->qp, operands_at(p, 0, 8), 0, RDMX_WAIT),
                     -EPROTO);
        assert_target(p, before);
    }
}

static void a_closed_regions_key_stops_working(void **state)
{
    struct pair *p = pair_of(state);
    const unsigned ops[] = {RDMX_OP_READ, RDMX_OP_WRITE, RDMX_OP_FAA};

    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        struct rdmx_mr *mr = new_mr(p->target.ctx, p->shape.memory, 4096, RDMX_REMOTE_ALL);
        struct operands x = {here(p, 0), remote_of(mr, 0), 8};

        assert_ok(operation_of(ops[i])->queue(p->qp, x, 0, RDMX_WAIT));
        release(mr);
        /* Nor does it reach a region that takes the old one's place. */
        if (i > 0)
            new_mr(p->target.ctx, p->shape.memory, 4096, RDMX_REMOTE_ALL);
        provoke(p, operation_of(ops[i]), x, -EACCES);
    }
    assert_usable(p);
}

static void a_key_from_another_context_is_eacces(void **state)
{
    struct pair *p = pair_of(state);

    provoke(p, operation_of(RDMX_OP_WRITE), (struct operands){here(p, 0), remote_of(p->mr, 64), 8},
            -EACCES);
}

static void a_wrong_local_key_is_efault(void **state)
{
    struct pair *p = pair_of(state);

    FOR_EACH_OPERATION(o)
    {
        struct operands x = operands_at(p, 0, BIG);

        x.local.key ^= WRONG_KEY;
        if (is_one_sided(p, o))
            provoke(p, o, x, -EFAULT);
    }
}

static void a_wrong_local_range_or_right_is_efault(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_mr *constant = new_mr(p->ctx, MEMORY_CALLER, BIG, RDMX_READ_ONLY);
    struct rdmx_mr *closed = new_mr(p->ctx, MEMORY_CALLER, BIG, 0);
    /* One packet: rxe may report a write that faults in a later one as merely flushed. */
    struct operands past = {here(p, PAIR_BYTES - 255), there(p, 0), 256};
    struct operands x = {rdmx_mr_local(constant, 0), there(p, 0), BIG};

    provoke(p, operation_of(RDMX_OP_READ), past, -EFAULT);
    provoke(p, operation_of(RDMX_OP_WRITE), past, -EFAULT);
    assert_ok(rdmx_qp_write(p->qp, x.remote, x.local, BIG, 0, RDMX_WAIT));
    target_set_word(p, 0, 7);
    provoke(p, operation_of(RDMX_OP_READ), x, -EFAULT);
    provoke(p, operation_of(RDMX_OP_FAA), x, -EFAULT);
    assert_int_equal(*(uint64_t *)x.local.addr, 0);

    x.local = rdmx_mr_local(closed, 0);
    assert_ok(rdmx_qp_read(p->qp, x.local, x.remote, BIG, 0, RDMX_WAIT));
    release(closed);
    provoke(p, operation_of(RDMX_OP_READ), x, -EFAULT);
}

static void a_failure_inside_a_batch_is_reported_and_stops_the_rest(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_xfer xfers[] = {xfer_at(p, 0, 8), xfer_at(p, 8, 8), xfer_at(p, 16, 5),
                                xfer_at(p, 24, 8), xfer_at(p, 32, 8)};

    memset(p->bytes, 0xff, 64);
    xfers[2].remote.key ^= WRONG_KEY;
    assert_ok(rdmx_qp_write_many(p->qp, xfers, 5, 1, RDMX_SIGNAL));
    assert_ok(rdmx_qp_faa(p->qp, there(p, 40), 1, here(p, 40), 2, 0));
    assert_ok(rdmx_qp_submit(p->qp));
    assert_int_equal(expect_failed(p->cq, 1, -EACCES).outcome, RDMX_UNKNOWN);
    expect_failed(p->cq, 2, -ECANCELED);
    expect_quiet(p->cq);
    for (size_t at = 0; at <= 40; at += 8)
        assert_int_equal(target_word(p, at), at < 16 ? UINT64_MAX : 0);
}

/* The later rounds take the short cuts, which open behind a request that was queued. */
static void a_call_of_several_requests_fails_once(void **state)
{
    struct pair *p = pair_of(state);

    for (unsigned round = 0; round < 4; round++) {
        FOR_EACH_OPERATION(o)
        {
            unsigned flags = round % 2 ? RDMX_SIGNAL : 0;

            if (o->count == 1 || !device_has(p, o))
                continue;
            if (round >= 2)
                assert_ok(read_word(p, 0, 0, 0));
            assert_ok(
                o->queue(p->qp, (struct operands){here(p, 0), there(p, PAIR_BYTES), 8}, 1, flags));
            assert_ok(o->queue(p->qp, operands_at(p, 0, 8), 1, flags));
            assert_ok(rdmx_qp_submit(p->qp));

            struct rdmx_completion done = expect_failed(p->cq, 1, -EACCES);
            assert_int_equal(done.op, o->op);
            assert_int_equal(done.outcome, RDMX_NOT_EXECUTED);
            assert_int_equal(expect_failed(p->cq, 1, -ECANCELED).op, o->op);
            expect_quiet(p->cq);
            pair_reconnect(p);
        }
    }
}

static void a_chain_that_fails_halfway_may_have_taken_effect(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_xfer write = xfer_at(p, 0, 8);
    struct rdmx_faa faa = {there(p, PAIR_BYTES), here(p, 8), 1, 0};

    p->bytes[0] = 7;
    assert_ok(rdmx_qp_write_faa(p->qp, &write, &faa, 1, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    assert_int_equal(expect_failed(p->cq, 1, -EACCES).outcome, RDMX_UNKNOWN);
    assert_int_equal(target_word(p, 0), 7);
    expect_quiet(p->cq);
}

static void a_long_write_that_finds_no_receive_may_have_taken_effect(void **state)
{
    struct shape shape = shape_of(state);

    shape.ctx.rnr_delay_us = 1000;
    shape.ctx.rnr_attempts = 2;

    struct pair *p = pair_open(shape);
    size_t len = qp_info(p->qp).mtu_bytes + 1;

    assert_ok(rdmx_qp_write_imm(p->qp, there(p, 0), here(p, 0), len, 1, 1, 0));
    assert_ok(rdmx_qp_submit(p->qp));
    assert_int_equal(expect_failed(p->cq, 1, -ENOBUFS).outcome, RDMX_UNKNOWN);
}

/* The requester cannot tell a bad key from a region that closed after the first packet. */
static void a_long_transfer_that_is_refused_may_have_taken_effect(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_remote refused = there(p, 0);

    refused.key ^= WRONG_KEY;
    for (size_t i = 0; i < 4; i++) {
        size_t more = i % 2, len = qp_info(p->qp).mtu_bytes + more;

        assert_ok(i < 2 ? rdmx_qp_write(p->qp, refused, here(p, 0), len, 1, 0)
                        : rdmx_qp_read(p->qp, here(p, 0), refused, len, 1, 0));
        assert_ok(rdmx_qp_submit(p->qp));
        assert_int_equal(expect_failed(p->cq, 1, -EACCES).outcome,
                         more ? RDMX_UNKNOWN : RDMX_NOT_EXECUTED);
        pair_reconnect(p);
    }
}

static void an_unnoticed_failure_survives_a_blocking_call_behind_it(void **state)
{
    struct pair *p = pair_of(state);

    assert_ok(write_word(p, PAIR_BYTES, 0, 1, 0));
    assert_ok(rdmx_qp_submit(p->qp));

    /* Which of the two depends on whether the library has seen the failure yet. */
    int result = read_word(p, 0, 2, RDMX_WAIT);
    assert_true(result == -ECANCELED || result == -ENOTCONN);
    expect_failed(p->cq, 1, -EACCES);
    expect_quiet(p->cq);
}

static void a_send_that_finds_no_receive_is_enobufs(void **state)
{
    struct shape shape = shape_of(state);

    shape.ctx.rnr_delay_us = 1000;
    shape.ctx.rnr_attempts = 2;

    struct pair *p = pair_open(shape);
    FOR_EACH_OPERATION(o)
    {
        if (o->traits & TAKES_RECV)
            provoke(p, o, operands_at(p, 0, 8), -ENOBUFS);
    }
}

static void a_message_too_long_for_its_receive_fails_at_both_ends(void **state)
{
    struct pair *p = pair_of(state);

    memset(p->bytes, 0xff, 512);
    target_recv(p, 0, 128, 1);
    target_recv(p, 1024, 512, 2);

    int sent = rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 256, 0, RDMX_WAIT);
    struct rdmx_completion received = target_completion(p);
    assert_int_equal(received.op, RDMX_OP_RECV);
    check_failed(target_completion(p), 2, -ECANCELED, HERE);
    assert_int_equal(target_word(p, 128), 0);

    /* Linux 6.1's rxe reports this exactly as it does a receive with a wrong key. */
    if (strncmp(p->info.device, "rxe", 3) == 0 && sent == -EREMOTEIO && received.status == -EFAULT)
        skip();
    assert_returns(sent, -EPROTO);
    check_failed(received, 1, -EMSGSIZE, HERE);
}

static void a_receive_with_a_wrong_key_fails_at_both_ends(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_local dst = rdmx_mr_local(p->target.mr, 0);

    dst.key ^= WRONG_KEY;
    assert_ok(rdmx_qp_recv(p->target.qp, dst, BIG, 1));
    assert_fails(rdmx_qp_send(p->qp, 0, here(p, 0), 512, 0, RDMX_WAIT), -EREMOTEIO);
    expect_failed(p->target.cq, 1, -EFAULT);
    assert_int_equal(qp_info(p->target.qp).state, RDMX_QP_ERR);
}

static struct pair *open_impatient(void **state)
{
    struct shape shape = shape_of(state);

    shape.ctx.ack_timeout_us = 30000;
    shape.ctx.attempts = 4;

    struct pair *p = pair_open(shape);
    assert_usable(p);
    return p;
}

static void assert_unreachable(struct pair *p)
{
    assert_ok(rdmx_qp_faa(p->qp, there(p, 0), 1, here(p, 0), 1, 0));
    assert_ok(write_word(p, 8, 1, 2, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    assert_int_equal(expect_failed(p->cq, 1, -EHOSTUNREACH).outcome, RDMX_UNKNOWN);
    expect_failed(p->cq, 2, -ECANCELED);
    assert_int_equal(qp_info(p->qp).state, RDMX_QP_ERR);
}

static void a_dead_peer_is_ehostunreach(void **state)
{
    struct pair *p = open_impatient(state);

    peer_kill(p->peer);
    assert_unreachable(p);
}

static void a_closed_qp_no_longer_serves(void **state)
{
    struct pair *p = open_impatient(state);

    release(p->target.qp);
    assert_unreachable(p);
    assert_int_equal(target_word(p, 0) | target_word(p, 8), 0);
}

static void a_stopped_qp_no_longer_serves(void **state)
{
    struct pair *p = open_impatient(state);

    assert_ok(rdmx_qp_stop(p->target.qp));
    assert_unreachable(p);
    assert_int_equal(target_word(p, 0) | target_word(p, 8), 0);
}

static void an_unreliable_qp_hears_nothing_of_remote_faults(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *before = pair_scramble(p);

    assert_ok(write_word(p, PAIR_BYTES - 4, 1, 0, RDMX_WAIT));
    expect_quiet(p->cq);
    assert_int_equal(qp_info(p->qp).state, RDMX_QP_RTS);
    assert_target(p, before);
}

static void one_qps_failure_leaves_the_others_on_its_cq_usable(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_qp *doomed = new_qp(p->cq, rc.qp);

    connect_both(doomed, new_qp(p->target.cq, rc.qp));
    assert_fails(rdmx_qp_read(doomed, here(p, 0), there(p, PAIR_BYTES), 8, 0, RDMX_WAIT), -EACCES);
    assert_usable(p);
}

static const struct CMUnitTest tests[] = {
    ON_EACH_MEMORY(a_wrong_remote_key_is_eacces),
    ON(rc_forked, a_wrong_remote_key_is_eacces),
    ON(dc, a_wrong_remote_key_is_eacces),
    ON_EACH_MEMORY(a_range_outside_the_region_is_eacces),
    ON(dc_caller_forked, a_range_outside_the_region_is_eacces),
    ON_EACH_MEMORY(a_region_grants_only_the_rights_asked_for),
    ON_RELIABLE(a_right_that_the_qp_denies_is_eproto),
    ON_EACH_MEMORY(a_closed_regions_key_stops_working),
    ON(dc, a_closed_regions_key_stops_working),
    ONCE(a_key_from_another_context_is_eacces),
    ON_RELIABLE(a_wrong_local_key_is_efault),
    ON(rc_caller, a_wrong_local_key_is_efault),
    ONCE(a_wrong_local_range_or_right_is_efault),
    ON_RELIABLE(a_failure_inside_a_batch_is_reported_and_stops_the_rest),
    ON(rc_caller_forked, a_failure_inside_a_batch_is_reported_and_stops_the_rest),
    ON_RELIABLE(a_call_of_several_requests_fails_once),
    ON_RELIABLE(a_chain_that_fails_halfway_may_have_taken_effect),
    ON_RELIABLE(a_long_transfer_that_is_refused_may_have_taken_effect),
    ON_RELIABLE(a_long_write_that_finds_no_receive_may_have_taken_effect),
    ONCE(an_unnoticed_failure_survives_a_blocking_call_behind_it),
    ON_RELIABLE(a_send_that_finds_no_receive_is_enobufs),
    ON(rc_srq, a_send_that_finds_no_receive_is_enobufs),
    ONCE(a_message_too_long_for_its_receive_fails_at_both_ends),
    ON(rc_caller_forked, a_message_too_long_for_its_receive_fails_at_both_ends),
    ONCE(a_receive_with_a_wrong_key_fails_at_both_ends),
    ON(rc_forked, a_dead_peer_is_ehostunreach),
    ON(rc_caller_forked, a_dead_peer_is_ehostunreach),
    ON(rc_chip_forked, a_dead_peer_is_ehostunreach),
    ON(dc_forked, a_dead_peer_is_ehostunreach),
    ON_RELIABLE(a_closed_qp_no_longer_serves),
    ONCE(a_stopped_qp_no_longer_serves),
    ON(rc_caller, a_stopped_qp_no_longer_serves),
    ON(uc, an_unreliable_qp_hears_nothing_of_remote_faults),
    ONCE(one_qps_failure_leaves_the_others_on_its_cq_usable),
};

TOPIC(failures, tests);
