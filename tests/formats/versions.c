/* What processes send each other may change, so that of another version is refused. */
#include <endian.h>
#include <pthread.h>
#include <unistd.h>

#include "backend/shm/channel.h"
#include "util/hash.h"
#include "util/random.h"

#undef fail /* cmocka has one too */
#include "support/pair.h"

#define assert_refused(call)                                                                       \
    (assert_fails((call), -EPROTO), assert_non_null(strstr(rdmx_last_error(), "one release")))

/* Every packed address has its version second, and ends in a checksum. */
static void raise_version(uint8_t *bytes, size_t len)
{
    bytes[1]++;

    uint32_t sum = htole32(XXH32(bytes, len - sizeof(sum), 0));

    memcpy(bytes + len - sizeof(sum), &sum, sizeof(sum));
}

static void a_later_address_is_refused(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx((struct rdmx_ctx_opts){.device = "shm"});
    struct rdmx_qp *qp = new_qp(new_cq(ctx, (struct rdmx_cq_opts){0}), (struct rdmx_qp_opts){0});
    struct rdmx_qp_addr peer = qp_addr(qp);
    struct rdmx_mr_addr region;
    struct rdmx_mr *mr;

    raise_version(peer.bytes, sizeof(peer));
    assert_refused(rdmx_qp_connect(qp, &peer));

    assert_ok(rdmx_mr_alloc(ctx, 8, RDMX_REMOTE_ALL, &mr));
    assert_ok(rdmx_mr_pack(mr, &region));
    rdmx_mr_close(mr);
    raise_version(region.bytes, sizeof(region));
    assert_refused(rdmx_mr_unpack(&region, &(struct rdmx_remote){0}, NULL));
}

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

static void a_later_peer_on_shm_is_refused(void **state UNUSED)
{
    uint8_t gid[16];
    int files[STORE_FILES];
    pthread_t owner;

    assert_ok(random_bytes(gid, sizeof(gid)));

    struct socket_name name = rdmxi_shm_name(gid, sizeof(gid));
    int listener = rdmxi_shm_socket(SOCK_SEQPACKET, &name);

    assert_ok(listen(listener, 1));
    assert_ok(pthread_create(&owner, NULL, greet_as_a_later_release, &listener));
    assert_refused(rdmxi_shm_fetch_files(gid, files));
    pthread_join(owner, NULL);
    close(listener);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_later_address_is_refused),
        cmocka_unit_test(a_later_peer_on_shm_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
