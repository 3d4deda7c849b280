/* Under virtual time each way to wait takes as long as it was asked to, by every clock. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#define MS   INT64_C(1000000)
#define HOUR (3600000 * MS) /* which no test could wait for in earnest */

static int64_t started_ns;
static atomic_int signals_taken;

static int64_t read_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

static int start(void **state)
{
    (void)state;
    started_ns = read_ns(CLOCK_MONOTONIC);
    signals_taken = 0;
    return 0;
}

#define assert_took(ns)                                                                            \
    do {                                                                                           \
        assert_in_range(read_ns(CLOCK_MONOTONIC) - started_ns, (ns)-MS, (ns) + 3 * MS);            \
        started_ns = read_ns(CLOCK_MONOTONIC);                                                     \
    } while (0)

static void take_signal(int number)
{
    (void)number;
    signals_taken++;
}

static void handle(int number, int flags)
{
    sigaction(number, &(struct sigaction){.sa_handler = take_signal, .sa_flags = flags}, NULL);
}

static int reap(pid_t child, int flags)
{
    int status;

    assert_int_equal(waitpid(child, &status, flags), child);
    return status;
}

static void every_clock_shows_a_sleep(void **state)
{
    int64_t day_ns = read_ns(CLOCK_REALTIME), cpu_ns = read_ns(CLOCK_PROCESS_CPUTIME_ID);
    time_t day_s = time(NULL);
#ifdef __x86_64__
    uint64_t cycles = __builtin_ia32_rdtsc();
#endif

    (void)state;
    sleep(3600);
    assert_took(HOUR);
    assert_in_range(read_ns(CLOCK_REALTIME) - day_ns, HOUR, HOUR + MS);
    assert_in_range(read_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns, HOUR, HOUR + MS);
    assert_in_range(time(NULL) - day_s, 3600, 3601);
#ifdef __x86_64__
    assert_int_equal((__builtin_ia32_rdtsc() - cycles) / 2400000, HOUR / MS);
#endif
}

static void waits_for_descriptors_time_out(void **state)
{
    struct timeval hour = {.tv_sec = 3600};
    int ends[2], epoll = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    fd_set set;
    char byte;

    (void)state;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &hour, sizeof(hour));
    assert_true(read(ends[0], &byte, 1) < 0 && errno == EAGAIN);
    assert_took(HOUR);
    assert_int_equal(poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, HOUR / MS), 0);
    assert_took(HOUR);
    epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event);
    assert_int_equal(epoll_wait(epoll, &event, 1, HOUR / MS), 0);
    assert_took(HOUR);

    if (!fork())
        _exit(sleep(600) || write(ends[1], "", 1) != 1);
    FD_ZERO(&set);
    FD_SET(ends[0], &set);
    FD_SET(ends[1], &set);
    assert_int_equal(select(ends[1] + 1, &set, NULL, NULL, &hour), 1);
    assert_took(HOUR / 6);
    assert_true(FD_ISSET(ends[0], &set) && !FD_ISSET(ends[1], &set));
    assert_int_equal(hour.tv_sec, 2999);
    assert_int_not_equal(wait(NULL), -1);
}

static void *nap_and_set(void *flag)
{
    sleep(1);
    *(atomic_bool *)flag = true;
    return NULL;
}

static void conditions_and_joins_wait(void **state)
{
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    struct timespec deadline;
    atomic_bool flag = false;
    pthread_t thread;

    (void)state;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 3600;
    pthread_mutex_lock(&lock);
    assert_int_equal(pthread_cond_timedwait(&never, &lock, &deadline), ETIMEDOUT);
    assert_took(HOUR);
    pthread_create(&thread, NULL, nap_and_set, &flag);
    pthread_join(thread, NULL);
    assert_took(1000 * MS);
    assert_true(flag);
}

static void spins_give_way(void **state)
{
    atomic_bool flag = false;
    pthread_t thread;

    (void)state;
    pthread_create(&thread, NULL, nap_and_set, &flag);
    while (!flag)
        ;
    assert_took(1000 * MS);
    pthread_join(thread, NULL);
    while (read_ns(CLOCK_MONOTONIC) < started_ns + 60000 * MS)
        ;
    assert_in_range(read_ns(CLOCK_MONOTONIC) - started_ns, 60000 * MS, 60100 * MS);
}

static void *watch_clock(void *unused)
{
    while (read_ns(CLOCK_MONOTONIC) < started_ns + 20 * MS)
        ;
    return unused;
}

static void many_readers_do_not_hurry_the_clock(void **state)
{
    pthread_t threads[64];

    (void)state;
    for (int i = 0; i < 64; i++)
        pthread_create(&threads[i], NULL, watch_clock, NULL);
    usleep(100);
    assert_in_range(read_ns(CLOCK_MONOTONIC) - started_ns, 99900, 101000);
    for (int i = 0; i < 64; i++)
        pthread_join(threads[i], NULL);
}

static void computing_takes_no_time(void **state)
{
    volatile uint64_t sum = 0;

    (void)state;
    for (uint64_t i = 0; i < 50000000; i++)
        sum += i;
    assert_int_not_equal(sum, 0);
    assert_in_range(read_ns(CLOCK_MONOTONIC) - started_ns, 0, 1000);
}

static void timers_expire(void **state)
{
    const struct itimerspec hourly = {{3600, 0}, {3600, 0}};
    int fd = timerfd_create(CLOCK_MONOTONIC, 0);
    uint64_t count;
    timer_t timer;

    (void)state;
    handle(SIGALRM, 0);
    alarm(3600);
    assert_int_equal(sleep(2 * 3600 + 1), 3600);
    assert_took(HOUR);
    timer_create(CLOCK_MONOTONIC, NULL, &timer);
    timer_settime(timer, 0, &hourly, NULL);
    pause();
    pause();
    timer_delete(timer);
    assert_took(2 * HOUR);
    assert_int_equal(signals_taken, 3);

    timerfd_settime(fd, 0, &hourly, NULL);
    assert_true(read(fd, &count, sizeof(count)) > 0 && count == 1);
    assert_took(HOUR);
    sleep(3 * 3600 + 1);
    assert_true(read(fd, &count, sizeof(count)) > 0 && count == 3);
    close(fd);
}

static void signals_interrupt_or_restart_a_read(void **state)
{
    int ends[2];
    pid_t child;
    char byte;

    (void)state;
    assert_int_equal(pipe(ends), 0);
    if (!(child = fork())) {
        for (int i = 0; i < 2; i++)
            sleep(3600), kill(getppid(), SIGUSR1);
        _exit(sleep(3600) || write(ends[1], "", 1) != 1);
    }
    handle(SIGUSR1, 0);
    assert_true(read(ends[0], &byte, 1) < 0 && errno == EINTR);
    assert_took(HOUR);
    handle(SIGUSR1, SA_RESTART);
    assert_int_equal(read(ends[0], &byte, 1), 1);
    assert_took(2 * HOUR);
    assert_int_equal(signals_taken, 2);
    assert_int_equal(reap(child, 0), 0);
}

static void a_blocked_signal_can_be_waited_for(void **state)
{
    struct epoll_event event = {.events = EPOLLIN};
    int epoll = epoll_create1(0), fd;
    struct signalfd_siginfo info;
    sigset_t alarms;

    (void)state;
    sigemptyset(&alarms);
    sigaddset(&alarms, SIGALRM);
    sigprocmask(SIG_BLOCK, &alarms, NULL);
    alarm(3600);
    assert_int_equal(sigwaitinfo(&alarms, NULL), SIGALRM);
    fd = signalfd(-1, &alarms, 0);
    epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event);
    alarm(3600);
    assert_int_equal(epoll_wait(epoll, &event, 1, -1), 1);
    assert_true(read(fd, &info, sizeof(info)) > 0);
    alarm(3600);
    assert_true(read(fd, &info, sizeof(info)) > 0);
    assert_took(3 * HOUR);
    sigprocmask(SIG_UNBLOCK, &alarms, NULL);
}

static void a_stopped_process_stands_still(void **state)
{
    atomic_int *ticks = mmap(NULL, 4096, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();

    (void)state;
    for (; !child && *ticks < 100; ++*ticks)
        sleep(100);
    sleep(250);
    kill(child, SIGSTOP);
    assert_true(WIFSTOPPED(reap(child, WUNTRACED)));
    sleep(1000);
    assert_int_equal(*ticks, 2);
    kill(child, SIGCONT);
    sleep(150);
    assert_int_equal(*ticks, 4);
    kill(child, SIGTERM);
    assert_int_equal(WTERMSIG(reap(child, 0)), SIGTERM);
}

/* The kernel puts the writer to sleep, where we do not hold it. */
static void a_long_write_lets_its_reader_run(void **state)
{
    static char bytes[1 << 20];
    ssize_t total = 0;
    int ends[2];
    pid_t child;

    (void)state;
    assert_int_equal(pipe(ends), 0);
    if (!(child = fork()))
        _exit(write(ends[1], bytes, sizeof(bytes)) != sizeof(bytes));
    close(ends[1]);
    for (ssize_t got; (got = read(ends[0], bytes, sizeof(bytes))) > 0;)
        total += got;
    assert_int_equal(total, sizeof(bytes));
    assert_int_equal(reap(child, 0), 0);
}

/* Nagle's rule and the congestion window would each hold some back for the host's timers. */
static void tcp_delivers_small_messages_at_once(void **state)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), near = socket(AF_INET, SOCK_STREAM, 0), far;
    char byte;

    (void)state;
    assert_int_equal(bind(listener, &address, sizeof(address)) | listen(listener, 1), 0);
    getsockname(listener, &address, &(socklen_t){sizeof(address)});
    assert_int_equal(connect(near, &address, sizeof(address)), 0);
    far = accept(listener, NULL, NULL);
    for (int i = 0; i < 200; i++) {
        int from = i % 50 ? near : far;

        assert_int_equal(write(from, "", 1), 1);
        assert_int_equal(recv(from == near ? far : near, &byte, 1, MSG_DONTWAIT), 1);
    }
}

static void *lock_and_spin(void *flag)
{
    flock(open("/proc/self/exe", O_RDONLY), LOCK_EX);
    while (!*(atomic_bool *)flag)
        ;
    return NULL;
}

static void a_thread_that_wakes_unseen_may_spin(void **state)
{
    int fd = open("/proc/self/exe", O_RDONLY);
    atomic_bool flag = false;
    pthread_t thread;

    (void)state;
    assert_int_equal(flock(fd, LOCK_EX), 0);
    pthread_create(&thread, NULL, lock_and_spin, &flag);
    usleep(1000);
    close(fd);
    usleep(1000);
    flag = true;
    assert_int_equal(pthread_join(thread, NULL), 0);
}

static void other_programs_join_the_job(void **state)
{
    (void)state;
    /* NOLINTNEXTLINE(cert-env33-c) */
    assert_int_equal(system("env -i sleep 3600; timeout 3600 sleep 9999; [ $? = 124 ]"), 0);
    assert_took(2 * HOUR);
}

static void *read_until_interrupted(void *fd)
{
    char byte;

    return read(*(int *)fd, &byte, 1) < 0 && errno == EINTR ? fd : NULL;
}

static void a_signal_interrupts_the_one_thread_that_takes_it(void **state)
{
    void *interrupted;
    pthread_t thread;
    sigset_t all, old;
    int ends[2];

    (void)state;
    assert_int_equal(pipe(ends), 0);
    handle(SIGALRM, 0);
    pthread_create(&thread, NULL, read_until_interrupted, ends);
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &old);
    alarm(1);
    sleep(2);
    close(ends[1]);
    pthread_join(thread, &interrupted);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    close(ends[0]);
    assert_non_null(interrupted);
}

static pid_t fork_and_reap(void)
{
    pid_t child = fork();

    if (!child)
        _exit(0);
    return waitpid(child, NULL, 0);
}

/* A tick makes the kernel start a clone() again, and comes when the host is slow. */
static void a_clone_that_makes_nothing_takes_no_number(void **state)
{
    pid_t first = fork_and_reap();

    (void)state;
    if (getppid() != 1) /* there is no PID namespace */
        skip();
    assert_int_equal(syscall(SYS_clone, CLONE_THREAD, 0, 0, 0, 0), -1);
    assert_int_equal(fork_and_reap(), first + 1);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup(name, start)
    const struct CMUnitTest tests[] = {
        TEST(every_clock_shows_a_sleep),
        TEST(waits_for_descriptors_time_out),
        TEST(conditions_and_joins_wait),
        TEST(spins_give_way),
        TEST(many_readers_do_not_hurry_the_clock),
        TEST(computing_takes_no_time),
        TEST(timers_expire),
        TEST(signals_interrupt_or_restart_a_read),
        TEST(a_signal_interrupts_the_one_thread_that_takes_it),
        TEST(a_blocked_signal_can_be_waited_for),
        TEST(a_stopped_process_stands_still),
        TEST(a_long_write_lets_its_reader_run),
        TEST(tcp_delivers_small_messages_at_once),
        TEST(a_thread_that_wakes_unseen_may_spin),
        TEST(other_programs_join_the_job),
        TEST(a_clone_that_makes_nothing_takes_no_number),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
