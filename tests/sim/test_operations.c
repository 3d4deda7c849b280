/* Correct programs get correct results, on either link layer and with or without --strict. */
#include <endian.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rig.h"
#include "support/rng.h"

static void fill(uint8_t *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = (uint8_t)(i % 251 + 1);
}

static void writes_and_reads_move_exactly_their_bytes(void **state)
{
    static const uint32_t lengths[] = {0, 1, 8, 63, 64, 65, 2049, 4097, 700001};
    struct rig *rig = *state;

    for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++) {
        uint32_t length = lengths[i];

        memset(rig->local, 0, 2 * AREA_BYTES);
        fill(rig->local + 13, length + 1);
        run(rig, work_at(rig, IBV_WR_RDMA_WRITE, 13, length));
        assert_memory_equal(rig->remote + 12, rig->local + 12, length + 1);
        assert_int_equal(rig->remote[13 + length], 0);

        memset(rig->local, 0, AREA_BYTES);
        rig->remote[13 + length] = 0xff;
        run(rig, work_at(rig, IBV_WR_RDMA_READ, 13, length));
        assert_memory_equal(rig->local + 12, rig->remote + 12, length + 1);
        assert_int_equal(rig->local[13 + length], 0);
    }
}

static void segments_are_gathered_and_scattered_in_order(void **state)
{
    struct rig *rig = *state;
    struct ibv_sge parts[] = {{(uintptr_t)rig->local + 100, 3, rig->mr->lkey},
                              {(uintptr_t)rig->local, 2, rig->mr->lkey}};
    struct work work = work_at(rig, IBV_WR_RDMA_WRITE, 0, 0);

    fill(rig->local, 128);
    work.wr.sg_list = parts;
    work.wr.num_sge = 2;
    run(rig, work);
    assert_memory_equal(rig->remote, "\x65\x66\x67\x01\x02", 6);

    fill(rig->remote, 5);
    work.wr.opcode = IBV_WR_RDMA_READ;
    run(rig, work);
    assert_memory_equal(rig->local + 100, "\x01\x02\x03\x68", 4);
    assert_memory_equal(rig->local, "\x04\x05\x03", 3);
}

static void inline_data_survives_ring_and_index_wrap(void **state)
{
    struct rig *rig = *state;

    /* Three blocks each, which divides neither the ring nor 2^16. */
    for (uint32_t i = 0; i < 23000; i++) {
        struct work work = work_at(rig, IBV_WR_RDMA_WRITE, i % 100 * 128, 128);
        uint32_t data[32] = {[0] = i, [31] = ~i};

        work.sge = (struct ibv_sge){(uintptr_t)data, sizeof(data), 0};
        work.wr.send_flags = IBV_SEND_INLINE | (i % 100 == 99 ? IBV_SEND_SIGNALED : 0);
        post(rig->qp, work);
        if (i % 100 != 99)
            continue;
        expect(rig->cq, IBV_WC_SUCCESS);
        for (uint32_t k = 0; k < 100; k++) {
            assert_int_equal(((uint32_t *)rig->remote)[k * 32], i - 99 + k);
            assert_int_equal(((uint32_t *)rig->remote)[k * 32 + 31], ~(i - 99 + k));
        }
    }
}

static void sends_arrive_with_their_immediates(void **state)
{
    struct rig *rig = *state;
    struct work work = work_at(rig, IBV_WR_SEND_WITH_IMM, 0, 0);
    struct ibv_wc wc;

    fill(rig->local, 5000);
    work.wr.imm_data = htobe32(77);
    /* What fits in half a CQE travels there, and reaches its buffer only when it is polled. */
    for (work.sge.length = 8; work.sge.length < 5000; work.sge.length *= 2) {
        memset(rig->remote, 0, 5000);
        post_receive(rig, rig->peer, 0, 5000);
        run(rig, work);
        assert_int_equal(rig->remote[0] == 0,
                         work.sge.length <= (getenv("MLX5_CQE_SIZE") ? 64 : 32));
        wc = expect(rig->receive_cq, IBV_WC_SUCCESS);
        assert_int_equal(wc.byte_len, work.sge.length);
        assert_int_equal(wc.imm_data, htobe32(77));
        assert_memory_equal(rig->remote, rig->local, wc.byte_len);
    }
    work = work_at(rig, IBV_WR_RDMA_WRITE_WITH_IMM, 4200, 300);
    post_receive(rig, rig->peer, 0, 0);
    run(rig, work);
    wc = expect(rig->receive_cq, IBV_WC_SUCCESS);
    assert_int_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    assert_int_equal(wc.byte_len, 300);
    assert_memory_equal(rig->remote + 4200, rig->local + 4200, 300);
}

static void plain_atomics_reply_in_host_order_also_through_the_cqe(void **state)
{
    struct rig *rig = *state;

    for (int scattered = 0; scattered < 2; scattered++) {
        rig->qp = make_pair(rig, (struct qp_options){.signal_all = scattered}, NULL);
        *word_at(rig->remote, 0) = 0x01020304ffffffff;
        run(rig, work_at(rig, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8));
        assert_int_equal(*word_at(rig->local, 0), 0x01020304ffffffff);
        run(rig, work_at(rig, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 8));
        assert_int_equal(*word_at(rig->local, 0), 0x0102030500000000);
        assert_int_equal(*word_at(rig->remote, 0), 0x0102030500000000);
        *word_at(rig->remote, 0) = 0;
        run(rig, work_at(rig, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 8));
        assert_int_equal(*word_at(rig->remote, 0), 1);
    }
}

struct masked {
    uint64_t fields[4][4]; /* in the WQE's order, each of up to four words */
    uint64_t old[4], expected[4];
    size_t size;
    bool swaps;
};

static void post_masked(struct rig *rig, const struct masked *masked)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(rig->qp);
    size_t width = masked->size == 4 ? 4 : 8;
    uint8_t wqe[192] __attribute__((aligned(16))) = {0};
    uint8_t *at = wqe + 32;

    for (size_t field = 0; field < (masked->swaps ? 4U : 2U); field++)
        for (size_t word = 0; word < masked->size / width; word++, at += width) {
            uint64_t big = htobe64(masked->fields[field][word]);

            memcpy(at, (uint8_t *)&big + 8 - width, width);
        }
    at += (wqe - at) & 15;
    mlx5dv_set_data_seg((void *)at, masked->size, rig->mr->lkey, (uintptr_t)rig->local);
    *(struct mlx5_wqe_raddr_seg *)(wqe + 16) =
        (struct mlx5_wqe_raddr_seg){htobe64((uintptr_t)rig->remote), htobe32(rig->mr->rkey), 0};
    mlx5dv_set_ctrl_seg((void *)wqe, 0,
                        masked->swaps ? MLX5_OPCODE_ATOMIC_MASKED_CS : MLX5_OPCODE_ATOMIC_MASKED_FA,
                        8 | (__builtin_ctzl(masked->size) - 2), rig->qp->qp_num,
                        MLX5_WQE_CTRL_CQ_UPDATE, (at - wqe) / 16 + 1, 0, 0);
    ibv_wr_start(qp);
    mlx5dv_wr_raw_wqe(mlx5dv_qp_ex_from_ibv_qp_ex(qp), wqe);
    assert_int_equal(ibv_wr_complete(qp), 0);
}

static struct masked invent_masked(struct rng *rng, size_t size, bool swaps)
{
    struct masked masked = {.size = size, .swaps = swaps};
    size_t words = (size + 7) / 8;
    size_t mismatch = rng_next(rng) % (2 * words); /* half of the swaps fail, in one word */

    for (size_t i = 0; i < words; i++) {
        uint64_t old = masked.old[i] = rng_next(rng);
        uint64_t value = masked.fields[0][i] = rng_next(rng);
        uint64_t mask = rng_next(rng);

        if (swaps) {
            masked.fields[2][i] = mask;
            masked.fields[3][i] = rng_next(rng) | 1;
            masked.fields[1][i] = old ^ ~masked.fields[3][i] ^ (i == mismatch);
            masked.expected[i] = mismatch < words ? old : (old & ~mask) | (value & mask);
        } else {
            mask = masked.fields[1][i] = (mask & rng_next(rng)) | UINT64_C(1) << 63;
            masked.expected[i] = ((old & ~mask) + (value & ~mask)) ^ ((old ^ value) & mask);
        }
    }
    return masked;
}

static void masked_atomics_of_every_size_follow_their_masks(void **state)
{
    struct rig *rig = *state;
    struct rng rng = {1};

    for (int i = 0; i < 400; i++) {
        struct masked masked = invent_masked(&rng, (size_t)4 << i % 4, i / 4 % 2);
        uint64_t reply[4];

        memcpy(rig->remote, masked.old, 32);
        post_masked(rig, &masked);
        expect(rig->cq, IBV_WC_SUCCESS);
        assert_memory_equal(rig->remote, masked.expected, masked.size);
        assert_memory_equal(rig->remote + masked.size, (uint8_t *)masked.old + masked.size,
                            32 - masked.size);
        for (int word = 0; word < 4; word++)
            reply[word] = masked.size == 8 ? masked.old[word] : htobe64(masked.old[word]);
        assert_memory_equal(rig->local, (uint8_t *)reply + (masked.size == 4 ? 4 : 0), masked.size);
    }
}

static void a_carry_between_words_is_refused_and_not_guessed(void **state)
{
    struct rig *rig = *state;

    *word_at(rig->remote, 0) = UINT64_MAX;
    order("expect self 1");
    post_masked(rig, &(struct masked){.size = 16, .fields = {{1}}});
    expect(rig->cq, IBV_WC_REM_INV_REQ_ERR);
    assert_int_equal(*word_at(rig->remote, 0), UINT64_MAX);
}

static void the_firmware_reports_masked_atomics(void **state)
{
    struct rig *rig = *state;
    uint8_t in[16] = {0x01, [7] = 0x07};
    uint8_t out[4112];

    assert_int_equal(mlx5dv_devx_general_cmd(rig->context, in, sizeof(in), out, sizeof(out)), 0);
    assert_int_equal(out[0], 0);
    assert_int_equal(out[24] >> 6, 1);
    assert_memory_equal(out + 34, "\0\x0f\0\0\0\x3c\0\0\0\x3c", 10);
}

static void on_chip_memory_is_zero_based_shared_and_finite(void **state)
{
    struct rig *rig = *state;
    struct work add = work_at(rig, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
    struct ibv_device_attr_ex device;
    struct ibv_dm *first = ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){.length = 64});
    struct ibv_dm *dm = ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){.length = 8192});
    struct ibv_mr *mr = ibv_reg_dm_mr(rig->pd, dm, 64, 8128, ALL_ACCESS | IBV_ACCESS_ZERO_BASED);
    uint64_t word = 41;

    assert_non_null(mr);
    assert_int_equal(ibv_memcpy_to_dm(dm, 8184, &word, 8), 0);
    add.wr.wr.atomic.remote_addr = 8120;
    add.wr.wr.atomic.rkey = mr->rkey;
    run(rig, add);
    assert_int_equal(ibv_memcpy_from_dm(&word, dm, 8184, 8), 0);
    assert_int_equal(word, 42);

    assert_int_equal(ibv_query_device_ex(rig->context, NULL, &device), 0);
    assert_null(
        ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){.length = device.max_dm_size}));
    order("expect self 1");
    assert_int_equal(ibv_free_dm(dm), EBUSY);
    assert_int_equal(ibv_dereg_mr(mr) | ibv_free_dm(dm) | ibv_free_dm(first), 0);
    assert_non_null(
        ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){.length = device.max_dm_size}));
}

static void huge_untouched_memory_works_at_iova_zero(void **state)
{
    struct rig *rig = *state;
    size_t size = (size_t)12 << 30;
    int memfd = memfd_create("region", 0);

    assert_int_equal(ftruncate(memfd, (off_t)size), 0);
    for (int shared = 0; shared < 2; shared++) {
        int flags = shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB;
        uint8_t *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, shared ? memfd : -1, 0);
        struct ibv_mr *mr = ibv_reg_mr_iova2(rig->pd, memory, size, 0, ALL_ACCESS);
        struct work write = work_at(rig, IBV_WR_RDMA_WRITE, 0, 8);

        assert_non_null(mr);
        assert_true(shared || (uintptr_t)memory % (2 << 20) == 0);
        *word_at(rig->local, 0) = 99;
        write.wr.wr.rdma.remote_addr = size - 8;
        write.wr.wr.rdma.rkey = mr->rkey;
        run(rig, write);
        assert_int_equal(*word_at(memory, size - 8), 99);
        assert_int_equal(ibv_dereg_mr(mr) | munmap(memory, size), 0);
    }
    close(memfd);
}

static void an_srq_serves_several_qps_and_warns_at_its_limit(void **state)
{
    struct rig *rig = *state;
    struct ibv_srq *srq = make_srq(rig);
    struct ibv_qp *qps[2];
    struct ibv_qp *peers[2];

    for (int i = 0; i < 2; i++)
        qps[i] = make_pair(rig, (struct qp_options){.srq = srq}, &peers[i]);
    for (size_t i = 0; i < 3; i++)
        post_receive(rig, peers[0], i * 64, 64);
    for (size_t i = 0; i < 100; i++) {
        struct ibv_wc wc;

        post_receive(rig, peers[0], (i + 3) * 64, 64);
        if (i == 99)
            assert_int_equal(
                ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 4}, IBV_SRQ_LIMIT), 0);
        *word_at(rig->local, 0) = i;
        post(qps[i % 2], work_at(rig, IBV_WR_SEND, 0, 64));
        expect(rig->cq, IBV_WC_SUCCESS);
        wc = expect(rig->receive_cq, IBV_WC_SUCCESS);
        assert_int_equal(wc.qp_num, peers[i % 2]->qp_num);
        assert_int_equal(*word_at(rig->remote, wc.wr_id), i);
    }
    assert_ptr_equal(expect_event(rig, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq, srq);
    assert_int_equal(move_qp(peers[0], (struct ibv_qp_attr){0}, IBV_QPS_ERR, 0), 0);
    assert_ptr_equal(expect_event(rig, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp, peers[0]);
}

static void a_datagram_can_be_answered_from_its_completion(void **state)
{
    struct rig *rig = *state;
    struct ibv_qp *peer;
    struct ibv_qp *qp = make_pair(rig, (struct qp_options){.type = IBV_QPT_UD}, &peer);
    struct work send = work_at(rig, IBV_WR_SEND, 0, 100);
    struct ibv_wc wc;

    fill(rig->local, 100);
    send.wr.wr.ud.ah = ibv_create_ah(rig->pd, &rig->address);
    send.wr.wr.ud.remote_qpn = peer->qp_num;
    send.wr.wr.ud.remote_qkey = QKEY;
    post_receive(rig, peer, 0, 140);
    post(qp, send);
    wc = expect(rig->receive_cq, IBV_WC_SUCCESS);
    assert_int_equal(wc.byte_len, 140);
    assert_memory_equal(rig->remote + 40, rig->local, 100);

    send.wr.wr.ud.ah = ibv_create_ah_from_wc(rig->pd, &wc, (struct ibv_grh *)rig->remote, 1);
    assert_non_null(send.wr.wr.ud.ah);
    send.wr.wr.ud.remote_qpn = wc.src_qp;
    post_receive(rig, qp, 0, 140);
    post(peer, send);
    assert_int_equal(expect(rig->receive_cq, IBV_WC_SUCCESS).qp_num, qp->qp_num);
}

static void uc_delivers_and_drops_without_complaint(void **state)
{
    struct rig *rig = *state;
    struct ibv_qp *peer;

    rig->qp = make_pair(rig, (struct qp_options){.type = IBV_QPT_UC}, &peer);
    fill(rig->local, 200);
    run(rig, work_at(rig, IBV_WR_SEND, 0, 50));
    post_receive(rig, peer, 0, 100);
    run(rig, work_at(rig, IBV_WR_SEND, 0, 100));
    assert_int_equal(expect(rig->receive_cq, IBV_WC_SUCCESS).byte_len, 100);
    run(rig, work_at(rig, IBV_WR_RDMA_WRITE, 100, 100));
    assert_memory_equal(rig->remote, rig->local, 200);
}

static void add_over_dc(struct rig *rig, struct ibv_qp *dci, uint32_t target, uint64_t key,
                        enum ibv_wc_status status)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(dci);

    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_atomic_fetch_add(qp, rig->mr->rkey, (uintptr_t)rig->remote, 1);
    mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), ibv_create_ah(rig->pd, &rig->address),
                          target, key);
    ibv_wr_set_sge(qp, rig->mr->lkey, (uintptr_t)rig->local, 8);
    assert_int_equal(ibv_wr_complete(qp), 0);
    expect(rig->cq, status);
}

static void a_dci_reaches_many_targets_and_recovers_from_a_dead_one(void **state)
{
    struct rig *rig = *state;
    struct ibv_qp *dci = make_dci(rig);
    struct ibv_qp *alive = make_dct(rig, make_srq(rig));
    struct ibv_qp *doomed = make_dct(rig, make_srq(rig));
    uint32_t gone = doomed->qp_num;

    add_over_dc(rig, dci, alive->qp_num, DC_KEY, IBV_WC_SUCCESS);
    add_over_dc(rig, dci, gone, DC_KEY, IBV_WC_SUCCESS);
    assert_int_equal(ibv_destroy_qp(doomed), 0);
    add_over_dc(rig, dci, gone, DC_KEY, IBV_WC_RETRY_EXC_ERR);
    add_over_dc(rig, dci, alive->qp_num, DC_KEY, IBV_WC_WR_FLUSH_ERR);
    bring_up(dci, usual_attributes(rig, 0));
    order("expect self 1");
    add_over_dc(rig, dci, alive->qp_num, DC_KEY + 1, IBV_WC_REM_ACCESS_ERR);
    bring_up(dci, usual_attributes(rig, 0));
    add_over_dc(rig, dci, alive->qp_num, DC_KEY, IBV_WC_SUCCESS);
    assert_int_equal(*word_at(rig->remote, 0), 3);
}

static void expect_cq_event(struct ibv_comp_channel *channel, struct ibv_cq *cq)
{
    struct ibv_cq *found;
    void *context;

    assert_true(is_readable(channel->fd, PATIENCE_S * 1000));
    assert_int_equal(ibv_get_cq_event(channel, &found, &context), 0);
    assert_ptr_equal(found, cq);
    ibv_ack_cq_events(cq, 1);
}

static void a_channel_gets_one_event_for_each_arming(void **state)
{
    struct rig *rig = *state;
    struct ibv_comp_channel *channel = ibv_create_comp_channel(rig->context);
    struct work send = work_at(rig, IBV_WR_SEND, 0, 8);
    struct ibv_cq *cq = rig->receive_cq = ibv_create_cq(rig->context, 64, NULL, channel, 0);

    rig->qp = make_pair(rig, (struct qp_options){0}, &rig->peer);
    for (int i = 0; i < 24; i++) {
        bool armed = i % 3 != 0;
        bool solicited_only = i % 3 == 2;

        for (int solicited = 0; solicited < 2; solicited++) {
            if (armed && !solicited)
                assert_int_equal(ibv_req_notify_cq(cq, solicited_only), 0);
            send.wr.send_flags = IBV_SEND_SIGNALED | (solicited ? IBV_SEND_SOLICITED : 0);
            post_receive(rig, rig->peer, 0, 8);
            run(rig, send);
            expect(cq, IBV_WC_SUCCESS);
            if (armed && solicited == solicited_only)
                expect_cq_event(channel, cq);
            state_of(rig->qp); /* a command is answered only after earlier events were written */
            assert_false(is_readable(channel->fd, 0));
        }
    }
    /* An event that nobody read goes with its CQ. */
    assert_int_equal(ibv_req_notify_cq(cq, 0), 0);
    post_receive(rig, rig->peer, 0, 8);
    run(rig, send);
    assert_true(is_readable(channel->fd, PATIENCE_S * 1000));
    assert_int_equal(ibv_destroy_qp(rig->qp) | ibv_destroy_qp(rig->peer) | ibv_destroy_cq(cq), 0);
    assert_false(is_readable(channel->fd, 0));
}

static void round_trips_count_waits_and_fences_but_not_batches(void **state)
{
    struct rig *rig = *state;
    struct work works[] = {work_at(rig, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 8),
                           work_at(rig, IBV_WR_RDMA_READ, 64, 100),
                           work_at(rig, IBV_WR_RDMA_WRITE, 256, 20)};
    uint64_t trips;
    uint64_t doorbells;
    uint64_t bytes;
    uint64_t atomics;

    run(rig, works[1]);
    trips = counter("round_trips");
    doorbells = counter("doorbells");
    bytes = counter("bytes");
    atomics = counter("atomics");
    for (int fenced = 0; fenced < 2; fenced++) {
        works[2].wr.send_flags |= fenced ? IBV_SEND_FENCE : 0;
        post_all(rig->qp, works, 3);
        expect_all(rig->cq, 3);
    }
    assert_int_equal(counter("round_trips") - trips, 1 + 2);
    assert_int_equal(counter("doorbells") - doorbells, 2);
    assert_int_equal(counter("bytes") - bytes, 256);
    assert_int_equal(counter("atomics") - atomics, 2);
}

static uint64_t time_of_day_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static void a_timestamp_gives_the_time_of_day(void **state)
{
    struct rig *rig = *state;
    struct ibv_cq_init_attr_ex init = {.cqe = 4, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
    struct ibv_cq_ex *cq = ibv_create_cq_ex(rig->context, &init);
    uint64_t slack_ns = 50000000, before_ns = time_of_day_ns();
    struct mlx5dv_clock_info clock;
    time_t deadline = 0;

    assert_non_null(cq);
    assert_int_equal(mlx5dv_get_clock_info(rig->context, &clock), 0);
    post(make_pair(rig, (struct qp_options){.cq = ibv_cq_ex_to_cq(cq)}, NULL),
         work_at(rig, IBV_WR_RDMA_WRITE, 0, 8));
    while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == ENOENT)
        be_patient(&deadline);
    assert_in_range(mlx5dv_ts_to_ns(&clock, ibv_wc_read_completion_ts(cq)), before_ns - slack_ns,
                    time_of_day_ns() + slack_ns);
    ibv_end_poll(cq);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(writes_and_reads_move_exactly_their_bytes),
        RIG_TEST(segments_are_gathered_and_scattered_in_order),
        RIG_TEST(inline_data_survives_ring_and_index_wrap),
        RIG_TEST(sends_arrive_with_their_immediates),
        RIG_TEST(plain_atomics_reply_in_host_order_also_through_the_cqe),
        RIG_TEST(masked_atomics_of_every_size_follow_their_masks),
        RIG_TEST(a_carry_between_words_is_refused_and_not_guessed),
        RIG_TEST(the_firmware_reports_masked_atomics),
        RIG_TEST(on_chip_memory_is_zero_based_shared_and_finite),
        RIG_TEST(huge_untouched_memory_works_at_iova_zero),
        RIG_TEST(an_srq_serves_several_qps_and_warns_at_its_limit),
        RIG_TEST(a_datagram_can_be_answered_from_its_completion),
        RIG_TEST(uc_delivers_and_drops_without_complaint),
        RIG_TEST(a_dci_reaches_many_targets_and_recovers_from_a_dead_one),
        RIG_TEST(a_channel_gets_one_event_for_each_arming),
        RIG_TEST(round_trips_count_waits_and_fences_but_not_batches),
        RIG_TEST(a_timestamp_gives_the_time_of_day),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
