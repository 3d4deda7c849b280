/* The receiver's side of an inbox: offer receives, and report what arrives in them. */
#include <linux/membarrier.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "backend/shm/fast.h"
#include "backend/shm/shm.h"

/* Looking ahead reads the line that senders contend for, so an idle queue does it seldom. */
#define LOOK_AHEAD_POLLS 256

/* Asking whether a sender has died takes system calls. */
#define INQUEST_US 10000

#define NONE UINT32_MAX

int rdmxi_shm_inbox_open(struct shm_ctx *ctx, struct inbox *inbox, const struct recv_queue *rq,
                         bool shared)
{
    struct inbox_place place = {
        .depth = (uint16_t)rq->depth,
        .max_sge = (uint8_t)rq->max_sge,
        .shared = shared,
    };
    struct awaited *awaited = malloc(inbox_offers(place) * sizeof(*awaited));

    if (!awaited)
        return fail_memory();

    int rc = rdmxi_shm_heap_alloc(ctx, inbox_pages(place), &place.page);

    if (rc < 0) {
        free(awaited);
        return rc;
    }
    *inbox = (struct inbox){.awaited = awaited, .locals = ctx->locals};
    inbox_view_init(&inbox->view, ctx->space->dir, place);
    return 0;
}

void rdmxi_shm_inbox_close(struct shm_ctx *ctx, struct inbox *inbox)
{
    if (!inbox->view.head)
        return;
    rdmxi_shm_heap_free(ctx, inbox->view.place.page, inbox_pages(inbox->view.place));
    free(inbox->awaited);
    *inbox = (struct inbox){0};
}

HOT_INLINE struct awaited *awaited_at(const struct inbox *inbox, uint32_t index)
{
    return &inbox->awaited[(inbox->first + index) & inbox->view.mask];
}

HOT_INLINE struct piece *pieces_of(const struct inbox *inbox, uint32_t slot)
{
    return &inbox->view.pieces[slot * inbox->view.place.max_sge];
}

HOT_INLINE bool piece_is_valid(const struct inbox *inbox, struct piece piece)
{
    struct rdmx_local local = {.addr = (void *)(uintptr_t)piece.addr, .key = piece.key};

    return local_is_valid(inbox->locals, local, piece.len, true);
}

HOT_INLINE void offer_slot(struct inbox *inbox, uint32_t slot)
{
    const struct piece *pieces = pieces_of(inbox, slot);
    uint32_t number = inbox->offered++;
    struct offer offer = {.stamp = (uint16_t)(number + 1), .slot = (uint16_t)slot};
    uint64_t bits;

    for (unsigned i = 0; i < inbox->view.place.max_sge && pieces[i].len > 0; i++) {
        if (unlikely(!piece_is_valid(inbox, pieces[i]))) {
            offer.room = OFFER_BAD;
            break;
        }
        offer.room += pieces[i].len;
    }
    *awaited_at(inbox, inbox->count++) =
        (struct awaited){.stamp = number + 1, .slot = (uint16_t)slot};
    memcpy(&bits, &offer, sizeof(bits));

    /* Pairs with the acquire in offer_read(). */
    atomic_store_explicit(&inbox->view.offers[number & inbox->view.mask], bits,
                          memory_order_release);
}

void rdmxi_shm_inbox_post(struct inbox *inbox, uint32_t slot, const struct rdmx_sge *sges,
                          size_t count)
{
    struct piece *pieces = pieces_of(inbox, slot);

    for (size_t i = 0; i < count; i++)
        pieces[i] =
            (struct piece){(uintptr_t)sges[i].local.addr, (uint32_t)sges[i].len, sges[i].local.key};
    if (count < inbox->view.place.max_sge)
        pieces[count].len = 0;
    offer_slot(inbox, slot);
}

HOT_INLINE bool has_arrived(const struct inbox *inbox, uint32_t index)
{
    const struct awaited *awaited = awaited_at(inbox, index);

    /* Pairs with the stores in announce(), and follows the store in rdmxi_shm_cq_arm(). */
    return atomic_load(&inbox->view.cells[awaited->slot].stamp) == awaited->stamp;
}

static uint32_t first_arrived(const struct inbox *inbox, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        if (has_arrived(inbox, i))
            return i;
    return NONE;
}

/*
 * The oldest arrival among the receives known to be claimed, and the next. Finding one proves that
 * its sender's earlier messages are here too, though we may just have looked past them.
 */
static COLD uint32_t arrived_past_gap(const struct inbox *inbox)
{
    uint32_t found = NONE;

    for (uint32_t i = min_u32(inbox->claimed + 1, inbox->count);
         (i = first_arrived(inbox, i)) != NONE;)
        found = i;
    return found;
}

/* How many of the awaited have a sender. */
static uint32_t count_claimed(const struct inbox *inbox)
{
    uint32_t unclaimed = inbox->offered - (uint32_t)atomic_load(&inbox->view.head->claim);

    return inbox->count - min_u32(unclaimed, inbox->count);
}

/* Learn who claimed @awaited, before later claims take the place of that one. */
static COLD void note_sender(const struct inbox *inbox, struct awaited *awaited)
{
    if (awaited->sender)
        return;

    uint64_t claim = atomic_load(&inbox->view.head->claim);

    if ((uint32_t)claim != awaited->stamp && inbox->view.place.shared)
        claim = atomic_load(&inbox->view.claims[awaited->stamp & inbox->view.mask]);
    if ((uint32_t)claim == awaited->stamp)
        awaited->sender = (uint32_t)(claim >> 32);
}

/* Take back those of the first @count receives whose senders died in the middle of a message. */
static COLD void hold_inquest(struct inbox *inbox, uint32_t count)
{
    uint64_t now_us = rdmxi_now_us();

    if (now_us < inbox->next_inquest_us)
        return;
    inbox->next_inquest_us = now_us + INQUEST_US;
    for (uint32_t i = 0; i < count; i++) {
        struct awaited *awaited = awaited_at(inbox, i);
        struct cell *cell = &inbox->view.cells[awaited->slot];

        if (has_arrived(inbox, i))
            continue;
        note_sender(inbox, awaited);
        if (awaited->sender && rdmxi_shm_bell_is_gone(awaited->sender) && !has_arrived(inbox, i)) {
            cell->arrival = ARRIVED_NOTHING;
            atomic_store(&cell->stamp, awaited->stamp);
        }
    }
}

void rdmxi_shm_inbox_look_ahead(struct inbox *inbox)
{
    if (!inbox->view.place.shared || inbox->closed)
        return;
    inbox->claimed = count_claimed(inbox);
    if (inbox->claimed > 0 && !has_arrived(inbox, 0))
        hold_inquest(inbox, inbox->claimed);
}

/* Returns the slot of a receive to which something has come, no longer awaited; or NONE. */
HOT_INLINE uint32_t take_arrival(struct inbox *inbox)
{
    uint32_t index = 0;

    if (!has_arrived(inbox, 0)) {
        if (inbox->view.place.shared && ++inbox->idle_polls % LOOK_AHEAD_POLLS == 0)
            rdmxi_shm_inbox_look_ahead(inbox);
        if (likely(inbox->claimed == 0) || (index = arrived_past_gap(inbox)) == NONE)
            return NONE;
    }

    uint32_t slot = awaited_at(inbox, index)->slot;

    if (index < inbox->claimed)
        inbox->claimed--;
    for (; index > 0; index--) {
        note_sender(inbox, awaited_at(inbox, index - 1));
        *awaited_at(inbox, index) = *awaited_at(inbox, index - 1);
    }
    inbox->first++;
    inbox->count--;
    return slot;
}

/* Copy a message from its cell into the buffer, whose region may have closed meanwhile. */
HOT_INLINE int land(const struct inbox *inbox, uint32_t slot, uint32_t skip, uint32_t len)
{
    const struct piece *pieces = pieces_of(inbox, slot);
    const char *data = inbox->view.cells[slot].data;

    if (unlikely(len > CELL_DATA))
        return -EIO;
    for (unsigned i = 0; len > 0; i++) {
        if (unlikely(i == inbox->view.place.max_sge))
            return -EMSGSIZE;

        struct piece piece = pieces[i];
        uint32_t skipped = min_u32(skip, piece.len), step = min_u32(len, piece.len - skipped);

        if (unlikely(!piece_is_valid(inbox, piece)))
            return -EFAULT;
        copy_small((char *)(uintptr_t)piece.addr + skipped, data, step);
        data += step;
        skip -= skipped;
        len -= step;
    }
    return 0;
}

static bool holds(const struct inbox *inbox, uint32_t slot, uint64_t len)
{
    const struct piece *pieces = pieces_of(inbox, slot);
    uint64_t room = 0;

    for (unsigned i = 0; i < inbox->view.place.max_sge && pieces[i].len > 0; i++)
        room += pieces[i].len;
    return len <= room;
}

/* The QP that a message came to, or NULL if it no longer takes any. */
HOT_INLINE struct rdmx_qp *addressee(const struct inbox *inbox, uint32_t slot)
{
    const struct watch *watch;

    if (inbox->owner)
        return inbox->owner->base.rq.slots[slot].posted ? &inbox->owner->base : NULL;
    LIST_FOREACH(watch, &inbox->watches, of_inbox) {
        struct rdmx_qp *qp = cq_find(&watch->cq->base, inbox->view.cells[slot].target);

        if (qp && shm_qp(qp)->watch == watch)
            return qp;
    }
    return NULL;
}

HOT_INLINE void report(struct inbox *inbox, uint32_t slot)
{
    const struct cell *cell = &inbox->view.cells[slot];
    struct rdmx_qp *qp = addressee(inbox, slot);
    unsigned arrival = cell->arrival;
    uint32_t len = cell->len;

    if (unlikely(!qp || arrival == ARRIVED_NOTHING)) {
        if (!inbox->closed)
            offer_slot(inbox, slot);
        return;
    }

    uint32_t header = qp->type == RDMX_QP_UD ? RDMX_UD_HEADER_BYTES : 0;
    struct rdmx_completion done = {
        .op = RDMX_OP_RECV,
        .len = len + header,
        .flags = cell->flags & RDMX_HAS_IMM,
        .imm = cell->imm,
        .sender = header ? cell->sender : 0,
    };

    if (likely(arrival == ARRIVED_IN_CELL))
        done.status = land(inbox, slot, header, len);
    else if (arrival == ARRIVED_IN_BUFFER)
        done.status = holds(inbox, slot, (uint64_t)len + header) ? 0 : -EIO;
    else if (arrival == ARRIVED_WRITE)
        done.op = RDMX_OP_RECV_WRITE;
    else
        done.status = arrival == ARRIVED_TOO_LONG ? -EMSGSIZE : -EFAULT;
    if (unlikely(done.status < 0))
        done = (struct rdmx_completion){.op = RDMX_OP_RECV, .status = done.status};
    rdmxi_recv_done(qp, slot, &done);
}

/* The peer has stopped the QP. One flushed receive has the core flush the rest. */
static COLD void report_fault(struct inbox *inbox)
{
    struct rdmx_completion done = {.op = RDMX_OP_RECV, .status = -ECANCELED};
    uint32_t slot = awaited_at(inbox, 0)->slot;

    inbox->count = 0;
    rdmxi_recv_done(&inbox->owner->base, slot, &done);
}

int rdmxi_shm_inbox_reap(struct inbox *inbox, int max)
{
    int taken = 0;

    while (taken < max && inbox->count > 0) {
        uint32_t slot = take_arrival(inbox);

        if (slot != NONE) {
            report(inbox, slot);
            taken++;
        } else if (!inbox->owner || likely(!qp_is_faulted(inbox->owner))) {
            break;
        } else if (!has_arrived(inbox, 0)) { /* what was sent before the fault comes first */
            report_fault(inbox);
            taken++;
        }
    }
    return taken;
}

/* Pairs with order_for_stop() in every sender, which thus needs no barrier of its own. */
static void interrupt_senders(void)
{
    syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0);
}

void rdmxi_shm_inbox_settle(struct inbox *inbox, struct qp_record *record, struct waiter *waiter)
{
    bool gave_up = false;

    if (inbox->closed || inbox->count == 0)
        return;
    if (!inbox->view.place.shared) /* there, the claim is a barrier */
        interrupt_senders();
    for (uint32_t i = 0, count = count_claimed(inbox); i < count; i++) {
        struct awaited *awaited = awaited_at(inbox, i);

        while (!has_arrived(inbox, i) && !awaited->is_late) {
            hold_inquest(inbox, count);
            awaited->is_late = !rdmxi_waiter_pause(waiter);
        }
        gave_up |= !has_arrived(inbox, i);
    }
    if (gave_up) {
        atomic_fetch_add(&record->give_ups, 1);
        interrupt_senders();
    }
}

void rdmxi_shm_inbox_seal(struct inbox *inbox)
{
    uint32_t kept = 0;

    for (uint32_t i = 0; i < inbox->count; i++)
        if (has_arrived(inbox, i))
            *awaited_at(inbox, kept++) = *awaited_at(inbox, i);
    inbox->count = kept;
    inbox->claimed = 0;
    inbox->closed = true;
}
