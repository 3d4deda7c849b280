/* A request to the store may block for seconds, so each runs in a thread while heartbeats go on. */
#include "control/cluster.h"
#include "control/machine/shell.h"
#include "util/thread.h"

#define FIRST_TIMEOUT_MS 3000 /* a store that misses this one ends the join */
#define TIMEOUT_MS       1000

static void end(struct errand *errand, int status)
{
    errand->status = status;
    snprintf(errand->sentence, sizeof(errand->sentence), "%s", status < 0 ? rdmx_last_error() : "");
    errand->done = true;
}

static void *run(void *arg)
{
    struct rdmx_cluster *cluster = arg;
    struct errand *errand = &cluster->errand;
    int rc = rdmxi_store_swap(&cluster->store, errand->expect, errand->value, errand->timeout_ms,
                              &errand->found);

    cluster_lock(cluster);
    end(errand, rc);
    rdmxi_control_wake(cluster);
    cluster_unlock(cluster, 0);
    return NULL;
}

static struct blob *copy(const struct blob *blob)
{
    return blob ? rdmxi_blob_new(blob->bytes, blob->len) : NULL;
}

void rdmxi_shell_store(struct machine *m, const struct blob *expect, const struct blob *value)
{
    struct rdmx_cluster *cluster = cluster_of(m);
    struct errand *errand = &cluster->errand;

    errand->timeout_ms = m->store.has_answered ? TIMEOUT_MS : FIRST_TIMEOUT_MS;
    errand->expect = copy(expect);
    errand->value = copy(value);

    int rc = (expect && !errand->expect) || (value && !errand->value)
                 ? fail_memory()
                 : rdmxi_thread_start("rdmx-store", run, cluster, &errand->thread);

    errand->has_thread = rc == 0;
    if (rc < 0) {
        end(errand, -ENOMEM);
        rdmxi_control_wake(cluster);
    }
}

void rdmxi_errand_close(struct errand *errand)
{
    if (errand->has_thread)
        pthread_join(errand->thread, NULL);
    blob_replace(&errand->expect, NULL);
    blob_replace(&errand->value, NULL);
    blob_replace(&errand->found, NULL);
    errand->has_thread = errand->done = false;
}

void rdmxi_errand_deliver(struct rdmx_cluster *cluster)
{
    struct errand *errand = &cluster->errand;

    if (!errand->done)
        return;

    struct blob *found = blob_get(errand->found);

    rdmxi_errand_close(errand);
    rdmxi_machine_stored(&cluster->machine, errand->status, errand->sentence, found);
}
