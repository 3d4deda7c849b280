/* SPDX-License-Identifier: Apache-2.0 */
/* rdmx sim: hands over to the simulator, which is a program of its own. */
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

int run_sim(int argc, char **argv)
{
    char self[PATH_MAX], simulator[PATH_MAX + 32];

    (void)argc;
    if (find_self(self) != 0)
        return STATUS_FAILED;
    snprintf(simulator, sizeof(simulator), "%s/../libexec/rdmx/rdmx-sim", dirname(self));
    argv[0] = simulator;
    execv(simulator, argv);
    return fail("cannot run the simulator, %s: %s; build or install it along with rdmx", simulator,
                strerror(errno));
}
