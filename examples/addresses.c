/* An address book in a tree, listed from "b" on:  rdmx launch -- ./addresses */
#include <string.h>

#include <rdmx/rdmx_kv.h>

#include "check.h"

static const char *const book[][2] = {
    {"carol@example.org", "Carol"}, {"ann@example.org", "Ann"}, {"bob@example.org", "Bob"}};

static int print(void *out, const void *key, size_t key_len, const void *name, size_t len)
{
    fprintf(out, "%.*s <%.*s>, ", (int)len, (const char *)name, (int)key_len, (const char *)key);
    return 0;
}

int main(void)
{
    struct rdmx_kv_opts opts = {.size = sizeof(opts), .kind = RDMX_KV_TREE};
    struct rdmx_cluster *cluster;
    struct rdmx_worker *worker;
    struct rdmx_kv *tree;

    CHECK(rdmx_cluster_open(NULL, &cluster));
    CHECK(rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT));
    CHECK(rdmx_worker_open(cluster, NULL, &worker));
    CHECK(rdmx_kv_open(worker, "addresses", &opts, &tree));
    for (int i = 0; i < 3; i++)
        CHECK(rdmx_kv_put(tree, worker, book[i][0], strlen(book[i][0]), book[i][1],
                          strlen(book[i][1]), 0));
    CHECK(rdmx_kv_scan(tree, worker, "b", 1, 10, print, stdout));
    puts("and no more");
    rdmx_kv_close(tree);
    rdmx_worker_close(worker);
    rdmx_cluster_close(cluster);
    return 0;
}
