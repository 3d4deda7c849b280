#include "scale/vast.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/memory_limit.h"

#define SEA_BYTES (UINT64_C(4) << 20)

static void unmap(void *memory)
{
    munmap(memory, VAST_BYTES);
}

static char *map(char *at, uint64_t len, int flags, int fd)
{
    char *memory = mmap(at, len, PROT_READ | PROT_WRITE, flags | (at ? MAP_FIXED : 0), fd, 0);

    assert_true(memory != MAP_FAILED);
    return memory;
}

void *new_vast_memory(void)
{
    int private = MAP_PRIVATE | MAP_ANONYMOUS, sea = memfd_create("sea", MFD_CLOEXEC);
    char *memory = mmap(NULL, VAST_BYTES, PROT_NONE, private, -1, 0);

    assert_true(memory != MAP_FAILED);
    assert_return_code(ftruncate(sea, SEA_BYTES), errno);
    for (uint64_t at = 0; at < VAST_BYTES; at += SEA_BYTES)
        map(memory + at, SEA_BYTES, MAP_SHARED, sea);
    close(sea);
    for (uint64_t at = 0; at < VAST_BYTES; at += 2 * GIB) {
        map(memory + at, ISLAND_BYTES, private, -1);
        map(memory + at + 2 * GIB - ISLAND_BYTES, ISLAND_BYTES, private, -1);
    }
    return own(memory, unmap);
}

void check_sea_is_untouched(const void *memory)
{
    const uint64_t *sea = (const uint64_t *)memory + GIB / 8;
    uint64_t bits = 0;

    for (size_t i = 0; i < SEA_BYTES / 8; i++)
        bits |= sea[i];
    assert_int_equal(bits, 0);
}

static bool sparse;

void set_sparse(bool on)
{
    sparse = on;
}

__typeof__(fallocate) __real_fallocate, __wrap_fallocate;
__typeof__(madvise) __real_madvise, __wrap_madvise;
__typeof__(rdmxi_check_memory_limit) __real_rdmxi_check_memory_limit,
    __wrap_rdmxi_check_memory_limit;

/* The small calls are for the context's own tables. */
int __wrap_fallocate(int fd, int mode, off_t offset, off_t len)
{
    return sparse && mode == 0 && len >= 1 << 20 ? 0 : __real_fallocate(fd, mode, offset, len);
}

int __wrap_madvise(void *addr, size_t len, int advice)
{
    return sparse ? -1 : __real_madvise(addr, len, advice);
}

int __wrap_rdmxi_check_memory_limit(const char *what, uint64_t len)
{
    return sparse ? 0 : __real_rdmxi_check_memory_limit(what, len);
}
