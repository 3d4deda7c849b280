/* What shm shares between processes may change, so two releases must not meet. */
#include <pthread.h>
#include <unistd.h>

#include "backend/shm/channel.h"
#include "util/random.h"

#include "formats/recorded.h"

static void *greet_as_a_later_release(void *listener)
{
    const struct hello hello[2] = {{.version = SHM_VERSION + 1, .files = 1}};

    if (turns_readable(*(int *)listener, PATIENCE_US)) {
        int fd = accept(*(int *)listener, NULL, NULL);

        send(fd, hello, sizeof(hello), MSG_NOSIGNAL);
        close(fd);
    }
    return NULL;
}

static void a_later_version_is_refused(void **state)
{
    uint8_t gid[16];
    int files[STORE_FILES];
    pthread_t owner;

    (void)state;
    assert_ok(random_bytes(gid, sizeof(gid)));

    struct socket_name name = rdmxi_shm_name(gid, sizeof(gid));
    int listener = rdmxi_shm_socket(SOCK_SEQPACKET, &name);

    assert_ok(listen(listener, 1));
    assert_ok(pthread_create(&owner, NULL, greet_as_a_later_release, &listener));
    assert_fails(rdmxi_shm_fetch_files(gid, files), -EPROTO);
    assert_mentions("use one release");
    pthread_join(owner, NULL);
    close(listener);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_later_version_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
