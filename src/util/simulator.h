/*
 * What `rdmx sim` wants to hear while it runs a job in virtual time. It learns the same of other
 * programs from libibverbs' calls, which the mlx5 back end does not make.
 */
#ifndef RDMX_UTIL_SIMULATOR_H
#define RDMX_UTIL_SIMULATOR_H

#include <dlfcn.h>
#include <stdint.h>

struct sim_hooks {
    /* The caller has queued @count requests from number @first on, in place of any queued there. */
    void (*queued)(uint32_t qp_number, uint64_t first, uint64_t count);
    void (*rung)(uint32_t qp_number);
    void (*polled)(uint32_t cq_handle, int found);
};

/* NULL anywhere else. */
static inline const struct sim_hooks *find_sim_hooks(void)
{
    const struct sim_hooks *hooks = dlsym(RTLD_DEFAULT, "rdmx_sim_hooks_1");

    dlerror();
    return hooks;
}

#endif
