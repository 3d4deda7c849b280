/* The job's processes and threads: their starts, their ends, and waiting for children. */
#include <dirent.h>
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "schedule/threads.h"

/* Pids start at a number that the seed picks. A debugger's own threads stay out of their way. */
#define JOB_PIDS         20000
#define UNSCHEDULED_PIDS 30000

bool peek(const struct thread *thread, uint64_t address, void *to, size_t length)
{
    struct iovec local = {to, length}, remote = {(void *)(uintptr_t)address, length};

    return process_vm_readv(thread->tid, &local, 1, &remote, 1, 0) == (ssize_t)length;
}

bool poke(const struct thread *thread, uint64_t address, const void *from, size_t length)
{
    struct iovec local = {(void *)from, length}, remote = {(void *)(uintptr_t)address, length};

    return process_vm_writev(thread->tid, &local, 1, &remote, 1, 0) == (ssize_t)length;
}

int borrow(const struct program *program, int fd)
{
    int copy = (int)syscall(SYS_pidfd_getfd, program->death.fd, fd, 0);

    if (copy < 0 && errno == EMFILE)
        die("cannot watch another descriptor (raise ulimit -Hn)");
    return copy;
}

uint64_t status_field(const char *status, const char *name, int base)
{
    const char *at = strstr(status, name);

    return at ? strtoull(at + strlen(name), NULL, base) : 0;
}

struct program *program_find(const struct scheduler *scheduler, pid_t pid)
{
    struct program *program;

    TAILQ_FOREACH(program, &scheduler->programs, link)
        if (program->pid == pid && !program->ended)
            return program;
    return NULL;
}

bool program_has_ended(const struct program *program)
{
    return program->ended || poll(&(struct pollfd){program->death.fd, POLLIN, 0}, 1, 0) > 0;
}

static void notice_end(void *owner)
{
    program_end(owner);
}

/* A child that has ended is kept until its parent has waited for it. */
static void forget_reaped(struct scheduler *scheduler)
{
    struct program *next;

    for (struct program *program = TAILQ_FIRST(&scheduler->programs); program; program = next) {
        next = TAILQ_NEXT(program, link);
        if (program->ended && kill(program->pid, 0) && errno == ESRCH) {
            TAILQ_REMOVE(&scheduler->programs, program, link);
            free(program);
        }
    }
}

static struct program *program_add(struct scheduler *scheduler, pid_t pid, pid_t parent_pid)
{
    const struct program *parent = program_find(scheduler, parent_pid);
    int fd = (int)syscall(SYS_pidfd_open, pid, 0);
    struct program *program;

    if (fd < 0 && errno != ESRCH)
        die("cannot watch a process");
    if (fd < 0)
        return NULL;
    program = allocate(sizeof(*program));
    *program = (struct program){.scheduler = scheduler,
                                .death = {fd, program, notice_end},
                                .started_ns = scheduler->sim->now_ns,
                                .pid = pid,
                                .parent = parent_pid};
    if (parent) {
        program->greeted = parent->greeted;
        program->unscheduled = parent->unscheduled;
        program->talks_outside = parent->talks_outside;
        program->debugger = parent->debugs ? parent_pid : parent->unscheduled * parent->debugger;
    }
    if (!program->unscheduled)
        program->number = ++scheduler->programs_started;
    program->random = stream_of(scheduler->sim, -(uint64_t)program->number, 0);
    TAILQ_INIT(&program->threads);
    TAILQ_INSERT_TAIL(&scheduler->programs, program, link);
    watch_add(scheduler->events.fd, &program->death, EPOLLIN);
    return program;
}

struct thread *thread_find(const struct scheduler *scheduler, pid_t tid)
{
    struct thread *thread;

    LIST_FOREACH(thread, &scheduler->buckets[tid % THREAD_BUCKETS], in_bucket)
        if (thread->tid == tid)
            break;
    return thread;
}

static void seed_thread(struct thread *thread)
{
    struct program *program = thread->program;

    thread->random =
        stream_of(program->scheduler->sim, -(uint64_t)program->number, ++program->threads_started);
}

struct thread *thread_get(struct scheduler *scheduler, pid_t tid)
{
    struct thread *thread = thread_find(scheduler, tid);
    struct program *program;
    char status[512];
    pid_t pid;

    if (thread || !proc_read(tid, "status", status, sizeof(status)))
        return thread;
    pid = (pid_t)status_field(status, "\nTgid:", 10);
    program = program_find(scheduler, pid);
    if (!program)
        program = program_add(scheduler, pid, (pid_t)status_field(status, "\nPPid:", 10));
    if (!program)
        return NULL;
    thread = allocate(sizeof(*thread));
    thread->program = program;
    thread->tid = tid;
    thread->ran_ns = scheduler->sim->now_ns;
    seed_thread(thread);
    LIST_INSERT_HEAD(&scheduler->buckets[tid % THREAD_BUCKETS], thread, in_bucket);
    TAILQ_INSERT_TAIL(&program->threads, thread, in_program);
    TAILQ_INSERT_TAIL(&scheduler->loose, thread, on_loose);
    return thread;
}

void thread_set_held(struct thread *thread, bool held)
{
    struct scheduler *scheduler = scheduler_of(thread);

    if (held && !thread->held)
        TAILQ_REMOVE(&scheduler->loose, thread, on_loose);
    else if (!held && thread->held)
        TAILQ_INSERT_TAIL(&scheduler->loose, thread, on_loose);
    scheduler->sleepers -= thread->asleep;
    thread->held = held;
    thread->asleep = thread->stopped = false;
}

void thread_remove(struct thread *thread)
{
    struct scheduler *scheduler = scheduler_of(thread);

    if (scheduler->running == thread) {
        scheduler->running = NULL;
        slice_end(thread);
    }
    thread_leave_waits(thread);
    thread_set_held(thread, true);
    LIST_REMOVE(thread, in_bucket);
    TAILQ_REMOVE(&thread->program->threads, thread, in_program);
    free(thread->spin);
    free(thread);
}

void program_count_heads(struct program *program)
{
    struct scheduler *scheduler = program->scheduler;
    char *path = text_of("/proc/%d/task", program->pid);
    DIR *tasks = opendir(path);

    for (const struct dirent *task; tasks && (task = readdir(tasks));) {
        pid_t tid = (pid_t)strtol(task->d_name, NULL, 10), child;
        char name[32], children[4096], *rest = children;

        if (!tid || (proc_state(tid) != 'Z' && !thread_get(scheduler, tid)))
            continue;
        snprintf(name, sizeof(name), "task/%d/children", tid);
        proc_read(tid, name, children, sizeof(children));
        while ((child = (pid_t)strtol(rest, &rest, 10)))
            if (!program_find(scheduler, child) && proc_state(child) != 'Z')
                thread_get(scheduler, child);
    }
    if (tasks)
        closedir(tasks);
    free(path);
}

void program_tell_parent(const struct program *child)
{
    struct program *parent = program_find(child->scheduler, child->parent);
    struct thread *thread;

    if (!parent)
        return;
    TAILQ_FOREACH(thread, &parent->threads, in_program)
        if (thread->held && thread->handler == on_wait)
            thread_wake(thread);
    signals_review(parent, true);
}

void program_end(struct program *program)
{
    struct scheduler *scheduler = program->scheduler;
    struct thread *thread;

    if (program->ended)
        return;
    while ((thread = TAILQ_FIRST(&program->threads)))
        thread_remove(thread);
    timers_drop(program, true);
    scheduler->debuggers -= program->debugs;
    program->ended = true;
    watch_close(scheduler->events.fd, &program->death);
    /* The kernel signals the parent a moment after the pidfd, under a lock that this waits for. */
    waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT);
    futex_review(scheduler);
    program_tell_parent(program);
    /* Its orphans may have asked for a signal, and a pipe's writer gets one. */
    scheduler->sim->signalled = true;
}

static void start_debugging(struct program *program)
{
    program->scheduler->debuggers += !program->debugs;
    program->unscheduled = program->debugs = true;
}

static bool is_gone(const struct thread *thread)
{
    return !thread->held || ioctl(scheduler_of(thread)->listener.fd, SECCOMP_IOCTL_NOTIF_ID_VALID,
                                  &thread->call_id) < 0;
}

/* What a debugger runs takes the debugger's place in the job, and so its random numbers. */
static bool is_inferior(struct program *program)
{
    const struct program *debugger = program_find(program->scheduler, program->debugger);
    char status[512];

    proc_read(program->pid, "status", status, sizeof(status));
    if (!debugger || !status_field(status, "\nTracerPid:", 10))
        return false;
    program->number = debugger->number;
    return true;
}

int64_t on_hello(struct thread *thread)
{
    struct program *program = thread->program;
    struct thread *next;

    program->greeted = true;
    if (ARG(thread, 1) == SIM_DEBUGGER) {
        start_debugging(program);
    } else if (ARG(thread, 1) != SIM_MEMBER) {
        give_up(program, ARG(thread, 1) == SIM_GO_PROGRAM
                             ? "Go's runtime reads the clock without the C library"
                             : "ThreadSanitizer holds back the signals that the scheduler needs");
        program->unscheduled = true;
    } else if (!program->debugs && (!program->debugger || is_inferior(program))) {
        program->unscheduled = false;
    }
    /* exec() has ended the threads of the program before. */
    for (struct thread *other = TAILQ_FIRST(&program->threads); other; other = next) {
        next = TAILQ_NEXT(other, in_program);
        if (other->held && is_gone(other))
            thread_remove(other);
    }
    timers_drop(program, false);
    program->random = stream_of(program->scheduler->sim, -(uint64_t)program->number, 0);
    program->threads_started = 0;
    seed_thread(thread);
    return !program->unscheduled;
}

static uint64_t clone_flags(const struct thread *thread)
{
    uint64_t flags = thread->call.nr == SYS_clone ? ARG(thread, 0) : 0;

    if (thread->call.nr == SYS_clone3)
        peek(thread, ARG(thread, 0), &flags, sizeof(flags));
#ifdef SYS_vfork
    if (thread->call.nr == SYS_vfork)
        flags = CLONE_VFORK;
#endif
    return flags;
}

static pid_t latest_pid(const struct scheduler *scheduler)
{
    return scheduler->first_pid + (pid_t)(scheduler->tasks_started % JOB_PIDS);
}

int64_t on_clone(struct thread *thread)
{
    struct scheduler *scheduler = scheduler_of(thread);
    uint64_t flags = clone_flags(thread);

    if (thread->call.nr == SYS_set_robust_list)
        return PROCEED;
    if (thread->program->unscheduled) {
        reap_endings(scheduler); /* whose numbers may be used again */
        choose_pid(scheduler, flags & CLONE_THREAD ? UNSCHEDULED_PIDS : scheduler->first_pid);
        return PROCEED;
    }
    if (!(flags & CLONE_THREAD))
        forget_reaped(scheduler);
    /* The kernel starts this call again if a tick is pending, which depends on the host. */
    scheduler->tasks_started += !pid_is_next(scheduler, latest_pid(scheduler));
    choose_pid(scheduler, latest_pid(scheduler));
    thread->forks = flags & CLONE_VFORK;
    scheduler->expected_parent = thread->program->pid;
    made_progress(thread);
    return PROCEED;
}

int64_t on_exec(struct thread *thread)
{
    thread->program->greeted = false;
    return PROCEED;
}

void program_fails(const struct program *program)
{
    struct process *process = process_find(program->scheduler->sim, program->pid);

    if (process)
        process->failed = true;
}

int64_t on_exit_call(struct thread *thread)
{
    struct program *program = thread->program;

    if (thread->call.nr == SYS_exit_group && INT_ARG(thread, 0))
        program_fails(program);
    thread->ending = true;
    program->ending |= thread->call.nr == SYS_exit_group ||
                       !TAILQ_NEXT(TAILQ_FIRST(&program->threads), in_program);
    made_progress(thread);
    return PROCEED;
}

/* Such as the helper by which LeakSanitizer stops a program's threads. */
int64_t on_ptrace(struct thread *thread)
{
    if (ARG(thread, 0) == PTRACE_ATTACH || ARG(thread, 0) == PTRACE_SEIZE)
        start_debugging(thread->program);
    return PROCEED;
}

/* @wanted is as waitpid() takes it. */
static bool is_wanted(const struct program *child, const struct program *parent, pid_t wanted)
{
    if (child->parent != parent->pid || (child->ended && kill(child->pid, 0)))
        return false;
    if (wanted == -1 || wanted > 0)
        return wanted == -1 || wanted == child->pid;
    return getpgid(child->pid) == (wanted ? -wanted : getpgid(parent->pid));
}

static pid_t wanted_by_waitid(const struct thread *thread)
{
    char name[32], text[256];

    switch (ARG(thread, 0)) {
    case P_ALL:
        return -1;
    case P_PID:
        return INT_ARG(thread, 1);
    case P_PGID:
        return -INT_ARG(thread, 1);
    default:
        snprintf(name, sizeof(name), "fdinfo/%d", INT_ARG(thread, 1));
        proc_read(thread->tid, name, text, sizeof(text));
        return (pid_t)status_field(text, "\nPid:", 10);
    }
}

int64_t on_wait(struct thread *thread)
{
    bool plain = thread->call.nr == SYS_wait4, any = false;
    pid_t wanted = plain ? INT_ARG(thread, 0) : wanted_by_waitid(thread);
    int flags = plain ? INT_ARG(thread, 2) | WEXITED : INT_ARG(thread, 3);
    struct program *child;

    TAILQ_FOREACH(child, &scheduler_of(thread)->programs, link) {
        if (!is_wanted(child, thread->program, wanted))
            continue;
        if (child->ended ? flags & WEXITED : flags & WSTOPPED && child->stop_unreported) {
            child->stop_unreported &= !!(flags & WNOWAIT);
            made_progress(thread);
            return PROCEED;
        }
        any |= !child->ended;
    }
    if (!any)
        return PROCEED;
    return flags & WNOHANG ? idle(thread, PROCEED) : block(thread, 0, RESTART_IF_ALLOWED);
}

/* A program may pin its threads to processors that this host lacks. */
int64_t on_affinity(struct thread *thread)
{
    (void)thread;
    return 0;
}
