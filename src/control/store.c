/* What the kinds of store share. */
#include "control/store.h"

#include "util/error.h"
#include "util/fd.h"
#include "util/wait.h"

#define WITHDRAW_TIMEOUT_MS 300
#define SOCKET_PATIENCE_US  3000000

int rdmxi_store_unreachable(const struct job_store *store, const char *address, const char *cause)
{
    return fail(ECONNREFUSED, "cannot reach %s at %s: %s; %s", store->kind, address, cause,
                store->cure);
}

/* Neither the server nor its address is to blame for what this host lacks. */
int rdmxi_store_unreachable_for(const struct job_store *store, const char *address, int error)
{
    if (is_shortage(error))
        return fail(error, "cannot connect to %s at %s: %s%s", store->kind, address,
                    strerror(error), cure_for(error));
    rdmxi_store_unreachable(store, address, strerror(error));
    return -ENOTCONN;
}

int rdmxi_store_local_addr(const struct job_store *store, union net_addr *out)
{
    int rc = rdmxi_net_toward(store->address, out);

    if (is_shortage(-rc))
        return rdmxi_store_unreachable_for(store, store->address, -rc);
    return rc < 0 ? rdmxi_store_unreachable(store, store->address, rdmx_last_error()) : 0;
}

/* A node may be ahead of its store. One on a socket is started on this host, so soon or never. */
static bool may_yet_listen(struct job_store *store)
{
    if (!store->missed_at)
        store->missed_at = rdmxi_now_us();
    return store->servers->port || rdmxi_now_us() - store->missed_at < SOCKET_PATIENCE_US;
}

static int swap(struct job_store *store, const struct blob *expect, const struct blob *value,
                bool removes, int timeout_ms, struct blob **found)
{
    *found = NULL;
    rdmxi_fd_guard();

    int rc = store->swap(store, expect, value, removes, timeout_ms, found);

    rdmxi_fd_unguard();
    if (rc < 0)
        blob_replace(found, NULL);
    if (rc == -ENOTCONN)
        return may_yet_listen(store) ? -EAGAIN : -ECONNREFUSED;
    return rc;
}

int rdmxi_store_swap(struct job_store *store, const struct blob *expect, const struct blob *value,
                     int timeout_ms, struct blob **found)
{
    return swap(store, expect, value, false, timeout_ms, found);
}

void rdmxi_store_withdraw(struct job_store *store, const struct blob *view)
{
    struct blob *found;

    swap(store, view, &(struct blob){0}, true, WITHDRAW_TIMEOUT_MS, &found);
    rdmxi_blob_put(found);
}
