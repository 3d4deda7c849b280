#include "provider.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

#define STUBBED(X)                                                                                 \
    X(ibv_open_device)                                                                             \
    X(ibv_create_qp)                                                                               \
    X(ibv_modify_qp)                                                                               \
    X(ibv_query_pkey)                                                                              \
    X(ibv_reg_mr_iova2)                                                                            \
    X(ibv_dereg_mr)                                                                                \
    X(ibv_is_fork_initialized)                                                                     \
    X(ibv_fork_init)                                                                               \
    X(mlx5dv_is_supported)                                                                         \
    X(mlx5dv_qp_ex_from_ibv_qp_ex)                                                                 \
    X(mlx5dv_devx_general_cmd)

struct provider provider;

static struct {
#define X(name) __typeof__(name) *(name);
    STUBBED(X)
#undef X
    struct verbs_context context;
    struct mlx5dv_qp_ex qp;
} real;

static int query_device(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                        struct ibv_device_attr_ex *attr, size_t size)
{
    int error = real.context.query_device_ex(context, input, attr, size);

    if (provider.no_atomics)
        attr->orig_attr.atomic_cap = IBV_ATOMIC_NONE;
    return error;
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                      size_t size)
{
    int error = real.context.query_port(context, port, attr, size);

    attr->pkey_tbl_len = 2;
    return error;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
    for (*bad = first; provider.inline_grant && first; first = first->next)
        if (first->send_flags & IBV_SEND_INLINE && first->sg_list->length > provider.inline_grant)
            return EINVAL;
    return real.context.context.ops.post_send(qp, *bad, bad);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t len,
                                unsigned access)
{
    if (provider.broken_on_chip)
        access &= ~(unsigned)IBV_ACCESS_REMOTE_ATOMIC;
    provider.last_access = access;
    return real.context.reg_dm_mr(pd, dm, offset, len, access);
}

static struct ibv_context *stub_ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = real.ibv_open_device(device);
    struct verbs_context *extended = context ? verbs_get_ctx(context) : NULL;

    if (extended) {
        real.context = *extended;
        extended->query_device_ex = query_device;
        extended->query_port = query_port;
        extended->reg_dm_mr = reg_dm_mr;
        context->ops.post_send = post_send;
    }
    return context;
}

static struct ibv_qp *stub_ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
    if (provider.inline_limit &&
        (attr->cap.max_inline_data > provider.inline_limit || attr->qp_type == IBV_QPT_UC))
        return NULL;

    struct ibv_qp *qp = real.ibv_create_qp(pd, attr);

    if (provider.inline_grant && attr->cap.max_inline_data > provider.inline_grant)
        attr->cap.max_inline_data = provider.inline_grant;
    return qp;
}

static int stub_ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *wanted, int mask)
{
    struct ibv_qp_attr attr = *wanted;

    if (provider.no_atomics && attr.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC)
        return EOPNOTSUPP;
    if (provider.reset_is_error && attr.qp_state == IBV_QPS_RESET)
        attr.qp_state = IBV_QPS_ERR;
    if (provider.broken_dc && qp->qp_type == IBV_QPT_DRIVER)
        attr.qp_access_flags = 0;
    if (mask & IBV_QP_PKEY_INDEX) {
        provider.last_pkey_index = attr.pkey_index;
        attr.pkey_index = 0;
    }
    return real.ibv_modify_qp(qp, &attr, mask);
}

static int stub_ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
    *pkey = 0;
    return index == provider.swapped_pkeys ? real.ibv_query_pkey(context, port, 0, pkey) : 0;
}

static int advise(void *data, size_t len, int advice)
{
    size_t offset = (uintptr_t)data % (size_t)getpagesize();

    return provider.old_kernel ? madvise((char *)data - offset, offset + len, advice) : 0;
}

static struct ibv_mr *stub_ibv_reg_mr_iova2(struct ibv_pd *pd, void *data, size_t len,
                                            uint64_t iova, unsigned access)
{
    provider.last_access = access;
    if ((provider.relaxed_only && !(access & IBV_ACCESS_RELAXED_ORDERING)) ||
        (provider.no_atomics && access & IBV_ACCESS_REMOTE_ATOMIC)) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    return advise(data, len, MADV_DONTFORK) ? NULL
                                            : real.ibv_reg_mr_iova2(pd, data, len, iova, access);
}

static int stub_ibv_dereg_mr(struct ibv_mr *mr)
{
    provider.failed_unhidings += advise(mr->addr, mr->length, MADV_DOFORK) != 0;
    return real.ibv_dereg_mr(mr);
}

static enum ibv_fork_status stub_ibv_is_fork_initialized(void)
{
    return provider.old_kernel ? IBV_FORK_DISABLED : real.ibv_is_fork_initialized();
}

static int stub_ibv_fork_init(void)
{
    return provider.old_kernel ? 0 : real.ibv_fork_init();
}

static bool stub_mlx5dv_is_supported(struct ibv_device *device)
{
    return !provider.other_vendor && real.mlx5dv_is_supported(device);
}

/* The first byte of a masked atomic gives its size, and bytes 24 to 27 over RC its key. */
static void post_raw(struct mlx5dv_qp_ex *qp, const void *wqe)
{
    uint8_t copy[256];
    const uint8_t *bytes = wqe;

    memcpy(copy, wqe, (size_t)bytes[7] * 16);
    if (bytes[0] == 0x0a)
        copy[27] ^= 0xff;
    real.qp.wr_raw_wqe(qp, copy);
}

static struct mlx5dv_qp_ex *stub_mlx5dv_qp_ex_from_ibv_qp_ex(struct ibv_qp_ex *ex)
{
    struct mlx5dv_qp_ex *qp = real.mlx5dv_qp_ex_from_ibv_qp_ex(ex);

    if (provider.broken_wide && ex->qp_base.qp_type == IBV_QPT_RC) {
        real.qp = *qp;
        qp->wr_raw_wqe = post_raw;
    }
    return qp;
}

/* The general capabilities follow 16 bytes of header. */
static int stub_mlx5dv_devx_general_cmd(struct ibv_context *context, const void *in, size_t in_len,
                                        void *out, size_t out_len)
{
    int error = real.mlx5dv_devx_general_cmd(context, in, in_len, out, out_len);
    bool general = ((const uint8_t *)in)[7] == 1;
    uint8_t *caps = (uint8_t *)out + 16;

    if (general && provider.relaxed_only)
        caps[117] |= 0x40;
    if (general && provider.mute_on_order)
        caps[12] &= ~0x20;
    return error;
}

/* The library finds every verb through this. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
EXPORTED void *dlvsym(void *library, const char *name, const char *version)
{
    void *(*next)(void *, const char *, const char *);
    void *found = dlsym(RTLD_NEXT, "dlvsym");

    memcpy(&next, &found, sizeof(found));
    found =
        provider.old_libmlx5 && !strcmp(version, "MLX5_1.20") ? NULL : next(library, name, version);
#define X(symbol)                                                                                  \
    if (found && strcmp(name, #symbol) == 0) {                                                     \
        memcpy(&real.symbol, &found, sizeof(found));                                               \
        memcpy(&found, &(__typeof__(symbol) *){stub_##symbol}, sizeof(found));                     \
    }
    STUBBED(X)
#undef X
    return found;
}

EXPORTED int uname(struct utsname *name)
{
    int rc = (int)syscall(SYS_uname, name);

    if (provider.old_kernel)
        memcpy(name->release, "5.4.0", sizeof("5.4.0"));
    return rc;
}
