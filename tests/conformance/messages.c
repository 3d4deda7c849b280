/* Sends, receives and immediates, on every kind of QP. */
#include "suite.h"

#define IMM 0x01020384

static size_t header_of(const struct pair *p)
{
    return p->shape.type == RDMX_QP_UD ? RDMX_UD_HEADER_BYTES : 0;
}

/* Apply to @model a message from the initiator's start. What a UD header holds is not specified. */
static void check_arrival(struct pair *p, uint8_t *model, size_t at, size_t len)
{
    uint8_t *actual = target_copy(p);

    memcpy(model + at, actual + at, header_of(p));
    memcpy(model + at + header_of(p), p->bytes, len);
    release(actual);
    assert_target(p, model);
}

static void sends_arrive_whole_with_their_immediates(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *model = pair_scramble(p);
    const size_t sizes[] = {0, 1, 32, 33, 64, 65, 221, header_of(p) ? p->info.mtu_bytes : 9000};

    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        size_t len = sizes[i / 2], at = rng_below(&p->rng, 4096);
        bool imm = i % 2;

        target_recv(p, at, header_of(p) + len + (imm ? 100 : 0), ~i);
        if (imm)
            assert_ok(rdmx_qp_send_imm(p->qp, PAIR_PEER, here(p, 0), len, IMM, i, RDMX_SIGNAL));
        else
            assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), len, i, RDMX_SIGNAL));
        assert_ok(rdmx_qp_submit(p->qp));

        struct rdmx_completion sent = expect_done(p->cq, i, imm ? RDMX_OP_SEND_IMM : RDMX_OP_SEND);
        struct rdmx_completion got = expect_received(p, ~i, RDMX_OP_RECV);
        assert_int_equal(sent.len, len);
        assert_int_equal(sent.peer, PAIR_PEER);
        assert_int_equal(got.len, header_of(p) + len);
        assert_int_equal(got.peer, over_xrc ? 0 : PAIR_PEER);
        assert_int_equal(got.flags, imm ? RDMX_HAS_IMM : 0);
        if (imm)
            assert_int_equal(got.imm, IMM);
        if (header_of(p))
            assert_int_equal(got.sender, qp_info(p->qp).number);
        check_arrival(p, model, at, len);
    }
}

static void receives_are_taken_in_order_across_the_ring(void **state)
{
    struct pair *p = pair_with(state, (struct rdmx_qp_opts){.recv_depth = 12});
    uint64_t next = 0;

    for (size_t round = 0; round < 16; round++) {
        size_t count = round % 2 ? 12 : 1 + rng_below(&p->rng, 12);

        for (uint64_t i = 0; i < count; i++) {
            uint64_t value = next + i;

            target_recv(p, 64 * i, 64, value);
            assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, rdmx_local_inline(&value), 8, 0,
                                   RDMX_INLINE | (i == count - 1 ? RDMX_SIGNAL : 0)));
        }
        assert_ok(rdmx_qp_submit(p->qp));
        expect_done(p->cq, 0, RDMX_OP_SEND);
        for (size_t i = 0; i < count; i++, next++) {
            expect_received(p, next, RDMX_OP_RECV);
            assert_int_equal(target_word(p, 64 * i + header_of(p)), next);
        }
    }
}

static void a_write_with_immediate_takes_a_receive_and_spares_its_buffer(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *model = pair_scramble(p);
    const uint32_t sizes[] = {0, 8, 5000}, imms[] = {UINT32_MAX, 0, IMM};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        target_recv(p, 0, i % 2 ? 64 : 0, i);
        assert_ok(
            rdmx_qp_write_imm(p->qp, there(p, 100), here(p, 0), sizes[i], imms[i], 0, RDMX_WAIT));

        struct rdmx_completion got = expect_received(p, i, RDMX_OP_RECV_WRITE);
        assert_int_equal(got.len, sizes[i]);
        assert_int_equal(got.flags, RDMX_HAS_IMM);
        assert_int_equal(got.imm, imms[i]);
        check_arrival(p, model, 100, sizes[i]);
    }
}

static void messages_gather_and_scatter(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *model = pair_scramble(p);
    struct rdmx_mr *mr = p->target.mr;
    size_t header = header_of(p);
    struct rdmx_sge src[] = {{here(p, 0), 3, 0}, {here(p, 900), 0, 0}, {here(p, 500), 247, 0}};
    struct rdmx_sge dst[] = {{rdmx_mr_local(mr, 4096), header + 10, 0},
                             {rdmx_mr_local(mr, 64), 0, 0},
                             {rdmx_mr_local(mr, 1024), 999, 0}};

    if (p->target.srq)
        assert_ok(rdmx_srq_recvv(p->target.srq, dst, 3, 1));
    else
        assert_ok(rdmx_qp_recvv(p->target.qp, dst, 3, 1));
    memset(dst, 0xff, sizeof(dst));
    assert_ok(rdmx_qp_sendv(p->qp, PAIR_PEER, src, 3, 0, RDMX_WAIT));
    assert_int_equal(expect_received(p, 1, RDMX_OP_RECV).len, header + 250);
    memcpy(model + 4096 + header + 3, p->bytes + 500, 7);
    memcpy(model + 1024, p->bytes + 507, 240);
    check_arrival(p, model, 4096, 3);
}

static void a_write_is_in_place_before_the_send_behind_it(void **state)
{
    struct pair *p = pair_of(state);
    uint8_t *model = pair_scramble(p);

    target_recv(p, 0, 0, 1);
    assert_ok(rdmx_qp_write(p->qp, there(p, 0), here(p, 0), 20000, 0, 0));
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 0, 0, 0));
    assert_ok(rdmx_qp_submit(p->qp));
    expect_received(p, 1, RDMX_OP_RECV);
    check_arrival(p, model, 0, 20000);
}

static void a_reliable_send_waits_for_a_late_receive(void **state)
{
    struct shape shape = shape_of(state);

    shape.ctx.rnr_delay_us = 200000;

    struct pair *p = pair_open(shape);
    need_write_order(p);
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 1, RDMX_SIGNAL));
    assert_ok(write_word(p, 64, 7, 2, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    expect_quiet(p->cq);
    assert_int_equal(target_word(p, 64), 0);
    target_recv(p, 0, 8, 3);
    expect_done(p->cq, 1, RDMX_OP_SEND);
    expect_done(p->cq, 2, RDMX_OP_WRITE);
    expect_received(p, 3, RDMX_OP_RECV);
    assert_int_equal(target_word(p, 64), 7);
}

static void an_unreliable_send_without_a_receive_is_lost_quietly(void **state)
{
    struct pair *p = pair_of(state);

    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT));
    expect_quiet(p->target.cq);
    assert_int_equal(qp_info(p->qp).state, RDMX_QP_RTS);
    assert_int_equal(qp_info(p->target.qp).state, RDMX_QP_RTS);
}

static void a_datagram_is_at_most_one_mtu(void **state)
{
    struct pair *p = pair_of(state);

    FOR_EACH_OPERATION(o)
    {
        if (o->traits & SENDS)
            assert_fails(o->queue(p->qp, operands_at(p, 0, p->info.mtu_bytes + 1), 0, 0),
                         -EMSGSIZE);
    }
}

static void a_datagram_goes_to_the_peer_that_it_names(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_qp *second =
        new_qp(p->target.cq, (struct rdmx_qp_opts){.type = RDMX_QP_UD, .key = 0x1234});

    assert_ok(rdmx_qp_connect(second, NULL));

    struct rdmx_qp_addr addr = qp_addr(second);
    assert_ok(rdmx_qp_set_peer(p->qp, 0, new_ah(p->ctx, &addr)));
    target_recv(p, 0, 64, 1);
    assert_ok(rdmx_qp_recv(second, rdmx_mr_local(p->target.mr, 64), 64, 2));
    assert_ok(rdmx_qp_send(p->qp, 0, here(p, 0), 8, 3, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    assert_int_equal(expect_done(p->cq, 3, RDMX_OP_SEND).peer, 0);
    assert_ptr_equal(expect_done(p->target.cq, 2, RDMX_OP_RECV).qp, second);
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT));
    expect_received(p, 1, RDMX_OP_RECV);
}

static void peer_numbers_are_set_cleared_and_held_while_in_use(void **state)
{
    struct pair *p = pair_of(state);

    assert_fails(rdmx_qp_set_peer(p->qp, RDMX_MAX_PEERS, p->ah), -EINVAL);
    assert_fails(rdmx_qp_send(p->qp, 1, here(p, 0), 8, 0, 0), -EINVAL);
    assert_fails(rdmx_qp_send(p->qp, UINT32_MAX, here(p, 0), 8, 0, 0), -EINVAL);
    target_recv(p, 0, 64, 1);
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 2, RDMX_SIGNAL));
    assert_fails(rdmx_qp_set_peer(p->qp, PAIR_PEER, NULL), -EBUSY);
    assert_ok(rdmx_qp_set_peer(p->qp, 1000, p->ah));
    assert_ok(rdmx_qp_submit(p->qp));
    expect_done(p->cq, 2, RDMX_OP_SEND);
    assert_ok(rdmx_qp_set_peer(p->qp, PAIR_PEER, NULL));
    assert_fails(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, 0), -EINVAL);
}

static void several_qps_draw_from_one_srq(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_cq *cq = new_cq(p->target.ctx, (struct rdmx_cq_opts){0});
    struct rdmx_qp *sender = new_qp(p->cq, (struct rdmx_qp_opts){0});
    struct rdmx_qp *receiver = new_qp(cq, (struct rdmx_qp_opts){.srq = p->target.srq, .peer = 77});

    connect_both(sender, receiver);
    for (uint64_t i = 0; i < 8; i++)
        target_recv(p, 8 * i, 8, i);
    for (uint64_t i = 0; i < 8; i++) {
        assert_ok(rdmx_qp_send(i % 2 ? sender : p->qp, 0, rdmx_local_inline(&i), 8, 0,
                               RDMX_INLINE | RDMX_WAIT));

        struct rdmx_completion got = expect_done(i % 2 ? cq : p->target.cq, i, RDMX_OP_RECV);
        assert_ptr_equal(got.qp, i % 2 ? receiver : p->target.qp);
        assert_int_equal(got.peer, i % 2 ? 77 : PAIR_PEER);
        assert_int_equal(target_word(p, 8 * i), i);
    }
    assert_fails(rdmx_qp_recv(receiver, rdmx_mr_local(p->target.mr, 0), 8, 0), -EOPNOTSUPP);
}

static void receives_can_complete_to_a_cq_of_their_own(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_cq *recv_cq = new_cq(p->ctx, (struct rdmx_cq_opts){0});
    struct rdmx_qp *qp = new_qp(p->cq, (struct rdmx_qp_opts){.recv_cq = recv_cq});
    struct rdmx_qp_addr self = qp_addr(qp);

    assert_ok(rdmx_qp_connect(qp, &self));
    assert_ok(rdmx_qp_recv(qp, here(p, 64), 8, 1));
    assert_ok(rdmx_qp_send(qp, 0, here(p, 0), 8, 2, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(qp));
    expect_done(p->cq, 2, RDMX_OP_SEND);
    expect_done(recv_cq, 1, RDMX_OP_RECV);
    expect_quiet(p->cq);
    expect_quiet(recv_cq);
}

static void a_waiting_send_goes_on_while_only_receives_are_polled(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){.rnr_delay_us = 200000});
    struct rdmx_mr *mr = new_mr(ctx, MEMORY_LIBRARY, 128, 0);
    struct rdmx_cq *cq = new_cq(ctx, (struct rdmx_cq_opts){0});
    struct rdmx_cq *recv_cq = new_cq(ctx, (struct rdmx_cq_opts){0});
    struct rdmx_qp *qp = new_qp(cq, (struct rdmx_qp_opts){.recv_cq = recv_cq});
    struct rdmx_qp_addr self = qp_addr(qp);

    assert_ok(rdmx_qp_connect(qp, &self));
    assert_ok(rdmx_qp_send(qp, 0, rdmx_mr_local(mr, 0), 8, 2, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(qp));
    expect_quiet(recv_cq);
    assert_ok(rdmx_qp_recv(qp, rdmx_mr_local(mr, 64), 8, 1));
    expect_done(recv_cq, 1, RDMX_OP_RECV);
    expect_done(cq, 2, RDMX_OP_SEND);
}

static void each_type_refuses_what_it_lacks(void **state)
{
    struct pair *p = pair_of(state);
    unsigned lacks = READS | ATOMIC | (p->shape.type == RDMX_QP_UD ? WRITES : 0);

    FOR_EACH_OPERATION(o)
    {
        if (o->traits & lacks)
            assert_fails(o->queue(p->qp, operands_at(p, 0, 8), 0, RDMX_SIGNAL), -EOPNOTSUPP);
    }
    assert_ok(rdmx_qp_submit(p->qp));
    assert_int_equal(qp_counters(p->qp).operations, 0);
}

static void dc_ends_have_no_receive_queue(void **state)
{
    struct pair *p = pair_of(state);

    assert_fails(rdmx_qp_recv(p->qp, here(p, 0), 8, 0), -EOPNOTSUPP);
    assert_fails(rdmx_qp_recv(p->target.qp, rdmx_mr_local(p->target.mr, 0), 8, 0), -EOPNOTSUPP);
}

#define ON_EACH_RECEIVER(fn)                                                                       \
    ON(rc, fn), ON(rc_srq, fn), ON(uc, fn), ON(ud, fn), ON(ud_srq, fn), ON(dc, fn)
#define ON_FORKED_RECEIVERS(fn)                                                                    \
    ON(rc_caller_forked, fn), ON(rc_srq_forked, fn), ON(uc_caller_forked, fn), ON(dc_forked, fn)

static const struct CMUnitTest tests[] = {
    ON_EACH_RECEIVER(sends_arrive_whole_with_their_immediates),
    ON_FORKED_RECEIVERS(sends_arrive_whole_with_their_immediates),
    ON(ud_forked, sends_arrive_whole_with_their_immediates),
    ON_EACH_RECEIVER(receives_are_taken_in_order_across_the_ring),
    ON(rc_forked, receives_are_taken_in_order_across_the_ring),
    ON(rc, a_write_with_immediate_takes_a_receive_and_spares_its_buffer),
    ON_FORKED_RECEIVERS(a_write_with_immediate_takes_a_receive_and_spares_its_buffer),
    ON_EACH_RECEIVER(messages_gather_and_scatter),
    ON_FORKED_RECEIVERS(a_write_is_in_place_before_the_send_behind_it),
    ON_RELIABLE(a_reliable_send_waits_for_a_late_receive),
    ON(uc, an_unreliable_send_without_a_receive_is_lost_quietly),
    ON(ud, an_unreliable_send_without_a_receive_is_lost_quietly),
    ON(ud, a_datagram_is_at_most_one_mtu),
    ON(ud, a_datagram_goes_to_the_peer_that_it_names),
    ON(ud, peer_numbers_are_set_cleared_and_held_while_in_use),
    ON(dc, peer_numbers_are_set_cleared_and_held_while_in_use),
    ON(rc_srq, several_qps_draw_from_one_srq),
    ONCE(receives_can_complete_to_a_cq_of_their_own),
    ONCE(a_waiting_send_goes_on_while_only_receives_are_polled),
    ON(uc, each_type_refuses_what_it_lacks),
    ON(ud, each_type_refuses_what_it_lacks),
    ON(dc, dc_ends_have_no_receive_queue),
};

TOPIC(messages, tests);
