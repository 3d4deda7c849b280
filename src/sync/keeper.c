#include "sync/keeper.h"

#include <stdlib.h>

#include "control/recovery.h"
#include "sync/ledger.h"
#include "util/log.h"
#include "util/thread.h"
#include "worker/mending.h"

#define PAUSE_US         500 /* between two rounds of the chores */
#define FAILED_PAUSE_US  20000
#define CALM_NS_PER_NODE UINT64_C(100000000)
#define MAX_BLIND_SHARE  256

/* Under the mutex, as are set_queued() and run_first(). */
static void sleep_until(struct keeper *keeper, uint64_t deadline_us)
{
    pthread_cond_timedwait(&keeper->changed, &keeper->mutex, &timespec_of_us(deadline_us));
}

static void set_queued(struct keeper *keeper, struct chore *chore, bool queued)
{
    if (chore->queued == queued)
        return;
    chore->queued = queued;
    if (queued)
        TAILQ_INSERT_TAIL(&keeper->chores, chore, link);
    else
        TAILQ_REMOVE(&keeper->chores, chore, link);
    keeper->chore_count += queued ? 1 : -1;
}

/*
 * Whether the lock's node is gone, or this process is, so that the lock is not ours to mend. Or our
 * device is gone: then it will not even open a worker.
 */
static bool is_final(int rc, const struct rdmx_worker *worker)
{
    return rc == -EHOSTDOWN || rc == -EKEYREVOKED || rc == -ERANGE || (rc == -EIO && !worker);
}

static int run_first(struct keeper *keeper, struct rdmx_worker **worker)
{
    struct rdmx_worker_opts opts = {.size = sizeof(opts), .scratch_bytes = 8, .depth = 4};
    struct chore *chore = TAILQ_FIRST(&keeper->chores);

    set_queued(keeper, chore, false);
    keeper->current = chore;
    pthread_mutex_unlock(&keeper->mutex);

    int rc = *worker ? 0 : rdmxi_worker_open_background(keeper->cluster, &opts, worker);

    if (rc == 0)
        rc = chore->run(chore, *worker);
    if (rc < 0)
        rdmxi_log(RDMX_LOG_INFO, "cannot put a lock right: %s", rdmx_last_error());

    bool final = is_final(rc, *worker);

    if (final && chore->cancel)
        chore->cancel(chore);
    if (rc == -EIO) {
        rdmx_worker_close(*worker);
        *worker = NULL;
    }

    pthread_mutex_lock(&keeper->mutex);
    keeper->current = NULL;
    if (rc != 0 && !final)
        set_queued(keeper, chore, true);
    pthread_cond_broadcast(&keeper->changed);
    return rc;
}

static void *keep(void *arg)
{
    struct keeper *keeper = arg;
    struct rdmx_worker *worker = NULL;

    pthread_mutex_lock(&keeper->mutex);
    while (!keeper->closing) {
        uint64_t pause_us = PAUSE_US;

        for (uint32_t n = keeper->chore_count; n && keeper->chore_count && !keeper->closing; n--)
            if (run_first(keeper, &worker) < 0)
                pause_us = FAILED_PAUSE_US;
        if (!keeper->closing)
            sleep_until(keeper, rdmxi_deadline_us(keeper->chore_count ? pause_us : UINT32_MAX));
    }
    pthread_mutex_unlock(&keeper->mutex);
    rdmx_worker_close(worker);
    return NULL;
}

static bool start(struct keeper *keeper)
{
    if (rdmxi_thread_start("rdmx-locks", keep, keeper, &keeper->thread) == 0)
        return true;
    rdmxi_log(RDMX_LOG_ERROR, "%s", rdmx_last_error());
    return false;
}

void rdmxi_keeper_add(struct keeper *keeper, struct chore *chore)
{
    pthread_mutex_lock(&keeper->mutex);

    bool started = keeper->started = keeper->started || start(keeper);

    if (started || !chore->cancel)
        set_queued(keeper, chore, true);
    pthread_cond_broadcast(&keeper->changed);
    pthread_mutex_unlock(&keeper->mutex);
    if (!started && chore->cancel)
        chore->cancel(chore);
}

void rdmxi_keeper_await(struct keeper *keeper, struct chore *chore)
{
    uint64_t deadline_us = rdmxi_deadline_us(keeper->job_timeout_us);

    pthread_mutex_lock(&keeper->mutex);
    while (keeper->current == chore || (chore->queued && rdmxi_now_us() < deadline_us))
        sleep_until(keeper, rdmxi_deadline_us(FAILED_PAUSE_US));
    set_queued(keeper, chore, false);
    pthread_mutex_unlock(&keeper->mutex);
}

static void keeper_close(void *arg)
{
    struct keeper *keeper = arg;

    pthread_mutex_lock(&keeper->mutex);
    keeper->closing = true;
    pthread_cond_broadcast(&keeper->changed);
    pthread_mutex_unlock(&keeper->mutex);
    if (keeper->started)
        pthread_join(keeper->thread, NULL);
    rdmxi_ledger_close(keeper);
    pthread_cond_destroy(&keeper->changed);
    pthread_mutex_destroy(&keeper->mutex);
    free(keeper);
}

static uint32_t blind_share(const struct rdmx_cluster_info *info)
{
    if ((uint32_t)info->compute_rank >= info->compute_nodes)
        return 1;
    return max_u32(min_u32(BLIND_ARRIVALS / info->compute_nodes, MAX_BLIND_SHARE), 1);
}

int rdmxi_keeper_of(struct rdmx_cluster *cluster, struct keeper **out)
{
    struct rdmx_cluster_info info = {.size = sizeof(info)};
    struct rdmx_ctx_info device = {.size = sizeof(device)};
    int rc = rdmx_cluster_query(cluster, &info);

    if (rc < 0)
        return rc;

    struct keeper *offer = calloc(1, sizeof(*offer));

    if (!offer)
        return fail_memory();
    rdmx_ctx_query(info.ctx, &device);
    offer->cluster = cluster;
    offer->fork_depth = rdmxi_fork_depth();
    offer->job_timeout_us = info.timeout_us;
    offer->blind_arrivals = blind_share(&info);
    offer->can_fence_silent = device.link != RDMX_LINK_LAYER_SHM;
    offer->lines_tear = device.untorn_bytes < 64;
    offer->calm_ns = CALM_NS_PER_NODE * info.compute_nodes;
    TAILQ_INIT(&offer->chores);
    pthread_mutex_init(&offer->mutex, NULL);
    rdmxi_cond_init(&offer->changed);

    *out = rdmxi_respond(cluster, TOPIC_TICKETS,
                         (struct respondent){rdmxi_ledger_answer, keeper_close, offer});
    if (*out != offer)
        keeper_close(offer);
    return 0;
}
