/* SPDX-License-Identifier: Apache-2.0 */
/*
 * UCX's UCP on its fastest footing: a single-threaded worker, and memory that UCX allocates, so
 * that the client maps it.
 */
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#include "steps.h"

struct end {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_mem_h memory;
};

struct ucx_client {
    struct client client;
    struct end end;
    ucp_ep_h ep;
    ucp_rkey_h rkey;
    uint64_t remote;
    uint64_t *old;
    ucp_request_param_t plain, atomic;
};

struct advert {
    uint64_t address;
    char worker[4096], rkey[1024];
};

static void must(ucs_status_t status)
{
    if (status != UCS_OK)
        die("UCX: %s", ucs_status_string(status));
}

static __attribute__((noinline)) void await_request(struct ucx_client *self, void *request)
{
    if (UCS_PTR_IS_ERR(request))
        must(UCS_PTR_STATUS(request));
    AWAIT(&self->client, (ucp_worker_progress(self->end.worker),
                          ucp_request_check_status(request) != UCS_INPROGRESS));
    must(ucp_request_check_status(request));
    ucp_request_free(request);
}

/* Over shared memory nearly every call finishes at once, and then costs no progress. */
ALWAYS_INLINE void finish(struct ucx_client *self, void *request)
{
    if (request)
        await_request(self, request);
}

ALWAYS_INLINE void get(struct ucx_client *self, size_t at, size_t len)
{
    finish(self, ucp_get_nbx(self->ep, self->client.local + at, len, self->remote + at, self->rkey,
                             &self->plain));
}

ALWAYS_INLINE void put(struct ucx_client *self, size_t at)
{
    finish(self, ucp_put_nbx(self->ep, self->client.local + at, self->client.len, self->remote + at,
                             self->rkey, &self->plain));
}

/* A put ends locally. Of the two flushes that end it remotely, the worker's is the cheaper. */
ALWAYS_INLINE void flush(struct ucx_client *self)
{
    finish(self, ucp_worker_flush_nbx(self->end.worker, &(ucp_request_param_t){0}));
}

ALWAYS_INLINE void atomic(struct ucx_client *self, ucp_atomic_op_t op, uint64_t operand)
{
    finish(self, ucp_atomic_op_nbx(self->ep, op, &operand, 1, self->remote + WORD_AT, self->rkey,
                                   &self->atomic));
}

ALWAYS_INLINE void cas(struct ucx_client *self, uint64_t expect, uint64_t desired)
{
    *self->old = desired;
    atomic(self, UCP_ATOMIC_OP_CSWAP, expect);
}

/* UCP has none, so the bits outside the mask must first be learnt. */
ALWAYS_INLINE void masked_cas(struct ucx_client *self, uint64_t expect, uint64_t desired)
{
    uint64_t seen;

    get(self, WORD_AT, sizeof(seen));
    do {
        seen = *self->old;
        if ((seen ^ expect) & COUNTER_MASK)
            return;
        cas(self, seen, (seen & ~COUNTER_MASK) | (desired & COUNTER_MASK));
    } while (*self->old != seen);
}

ALWAYS_INLINE void post(struct client *client, enum kind kind)
{
    struct ucx_client *self = (struct ucx_client *)client;
    uint64_t word = client->word++;

    if (kind == WRITE || kind == WRITE_CAS || kind == WRITE_FAA)
        put(self, DATA_AT);
    if (kind == WRITE_CAS || kind == WRITE_FAA)
        must(ucp_worker_fence(self->end.worker)); /* and the atomic's reply stands for a flush */
    if (kind == CAS || kind == CAS_READ || kind == WRITE_CAS)
        cas(self, word, word + 1);
    if (kind == FAA || kind == WRITE_FAA)
        atomic(self, UCP_ATOMIC_OP_ADD, 1);
    if (kind == MASKED_CAS)
        masked_cas(self, word, word + 1);
    if (kind == READ || kind == CAS_READ)
        get(self, DATA_AT, client->len);
    for (size_t i = 0; (kind == READ_MANY || kind == READ_LOOP) && i < MANY; i++)
        get(self, DATA_AT + i * MANY_STRIDE, client->len);
    for (size_t i = 0; kind == WRITE_MANY && i < MANY; i++)
        put(self, DATA_AT + i * MANY_STRIDE);
    if (kind == WRITE || kind == WRITE_MANY)
        flush(self);
}

DEFINE_STEPS(ucp, post, reap_nothing);

/* Returns the end's memory. */
static void *open_end(struct end *end, const struct route *route)
{
    const ucp_params_t features = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features = UCP_FEATURE_RMA | UCP_FEATURE_AMO64,
    };
    const ucp_worker_params_t single = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
        .thread_mode = UCS_THREAD_MODE_SINGLE,
    };
    const ucp_mem_map_params_t allocation = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .length = MEMORY_BYTES + 4096,
        .flags = UCP_MEM_MAP_ALLOCATE,
    };
    ucp_mem_attr_t memory = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    ucp_config_t *config;

    setenv("UCX_TLS", "posix", 0);
    must(ucp_config_read(NULL, NULL, &config));
    must(ucp_config_modify(config, "PROTO_ENABLE", route->variant ? "y" : "n"));
    must(ucp_init(&features, config, &end->context));
    ucp_config_release(config);
    must(ucp_worker_create(end->context, &single, &end->worker));
    must(ucp_mem_map(end->context, &allocation, &end->memory));
    must(ucp_mem_query(end->memory, &memory));
    return (char *)memory.address + (-(uintptr_t)memory.address & 4095);
}

static void close_end(struct end *end)
{
    must(ucp_mem_unmap(end->context, end->memory));
    ucp_worker_destroy(end->worker);
    ucp_cleanup(end->context);
}

static void progress(void *worker)
{
    while (ucp_worker_progress(worker))
        continue;
}

static void serve(const struct route *route, struct link *link)
{
    struct end end;
    void *memory = open_end(&end, route), *rkey;
    struct advert advert = {.address = (uintptr_t)memory};
    ucp_address_t *address;
    size_t address_len, rkey_len;

    must(ucp_worker_get_address(end.worker, &address, &address_len));
    must(ucp_rkey_pack(end.context, end.memory, &rkey, &rkey_len));
    if (address_len > sizeof(advert.worker) || rkey_len > sizeof(advert.rkey))
        die("UCX: the address is too long");
    memcpy(advert.worker, address, address_len);
    memcpy(advert.rkey, rkey, rkey_len);
    ucp_worker_release_address(end.worker, address);
    ucp_rkey_buffer_release(rkey);
    link_send(link, &advert, sizeof(advert));
    /* With protocols v2, recent releases send each get through the target. */
    target_serve(link, memory,
                 (struct progress){.step = progress, .arg = end.worker, .spins = route->variant});
    close_end(&end);
}

static void open_client(struct client *client)
{
    struct ucx_client *self = (struct ucx_client *)client;
    struct advert advert;
    const ucp_ep_params_t target = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
        .address = (ucp_address_t *)advert.worker,
    };

    client->local = open_end(&self->end, client->route);
    link_receive(&client->link, &advert, sizeof(advert));
    must(ucp_ep_create(self->end.worker, &target, &self->ep));
    must(ucp_ep_rkey_unpack(self->ep, advert.rkey, &self->rkey));
    flush(self);
    self->remote = advert.address;
    self->old = (uint64_t *)(client->local + WORD_AT);
    self->plain = (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    self->atomic = self->plain;
    self->atomic.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    self->atomic.datatype = ucp_dt_make_contig(sizeof(uint64_t));
    self->atomic.reply_buffer = self->old;
}

static void close_client(struct client *client)
{
    struct ucx_client *self = (struct ucx_client *)client;

    ucp_rkey_destroy(self->rkey);
    finish(self, ucp_ep_close_nbx(self->ep, &(ucp_request_param_t){0}));
    close_end(&self->end);
}

/* Recent releases keep only the atomics of protocols v1. */
static bool prepare(struct client *client, const struct task *task)
{
    struct ucx_client *self = (struct ucx_client *)client;

    if (client->route->variant || task->kind == CAS || task->kind == FAA)
        return true;

    void *request = ucp_put_nbx(self->ep, self->old, 8, self->remote, self->rkey, &self->plain);

    if (UCS_PTR_STATUS(request) == UCS_ERR_UNSUPPORTED)
        return false;
    finish(self, request);
    flush(self);
    return true;
}

#define ROUTE(label, new_protocols)                                                                \
    {                                                                                              \
        .library = "UCX", .name = (label), .version = ucp_get_version_string,                      \
        .variant = (new_protocols), .client_size = sizeof(struct ucx_client), .steps = ucp,        \
        .serve = serve, .open = open_client, .close = close_client, .prepare = prepare,            \
    }

const struct route routes_ucx[] = {ROUTE("protocols v1", false), ROUTE("protocols v2", true)};
