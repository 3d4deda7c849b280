/*
 * Signals. The kernel leaves them pending while we hold a thread, so we look for them whenever one
 * may have been sent, and let the thread take them in its turn.
 */
#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "schedule/threads.h"

#define BIT(number) (UINT64_C(1) << ((number)-1))

struct signals {
    uint64_t own, shared, blocked, caught;
    bool traced;
};

static struct signals signals_of(pid_t tid)
{
    char status[4096];

    proc_read(tid, "status", status, sizeof(status));
    return (struct signals){.own = status_field(status, "\nSigPnd:", 16),
                            .shared = status_field(status, "\nShdPnd:", 16),
                            .blocked = status_field(status, "\nSigBlk:", 16),
                            .caught = status_field(status, "\nSigCgt:", 16),
                            .traced = status_field(status, "\nTracerPid:", 10)};
}

uint64_t signals_pending(const struct thread *thread)
{
    struct signals signals = signals_of(thread->tid);

    return signals.own | signals.shared;
}

void send_tick(struct thread *thread)
{
    thread->ticked = true;
    thread->sampled_host_ns = host_clock_ns();
    syscall(SYS_tgkill, thread->program->pid, thread->tid, SIM_TICK);
}

bool tick_is_pending(const struct thread *thread)
{
    struct signals signals = signals_of(thread->tid);

    return signals.own & ~signals.blocked & BIT(SIM_TICK);
}

void bounce(struct thread *thread)
{
    thread->bounced = true;
    thread_answer(thread, RESTART);
}

static bool others_block(const struct thread *thread, uint64_t wanted)
{
    const struct thread *other;

    TAILQ_FOREACH(other, &thread->program->threads, in_program)
        if (other != thread && wanted & ~signals_of(other->tid).blocked)
            return false;
    return true;
}

/*
 * The kernel marks one thread to take a signal for the process: the first, if that one can. A
 * thread that is not marked would return to the program without it, so it gets a tick as well.
 * That is the last resort, since the tick is taken first and so restarts the call.
 */
static bool is_marked(struct thread *thread, const struct signals *signals, uint64_t wanted)
{
    if (signals->own & wanted || thread->tid == thread->program->pid ||
        others_block(thread, wanted))
        return true;
    send_tick(thread);
    return tick_is_pending(thread);
}

/* Where a call keeps the mask that is to hold while it waits, or zero. */
static uint64_t mask_address(const struct thread *thread)
{
    uint64_t address = 0;

    if (thread->call.nr == SYS_rt_sigsuspend)
        return ARG(thread, 0);
    if (thread->call.nr == SYS_ppoll)
        return ARG(thread, 3);
    if (thread->call.nr == SYS_pselect6 && ARG(thread, 5))
        peek(thread, ARG(thread, 5), &address, sizeof(address));
#ifdef SYS_epoll_wait
    if (thread->call.nr == SYS_epoll_wait)
        return 0;
#endif
    return thread->handler == on_epoll ? ARG(thread, 4) : address;
}

int64_t signals_interrupt(struct thread *thread, int64_t interrupted)
{
    uint64_t address = mask_address(thread), wanted;
    struct signals signals;

    if (!thread->signalled && !address)
        return WAIT;
    thread->signalled = false;
    signals = signals_of(thread->tid);
    if (address)
        peek(thread, address, &signals.blocked, sizeof(signals.blocked));
    wanted = (signals.own | signals.shared) & ~signals.blocked & ~BIT(SIGSTOP);
    if (!address)
        wanted &= signals.caught;
    if (!wanted || !is_marked(thread, &signals, wanted))
        return WAIT;
    made_progress(thread);
    thread->interrupted = true;
    return address ? PROCEED : interrupted;
}

static bool has_left_call(const struct thread *thread)
{
    return ioctl(scheduler_of(thread)->listener.fd, SECCOMP_IOCTL_NOTIF_ID_VALID, &thread->call_id);
}

/* Returns the process's signals that it has taken on. @claimed are those that others have. */
static uint64_t review_thread(struct thread *thread, uint64_t claimed, uint64_t old)
{
    struct signals signals = signals_of(thread->tid);
    uint64_t pending = signals.own | (signals.shared & ~claimed);
    uint64_t by_default = pending & ~signals.blocked & ~signals.caught;

    if (pending & BIT(SIGKILL) || has_left_call(thread)) {
        thread->program->ending |= pending & BIT(SIGKILL) || thread->program->greeted;
        thread_set_held(thread, false);
        thread->ending = true;
        return 0;
    }
    /* To stop or to dump its core is not a step of the program, and needs no turn. */
    if (by_default) {
        if (is_marked(thread, &signals, by_default))
            bounce(thread);
        return by_default;
    }
    /* It may be waiting for one that it has blocked, so it looks for itself. */
    if (pending & ~(old & signals.blocked) && !thread->signalled) {
        thread->signalled = true;
        if (thread->waited)
            thread_wake(thread);
    }
    thread->program->signals_seen |= pending;
    return pending & ~signals.blocked;
}

void signals_review(struct program *program, bool thorough)
{
    uint64_t claimed = 0, old = thorough ? 0 : program->signals_seen;
    struct thread *thread;

    if (program->unscheduled)
        return;
    if (program->stopped && proc_state(program->pid) != 'T') {
        program->stopped = program->stop_unreported = false;
        TAILQ_FOREACH(thread, &program->threads, in_program)
            thread->stopped = false;
    }
    program->signals_seen = 0;
    TAILQ_FOREACH(thread, &program->threads, in_program)
        if (thread->held)
            claimed |= review_thread(thread, claimed, old);
}

void signals_review_all(struct scheduler *scheduler, bool thorough)
{
    struct program *program;

    TAILQ_FOREACH(program, &scheduler->programs, link) {
        struct signals first;

        if (program->ended || program->unscheduled)
            continue;
        first = signals_of(program->pid);
        if (first.own | first.shared || first.traced || program->stopped || program->signals_seen ||
            (thorough && (program->was_sent_signal || proc_state(program->pid) != 'S')))
            signals_review(program, thorough);
        program->was_sent_signal &= !thorough;
    }
}

/* The signal is sent once we have answered, and is looked for when the sender next calls. */
int64_t on_kill(struct thread *thread)
{
    struct scheduler *scheduler = scheduler_of(thread);
    const struct thread *target = thread_find(scheduler, MAX(INT_ARG(thread, 0), 0));
    int number = thread->call.nr == SYS_tgkill || thread->call.nr == SYS_rt_tgsigqueueinfo
                     ? INT_ARG(thread, 2)
                     : INT_ARG(thread, 1);

    if (!number)
        return thread->program->unscheduled ? PROCEED : idle(thread, PROCEED);
    if (number == SIGABRT)
        program_fails(thread->program);
    if (target)
        target->program->was_sent_signal = true;
    scheduler->sim->signalled = true;
    return PROCEED;
}

int64_t on_pause(struct thread *thread)
{
    return block(thread, 0, -EINTR);
}

int64_t on_sigtimedwait(struct thread *thread)
{
    uint64_t wanted;

    if (!peek(thread, ARG(thread, 0), &wanted, sizeof(wanted)) ||
        !read_deadline(thread, ARG(thread, 2), RELATIVE))
        return PROCEED;
    if (!(signals_pending(thread) & wanted))
        return block(thread, -EAGAIN, -EINTR);
    made_progress(thread);
    return PROCEED;
}
