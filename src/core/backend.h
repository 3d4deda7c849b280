/*
 * The contract between the core and a back end.
 *
 * The core validates arguments, counts slots, places fences and signals, emulates masked atomics,
 * keeps the state machine and makes every completion. A back end moves requests and reports what
 * became of them. A function that fails sets the sentence and returns a negative errno.
 */
#ifndef RDMX_BACKEND_H
#define RDMX_BACKEND_H

#include <string.h>

#include "core/core.h"

struct step;

struct backend {
    const char *name;
    bool runs_at_once; /* it offers SINK_NOW */

    /* The core allocates this much for each object, zeroed and aligned to a cache line. */
    size_t mr_bytes, cq_bytes, srq_bytes, qp_bytes, ah_bytes;

    /* Called after the last of its objects has closed. Frees @ctx. */
    void (*ctx_close)(struct rdmx_ctx *ctx);
    /* Optional: bring what can change in @info up to date. */
    void (*ctx_refresh)(const struct rdmx_ctx *ctx, struct rdmx_ctx_info *info);
    /* Optional: whether its port carries nothing now. */
    bool (*ctx_is_down)(const struct rdmx_ctx *ctx);
    int (*event_fd)(struct rdmx_ctx *ctx);
    int (*poll_event)(struct rdmx_ctx *ctx, struct rdmx_event *out);

    /* An open() finds the core's fields set, and undoes its own work if it fails. */
    int (*mr_open)(struct rdmx_mr *mr);
    void (*mr_close)(struct rdmx_mr *mr);
    /* For on-chip regions only, with range and alignment checked. */
    int (*mr_load)(const struct rdmx_mr *mr, void *dst, size_t offset, size_t len);
    int (*mr_store)(struct rdmx_mr *mr, size_t offset, const void *src, size_t len);

    /* NULL where the peer's address is all that a handle needs. */
    int (*ah_open)(struct rdmx_ah *ah);
    void (*ah_close)(struct rdmx_ah *ah);

    /* The device's queue holds at least cq->depth entries. */
    int (*cq_open)(struct rdmx_cq *cq);
    void (*cq_close)(struct rdmx_cq *cq);
    /*
     * Take up to @max entries from the device, and report each through the functions below.
     * Returns how many it took; fewer than @max means that it found no more.
     */
    int (*cq_reap)(struct rdmx_cq *cq, int max);
    /* Optional: all of rdmx_cq_poll() for one completion, while the backlog is empty. */
    int (*cq_poll_one)(struct rdmx_cq *cq, struct rdmx_completion *out);
    /*
     * Clear cq->fd and have the next entry make it readable. Returns 0, or 1 if the caller must not
     * sleep because progress depends on its polling. The core reaps afterwards.
     */
    int (*cq_arm)(struct rdmx_cq *cq);

    int (*srq_open)(struct rdmx_srq *srq);
    void (*srq_close)(struct rdmx_srq *srq);
    int (*srq_arm)(struct rdmx_srq *srq, uint32_t limit);
    /* @count may be zero, and no piece is empty. The core never exceeds the queue's depth. */
    int (*srq_recv)(struct rdmx_srq *srq, uint32_t slot, const struct rdmx_sge *sges, size_t count);

    /* The send queue holds at least qp->capacity requests. A DC target always has an SRQ. */
    int (*qp_open)(struct rdmx_qp *qp);
    /* On return the device touches none of its buffers, and does not serve its peer. */
    void (*qp_close)(struct rdmx_qp *qp);
    /*
     * One legal step from qp->state. ERR comes from any state, and then the promise of qp_close()
     * holds. RESET comes from ERR, and empties the queues; the core reaps before and after it.
     */
    int (*qp_modify)(struct rdmx_qp *qp, enum rdmx_qp_state to);
    /* Returns the state that the device has, which a peer's bad request may have made ERR. */
    int (*qp_state)(struct rdmx_qp *qp);
    /* Optional: set port and alt_path in @info. */
    int (*qp_path)(struct rdmx_qp *qp, struct rdmx_qp_info *info);
    int (*qp_recv)(struct rdmx_qp *qp, uint32_t slot, const struct rdmx_sge *sges, size_t count);
    /*
     * Start the requests from @first up to qp->sent, with one doorbell. Their slots stay intact
     * until they are reported, which may happen before this returns. goes_inline() says which may
     * be copied unasked. If the device refuses one, report it as failed. A number is posted again,
     * after it was reported, for each turn of an emulated atomic.
     */
    void (*qp_post)(struct rdmx_qp *qp, uint64_t first);

    /*
     * Optional, for a back end that offers the sinks with a ring. Write request @seq, which is
     * whole in its slot, at the ring's head; take those from @seq on out again; give the latest the
     * flags that its slot now has. qp_post() still writes the requests from qp->staged_end on.
     */
    void (*qp_stage)(struct rdmx_qp *qp, uint64_t seq);
    void (*qp_unstage)(struct rdmx_qp *qp, uint64_t seq);
    void (*qp_signal_last)(struct rdmx_qp *qp);
    /* Likewise: fill in the image of @step, for any QP of the type of @qp. */
    void (*qp_encode)(const struct rdmx_qp *qp, struct step *step);

    /*
     * Optional, for the QP of a CQ with RDMX_CQ_TRIGGERS, which never stages. As qp_post(), but
     * leave the doorbell to the stores in @info. The last request is signalled.
     */
    void (*qp_hand_over)(struct rdmx_qp *qp, uint64_t first, struct rdmx_trigger_info *info);
    /* One past the last request in flight that the device has been told of. */
    uint64_t (*qp_fired)(const struct rdmx_qp *qp);
};

/* Each allocates its context and fills it in. @opts has the variables merged in. */
int rdmxi_shm_open(const struct rdmx_ctx_opts *opts, struct rdmx_ctx **out);
/* With no @address, it listens on the one that reaches @servers, or else the variables' store. */
int rdmxi_tcp_open(const struct rdmx_ctx_opts *opts, const char *address, const char *servers,
                   struct rdmx_ctx **out);
/* Gives -ENXIO, and only then, if no device was named and the host has none at all. */
int rdmxi_verbs_open(const struct rdmx_ctx_opts *opts, struct rdmx_ctx **out);

/*
 * Move a verbs context that has no objects yet to the mlx5 back end, if it is a ConnectX and passes
 * a loopback check; else add why not to its reason. If @required, skip the check, or fail.
 */
int rdmxi_mlx5_take_over(struct rdmx_ctx *ctx, bool required);
/* On the verbs back end: withdraw what a ConnectX claims and fails to do in loopback. */
void rdmxi_mlx5_check_claims(struct rdmx_ctx *ctx);
/* Whether atomics work on this new on-chip region. If not, its context now emulates them. */
bool rdmxi_mlx5_check_on_chip(struct rdmx_mr *mr);

/* Fill in what @opts leaves unset from the RDMX_* variables, and check the values. */
int rdmxi_settings_from_env(struct rdmx_ctx_opts *opts);
/* Fill in what is still unset from the file that @opts names, if any, for this kind of device. */
int rdmxi_settings_from_file(struct rdmx_ctx_opts *opts, uint32_t vendor_id, uint32_t part_id);
/* Give the timers, attempts and read depth that are still unset their defaults. */
void rdmxi_settings_defaults(struct rdmx_ctx_opts *opts);

/* The bytes of a packed QP address. */
void rdmxi_endpoint_pack(const struct endpoint *endpoint, struct rdmx_qp_addr *out);
int rdmxi_endpoint_unpack(const struct rdmx_qp_addr *addr, struct endpoint *out);

/*
 * The public open calls, around an object of the caller's; backend/verbs/ checks and describes it.
 * The context takes its first reference and the checks of rdmx_ctx_open() from ctx_finish().
 */
void rdmxi_ctx_finish(struct rdmx_ctx *ctx);
int rdmxi_mr_open(const struct rdmx_mr *wanted, struct rdmx_mr **out);
int rdmxi_cq_open(struct rdmx_ctx *ctx, const struct backend *backend,
                  const struct rdmx_cq_opts *opts, void *adopted, struct rdmx_cq **out);
/*
 * For an adopted QP, opts->depth is all that its send queue holds, and qp_open() sets qp->state and
 * qp->peer to what it finds.
 */
int rdmxi_qp_open(struct rdmx_cq *cq, const struct rdmx_qp_opts *opts, void *adopted,
                  struct rdmx_qp **out);

/*
 * Reports. One that no longer matters, such as a flush behind a failure, is ignored. After a
 * failure the core stops the QP and flushes both its queues, once the back end has returned.
 */

/* Request @seq has succeeded, with all before it. Any number of them may be signalled. */
void rdmxi_request_done(struct rdmx_qp *qp, uint64_t seq);

/* Request @seq has failed with @status, and all before it succeeded. @detail may be NULL. */
COLD void rdmxi_request_failed(struct rdmx_qp *qp, uint64_t seq, int status,
                               const struct verbs_detail *detail);

/*
 * The receive in @slot, of the QP's SRQ if it has one, has ended. Of @report the back end sets op,
 * status, len, flags, imm, sender and the detail.
 */
void rdmxi_recv_done(struct rdmx_qp *qp, uint32_t slot, const struct rdmx_completion *report);

/* The same for the XRC SRQ of @cq, if it has one. */
void rdmxi_xrc_recv_done(struct rdmx_cq *cq, uint32_t slot, const struct rdmx_completion *report);

/* Pass a whole completion to the user, for a request that is not ours. */
void rdmxi_cq_push(struct rdmx_cq *cq, const struct rdmx_completion *done);

/* The first place in the list of @cq whose QP has at least this number. */
HOT_INLINE uint32_t cq_lower_bound(const struct rdmx_cq *cq, uint32_t number)
{
    uint32_t low = 0, high = cq->qp_count;

    while (low < high) {
        uint32_t middle = low + (high - low) / 2;

        if (cq->qps[middle]->self.number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The QP of @cq that was last looked up by a number like this one, or NULL. */
#define cq_recent(cq, number) ((cq)->recent[(number) % ARRAY_LEN((cq)->recent)])

/* The QP of @cq with this number, or NULL if it has closed. */
HOT_INLINE struct rdmx_qp *cq_find(struct rdmx_cq *cq, uint32_t number)
{
    struct rdmx_qp **recent = &cq_recent(cq, number);

    if (likely(*recent) && likely((*recent)->self.number == number))
        return *recent;

    uint32_t at = cq_lower_bound(cq, number);

    *recent = at < cq->qp_count && cq->qps[at]->self.number == number ? cq->qps[at] : NULL;
    return *recent;
}

static inline void detail_set(struct rdmx_completion *done, const struct verbs_detail *detail)
{
    _Static_assert(sizeof(*detail) <= sizeof(done->private_), "the detail must fit");
    memset(done->private_, 0, sizeof(done->private_));
    memcpy(done->private_, detail, sizeof(*detail));
}

static inline struct verbs_detail detail_get(const struct rdmx_completion *done)
{
    struct verbs_detail detail = {0};

    /* A request of ours that succeeded has none, which keeps its completion cheap. */
    if (done->status || done->op >= RDMX_OP_RECV)
        memcpy(&detail, done->private_, sizeof(detail));
    return detail;
}

#endif
