/* Senders that pause or die in the middle of a message. Touching its source holds them there. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "suite.h"

static struct {
    void *page;
    void (*meanwhile)(void);
    struct sigaction former;
    struct rdmx_qp *receiver;
    sem_t reached;
} trap;

static void spring(int signal)
{
    sigaction(signal, &trap.former, NULL);
    mprotect(trap.page, 1, PROT_READ | PROT_WRITE);
    trap.meanwhile();
}

/* A blocking send of the first word of @mr, in the middle of which @meanwhile runs. */
static int send_around(struct rdmx_qp *qp, struct rdmx_mr *mr, void (*meanwhile)(void))
{
    struct rdmx_local source = rdmx_mr_local(mr, 0);

    trap.page = source.addr;
    trap.meanwhile = meanwhile;
    assert_ok(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = spring}, &trap.former));
    assert_ok(mprotect(trap.page, 1, PROT_NONE));
    return rdmx_qp_send(qp, PAIR_PEER, source, 8, 0, RDMX_WAIT);
}

static void dawdle(void)
{
    sem_post(&trap.reached);
    usleep(50000);
}

static void *stop_when_reached(void *unused)
{
    sem_wait(&trap.reached);
    rdmx_qp_stop(trap.receiver);
    return unused;
}

static void stopping_a_qp_waits_for_a_message_that_has_begun(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.ctx.ack_timeout_us = 4000000});
    pthread_t stopper;

    p->bytes[0] = 41;
    target_recv(p, 0, 8, 1);
    trap.receiver = p->target.qp;
    sem_init(&trap.reached, 0, 0);
    assert_ok(pthread_create(&stopper, NULL, stop_when_reached, NULL));

    int rc = send_around(p->qp, p->mr, dawdle);

    assert_ok(pthread_join(stopper, NULL));
    assert_ok(rc);
    expect_received(p, 1, RDMX_OP_RECV);
    assert_int_equal(target_word(p, 0), 41);
}

static void stop_receiver(void)
{
    rdmx_qp_stop(trap.receiver);
}

static void a_send_that_outlasts_that_wait_fails(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.ctx.ack_timeout_us = 1000});

    target_recv(p, 0, 8, 1);
    trap.receiver = p->target.qp;
    assert_fails(send_around(p->qp, p->mr, stop_receiver), -EHOSTUNREACH);
    assert_int_equal(target_completion(p).status, -ECANCELED);
}

static void freeze(void)
{
    raise(SIGSTOP);
}

static void send_and_freeze(void *state UNUSED, void *arg)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    struct rdmx_qp *qp = new_qp(new_cq(ctx, (struct rdmx_cq_opts){0}),
                                (struct rdmx_qp_opts){.type = RDMX_QP_DC_INITIATOR});

    assert_ok(rdmx_qp_connect(qp, NULL));
    assert_ok(rdmx_qp_set_peer(qp, PAIR_PEER, new_ah(ctx, arg)));
    send_around(qp, new_mr(ctx, MEMORY_LIBRARY, 8, 0), freeze);
}

static void assert_target_stays_idle(struct pair *p)
{
    struct rdmx_completion done;

    for (int round = 0; round < 3; round++) {
        usleep(20000);
        for (int i = 0; i < 1000; i++)
            assert_returns(rdmx_cq_poll(p->target.cq, 1, &done), 0);
    }
}

static void a_receive_returns_when_its_sender_dies_and_no_sooner(void **state UNUSED)
{
    struct peer *sender = peer_fork();
    struct pair *p = pair_open((struct shape){.type = RDMX_QP_DC_INITIATOR});
    struct rdmx_qp_addr target = qp_addr(p->target.qp);
    int status;

    target_recv(p, 0, 8, 1);
    peer_start(sender, send_and_freeze, &target, sizeof(target));
    assert_true(waitpid(-1, &status, WUNTRACED) > 0 && WIFSTOPPED(status));
    assert_target_stays_idle(p);

    /* More than the queue remembers claims of. */
    for (uint64_t tag = 2; tag < 2000; tag++) {
        target_recv(p, 8, 8, tag);
        assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT));
        expect_received(p, tag, RDMX_OP_RECV);
    }
    peer_kill(sender);
    assert_target_stays_idle(p);
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT));
    expect_received(p, 1, RDMX_OP_RECV);
}

int run_sender_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(stopping_a_qp_waits_for_a_message_that_has_begun),
        TEST(a_send_that_outlasts_that_wait_fails),
        TEST(a_receive_returns_when_its_sender_dies_and_no_sooner),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
