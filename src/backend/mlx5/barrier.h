/* Ordering our accesses against the device's: in host memory, and in its write-combining pages. */
#ifndef RDMX_MLX5_BARRIER_H
#define RDMX_MLX5_BARRIER_H

#include "util/compiler.h"

#if defined(__x86_64__)

/* Stores to ordinary memory keep their order, and so do loads; DMA is coherent with both. */
#define to_device_barrier()   __asm__ volatile("" ::: "memory")
#define from_device_barrier() __asm__ volatile("" ::: "memory")
#define mmio_barrier()        __asm__ volatile("sfence" ::: "memory")

#elif defined(__aarch64__)

/* The device is in the outer shareable domain. A load barrier also holds back later stores. */
#define to_device_barrier()   __asm__ volatile("dmb oshst" ::: "memory")
#define from_device_barrier() __asm__ volatile("dmb oshld" ::: "memory")
#define mmio_barrier()        __asm__ volatile("dsb st" ::: "memory")

#else
#error "the mlx5 back end needs barriers for this CPU"
#endif

#endif
