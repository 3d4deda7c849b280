/* SPDX-License-Identifier: Apache-2.0 */
/* rdmx-ycsb: YCSB's core workloads on a store in remote memory. */
#include <stdlib.h>

#include "arguments.h"
#include "command.h"
#include "node.h"
#include "outputs.h"
#include "sweep.h"

/* Become `rdmx launch`, with copies of this program as compute nodes. */
static int launch(struct plan *plan)
{
    struct command command = {0};
    uint64_t node_bytes;

    if (outputs_check(&plan->settings.report) < 0 || command_size(plan, WHOLE_JOB, &node_bytes) < 0)
        return complain(EXIT_USAGE);
    outputs_clear(&plan->settings.report);
    command_begin(&command, &plan->settings, WHOLE_JOB, node_bytes);
    command_add_properties(&command, &plan->props, (const char *[]){NULL});
    command_exec(&command);
    command_free(&command);
    return complain(EXIT_FAILURE);
}

static int start(struct plan *plan, char **more)
{
    const struct launch_settings *s = &plan->settings.launch;

    /* The launcher gives a rank to all but those that it adds. */
    if (s->done && !is_set("RDMX_RANK")) {
        notice("the added compute node ends, as the work was shared out at the start");
        return EXIT_SUCCESS;
    }
    if (!s->done && !s->joins)
        return launch(plan);
    if (!s->done)
        outputs_clear(&plan->settings.report);
    return node_run(plan, more);
}

static int run(struct plan *plan, char **argv)
{
    char **more = is_set(LAUNCHED_VARIABLE) ? arguments_split(argv) : NULL;
    int rc = arguments_parse(argv, &plan->props);

    if (rc > 0)
        return flush_output("the text") < 0 ? complain(EXIT_FAILURE) : EXIT_SUCCESS;
    if (rc == 0 && grid_is_wanted(&plan->props))
        return sweep_run(&plan->props);
    if (rc < 0 || plan_prepare(plan) < 0 || outputs_spare_inputs(plan) < 0)
        return complain(EXIT_USAGE);
    settings_warn_unused(&plan->props);
    if (plan->dry_run)
        return plan_print(plan) < 0 ? complain(EXIT_FAILURE) : EXIT_SUCCESS;
    return start(plan, more);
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
