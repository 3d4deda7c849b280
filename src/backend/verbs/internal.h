/* What the files of the verbs back end share among themselves. */
#ifndef RDMX_BACKEND_VERBS_INTERNAL_H
#define RDMX_BACKEND_VERBS_INTERNAL_H

#include <arpa/inet.h>

#include "backend/verbs/verbs.h"
#include "rdmx_verbs.h"
#include "util/error.h"

#define PKEY_PARTITION 0x7fff /* the top bit tells full members from limited ones */

/* A provider need not set errno when it returns NULL. */
static inline int verbs_errno(void)
{
    return errno > 0 ? errno : EIO;
}

static inline uint32_t mtu_to_bytes(enum ibv_mtu mtu)
{
    return UINT32_C(128) << mtu;
}

static inline uint8_t verbs_link_layer(const struct ibv_context *raw,
                                       const struct ibv_port_attr *port)
{
    if (raw->device->transport_type == IBV_TRANSPORT_IWARP)
        return RDMX_LINK_LAYER_IWARP;
    return port->link_layer == IBV_LINK_LAYER_ETHERNET ? RDMX_LINK_LAYER_ROCE
                                                       : RDMX_LINK_LAYER_INFINIBAND;
}

/* The verbs form of the RDMX_REMOTE_* rights in @access. A device refuses those that it lacks. */
static inline unsigned remote_rights(const struct verbs_ctx *ctx, unsigned access)
{
    return (access & RDMX_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
           (access & RDMX_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (access & RDMX_REMOTE_ATOMIC && ctx->atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

/* One attempt lasts 4096 ns times two to this power. Zero would mean for ever. */
static inline uint8_t ack_timeout_code(uint32_t timeout_us)
{
    uint8_t code = 1;

    while (UINT64_C(4096) << code < UINT64_C(1000) * timeout_us)
        code++;
    return code;
}

/* The port on which @qp starts. */
static inline uint8_t first_port(const struct verbs_qp *qp)
{
    const struct verbs_ctx *ctx = to_verbs_ctx(qp->core.ctx);

    return qp->swapped ? ctx->alt_port : ctx->port;
}

/* load.c */
int rdmxi_verbs_load(struct verbs_lib *lib);
bool rdmxi_verbs_load_mlx5(struct verbs_lib *lib);
int rdmxi_verbs_query_device(const struct verbs_lib *lib, struct ibv_context *raw,
                             struct ibv_device_attr_ex *attr);
int rdmxi_verbs_query_port(const struct verbs_lib *lib, struct ibv_context *raw, uint32_t port,
                           struct ibv_port_attr *attr);

/* cm_listener.c. The second undoes the first, whether or not that succeeded. */
int rdmxi_cm_open(struct verbs_ctx *ctx);
void rdmxi_cm_close(struct verbs_ctx *ctx);

/* cm.c. The first gives @qp a link if it connects by rdma_cm, and the last two are for such QPs. */
int rdmxi_cm_attach(struct verbs_qp *qp);
void rdmxi_cm_detach(struct verbs_qp *qp);
int rdmxi_cm_modify(struct verbs_qp *qp, enum rdmx_qp_state to);
enum rdmx_qp_state rdmxi_cm_state(struct verbs_qp *qp, enum rdmx_qp_state on_device);

/* iwarp.c */
int rdmxi_iwarp_take_over(struct verbs_ctx *ctx);

/* fork.c */
/* Returns whether libibverbs now hides registered pages from children. */
bool rdmxi_verbs_allow_fork(const struct verbs_lib *lib);
/* The first follows opening the device, whether or not it succeeds, and the second undoes both. */
int rdmxi_verbs_keep_from_children(struct verbs_ctx *ctx);
void rdmxi_verbs_close_device(struct verbs_ctx *ctx);

/* detect.c. Each sets the context's raw device, port, name, NUMA node and reason. */
int rdmxi_verbs_detect(struct verbs_ctx *ctx, const struct rdmx_ctx_opts *opts);
int rdmxi_verbs_detect_port(struct verbs_ctx *ctx, struct ibv_context *raw, const char *device);

/* route.c */
int rdmxi_verbs_address_port(struct verbs_ctx *ctx, const struct ibv_port_attr *port);
/* Where the port now has what the context chose. A subnet manager or the kernel may move each. */
void rdmxi_verbs_refresh(const struct rdmx_ctx *handle, struct rdmx_ctx_info *info);
bool rdmxi_verbs_port_is_up(const struct verbs_ctx *ctx, uint8_t port);
bool rdmxi_verbs_is_down(const struct rdmx_ctx *handle);
uint16_t rdmxi_verbs_current_lid(const struct verbs_ctx *ctx);
uint16_t rdmxi_verbs_current_pkey_index(const struct verbs_ctx *ctx, uint8_t port);
int rdmxi_verbs_route(struct verbs_ctx *ctx, const struct endpoint *peer, struct ibv_ah_attr *out);
COLD int rdmxi_verbs_route_failed(const struct verbs_ctx *ctx, const struct endpoint *peer,
                                  const char *step, int error);
int rdmxi_verbs_ah_open(struct rdmx_ah *handle);
void rdmxi_verbs_ah_close(struct rdmx_ah *handle);

/* events.c */
void rdmxi_verbs_watch_in(struct verbs_ctx *ctx, struct verbs_watches *list,
                          struct verbs_watch *watch, const void *raw, void *handle);
void rdmxi_verbs_watch(struct verbs_ctx *ctx, struct verbs_watch *watch, const void *raw,
                       void *handle);
void rdmxi_verbs_unwatch(struct verbs_ctx *ctx, struct verbs_watch *watch);
int rdmxi_verbs_set_nonblocking(int fd);
/* The device's own descriptor, and its next event. */
int rdmxi_verbs_async_fd(const struct verbs_ctx *ctx);
int rdmxi_verbs_read_event(struct verbs_ctx *ctx, struct rdmx_event *out);

/* paths.c */
void rdmxi_paths_init(struct verbs_keeper *keeper);
int rdmxi_paths_detect(struct verbs_ctx *ctx, const struct ibv_device_attr *device);
void rdmxi_paths_close(struct verbs_ctx *ctx);
/* Give a QP in RESET the addresses that its ports have now. */
void rdmxi_paths_choose(struct verbs_qp *qp);
/* If a QP in RTS can have an alternate path, keep one loaded until it is forgotten. */
int rdmxi_paths_keep(struct verbs_qp *qp);
void rdmxi_paths_forget(struct verbs_qp *qp);
int rdmxi_paths_describe(struct rdmx_qp *handle, struct rdmx_qp_info *info);
int rdmxi_paths_event_fd(struct rdmx_ctx *handle);
int rdmxi_paths_poll_event(struct rdmx_ctx *handle, struct rdmx_event *out);

/* xrc.c. The last two return NULL with errno set, like the calls that they stand in for. */
int rdmxi_xrc_detect(struct verbs_ctx *ctx, const struct ibv_device_attr *device);
struct ibv_srq *rdmxi_xrc_create_srq(struct rdmx_srq *srq, struct ibv_srq_attr limits);
struct ibv_qp *rdmxi_xrc_create_target(struct verbs_ctx *ctx);

/* memory.c */
COLD int rdmxi_verbs_create_failed(const struct verbs_ctx *ctx, const char *what, int error);
COLD int rdmxi_verbs_no_doorbell(const struct verbs_ctx *ctx);
bool rdmxi_verbs_has_dmabuf(const struct verbs_ctx *ctx);
int rdmxi_verbs_mr_open(struct rdmx_mr *handle);
void rdmxi_verbs_mr_close(struct rdmx_mr *handle);
/* On Soft-RoCE and iWARP: the open region that has these bytes under that key, or NULL. */
const struct rdmx_mr *rdmxi_verbs_region_of(struct verbs_ctx *ctx, struct rdmx_local local,
                                            size_t len);
COLD bool rdmxi_verbs_buffers_are_sound(struct verbs_ctx *ctx, const struct request *req);
void *rdmxi_verbs_result_of(struct verbs_ctx *ctx, const struct request *req);
int rdmxi_verbs_mr_load(const struct rdmx_mr *handle, void *dst, size_t offset, size_t len);
int rdmxi_verbs_mr_store(struct rdmx_mr *handle, size_t offset, const void *src, size_t len);

/* queues.c */
int rdmxi_verbs_cq_open(struct rdmx_cq *handle);
void rdmxi_verbs_cq_close(struct rdmx_cq *handle);
int rdmxi_verbs_cq_arm(struct rdmx_cq *handle);
int rdmxi_verbs_srq_open(struct rdmx_srq *handle);
void rdmxi_verbs_srq_close(struct rdmx_srq *handle);
int rdmxi_verbs_srq_arm(struct rdmx_srq *handle, uint32_t limit);

/* qp.c */
int rdmxi_verbs_qp_open(struct rdmx_qp *handle);
void rdmxi_verbs_qp_close(struct rdmx_qp *handle);
int rdmxi_verbs_qp_modify(struct rdmx_qp *handle, enum rdmx_qp_state to);
/* The same, with no regard to rdma_cm. */
int rdmxi_verbs_step(struct verbs_qp *qp, enum rdmx_qp_state to);
void rdmxi_verbs_check_order(struct verbs_qp *qp);
int rdmxi_verbs_qp_state(struct rdmx_qp *handle);
int rdmxi_verbs_qp_query(const struct verbs_qp *qp, int mask, struct ibv_qp_attr *attr);
/* Learn how far the user has taken the verbs QP, and to whom. */
int rdmxi_verbs_qp_inspect(struct verbs_qp *qp);
/* Each returns the positive errno of ibv_modify_qp(), and sets no sentence. */
int rdmxi_verbs_to_init(const struct verbs_qp *qp);
int rdmxi_verbs_to_rtr(const struct verbs_qp *qp, const struct ibv_ah_attr *route);
int rdmxi_verbs_to_rts(const struct verbs_qp *qp);

/* connectx.c */
void rdmxi_connectx_detect(struct verbs_ctx *ctx, const struct ibv_device_attr *device);
struct ibv_qp *rdmxi_connectx_create_qp(struct verbs_qp *qp, const struct ibv_qp_init_attr *basic);
int rdmxi_connectx_check_wakeups(const struct verbs_ctx *ctx);
bool rdmxi_connectx_needs_page(struct verbs_ctx *ctx, const struct rdmx_qp *qp);
void rdmxi_connectx_free_doorbell(const struct verbs_ctx *ctx, struct verbs_doorbell *doorbell);
int rdmxi_connectx_fill_av(const struct verbs_ctx *ctx, struct verbs_ah *ah);

#define DOORBELL_CURE                                                                              \
    "each context takes some (UARs), so run fewer processes or contexts on this host, or raise "   \
    "PF_LOG_BAR_SIZE with mlxconfig (on rdmx sim, --doorbell-pages)"

/* firmware.c */
void rdmxi_firmware_describe(struct verbs_ctx *ctx);
/* Whether nothing passes a write to @raw, an RC QP in RTS or a DC target. */
bool rdmxi_firmware_keeps_order(const struct verbs_ctx *ctx, struct ibv_qp *raw);

/* marks.c */
/* Decide whether @qp is guarded, once it knows its peer. */
int rdmxi_verbs_marks_init(struct verbs_qp *qp);
void rdmxi_verbs_mark(struct verbs_qp *qp, uint64_t seq);
/* The device says that all up to @last have succeeded. Fail @qp at an atomic with no result. */
void rdmxi_verbs_check_marks(struct verbs_qp *qp, uint64_t last);

/* post.c */
int rdmxi_verbs_prebuild(struct verbs_qp *qp);
void rdmxi_verbs_qp_post(struct rdmx_qp *handle, uint64_t first);
void rdmxi_verbs_post_iwarp(struct rdmx_qp *handle, uint64_t first);
int rdmxi_verbs_qp_recv(struct rdmx_qp *handle, uint32_t slot, const struct rdmx_sge *sges,
                        size_t count);
int rdmxi_verbs_srq_recv(struct rdmx_srq *handle, uint32_t slot, const struct rdmx_sge *sges,
                         size_t count);

/* completion.c */
int rdmxi_verbs_cq_reap(struct rdmx_cq *handle, int max);
int rdmxi_verbs_cq_poll_one(struct rdmx_cq *cq, struct rdmx_completion *out);

/* A wr_id is the prefix, bits for receives, and a receive's slot or a request's low bits. */
#define WR_ID_PREFIX_SHIFT 48
#define WR_ID_OURS         ((uint64_t)RDMX_WR_ID_PREFIX << WR_ID_PREFIX_SHIFT)
#define WR_ID_RECV         (UINT64_C(1) << 47)
#define WR_ID_XRC          (UINT64_C(1) << 46)
#define WR_ID_NUMBER       UINT32_MAX

HOT_INLINE uint64_t request_id(uint64_t seq)
{
    return WR_ID_OURS | (seq & WR_ID_NUMBER);
}

/* The full number of the request in flight that has @id. */
HOT_INLINE uint64_t request_seq(const struct rdmx_qp *qp, uint64_t id)
{
    return qp->done + ((id - qp->done) & WR_ID_NUMBER);
}

#endif
