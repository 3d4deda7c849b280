/* The main loop. No system call announces a doorbell, so it polls: eagerly, and then less so. */
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nic.h"
#include "schedule/schedule.h"

#define SPIN_NS      (30 * MICROSECOND) /* about what a sleep and a wake-up would cost */
#define MIN_SLEEP_NS (20 * MICROSECOND)
#define MAX_SLEEP_NS MILLISECOND
#define MAX_EVENTS   256

void watch_add(int epoll, struct watch *watch, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = watch};

    if (watch->fd < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, watch->fd, &event))
        die("cannot watch a descriptor");
}

void watch_close(int epoll, const struct watch *watch)
{
    epoll_ctl(epoll, EPOLL_CTL_DEL, watch->fd, NULL);
    close(watch->fd);
}

int accept_own_user(int listener, pid_t *pid)
{
    struct ucred peer;
    socklen_t length = sizeof(peer);
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        die("cannot serve another program (raise ulimit -Hn)");
    if (fd < 0)
        return -1;
    /* The folder's mode keeps others out already; this holds even if someone opens it up. */
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) || peer.uid != geteuid()) {
        close(fd);
        return -1;
    }
    *pid = peer.pid;
    return fd;
}

static void accept_context(void *owner)
{
    struct device *device = owner;
    pid_t pid;
    int fd = accept_own_user(device->listener.fd, &pid);

    if (fd >= 0)
        context_open(device, fd, pid);
}

void server_open(struct sim *sim)
{
    sim->calls_epoll = epoll_create1(EPOLL_CLOEXEC);
    sim->endings_epoll = epoll_create1(EPOLL_CLOEXEC);
    if (sim->calls_epoll < 0 || sim->endings_epoll < 0)
        die("cannot create an epoll descriptor");
    for (unsigned i = 0; i < sim->options.devices; i++) {
        struct device *device = &sim->devices[i];
        char name[32];

        snprintf(name, sizeof(name), "uverbs%u", i);
        device->listener = (struct watch){folder_listen(sim, name), device, accept_context};
        watch_add(sim->calls_epoll, &device->listener, EPOLLIN);
    }
}

/* All of this is optional, and comes after the fork so that the command inherits none of it. */
void server_tune(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t slice_ns, deadline_ns, period_ns;
    } scheduling = {.size = sizeof(scheduling),
                    .policy = SCHED_OTHER,
                    .nice = getpriority(PRIO_PROCESS, 0),
                    .slice_ns = 100 * MICROSECOND};
    struct rlimit files;

    /* From Linux 6.12 a short slice lets us wake ahead of programs that spin on their CQs. */
    syscall(SYS_sched_setattr, 0, &scheduling, 0);
    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    /* Messages pass through the heap, and fresh pages for each would cost more than the copy. */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static void dispatch(const struct epoll_event *events, int count)
{
    for (int i = 0; i < count; i++) {
        const struct watch *watch = events[i].data.ptr;

        watch->ready(watch->owner);
    }
}

static void notice_endings(struct sim *sim)
{
    struct epoll_event events[MAX_EVENTS];

    dispatch(events, epoll_wait(sim->endings_epoll, events, MAX_EVENTS, 0));
}

/*
 * The order keeps cause before effect. What a program posted before a call is fetched before that
 * call, and a peer that ended before a request was posted does not answer it.
 */
uint64_t server_serve(struct sim *sim, bool signalled, bool *worked)
{
    struct epoll_event calls[MAX_EVENTS];
    int count = signalled ? epoll_wait(sim->calls_epoll, calls, MAX_EVENTS, 0) : 0;
    uint64_t due_ns;

    *worked = !sim->virtual_time && doorbells_collect(sim);
    if (*worked || signalled)
        notice_endings(sim);
    due_ns = engine_run(sim, worked);
    if (count > 0) {
        dma_flush(sim);
        dispatch(calls, count);
        *worked = true;
        due_ns = 0;
    }
    process_sweep(sim);
    return due_ns;
}

/* Returns whether a descriptor is ready. */
static bool rest(struct sim *sim, uint64_t length_ns)
{
    struct pollfd fds[] = {{sim->calls_epoll, POLLIN, 0}, {sim->endings_epoll, POLLIN, 0}};
    struct timespec timeout = {.tv_nsec = (long)length_ns};

    if (sim->trace && length_ns)
        fflush(sim->trace);
    return ppoll(fds, COUNT_OF(fds), &timeout, NULL) > 0;
}

static uint64_t rest_length_ns(uint64_t idle_ns, uint64_t until_due_ns)
{
    if (idle_ns < SPIN_NS || until_due_ns < MIN_SLEEP_NS)
        return 0;
    return MIN(until_due_ns, MIN(MAX(idle_ns / 8, MIN_SLEEP_NS), MAX_SLEEP_NS));
}

void server_run(struct sim *sim)
{
    uint64_t worked_ns = 0;
    bool signalled = true;

    while (!command_finished(sim)) {
        bool worked;
        uint64_t due_ns = server_serve(sim, signalled, &worked);

        clock_update(sim);
        if (sim->scheduler)
            worked |= schedule_freely(sim);
        while (agenda_due_ns(&sim->agenda) <= sim->now_ns)
            agenda_ring(&sim->agenda);
        due_ns = MIN(due_ns, agenda_due_ns(&sim->agenda));
        if (worked)
            worked_ns = sim->now_ns;
        doorbells_audit(sim);
        signalled =
            rest(sim, rest_length_ns(sim->now_ns - worked_ns, due_ns - MIN(due_ns, sim->now_ns)));
    }
}
