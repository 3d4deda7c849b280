/* Loading rdma-core at run time, so that one binary starts on a host that lacks it. */
#include <dlfcn.h>

#include "backend/verbs/internal.h"
#ifndef RDMX_NO_RDMA_CM
#include "backend/verbs/cm.h"
#endif

struct symbol {
    const char *name;
    const char *version;
    size_t offset;
};

#define X(name, version) {#name, "IBVERBS_" version, offsetof(struct verbs_lib, name)},
static const struct symbol required[] = {IBVERBS_SYMBOLS(X)};
#undef X
#define X(name, version) {#name, "IBVERBS_" version, offsetof(struct verbs_later, name)},
static const struct symbol later[] = {IBVERBS_LATER_SYMBOLS(X)};
#undef X
#define X(name, version) {#name, "MLX5_" version, offsetof(struct verbs_lib, name)},
static const struct symbol direct[] = {MLX5_SYMBOLS(X)};
#undef X
#define X(name, version) {#name, "MLX5_" version, offsetof(struct verbs_later, name)},
static const struct symbol later_direct[] = {MLX5_LATER_SYMBOLS(X)};
#undef X

/* Returns the name of a symbol that is missing, or NULL. */
static const char *bind_symbols(void *lib, void *library, const struct symbol *symbols,
                                size_t count)
{
    const char *missing = NULL;

    for (size_t i = 0; i < count; i++) {
        void *address = dlvsym(library, symbols[i].name, symbols[i].version);

        memcpy((char *)lib + symbols[i].offset, &address, sizeof(address));
        if (!address)
            missing = symbols[i].name;
    }
    return missing;
}

/* Providers register with libibverbs for good, so no library is ever unloaded. */
static void *open_library(const char *name)
{
    return dlopen(name, RTLD_NOW | RTLD_NODELETE);
}

int rdmxi_verbs_load(struct verbs_lib *lib)
{
    void *library = open_library("libibverbs.so.1");

    if (!library)
        return fail(ENODEV,
                    "libibverbs cannot be loaded (%s); install the packages libibverbs1 and "
                    "ibverbs-providers, or rdma-core",
                    dlerror());

    const char *missing = bind_symbols(lib, library, required, ARRAY_LEN(required));

    bind_symbols(&lib->later, library, later, ARRAY_LEN(later));
    dlclose(library);
    if (missing)
        return fail(ENODEV, "this libibverbs lacks %s; install rdma-core 32 or later", missing);
    return 0;
}

bool rdmxi_verbs_load_mlx5(struct verbs_lib *lib)
{
    void *library = open_library("libmlx5.so.1");

    if (!library)
        return false;

    const char *missing = bind_symbols(lib, library, direct, ARRAY_LEN(direct));

    bind_symbols(&lib->later, library, later_direct, ARRAY_LEN(later_direct));
    dlclose(library);
    return !missing;
}

#ifndef RDMX_NO_RDMA_CM
#define X(name, version) {#name, "RDMACM_" version, offsetof(struct cm_lib, name)},
static const struct symbol manager[] = {RDMACM_SYMBOLS(X)};
#undef X

int rdmxi_cm_load(struct cm_lib *lib)
{
    void *library = open_library("librdmacm.so.1");

    if (!library)
        return fail(ENODEV,
                    "librdmacm cannot be loaded (%s); install the package librdmacm1, or librdmacm",
                    dlerror());

    const char *missing = bind_symbols(lib, library, manager, ARRAY_LEN(manager));

    dlclose(library);
    if (missing)
        return fail(ENODEV, "this librdmacm lacks %s; install rdma-core 32 or later", missing);
    return 0;
}
#endif

/* The two queries below are header inlines that would link us against their fallbacks. */

int rdmxi_verbs_query_device(const struct verbs_lib *lib, struct ibv_context *raw,
                             struct ibv_device_attr_ex *attr)
{
    struct verbs_context *extended = verbs_get_ctx_op(raw, query_device_ex);

    memset(attr, 0, sizeof(*attr));

    int error = extended ? extended->query_device_ex(raw, NULL, attr, sizeof(*attr)) : EOPNOTSUPP;

    if (error == EOPNOTSUPP || error == ENOSYS)
        error = lib->ibv_query_device(raw, &attr->orig_attr);
    if (error)
        return fail(error, "%s does not answer a query: %s; see dmesg", raw->device->name,
                    strerror(error));
    return 0;
}

int rdmxi_verbs_query_port(const struct verbs_lib *lib, struct ibv_context *raw, uint32_t port,
                           struct ibv_port_attr *attr)
{
    struct verbs_context *extended = verbs_get_ctx_op(raw, query_port);

    memset(attr, 0, sizeof(*attr));

    int error = extended ? extended->query_port(raw, (uint8_t)port, attr, sizeof(*attr))
                         : (lib->ibv_query_port)(raw, (uint8_t)port, (void *)attr);

    if (error)
        return fail(error, "port %u of %s does not answer a query: %s; see dmesg", port,
                    raw->device->name, strerror(error));
    return 0;
}
