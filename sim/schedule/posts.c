/* What a thread has posted in its turn goes to the NIC, each request with its time and origin. */
#include "explain/explain.h"
#include "nic.h"
#include "schedule/threads.h"
#include "timing/timing.h"

#define STRICT_DOORBELL_NS 200 /* at most */

static struct qp *qp_of(const struct process *process, const struct sim_note *note)
{
    struct qp *qp = table_get(&process->sim->qps, note->qp_number);

    return qp && owner_of(&qp->object) == process && qp->page && !qp->object.context->closed ? qp
                                                                                             : NULL;
}

/* The QP's fresh requests before the block @end came with one doorbell. Returns whether any did. */
static bool stamp(struct thread *thread, struct qp *qp, uint16_t end, const struct stack *stack)
{
    struct sim *sim = sim_of(qp);
    struct request *first = qp->sq.fresh, *request;
    unsigned count = 0;

    for (request = first; request && (uint16_t)(end - request->position - 1) < MAX_RING;
         request = TAILQ_NEXT(request, link))
        count++;
    if (!count)
        return false;
    qp->sq.fresh = request;
    if (sim->model)
        thread->busy_ns = timing_post(qp, first, count, &thread->cpu, thread->tid, thread->busy_ns);
    else
        thread->busy_ns += 1 + draw(&thread->random) % STRICT_DOORBELL_NS;
    for (request = first; count--; request = TAILQ_NEXT(request, link)) {
        const struct stack *queued_at = sites_take(qp);

        request->due_ns = thread->busy_ns;
        request->origin = (struct origin){queued_at ? queued_at : stack, thread->tid};
    }
    return true;
}

static void fetch_announced(const struct process *process, const struct sim_note *notes,
                            size_t count)
{
    struct qp *qp;

    for (size_t i = 0; i < count; i++)
        if (!notes[i].queued && (qp = qp_of(process, &notes[i])))
            doorbell_announce(qp, notes[i].record);
    for (size_t i = 0; i < count; i++)
        if (!notes[i].queued && (qp = qp_of(process, &notes[i])))
            doorbell_serve_announced(qp);
}

void posts_collect(struct thread *thread, struct process *process, bool search)
{
    struct sim *sim = process->sim;
    const struct sim_note *notes = sim->scheduler->time->notes;
    size_t count = MIN(thread->slice.notes, SIM_NOTES);
    uint64_t billed_ns = 0;
    struct qp *qp;

    journal_read(process);
    fetch_announced(process, notes, count);
    if (search) {
        doorbells_collect_from(process);
        engine_look_for_receives(sim);
        doorbells_audit(sim);
    }
    for (const struct sim_note *note = notes; note < notes + count; note++) {
        const struct stack *stack;

        if (!(qp = qp_of(process, note)))
            continue;
        stack = sim->liberties ? stack_intern(process, note->frames) : NULL;
        if (note->queued) {
            sites_add(qp, note->first, note->queued, stack);
            continue;
        }
        thread->busy_ns += note->cpu_ns - MIN(note->cpu_ns, billed_ns);
        billed_ns = MAX(billed_ns, note->cpu_ns);
        process->counters.doorbells += stamp(thread, qp, (uint16_t)be32toh(note->record), stack);
        qp->sq.announced = false;
    }
    thread->busy_ns += thread->slice.cpu_ns - MIN(thread->slice.cpu_ns, billed_ns);
    while ((qp = SLIST_FIRST(&sim->fresh_qps))) {
        SLIST_REMOVE_HEAD(&sim->fresh_qps, on_fresh);
        stamp(thread, qp, qp->sq.fetched, NULL);
        qp->sq.fresh = NULL;
    }
}
