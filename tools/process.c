/* SPDX-License-Identifier: Apache-2.0 */
#include "process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/wait.h"

enum {
    TERM_GRACE_MS = 3000,
    KILL_GRACE_MS = 60000, /* unpinning a terabyte takes a while */
    PID_LIMIT = 1 << 22,   /* the most that kernel.pid_max can be */
};

int64_t now_ms(void)
{
    return (int64_t)(clock_ns(CLOCK_MONOTONIC) / 1000000);
}

/* Returns only on failure, with errno set. */
static void become(const char *const *argv, struct spawn_opts opts, pid_t parent)
{
    sigset_t none;

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        return;
    if (opts.group)
        setpgid(0, opts.group);
    if (!opts.has_stdin) {
        close(STDIN_FILENO);
        if (open("/dev/null", O_RDONLY) < 0)
            return;
    }
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvp(argv[0], (char *const *)argv);
}

pid_t spawn(const char *const *argv, struct spawn_opts opts)
{
    pid_t parent = getpid();
    int report[2], error = 0;

    if (pipe2(report, O_CLOEXEC) < 0)
        return -errno;

    pid_t child = fork();

    if (child == 0) {
        become(argv, opts, parent);
        error = errno;
        _exit(write(report[1], &error, sizeof(error)) < 0 ? 1 : 127);
    }
    if (child < 0)
        error = errno;
    close(report[1]);
    if (child > 0 && read(report[0], &error, sizeof(error)) > 0)
        waitpid(child, NULL, 0);
    close(report[0]);
    return error ? -error : child;
}

/* Stopped first, so that it neither starts another child nor reports the death of one. */
void kill_tree(pid_t pid) /* NOLINT(misc-no-recursion): as deep as the tree */
{
    char pattern[48], *word = NULL;
    size_t room = 0;
    glob_t lists = {0};

    kill(pid, SIGSTOP);
    snprintf(pattern, sizeof(pattern), "/proc/%d/task/*/children", pid);
    glob(pattern, GLOB_NOSORT, NULL, &lists);
    for (size_t i = 0; i < lists.gl_pathc; i++) {
        FILE *list = fopen(lists.gl_pathv[i], "re");

        while (list && getdelim(&word, &room, ' ', list) > 0) {
            pid_t child = (pid_t)strtol(word, NULL, 10);

            if (child > 0)
                kill_tree(child);
        }
        if (list)
            fclose(list);
    }
    kill(pid, SIGKILL);
    free(word);
    globfree(&lists);
}

int await_signal(const sigset_t *signals, int timeout_ms)
{
    struct timespec timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000000L};
    int number = sigtimedwait(signals, NULL, &timeout);

    return number < 0 ? 0 : number;
}

bool has_children(void)
{
    siginfo_t info;

    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/* Adopted children are known only to the kernel, which waits for nobody else's. */
static void signal_children(int number)
{
    static unsigned char warned[PID_LIMIT / CHAR_BIT];
    DIR *processes = opendir("/proc");

    if (!processes)
        return;
    for (struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        siginfo_t info;

        /* A second SIGTERM might cut short what the first began. */
        if (pid <= 0 || (number == SIGTERM && isset(warned, pid)) ||
            waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) < 0)
            continue;
        setbit(warned, pid);
        kill(pid, number);
        kill(pid, SIGCONT);
    }
    closedir(processes);
}

/* Looks for whom to send @number at each turn: every death may hand us more orphans. */
static bool reap_all(int number, int timeout_ms)
{
    int64_t deadline = now_ms() + timeout_ms;
    sigset_t deaths;

    sigemptyset(&deaths);
    sigaddset(&deaths, SIGCHLD);
    while (now_ms() < deadline) {
        pid_t pid = waitpid(-1, NULL, WNOHANG);

        if (pid < 0)
            return true;
        if (pid > 0)
            continue;
        signal_children(number);
        await_signal(&deaths, 100);
    }
    return false;
}

bool end_children(void)
{
    return reap_all(SIGTERM, TERM_GRACE_MS) || reap_all(SIGKILL, KILL_GRACE_MS);
}

int shell_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

void describe_end(int wait_status, char *text, size_t size)
{
    if (WIFSIGNALED(wait_status))
        snprintf(text, size, "was killed by signal %d (%s)", WTERMSIG(wait_status),
                 strsignal(WTERMSIG(wait_status)));
    else
        snprintf(text, size, "exited with status %d", WEXITSTATUS(wait_status));
}
