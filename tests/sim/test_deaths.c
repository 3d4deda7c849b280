/*
 * A process may be killed at any moment, and is not blamed for what the simulator then cannot read.
 * With killer.c in the simulator, each child gets one step further than the last.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

static void use_a_device(void)
{
    int file = memfd_create("shared", 0);
    struct rig rig;

    rig_open(&rig, 0, 1);
    ibv_create_cq(rig.context, 1, NULL, ibv_create_comp_channel(rig.context), 0);
    open_domain(&rig, file, O_CREAT);

    /* Whether shared memory has the same pages again shows only in /proc. */
    assert_int_equal(ftruncate(file, 4096), 0);
    rig.remote = mmap(rig.remote, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
    rig.mr = ibv_reg_mr(rig.pd, rig.local, 2 * AREA_BYTES, ALL_ACCESS);
    rig.remote = mmap(rig.remote, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);

    post_receive(&rig, rig.peer, 0, 128);
    run(&rig, work_at(&rig, IBV_WR_SEND, 0, 128));
    run(&rig, work_at(&rig, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8));
}

/* A violation shows in the simulator's exit status. */
static void a_death_at_any_step_is_no_violation(void **state)
{
    int children = 0, status;

    (void)state;
    do {
        pid_t pid = fork();

        if (!pid) {
            use_a_device();
            _exit(0);
        }
        assert_int_equal(waitpid(pid, &status, 0), pid);
        children++;
    } while (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    assert_int_equal(status, 0);
    assert_true(children > 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_death_at_any_step_is_no_violation)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
