/* Bad arguments give an error, and change nothing. */
#include "suite.h"

#define assert_invalid(call) assert_fails(call, -EINVAL)

static void null_is_refused_by_contexts_and_regions(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_ctx_info info = {.size = sizeof(info)};
    struct rdmx_event event;
    struct rdmx_mr_addr addr;
    struct rdmx_remote base;
    struct rdmx_mr *mr;

    assert_invalid(rdmx_ctx_open(NULL, NULL));
    assert_invalid(rdmx_ctx_query(NULL, &info));
    assert_invalid(rdmx_ctx_query(p->ctx, NULL));
    assert_invalid(rdmx_port_list(1, NULL));
    assert_invalid(rdmx_port_list(-1, &(struct rdmx_port){0}));
    assert_invalid(rdmx_ctx_event_fd(NULL));
    assert_invalid(rdmx_ctx_poll_event(NULL, &event));
    assert_invalid(rdmx_ctx_poll_event(p->ctx, NULL));

    assert_invalid(rdmx_mr_register(NULL, p->bytes, 8, 0, &mr));
    assert_invalid(rdmx_mr_register(p->ctx, NULL, 8, 0, &mr));
    assert_invalid(rdmx_mr_register(p->ctx, p->bytes, 8, 0, NULL));
    assert_invalid(rdmx_mr_alloc(NULL, 8, 0, &mr));
    assert_invalid(rdmx_mr_alloc(p->ctx, 8, 0, NULL));
    assert_invalid(rdmx_mr_alloc_on_chip(NULL, 8, 0, &mr));
    assert_invalid(rdmx_mr_alloc_on_chip(p->ctx, 8, 0, NULL));
    assert_invalid(rdmx_mr_register_dmabuf(NULL, 0, 0, 8, 0, &mr));
    assert_invalid(rdmx_mr_register_dmabuf(p->ctx, 0, 0, 8, 0, NULL));
    assert_invalid(rdmx_mr_load(NULL, p->bytes, 0, 8));
    assert_invalid(rdmx_mr_load(p->mr, NULL, 0, 8));
    assert_invalid(rdmx_mr_store(NULL, 0, p->bytes, 8));
    assert_invalid(rdmx_mr_store(p->mr, 0, NULL, 8));
    assert_invalid(rdmx_mr_pack(NULL, &addr));
    assert_invalid(rdmx_mr_pack(p->mr, NULL));
    assert_ok(rdmx_mr_pack(p->mr, &addr));
    assert_invalid(rdmx_mr_unpack(NULL, &base, NULL));
    assert_invalid(rdmx_mr_unpack(&addr, NULL, NULL));
    assert_int_equal(rdmx_mr_len(NULL), 0);
    assert_null(rdmx_mr_local(NULL, 0).addr);
    assert_int_equal(rdmx_mr_remote(NULL, 0).key, 0);
}

static void null_is_refused_by_queues(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_completion done;
    struct rdmx_qp_addr addr = qp_addr(p->qp);

    assert_invalid(rdmx_completion_check(NULL));
    assert_invalid(rdmx_cq_open(NULL, NULL, &(struct rdmx_cq *){0}));
    assert_invalid(rdmx_cq_open(p->ctx, NULL, NULL));
    assert_invalid(rdmx_cq_poll(NULL, 1, &done));
    assert_invalid(rdmx_cq_poll(p->cq, 1, NULL));
    assert_invalid(rdmx_cq_poll(p->cq, -1, &done));
    assert_invalid(rdmx_cq_wait(NULL, 1, 0, &done));
    assert_invalid(rdmx_cq_wait(p->cq, 1, 0, NULL));
    assert_invalid(rdmx_cq_wait(p->cq, -1, 0, &done));
    assert_invalid(rdmx_cq_fd(NULL));
    assert_invalid(rdmx_cq_arm(NULL));
    assert_invalid(rdmx_srq_open(NULL, NULL, &(struct rdmx_srq *){0}));
    assert_invalid(rdmx_srq_open(p->ctx, NULL, NULL));
    assert_invalid(rdmx_srq_arm(NULL, 1));

    assert_invalid(rdmx_qp_open(NULL, NULL, &(struct rdmx_qp *){0}));
    assert_invalid(rdmx_qp_open(p->cq, NULL, NULL));
    assert_invalid(
        rdmx_qp_query(NULL, &(struct rdmx_qp_info){.size = sizeof(struct rdmx_qp_info)}));
    assert_invalid(rdmx_qp_query(p->qp, NULL));
    assert_invalid(
        rdmx_qp_counters(NULL, &(struct rdmx_counters){.size = sizeof(struct rdmx_counters)}));
    assert_invalid(rdmx_qp_counters(p->qp, NULL));
    assert_invalid(rdmx_qp_pack(NULL, &addr));
    assert_invalid(rdmx_qp_pack(p->qp, NULL));
    assert_invalid(rdmx_qp_connect(NULL, &addr));
    assert_invalid(rdmx_qp_to_init(NULL));
    assert_invalid(rdmx_qp_to_rtr(NULL, &addr));
    assert_invalid(rdmx_qp_to_rts(NULL));
    assert_invalid(rdmx_qp_stop(NULL));
    assert_invalid(rdmx_qp_reset(NULL));
    assert_invalid(rdmx_qp_submit(NULL));
    assert_invalid(rdmx_qp_room(NULL));
    assert_invalid(rdmx_qp_set_peer(NULL, 0, NULL));
    assert_invalid(rdmx_ah_open(NULL, &addr, &(struct rdmx_ah *){0}));
    assert_invalid(rdmx_ah_open(p->ctx, NULL, &(struct rdmx_ah *){0}));
    assert_invalid(rdmx_ah_open(p->ctx, &addr, NULL));
}

static void assert_nothing_was_queued(struct pair *p)
{
    assert_ok(rdmx_qp_submit(p->qp));
    assert_int_equal(qp_counters(p->qp).operations, 0);
    assert_usable(p);
}

static void null_is_refused_by_operations(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_cas cas = {.word = there(p, 0), .old = here(p, 0)};
    struct rdmx_faa faa = {.word = there(p, 0), .old = here(p, 0)};
    struct rdmx_xfer xfer = xfer_at(p, 0, 8);
    struct rdmx_sge piece = {here(p, 0), 8, 0};

    for (unsigned flags = 0; flags <= RDMX_WAIT; flags += RDMX_WAIT) {
        FOR_EACH_OPERATION(o)
        {
            assert_invalid(o->queue(NULL, operands_at(p, 0, 8), 0, flags));
            if (o->traits & (WRITES | SENDS))
                assert_invalid(o->queue(p->qp,
                                        (struct operands){rdmx_local_inline(NULL), there(p, 0), 8},
                                        0, flags | RDMX_INLINE));
        }
        assert_invalid(rdmx_qp_masked_cas(p->qp, NULL, 0, flags));
        assert_invalid(rdmx_qp_masked_faa(p->qp, NULL, 0, flags));
        assert_invalid(rdmx_qp_wide_cas(p->qp, NULL, 0, flags));
        assert_invalid(rdmx_qp_wide_faa(p->qp, NULL, 0, flags));
        assert_invalid(rdmx_qp_readv(p->qp, NULL, 1, there(p, 0), 0, flags));
        assert_invalid(rdmx_qp_writev(p->qp, there(p, 0), NULL, 1, 0, flags));
        assert_invalid(rdmx_qp_sendv(p->qp, PAIR_PEER, NULL, 1, 0, flags));
        assert_invalid(rdmx_qp_cas_read(p->qp, NULL, &xfer, 0, flags));
        assert_invalid(rdmx_qp_cas_read(p->qp, &cas, NULL, 0, flags));
        assert_invalid(rdmx_qp_write_cas(p->qp, NULL, &cas, 0, flags));
        assert_invalid(rdmx_qp_write_cas(p->qp, &xfer, NULL, 0, flags));
        assert_invalid(rdmx_qp_write_faa(p->qp, NULL, &faa, 0, flags));
        assert_invalid(rdmx_qp_write_faa(p->qp, &xfer, NULL, 0, flags));
        assert_invalid(rdmx_qp_read_many(p->qp, NULL, 1, 0, flags));
        assert_invalid(rdmx_qp_write_many(p->qp, NULL, 1, 0, flags));
    }
    assert_invalid(rdmx_qp_recv(NULL, here(p, 0), 8, 0));
    assert_invalid(rdmx_qp_recvv(NULL, &piece, 1, 0));
    assert_invalid(rdmx_qp_recvv(p->qp, NULL, 1, 0));
    assert_invalid(rdmx_srq_recv(NULL, here(p, 0), 8, 0));
    assert_invalid(rdmx_srq_recvv(NULL, &piece, 1, 0));
    assert_invalid(rdmx_srq_recvv(p->target.srq, NULL, 1, 0));
    assert_nothing_was_queued(p);
}

static void unknown_and_clashing_flags_are_refused(void **state)
{
    const unsigned known = RDMX_LINK | RDMX_WAIT | RDMX_INLINE | RDMX_SIGNAL | RDMX_NO_FENCE |
                           RDMX_BIG_ENDIAN | RDMX_FENCE;
    struct pair *p = pair_of(state);
    struct operands x = operands_at(p, 0, 8);

    FOR_EACH_OPERATION(o)
    {
        if (!device_has(p, o))
            continue;
        for (unsigned flag = 1; flag; flag <<= 1) {
            if (flag & known)
                continue;
            assert_invalid(o->queue(p->qp, x, 0, flag));
            assert_invalid(o->queue(p->qp, x, 0, flag | RDMX_WAIT));
        }
        assert_invalid(o->queue(p->qp, x, 0, RDMX_LINK | RDMX_WAIT));
        assert_invalid(o->queue(p->qp, x, 0, RDMX_SIGNAL | RDMX_WAIT));
        assert_invalid(o->queue(p->qp, x, 0, RDMX_FENCE | RDMX_NO_FENCE));
        if (!(o->traits & (WRITES | SENDS)))
            assert_invalid(o->queue(p->qp, x, 0, RDMX_INLINE));
        if (!(o->traits & WIDE))
            assert_invalid(o->queue(p->qp, x, 0, RDMX_BIG_ENDIAN));
    }
    assert_nothing_was_queued(p);
}

static void lengths_and_counts_that_would_wrap_are_refused(void **state)
{
    struct pair *p = pair_of(state);
    const size_t lengths[] = {p->info.max_message_bytes + 1ULL, (1ULL << 32) + 8, SIZE_MAX};
    const size_t counts[] = {129, (1ULL << 32) + 1, SIZE_MAX};
    struct rdmx_sge pieces[5] = {{here(p, 0), 16, 0}, {here(p, 0), 0, 0}};
    struct rdmx_xfer xfer = xfer_at(p, 0, 8);
    struct rdmx_srq *srq = new_srq(p->ctx, (struct rdmx_srq_opts){0});

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        FOR_EACH_OPERATION(o)
        {
            if (device_has(p, o) && (o->traits & (READS | WRITES | SENDS)))
                assert_fails(
                    o->queue(p->qp, operands_at(p, 0, lengths[i]), 0, i % 2 ? RDMX_WAIT : 0),
                    -EMSGSIZE);
        }
        assert_fails(rdmx_qp_recv(p->qp, here(p, 0), lengths[i], 0), -EMSGSIZE);
        assert_fails(rdmx_srq_recv(srq, here(p, 0), lengths[i], 0), -EMSGSIZE);

        pieces[1].len = lengths[i] - 8;
        assert_fails(rdmx_qp_writev(p->qp, there(p, 0), pieces, 2, 0, 0), -EMSGSIZE);
        assert_fails(rdmx_qp_recvv(p->qp, pieces, 2, 0), -EMSGSIZE);

        size_t too_many = i ? counts[i] : 5;
        pieces[1].len = 0;
        assert_fails(rdmx_qp_readv(p->qp, pieces, too_many, there(p, 0), 0, 0), -E2BIG);
        assert_fails(rdmx_qp_writev(p->qp, there(p, 0), pieces, too_many, 0, 0), -E2BIG);
        assert_fails(rdmx_qp_sendv(p->qp, 0, pieces, too_many, 0, 0), -E2BIG);
        assert_fails(rdmx_qp_recvv(p->qp, pieces, too_many, 0), -E2BIG);
        assert_fails(rdmx_srq_recvv(srq, pieces, i ? counts[i] : 2, 0), -E2BIG);
        assert_fails(rdmx_qp_read_many(p->qp, &xfer, counts[i], 0, 0), -E2BIG);
        assert_fails(rdmx_qp_write_many(p->qp, &xfer, counts[i], 0, RDMX_WAIT), -E2BIG);
    }
    assert_nothing_was_queued(p);
}

static void senseless_regions_are_refused(void **state)
{
    struct pair *p = pair_of(state);
    const unsigned accesses[] = {1 << 5, 1U << 31, RDMX_READ_ONLY | RDMX_REMOTE_WRITE,
                                 RDMX_READ_ONLY | RDMX_REMOTE_ATOMIC};
    struct rdmx_mr *mr;

    for (size_t i = 0; i < COUNT_OF(accesses); i++) {
        assert_invalid(rdmx_mr_register(p->ctx, p->bytes, 8, accesses[i], &mr));
        assert_invalid(rdmx_mr_alloc(p->ctx, 8, accesses[i], &mr));
        assert_invalid(rdmx_mr_alloc_on_chip(p->ctx, 8, accesses[i], &mr));
    }
    assert_invalid(rdmx_mr_register(p->ctx, p->bytes, 0, 0, &mr));
    assert_invalid(rdmx_mr_register(p->ctx, p->bytes, SIZE_MAX, 0, &mr));
    assert_invalid(rdmx_mr_alloc(p->ctx, 0, 0, &mr));
    assert_invalid(rdmx_mr_alloc_on_chip(p->ctx, 0, 0, &mr));
}

#define OPTS(kind, ...)                                                                            \
    (&(struct rdmx_##kind##_opts){.size = sizeof(struct rdmx_##kind##_opts), __VA_ARGS__})

static void options_out_of_range_are_refused(void **state)
{
    struct pair *p = pair_of(state);
    const struct rdmx_ctx_opts *ctx_opts[] = {
        OPTS(ctx, .flags = 1U << 31),   OPTS(ctx, .mtu_bytes = 128),
        OPTS(ctx, .mtu_bytes = 1000),   OPTS(ctx, .mtu_bytes = 8192),
        OPTS(ctx, .service_level = 16), OPTS(ctx, .traffic_class = 256),
        OPTS(ctx, .attempts = 8),       OPTS(ctx, .rnr_attempts = 8),
        OPTS(ctx, .backend = "none"),
    };
    const struct rdmx_qp_opts *qp_opts[] = {
        OPTS(qp, .type = RDMX_QP_XRC_SRQ),
        OPTS(qp, .depth = p->info.max_depth + 1),
        OPTS(qp, .depth = UINT32_MAX),
        OPTS(qp, .recv_depth = p->info.max_depth + 1),
        OPTS(qp, .max_sge = p->info.max_sge + 1),
        OPTS(qp, .max_inline = UINT32_MAX),
        OPTS(qp, .deny = RDMX_READ_ONLY),
        OPTS(qp, .psn = 1 << 24),
        OPTS(qp, .recv_cq = p->target.cq),
        OPTS(qp, .srq = p->target.srq),
    };
    struct rdmx_ctx *ctx;
    struct rdmx_cq *cq;
    struct rdmx_srq *srq;
    struct rdmx_qp *qp;

    for (size_t i = 0; i < COUNT_OF(ctx_opts); i++)
        assert_invalid(rdmx_ctx_open(ctx_opts[i], &ctx));
    for (size_t i = 0; i < COUNT_OF(qp_opts); i++)
        assert_invalid(rdmx_qp_open(p->cq, qp_opts[i], &qp));
    assert_invalid(rdmx_cq_open(p->ctx, OPTS(cq, .flags = 4), &cq));
    assert_invalid(rdmx_cq_open(p->ctx, OPTS(cq, .depth = p->info.max_cq_depth + 1), &cq));
    assert_invalid(rdmx_srq_open(p->ctx, OPTS(srq, .depth = p->info.max_depth + 1), &srq));
    assert_invalid(rdmx_srq_open(p->ctx, OPTS(srq, .max_sge = p->info.max_sge + 1), &srq));
    assert_invalid(rdmx_srq_arm(p->target.srq, UINT32_MAX));
}

enum kind {
    CTX,
    CQ,
    SRQ,
    QP,
    KINDS
};

static int open_and_close(struct pair *p, enum kind kind, const void *opts)
{
    struct end end = {0};
    int result = kind == CTX   ? rdmx_ctx_open(opts, &end.ctx)
                 : kind == CQ  ? rdmx_cq_open(p->ctx, opts, &end.cq)
                 : kind == SRQ ? rdmx_srq_open(p->ctx, opts, &end.srq)
                               : rdmx_qp_open(p->cq, opts, &end.qp);

    rdmx_ctx_close(end.ctx);
    rdmx_cq_close(end.cq);
    rdmx_srq_close(end.srq);
    rdmx_qp_close(end.qp);
    return result;
}

static void options_from_a_later_header_pass_only_if_the_new_fields_are_zero(void **state)
{
    struct pair *p = pair_of(state);

    for (enum kind kind = CTX; kind < KINDS; kind++) {
        size_t opts[32] = {0};

        assert_ok(open_and_close(p, kind, NULL));
        assert_returns(open_and_close(p, kind, opts), -EINVAL);
        opts[0] = SIZE_MAX;
        assert_returns(open_and_close(p, kind, opts), -EINVAL);
        opts[0] = sizeof(opts);
        assert_ok(open_and_close(p, kind, opts));
        opts[COUNT_OF(opts) - 1] = 1;
        assert_returns(open_and_close(p, kind, opts), -EINVAL);
    }
}

static int describe(struct pair *p, size_t which, void *out)
{
    return which == 0   ? rdmx_ctx_query(p->ctx, out)
           : which == 1 ? rdmx_qp_query(p->qp, out)
                        : rdmx_qp_counters(p->qp, out);
}

static void descriptions_fill_exactly_the_size_given(void **state)
{
    struct pair *p = pair_of(state);

    for (size_t which = 0; which < 3; which++) {
        size_t out[32];

        memset(out, 0xff, sizeof(out));
        out[0] = 0;
        assert_invalid(describe(p, which, out));
        out[0] = 2 * sizeof(size_t);
        assert_ok(describe(p, which, out));
        assert_int_not_equal(out[1], SIZE_MAX);
        assert_int_equal(out[2], SIZE_MAX);
        out[0] = sizeof(out);
        assert_ok(describe(p, which, out));
        assert_int_equal(out[COUNT_OF(out) - 1], 0);
    }
}

static const struct CMUnitTest tests[] = {
    ONCE(null_is_refused_by_contexts_and_regions),
    ONCE(null_is_refused_by_queues),
    ON(rc_srq, null_is_refused_by_operations),
    ON_RELIABLE(unknown_and_clashing_flags_are_refused),
    ONCE(lengths_and_counts_that_would_wrap_are_refused),
    ONCE(senseless_regions_are_refused),
    ON(rc_srq, options_out_of_range_are_refused),
    ONCE(options_from_a_later_header_pass_only_if_the_new_fields_are_zero),
    ONCE(descriptions_fill_exactly_the_size_given),
};

TOPIC(arguments, tests);
