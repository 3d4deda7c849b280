#include "fixture.h"

#include <sys/mman.h>

#include <cstdio>

static constexpr unsigned test_deadline_s = 120;
static constexpr uint64_t settle_id = 0x5e771e;

void End::open()
{
    assert_true(createContext(&context));
    cq = ibv_create_cq(context.ctx, 128, nullptr, nullptr, 0);
    assert_non_null(cq);
    words = new uint64_t[end_words]();
    mr = createMemoryRegion(at(0), end_words * 8, &context);
    assert_non_null(mr);
}

void End::close()
{
    if (qp)
        assert_int_equal(ibv_destroy_qp(qp), 0);
    assert_int_equal(ibv_destroy_cq(cq), 0);
    assert_int_equal(ibv_dereg_mr(mr), 0);
    assert_true(destoryContext(&context));
    delete[] words;
}

RdmaOpRegion Pair::region(size_t word, uint64_t size) const
{
    RdmaOpRegion region = {};

    region.source = local.at(word);
    region.dest = remote.at(word);
    region.size = size;
    region.lkey = lkey;
    region.is_on_chip = false;
    region.remoteRKey = rkey;
    return region;
}

void Pair::expect(ibv_wc_opcode opcode, uint64_t wr_id)
{
    ibv_wc wc;

    assert_int_equal(pollWithCQ(local.cq, 1, &wc), 1);
    assert_int_equal(wc.status, IBV_WC_SUCCESS);
    assert_int_equal(wc.opcode, opcode);
    assert_int_equal(wc.wr_id, wr_id);
    assert_int_equal(wc.qp_num, local.qp->qp_num);
    assert_int_equal(pollOnce(local.cq, 1, &wc), 0);
}

void Pair::settle()
{
    assert_true(rdmaRead(local.qp, local.at(end_words - 1), remote.at(end_words - 1), 8, lkey, rkey,
                         true, settle_id));
    expect(IBV_WC_RDMA_READ, settle_id);
}

bool Pair::is_connectx() const
{
    return strncmp(ibv_get_device_name(local.context.ctx->device), "mlx5", 4) == 0;
}

static void connect_to(End &end, ibv_qp *qp, End &peer, const ibv_qp *peer_qp)
{
    assert_true(modifyQPtoInit(qp, &end.context));
    assert_true(
        modifyQPtoRTR(qp, peer_qp->qp_num, peer.context.lid, peer.context.gid.raw, &end.context));
    assert_true(modifyQPtoRTS(qp));
}

void connect_ends(End &a, ibv_qp **a_qp, End &b, ibv_qp **b_qp, ibv_qp_type type)
{
    assert_true(createQueuePair(a_qp, type, a.cq, &a.context));
    assert_true(createQueuePair(b_qp, type, b.cq, &b.context));
    connect_to(a, *a_qp, b, *b_qp);
    connect_to(b, *b_qp, a, *a_qp);
}

int open_pair(void **state)
{
    Pair *p = new Pair;

    alarm(test_deadline_s);
    *state = p;
    p->local.open();
    p->remote.open();
    connect_ends(p->local, &p->local.qp, p->remote, &p->remote.qp);
    p->lkey = p->local.mr->lkey;
    p->rkey = p->remote.mr->rkey;
    return 0;
}

int close_pair(void **state)
{
    Pair &p = pair_of(state);

    p.local.close();
    p.remote.close();
    delete &p;
    return 0;
}

void expect_output(int fd, const char *text, const std::function<void()> &action)
{
    const int saved = dup(fd), capture = memfd_create("output", 0);
    char output[4096] = "";

    fflush(nullptr);
    dup2(capture, fd);
    action();
    fflush(nullptr);
    dup2(saved, fd);
    assert_true(pread(capture, output, sizeof(output) - 1, 0) >= 0);
    close(capture);
    close(saved);
    if (!strstr(output, text))
        fail_msg("\"%s\" is not in \"%s\"", text, output);
}

void expect_refusal(const char *text, const std::function<bool()> &call)
{
    bool succeeded = true;

    expect_output(STDERR_FILENO, text, [&] { succeeded = call(); });
    assert_false(succeeded);
}

void check_batch(Pair &p, decltype(&rdmaWriteBatch) batch, ibv_wc_opcode opcode, int count)
{
    uint64_t *from = opcode == IBV_WC_RDMA_READ ? p.remote.words : p.local.words;
    uint64_t *to = opcode == IBV_WC_RDMA_READ ? p.local.words : p.remote.words;
    std::vector<RdmaOpRegion> regions;

    for (int i = 0; i < 2 * count; i++) {
        from[i] = count + i;
        to[i] = 0;
        if (i % 2 == 0)
            regions.push_back(p.region(i));
    }
    assert_true(batch(p.local.qp, regions.data(), count, true, 77));
    p.expect(opcode, 77);
    for (int i = 0; i < 2 * count; i++)
        assert_int_equal(to[i], i % 2 ? 0 : count + i);

    from[0] = 0xfeed;
    assert_true(batch(p.local.qp, regions.data(), 1, false, 78));
    p.settle();
    assert_int_equal(to[0], 0xfeed);
}
