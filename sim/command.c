/* The user's command: its environment, the signals meant for it, and its end. */
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host.h"
#include "schedule/schedule.h"
#include "timing/timing.h"

static void set_variable(const char *name, const char *value)
{
    if (setenv(name, value, 1))
        die("cannot set %s", name);
}

static void append_to_variable(const char *name, const char *item)
{
    const char *old = getenv(name);
    char *joined = text_of("%s%s%s", old ? old : "", old && *old ? ":" : "", item);

    set_variable(name, joined);
    free(joined);
}

char *installed_file(const char *name)
{
    char self[PATH_MAX];
    char *path;

    if (!realpath("/proc/self/exe", self))
        die("cannot resolve /proc/self/exe");
    path = text_of("%s/%s", dirname(self), name);
    if (access(path, R_OK))
        die("cannot read %s, which is installed with the simulator", path);
    return path;
}

static void add_preload(const struct sim *sim, const char *name)
{
    char *path = installed_file(name);
    char *link = text_of("%s/%s", sim->folder, name);
    bool splits = strpbrk(path, " :"); /* as the loader sees it */

    if (splits && symlink(path, link) && errno != EEXIST)
        die("cannot create %s", link);
    append_to_variable("LD_PRELOAD", splits ? link : path);
    free(link);
    free(path);
}

static void prepare_environment(const struct sim *sim)
{
    char text[sizeof(sim->folder) + sizeof(CONTROL_SOCKET)];

    add_preload(sim, PRELOAD_NAME);
    if (sim->virtual_time) {
        add_preload(sim, TIME_PRELOAD_NAME);
        set_variable("RDMX_SIM_TIME", sim->model ? timing_name(sim) : "virtual");
    }
    /* ASan wants to be first in line, though it works behind a preload that calls on to it. */
    append_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
    /* UCX would patch our mmap() into a bare system call, which cannot map a simulated device. */
    set_variable("UCX_MEM_MMAP_HOOK_MODE", "none");
    set_variable("SYSFS_PATH", sim->folder);
    set_variable(SIM_FOLDER_VARIABLE, sim->folder);
    snprintf(text, sizeof(text), "%s/%s", sim->folder, CONTROL_SOCKET);
    set_variable(CONTROL_VARIABLE, text);
    snprintf(text, sizeof(text), "%d", getpid());
    set_variable("RDMX_SIM_PID", text);
    snprintf(text, sizeof(text), "%" PRIu64, sim->options.memlock_bytes);
    set_variable(SIM_MEMLOCK_VARIABLE, text);
}

static void reap(struct sim *sim)
{
    int status;
    pid_t pid;

    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        if (pid == sim->janitor)
            sim->janitor = 0;
        if (pid != sim->command)
            continue;
        sim->command = 0;
        sim->command_ended_ns = sim->now_ns;
        sim->exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
}

static void take_signals(void *owner)
{
    struct sim *sim = owner;
    struct signalfd_siginfo info;

    while (read(sim->signals.fd, &info, sizeof(info)) == sizeof(info)) {
        if (info.ssi_signo == SIGCHLD) {
            reap(sim);
            continue;
        }
        /*
         * The command decides what a signal means: gdb, for one, carries on after Ctrl-C. The
         * terminal's keys have reached it already.
         */
        sim->interrupted = sim->signalled = true;
        if (sim->command && (info.ssi_code != SI_KERNEL || info.ssi_signo == SIGHUP))
            kill(sim->command, (int)info.ssi_signo);
    }
}

__attribute__((noreturn)) static void become_command(char **command, const sigset_t *mask)
{
    int error;

    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(command[0], command);
    error = errno;
    dprintf(STDERR_FILENO, "rdmx sim: cannot run %s: %s\n", command[0], strerror(error));
    _exit(error == ENOENT ? 127 : 126);
}

sigset_t command_signals(void)
{
    static const int handled[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    sigset_t mask;

    sigemptyset(&mask);
    for (size_t i = 0; i < COUNT_OF(handled); i++)
        sigaddset(&mask, handled[i]);
    return mask;
}

void command_start(struct sim *sim)
{
    sigset_t mask = command_signals();

    prepare_environment(sim);
    /* Yama lets us reach only our descendants' memory, so orphans must become our children. */
    if (prctl(PR_SET_CHILD_SUBREAPER, 1))
        die("cannot adopt the command's orphans");
    sigprocmask(SIG_BLOCK, &mask, NULL);
    sim->signals =
        (struct watch){signalfd(-1, &mask, SFD_CLOEXEC | SFD_NONBLOCK), sim, take_signals};
    watch_add(sim->calls_epoll, &sim->signals, EPOLLIN);

    sim->command = sim->virtual_time ? schedule_fork(sim) : fork();
    if (sim->command < 0)
        die("cannot start %s", sim->options.command[0]);
    if (!sim->command)
        become_command(sim->options.command, &sim->command_mask);
    signal(SIGPIPE, SIG_IGN);
    /* gdb gives the terminal to the program it runs, and reports must still get through. */
    signal(SIGTTOU, SIG_IGN);
}

static void print_quoted(const char *prefix, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "_-+=:,./@%";
    bool quotes = !*word || word[strspn(word, plain)];

    fprintf(stderr, " %s%s", prefix, quotes ? "'" : "");
    for (; *word; word++)
        *word == '\'' ? fputs("'\\''", stderr) : fputc(*word, stderr);
    fputs(quotes ? "'" : "", stderr);
}

void command_print_replay(const struct sim *sim)
{
    const char *prefix = "env ";

    if (!sim->virtual_time || !sim->requests || sim->interrupted || sim->options.measures_cpu)
        return;
    fputs("rdmx sim: to replay this failure, and with --explain to find its cause:\n   ", stderr);
    for (char **entry = environ; *entry; entry++) {
        if (strncmp(*entry, "RDMX_", 5) != 0 || strncmp(*entry, "RDMX_SIM_", 9) == 0)
            continue;
        print_quoted(prefix, *entry);
        prefix = "";
    }
    fputs(" rdmx sim", stderr);
    for (char **word = sim->options.words + 1; *word; word++)
        print_quoted("", *word);
    fputc('\n', stderr);
}

/* Programs that outlive the command with a device open get a moment, or they would spin forever. */
bool command_finished(struct sim *sim)
{
    struct process *process;
    bool in_use = false;

    if (sim->command)
        return false;
    TAILQ_FOREACH(process, &sim->processes, link) {
        if (process->dead || TAILQ_EMPTY(&process->contexts))
            continue;
        in_use = true;
        if (sim->now_ns > sim->command_ended_ns + (sim->interrupted ? GRACE_NS / 8 : GRACE_NS)) {
            remark(process, "killed, because it still has a device open and the command has ended");
            process_kill(process);
        }
    }
    return !in_use;
}
