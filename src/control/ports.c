/* The local ports that workers use, and the cluster's regions as each of them knows them. */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/cluster.h"

#define SEPARATORS ", \t"

struct host_ports {
    struct rdmx_port *all;
    int count;
};

/* Events would tell a port's state too, but those of the cluster's context are the user's. */
static int survey(struct host_ports *host)
{
    for (int room = 16;; room = host->count) {
        host->all = calloc((size_t)room, sizeof(*host->all));
        if (!host->all)
            return fail_memory();
        host->count = rdmx_port_list(room, host->all);
        if (host->count >= 0 && host->count <= room)
            return 0;
        free(host->all);
        if (host->count < 0)
            return host->count;
    }
}

#define PORT_NAME(device, number) port_name((char[PORT_NAME_BYTES]){0}, (device), (number))

static const char *port_name(char name[static PORT_NAME_BYTES], const char *device, uint32_t number)
{
    snprintf(name, PORT_NAME_BYTES, "%s:%u", device, number);
    return name;
}

/* ---- Regions ---- */

/* A key belongs to one context, so every other one registers the same memory again. */
static int cover(const struct rdmx_cluster *cluster, struct port *port, unsigned window)
{
    const struct rdmx_mr *mr = cluster->window_regions[window];
    struct rdmx_local first = rdmx_mr_local(mr, 0);

    if (port->ctx != cluster->opts.ctx) {
        int rc = rdmx_mr_register(port->ctx, first.addr, rdmx_mr_len(mr),
                                  rdmx_mr_access(mr) & RDMX_READ_ONLY, &port->aliases[window]);

        if (rc < 0)
            return rc;
        first = rdmx_mr_local(port->aliases[window], 0);
    }
    port->keys[window] = first.key;
    return 0;
}

static void uncover(struct port *port, unsigned window)
{
    rdmx_mr_close(port->aliases[window]);
    port->aliases[window] = NULL;
}

static int add_window(struct rdmx_cluster *cluster, struct rdmx_mr *mr)
{
    unsigned count = atomic_load_explicit(&cluster->window_count, memory_order_relaxed);
    int rc = 0;

    for (unsigned i = 0; i < count; i++)
        if (cluster->window_regions[i] == mr)
            return 0;
    if (count - (cluster->spaces[RDMX_HOST] != NULL) == RDMX_MAX_REGIONS)
        return fail(ENOSPC, "a cluster takes at most %d regions; use fewer, larger ones",
                    RDMX_MAX_REGIONS);

    cluster->window_regions[count] = mr;
    for (uint32_t i = 0; rc == 0 && i < cluster->port_count; i++)
        if (cluster->ports[i].ctx)
            rc = cover(cluster, &cluster->ports[i], count);
    if (rc < 0) {
        for (uint32_t i = 0; i < cluster->port_count; i++)
            uncover(&cluster->ports[i], count);
        return rc;
    }
    cluster->windows[count] =
        (struct local_window){(uintptr_t)rdmx_mr_local(mr, 0).addr, rdmx_mr_len(mr) + 1, 0};
    /* Pairs with the acquire in find_window(): whoever sees the count also sees the entry. */
    atomic_store_explicit(&cluster->window_count, count + 1, memory_order_release);
    return 0;
}

int rdmx_cluster_add_mr(struct rdmx_cluster *cluster, struct rdmx_mr *mr)
{
    if (!cluster || !mr)
        return fail_null();
    if (cluster_is_inherited(cluster))
        return fail_inherited("cluster");
    if (!rdmx_mr_local(mr, 0).addr)
        return fail(EINVAL, "a region with no local address cannot hold local buffers");

    pthread_mutex_lock(&cluster->ports_lock);

    int rc = add_window(cluster, mr);

    pthread_mutex_unlock(&cluster->ports_lock);
    return rc;
}

/* ---- Ports ---- */

static void close_port(const struct rdmx_cluster *cluster, struct port *port)
{
    for (unsigned window = 0; window < MAX_WINDOWS; window++)
        uncover(port, window);
    if (port->ctx != cluster->opts.ctx)
        rdmx_ctx_close(port->ctx);
    port->ctx = NULL;
}

static int open_context(const struct rdmx_cluster *cluster, struct port *port)
{
    const struct rdmx_ctx_info *own = &cluster->device;
    struct rdmx_ctx_opts opts = {.size = sizeof(opts), .device = port->name};

    if (strcmp(port->name, PORT_NAME(own->device, own->port)) == 0) {
        port->ctx = cluster->opts.ctx;
        return 0;
    }
    if (strcmp(own->backend, "verbs") == 0)
        opts.backend = own->backend;
    return rdmx_ctx_open(&opts, &port->ctx);
}

static int open_port(const struct rdmx_cluster *cluster, struct port *port)
{
    const struct rdmx_cluster_opts *opts = &cluster->opts;
    unsigned windows = atomic_load_explicit(&cluster->window_count, memory_order_relaxed);

    port->device.size = sizeof(port->device);

    int rc = open_context(cluster, port);

    if (rc == 0)
        rc = rdmx_ctx_query(port->ctx, &port->device);
    if (rc == 0 && opts->roles & RDMX_COMPUTE && opts->transport == RDMX_TRANSPORT_DC &&
        port->device.dc == RDMX_ABSENT)
        rc = fail(EOPNOTSUPP, "%s has no DC transport; use RDMX_TRANSPORT=rc", port->device.device);
    for (unsigned window = 0; rc == 0 && window < windows; window++)
        rc = cover(cluster, port, window);
    if (rc < 0)
        close_port(cluster, port);
    return rc;
}

static void list_port(struct rdmx_cluster *cluster, const char *name)
{
    for (uint32_t i = 0; i < cluster->port_count; i++)
        if (strcmp(cluster->ports[i].name, name) == 0)
            return;
    snprintf(cluster->ports[cluster->port_count++].name, PORT_NAME_BYTES, "%s", name);
}

static int list_matches(struct rdmx_cluster *cluster, const struct host_ports *host,
                        const char *pattern)
{
    bool matched = false;

    for (int i = 0; i < host->count; i++) {
        const struct rdmx_port *port = &host->all[i];
        const char *name = PORT_NAME(port->device, port->port);

        if (port->port && port->link == cluster->device.link &&
            (fnmatch(pattern, port->device, 0) == 0 || fnmatch(pattern, name, 0) == 0)) {
            list_port(cluster, name);
            matched = true;
        }
    }
    if (!matched)
        return fail(ENODEV,
                    "\"%.80s\" names no port on the same kind of network as %s; change RDMX_PORTS "
                    "to some of those that `rdmx info` lists",
                    pattern, cluster->device.device);
    return 0;
}

static int list_wanted(struct rdmx_cluster *cluster, const char *wanted)
{
    struct host_ports host;
    int rc = survey(&host);

    if (rc < 0)
        return rc;

    char *copy = strdup(wanted), *rest = copy, *pattern;

    cluster->ports = calloc((size_t)host.count + 1, sizeof(*cluster->ports));
    if (!copy || !cluster->ports)
        rc = fail_memory();
    while (rc == 0 && (pattern = strsep(&rest, SEPARATORS)))
        if (*pattern)
            rc = list_matches(cluster, &host, pattern);
    free(copy);
    free(host.all);
    return rc;
}

static int list_own(struct rdmx_cluster *cluster)
{
    cluster->ports = calloc(1, sizeof(*cluster->ports));
    if (!cluster->ports)
        return fail_memory();
    list_port(cluster, PORT_NAME(cluster->device.device, cluster->device.port));
    return 0;
}

int rdmxi_ports_open(struct rdmx_cluster *cluster)
{
    const char *wanted = cluster->opts.ports;
    bool spread =
        wanted && wanted[strspn(wanted, SEPARATORS)] && cluster->opts.roles & RDMX_COMPUTE &&
        cluster->device.link != RDMX_LINK_LAYER_SHM && cluster->device.link != RDMX_LINK_LAYER_TCP;
    int rc = spread ? list_wanted(cluster, wanted) : list_own(cluster);
    bool any = false;

    cluster->opts.ports = NULL; /* the caller's string need not last */
    if (rc < 0)
        return rc;
    /* One that is down is opened when it is up and a worker wants it. */
    for (uint32_t i = 0; i < cluster->port_count; i++) {
        rc = open_port(cluster, &cluster->ports[i]);
        if (rc < 0 && rc != -ENETDOWN)
            return rc;
        any |= rc == 0;
    }
    return any ? 0 : rc;
}

void rdmxi_ports_close(struct rdmx_cluster *cluster)
{
    unsigned windows = atomic_load_explicit(&cluster->window_count, memory_order_relaxed);

    for (uint32_t i = 0; i < cluster->port_count; i++)
        close_port(cluster, &cluster->ports[i]);
    free(cluster->ports);
    for (unsigned i = 0; i < windows; i++)
        if (cluster->window_regions[i] != cluster->spaces[RDMX_HOST])
            rdmx_mr_close(cluster->window_regions[i]);
}

static bool is_up(const struct host_ports *host, const struct port *port)
{
    for (int i = 0; i < host->count; i++)
        if (strcmp(port->name, PORT_NAME(host->all[i].device, host->all[i].port)) == 0)
            return !host->all[i].problem[0];
    return false;
}

static int take(struct rdmx_cluster *cluster, struct port *port, struct port **out)
{
    pthread_mutex_lock(&cluster->ports_lock);

    int rc = port->ctx ? 0 : open_port(cluster, port);

    pthread_mutex_unlock(&cluster->ports_lock);
    if (rc == 0)
        *out = port;
    return rc;
}

/* Counting only those that are up spreads a failed port's workers over all the others. */
static int take_in_turn(struct rdmx_cluster *cluster, const struct host_ports *host, uint64_t turn,
                        struct port **out)
{
    uint32_t count = cluster->port_count, up = 0, first = 0;
    int rc = -ENETDOWN;

    for (uint32_t i = 0; i < count; i++)
        up += is_up(host, &cluster->ports[i]);
    if (!up)
        return fail(ENETDOWN, "all %u of the workers' ports are down; `rdmx info` says why", count);
    for (turn %= up; !is_up(host, &cluster->ports[first]) || turn-- > 0;)
        first++;
    for (uint32_t i = 0; rc < 0 && i < count; i++)
        if (is_up(host, &cluster->ports[(first + i) % count]))
            rc = take(cluster, &cluster->ports[(first + i) % count], out);
    return rc;
}

int rdmxi_port_choose(struct rdmx_cluster *cluster, uint64_t turn, struct port **port)
{
    struct host_ports host;

    if (cluster->port_count == 1) {
        *port = cluster->ports;
        return 0;
    }

    int rc = survey(&host);

    if (rc < 0)
        return rc;
    if (!*port || !is_up(&host, *port))
        rc = take_in_turn(cluster, &host, turn, port);
    free(host.all);
    return rc;
}
