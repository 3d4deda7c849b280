#include "control/machine/wire.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define VIEW_MAGIC 0x786d6472 /* "rdmx" */

static void put_text(struct sheet *out, const char *text)
{
    rdmxi_sheet_uint(out, strlen(text), 1);
    rdmxi_sheet_bytes(out, text, strlen(text));
}

static void get_printable(struct reader *in, char *text, size_t size)
{
    size_t len = get_uint(in, 1);
    const uint8_t *bytes = skip_bytes(in, len);

    rdmxi_printable(text, size, bytes, bytes ? len : 0);
}

void rdmxi_printable(char *dst, size_t size, const void *src, size_t len)
{
    const char *text = src;
    size_t i;

    for (i = 0; i + 1 < size && i < len && text[i]; i++)
        dst[i] = (char)(text[i] >= ' ' && text[i] <= '~' ? text[i] : '?');
    dst[i] = '\0';
}

static void put_whereabouts(struct sheet *out, const struct whereabouts *at)
{
    const union net_addr *addr = &at->addr;

    rdmxi_sheet_uint(out, at->nonce, 8);
    rdmxi_sheet_uint(out, at->host, 8);
    if (addr->any.sa_family == AF_INET6) {
        rdmxi_sheet_uint(out, 6, 1);
        rdmxi_sheet_bytes(out, &addr->v6.sin6_addr, sizeof(addr->v6.sin6_addr));
        rdmxi_sheet_bytes(out, &addr->v6.sin6_port, 2);
    } else if (addr->any.sa_family == AF_INET) {
        rdmxi_sheet_uint(out, 4, 1);
        rdmxi_sheet_bytes(out, &addr->v4.sin_addr, sizeof(addr->v4.sin_addr));
        rdmxi_sheet_bytes(out, &addr->v4.sin_port, 2);
    } else {
        rdmxi_sheet_uint(out, 0, 1);
    }
}

/* Returns whether there is an address. */
static bool get_whereabouts(struct reader *in, struct whereabouts *at)
{
    union net_addr *addr = &at->addr;

    memset(at, 0, sizeof(*at));
    at->nonce = get_uint(in, 8);
    at->host = get_uint(in, 8);
    switch (get_uint(in, 1)) {
    case 6:
        addr->v6.sin6_family = AF_INET6;
        get_bytes(in, &addr->v6.sin6_addr, sizeof(addr->v6.sin6_addr));
        get_bytes(in, &addr->v6.sin6_port, 2);
        return true;
    case 4:
        addr->v4.sin_family = AF_INET;
        get_bytes(in, &addr->v4.sin_addr, sizeof(addr->v4.sin_addr));
        get_bytes(in, &addr->v4.sin_port, 2);
        return true;
    default:
        return false;
    }
}

void rdmxi_put_peer(struct sheet *out, const struct peer *peer)
{
    const struct rdmx_member *member = &peer->member;
    const uint8_t small[] = {(uint8_t)member->state, peer->doom,  peer->maps_memory,
                             peer->retired,          peer->ended, peer->harmless};

    rdmxi_sheet_uint(out, member->id, 2);
    rdmxi_sheet_bytes(out, small, sizeof(small));
    rdmxi_sheet_uint(out, (uint32_t)member->memory_rank, 4);
    rdmxi_sheet_uint(out, (uint32_t)member->compute_rank, 4);
    rdmxi_sheet_uint(out, member->pid, 4);
    rdmxi_sheet_uint(out, peer->pid_space, 8);
    rdmxi_sheet_uint(out, peer->attempt, 4);
    put_text(out, member->host);
    put_whereabouts(out, &peer->at);
    if (member->memory_rank == RANK_NONE)
        return;
    rdmxi_sheet_uint(out, member->memory_bytes, 8);
    rdmxi_sheet_uint(out, member->on_chip_bytes, 8);
    rdmxi_sheet_uint(out, member->on_chip, 1);
    rdmxi_sheet_uint(out, member->masked_atomics, 1);
    rdmxi_sheet_bytes(out, peer->regions, sizeof(peer->regions));
}

static bool rank_is_sound(const struct rdmx_member *member, int32_t rank)
{
    return rank >= (member->id ? RANK_NONE : RANK_LATE) && rank < RDMX_MAX_NODES;
}

static bool get_memory_role(struct reader *in, struct peer *peer)
{
    struct rdmx_member *member = &peer->member;

    member->memory_bytes = get_uint(in, 8);
    member->on_chip_bytes = get_uint(in, 8);
    member->on_chip = (uint32_t)get_uint(in, 1);
    member->masked_atomics = (uint32_t)get_uint(in, 1);
    get_bytes(in, peer->regions, sizeof(peer->regions));
    return member->on_chip <= RDMX_NATIVE && member->masked_atomics <= RDMX_NATIVE &&
           member->memory_bytes > RDMX_HOST_START &&
           (member->memory_bytes | member->on_chip_bytes) >> RDMX_OFFSET_BITS == 0;
}

bool rdmxi_get_peer(struct reader *in, struct peer *peer)
{
    struct rdmx_member *member = &peer->member;

    memset(peer, 0, sizeof(*peer));
    member->id = (uint32_t)get_uint(in, 2);
    member->state = (uint32_t)get_uint(in, 1);
    peer->doom = (uint8_t)get_uint(in, 1);
    peer->maps_memory = get_uint(in, 1);
    peer->retired = get_uint(in, 1);
    peer->ended = get_uint(in, 1);
    peer->harmless = get_uint(in, 1);
    member->memory_rank = (int32_t)get_uint(in, 4);
    member->compute_rank = (int32_t)get_uint(in, 4);
    member->pid = (uint32_t)get_uint(in, 4);
    peer->pid_space = get_uint(in, 8);
    peer->attempt = (uint32_t)get_uint(in, 4);
    get_printable(in, member->host, sizeof(member->host));

    bool serves = member->memory_rank != RANK_NONE;

    return get_whereabouts(in, &peer->at) == serves &&
           (serves ? get_memory_role(in, peer) : member->compute_rank != RANK_NONE) &&
           !in->overrun && member->state >= RDMX_ALIVE && member->state <= RDMX_LEFT &&
           (!peer->doom || (peer->doom >= RDMX_REVOKED && peer->doom <= RDMX_LEFT)) &&
           rank_is_sound(member, member->memory_rank) &&
           rank_is_sound(member, member->compute_rank);
}

void rdmxi_put_record(struct sheet *out, const struct record *record)
{
    rdmxi_sheet_uint(out, record->kind, 1);
    put_text(out, record->name);
    rdmxi_sheet_uint(out, record->version, 8);
    rdmxi_sheet_uint(out, record->value.iov_len, 2);
    rdmxi_sheet_bytes(out, record->value.iov_base, record->value.iov_len);
}

bool rdmxi_get_record(struct reader *in, struct record *record)
{
    *record = (struct record){.kind = (uint8_t)get_uint(in, 1)};

    size_t len = get_uint(in, 1);

    if (len > RDMX_MAX_NAME_BYTES)
        return false;
    get_bytes(in, record->name, len);
    record->version = get_uint(in, 8);
    record->value.iov_len = get_uint(in, 2);
    record->value.iov_base = (void *)(uintptr_t)skip_bytes(in, record->value.iov_len);
    return !in->overrun && record->kind < RECORD_KINDS && strlen(record->name) == len &&
           record->value.iov_len <= RDMX_MAX_RECORD_BYTES;
}

/* Every release starts with the magic word and its protocol, and all but 1.0 with their name. */
void rdmxi_put_view(struct sheet *out, const struct view *view)
{
    rdmxi_sheet_uint(out, VIEW_MAGIC, 4);
    rdmxi_sheet_uint(out, PROTOCOL_VERSION, 1);
    put_text(out, view->release);
    rdmxi_sheet_bytes(out, view->token, sizeof(view->token));
    rdmxi_sheet_uint(out, view->nonce, 8);
    rdmxi_sheet_uint(out, view->number, 8);
    rdmxi_sheet_uint(out, view->coordinator, 2);
    rdmxi_sheet_uint(out, view->started, 1);
    rdmxi_sheet_uint(out, view->count, 2);
    for (const struct keeper *keeper = view->keepers; keeper < view->keepers + view->count;
         keeper++) {
        rdmxi_sheet_uint(out, keeper->id, 2);
        rdmxi_sheet_uint(out, keeper->since, 8);
        put_whereabouts(out, &keeper->at);
    }
}

struct blob *rdmxi_view_blob(const struct view *view)
{
    struct sheet out = {0};

    rdmxi_put_view(&out, view);
    return rdmxi_sheet_end(&out);
}

/* Returns the protocol, or 0 if this is no view of any release. */
static unsigned get_release(struct reader *in, char release[static 32])
{
    unsigned protocol = get_uint(in, 4) == VIEW_MAGIC ? (unsigned)get_uint(in, 1) : 0;

    if (protocol == 1)
        snprintf(release, 32, "1.0.0");
    else
        get_printable(in, release, 32);
    return protocol;
}

bool rdmxi_is_foreign(struct reader in, char release[static 32])
{
    unsigned protocol = get_release(&in, release);

    return protocol && protocol != PROTOCOL_VERSION;
}

static bool get_keepers(struct reader *in, struct view *view)
{
    for (struct keeper *keeper = view->keepers; keeper < view->keepers + view->count; keeper++) {
        keeper->id = (uint32_t)get_uint(in, 2);
        keeper->since = get_uint(in, 8);
        if (!get_whereabouts(in, &keeper->at) || !keeper->id)
            return false;
    }
    return read_whole(in) && view_keeper(view, view->coordinator);
}

struct view *rdmxi_get_view(struct reader in)
{
    struct view head = {0};
    bool ours = get_release(&in, head.release) == PROTOCOL_VERSION;

    get_bytes(&in, head.token, sizeof(head.token));
    head.nonce = get_uint(&in, 8);
    head.number = get_uint(&in, 8);
    head.coordinator = (uint32_t)get_uint(&in, 2);
    head.started = get_uint(&in, 1);
    head.count = (uint32_t)get_uint(&in, 2);
    if (ours && head.number && head.count <= RDMX_MAX_NODES) {
        struct view *view = malloc(sizeof(head) + head.count * sizeof(struct keeper));

        if (!view)
            return NULL;
        *view = head;
        if (get_keepers(&in, view))
            return view;
        free(view);
    }
    errno = EBADMSG;
    return NULL;
}
