/*
 * Tells the simulator which pages the program has lost, as a region that had them is now stale.
 * Allocators and signal handlers come through here, so nothing locks or allocates.
 */
#undef _FILE_OFFSET_BITS

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload.h"

#define ROOM_TIMEOUT_MS 2000

/* Newer than some C libraries. */
#define ADVICE_DONTNEED_LOCKED 24
#define ADVICE_GUARD_INSTALL   102

/* An allocator may need these before dlsym(), which allocates, can be called. */
static struct {
    __typeof__(&mmap) mmap;
    __typeof__(&munmap) munmap;
    __typeof__(&mremap) mremap;
    __typeof__(&madvise) madvise;
    __typeof__(&malloc_usable_size) block_size; /* only for glibc's allocator */
} next;

static struct sim_journal *_Atomic journal;
static pid_t keeper;
static uintptr_t page_bytes;

__attribute__((constructor)) static void find_functions(void)
{
    page_bytes = (uintptr_t)getpagesize();
    next.mmap = NEXT(mmap);
    next.munmap = NEXT(munmap);
    next.mremap = NEXT(mremap);
    next.madvise = NEXT(madvise);
    if ((void *)NEXT(free) == dlsym(RTLD_NEXT, "__libc_free"))
        next.block_size = NEXT(malloc_usable_size);
}

/* Read before a call, since another thread may register the same address as soon as it is free. */
static uint64_t registrations(void)
{
    return journal ? journal->registrations : 0;
}

/* A simulator that has stopped reading is waited for only once. */
static bool wait_for_room(void)
{
    static _Atomic uint64_t stuck_at = UINT64_MAX;
    const struct timespec moment = {.tv_nsec = 1000000};
    uint64_t consumed = journal->consumed;

    for (int waited_ms = 0; journal->claimed >= journal->consumed + SIM_JOURNAL_LOSSES;
         waited_ms++) {
        if (consumed == stuck_at || waited_ms == ROOM_TIMEOUT_MS) {
            stuck_at = consumed;
            return false;
        }
        /* Unlike nanosleep(), this is no cancellation point. */
        syscall(SYS_nanosleep, &moment, NULL);
    }
    return true;
}

static void note(uint64_t before, enum sim_loss_cause cause, uintptr_t start, uintptr_t end)
{
    uint64_t turn;
    struct sim_loss *loss;

    /* A child of clone() runs no fork handlers. */
    if (!before || start >= end || keeper != getpid())
        return;
    do {
        turn = journal->claimed;
        if (!wait_for_room())
            return;
    } while (!atomic_compare_exchange_weak(&journal->claimed, &turn, turn + 1));
    loss = &journal->losses[turn % SIM_JOURNAL_LOSSES];
    loss->start = start;
    loss->end = end;
    loss->registrations = before;
    loss->cause = cause;
    loss->written = turn + 1;
}

static void note_range(uint64_t before, enum sim_loss_cause cause, const void *start, size_t length)
{
    note(before, cause, (uintptr_t)start, (uintptr_t)start + length);
}

static uintptr_t page_up(uintptr_t address)
{
    return (address + page_bytes - 1) & -page_bytes;
}

/* Without MAP_FIXED too: a mapping that lands in a region shows an unmapping that we missed. */
void *plain_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    uint64_t before = registrations();
    void *memory = next.mmap
                       ? next.mmap(address, length, protection, flags, fd, offset)
                       : (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);

    if (memory != MAP_FAILED)
        note_range(before, SIM_LOSS_MMAP, memory, length);
    return memory;
}

bool journal_is_kept(void)
{
    return journal && keeper == getpid();
}

void journal_keep(int fd)
{
    struct sim_journal *shared =
        plain_mmap(NULL, SIM_JOURNAL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (shared == MAP_FAILED)
        return;
    shared->address = (uintptr_t)shared;
    keeper = getpid();
    journal = shared;
}

/* Of a device's mappings, libmlx5 makes only those of doorbells write-only. */
static void divert_doorbell(const char *mapping)
{
    char *rest;
    uintptr_t start = strtoul(mapping, &rest, 16);

    /* With no old size, mremap() maps shared memory once more. */
    if (strstr(rest, " -w-s ") && strstr(rest, " /memfd:mlx5_"))
        syscall(SYS_mremap, (char *)journal + SIM_STRAY_OFFSET, 0, page_bytes,
                MREMAP_MAYMOVE | MREMAP_FIXED, start);
}

void journal_leave(void)
{
    int fd = journal ? openat(AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC) : -1;
    char text[8192];
    size_t held = 0;

    for (ssize_t got; fd >= 0 && (got = read(fd, text + held, sizeof(text) - held)) > 0;) {
        char *line = text;

        held += (size_t)got;
        for (char *end; (end = memchr(line, '\n', held)); line = end + 1) {
            *end = '\0';
            divert_doorbell(line);
            held -= (size_t)(end + 1 - line);
        }
        memmove(text, line, held);
    }
    if (fd >= 0)
        close(fd);
    journal = NULL;
}

/* glibc's allocator calls none of our functions, so what it gave back is found by looking. */
struct heap_watch {
    uint64_t before;
    uintptr_t block, block_end, heap_end;
};

static struct heap_watch watch_heap(void *block)
{
    uint64_t before = next.block_size && block ? registrations() : 0;

    if (!before)
        return (struct heap_watch){0};
    return (struct heap_watch){before, (uintptr_t)block, (uintptr_t)block + next.block_size(block),
                               (uintptr_t)sbrk(0)};
}

static void note_heap(const struct heap_watch *watch)
{
    int saved = errno;

    if (!watch->before)
        return;
    note(watch->before, SIM_LOSS_FREE, page_up((uintptr_t)sbrk(0)), watch->heap_end);
    if (watch->block_end - watch->block >= page_bytes &&
        syscall(SYS_msync, watch->block & -page_bytes, 1, MS_ASYNC) && errno == ENOMEM)
        note(watch->before, SIM_LOSS_FREE, watch->block & -page_bytes, watch->block_end);
    errno = saved;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved */

void free(void *block)
{
    static __typeof__(&free) next_free;
    static _Thread_local __attribute__((tls_model("initial-exec"))) volatile bool finding;
    struct heap_watch watch = watch_heap(block);

    if (!next_free) {
        /* dlsym() frees the text of its last error, which is left to leak. */
        if (finding)
            return;
        finding = true;
        next_free = NEXT(free);
    }
    next_free(block);
    note_heap(&watch);
}

void *realloc(void *block, size_t size)
{
    struct heap_watch watch = watch_heap(block);
    void *moved = NEXT(realloc)(block, size);

    note_heap(&watch);
    return moved;
}

int munmap(void *address, size_t length)
{
    uint64_t before = registrations();
    int result =
        next.munmap ? next.munmap(address, length) : (int)syscall(SYS_munmap, address, length);

    if (!result)
        note_range(before, SIM_LOSS_MUNMAP, address, length);
    return result;
}

void *mremap(void *address, size_t length, size_t new_length, int flags, ...)
{
    uint64_t before = registrations();
    va_list arguments;
    void *memory;

    va_start(arguments, flags);
    memory = flags & ~MREMAP_MAYMOVE ? va_arg(arguments, void *) : NULL;
    va_end(arguments);
    memory = next.mremap ? next.mremap(address, length, new_length, flags, memory)
                         : (void *)syscall(SYS_mremap, address, length, new_length, flags, memory);
    if (memory == address) {
        note(before, SIM_LOSS_MREMAP, page_up((uintptr_t)address + new_length),
             (uintptr_t)address + length);
    } else if (memory != MAP_FAILED) {
        note_range(before, SIM_LOSS_MREMAP, address, length);
        note_range(before, SIM_LOSS_MREMAP, memory, new_length);
    }
    return memory;
}

/* Only here is a segment's size known, so shmdt() shows when something takes its place. */
void *shmat(int id, const void *address, int flags)
{
    uint64_t before = registrations();
    void *memory = NEXT(shmat)(id, address, flags);
    struct shmid_ds segment;

    if (before && memory != MAP_FAILED && !shmctl(id, IPC_STAT, &segment))
        note_range(before, SIM_LOSS_MMAP, memory, segment.shm_segsz);
    return memory;
}

int madvise(void *address, size_t length, int advice)
{
    uint64_t before = registrations();
    int result = next.madvise ? next.madvise(address, length, advice)
                              : (int)syscall(SYS_madvise, address, length, advice);

    if (!result && (advice == MADV_DONTNEED || advice == ADVICE_DONTNEED_LOCKED ||
                    advice == ADVICE_GUARD_INSTALL))
        note_range(before, SIM_LOSS_MADVISE, address, length);
    else if (!result && advice == MADV_REMOVE)
        note_range(before, SIM_LOSS_REMOVE, address, length);
    return result;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
