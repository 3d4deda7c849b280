/* The programs that use the simulator, and the devices that each has open. */
#include <ctype.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernel.h"

#define DIGEST_FACTOR UINT64_C(0x9e3779b97f4a7c15)

static int open_in_proc(pid_t pid, const char *name)
{
    char path[64];

    /* A thread has a folder of its own here too, though it is not listed. */
    snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

FILE *proc_open(pid_t pid, const char *name)
{
    int fd = open_in_proc(pid, name);

    return fd < 0 ? NULL : fdopen(fd, "r");
}

int process_reopen(const struct process *process, int their_fd, int flags)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", process->pid, their_fd);
    return open(path, flags | O_CLOEXEC);
}

size_t proc_read(pid_t pid, const char *name, char *text, size_t size)
{
    int fd = open_in_proc(pid, name);
    ssize_t got = fd < 0 ? 0 : read(fd, text, size - 1);

    text[MAX(got, 0)] = '\0';
    if (fd >= 0)
        close(fd);
    return (size_t)MAX(got, 0);
}

void proc_name(pid_t pid, char name[16])
{
    proc_read(pid, "comm", name, 16);
    name[strcspn(name, "\n")] = '\0';
    /* The name goes onto terminals as it is, and scripts expect no escapes in the JSON. */
    for (char *c = name; *c; c++)
        if (!isgraph((unsigned char)*c) || *c == '"' || *c == '\\')
            *c = '_';
}

char proc_state(pid_t pid)
{
    char name[32], text[128];
    const char *name_end;

    /* The process's own file would add up all of its threads. */
    snprintf(name, sizeof(name), "task/%d/stat", pid);
    proc_read(pid, name, text, sizeof(text));
    name_end = strrchr(text, ')');
    return (char)(name_end && name_end[1] ? name_end[2] : '\0');
}

/* @rest is a line of /proc/PID/maps from the offset on. A split mapping gives the same twice. */
static uint64_t identify_file(char *rest, uint64_t address)
{
    uint64_t identity = strtoull(rest, &rest, 16) - address;

    for (int field = 0; field < 3; field++) /* the device's two numbers, and the inode */
        identity = identity * DIGEST_FACTOR + strtoull(rest + 1, &rest, 16);
    return identity;
}

bool process_has_mapped(struct span span, bool writable, uint64_t *files)
{
    FILE *maps = proc_open(span.process->pid, "maps");
    uint64_t covered = span.address;
    uint64_t last_file = 0;
    char *line = NULL;
    size_t room = 0;

    *files = 0;
    if (!maps)
        return false;
    while (covered - span.address < span.length && getline(&line, &room, maps) > 0) {
        char *rest;
        uint64_t from = strtoull(line, &rest, 16);
        uint64_t to = strtoull(rest + 1, &rest, 16);
        uint64_t file;

        if (to <= covered)
            continue;
        if (from > covered || rest[1] != 'r' || (writable && rest[2] != 'w'))
            break;
        covered = to;
        file = rest[4] == 's' ? identify_file(rest + 5, from) : 0;
        if (file != last_file)
            *files = *files * DIGEST_FACTOR + file;
        last_file = file;
    }
    free(line);
    fclose(maps);
    return covered - span.address >= span.length;
}

/* exec() replaces the memory a moment before it closes the sockets. */
static bool has_lost_journal(const struct process *process)
{
    uint64_t address = process->journal ? process->journal->address : 0;
    uint64_t found = 0;
    struct iovec local = {&found, sizeof(found)};
    struct iovec remote = {(void *)(uintptr_t)address, sizeof(found)};

    return address &&
           (process_vm_readv(process->pid, &local, 1, &remote, 1, 0) < 0 || found != address);
}

bool process_is_letting_go(struct process *process)
{
    bool replaced = has_lost_journal(process);
    bool closing = process->dead;
    struct context *context;

    TAILQ_FOREACH(context, &process->contexts, link) {
        if (replaced || poll(&(struct pollfd){context->calls.fd, POLLRDHUP, 0}, 1, 0) > 0)
            context_mark_closed(context);
        closing |= context->closed;
    }
    return closing;
}

bool context_is_lost(const struct context *context)
{
    return process_is_letting_go(context->process) && context->closed;
}

void context_mark_closed(struct context *context)
{
    context->closed = true;
    context->sim->needs_sweep = true;
}

void process_mark_dead(struct process *process)
{
    struct context *context;

    process->dead = true;
    process->sim->needs_sweep = true;
    TAILQ_FOREACH(context, &process->contexts, link)
        context_mark_closed(context);
}

void process_kill(struct process *process)
{
    dma_flush(process->sim); /* what has been executed so far has happened */
    if (!process->dead)
        kill(process->pid, SIGKILL);
    process->sim->signalled = true;
    process_mark_dead(process);
}

static void notice_death(void *owner)
{
    process_mark_dead(owner);
}

static void notice_hangup(void *owner)
{
    context_mark_closed(owner);
}

struct process *process_find(struct sim *sim, pid_t pid)
{
    struct process *process;

    TAILQ_FOREACH(process, &sim->processes, link)
        if (process->pid == pid && !process->dead)
            return process;
    return NULL;
}

struct process *process_get(struct sim *sim, pid_t pid)
{
    struct process *process = process_find(sim, pid);

    if (process)
        return process;
    process = allocate(sizeof(*process));
    process->sim = sim;
    process->pid = pid;
    process->number = ++sim->processes_seen;
    TAILQ_INIT(&process->contexts);
    TAILQ_INSERT_TAIL(&sim->processes, process, link);
    proc_name(pid, process->name);
    /* Its sockets would show its death too, were no forked child holding them open. */
    process->death = (struct watch){(int)syscall(SYS_pidfd_open, pid, 0), process, notice_death};
    if (process->death.fd >= 0)
        watch_add(sim->endings_epoll, &process->death, EPOLLIN);
    return process;
}

void context_open(struct device *device, int fd, pid_t pid)
{
    struct context *context = allocate(sizeof(*context));
    struct sim *sim = device->sim;

    context->sim = sim;
    context->device = device;
    context->serial = ++sim->contexts_opened;
    context->process = process_get(sim, pid);
    context->calls = (struct watch){fd, context, uverbs_serve};
    context->hangup = (struct watch){fd, context, notice_hangup};
    TAILQ_INIT(&context->objects);
    TAILQ_INSERT_TAIL(&context->process->contexts, context, link);
    proc_name(pid, context->process->name);
    watch_add(sim->calls_epoll, &context->calls, EPOLLIN);
    watch_add(sim->endings_epoll, &context->hangup, EPOLLRDHUP);
}

static void context_free(struct context *context)
{
    struct channel *channel;
    struct object *object;

    while ((object = TAILQ_LAST(&context->objects, object_list)))
        object_free(object);
    while ((channel = LIST_FIRST(&context->channels)))
        channel_free(channel);
    TAILQ_REMOVE(&context->process->contexts, context, link);
    epoll_ctl(context->sim->endings_epoll, EPOLL_CTL_DEL, context->hangup.fd, NULL);
    watch_close(context->sim->calls_epoll, &context->calls);
    free(context);
}

static void sweep_one(struct sim *sim, struct process *process)
{
    struct context *next;

    for (struct context *context = TAILQ_FIRST(&process->contexts); context; context = next) {
        next = TAILQ_NEXT(context, link);
        if (context->closed)
            context_free(context);
    }
    if (!process->dead)
        return;
    journal_close(process);
    if (process->death.fd >= 0)
        watch_close(sim->endings_epoll, &process->death);
    TAILQ_REMOVE(&sim->processes, process, link);
    TAILQ_INSERT_TAIL(&sim->departed, process, link);
}

void process_sweep(struct sim *sim)
{
    struct process *next;

    if (!sim->needs_sweep)
        return;
    sim->needs_sweep = false;
    dma_flush(sim);
    for (struct process *process = TAILQ_FIRST(&sim->processes); process; process = next) {
        next = TAILQ_NEXT(process, link);
        sweep_one(sim, process);
    }
}
