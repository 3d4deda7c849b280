/* Which endpoint holds each rank: learning its address, giving it up, and taking its successor. */
#include <stdlib.h>

#include "msg/progress.h"

/* An address that has been put in place, while the call may yet fail. */
struct change {
    uint32_t rank;
    struct address *former;
};

static int check_vacant(const struct rdmx_msg *msg, uint32_t rank)
{
    const struct peer *peer = msg->peers[rank];

    if (!peer || !peer->status || peer->incarnation != msg->addresses[rank]->incarnation)
        return fail(EEXIST,
                    "two endpoints claim rank %u; give each its own, or rdmx_msg_drop_peer() the "
                    "first",
                    rank);
    if (msg->in_handler)
        return fail(EDEADLK, "a handler cannot replace rank %u; do that after the poll", rank);
    if (!peer->is_buried || !STAILQ_EMPTY(&peer->held))
        return fail(EBUSY, "the lost endpoint of rank %u has left messages; receive them first",
                    rank);
    return 0;
}

/* Returns 1 and sets @change, unless the address is known already. */
static int address_add(struct rdmx_msg *msg, const struct rdmx_msg_addr *addr,
                       struct change *change)
{
    struct address address;
    int rc = rdmxi_address_decode(addr, &address);

    if (rc < 0)
        return rc;
    if (address.ranks != msg->ranks)
        return fail(EINVAL, "rank %u was opened as one of %u, and we as one of %u", address.rank,
                    address.ranks, msg->ranks);
    if (address.rank == msg->self.rank && address.token != msg->self.token)
        return fail(EEXIST, "two endpoints claim rank %u; give each its own", address.rank);

    struct address *former = msg->addresses[address.rank];

    if (former && former->token == address.token)
        return 0;
    if (former && (rc = check_vacant(msg, address.rank)) < 0)
        return rc;

    struct address *copy = malloc(sizeof(*copy));

    if (!copy)
        return fail_memory();
    *copy = address;
    copy->incarnation = former ? former->incarnation + 1 : 0;
    copy->generation = former ? msg->peers[address.rank]->generation : 0;
    msg->addresses[address.rank] = copy;
    *change = (struct change){address.rank, former};
    return 1;
}

static void change_undo(struct rdmx_msg *msg, struct change change)
{
    free(msg->addresses[change.rank]);
    msg->addresses[change.rank] = change.former;
}

static void change_commit(struct rdmx_msg *msg, struct change change)
{
    struct peer *lost = msg->peers[change.rank];

    if (!change.former)
        return;
    if (lost->is_busy)
        STAILQ_REMOVE(&msg->busy, lost, peer, busy_link);
    msg->lost_count--;
    msg->missed_count -= lost->is_missed;
    SLIST_REMOVE(&msg->all, lost, peer, all_link);
    rdmxi_peer_free(lost);
    msg->peers[change.rank] = NULL;
    free(change.former);
}

int rdmx_msg_add_peers(struct rdmx_msg *msg, const struct rdmx_msg_addr *addrs, size_t count)
{
    if (!msg || (!addrs && count))
        return fail_null();

    struct change *changes = calloc(min_u64(count, msg->ranks) + 1, sizeof(*changes));
    uint32_t changed = 0;
    int rc = changes ? 0 : fail_memory();

    for (size_t i = 0; i < count && rc >= 0; i++) {
        rc = address_add(msg, &addrs[i], &changes[changed]);
        if (rc < 0)
            rdmxi_set_error("address %zu: %s", i, rdmx_last_error());
        changed += rc > 0;
    }
    for (uint32_t i = 0; i < changed; i++)
        (rc < 0 ? change_undo : change_commit)(msg, changes[i]);
    free(changes);
    return rc < 0 ? rc : 0;
}

int rdmx_msg_drop_peer(struct rdmx_msg *msg, uint32_t rank)
{
    if (!msg)
        return fail_null();
    if (msg->in_handler)
        return rdmxi_nesting_refuse();

    int rc = rdmxi_check_rank(msg, rank);

    if (rc < 0)
        return rc;
    /* What it sent before it died is in our queues, and would go with its connection. */
    rdmxi_catch_up(msg);

    struct peer *peer = msg->peers[rank];

    if (!peer && (rc = rdmxi_peer_new(msg, rank, &peer)) < 0)
        return rc;
    rdmxi_peer_lose(peer, -EHOSTDOWN, "it was given up by rdmx_msg_drop_peer()");
    rdmxi_peer_settle(peer);
    return 0;
}
