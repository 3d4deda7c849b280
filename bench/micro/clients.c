/* SPDX-License-Identifier: Apache-2.0 */
/* Clients, their target processes, and the link between them. */
#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../clock.h"
#include "bench.h"

enum {
    PATIENCE_SECONDS = 120
};

enum command {
    START,
    STORE,
    LOAD,
    WORK,
    ASSIST,
    QUIT,
};

struct assistance {
    enum kind kind;
    uint32_t node, len;
};

static void *must_have(void *memory)
{
    if (!memory || memory == MAP_FAILED)
        die("out of memory");
    return memory;
}

void *allocate_memory(size_t len)
{
    return memset(must_have(aligned_alloc(4096, len)), 0, len);
}

void client_pause(struct client *client)
{
    if (client->idle == 1024)
        client->deadline_ns = now_ns() + PATIENCE_SECONDS * UINT64_C(1000000000);
    else if (now_ns() > client->deadline_ns)
        die("%s, %s: nothing finished in %d s", client->route->library, client->route->name,
            PATIENCE_SECONDS);
    sched_yield();
}

void link_send(struct link *link, const void *data, size_t len)
{
    if (send(link->fd, data, len, MSG_NOSIGNAL) != (ssize_t)len)
        die("the other process is gone");
}

void link_receive(struct link *link, void *data, size_t len)
{
    if (recv(link->fd, data, len, MSG_WAITALL) == (ssize_t)len)
        return;
    if (link->target == 0)
        exit(1); /* the client has said why */
    die("a target process is gone, or silent for %d s", PATIENCE_SECONDS);
}

static void command_target(struct link *link, enum command command)
{
    link_send(link, &command, sizeof(command));
}

static enum command next_command(struct link *link, struct progress progress)
{
    struct pollfd client = {.fd = link->fd, .events = POLLIN};
    enum command command;

    while (poll(&client, 1, progress.step ? 20 : -1) <= 0) {
        if (progress.step)
            progress.step(progress.arg);
    }
    link_receive(link, &command, sizeof(command));
    return command;
}

static void work_for_client(struct link *link, struct progress progress)
{
    command_target(link, WORK); /* the clock starts once we are awake */
    while (progress.spins && __atomic_load_n(link->busy, __ATOMIC_RELAXED)) {
        for (int i = 0; i < 4096; i++)
            progress.step(progress.arg);
        sched_yield();
    }
}

static void assist_client(struct link *link, struct progress progress)
{
    struct assistance wanted;

    link_receive(link, &wanted, sizeof(wanted));
    progress.assist(progress.arg, wanted.kind, wanted.node, wanted.len);
    command_target(link, ASSIST);
}

static void store_or_load(struct link *link, void *memory, enum command command)
{
    size_t len;

    link_receive(link, &len, sizeof(len));
    if (command == STORE)
        link_receive(link, memory, len);
    for (size_t i = 0; i < ARRAY_LEN(link->mirrors) && link->mirrors[i]; i++) {
        if (command == STORE)
            memcpy(link->mirrors[i], memory, len);
        else if (memcmp(link->mirrors[i], memory, len) != 0)
            die("the memory of node %zu differs from the first's", i + 1);
    }
    if (command == LOAD)
        link_send(link, memory, len);
}

void target_serve(struct link *link, void *memory, struct progress progress)
{
    for (enum command command; (command = next_command(link, progress)) != QUIT;) {
        if (command == WORK)
            work_for_client(link, progress);
        else if (command == ASSIST)
            assist_client(link, progress);
        else
            store_or_load(link, memory, command);
    }
}

void target_assist(struct client *client, enum kind kind)
{
    const struct assistance wanted = {kind, client->node, client->len};
    enum command answer;

    command_target(&client->link, ASSIST);
    link_send(&client->link, &wanted, sizeof(wanted));
    link_receive(&client->link, &answer, sizeof(answer));
}

void target_store(struct link *link, const void *memory, size_t len)
{
    command_target(link, STORE);
    link_send(link, &len, sizeof(len));
    link_send(link, memory, len);
}

void target_load(struct link *link, void *memory, size_t len)
{
    command_target(link, LOAD);
    link_send(link, &len, sizeof(len));
    link_receive(link, memory, len);
}

void target_set_busy(struct link *link, bool busy)
{
    enum command answer;

    __atomic_store_n(link->busy, busy, __ATOMIC_SEQ_CST);
    if (busy) {
        command_target(link, WORK);
        link_receive(link, &answer, sizeof(answer));
    }
}

struct link link_fork(void)
{
    const struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    struct link link = {.busy = must_have(mmap(NULL, sizeof(*link.busy), PROT_READ | PROT_WRITE,
                                               MAP_SHARED | MAP_ANONYMOUS, -1, 0))};
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        die("cannot make a socket: %s", strerror(errno));
    link.target = fork();
    if (link.target < 0)
        die("cannot start a process: %s", strerror(errno));
    link.fd = ends[link.target == 0];
    close(ends[link.target != 0]);
    /* A target waits for its turn however long the others take, and ends with its client. */
    if (link.target == 0)
        prctl(PR_SET_PDEATHSIG, SIGTERM);
    else
        setsockopt(link.fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    setsockopt(link.fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    return link;
}

void link_close(struct link *link, const char *name)
{
    int status;

    if (waitpid(link->target, &status, 0) < 0 || status != 0)
        die("a process of %s failed", name);
    close(link->fd);
}

static struct link fork_target(const struct route *route, size_t memory_bytes)
{
    struct link link = link_fork();

    link.memory_bytes = memory_bytes;
    if (link.target > 0)
        return link;
    next_command(&link, (struct progress){0});
    route->serve(route, &link);
    _exit(0);
}

void clients_open(const struct route *const *routes, size_t count, size_t large_bytes,
                  struct client **out)
{
    /* All the forks come first, since not every library survives one. */
    for (size_t i = 0; i < count; i++) {
        out[i] = must_have(calloc(1, routes[i]->client_size));
        out[i]->route = routes[i];
        out[i]->link = fork_target(routes[i], routes[i]->may_be_large ? large_bytes : MEMORY_BYTES);
    }
    for (size_t i = 0; i < count; i++) {
        command_target(&out[i]->link, START);
        routes[i]->open(out[i]);
    }
}

static void pin(pid_t thread, const cpu_set_t *allowed, int nth)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, allowed) && nth-- == 0)
            CPU_SET(cpu, &one);
    if (CPU_COUNT(&one))
        sched_setaffinity(thread, sizeof(one), &one);
}

static void pin_target(pid_t process, const cpu_set_t *allowed)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/task", process);

    DIR *threads = opendir(path);

    if (!threads)
        die("cannot list %s: %s", path, strerror(errno));
    for (const struct dirent *thread; (thread = readdir(threads));)
        if (thread->d_name[0] != '.')
            pin((pid_t)strtol(thread->d_name, NULL, 10), allowed, 1);
    closedir(threads);
}

void clients_pin(struct client *const *clients, size_t count)
{
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
        return;
    pin(0, &allowed, 0);
    for (size_t i = 0; i < count; i++)
        pin_target(clients[i]->link.target, &allowed);
}

void clients_close(struct client **clients, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct client *client = clients[i];

        client->route->close(client);
        command_target(&client->link, QUIT);
        link_close(&client->link, client->route->library);
        free(client);
    }
}
