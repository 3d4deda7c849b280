/*
 * Waiting for the host. A thread that we do not hold is loose: it runs, is being born or is ending,
 * or sleeps in a call that the filter lets through. No decision is taken while one can still move.
 */
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/time.h>

#include "schedule/threads.h"

/* All of these are on the host's clock. */
#define TICK_US      1000
#define SOON_US      25
#define RETRY_NS     (100 * MICROSECOND)
#define LOOK_NS      (50 * MICROSECOND)
#define PATIENCE_NS  (50 * MILLISECOND) /* with a sleep that may be the host's own doing */
#define DISK_WAIT_NS (5 * SECOND)

#define STILL_RUNNING (-2)

static struct seccomp_notif notice;
static volatile sig_atomic_t ticked;

/* Our other calls start again. The wait for a notice does too, but refuses one that is not blank.
 */
static void on_tick(int number)
{
    (void)number;
    ticked = true;
    notice.flags = 1;
}

static void set_ticks(long first_us, long every_us)
{
    setitimer(ITIMER_REAL, &(struct itimerval){{0, every_us}, {0, first_us}}, NULL);
}

uint64_t host_clock_ns(void)
{
    struct timespec now = {0};

    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

void start_ticks(void)
{
    sigset_t alarm;

    /* Were our TSC not trapped as the job's is, each switch would write a control register. */
    prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    sigprocmask(SIG_UNBLOCK, &alarm, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_tick, .sa_flags = SA_RESTART}, NULL);
    set_ticks(TICK_US, TICK_US);
}

void stop_ticks(void)
{
    set_ticks(0, 0);
    prctl(PR_SET_TSC, PR_TSC_ENABLE);
}

void tick_in(uint64_t wait_ns)
{
    set_ticks((long)(wait_ns / MICROSECOND), TICK_US);
}

void tick_soon(void)
{
    tick_in(SOON_US * MICROSECOND);
}

bool ticks_have_passed(void)
{
    bool passed = ticked;

    ticked = false;
    return passed;
}

static bool is_sample(const struct seccomp_data *call)
{
    return call->nr == SIM_REQUEST_CALL && -(int)call->args[0] == SIM_SAMPLE;
}

static void begin_call(struct thread *thread, const struct seccomp_data *call)
{
    thread_leave_waits(thread);
    if (!is_sample(call))
        spin_forget(thread);
    thread->call = *call;
    thread->handler = handler_of(call);
    thread->deadline_ns = NEVER;
    thread->waited = thread->woken = thread->overdue = thread->bounced = false;
    thread->forks = thread->writes_outside = thread->stops_at_tick = thread->sleeps = false;
    thread->interrupted = false;
}

/* The calls of a program that is not scheduled matter only where they concern those that are. */
static void let_pass(struct thread *thread)
{
    handler_fn *handler = thread->handler;
    bool concerns =
        handler == on_request || handler == on_clone || handler == on_kill || handler == on_bind;
    int64_t answer = concerns ? handler(thread) : PROCEED;

    if (thread->program->unscheduled || answer != 1)
        thread_answer(thread, answer == WAIT ? 0 : answer);
    else
        thread_wake_at(thread, now_of(thread)); /* it has joined the job, and says hello again */
}

static void arrive(struct scheduler *scheduler, const struct seccomp_notif *call)
{
    bool known = thread_find(scheduler, (pid_t)call->pid);
    struct thread *thread = thread_get(scheduler, (pid_t)call->pid);
    bool was_ticked;

    if (!thread)
        return;
    if (!known)
        scheduler->expected_parent = 0;
    was_ticked = thread->ticked;
    thread->ticked = false;
    if (was_ticked)
        thread->sampled_host_ns = host_clock_ns();
    thread->call_id = call->id;
    thread->ran_unseen |= thread->asleep;
    thread_set_held(thread, true);
    if (is_sample(&call->data) && !thread->stops_at_tick &&
        (thread->bounced || !spin_is_found(thread, call->data.args[1]))) {
        scheduler->time->slice.in_tick |= thread == scheduler->running;
        thread_answer(thread, 0);
        return;
    }
    /* A tick is taken at once, so that it interrupts nothing later. */
    if (!is_sample(&call->data) && was_ticked && tick_is_pending(thread)) {
        thread_answer(thread, RESTART);
        return;
    }
    if (thread->bounced && !memcmp(&thread->call, &call->data, sizeof(call->data))) {
        thread->bounced = false;
        if (thread->overdue || thread->signalled)
            thread_wake_at(thread, now_of(thread));
        thread->overdue = false;
        return;
    }
    begin_call(thread, &call->data);
    if (thread->program->unscheduled)
        let_pass(thread);
    else if (!scheduler->sim->virtual_time)
        thread_attempt(thread);
    else if (thread != scheduler->running && thread->program->number == 1 && !scheduler->slices)
        thread_wake_at(thread, now_of(thread));
    else if (thread != scheduler->running)
        thread_wake(thread);
}

static bool receive(struct scheduler *scheduler)
{
    memset(&notice, 0, sizeof(notice));
    if (ioctl(scheduler->listener.fd, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0)
        return false;
    arrive(scheduler, &(struct seccomp_notif){notice.id, notice.pid, 0, notice.data});
    return true;
}

bool listen_for(struct scheduler *scheduler, uint64_t timeout_ns)
{
    struct pollfd listener = {scheduler->listener.fd, POLLIN, 0};

    return ppoll(&listener, 1, &(struct timespec){.tv_nsec = (long)timeout_ns}, NULL) > 0 &&
           listener.revents & POLLIN && receive(scheduler);
}

static long present_call(const struct thread *thread)
{
    char text[32];

    proc_read(thread->tid, "syscall", text, sizeof(text));
    return *text == 'r' ? STILL_RUNNING : *text ? strtol(text, NULL, 10) : -1;
}

static bool changes_mappings(long call)
{
    return call == SYS_munmap || call == SYS_madvise || call == SYS_mremap || call == SYS_brk ||
           call == SYS_mmap;
}

/* The kernel names no place for a sleep that has just begun, such as one for a library's lock. */
static bool awaits_userfaultfd(const struct thread *thread, uint64_t waited_ns)
{
    char text[64];

    proc_read(thread->tid, "wchan", text, sizeof(text));
    return strstr(text, "userfault") ||
           (*text == '0' && waited_ns > SECOND && changes_mappings(present_call(thread)));
}

/* For a sleep that a tick does not end. The tick then stops the thread as soon as it returns. */
static void stop_on_return(struct thread *thread)
{
    if (!thread->stops_at_tick)
        send_tick(thread);
    thread->stops_at_tick = true;
}

/* Whether the others should go on, as the thread may be waiting for one of them. */
static bool sleeps_for_others(struct thread *thread, char state, uint64_t waited_ns)
{
    long call;

    if (thread->forks && state == 'D' && scheduler_of(thread)->expected_parent)
        return false;
    if ((thread->forks && state == 'D') || awaits_userfaultfd(thread, waited_ns)) {
        stop_on_return(thread);
        return true;
    }
    call = present_call(thread);
    if (thread->asleep || (state == 'S' && call == thread->call.nr && thread->handler == on_write))
        return !thread->writes_outside;
    if (waited_ns < (state == 'D' ? DISK_WAIT_NS : PATIENCE_NS) || call < 0)
        return false;
    warn_of_replay(thread->program, "it waits in system call %ld, which is not scheduled", call);
    return true;
}

static void stop_program(struct program *program)
{
    struct thread *thread;

    if (program->stopped)
        return;
    program->stopped = program->stop_unreported = true;
    /* The kernel has now marked all its threads to stop. */
    TAILQ_FOREACH(thread, &program->threads, in_program)
        if (thread->held)
            bounce(thread);
    program->scheduler->stopped_child = program->pid;
}

enum motion {
    MOVING,
    STILL,
    GONE,
};

static enum motion look_at(struct thread *thread, uint64_t waited_ns)
{
    struct scheduler *scheduler = scheduler_of(thread);
    struct program *program = thread->program;
    char state = proc_state(thread->tid);

    if (!state || state == 'Z' || state == 'X') {
        /* Either it has ended alone, or all of its process is about to. */
        program->ending |=
            !thread->ending && (thread->handler != on_exec || thread->tid == program->pid);
        thread_remove(thread);
        futex_review(scheduler);
        return GONE;
    }
    /* It tells its parent after it has shown as stopped, and before it leaves the processor. */
    if (state == 'T' && present_call(thread) == STILL_RUNNING)
        return MOVING;
    if (state == 'T') {
        if (!thread->bounced)
            stop_on_return(thread);
        thread->stopped = true;
        stop_program(program);
        return STILL;
    }
    /* One that has woken by itself may spin. A sample shows that only if it runs between two. */
    if (state == 'R' && waited_ns > PATIENCE_NS && !thread->ending && !thread->ticked &&
        host_clock_ns() - thread->sampled_host_ns > TICK_US * MICROSECOND)
        send_tick(thread);
    /* A call that is on its way to us shows as a sleep too. */
    if (state == 'R' || state == 't' || thread->ending || program->ending ||
        poll(&(struct pollfd){scheduler->listener.fd, POLLIN, 0}, 1, 0) > 0 ||
        !sleeps_for_others(thread, state, waited_ns))
        return MOVING;
    if (!thread->asleep && !thread->forks) {
        thread->asleep = true;
        scheduler->sleepers++;
        start_pacing(scheduler);
    }
    return STILL;
}

void sweep_loose(struct scheduler *scheduler)
{
    struct thread *next;

    for (struct thread *thread = TAILQ_FIRST(&scheduler->loose); thread; thread = next) {
        next = TAILQ_NEXT(thread, on_loose);
        if (thread->ending && !proc_state(thread->tid))
            thread_remove(thread);
    }
}

static void sample(struct thread *thread, uint64_t waited_ns)
{
    /* On a busy host, ticks would land in each other's handlers until the stack was full. */
    if ((thread->ticked || scheduler_of(thread)->time->slice.in_tick) &&
        MIN(waited_ns, host_clock_ns() - thread->sampled_host_ns) < PATIENCE_NS)
        tick_in(RETRY_NS);
    /* One would cut a large write short, and start a call again that a signal is to interrupt. */
    else if ((thread->handler != on_write && !thread->interrupted) || waited_ns > PATIENCE_NS)
        send_tick(thread);
}

void await_running(struct scheduler *scheduler)
{
    struct thread *thread;

    while ((thread = scheduler->running) && !thread->held && !thread->ending &&
           !scheduler->sim->unscheduled) {
        uint64_t waited_ns;

        if (thread->forks && !scheduler->expected_parent)
            return;
        if (receive(scheduler))
            continue;
        if (!scheduler->resumed_host_ns)
            scheduler->resumed_host_ns = host_clock_ns();
        waited_ns = host_clock_ns() - scheduler->resumed_host_ns;
        /* Most ticks find a thread that has only just been given its turn. */
        if (!(thread->spin && thread->spin->eager) && waited_ns < LOOK_NS * 10)
            continue;
        if (proc_state(thread->tid) == 'R')
            sample(thread, waited_ns);
        else if (look_at(thread, waited_ns) != MOVING)
            return;
        do_chores(scheduler);
    }
}

/* A debugger that has yet to start its program, or has lost it, must not let the others run on. */
static bool awaits_debugger(const struct scheduler *scheduler)
{
    const struct program *program;
    unsigned inferiors = 0;

    TAILQ_FOREACH(program, &scheduler->programs, link)
        inferiors += program->debugger && !program->unscheduled && !program->ended;
    return inferiors < scheduler->debuggers;
}

bool reap_endings(struct scheduler *scheduler)
{
    struct program *program;
    bool awaited = false;

    TAILQ_FOREACH(program, &scheduler->programs, link) {
        if (program->ended || (!program->ending && !program->unscheduled))
            continue;
        if (program_has_ended(program))
            program_end(program);
        else
            awaited |= program->ending;
    }
    return awaited;
}

static bool is_moving(struct scheduler *scheduler, uint64_t waited_ns)
{
    struct thread *next;
    bool moving = false;

    for (struct thread *thread = TAILQ_FIRST(&scheduler->loose); thread && !moving; thread = next) {
        struct thread *before = TAILQ_PREV(thread, thread_list, on_loose);
        enum motion motion =
            thread->program->unscheduled || thread->stopped ? STILL : look_at(thread, waited_ns);

        moving = motion == MOVING;
        thread = motion == GONE ? before : thread;
        next = thread ? TAILQ_NEXT(thread, on_loose) : TAILQ_FIRST(&scheduler->loose);
    }
    return reap_endings(scheduler) || moving;
}

void settle(struct scheduler *scheduler)
{
    struct sim *sim = scheduler->sim;
    uint64_t start_ns = 0;

    if (TAILQ_EMPTY(&scheduler->loose) && !sim->signalled && !scheduler->expected_parent)
        return;
    while (!scheduler->sim->unscheduled) {
        struct program *program;

        while (listen_for(scheduler, 0))
            ;
        if (!start_ns)
            start_ns = host_clock_ns();
        if (is_moving(scheduler, host_clock_ns() - start_ns) ||
            (scheduler->debuggers && awaits_debugger(scheduler))) {
            if (!listen_for(scheduler, host_clock_ns() - start_ns < SECOND ? LOOK_NS : PATIENCE_NS))
                do_chores(scheduler);
        } else if ((program = program_find(scheduler, scheduler->expected_parent))) {
            scheduler->expected_parent = 0;
            program_count_heads(program);
        } else if ((program = program_find(scheduler, scheduler->stopped_child))) {
            scheduler->stopped_child = 0;
            program_tell_parent(program);
        } else if (sim->signalled) {
            sim->signalled = false;
            signals_review_all(scheduler, true);
        } else {
            break;
        }
    }
    scheduler->expected_parent = 0;
}
