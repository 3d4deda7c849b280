/* Processes that stop, die, fork and exit while they have a device open. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

/* A second process, connected to the rig's QP. Both see its card. */
struct card {
    struct work write; /* aimed at its memory */
    uint32_t qpn;
    pid_t pid;
};

static struct card *start_partner(struct rig *rig,
                                  void (*act)(struct rig *own, const struct rig *parent))
{
    struct card *card =
        mmap(NULL, sizeof(*card), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t pid = fork();
    struct rig own;
    int status;

    if (!pid) {
        alarm(PATIENCE_S);
        rig_open(&own, 0, 1);
        bring_up(own.qp, usual_attributes(&own, rig->qp->qp_num));
        card->write = work_at(&own, IBV_WR_RDMA_WRITE, 0, 8);
        card->qpn = own.qp->qp_num;
        raise(SIGSTOP);
        if (act)
            act(&own, rig);
        _exit(0);
    }
    assert_int_equal(waitpid(pid, &status, WUNTRACED), pid);
    assert_true(WIFSTOPPED(status));
    card->pid = pid;
    card->write.sge = work_at(rig, IBV_WR_RDMA_WRITE, 0, 8).sge;
    bring_up(rig->qp, usual_attributes(rig, card->qpn));
    return card;
}

static int wait_status(pid_t pid)
{
    int status;

    assert_int_equal(waitpid(pid, &status, 0), pid);
    return status;
}

static void expect_killed(pid_t pid)
{
    int status = wait_status(pid);

    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void a_stopped_peer_answers_and_a_dead_one_does_not(void **state)
{
    struct rig *rig = *state;
    struct card *card = start_partner(rig, NULL);

    run(rig, card->write);
    kill(card->pid, SIGKILL);
    expect_killed(card->pid);
    post(rig->qp, card->write);
    expect(rig->cq, IBV_WC_RETRY_EXC_ERR);
}

static void a_process_reaches_only_its_own_island(void **state)
{
    struct rig *rig = *state;
    struct card *card = start_partner(rig, NULL);
    char request[64];

    snprintf(request, sizeof(request), "island %d 1", card->pid);
    order(request);
    order("island self 1");
    run(rig, card->write);
    order("island self 0");
    post(rig->qp, card->write);
    expect(rig->cq, IBV_WC_RETRY_EXC_ERR);
    kill(card->pid, SIGKILL);
    expect_killed(card->pid);
}

static void add_five_times(struct rig *own, const struct rig *parent)
{
    struct work adds[5];

    for (size_t i = 0; i < 5; i++) {
        adds[i] = work_at(own, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
        adds[i].wr.wr = work_at(parent, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8).wr.wr;
    }
    post_all(own->qp, adds, 5);
    pause();
}

/* With --latency 1000, the peer is killed while the reply is on its way. */
static void a_reply_outlives_its_sender(void **state)
{
    struct rig *rig = *state;
    struct card *card;
    char request[64];

    if (!getenv("RDMX_SIM_TIME"))
        skip();
    card = start_partner(rig, NULL);
    memcpy(rig->local, "a reply", 8);
    run(rig, card->write);
    memset(rig->local, 0, 8);
    card->write.wr.opcode = IBV_WR_RDMA_READ;
    snprintf(request, sizeof(request), "at 750us kill %d 0", card->pid);
    order(request);
    post(rig->qp, card->write);
    usleep(2000);
    expect(rig->cq, IBV_WC_SUCCESS);
    assert_string_equal((char *)rig->local, "a reply");
    expect_killed(card->pid);
}

static void a_process_can_be_killed_after_its_nth_request(void **state)
{
    struct rig *rig = *state;

    for (int count = 1; count <= 5; count++) {
        struct card *card = start_partner(rig, add_five_times);
        char request[64];

        *word_at(rig->remote, 0) = 0;
        snprintf(request, sizeof(request), "kill %d %d", card->pid, count);
        order(request);
        kill(card->pid, SIGCONT);
        expect_killed(card->pid);
        assert_int_equal(*word_at(rig->remote, 0), count);
    }
}

static int turnstile;

/* Virtual time does not schedule flock(), so the partner posts out of turn. */
static void add_after_a_file_lock(struct rig *own, const struct rig *parent)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", turnstile);
    if (flock(open(path, O_RDONLY), LOCK_EX) == 0)
        add_five_times(own, parent);
}

static void requests_are_executed_while_their_process_sleeps(void **state)
{
    struct rig *rig = *state;
    time_t deadline = 0;
    struct card *card;

    turnstile = memfd_create("turnstile", 0);
    assert_int_equal(flock(turnstile, LOCK_EX), 0);
    card = start_partner(rig, add_after_a_file_lock);
    kill(card->pid, SIGCONT);
    usleep(1000);
    flock(turnstile, LOCK_UN);
    while (*word_at(rig->remote, 0) != 5)
        be_patient(&deadline);
    kill(card->pid, SIGKILL);
    expect_killed(card->pid);
    close(turnstile);
}

static void write_and_exit(struct rig *own, const struct rig *parent)
{
    struct work write = work_at(parent, IBV_WR_RDMA_WRITE, 0, 8);

    write.sge = work_at(own, IBV_WR_RDMA_WRITE, 0, 8).sge;
    *word_at(own->local, 0) = 0xb1e;
    usleep(20000); /* so that the simulator has gone to sleep */
    post(own->qp, write);
    exit(0);
}

static void a_request_posted_just_before_exit_is_executed(void **state)
{
    struct rig *rig = *state;
    struct card *card;

    fflush(NULL);
    card = start_partner(rig, write_and_exit);
    kill(card->pid, SIGCONT);
    assert_int_equal(wait_status(card->pid), 0);
    assert_int_equal(*word_at(rig->remote, 0), 0xb1e);
}

static void a_forked_child_cannot_use_its_parents_context(void **state)
{
    struct rig *rig = *state;
    pid_t pid = fork();

    if (!pid)
        _exit(ibv_destroy_qp(rig->qp));
    assert_int_equal(WEXITSTATUS(wait_status(pid)), EACCES);
    run(rig, work_at(rig, IBV_WR_RDMA_WRITE, 0, 8));
}

static void a_forked_child_can_make_things_in_its_parents_context(void **state)
{
    struct rig *rig = *state;
    pid_t pid = fork();

    if (!pid) {
        struct ibv_dm *dm = ibv_alloc_dm(rig->context, &(struct ibv_alloc_dm_attr){.length = 64});
        struct ibv_pd *pd = ibv_alloc_pd(rig->context);
        uint64_t word = 7;

        if (!dm || !pd || ibv_memcpy_to_dm(dm, 0, &word, 8) || !ibv_reg_mr(pd, &word, 8, 0))
            _exit(1);
        _exit(ibv_reg_mr(rig->pd, &word, 8, 0) ? 2 : errno);
    }
    assert_int_equal(WEXITSTATUS(wait_status(pid)), EACCES);
    run(rig, work_at(rig, IBV_WR_RDMA_WRITE, 0, 8));
}

static void a_forked_child_cannot_ring_its_parents_doorbell(void **state)
{
    struct rig *rig = *state;
    uint64_t violations = counter("violations");
    time_t deadline = 0;
    pid_t pid;

    order("expect self 1");
    pid = fork();
    if (!pid) {
        post(rig->qp, work_at(rig, IBV_WR_RDMA_WRITE, 0, 8));
        _exit(0);
    }
    assert_int_equal(waitpid(pid, NULL, 0), pid);
    for (; counter("violations") == violations; be_patient(&deadline))
        usleep(20000); /* the simulator looks four times a second */
    run(rig, work_at(rig, IBV_WR_RDMA_WRITE, 0, 8));
}

/* exec() leaves the process alive, so only its sockets can show that the device was closed. */
static void fork_and_become_another_program(struct rig *own, const struct rig *parent)
{
    pid_t self = getpid();
    int started[2];
    char byte;

    (void)own, (void)parent;
    if (pipe(started) < 0)
        _exit(1);
    if (!fork()) {
        close(started[1]);
        while (getppid() == self)
            usleep(1000);
        _exit(0);
    }
    close(started[1]);
    if (read(started[0], &byte, 1) == 0) /* the child has run its fork handlers */
        execlp("sh", "sh", "-c", "kill -STOP $$", NULL);
}

static void a_forked_child_does_not_keep_its_parents_device_open(void **state)
{
    struct rig *rig = *state;
    struct card *card = start_partner(rig, fork_and_become_another_program);

    kill(card->pid, SIGCONT);
    assert_int_equal(waitpid(card->pid, NULL, WUNTRACED), card->pid);
    post(rig->qp, card->write);
    expect(rig->cq, IBV_WC_RETRY_EXC_ERR);
    kill(card->pid, SIGKILL);
    expect_killed(card->pid);
}

static void fork_and_die(struct rig *own, const struct rig *parent)
{
    (void)own;
    /* With no fork handlers, the child keeps every descriptor. It ends with the test. */
    if (!syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0))
        is_readable(parent->context->async_fd, PATIENCE_S * 1000);
    kill(getpid(), SIGKILL);
}

static void a_cloned_child_does_not_hide_its_parents_death(void **state)
{
    struct rig *rig = *state;
    struct card *card = start_partner(rig, fork_and_die);

    kill(card->pid, SIGCONT);
    expect_killed(card->pid);
    post(rig->qp, card->write);
    expect(rig->cq, IBV_WC_RETRY_EXC_ERR);
}

static void closed_standard_descriptors_stay_closed(void **state)
{
    pid_t pid = fork();
    struct rig own;

    (void)state;
    if (!pid) {
        for (int fd = 0; fd <= STDERR_FILENO; fd++)
            close(fd);
        rig_open(&own, 0, 1);
        _exit(!ibv_create_comp_channel(own.context) || dup(own.context->cmd_fd) != 0 ||
              dup(0) != 1 || dup(0) != 2);
    }
    assert_int_equal(wait_status(pid), 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_stopped_peer_answers_and_a_dead_one_does_not),
        RIG_TEST(a_process_reaches_only_its_own_island),
        RIG_TEST(a_reply_outlives_its_sender),
        RIG_TEST(a_process_can_be_killed_after_its_nth_request),
        RIG_TEST(requests_are_executed_while_their_process_sleeps),
        RIG_TEST(a_request_posted_just_before_exit_is_executed),
        RIG_TEST(a_forked_child_cannot_use_its_parents_context),
        RIG_TEST(a_forked_child_can_make_things_in_its_parents_context),
        RIG_TEST(a_forked_child_cannot_ring_its_parents_doorbell),
        RIG_TEST(a_forked_child_does_not_keep_its_parents_device_open),
        RIG_TEST(a_cloned_child_does_not_hide_its_parents_death),
        RIG_TEST(closed_standard_descriptors_stay_closed),
    };

    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
