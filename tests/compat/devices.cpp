/* Hosts unlike the authors': two RoCE devices with an MTU of 1024 and 64 KiB on each chip. */
#include <atomic>
#include <thread>

#include "fixture.h"

static void expect_device(RdmaContext &context, const char *name, uint8_t index)
{
    assert_string_equal(ibv_get_device_name(context.ctx->device), name);
    assert_int_equal(context.devIndex, index);
    assert_true(destoryContext(&context));
}

static std::string listed(int index)
{
    ibv_device **list = ibv_get_device_list(nullptr);
    std::string name = ibv_get_device_name(list[index]);

    ibv_free_device_list(list);
    return name;
}

/* First, as the notice comes only once in a process. */
static void a_gid_index_that_is_wrong_here_gives_way(void ** /* state */)
{
    RdmaContext context;

    expect_output(STDERR_FILENO, "no usable GID 200", [&] { createContext(&context, 1, 200); });
    assert_in_range(context.gidIndex, 0, 199);
    assert_int_not_equal(context.gid.global.interface_id, 0);
    assert_true(destoryContext(&context));
}

static void the_index_chooses_the_device(void ** /* state */)
{
    RdmaContext context;

    for (uint8_t index = 0; index < 2; index++) {
        assert_true(createContext(&context, 1, 1, index));
        expect_device(context, listed(index).c_str(), index);
    }
    expect_refusal("no device number 2", [&] { return createContext(&context, 1, 1, 2); });
    expect_refusal(":9", [&] { return createContext(&context, 9); });
    assert_null(context.ctx);
}

static void an_unplugged_first_device_leads_to_the_second(void ** /* state */)
{
    const std::string control = "rdmx sim --control 'port " + listed(0);
    const std::string cure = "RDMX_DEVICE=" + listed(1);
    RdmaContext context;

    /* NOLINTBEGIN(cert-env33-c): the commands are the test's own */
    assert_int_equal(system((control + ":1 down'").c_str()), 0);
    expect_refusal(cure.c_str(), [&] { return createContext(&context); });
    assert_int_equal(system((control + ":1 up'").c_str()), 0);
    /* NOLINTEND(cert-env33-c) */
}

static void variables_override_the_arguments(void ** /* state */)
{
    RdmaContext context;

    setenv("RDMX_DEVICE", listed(1).c_str(), 1);
    setenv("RDMX_GID_INDEX", "0", 1);
    assert_true(createContext(&context, 9, 1, 7));
    assert_int_equal(context.port, 1);
    assert_int_equal(context.gidIndex, 0);
    expect_device(context, listed(1).c_str(), 1);

    setenv("RDMX_DEVICE", "shm", 1);
    expect_refusal("rdmx sim", [&] { return createContext(&context); });
    unsetenv("RDMX_DEVICE");
    unsetenv("RDMX_GID_INDEX");
}

static void more_on_chip_memory_than_there_is_comes_from_the_host(void **state)
{
    constexpr uint64_t size = 256 << 10;
    Pair &p = pair_of(state);
    ibv_mr *mr = nullptr;

    assert_int_equal(kMaxDeviceMemorySize, 64 << 10);
    setenv("RDMX_NATIVE_ONLY", "1", 1);
    expect_refusal("64 KiB", [&] { return createMemoryRegionOnChip(0, size, &p.remote.context); });
    unsetenv("RDMX_NATIVE_ONLY");
    expect_output(STDERR_FILENO, "host memory",
                  [&] { mr = createMemoryRegionOnChip(0, size, &p.remote.context); });
    assert_non_null(mr);

    assert_true(rdmaFetchAndAdd(p.local.qp, p.local.at(0), size - 8, 3, p.lkey, mr->rkey));
    p.expect(IBV_WC_FETCH_ADD, 0);
    assert_true(rdmaRead(p.local.qp, p.local.at(0), size - 4096, 4096, p.lkey, mr->rkey));
    p.expect(IBV_WC_RDMA_READ, 0);
    assert_int_equal(p.local.words[510], 0);
    assert_int_equal(p.local.words[511], 3);
}

/* It takes ten seconds, so it stands here, where it runs only once. */
static void a_wait_for_an_unsignalled_request_ends_and_a_server_waits_on(void **state)
{
    Pair &p = pair_of(state);
    std::atomic<int> served(0);
    ibv_wc wc;

    std::thread server([&] {
        ibv_wc message;

        rdmaReceive(p.remote.qp, p.remote.at(1), 8, p.remote.mr->lkey);
        rdmaWrite(p.remote.qp, p.remote.at(2), p.local.at(2), 8, p.remote.mr->lkey,
                  p.local.mr->rkey, -1, false);
        served = pollWithCQ(p.remote.cq, 1, &message);
    });

    usleep(200000);
    assert_true(rdmaRead(p.local.qp, p.local.at(0), p.remote.at(0), 8, p.lkey, p.rkey, false));
    expect_refusal("signalled", [&] { return pollWithCQ(p.local.cq, 1, &wc) != -1; });
    assert_int_not_equal(wc.status, IBV_WC_SUCCESS);
    assert_true(rdmaSend(p.local.qp, p.local.at(0), 8, p.lkey));
    p.expect(IBV_WC_SEND, 0);
    server.join();
    assert_int_equal(served, 1);
}

int main()
{
    const CMUnitTest devices[] = {
        cmocka_unit_test(a_gid_index_that_is_wrong_here_gives_way),
        cmocka_unit_test(the_index_chooses_the_device),
        cmocka_unit_test(an_unplugged_first_device_leads_to_the_second),
        cmocka_unit_test(variables_override_the_arguments),
        PAIR_TEST(more_on_chip_memory_than_there_is_comes_from_the_host),
        PAIR_TEST(a_wait_for_an_unsignalled_request_ends_and_a_server_waits_on),
    };

    for (const char *name : {"RDMX_DEVICE", "RDMX_GID_INDEX", "RDMX_INCLUDE", "RDMX_EXCLUDE"})
        unsetenv(name);
    return cmocka_run_group_tests(devices, nullptr, nullptr) != 0;
}
