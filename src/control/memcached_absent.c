/* In place of memcached.c, in a build without libmemcached. */
#include "control/store.h"
#include "util/error.h"

int rdmxi_store_in_memcached(struct job_store *store, const char *address)
{
    (void)store;
    (void)address;
    return fail(EOPNOTSUPP, "this rdmx was built without libmemcached, which a job needs to meet "
                            "in a memcached; install that, and build rdmx again");
}
