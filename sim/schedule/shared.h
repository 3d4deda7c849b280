/* What the scheduler and its preload share: a file that every process maps, and one system call. */
#ifndef SIM_SCHEDULE_SHARED_H
#define SIM_SCHEDULE_SHARED_H

#include <signal.h>
#include <string.h>
#include <sys/syscall.h>

#include "protocol.h"

#define SIM_TIME_FILE "time" /* in the simulator's folder */

/* Interrupts a thread, so that it says where it is. Debuggers pass this one on in silence. */
#define SIM_TICK SIGURG

/* The calling thread's CPU time, by a name that programs do not use and the filter lets through. */
#define SIM_OWN_CPU_CLOCK (-2)

/* A call to the scheduler is a getsid() of the negated request, which no program makes. */
#define SIM_REQUEST_CALL SYS_getsid

enum sim_request {
    SIM_HELLO = 0x5100, /* (enum sim_role): a program starts; answers whether it is scheduled */
    SIM_CATCH_UP,       /* return when what I have posted has taken its time */
    SIM_IDLE,           /* I have used up my credit */
    SIM_VERB,           /* I am about to call the driver */
    SIM_SAMPLE,         /* (struct sim_sample *): a tick has interrupted me */
};

enum sim_role {
    SIM_MEMBER,
    SIM_DEBUGGER,
    SIM_GO_PROGRAM,
    SIM_TSAN_PROGRAM,
};

struct sim_sample {
    uint64_t pc, sp;
    uint64_t registers[32];
    uint64_t vectors; /* a digest of those registers */
    uint64_t cpu_ns;  /* since the thread last left the handler */
};

#define SIM_FRAMES 32
#define SIM_NOTES  256
#define SIM_POLLS  256

/* Something that the running thread has done with a QP. */
struct sim_note {
    uint32_t qp_number;
    uint32_t queued; /* requests, from number @first on; or zero for a doorbell */
    uint64_t first;
    uint32_t record; /* after the doorbell, as it lies in memory */
    uint32_t cpu_ns; /* the slice's, so far */
    void *frames[SIM_FRAMES];
};

/* What a thread has done since it was given the turn. */
struct sim_slice {
    int64_t credit; /* clock reads and empty polls that it may yet make without giving way */
    uint64_t cpu_ns;
    _Atomic uint32_t notes, polls;
    uint32_t doorbells, looks;
    bool found, read_clock, yielded;
    bool in_tick; /* it has yet to leave the handler of its last sample */
};

struct sim_time {
    uint64_t now_ns;   /* CLOCK_MONOTONIC */
    uint64_t shown_ns; /* its latest reading */
    uint64_t day_ns;   /* what CLOCK_REALTIME is ahead of it */
    uint64_t tsc_mhz;
    pid_t simulator;
    bool real_time; /* scheduling has been given up */
    bool explains, measures_cpu;
    bool follows_handovers; /* which a prediction needs, and which a tick may disturb */
    struct sim_slice slice;
    uint32_t polled[SIM_POLLS]; /* the handles of the CQs that it found empty */
    struct sim_note notes[SIM_NOTES];
};

static inline bool sim_is_debugger(const char *name)
{
    static const char *const names[] = {"gdb",  "gdb-multiarch", "gdbserver",
                                        "lldb", "strace",        "ltrace"};

    for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

#endif
