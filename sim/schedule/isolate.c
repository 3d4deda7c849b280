/* What virtual time needs of the host, and the namespace in which process ids follow the seed. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "schedule/threads.h"

/*
 * Once it has the filter, the child can send us nothing. So it leaves the listener under a number
 * that we know, and closes its end of a pipe. Its next call then waits for us.
 */
pid_t fork_filtered(int *listener)
{
    int ends[2], child_fd;
    pid_t child = pipe2(ends, O_CLOEXEC) ? -1 : fork();
    char unused;

    if (child < 0)
        die("cannot start a process");
    if (!child) {
        if (dup3(filter_install(), ends[0], O_CLOEXEC) < 0)
            _exit(EXIT_FAILURE);
        close(ends[1]);
        return 0;
    }
    close(ends[1]);
    child_fd = (int)syscall(SYS_pidfd_open, child, 0);
    *listener =
        read(ends[0], &unused, 1) ? -1 : (int)syscall(SYS_pidfd_getfd, child_fd, ends[0], 0);
    close(child_fd);
    close(ends[0]);
    /* That of a child that has failed may still be the pipe. */
    if (*listener >= 0 && ioctl(*listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &(uint64_t){0}) &&
        errno == ENOENT)
        return child;
    close(*listener);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    return -1;
}

const char *schedule_obstacle(void)
{
    int self = (int)syscall(SYS_pidfd_open, getpid(), 0);
    int copy = (int)syscall(SYS_pidfd_getfd, self, self, 0);
    int listener;
    pid_t child;

    close(copy);
    close(self);
    if (getenv("RDMX_SIM_TIME"))
        return "this is already a job in virtual time";
    if (copy < 0)
        return "pidfd_getfd() is not allowed here; a container needs --cap-add SYS_PTRACE";
    child = fork_filtered(&listener);
    if (!child)
        _exit(EXIT_SUCCESS);
    if (child < 0)
        return "it needs the seccomp notifications of Linux 5.19 or later, on x86-64 or Arm64";
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    close(listener);
    return NULL;
}

static bool put(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool written = fd >= 0 && write(fd, text, strlen(text)) > 0;

    close(fd);
    return written;
}

/* The user keeps their own identity, and so their rights. */
static bool furnish(uid_t user, gid_t group)
{
    char users[32], groups[32];

    snprintf(users, sizeof(users), "%u %u 1", user, user);
    snprintf(groups, sizeof(groups), "%u %u 1", group, group);
    return (!user || (put("/proc/self/uid_map", users) && put("/proc/self/setgroups", "deny") &&
                      put("/proc/self/gid_map", groups))) &&
           !mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) &&
           !mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
}

pid_t fork_isolated(void)
{
    uid_t user = geteuid();
    gid_t group = getegid();
    long flags = SIGCHLD | CLONE_NEWPID | CLONE_NEWNS | (user ? CLONE_NEWUSER : 0);
    bool furnished = false;
    int ends[2];
    pid_t child;

    if (pipe2(ends, O_CLOEXEC))
        die("cannot create a pipe");
    child = (pid_t)syscall(SYS_clone, flags, NULL, NULL, NULL, NULL);
    if (!child) {
        furnished = furnish(user, group);
        if (write(ends[1], &furnished, 1) < 0 || !furnished)
            _exit(EXIT_FAILURE);
    }
    close(ends[1]);
    if (child > 0 && (read(ends[0], &furnished, 1) < 0 || !furnished))
        waitpid(child, NULL, 0);
    close(ends[0]);
    if (!furnished)
        child = fork();
    if (!child)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

void choose_pid(const struct scheduler *scheduler, pid_t pid)
{
    char text[16];

    if (scheduler->last_pid_fd >= 0 &&
        pwrite(scheduler->last_pid_fd, text, snprintf(text, sizeof(text), "%d", pid - 1), 0) < 0)
        die("cannot choose a process id");
}

bool pid_is_next(const struct scheduler *scheduler, pid_t pid)
{
    char text[16] = "";

    return pread(scheduler->last_pid_fd, text, sizeof(text) - 1, 0) > 0 &&
           strtol(text, NULL, 10) == pid - 1;
}
