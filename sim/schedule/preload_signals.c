/*
 * The two signals that the preload keeps for itself, behind whatever the program sets: the fault of
 * a trapped RDTSC, and the scheduler's tick. Neither can be blocked.
 */
#include <errno.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <ucontext.h>
#include <unistd.h>

#include "schedule/preload.h"

THREAD_LOCAL sigjmp_buf *volatile escape;

static bool taken;
static struct sigaction of_program[2];

static bool is_ours(int number)
{
    return taken && (number == SIGSEGV || number == SIM_TICK);
}

static struct sigaction *programs_action(int number)
{
    return &of_program[number == SIGSEGV];
}

static void pass_on(int number, siginfo_t *info, void *context)
{
    struct sigaction action = *programs_action(number);

    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
        if (number != SIGSEGV)
            return;
        /* A fault happens again, now with its usual result. */
        NEXT(signal)(SIGSEGV, SIG_DFL);
        if (info->si_code <= SI_USER)
            raise(SIGSEGV);
        return;
    }
    if (action.sa_flags & SA_RESETHAND)
        programs_action(number)->sa_handler = SIG_DFL;
    pthread_sigmask(SIG_BLOCK, &action.sa_mask, NULL);
    if (action.sa_flags & SA_SIGINFO)
        action.sa_sigaction(number, info, context);
    else
        action.sa_handler(number);
}

#ifdef __x86_64__

#define VDSO_BYTES (32 << 10)

bool trap_tsc(bool trapped)
{
    int mode = PR_TSC_ENABLE;

    if (taken) {
        prctl(PR_GET_TSC, &mode);
        prctl(PR_SET_TSC, trapped ? PR_TSC_SIGSEGV : PR_TSC_ENABLE);
    }
    return mode == PR_TSC_SIGSEGV;
}

static uint64_t read_real_tsc(void)
{
    uint64_t cycles;

    trap_tsc(false);
    cycles = __builtin_ia32_rdtsc();
    trap_tsc(true);
    return cycles;
}

static bool emulate_rdtsc(const siginfo_t *info, mcontext_t *machine)
{
    greg_t *registers = machine->gregs;
    const uint8_t *code = (const uint8_t *)registers[REG_RIP];
    uint64_t cycles;

    if (info->si_code != SI_KERNEL || code[0] != 0x0f ||
        (code[1] != 0x31 && (code[1] != 0x01 || code[2] != 0xf9)))
        return false;
    /* The C library calls the vDSO for purposes of its own, such as names of temporary files. */
    cycles =
        (uintptr_t)code - getauxval(AT_SYSINFO_EHDR) < VDSO_BYTES ? read_real_tsc() : read_tsc();
    registers[REG_RAX] = (uint32_t)cycles;
    registers[REG_RDX] = (uint32_t)(cycles >> 32);
    if (code[1] == 0x01) /* RDTSCP */
        registers[REG_RCX] = 0;
    registers[REG_RIP] += code[1] == 0x01 ? 3 : 2;
    return true;
}

static void describe(const mcontext_t *machine, struct sim_sample *sample)
{
    sample->pc = machine->gregs[REG_RIP];
    sample->sp = machine->gregs[REG_RSP];
    memcpy(sample->registers, machine->gregs, REG_RSP * sizeof(greg_t));
    sample->vectors = digest(machine->fpregs->_xmm, sizeof(machine->fpregs->_xmm));
}

#else

/* Other processors have no such switch. */
bool trap_tsc(bool trapped)
{
    (void)trapped;
    return false;
}

static bool emulate_rdtsc(const siginfo_t *info, mcontext_t *machine)
{
    (void)info, (void)machine;
    return false;
}

static void describe(const mcontext_t *machine, struct sim_sample *sample)
{
#ifdef __aarch64__
    const struct fpsimd_context *vectors = (const void *)machine->__reserved;

    sample->pc = machine->pc;
    sample->sp = machine->sp;
    memcpy(sample->registers, machine->regs, sizeof(machine->regs));
    sample->vectors = digest(vectors->vregs, sizeof(vectors->vregs));
#else
    sample->vectors = digest(machine, sizeof(*machine));
#endif
}

#endif

static void on_fault(int number, siginfo_t *info, void *context)
{
    int saved = errno;

    if (emulate_rdtsc(info, &((ucontext_t *)context)->uc_mcontext))
        errno = saved;
    else if (escape)
        siglongjmp(*escape, 1);
    else
        pass_on(number, info, context);
}

static void on_tick(int number, siginfo_t *info, void *context)
{
    static THREAD_LOCAL uint64_t left_ns;
    struct sim_sample sample = {.cpu_ns = own_cpu_ns() - left_ns};

    if (info->si_code != SI_TKILL || info->si_pid != shared_time()->simulator) {
        pass_on(number, info, context);
        return;
    }
    describe(&((ucontext_t *)context)->uc_mcontext, &sample);
    ask(SIM_SAMPLE, (uintptr_t)&sample);
    left_ns = own_cpu_ns();
    shared_time()->slice.in_tick = false;
}

static sigset_t without_ours(sigset_t set)
{
    if (taken) {
        sigdelset(&set, SIGSEGV);
        sigdelset(&set, SIM_TICK);
    }
    return set;
}

void take_signals(void)
{
    /* Either may wait for its turn, and a handler that runs meanwhile may fault or spin too. */
    struct sigaction action = {.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK | SA_NODEFER};
    sigset_t blocked;

    action.sa_sigaction = on_fault;
    NEXT(sigaction)(SIGSEGV, &action, programs_action(SIGSEGV));
    action.sa_sigaction = on_tick;
    NEXT(sigaction)(SIM_TICK, &action, programs_action(SIM_TICK));
    taken = true;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
}

void hold_ticks(bool held)
{
    int saved = errno;
    sigset_t tick;

    sigemptyset(&tick);
    sigaddset(&tick, SIM_TICK);
    if (taken)
        NEXT(pthread_sigmask)(held ? SIG_BLOCK : SIG_UNBLOCK, &tick, NULL);
    errno = saved;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved */

int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    struct sigaction copy;

    if (action) {
        copy = *action;
        copy.sa_mask = without_ours(copy.sa_mask);
    }
    if (!is_ours(number))
        return NEXT(sigaction)(number, action ? &copy : NULL, old);
    if (old)
        *old = *programs_action(number);
    if (action)
        *programs_action(number) = copy;
    return 0;
}

sighandler_t signal(int number, sighandler_t handler)
{
    struct sigaction old;

    if (!is_ours(number))
        return NEXT(signal)(number, handler);
    sigaction(number, &(struct sigaction){.sa_handler = handler}, &old);
    return old.sa_handler;
}

int pthread_sigmask(int how, const sigset_t *set, sigset_t *old)
{
    sigset_t allowed;

    if (set)
        allowed = without_ours(*set);
    return NEXT(pthread_sigmask)(how, set ? &allowed : NULL, old);
}

int sigprocmask(int how, const sigset_t *set, sigset_t *old)
{
    int error = pthread_sigmask(how, set, old);

    if (error)
        errno = error;
    return error ? -1 : 0;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
