/* Remote calls. A call is known by its request's id, so a late reply finds nobody waiting. */
#include <stdlib.h>

#include "msg/short.h"
#include "util/wait.h"

int rdmx_msg_set_handler(struct rdmx_msg *msg, uint32_t handler, rdmx_msg_handler *fn, void *state)
{
    if (!msg)
        return fail_null();
    if (handler >= RDMX_MSG_MAX_HANDLERS)
        return fail(EINVAL, "handlers are numbered below %d, and %u is not", RDMX_MSG_MAX_HANDLERS,
                    handler);
    msg->handlers[handler] = (struct handler){fn, state};
    return 0;
}

/* A long body is lent as a copy, which lasts until it is read or its call is withdrawn. */
static int body_send(struct peer *peer, struct record record, const void *body, size_t len)
{
    struct loan *loan = NULL;

    record.len = (uint32_t)len;
    if (len > RDMX_MSG_COPY_BYTES) {
        int rc = rdmxi_loan_copy(peer, body, len, &loan);

        if (rc < 0)
            return rc;
        loan->call = record.argument;
        loan->is_reply = record.kind == RECORD_REPLY;
        record.offered = true;
        record.len = OFFER_BYTES;
        body = loan->offer;
    }

    int rc = rdmxi_record_send(peer, &record, body);

    if (rc < 0)
        rdmxi_loan_close(peer, loan);
    else if (loan)
        STAILQ_INSERT_TAIL(&peer->loans, loan, link);
    return rc;
}

static int call_check(const struct rdmx_msg *msg, const struct rdmx_call *call, unsigned flags)
{
    const unsigned allowed = RDMX_WAIT | RDMX_MSG_MORE;

    if (!call || (!call->reply && call->reply_len))
        return fail(EINVAL, "the call or its reply buffer is NULL");
    if (call->handler >= RDMX_MSG_MAX_HANDLERS || call->reserved[0] || call->reserved[1])
        return fail(EINVAL, "a call needs a handler below %d, and zeros in its reserved fields",
                    RDMX_MSG_MAX_HANDLERS);
    if (!request_is_sound(msg, call->args, call->args_len, flags, allowed))
        return rdmxi_request_refuse(msg, call->args, call->args_len, flags, allowed);
    return 0;
}

int rdmx_msg_call(struct rdmx_msg *msg, const struct rdmx_call *call, uint64_t tag, unsigned flags)
{
    struct peer *peer;
    int rc = call_check(msg, call, flags);

    if (rc < 0 || (rc = peer_find(msg, call->rank, &peer)) < 0)
        return rc;
    if (peer->status)
        return rdmxi_peer_refuse(peer);

    uint64_t id = msg->next_id++ << REQUEST_INDEX_BITS | (uint64_t)(msg->free - msg->requests);
    struct record record = {.kind = RECORD_CALL, .code = (uint16_t)call->handler, .argument = id};

    __atomic_store_n(&msg->standing_calls[call_index(id)], htole64(id), __ATOMIC_RELEASE);
    rc = body_send(peer, record, call->args, call->args_len);
    if (rc < 0)
        return rc;
    packet_finish(peer, flags);

    struct request *request =
        request_take(msg, RDMX_MSG_OP_CALL, call->rank, call->reply,
                     min_u64(call->reply_len, RDMX_MSG_MAX_BYTES), tag, flags);

    request->mr = NULL;
    request->id = id;
    request->deadline_us =
        rdmxi_deadline_us(call->timeout_us ? call->timeout_us : msg->opts.timeout_us);
    timer_set(msg, &msg->calls_us, request->deadline_us);
    return flags & RDMX_WAIT ? rdmxi_request_await(msg, request) : 0;
}

/* The caller is lost, and its rank may have passed to an endpoint that has the same call ids. */
static COLD int reply_drop(const struct rdmx_msg *msg, const struct rdmx_msg_caller *caller)
{
    const struct address *address =
        caller && caller->rank < msg->ranks ? msg->addresses[caller->rank] : NULL;

    if (address && (caller->incarnation < address->incarnation ||
                    (caller->incarnation == address->incarnation && msg->peers[caller->rank])))
        return 0;
    return fail(EINVAL, "the caller is not one that a handler of this endpoint was given");
}

int rdmx_msg_reply(struct rdmx_msg *msg, const struct rdmx_msg_caller *caller, const void *data,
                   size_t len)
{
    if (!request_is_sound(msg, data, len, RDMX_MSG_NOW, RDMX_MSG_NOW))
        return rdmxi_request_refuse(msg, data, len, RDMX_MSG_NOW, RDMX_MSG_NOW);

    struct peer *peer = caller && caller->rank < msg->ranks ? msg->peers[caller->rank] : NULL;

    if (unlikely(!peer || peer->status || peer->incarnation != caller->incarnation))
        return reply_drop(msg, caller);

    int rc =
        body_send(peer, (struct record){.kind = RECORD_REPLY, .argument = caller->id}, data, len);

    /* The poll that runs a handler ends by sending, so the replies to one packet share another. */
    packet_finish(peer, msg->in_handler ? RDMX_MSG_MORE : 0);
    return rc;
}

void rdmxi_call_refuse(struct peer *peer, const struct record *call, enum verdict verdict)
{
    rdmxi_record_owe(peer,
                     (struct record){.kind = RECORD_REPLY,
                                     .code = (uint16_t)verdict,
                                     .argument = call->argument},
                     NULL);
}

void rdmxi_handler_run(struct peer *peer, const struct record *call, const void *args, uint32_t len)
{
    struct rdmx_msg *msg = peer->msg;
    const struct rdmx_msg_caller caller = {call->argument, peer->rank, peer->incarnation};

    if (msg->closing)
        return;
    if (call->code >= RDMX_MSG_MAX_HANDLERS || !msg->handlers[call->code].fn) {
        rdmxi_call_refuse(peer, call, VERDICT_NO_HANDLER);
        return;
    }
    msg->in_handler = true;
    msg->handlers[call->code].fn(msg, &caller, args, len, msg->handlers[call->code].state);
    msg->in_handler = false;
}

void rdmxi_call_arrived(struct peer *peer, const struct record *record, const uint8_t *payload)
{
    if (!record->offered && STAILQ_EMPTY(&peer->landing)) {
        rdmxi_handler_run(peer, record, payload, record->len);
        return;
    }

    struct parcel *parcel = rdmxi_parcel_keep(peer, record, payload);

    if (parcel)
        rdmxi_landing_add(peer, parcel);
}

static bool is_open_call(const struct request *request)
{
    return request->op == RDMX_MSG_OP_CALL && request->state == REQUEST_QUEUED;
}

/* The call that @reply answers, if that still waits and can take its @len bytes. */
static struct request *call_claim(struct peer *peer, const struct record *reply, uint32_t len)
{
    struct rdmx_msg *msg = peer->msg;
    uint32_t index = call_index(reply->argument);
    struct request *call = index < msg->opts.requests ? &msg->requests[index] : NULL;

    if (!call || !is_open_call(call) || call->id != reply->argument || call->rank != peer->rank)
        return NULL;

    bool fits = len <= call->len;

    call->len = len;
    call->state = REQUEST_IN_HAND;
    if (reply->code == VERDICT_OK && fits)
        return call;
    request_finish(msg, call,
                   reply->code == VERDICT_OK           ? -EMSGSIZE
                   : reply->code == VERDICT_NO_HANDLER ? -ENOSYS
                                                       : -EREMOTEIO);
    return NULL;
}

void rdmxi_reply_arrived(struct peer *peer, const struct record *record, const uint8_t *payload)
{
    if (record->offered) {
        struct parcel *parcel = rdmxi_parcel_keep(peer, record, payload);

        if (!parcel)
            return;
        parcel->request = call_claim(peer, record, parcel->len);
        parcel->status = parcel->request ? 0 : -ECANCELED;
        rdmxi_landing_add(peer, parcel);
        return;
    }

    struct request *call = call_claim(peer, record, record->len);

    if (call) {
        payload_copy(call->data, payload, record->len);
        request_finish(peer->msg, call, 0);
    }
}

/* If it has not left yet it never will, so calls that time out do not pile up. */
static void call_fail(struct rdmx_msg *msg, struct request *call, int status)
{
    struct peer *peer = msg->peers[call->rank];
    struct parcel *parcel = STAILQ_FIRST(&peer->urgent);
    struct loan *loan = STAILQ_FIRST(&peer->loans);

    while (parcel && (parcel->record.kind != RECORD_CALL || parcel->record.argument != call->id))
        parcel = STAILQ_NEXT(parcel, link);
    if (parcel) {
        STAILQ_REMOVE(&peer->urgent, parcel, parcel, link);
        free(parcel);
        peer_set_busy(peer);
    }
    while (loan && (loan->is_reply || loan->call != call->id))
        loan = STAILQ_NEXT(loan, link);
    if (rdmxi_board_withdraw(peer, call->id) && loan)
        rdmxi_loan_end(peer, loan);
    call->len = 0;
    request_finish(msg, call, status);
}

void rdmxi_calls_tick(struct rdmx_msg *msg, uint64_t now_us)
{
    for (uint32_t i = 0; i < msg->opts.requests; i++) {
        struct request *call = &msg->requests[i];

        if (!is_open_call(call))
            continue;
        if (now_us >= call->deadline_us)
            call_fail(msg, call, -ETIMEDOUT);
        else
            timer_set(msg, &msg->calls_us, call->deadline_us);
    }
}

void rdmxi_calls_fail(struct peer *peer)
{
    struct rdmx_msg *msg = peer->msg;

    for (uint32_t i = 0; i < msg->opts.requests; i++)
        if (is_open_call(&msg->requests[i]) && msg->requests[i].rank == peer->rank)
            call_fail(msg, &msg->requests[i], peer->status);
}
