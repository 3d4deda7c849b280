/* SPDX-License-Identifier: Apache-2.0 */
/* The ceiling for a read or a write: memcpy() on memory that the target shares. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "steps.h"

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

DEFINE_STEPS(copies, post, reap_nothing);

static void *map(int fd, size_t len)
{
    void *memory = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (memory == MAP_FAILED || ftruncate(fd, (off_t)len) < 0)
        die("cannot share memory: %s", strerror(errno));
    return memory;
}

static void serve(const struct route *route, struct link *link)
{
    int fd = memfd_create(route->library, MFD_CLOEXEC);
    void *memory = map(fd, link->memory_bytes);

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
    ((struct memcpy_client *)client)->remote = map(fd, client->link.memory_bytes);
    close(fd);
    client->local = allocate_memory(client->link.memory_bytes);
}

static void close_client(struct client *client)
{
    munmap(((struct memcpy_client *)client)->remote, client->link.memory_bytes);
    free(client->local);
}

static bool prepare(struct client *client, const struct task *task)
{
    (void)client;
    return task->kind == READ || task->kind == WRITE;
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
    .prepare = prepare,
};
