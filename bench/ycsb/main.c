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

static bool is_set(const char *variable)
{
    const char *value = getenv(variable);

    return value && *value;
}

static int start(struct plan *plan)
{
    const struct launch_settings *s = &plan->settings.launch;
    bool experiment = s->kills || s->adds;

    /* The launcher gives a rank to all but those that it adds. */
    if (s->done && !is_set("RDMX_RANK")) {
        notice("the added compute node ends, as the work was shared out at the start");
        return EXIT_SUCCESS;
    }
    if (s->done)
        return node_run(plan);
    if (is_set("RDMX_MEMCACHED") && experiment) {
        notice("--kill and --add act on a job that is launched here, and RDMX_MEMCACHED says to "
               "join one; unset it, or leave them out");
        return EXIT_USAGE;
    }
    if (is_set("RDMX_MEMCACHED") || (is_set("RDMX_ETCD") && !experiment)) {
        report_clear(&plan->settings.report);
        return node_run(plan);
    }
    return report_check(&plan->settings.report) < 0 ? complain(EXIT_USAGE) : launch(plan);
}

static int run(struct plan *plan, char **argv)
{
    int rc = arguments_parse(argv, &plan->props);

    if (rc > 0)
        return flush_output("the text") < 0 ? complain(EXIT_FAILURE) : EXIT_SUCCESS;
    if (rc < 0 || plan_prepare(plan) < 0 || report_spare_inputs(plan) < 0)
        return complain(EXIT_USAGE);
    if (plan->dry_run)
        return plan_print(plan) < 0 ? complain(EXIT_FAILURE) : EXIT_SUCCESS;
    return start(plan);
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
