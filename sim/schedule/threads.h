/*
 * The scheduler's state. A seccomp filter stops each thread at the system calls that wait or that
 * tell the time, and we hold it there until its turn. It then runs until its next such call.
 */
#ifndef SIM_SCHEDULE_THREADS_H
#define SIM_SCHEDULE_THREADS_H

#include <linux/seccomp.h>
#include <poll.h>
#include <sys/stat.h>
#include <time.h>

#include "linux.h"
#include "schedule/schedule.h"
#include "schedule/shared.h"

/* Besides results and negated errnos, a handler may answer with one of these. */
#define PROCEED INT64_MIN       /* the kernel is to run the call */
#define WAIT    (INT64_MIN + 1) /* the handler will be asked again */

/* The kernel's own errors, by which a call starts again: as its signal says, or always. */
#define RESTART_IF_ALLOWED (-512)
#define RESTART            (-513)

#define SPIN_SAMPLES 256

struct thread;

/* Decides what becomes of the thread's call now. */
typedef int64_t handler_fn(struct thread *thread);

/* A process of the job. */
struct program {
    TAILQ_ENTRY(program) link;
    TAILQ_HEAD(, thread) threads;
    LIST_HEAD(, thread) watchers; /* its threads that poll memory */
    LIST_HEAD(, timer) timers;
    struct scheduler *scheduler;
    struct watch death;
    uint64_t started_ns, random;
    uint64_t signals_seen; /* pending at the latest review */
    pid_t pid, parent;
    pid_t debugger; /* that started it */
    unsigned number, threads_started;
    int timers_made;
    bool greeted;     /* its preload has reported since its last exec() */
    bool unscheduled; /* its calls all proceed at once */
    bool debugs;      /* time stands still while it has nothing to debug */
    bool talks_outside, was_sent_signal;
    bool stopped, stop_unreported, ending, ended;
};

/* What is known of a thread that ticks have interrupted. */
struct spin {
    struct spin_state {
        uint64_t pc, state;
        uint64_t globals; /* their digest, if it has been taken */
        unsigned spins;   /* at that time */
    } states[SPIN_SAMPLES], *latest;
    uint64_t cpu_ns, counting_ns;
    struct sim_sample first;
    uint32_t changed; /* a bit for each register that has differed from the first */
    unsigned spins;   /* times that it has given way */
    unsigned samples, score;
    unsigned samples_before; /* it last gave way */
    bool stays;              /* in a state that one of those had */
    bool eager;              /* for the next sample */
};

struct thread {
    struct alarm alarm; /* for its next attempt */
    LIST_ENTRY(thread) in_bucket;
    TAILQ_ENTRY(thread) in_program;
    TAILQ_ENTRY(thread) on_loose;
    TAILQ_ENTRY(thread) on_futex;
    LIST_ENTRY(thread) on_watchers;
    struct program *program;
    pid_t tid;
    uint64_t random;

    /* Its latest call. Unless we hold it there, it is loose. */
    struct seccomp_data call;
    uint64_t call_id;
    handler_fn *handler;
    uint64_t deadline_ns;
    uint64_t busy_ns;     /* until then it is occupied with what it has posted */
    struct pollfd *files; /* our copies of what it waits for */
    size_t file_count;
    struct watch file_ready;
    bool held, waited, sleeps, woken, waits_for_futex, waits_outside, watches, polls;
    bool signalled;   /* it may have a signal to take */
    bool interrupted; /* its call has ended for one */
    bool bounced;     /* it was let go for a signal, and will make the same call again */
    bool stops_at_tick;
    bool ticked;     /* a tick may be on its way */
    bool asleep;     /* in a call that we do not hold */
    bool ran_unseen; /* out of turn, after such a sleep */
    bool ending, forks, writes_outside, stopped, overdue;

    uint64_t idle_ns; /* the steps that it has taken since it last achieved something */
    uint64_t ran_ns, napped_ns;
    uint64_t idle_since_ns, usual_wait_ns; /* for a completion */
    bool expects;                          /* a completion on a CQ that it has polled */
    bool read_clock;                       /* since its last nap */
    uint64_t free_bytes;
    unsigned free_calls, hooked_slices;
    struct sim_slice slice;
    struct spin *spin;
    uint64_t sampled_host_ns; /* when its latest tick was sent, or taken */
    struct resource *cpu;     /* in the timing model */
};

#define THREAD_BUCKETS 1024

struct scheduler {
    struct sim *sim;
    struct sim_time *time;
    LIST_HEAD(, thread) buckets[THREAD_BUCKETS];
    TAILQ_HEAD(, program) programs;
    TAILQ_HEAD(thread_list, thread) loose, futex_waiters;
    struct thread *running;
    struct watch listener, events;
    uint64_t resumed_host_ns; /* zero until a tick has found the running thread */
    uint64_t reviewed_host_ns, paced_host_ns, paced_ns, slices, requests_at_end;
    uint64_t started_host_ns, progress_host_ns, progress_ns;
    struct stat outside_files[3];
    uint8_t ports[(UINT16_MAX + 1) / 8]; /* that the job has bound */
    unsigned programs_started, tasks_started, outside_waits, sleepers, debuggers;
    int last_pid_fd;
    pid_t first_pid;
    pid_t expected_parent; /* has asked for a thread or child that has yet to call */
    pid_t stopped_child;   /* whose parent has yet to hear of it */
    bool told_outside;
};

static inline struct scheduler *scheduler_of(const struct thread *thread)
{
    return thread->program->scheduler;
}

static inline uint64_t now_of(const struct thread *thread)
{
    return scheduler_of(thread)->sim->now_ns;
}

#define ARG(thread, n)     ((uint64_t)(thread)->call.args[n])
#define INT_ARG(thread, n) ((int)(thread)->call.args[n])

/* filter.c */

/* Returns the descriptor on which this process's calls arrive from now on, or -1. */
int filter_install(void);
handler_fn *handler_of(const struct seccomp_data *call);

/* isolate.c */

/* A fork() whose child has the filter, or -1 if it cannot have it. */
pid_t fork_filtered(int *listener);
/* Makes the next process or thread get that number, if the job has a namespace. */
void choose_pid(const struct scheduler *scheduler, pid_t pid);
/* Whether that number was chosen last, and nothing has got it. */
bool pid_is_next(const struct scheduler *scheduler, pid_t pid);

/* threads.c */

struct thread *thread_find(const struct scheduler *scheduler, pid_t tid);
/* A new one is loose. NULL if it has gone already. */
struct thread *thread_get(struct scheduler *scheduler, pid_t tid);
void thread_remove(struct thread *thread);
void thread_set_held(struct thread *thread, bool held);
struct program *program_find(const struct scheduler *scheduler, pid_t pid);
/* Adds the threads and children that have yet to make a call. */
void program_count_heads(struct program *program);
void program_fails(const struct program *program);
void program_end(struct program *program);
void program_tell_parent(const struct program *child);
bool program_has_ended(const struct program *program);
/* A number from the text of /proc/PID/status. */
uint64_t status_field(const char *status, const char *name, int base);
bool peek(const struct thread *thread, uint64_t address, void *to, size_t length);
bool poke(const struct thread *thread, uint64_t address, const void *from, size_t length);
/* Our own descriptor for one of the program's, or -1. */
int borrow(const struct program *program, int fd);
handler_fn on_hello, on_clone, on_exec, on_exit_call, on_wait, on_ptrace, on_affinity;

/* scheduler.c */

/* Lets the thread's call end, if it can. */
void thread_attempt(struct thread *thread);
void thread_leave_waits(struct thread *thread);
/* Has the thread's call attempted at that time, if not sooner. */
void thread_wake_at(struct thread *thread, uint64_t due_ns);
/* The same, after the time that a sleeping thread takes to wake. */
void thread_wake(struct thread *thread);
/* Returns whether the thread is still there. */
bool thread_answer(struct thread *thread, int64_t answer);
/*
 * For a handler whose call cannot end yet. It gives @timed_out at the deadline, and @interrupted if
 * a signal is to be handled.
 */
int64_t block(struct thread *thread, int64_t timed_out, int64_t interrupted);
/* Says why, and goes on in real time or ends the run. */
PRINTF_LIKE(2) void give_up(struct program *program, const char *format, ...);
PRINTF_LIKE(2) void warn_of_replay(struct program *program, const char *format, ...);
/* What is due by the host's clock. */
void do_chores(struct scheduler *scheduler);
/* A wait for something outside the job begins. */
void start_pacing(struct scheduler *scheduler);

/* settle.c */

/* Takes in the next call, if one comes within that time. */
bool listen_for(struct scheduler *scheduler, uint64_t timeout_ns);
/* Until the running thread is held, has ended or is asleep. */
void await_running(struct scheduler *scheduler);
/* Until no thread can move without us. */
void settle(struct scheduler *scheduler);
/* Between start_ticks() and stop_ticks() no other clock can be read, and no program be run. */
uint64_t host_clock_ns(void);
void start_ticks(void);
void stop_ticks(void);
void tick_in(uint64_t wait_ns);
void tick_soon(void);
bool ticks_have_passed(void);
/* Ends the programs that have. Returns whether any is yet to. */
bool reap_endings(struct scheduler *scheduler);
/* In real time, forgets the threads that have ended. */
void sweep_loose(struct scheduler *scheduler);

/* signals.c */

/* Looks for signals. One that is not @thorough comes at any time, and so heeds only new ones. */
void signals_review(struct program *program, bool thorough);
void signals_review_all(struct scheduler *scheduler, bool thorough);
uint64_t signals_pending(const struct thread *thread);
/* The answer for a blocked call that has a signal to take, or WAIT. */
int64_t signals_interrupt(struct thread *thread, int64_t interrupted);
void send_tick(struct thread *thread);
bool tick_is_pending(const struct thread *thread);
void bounce(struct thread *thread);
handler_fn on_kill, on_pause, on_sigtimedwait;

/* clocks.c */

/* Sets the call's deadline on its first attempt, from a timespec or timeval at @address, if any. */
enum time_form {
    RELATIVE,
    ABSOLUTE,
    RELATIVE_TIMEVAL,
};

bool read_deadline(struct thread *thread, uint64_t address, enum time_form form);
void set_timeout(struct thread *thread, uint64_t timeout_ns);
void write_time_left(const struct thread *thread, uint64_t address, enum time_form form);
void timers_drop(struct program *program, bool all);
handler_fn on_clock, on_usage, on_sleep, on_random, on_alarm, on_itimer, on_timer_create, on_timer,
    on_timerfd;
int64_t give_random(struct thread *thread, uint64_t address, uint64_t length);

/* futex.c */

handler_fn on_futex;
void futex_leave(struct thread *thread);
/* The kernel wakes those who wait for a thread that has ended, and does not tell us. */
void futex_review(struct scheduler *scheduler);

/* files.c */

handler_fn on_read, on_write, on_poll, on_select, on_epoll, on_connect, on_bind;
void files_leave(struct thread *thread);
/*
 * Whether the call is on a file, or is output of the job. Those are no events, so that the run is
 * the same whatever /proc says, and wherever the output goes and however it is buffered.
 */
bool files_are_free(struct thread *thread);

/* idle.c */

/* Takes in what the thread did while it ran. */
void slice_end(struct thread *thread);
void slice_begin(struct thread *thread);
void made_progress(struct thread *thread);
/* It may change what the other threads of its process are looking at. */
void may_change_memory(struct thread *thread);
void idle_leave(struct thread *thread);
/* For a call that found nothing and does not wait: gives way for a step, and then gives @answer. */
int64_t idle(struct thread *thread, int64_t answer);
/* Lengthens the nap of a thread that has long been waiting for something in naps. */
uint64_t stretch_nap_ns(struct thread *thread, uint64_t nap_ns);
/* Whether its call only gives way, and so can be planned while it is still busy. */
bool is_idle_request(const struct thread *thread);
handler_fn on_request, on_yield;

/* spin.c */

/* Takes a sample of the running thread. Unless it spins, it must go on as if there had been none.
 */
bool spin_is_found(struct thread *thread, uint64_t sample_address);
void spin_forget(struct thread *thread);

/* posts.c */

/* Gives the NIC what the thread has posted, each request with its time and origin. */
void posts_collect(struct thread *thread, struct process *process, bool search);

#endif
