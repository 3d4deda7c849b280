/*
 * The numbers that Linux and the C library have gained since the oldest headers that we build with.
 * The simulator answers them all the same, as the program's libibverbs may be newer.
 */
#ifndef SIM_LINUX_H
#define SIM_LINUX_H

#include <linux/version.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SYS_pidfd_getfd
#define SYS_pidfd_getfd __NR_pidfd_getfd
#endif

/* The kernel's are enumerators. As macros, these do not clash with a distribution's backports. */
#if LINUX_VERSION_CODE < KERNEL_VERSION(5, 13, 0)
#define UVERBS_METHOD_REG_DMABUF_MR            4
#define UVERBS_ATTR_REG_DMABUF_MR_HANDLE       0
#define UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE    1
#define UVERBS_ATTR_REG_DMABUF_MR_OFFSET       2
#define UVERBS_ATTR_REG_DMABUF_MR_LENGTH       3
#define UVERBS_ATTR_REG_DMABUF_MR_IOVA         4
#define UVERBS_ATTR_REG_DMABUF_MR_FD           5
#define UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS 6
#define UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY    7
#define UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY    8

#define MLX5_IB_METHOD_QUERY_PORT        (1U << UVERBS_ID_NS_SHIFT)
#define MLX5_IB_ATTR_QUERY_PORT_PORT_NUM (1U << UVERBS_ID_NS_SHIFT)
#define MLX5_IB_ATTR_QUERY_PORT          (MLX5_IB_ATTR_QUERY_PORT_PORT_NUM + 1)
#endif

#endif
