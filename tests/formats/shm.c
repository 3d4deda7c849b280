/* What the shm back end shares between processes. */
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backend/shm/channel.h"
#include "util/random.h"

#include "formats/recorded.h"

#define assert_size(type, bytes) assert_int_equal(sizeof(struct type), bytes)
#define assert_field(type, field, offset, bytes)                                                   \
    (assert_int_equal(offsetof(struct type, field), offset),                                       \
     assert_int_equal(sizeof(((struct type *)NULL)->field), bytes))

static void the_directory_is_as_recorded(void **state)
{
    (void)state;
    assert_size(directory, 0x10a81000);
    assert_field(directory, pulse, 0, 8);
    assert_field(directory, bell, 8, 8);
    assert_field(directory, robust, 16, 4);
    assert_field(directory, region_count, 20, 4);
    assert_field(directory, qp_count, 24, 4);
    assert_field(directory, regions, 0x1000, 65536 * 40);
    assert_field(directory, qps, 0x281000, 65536 * 128);
    assert_field(directory, heap, 0xa81000, 65536 * 4096);
    assert_int_equal(table_index(0x12345678), 0x5678);

    assert_field(region_record, key, 0, 8);
    assert_field(region_record, start, 8, 8);
    assert_field(region_record, len, 16, 8);
    assert_field(region_record, offset, 24, 8);
    assert_field(region_record, access, 32, 4);
    assert_field(region_record, store, 36, 4);
    assert_numbered(0, STORE_PLAIN, STORE_HUGE, STORE_PRIVATE);

    assert_field(qp_record, terms.status, 0, 8);
    assert_field(qp_record, terms.key, 8, 8);
    assert_field(qp_record, terms.bell, 16, 8);
    assert_field(qp_record, terms.peer_gid, 24, 16);
    assert_field(qp_record, terms.peer_number, 40, 4);
    assert_field(qp_record, terms.peer_psn, 44, 4);
    assert_field(qp_record, terms.type, 48, 4);
    assert_field(qp_record, terms.deny, 52, 4);
    assert_field(qp_record, inbox, 56, 8);
    assert_field(qp_record, armed, 64, 4);
    assert_field(qp_record, writers, 68, 4);
    assert_field(qp_record, fatal, 72, 4);
    assert_int_equal(qp_status(0x123456, QP_SERVING), 0x100123456);
    assert_int_equal(qp_status(0x123456, QP_FAULTED), 0x200123456);
}

static void an_inbox_is_as_recorded(void **state)
{
    const struct inbox_place place = {.page = 2, .depth = 100, .max_sge = 3, .shared = 1};
    struct directory *dir =
        mmap(NULL, sizeof(*dir), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    struct inbox_view view = {0};

    (void)state;
    assert_recorded(&place, sizeof(place), "02000000 6400 03 01");
    assert_ptr_not_equal(dir, MAP_FAILED);
    assert_true(inbox_view_init(&view, dir, place));
    assert_ptr_equal(view.head, dir->heap[2]);
    assert_ptr_equal(view.offers, dir->heap[2] + 256);
    assert_ptr_equal(view.cells, dir->heap[2] + 2304);
    assert_ptr_equal(view.pieces, dir->heap[8] + 3328);
    assert_int_equal(view.mask, 255);
    assert_int_equal(inbox_pages(place), 8);
    assert_int_equal(inbox_offers((struct inbox_place){.depth = 1}), 32);
    munmap(dir, sizeof(*dir));

    assert_field(inbox_head, claimed, 0, 4);
    assert_field(inbox_head, limit, 4, 4);
    assert_field(inbox_head, limit_reached, 8, 4);
    assert_size(offer, 8);
    assert_field(offer, stamp, 0, 2);
    assert_field(offer, slot, 2, 2);
    assert_field(offer, room, 4, 4);
    assert_int_equal(OFFER_BAD, 0xffffffff);
    assert_size(piece, 16);
    assert_field(piece, addr, 0, 8);
    assert_field(piece, len, 8, 4);
    assert_field(piece, key, 12, 4);
    assert_field(cell, stamp, 0, 4);
    assert_field(cell, len, 4, 4);
    assert_field(cell, imm, 8, 4);
    assert_field(cell, sender, 12, 4);
    assert_field(cell, target, 16, 4);
    assert_field(cell, arrival, 20, 2);
    assert_field(cell, flags, 22, 2);
    assert_field(cell, data, 24, 232);
    assert_numbered(0, ARRIVED_IN_CELL, ARRIVED_IN_BUFFER, ARRIVED_WRITE, ARRIVED_TOO_LONG,
                    ARRIVED_BAD_BUFFER, ARRIVED_NOTHING);
}

static void a_call_is_as_recorded(void **state)
{
    (void)state;
    assert_size(call, 88);
    assert_field(call, addr, 0, 8);
    assert_field(call, key, 8, 4);
    assert_field(call, len, 12, 4);
    assert_field(call, target, 16, 4);
    assert_field(call, right, 20, 2);
    assert_field(call, op, 22, 2);
    assert_field(call, operands, 24, 64);
    assert_numbered(0, RIGHT_READ, RIGHT_WRITE, RIGHT_ATOMIC, RIGHT_DELIVER);
    assert_int_equal(CALL_DATA, 65536);
}

static void a_socket_is_named_as_recorded(void **state)
{
    struct socket_name name = rdmxi_shm_name("\x01\xab", 2);

    (void)state;
    assert_int_equal(name.len, offsetof(struct sockaddr_un, sun_path) + 10);
    assert_memory_equal(name.addr.sun_path, "\0rdmx-01ab", 10);
}

static void *greet_as_a_later_release(void *listener)
{
    struct recorded hello = recorded("02000000 01000000 ff*8");

    if (turns_readable(*(int *)listener, PATIENCE_US)) {
        int fd = accept(*(int *)listener, NULL, NULL);

        send(fd, hello.bytes, hello.len, MSG_NOSIGNAL);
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
    assert_recorded(&((struct hello){.version = SHM_VERSION, .files = 2}), sizeof(struct hello),
                    "01000000 02000000");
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
        cmocka_unit_test(the_directory_is_as_recorded),
        cmocka_unit_test(an_inbox_is_as_recorded),
        cmocka_unit_test(a_call_is_as_recorded),
        cmocka_unit_test(a_socket_is_named_as_recorded),
        cmocka_unit_test(a_later_version_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
