/* SPDX-License-Identifier: Apache-2.0 */
/**
 * Moving a verbs program over step by step: adopt its objects, or reach the ones behind a handle.
 *
 * An adopted object stays the caller's, who destroys it after closing the handle. An exposed one
 * stays the library's. The rules of rdma.h hold. On shm and tcp every call is -EOPNOTSUPP, and on
 * iWARP each that adopts or exposes a queue.
 *
 * The caller may post raw requests and receives beside the library's, and answers for their room in
 * the queue and the CQ. Once a CQ has a handle, only that handle polls it. Raw completions come out
 * as RDMX_OP_RAW, and rdmx_completion_to_verbs() restores them unchanged.
 */
#ifndef RDMX_VERBS_H
#define RDMX_VERBS_H

#include "rdma.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct ibv_ah_attr;
struct ibv_cq;
struct ibv_mr;
struct ibv_pd;
struct ibv_qp;
struct ibv_srq;
struct ibv_wc;

/** The library's own requests have these top 16 bits in their wr_id, so raw ones must not. */
#define RDMX_WR_ID_PREFIX 0xd3b7

/**
 * Open a context on the device and protection domain @pd, with the verbs back end. Of the device
 * option only the port counts, as in ":2".
 */
int rdmx_ctx_adopt(struct ibv_pd *pd, const struct rdmx_ctx_opts *opts, struct rdmx_ctx **out);

/** Adopt a region that was registered at its own address with @access, an enum rdmx_access. */
int rdmx_mr_adopt(struct rdmx_ctx *ctx, struct ibv_mr *raw, unsigned access, struct rdmx_mr **out);

/**
 * Adopt a CQ of any size. The library keeps its own work within half of it, and leaves the rest to
 * raw work. Its QPs use the verbs back end, whatever the context's. It may also be the recv_cq of
 * an RC QP on mlx5 that has no SRQ, whose receives then go through verbs.
 */
int rdmx_cq_adopt(struct rdmx_ctx *ctx, struct ibv_cq *raw, struct rdmx_cq **out);

/** As rdmx_srq_open(), but on the verbs back end, as the QPs of an adopted CQ need. */
int rdmx_srq_open_verbs(struct rdmx_ctx *ctx, const struct rdmx_srq_opts *opts,
                        struct rdmx_srq **out);

/**
 * Adopt an idle RC, UC or UD QP in any state, whose requests complete to the raw CQ behind @cq. Its
 * type and limits are its own, and its masked atomics are emulated.
 * Returns 0 or -EINVAL (its CQs or SRQ are not those given, or it signals every request).
 */
int rdmx_qp_adopt(struct rdmx_cq *cq, struct ibv_qp *raw, const struct rdmx_qp_opts *opts,
                  struct rdmx_qp **out);

/**
 * The verbs object behind a handle. The mlx5 back end drives its queues itself, so CQs, SRQs and
 * QPs on it give -EOPNOTSUPP. A QP changes state through its handle. On Soft-RoCE a reset
 * replaces the verbs QP, to keep late acknowledgements out; one that was adopted or asked for here
 * is kept, and lacks that guard. On a device that cannot reset a QP, such a one gives -EOPNOTSUPP.
 */
int rdmx_ctx_to_verbs(const struct rdmx_ctx *ctx, struct ibv_pd **out);
int rdmx_mr_to_verbs(const struct rdmx_mr *mr, struct ibv_mr **out);
int rdmx_cq_to_verbs(const struct rdmx_cq *cq, struct ibv_cq **out);
int rdmx_srq_to_verbs(const struct rdmx_srq *srq, struct ibv_srq **out);
int rdmx_qp_to_verbs(const struct rdmx_qp *qp, struct ibv_qp **out);

/**
 * As rdmx_qp_to_verbs(), but on mlx5 too. There the verbs QP may be queried and modified, and must
 * get no raw request, nor a raw receive unless its recv_cq is adopted.
 */
int rdmx_qp_peek_verbs(const struct rdmx_qp *qp, struct ibv_qp **out);

enum rdmx_peer_flags {
    RDMX_PEER_UNORDERED = 1 << 0, /* its device does not vouch for the order of writes */
};

/**
 * Follow a call of ibv_modify_qp() that took the verbs QP a step towards RTS. @peer_flags, an enum
 * rdmx_peer_flags, counts on the step to RTR. ERR and RESET are reached only through the handle.
 * Returns 0, -EINVAL (a DC or XRC QP) or the error of querying the QP.
 */
int rdmx_qp_follow_verbs(struct rdmx_qp *qp, unsigned peer_flags);

/** Any completion as ibv_poll_cq() would give it, with its tag as wr_id. Returns 0. */
int rdmx_completion_to_verbs(const struct rdmx_completion *done, struct ibv_wc *out);

/** A QP's address as verbs programs exchange it. */
struct rdmx_verbs_addr {
    size_t size;
    uint8_t gid[16];
    uint64_t key;  /* the Q_Key or the DC key */
    uint32_t type; /* enum rdmx_qp_type */
    uint32_t number;
    uint32_t psn;
    uint32_t lid;
    uint32_t mtu_bytes;  /* default: ours */
    uint32_t read_depth; /* READs and atomics that it serves at once; default: ours */
    uint64_t flags;      /* enum rdmx_peer_flags */
};

/**
 * Make an address for a peer that does not use rdmx. Its device is taken to be like ours, but for
 * what its flags say.
 * Returns 0 or -EINVAL (its QP number is zero, or its GID on RoCE, or its LID on InfiniBand).
 */
int rdmx_qp_addr_from_verbs(const struct rdmx_ctx *ctx, const struct rdmx_verbs_addr *peer,
                            struct rdmx_qp_addr *out);

/** Unpack @addr for such a peer into @out, whose size the caller sets. */
int rdmx_qp_addr_to_verbs(const struct rdmx_qp_addr *addr, struct rdmx_verbs_addr *out);

/** The route that @ctx would take to @peer, for ibv_create_ah() or ibv_modify_qp(). */
int rdmx_route_to_verbs(const struct rdmx_ctx *ctx, const struct rdmx_verbs_addr *peer,
                        struct ibv_ah_attr *out);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
