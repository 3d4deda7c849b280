/* What a job's processes tell each other, and what its leader leaves in memcached. */
#ifndef RDMX_CLUSTER_RECORDS_H
#define RDMX_CLUSTER_RECORDS_H

#include <netinet/in.h>

#include "rdmx_cluster.h"
#include "util/bytes.h"

#define PROTOCOL_VERSION 1
#define TOKEN_BYTES      16
#define SPACES           2
#define MAX_MEMBER_ID    65535

#define MAX_RECORD_BYTES 1024 /* any message but a collective's */
#define MAX_SHARE_BYTES  (UINT32_C(16) << 20)
#define MAX_RESULT_BYTES (UINT32_C(1) << 30)

/* Each with its body. A call is answered by a MSG_REPLY, whose body follows the arrow. */
enum message_type {
    MSG_REPLY = 1, /* with a status, the body is the sentence */
    MSG_PING,
    MSG_PONG,
    MSG_GOODBYE,

    /* The first message to a memory node. */
    MSG_ADMIT, /* token, u32 memory nodes, u32 compute nodes, peer -> peer, placed */
    MSG_HELLO, /* token, peer */

    /* To any memory node. */
    MSG_CONNECT,    /* u64 worker, QP address -> QP address */
    MSG_DISCONNECT, /* u64 worker */
    MSG_TARGET,     /* u64 worker -> the address of a new DC target for it */
    MSG_REVOKE,     /* u16 id -> */
    MSG_REVOKED,    /* u16 id, once all memory nodes have answered that -> */
    MSG_RETIRE,     /* the sender is no longer a compute node */

    /* To the leader. */
    MSG_PUBLISH,   /* root -> */
    MSG_BARRIER,   /* -> */
    MSG_SUM,       /* u64 values -> their sums */
    MSG_ALLGATHER, /* bytes -> everybody's */
    MSG_MISSING,   /* -> a failure that names who has yet to enter the collective */
    MSG_GRACE,     /* -> when every read section that was open has ended */
    MSG_FLUSHED,   /* the end of a MSG_FLUSH */

    /* From the leader; MSG_MEMBER from any memory node in its absence. */
    MSG_MEMBER, /* peer */
    MSG_ROOT,   /* root */
    MSG_START,
    MSG_END,   /* u8 whether by a death */
    MSG_FLUSH, /* say when the read sections that are now open have ended */

    MSG_FENCE,    /* u16 id, to any memory node */
    MSG_FENCED,   /* u16 id, its answer */
    MSG_SURVEY,   /* u8 topic, question, to the leader -> all answers */
    MSG_QUESTION, /* the same, from the leader */
    MSG_ANSWER,   /* u8 topic, answer */
};

union net_addr {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* A process of the job. A rank of RANK_ANY asks the leader to choose. */
struct peer {
    struct rdmx_member member;
    union net_addr control; /* of a memory node, as are the regions */
    struct rdmx_mr_addr regions[SPACES];
    uint8_t spare[16]; /* zero here, and passed on as it came: for what a later release can do */
    bool leads;
    bool retired; /* it has both roles, and has ended its part as a compute node */
};

#define RANK_NONE (-1)
#define RANK_ANY  (-2)

/* The value of a job's key in memcached: where its leader is, and the token that admits. */
struct posting {
    union net_addr leader;
    uint8_t token[TOKEN_BYTES];
};

struct root {
    char name[RDMX_MAX_NAME_BYTES + 1];
    struct rdmx_gaddr addr;
};

/* A small message being written. */
struct record {
    struct writer out;
    uint8_t bytes[MAX_RECORD_BYTES];
};

static inline struct writer *record_start(struct record *record)
{
    record->out = (struct writer){record->bytes, sizeof(record->bytes), false};
    return &record->out;
}

static inline size_t record_len(const struct record *record)
{
    return sizeof(record->bytes) - record->out.left;
}

/* Whether a record was exactly as long as what has been read of it. */
static inline bool read_whole(const struct reader *in)
{
    return !in->overrun && in->left == 0;
}

/* Each get reads the rest of its record, and tells whether that is sound. */
void rdmxi_put_peer(struct writer *out, const struct peer *peer);
bool rdmxi_get_peer(struct reader *in, struct peer *peer);
void rdmxi_put_posting(struct writer *out, const struct posting *posting);
bool rdmxi_get_posting(struct reader *in, struct posting *posting);
void rdmxi_put_root(struct writer *out, const struct root *root);
bool rdmxi_get_root(struct reader *in, struct root *root);

/* Every release's posting starts with a magic word and its format. Returns 0 if this is none. */
unsigned rdmxi_posting_format(struct reader in);

/* Copy a peer's text into a string of @size bytes that is safe to print. */
void rdmxi_printable(char *dst, size_t size, const void *src, size_t len);

static inline socklen_t net_addr_len(const union net_addr *addr)
{
    return addr->any.sa_family == AF_INET6 ? sizeof(addr->v6) : sizeof(addr->v4);
}

/* "10.0.0.1:4242", in storage that lasts to the end of the enclosing block. */
#define ADDR_TEXT(addr) rdmxi_addr_text((char[64]){0}, (addr))
const char *rdmxi_addr_text(char buf[static 64], const union net_addr *addr);

#endif
