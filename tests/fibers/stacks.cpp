/* A fiber's stack, as C++, the kernel and a debugger see it. */
#include <csignal>
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdmx/rdmx_fiber.h>

extern "C" {
#include "cluster/job.h"
}

namespace
{

constexpr uint32_t stack_bytes = 64 << 10;

rdmx_worker *worker;
unsigned destroyed;

void open_worker()
{
    rdmx_worker_opts opts = {};

    opts.stack_bytes = stack_bytes;
    worker = new_worker(new_job(1, 1).compute[0], opts);
}

void give_way()
{
    assert_int_equal(rdmx_worker_faa(worker, host_at(0, 0), 1, nullptr, 0, RDMX_WAIT), 0);
}

/* It is destroyed as an exception passes. */
struct Guard {
    ~Guard()
    {
        give_way();
        assert_true(std::uncaught_exceptions() == 1);
        destroyed++;
    }
};

__attribute__((noinline)) void throw_past_a_guard(const std::string &name)
{
    Guard guard;

    give_way();
    throw std::runtime_error(name);
}

/* The fibers leave their handlers in another order than they entered them. */
int throw_and_catch(rdmx_fiber *fiber, void *)
{
    uint32_t index = rdmx_fiber_index(fiber);
    std::string name = "the exception of fiber " + std::to_string(index);

    assert_true(!std::current_exception());
    try {
        try {
            throw_past_a_guard(name);
        } catch (const std::exception &caught) {
            for (uint32_t turn = 0; turn <= index * 2 % 5; turn++)
                give_way();
            assert_true(caught.what() == name);
            throw;
        }
    } catch (const std::exception &caught) {
        assert_true(caught.what() == name);
    }
    return 0;
}

void each_fiber_has_its_own_exceptions(void **)
{
    open_worker();
    try {
        throw std::logic_error("the caller's");
    } catch (const std::exception &) {
        std::exception_ptr before = std::current_exception();

        assert_int_equal(rdmx_fibers_run(worker, 5, throw_and_catch, nullptr), 0);
        assert_true(std::current_exception() == before);
    }
    assert_true(destroyed == 5);
}

/* The compiler would like to keep these in registers that a call preserves. */
int compute(rdmx_fiber *fiber, void *)
{
    uint32_t index = rdmx_fiber_index(fiber);
    double halves = index, quarters = index;
    uint64_t ones = index;

    for (int i = 0; i < 8; i++, halves += 0.5, quarters += 0.25, ones++)
        give_way();
    assert_true(halves == index + 4 && quarters == index + 2 && ones == index + 8);
    return 0;
}

void locals_outlast_a_switch(void **)
{
    open_worker();
    assert_int_equal(rdmx_fibers_run(worker, 3, compute, nullptr), 0);
}

uintptr_t stack_top;

void note_fault(int, siginfo_t *info, void *)
{
    uintptr_t depth = stack_top - reinterpret_cast<uintptr_t>(info->si_addr);
    bool is_at_end =
        info->si_code == SEGV_ACCERR && depth > stack_bytes - 8192 && depth < stack_bytes + 8192;

    /* At _exit(), a sanitizer would call the threads of the job that is still running leaks. */
    syscall(SYS_exit_group, is_at_end ? 0 : 1);
}

/* NOLINTNEXTLINE(misc-no-recursion): until the stack overflows */
__attribute__((noinline)) int descend(const volatile char *above, unsigned left)
{
    volatile char frame[512];

    frame[0] = *above;
    return left ? descend(frame, left - 1) + frame[0] : 0;
}

int overflow(rdmx_fiber *fiber, void *)
{
    stack_top = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
    return rdmx_fiber_index(fiber) == 1 ? descend("", 1000) : 0;
}

void overflow_a_fiber()
{
    static char other_stack[1 << 16];
    stack_t other = {other_stack, 0, sizeof(other_stack)};
    struct sigaction action = {};

    open_worker();
    action.sa_sigaction = note_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaltstack(&other, nullptr);
    sigaction(SIGSEGV, &action, nullptr);
    assert_int_equal(rdmx_fibers_run(worker, 3, overflow, nullptr), 0);
    _exit(1);
}

void an_overflow_faults_at_the_end_of_the_stack(void **)
{
    int status = -1;

    fflush(nullptr);

    pid_t pid = fork();

    if (pid == 0)
        overflow_a_fiber();
    new_plan(1, 1); /* the child has used this name */
    waitpid(pid, &status, 0);
    assert_int_equal(status, 0);
}

} // namespace

int main(int argc, char **argv)
{
    const CMUnitTest tests[] = {
        TEST(an_overflow_faults_at_the_end_of_the_stack),
        TEST(each_fiber_has_its_own_exceptions),
        TEST(locals_outlast_a_switch),
    };

    return run_job_tests(tests, argc, argv);
}
