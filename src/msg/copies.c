/*
 * Registered memory for copies of long bodies. Making it costs a hundred times as much as filling
 * it, so it is kept while it is in steady use. It stays with one peer, which has its key.
 */
#include <stdlib.h>
#include <sys/resource.h>

#include "msg/msg.h"

/* Of an endpoint's copies that can be kept, whether they are in use or spare. */
#define MAX_KEPT_BYTES (32u << 20)

/* A device pins them, and most of the limit on that is for the program's own regions. */
static uint64_t most_kept(const struct rdmx_msg *msg)
{
    struct rlimit pinned;

    if (!msg->ports[0].pins || getrlimit(RLIMIT_MEMLOCK, &pinned) < 0)
        return MAX_KEPT_BYTES;
    return min_u64(MAX_KEPT_BYTES, pinned.rlim_cur / 16);
}

static struct loan *spare_take(struct peer *peer, uint32_t bytes)
{
    struct loan *spare = STAILQ_FIRST(&peer->spares);

    while (spare && spare->kept_bytes != bytes)
        spare = STAILQ_NEXT(spare, link);
    if (spare) {
        STAILQ_REMOVE(&peer->spares, spare, loan, link);
        *spare = (struct loan){.area = spare->area, .kept_bytes = bytes};
    }
    return spare;
}

static struct loan *copy_new(struct rdmx_msg *msg, size_t len, int *rc)
{
    struct loan *copy = calloc(1, sizeof(*copy));

    *rc = copy ? rdmxi_area_alloc(msg, len, RDMX_REMOTE_READ, &copy->area) : fail_memory();
    if (*rc == 0)
        return copy;
    free(copy);
    return NULL;
}

struct loan *rdmxi_copy_find(struct peer *peer, size_t len)
{
    struct rdmx_msg *msg = peer->msg;
    uint32_t bytes = pow2_at_least((uint32_t)len);
    struct loan *copy = spare_take(peer, bytes);
    int rc;

    if (!copy && (uint64_t)msg->kept_bytes + bytes <= most_kept(msg) &&
        (copy = copy_new(msg, bytes, &rc))) {
        copy->kept_bytes = bytes;
        msg->kept_bytes += bytes;
    }
    return copy;
}

int rdmxi_copy_take(struct peer *peer, size_t len, struct loan **out)
{
    int rc = 0;

    if ((*out = rdmxi_copy_find(peer, len)))
        return 0;
    do
        *out = copy_new(peer->msg, len, &rc);
    while (rdmxi_spares_give_way(peer->msg, rc));
    return rc;
}

bool rdmxi_spares_give_way(struct rdmx_msg *msg, int rc)
{
    uint32_t before = msg->kept_bytes;
    struct peer *peer;

    if (rc != -ENOMEM)
        return false;
    SLIST_FOREACH(peer, &msg->all, all_link)
        rdmxi_spares_close(peer, true);
    return msg->kept_bytes < before;
}

void rdmxi_loan_spare(struct peer *peer, struct loan *loan)
{
    if (loan && loan->kept_bytes && !peer->status)
        STAILQ_INSERT_HEAD(&peer->spares, loan, link);
    else
        rdmxi_loan_close(peer, loan);
}

void rdmxi_spares_close(struct peer *peer, bool all)
{
    struct loan *next = STAILQ_FIRST(&peer->spares);

    STAILQ_INIT(&peer->spares);
    for (struct loan *spare; (spare = next);) {
        next = STAILQ_NEXT(spare, link);
        if (all || spare->is_idle) {
            rdmxi_loan_close(peer, spare);
        } else {
            spare->is_idle = true;
            STAILQ_INSERT_TAIL(&peer->spares, spare, link);
        }
    }
}
