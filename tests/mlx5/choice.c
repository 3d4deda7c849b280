/* When the mlx5 back end becomes the default, and who gets a doorbell register. */
#include <stdlib.h>

#include "backend/mlx5/ring.h"
#include "support/pair.h"

/* More than the simulator is given registers. */
#define MOST_CQS 256

static int clear_variables(void **state UNUSED)
{
    return unsetenv("RDMX_BACKEND") || unsetenv("RDMX_DEVICE") || unsetenv("MLX5_SHUT_UP_BF");
}

static void it_is_the_default_after_its_check(void **state UNUSED)
{
    struct rdmx_ctx_info info = ctx_info(new_ctx((struct rdmx_ctx_opts){0}));

    assert_string_equal(info.backend, "mlx5");
    assert_non_null(strstr(info.reason, "passed its loopback check"));
}

static void a_failed_check_leaves_verbs_and_says_why(void **state UNUSED)
{
    struct rdmx_ctx_info info = ctx_info(new_ctx((struct rdmx_ctx_opts){0}));

    assert_string_equal(info.backend, "verbs");
    assert_non_null(strstr(info.reason, "failed its loopback check: over RC"));
    assert_non_null(strstr(info.reason, "timeout"));
}

static void an_atomic_that_fails_the_check_is_not_offered(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){.backend = "verbs"});

    ctx->wide_big_endian = false; /* as if the device replied otherwise than we expect */
    assert_ok(rdmxi_mlx5_take_over(ctx, false));

    struct rdmx_ctx_info info = ctx_info(ctx);

    assert_string_equal(info.backend, "mlx5");
    assert_int_equal(info.wide_atomics, RDMX_ABSENT);
    assert_int_equal(info.masked_atomics, RDMX_NATIVE);
    assert_non_null(strstr(info.reason, "failed wide CAS"));
}

static void registers_are_exclusive_until_they_run_out(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct rdmx_qp_opts small = {.depth = 2, .recv_depth = 1};
    struct rdmx_mr *mr = new_mr(ctx, MEMORY_LIBRARY, 4096, RDMX_REMOTE_ALL);
    uintptr_t *registers = new_memory(MOST_CQS * sizeof(*registers));
    struct rdmx_qp *qp;
    size_t count = 0;

    for (;; count++) {
        assert_true(count < MOST_CQS);
        qp = new_qp(new_cq(ctx, (struct rdmx_cq_opts){.depth = 8}), small);
        registers[count] = to_mlx5_qp(qp)->sq.bell->reg;
        for (size_t i = 0; i < count; i++)
            assert_int_not_equal(registers[i], registers[count]);
        if (qp_info(qp).shared_doorbell)
            break;
    }
    assert_true(count >= 2);

    /* One that shares still works, without BlueFlame. */
    assert_int_equal(to_mlx5_qp(qp)->sq.bell->half_bytes, 0);
    connect_both(qp, new_qp(qp->cq, small));
    assert_ok(rdmx_qp_faa(qp, rdmx_mr_remote(mr, 0), 7, rdmx_mr_local(mr, 8), 0, RDMX_WAIT));
    assert_int_equal(*(uint64_t *)rdmx_mr_local(mr, 0).addr, 7);
}

static uint32_t blueflame_bytes(void)
{
    struct rdmx_cq *cq = new_cq(new_ctx((struct rdmx_ctx_opts){0}), (struct rdmx_cq_opts){0});

    return to_mlx5_qp(new_qp(cq, (struct rdmx_qp_opts){0}))->sq.bell->half_bytes;
}

static void libmlx5s_switch_turns_blueflame_off(void **state UNUSED)
{
    assert_int_not_equal(blueflame_bytes(), 0);
    assert_ok(setenv("MLX5_SHUT_UP_BF", "1", 1));
    assert_int_equal(blueflame_bytes(), 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest slow[] = {
        cmocka_unit_test_setup_teardown(a_failed_check_leaves_verbs_and_says_why, clear_variables,
                                        release_all),
    };
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(an_atomic_that_fails_the_check_is_not_offered,
                                        clear_variables, release_all),
        cmocka_unit_test_setup_teardown(it_is_the_default_after_its_check, clear_variables,
                                        release_all),
        cmocka_unit_test_setup_teardown(libmlx5s_switch_turns_blueflame_off, clear_variables,
                                        release_all),
        cmocka_unit_test_setup_teardown(registers_are_exclusive_until_they_run_out, clear_variables,
                                        release_all),
    };

    if (argc == 2 && strcmp(argv[1], "slow") == 0)
        return cmocka_run_group_tests_name("mlx5 on a slow device", slow, NULL, NULL);
    return cmocka_run_group_tests_name("mlx5 choice", tests, NULL, NULL);
}
