/* The names of things, and the sentences for failed completions, stopped QPs and long waits. */
#include "core/explain.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/completion.h"
#include "core/queue.h"
#include "util/error.h"

#define NAME_OF(names, i) ((i) < ARRAY_LEN(names) && (names)[i] ? (names)[i] : "unknown")

const char *rdmx_op_name(unsigned op)
{
    static const char *const names[] = {
        [RDMX_OP_READ] = "read",
        [RDMX_OP_WRITE] = "write",
        [RDMX_OP_WRITE_IMM] = "write with immediate",
        [RDMX_OP_SEND] = "send",
        [RDMX_OP_SEND_IMM] = "send with immediate",
        [RDMX_OP_CAS] = "CAS",
        [RDMX_OP_FAA] = "FAA",
        [RDMX_OP_MASKED_CAS] = "masked CAS",
        [RDMX_OP_MASKED_FAA] = "masked FAA",
        [RDMX_OP_WIDE_CAS] = "wide CAS",
        [RDMX_OP_WIDE_FAA] = "wide FAA",
        [RDMX_OP_RECV] = "receive",
        [RDMX_OP_RECV_WRITE] = "receive of a write",
        [RDMX_OP_RAW] = "raw request",
    };

    return NAME_OF(names, op);
}

const char *rdmxi_type_name(unsigned type)
{
    static const char *const names[] = {
        "RC", "UC", "UD", "DC initiator", "DC target", "XRC target", "XRC initiator", "XRC SRQ"};

    return NAME_OF(names, type);
}

const char *rdmxi_state_name(unsigned state)
{
    static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "ERR"};

    return NAME_OF(names, state);
}

const char *rdmxi_link_name(unsigned link)
{
    static const char *const names[] = {NULL,   "shared memory", "InfiniBand",
                                        "RoCE", "TCP",           "iWARP"};

    return NAME_OF(names, link);
}

/* For a worker's user, who has neither keys nor QPs. NULL where cause_of() will do. */
static const char *cause_in_worker(int status, struct verbs_detail detail)
{
    if (status == -ESTALE)
        return "its replica group changed meanwhile, or the lease on that ran out; post it again";
    switch (detail.node_error) {
    case EHOSTDOWN:
        return "that node has died or left, and its memory is gone; any other that lives can "
               "still be used";
    case EKEYREVOKED:
        return "this process was revoked; join the job again as a new one";
    case ETIMEDOUT:
        return "that node has fallen silent; check its process, its host and the network";
    default:
        break;
    }
    switch (-status) {
    case EFAULT:
        return "its local buffer is in a read-only region; use the scratch or a writable region";
    case EACCES:
        return "that node has withdrawn its memory, as it does when it leaves the job";
    case EPROTO:
    case EREMOTEIO:
        return "that node's device could not carry it out; see the kernel's log there";
    case EHOSTUNREACH:
        if (detail.where & ON_TCP)
            return "that node does not answer: it has died, is stopped or has revoked this "
                   "process, or the network or a firewall is in the way; the next operation "
                   "connects again, or says which";
        return detail.where & ON_SHM
                   ? "that node has died or left, or its process is stopped; any other that lives "
                     "can still be used"
                   : "that node does not answer: it has died or revoked this process, or a port "
                     "or the network is down; the next operation connects again, or says which";
    case ECANCELED:
        return "it was flushed, because its connection had stopped; see the first failed "
               "completion, and once all are polled the worker connects again";
    default:
        return NULL;
    }
}

static const char *cause_of(int status, unsigned where)
{
    switch (-status) {
    case EFAULT:
        return "its local buffer is not inside the region of its key, or that region is closed or "
               "read-only; check the rdmx_local and the length";
    case EACCES:
        return "the peer refused its key, range or rights; check the rdmx_remote, the length, and "
               "that the region is still open with that access";
    case EPROTO:
        return "the peer found it invalid; check the deny option of the peer's QP, that a "
               "send fits the receive buffer, and on XRC that the SRQ is in the target's domain";
    case EMSGSIZE:
        return "the message is longer than the buffer; post larger receives";
    case ENOBUFS:
        return "the peer had no receive posted; post receives before it is sent to";
    case EREMOTEIO:
        return "the peer could not carry it out; check the buffers of the peer's receives";
    case EHOSTUNREACH:
        if (where & ON_IWARP)
            return "the connection has closed; on iWARP a wrong key, range or right does that, as "
                   "does a send that finds no receive, and a peer that stops or cannot be reached";
        if (where & ON_TCP)
            return "the peer does not answer; check that its process is running, that its QP is "
                   "open and over RC connected back to this one, and that this host can reach the "
                   "address that it listens on (RDMX_DEVICE=tcp:ADDRESS), at any port";
        return where & ON_SHM
                   ? "the peer does not answer; check that its process is running, and that its QP "
                     "is open and over RC connected back to this one"
                   : "the peer does not answer; check that it is alive, that its QP is open and "
                     "over RC connected back to this one, that both ports are up, and on RoCE "
                     "that the network carries their GIDs and MTU";
    case ETIMEDOUT:
        return "it did not end in time; check the peer, or raise timeout_us";
    case ECANCELED:
        return "it was flushed, because its QP failed earlier or was stopped; see the first failed "
               "completion, then reset the QP and connect again";
    default:
        return where & (ON_SHM | ON_TCP)
                   ? "this process ran out of memory or descriptors; raise its limits"
                   : "the device refused it or reported a fault; see the kernel's log, or run "
                     "with RDMX_LOG=error";
    }
}

void rdmxi_explain(const struct rdmx_completion *done)
{
    struct verbs_detail detail = detail_get(done);
    bool in_worker = detail.where & IN_WORKER;
    const char *cause = in_worker ? cause_in_worker(done->status, detail) : NULL;
    char codes[64] = "";

    if (detail.where & PEER_IS_SHORT)
        cause = "the peer is alive, but has no descriptor or memory left for another connection; "
                "raise ulimit -n there";
    if (detail.status && done->status != -ECANCELED)
        snprintf(codes, sizeof(codes), " (verbs status %u, vendor error %#x)", detail.status,
                 detail.vendor_err);
    rdmxi_set_error("the %s with tag %" PRIu64 " for %s %u failed%s%s: %s",
                    rdmx_op_name(detail.failed_op ? detail.failed_op : done->op), done->tag,
                    in_worker ? "memory node" : "peer", done->peer, codes,
                    done->outcome == RDMX_UNKNOWN ? " and may have taken effect" : "",
                    cause ? cause : cause_of(done->status, detail.where));
}

int rdmxi_qp_not_ready(const struct rdmx_qp *qp)
{
    if (qp_is_target(qp))
        return fail(EOPNOTSUPP, "a DC or XRC target only serves requests; post on an initiator");
    if (!qp_has_failed(qp))
        return fail(ENOTCONN, "the QP is in %s; call rdmx_qp_connect() first",
                    rdmxi_state_name(qp->state));
    if (qp->culprit.status == -ECANCELED)
        return fail(ENOTCONN, "the QP is in ERR, stopped by a call or by a bad request of its "
                              "peer; reset it and connect again");
    rdmxi_explain(&qp->culprit);
    return fail(ENOTCONN, "the QP is in ERR and needs rdmx_qp_reset(), since %s",
                rdmx_last_error());
}

int rdmxi_qp_handed_over(const char *what)
{
    return fail(EBUSY, "%s has to wait for the QP's triggers; fire and close them first", what);
}

int rdmxi_cq_timed_out(const struct rdmx_cq *cq, uint64_t timeout_us)
{
    uint64_t queued = 0, signalled = 0, receives = cq->srq_entries;
    const char *hint = "the peer may be slow, stopped or gone";

    for (uint32_t i = 0; i < cq->qp_count; i++) {
        const struct rdmx_qp *qp = cq->qps[i];

        receives += qp->opts.recv_cq == cq ? qp->rq.posted : 0;
        if (qp->cq != cq)
            continue;
        if (qp->handed_over && qp->backend->qp_fired(qp) != qp->sent)
            hint = "a trigger has not been fired";
        queued += qp->head - qp->sent;
        for (uint64_t seq = qp->done; seq < qp->sent; seq++)
            signalled += is_reported(qp_slot(qp, seq)->flags);
    }
    if (queued && !signalled)
        hint = "operations are queued but not sent; call rdmx_qp_submit() or rdmx_worker_submit()";
    else if (!signalled && !receives)
        hint = "nothing in flight has RDMX_SIGNAL, and no receive is posted";
    return fail(ETIMEDOUT, "no completion within %" PRIu64 " us: %s", timeout_us, hint);
}
