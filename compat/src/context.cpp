/* Contexts: choosing the port that the caller and the environment mean, and routes from it. */
#include <algorithm>

#include "objects.h"

int kMaxDeviceMemorySize;

namespace rdmx_compat
{
namespace
{

const char *const create_call = "createContext";

bool is_set(const char *variable)
{
    const char *value = getenv(variable);

    return value && *value;
}

/* In the order of ibv_get_device_list(), which is what a devIndex counts in. */
std::vector<std::string> device_names()
{
    int count = 0;
    const Handle<ibv_device *, ibv_free_device_list> list(ibv_get_device_list(&count));
    std::vector<std::string> names;

    for (int i = 0; list && i < count; i++)
        names.emplace_back(ibv_get_device_name(list.get()[i]));
    return names;
}

/* Null if there is none. */
const std::string *pick(const std::vector<std::string> &names, int number, Numbering numbering)
{
    for (const std::string &name : names)
        if (numbering == Numbering::by_name &&
            name.substr(name.find_last_not_of("0123456789") + 1) == std::to_string(number))
            return &name;
    return number >= 0 && static_cast<size_t>(number) < names.size() ? &names[number] : nullptr;
}

/* The first device is often the control network's, and these programs take it by default. */
void warn_of_faster_port(const rdmx_ctx_info &info)
{
    std::vector<rdmx_port> ports(64);
    const rdmx_port *ours = nullptr, *best = nullptr;

    ports.resize(std::clamp(rdmx_port_list(64, ports.data()), 0, 64));
    for (const rdmx_port &port : ports) {
        if (strcmp(port.device, info.device) == 0 && port.port == info.port)
            ours = &port;
        if (!port.problem[0] && (!best || port.speed_mbps > best->speed_mbps))
            best = &port;
    }
    if (ours && best && best->speed_mbps > ours->speed_mbps)
        report(create_call, "using %s:%u as asked; RDMX_DEVICE=%s:%u would choose a faster port",
               ours->device, ours->port, best->device, best->port);
}

/* A GID index in the source is true of its author's hosts, so one that is wrong here gives way. */
rdmx_ctx *open_port(const char *device, int gid_index, bool *gid_replaced)
{
    rdmx_ctx_opts detected = {};
    rdmx_ctx *handle = nullptr;

    detected.size = sizeof(detected);
    detected.device = device;
    /* The library would settle for shared memory, which has no verbs objects. */
    detected.backend = device_names().empty() ? "verbs" : nullptr;

    rdmx_ctx_opts given = detected;

    given.flags = RDMX_CTX_GID_INDEX;
    given.gid_index = static_cast<uint32_t>(gid_index);
    if (gid_index >= 0 && !is_set("RDMX_GID_INDEX")) {
        if (rdmx_ctx_open(&given, &handle) == 0)
            return handle;
        *gid_replaced = true;
    }
    return check(create_call, rdmx_ctx_open(&detected, &handle)) ? handle : nullptr;
}

bool describe(const Context &context, const std::vector<std::string> &names, RdmaContext *out)
{
    RdmaContext filled;
    ibv_port_attr port = {};

    filled.devIndex = static_cast<uint8_t>(
        std::find(names.begin(), names.end(), context.info.device) - names.begin());
    filled.port = static_cast<uint8_t>(context.info.port);
    filled.gidIndex = std::max(context.info.gid_index, 0);
    filled.ctx = context.pd->context;
    filled.pd = context.pd;
    if (ibv_query_port(filled.ctx, filled.port, &port) != 0 ||
        ibv_query_gid(filled.ctx, filled.port, filled.gidIndex, &filled.gid) != 0)
        return report(create_call, "%s does not tell its address: %s; see dmesg",
                      context.info.device, strerror(errno));
    filled.lid = port.lid;
    *out = filled;
    return true;
}

} // namespace

bool open_context(RdmaContext *context, int device, Numbering numbering, uint8_t port,
                  int gid_index)
{
    static std::once_flag first;
    const std::vector<std::string> names = device_names();
    const std::string *name = pick(names, device, numbering);
    const bool overridden =
        is_set("RDMX_DEVICE") || is_set("RDMX_INCLUDE") || is_set("RDMX_EXCLUDE");

    if (!context)
        return report(create_call, "the RdmaContext is NULL");
    if (!name && !names.empty() && !overridden)
        return report(create_call,
                      "there is no device number %d, as this host has %zu; pass a lower one, or "
                      "set RDMX_DEVICE=%s",
                      device, names.size(), names[0].c_str());

    /* With no device to name, the library says what is wrong with the host. */
    const bool named = name && !overridden;
    const std::string port_name = named ? *name + ":" + std::to_string(port) : "";
    auto record = std::make_unique<Context>();
    const rdmx_ctx_info &info = record->info;
    bool gid_replaced = false;

    record->handle.reset(open_port(named ? port_name.c_str() : nullptr, gid_index, &gid_replaced));
    record->info.size = sizeof(record->info);
    if (!record->handle ||
        !check(create_call, rdmx_ctx_query(record->handle.get(), &record->info)) ||
        !check(create_call, rdmx_ctx_to_verbs(record->handle.get(), &record->pd)) ||
        !describe(*record, names, context))
        return false;

    /* These programs open a context for each thread, and once is enough to hear this. */
    std::call_once(first, [&] {
        kMaxDeviceMemorySize = static_cast<int>(info.on_chip_bytes);
        if (gid_replaced && info.link == RDMX_LINK_LAYER_ROCE)
            report(create_call,
                   "%s has no usable GID %d, so GID %d is used; RDMX_GID_INDEX chooses",
                   info.device, gid_index, info.gid_index);
        if (named && names.size() > 1)
            warn_of_faster_port(info);
    });
    intercept_posts(*record);
    Registry<Context>::add(context->ctx, std::move(record));
    return true;
}

Context *find_context(const char *call, const RdmaContext *context)
{
    Context *record = context ? Registry<Context>::find(context->ctx) : nullptr;

    if (!record)
        report(call, "the context is not open; check what createContext() returned");
    return record;
}

rdmx_verbs_addr peer_address(uint32_t lid, const uint8_t *gid)
{
    rdmx_verbs_addr peer = {};

    peer.size = sizeof(peer);
    peer.lid = lid;
    peer.psn = PSN;
    if (gid)
        memcpy(peer.gid, gid, sizeof(peer.gid));
    return peer;
}

} // namespace rdmx_compat

using namespace rdmx_compat;

bool destoryContext(RdmaContext *context)
{
    if (context && !context->ctx)
        return true;

    const Context *record = find_context(__func__, context);

    if (!record)
        return false;
    close_queues(record);
    close_regions(record);
    Registry<Context>::take(context->ctx);
    *context = RdmaContext();
    return true;
}

void fillAhAttr(ibv_ah_attr *attr, uint32_t remoteLid, uint8_t *remoteGid, RdmaContext *context)
{
    const Context *record = find_context(__func__, context);
    const rdmx_verbs_addr peer = peer_address(remoteLid, remoteGid);

    /* With no port in it, ibv_create_ah() fails too. */
    if (!(record && check(__func__, rdmx_route_to_verbs(record->handle.get(), &peer, attr))) &&
        attr)
        *attr = {};
}
