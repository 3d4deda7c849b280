/*
 * The switch: which port a LID or a GID names. A RoCE port has a link-local GID and an IPv4 one,
 * each as v1 and then v2. The IPv4 addresses come from 192.0.2.0/24 and never reach a socket.
 */
#include <string.h>

#include "kernel.h"

#define MAC_BYTES 6

uint64_t device_guid(const struct device *device)
{
    return UINT64_C(0x020000fffe000000) | device->ports[0].serial;
}

struct port *device_port(struct device *device, unsigned number)
{
    return number >= 1 && number <= device->sim->options.ports ? &device->ports[number - 1] : NULL;
}

static bool is_roce(const struct port *port)
{
    return port->device->sim->options.roce;
}

static bool gid_is_ipv4(unsigned index)
{
    return index >= FIRST_IPV4_GID;
}

bool gid_is_roce_v2(unsigned index)
{
    return index & 1;
}

bool gids_are_alike(unsigned index, unsigned other)
{
    return gid_is_ipv4(index) == gid_is_ipv4(other) &&
           gid_is_roce_v2(index) == gid_is_roce_v2(other);
}

static bool has_gid(const struct port *port, unsigned index)
{
    if (gid_is_ipv4(index))
        return port->has_ipv4 && index / 2 == port->ipv4_index / 2U;
    return is_roce(port) || !index;
}

void port_announce(struct port *port, enum ibv_event_type type)
{
    folder_describe_port(port);
    device_event(port->device, type, port->number);
}

/* The kernel keeps an entry that QPs still refer to, so the address cannot have it back. */
void port_set_ipv4(struct port *port, bool present)
{
    if (port->has_ipv4 == present)
        return;
    port->has_ipv4 = present;
    port->lost_ipv4 |= !present;
    if (present)
        port->ipv4_index = (uint8_t)MAX((port->ipv4_index + 2) % GID_TABLE_SIZE, FIRST_IPV4_GID);
    port_announce(port, IBV_EVENT_GID_CHANGE);
}

bool port_gid(const struct port *port, unsigned index, uint8_t gid[16])
{
    memset(gid, 0, 16);
    if (!has_gid(port, index))
        return false;
    if (gid_is_ipv4(index)) {
        store_be(gid + 8, 8, UINT64_C(0xffff) << 32 | SIM_PORTS_NETWORK | port->serial);
    } else {
        store_be(gid, 2, 0xfe80);
        store_be(gid + 8, 8, device_guid(port->device) + port->number - 1);
    }
    return true;
}

static void port_mac(const struct port *port, uint8_t mac[MAC_BYTES])
{
    store_be(mac, MAC_BYTES, UINT64_C(0x020000000000) | port->serial);
}

struct port *port_with_serial(struct sim *sim, unsigned serial)
{
    unsigned device = (serial - 1) / MAX_PORTS;

    if (!serial || device >= sim->options.devices)
        return NULL;
    return device_port(&sim->devices[device], (serial - 1) % MAX_PORTS + 1);
}

struct port *port_with_lid(struct sim *sim, unsigned lid)
{
    for (struct device *device = sim->devices; device < sim->devices + sim->options.devices;
         device++)
        for (struct port *port = device->ports; port < device->ports + sim->options.ports; port++)
            if (port->lid == lid)
                return port;
    return NULL;
}

/* The two ends must use the same family of address, so the source's index decides. */
static struct port *port_with_gid(struct sim *sim, const struct path *path)
{
    struct port *port = port_with_serial(sim, path->gid[15]);
    uint8_t gid[16];

    if (port && port_gid(port, gid_is_ipv4(path->source_gid) ? port->ipv4_index : 0, gid) &&
        memcmp(gid, path->gid, sizeof(gid)) == 0)
        return port;
    return NULL;
}

static struct port *route_roce(struct sim *sim, const struct path *path, const char **why)
{
    struct port *port = port_with_gid(sim, path);
    uint8_t mac[MAC_BYTES];

    *why = "no port has the destination GID, in the family of the source GID";
    if (!port || !path->mac)
        return port;
    *why = "the address vector's MAC address is not that of its GID";
    port_mac(port, mac);
    return memcmp(mac, path->mac, sizeof(mac)) == 0 ? port : NULL;
}

static struct port *route_ib(struct sim *sim, const struct path *path, const char **why)
{
    struct port *port = port_with_lid(sim, path->lid);

    *why = "no port has the destination LID";
    if (!port || !path->global)
        return port;
    *why = "the destination GID is not that of the port with the destination LID";
    return port == port_with_gid(sim, path) ? port : NULL;
}

static bool share_partition(const struct port *one, const struct port *other)
{
    return !((one->pkey ^ other->pkey) & ~FULL_MEMBER) && (one->pkey | other->pkey) & FULL_MEMBER;
}

struct port *path_follow(const struct port *source, const struct path *path, const char **why)
{
    struct sim *sim = source->device->sim;
    struct port *port = is_roce(source) ? route_roce(sim, path, why) : route_ib(sim, path, why);

    if (!source->up)
        *why = "the local port is down";
    else if (is_roce(source) && !has_gid(source, path->source_gid))
        *why = "the local port has no GID at the source index any more";
    else if (port && !port->up)
        *why = "the destination port is down";
    else if (port && !share_partition(source, port))
        *why = "the P_Keys of the two ports do not match";
    else
        return port;
    return NULL;
}

struct path path_of(const struct ib_uverbs_qp_dest *destination)
{
    struct path path = {
        .flow_label = destination->flow_label,
        .lid = destination->dlid,
        .source_gid = destination->sgid_index,
        .hop_limit = destination->hop_limit,
        .traffic_class = destination->traffic_class,
        .service_level = destination->sl,
        .global = destination->is_global,
    };

    memcpy(path.gid, destination->dgid, sizeof(path.gid));
    return path;
}

int path_check(struct call *call, const struct ib_uverbs_qp_dest *destination)
{
    const struct port *port = device_port(call->context->device, destination->port_num);
    unsigned index = destination->sgid_index;

    if (!port)
        return refuse(call, EINVAL, "ah_attr.port_num is %u, and the device has no such port",
                      destination->port_num);
    if (is_roce(port) && !destination->is_global)
        return refuse(call, EINVAL, "RoCE needs ah_attr.is_global and a GID");
    if (!destination->is_global || has_gid(port, index))
        return 0;
    if (index < GID_TABLE_SIZE && port->lost_ipv4)
        return decline(call, ENODATA, "the port has no GID at index %u any more", index);
    return refuse(call, index < GID_TABLE_SIZE ? ENODATA : EINVAL,
                  "the port has no GID at index %u", index);
}

static void ipv4_header(const uint8_t *source, const struct path *path, uint32_t length,
                        uint8_t *header)
{
    uint32_t sum = 0;

    header[0] = 0x45;
    header[1] = path->traffic_class;
    store_be(header + 2, 2, length + 20);
    header[8] = path->hop_limit;
    header[9] = 17;
    memcpy(header + 12, source + 12, 4);
    memcpy(header + 16, path->gid + 12, 4);
    for (size_t i = 0; i < 20; i += 2)
        sum += (uint32_t)load_be(header + i, 2);
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    store_be(header + 10, 2, ~sum);
}

/* The network header that precedes a datagram in its receive buffer. */
void path_header(const struct port *source, const struct path *path, uint32_t payload_bytes,
                 uint8_t header[GRH_BYTES])
{
    enum {
        TRANSPORT_BYTES = 12 + 8 + 4,
        UDP_BYTES = 8,
        UDP = 17,
        IB_TRANSPORT = 0x1b
    };
    bool udp = is_roce(source) && gid_is_roce_v2(path->source_gid);
    uint32_t length = roundup(payload_bytes, 4) + TRANSPORT_BYTES + (udp ? UDP_BYTES : 0);
    uint8_t gid[16];

    memset(header, 0, GRH_BYTES);
    port_gid(source, path->source_gid, gid);
    if (udp && gid_is_ipv4(path->source_gid)) {
        ipv4_header(gid, path, length, header + 20);
        return;
    }
    store_be(header, 4, 6U << 28 | (uint32_t)path->traffic_class << 20 | path->flow_label);
    store_be(header + 4, 2, length);
    header[6] = udp ? UDP : IB_TRANSPORT;
    header[7] = path->hop_limit;
    memcpy(header + 8, gid, sizeof(gid));
    memcpy(header + 24, path->gid, sizeof(path->gid));
}

/* libmlx5 comes here only on RoCE, to learn the destination's MAC address. */
int create_ah(struct call *call)
{
    struct mlx5_ib_create_ah_resp driver = {.response_length = sizeof(driver)};
    struct ib_uverbs_qp_dest destination;
    struct ib_uverbs_create_ah request;
    const struct port *port;
    struct object *pd;
    struct object *ah;
    struct path path;
    int error;

    CORE_IN(call, &request);
    pd = object_find(call, KIND_PD, request.pd_handle);
    destination = (struct ib_uverbs_qp_dest){.sgid_index = request.attr.grh.sgid_index,
                                             .is_global = request.attr.is_global,
                                             .port_num = request.attr.port_num};
    memcpy(destination.dgid, request.attr.grh.dgid, sizeof(destination.dgid));
    error = pd ? path_check(call, &destination) : EINVAL;
    if (error)
        return error;
    path = path_of(&destination);
    port = port_with_gid(call->context->sim, &path);
    if (!port)
        return decline(call, ETIMEDOUT, "no port has this GID, in the family of the source GID");
    ah = object_create(call->context, KIND_AH, sizeof(*ah));
    if (!ah)
        return ENOMEM;
    object_use(ah, pd);
    port_mac(port, driver.dmac);
    CORE_OUT(call, &ah->handle);
    DRIVER_OUT(call, &driver);
    return 0;
}

int destroy_ah(struct call *call)
{
    struct ib_uverbs_destroy_ah request;

    CORE_IN(call, &request);
    return object_destroy(call, KIND_AH, request.ah_handle);
}
