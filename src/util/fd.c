#include "util/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STANDARD_FDS 3

/* The descriptor table is the process's, and so is this. */
static struct {
    pthread_mutex_t lock; /* held across fork() */
    bool *ours;           /* by number */
    int count;
    unsigned guards;
    bool plugged[STANDARD_FDS];
    unsigned fork_depth;
    LIST_HEAD(, fork_hook) hooks;
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void lock_table(void)
{
    pthread_mutex_lock(&table.lock);
}

static void unlock_table(void)
{
    pthread_mutex_unlock(&table.lock);
}

static int open_stand_in(void)
{
    return open("/", O_PATH | O_CLOEXEC);
}

/* The program may have put a file of its own there since. */
static void close_stand_in(int fd)
{
    int flags = fcntl(fd, F_GETFL);

    if (flags >= 0 && flags & O_PATH)
        close(fd);
}

static void plug(void)
{
    int error = errno;

    table.guards++;
    for (int fd = 0; fd < STANDARD_FDS; fd++) {
        int stand_in = fcntl(fd, F_GETFD) < 0 ? open_stand_in() : -1;

        if (stand_in >= STANDARD_FDS)
            close(stand_in);
        else if (stand_in >= 0)
            table.plugged[stand_in] = true;
    }
    errno = error;
}

static void unplug(void)
{
    int error = errno;

    if (--table.guards > 0)
        return;
    for (int fd = 0; fd < STANDARD_FDS; fd++) {
        if (table.plugged[fd])
            close_stand_in(fd);
        table.plugged[fd] = false;
    }
    errno = error;
}

static bool remember(int fd)
{
    if (fd >= table.count) {
        size_t count = (size_t)fd + fd / 2 + 64;
        bool *grown = realloc(table.ours, count);

        if (!grown)
            return false;
        memset(grown + table.count, 0, count - table.count);
        table.ours = grown;
        table.count = (int)count;
    }
    table.ours[fd] = true;
    return true;
}

static bool forget(int fd)
{
    if (fd < 0 || fd >= table.count || !table.ours[fd])
        return false;
    table.ours[fd] = false;
    return true;
}

/* Closing first leaves room for the stand-in, even at the limit on descriptors. */
static void replace(int fd)
{
    close(fd);

    int stand_in = open_stand_in();

    if (stand_in >= 0 && stand_in != fd) {
        dup3(stand_in, fd, O_CLOEXEC);
        close(stand_in);
    }
}

static void start_child(void)
{
    int error = errno;

    for (int fd = 0; fd < table.count; fd++)
        if (forget(fd))
            replace(fd);
    table.guards = 1; /* those who held them are not here */
    unplug();
    table.fork_depth++;
    for (struct fork_hook *hook = LIST_FIRST(&table.hooks); hook; hook = LIST_NEXT(hook, link))
        hook->in_child(hook);
    LIST_INIT(&table.hooks);
    unlock_table();
    errno = error;
}

/* Registered before the library's other handlers, so that fork() takes its lock last. */
__attribute__((constructor(101))) static void watch_forks(void)
{
    pthread_atfork(lock_table, unlock_table, start_child);
}

void rdmxi_fd_begin(void)
{
    lock_table();
    plug();
}

int rdmxi_fd_end(int fd)
{
    if (fd >= 0 && !remember(fd)) {
        close(fd);
        fd = -1;
        errno = ENOMEM;
    }
    unplug();
    unlock_table();
    return fd;
}

void rdmxi_fd_close(int fd)
{
    int error = errno;

    if (fd < 0)
        return;
    lock_table();
    if (forget(fd))
        close(fd);
    else
        close_stand_in(fd);
    unlock_table();
    errno = error;
}

void rdmxi_fd_guard(void)
{
    lock_table();
    plug();
    unlock_table();
}

void rdmxi_fd_unguard(void)
{
    lock_table();
    unplug();
    unlock_table();
}

int rdmxi_fd_adopt(int fd)
{
    lock_table();

    bool adopted = fd < 0 || remember(fd);

    unlock_table();
    return adopted ? 0 : -1;
}

void rdmxi_fd_disown(int fd)
{
    lock_table();
    forget(fd);
    unlock_table();
}

FILE *rdmxi_fd_read_file(const char *path)
{
    rdmxi_fd_guard();

    FILE *file = fopen(path, "re");

    rdmxi_fd_unguard();
    return file;
}

unsigned rdmxi_fork_depth(void)
{
    return table.fork_depth;
}

void rdmxi_fork_hook_add(struct fork_hook *hook, void (*in_child)(struct fork_hook *hook))
{
    hook->in_child = in_child;
    lock_table();
    LIST_INSERT_HEAD(&table.hooks, hook, link);
    unlock_table();
}

void rdmxi_fork_hook_remove(struct fork_hook *hook)
{
    lock_table();
    LIST_REMOVE(hook, link);
    unlock_table();
}
