/* The library's own threads. */
#ifndef RDMX_UTIL_THREAD_H
#define RDMX_UTIL_THREAD_H

#include <pthread.h>

/* Start a thread called @name, on which none of the program's signal handlers will run. */
int rdmxi_thread_start(const char *name, void *(*run)(void *), void *arg, pthread_t *out);

#endif
