/* Roots and named records. The coordinator orders their writes, and every process has a copy. */
#include "control/cluster.h"

static int enter(struct rdmx_cluster *cluster, const char *name, struct record *record)
{
    size_t len = name ? strnlen(name, RDMX_MAX_NAME_BYTES + 1) : 0;

    if (!name)
        return fail(EINVAL, "the name of a root or a record is NULL");
    if (len == 0 || len > RDMX_MAX_NAME_BYTES)
        return fail(EINVAL, "the name of a root or a record has 1 to %d bytes",
                    RDMX_MAX_NAME_BYTES);
    memcpy(record->name, name, len + 1);
    return rdmxi_job_enter(cluster);
}

/* One at a time, since the job keeps a receipt only for each process's latest. */
static int write_record(struct rdmx_cluster *cluster, const struct record *record,
                        uint64_t deadline_us)
{
    struct sheet out = {0};

    while (cluster->is_writing)
        if (!rdmxi_sleep(cluster, deadline_us))
            return rdmxi_explain_wait(cluster, 0);
    cluster->is_writing = true;
    rdmxi_sheet_uint(&out, ++cluster->writes, 8);
    rdmxi_put_record(&out, record);

    int rc = rdmxi_request(cluster, MSG_WRITE, rdmxi_sheet_end(&out), deadline_us);

    cluster->is_writing = false;
    pthread_cond_broadcast(&cluster->changed);
    return rc;
}

static int check_group_number(const struct rdmx_cluster *cluster, uint32_t node)
{
    if (node - RDMX_FIRST_GROUP < groups_of(cluster))
        return 0;
    return fail(ERANGE,
                "there is no group %u: a replicated job's memory has the node numbers %d to %u; "
                "allocate on one of those, or on RDMX_ANY_NODE",
                node, RDMX_FIRST_GROUP, RDMX_FIRST_GROUP + groups_of(cluster) - 1);
}

/* An address can reach us through memory before the news of its node does. */
int rdmxi_check_known(struct rdmx_cluster *cluster, uint32_t node, uint64_t deadline_us)
{
    int rc = rdmxi_cluster_enter(cluster);

    if (rc < 0)
        return rc;
    if (groups_of(cluster))
        return cluster_unlock(cluster, check_group_number(cluster, node));
    if (node >= cluster->node_count && node < RDMX_MAX_NODES)
        write_record(cluster, &(struct record){.kind = RECORD_NONE}, deadline_us);
    if (node >= cluster->node_count)
        rc = fail(ERANGE, "there is no memory node %u: the job's are 0 to %u", node,
                  cluster->node_count - 1);
    return cluster_unlock(cluster, rc);
}

int rdmx_cluster_publish(struct rdmx_cluster *cluster, const char *name, struct rdmx_gaddr addr)
{
    uint8_t bytes[8];
    struct record root = {.kind = RECORD_ROOT, .value = {bytes, sizeof(bytes)}};
    int rc = enter(cluster, name, &root);

    if (rc < 0)
        return rc;
    put_uint(&(struct writer){bytes, sizeof(bytes), false}, addr.raw, sizeof(bytes));
    rc = write_record(cluster, &root, cluster_deadline(cluster, RDMX_JOB_TIMEOUT));
    if (rc == -ESTALE)
        rc = fail(EEXIST, "the root \"%s\" is already published; look it up", name);
    return cluster_unlock(cluster, rc);
}

int rdmx_cluster_lookup(struct rdmx_cluster *cluster, const char *name, uint64_t timeout_us,
                        struct rdmx_gaddr *out)
{
    int rc = out ? enter(cluster, name, &(struct record){0}) : fail_null();

    if (rc < 0)
        return rc;

    uint64_t deadline_us = cluster_deadline(cluster, timeout_us);
    const struct record *root;

    while (rc == 0 && !(root = rdmxi_record_find(&cluster->machine, RECORD_ROOT, name))) {
        if (rdmxi_check_coordinated(cluster) < 0)
            rc = fail(EHOSTDOWN, "the root \"%s\" can no longer be published: %s", name,
                      rdmx_last_error());
        else if (!rdmxi_sleep(cluster, deadline_us))
            rc = fail(ETIMEDOUT, "no node of job \"%s\" has published the root \"%s\"",
                      cluster->job, name);
    }
    if (rc == 0)
        out->raw = get_uint(&(struct reader){root->value.iov_base, root->value.iov_len, false}, 8);
    return cluster_unlock(cluster, rc);
}

int rdmx_cluster_get(struct rdmx_cluster *cluster, const char *name, void *value, size_t size,
                     uint64_t *version, uint64_t timeout_us)
{
    struct record nothing = {.kind = RECORD_NONE};
    int rc = version && (value || !size) ? enter(cluster, name, &nothing) : fail_null();

    if (rc < 0)
        return rc;
    rc = write_record(cluster, &nothing, cluster_deadline(cluster, timeout_us));
    if (rc < 0)
        return cluster_unlock(cluster, rc);

    const struct record *record = rdmxi_record_find(&cluster->machine, RECORD_VALUE, name);
    size_t len = record ? record->value.iov_len : 0;

    if (len > size)
        return cluster_unlock(cluster, fail(EMSGSIZE,
                                            "the record \"%s\" has %zu bytes, and the "
                                            "buffer only %zu",
                                            name, len, size));
    if (len)
        memcpy(value, record->value.iov_base, len);
    *version = record ? record->version : 0;
    return cluster_unlock(cluster, (int)len);
}

int rdmx_cluster_swap(struct rdmx_cluster *cluster, const char *name, const void *value, size_t len,
                      uint64_t version, uint64_t timeout_us)
{
    struct record record = {RECORD_VALUE, "", version, {(void *)(uintptr_t)value, len}};

    if (len > RDMX_MAX_RECORD_BYTES)
        return fail(EMSGSIZE,
                    "a record has at most %d bytes, not %zu; keep the rest in a memory "
                    "node",
                    RDMX_MAX_RECORD_BYTES, len);

    int rc = value || !len ? enter(cluster, name, &record) : fail_null();

    return rc < 0 ? rc
                  : cluster_unlock(cluster, write_record(cluster, &record,
                                                         cluster_deadline(cluster, timeout_us)));
}
