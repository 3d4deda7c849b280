/* What the layer prints. */
#include <cstdarg>
#include <cstdio>

#include "objects.h"

namespace rdmx_compat
{

static const char *const state_names[] = {"RESET", "INIT", "RTR", "RTS", "ERR"};

/* NOLINTNEXTLINE(cert-dcl50-cpp): a C variadic has its format checked by the compiler */
bool report(const char *call, const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    fprintf(stderr, "rdmx: %s: %s\n", call, text);
    return false;
}

bool report_last_error(const char *call)
{
    return report(call, "%s", rdmx_last_error());
}

void report_unknown(const char *call, const ibv_qp *qp)
{
    report(call, "the QP is %s",
           qp ? "not from createQueuePair(), or was destroyed; create it there"
              : "NULL; check what createQueuePair() returned");
}

void report_not_ready(const char *call, rdmx_qp *qp)
{
    rdmx_qp_info info = {};

    info.size = sizeof(info);
    rdmx_qp_query(qp, &info);
    report(call, "the QP is in %s; %s", state_names[info.state],
           info.state == RDMX_QP_ERR
               ? "poll its CQ for the failure, then destroy both ends' QPs and connect new ones"
               : "check what modifyQPtoInit(), modifyQPtoRTR() and modifyQPtoRTS() returned");
}

} // namespace rdmx_compat

using namespace rdmx_compat;

void rdmaQueryQueuePair(ibv_qp *qp)
{
    Qp *record = find_qp(__func__, qp);
    rdmx_qp_info info = {};

    if (!record)
        return;
    info.size = sizeof(info);

    const std::lock_guard<SharedLock> guard(*record->cq->lock);

    if (check(__func__, rdmx_qp_query(record->handle.get(), &info)))
        printf("QP %u is in IBV_QPS_%s\n", info.number, state_names[info.state]);
}

void checkDMSupported(ibv_context *ctx)
{
    RdmaContext named;

    named.ctx = ctx;

    const Context *context = find_context(__func__, &named);

    if (!context)
        return;
    kMaxDeviceMemorySize = static_cast<int>(context->info.on_chip_bytes);
    printf("%s %s %d KiB of on-chip memory\n", context->info.device,
           context->info.on_chip == RDMX_EMULATED ? "emulates" : "has", kMaxDeviceMemorySize >> 10);
}
