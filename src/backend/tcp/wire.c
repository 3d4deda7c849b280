#include "backend/tcp/wire.h"

#define MAGIC 0x786d6472 /* "rdmx" */

/* A reply has the place of its status here. */
static const int statuses[] = {0, -EACCES, -EPROTO, -ENOBUFS, TURNED_AWAY, -EREMOTEIO};

void rdmxi_tcp_put_hello(struct writer *out, const struct hello *hello)
{
    put_uint(out, MAGIC, 4);
    put_uint(out, TCP_VERSION, 2);
    put_uint(out, hello->from.type, 2);
    put_uint(out, hello->from.number, 4);
    put_uint(out, hello->from.psn, 4);
    put_bytes(out, hello->from.gid, sizeof(hello->from.gid));
    put_uint(out, hello->rnr_us, 4);
    put_uint(out, hello->to.number, 4);
    put_uint(out, hello->to.key, 8);
    put_bytes(out, hello->to.secret, sizeof(hello->to.secret));
}

bool rdmxi_tcp_get_hello(struct reader *in, struct hello *out)
{
    if (get_uint(in, 4) != MAGIC || get_uint(in, 2) != TCP_VERSION)
        return false;

    uint64_t type = get_uint(in, 2);

    *out = (struct hello){.from.type = (uint8_t)type};
    out->from.number = (uint32_t)get_uint(in, 4);
    out->from.psn = (uint32_t)get_uint(in, 4);
    get_bytes(in, out->from.gid, sizeof(out->from.gid));
    out->rnr_us = (uint32_t)get_uint(in, 4);
    out->to.number = (uint32_t)get_uint(in, 4);
    out->to.key = get_uint(in, 8);
    get_bytes(in, out->to.secret, sizeof(out->to.secret));
    return type <= RDMX_QP_DC_INITIATOR && !in->overrun;
}

void rdmxi_tcp_put_request(struct writer *out, const struct request *req)
{
    uint64_t operands[MAX_OPERANDS];
    unsigned count = operands_gather(req, operands);
    bool is_placed = !op_is_send(req->op);

    put_uint(out, req->op, 4);
    put_uint(out, req->len, 4);
    put_uint(out, is_placed ? req->remote.addr : 0, 8);
    put_uint(out, is_placed ? req->remote.key : 0, 4);
    put_uint(out, op_has_imm(req->op) ? req->imm : 0, 4);
    for (unsigned i = 0; i < count; i++)
        put_uint(out, operands[i], 8);
}

bool rdmxi_tcp_get_request(struct reader *in, struct order *out)
{
    uint64_t op = get_uint(in, 4);

    out->op = (uint8_t)op;
    out->len = (uint32_t)get_uint(in, 4);
    out->addr = get_uint(in, 8);
    out->key = (uint32_t)get_uint(in, 4);
    out->imm = (uint32_t)get_uint(in, 4);
    for (unsigned i = 0; i < operand_count(out->op); i++)
        out->operands[i] = get_uint(in, 8);
    return op >= RDMX_OP_READ && op <= RDMX_OP_WIDE_FAA && out->len <= SOFT_MAX_MESSAGE &&
           (!op_is_atomic(out->op) || out->len == atomic_bytes(out->op));
}

void rdmxi_tcp_put_reply(struct writer *out, struct reply reply)
{
    unsigned code = 0;

    while (code < ARRAY_LEN(statuses) - 1 && statuses[code] != reply.status)
        code++;
    put_uint(out, reply.ended, 4);
    put_uint(out, reply.len, 3);
    put_uint(out, code, 1);
}

bool rdmxi_tcp_get_reply(struct reader *in, struct reply *out)
{
    out->ended = (uint32_t)get_uint(in, 4);
    out->len = (uint32_t)get_uint(in, 3);

    uint64_t code = get_uint(in, 1);

    out->status = code < ARRAY_LEN(statuses) ? statuses[code] : 0;
    return code == 0 || (out->status && out->len == 0);
}
