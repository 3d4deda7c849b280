/*
 * Transfers between accounts in remote memory. Writers take a lock, and a reader takes none:
 *
 *   rdmx launch --compute-nodes 4 -- locks
 */
#include <inttypes.h>
#include <stdio.h>

#include <rdmx/rdmx_sync.h>

#include "check.h"

#define ROUNDS     100
#define ACCOUNTS   16
#define TIMEOUT_US 30000000

struct ledger {
    int64_t balances[ACCOUNTS]; /* their sum is zero */
    uint64_t transfers;
    uint64_t checksum;
};

/* One node makes the lock word and the ledger, and all find them by name. */
static void create(struct rdmx_cluster *cluster, struct rdmx_worker *worker)
{
    struct ledger empty = {0};
    struct rdmx_gaddr word, ledger;

    CHECK(rdmx_worker_alloc(worker, 0, RDMX_ON_CHIP, 8, 0, &word));
    CHECK(rdmx_worker_alloc(worker, 0, RDMX_HOST, sizeof(empty), 0, &ledger));
    CHECK(rdmx_checksum_seal(&empty, sizeof(empty), 0));
    CHECK(rdmx_worker_write(worker, ledger, &empty, sizeof(empty), 0, RDMX_WAIT));
    CHECK(rdmx_cluster_publish(cluster, "lock", word));
    CHECK(rdmx_cluster_publish(cluster, "ledger", ledger));
}

static void transfer(struct rdmx_task *task, struct rdmx_locks *locks,
                     const struct rdmx_gxfer *copy, int from, int to)
{
    struct ledger *ledger = copy->local;
    int status = rdmx_locks_acquire(task, locks, 0, copy, TIMEOUT_US, RDMX_WAIT);

    CHECK(status);
    /* The last holder did not finish. With no log to repair from, we stop if need be. */
    if (status == RDMX_TASK_RECOVERED)
        CHECK(rdmx_checksum_check(ledger, sizeof(*ledger), 0));

    ledger->balances[from]--;
    ledger->balances[to]++;
    ledger->transfers++;
    CHECK(rdmx_checksum_seal(ledger, sizeof(*ledger), 0));
    CHECK(rdmx_locks_release(task, locks, 0, copy, 1, RDMX_WAIT));
}

static int64_t audit(struct rdmx_task *task, const struct rdmx_gxfer *copy)
{
    const struct ledger *ledger = copy->local;
    int64_t sum = 0;

    CHECK(rdmx_checksum_read(task, copy, 0, TIMEOUT_US, RDMX_WAIT));
    for (int i = 0; i < ACCOUNTS; i++)
        sum += ledger->balances[i];
    return sum;
}

int main(void)
{
    struct rdmx_cluster *cluster;
    struct rdmx_cluster_info job = {.size = sizeof(job)};
    struct rdmx_worker *worker;
    struct rdmx_task *task;
    struct rdmx_locks *locks;
    struct rdmx_gaddr word;
    struct ledger ledger;
    struct rdmx_gxfer copy = {.local = &ledger, .len = sizeof(ledger)};
    int wrong = 0;

    CHECK(rdmx_cluster_open(NULL, &cluster));
    CHECK(rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT));
    CHECK(rdmx_cluster_query(cluster, &job));
    CHECK(rdmx_worker_open(cluster, NULL, &worker));
    if (job.compute_rank == 0)
        create(cluster, worker);
    CHECK(rdmx_cluster_lookup(cluster, "lock", RDMX_JOB_TIMEOUT, &word));
    CHECK(rdmx_cluster_lookup(cluster, "ledger", RDMX_JOB_TIMEOUT, &copy.remote));
    CHECK(rdmx_locks_open(cluster, word, 1, NULL, &locks));
    CHECK(rdmx_task_open(worker, rdmx_worker_scratch(worker), 0, &task));

    for (int i = 0; i < ROUNDS; i++) {
        transfer(task, locks, &copy, job.compute_rank % ACCOUNTS, i % ACCOUNTS);
        wrong += audit(task, &copy) != 0;
    }
    CHECK(rdmx_cluster_meet(cluster, RDMX_JOB_TIMEOUT)); /* a barrier that waits for no dead node */
    wrong += audit(task, &copy) != 0;
    if (job.compute_rank == 0)
        printf("%" PRIu64 " transfers, %d wrong sums\n", ledger.transfers, wrong);

    rdmx_task_close(task);
    rdmx_locks_close(locks);
    rdmx_worker_close(worker);
    rdmx_cluster_close(cluster);
    return wrong ? 1 : 0;
}
