/*
 * Connecting RC QPs by rdma_cm.
 *
 * rdma_cm has one end listen and the other dial, while ours both just connect, in either order and
 * perhaps in one thread. So a context listens for all its QPs, and the end that connects second
 * dials. An end learns which it is by knocking: a request that is always rejected, with the answer
 * in the rejection. It is made with a spare QP, because a rejection ruins one on iWARP.
 */
#ifndef RDMX_BACKEND_VERBS_CM_H
#define RDMX_BACKEND_VERBS_CM_H

#include <rdma/rdma_cma.h>

#include "backend/verbs/internal.h"
#include "util/bytes.h"
#include "util/net.h"

#define RDMACM_SYMBOLS(X)                                                                          \
    X(rdma_create_event_channel, "1.0")                                                            \
    X(rdma_destroy_event_channel, "1.0")                                                           \
    X(rdma_get_cm_event, "1.0")                                                                    \
    X(rdma_ack_cm_event, "1.0")                                                                    \
    X(rdma_create_id, "1.0")                                                                       \
    X(rdma_destroy_id, "1.0")                                                                      \
    X(rdma_migrate_id, "1.0")                                                                      \
    X(rdma_set_option, "1.0")                                                                      \
    X(rdma_bind_addr, "1.0")                                                                       \
    X(rdma_listen, "1.0")                                                                          \
    X(rdma_resolve_addr, "1.0")                                                                    \
    X(rdma_resolve_route, "1.0")                                                                   \
    X(rdma_connect, "1.0")                                                                         \
    X(rdma_accept, "1.0")                                                                          \
    X(rdma_reject, "1.0")                                                                          \
    X(rdma_disconnect, "1.0")                                                                      \
    X(rdma_establish, "1.2")                                                                       \
    X(rdma_init_qp_attr, "1.2")

struct cm_lib {
#define X(name, version) __typeof__(name) *(name);
    RDMACM_SYMBOLS(X)
#undef X
};

/* One life of a QP: its context's secret, its number and its PSN. It is only ever compared. */
struct cm_name {
    uint8_t bytes[16];
};

/* On iWARP, the address and key of a byte for the peer to read, little-endian: see fill_iwarp(). */
struct cm_scratch {
    uint8_t bytes[12];
};

/* The private data of a request. That of a reply is its last field. */
struct cm_request {
    uint8_t is_knock;
    struct cm_name to, from;
    struct cm_scratch scratch;
};

/* That of a rejection. A host on which nobody listens gives zeros. */
enum cm_answer {
    ANSWER_GONE,
    ANSWER_WAIT, /* the QP there will dial */
    ANSWER_DIAL,
    ANSWER_FAILED,
};

enum cm_state {
    CM_IDLE,
    CM_EXPECTING, /* it knows its peer, and accepts it from here up to CM_AWAITING */
    CM_KNOCKING,
    CM_AWAITING, /* its peer is to dial */
    CM_DIALING,
    CM_ACCEPTED, /* on iWARP: until its peer has read the reply, and knocks again */
    CM_UP,
    CM_STOPPED,
};

/* The connection of one QP. From CM_EXPECTING on, the listener's thread may modify the QP. */
struct cm_link {
    LIST_ENTRY(cm_link) entry;
    struct verbs_qp *qp;
    struct rdma_cm_id *id;
    struct cm_name own, peer, knocker;
    _Atomic enum cm_state state;
    atomic_bool hung_up;     /* by its peer */
    struct backend awaiting; /* the QP's table, while its first post may have to wait */
    uint8_t caps;            /* what the QP has again after that */
};

struct cm {
    struct cm_lib lib;
    struct verbs_ctx *ctx;
    struct rdma_event_channel *channel;
    struct rdma_cm_id *listener;
    struct ibv_cq *spare_cq;
    union net_addr addr; /* where it listens */
    uint64_t secret;
    struct cm_scratch scratch;
    pthread_t thread;
    int stop_fd; /* -1 without the thread */
    unsigned fork_depth;
    pthread_mutex_t lock; /* guards the list, and the links in it */
    LIST_HEAD(, cm_link) links;
};

static inline int cm_compare(const struct cm_name *one, const struct cm_name *other)
{
    return memcmp(one, other, sizeof(*one));
}

static inline void cm_take_scratch(struct verbs_qp *qp, const struct cm_scratch *scratch)
{
    struct reader in = {.at = scratch->bytes, .left = sizeof(scratch->bytes)};

    qp->peer_scratch.addr = get_uint(&in, 8);
    qp->peer_scratch.key = (uint32_t)get_uint(&in, 4);
}

/* iwarp.c. The listener's thread calls it. */
void rdmxi_iwarp_hung_up(struct rdmx_qp *qp);

/* load.c */
int rdmxi_cm_load(struct cm_lib *lib);

/* cm_calls.c. Those that can fail return as librdmacm does, with errno. */
struct rdma_event_channel *rdmxi_cm_channel_open(const struct cm *cm);
void rdmxi_cm_channel_close(const struct cm *cm, struct rdma_event_channel *channel);
int rdmxi_cm_next_event(const struct cm *cm, struct rdma_event_channel *channel,
                        struct rdma_cm_event **out);
struct rdma_cm_id *rdmxi_cm_id_open(const struct cm *cm, struct rdma_event_channel *channel,
                                    union net_addr addr);
/* All of its events must have been acknowledged, or be about to. NULL is allowed. */
void rdmxi_cm_id_close(const struct cm *cm, struct rdma_cm_id *id);
/* Take @qp to RTS on the path of @id, unless the kernel does: iWARP. Returns a positive errno. */
int rdmxi_cm_take_path(const struct cm *cm, struct rdma_cm_id *id, struct verbs_qp *qp);

#endif
