/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The ceiling for a read or a write: memcpy() on memory that the target shares. Both ends have the
 * kind of pages that rdmx's shm backend gives a large region.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/memfd.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "steps.h"

/* From Linux 6.1. */
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define HUGE_PAGE ((size_t)2 << 20)

struct memcpy_client {
    struct client client;
    uint8_t *remote;
};

ALWAYS_INLINE void post(struct client *client, enum kind kind)
{
    uint8_t *local = client->local + DATA_AT;
    uint8_t *remote = ((struct memcpy_client *)client)->remote + DATA_AT;

    memcpy(kind == READ ? local : remote, kind == READ ? remote : local, client->len);
    atomic_signal_fence(memory_order_seq_cst); /* so that the compiler keeps every copy */
}

#define COPIES(X, ...) X(READ, __VA_ARGS__) X(WRITE, __VA_ARGS__)
DEFINE_STEPS(copies, COPIES, post, reap_nothing);

static size_t span(const struct link *link)
{
    return (link->memory_bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
}

/* At an address that suits huge pages. Returns NULL if there are too few. */
static uint8_t *map(int fd, size_t len)
{
    uint8_t *room = mmap(NULL, len + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (room == MAP_FAILED)
        return NULL;

    size_t slack = -(uintptr_t)room % HUGE_PAGE;
    uint8_t *memory = room + slack;

    if (slack)
        munmap(room, slack);
    munmap(memory + len, HUGE_PAGE - slack);
    if (mmap(memory, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
        munmap(memory, len);
        return NULL;
    }
    madvise(memory, len, MADV_HUGEPAGE);
    return memory;
}

static uint8_t *must_have(uint8_t *memory)
{
    if (!memory)
        die("cannot share memory: %s", strerror(errno));
    return memory;
}

static uint8_t *map_new_file(unsigned flags, size_t len, int *fd)
{
    *fd = memfd_create("memcpy", MFD_CLOEXEC | flags);
    if (*fd < 0)
        return NULL;

    uint8_t *memory = ftruncate(*fd, (off_t)len) == 0 ? map(*fd, len) : NULL;

    if (!memory)
        close(*fd);
    return memory;
}

/* Reserved huge pages if the host has enough, or else transparent ones if it gives them. */
static uint8_t *allocate_shared(size_t len, int *fd)
{
    uint8_t *memory = map_new_file(MFD_HUGETLB | MFD_HUGE_2MB, len, fd);

    if (!memory) {
        memory = must_have(map_new_file(0, len, fd));
        for (size_t at = 0; at < len; at += HUGE_PAGE) {
            memory[at] = 0; /* a hole cannot be collapsed */
            madvise(memory + at, HUGE_PAGE, MADV_COLLAPSE);
        }
    }
    return memset(memory, 0, len);
}

static void serve(const struct route *route, struct link *link)
{
    int fd;
    void *memory = allocate_shared(span(link), &fd);

    (void)route;
    link_send(link, &fd, sizeof(fd));
    target_serve(link, memory, (struct progress){0});
}

static void open_client(struct client *client)
{
    char path[64];
    int fd;

    link_receive(&client->link, &fd, sizeof(fd));
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", client->link.target, fd);
    fd = open(path, O_RDWR | O_CLOEXEC);
    ((struct memcpy_client *)client)->remote = must_have(map(fd, span(&client->link)));
    close(fd);
    client->local = allocate_shared(span(&client->link), &fd);
    close(fd);
}

static void close_client(struct client *client)
{
    munmap(((struct memcpy_client *)client)->remote, span(&client->link));
    munmap(client->local, span(&client->link));
}

const struct route route_memcpy = {
    .library = "memcpy",
    .name = "shared mapping",
    .may_be_large = true,
    .client_size = sizeof(struct memcpy_client),
    .steps = copies,
    .serve = serve,
    .open = open_client,
    .close = close_client,
};
