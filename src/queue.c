#include "queue.h"

#include <inttypes.h>

#include "backend/mlx5/ring.h"
#include "completion.h"
#include "util/error.h"
#include "utility.h"

#define KNOWN_FLAGS                                                                                \
    (RDMX_LINK | RDMX_WAIT | RDMX_INLINE | RDMX_SIGNAL | RDMX_NO_FENCE | RDMX_BIG_ENDIAN |         \
     RDMX_FENCE)

static bool has_both(unsigned flags, unsigned pair)
{
    return (flags & pair) == pair;
}

static int check_flags(unsigned flags)
{
    if (flags & ~KNOWN_FLAGS)
        return fail(EINVAL, "unknown operation flags %#x", flags & ~KNOWN_FLAGS);
    if (has_both(flags, RDMX_WAIT | RDMX_LINK))
        return fail(EINVAL, "RDMX_WAIT with RDMX_LINK: only a chain's last operation can wait");
    if (has_both(flags, RDMX_WAIT | RDMX_SIGNAL))
        return fail(EINVAL, "RDMX_WAIT with RDMX_SIGNAL: a blocking operation has no completion");
    if (has_both(flags, RDMX_FENCE | RDMX_NO_FENCE))
        return fail(EINVAL, "RDMX_FENCE with RDMX_NO_FENCE: choose one");
    return 0;
}

static bool type_allows(unsigned type, unsigned op)
{
    if (type == RDMX_QP_UD)
        return op_is_send(op);
    if (type == RDMX_QP_UC)
        return op_has_payload(op);
    return true;
}

/* What the two ends of @req can do together. Its peer number has been checked. */
static unsigned caps_for(const struct rdmx_qp *qp, const struct request *req)
{
    if (!qp_is_addressed(qp))
        return qp->caps;
    return caps_shared(qp->self.caps, qp->peers[req->remote.peer]->peer.caps);
}

static int check_peer(const struct rdmx_qp *qp, const struct draft *draft, unsigned flags)
{
    uint32_t peer = draft->req.remote.peer;

    if (peer >= qp->peer_count || !qp->peers[peer])
        return fail(EINVAL, "peer %u is not set on this QP; call rdmx_qp_set_peer() first", peer);
    if (qp->chain && !(flags & RDMX_NO_FENCE) && qp_slot(qp, qp->head - 1)->remote.peer != peer)
        return fail(EINVAL, "a chain cannot span peers, as nothing orders requests between them");

    uint32_t mtu = min_u32(qp->self.mtu_bytes, qp->peers[peer]->peer.mtu_bytes);

    if (qp->type == RDMX_QP_UD && draft->len > mtu)
        return fail(EMSGSIZE, "a UD message of %zu bytes exceeds the MTU of %u", draft->len, mtu);
    return 0;
}

static int check_masks(uint64_t expect, uint64_t compare_mask, uint64_t desired, uint64_t swap_mask)
{
    if (lacks_mask(expect, compare_mask))
        return fail(EINVAL, "a masked CAS with no compare_mask would swap whatever it expects; set "
                            "compare_mask, or leave expect zero to swap unconditionally");
    if (lacks_mask(desired, swap_mask))
        return fail(EINVAL, "a masked CAS with no swap_mask would store nothing of desired; set "
                            "swap_mask, or leave desired zero to only fetch");
    return 0;
}

static uint64_t either(const uint64_t halves[2])
{
    return halves[0] | halves[1];
}

static int check_atomic(const struct rdmx_qp *qp, const struct draft *draft)
{
    const struct request *req = &draft->req;
    unsigned caps = caps_for(qp, req);

    if (caps & CAP_NO_ATOMICS)
        return fail(EOPNOTSUPP,
                    "a %s needs atomics at both ends, and %s has none; use a device that has "
                    "them there, as `rdmx info` shows",
                    rdmx_op_name(req->op),
                    qp->self.caps & CAP_NO_ATOMICS ? qp->ctx->device : "the peer's device");
    if (op_is_wide(req->op) && !(caps & CAP_WIDE))
        return fail(EOPNOTSUPP,
                    "%s or its peer has no 16-byte atomics, and they cannot be emulated; "
                    "they run on ConnectX, shm and `rdmx sim`",
                    qp->ctx->device);
    if (req->op >= RDMX_OP_MASKED_CAS && !(caps & CAP_MASKED) &&
        qp->ctx->opts.flags & RDMX_CTX_NATIVE_ONLY)
        return fail(EOPNOTSUPP,
                    "%s or its peer has no masked atomics, and emulation is turned off; "
                    "unset RDMX_NATIVE_ONLY or RDMX_CTX_NATIVE_ONLY",
                    qp->ctx->device);
    if (req->remote.addr & (draft->len - 1))
        return fail(EINVAL,
                    "the word of a %s must be aligned to %zu bytes, and %#" PRIx64 " is not",
                    rdmx_op_name(req->op), draft->len, req->remote.addr);
    if (req->op == RDMX_OP_MASKED_CAS)
        return check_masks(req->expect, req->compare_mask, req->desired, req->swap_mask);
    if (req->op == RDMX_OP_WIDE_CAS)
        return check_masks(either(req->wide_cas->expect), either(req->wide_cas->compare_mask),
                           either(req->wide_cas->desired), either(req->wide_cas->swap_mask));
    return 0;
}

static int check_draft(const struct rdmx_qp *qp, const struct draft *draft, unsigned flags)
{
    const struct request *req = &draft->req;
    int rc = 0;

    if (!type_allows(qp->type, req->op))
        return fail(EOPNOTSUPP, "a %s QP cannot %s; use RC", rdmxi_type_name(qp->type),
                    rdmx_op_name(req->op));
    if (flags & RDMX_INLINE && !op_has_payload(req->op))
        return fail(EINVAL, "RDMX_INLINE is for writes and sends, not a %s", rdmx_op_name(req->op));
    if (flags & RDMX_BIG_ENDIAN && !op_is_wide(req->op))
        return fail(EINVAL, "RDMX_BIG_ENDIAN is for wide atomics, not a %s", rdmx_op_name(req->op));
    if (draft->len > qp->max_len)
        return fail(EMSGSIZE, "a %s of %s exceeds the device's limit of %s; split it",
                    rdmx_op_name(req->op), SIZE_TEXT(draft->len), SIZE_TEXT(qp->max_len));
    if (flags & RDMX_INLINE && draft->len > qp->opts.max_inline)
        return fail(EMSGSIZE,
                    "%zu bytes cannot go inline, as max_inline is %u; send them from "
                    "registered memory, without RDMX_INLINE",
                    draft->len, qp->opts.max_inline);
    if (draft->len && !req->local.addr)
        return fail(EINVAL, "the local buffer of a %s is NULL", rdmx_op_name(req->op));

    if (qp_is_addressed(qp))
        rc = check_peer(qp, draft, flags);
    if (rc == 0 && op_is_atomic(req->op))
        rc = check_atomic(qp, draft);
    return rc;
}

static bool uses_extra(const struct request *req)
{
    return req->flags & (RDMX_INLINE | REQ_GATHER) || op_is_wide(req->op);
}

static void *extra_of(const struct rdmx_qp *qp, uint64_t seq)
{
    return qp->extras + (seq & qp->mask) * qp->extra_bytes;
}

/* Copy what @req still borrows from the caller's arguments, and refer to the copy. */
static void keep_arguments(struct request *req, char *extra)
{
    if (has_both(req->flags, REQ_GATHER | RDMX_INLINE)) {
        for (size_t i = 0, at = 0; i < req->sge_count; at += req->sges[i++].len)
            memcpy(extra + at, req->sges[i].local.addr, req->sges[i].len);
        req->flags &= (uint16_t)~REQ_GATHER;
        req->sge_count = 0;
        req->local.addr = extra;
    } else if (req->flags & REQ_GATHER) {
        req->sges = memcpy(extra, req->sges, req->sge_count * sizeof(*req->sges));
    } else if (req->flags & RDMX_INLINE) {
        req->local.addr = memcpy(extra, req->local.addr, req->len);
    } else if (req->op == RDMX_OP_WIDE_CAS) {
        req->wide_cas = memcpy(extra, req->wide_cas, sizeof(*req->wide_cas));
    } else if (req->op == RDMX_OP_WIDE_FAA) {
        req->wide_faa = memcpy(extra, req->wide_faa, sizeof(*req->wide_faa));
    }
}

/* Give @req its fence, and note what it adds to the chain. */
static void order(struct rdmx_qp *qp, struct request *req, unsigned flags)
{
    bool reliable = qp->type != RDMX_QP_UC && qp->type != RDMX_QP_UD;
    unsigned chain = qp->chain;

    if (!chain)
        qp->chain_start = qp->head;
    if (reliable &&
        (flags & RDMX_FENCE || (chain && !(flags & RDMX_NO_FENCE) &&
                                rdmxi_chain_needs_fence(chain, req->op, caps_for(qp, req))))) {
        req->flags |= RDMX_FENCE;
        qp->tally.fences++;
        chain = CHAIN_FETCHED;
    }
    if (reliable && caps_for(qp, req) & CAP_UNORDERED) {
        qp->stepwise = true;
        /* Only its completion will tell that it has landed. */
        if (op_has_payload(req->op))
            req->flags |= REQ_UNORDERED | (flags & RDMX_SIGNAL ? 0 : RDMX_SIGNAL | REQ_HIDDEN);
    }
    if (chain & CHAIN_FETCHED && req->len && !(req->flags & RDMX_INLINE))
        req->flags |= REQ_BY_KEY;

    if (req->flags & REQ_EMULATED)
        chain = CHAIN_FETCHED; /* it and all before it will have ended before the next is posted */
    else if (req->op == RDMX_OP_READ)
        chain |= CHAIN_READ | CHAIN_FETCHED;
    else if (op_is_atomic(req->op))
        chain |= CHAIN_ATOMIC | CHAIN_FETCHED;
    qp->chain = flags & RDMX_LINK ? (uint8_t)(chain | CHAIN_OPEN) : 0;
    qp_update_lane(qp);
}

static void store(struct rdmx_qp *qp, const struct draft *draft, unsigned flags)
{
    struct request *req = qp_slot(qp, qp->head);

    *req = draft->req;
    req->flags |=
        (uint16_t)(flags & (RDMX_SIGNAL | RDMX_BIG_ENDIAN | (req->len ? RDMX_INLINE : 0)));
    if (uses_extra(req))
        keep_arguments(req, extra_of(qp, qp->head));

    if (op_is_wide(req->op)) {
        qp->fixups = true;
        qp->fixups_end = qp->head + 1;
    } else if (req->op >= RDMX_OP_MASKED_CAS && !(caps_for(qp, req) & CAP_MASKED)) {
        req->flags |= REQ_EMULATED;
        qp->stepwise = true;
    }
    order(qp, req, flags);
    if (qp->path == PATH_MLX5)
        rdmxi_mlx5_write(qp, qp->head);

    qp->head++;
    qp->tally.bytes += req->len;
    if (flags & RDMX_SIGNAL) {
        qp->signalled = qp->head;
        qp->tally.signals++;
    }
}

int rdmxi_queue_reserve(struct rdmx_qp *qp, size_t count, unsigned flags)
{
    if (!qp)
        return fail(EINVAL, "the QP is NULL");

    int rc = check_flags(flags);

    if (rc == 0 && qp->limit - qp->head < count)
        rc = rdmxi_qp_make_room(qp, count, flags & RDMX_WAIT);
    return rc < 0 ? rdmxi_queue_refuse(qp, rc) : 0;
}

int rdmxi_queue(struct rdmx_qp *qp, const struct draft *draft, unsigned flags)
{
    int rc = rdmxi_queue_reserve(qp, 1, flags);

    if (rc < 0)
        return rc;
    rc = check_draft(qp, draft, flags);
    if (rc < 0)
        return rdmxi_queue_refuse(qp, rc);
    store(qp, draft, flags);
    return flags & RDMX_WAIT ? rdmxi_queue_block(qp, qp->chain_start) : 0;
}

int rdmxi_queue_refuse(struct rdmx_qp *qp, int rc)
{
    if (qp)
        rdmxi_queue_rewind(qp, qp->chain ? qp->chain_start : qp->head);
    return rc;
}

static void find_last_signal(struct rdmx_qp *qp)
{
    qp->signalled = qp->head;
    while (qp->signalled > qp->done && !(qp_slot(qp, qp->signalled - 1)->flags & RDMX_SIGNAL))
        qp->signalled--;
}

void rdmxi_queue_rewind(struct rdmx_qp *qp, uint64_t seq)
{
    if (seq != qp->head) {
        if (qp->path == PATH_MLX5)
            rdmxi_mlx5_rewind(qp, seq);
        qp->tally = rdmxi_tally_before(qp, seq);
        qp->head = seq;
        find_last_signal(qp);
    }
    qp_forget_room(qp);
    qp->chain = 0;
    qp_update_lane(qp);
}

/* Signal the last request queued, for our own sake. */
static void add_hidden_signal(struct rdmx_qp *qp)
{
    qp_slot(qp, qp->head - 1)->flags |= RDMX_SIGNAL | REQ_HIDDEN;
    qp->signalled = qp->head;
    if (qp->path == PATH_MLX5)
        mlx5_signal_last(qp);
}

/* One past the latest unfinished request that @req could pass on an unordered fabric, or zero. */
static uint64_t could_pass(const struct rdmx_qp *qp, const struct request *req)
{
    /* The responder itself holds back an atomic, and the completion of a receive. */
    if (op_is_atomic(req->op) || op_is_send(req->op) || (op_has_imm(req->op) && !req->len))
        return 0;
    for (uint64_t end = qp->unordered_end; end > qp->done; end--) {
        const struct request *earlier = qp_slot(qp, end - 1);

        if (earlier->flags & REQ_UNORDERED &&
            (!qp_is_addressed(qp) || earlier->remote.peer == req->remote.peer))
            return end;
    }
    return 0;
}

/*
 * Keep request @seq behind the writes and sends before it. The device's fence waits only for READs
 * and atomics, so we wait ourselves, and at once: the caller may never poll.
 */
static void hold_back(struct rdmx_qp *qp, uint64_t seq)
{
    const struct request *req = qp_slot(qp, seq);
    uint64_t end = could_pass(qp, req);

    if (req->flags & REQ_UNORDERED)
        qp->unordered_end = seq + 1;
    if (!end)
        return;
    if (qp->sent < end) {
        qp->tally.fences++;
        qp_ring(qp, seq);
    }
    if (!rdmxi_qp_await(qp, end, qp->opts.timeout_us))
        rdmxi_qp_time_out(qp);
}

/* Send the queued requests as far as the last that has to wait for another. */
static NOINLINE void post_in_steps(struct rdmx_qp *qp)
{
    for (uint64_t seq = qp->sent; seq < qp->head && !qp_has_failed(qp); seq++) {
        if (qp_slot(qp, seq)->flags & REQ_EMULATED)
            rdmxi_emulate(qp, seq);
        else
            hold_back(qp, seq);
    }
    qp->stepwise = false;
}

void rdmxi_queue_post(struct rdmx_qp *qp)
{
    if (qp->head - qp->signalled >= qp->signal_every)
        add_hidden_signal(qp);
    if (unlikely(qp->stepwise))
        post_in_steps(qp);

    if (unlikely(qp_has_failed(qp))) {
        rdmxi_qp_halt(qp);
        qp->sent = qp->head;
        rdmxi_qp_flush(qp, RDMX_NOT_EXECUTED);
    } else if (qp->sent != qp->head) {
        qp_ring(qp, qp->head);
        if (unlikely(qp->cq->faulted))
            rdmxi_cq_settle(qp->cq);
    }
}

static COLD int explain_blocked(const struct rdmx_qp *qp)
{
    if (qp->blocked.status == -ECANCELED && qp->culprit.status != -ECANCELED) {
        rdmxi_explain(&qp->culprit);
        return fail(ECANCELED, "flushed behind an earlier failure: %s", rdmx_last_error());
    }
    rdmxi_explain(&qp->blocked);
    return qp->blocked.status;
}

int rdmxi_queue_block(struct rdmx_qp *qp, uint64_t first)
{
    for (uint64_t seq = first; seq < qp->head; seq++)
        qp_slot(qp, seq)->flags |= REQ_BLOCKING;
    add_hidden_signal(qp);
    qp->tally.signals++;
    qp->blocked.status = 0;

    rdmxi_queue_post(qp);
    if (qp->done != qp->head && !rdmxi_qp_await(qp, qp->head, qp->opts.timeout_us)) {
        rdmxi_qp_time_out(qp);
        qp->blocked.status = -ETIMEDOUT;
    }
    return unlikely(qp->blocked.status) ? explain_blocked(qp) : 0;
}
