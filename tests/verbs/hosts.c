/* Hosts whose devices are out of reach, each played by a folder in place of sysfs. */
#include <rdmx/rdmx_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/peer.h"
#include "support/scratch.h"

#define NIC "mlx5_77"

static const struct rdmx_ctx_opts detect = {0};

/* libibverbs asks the kernel before it reads sysfs, so a real device cannot be hidden. */
static const char *empty_host(void)
{
    const char *sysfs = new_folder();

    set_variable("SYSFS_PATH", sysfs);
    set_variable("RDMX_DEVICE", NULL);
    set_variable("RDMX_BACKEND", NULL);
    if (rdmx_port_list(0, NULL) != 0)
        skip();
    return sysfs;
}

static void add_nic(const char *sysfs)
{
    put_text_in(sysfs, "class/infiniband/" NIC "/device/numa_node", "1\n");
}

static void add_character_device(const char *sysfs)
{
    put_text_in(sysfs, "class/infiniband_verbs/uverbs77/ibdev", NIC "\n");
}

/* Detect in a new process, to which @library is an empty file. Returns what it printed. */
static const char *detect_without(const char *library)
{
    const char *folder = new_folder();
    char *text = new_memory(4096);
    int ends[2];

    put_text_in(folder, library, "");
    set_variable("LD_LIBRARY_PATH", folder);
    assert_int_equal(pipe(ends), 0);

    pid_t child = fork();

    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        execl("/proc/self/exe", "test-hosts", "--detect", NULL);
        _exit(127);
    }
    close(ends[1]);
    assert_int_equal(wait_status(child), 0);
    assert_true(read(ends[0], text, 4095) > 0);
    close(ends[0]);
    return text;
}

static int print_detection(void)
{
    struct rdmx_ctx *ctx;

    if (rdmx_ctx_open(NULL, &ctx) < 0) {
        puts(rdmx_last_error());
    } else {
        printf("opened %s\n", ctx_info(ctx).device);
        rdmx_ctx_close(ctx);
    }
    return 0;
}

static void a_host_with_no_device_gets_shm(void **state UNUSED)
{
    empty_host();
    assert_string_equal(ctx_info(new_ctx(detect)).device, "shm");
}

static void a_named_device_is_never_replaced_by_shm(void **state UNUSED)
{
    empty_host();
    assert_fails(try_open((struct rdmx_ctx_opts){.device = "mlx5_0"}), -ENODEV);
    assert_says("no RDMA port mlx5_0 (this host has none)");
    assert_fails(try_open((struct rdmx_ctx_opts){.device = ":1"}), -ENODEV);
}

static void a_nic_without_dev_infiniband_names_the_container_flag(void **state UNUSED)
{
    const char *sysfs = empty_host();
    struct rdmx_port port;

    add_nic(sysfs);
    add_character_device(sysfs);
    assert_fails(try_open(detect), -EACCES);
    assert_says("/dev/infiniband/uverbs77 is missing");
    assert_says("--device /dev/infiniband");

    assert_returns(rdmx_port_list(1, &port), 1);
    assert_string_equal(port.device, NIC);
    assert_int_equal(port.port, 0);
    assert_int_equal(port.numa_node, 1);
    assert_has(port.problem, "--device /dev/infiniband");
    assert_ok(try_open((struct rdmx_ctx_opts){.device = "shm"}));
}

static void a_nic_without_uverbs_names_the_module(void **state UNUSED)
{
    add_nic(empty_host());
    assert_fails(try_open(detect), -ENODEV);
    assert_says("modprobe ib_uverbs");
}

static void excluding_every_device_does_not_choose_shm(void **state UNUSED)
{
    add_nic(empty_host());
    assert_fails(try_open((struct rdmx_ctx_opts){.exclude = "mlx5_*"}), -ENODEV);
    assert_says("RDMX_EXCLUDE");
    assert_says(NIC);
}

static void a_host_without_libibverbs_or_a_device_gets_shm(void **state UNUSED)
{
    empty_host();
    assert_string_equal(detect_without("libibverbs.so.1"), "opened shm\n");
}

static void a_nic_without_libibverbs_names_the_package(void **state UNUSED)
{
    add_nic(empty_host());

    const char *sentence = detect_without("libibverbs.so.1");

    assert_has(sentence, "this host has " NIC);
    assert_has(sentence, "install the packages libibverbs1");
}

static void malformed_names_are_refused(void **state UNUSED)
{
    static const char *const names[] = {"mlx5_0:", "mlx5_0:0", "mlx5_0:x", "mlx5_0:1x", "a:256"};

    empty_host();
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_fails(try_open((struct rdmx_ctx_opts){.device = names[i]}), -EINVAL);
        assert_fails(try_open((struct rdmx_ctx_opts){.include = names[i]}), -EINVAL);
        assert_fails(try_open((struct rdmx_ctx_opts){.exclude = names[i]}), -EINVAL);
        assert_says(names[i]);
    }
    assert_fails(try_open((struct rdmx_ctx_opts){.backend = "mlx4"}), -EINVAL);
    assert_says("verbs or mlx5");
}

static void shm_has_no_verbs_objects(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){.device = "shm"});
    struct rdmx_cq *cq = new_cq(ctx, (struct rdmx_cq_opts){0});
    struct rdmx_qp *qp = new_qp(cq, (struct rdmx_qp_opts){0});
    struct rdmx_verbs_addr plain = {.size = sizeof(plain)};
    struct rdmx_qp_addr packed = qp_addr(qp);

    assert_fails(rdmx_ctx_to_verbs(ctx, &(struct ibv_pd *){NULL}), -EOPNOTSUPP);
    assert_fails(rdmx_mr_to_verbs(new_mr(ctx, MEMORY_LIBRARY, 8, 0), &(struct ibv_mr *){NULL}),
                 -EOPNOTSUPP);
    assert_fails(rdmx_cq_to_verbs(cq, &(struct ibv_cq *){NULL}), -EOPNOTSUPP);
    assert_fails(rdmx_qp_to_verbs(qp, &(struct ibv_qp *){NULL}), -EOPNOTSUPP);
    assert_fails(rdmx_qp_addr_to_verbs(&packed, &plain), -EOPNOTSUPP);
    assert_fails(rdmx_qp_addr_from_verbs(ctx, &plain, &packed), -EOPNOTSUPP);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(a_host_with_no_device_gets_shm),
        TEST(a_named_device_is_never_replaced_by_shm),
        TEST(a_nic_without_dev_infiniband_names_the_container_flag),
        TEST(a_nic_without_uverbs_names_the_module),
        TEST(excluding_every_device_does_not_choose_shm),
        TEST(a_host_without_libibverbs_or_a_device_gets_shm),
        TEST(a_nic_without_libibverbs_names_the_package),
        TEST(malformed_names_are_refused),
        TEST(shm_has_no_verbs_objects),
    };

    if (argc == 2 && strcmp(argv[1], "--detect") == 0)
        return print_detection();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
