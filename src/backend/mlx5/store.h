/*
 * Accesses for the device: big-endian fields, and copies of 32 bytes. On x86-64 MOVBE and AVX halve
 * their cost. They are spelled in assembly so that the library, and a program that inlines it, need
 * no compiler flags. Only the sinks get them, by defining MLX5_IN_SINKS; what is out of line runs
 * on any CPU, and takes every request where the CPU does not suit the sinks.
 */
#ifndef RDMX_MLX5_STORE_H
#define RDMX_MLX5_STORE_H

#include <endian.h>
#include <string.h>

#include "util/compiler.h"

#ifdef __x86_64__
#define MLX5_CPU_SUITS_SINKS() __builtin_cpu_supports("avx2") /* none has it without MOVBE */
#else
#define MLX5_CPU_SUITS_SINKS() 1
#endif

/* A sanitizer cannot see into assembly. */
#if defined(__x86_64__) && defined(MLX5_IN_SINKS) && !defined(__SANITIZE_ADDRESS__)

#define STORE_BE(bits, at, value)                                                                  \
    __asm__ volatile("movbe %1, %0"                                                                \
                     : "=m"(*(char(*)[(bits) / 8])(at))                                            \
                     : "r"((uint##bits##_t)(value)))

/* Fields that are constant are better swapped by the compiler. */
#define store_be(bits, at, value)                                                                  \
    do {                                                                                           \
        if (__builtin_constant_p(value))                                                           \
            memcpy(at, &(uint##bits##_t){htobe##bits(value)}, (bits) / 8);                         \
        else                                                                                       \
            STORE_BE(bits, at, value);                                                             \
    } while (0)

HOT_INLINE uint32_t load_be32(const void *at)
{
    uint32_t value;

    __asm__("movbe %1, %0" : "=r"(value) : "m"(*(const char(*)[4])at));
    return value;
}

HOT_INLINE void copy_32(void *dst, const void *src)
{
    __asm__ volatile("vmovdqu %1, %%ymm15\n\tvmovdqu %%ymm15, %0"
                     : "=m"(*(char(*)[32])dst)
                     : "m"(*(const char(*)[32])src)
                     : "xmm15");
}

/* After the last copy_32(), or the caller's SSE code would pay for the registers' upper halves. */
HOT_INLINE void copies_done(void)
{
    __asm__ volatile("vzeroupper" ::
                         : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                           "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
}

#else

#define store_be(bits, at, value) memcpy(at, &(uint##bits##_t){htobe##bits(value)}, (bits) / 8)

HOT_INLINE uint32_t load_be32(const void *at)
{
    uint32_t value;

    memcpy(&value, at, sizeof(value));
    return be32toh(value);
}

HOT_INLINE void copy_32(void *dst, const void *src)
{
    memcpy(dst, src, 32);
    __asm__ volatile("" ::: "memory"); /* in this order, and never merged into a call */
}

HOT_INLINE void copies_done(void)
{
}

#endif

/* A block of a WQE, to a BlueFlame register. An Arm CPU may not combine two stores. */
HOT_INLINE void copy_block(char *reg, const char *block)
{
#ifdef __aarch64__
    __asm__ volatile("ld1 {v28.2d-v31.2d}, %1\n\tst1 {v28.2d-v31.2d}, %0"
                     : "=Q"(*(char(*)[64])reg)
                     : "Q"(*(const char(*)[64])block)
                     : "v28", "v29", "v30", "v31");
#else
    copy_32(reg, block);
    copy_32(reg + 32, block + 32);
#endif
}

#endif
