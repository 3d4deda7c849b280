/* Regions, in the caller's memory and on the device. */
#include <cinttypes>

#include "objects.h"

namespace rdmx_compat
{
namespace
{

struct Mr {
    const Context *context;
    Handle<rdmx_mr, rdmx_mr_close> handle;
    Handle<ibv_mr, ibv_dereg_mr> zero_based; /* a second view of it, in place of on-chip memory */
};

ibv_mr *publish(const char *call, std::unique_ptr<Mr> record)
{
    ibv_mr *raw = record->zero_based.get();

    if (!raw && !check(call, rdmx_mr_to_verbs(record->handle.get(), &raw)))
        return nullptr;
    Registry<Mr>::add(raw, std::move(record));
    return raw;
}

bool may_emulate()
{
    const char *native_only = getenv("RDMX_NATIVE_ONLY");

    return !native_only || strcmp(native_only, "1") != 0;
}

/* Callers fix the size in their source and never test for NULL, so slower memory beats none. */
bool allocate_in_host_memory(const char *call, Mr &record, size_t len)
{
    unsigned rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    rdmx_mr *handle = nullptr;

    if (record.context->info.atomics != RDMX_ABSENT)
        rights |= IBV_ACCESS_REMOTE_ATOMIC;
    report(call, "%s. Using host memory instead, which RDMX_NATIVE_ONLY=1 forbids",
           rdmx_last_error());
    if (!check(call, rdmx_mr_alloc(record.context->handle.get(), len, 0, &handle)))
        return false;
    record.handle.reset(handle);

    /* Some firmware has only relaxed keys. The library knows, and keeps the order itself there. */
    for (const unsigned order : {0U, unsigned{IBV_ACCESS_RELAXED_ORDERING}})
        if (!record.zero_based && (!order || record.context->info.write_order != RDMX_NATIVE))
            record.zero_based.reset(ibv_reg_mr_iova2(
                record.context->pd, rdmx_mr_local(handle, 0).addr, len, 0, rights | order));
    return record.zero_based ||
           report(call, "cannot register %zu bytes: %s; check ulimit -l", len, strerror(errno));
}

} // namespace

int dereg_mr(ibv_mr *mr)
{
    return Registry<Mr>::take(mr) ? 0 : ibv_dereg_mr(mr);
}

void close_regions(const Context *context)
{
    for (const void *raw : Registry<Mr>::select([=](Mr &mr) { return mr.context == context; }))
        Registry<Mr>::take(raw);
}

} // namespace rdmx_compat

using namespace rdmx_compat;

ibv_mr *createMemoryRegion(uint64_t mm, uint64_t mmSize, RdmaContext *ctx)
{
    auto record = std::make_unique<Mr>();
    rdmx_mr *handle = nullptr;

    record->context = find_context(__func__, ctx);
    if (!record->context)
        return nullptr;
    if (mm == UINTPTR_MAX) {
        report(__func__,
               "the address is MAP_FAILED, so mmap() of these %" PRIu64 " bytes failed; if it asks "
               "for MAP_HUGETLB, reserve pages with sysctl vm.nr_hugepages=%" PRIu64
               " or more, or drop that flag",
               mmSize, (mmSize >> 21) + 1);
        return nullptr;
    }

    const int rc = rdmx_mr_register(record->context->handle.get(), reinterpret_cast<void *>(mm),
                                    mmSize, RDMX_REMOTE_ALL, &handle);

    if (rc == -EFAULT || !mm) {
        report(__func__,
               "some of the %" PRIu64 " bytes at %#" PRIx64 " are not mapped, or not writable; "
               "check their allocation and its size",
               mmSize, mm);
        return nullptr;
    }
    if (!check(__func__, rc))
        return nullptr;
    record->handle.reset(handle);
    return publish(__func__, std::move(record));
}

ibv_mr *createMemoryRegionOnChip(uint64_t /* mm */, uint64_t mmSize, RdmaContext *ctx)
{
    auto record = std::make_unique<Mr>();
    const size_t len = (mmSize + 7) & ~uint64_t{7};
    rdmx_mr *handle = nullptr;

    record->context = find_context(__func__, ctx);
    if (!record->context)
        return nullptr;

    const int rc =
        rdmx_mr_alloc_on_chip(record->context->handle.get(), len, RDMX_REMOTE_ALL, &handle);

    record->handle.reset(handle);
    if (rc == -ENOSPC && may_emulate() ? !allocate_in_host_memory(__func__, *record, len)
                                       : !check(__func__, rc))
        return nullptr;
    return publish(__func__, std::move(record));
}
