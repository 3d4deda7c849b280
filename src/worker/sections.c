/* Read sections, as a worker marks them for the control thread's grace periods. */
#include "worker/fiber.h"

int rdmx_worker_enter(struct rdmx_worker *worker)
{
    if (unlikely(!worker))
        return fail_null();

    /* Pairs with the increment in answer_survey(): we see all that was unlinked before it. */
    uint64_t epoch = atomic_load_explicit(&worker->cluster->epoch, memory_order_acquire);
    struct generation *young = &worker->generations[worker->young];
    struct generation *old = &worker->generations[!worker->young];

    if (unlikely(worker->fiber))
        worker->fiber->sections++;
    if (young->open && young->epoch != epoch && !old->open) {
        worker->young = !worker->young;
        *old = (struct generation){epoch, 1};
    } else if (young->open++ == 0) {
        young->epoch = epoch;
        if (!old->open) {
            /* Pairs with sections_have_ended(): the mark shows before the section's first read. */
            atomic_store_explicit(&worker->mark.epoch, epoch, memory_order_relaxed);
            __sync_synchronize();
        }
    }
    return (int)worker->young;
}

int rdmx_worker_leave(struct rdmx_worker *worker, int ticket)
{
    if (unlikely(!worker || (unsigned)ticket > 1 || !worker->generations[ticket].open))
        return fail(EINVAL, "no read section of this worker has the ticket %d", ticket);

    const struct generation *other = &worker->generations[!ticket];

    if (unlikely(worker->fiber))
        worker->fiber->sections--;
    /* Pairs with the load in sections_have_ended(), which must not pass the section's reads. */
    if (--worker->generations[ticket].open == 0)
        atomic_store_explicit(&worker->mark.epoch, other->open ? other->epoch : 0,
                              memory_order_release);
    return 0;
}
