/* SPDX-License-Identifier: Apache-2.0 */
#include "fiber.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common.h"
#include "random.h"

#ifndef __has_feature
#define __has_feature(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define WITH_ASAN(call) (call)
#else
#define WITH_ASAN(call) ((void)0)
#endif
#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#define WITH_TSAN(call) (call)
#else
#define WITH_TSAN(call) ((void)0)
#endif

/* A whole number of pages of any size in use, and hard for a large frame to step over. */
enum {
    GUARD_BYTES = 64 * 1024
};

#if (defined(__x86_64__) || defined(__aarch64__)) && !defined(FIBER_UCONTEXT)

struct context {
    void *sp;
    void *fp;
    void *pc;
};

/*
 * Only the stack and frame pointers are saved here. All other registers are declared lost, so the
 * compiler saves those that are live. The switch is a jump, not a call and a return, which would
 * unbalance the processor's return predictor. A new fiber finds @arg as its first argument.
 */
static inline __attribute__((always_inline)) void jump(struct context *from, struct context *to,
                                                       struct fiber *arg)
{
#ifdef __x86_64__
    __asm__ volatile("leaq 1f(%%rip), %%rax\n\t"
                     "movq %%rsp, 0(%0)\n\t"
                     "movq %%rbp, 8(%0)\n\t"
                     "movq %%rax, 16(%0)\n\t"
                     "movq 0(%1), %%rsp\n\t"
                     "movq 8(%1), %%rbp\n\t"
                     "jmpq *16(%1)\n"
                     "1:"
                     : "+S"(from), "+d"(to), "+D"(arg)
                     :
                     : "rax", "rbx", "rcx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
                       "memory", "cc");
#else
    register struct fiber *x0 __asm__("x0") = arg;
    register struct context *x1 __asm__("x1") = from;
    register struct context *x2 __asm__("x2") = to;

    __asm__ volatile("adr x16, 1f\n\t"
                     "mov x17, sp\n\t"
                     "stp x17, x29, [%1]\n\t"
                     "str x16, [%1, #16]\n\t"
                     "ldp x17, x29, [%2]\n\t"
                     "ldr x16, [%2, #16]\n\t"
                     "mov sp, x17\n\t"
                     "mov x30, xzr\n\t"
                     "br x16\n"
                     "1: hint #36" /* BTI j */
                     : "+r"(x0), "+r"(x1), "+r"(x2)
                     :
                     : "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
                       "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25",
                       "x26", "x27", "x28", "x30", "d8", "d9", "d10", "d11", "d12", "d13", "d14",
                       "d15", "memory", "cc");
#endif
}

static void prepare(struct context *context, char *stack, size_t len, void (*start)(struct fiber *))
{
#ifdef __x86_64__
    len -= sizeof(void *); /* as after a call; the null return address ends a backtrace */
#endif
    *context = (struct context){stack + len, NULL, (void *)start};
}

#else

#include <ucontext.h>

struct context {
    ucontext_t saved;
};

/* makecontext() cannot portably pass a pointer. */
static _Thread_local struct fiber *entering;
static _Thread_local void (*entry)(struct fiber *);

static void jump(struct context *from, struct context *to, struct fiber *arg)
{
    entering = arg;
    swapcontext(&from->saved, &to->saved);
}

static void enter(void)
{
    entry(entering);
}

static void prepare(struct context *context, char *stack, size_t len, void (*start)(struct fiber *))
{
    entry = start;
    getcontext(&context->saved);
    context->saved.uc_stack = (stack_t){.ss_sp = stack, .ss_size = len};
    makecontext(&context->saved, enter, 0);
}

#endif

/* One end of a switch, with what the sanitizers must be told of it. */
struct side {
    struct context context;
    const void *stack;
    size_t stack_bytes;
    void *asan;
    void *tsan;
};

struct fiber {
    struct side own;
    struct side caller;
    void (*body)(void *arg);
    void *arg;
    char *mapping;
    bool finished;
};

/* Never inlined or analysed, so that callers assume the loss of every caller-saved register. */
#ifdef __clang__
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE __attribute__((noipa))
#endif

static OPAQUE void switch_side(struct fiber *fiber, struct side *from, struct side *to)
{
    WITH_TSAN(from->tsan = __tsan_get_current_fiber());
    WITH_TSAN(__tsan_switch_to_fiber(to->tsan, 0));
    WITH_ASAN(__sanitizer_start_switch_fiber(fiber->finished ? NULL : &from->asan, to->stack,
                                             to->stack_bytes));
    jump(&from->context, &to->context, fiber);
    WITH_ASAN(__sanitizer_finish_switch_fiber(from->asan, &to->stack, &to->stack_bytes));
}

static void start(struct fiber *fiber)
{
    WITH_ASAN(
        __sanitizer_finish_switch_fiber(NULL, &fiber->caller.stack, &fiber->caller.stack_bytes));
    fiber->body(fiber->arg);
    fiber->finished = true;
    fiber_suspend(fiber);
    abort(); /* a finished fiber is never resumed */
}

struct fiber *fiber_create(void (*body)(void *arg), void *arg)
{
    struct fiber *fiber = allocate(1, sizeof(*fiber));
    size_t stagger;
    char *stack;

    if (!fiber)
        return NULL;
    fiber->mapping = mmap(NULL, GUARD_BYTES + FIBER_STACK_BYTES, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (fiber->mapping == MAP_FAILED || mprotect(fiber->mapping, GUARD_BYTES, PROT_NONE) < 0) {
        fail(-ENOMEM, "cannot map a fiber's stack: %s; lower --depth or -threads", strerror(errno));
        fiber_destroy(fiber);
        return NULL;
    }
    stack = fiber->mapping + GUARD_BYTES;
    fiber->body = body;
    fiber->arg = arg;
    fiber->own.stack = stack;
    fiber->own.stack_bytes = FIBER_STACK_BYTES;
    WITH_TSAN(fiber->own.tsan = __tsan_create_fiber(0));
    /* Stacks that all began at one offset in a page would fight over the same cache sets. */
    stagger = mix((uintptr_t)stack) % 64 * CACHE_LINE;
    prepare(&fiber->own.context, stack, FIBER_STACK_BYTES - stagger, start);
    return fiber;
}

void fiber_destroy(struct fiber *fiber)
{
    if (!fiber)
        return;
    if (fiber->own.stack) {
        WITH_TSAN(__tsan_destroy_fiber(fiber->own.tsan));
        WITH_ASAN(__asan_unpoison_memory_region(fiber->own.stack, FIBER_STACK_BYTES));
    }
    if (fiber->mapping != MAP_FAILED)
        munmap(fiber->mapping, GUARD_BYTES + FIBER_STACK_BYTES);
    free(fiber);
}

bool fiber_resume(struct fiber *fiber)
{
    switch_side(fiber, &fiber->caller, &fiber->own);
    return !fiber->finished;
}

void fiber_suspend(struct fiber *fiber)
{
    switch_side(fiber, &fiber->own, &fiber->caller);
}
