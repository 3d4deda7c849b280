/*
 * What rdma-core has gained since release 32, declared so that the headers of any release will do.
 * Whether it is there shows when the libraries are loaded.
 */
#ifndef RDMX_BACKEND_VERBS_OLDER_H
#define RDMX_BACKEND_VERBS_OLDER_H

#include <infiniband/mlx5dv.h>

/* What ibv_is_fork_initialized() returns. */
enum fork_status {
    FORK_DISABLED,
    FORK_ENABLED,
};

/* Each is NULL if the library lacks it. */
struct verbs_later {
    struct ibv_mr *(*ibv_reg_dmabuf_mr)(struct ibv_pd *pd, uint64_t offset, size_t len,
                                        uint64_t iova, int fd, int access);
    enum fork_status (*ibv_is_fork_initialized)(void);
    /* Never called: it came with raw WQEs, which have no symbol of their own. */
    void *mlx5dv_qp_cancel_posted_send_wrs;
};

#define IBVERBS_LATER_SYMBOLS(X)                                                                   \
    X(ibv_reg_dmabuf_mr, "1.12")                                                                   \
    X(ibv_is_fork_initialized, "1.13")
#define MLX5_LATER_SYMBOLS(X) X(mlx5dv_qp_cancel_posted_send_wrs, "1.20")

/* A raw WQE is posted through a field of a struct, so that does take the headers of release 36. */
#ifndef RDMX_NO_RAW_WQE
#define verbs_has_raw_wqes(later) ((later)->mlx5dv_qp_cancel_posted_send_wrs != NULL)
#else
#define verbs_has_raw_wqes(later)  ((void)(later), false)
#define MLX5DV_QP_EX_WITH_RAW_WQE  0
#define mlx5dv_wr_raw_wqe(qp, wqe) __builtin_unreachable()
#endif

#endif
