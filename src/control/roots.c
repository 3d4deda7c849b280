/* Named roots. The leader decides who was first, and every process keeps a copy of the list. */
#include <stdlib.h>

#include "control/cluster.h"

#define MAX_ROOTS 4096

static const struct root *find_root(const struct rdmx_cluster *cluster, const char *name)
{
    for (uint32_t i = 0; i < cluster->root_count; i++)
        if (strcmp(cluster->roots[i].name, name) == 0)
            return &cluster->roots[i];
    return NULL;
}

static int add_root(struct rdmx_cluster *cluster, const struct root *root)
{
    if (find_root(cluster, root->name))
        return fail(EEXIST, "the root \"%s\" is already published; look it up", root->name);
    if (cluster->root_count == MAX_ROOTS)
        return fail(ENOSPC, "a job has at most %d roots; publish a table of addresses instead",
                    MAX_ROOTS);

    struct root *roots = realloc(cluster->roots, (cluster->root_count + 1) * sizeof(*roots));

    if (!roots)
        return fail_memory();
    roots[cluster->root_count++] = *root;
    cluster->roots = roots;
    pthread_cond_broadcast(&cluster->changed);
    return 0;
}

bool rdmxi_root_learn(struct rdmx_cluster *cluster, struct reader *in)
{
    struct root root;

    return rdmxi_get_root(in, &root) && add_root(cluster, &root) == 0;
}

/* The copies go out before the reply, so that whoever asked can look the name up at once. */
bool rdmxi_root_publish(struct rdmx_cluster *cluster, struct channel *session, uint32_t call,
                        struct reader *in)
{
    struct record record;
    struct root root;

    if (!rdmxi_get_root(in, &root))
        return UNSOUND;

    int rc = add_root(cluster, &root);

    if (rc == 0) {
        rdmxi_put_root(record_start(&record), &root);
        rdmxi_broadcast(cluster, MSG_ROOT, &record);
    }
    rdmxi_reply(session, call, rc, NULL);
    return true;
}

void rdmxi_roots_queue(const struct rdmx_cluster *cluster, struct channel *session)
{
    struct record record;

    for (uint32_t i = 0; i < cluster->root_count; i++) {
        rdmxi_put_root(record_start(&record), &cluster->roots[i]);
        rdmxi_tell_soon(session, MSG_ROOT, &record);
    }
}

static int check_name(const struct rdmx_cluster *cluster, const char *name)
{
    if (!*name || strnlen(name, RDMX_MAX_NAME_BYTES + 1) > RDMX_MAX_NAME_BYTES)
        return fail(EINVAL, "a root's name has 1 to %d bytes", RDMX_MAX_NAME_BYTES);
    return rdmxi_check_joined(cluster);
}

int rdmx_cluster_publish(struct rdmx_cluster *cluster, const char *name, struct rdmx_gaddr addr)
{
    struct root root = {.addr = addr};
    struct record record;

    if (!cluster || !name)
        return fail_null();
    cluster_lock(cluster);

    int rc = check_name(cluster, name);

    if (rc == 0) {
        memcpy(root.name, name, strlen(name) + 1);
        rdmxi_put_root(record_start(&record), &root);
        rc = rdmxi_ask(cluster, leader_node(cluster), MSG_PUBLISH, &record,
                       cluster_deadline(cluster, RDMX_JOB_TIMEOUT), NULL, 0);
    }
    return cluster_unlock(cluster, rc);
}

int rdmx_cluster_lookup(struct rdmx_cluster *cluster, const char *name, uint64_t timeout_us,
                        struct rdmx_gaddr *out)
{
    if (!cluster || !name || !out)
        return fail_null();

    uint64_t deadline_us = cluster_deadline(cluster, timeout_us);
    const struct root *root = NULL;

    cluster_lock(cluster);

    int rc = check_name(cluster, name);

    while (rc == 0 && !(root = find_root(cluster, name))) {
        if (!cluster->leader)
            rc = fail(EHOSTDOWN, "the root \"%s\" can no longer be published: %s", name,
                      PEER_TEXT(rdmxi_peer(cluster, cluster->roster.leader_id)));
        else if (!rdmxi_sleep(cluster, deadline_us))
            rc = fail(ETIMEDOUT, "no node of job \"%s\" has published the root \"%s\"",
                      cluster->job, name);
    }
    if (root)
        *out = root->addr;
    return cluster_unlock(cluster, rc);
}
