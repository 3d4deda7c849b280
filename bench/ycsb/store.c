/* SPDX-License-Identifier: Apache-2.0 */
#include "store.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "builtin.h"

static const char *job_text(const struct rdmx_ycsb_job *job, const char *key)
{
    return property_text(((const struct store *)job)->props, key);
}

static int job_number(const struct rdmx_ycsb_job *job, const char *key, uint64_t min, uint64_t max,
                      uint64_t *value)
{
    return property_u64(((const struct store *)job)->props, key, min, max, value);
}

static int job_uses(const struct rdmx_ycsb_job *job, uint32_t node, unsigned features)
{
    return platform_use(&((struct store *)job)->platform, job->cluster, node, features);
}

static int load(struct store *store, const char *path)
{
    const struct rdmx_ycsb_store *ops;

    store->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!store->library)
        return property_fail(store->props, "store", "%s", dlerror());
    ops = dlsym(store->library, "rdmx_ycsb_store");
    if (!ops)
        return property_fail(store->props, "store",
                             "it does not define rdmx_ycsb_store; see <rdmx/rdmx_ycsb.h>");
    if (ops->size > sizeof(*ops))
        return property_fail(store->props, "store",
                             "it was built for a later rdmx; rebuild it against this one");
    memcpy(&store->ops, ops, ops->size);
    ops = &store->ops;
    if (!ops->name || !ops->plan || !ops->open || !ops->insert || !ops->read || !ops->update)
        return property_fail(store->props, "store",
                             "its rdmx_ycsb_store must set size, name, plan, open, insert, read "
                             "and update");
    return 0;
}

static int find(struct store *store, const char *name)
{
    static const struct rdmx_ycsb_store *const builtin[] = {&hash_store, &btree_store};

    if (strchr(name, '/'))
        return load(store, name);
    for (size_t i = 0; i < ARRAY_SIZE(builtin); i++) {
        if (strcmp(name, builtin[i]->name) == 0) {
            store->ops = *builtin[i];
            return 0;
        }
    }
    return property_fail(store->props, "store",
                         "expected hash, btree, or a path with a slash, like ./mine.so");
}

int store_expect(struct store *store, uint64_t records)
{
    struct rdmx_ycsb_needs *needs = &store->needs;
    int rc;

    *needs = (struct rdmx_ycsb_needs){.size = sizeof(*needs)};
    store->job.records = records;
    rc = fail_library(store->ops.plan(&store->job, needs));
    if (rc == 0 && needs->flags >= RDMX_YCSB_RUNS_AGAIN << 1)
        rc = property_fail(store->props, "store",
                           "its plan() set flags that this rdmx does not know");
    needs->requests = needs->requests ? needs->requests : 4;
    needs->scratch_bytes = round_up(needs->scratch_bytes, CACHE_LINE);
    needs->thread_bytes = round_up(needs->thread_bytes, CACHE_LINE);
    needs->fiber_bytes = round_up(needs->fiber_bytes, CACHE_LINE);
    return rc;
}

int store_plan(struct store *store, const char *name, struct properties *props)
{
    int rc;

    store->props = props;
    store->job.size = sizeof(store->job);
    store->job.text = job_text;
    store->job.number = job_number;
    store->job.fail = fail;
    store->job.uses = job_uses;
    rc = find(store, name);
    return rc < 0 ? rc : store_expect(store, store->job.records);
}

int store_open(struct store *store, struct rdmx_worker *worker)
{
    store->job.state = allocate(1, store->needs.job_bytes);
    return store->job.state ? fail_library(store->ops.open(&store->job, worker)) : -ENOMEM;
}

void store_close(struct store *store)
{
    if (store->job.state && store->ops.close)
        store->ops.close(&store->job);
    free(store->job.state);
    if (store->library)
        dlclose(store->library);
    store->job.state = NULL;
    store->library = NULL;
}
