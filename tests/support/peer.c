#include "support/peer.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

struct peer {
    pid_t pid;
    int fd;
};

/* A call, or with no function the order to exit. */
struct call {
    peer_fn *fn;
    size_t len;
};

static bool put(int fd, const void *src, size_t len)
{
    return send(fd, src, len, MSG_NOSIGNAL) == (ssize_t)len;
}

static bool get(int fd, void *dst, size_t len)
{
    return len == 0 || recv(fd, dst, len, MSG_WAITALL) == (ssize_t)len;
}

__attribute__((noreturn)) static void serve(int fd)
{
    struct call call;

    /* A failed assertion must not jump back into this copy of the test runner. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    disown_all();

    void *state = new_memory(4096);
    while (get(fd, &call, sizeof(call)) && call.fn) {
        void *arg = new_memory(call.len + 1);

        assert_true(get(fd, arg, call.len));
        call.fn(state, arg);
        assert_true(put(fd, &call, sizeof(call)) && put(fd, arg, call.len));
        release(arg);
    }
    release_all(NULL);
    _exit(0);
}

/* Returns its wait status. */
static int reap(struct peer *peer)
{
    int status = -1;

    kill(peer->pid, SIGKILL);
    waitpid(peer->pid, &status, 0);
    peer->pid = 0;
    return status;
}

static void dismiss(void *thing)
{
    struct peer peer = *(struct peer *)thing;
    struct call last = {0};
    int status = 0;

    free(thing);
    if (peer.pid) {
        /* Its end of the socket closes when it has exited. */
        put(peer.fd, &last, sizeof(last));
        turns_readable(peer.fd, PATIENCE_US);
        status = reap(&peer);
    }
    close(peer.fd);
    if (status != 0)
        fail_at(HERE, "a peer ended with wait status %#x", status);
}

struct peer *peer_fork(void)
{
    int fds[2];

    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds), errno);
    fflush(NULL);

    pid_t pid = fork();
    assert_return_code(pid, errno);
    close(fds[pid != 0]);
    if (pid == 0)
        serve(fds[1]);

    struct peer *peer = own(malloc(sizeof(*peer)), dismiss);
    *peer = (struct peer){pid, fds[0]};
    return peer;
}

void peer_start(struct peer *peer, peer_fn *fn, const void *arg, size_t len)
{
    struct call call = {fn, len};

    assert_true(put(peer->fd, &call, sizeof(call)) && put(peer->fd, arg, len));
}

void peer_finish(struct peer *peer, void *arg, size_t len)
{
    struct call call;

    /* Its own waits run out first, and say more. */
    if (!turns_readable(peer->fd, 2 * PATIENCE_US) || !get(peer->fd, &call, sizeof(call)) ||
        !get(peer->fd, arg, len))
        fail_at(HERE, "a peer failed or hung; its wait status is %#x", reap(peer));
}

void peer_call(struct peer *peer, peer_fn *fn, void *arg, size_t len)
{
    peer_start(peer, fn, arg, len);
    peer_finish(peer, arg, len);
}

static void resume(void *pid)
{
    kill(*(pid_t *)pid, SIGCONT);
    free(pid);
}

void *peer_stop(struct peer *peer)
{
    pid_t *pid = own(malloc(sizeof(*pid)), resume);

    *pid = peer->pid;
    stop_process(*pid);
    return pid;
}

void peer_kill(struct peer *peer)
{
    int status = reap(peer);

    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

void leave_a_child(void *state UNUSED, void *fds)
{
    const int *ends = fds;
    char byte;

    if (fork() == 0) {
        close(ends[1]);
        _exit((int)read(ends[0], &byte, 1));
    }
}

int wait_status(pid_t child)
{
    int status;

    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

void stop_process(pid_t child)
{
    assert_return_code(kill(child, SIGSTOP), errno);
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
}

void doom_this_process(uint64_t ns)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    timer_t timer;

    assert_return_code(timer_create(CLOCK_MONOTONIC, &event, &timer), errno);
    assert_return_code(timer_settime(timer, 0, &(struct itimerspec){{0}, {0, (long)ns}}, NULL),
                       errno);
}
