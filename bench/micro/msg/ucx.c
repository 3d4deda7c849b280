/* SPDX-License-Identifier: Apache-2.0 */
/* UCP's tagged and active messages, on a single-threaded worker and memory that UCX allocates. */
#include <string.h>

#include "routes/ucx.h"
#include "talk.h"

enum {
    ACTIVE = 1 << 2, /* beside those of enum setting */
};

struct talker {
    struct client client;
    struct end end;
    ucp_ep_h ep;
    ucp_request_param_t param;
    uint64_t arrived; /* active messages, and the number in the latest */
    uint64_t latest;
};

static ucs_status_t take_active(void *arg, const void *header, size_t header_len, void *data,
                                size_t len, const ucp_am_recv_param_t *param)
{
    struct talker *self = arg;

    (void)header, (void)header_len, (void)param;
    check_number(len, 8);
    memcpy(&self->latest, data, 8);
    check_number(self->latest, self->arrived++);
    return UCS_OK;
}

ALWAYS_INLINE void finish(struct talker *self, void *request)
{
    if (request)
        await_request(&self->client, self->end.worker, request);
}

ALWAYS_INLINE void *post(struct talker *self, void *data, size_t len, bool out)
{
    return out ? ucp_tag_send_nbx(self->ep, data, len, 1, &self->param)
               : ucp_tag_recv_nbx(self->end.worker, data, len, 1, UINT64_MAX, &self->param);
}

ALWAYS_INLINE void send_number(struct talker *self, uint64_t number, bool active)
{
    finish(self, active ? ucp_am_send_nbx(self->ep, 0, NULL, 0, &number, 8, &self->param)
                        : post(self, &number, 8, true));
}

/* Active messages are checked as they come, so this waits for those up to @number. */
ALWAYS_INLINE void expect_number(struct talker *self, uint64_t number, bool active)
{
    uint64_t got = number;

    if (active)
        AWAIT(&self->client, (ucp_worker_progress(self->end.worker), self->arrived > number));
    else
        finish(self, post(self, &got, 8, false));
    check_number(got, number);
}

ALWAYS_INLINE void ping(struct talker *self, uint64_t count, bool active)
{
    for (uint64_t i = 0; i < count; i++) {
        send_number(self, i, active);
        expect_number(self, i, active);
    }
}

ALWAYS_INLINE void pong(struct talker *self, uint64_t count, bool active)
{
    for (uint64_t i = 0; i < count; i++) {
        expect_number(self, i, active);
        send_number(self, i, active);
    }
}

ALWAYS_INLINE void stream(struct talker *self, uint64_t count, bool active)
{
    for (uint64_t i = 0; i < count; i++)
        send_number(self, i, active);
    expect_number(self, 0, active);
}

ALWAYS_INLINE void drain(struct talker *self, uint64_t count, bool active)
{
    uint64_t got[RECVS_POSTED];
    void *requests[RECVS_POSTED];

    for (uint64_t posted = 0, done = 0; done < count; done = active ? self->arrived : done + 1) {
        if (active) {
            expect_number(self, done, true);
            continue;
        }
        for (; posted < count && posted - done < RECVS_POSTED; posted++)
            requests[posted % RECVS_POSTED] = post(self, &got[posted % RECVS_POSTED], 8, false);
        finish(self, requests[done % RECVS_POSTED]);
        check_number(got[done % RECVS_POSTED], done);
    }
    send_number(self, 0, active);
}

static void move_blocks(struct talker *self, uint64_t count, bool out)
{
    void *requests[BLOCKS_IN_FLIGHT];

    for (uint64_t posted = 0, done = 0; done < count; done++) {
        for (; posted < count && posted - done < BLOCKS_IN_FLIGHT; posted++)
            requests[posted % BLOCKS_IN_FLIGHT] = post(self, self->client.local, BLOCK_BYTES, out);
        finish(self, requests[done % BLOCKS_IN_FLIGHT]);
    }
}

static void send_blocks(struct client *client, uint64_t count)
{
    move_blocks((struct talker *)client, count, true);
    expect_number((struct talker *)client, count, false);
}

static void take_blocks(struct client *client, uint64_t count)
{
    move_blocks((struct talker *)client, count, false);
    send_number((struct talker *)client, count, false);
}

#define DEFINE_PARTS(name)                                                                         \
    static void name##_tagged(struct client *client, uint64_t count)                               \
    {                                                                                              \
        name((struct talker *)client, count, false);                                               \
    }                                                                                              \
    static void name##_active(struct client *client, uint64_t count)                               \
    {                                                                                              \
        ((struct talker *)client)->arrived = 0;                                                    \
        name((struct talker *)client, count, true);                                                \
    }

DEFINE_PARTS(ping)
DEFINE_PARTS(pong)
DEFINE_PARTS(stream)
DEFINE_PARTS(drain)

static void open_talker(struct client *client)
{
    struct talker *self = (struct talker *)client;
    unsigned variant = client->route->variant;
    char theirs[4096] = "";
    const ucp_ep_params_t other = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
        .address = (ucp_address_t *)theirs,
    };
    const ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .cb = take_active,
        .arg = self,
    };

    /* With cma, a large message is read in one copy. */
    client->local = open_end(&self->end, variant & ACTIVE ? UCP_FEATURE_AM : UCP_FEATURE_TAG,
                             variant | CROSS_MEMORY, BLOCK_BYTES);
    if (variant & ACTIVE)
        must(ucp_worker_set_am_recv_handler(self->end.worker, &handler));
    copy_address(&self->end, theirs, sizeof(theirs));
    link_send(&client->link, theirs, sizeof(theirs));
    link_receive(&client->link, theirs, sizeof(theirs));
    must(ucp_ep_create(self->end.worker, &other, &self->ep));
    self->param = (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
}

static void close_talker(struct client *client)
{
    close_end(&((struct talker *)client)->end);
}

#define TALK(label, flags, kind, blocks)                                                           \
    {                                                                                              \
        .route = {.library = "UCX",                                                                \
                  .name = (label),                                                                 \
                  .version = ucp_get_version_string,                                               \
                  .variant = (flags),                                                              \
                  .client_size = sizeof(struct talker),                                            \
                  .serve = talk_serve,                                                             \
                  .open = open_talker,                                                             \
                  .close = close_talker},                                                          \
        .lead = {ping_##kind, stream_##kind, (blocks)},                                            \
        .follow = {pong_##kind, drain_##kind, take_blocks},                                        \
    }

const struct talk talks_ucx[] = {
    TALK("tags, protocols v1", 0, tagged, send_blocks),
    TALK("tags, protocols v2", NEW_PROTOCOLS, tagged, send_blocks),
    TALK("active messages, protocols v1", ACTIVE, active, NULL),
    TALK("active messages, protocols v2", ACTIVE | NEW_PROTOCOLS, active, NULL),
};
