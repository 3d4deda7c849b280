/*
 * Another local user, made here, against a simulator or a launcher that was started for this test.
 * tests/shm has the same for a context.
 */
#include <grp.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "support/peer.h"

#define NOBODY 65534

struct door {
    struct sockaddr_un address;
    int type;
    char request[32]; /* one that its owner gets an answer to */
    int result;       /* 1 for an answer, 0 for a hang-up, or connect()'s negative errno */
};

static void knock(void *state UNUSED, void *arg)
{
    struct door *door = arg;
    int fd = socket(AF_UNIX, door->type | SOCK_CLOEXEC, 0);
    char byte;

    assert_return_code(fd, errno);
    if (connect(fd, (struct sockaddr *)&door->address, sizeof(door->address)) < 0) {
        door->result = -errno;
    } else {
        send(fd, door->request,
             door->type == SOCK_STREAM ? strlen(door->request) : sizeof(door->request),
             MSG_NOSIGNAL);
        assert_true(turns_readable(fd, PATIENCE_US));
        door->result = recv(fd, &byte, 1, 0) > 0;
    }
    close(fd);
}

static void become_nobody(void *state UNUSED, void *arg UNUSED)
{
    assert_return_code(setgroups(0, NULL), errno);
    assert_return_code(setgid(NOBODY), errno);
    assert_return_code(seteuid(NOBODY), errno);
}

static int visit(struct door door)
{
    struct peer *other = peer_fork();

    peer_call(other, become_nobody, &door, sizeof(door));
    peer_call(other, knock, &door, sizeof(door));
    peer_kill(other);
    return door.result;
}

/* The socket that @variable names with @suffix, which answers us and is closed to the other. */
static struct door expect_shut(const char *variable, const char *suffix, struct door door)
{
    const char *path = getenv(variable);

    if (geteuid() != 0)
        skip();
    assert_true(path && path[0] == '/');
    door.address.sun_family = AF_UNIX;
    snprintf(door.address.sun_path, sizeof(door.address.sun_path), "%s%s", path, suffix);
    knock(NULL, &door);
    assert_int_equal(door.result, 1);
    assert_int_equal(visit(door), -EACCES);
    return door;
}

static int visit_with_modes(struct door door, mode_t folder_mode, mode_t socket_mode)
{
    struct sockaddr_un copy = door.address;
    const char *folder = dirname(copy.sun_path);

    assert_return_code(chmod(folder, folder_mode), errno);
    if (socket_mode)
        assert_return_code(chmod(door.address.sun_path, socket_mode), errno);

    int result = visit(door);

    assert_return_code(chmod(folder, 0700), errno);
    return result;
}

static void the_simulator_refuses_another_user_whatever_the_modes(void **state UNUSED)
{
    struct door device = {.type = SOCK_SEQPACKET};
    struct door control = {.type = SOCK_SEQPACKET, .request = "counters self"};

    device = expect_shut("RDMX_SIM_DIR", "/uverbs0", device);
    control = expect_shut("RDMX_SIM_CONTROL", "", control);
    assert_int_equal(visit_with_modes(device, 0711, 0666), 0);
    assert_int_equal(visit_with_modes(control, 0711, 0666), 0);
}

static void memcached_refuses_another_user_even_in_an_open_folder(void **state UNUSED)
{
    struct door door = {.type = SOCK_STREAM, .request = "version\r\n"};

    door = expect_shut("RDMX_MEMCACHED", "", door);
    assert_int_equal(visit_with_modes(door, 0711, 0), -EACCES);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(the_simulator_refuses_another_user_whatever_the_modes,
                                  release_all),
        cmocka_unit_test_teardown(memcached_refuses_another_user_even_in_an_open_folder,
                                  release_all),
    };

    if (argc != 2) {
        fputs("Usage: rdmx sim|launch -- test-access-others PATTERN\n", stderr);
        return 2;
    }
    cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
