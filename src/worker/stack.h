/* Switching between stacks within one thread. On x86-64 and Arm64 that makes no system call. */
#ifndef RDMX_WORKER_STACK_H
#define RDMX_WORKER_STACK_H

#include <stdbool.h>
#include <stddef.h>

#if defined(__x86_64__) || defined(__aarch64__)
struct context {
    void *sp;
    void *fp;
    void *pc;
};
#else
#include <ucontext.h>
#define STACK_UCONTEXT
struct context {
    ucontext_t saved;
};
#endif

/* A zeroed one stands for the thread's own stack. */
struct stack {
    struct context context;
    void (*start)(struct stack *stack); /* never returns */
    char *mapping;

    /* For the sanitizers. */
    const void *bottom;
    size_t bytes;
    struct stack *previous;
    void *asan;
    void *tsan;
};

/* Map a stack of @bytes above a guard, on which the first switch calls @start. */
int rdmxi_stack_open(struct stack *stack, size_t bytes, void (*start)(struct stack *stack));
void rdmxi_stack_close(struct stack *stack);

/* Go on where @to left off, until something switches back to @from. Nothing will, if @for_good. */
void rdmxi_stack_switch(struct stack *from, struct stack *to, bool for_good);

#endif
