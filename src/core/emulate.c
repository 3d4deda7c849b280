/*
 * Masked atomics on a device that has only plain ones: guess the word, swap in what the operation
 * would make of the guess, and if the guess was wrong go on with what the CAS found there.
 * A CAS that loses has changed nothing, so the operation takes effect at most once.
 */
#include "core/completion.h"
#include "core/queue.h"
#include "util/masked.h"
#include "util/wait.h"

static bool same_word(struct rdmx_remote a, struct rdmx_remote b)
{
    return a.addr == b.addr && a.key == b.key && a.peer == b.peer;
}

static uint64_t first_guess(const struct rdmx_qp *qp, const struct request *masked)
{
    uint64_t guess = same_word(qp->guess_word, masked->remote) ? qp->guess : 0;

    if (masked->op == RDMX_OP_MASKED_CAS)
        return masked_swap(guess, masked->expect, masked->compare_mask);
    return guess;
}

static uint64_t effect_on(const struct request *masked, uint64_t word)
{
    if (masked->op == RDMX_OP_MASKED_FAA)
        return masked_add(word, masked->add, masked->boundary);
    if (!masked_equal(word, masked->expect, masked->compare_mask))
        return word;
    return masked_swap(word, masked->desired, masked->swap_mask);
}

/* Each turn sends the same slot again. The first doorbell also carries what is queued before it. */
void rdmxi_emulate(struct rdmx_qp *qp, uint64_t seq)
{
    struct request *cas = qp_slot(qp, seq);
    const struct request masked = *cas;
    uint64_t deadline_us = rdmxi_deadline_us(qp->opts.timeout_us);
    uint64_t guess = first_guess(qp, &masked), found;

    qp->emulating = masked.op;
    qp->emulated++;
    /* Its round trips are those of the loop, even if someone waits for it. */
    if (is_reported(masked.flags) || (masked.flags & RDMX_SIGNAL && masked.flags & REQ_BLOCKING))
        qp->tally.signals--;
    cas->op = RDMX_OP_CAS;
    cas->flags |= RDMX_SIGNAL | REQ_HIDDEN;
    if (is_reported(masked.flags))
        cas->flags &= (uint16_t)~REQ_BLOCKING;

    for (;; guess = found, qp->emulation_retries++) {
        struct waiter waiter = {
            .timeout_us =
                min_u64(deadline_us - min_u64(rdmxi_now_us(), deadline_us), qp->slice_us)};

        cas->expect = guess;
        cas->desired = effect_on(&masked, guess);
        qp_ring(qp, seq + 1);
        if (!rdmxi_qp_await(qp, seq + 1, &waiter))
            rdmxi_qp_time_out(qp);
        if (cas->flags & REQ_FAILED)
            return;

        memcpy(&found, masked.local.addr, sizeof(found));
        qp->done = seq;
        /* If the operation would leave the word as found, that reading of it was the operation. */
        if (found == guess || effect_on(&masked, found) == found)
            break;
        qp->sent = seq;
        cas->flags &= (uint16_t)~RDMX_FENCE; /* all before it have ended */
        if (qp_has_failed(qp))
            return;
    }

    qp->guess_word = masked.remote;
    qp->guess = effect_on(&masked, found);
    *cas = masked;
    rdmxi_request_done(qp, seq);
}
