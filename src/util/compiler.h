/* What every layer asks of the compiler. */
#ifndef RDMX_UTIL_COMPILER_H
#define RDMX_UTIL_COMPILER_H

#include <stddef.h>
#include <stdint.h>

#define likely(x)   __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)

/* Without optimisation, or with a sanitizer's, nothing would fold and the copies only multiply. */
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define HOT_INLINE static inline __attribute__((always_inline))
#else
#define HOT_INLINE static inline
#endif

#define NOINLINE     __attribute__((noinline))
#define FLATTEN      __attribute__((flatten))
#define COLD         __attribute__((cold, noinline))
#define PRINTF(f, a) __attribute__((format(printf, f, a)))

/* A public call that link-time optimisation is to fold into its caller, with constant arguments. */
#ifdef RDMX_LTO
#define HOT_API inline __attribute__((always_inline))
#else
#define HOT_API
#endif

/* Have the compiler read memory afresh, instead of saving registers to keep what it has read. */
#define forget_loads() __asm__ volatile("" ::: "memory")

/* Have it forget how @variable came about, instead of keeping its earlier values in a loop. */
#define forget_origin(variable) __asm__("" : "+r"(variable))

/* ThreadSanitizer knows no fences, and GCC says so. */
#ifdef __SANITIZE_THREAD__
#define acquire_fence() forget_loads()
#else
#define acquire_fence() __atomic_thread_fence(__ATOMIC_ACQUIRE)
#endif

#define UNPACK(...) __VA_ARGS__

#define ARRAY_LEN(a)                    (sizeof(a) / sizeof((a)[0]))
#define container_of(ptr, type, member) ((type *)(void *)((char *)(ptr)-offsetof(type, member)))

#define CACHE_LINE 64

/* Tell the compiler what it cannot work out. */
#define assume(condition) ((condition) ? (void)0 : __builtin_unreachable())

/* Likewise, that a function's result @rc is at most @most, so that its caller can end with it. */
HOT_INLINE int at_most(int most, int rc)
{
    assume(rc <= most);
    return rc;
}

/* For a function that only ever fails, and for one that gives zero or an error. */
#define negative(rc)       at_most(-1, rc)
#define never_positive(rc) at_most(0, rc)

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint32_t min_u32(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static inline uint32_t max_u32(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

/* @align is a power of two. */
static inline uint64_t align_up(uint64_t n, uint64_t align)
{
    return (n + align - 1) & ~(align - 1);
}

static inline uint32_t pow2_at_least(uint32_t n)
{
    return n <= 1 ? 1 : UINT32_C(1) << (32 - __builtin_clz(n - 1));
}

/* Whether @len bytes at @offset lie within @total, in a form that cannot wrap. */
static inline int range_fits(uint64_t offset, uint64_t len, uint64_t total)
{
    return len <= total && offset <= total - len;
}

/* For ranges that are not empty. */
static inline int ranges_overlap(uint64_t a, uint64_t a_len, uint64_t b, uint64_t b_len)
{
    return a - b < b_len || b - a < a_len;
}

#endif
