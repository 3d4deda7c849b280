/* The system calls at which threads stop, and the seccomp filter that stops them. */
#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "schedule/threads.h"

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#define ARCHITECTURE 0
#endif

/* Newer than some headers. Once we have a call, a signal no longer takes the thread out of it. */
#define WAIT_KILLABLE_RECV (1U << 5)
#define NR_EPOLL_PWAIT2    441

/* Programs then do without it, as on a kernel that forbids it. */
static int64_t on_io_uring(struct thread *thread)
{
    (void)thread;
    return -ENOSYS;
}

static const struct {
    int number;
    handler_fn *handler;
} calls[] = {
    {SIM_REQUEST_CALL, on_request},
    {SYS_futex, on_futex},
    {SYS_sched_yield, on_yield},
    {SYS_read, on_read},
    {SYS_readv, on_read},
    {SYS_recvfrom, on_read},
    {SYS_recvmsg, on_read},
    {SYS_recvmmsg, on_read},
    {SYS_accept, on_read},
    {SYS_accept4, on_read},
    {SYS_write, on_write},
    {SYS_writev, on_write},
    {SYS_sendto, on_write},
    {SYS_sendmsg, on_write},
    {SYS_sendmmsg, on_write},
    {SYS_connect, on_connect},
    {SYS_bind, on_bind},
    {SYS_listen, on_bind},
    {SYS_ppoll, on_poll},
    {SYS_pselect6, on_select},
    {SYS_epoll_pwait, on_epoll},
    {NR_EPOLL_PWAIT2, on_epoll},
    {SYS_io_uring_setup, on_io_uring},
    {SYS_nanosleep, on_sleep},
    {SYS_clock_nanosleep, on_sleep},
    {SYS_clock_gettime, on_clock},
    {SYS_gettimeofday, on_clock},
    {SYS_getrusage, on_usage},
    {SYS_times, on_usage},
    {SYS_getrandom, on_random},
    {SYS_setitimer, on_itimer},
    {SYS_getitimer, on_itimer},
    {SYS_timer_create, on_timer_create},
    {SYS_timer_delete, on_timer},
    {SYS_timer_settime, on_timer},
    {SYS_timer_gettime, on_timer},
    {SYS_timer_getoverrun, on_timer},
    {SYS_timerfd_settime, on_timerfd},
    {SYS_timerfd_gettime, on_timerfd},
    {SYS_clone, on_clone},
    {SYS_clone3, on_clone},
    {SYS_set_robust_list, on_clone}, /* the first call of a new thread or process */
    {SYS_execve, on_exec},
    {SYS_execveat, on_exec},
    {SYS_exit, on_exit_call},
    {SYS_exit_group, on_exit_call},
    {SYS_wait4, on_wait},
    {SYS_waitid, on_wait},
    {SYS_ptrace, on_ptrace},
    {SYS_sched_setaffinity, on_affinity},
    {SYS_kill, on_kill},
    {SYS_tkill, on_kill},
    {SYS_tgkill, on_kill},
    {SYS_rt_sigqueueinfo, on_kill},
    {SYS_rt_tgsigqueueinfo, on_kill},
    {SYS_pidfd_send_signal, on_kill},
    {SYS_rt_sigsuspend, on_pause},
    {SYS_rt_sigtimedwait, on_sigtimedwait},
#ifdef __x86_64__
    {SYS_poll, on_poll},
    {SYS_select, on_select},
    {SYS_epoll_wait, on_epoll},
    {SYS_time, on_clock},
    {SYS_alarm, on_alarm},
    {SYS_fork, on_clone},
    {SYS_vfork, on_clone},
    {SYS_pause, on_pause},
#endif
};

handler_fn *handler_of(const struct seccomp_data *call)
{
    size_t i = 0;

    while (calls[i].number != call->nr)
        i++;
    return calls[i].handler;
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF_EQUAL(value, yes, no)                                                                   \
    BPF_JUMP(BPF_JMP | BPF_JEQ, (uint32_t)(value), (uint8_t)(yes), (uint8_t)(no))

int filter_install(void)
{
    enum {
        HEAD = 6,
        COUNT = COUNT_OF(calls)
    };
    struct sock_filter code[HEAD + COUNT + 2] = {
        LOAD(arch),
        IF_EQUAL(ARCHITECTURE, 0, COUNT + 4),
        LOAD(nr),
        IF_EQUAL(SYS_clock_gettime, 0, 2),
        LOAD(args[0]),
        IF_EQUAL(SIM_OWN_CPU_CLOCK, COUNT, COUNT + 1),
        [HEAD + COUNT] = BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
    };

    for (size_t i = 0; i < COUNT; i++)
        code[HEAD + i] = (struct sock_filter)IF_EQUAL(calls[i].number, COUNT - i, 0);
    if (!ARCHITECTURE || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        return -1;
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                        SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW |
                            WAIT_KILLABLE_RECV,
                        &(struct sock_fprog){COUNT_OF(code), code});
}
