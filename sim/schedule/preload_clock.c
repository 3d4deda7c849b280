/*
 * Joins a program to the schedule, and answers for what it can learn without a system call: the
 * clocks of the vDSO, and the CPU's own random numbers.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "agenda.h"
#include "schedule/preload.h"

/* A reading of the TSC is a fault, and takes the host as long as this many of a clock. */
#define TSC_CREDIT 4

/* Two readings in a row differ, as far as that keeps the clock from running ahead. */
#define MOST_LEAD_NS 16

#define FRAME_WORDS 32 /* of a looking thread's stack, which stand for its state */

static struct sim_time *shared;
static bool greeted;
static THREAD_LOCAL uint64_t billed_ns;
static uint64_t billing_cost_ns;

long ask(enum sim_request request, uintptr_t argument)
{
    int saved = errno;
    long answer = TEMP_FAILURE_RETRY(syscall(SIM_REQUEST_CALL, -(long)request, argument));

    errno = saved;
    return answer;
}

/* Go's runtime reads the vDSO and sets its signals without the C library. */
static int has_go_note(struct dl_phdr_info *program, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (size_t i = 0; i < program->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &program->dlpi_phdr[i];

        if (segment->p_type == PT_NOTE && memmem((void *)(program->dlpi_addr + segment->p_vaddr),
                                                 segment->p_memsz, "\4\0\0\0Go\0", 8))
            return 1;
    }
    return -1; /* the program itself comes first */
}

__attribute__((weak)) void __tsan_init(void);

static enum sim_role own_role(void)
{
    if (__tsan_init)
        return SIM_TSAN_PROGRAM;
    if (sim_is_debugger(program_invocation_short_name))
        return SIM_DEBUGGER;
    return dl_iterate_phdr(has_go_note, NULL) > 0 ? SIM_GO_PROGRAM : SIM_MEMBER;
}

uint64_t own_cpu_ns(void)
{
    struct timespec used = {0};

    syscall(SYS_clock_gettime, SIM_OWN_CPU_CLOCK, &used);
    return used.tv_sec * SECOND + used.tv_nsec;
}

static uint64_t cost_of_billing_ns(void)
{
    uint64_t least_ns = SECOND;

    for (int i = 0; i < 16; i++) {
        uint64_t start_ns = own_cpu_ns(), cost_ns = own_cpu_ns() - start_ns;

        least_ns = cost_ns < least_ns ? cost_ns : least_ns;
    }
    return least_ns;
}

/* Another library's constructor may read a clock before ours has run. */
struct sim_time *shared_time(void)
{
    const char *folder = greeted ? NULL : getenv(SIM_FOLDER_VARIABLE);
    char path[PATH_MAX];
    void *memory;
    long fd;

    if (!folder)
        return shared;
    greeted = true;
    snprintf(path, sizeof(path), "%s/" SIM_TIME_FILE, folder);
    /* A sanitizer's own start may bring us here, before its wrappers work. */
    fd = syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    memory = (void *)syscall(SYS_mmap, NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED,
                             fd, 0L);
    syscall(SYS_close, fd);
    if (memory != MAP_FAILED && ask(SIM_HELLO, own_role()) > 0) {
        shared = memory;
        billing_cost_ns = shared->measures_cpu ? cost_of_billing_ns() : 0;
    }
    return shared;
}

/* Starts gdb again, told to pass on the faults by which the TSC is read. */
static void instruct_gdb(int argc, char **argv)
{
    static const char *const commands[] = {
#ifdef __x86_64__
        "-iex=handle SIGSEGV nostop noprint pass", "-iex=catch signal SIGSEGV",
        "-iex=pipe set architecture i386:x86-64 | cat >/dev/null",
        ("-iex=condition $bpnum $_siginfo.si_code != 128 || "
         "*(unsigned short *)$rip != 0x310f && *(unsigned short *)$rip != 0x10f"),
        "-iex=pipe set architecture auto | cat >/dev/null",
#endif
        /* They would move the program's stack. */
        "-iex=unset environment LINES", "-iex=unset environment COLUMNS"};
    size_t count = sizeof(commands) / sizeof(*commands);
    char **arguments = alloca((count + argc + 1) * sizeof(*argv));

    if (argc > 1 && strcmp(argv[1], commands[0]) == 0)
        return;
    /* It cannot hand the terminal back to a group that is outside the job's PID namespace. */
    if (!getpgrp() && !tcgetpgrp(STDIN_FILENO)) {
        sighandler_t handler = signal(SIGTTOU, SIG_IGN);

        setpgid(0, 0);
        tcsetpgrp(STDIN_FILENO, getpid());
        signal(SIGTTOU, handler);
    }
    arguments[0] = argv[0];
    memcpy(arguments + 1, commands, sizeof(commands));
    memcpy(arguments + 1 + count, argv + 1, argc * sizeof(*argv));
    execv("/proc/self/exe", arguments);
}

__attribute__((constructor)) static void join(int argc, char **argv)
{
    static char output[BUFSIZ];
    const char *name = program_invocation_short_name;
    int saved = errno;

    if (shared_time()) {
        /* The C library's own would have a size by the kind of file, and so move the heap. */
        setvbuf(stdout, output, isatty(STDOUT_FILENO) ? _IOLBF : _IOFBF, sizeof(output));
        take_signals();
        trap_tsc(true);
    } else if (strcmp(name, "gdb") == 0 || strcmp(name, "gdb-multiarch") == 0) {
        instruct_gdb(argc, argv);
    }
    errno = saved;
}

void bill(struct sim_time *time)
{
    uint64_t used_ns = time->measures_cpu && billed_ns ? own_cpu_ns() - billed_ns : 0;

    if (used_ns > billing_cost_ns && used_ns < INT64_MAX) /* a forked child counts from zero */
        time->slice.cpu_ns += used_ns - billing_cost_ns;
}

void resume_billing(const struct sim_time *time)
{
    billed_ns = time && time->measures_cpu ? own_cpu_ns() : 0;
}

void spend(struct sim_time *time, int64_t credit)
{
    if ((time->slice.credit -= credit) < 0 && !time->real_time)
        ask(SIM_IDLE, 0);
}

/*
 * Threads that hand over to each other through memory make no call that shows their progress. But a
 * loop whose state stood still before it gave way, and is another after that, has got somewhere.
 * Its last reading of the clock is from before, so the time alone changes nothing.
 */
static void look(const void *registers, const uint64_t *frame)
{
    static THREAD_LOCAL uint64_t last;
    static THREAD_LOCAL bool stood_still;
    const uint64_t *end = frame + FRAME_WORDS;
    uint64_t state = digest(registers, sizeof(__jmp_buf));

    for (const uint64_t *word = frame; word < end && (word == frame || (uintptr_t)word % 4096);
         word++)
        state = state * 131 + *word;
    if (shared->slice.looks == 1)
        shared->slice.found |= stood_still && state != last;
    stood_still = shared->slice.looks > 1 && state == last;
    last = state;
}

#define LOOK()                                                                                     \
    do {                                                                                           \
        jmp_buf registers;                                                                         \
                                                                                                   \
        if (shared->follows_handovers &&                                                           \
            (++shared->slice.looks <= 2 || shared->slice.credit <= 2) && !_setjmp(registers))      \
            look(registers, __builtin_frame_address(0));                                           \
    } while (0)

/*
 * No thread sees a time that another has yet to reach. So one that has run ahead by more than a
 * doorbell first lets the rest catch up.
 */
static uint64_t read_clock_ns(int64_t credit)
{
    struct sim_time *time = shared;
    uint64_t shown_ns;

    bill(time);
    if (time->slice.doorbells > 1 || time->slice.cpu_ns > MICROSECOND / 4 || time->real_time)
        ask(SIM_CATCH_UP, 0);
    if (time->shown_ns < time->now_ns)
        time->shown_ns = time->now_ns;
    else if (time->shown_ns < time->now_ns + MOST_LEAD_NS && time->slice.looks <= 2)
        time->shown_ns++;
    shown_ns = time->shown_ns;
    time->slice.read_clock = true;
    spend(time, credit);
    resume_billing(time);
    return shown_ns;
}

uint64_t read_tsc(void)
{
    return (uint64_t)((unsigned __int128)read_clock_ns(TSC_CREDIT) * shared->tsc_mhz / 1000);
}

/* The name that the C++ library gives std::random_device::_M_getval(). */
unsigned _ZNSt13random_device9_M_getvalEv(void *device);

unsigned _ZNSt13random_device9_M_getvalEv(void *device)
{
    unsigned value = 0;

    (void)device;
    syscall(SYS_getrandom, &value, sizeof(value), 0);
    return value;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved */

int clock_gettime(clockid_t clock, struct timespec *out)
{
    uint64_t now_ns;

    if (!shared_time())
        return NEXT(clock_gettime)(clock, out);
    LOOK();
    switch (clock) {
    case CLOCK_REALTIME:
    case CLOCK_REALTIME_COARSE:
    case CLOCK_TAI:
        now_ns = read_clock_ns(1) + shared->day_ns;
        break;
    case CLOCK_MONOTONIC:
    case CLOCK_MONOTONIC_COARSE:
    case CLOCK_MONOTONIC_RAW:
    case CLOCK_BOOTTIME:
        now_ns = read_clock_ns(1);
        break;
    default:
        return (int)syscall(SYS_clock_gettime, clock, out);
    }
    *out = (struct timespec){(time_t)(now_ns / SECOND), (long)(now_ns % SECOND)};
    return 0;
}

int gettimeofday(struct timeval *out, void *zone)
{
    struct timeval *volatile wanted = out; /* it may be null, whatever the declaration says */
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    if (wanted)
        TIMESPEC_TO_TIMEVAL(out, &now);
    if (zone)
        memset(zone, 0, sizeof(struct timezone));
    return 0;
}

time_t time(time_t *out)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    if (out)
        *out = now.tv_sec;
    return now.tv_sec;
}

int timespec_get(struct timespec *out, int base)
{
    return base == TIME_UTC && !clock_gettime(CLOCK_REALTIME, out) ? base : 0;
}

int sched_yield(void)
{
    if (!shared_time() || !shared->follows_handovers)
        return NEXT(sched_yield)();
    LOOK();
    shared->slice.read_clock = shared->slice.yielded = true;
    if (shared->slice.looks > 1)
        ask(SIM_IDLE, 0);
    return 0;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
