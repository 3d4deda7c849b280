/* In place of the rest of this folder, in a build without etcd. */
#include "control/store.h"
#include "util/error.h"

int rdmxi_store_in_etcd(struct job_store *store, const char *address)
{
    (void)store;
    (void)address;
    return fail(EOPNOTSUPP,
                "this rdmx was built without etcd; build it with -DRDMX_ETCD=ON and the "
                "headers of libcurl, json-c and libcrypto, or meet in a memcached");
}
