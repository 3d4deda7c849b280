/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The remote atomics that the lock table and plain CAS spinning issue for the same skewed updates,
 * as the simulator counts them. Each compute node of a job runs this.
 */
#include <errno.h>
#include <json-c/json.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "check.h"
#include "locks/updates.h"
#include "micro/bench.h"
#include "ycsb/random.h"

#define SKEW    0.99
#define REPEATS 3
#define UPDATES 12800 /* in the whole job, for each sample */

static const uint32_t table_sizes[] = {1024, 16384};

struct bench {
    struct options options; /* the operand is the simulator's latency, for the rows' names */
    struct rdmx_cluster *cluster;
    struct rdmx_cluster_info job;
    struct rdmx_worker *worker;
};

static uint64_t atomics_so_far(void)
{
    static const char request[] = "counters self";
    const char *path = getenv("RDMX_SIM_CONTROL");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char answer[1024] = "";

    if (!path)
        die("this runs under rdmx sim; use scripts/bench locks");
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);

    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    if (fd < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 30},
                   sizeof(struct timeval)) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        send(fd, request, strlen(request), 0) < 0 || recv(fd, answer, sizeof(answer) - 1, 0) < 0)
        die("cannot ask the simulator for its counters: %s", strerror(errno));
    close(fd);

    json_object *counters = json_tokener_parse(answer), *atomics;

    if (!json_object_object_get_ex(counters, "atomics", &atomics))
        die("the simulator answered: %s", answer);

    uint64_t count = json_object_get_uint64(atomics);

    json_object_put(counters);
    return count;
}

/* Zeroed, since nothing here is ever freed. */
static struct rdmx_gaddr allocate_for_all(const struct bench *bench, uint64_t len)
{
    struct rdmx_gaddr addr = {0};

    if (bench->job.compute_rank == 0)
        CHECK(rdmx_worker_alloc(bench->worker, 0, RDMX_HOST, len, RECORD_BYTES, &addr));
    CHECK(rdmx_cluster_sum(bench->cluster, &addr.raw, 1, RDMX_JOB_TIMEOUT));
    return addr;
}

static uint64_t sum_records(const struct updates *updates, uint32_t records)
{
    uint64_t words[RDMX_BOUNCE_BYTES / 8], sum = 0;

    for (uint64_t at = 0; at < (uint64_t)records * RECORD_BYTES; at += sizeof(words)) {
        CHECK(rdmx_worker_read(updates->worker, words, rdmx_gaddr_add(updates->records, at),
                               sizeof(words), 0, RDMX_WAIT));
        for (size_t i = 0; i < ARRAY_LEN(words); i++)
            sum += words[i];
    }
    return sum;
}

/* Returns the job's atomics for each 100 updates. */
static double sample(const struct bench *bench, uint32_t lock_count, bool spin, uint64_t seed)
{
    static uint32_t indexes[UPDATES];
    uint32_t nodes = bench->job.compute_nodes;
    struct random random = random_stream(seed, (uint64_t)bench->job.compute_rank);
    struct updates updates = {.worker = bench->worker,
                              .indexes = indexes,
                              .count = UPDATES / (bench->options.quick ? 20 : 1) / nodes,
                              .in_flight = IN_FLIGHT / nodes};
    struct zipf zipf;

    zipf_init(&zipf, lock_count, SKEW);
    for (uint32_t i = 0; i < updates.count; i++)
        indexes[i] = (uint32_t)zipf_next(&zipf, &random);
    updates.words = allocate_for_all(bench, (uint64_t)lock_count * 8);
    updates.records = allocate_for_all(bench, (uint64_t)lock_count * RECORD_BYTES);
    if (!spin)
        CHECK(rdmx_locks_open(bench->cluster, updates.words, lock_count, NULL, &updates.locks));

    uint64_t atomics = atomics_so_far(), total = (uint64_t)updates.count * nodes;

    run_updates(&updates);
    atomics = atomics_so_far() - atomics;
    rdmx_locks_close(updates.locks);
    CHECK(rdmx_cluster_sum(bench->cluster, &atomics, 1, RDMX_JOB_TIMEOUT));
    if (sum_records(&updates, lock_count) != total)
        die("%s lost an update", spin ? "spinning" : "the lock table");
    return 100.0 * (double)atomics / (double)total;
}

static void compare(const struct bench *bench, uint32_t lock_count)
{
    char name[32], setting[64];
    struct task task = {.name = name};
    struct route ours = {.library = "rdmx", .name = setting};
    struct route theirs = {.library = "CAS spinning", .name = "released by WRITE"};
    struct result results[] = {{.route = &ours}, {.route = &theirs}};

    snprintf(name, sizeof(name), "%u locks", lock_count);
    snprintf(setting, sizeof(setting), "%u process%s, %s us latency", bench->job.compute_nodes,
             bench->job.compute_nodes == 1 ? "" : "es", bench->options.operand);
    if (!task_is_chosen(&bench->options, &task))
        return;
    for (uint64_t seed = 0; seed < (bench->options.quick ? 1 : REPEATS); seed++)
        for (int spin = 0; spin < 2; spin++)
            results[spin].samples[results[spin].count++] = sample(bench, lock_count, spin, seed);
    if (bench->job.compute_rank == 0)
        print_results(&task, "atomics per 100 updates", results, 2);
}

int main(int argc, char **argv)
{
    struct bench bench = {.options = parse_options(argc, argv, "LATENCY_US"),
                          .job.size = sizeof(bench.job)};
    struct rdmx_worker_opts opts = {.size = sizeof(opts), .depth = 4 * IN_FLIGHT};

    CHECK(rdmx_cluster_open(NULL, &bench.cluster));
    CHECK(rdmx_cluster_join(bench.cluster, RDMX_JOB_TIMEOUT));
    CHECK(rdmx_cluster_query(bench.cluster, &bench.job));
    if (IN_FLIGHT % bench.job.compute_nodes != 0)
        die("%d updates in flight cannot be shared among %u nodes", IN_FLIGHT,
            bench.job.compute_nodes);
    CHECK(rdmx_worker_open(bench.cluster, &opts, &bench.worker));
    for (size_t i = 0; i < ARRAY_LEN(table_sizes); i++)
        compare(&bench, table_sizes[i]);
    rdmx_worker_close(bench.worker);
    rdmx_cluster_close(bench.cluster);
    end_of_tasks(&bench.options);
    return 0;
}
