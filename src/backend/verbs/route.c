/* Our own address on the chosen port, and the routes from there to peers. */
#include "backend/verbs/internal.h"
#include "util/bytes.h"

/* A route names its source GID in one byte. */
#define MAX_GIDS 256

/* Enough for routers between hosts. On RoCE v2 the kernel puts in its route's own limit. */
#define HOP_LIMIT 64

static bool gid_is_ipv4(const uint8_t gid[static 16])
{
    static const uint8_t prefix[12] = {[10] = 0xff, [11] = 0xff};

    return memcmp(gid, prefix, sizeof(prefix)) == 0;
}

#define GID_TEXT(gid) gid_text((char[INET6_ADDRSTRLEN]){0}, (gid))

static const char *gid_text(char text[static INET6_ADDRSTRLEN], const uint8_t gid[static 16])
{
    return gid_is_ipv4(gid) ? inet_ntop(AF_INET, gid + 12, text, INET6_ADDRSTRLEN)
                            : inet_ntop(AF_INET6, gid, text, INET6_ADDRSTRLEN);
}

static bool read_gid(const struct verbs_ctx *ctx, uint32_t index, struct ibv_gid_entry *entry)
{
    return ctx->lib._ibv_query_gid_ex(ctx->raw, ctx->port, index, entry, 0, sizeof(*entry)) == 0 &&
           !all_zero(entry->gid.raw, sizeof(entry->gid.raw));
}

static const char *gid_kind(const struct ibv_gid_entry *entry)
{
    if (entry->gid_type == IBV_GID_TYPE_IB)
        return "InfiniBand";
    return entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "RoCE v1";
}

enum gid_merit {
    MERIT_IPV4 = 1,
    MERIT_ROUTABLE = 2,
    MERIT_V2 = 4,
    MERIT_ALL = 7,
};

static int gid_merit(const struct ibv_gid_entry *entry)
{
    const uint8_t *gid = entry->gid.raw;
    bool ipv4 = gid_is_ipv4(gid);
    bool link_local = ipv4 ? gid[12] == 169 && gid[13] == 254 : gid[0] == 0xfe && gid[1] == 0x80;

    return (ipv4 ? MERIT_IPV4 : 0) | (link_local ? 0 : MERIT_ROUTABLE) |
           (entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? MERIT_V2 : 0);
}

/* Returns the index of the best of the first @count GIDs. */
static int best_gid(const struct verbs_ctx *ctx, uint32_t count, struct ibv_gid_entry *best)
{
    int merit = -1, index = -1;

    for (uint32_t i = 0; i < count && merit < MERIT_ALL; i++) {
        struct ibv_gid_entry entry;

        if (read_gid(ctx, i, &entry) && gid_merit(&entry) > merit) {
            merit = gid_merit(&entry);
            index = (int)i;
            *best = entry;
        }
    }
    if (index < 0)
        return fail(ENETDOWN,
                    "%s:%u has no GID; give its interface an IP address, and in a container use "
                    "--network host",
                    ctx->core.device, ctx->port);
    return index;
}

static int no_such_gid(const struct verbs_ctx *ctx, uint32_t count)
{
    char present[640] = "";

    for (uint32_t i = 0; i < count; i++) {
        struct ibv_gid_entry entry;

        if (read_gid(ctx, i, &entry))
            append(present, "%s%u: %s, %s", present[0] ? "; " : "", i, gid_kind(&entry),
                   GID_TEXT(entry.gid.raw));
    }
    return fail(EINVAL, "%s:%u has no GID index %u; unset RDMX_GID_INDEX, or choose among (%s)",
                ctx->core.device, ctx->port, ctx->core.opts.gid_index, present);
}

static int choose_gid(struct verbs_ctx *ctx, const struct ibv_port_attr *port)
{
    struct rdmx_ctx *core = &ctx->core;
    uint32_t count = min_u32((uint32_t)port->gid_tbl_len, MAX_GIDS);
    bool given = core->opts.flags & RDMX_CTX_GID_INDEX,
         roce = core->self.link == RDMX_LINK_LAYER_ROCE;
    struct ibv_gid_entry entry = {0};
    int index = given ? (int)core->opts.gid_index : best_gid(ctx, roce ? count : 1, &entry);

    if (index < 0)
        return index;
    if (given && ((uint32_t)index >= count || !read_gid(ctx, (uint32_t)index, &entry)))
        return no_such_gid(ctx, count);
    ctx->gid_index = (uint8_t)index;
    ctx->gid_type = (uint8_t)entry.gid_type;
    ctx->gid_count = (uint16_t)count;
    ctx->global = roce || given || (port->flags & IBV_QPF_GRH_REQUIRED);
    core->opts.gid_index = (uint32_t)index;
    core->info.gid_index = ctx->global ? index : -1;
    memcpy(core->self.gid, entry.gid.raw, sizeof(core->self.gid));
    if (ctx->global)
        append(core->reason, "; GID %d is %s, %s", index, gid_kind(&entry),
               GID_TEXT(entry.gid.raw));
    return 0;
}

static bool is_our_gid(const struct verbs_ctx *ctx, uint32_t index)
{
    struct ibv_gid_entry entry;

    return read_gid(ctx, index, &entry) && entry.gid_type == ctx->gid_type &&
           memcmp(entry.gid.raw, ctx->core.self.gid, sizeof(entry.gid.raw)) == 0;
}

/* An IP address that is removed and added, as when its link flaps, may come back at any index. */
static int current_gid_index(const struct verbs_ctx *ctx)
{
    uint8_t last = ctx->gid_index;

    if (ctx->core.self.link != RDMX_LINK_LAYER_ROCE || is_our_gid(ctx, last))
        return last;
    for (int i = 0; i < ctx->gid_count; i++)
        if (is_our_gid(ctx, (uint32_t)i))
            return i;
    return -1;
}

void rdmxi_verbs_refresh(const struct rdmx_ctx *handle, struct rdmx_ctx_info *info)
{
    const struct verbs_ctx *ctx = container_of(handle, const struct verbs_ctx, core);
    int index = current_gid_index(ctx);

    if (ctx->global)
        info->gid_index = index < 0 ? ctx->gid_index : index;
}

bool rdmxi_verbs_port_is_up(const struct verbs_ctx *ctx, uint8_t port)
{
    struct ibv_port_attr attr;

    return rdmxi_verbs_query_port(&ctx->lib, ctx->raw, port, &attr) == 0 &&
           attr.state == IBV_PORT_ACTIVE;
}

bool rdmxi_verbs_is_down(const struct rdmx_ctx *handle)
{
    const struct verbs_ctx *ctx = container_of(handle, const struct verbs_ctx, core);

    return !rdmxi_verbs_port_is_up(ctx, ctx->port) &&
           !(ctx->alt_port && rdmxi_verbs_port_is_up(ctx, ctx->alt_port));
}

/* Zero for an entry that is empty or unreadable. */
static uint16_t read_pkey(const struct verbs_ctx *ctx, uint8_t port, uint16_t index)
{
    __be16 entry;

    if (ctx->lib.ibv_query_pkey(ctx->raw, port, index, &entry))
        return 0;
    return ntohs(entry) & PKEY_PARTITION ? ntohs(entry) : 0;
}

/* If the partition is gone, the index is one past the table, which a device refuses. */
uint16_t rdmxi_verbs_current_pkey_index(const struct verbs_ctx *ctx, uint8_t port)
{
    uint16_t index = 0;

    if (!ctx->pkey || read_pkey(ctx, port, ctx->pkey_index) == ctx->pkey)
        return ctx->pkey_index;
    while (index < ctx->pkey_count && (read_pkey(ctx, port, index) ^ ctx->pkey) & PKEY_PARTITION)
        index++;
    return index;
}

uint16_t rdmxi_verbs_current_lid(const struct verbs_ctx *ctx)
{
    const struct rdmx_ctx *core = &ctx->core;
    struct ibv_port_attr port;

    if (core->self.link != RDMX_LINK_LAYER_INFINIBAND ||
        rdmxi_verbs_query_port(&ctx->lib, ctx->raw, ctx->port, &port) < 0 ||
        port.state != IBV_PORT_ACTIVE)
        return core->self.lid;
    return (uint16_t)(port.lid | core->opts.path_bits);
}

static int choose_pkey(struct verbs_ctx *ctx, const struct ibv_port_attr *port)
{
    uint32_t wanted = ctx->core.opts.pkey;
    char present[256] = "";

    if (!wanted)
        return 0;
    for (uint16_t i = 0; i < port->pkey_tbl_len; i++) {
        uint16_t pkey = read_pkey(ctx, ctx->port, i);

        if (!pkey)
            continue;
        append(present, " %#x", pkey);
        if (((pkey ^ wanted) & PKEY_PARTITION) == 0 && pkey > ctx->pkey) {
            ctx->pkey = pkey;
            ctx->pkey_index = i;
        }
    }
    ctx->pkey_count = port->pkey_tbl_len;
    if (!ctx->pkey)
        return fail(EINVAL,
                    "%s:%u is not in the partition %#x; have the subnet manager add it, or set "
                    "pkey (RDMX_PKEY) to one of:%s",
                    ctx->core.device, ctx->port, wanted, present);
    return 0;
}

static int check_path(const struct verbs_ctx *ctx, const struct ibv_port_attr *port)
{
    const struct rdmx_ctx *core = &ctx->core;
    bool roce = core->self.link != RDMX_LINK_LAYER_INFINIBAND;
    uint32_t mtu_bytes = mtu_to_bytes(port->active_mtu), paths = roce ? 1 : 1U << port->lmc;

    if (core->opts.mtu_bytes > mtu_bytes)
        return fail(EINVAL,
                    "an MTU of %u was asked for, but that of %s:%u is %u; unset RDMX_MTU, or raise "
                    "the MTU of the %s",
                    core->opts.mtu_bytes, core->device, ctx->port, mtu_bytes,
                    roce ? "interface and the switches" : "subnet");
    if (core->opts.path_bits >= paths)
        return fail(EINVAL,
                    "path_bits (RDMX_PATH_BITS) is %u, but on %s:%u it is at most %u; lower it%s",
                    core->opts.path_bits, core->device, ctx->port, paths - 1,
                    roce ? "" : ", or raise the subnet manager's LMC");
    if (roce && core->opts.service_level > 7)
        return fail(EINVAL,
                    "service_level (RDMX_SERVICE_LEVEL) is %u, but RoCE has the priorities 0 to 7; "
                    "lower it",
                    core->opts.service_level);
    return 0;
}

int rdmxi_verbs_address_port(struct verbs_ctx *ctx, const struct ibv_port_attr *port)
{
    struct rdmx_ctx *core = &ctx->core;
    bool roce = port->link_layer == IBV_LINK_LAYER_ETHERNET;

    core->self.link = verbs_link_layer(ctx->raw, port);
    core->info.gid_index = -1;

    int rc = check_path(ctx, port);

    if (rc == 0 && !ctx->iwarp)
        rc = choose_gid(ctx, port);
    if (rc == 0)
        rc = choose_pkey(ctx, port);
    if (rc < 0)
        return rc;
    if (!core->opts.mtu_bytes)
        core->opts.mtu_bytes = mtu_to_bytes(port->active_mtu);
    core->self.mtu_bytes = (uint16_t)core->opts.mtu_bytes;
    core->self.lid = roce ? 0 : (uint16_t)(port->lid | core->opts.path_bits);
    core->info.link = core->self.link;
    core->info.port = ctx->port;
    core->info.mtu_bytes = core->opts.mtu_bytes;
    return 0;
}

int rdmxi_verbs_route(struct verbs_ctx *ctx, const struct endpoint *peer, struct ibv_ah_attr *out)
{
    const struct rdmx_ctx *core = &ctx->core;
    const uint8_t *ours = core->self.gid;
    bool other_subnet = !all_zero(peer->gid, 8) && memcmp(peer->gid, ours, 8) != 0;
    int index = current_gid_index(ctx);

    if (index < 0)
        return fail(EHOSTUNREACH,
                    "%s:%u no longer has the address %s; bring its interface up with that address, "
                    "or start again to use another",
                    core->device, ctx->port, GID_TEXT(ours));
    ctx->gid_index = (uint8_t)index;
    if (core->self.link == RDMX_LINK_LAYER_ROCE && gid_is_ipv4(peer->gid) != gid_is_ipv4(ours))
        return fail(ENETUNREACH,
                    "the peer's GID, %s, and ours at index %d, %s, are of different IP versions; "
                    "set RDMX_GID_INDEX so that they match",
                    GID_TEXT(peer->gid), index, GID_TEXT(ours));
    *out = (struct ibv_ah_attr){
        .dlid = peer->lid,
        .sl = (uint8_t)core->opts.service_level,
        .src_path_bits = (uint8_t)core->opts.path_bits,
        .is_global = ctx->global || other_subnet,
        .port_num = ctx->port,
    };
    if (out->is_global) {
        memcpy(out->grh.dgid.raw, peer->gid, sizeof(peer->gid));
        out->grh.sgid_index = (uint8_t)index;
        out->grh.hop_limit = HOP_LIMIT;
        out->grh.traffic_class = (uint8_t)core->opts.traffic_class;
    }
    return 0;
}

int rdmxi_verbs_route_failed(const struct verbs_ctx *ctx, const struct endpoint *peer,
                             const char *step, int error)
{
    const struct rdmx_ctx *core = &ctx->core;
    bool lost = error == ETIMEDOUT || error == ENETUNREACH || error == EHOSTUNREACH ||
                error == ENXIO || error == ENODATA;

    if (is_shortage(error))
        return rdmxi_verbs_create_failed(ctx, "a route to a peer", error);
    if (core->self.link == RDMX_LINK_LAYER_INFINIBAND)
        return fail(lost ? EHOSTUNREACH : error,
                    "cannot %s from %s:%u to LID %u with an MTU of %u: %s; check that both ports "
                    "are active in one subnet",
                    step, core->device, ctx->port, peer->lid, peer->mtu_bytes, strerror(error));
    return fail(lost ? EHOSTUNREACH : error,
                "cannot %s from %s:%u (GID index %u, %s) to %s with an MTU of %u: %s; check that "
                "the one address can ping the other, or choose others with RDMX_DEVICE and "
                "RDMX_GID_INDEX",
                step, core->device, ctx->port, ctx->gid_index, GID_TEXT(core->self.gid),
                GID_TEXT(peer->gid), peer->mtu_bytes, strerror(error));
}

int rdmxi_verbs_ah_open(struct rdmx_ah *handle)
{
    struct verbs_ctx *ctx = to_verbs_ctx(handle->ctx);
    struct verbs_ah *ah = to_verbs_ah(handle);
    const struct endpoint *peer = &handle->peer;
    struct ibv_ah_attr route;

    /* The QP has the route, and a request adds a segment that starts with this number. */
    if (peer->type == RDMX_QP_XRC_SRQ) {
        memcpy(&ah->av, &(__be32){htobe32(peer->number)}, sizeof(__be32));
        return 0;
    }

    int rc = rdmxi_verbs_route(ctx, peer, &route);

    if (rc < 0)
        return rc;
    /* An initiator has one MTU for all its targets. */
    if (peer->type == RDMX_QP_DC_TARGET && peer->mtu_bytes < ctx->core.self.mtu_bytes)
        return fail(ENETUNREACH,
                    "the DC target's MTU is %u and ours %u, which DC cannot negotiate; set "
                    "RDMX_MTU=%u on every node",
                    peer->mtu_bytes, ctx->core.self.mtu_bytes, peer->mtu_bytes);
    ah->raw = ctx->lib.ibv_create_ah(ctx->pd, &route);
    if (!ah->raw)
        return rdmxi_verbs_route_failed(ctx, peer, "open a route", verbs_errno());
    rc = ctx->connectx ? rdmxi_connectx_fill_av(ctx, ah) : 0;
    if (rc < 0)
        rdmxi_verbs_ah_close(handle);
    return rc;
}

void rdmxi_verbs_ah_close(struct rdmx_ah *handle)
{
    if (to_verbs_ah(handle)->raw)
        to_verbs_ctx(handle->ctx)->lib.ibv_destroy_ah(to_verbs_ah(handle)->raw);
}
