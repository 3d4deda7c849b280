/* For the preloads, whose functions hide those of other libraries. */
#ifndef SIM_NEXT_H
#define SIM_NEXT_H

#include <dlfcn.h>

/* The definition that ours hides, looked up on first use. */
#define NEXT(name)                                                                                 \
    ({                                                                                             \
        static void *cached;                                                                       \
        (__typeof__(&(name)))find_next(&cached, #name);                                            \
    })

static inline void *find_next(void **cached, const char *name)
{
    void *function = __atomic_load_n(cached, __ATOMIC_RELAXED);

    if (!function) {
        function = dlsym(RTLD_NEXT, name);
        __atomic_store_n(cached, function, __ATOMIC_RELAXED);
    }
    return function;
}

#endif
