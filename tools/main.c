/* SPDX-License-Identifier: Apache-2.0 */
/* The rdmx command: picks the subcommand. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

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
    puts("Usage: rdmx COMMAND [ARG...]\n"
         "\n"
         "Check RDMA devices and run jobs of memory nodes and compute nodes.\n"
         "Each command has --help and --version.\n"
         "\n"
         "Commands:");
    for (size_t i = 0; i < ARRAY_LEN(subcommands); i++)
        printf("  %-9s %s\n", subcommands[i].name, subcommands[i].summary);
    puts("\n"
         "Environment:\n"
         "  RDMX_DEVICE         shm, tcp[:ADDRESS], or a device as in mlx5_1:2 (the fastest port)\n"
         "  RDMX_BACKEND        mlx5 or verbs (mlx5 on a ConnectX)\n"
         "  RDMX_SETTINGS       an INI file of settings by vendor and part\n"
         "  RDMX_NATIVE_ONLY    1 refuses all emulation\n"
         "  RDMX_MEMCACHED      where a job meets: HOST:PORT or a socket's path\n"
         "  RDMX_ETCD           or in etcd, which wins if both are set: HOST:PORT[,HOST:PORT...]\n"
         "  RDMX_JOB            the job's name (default)\n"
         "  RDMX_MEMORY_NODES   how many memory nodes start the job (1)\n"
         "  RDMX_COMPUTE_NODES  how many compute nodes do (1)\n"
         "  RDMX_REPLICAS       how many copies of all memory it keeps, up to 3 (1)\n"
         "  RDMX_TIMEOUT        seconds to wait for the job's other nodes (60)\n"
         "  RDMX_LOG            error, warn, info or debug: what the library prints (nothing)\n"
         "\n"
         "Files: the manual is installed in share/doc/rdmx. Start with docs/tutorial.md there.\n"
         "\n"
         "Exit status: 0 on success, 1 for a failed run, 2 for a usage error.");
    return 0;
}

static int print_version(void)
{
    printf("rdmx %s\n", rdmx_version());
    return 0;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 1)
        usage_error("no command given");
    if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0)
        return print_help();
    if (strcmp(argv[0], "--version") == 0)
        return print_version();
    for (size_t i = 0; i < ARRAY_LEN(subcommands); i++) {
        if (strcmp(argv[0], subcommands[i].name) == 0) {
            if (argc > 1 && strcmp(argv[1], "--version") == 0)
                return print_version();
            set_subcommand(argv[0]);
            return subcommands[i].run(argc, argv);
        }
    }
    usage_error("unknown command '%s'", argv[0]);
}

/* So that no file of ours takes their place. They still fail as closed ones, and exec closes them.
 */
static void hold_closed_descriptors(void)
{
    int fd;

    while ((fd = open("/", O_PATH | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd >= 0)
        close(fd);
}

int main(int argc, char **argv)
{
    hold_closed_descriptors();
    return flush_output(dispatch(argc - 1, argv + 1));
}
