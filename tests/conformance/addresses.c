/* Packed addresses. */
#include "suite.h"

static void a_regions_address_unpacks_to_its_first_byte_and_length(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_remote base, expected = rdmx_mr_remote(p->target.mr, 0);
    struct rdmx_mr_addr addr, again;
    uint64_t len;

    memset(&base, 0xff, sizeof(base));
    assert_ok(rdmx_mr_pack(p->target.mr, memset(&addr, 0, sizeof(addr))));
    assert_ok(rdmx_mr_pack(p->target.mr, memset(&again, 0xff, sizeof(again))));
    assert_memory_equal(addr.bytes, again.bytes, sizeof(addr.bytes));
    assert_ok(rdmx_mr_unpack(&addr, &base, &len));
    assert_memory_equal(&base, &expected, sizeof(base));
    assert_int_equal(len, PAIR_BYTES);
}

/* A flip in the version may pass for a later format. */
static void assert_damaged(int result, size_t bit)
{
    if (result != -EBADMSG && result != -EPROTO)
        fail_at(HERE, "an address with bit %zu flipped gave %d", bit, result);
}

static void any_flipped_bit_of_an_address_is_noticed(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_qp *qp = new_qp(p->cq, rc.qp), *peer = new_qp(p->target.cq, rc.qp);
    struct rdmx_remote base;

    for (size_t bit = 0; bit < 8 * sizeof(struct rdmx_mr_addr); bit++) {
        struct rdmx_mr_addr addr;

        assert_ok(rdmx_mr_pack(p->mr, &addr));
        addr.bytes[bit / 8] ^= 1 << bit % 8;
        assert_damaged(rdmx_mr_unpack(&addr, &base, NULL), bit);
    }
    for (size_t bit = 0; bit < 8 * sizeof(struct rdmx_qp_addr); bit++) {
        struct rdmx_qp_addr addr = qp_addr(peer);

        addr.bytes[bit / 8] ^= 1 << bit % 8;
        assert_damaged(rdmx_qp_connect(qp, &addr), bit);
    }
    assert_fails(rdmx_qp_read(qp, here(p, 0), there(p, 0), 8, 0, RDMX_WAIT), -ENOTCONN);
    connect_both(qp, peer);
    assert_ok(rdmx_qp_read(qp, here(p, 0), there(p, 0), 8, 0, RDMX_WAIT));
}

static void bytes_that_are_no_such_address_are_ebadmsg(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_qp *qp = new_qp(p->cq, rc.qp);
    union {
        struct rdmx_qp_addr qp;
        struct rdmx_mr_addr mr;
    } zeros = {0}, of_region = {0}, of_qp = {qp_addr(p->qp)};
    struct rdmx_remote base;
    struct rdmx_ah *ah;

    assert_ok(rdmx_mr_pack(p->mr, &of_region.mr));
    assert_fails(rdmx_mr_unpack(&zeros.mr, &base, NULL), -EBADMSG);
    assert_fails(rdmx_mr_unpack(&of_qp.mr, &base, NULL), -EBADMSG);
    assert_fails(rdmx_qp_connect(qp, &zeros.qp), -EBADMSG);
    assert_fails(rdmx_qp_connect(qp, &of_region.qp), -EBADMSG);
    assert_fails(rdmx_ah_open(p->ctx, &zeros.qp, &ah), -EBADMSG);
    assert_fails(rdmx_ah_open(p->ctx, &of_region.qp, &ah), -EBADMSG);
}

static void the_address_of_another_type_of_qp_is_refused(void **state)
{
    struct pair *p = pair_of(state);
    struct rdmx_qp *reliable = new_qp(p->cq, rc.qp);
    struct rdmx_qp *unreliable = new_qp(p->cq, (struct rdmx_qp_opts){.type = RDMX_QP_UC});
    struct rdmx_qp *datagram = new_qp(p->cq, (struct rdmx_qp_opts){.type = RDMX_QP_UD});
    struct rdmx_qp_addr rc_addr = qp_addr(reliable), uc_addr = qp_addr(unreliable),
                        ud_addr = qp_addr(datagram);
    struct rdmx_ah *ah;

    assert_fails(rdmx_qp_connect(reliable, &uc_addr), -EINVAL);
    assert_fails(rdmx_qp_connect(reliable, &ud_addr), -EINVAL);
    assert_fails(rdmx_qp_connect(reliable, NULL), -EINVAL);
    assert_fails(rdmx_qp_connect(unreliable, &rc_addr), -EINVAL);
    assert_fails(rdmx_qp_connect(datagram, &ud_addr), -EINVAL);
    assert_fails(rdmx_ah_open(p->ctx, &rc_addr, &ah), -EINVAL);

    ah = new_ah(p->ctx, &ud_addr);
    assert_fails(rdmx_qp_set_peer(reliable, 0, ah), -EINVAL);
    if (p->ah) {
        assert_fails(rdmx_qp_set_peer(p->qp, 0, ah), -EINVAL);
        assert_fails(rdmx_qp_set_peer(datagram, 0, p->ah), -EINVAL);
    }
}

static void a_peer_on_another_kind_of_network_is_enetunreach(void **state)
{
    struct pair *p = pair_of(state);

    if (p->info.link == RDMX_LINK_LAYER_SHM)
        skip();

    struct rdmx_ctx *shm = new_ctx((struct rdmx_ctx_opts){.device = "shm"});
    struct rdmx_qp *near = new_qp(new_cq(shm, rc.cq), rc.qp), *far = new_qp(p->cq, rc.qp);
    struct rdmx_qp_addr near_addr = qp_addr(near), far_addr = qp_addr(far);
    assert_fails(rdmx_qp_connect(near, &far_addr), -ENETUNREACH);
    assert_fails(rdmx_qp_connect(far, &near_addr), -ENETUNREACH);
}

static const struct CMUnitTest tests[] = {
    ON_EACH_MEMORY(a_regions_address_unpacks_to_its_first_byte_and_length),
    ONCE(any_flipped_bit_of_an_address_is_noticed),
    ONCE(bytes_that_are_no_such_address_are_ebadmsg),
    ON_RELIABLE(the_address_of_another_type_of_qp_is_refused),
    ONCE(a_peer_on_another_kind_of_network_is_enetunreach),
};

TOPIC(addresses, tests);
