/*
 * From IP addresses to ports, and from those to what a QP needs. On either link layer a port has
 * the address of its IPv4 GID, and the first port also has the host's. No packet is sent to any.
 */
#include <ifaddrs.h>
#include <string.h>

#include "cm.h"

#define FIRST_FREE_PORT 32768
#define FREE_PORTS      28232
#define MAX_BACKLOG     1024
#define HOP_LIMIT       64

static bool is_ip(const union ip_address *address)
{
    return address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6;
}

static bool is_wildcard(const union ip_address *address)
{
    return address->any.sa_family == AF_INET6 ? IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr)
                                              : !address->v4.sin_addr.s_addr;
}

static bool same_host(const union ip_address *one, const union ip_address *other)
{
    if (one->any.sa_family != other->any.sa_family)
        return false;
    return one->any.sa_family == AF_INET6
               ? IN6_ARE_ADDR_EQUAL(&one->v6.sin6_addr, &other->v6.sin6_addr)
               : one->v4.sin_addr.s_addr == other->v4.sin_addr.s_addr;
}

static bool is_hosts(const union ip_address *address)
{
    struct ifaddrs *list;
    bool found = address->any.sa_family == AF_INET6
                     ? IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr)
                     : ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;

    if (found || getifaddrs(&list))
        return found;
    for (const struct ifaddrs *entry = list; entry && !found; entry = entry->ifa_next)
        found = entry->ifa_addr && same_host(address, (const void *)entry->ifa_addr);
    freeifaddrs(list);
    return found;
}

static struct port *port_with_address(struct sim *sim, const union ip_address *address)
{
    struct port *port = NULL;

    if (address->any.sa_family == AF_INET)
        port = port_with_serial(sim, ntohl(address->v4.sin_addr.s_addr) - SIM_PORTS_NETWORK);
    if (!port && (is_wildcard(address) || is_hosts(address)))
        port = &sim->devices[0].ports[0];
    return port && (port->has_ipv4 || !sim->options.roce) ? port : NULL;
}

/* Whether what is bound as @id would also get the requests for @address. */
static bool covers(const struct cm_id *id, const union ip_address *address)
{
    if (id->source.any.sa_family != address->any.sa_family && id->one_family)
        return false;
    return is_wildcard(&id->source) || same_host(&id->source, address);
}

/* Both families keep their port number in the same place. */
static bool is_taken(const struct cm_id *id, bool reuses)
{
    const struct cm_id *other;

    LIST_FOREACH(other, &sim_of_id(id)->cm->ids, link)
        if (other != id && other->owns_source && other->port_space == id->port_space &&
            other->source.v4.sin_port == id->source.v4.sin_port &&
            !(reuses && other->reuses_source) &&
            (covers(other, &id->source) || covers(id, &other->source)))
            return true;
    return false;
}

static int choose_port_number(struct cm_id *id)
{
    struct cm *cm = sim_of_id(id)->cm;

    for (unsigned tries = 0; tries < FREE_PORTS; tries++) {
        cm->last_port = (uint16_t)((cm->last_port + 1) % FREE_PORTS);
        id->source.v4.sin_port = htons(FIRST_FREE_PORT + cm->last_port);
        if (!is_taken(id, false))
            return 0;
    }
    return EADDRNOTAVAIL;
}

int cm_bind(struct cm_id *id, union ip_address address)
{
    struct port *port = NULL;
    int error;

    if (id->state != CM_IDLE || !is_ip(&address))
        return EINVAL;
    if (!is_wildcard(&address) && !(port = port_with_address(sim_of_id(id), &address)))
        return EADDRNOTAVAIL;
    id->source = address;
    id->one_family |= address.any.sa_family == AF_INET;
    if (address.v4.sin_port)
        error = is_taken(id, id->reuses_source) ? EADDRINUSE : 0;
    else
        error = choose_port_number(id);
    if (error)
        return error;
    id->port = port;
    id->owns_source = true;
    id->state = CM_BOUND;
    return 0;
}

int cm_listen(struct cm_id *id, uint32_t backlog)
{
    int error =
        id->state == CM_IDLE ? cm_bind(id, (union ip_address){.v6.sin6_family = AF_INET}) : 0;

    if (error || id->state != CM_BOUND)
        return error ? error : EINVAL;
    if (is_taken(id, false))
        return EADDRINUSE;
    id->reuses_source = false;
    id->backlog = backlog && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG;
    id->state = CM_LISTENING;
    return 0;
}

struct cm_id *cm_find_listener(const struct cm_id *caller)
{
    struct cm_id *id;

    LIST_FOREACH(id, &sim_of_id(caller)->cm->ids, link)
        if (id->state == CM_LISTENING && id->port_space == caller->port_space &&
            id->source.v4.sin_port == caller->destination.v4.sin_port &&
            covers(id, &caller->destination))
            break;
    return id;
}

int cm_resolve_address(struct cm_id *id, union ip_address source, union ip_address destination)
{
    int error = 0;

    if (!is_ip(&destination))
        return EINVAL;
    if (!source.any.sa_family)
        source = (union ip_address){.v6.sin6_family = destination.any.sa_family};
    if (id->state == CM_IDLE)
        error = cm_bind(id, source);
    if (error || id->state != CM_BOUND || id->source.any.sa_family != destination.any.sa_family)
        return error ? error : EINVAL;
    id->far_port = port_with_address(sim_of_id(id), &destination);
    if (!id->far_port) {
        remark(id->channel->process, "rdma_resolve_addr: no port has this address");
        ucma_post(id, CM_ADDR_ERROR, -EHOSTUNREACH);
        return 0;
    }
    id->destination = destination;
    if (!id->port) {
        /* Every port is this host's, so the route to one starts at itself. */
        destination.v4.sin_port = id->source.v4.sin_port;
        id->source = destination;
        id->port = id->far_port;
    }
    id->state = CM_HAS_ADDRESS;
    ucma_post(id, CM_ADDR_RESOLVED, 0);
    return 0;
}

/* On RoCE, that of version 2 over IPv4. */
static uint8_t gid_index(const struct port *port)
{
    return port->device->sim->options.roce ? port->ipv4_index + 1 : 0;
}

struct ib_uverbs_ah_attr cm_address_vector(const struct cm_id *id)
{
    struct ib_uverbs_ah_attr vector = {.port_num = id->port->number};

    if (!sim_of_id(id)->options.roce) {
        vector.dlid = id->far_port->lid;
        return vector;
    }
    vector.is_global = 1;
    vector.grh.sgid_index = gid_index(id->port);
    vector.grh.hop_limit = HOP_LIMIT;
    vector.grh.traffic_class = id->traffic_class;
    port_gid(id->far_port, gid_index(id->far_port), vector.grh.dgid);
    return vector;
}

bool cm_has_path(const struct cm_id *id)
{
    struct ib_uverbs_ah_attr vector = cm_address_vector(id);
    struct path path = {
        .lid = vector.dlid, .source_gid = vector.grh.sgid_index, .global = vector.is_global};
    const char *why;

    memcpy(path.gid, vector.grh.dgid, sizeof(path.gid));
    return path_follow(id->port, &path, &why);
}

/* Only InfiniBand has a subnet manager to ask. */
int cm_resolve_route(struct cm_id *id)
{
    if (id->state != CM_HAS_ADDRESS)
        return EINVAL;
    if (!sim_of_id(id)->options.roce && !cm_has_path(id)) {
        ucma_post(id, CM_ROUTE_ERROR, -ETIMEDOUT);
        return 0;
    }
    id->state = CM_HAS_ROUTE;
    ucma_post(id, CM_ROUTE_RESOLVED, 0);
    return 0;
}

static uint32_t mtu_code(const struct cm_id *id)
{
    return (uint32_t)__builtin_ctzl(sim_of_id(id)->options.mtu_bytes / mtu_bytes(0));
}

void cm_describe(const struct cm_id *id, struct rdma_ucm_query_route_resp *route)
{
    enum {
        EXACTLY = 2
    };
    struct ib_user_path_rec *path = route->ib_route;

    *route = (struct rdma_ucm_query_route_resp){
        .src_addr = id->source.v6, .dst_addr = id->destination.v6, .ibdev_index = UINT32_MAX};
    if (!id->port)
        return;
    route->node_guid = htobe64(device_guid(id->port->device));
    route->port_num = id->port->number;
    route->num_paths = id->state >= CM_HAS_ROUTE;
    *path = (struct ib_user_path_rec){.reversible = 1,
                                      .mtu = mtu_code(id),
                                      .pkey = htons(id->port->pkey),
                                      .traffic_class = id->traffic_class,
                                      .numb_path = 1,
                                      .mtu_selector = EXACTLY};
    port_gid(id->port, gid_index(id->port), path->sgid);
    if (!id->far_port)
        return;
    port_gid(id->far_port, gid_index(id->far_port), path->dgid);
    if (sim_of_id(id)->options.roce) {
        path->hop_limit = HOP_LIMIT;
    } else {
        path->slid = htons(id->port->lid);
        path->dlid = htons(id->far_port->lid);
    }
}

/* @attributes has the state that they are wanted for, and is otherwise zero. */
int cm_qp_attributes(const struct cm_id *id, struct ib_uverbs_qp_attr *attributes)
{
    bool knows_peer = id->state >= CM_REQUEST_RECEIVED && id->state <= CM_CONNECTED;
    bool is_early = id->state < CM_REQUEST_SENT;

    if (!id->port)
        return EINVAL;
    if (id->datagrams || is_early || attributes->qp_state == IBV_QPS_INIT) {
        attributes->qp_attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                                   (id->datagrams ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
        attributes->port_num = id->port->number;
        attributes->qkey = DATAGRAM_QKEY;
        if (!is_early)
            attributes->qp_access_flags =
                IBV_ACCESS_REMOTE_WRITE |
                (id->own.reads_in ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC : 0);
    } else if (knows_peer && attributes->qp_state == IBV_QPS_RTR) {
        attributes->qp_attr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                   IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        attributes->ah_attr = cm_address_vector(id);
        attributes->path_mtu = mtu_code(id);
        attributes->dest_qp_num = id->far.qp_number;
        attributes->rq_psn = id->own.psn;
        attributes->max_dest_rd_atomic = id->own.reads_in;
    } else if (knows_peer && attributes->qp_state == IBV_QPS_RTS) {
        attributes->qp_attr_mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
                                   IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
        attributes->sq_psn = id->far.psn;
        attributes->timeout = id->ack_timeout;
        attributes->retry_cnt = id->own.retries;
        attributes->rnr_retry = id->far.rnr_retries;
        attributes->max_rd_atomic = id->own.reads_out;
    } else {
        return EINVAL;
    }
    return 0;
}
