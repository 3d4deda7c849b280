/* On the simulator, a primary loses its RDMA link while its control links go on. */
#include <stdlib.h>

#include "cluster/split.h"
#include "rig.h"
#include "support/control.h"

static void use_the_other_device(void *state UNUSED, void *arg UNUSED)
{
    setenv("RDMX_DEVICE", "mlx5_1", 1);
}

static void it_is_replaced_and_comes_back_with_its_link(void **state UNUSED)
{
    struct plan plan = new_plan(2, 1);

    plan.failure_timeout_us = QUICK_US;

    struct rig rig = new_rig_of(plan, 2, use_the_other_device);

    set_record(&rig, 1);
    tell_simulator("port mlx5_1:1 down");

    uint64_t since = clock_us();

    assert_int_equal(get_record(&rig), 1);
    assert_in_range(clock_us() - since, QUICK_US / 2, 2 * QUICK_US);
    assert_int_equal(primary_of(&rig), 1);
    assert_int_equal(node_at(&rig, 0).state, RDMX_ALIVE);
    assert_int_equal(node_at(&rig, 0).copy, RDMX_NO_COPY);
    set_record(&rig, 2);
    tell_simulator("port mlx5_1:1 up");
    await_copy(&rig, 0, RDMX_BACKUP);
    expect_on(&rig, 0, 2);
}

static void a_backup_that_cannot_patch_is_dropped(void **state UNUSED)
{
    struct plan plan = new_plan(3, 1);

    plan.failure_timeout_us = QUICK_US;

    struct rig rig = new_rig_of(plan, 3, NULL);

    set_record(&rig, 1);
    tell_simulator("island %d 1", rig.pids[1]);
    peer_kill(rig.nodes[2]);
    await_copy(&rig, 1, RDMX_FILLING);
    assert_int_equal(get_record(&rig), 1);
    tell_simulator("island %d 0", rig.pids[1]);
    await_copy(&rig, 1, RDMX_BACKUP);
    expect_on(&rig, 1, 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(it_is_replaced_and_comes_back_with_its_link),
        TEST(a_backup_that_cannot_patch_is_dropped),
    };

    return run_job_tests(tests, argc, argv);
}
