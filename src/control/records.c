#include "control/records.h"

#include <arpa/inet.h>
#include <stdio.h>

#define POSTING_MAGIC 0x786d6472 /* "rdmx" */

static void put_addr(struct writer *out, const union net_addr *addr)
{
    if (addr->any.sa_family == AF_INET6) {
        put_uint(out, 6, 1);
        put_bytes(out, &addr->v6.sin6_addr, sizeof(addr->v6.sin6_addr));
        put_uint(out, ntohs(addr->v6.sin6_port), 2);
    } else {
        put_uint(out, 4, 1);
        put_bytes(out, &addr->v4.sin_addr, sizeof(addr->v4.sin_addr));
        put_uint(out, ntohs(addr->v4.sin_port), 2);
    }
}

static bool get_addr(struct reader *in, union net_addr *addr)
{
    uint64_t version = get_uint(in, 1);

    memset(addr, 0, sizeof(*addr));
    if (version == 6) {
        addr->v6.sin6_family = AF_INET6;
        get_bytes(in, &addr->v6.sin6_addr, sizeof(addr->v6.sin6_addr));
        addr->v6.sin6_port = htons((uint16_t)get_uint(in, 2));
        return true;
    }
    addr->v4.sin_family = AF_INET;
    get_bytes(in, &addr->v4.sin_addr, sizeof(addr->v4.sin_addr));
    addr->v4.sin_port = htons((uint16_t)get_uint(in, 2));
    return version == 4;
}

const char *rdmxi_addr_text(char buf[static 64], const union net_addr *addr)
{
    char host[INET6_ADDRSTRLEN];

    if (addr->any.sa_family == AF_INET6)
        snprintf(buf, 64, "[%s]:%u", inet_ntop(AF_INET6, &addr->v6.sin6_addr, host, sizeof(host)),
                 ntohs(addr->v6.sin6_port));
    else
        snprintf(buf, 64, "%s:%u", inet_ntop(AF_INET, &addr->v4.sin_addr, host, sizeof(host)),
                 ntohs(addr->v4.sin_port));
    return buf;
}

void rdmxi_printable(char *dst, size_t size, const void *src, size_t len)
{
    const char *text = src;
    size_t i;

    for (i = 0; i + 1 < size && i < len && text[i]; i++)
        dst[i] = (char)(text[i] >= ' ' && text[i] <= '~' ? text[i] : '?');
    dst[i] = '\0';
}

void rdmxi_put_peer(struct writer *out, const struct peer *peer)
{
    const struct rdmx_member *member = &peer->member;

    put_uint(out, member->id, 2);
    put_uint(out, member->state, 1);
    put_uint(out, peer->leads, 1);
    put_uint(out, peer->retired, 1);
    put_uint(out, (uint32_t)member->memory_rank, 4);
    put_uint(out, (uint32_t)member->compute_rank, 4);
    put_uint(out, member->pid, 4);
    put_bytes(out, member->host, sizeof(member->host));
    put_bytes(out, peer->spare, sizeof(peer->spare));
    if (member->memory_rank == RANK_NONE)
        return;
    put_addr(out, &peer->control);
    put_uint(out, member->memory_bytes, 8);
    put_uint(out, member->on_chip_bytes, 8);
    put_uint(out, member->on_chip, 1);
    put_uint(out, member->masked_atomics, 1);
    put_bytes(out, peer->regions, sizeof(peer->regions));
}

static bool rank_is_sound(const struct rdmx_member *member, int32_t rank)
{
    return rank >= (member->id ? RANK_NONE : RANK_ANY) && rank < RDMX_MAX_NODES;
}

static bool get_memory_role(struct reader *in, struct peer *peer)
{
    struct rdmx_member *member = &peer->member;
    bool sound = get_addr(in, &peer->control);

    member->memory_bytes = get_uint(in, 8);
    member->on_chip_bytes = get_uint(in, 8);
    member->on_chip = (uint32_t)get_uint(in, 1);
    member->masked_atomics = (uint32_t)get_uint(in, 1);
    get_bytes(in, peer->regions, sizeof(peer->regions));
    return sound && member->on_chip <= RDMX_NATIVE && member->masked_atomics <= RDMX_NATIVE &&
           member->memory_bytes > RDMX_HOST_START &&
           (member->memory_bytes | member->on_chip_bytes) >> RDMX_OFFSET_BITS == 0;
}

bool rdmxi_get_peer(struct reader *in, struct peer *peer)
{
    struct rdmx_member *member = &peer->member;
    char host[sizeof(member->host)];

    memset(peer, 0, sizeof(*peer));
    member->id = (uint32_t)get_uint(in, 2);
    member->state = (uint32_t)get_uint(in, 1);
    peer->leads = get_uint(in, 1);
    peer->retired = get_uint(in, 1);
    member->memory_rank = (int32_t)get_uint(in, 4);
    member->compute_rank = (int32_t)get_uint(in, 4);
    member->pid = (uint32_t)get_uint(in, 4);
    get_bytes(in, host, sizeof(host));
    get_bytes(in, peer->spare, sizeof(peer->spare));
    rdmxi_printable(member->host, sizeof(member->host), host, sizeof(host));
    if (member->memory_rank == RANK_NONE ? member->compute_rank == RANK_NONE || peer->leads
                                         : !get_memory_role(in, peer))
        return false;
    return read_whole(in) && member->state >= RDMX_ALIVE && member->state <= RDMX_LEFT &&
           rank_is_sound(member, member->memory_rank) &&
           rank_is_sound(member, member->compute_rank);
}

void rdmxi_put_posting(struct writer *out, const struct posting *posting)
{
    put_uint(out, POSTING_MAGIC, 4);
    put_uint(out, PROTOCOL_VERSION, 1);
    put_addr(out, &posting->leader);
    put_bytes(out, posting->token, sizeof(posting->token));
}

unsigned rdmxi_posting_format(struct reader in)
{
    return get_uint(&in, 4) == POSTING_MAGIC ? (unsigned)get_uint(&in, 1) : 0;
}

bool rdmxi_get_posting(struct reader *in, struct posting *posting)
{
    if (get_uint(in, 4) != POSTING_MAGIC || get_uint(in, 1) != PROTOCOL_VERSION ||
        !get_addr(in, &posting->leader))
        return false;
    get_bytes(in, posting->token, sizeof(posting->token));
    return read_whole(in);
}

void rdmxi_put_root(struct writer *out, const struct root *root)
{
    put_uint(out, root->addr.raw, 8);
    put_bytes(out, root->name, strlen(root->name));
}

bool rdmxi_get_root(struct reader *in, struct root *root)
{
    root->addr.raw = get_uint(in, 8);

    size_t len = in->left;

    if (in->overrun || len == 0 || len > RDMX_MAX_NAME_BYTES)
        return false;
    get_bytes(in, root->name, len);
    root->name[len] = '\0';
    return strlen(root->name) == len;
}
