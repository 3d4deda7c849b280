/* Preloaded, this makes rdmx_qp_read() leave out the last byte and still succeed. */
#include <dlfcn.h>

#include <rdmx/rdma.h>

int rdmx_qp_read(struct rdmx_qp *qp, struct rdmx_local dst, struct rdmx_remote src, size_t len,
                 uint64_t tag, unsigned flags)
{
    __typeof__(&rdmx_qp_read) real = dlsym(RTLD_NEXT, "rdmx_qp_read");

    return real(qp, dst, src, len - (len > 1), tag, flags);
}
