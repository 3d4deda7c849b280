/*
 * What endpoints say to each other, all of it little-endian.
 *
 * Two ranks meet by greetings, which are datagrams and are repeated until they have had their
 * effect. From then on each sends the other numbered packets of records. A packet is laid out
 * backwards, so that in a ring's slot the word that announces it comes last and has a fixed place:
 *
 *   ... | payload | argument | head | payload | head | trailer
 *       `------ second record ------'`-- first record'
 *
 * Each of these is a multiple of 8 bytes. Every kind of record but DATA has an argument.
 */
#ifndef RDMX_MSG_WIRE_H
#define RDMX_MSG_WIRE_H

#include <endian.h>
#include <stdbool.h>
#include <string.h>

#include "rdmx_msg.h"
#include "util/compiler.h"

#define WIRE_VERSION 2
#define WORD         8
#define MAX_PORTS    4

/* Packets that may be unacknowledged, and how many of them may be large. */
#define WINDOW       64
#define LARGE_WINDOW 16

#define SMALL_BYTES 256
#define LARGE_BYTES (RDMX_MSG_COPY_BYTES + 64)
#define RING_BYTES  (WINDOW * SMALL_BYTES)

/* A connection has a QP for each size of packet, and one that needs no receives at all. */
enum lane {
    LANE_SMALL,
    LANE_LARGE,
    LANE_DIRECT,
    LANES,
    SIZE_CLASSES = LANE_DIRECT,
};

HOT_INLINE uint64_t word_load(const void *at)
{
    uint64_t word;

    memcpy(&word, at, WORD);
    return le64toh(word);
}

HOT_INLINE void word_store(void *at, uint64_t value)
{
    uint64_t word = htole64(value);

    memcpy(at, &word, WORD);
}

struct trailer {
    uint32_t ack;  /* the number that its sender expects next */
    uint16_t seq;  /* the low bits of its own */
    uint8_t words; /* the length of a small packet; one of a single word is only an ack */
    uint8_t version;
};

HOT_INLINE uint64_t trailer_encode(uint32_t seq, uint32_t ack, uint32_t words)
{
    return ack | (uint64_t)(uint16_t)seq << 32 | (uint64_t)(uint8_t)words << 48 |
           (uint64_t)WIRE_VERSION << 56;
}

HOT_INLINE struct trailer trailer_decode(uint64_t word)
{
    return (struct trailer){(uint32_t)word, (uint16_t)(word >> 32), (uint8_t)(word >> 48),
                            (uint8_t)(word >> 56)};
}

enum record_kind {
    RECORD_DATA = 1,
    RECORD_CALL,       /* argument: the call's id; code: the handler */
    RECORD_REPLY,      /* argument: the call's id; code: enum verdict */
    RECORD_READ,       /* argument: the id of an offer that is done with; code: enum verdict */
    RECORD_CREDIT,     /* argument: bytes of the window that are free again */
    RECORD_RING,       /* argument: the connection's epoch; code: bytes that one write may have */
    RECORD_RING_ASKED, /* argument: the epoch; the ring is wanted back */
    RECORD_RING_LEFT,  /* argument: the epoch; nothing more will be written there */
};

enum verdict {
    VERDICT_OK,
    VERDICT_NO_HANDLER,
    VERDICT_UNREADABLE,
    VERDICT_FAILED,
};

struct record {
    uint8_t kind;
    bool offered; /* the payload is a struct offer, and the body is to be read */
    uint16_t code;
    uint32_t len; /* of the payload */
    uint64_t argument;
};

HOT_INLINE uint64_t head_encode(const struct record *record)
{
    return record->kind | (uint64_t)record->offered << 8 | (uint64_t)record->code << 16 |
           (uint64_t)record->len << 32;
}

HOT_INLINE struct record head_decode(uint64_t word)
{
    return (struct record){(uint8_t)word, (uint8_t)(word >> 8) != 0, (uint16_t)(word >> 16),
                           (uint32_t)(word >> 32), 0};
}

HOT_INLINE uint32_t record_bytes(const struct record *record)
{
    return (uint32_t)align_up(record->len, WORD) + (record->kind == RECORD_DATA ? WORD : 2 * WORD);
}

/* What a DATA record takes of its receiver's window: about the memory that holding it needs. */
HOT_INLINE uint32_t record_cost(uint32_t len)
{
    return len + 128;
}

#define MIN_WINDOW_BYTES (4 * RDMX_MSG_COPY_BYTES)

/* A body that stays with its sender, and where it is through each of the sender's ports. */
struct offer {
    uint64_t id;
    uint32_t len;
    struct rdmx_remote places[MAX_PORTS];
};

#define OFFER_BYTES (12 + 12 * MAX_PORTS)

void rdmxi_offer_encode(const struct offer *offer, uint8_t out[static OFFER_BYTES]);
bool rdmxi_offer_decode(const uint8_t *bytes, uint32_t len, struct offer *out);

/* A struct rdmx_msg_addr. No endpoint has a token of zero. */
struct address {
    uint64_t token;
    uint32_t rank;
    uint32_t ranks;
    uint32_t port_count;
    struct rdmx_qp_addr greeters[MAX_PORTS];

    /* Not on the wire: what the rank's earlier endpoints have used up. */
    uint32_t incarnation;
    uint16_t generation;
};

void rdmxi_address_encode(const struct address *address, struct rdmx_msg_addr *out);
int rdmxi_address_decode(const struct rdmx_msg_addr *addr, struct address *out);

enum link_state {
    LINK_DOWN,
    LINK_OPEN,      /* our QPs exist */
    LINK_CONNECTED, /* and lead to the peer's */
    LINK_UP,        /* whose lead to ours */
    LINK_JAMMED,    /* the peer ran out of buffers, and is to reconnect when it next looks */
    LINK_CLOSED,    /* for good */
};

struct greeting {
    uint64_t from_token;
    uint64_t to_token;
    uint32_t rank;
    uint32_t epoch;    /* of this attempt to connect; the higher one wins */
    uint32_t received; /* the number of the packet that its sender expects */
    uint32_t window_bytes;
    uint8_t state; /* enum link_state */
    uint8_t port;  /* the sender's */
    bool closing;  /* its endpoint; else LINK_CLOSED means that it gave us up */
    struct rdmx_remote board;
    struct rdmx_qp_addr qps[LANES];
};

/* The smallest MTU. */
#define GREETING_BYTES 256

void rdmxi_greeting_encode(const struct greeting *greeting, uint8_t out[static GREETING_BYTES]);
bool rdmxi_greeting_decode(const uint8_t *bytes, uint32_t len, struct greeting *out);

#endif
