/* Admitting a peer, and carrying out its requests in order. Nothing that it sends is trusted. */
#include <stdlib.h>

#include "backend/soft/access.h"
#include "backend/tcp/session.h"
#include "core/build.h"
#include "util/log.h"
#include "util/wait.h"

/* Of a UD QP or a DC target. The other types have one. */
#define MAX_SESSIONS 4096

/* The most that any settings come to. */
#define MAX_RNR_US 5000000

void rdmxi_tcp_session_cut(struct session *session)
{
    shutdown(session->fd, SHUT_RDWR);
    if (session->receive)
        rdmxi_tcp_receive_return(session->receive);
    if (session->qp) {
        session->qp->session_count--;
        LIST_REMOVE(session, of_qp);
    }
    session->receive = NULL;
    session->qp = NULL;
}

static COLD enum need hang_up(const char *why)
{
    rdmxi_log(RDMX_LOG_INFO, "closing a connection: %s", why);
    return NEEDS_CLOSING;
}

/* Whether the wait for time that began with the first of these calls may go on. */
static bool may_wait(struct session *session, uint64_t timeout_us)
{
    if (!session->give_up_us)
        session->give_up_us = rdmxi_deadline_us(timeout_us);
    return rdmxi_now_us() < session->give_up_us;
}

/* ---- Admission ---- */

/* In a time that does not tell how much of it is right. */
static bool knows_secret(const struct hello *hello, const struct tcp_qp *qp)
{
    volatile uint8_t differences = 0;

    for (size_t i = 0; i < sizeof(hello->to.secret); i++)
        differences |= hello->to.secret[i] ^ qp->base.self.secret[i];
    return differences == 0;
}

static enum need admit(struct tcp_ctx *ctx, struct session *session)
{
    struct hello hello;

    if (session->in_end < HELLO_BYTES)
        return NEEDS_INPUT;
    if (!rdmxi_tcp_get_hello(&(struct reader){session->hello, HELLO_BYTES, false}, &hello))
        return hang_up("it is not from this release of rdmx");

    struct tcp_qp *qp = qp_find(ctx, hello.to.number);

    if (!qp || !knows_secret(&hello, qp))
        return hang_up("it is for no open QP, or lacks that one's secret");

    /* A NIC's retries would also cover a peer that connects a moment late. */
    if (qp->standing == QP_UNCONNECTED && may_wait(session, retry_time_us(&ctx->base)))
        return NEEDS_TIME;
    if (qp->standing != QP_SERVING || !terms_admit(&qp->terms, &hello.from, hello.to.key))
        return hang_up("its QP has stopped, or is not connected to this peer");
    if (type_has_one_peer(qp->base.type) && qp->session_count > 0)
        rdmxi_tcp_session_cut(LIST_FIRST(&qp->sessions));

    bool is_reliable = type_is_reliable(hello.from.type);
    uint32_t in_size = hello.from.type == RDMX_QP_UD ? 2 * PACKET_BYTES : BUFFER_BYTES;
    uint8_t *buffers = qp->session_count < MAX_SESSIONS
                           ? malloc(in_size + (is_reliable ? BUFFER_BYTES : 0))
                           : NULL;

    if (!buffers)
        return hang_up("its QP has too many, or this process no memory");
    session->in = buffers;
    session->out = buffers + in_size;
    session->in_size = in_size;
    session->in_end = 0;
    session->is_reliable = is_reliable;
    session->sender = hello.from.number;
    session->rnr_us = min_u32(hello.rnr_us, MAX_RNR_US);
    session->give_up_us = 0;
    session->qp = qp;
    qp->session_count++;
    rdmxi_tcp_give_up_spare(qp);
    LIST_INSERT_HEAD(&qp->sessions, session, of_qp);
    return NEEDS_INPUT;
}

/* ---- Replies ---- */

/* Returns the place of its @len bytes of data. */
static uint8_t *add_reply(struct session *session, uint32_t len, int status)
{
    struct writer out = {session->out + session->out_end, REPLY_BYTES, false};

    rdmxi_tcp_put_reply(&out, (struct reply){session->ended, len, status});
    session->out_end += REPLY_BYTES + len;
    session->told = session->ended + (len > 0 && session->moved + len == session->order.len);
    return out.at;
}

/* For the data of one more reply. One without data always fits behind it. */
static uint32_t reply_room(const struct session *session)
{
    return BUFFER_BYTES - min_u32(session->out_end + 2 * REPLY_BYTES, BUFFER_BYTES);
}

static enum need flush(struct session *session)
{
    if (session->out_end == 0)
        return NEEDS_NOTHING;

    ssize_t sent = send(session->fd, session->out + session->out_start,
                        session->out_end - session->out_start, MSG_NOSIGNAL);

    if (sent < 0)
        return must_retry(sent) ? NEEDS_ROOM : NEEDS_CLOSING;
    session->out_start += (uint32_t)sent;
    if (session->out_start < session->out_end)
        return NEEDS_ROOM;
    session->out_start = session->out_end = 0;
    return NEEDS_NOTHING;
}

/* ---- Requests. Each of these returns an enum need, or the status of a failure. ---- */

static uint32_t bytes_left(const struct session *session)
{
    return session->order.len - session->moved;
}

/*
 * How much of the request to move, if @most could be. Its requester may die at any moment, so a
 * short one goes whole or not at all, and a long one stops only between cache lines.
 */
static uint32_t next_step(const struct session *session, uint32_t most)
{
    if (most >= bytes_left(session))
        return bytes_left(session);
    if (most < PACKET_BYTES)
        return 0;
    return most - (uint32_t)((session->order.addr + session->moved + most) % CACHE_LINE);
}

/* Count the next step of the payload as moved. Returns where it is. */
static uint8_t *take_payload(struct session *session, uint32_t *len)
{
    *len = next_step(session, session->in_end - session->in_start);
    session->in_start += *len;
    session->moved += *len;
    return session->in + session->in_start - *len;
}

/* For each step, as the region may close in between. An empty request has no @target. */
static int resolve(const struct session *session, char **target)
{
    const struct order *order = &session->order;
    const struct region *region = &tcp_ctx(session->qp->base.ctx)->regions[table_index(order->key)];
    enum right right = op_right(order->op);

    *target = NULL;
    if (is_denied(session->qp->terms.deny, right))
        return -EPROTO;
    if (order->len == 0)
        return 0;
    if (region->key != order->key ||
        !range_admits(region->access, region->base, region->len, right, order->addr, order->len))
        return -EACCES;
    *target = region->memory + (order->addr - region->base) + session->moved;
    return 0;
}

static int fetch(struct session *session, char *target)
{
    const struct order *order = &session->order;
    uint32_t len = next_step(session, reply_room(session));
    uint64_t old[2];

    if (!target || len == 0)
        return target ? NEEDS_ROOM : NEEDS_NOTHING;
    if (order->op == RDMX_OP_READ)
        remote_read(add_reply(session, len, 0), target, len);
    else if (rdmxi_soft_serve_atomic(order->op, len, order->operands, target, old) == 0)
        memcpy(add_reply(session, len, 0), old, len);
    else
        return -EPROTO;
    session->moved += len;
    return bytes_left(session) > 0 ? NEEDS_ROOM : NEEDS_NOTHING;
}

static int store(struct session *session, char *target)
{
    uint32_t len;
    uint8_t *data = take_payload(session, &len);

    if (target && len > 0)
        remote_write(target, data, len);
    return bytes_left(session) > 0 ? NEEDS_INPUT : NEEDS_NOTHING;
}

static int claim_receive(struct session *session)
{
    if (!session->receive && !(session->receive = rdmxi_tcp_receive_take(session->qp)))
        return session->is_reliable && may_wait(session, session->rnr_us) ? NEEDS_TIME : -ENOBUFS;
    return NEEDS_NOTHING;
}

static uint32_t header_bytes(const struct session *session)
{
    return session->qp->base.type == RDMX_QP_UD ? RDMX_UD_HEADER_BYTES : 0;
}

static void end_receive(struct session *session, int status)
{
    const struct order *order = &session->order;
    struct rdmx_completion done = {.op = RDMX_OP_RECV, .status = status};

    if (status == 0) {
        done.op = order->op == RDMX_OP_WRITE_IMM ? RDMX_OP_RECV_WRITE : RDMX_OP_RECV;
        done.len = order->len + header_bytes(session);
        done.flags = op_has_imm(order->op) ? RDMX_HAS_IMM : 0;
        done.imm = op_has_imm(order->op) ? order->imm : 0;
        done.sender = header_bytes(session) ? session->sender : 0;
    }
    rdmxi_tcp_receive_end(session->receive, done);
    session->receive = NULL;
}

static int deliver(struct session *session)
{
    const struct request *buffer = &session->receive->buffer;
    uint32_t offset = header_bytes(session) + session->moved, len;
    uint32_t total = header_bytes(session) + session->order.len;

    /* An empty message touches no buffer, so it cannot find one wrong. */
    if (total > 0 && !local_side_is_valid(tcp_ctx(session->qp->base.ctx)->locals, buffer)) {
        end_receive(session, -EFAULT);
        return -EREMOTEIO;
    }
    if (total > buffer->len) {
        end_receive(session, -EMSGSIZE);
        return -EPROTO;
    }

    const uint8_t *data = take_payload(session, &len);

    rdmxi_tcp_scatter(buffer, offset, data, len);
    return bytes_left(session) > 0 ? NEEDS_INPUT : NEEDS_NOTHING;
}

static int perform(struct session *session)
{
    unsigned op = session->order.op;
    char *target = NULL;

    if (session->is_lost) {
        take_payload(session, &(uint32_t){0});
        return bytes_left(session) > 0 ? NEEDS_INPUT : NEEDS_NOTHING;
    }

    int rc = op_is_send(op) ? 0 : resolve(session, &target);

    if (rc == 0 && op_takes_receive(op))
        rc = claim_receive(session);
    if (rc != 0)
        return rc;
    unwatched_begin();
    if (op_is_send(op))
        rc = deliver(session);
    else
        rc = op_has_payload(op) ? store(session, target) : fetch(session, target);
    unwatched_end();
    if (rc == 0 && session->receive)
        end_receive(session, 0);
    return rc;
}

static int take_order(struct session *session)
{
    struct reader in = {session->in + session->in_start, session->in_end - session->in_start,
                        false};
    bool is_sound = in.left >= REQUEST_BYTES && rdmxi_tcp_get_request(&in, &session->order);

    if (in.overrun || session->in_end - session->in_start < REQUEST_BYTES)
        return NEEDS_INPUT;
    if (!is_sound || !type_allows(session->qp->base.type, session->order.op))
        return hang_up("a request is malformed");
    session->in_start = (uint32_t)(in.at - session->in);
    session->has_order = true;
    session->is_lost = false;
    session->moved = 0;
    session->give_up_us = 0;
    return NEEDS_NOTHING;
}

static int run(struct session *session)
{
    for (;;) {
        int rc = session->has_order ? 0 : take_order(session);

        if (rc == 0)
            rc = perform(session);
        if (rc < 0 && session->receive) {
            rdmxi_tcp_receive_return(session->receive);
            session->receive = NULL;
        }
        if (rc > 0 || (rc < 0 && session->is_reliable))
            return rc;
        session->has_order = session->is_lost = rc < 0;
        session->ended += rc == 0;
    }
}

static void fault(struct tcp_ctx *ctx, struct tcp_qp *qp, unsigned op)
{
    qp->standing = QP_STOPPED;
    atomic_store(&qp->faulted, true);
    rdmxi_tcp_receives_cancel(qp);

    /* A failed receive tells the owner; nothing else would. */
    if (!op_is_send(op))
        rdmxi_tcp_alarm_raise(ctx, &qp->fatal);
}

enum need rdmxi_tcp_respond(struct tcp_ctx *ctx, struct session *session)
{
    if (!is_admitted(session))
        return admit(ctx, session);

    enum need need = session->qp ? flush(session) : NEEDS_CLOSING;

    if (need != NEEDS_NOTHING)
        return need;

    /* Closing on unread input would be a reset, which could overtake the refusal. */
    if (session->has_refused) {
        session->in_start = session->in_end;
        return NEEDS_INPUT;
    }

    int rc = run(session);

    session->has_refused = rc < 0;
    if (session->is_reliable && (rc < 0 || session->told != session->ended))
        add_reply(session, 0, rc < 0 ? rc : 0);
    need = flush(session);
    if (stops_responder(session->qp->base.type, rc))
        fault(ctx, session->qp, session->order.op);
    if (rc < 0)
        session->in_start = session->in_end;
    if (rc == NEEDS_CLOSING || need == NEEDS_NOTHING)
        return rc < 0 ? NEEDS_INPUT : (enum need)rc;
    return need;
}
