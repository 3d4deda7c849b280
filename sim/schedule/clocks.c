/* The system calls that tell the time, sleep, set a timer or give random numbers. */
#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/times.h>
#include <unistd.h>

#include "schedule/threads.h"

#define YEAR_S        (365L * 24 * 3600)
#define LONGEST_S     (10 * YEAR_S) /* a wait beyond which has no end */
#define RANDOM_BYTES  4096          /* that we give at a time */
#define TIMERFD_TICKS _IOW('T', 0, uint64_t)

static struct timespec timespec_of(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / SECOND), (long)(ns % SECOND)};
}

/* A timeval is laid out as a timespec is. */
static struct timespec in_form(uint64_t ns, enum time_form form)
{
    struct timespec time = timespec_of(ns);

    time.tv_nsec /= form == RELATIVE_TIMEVAL ? 1000 : 1;
    return time;
}

static bool is_valid(struct timespec time, enum time_form form)
{
    return time.tv_sec >= 0 && time.tv_nsec >= 0 &&
           (form == RELATIVE_TIMEVAL || time.tv_nsec < (long)SECOND);
}

static uint64_t ns_of(struct timespec time, enum time_form form)
{
    if (time.tv_sec > 50 * LONGEST_S)
        return NEVER;
    return time.tv_sec * SECOND + time.tv_nsec * (form == RELATIVE_TIMEVAL ? MICROSECOND : 1);
}

/* A time of day is so much larger than a monotonic one that no caller need say which it has. */
static uint64_t time_until_ns(const struct sim *sim, struct timespec time, enum time_form form)
{
    uint64_t ns = ns_of(time, form), now_ns = sim->now_ns;

    if (form == ABSOLUTE) {
        now_ns += ns > sim->day_ns / 2 ? sim->day_ns : 0;
        ns -= MIN(ns, now_ns);
    }
    return ns > LONGEST_S * SECOND ? NEVER : ns;
}

void set_timeout(struct thread *thread, uint64_t timeout_ns)
{
    if (!thread->waited && timeout_ns != NEVER)
        thread->deadline_ns = now_of(thread) + stretch_nap_ns(thread, timeout_ns);
}

bool read_deadline(struct thread *thread, uint64_t address, enum time_form form)
{
    struct timespec time;

    if (thread->waited || !address)
        return true;
    if (!peek(thread, address, &time, sizeof(time)) || !is_valid(time, form))
        return false;
    set_timeout(thread, time_until_ns(scheduler_of(thread)->sim, time, form));
    return true;
}

void write_time_left(const struct thread *thread, uint64_t address, enum time_form form)
{
    struct timespec left =
        in_form(thread->deadline_ns - MIN(thread->deadline_ns, now_of(thread)), form);

    if (address && thread->deadline_ns != NEVER)
        poke(thread, address, &left, sizeof(left));
}

int64_t on_sleep(struct thread *thread)
{
    size_t first = thread->call.nr == SYS_nanosleep ? 0 : 2;
    bool absolute = first && ARG(thread, 1) & TIMER_ABSTIME;
    int64_t answer;

    if (!ARG(thread, first) ||
        !read_deadline(thread, ARG(thread, first), absolute ? ABSOLUTE : RELATIVE))
        return PROCEED;
    answer = block(thread, 0, -EINTR);
    if (answer == -EINTR && !absolute)
        write_time_left(thread, ARG(thread, first + 1), RELATIVE);
    return answer;
}

static int64_t give(struct thread *thread, uint64_t address, const void *from, size_t length)
{
    return !address || poke(thread, address, from, length) ? 0 : -EFAULT;
}

/* A program's CPU time is the time since it started. */
int64_t on_clock(struct thread *thread)
{
    const struct scheduler *scheduler = scheduler_of(thread);
    uint64_t now_ns = MAX(now_of(thread), scheduler->time->shown_ns);
    struct timespec time = in_form(now_ns + scheduler->sim->day_ns, RELATIVE_TIMEVAL);
    int clock = INT_ARG(thread, 0);

    if (idle(thread, 0) == WAIT)
        return WAIT;
    if (thread->call.nr == SYS_gettimeofday)
        return give(thread, ARG(thread, 0), &time, sizeof(time));
    if (thread->call.nr != SYS_clock_gettime)
        return give(thread, ARG(thread, 0), &time.tv_sec, sizeof(time.tv_sec)) ?: time.tv_sec;
    if (clock > CLOCK_TAI)
        return -EINVAL;
    if (clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID)
        now_ns -= thread->program->started_ns;
    else if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE || clock == CLOCK_TAI)
        now_ns += scheduler->sim->day_ns;
    time = timespec_of(now_ns);
    return give(thread, ARG(thread, 1), &time, sizeof(time));
}

int64_t on_usage(struct thread *thread)
{
    uint64_t used_ns = now_of(thread) - thread->program->started_ns;
    uint64_t tick_ns = SECOND / sysconf(_SC_CLK_TCK);
    struct rusage usage = {
        .ru_utime = {(time_t)(used_ns / SECOND), (long)(used_ns % SECOND / 1000)}};
    struct tms times = {.tms_utime = (clock_t)(used_ns / tick_ns)};

    if (idle(thread, 0) == WAIT)
        return WAIT;
    if (thread->call.nr == SYS_getrusage)
        return give(thread, ARG(thread, 1), &usage, sizeof(usage));
    return give(thread, ARG(thread, 0), &times, sizeof(times))
               ?: (int64_t)(now_of(thread) / tick_ns);
}

int64_t give_random(struct thread *thread, uint64_t address, uint64_t length)
{
    uint64_t words[RANDOM_BYTES / sizeof(uint64_t)];

    length = MIN(length, INT32_MAX);
    for (uint64_t done = 0, part; done < length; done += part) {
        part = MIN(length - done, sizeof(words));
        for (size_t i = 0; i * sizeof(*words) < part; i++)
            words[i] = draw(&thread->program->random);
        if (!poke(thread, address + done, words, part))
            return -EFAULT;
    }
    return (int64_t)length;
}

int64_t on_random(struct thread *thread)
{
    return give_random(thread, ARG(thread, 0), ARG(thread, 1));
}

enum timer_kind {
    ALARM,
    POSIX_TIMER,
    TIMERFD,
};

struct timer {
    struct alarm alarm;
    LIST_ENTRY(timer) link;
    struct program *program;
    struct sigevent event;
    uint64_t interval_ns;
    enum timer_kind kind;
    int id; /* or the descriptor */
};

static void timer_free(struct timer *timer)
{
    agenda_set(&timer->program->scheduler->sim->agenda, &timer->alarm, NEVER);
    LIST_REMOVE(timer, link);
    free(timer);
}

/* exec() ends POSIX timers, and keeps the rest. */
void timers_drop(struct program *program, bool all)
{
    struct timer *next;

    for (struct timer *timer = LIST_FIRST(&program->timers); timer; timer = next) {
        next = LIST_NEXT(timer, link);
        if (all || timer->kind == POSIX_TIMER)
            timer_free(timer);
    }
}

/* The real timerfd is set for the far future, by which we know that it is still the same one. */
static const struct itimerspec far_off = {.it_value = {.tv_sec = 2 * LONGEST_S}};

static bool expire_timerfd(const struct timer *timer)
{
    int fd = borrow(timer->program, timer->id);
    struct itimerspec setting;
    uint64_t count = 0;
    bool same = fd >= 0 && !timerfd_gettime(fd, &setting) && setting.it_value.tv_sec > LONGEST_S;

    if (same && poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) > 0 &&
        read(fd, &count, sizeof(count)) < 0)
        count = 0;
    if (same && ioctl(fd, TIMERFD_TICKS, &(uint64_t){count + 1}))
        give_up(timer->program, "it uses a timerfd, which this kernel does not let us set");
    if (fd >= 0)
        close(fd);
    return same;
}

static void send_signal(const struct timer *timer)
{
    struct program *program = timer->program;
    const struct sigevent *event = &timer->event;
    siginfo_t info = {.si_signo = event->sigev_signo, .si_code = SI_TIMER};

    info.si_timerid = timer->id;
    info.si_value = event->sigev_value;
    if (event->sigev_notify == SIGEV_THREAD_ID)
        syscall(SYS_rt_tgsigqueueinfo, program->pid, event->_sigev_un._tid, info.si_signo, &info);
    else if (event->sigev_notify != SIGEV_NONE)
        syscall(SYS_rt_sigqueueinfo, program->pid, info.si_signo, &info);
    program->was_sent_signal = program->scheduler->sim->signalled = true;
}

static void expire(struct alarm *alarm)
{
    struct timer *timer = CONTAINER_OF(alarm, struct timer, alarm);
    struct sim *sim = timer->program->scheduler->sim;

    if (timer->kind != TIMERFD)
        send_signal(timer);
    else if (!expire_timerfd(timer))
        return;
    if (timer->interval_ns)
        agenda_set(&sim->agenda, alarm, sim->now_ns + timer->interval_ns);
}

static struct timer *timer_find(struct program *program, enum timer_kind kind, int id, bool create)
{
    struct timer *timer;

    LIST_FOREACH(timer, &program->timers, link)
        if (timer->kind == kind && timer->id == id)
            return timer;
    if (!create)
        return NULL;
    timer = allocate(sizeof(*timer));
    *timer = (struct timer){.alarm.ring = expire, .program = program, .kind = kind, .id = id};
    timer->event.sigev_signo = SIGALRM;
    timer->event.sigev_value.sival_int = id;
    LIST_INSERT_HEAD(&program->timers, timer, link);
    return timer;
}

static uint64_t time_left_ns(const struct timer *timer)
{
    uint64_t now_ns = timer->program->scheduler->sim->now_ns;

    return timer->alarm.place ? MAX(timer->alarm.due_ns, now_ns + MICROSECOND) - now_ns : 0;
}

static void timer_set(struct timer *timer, struct itimerspec setting, enum time_form form)
{
    struct sim *sim = timer->program->scheduler->sim;
    uint64_t wait_ns =
        ns_of(setting.it_value, form) ? time_until_ns(sim, setting.it_value, form) : NEVER;

    timer->interval_ns = MIN(ns_of(setting.it_interval, form), LONGEST_S * SECOND);
    agenda_set(&sim->agenda, &timer->alarm, wait_ns == NEVER ? NEVER : sim->now_ns + wait_ns);
}

/* Gives the old setting at @old_address and takes the new one from @address; either may be zero. */
static int64_t exchange(struct thread *thread, struct timer *timer, uint64_t address,
                        uint64_t old_address, enum time_form form)
{
    struct itimerspec setting,
        old = {in_form(timer->interval_ns, form), in_form(time_left_ns(timer), form)};

    if (address && !peek(thread, address, &setting, sizeof(setting)))
        return -EFAULT;
    if (address && (!is_valid(setting.it_value, form) || !is_valid(setting.it_interval, form)))
        return -EINVAL;
    if (address)
        timer_set(timer, setting, form);
    return give(thread, old_address, &old, sizeof(old));
}

int64_t on_alarm(struct thread *thread)
{
    struct timer *timer = timer_find(thread->program, ALARM, 0, true);
    uint64_t left_ns = time_left_ns(timer);

    timer_set(timer, (struct itimerspec){.it_value.tv_sec = (uint32_t)ARG(thread, 0)}, RELATIVE);
    return (int64_t)howmany(left_ns, SECOND);
}

int64_t on_itimer(struct thread *thread)
{
    bool sets = thread->call.nr == SYS_setitimer;

    if (ARG(thread, 0) != ITIMER_REAL)
        return PROCEED;
    return exchange(thread, timer_find(thread->program, ALARM, 0, true), sets ? ARG(thread, 1) : 0,
                    ARG(thread, sets ? 2 : 1), RELATIVE_TIMEVAL);
}

int64_t on_timer_create(struct thread *thread)
{
    struct timer *timer =
        timer_find(thread->program, POSIX_TIMER, thread->program->timers_made++, true);

    if (ARG(thread, 1) && !peek(thread, ARG(thread, 1), &timer->event, sizeof(timer->event)))
        return -EFAULT;
    return give(thread, ARG(thread, 2), &timer->id, sizeof(timer->id));
}

static int64_t get_or_set(struct thread *thread, struct timer *timer, bool sets)
{
    if (!sets)
        return exchange(thread, timer, 0, ARG(thread, 1), RELATIVE);
    return exchange(thread, timer, ARG(thread, 2), ARG(thread, 3),
                    ARG(thread, 1) & TIMER_ABSTIME ? ABSOLUTE : RELATIVE);
}

int64_t on_timer(struct thread *thread)
{
    struct timer *timer = timer_find(thread->program, POSIX_TIMER, INT_ARG(thread, 0), false);

    if (!timer)
        return -EINVAL;
    if (thread->call.nr == SYS_timer_settime || thread->call.nr == SYS_timer_gettime)
        return get_or_set(thread, timer, thread->call.nr == SYS_timer_settime);
    if (thread->call.nr == SYS_timer_delete)
        timer_free(timer);
    return 0;
}

int64_t on_timerfd(struct thread *thread)
{
    bool sets = thread->call.nr == SYS_timerfd_settime;
    int fd = borrow(thread->program, INT_ARG(thread, 0));
    struct itimerspec unused;
    int failed = sets ? timerfd_settime(fd, 0, &far_off, NULL) : timerfd_gettime(fd, &unused);

    if (fd >= 0)
        close(fd);
    if (failed)
        return PROCEED;
    return get_or_set(thread, timer_find(thread->program, TIMERFD, INT_ARG(thread, 0), true), sets);
}
