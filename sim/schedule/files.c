/*
 * Waits for descriptors. We borrow the program's, see for ourselves whether a call would wait, and
 * let the kernel run it only when it would not.
 */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <unistd.h>

#include "schedule/threads.h"

#define MAX_FILES  (1 << 20)
#define FREE_BYTES (64 << 20) /* in one turn, so that a loop around a file ends too */

void files_leave(struct thread *thread)
{
    struct scheduler *scheduler = scheduler_of(thread);

    for (size_t i = 0; i < thread->file_count; i++) {
        if (thread->files[i].fd < 0)
            continue;
        if (thread->file_ready.owner)
            epoll_ctl(scheduler->events.fd, EPOLL_CTL_DEL, thread->files[i].fd, NULL);
        close(thread->files[i].fd);
    }
    free(thread->files);
    scheduler->outside_waits -= thread->waits_outside;
    thread->files = NULL;
    thread->file_count = 0;
    thread->file_ready.owner = NULL;
    thread->waits_outside = false;
}

static void notice_ready(void *owner)
{
    files_leave(owner);
    thread_wake(owner);
}

static bool is_ours(const struct scheduler *scheduler, const struct stat *status)
{
    for (size_t i = 0; i < COUNT_OF(scheduler->outside_files); i++)
        if (status->st_ino == scheduler->outside_files[i].st_ino &&
            status->st_dev == scheduler->outside_files[i].st_dev)
            return true;
    return S_ISCHR(status->st_mode);
}

static unsigned port_of(const struct sockaddr_storage *address)
{
    bool has_one = address->ss_family == AF_INET || address->ss_family == AF_INET6;

    return has_one ? ntohs(((const struct sockaddr_in *)address)->sin_port) : 0;
}

static unsigned port_at(int fd, int (*name)(int, struct sockaddr *, socklen_t *))
{
    struct sockaddr_storage address = {0};

    name(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)});
    return port_of(&address);
}

static int own_name(int fd, struct sockaddr *address, socklen_t *length)
{
    return getsockname(fd, address, length);
}

static int peer_name(int fd, struct sockaddr *address, socklen_t *length)
{
    return getpeername(fd, address, length);
}

static void note_outside(struct program *program, unsigned port)
{
    program->talks_outside = true;
    warn_of_replay(program, "it talks to port %u, which is outside the job", port);
}

/* A connection is inside the job if the job has bound the port at either end. */
static void check_peer(struct program *program, int fd)
{
    const uint8_t *ports = program->scheduler->ports;
    unsigned port = program->talks_outside ? 0 : port_at(fd, peer_name);

    if (port && isclr(ports, port) && isclr(ports, port_at(fd, own_name)))
        note_outside(program, port);
}

static void set_tcp(int fd, int option)
{
    setsockopt(fd, IPPROTO_TCP, option, &(int){1}, sizeof(int));
}

/* TCP must hold nothing back for a timer, as its timers run on the host's clock. */
static void send_at_once(int fd)
{
    set_tcp(fd, TCP_NODELAY);
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof("reno"));
}

int64_t on_bind(struct thread *thread)
{
    struct sockaddr_storage address = {0};
    int fd = borrow(thread->program, INT_ARG(thread, 0));

    if (thread->call.nr == SYS_bind)
        peek(thread, ARG(thread, 1), &address, sizeof(struct sockaddr_in));
    setbit(scheduler_of(thread)->ports, port_of(&address) | port_at(fd, own_name));
    send_at_once(fd);
    close(fd);
    return PROCEED;
}

static bool is_loopback(const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

/* Programs try again and again until their server listens, so each try takes a step. */
int64_t on_connect(struct thread *thread)
{
    struct sockaddr_storage address = {0};
    int fd = borrow(thread->program, INT_ARG(thread, 0));
    int type = 0;
    unsigned port;

    /* getaddrinfo() connects datagram sockets that it never uses. */
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)});
    peek(thread, ARG(thread, 1), &address, MIN(ARG(thread, 2), sizeof(address)));
    port = port_of(&address);
    if (type == SOCK_STREAM && port && isclr(scheduler_of(thread)->ports, port) &&
        !is_loopback(&address))
        note_outside(thread->program, port);
    send_at_once(fd);
    close(fd);
    return idle(thread, PROCEED);
}

/* A signalfd is ready by the signals of whoever asks, so our own poll says nothing of it. */
static bool has_signal(const struct thread *thread, int fd)
{
    char name[32], text[256];
    uint64_t wanted;

    snprintf(name, sizeof(name), "fdinfo/%d", fd);
    proc_read(thread->tid, name, text, sizeof(text));
    wanted = status_field(text, "\nsigmask:", 16);
    return wanted && signals_pending(thread) & wanted;
}

static void borrow_files(struct thread *thread, const struct pollfd *fds, size_t count)
{
    thread->files = resize(NULL, count + 1, sizeof(*fds));
    thread->file_count = count;
    for (size_t i = 0; i < count; i++)
        thread->files[i] = (struct pollfd){
            .fd = fds[i].fd < 0 ? -1 : borrow(thread->program, fds[i].fd), .events = fds[i].events};
}

/* Fills in the revents of the program's @fds, and keeps our copies. Returns how many have any. */
static int look(struct thread *thread, struct pollfd *fds, size_t count)
{
    int ready = 0;

    if (!thread->files)
        borrow_files(thread, fds, count);
    while (poll(thread->files, count, 0) < 0 && errno == EINTR)
        ;
    for (size_t i = 0; i < count; i++) {
        fds[i].revents = thread->files[i].revents;
        if (fds[i].fd >= 0 && thread->files[i].fd < 0)
            fds[i].revents = POLLNVAL;
        else if (thread->program->signals_seen && fds[i].fd >= 0 && has_signal(thread, fds[i].fd))
            fds[i].revents = POLLIN;
        ready += !!fds[i].revents;
    }
    if (ready)
        made_progress(thread);
    return ready;
}

/* block(), for a call that has looked at its descriptors. */
static int64_t block_on_files(struct thread *thread, int64_t timed_out, int64_t interrupted)
{
    struct scheduler *scheduler = scheduler_of(thread);
    int64_t answer = block(thread, timed_out, interrupted);
    struct stat status;

    if (answer != WAIT || !thread->file_count || thread->deadline_ns <= now_of(thread))
        return answer;
    thread->file_ready = (struct watch){.owner = thread, .ready = notice_ready};
    for (size_t i = 0; i < thread->file_count; i++) {
        const struct pollfd *file = &thread->files[i];

        if (fstat(file->fd, &status))
            continue;
        if (S_ISSOCK(status.st_mode))
            check_peer(thread->program, file->fd);
        thread->waits_outside |= thread->program->talks_outside || is_ours(scheduler, &status);
        epoll_ctl(scheduler->events.fd, EPOLL_CTL_ADD, file->fd,
                  &(struct epoll_event){(uint16_t)file->events, {.ptr = &thread->file_ready}});
    }
    if (thread->waits_outside && !thread->waited)
        start_pacing(scheduler);
    scheduler->outside_waits += thread->waits_outside;
    return WAIT;
}

static int flags_of_call(const struct thread *thread)
{
    int number = thread->call.nr;

    if (number == SYS_recvmsg || number == SYS_sendmsg)
        return INT_ARG(thread, 2);
    return number == SYS_recvfrom || number == SYS_sendto || number == SYS_recvmmsg ||
                   number == SYS_sendmmsg
               ? INT_ARG(thread, 3)
               : 0;
}

static int64_t transfer(struct thread *thread, short events, const struct stat *status)
{
    struct pollfd wanted = {INT_ARG(thread, 0), events, 0};
    int fd = thread->files[0].fd, flags;
    struct timeval timeout = {0};

    if (look(thread, &wanted, 1))
        return PROCEED;
    flags = fcntl(fd, F_GETFL);
    if (flags & O_NONBLOCK || flags_of_call(thread) & (MSG_DONTWAIT | MSG_ERRQUEUE | MSG_OOB) ||
        (flags & O_ACCMODE) == (events == POLLIN ? O_WRONLY : O_RDONLY))
        return idle(thread, PROCEED);
    if (S_ISSOCK(status->st_mode) && !thread->waited)
        getsockopt(fd, SOL_SOCKET, events == POLLIN ? SO_RCVTIMEO : SO_SNDTIMEO, &timeout,
                   &(socklen_t){sizeof(timeout)});
    if (timerisset(&timeout))
        set_timeout(thread, timeout.tv_sec * SECOND + timeout.tv_usec * MICROSECOND);
    return block_on_files(thread, -EAGAIN,
                          thread->deadline_ns == NEVER ? RESTART_IF_ALLOWED : -EINTR);
}

/* Borrows the call's descriptor. Returns whether it may have to wait for another of the job. */
static bool may_wait(struct thread *thread, short events, struct stat *status)
{
    borrow_files(thread, &(struct pollfd){INT_ARG(thread, 0), events, 0}, 1);
    if ((thread->call.nr == SYS_read || thread->call.nr == SYS_write) && !ARG(thread, 2))
        return false;
    if (fstat(thread->files[0].fd, status))
        return false;
    thread->writes_outside = events == POLLOUT && is_ours(scheduler_of(thread), status);
    return !thread->writes_outside && !S_ISREG(status->st_mode) && !S_ISDIR(status->st_mode);
}

bool files_are_free(struct thread *thread)
{
    int number = thread->call.nr;
    bool reads = number == SYS_read || number == SYS_readv, waits;
    struct stat status;

    if (!reads && number != SYS_write && number != SYS_writev)
        return false;
    waits = may_wait(thread, reads ? POLLIN : POLLOUT, &status);
    files_leave(thread);
    thread->free_bytes +=
        number == SYS_read || number == SYS_write ? MIN(ARG(thread, 2), BUFSIZ) + 1 : BUFSIZ;
    if (waits || thread->free_bytes < FREE_BYTES)
        return !waits;
    thread->free_bytes = 0;
    thread->busy_ns = now_of(thread) + MILLISECOND;
    return false;
}

int64_t on_read(struct thread *thread)
{
    struct stat status;

    if (!may_wait(thread, POLLIN, &status))
        return PROCEED;
    if (thread->call.nr == SYS_read && S_ISCHR(status.st_mode) &&
        (status.st_rdev == makedev(1, 8) || status.st_rdev == makedev(1, 9)))
        return give_random(thread, ARG(thread, 1), ARG(thread, 2));
    if (S_ISSOCK(status.st_mode))
        set_tcp(thread->files[0].fd, TCP_QUICKACK);
    return transfer(thread, POLLIN, &status);
}

int64_t on_write(struct thread *thread)
{
    struct stat status;

    if (!may_wait(thread, POLLOUT, &status))
        return PROCEED;
    if (S_ISSOCK(status.st_mode))
        check_peer(thread->program, thread->files[0].fd);
    return transfer(thread, POLLOUT, &status);
}

static void set_timeout_ms(struct thread *thread, int timeout_ms)
{
    if (timeout_ms >= 0)
        set_timeout(thread, timeout_ms * MILLISECOND);
}

/* We answer these in full, since the kernel would measure the time that is left by its own clock.
 */
int64_t on_poll(struct thread *thread)
{
    bool in_ms = thread->call.nr != SYS_ppoll;
    size_t count = (uint32_t)ARG(thread, 1), bytes = count * sizeof(struct pollfd);
    struct pollfd *fds = count <= MAX_FILES ? allocate(bytes + 1) : NULL;
    int64_t answer = PROCEED;

    if (in_ms)
        set_timeout_ms(thread, INT_ARG(thread, 2));
    if (fds && peek(thread, ARG(thread, 0), fds, bytes) &&
        (in_ms || read_deadline(thread, ARG(thread, 2), RELATIVE))) {
        answer = look(thread, fds, count);
        if (!answer)
            answer = block_on_files(thread, 0, -EINTR);
    }
    if (answer != WAIT && answer != PROCEED) {
        poke(thread, ARG(thread, 0), fds, bytes);
        write_time_left(thread, in_ms ? 0 : ARG(thread, 2), RELATIVE);
    }
    free(fds);
    return answer;
}

/* What select() asks of a descriptor in each of its sets, and what it takes for an answer. */
static const short asked[] = {POLLIN, POLLOUT, POLLPRI};
static const short taken[] = {POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI};

static int64_t select_from(struct thread *thread, uint8_t *sets, size_t bytes, struct pollfd *fds)
{
    size_t count = 0;
    int64_t ready = 0;

    for (int fd = 0; fd < INT_ARG(thread, 0); fd++) {
        fds[count] = (struct pollfd){.fd = fd};
        for (size_t set = 0; set < COUNT_OF(asked); set++)
            if (isset(sets + set * bytes, fd))
                fds[count].events = (short)(fds[count].events | asked[set]);
        count += !!fds[count].events;
    }
    look(thread, fds, count);
    memset(sets, 0, COUNT_OF(asked) * bytes);
    for (const struct pollfd *file = fds; file < fds + count; file++) {
        if (file->revents & POLLNVAL)
            return -EBADF;
        for (size_t set = 0; set < COUNT_OF(asked); set++) {
            if (file->events & asked[set] && file->revents & taken[set]) {
                setbit(sets + set * bytes, file->fd);
                ready++;
            }
        }
    }
    return ready ? ready : block_on_files(thread, 0, -EINTR);
}

int64_t on_select(struct thread *thread)
{
    enum time_form form = thread->call.nr == SYS_pselect6 ? RELATIVE : RELATIVE_TIMEVAL;
    size_t count = (uint32_t)ARG(thread, 0), bytes = howmany(count, 64) * 8;
    bool valid = count <= MAX_FILES && read_deadline(thread, ARG(thread, 4), form);
    struct pollfd *fds = allocate(valid * count * sizeof(*fds) + 1);
    uint8_t *sets = allocate(valid * COUNT_OF(asked) * bytes + 1);
    int64_t answer;

    for (size_t set = 0; valid && set < COUNT_OF(asked); set++)
        valid =
            !ARG(thread, 1 + set) || peek(thread, ARG(thread, 1 + set), sets + set * bytes, bytes);
    answer = valid ? select_from(thread, sets, bytes, fds) : PROCEED;
    for (size_t set = 0; answer >= 0 && set < COUNT_OF(asked); set++)
        if (ARG(thread, 1 + set))
            poke(thread, ARG(thread, 1 + set), sets + set * bytes, bytes);
    if (answer != WAIT && answer != PROCEED)
        write_time_left(thread, ARG(thread, 4), form);
    free(sets);
    free(fds);
    return answer;
}

/* Our poll of an epoll descriptor drops the signalfds in it from its list of those that are ready.
 */
static bool epoll_has_signalfd(const struct thread *thread)
{
    char name[32], line[128];
    bool found = false;
    FILE *members;

    snprintf(name, sizeof(name), "fdinfo/%d", INT_ARG(thread, 0));
    members = proc_open(thread->tid, name);
    while (members && !found && fgets(line, sizeof(line), members))
        found = !strncmp(line, "tfd:", 4) && has_signal(thread, (int)strtol(line + 4, NULL, 10));
    if (members)
        fclose(members);
    return found;
}

int64_t on_epoll(struct thread *thread)
{
    struct pollfd wanted = {INT_ARG(thread, 0), POLLIN, 0};

    if (thread->call.nr < SYS_pidfd_open)
        set_timeout_ms(thread, INT_ARG(thread, 3));
    else if (!read_deadline(thread, ARG(thread, 3), RELATIVE)) /* epoll_pwait2() */
        return PROCEED;
    if (thread->program->signals_seen && epoll_has_signalfd(thread)) {
        /* A signal that is sent makes the kernel put them back. */
        send_tick(thread);
        return PROCEED;
    }
    return look(thread, &wanted, 1) ? PROCEED : block_on_files(thread, 0, -EINTR);
}
