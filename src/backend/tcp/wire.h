/*
 * What crosses a connection. Its requester sends a hello, and then requests, each followed by its
 * operands or its payload. Its responder sends replies, unless the QPs are unreliable.
 * One that lacks the means to take a connection sends the one reply TURNED_AWAY, on any kind of QP.
 */
#ifndef RDMX_TCP_WIRE_H
#define RDMX_TCP_WIRE_H

#include "backend/soft/soft.h"
#include "util/bytes.h"

/* Changes with anything in this file. */
#define TCP_VERSION 2

#define TURNED_AWAY (-EMFILE)

#define HELLO_BYTES   64
#define REQUEST_BYTES 24 /* before its operands */
#define REPLY_BYTES   8

struct hello {
    struct endpoint from; /* its type, gid, number and psn */
    struct endpoint to;   /* its number, key and secret */
    uint32_t rnr_us;      /* how long a message is to wait for a receive */
};

void rdmxi_tcp_put_hello(struct writer *out, const struct hello *hello);

/* False if it is no hello of this version. */
bool rdmxi_tcp_get_hello(struct reader *in, struct hello *out);

/* A request as its responder sees it. */
struct order {
    uint64_t addr;
    uint32_t key;
    uint32_t len;
    uint32_t imm;
    uint8_t op;
    uint64_t operands[MAX_OPERANDS];
};

void rdmxi_tcp_put_request(struct writer *out, const struct request *req);

/* False if it is malformed. If it is incomplete, that is an overrun of @in. */
bool rdmxi_tcp_get_request(struct reader *in, struct order *out);

/*
 * The first @ended requests of the connection have succeeded. The next has failed with @status, or
 * else @len more bytes of what it fetches follow, and with the last of those it has succeeded too.
 */
struct reply {
    uint32_t ended;
    uint32_t len;
    int status;
};

void rdmxi_tcp_put_reply(struct writer *out, struct reply reply);

/* False if it is malformed. */
bool rdmxi_tcp_get_reply(struct reader *in, struct reply *out);

#endif
