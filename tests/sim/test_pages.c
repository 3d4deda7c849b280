/* A region keeps the pages that it was registered with, whatever takes their address later. */
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

#define BYTES   ((size_t)256 << 10)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
#define FRESH   UINT64_C(0xb0b0b0b0b0b0b0b0)

static uint8_t *map(void *address, int flags, int fd)
{
    void *memory = mmap(address, BYTES, PROT_READ | PROT_WRITE, flags, fd, 0);

    assert_true(memory != MAP_FAILED && (!address || memory == address));
    return memory;
}

static struct ibv_mr *enrol(struct rig *rig, void *memory)
{
    struct ibv_mr *mr = ibv_reg_mr(rig->pd, memory, BYTES, ALL_ACCESS);

    assert_non_null(mr);
    return mr;
}

/* How many of a source, a destination, a READ's and a WRITE's target are the program's word. */
static int uses_that_reach(struct rig *rig, const struct ibv_mr *mr, size_t offset)
{
    volatile uint64_t *word = word_at(mr->addr, offset);
    int reached = 0;

    for (int use = 0; use < 4; use++) {
        bool writes = use & 1, is_remote = use & 2;
        struct work work = work_at(rig, writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, 0, 128);
        volatile uint64_t *other = word_at(is_remote ? rig->local : rig->remote, 0);
        volatile uint64_t *from = writes == is_remote ? other : word;
        volatile uint64_t *to = writes == is_remote ? word : other;

        if (is_remote) {
            work.wr.wr.rdma.remote_addr = (uintptr_t)word;
            work.wr.wr.rdma.rkey = mr->rkey;
        } else {
            work.sge = (struct ibv_sge){(uintptr_t)word, 128, mr->lkey};
        }
        *from = FRESH;
        *to = 0;
        run(rig, work);
        reached += *to == FRESH;
    }
    return reached;
}

/* The old region misses the new memory and is reported once. A new one reaches it. */
static void expect_stale(struct rig *rig, struct ibv_mr *mr, size_t offset)
{
    uint64_t violations = counter("violations");

    order("expect self 1");
    assert_int_equal(uses_that_reach(rig, mr, offset), 0);
    assert_int_equal(uses_that_reach(rig, enrol(rig, mr->addr), offset), 4);
    assert_int_equal(counter("violations"), violations + 1);
}

static void memory_that_was_mapped_again_is_stale(void **state)
{
    struct ibv_mr *mr = enrol(*state, map(NULL, PRIVATE, -1));

    assert_int_equal(uses_that_reach(*state, mr, 0), 4);
    munmap(mr->addr, BYTES);
    map(mr->addr, PRIVATE, -1);
    expect_stale(*state, mr, 0);
}

static void memory_that_was_mapped_over_is_stale(void **state)
{
    struct ibv_mr *mr = enrol(*state, map(NULL, PRIVATE, -1));

    map(mr->addr, PRIVATE | MAP_FIXED, -1);
    expect_stale(*state, mr, 0);
}

static void memory_that_was_moved_over_is_stale(void **state)
{
    struct ibv_mr *mr = enrol(*state, map(NULL, PRIVATE, -1));

    mremap(map(NULL, PRIVATE, -1), BYTES, BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, mr->addr);
    expect_stale(*state, mr, 0);
}

static void a_segment_that_was_replaced_is_stale(void **state)
{
    int ids[] = {shmget(IPC_PRIVATE, BYTES, 0600), shmget(IPC_PRIVATE, BYTES, 0600)};
    struct ibv_mr *mr = enrol(*state, shmat(ids[0], NULL, 0));

    shmdt(mr->addr);
    shmat(ids[1], mr->addr, 0);
    shmctl(ids[0], IPC_RMID, NULL);
    shmctl(ids[1], IPC_RMID, NULL);
    expect_stale(*state, mr, 0);
}

static void only_the_pages_that_were_discarded_are_stale(void **state)
{
    struct ibv_mr *mr = enrol(*state, map(NULL, PRIVATE, -1));

    madvise((uint8_t *)mr->addr + BYTES / 2, BYTES / 2, MADV_DONTNEED);
    assert_int_equal(uses_that_reach(*state, mr, 0), 4);
    expect_stale(*state, mr, BYTES / 2);
}

static void a_block_that_was_freed_and_allocated_again_is_stale(void **state)
{
    struct ibv_mr *mr;
    void *block;

    /* An allocator other than glibc's does not give the address out again. */
    if (mallopt(M_MMAP_THRESHOLD, BYTES / 2) != 1)
        skip();
    block = malloc(4 * BYTES);
    mr = enrol(*state, block);
    free(block);
    block = malloc(4 * BYTES);
    assert_ptr_equal(block, mr->addr);
    expect_stale(*state, mr, 0);
    free(block);
}

static void shared_memory_is_stale_only_if_it_is_other_memory(void **state)
{
    int fd = memfd_create("pages", 0);
    struct ibv_mr *mr;

    assert_int_equal(ftruncate(fd, BYTES), 0);
    mr = enrol(*state, map(NULL, MAP_SHARED, fd));
    map(mr->addr, MAP_SHARED | MAP_FIXED, fd);
    assert_int_equal(uses_that_reach(*state, mr, 0), 4);
    map(mr->addr, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1);
    expect_stale(*state, mr, 0);
    close(fd);
}

static void a_loss_is_not_missed_while_the_simulator_is_behind(void **state)
{
    struct ibv_mr *mr = enrol(*state, map(NULL, PRIVATE, -1));
    uint8_t *other = map(NULL, PRIVATE, -1);
    pid_t waker = fork();

    if (!waker) {
        usleep(200000);
        signal_simulator(SIGCONT);
        _exit(0);
    }
    signal_simulator(SIGSTOP);
    for (int i = 0; i < 10000; i++)
        madvise(other, 1, MADV_DONTNEED);
    map(mr->addr, PRIVATE | MAP_FIXED, -1);
    waitpid(waker, NULL, 0);
    signal_simulator(SIGCONT);
    expect_stale(*state, mr, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(memory_that_was_mapped_again_is_stale),
        RIG_TEST(memory_that_was_mapped_over_is_stale),
        RIG_TEST(memory_that_was_moved_over_is_stale),
        RIG_TEST(a_segment_that_was_replaced_is_stale),
        RIG_TEST(only_the_pages_that_were_discarded_are_stale),
        RIG_TEST(a_block_that_was_freed_and_allocated_again_is_stale),
        RIG_TEST(shared_memory_is_stale_only_if_it_is_other_memory),
        RIG_TEST(a_loss_is_not_missed_while_the_simulator_is_behind),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
