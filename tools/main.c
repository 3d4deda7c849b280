/* SPDX-License-Identifier: Apache-2.0 */
/* The rdmx command: picks the subcommand. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include <rdmx/rdma.h>

#include "cli.h"

static const struct subcommand {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} subcommands[] = {
    {"info", run_info, "Show the devices, the choice among them, and what is wrong with this host"},
    {"selftest", run_selftest, "Run every primitive on the chosen device, and check the results"},
    {"serve", run_serve, "Be a memory node"},
    {"launch", run_launch, "Run a whole job on this host"},
    {"sim", run_sim, "Run a verbs program on a simulated ConnectX"},
};

static int print_help(void)
{
    puts("Usage: rdmx COMMAND [ARG...]\n");
    for (size_t i = 0; i < ARRAY_LEN(subcommands); i++)
        printf("  %-9s %s\n", subcommands[i].name, subcommands[i].summary);
    puts("\nEach command has --help, and rdmx --version prints the version.\n"
         "Exit status 2 is a usage error, and 1 a failed run.");
    return 0;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 1)
        usage_error("no command given");
    if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0)
        return print_help();
    if (strcmp(argv[0], "--version") == 0) {
        printf("rdmx %s\n", rdmx_version());
        return 0;
    }
    for (size_t i = 0; i < ARRAY_LEN(subcommands); i++) {
        if (strcmp(argv[0], subcommands[i].name) == 0) {
            set_subcommand(argv[0]);
            return subcommands[i].run(argc, argv);
        }
    }
    usage_error("unknown command '%s'", argv[0]);
}

int main(int argc, char **argv)
{
    int status = dispatch(argc - 1, argv + 1);

    if (fflush(stdout) != 0 || ferror(stdout))
        return fail("cannot write the output: %s", strerror(errno));
    return status;
}
