/*
 * usage: test-cm [iwarp | as-iwarp | worker]
 * With the second, the simulator's device passes for an iWARP one. That takes the library's ways
 * for iWARP, though on InfiniBand's connections and completions.
 */
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include "suite.h"

_Atomic enum connects connects;

static __typeof__(rdma_connect) *real_connect;

static int stub_connect(struct rdma_cm_id *id, struct rdma_conn_param *offer)
{
    if (connects == CONNECTS_WORK)
        return real_connect(id, offer);
    for (uint64_t since = clock_us();
         connects == CONNECTS_HANG && clock_us() - since < PATIENCE_US;)
        usleep(QUIET_US);
    connects = CONNECTS_WORK;
    errno = ETIMEDOUT;
    return -1;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
__attribute__((visibility("default"))) void *dlvsym(void *library, const char *name,
                                                    const char *version)
{
    void *(*next)(void *, const char *, const char *);
    void *found = dlsym(RTLD_NEXT, "dlvsym");

    memcpy(&next, &found, sizeof(found));
    found = next(library, name, version);
    if (found && strcmp(name, "rdma_connect") == 0) {
        memcpy(&real_connect, &found, sizeof(found));
        memcpy(&found, &(__typeof__(real_connect)){stub_connect}, sizeof(found));
    }
    return found;
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "as-iwarp") == 0) {
        /* Every later list has the same devices, for as long as this one is kept. */
        static struct ibv_device **devices;

        devices = ibv_get_device_list(NULL);
        if (!devices || !*devices)
            return 1;
        (*devices)->transport_type = IBV_TRANSPORT_IWARP;
    }
    if (argc > 1 && strcmp(argv[1], "worker") == 0)
        return run_worker_tests(argv);
    return run_connect_tests() + (argc > 1 ? run_iwarp_tests() : 0) != 0;
}
