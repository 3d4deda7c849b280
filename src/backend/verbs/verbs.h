/* The verbs back end's objects. The mlx5 back end embeds them, and calls through the table. */
#ifndef RDMX_BACKEND_VERBS_H
#define RDMX_BACKEND_VERBS_H

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <sys/queue.h>

#include "backend/verbs/older.h"
#include "core/backend.h"

/*
 * The symbols that we load, each with the version that our headers declare. Header inlines that
 * only follow a pointer are called as they are; those that fall back on a symbol must not be.
 */
#define IBVERBS_SYMBOLS(X)                                                                         \
    X(ibv_create_comp_channel, "1.0")                                                              \
    X(ibv_destroy_comp_channel, "1.0")                                                             \
    X(ibv_get_device_list, "1.1")                                                                  \
    X(ibv_free_device_list, "1.1")                                                                 \
    X(ibv_open_device, "1.1")                                                                      \
    X(ibv_close_device, "1.1")                                                                     \
    X(ibv_query_device, "1.1")                                                                     \
    X(ibv_query_port, "1.1")                                                                       \
    X(ibv_query_pkey, "1.1")                                                                       \
    X(ibv_fork_init, "1.1")                                                                        \
    X(ibv_get_async_event, "1.1")                                                                  \
    X(ibv_ack_async_event, "1.1")                                                                  \
    X(ibv_alloc_pd, "1.1")                                                                         \
    X(ibv_dealloc_pd, "1.1")                                                                       \
    X(ibv_dereg_mr, "1.1")                                                                         \
    X(ibv_create_cq, "1.1")                                                                        \
    X(ibv_destroy_cq, "1.1")                                                                       \
    X(ibv_get_cq_event, "1.1")                                                                     \
    X(ibv_ack_cq_events, "1.1")                                                                    \
    X(ibv_create_srq, "1.1")                                                                       \
    X(ibv_modify_srq, "1.1")                                                                       \
    X(ibv_destroy_srq, "1.1")                                                                      \
    X(ibv_create_qp, "1.1")                                                                        \
    X(ibv_modify_qp, "1.1")                                                                        \
    X(ibv_query_qp, "1.1")                                                                         \
    X(ibv_destroy_qp, "1.1")                                                                       \
    X(ibv_create_ah, "1.1")                                                                        \
    X(ibv_destroy_ah, "1.1")                                                                       \
    X(ibv_qp_to_qp_ex, "1.6")                                                                      \
    X(ibv_reg_mr_iova2, "1.8")                                                                     \
    X(_ibv_query_gid_ex, "1.11")

#define MLX5_SYMBOLS(X)                                                                            \
    X(mlx5dv_init_obj, "1.2")                                                                      \
    X(mlx5dv_create_qp, "1.3")                                                                     \
    X(mlx5dv_devx_general_cmd, "1.7")                                                              \
    X(mlx5dv_devx_qp_query, "1.8")                                                                 \
    X(mlx5dv_is_supported, "1.8")                                                                  \
    X(mlx5dv_qp_ex_from_ibv_qp_ex, "1.10")

struct verbs_lib {
#define X(name, version) __typeof__(name) *(name);
    IBVERBS_SYMBOLS(X)
    MLX5_SYMBOLS(X)
#undef X
    struct verbs_later later;
};

/* Scatter lists are built on the stack. */
#define VERBS_MAX_SGE 32

/* Leads from the verbs object that an event names to our handle. Its user context may be taken. */
struct verbs_watch {
    LIST_ENTRY(verbs_watch) link;
    const void *raw;
    void *handle;
};

LIST_HEAD(verbs_watches, verbs_watch);

/* On ConnectX: a thread domain, which owns a doorbell register, and what gives it to a QP. */
struct verbs_doorbell {
    struct ibv_td *td;
    struct ibv_pd *pd;
};

/* What keeps the alternate paths of a context's QPs loaded. See paths.c. */
struct verbs_keeper {
    pthread_mutex_t lock; /* guards all of this, and reading the device's events */
    LIST_HEAD(, verbs_qp) qps;
    STAILQ_HEAD(, relayed_event) relayed; /* what the thread has read, and the user has not */
    int relayed_fd;                       /* readable while there are some */
    int either_fd;                        /* that or the device's */
    int stop_fd;
    bool running;
    pthread_t thread;
};

struct verbs_ctx {
    struct rdmx_ctx core;
    struct verbs_lib lib;
    struct ibv_context *raw;
    struct ibv_pd *pd;
    struct cm *cm;          /* if its RC QPs connect by rdma_cm */
    struct ibv_mr *scratch; /* on iWARP: a byte for READs that are made for their own sake */
    uint8_t *scratch_byte;
    bool adopted;
    bool connectx; /* libmlx5 drives it, and the mlx5dv functions are loaded */
    bool soft_roce;
    bool iwarp;
    bool soft_iwarp;
    bool atomics;
    bool reports_order;     /* the firmware tells whether a QP keeps writes in order */
    bool relaxed_keys_only; /* and it has no strictly ordered regions */
    bool hides_pages;       /* libibverbs keeps registered pages from the child of a fork() */
    atomic_bool on_chip_checked;
    bool global;   /* every packet has a global route header */
    bool migrates; /* its QPs can take alternate paths, be it only to a peer's second port */
    uint8_t port;
    uint8_t alt_port;          /* or zero */
    uint8_t gid_type;          /* enum ibv_gid_type */
    _Atomic uint8_t gid_index; /* where it was last seen */
    uint16_t gid_count;
    uint16_t pkey;       /* zero for the port's first */
    uint16_t pkey_index; /* at opening */
    uint16_t pkey_count;
    unsigned fork_depth;
    atomic_size_t on_chip_used;
    pthread_mutex_t lock; /* guards the next four, and ringing the spare */
    struct ibv_xrcd *xrcd;
    struct verbs_watches watched;
    struct verbs_watches regions; /* on Soft-RoCE and iWARP: see rdmxi_verbs_region_of() */
    struct verbs_doorbell spare;  /* shared by the CQs that found no register left */
    struct verbs_keeper keeper;
};

struct verbs_mr {
    struct rdmx_mr core;
    struct ibv_mr *raw;
    struct ibv_mr *sink; /* on iWARP, perhaps: it has the local key */
    struct ibv_dm *dm;
    char *mapping; /* host memory of ours, or NULL */
    size_t mapping_len;
    bool hidden;              /* we keep the mapping from children ourselves */
    struct verbs_watch watch; /* on Soft-RoCE and iWARP */
};

struct verbs_ah {
    struct rdmx_ah core;
    struct ibv_ah *raw;                 /* NULL for an XRC SRQ */
    _Alignas(16) struct mlx5_wqe_av av; /* on ConnectX, with the key and the destination */
};

struct verbs_cq {
    struct rdmx_cq core;
    struct ibv_cq *raw;
    struct ibv_comp_channel *channel;
    struct verbs_doorbell doorbell; /* of its QPs */
    struct verbs_watch watch;
};

struct verbs_srq {
    struct rdmx_srq core;
    struct ibv_srq *raw;
    uint64_t first_id; /* the wr_id of its slot zero */
    struct verbs_watch watch;
};

struct verbs_qp {
    struct rdmx_qp core;
    struct ibv_qp *raw;
    /* Our own QPs on ConnectX post through these two, and all others through the next two. */
    struct ibv_qp_ex *ex;
    struct mlx5dv_qp_ex *dv;
    struct ibv_send_wr *wrs; /* linked, each with its share of sges */
    struct ibv_sge *sges;
    struct ibv_qp_ex *plain_ex; /* ex, if requests name no peer and the doorbell needs no lock */
    uint64_t fetches_end;  /* on Soft-RoCE and iWARP, one past the latest READ or atomic posted */
    uint64_t payloads_end; /* if guarded, the same for writes and sends */
    uint64_t mark_base;
    bool guarded; /* an RC QP of Soft-RoCE whose packets cross a network: see post_guarded() */
    bool fetched_nothing; /* if guarded, whether the latest request was an empty READ */
    bool lent;            /* the caller has seen raw, so that must last */
    uint8_t av_segments;  /* on ConnectX, in each of its WQEs */
    struct cm_link *cm_link;
    struct rdmx_remote peer_scratch; /* on iWARP */
    struct verbs_watch watch;

    bool swapped;                /* it starts on the context's alt_port, as the other was down */
    bool kept;                   /* it is in the keeper's list, and has these two */
    struct ibv_ah_attr paths[2]; /* the first is the one that it started on */
    LIST_ENTRY(verbs_qp) link;
};

#define to_verbs_ctx(handle) container_of(handle, struct verbs_ctx, core)
#define to_verbs_mr(handle)  container_of(handle, struct verbs_mr, core)
#define to_verbs_ah(handle)  container_of(handle, struct verbs_ah, core)
#define to_verbs_cq(handle)  container_of(handle, struct verbs_cq, core)
#define to_verbs_srq(handle) container_of(handle, struct verbs_srq, core)
#define to_verbs_qp(handle)  container_of(handle, struct verbs_qp, core)

/* A request may take two work requests: see fill_guarded() and fill_iwarp(). */
static inline uint32_t verbs_entries_per_request(const struct rdmx_ctx *ctx)
{
    return to_verbs_ctx(ctx)->soft_roce || to_verbs_ctx(ctx)->iwarp ? 2 : 1;
}

static inline uint32_t verbs_send_entries(const struct rdmx_qp *qp)
{
    return qp->capacity * (qp->type == RDMX_QP_RC ? verbs_entries_per_request(qp->ctx) : 1);
}

/* The core frees a failed QP's room at once, while the device may still be writing its flushes. */
static inline uint32_t verbs_cq_entries(const struct rdmx_cq *cq)
{
    return min_u32(2 * cq->depth * verbs_entries_per_request(cq->ctx), cq->ctx->info.max_cq_depth);
}

/* Add to the text in the array @text, as far as it fits. */
#define append(text, ...) rdmxi_verbs_append(text, sizeof(text), __VA_ARGS__)
PRINTF(3, 4) void rdmxi_verbs_append(char *text, size_t size, const char *format, ...);

extern const struct backend rdmxi_verbs_backend;

/* The status of struct rdmx_completion for an enum ibv_wc_status: zero or a negative errno. */
int rdmxi_verbs_status(unsigned wc_status);

#endif
