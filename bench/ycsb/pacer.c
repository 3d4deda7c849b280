/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Preloaded into rdmx-ycsb while callgrind counts it on the simulator. It holds each wait back
 * until the completion is there, so that no spinning is counted. bench/ycsb/count leaves out
 * its own instructions.
 */
#include <valgrind/callgrind.h>

#include <rdmx/rdmx_cluster.h>

static _Thread_local struct rdmx_worker *pacer;
static _Thread_local struct rdmx_gaddr word;

/* The simulator serves its queues in turn, so once it has answered two later requests it has been
 * to the earlier one. */
static int await_device(struct rdmx_cluster *cluster)
{
    int rc = pacer ? 0 : rdmx_worker_open(cluster, NULL, &pacer);

    if (rc == 0 && !word.raw)
        rc = rdmx_worker_alloc(pacer, 0, RDMX_HOST, sizeof(uint64_t), 0, &word);
    for (int i = 0; i < 2 && rc == 0; i++)
        rc = rdmx_worker_read(pacer, rdmx_worker_scratch(pacer), word, sizeof(uint64_t), 0,
                              RDMX_WAIT);
    return rc;
}

/* Valgrind calls this in place of the library's function. */
#define WAIT_WRAPPER I_WRAP_SONAME_FNNAME_ZU(librdmxZa, rdmx_worker_wait)
int WAIT_WRAPPER(struct rdmx_worker *worker, int max, uint64_t timeout_us,
                 struct rdmx_completion *out);
int WAIT_WRAPPER(struct rdmx_worker *worker, int max, uint64_t timeout_us,
                 struct rdmx_completion *out)
{
    OrigFn wait;
    int rc;

    VALGRIND_GET_ORIG_FN(wait);
    CALLGRIND_TOGGLE_COLLECT;
    rc = await_device(rdmx_worker_cluster(worker));
    CALLGRIND_TOGGLE_COLLECT;
    if (rc == 0)
        CALL_FN_W_WWWW(rc, wait, worker, max, timeout_us, out);
    return rc;
}
