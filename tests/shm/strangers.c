/* Other users, and bad messages on the socket of the test's own context. */
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "suite.h"

#define NOBODY 65534

struct name {
    struct sockaddr_un addr;
    socklen_t len;
};

/* The name on which this process's only context listens. */
static struct name own_listener(void)
{
    for (int fd = 3; fd < 1024; fd++) {
        struct name name = {.len = sizeof(name.addr)};
        socklen_t len = sizeof(int);
        int listens = 0;

        if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &len) == 0 && listens &&
            getsockname(fd, (struct sockaddr *)&name.addr, &name.len) == 0 &&
            memcmp(name.addr.sun_path, "\0rdmx-", 6) == 0)
            return name;
    }
    fail_at(HERE, "the context has no listening socket");
}

static int dial(const struct name *name)
{
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

    assert_return_code(connect(fd, (const struct sockaddr *)&name->addr, name->len), errno);
    return fd;
}

static ssize_t next_message(int fd)
{
    char bytes[256];

    assert_true(turns_readable(fd, PATIENCE_US));
    return recv(fd, bytes, sizeof(bytes), 0);
}

struct visit {
    struct rdmx_qp_addr target;
    struct name name;
};

static void visit_as_nobody(void *state UNUSED, void *arg)
{
    struct visit *visit = arg;
    struct rdmx_ah *ah;

    assert_return_code(seteuid(NOBODY), errno);
    assert_fails(rdmx_ah_open(new_ctx((struct rdmx_ctx_opts){0}), &visit->target, &ah), -EACCES);

    /* The owner refuses too: it hangs up without sending its files. */
    int fd = dial(&visit->name);

    assert_int_equal(next_message(fd), 0);
    close(fd);
}

static void another_user_is_refused(void **state UNUSED)
{
    if (geteuid() != 0)
        skip();

    struct peer *stranger = peer_fork();
    struct pair *p = pair_open((struct shape){.type = RDMX_QP_DC_INITIATOR, .one_ctx = true});
    struct visit visit = {qp_addr(p->target.qp), own_listener()};

    peer_call(stranger, visit_as_nobody, &visit, sizeof(visit));
}

static void a_malformed_call_ends_only_its_own_connection(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.memory = MEMORY_CALLER, .one_ctx = true});
    struct name name = own_listener();

    pair_scramble(p);
    for (size_t len = 1; len <= 160; len++) {
        int fd = dial(&name);

        assert_true(next_message(fd) > 0);
        assert_int_equal(send(fd, p->bytes + 160 * len, len, 0), len);
        assert_int_equal(next_message(fd), 0);
        close(fd);
    }
    assert_ok(write_word(p, there(p, 0), 1));
}

int run_stranger_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(another_user_is_refused),
        TEST(a_malformed_call_ends_only_its_own_connection),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
