#include "Rdma.h"

#if defined(RDMX_COMPAT_SHERMAN_H)
#define DIALECT "sherman"
#elif defined(RDMX_COMPAT_SMART_H)
#define DIALECT "smart"
#elif defined(RDMX_COMPAT_CHIME_H)
#define DIALECT "chime"
#else
#define DIALECT "deft"
#endif

int main()
{
    RdmaContext context;

    if (!createContext(&context))
        return 1;
    printf(DIALECT " on %s\n", ibv_get_device_name(context.ctx->device));
    return destoryContext(&context) ? 0 : 1;
}
