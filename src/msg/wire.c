#include "msg/wire.h"

#include "util/bytes.h"
#include "util/error.h"
#include "util/hash.h"

#define ADDRESS_KIND  'E'
#define GREETING_KIND 'G'
#define SUMMED_BYTES  (sizeof(struct rdmx_msg_addr) - WORD)

static void put_place(struct writer *to, struct rdmx_remote place)
{
    put_uint(to, place.addr, 8);
    put_uint(to, place.key, 4);
}

static struct rdmx_remote get_place(struct reader *in)
{
    struct rdmx_remote place = {.addr = get_uint(in, 8)};

    place.key = (uint32_t)get_uint(in, 4);
    return place;
}

void rdmxi_offer_encode(const struct offer *offer, uint8_t out[static OFFER_BYTES])
{
    struct writer to = {.at = out, .left = OFFER_BYTES};

    put_uint(&to, offer->id, 8);
    put_uint(&to, offer->len, 4);
    for (int i = 0; i < MAX_PORTS; i++)
        put_place(&to, offer->places[i]);
}

bool rdmxi_offer_decode(const uint8_t *bytes, uint32_t len, struct offer *out)
{
    struct reader in = {.at = bytes, .left = len};

    out->id = get_uint(&in, 8);
    out->len = (uint32_t)get_uint(&in, 4);
    for (int i = 0; i < MAX_PORTS; i++)
        out->places[i] = get_place(&in);
    return len == OFFER_BYTES && out->len > 0 && out->len <= RDMX_MSG_MAX_BYTES;
}

void rdmxi_address_encode(const struct address *address, struct rdmx_msg_addr *out)
{
    struct writer to = {.at = out->bytes, .left = SUMMED_BYTES};

    memset(out, 0, sizeof(*out));
    put_uint(&to, ADDRESS_KIND, 1);
    put_uint(&to, WIRE_VERSION, 1);
    put_uint(&to, address->port_count, 2);
    put_uint(&to, address->rank, 4);
    put_uint(&to, address->ranks, 4);
    put_uint(&to, address->token, 8);
    put_bytes(&to, address->greeters, sizeof(address->greeters));
    word_store(out->bytes + SUMMED_BYTES, XXH64(out->bytes, SUMMED_BYTES, 0));
}

int rdmxi_address_decode(const struct rdmx_msg_addr *addr, struct address *out)
{
    struct reader in = {.at = addr->bytes, .left = SUMMED_BYTES};

    if (get_uint(&in, 1) != ADDRESS_KIND ||
        word_load(addr->bytes + SUMMED_BYTES) != XXH64(addr->bytes, SUMMED_BYTES, 0))
        return fail(EBADMSG,
                    "this is not a packed endpoint address, or it was damaged on its way; "
                    "send all %zu bytes as they are",
                    sizeof(*addr));

    unsigned version = (unsigned)get_uint(&in, 1);

    if (version != WIRE_VERSION)
        return fail(EPROTO, "the peer's messages have format %u and ours %u; use one release",
                    version, WIRE_VERSION);
    out->port_count = (uint32_t)get_uint(&in, 2);
    out->rank = (uint32_t)get_uint(&in, 4);
    out->ranks = (uint32_t)get_uint(&in, 4);
    out->token = get_uint(&in, 8);
    get_bytes(&in, out->greeters, sizeof(out->greeters));
    if (out->port_count - 1 >= MAX_PORTS || out->rank >= out->ranks || !out->token)
        return fail(EBADMSG, "the peer's endpoint address has a field out of range");
    return 0;
}

void rdmxi_greeting_encode(const struct greeting *greeting, uint8_t out[static GREETING_BYTES])
{
    struct writer to = {.at = out, .left = GREETING_BYTES};

    memset(out, 0, GREETING_BYTES);
    put_uint(&to, GREETING_KIND, 1);
    put_uint(&to, WIRE_VERSION, 1);
    put_uint(&to, greeting->state, 1);
    put_uint(&to, greeting->port, 1);
    put_uint(&to, greeting->rank, 4);
    put_uint(&to, greeting->from_token, 8);
    put_uint(&to, greeting->to_token, 8);
    put_uint(&to, greeting->epoch, 4);
    put_uint(&to, greeting->received, 4);
    put_uint(&to, greeting->window_bytes, 4);
    put_uint(&to, greeting->closing, 1);
    put_place(&to, greeting->board);
    put_bytes(&to, greeting->qps, sizeof(greeting->qps));
}

bool rdmxi_greeting_decode(const uint8_t *bytes, uint32_t len, struct greeting *out)
{
    struct reader in = {.at = bytes, .left = len};

    if (len != GREETING_BYTES || get_uint(&in, 1) != GREETING_KIND ||
        get_uint(&in, 1) != WIRE_VERSION)
        return false;
    out->state = (uint8_t)get_uint(&in, 1);
    out->port = (uint8_t)get_uint(&in, 1);
    out->rank = (uint32_t)get_uint(&in, 4);
    out->from_token = get_uint(&in, 8);
    out->to_token = get_uint(&in, 8);
    out->epoch = (uint32_t)get_uint(&in, 4);
    out->received = (uint32_t)get_uint(&in, 4);
    out->window_bytes = (uint32_t)get_uint(&in, 4);
    out->closing = get_uint(&in, 1);
    out->board = get_place(&in);
    get_bytes(&in, out->qps, sizeof(out->qps));
    return out->state >= LINK_OPEN && out->state <= LINK_CLOSED &&
           out->window_bytes >= MIN_WINDOW_BYTES;
}
