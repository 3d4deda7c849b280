/* The library's descriptors, beside closed standard ones and across fork(). */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <rdmx/rdmx_msg.h>

#include "suite.h"

#define MAX_FDS 256

/* Whatever is no file: sockets, and what epoll and timers use. */
static int count_signs_of_life(void)
{
    int count = 0;

    for (int fd = 0; fd < MAX_FDS; fd++) {
        char path[32], target[32] = "";

        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof(target) - 1) > 0)
            count += strncmp(target, "socket:", 7) == 0 || strncmp(target, "anon_inode:", 11) == 0;
    }
    return count;
}

static struct rdmx_msg *open_endpoint(struct rdmx_ctx *ctx)
{
    struct rdmx_msg_opts opts = {.size = sizeof(opts), .flags = RDMX_MSG_WAKEUP};
    struct rdmx_msg *msg = NULL;

    rdmx_msg_open(ctx, 0, 1, &opts, &msg);
    return msg;
}

static void closed_standard_descriptors_stay_closed(void **state UNUSED)
{
    struct pair *other = pair_open((struct shape){.type = RDMX_QP_UD, .forked = true});
    struct rdmx_qp_addr addr = qp_addr(other->qp);
    struct rdmx_ctx *ctx = NULL;
    struct rdmx_ah *ah = NULL;
    int saved[3], taken = 0;

    for (int fd = 0; fd < 3; fd++) {
        saved[fd] = fcntl(fd, F_DUPFD_CLOEXEC, 3);
        close(fd);
    }
    rdmx_ctx_open(NULL, &ctx);
    rdmx_ah_open(ctx, &addr, &ah);

    struct rdmx_msg *msg = open_endpoint(ctx);

    for (int fd = 0; fd < 3; fd++) {
        taken += fcntl(fd, F_GETFD) >= 0;
        dup2(saved[fd], fd);
        close(saved[fd]);
    }
    assert_int_equal(taken, 0);
    assert_true(ah && msg);
    rdmx_msg_close(msg);
    rdmx_ah_close(ah);
    rdmx_ctx_close(ctx);
}

static atomic_bool enough;

static void *churn(void *ctx)
{
    while (!enough)
        rdmx_msg_close(open_endpoint(ctx));
    return NULL;
}

static void a_child_keeps_no_sign_of_life_whenever_it_is_forked(void **state UNUSED)
{
    int before = count_signs_of_life(), kept = 0;
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){0});
    pthread_t thread;

    assert_true(count_signs_of_life() > before);
    assert_ok(pthread_create(&thread, NULL, churn, ctx));
    for (int i = 0; i < 50; i++) {
        pid_t child = fork();

        if (child == 0)
            _exit(count_signs_of_life() != before);
        kept += wait_status(child) != 0;
    }
    enough = true;
    pthread_join(thread, NULL);
    assert_int_equal(kept, 0);
}

/* Returns the number of the first step that went wrong. */
static int misuse(struct pair *p, struct rdmx_msg *msg)
{
    int own_file = open("/dev/null", O_RDONLY | O_CLOEXEC);
    struct rdmx_mr *mr;

    if (word_here(p, 0) != 7)
        return 1;
    memset(p->bytes, 0xff, 8);
    if (write_word(p, there(p, 0), 9) >= 0)
        return 2;
    if (rdmx_mr_alloc(p->ctx, 8, 0, &mr) != -EBADF || !strstr(rdmx_last_error(), "fork()"))
        return 3;
    rdmx_msg_close(msg);
    release_all(NULL);
    return fcntl(own_file, F_GETFD) < 0 ? 4 : 0;
}

static void a_child_that_uses_and_closes_what_it_inherited_harms_nobody(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.cq.flags = RDMX_CQ_WAKEUP});
    struct rdmx_msg *msg = open_endpoint(p->ctx);

    assert_ok(write_word(p, there(p, 0), 7));
    assert_ok(read_word(p, there(p, 0)));
    target_recv(p, 64, 8, 1);

    pid_t child = fork();

    if (child == 0)
        _exit(misuse(p, msg));
    assert_int_equal(wait_status(child), 0);
    rdmx_msg_close(msg);
    assert_int_equal(word_here(p, 0), 7);
    assert_int_equal(target_word(p, 0), 7);
    assert_ok(rdmx_qp_send(p->qp, PAIR_PEER, here(p, 0), 8, 0, RDMX_WAIT));
    expect_received(p, 1, RDMX_OP_RECV);
}

int run_descriptor_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(closed_standard_descriptors_stay_closed),
        TEST(a_child_keeps_no_sign_of_life_whenever_it_is_forked),
        TEST(a_child_that_uses_and_closes_what_it_inherited_harms_nobody),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
