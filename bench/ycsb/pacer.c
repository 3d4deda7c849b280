/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Preloaded into rdmx-ycsb while callgrind counts it on the simulator. It holds each wait back
 * until the completion is there, so that no spinning is counted. bench/ycsb/count leaves out
 * its own instructions.
 */
#include <stdbool.h>
#include <valgrind/callgrind.h>

#include <rdmx/rdmx_cluster.h>

static _Thread_local struct rdmx_cluster *cluster;
static _Thread_local struct rdmx_worker *pacer;
static _Thread_local struct rdmx_gaddr word;
static _Thread_local bool pacing;

/* The simulator serves its queues in turn, so once it has answered two later requests it has been
 * to the earlier one. */
static void await_device(void)
{
    int rc;

    if (pacing || !cluster)
        return;
    pacing = true;
    CALLGRIND_TOGGLE_COLLECT;
    rc = pacer ? 0 : rdmx_worker_open(cluster, NULL, &pacer);
    if (rc == 0 && !word.raw)
        rc = rdmx_worker_alloc(pacer, RDMX_ANY_NODE, RDMX_HOST, sizeof(uint64_t), 0, &word);
    for (int i = 0; i < 2 && rc == 0; i++)
        rc = rdmx_worker_read(pacer, rdmx_worker_scratch(pacer), word, sizeof(uint64_t), 0,
                              RDMX_WAIT);
    CALLGRIND_TOGGLE_COLLECT;
    pacing = false;
}

/* Valgrind calls such a function in place of the library's @name, of up to four arguments. */
#define WRAP(name, first)                                                                          \
    long I_WRAP_SONAME_FNNAME_ZU(librdmxZa, name)(void *a, void *b, void *c, void *d);             \
    long I_WRAP_SONAME_FNNAME_ZU(librdmxZa, name)(void *a, void *b, void *c, void *d)              \
    {                                                                                              \
        OrigFn original;                                                                           \
        long result;                                                                               \
                                                                                                   \
        VALGRIND_GET_ORIG_FN(original);                                                            \
        first;                                                                                     \
        CALL_FN_W_WWWW(result, original, a, b, c, d);                                              \
        return result;                                                                             \
    }

/* A client's thread reads its counters as a phase begins, and no other thread does. */
WRAP(rdmx_worker_counters, cluster = rdmx_worker_cluster(a))
WRAP(rdmx_worker_wait, await_device())

/* A blocking call polls once before it gets here, and that is counted. */
WRAP(rdmxi_waiter_pause, await_device())
