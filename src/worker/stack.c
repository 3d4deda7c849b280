#include "worker/stack.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "util/random.h"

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
#define GUARD_BYTES   ((size_t)64 << 10)
#define STAGGER_LINES 64

static void arrive(struct stack *stack)
{
    (void)stack;
    WITH_ASAN(__sanitizer_finish_switch_fiber(stack->asan, &stack->previous->bottom,
                                              &stack->previous->bytes));
}

static void begin(struct stack *stack)
{
    /* A backtrace ends here. */
#if defined(__GCC_HAVE_DWARF2_CFI_ASM) && defined(__x86_64__)
    __asm__ volatile(".cfi_undefined rip");
#elif defined(__GCC_HAVE_DWARF2_CFI_ASM) && defined(__aarch64__)
    __asm__ volatile(".cfi_undefined x30");
#endif
    arrive(stack);
    stack->start(stack);
    abort(); /* and so that was no tail call, which would lose this frame */
}

#ifndef STACK_UCONTEXT

/*
 * Only the stack and frame pointers are saved here. All other registers are declared lost, so the
 * compiler saves those that are live. The switch is a jump, not a call and a return, which would
 * unbalance the processor's return predictor. A new stack finds @to as its first argument.
 */
static inline __attribute__((always_inline)) void jump(struct stack *from, struct stack *to)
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
                     : "+S"(from), "+D"(to)
                     :
                     : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
                       "r15", "memory", "cc");
#else
    register struct stack *x0 __asm__("x0") = to;
    register struct stack *x1 __asm__("x1") = from;

    __asm__ volatile("adr x16, 1f\n\t"
                     "mov x17, sp\n\t"
                     "stp x17, x29, [%1]\n\t"
                     "str x16, [%1, #16]\n\t"
                     "ldp x17, x29, [%0]\n\t"
                     "ldr x16, [%0, #16]\n\t"
                     "mov sp, x17\n\t"
                     "mov x30, xzr\n\t"
                     "br x16\n"
                     "1: hint #36" /* BTI j */
                     : "+r"(x0), "+r"(x1)
                     :
                     : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13",
                       "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24",
                       "x25", "x26", "x27", "x28", "x30", "d8", "d9", "d10", "d11", "d12", "d13",
                       "d14", "d15", "memory", "cc");
#endif
}

static void prepare(struct context *context, char *bottom, size_t bytes)
{
#ifdef __x86_64__
    bytes -= sizeof(void *); /* as after a call */
#endif
    *context = (struct context){bottom + bytes, NULL, (void *)begin};
}

#else

/* makecontext() cannot portably pass a pointer. */
static _Thread_local struct stack *entering;

static void jump(struct stack *from, struct stack *to)
{
    entering = to;
    swapcontext(&from->context.saved, &to->context.saved);
}

static void enter(void)
{
    begin(entering);
}

static void prepare(struct context *context, char *bottom, size_t bytes)
{
    getcontext(&context->saved);
    context->saved.uc_stack = (stack_t){.ss_sp = bottom, .ss_size = bytes};
    makecontext(&context->saved, enter, 0);
}

#endif

/* Never inlined or analysed, so that callers assume the loss of every caller-saved register. */
#ifdef __clang__
__attribute__((noinline))
#else
__attribute__((noipa))
#endif
void rdmxi_stack_switch(struct stack *from, struct stack *to, bool for_good)
{
    (void)for_good;
    WITH_TSAN(from->tsan = __tsan_get_current_fiber());
    WITH_TSAN(__tsan_switch_to_fiber(to->tsan, 0));
    WITH_ASAN(to->previous = from);
    WITH_ASAN(__sanitizer_start_switch_fiber(for_good ? NULL : &from->asan, to->bottom, to->bytes));
    jump(from, to);
    arrive(from);
}

int rdmxi_stack_open(struct stack *stack, size_t bytes, void (*start)(struct stack *stack))
{
    char *mapping = mmap(NULL, GUARD_BYTES + bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);

    if (mapping == MAP_FAILED || mprotect(mapping, GUARD_BYTES, PROT_NONE) < 0) {
        rdmxi_set_error("cannot map a fiber's stack: %s; run fewer, or raise vm.max_map_count",
                        strerror(errno));
        if (mapping != MAP_FAILED)
            munmap(mapping, GUARD_BYTES + bytes);
        return -ENOMEM;
    }
    *stack = (struct stack){
        .start = start, .mapping = mapping, .bottom = mapping + GUARD_BYTES, .bytes = bytes};
    WITH_TSAN(stack->tsan = __tsan_create_fiber(0));
    /* Stacks that all began at one offset in a page would fight over the same cache sets. */
    prepare(&stack->context, mapping + GUARD_BYTES,
            bytes - scramble((uintptr_t)mapping) % STAGGER_LINES * CACHE_LINE);
    return 0;
}

void rdmxi_stack_close(struct stack *stack)
{
    if (!stack->mapping)
        return;
    WITH_TSAN(__tsan_destroy_fiber(stack->tsan));
    WITH_ASAN(__asan_unpoison_memory_region(stack->bottom, stack->bytes));
    munmap(stack->mapping, GUARD_BYTES + stack->bytes);
}
