/*
 * The kernel holds a thread that unmaps watched memory until the event has been read. That thread
 * may be inside free(), with any lock taken. So the reader allocates nothing and waits for nobody
 * who does: it only copies events into a log. A second thread, the herald, has the listeners act on
 * them.
 */
#include "cache/unmaps.h"

#include <fcntl.h>
#include <poll.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/fd.h"
#include "util/linux.h"
#include "util/mappings.h"
#include "util/thread.h"
#include "util/wait.h"

#define LOG_ENTRIES 1024

/* Waiting longer for other threads' unmapping to pause would cost more than registering. */
#define PAUSE_US  200
#define READER_US 1000000

static struct unmaps {
    pthread_mutex_t life; /* over starting and stopping */
    pthread_mutex_t lock; /* over the list, which changes only under both */
    LIST_HEAD(, unmaps_listener) listeners;
    pthread_mutex_t logging;
    int fd;
    int stop_fd;
    pthread_t reader;
    pthread_t herald;
    sem_t news;

    _Atomic uint64_t reads; /* odd while an event may have been read, and is not yet logged */
    _Atomic uint64_t logged;
    struct {
        atomic_uintptr_t start, end;
    } log[LOG_ENTRIES];
} unmaps;

static void reset(void)
{
    pthread_mutex_init(&unmaps.life, NULL);
    pthread_mutex_init(&unmaps.lock, NULL);
    pthread_mutex_init(&unmaps.logging, NULL);
    LIST_INIT(&unmaps.listeners);
    unmaps.reads = 0;
}

/* A child's mappings are not watched, and it has neither thread. */
static void prepare(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static void log_range(uintptr_t start, uintptr_t end)
{
    pthread_mutex_lock(&unmaps.logging);
    unmaps.log[unmaps.logged % LOG_ENTRIES].start = start;
    unmaps.log[unmaps.logged % LOG_ENTRIES].end = end;
    unmaps.logged++;
    pthread_mutex_unlock(&unmaps.logging);
}

static void log_event(const struct uffd_msg *event)
{
    if (event->event == UFFD_EVENT_REMAP)
        log_range(event->arg.remap.from, event->arg.remap.from + event->arg.remap.len);
    else
        log_range(event->arg.remove.start, event->arg.remove.end);
}

/*
 * Ask about whole pages, with a request that does nothing to private memory. Returns EAGAIN from
 * before a change to any watched memory until its event is read, ENOENT unless one watched mapping
 * covers the pages, and otherwise some other refusal.
 */
static int probe(uintptr_t start, uintptr_t end)
{
    struct uffdio_continue request = {.range = {start, end - start}};

    return ioctl(unmaps.fd, UFFDIO_CONTINUE, &request) < 0 ? errno : 0;
}

/* The same for pages that may lie in several mappings. */
static int probe_all(uintptr_t start, uintptr_t end)
{
    uintptr_t page = (uintptr_t)getpagesize();

    for (uintptr_t step = end - start;;) {
        int answer = probe(start, start + step);

        if (answer == ENOENT && step > page) {
            step = align_up(step / 2, page);
            continue;
        }
        if (answer == ENOENT || answer == EAGAIN || (start += step) == end)
            return answer;
        step = min_u64(2 * step, end - start);
    }
}

/* Before Linux 5.13 the request is unknown. */
static bool can_probe(void)
{
    uintptr_t page = (uintptr_t)getpagesize(), code = (uintptr_t)probe & ~(page - 1);

    return probe(code, code + page) == ENOENT;
}

static void *run_reader(void *unused)
{
    struct pollfd fds[] = {{unmaps.fd, POLLIN, 0}, {unmaps.stop_fd, POLLIN, 0}};
    struct uffd_msg event;

    while (poll(fds, ARRAY_LEN(fds), -1) < 0 || !fds[1].revents) {
        unmaps.reads++;
        if (read(unmaps.fd, &event, sizeof(event)) == sizeof(event))
            log_event(&event);
        unmaps.reads++;
        sem_post(&unmaps.news);
    }
    /* Close it, with no lock. Nobody is left to read, and this thread's end drops its stack. */
    dup3(unmaps.stop_fd, unmaps.fd, O_CLOEXEC);
    return unused;
}

static void *run_herald(void *unused)
{
    for (bool needed = true; needed;) {
        struct unmaps_listener *listener;

        sem_wait(&unmaps.news);
        pthread_mutex_lock(&unmaps.lock);
        LIST_FOREACH(listener, &unmaps.listeners, link)
            listener->wake(listener);
        needed = !LIST_EMPTY(&unmaps.listeners);
        pthread_mutex_unlock(&unmaps.lock);
    }
    return unused;
}

static int open_descriptors(void)
{
    struct uffdio_api api = {
        .api = UFFD_API,
        .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE,
    };

    unmaps.stop_fd = -1;
    unmaps.fd =
        fd_open((int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY));
    if (unmaps.fd >= 0 && ioctl(unmaps.fd, UFFDIO_API, &api) == 0 && can_probe())
        unmaps.stop_fd = fd_open(eventfd(0, EFD_CLOEXEC));
    if (unmaps.stop_fd >= 0)
        return 0;
    return fail(is_shortage(errno) ? errno : EOPNOTSUPP,
                "cannot watch for unmapped memory with userfaultfd(): %s%s", strerror(errno),
                cure_for(errno));
}

static void stop_reader(void)
{
    eventfd_write(unmaps.stop_fd, 1);
    pthread_join(unmaps.reader, NULL);
}

static void close_descriptors(void)
{
    rdmxi_fd_close(unmaps.fd);
    rdmxi_fd_close(unmaps.stop_fd);
}

static int start(void)
{
    int rc = open_descriptors();

    sem_init(&unmaps.news, 0, 0);
    if (rc == 0)
        rc = rdmxi_thread_start("rdmx-unmaps", run_reader, NULL, &unmaps.reader);
    if (rc == 0 && (rc = rdmxi_thread_start("rdmx-cache", run_herald, NULL, &unmaps.herald)) < 0)
        stop_reader();
    if (rc < 0)
        close_descriptors();
    return rc;
}

static void stop(void)
{
    stop_reader();
    sem_post(&unmaps.news);
    pthread_join(unmaps.herald, NULL);
    close_descriptors();
}

int rdmxi_unmaps_listen(struct unmaps_listener *listener)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, prepare);
    pthread_mutex_lock(&unmaps.life);

    int rc = LIST_EMPTY(&unmaps.listeners) ? start() : 0;

    if (rc == 0) {
        pthread_mutex_lock(&unmaps.lock);
        listener->heard = unmaps.logged;
        LIST_INSERT_HEAD(&unmaps.listeners, listener, link);
        pthread_mutex_unlock(&unmaps.lock);
    }
    pthread_mutex_unlock(&unmaps.life);
    return rc;
}

void rdmxi_unmaps_leave(struct unmaps_listener *listener)
{
    pthread_mutex_lock(&unmaps.life);
    pthread_mutex_lock(&unmaps.lock);
    LIST_REMOVE(listener, link);
    pthread_mutex_unlock(&unmaps.lock);
    if (LIST_EMPTY(&unmaps.listeners))
        stop();
    pthread_mutex_unlock(&unmaps.life);
}

/*
 * A file's pages can be cut off by anyone who has it open, and no event tells. Mappings are watched
 * whole, since watching a part splits one, and mremap() refuses a range that spans two. We protect
 * no page, so in this mode no fault ever comes to us.
 */
bool rdmxi_unmaps_watch(uintptr_t start, uintptr_t end)
{
    struct mapped mapped;

    if (!rdmxi_mappings_describe(start, end, &mapped) || !mapped.anonymous)
        return false;

    /* What lay here before may have gone without an event, and must not look watched again. */
    struct waiter waiter = {.timeout_us = PAUSE_US};
    int answer;

    while ((answer = probe_all(mapped.start, mapped.end)) == EAGAIN)
        if (!rdmxi_waiter_pause(&waiter))
            return false;
    if (answer == ENOENT) {
        log_range(mapped.start, mapped.end);
        sem_post(&unmaps.news);
    }

    struct uffdio_register request = {
        .range = {mapped.start, mapped.end - mapped.start},
        .mode = UFFDIO_REGISTER_MODE_WP,
    };

    return ioctl(unmaps.fd, UFFDIO_REGISTER, &request) == 0;
}

/*
 * An event is sent only after its addresses are free, when another thread may already have mapped
 * them anew. And shmat() with SHM_REMAP sends none, but leaves a mapping that is not watched.
 */
bool rdmxi_unmaps_settle(uintptr_t start, uintptr_t end)
{
    int answer;
    struct waiter for_pause = {.timeout_us = PAUSE_US}, for_reader = {.timeout_us = READER_US};

    while ((answer = probe_all(start, end)) == EAGAIN)
        if (!rdmxi_waiter_pause(&for_pause))
            return false;

    /* Reading an event releases its thread, which may get here before the reader has logged it. */
    for (uint64_t reads = unmaps.reads; reads % 2 && reads == unmaps.reads;)
        if (!rdmxi_waiter_pause(&for_reader))
            return false;
    return answer != ENOENT;
}

bool rdmxi_unmaps_next(struct unmaps_listener *listener, uintptr_t *start, uintptr_t *end)
{
    if (likely(listener->heard == unmaps.logged))
        return false;
    *start = unmaps.log[listener->heard % LOG_ENTRIES].start;
    *end = unmaps.log[listener->heard % LOG_ENTRIES].end;

    uint64_t logged = unmaps.logged;

    if (logged - listener->heard++ >= LOG_ENTRIES) { /* the entry may have been overwritten */
        listener->heard = logged;
        *start = 0;
        *end = UINTPTR_MAX;
    }
    return true;
}
