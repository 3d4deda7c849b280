/* Completion channels and asynchronous events. Each is a pipe that the program reads. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernel.h"

void channel_free(struct channel *channel)
{
    LIST_REMOVE(channel, link);
    close(channel->fd);
    free(channel);
}

/* A channel is destroyed by closing it, of which no command tells us. */
static void free_closed_channels(struct context *context)
{
    struct channel *next;

    for (struct channel *channel = LIST_FIRST(&context->channels); channel; channel = next) {
        struct pollfd writer = {.fd = channel->fd};

        next = LIST_NEXT(channel, link);
        if (!channel->users && poll(&writer, 1, 0) > 0)
            channel_free(channel);
    }
}

static struct channel *channel_create(struct call *call, unsigned attribute)
{
    struct channel *channel;
    struct stat status;
    int ends[2];

    free_closed_channels(call->context);
    if (pipe2(ends, O_CLOEXEC))
        return NULL;
    if (fstat(ends[1], &status) || fcntl(ends[1], F_SETFL, O_NONBLOCK))
        die("cannot set up a pipe");
    channel = allocate(sizeof(*channel));
    channel->fd = ends[1];
    channel->inode = status.st_ino;
    LIST_INSERT_HEAD(&call->context->channels, channel, link);
    call_out_fd(call, attribute, ends[0]);
    return channel;
}

int create_comp_channel(struct call *call)
{
    return channel_create(call, UVERBS_ATTR_CORE_OUT) ? 0 : EMFILE;
}

int alloc_async_fd(struct call *call)
{
    struct context *context = call->context;

    if (context->async)
        return EINVAL;
    context->async = channel_create(call, UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE);
    if (!context->async)
        return EMFILE;
    context->async->users++;
    return 0;
}

struct channel *channel_find(struct context *context, int their_fd)
{
    struct channel *channel;
    struct stat status;
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", context->process->pid, their_fd);
    if (stat(path, &status) || !S_ISFIFO(status.st_mode))
        return NULL;
    LIST_FOREACH(channel, &context->channels, link)
        if (channel->inode == status.st_ino && channel != context->async)
            return channel;
    return NULL;
}

bool channel_post(struct channel *channel, const void *event, size_t size)
{
    return channel && write(channel->fd, event, size) == (ssize_t)size;
}

/* Takes back the unread events of an object that is going away, and returns their number. */
uint32_t channel_withdraw(struct channel *channel, uint64_t cookie, size_t event_size)
{
    uint32_t withdrawn = 0;
    int unread = 0;
    char path[64];
    uint8_t *events;
    ssize_t length;
    int reader;

    if (ioctl(channel->fd, FIONREAD, &unread) || !unread)
        return 0;
    snprintf(path, sizeof(path), "/proc/self/fd/%d", channel->fd);
    reader = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (reader < 0)
        die("cannot reopen an event pipe");
    events = allocate((size_t)unread);
    length = read(reader, events, (size_t)unread);
    for (ssize_t at = 0; at + (ssize_t)event_size <= length; at += (ssize_t)event_size) {
        if (memcmp(events + at, &cookie, sizeof(cookie)) == 0)
            withdrawn++;
        else
            channel_post(channel, events + at, event_size);
    }
    free(events);
    close(reader);
    return withdrawn;
}

static bool post_event(struct context *context, uint64_t element, enum ibv_event_type type)
{
    struct ib_uverbs_async_event_desc event = {.element = element, .event_type = type};

    context->sim->posted_event = true;
    return channel_post(context->async, &event, sizeof(event));
}

void object_event(struct object *object, enum ibv_event_type type)
{
    object->async_events += post_event(object->context, object->cookie, type);
}

void device_event(struct device *device, enum ibv_event_type type, unsigned port)
{
    struct process *process;
    struct context *context;

    TAILQ_FOREACH(process, &device->sim->processes, link)
        TAILQ_FOREACH(context, &process->contexts, link)
            if (context->device == device)
                post_event(context, port, type);
}
