/*
 * A transaction on two objects: transfers between accounts that lie on different memory nodes.
 *
 *   rdmx launch --memory-nodes 2 --compute-nodes 3 -- ./bank
 *
 * It takes both locks before it releases either, and all take locks in the order of the accounts,
 * so nobody sees half a transfer and nobody deadlocks. To outlive a holder that dies between its
 * two writes, it would also need a log.
 */
#include <inttypes.h>
#include <stdio.h>

#include <rdmx/rdmx_sync.h>

#include "check.h"

#define BRANCHES   2 /* each on a memory node of its own, if there are enough */
#define PER_BRANCH 4
#define ACCOUNTS   (BRANCHES * PER_BRANCH)
#define ROUNDS     60

struct bank {
    struct rdmx_task *task;
    struct rdmx_locks *locks[BRANCHES];
    struct rdmx_gxfer account[ACCOUNTS]; /* between its home and its copy in `balance` */
    int64_t balance[ACCOUNTS];           /* valid while the account is locked; the sum is zero */
};

/* Rank 0 allocates @len zeroed bytes for a branch, and all find them by name. */
static struct rdmx_gaddr share(struct rdmx_worker *worker, const struct rdmx_cluster_info *job,
                               int branch, unsigned space, uint64_t len)
{
    struct rdmx_cluster *cluster = rdmx_worker_cluster(worker);
    struct rdmx_gaddr addr;
    char name[32];

    snprintf(name, sizeof(name), "%s.%d", space == RDMX_HOST ? "balances" : "locks", branch);
    if (job->compute_rank == 0) {
        CHECK(
            rdmx_worker_alloc(worker, (uint32_t)branch % job->memory_nodes, space, len, 0, &addr));
        CHECK(rdmx_cluster_publish(cluster, name, addr));
    }
    CHECK(rdmx_cluster_lookup(cluster, name, RDMX_JOB_TIMEOUT, &addr));
    return addr;
}

/* A lock and what it guards share a node, so each branch has a lock table. */
static void open_branch(struct bank *bank, struct rdmx_worker *worker,
                        const struct rdmx_cluster_info *job, int branch)
{
    struct rdmx_gaddr words = share(worker, job, branch, RDMX_ON_CHIP, PER_BRANCH * 2);
    struct rdmx_gaddr home = share(worker, job, branch, RDMX_HOST, PER_BRANCH * sizeof(int64_t));

    CHECK(rdmx_locks_open(rdmx_worker_cluster(worker), words, PER_BRANCH, NULL,
                          &bank->locks[branch]));
    for (int i = branch * PER_BRANCH; i < (branch + 1) * PER_BRANCH; i++) {
        bank->account[i] =
            (struct rdmx_gxfer){.local = &bank->balance[i], .remote = home, .len = sizeof(int64_t)};
        home = rdmx_gaddr_add(home, sizeof(int64_t));
    }
}

/* Lock an account and read its balance, in one round trip. */
static void lock(struct bank *bank, int i)
{
    int status = rdmx_locks_acquire(bank->task, bank->locks[i / PER_BRANCH], i % PER_BRANCH,
                                    &bank->account[i], RDMX_JOB_TIMEOUT, RDMX_WAIT);

    CHECK(status);
    if (status == RDMX_TASK_RECOVERED) {
        fprintf(stderr, "the last holder of account %d died, perhaps in mid-transfer\n", i);
        exit(1);
    }
}

/* Write the balance back if it has changed, and unlock, in one round trip. */
static void unlock(struct bank *bank, int i, size_t changed)
{
    CHECK(rdmx_locks_release(bank->task, bank->locks[i / PER_BRANCH], i % PER_BRANCH,
                             &bank->account[i], changed, RDMX_WAIT));
}

static void transfer(struct bank *bank, int from, int to, int64_t amount)
{
    lock(bank, from < to ? from : to);
    lock(bank, from < to ? to : from);
    bank->balance[from] -= amount;
    bank->balance[to] += amount;
    unlock(bank, from, 1);
    unlock(bank, to, 1);
}

/* Read all balances as they were at one moment, and return their sum. */
static int64_t audit(struct bank *bank)
{
    int64_t sum = 0;

    for (int i = 0; i < ACCOUNTS; i++)
        lock(bank, i);
    for (int i = 0; i < ACCOUNTS; i++) {
        sum += bank->balance[i];
        unlock(bank, i, 0);
    }
    return sum;
}

int main(void)
{
    struct rdmx_cluster *cluster;
    struct rdmx_cluster_info job = {.size = sizeof(job)};
    struct rdmx_worker *worker;
    struct bank bank;
    uint64_t moved[ACCOUNTS] = {0};
    uint64_t wrong = 0;

    CHECK(rdmx_cluster_open(NULL, &cluster));
    CHECK(rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT));
    CHECK(rdmx_cluster_query(cluster, &job));
    CHECK(rdmx_worker_open(cluster, NULL, &worker));
    CHECK(rdmx_task_open(worker, rdmx_worker_scratch(worker), 0, &bank.task));
    for (int branch = 0; branch < BRANCHES; branch++)
        open_branch(&bank, worker, &job, branch);

    unsigned seed = job.id;

    CHECK(rdmx_cluster_barrier(cluster, RDMX_JOB_TIMEOUT));
    for (int round = 0; round < ROUNDS; round++) {
        int from = rand_r(&seed) % ACCOUNTS;
        int to = (from / PER_BRANCH + 1) % BRANCHES * PER_BRANCH + rand_r(&seed) % PER_BRANCH;
        int amount = 1 + rand_r(&seed) % 100;

        transfer(&bank, from, to, amount);
        moved[from] -= (uint64_t)amount;
        moved[to] += (uint64_t)amount;
        if (round % 10 == 0)
            wrong += audit(&bank) != 0;
    }

    /* No update was lost if each balance is what all nodes together have moved. */
    CHECK(rdmx_cluster_sum(cluster, moved, ACCOUNTS, RDMX_JOB_TIMEOUT));
    wrong += audit(&bank) != 0;
    for (int i = 0; i < ACCOUNTS; i++)
        wrong += (uint64_t)bank.balance[i] != moved[i];
    CHECK(rdmx_cluster_sum(cluster, &wrong, 1, RDMX_JOB_TIMEOUT));
    if (job.compute_rank == 0)
        printf("%" PRIu32 " transfers, %" PRIu64 " discrepancies\n", job.compute_nodes * ROUNDS,
               wrong);

    rdmx_task_close(bank.task);
    for (int branch = 0; branch < BRANCHES; branch++)
        rdmx_locks_close(bank.locks[branch]);
    rdmx_worker_close(worker);
    rdmx_cluster_close(cluster);
    return wrong ? 1 : 0;
}
