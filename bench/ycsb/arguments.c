/* SPDX-License-Identifier: Apache-2.0 */
#include "arguments.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdmx/rdma.h>

struct flag {
    const char *name;
    const char *operand; /* NULL if it takes none, and sets the value below */
    const char *key;
    const char *value;
    const char *help;
};

static const struct flag flags[] = {
    {"-P", "FILE", NULL, NULL, "read properties, such as workloada; later files win"},
    {"-p", "KEY=VALUE", NULL, NULL, "set a property, whatever the files say"},
    {"--store", "NAME", "store", NULL, "hash, btree, or the path of your own .so"},
    {"-threads", "N", "threadcount", NULL, "threads on each compute node (1)"},
    {"--depth", "D", "depth", NULL, "operations in flight on each thread (1)"},
    {"--memory-nodes", "M", "memorynodes", NULL, "memory nodes in the job (1)"},
    {"--compute-nodes", "N", "computenodes", NULL, "compute nodes in the job (1)"},
    {"--replicas", "R", "replicas", NULL,
     "copies of all memory, up to 3, each on another node (1)"},
    {"--size", "BYTES", "memorysize", NULL, "of each memory node launched, as in 8G (to fit)"},
    {"--keep-going", NULL, "keepgoing", "true", "if a launched node fails, let the others report"},
    {"--kill", "ROLE:RANK@TIME", "kill", NULL, "kill a launched node, as in compute:1@2s"},
    {"--add", "ROLE@TIME", "add", NULL, "launch one more node, as in memory@2s"},
    {"--cpus", "LIST", "cpus", NULL, "pin the job's threads to these CPUs in turn, as in 0-3,8"},
    {"-target", "N", "target", NULL, "operations a second for the whole job (no limit)"},
    {"--warmup", "SECONDS", "warmup", NULL, "run for this long before measuring, as in 0.5 (0)"},
    {"--sweep", "KEY=V1,V2", NULL, NULL, "run with each value of a property; several are crossed"},
    {"--repeat", "N", "repeat", NULL,
     "run each point this often, with the next seed each time (1)"},
    {"-load", NULL, "dotransactions", "false", "only load the records, and report on that"},
    {"-t", NULL, "dotransactions", "true", "load, then run and report on the run (the default)"},
    {"--load-trace", "FILE", "trace.load", NULL, "load the keys of FILE, or of FILE0, FILE1, ..."},
    {"--run-trace", "FILE", "trace.run", NULL, "replay the operations of such a trace"},
    {"--json", "FILE", "report.json", NULL, "also write JSON; - puts it on standard output"},
    {"--html", "FILE", "report.html", NULL, "also write a self-contained page with charts"},
    {"--csv", "FILE", "report.csv", NULL, "also write CSV, with a row for each run"},
    {"-s", NULL, "status", "true", "show progress even if standard error is no terminal"},
    {"-l", "LABEL", "label", NULL, "name the run in progress lines and reports"},
    {"--dry-run", NULL, "dryrun", "true", "only print the operations, one a line"},
};

static void print_help(void)
{
    puts(
        "Usage: rdmx-ycsb -P FILE [OPTION...]\n\n"
        "Load and run a YCSB workload on a store in remote memory, and print YCSB's result lines.\n"
        "With RDMX_MEMCACHED or RDMX_ETCD set, join that job as one compute node; else launch a\n"
        "job here. A sweep on a cluster runs on its memory hosts too, and starts its own jobs.\n"
        "--kill and --add may be repeated.\n");
    for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
        printf("  %s %-*s %s\n", flags[i].name, 20 - (int)strlen(flags[i].name),
               flags[i].operand ? flags[i].operand : "", flags[i].help);
    puts("  -h, --help            print this text\n"
         "  --version             print the version\n\n"
         "Files: YCSB's six core workloads are installed in share/rdmx/workloads.\n\n"
         "Exit status: 1 if the run or a check of its data failed, 2 for bad usage or input.\n\n"
         "Examples:\n"
         "  rdmx-ycsb -P workloada -p recordcount=100000 -p dataintegrity=true --depth 8\n"
         "  rdmx-ycsb -P workloada --sweep store=hash,btree --sweep depth=1,4,16 --html a.html");
}

/* YCSB spells long options with one dash and rdmx with two, so either will do. */
static const struct flag *find_flag(const char *word)
{
    size_t dashes = strspn(word, "-");
    size_t len = strcspn(word + dashes, "=");

    for (size_t i = 0; i < ARRAY_SIZE(flags) && (dashes == 1 || dashes == 2); i++) {
        const char *name = flags[i].name + strspn(flags[i].name, "-");

        if (strlen(name) == len && strncmp(name, word + dashes, len) == 0)
            return &flags[i];
    }
    return NULL;
}

static int add_sweep(struct properties *props, const char *operand)
{
    char *assignment;
    int rc;

    if (strcspn(operand, "=") == 0 || !strchr(operand, '='))
        return fail(-EINVAL, "--sweep %s: expected a key and its values, as in depth=1,2,4",
                    operand);
    if (asprintf(&assignment, SWEEP_PREFIX "%s", operand + strspn(operand, " ")) < 0)
        return fail(-ENOMEM, "out of memory");
    rc = properties_assign(props, "--sweep", assignment);
    free(assignment);
    return rc;
}

int arguments_load_file(struct properties *props, const char *name)
{
    char self[PATH_MAX], path[PATH_MAX];
    int folder = find_program(self);
    bool bundled = !strchr(name, '/') && access(name, F_OK) < 0 && folder >= 0 &&
                   snprintf(path, sizeof(path), "%.*s/../share/rdmx/workloads/%s", folder, self,
                            name) < PATH_MAX &&
                   access(path, F_OK) == 0;

    return properties_load(props, bundled ? path : name);
}

static int apply(struct properties *props, const struct flag *flag, const char *operand)
{
    if (flag->operand && !operand)
        return fail(-EINVAL, "%s needs %s; see --help", flag->name, flag->operand);
    if (!flag->operand && operand)
        return fail(-EINVAL, "%s takes no value; see --help", flag->name);
    if (!operand)
        return properties_set(props, flag->name, flag->key, flag->value);
    if (strchr(flag->operand, '@'))
        return properties_append(props, flag->name, flag->key, operand);
    if (flag->key)
        return properties_set(props, flag->name, flag->key, operand);
    if (strcmp(flag->name, "-P") == 0)
        return arguments_load_file(props, operand);
    if (strcmp(flag->name, "--sweep") == 0)
        return add_sweep(props, operand);
    return properties_assign(props, flag->name, operand);
}

char **arguments_split(char **argv)
{
    while (*++argv && strcmp(*argv, NEXT_RUN) != 0)
        continue;
    if (!*argv)
        return NULL;
    *argv = NULL;
    return argv;
}

int arguments_parse(char **argv, struct properties *props)
{
    int rc = 0;

    for (argv++; *argv && rc == 0;) {
        const char *word = *argv++;
        const struct flag *flag = find_flag(word);
        const char *equals = strchr(word, '=');

        if (strcmp(word, "-h") == 0 || strcmp(word, "--help") == 0) {
            print_help();
            rc = 1;
        } else if (strcmp(word, "--version") == 0) {
            printf("rdmx-ycsb %s\n", rdmx_version());
            rc = 1;
        } else if (!flag) {
            rc = fail(-EINVAL, "unknown argument \"%s\"; see --help", word);
        } else if (equals) {
            rc = apply(props, flag, equals + 1);
        } else {
            rc = apply(props, flag, flag->operand && *argv ? *argv++ : NULL);
        }
    }
    return rc;
}
