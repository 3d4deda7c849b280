/*
 * Who runs, and what time it is. Time moves only here, from one alarm to the next, while every
 * thread is held. So nothing that the host does can change the order of events.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/stat.h>
#include <unistd.h>

#include "explain/explain.h"
#include "nic.h"
#include "schedule/threads.h"
#include "timing/timing.h"

#define WAKE_NS         (2 * MICROSECOND)
#define STRICT_WAKE_NS  (16 * MICROSECOND) /* at most, besides */
#define FREE_CALLS      10000 /* that succeed at once, before the thread must give way */
#define GRACE_REQUESTS  100000
#define REVIEW_NS       (50 * MILLISECOND) /* these are on the host's clock */
#define FREE_REVIEW_NS  (2 * MILLISECOND)
#define PROGRESS_NS     (10 * SECOND)
#define STANDSTILL_NS   (3 * SECOND)
#define DEFAULT_TSC_MHZ 2400

/* Newer than some headers. The kernel then runs us and the thread on one processor. */
#define SET_FLAGS    SECCOMP_IOW(4, uint64_t)
#define SYNC_WAKE_UP 1

__attribute__((format(printf, 2, 0))) static char *blame(const struct program *program,
                                                         const char *format, va_list arguments)
{
    char name[16], reason[256];

    proc_name(program->pid, name);
    vsnprintf(reason, sizeof(reason), format, arguments);
    return text_of("%s[%d]: %s", name, program->pid, reason);
}

void give_up(struct program *program, const char *format, ...)
{
    struct sim *sim = program->scheduler->sim;
    va_list arguments;
    char *text;

    if (program->scheduler->sim->unscheduled)
        return;
    program->scheduler->sim->unscheduled = true;
    va_start(arguments, format);
    text = blame(program, format, arguments);
    va_end(arguments);
    say("%s. It cannot run in virtual time, so %s", text,
        sim->model             ? "nothing can be predicted"
        : sim->options.explain ? "nothing can be explained"
                               : "the job goes on in real time, and will not replay");
    free(text);
}

void warn_of_replay(struct program *program, const char *format, ...)
{
    va_list arguments;
    char *text;

    if (program->scheduler->told_outside || program->scheduler->sim->unscheduled)
        return;
    program->scheduler->told_outside = true;
    va_start(arguments, format);
    text = blame(program, format, arguments);
    va_end(arguments);
    say("%s, so this run may not replay", text);
    free(text);
}

void thread_leave_waits(struct thread *thread)
{
    agenda_set(&scheduler_of(thread)->sim->agenda, &thread->alarm, NEVER);
    futex_leave(thread);
    files_leave(thread);
    idle_leave(thread);
}

bool thread_answer(struct thread *thread, int64_t answer)
{
    struct seccomp_notif_resp response = {.id = thread->call_id};

    if (answer == PROCEED)
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else if (answer < 0)
        response.error = (int32_t)answer;
    else
        response.val = answer;
    thread_set_held(thread, false);
    return !ioctl(scheduler_of(thread)->listener.fd, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

/* Without the preload a program sees the host's clocks, and its deadlines mean nothing to us. */
static bool lacks_preload(struct program *program)
{
    FILE *maps = program->greeted ? NULL : proc_open(program->pid, "maps");
    char line[512];

    while (maps && !program->greeted && fgets(line, sizeof(line), maps))
        program->greeted = strstr(line, TIME_PRELOAD_NAME);
    if (maps)
        fclose(maps);
    return !program->greeted;
}

void thread_attempt(struct thread *thread)
{
    struct scheduler *scheduler = scheduler_of(thread);
    struct sim *sim = scheduler->sim;
    int64_t answer;

    if (!thread->held) { /* it is away for a signal */
        thread->overdue = true;
        return;
    }
    thread_leave_waits(thread);
    if (thread->ran_unseen && sim->virtual_time)
        slice_end(thread);
    if (thread->busy_ns <= sim->now_ns && ++thread->free_calls > FREE_CALLS)
        thread->busy_ns = sim->now_ns + MILLISECOND;
    if (thread->busy_ns > sim->now_ns && !is_idle_request(thread)) {
        thread->free_calls = 0;
        thread_wake_at(thread, thread->busy_ns);
        return;
    }
    dma_flush(sim);
    answer = thread->handler(thread);
    if (answer == WAIT && lacks_preload(thread->program)) {
        give_up(thread->program,
                "it is linked statically, or was started in a way that drops LD_PRELOAD");
        thread->program->unscheduled = true;
        thread_leave_waits(thread);
        answer = PROCEED;
    }
    if (answer == WAIT) {
        thread->waited = true;
        thread->free_bytes = thread->free_calls = 0;
        return;
    }
    thread_leave_waits(thread);
    scheduler->time->now_ns = sim->now_ns;
    if (sim->virtual_time && !thread->program->unscheduled) {
        slice_begin(thread);
        scheduler->running = thread;
        scheduler->resumed_host_ns = 0;
    }
    thread_answer(thread, answer);
}

static void ring(struct alarm *alarm)
{
    thread_attempt(CONTAINER_OF(alarm, struct thread, alarm));
}

void thread_wake_at(struct thread *thread, uint64_t due_ns)
{
    thread->alarm.ring = ring;
    due_ns = MAX(due_ns, thread->busy_ns);
    if (due_ns < alarm_due_ns(&thread->alarm))
        agenda_set(&scheduler_of(thread)->sim->agenda, &thread->alarm, due_ns);
}

void thread_wake(struct thread *thread)
{
    const struct sim *sim = scheduler_of(thread)->sim;
    uint64_t spread_ns = sim->options.strict ? STRICT_WAKE_NS : WAKE_NS / 8;
    uint64_t random = thread->random ^ sim->now_ns; /* the same if it is woken twice */

    thread_wake_at(thread, sim->now_ns + WAKE_NS + draw(&random) % spread_ns);
}

int64_t block(struct thread *thread, int64_t timed_out, int64_t interrupted)
{
    int64_t answer;

    if (thread->deadline_ns <= now_of(thread) && thread->sleeps)
        may_change_memory(thread);
    if (thread->deadline_ns <= now_of(thread))
        return idle(thread, timed_out);
    thread->sleeps = true;
    answer = signals_interrupt(thread, interrupted);
    if (answer == WAIT)
        thread_wake_at(thread, thread->deadline_ns);
    return answer;
}

/* Wakes the threads whose files are ready, and notes the programs that have ended. */
static void take_events(void *owner)
{
    struct scheduler *scheduler = owner;
    struct epoll_event event;
    bool worked;

    /* One at a time, since each may take others away. */
    while (epoll_wait(scheduler->events.fd, &event, 1, 0) == 1) {
        const struct watch *watch = event.data.ptr;

        if (watch)
            watch->ready(watch->owner);
        else
            server_serve(scheduler->sim, true, &worked);
    }
}

static struct sim_time *share_time(const struct sim *sim)
{
    char *path = text_of("%s/" SIM_TIME_FILE, sim->folder);
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    struct sim_time *time = MAP_FAILED;

    if (fd >= 0 && !ftruncate(fd, sizeof(*time)))
        time = mmap(NULL, sizeof(*time), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (time == MAP_FAILED)
        die("cannot create %s", path);
    close(fd);
    free(path);
    time->day_ns = sim->day_ns;
    time->tsc_mhz = sim->model ? timing_tsc_mhz(sim) : DEFAULT_TSC_MHZ;
    time->simulator = getpid();
    time->explains = sim->liberties;
    time->follows_handovers = !sim->options.strict;
    time->measures_cpu = sim->options.measures_cpu;
    return time;
}

static void watch_server(const struct scheduler *scheduler, int operation)
{
    const int fds[] = {scheduler->sim->calls_epoll, scheduler->sim->endings_epoll};

    for (size_t i = 0; i < COUNT_OF(fds); i++)
        if (epoll_ctl(scheduler->events.fd, operation, fds[i],
                      &(struct epoll_event){.events = EPOLLIN}))
            die("cannot watch a descriptor");
}

pid_t schedule_fork(struct sim *sim)
{
    struct scheduler *scheduler = sim->scheduler = allocate(sizeof(*scheduler));
    uint64_t random = stream_of(sim, 0, 1);
    pid_t child;

    scheduler->sim = sim;
    scheduler->time = share_time(sim);
    TAILQ_INIT(&scheduler->programs);
    TAILQ_INIT(&scheduler->loose);
    TAILQ_INIT(&scheduler->futex_waiters);
    scheduler->events = (struct watch){epoll_create1(EPOLL_CLOEXEC), scheduler, take_events};
    watch_server(scheduler, EPOLL_CTL_ADD);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        fstat(fd, &scheduler->outside_files[fd]);
    scheduler->last_pid_fd =
        getpid() == 1 ? open("/proc/sys/kernel/ns_last_pid", O_RDWR | O_CLOEXEC) : -1;
    if (getpid() != 1)
        say("no PID namespace can be made here, so what depends on process ids will not replay");
    scheduler->first_pid = (pid_t)(1000 + draw(&random) % 8000);
    choose_pid(scheduler,
               sim_is_debugger(basename(sim->options.command[0])) ? 2 : scheduler->first_pid);

    child = fork_filtered(&scheduler->listener.fd);
    if (!child && personality(personality(UINT32_MAX) | ADDR_NO_RANDOMIZE) < 0)
        say("addresses cannot be fixed here, so what depends on them will not replay");
    if (child <= 0)
        return child;
    ioctl(scheduler->listener.fd, SET_FLAGS, SYNC_WAKE_UP);
    thread_get(scheduler, child);
    return child;
}

static void nothing(void *owner)
{
    (void)owner;
}

/* From here on every thread runs as soon as it may, and our clock keeps pace with the host's. */
static void go_free(struct scheduler *scheduler)
{
    struct sim *sim = scheduler->sim;

    stop_ticks();
    sim->virtual_time = false;
    sim->clock_offset_ns = MAX(sim->now_ns, scheduler->time->shown_ns) - host_clock_ns();
    scheduler->time->real_time = true;
    scheduler->running = NULL;
    scheduler->listener.ready = nothing;
    watch_server(scheduler, EPOLL_CTL_DEL);
    watch_add(sim->calls_epoll, &scheduler->listener, EPOLLIN);
    watch_add(sim->calls_epoll, &scheduler->events, EPOLLIN);
}

bool schedule_freely(struct sim *sim)
{
    struct scheduler *scheduler = sim->scheduler;
    int calls = 0;

    while (calls < 64 && listen_for(scheduler, 0))
        calls++;
    if (host_clock_ns() - scheduler->reviewed_host_ns > FREE_REVIEW_NS) {
        scheduler->reviewed_host_ns = host_clock_ns();
        sweep_loose(scheduler);
        futex_review(scheduler);
        signals_review_all(scheduler, sim->signalled);
        sim->signalled = false;
    }
    return calls;
}

void do_chores(struct scheduler *scheduler)
{
    struct sim *sim = scheduler->sim;
    uint64_t host_ns = host_clock_ns();

    if (host_ns - scheduler->reviewed_host_ns < (scheduler->debuggers ? MILLISECOND : REVIEW_NS))
        return;
    scheduler->reviewed_host_ns = host_ns;
    signals_review_all(scheduler, false);
    if (sim->trace)
        fflush(sim->trace);
    if (host_ns < scheduler->progress_host_ns || scheduler->debuggers)
        return;
    if (sim->now_ns != scheduler->progress_ns)
        say("%.6f s of virtual time and %" PRIu64 " requests so far, in %.0f s",
            (double)(sim->now_ns - sim->started_ns) / SECOND, sim->requests,
            (double)(host_ns - scheduler->started_host_ns) / SECOND);
    scheduler->progress_ns = sim->now_ns;
    scheduler->progress_host_ns =
        host_ns + MAX(PROGRESS_NS, (host_ns - scheduler->started_host_ns) / 4);
}

/* Sleeps until something happens outside the schedule, for no longer than @timeout_ns. */
static void rest(struct scheduler *scheduler, uint64_t timeout_ns)
{
    struct pollfd fds[] = {{scheduler->events.fd, POLLIN, 0}, {scheduler->listener.fd, POLLIN, 0}};

    dma_flush(scheduler->sim);
    ppoll(fds, COUNT_OF(fds), &(struct timespec){.tv_nsec = (long)MIN(timeout_ns, REVIEW_NS)},
          NULL);
    listen_for(scheduler, 0);
    do_chores(scheduler);
}

/* While a reply from outside is awaited, virtual time must not outrun it. */
static bool may_reach(struct scheduler *scheduler, uint64_t due_ns)
{
    struct sim *sim = scheduler->sim;
    uint64_t allowed_ns;

    if (!scheduler->outside_waits && !scheduler->sleepers)
        return true;
    allowed_ns = scheduler->paced_ns + (host_clock_ns() - scheduler->paced_host_ns);
    if (due_ns <= allowed_ns)
        return true;
    /* In whole steps, so that a reply that comes at once costs no time, and so replays. */
    if (allowed_ns > sim->now_ns + SECOND / 10)
        sim->now_ns += SECOND / 10;
    rest(scheduler, due_ns - allowed_ns);
    return false;
}

void start_pacing(struct scheduler *scheduler)
{
    scheduler->paced_ns = scheduler->sim->now_ns;
    scheduler->paced_host_ns = host_clock_ns();
}

/* Nothing is due, ever. Returns whether to wait for the world outside. */
static bool stand_still(struct scheduler *scheduler, uint64_t *since_ns)
{
    struct program *program;
    struct thread *thread;
    char name[16];

    if (!*since_ns)
        *since_ns = host_clock_ns();
    rest(scheduler, REVIEW_NS);
    if (*since_ns == NEVER || host_clock_ns() - *since_ns < STANDSTILL_NS ||
        scheduler->outside_waits || scheduler->debuggers)
        return true;
    *since_ns = NEVER;
    say("every thread waits with no timeout, so only something outside the job can move it:");
    TAILQ_FOREACH(program, &scheduler->programs, link) {
        proc_name(program->pid, name);
        TAILQ_FOREACH(thread, &program->threads, in_program)
            fprintf(stderr, "    %s[%d], thread %d: for %s\n", name, program->pid, thread->tid,
                    thread->waits_for_futex      ? "a lock, a condition or a thread"
                    : thread->file_count         ? "a descriptor"
                    : thread->handler == on_wait ? "a child"
                                                 : "a signal");
    }
    fflush(stderr);
    return !scheduler->sim->options.explain;
}

/* What the command leaves behind may run on for a moment, to print its last lines. */
static bool is_over(struct scheduler *scheduler, uint64_t due_ns)
{
    const struct sim *sim = scheduler->sim;

    if (!sim->command)
        return due_ns > sim->command_ended_ns + GRACE_NS ||
               sim->requests > scheduler->requests_at_end + GRACE_REQUESTS;
    scheduler->requests_at_end = sim->requests;
    return false;
}

/* Lets the NIC work until a thread is due. Returns when the next thing is. */
static uint64_t advance(struct scheduler *scheduler)
{
    struct sim *sim = scheduler->sim;
    bool paced = scheduler->outside_waits || scheduler->sleepers, worked;
    uint64_t due_ns;

    /* An event for a thread that sleeps on a descriptor has to be noticed in time. */
    sim->posted_event = false;
    for (int turns = 0; (due_ns = agenda_due_ns(&sim->nic_agenda)) <= agenda_due_ns(&sim->agenda);
         turns++) {
        if (due_ns == NEVER || (turns && (sim->posted_event || sim->signalled || turns > 4096)) ||
            (paced && !may_reach(scheduler, due_ns)))
            return due_ns;
        sim->now_ns = MAX(sim->now_ns, due_ns);
        engine_run(sim, &worked);
    }
    due_ns = agenda_due_ns(&sim->agenda);
    if (!sim->posted_event && !sim->signalled && !is_over(scheduler, due_ns) &&
        may_reach(scheduler, due_ns)) {
        sim->now_ns = MAX(sim->now_ns, due_ns);
        agenda_ring(&sim->agenda);
    }
    return due_ns;
}

/* The running thread goes on for as long as its calls need not wait. */
static void run_thread(struct scheduler *scheduler)
{
    while (scheduler->running && !scheduler->sim->unscheduled) {
        struct thread *thread;

        await_running(scheduler);
        if ((thread = scheduler->running) && thread->held && files_are_free(thread)) {
            scheduler->resumed_host_ns = 0;
            thread_answer(thread, PROCEED);
            continue;
        }
        settle(scheduler);
        thread = scheduler->running;
        scheduler->running = NULL;
        if (thread)
            slice_end(thread);
        if (thread && thread->held)
            thread_attempt(thread);
    }
}

void schedule_run(struct sim *sim)
{
    struct scheduler *scheduler = sim->scheduler;
    uint64_t still_ns = 0, due_ns = 0;

    scheduler->started_host_ns = host_clock_ns();
    scheduler->progress_host_ns = scheduler->started_host_ns + PROGRESS_NS;
    start_ticks();
    while (!scheduler->sim->unscheduled && !rerun_has_passed(sim)) {
        do {
            settle(scheduler);
            take_events(scheduler);
        } while (sim->signalled && !scheduler->sim->unscheduled);
        process_sweep(sim);
        due_ns = advance(scheduler);
        if (scheduler->running) {
            still_ns = 0;
            run_thread(scheduler);
        } else if (!sim->posted_event && !sim->signalled && is_over(scheduler, due_ns)) {
            break;
        } else if (due_ns == NEVER && !sim->posted_event && !sim->signalled &&
                   !stand_still(scheduler, &still_ns)) {
            sim->exit_status = EXIT_FAILURE;
            break;
        }
        if (ticks_have_passed())
            do_chores(scheduler);
    }
    if (scheduler->sim->unscheduled && (sim->model || sim->options.explain))
        sim->exit_status = EXIT_USAGE;
    else if (scheduler->sim->unscheduled)
        go_free(scheduler);
}

void schedule_close(struct sim *sim)
{
    struct program *program;
    struct process *process;

    stop_ticks();
    TAILQ_FOREACH(process, &sim->processes, link)
        if (!sim->command && !process->dead && !TAILQ_EMPTY(&process->contexts))
            remark(process, "killed, because it still has a device open and the command has ended");
    /* With nobody to answer, their calls would fail. */
    TAILQ_FOREACH(program, &sim->scheduler->programs, link)
        if (!program->ended)
            syscall(SYS_pidfd_send_signal, program->death.fd, SIGKILL, NULL, 0);
}
