/* A CQ has no queue of its own. Requests report as they run, and it polls its QPs' inboxes. */
#include <stdlib.h>

#include "backend/shm/shm.h"

int rdmxi_shm_cq_open(struct rdmx_cq *base)
{
    if (!(base->flags & RDMX_CQ_WAKEUP))
        return 0;

    int fd = rdmxi_shm_bell_open(&shm_cq(base)->bell);

    if (fd < 0)
        return fd;
    base->fd = fd;
    return 0;
}

void rdmxi_shm_cq_close(struct rdmx_cq *base)
{
    if (shm_cq(base)->bell)
        rdmxi_fd_close(base->fd);
    free(shm_cq(base)->watches);
}

static COLD int resume_stalled(struct rdmx_cq *cq, int max)
{
    int taken = 0;

    for (uint32_t i = 0; i < cq->qp_count && taken < max; i++) {
        struct shm_qp *qp = shm_qp(cq->qps[i]);

        if (qp->stalled)
            taken += rdmxi_shm_resume(qp);
    }
    return taken;
}

int rdmxi_shm_cq_reap(struct rdmx_cq *base, int max)
{
    struct shm_cq *cq = shm_cq(base);
    int taken = unlikely(cq->stalled) ? resume_stalled(base, max) : 0;

    for (uint32_t left = cq->watch_count; left > 0 && taken < max; left--) {
        if (++cq->turn >= cq->watch_count)
            cq->turn = 0;
        taken += rdmxi_shm_inbox_reap(cq->watches[cq->turn]->inbox, max - taken);
    }
    return taken;
}

int rdmxi_shm_cq_arm(struct rdmx_cq *base)
{
    struct shm_cq *cq = shm_cq(base);

    rdmxi_shm_bell_clear(base->fd);
    cq->armed = true;
    for (uint32_t i = 0; i < base->qp_count; i++) {
        struct shm_qp *qp = shm_qp(base->qps[i]);

        if (recv_cq_of(qp) == cq && !atomic_load(&qp->record->armed))
            atomic_store(&qp->record->armed, 1);
    }
    for (uint32_t i = 0; i < cq->watch_count; i++)
        rdmxi_shm_inbox_look_ahead(cq->watches[i]->inbox);
    return cq->stalled > 0;
}

static struct watch *watch_new(struct shm_cq *cq, struct inbox *inbox)
{
    struct watch **grown = reallocarray(cq->watches, cq->watch_count + 1, sizeof(struct watch *));

    if (!grown)
        return NULL;
    cq->watches = grown;

    struct watch *watch = malloc(sizeof(*watch));

    if (!watch)
        return NULL;
    *watch = (struct watch){.inbox = inbox, .cq = cq};
    LIST_INSERT_HEAD(&inbox->watches, watch, of_inbox);
    cq->watches[cq->watch_count++] = watch;
    return watch;
}

int rdmxi_shm_watch(struct shm_qp *qp, struct inbox *inbox)
{
    struct shm_cq *cq = recv_cq_of(qp);
    struct watch *watch = LIST_FIRST(&inbox->watches);
    uint64_t place;

    while (watch && watch->cq != cq)
        watch = LIST_NEXT(watch, of_inbox);
    if (!watch && !(watch = watch_new(cq, inbox)))
        return fail_memory();
    watch->refs++;
    qp->watch = watch;
    memcpy(&place, &inbox->view.place, sizeof(place));
    atomic_store(&qp->record->inbox, place);
    return 0;
}

void rdmxi_shm_unwatch(struct shm_qp *qp)
{
    struct watch *watch = qp->watch;

    qp->watch = NULL;
    if (!watch || --watch->refs > 0)
        return;

    struct shm_cq *cq = watch->cq;
    struct watch **place = cq->watches;

    LIST_REMOVE(watch, of_inbox);
    while (*place != watch)
        place++;
    *place = cq->watches[--cq->watch_count];
    free(watch);
}
