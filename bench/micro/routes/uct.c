/* SPDX-License-Identifier: Apache-2.0 */
/*
 * UCT, the transport layer under UCP, called directly: one thread, one interface whose own progress
 * function is polled, arguments built beforehand, and no fence or flush that the task can do
 * without.
 */
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

#include "steps.h"

enum variant {
    POSIX,
    RC,
    DC,
    DC_FIXED, /* an endpoint keeps its initiator, and does not take one for each request */
};

static const struct {
    const char *component, *domain, *transport, *device;
} resources[] = {
    [POSIX] = {"posix", "posix", "posix", "memory"},
    [RC] = {"ib", "mlx5_0", "rc_mlx5", "mlx5_0:1"},
    [DC] = {"ib", "mlx5_0", "dc_mlx5", "mlx5_0:1"},
    [DC_FIXED] = {"ib", "mlx5_0", "dc_mlx5", "mlx5_0:1"},
};

struct end {
    uct_ep_h ep;
    uct_iface_h iface;
    uint64_t remote;
    uct_rkey_bundle_t key;
    uct_allocated_memory_t memory;
    uct_mem_h handle;
    uct_component_h component;
    uct_md_h domain;
    uct_worker_h worker;
    ucs_async_context_t *async;
};

struct uct_client {
    struct client client;
    struct end end;
    uct_completion_t completion;
    uint64_t *old;
    uct_iov_t data[MANY];
};

ALWAYS_INLINE void must(ucs_status_t status)
{
    if (status < 0)
        die("UCT: %s", ucs_status_string(status));
}

ALWAYS_INLINE void copy_out(void *arg, const void *data, size_t len)
{
    memcpy(arg, data, len);
}

/* On posix each call ends in line, and there is no other kind of get. */
ALWAYS_INLINE void get(struct uct_client *self, size_t i, uct_completion_t *completion, bool posix)
{
    const struct end *end = &self->end;
    const uct_iov_t *data = &self->data[i];
    uint64_t remote = end->remote + DATA_AT + i * MANY_STRIDE;

    must(posix ? uct_ep_get_bcopy(end->ep, copy_out, data->buffer, data->length, remote,
                                  end->key.rkey, NULL)
               : uct_ep_get_zcopy(end->ep, data, 1, remote, end->key.rkey, completion));
}

/* Only a put that is not copied can have a completion. */
ALWAYS_INLINE void put(struct uct_client *self, size_t i, uct_completion_t *completion)
{
    const struct end *end = &self->end;
    const uct_iov_t *data = &self->data[i];
    uint64_t remote = end->remote + DATA_AT + i * MANY_STRIDE;

    must(completion ? uct_ep_put_zcopy(end->ep, data, 1, remote, end->key.rkey, completion)
                    : uct_ep_put_short(end->ep, data->buffer, (unsigned)data->length, remote,
                                       end->key.rkey));
}

ALWAYS_INLINE void cas(struct uct_client *self, uint64_t expect, uct_completion_t *completion)
{
    const struct end *end = &self->end;

    must(uct_ep_atomic_cswap64(end->ep, expect, expect + 1, end->remote + WORD_AT, end->key.rkey,
                               self->old, completion));
}

ALWAYS_INLINE void post(struct client *client, enum kind kind, bool posix)
{
    struct uct_client *self = (struct uct_client *)client;
    const struct end *end = &self->end;
    uct_completion_t *completion = posix ? NULL : &self->completion;

    if (!posix)
        completion->count = kind == CAS_READ ? 2 : 1; /* an atomic cannot go without */
    if (kind == WRITE_CAS || kind == WRITE_FAA)
        put(self, 0, NULL);
    if (kind == CAS || kind == CAS_READ || kind == WRITE_CAS)
        cas(self, client->word++, completion);
    if (kind == FAA || kind == WRITE_FAA)
        must(uct_ep_atomic64_fetch(end->ep, UCT_ATOMIC_OP_ADD, 1, self->old, end->remote + WORD_AT,
                                   end->key.rkey, completion));
    if (kind == MASKED_CAS) { /* UCT has none: learn the other bits, which nobody changes here */
        must(uct_ep_get_bcopy(end->ep, copy_out, self->old, sizeof(*self->old),
                              end->remote + WORD_AT, end->key.rkey, NULL));

        uint64_t seen = *self->old;

        must(uct_ep_atomic_cswap64(end->ep, seen,
                                   (seen & ~COUNTER_MASK) | ((seen + 1) & COUNTER_MASK),
                                   end->remote + WORD_AT, end->key.rkey, self->old, NULL));
    }
    for (size_t i = 1; kind == READ_MANY && i < MANY; i++)
        get(self, i, NULL, posix);
    for (size_t i = 1; kind == WRITE_MANY && i < MANY; i++)
        put(self, i, NULL);
    if (kind == READ || kind == CAS_READ || kind == READ_MANY)
        get(self, 0, completion, posix);
    if (kind == WRITE || kind == WRITE_MANY)
        put(self, 0, completion);
}

ALWAYS_INLINE unsigned reap(struct client *client, enum kind kind)
{
    struct uct_client *self = (struct uct_client *)client;

    (void)kind;
    /* A call takes one CQE, and UCT asks for one from every get and atomic. */
    do {
        if (!uct_iface_progress(self->end.iface))
            return 0;
    } while (self->completion.count);
    return 1;
}

#define post_in_line(client, kind) post(client, kind, true)
#define post_to_nic(client, kind)  post(client, kind, false)

DEFINE_STEPS(in_line, TIMED_KINDS, post_in_line, reap_nothing);
DEFINE_STEPS(on_nic, PLAIN_KINDS, post_to_nic, reap);

static void tune_for_nic(enum variant variant)
{
    setenv("UCX_IB_TX_INLINE_RESP", "0", 1); /* or a short get could not go without a copy */
    setenv("UCX_RC_FC_ENABLE", "n", 1);      /* there are no messages */
    setenv("UCX_IB_RX_QUEUE_LEN", "256", 1);
    setenv("UCX_DC_MLX5_NUM_DCI", "1", 1); /* each completion searches them */
    setenv("UCX_DC_MLX5_TX_POLICY", variant == DC_FIXED ? "rand" : "dcs_quota", 1);
    setenv("UCX_IB_ALLOC", "mmap", 1); /* valgrind has no huge pages */
}

static void open_domain(struct end *end, enum variant variant)
{
    uct_component_h *components;
    uct_md_config_t *config;
    unsigned count;

    must(uct_query_components(&components, &count));
    for (unsigned i = 0; i < count; i++) {
        uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};

        must(uct_component_query(components[i], &attr));
        if (strcmp(attr.name, resources[variant].component) == 0)
            end->component = components[i];
    }
    uct_release_component_list(components);
    if (!end->component)
        die("UCT has no component '%s'", resources[variant].component);
    must(uct_md_config_read(end->component, NULL, NULL, &config));
    must(uct_md_open(end->component, resources[variant].domain, config, &end->domain));
    uct_config_release(config);
}

static void open_interface(struct end *end, enum variant variant)
{
    const uct_iface_params_t params = {
        .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
        .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
        .mode.device = {resources[variant].transport, resources[variant].device},
    };
    uct_iface_config_t *config;

    must(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &end->async));
    must(uct_worker_create(end->async, UCS_THREAD_MODE_SINGLE, &end->worker));
    must(uct_md_iface_config_read(end->domain, params.mode.device.tl_name, NULL, NULL, &config));
    must(uct_iface_open(end->domain, end->worker, &params, config, &end->iface));
    uct_config_release(config);
}

/* posix reaches only memory that it allocated. */
static void open_memory(struct end *end, enum variant variant)
{
    const uct_alloc_method_t method =
        variant == POSIX ? UCT_ALLOC_METHOD_MD : UCT_ALLOC_METHOD_MMAP;
    const uct_mem_alloc_params_t params = {
        .field_mask = UCT_MEM_ALLOC_PARAM_FIELD_FLAGS | UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE |
                      UCT_MEM_ALLOC_PARAM_FIELD_MDS,
        .flags = UCT_MD_MEM_ACCESS_ALL,
        .mem_type = UCS_MEMORY_TYPE_HOST,
        .mds = {&end->domain, 1},
    };

    must(uct_mem_alloc(MEMORY_BYTES, &method, 1, &params, &end->memory));
    end->handle = end->memory.memh;
    if (variant != POSIX)
        must(uct_md_mem_reg(end->domain, end->memory.address, MEMORY_BYTES, UCT_MD_MEM_ACCESS_ALL,
                            &end->handle));
}

static void connect_end(struct end *end, enum variant variant, struct link *link)
{
    struct {
        uint64_t address;
        char device[256], iface[256], ep[256], key[256];
    } theirs, ours = {.address = (uintptr_t)end->memory.address};
    uct_ep_params_t params = {
        .field_mask = UCT_EP_PARAM_FIELD_IFACE,
        .iface = end->iface,
        .dev_addr = (void *)theirs.device,
        .iface_addr = (void *)theirs.iface,
    };

    must(uct_iface_get_device_address(end->iface, (void *)ours.device));
    must(uct_md_mkey_pack(end->domain, end->handle, ours.key));
    if (variant == RC) {
        must(uct_ep_create(&params, &end->ep));
        must(uct_ep_get_address(end->ep, (void *)ours.ep));
    } else {
        must(uct_iface_get_address(end->iface, (void *)ours.iface));
        params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
    }
    link_send(link, &ours, sizeof(ours));
    link_receive(link, &theirs, sizeof(theirs));
    must(variant == RC ? uct_ep_connect_to_ep(end->ep, params.dev_addr, (void *)theirs.ep)
                       : uct_ep_create(&params, &end->ep));
    must(uct_rkey_unpack(end->component, theirs.key, &end->key));
    /*
     * The upper half is a key for atomics, which UCX maps at an offset. Without DEVX objects 1.22
     * has no such mapping and still adds the offset, unless the key says that there is none.
     */
    if (variant != POSIX)
        end->key.rkey |= (uint64_t)UINT32_MAX << 32;
    end->remote = theirs.address;
}

/* Returns the end's memory. */
static void *open_end(struct end *end, enum variant variant, struct link *link)
{
    *end = (struct end){0};
    if (variant != POSIX)
        tune_for_nic(variant);
    open_domain(end, variant);
    open_interface(end, variant);
    open_memory(end, variant);
    connect_end(end, variant, link);
    return end->memory.address;
}

static void close_end(struct end *end, enum variant variant)
{
    must(uct_rkey_release(end->component, &end->key));
    uct_ep_destroy(end->ep);
    if (variant != POSIX)
        must(uct_md_mem_dereg(end->domain, end->handle));
    must(uct_mem_free(&end->memory));
    uct_iface_close(end->iface);
    uct_worker_destroy(end->worker);
    ucs_async_context_destroy(end->async);
    uct_md_close(end->domain);
}

static void serve(const struct route *route, struct link *link)
{
    struct end end;

    target_serve(link, open_end(&end, route->variant, link), (struct progress){0});
    close_end(&end, route->variant);
}

static void open_client(struct client *client)
{
    client->local =
        open_end(&((struct uct_client *)client)->end, client->route->variant, &client->link);
}

static void close_client(struct client *client)
{
    close_end(&((struct uct_client *)client)->end, client->route->variant);
}

static void check_status(uct_completion_t *completion)
{
    must(completion->status);
}

static bool prepare(struct client *client, const struct task *task)
{
    struct uct_client *self = (struct uct_client *)client;

    self->completion = (uct_completion_t){.func = check_status};
    self->old = (uint64_t *)(client->local + WORD_AT);
    for (size_t i = 0; i < MANY; i++)
        self->data[i] = (uct_iov_t){.buffer = client->local + DATA_AT + i * MANY_STRIDE,
                                    .length = task->len,
                                    .memh = self->end.handle,
                                    .count = 1};
    return true;
}

#define ROUTE(peer, label, which, table)                                                           \
    {                                                                                              \
        .library = (peer), .name = (label), .version = ucp_get_version_string, .variant = (which), \
        .client_size = sizeof(struct uct_client), .steps = (table), .serve = serve,                \
        .open = open_client, .close = close_client, .prepare = prepare,                            \
    }

const struct route route_posix = ROUTE("UCT", "posix", POSIX, in_line);
const struct route routes_uct[] = {
    ROUTE("UCT rc_mlx5", "zero-copy", RC, on_nic),
    ROUTE("UCT dc_mlx5", "policy dcs_quota", DC, on_nic),
    ROUTE("UCT dc_mlx5", "policy rand", DC_FIXED, on_nic),
};
