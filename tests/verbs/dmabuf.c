/* A dma-buf as a peer's region, on the simulator, where a sealed memfd stands in for one. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/pair.h"
#include "support/scratch.h"

#define OFFSET       (65536 + 64)
#define LEN          8192
#define BUFFER_BYTES (1 << 17)

static void peers_write_read_and_add_in_a_dmabuf(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    int fd = memfd_create("buffer", MFD_ALLOW_SEALING);
    struct rdmx_remote start;
    struct rdmx_mr *mr;

    assert_int_equal(p->info.dmabuf, RDMX_NATIVE);
    assert_int_equal(ftruncate(fd, BUFFER_BYTES), 0);
    assert_fails(rdmx_mr_register_dmabuf(p->target.ctx, fd, OFFSET, LEN, RDMX_REMOTE_ALL, &mr),
                 -EINVAL);
    assert_int_equal(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    assert_ok(rdmx_mr_register_dmabuf(p->target.ctx, fd, OFFSET, LEN, RDMX_REMOTE_ALL, &mr));

    uint8_t *buffer = mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    uint64_t *first = (uint64_t *)(buffer + OFFSET);

    assert_ptr_not_equal(buffer, MAP_FAILED);
    close(fd);
    start = rdmx_mr_remote(mr, 0);
    assert_int_equal(start.addr, OFFSET);
    pair_scramble(p);
    assert_ok(rdmx_qp_write(p->qp, start, here(p, 0), LEN, 0, RDMX_WAIT));
    assert_memory_equal(buffer + OFFSET, p->bytes, LEN);
    assert_int_equal(buffer[OFFSET - 1] | buffer[OFFSET + LEN], 0);

    *first = 40;
    assert_ok(rdmx_qp_faa(p->qp, start, 2, here(p, LEN), 0, RDMX_WAIT));
    assert_int_equal(word_here(p, LEN), 40);
    assert_int_equal(*first, 42);
    assert_ok(rdmx_qp_read(p->qp, here(p, LEN), start, LEN, 0, RDMX_WAIT));
    assert_memory_equal(p->bytes + LEN, buffer + OFFSET, LEN);

    rdmx_mr_close(mr);
    assert_fails(rdmx_qp_write(p->qp, start, here(p, 0), 8, 0, RDMX_WAIT), -EACCES);
    assert_int_equal(*first, 42);
    munmap(buffer, BUFFER_BYTES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(peers_write_read_and_add_in_a_dmabuf)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
