/* SPDX-License-Identifier: Apache-2.0 */
/* rdmx_msg.h, with the ring and coalescing on and off. */
#include <errno.h>
#include <stdlib.h>

#include <rdmx/rdmx_msg.h>

#include "talk.h"

enum {
    PLAIN_MEMORY = 1 << 16, /* beside the endpoint's flags, in a route's variant */
    BATCH = 64,
    SENDS_QUEUED = 512,
};

#define PATIENCE_US 120000000

struct end {
    struct client client;
    struct rdmx_msg *msg;
    struct rdmx_mr *mr;
    uint32_t other;
};

ALWAYS_INLINE int must(int rc)
{
    if (rc < 0)
        die("rdmx: %s", rdmx_last_error());
    return rc;
}

/* Returns how many of up to @max requests have completed, at least one. */
ALWAYS_INLINE int reap(struct end *self, int max)
{
    struct rdmx_msg_completion done[BATCH];
    int count;

    AWAIT(&self->client, (count = must(rdmx_msg_poll(self->msg, max, done))) > 0);
    for (int i = 0; i < count; i++)
        if (done[i].status)
            must(rdmx_msg_completion_check(self->msg, &done[i]));
    return count;
}

ALWAYS_INLINE bool try_send(struct end *self, uint64_t number, unsigned flags)
{
    int rc = rdmx_msg_send(self->msg, self->other, &number, 8, NULL, 0, RDMX_MSG_NOW | flags);

    must(rc == -EAGAIN ? rdmx_msg_poll(self->msg, 0, NULL) : rc);
    return rc == 0;
}

ALWAYS_INLINE void send_number(struct end *self, uint64_t number, unsigned flags)
{
    AWAIT(&self->client, try_send(self, number, flags));
}

ALWAYS_INLINE void expect_number(struct end *self, uint64_t number)
{
    uint64_t got;

    must(rdmx_msg_recv(self->msg, self->other, &got, 8, NULL, 0, 0));
    reap(self, 1);
    check_number(got, number);
}

/* An end that stops polling must leave the other with all that it needs. */
static void answer(struct end *self, uint64_t count)
{
    send_number(self, count, 0);
    must(rdmx_msg_drain(self->msg, PATIENCE_US));
}

static void ping(struct client *client, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        send_number((struct end *)client, i, 0);
        expect_number((struct end *)client, i);
    }
}

static void pong(struct client *client, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        expect_number((struct end *)client, i);
        send_number((struct end *)client, i, 0);
    }
    must(rdmx_msg_drain(((struct end *)client)->msg, PATIENCE_US));
}

static void stream_now(struct client *client, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        send_number((struct end *)client, i, 0);
    expect_number((struct end *)client, count);
}

static void stream_more(struct client *client, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        send_number((struct end *)client, i, RDMX_MSG_MORE);
    expect_number((struct end *)client, count);
}

/* Plain sends, which wait in line when the receiver is behind. */
static void stream_queued(struct client *client, uint64_t count)
{
    struct end *self = (struct end *)client;
    uint64_t numbers[SENDS_QUEUED];

    for (uint64_t sent = 0, done = 0; done < count; done += reap(self, BATCH)) {
        for (; sent < count && sent - done < SENDS_QUEUED; sent++) {
            numbers[sent % SENDS_QUEUED] = sent;
            must(rdmx_msg_send(self->msg, self->other, &numbers[sent % SENDS_QUEUED], 8, NULL, 0,
                               0));
        }
    }
    expect_number(self, count);
}

static void drain(struct client *client, uint64_t count)
{
    struct end *self = (struct end *)client;
    uint64_t got[RECVS_POSTED];

    for (uint64_t posted = 0, done = 0; done < count;) {
        for (; posted < count && posted - done < RECVS_POSTED; posted++)
            must(rdmx_msg_recv(self->msg, self->other, &got[posted % RECVS_POSTED], 8, NULL, 0, 0));
        for (int n = reap(self, BATCH); n > 0; n--, done++)
            check_number(got[done % RECVS_POSTED], done);
    }
    answer(self, count);
}

static void move_blocks(struct end *self, uint64_t count, bool out)
{
    uint8_t *block = self->client.local;

    for (uint64_t posted = 0, done = 0; done < count; done += reap(self, BATCH))
        for (; posted < count && posted - done < BLOCKS_IN_FLIGHT; posted++)
            must(out ? rdmx_msg_send(self->msg, self->other, block, BLOCK_BYTES, self->mr, 0, 0)
                     : rdmx_msg_recv(self->msg, self->other, block, BLOCK_BYTES, self->mr, 0, 0));
}

static void send_blocks(struct client *client, uint64_t count)
{
    move_blocks((struct end *)client, count, true);
    expect_number((struct end *)client, count);
}

static void take_blocks(struct client *client, uint64_t count)
{
    move_blocks((struct end *)client, count, false);
    answer((struct end *)client, count);
}

static void open_end(struct client *client)
{
    struct end *self = (struct end *)client;
    unsigned variant = client->route->variant;
    struct rdmx_msg_opts opts = {.size = sizeof(opts), .flags = variant & ~PLAIN_MEMORY};
    struct rdmx_msg_addr addr;
    struct rdmx_ctx *ctx;

    self->other = client->link.target != 0;
    must(rdmx_ctx_open(NULL, &ctx));
    must(rdmx_msg_open(ctx, !self->other, 2, &opts, &self->msg));
    if (!(variant & PLAIN_MEMORY))
        must(rdmx_mr_alloc(ctx, BLOCK_BYTES, RDMX_REMOTE_READ, &self->mr));
    client->local = self->mr ? rdmx_mr_local(self->mr, 0).addr : aligned_alloc(4096, BLOCK_BYTES);
    if (!client->local)
        die("out of memory");
    rdmx_ctx_close(ctx);

    must(rdmx_msg_pack(self->msg, &addr));
    link_send(&client->link, &addr, sizeof(addr));
    link_receive(&client->link, &addr, sizeof(addr));
    must(rdmx_msg_add_peers(self->msg, &addr, 1));
    must(rdmx_msg_connect(self->msg, &self->other, 1, PATIENCE_US));
}

static void close_end(struct client *client)
{
    struct end *self = (struct end *)client;

    rdmx_msg_close(self->msg);
    if (!self->mr)
        free(client->local);
    rdmx_mr_close(self->mr);
}

#define TALK(label, flags, ...)                                                                    \
    {                                                                                              \
        .route = {.library = "rdmx",                                                               \
                  .name = (label),                                                                 \
                  .variant = (flags),                                                              \
                  .client_size = sizeof(struct end),                                               \
                  .serve = talk_serve,                                                             \
                  .open = open_end,                                                                \
                  .close = close_end},                                                             \
        .lead = {__VA_ARGS__}, .follow = {pong, drain, take_blocks},                               \
    }

const struct talk talks_rdmx[] = {
    TALK("default", 0, ping, stream_now, send_blocks),
    TALK("no ring", RDMX_MSG_NO_RINGS, ping, stream_now),
    TALK("RDMX_MSG_MORE", 0, NULL, stream_more),
    TALK("queued", 0, NULL, stream_queued),
    TALK("queued, no coalescing", RDMX_MSG_NO_COALESCING, NULL, stream_queued),
    TALK("unregistered", PLAIN_MEMORY, NULL, NULL, send_blocks),
};
