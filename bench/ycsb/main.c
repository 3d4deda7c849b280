/* SPDX-License-Identifier: Apache-2.0 */
/* rdmx-ycsb: YCSB's core workloads on a store in remote memory. */
#include <stdlib.h>

#include "arguments.h"
#include "node.h"
#include "report.h"

static int complain(int status)
{
    notice("%s", failure());
    return status;
}

static int run(struct plan *plan, char **argv)
{
    const char *memcached = getenv("RDMX_MEMCACHED"), *etcd = getenv("RDMX_ETCD");
    int rc = arguments_parse(argv, &plan->props);

    if (rc > 0)
        return EXIT_SUCCESS;
    if (rc < 0 || plan_prepare(plan) < 0)
        return complain(EXIT_USAGE);
    if (plan->dry_run)
        return plan_print(plan) < 0 ? complain(EXIT_FAILURE) : EXIT_SUCCESS;
    if ((memcached && *memcached) || (etcd && *etcd))
        return node_run(plan);
    return report_check(&plan->settings.report) < 0 ? complain(EXIT_USAGE) : launch(plan);
}

int main(int argc, char **argv)
{
    struct plan *plan = allocate(1, sizeof(*plan));
    int status;

    if (!plan || argc < 1) {
        free(plan);
        return complain(EXIT_FAILURE);
    }
    status = run(plan, argv);
    plan_free(plan);
    free(plan);
    return status;
}
