/* SmallBank on fibers, with two-phase locking. A hash table spreads the accounts over the nodes.
 * Run it as:  rdmx launch --memory-nodes 2 --compute-nodes 3 -- ./smallbank */
#include <cerrno>
#include <random>
#include <set>

#include <rdmx/rdmx_fiber.h>
#include <rdmx/rdmx_kv.h>
#include <rdmx/rdmx_sync.h>

#include "check.h"

constexpr uint32_t customers = 64, fibers = 8, rounds = 4;
[[maybe_unused]] constexpr uint32_t BALANCE = 0, DEPOSIT_CHECKING = 1, TRANSACT_SAVINGS = 2,
                                    WRITE_CHECK = 3, AMALGAMATE = 4, SEND_PAYMENT = 5, KINDS = 6;

struct Account {
    int64_t savings, checking;
};

static rdmx_worker *worker;
static rdmx_kv *accounts;
static rdmx_locks *locks;
static uint64_t sums[2]; /* of transactions, and of the money that they brought in */

static Account load(uint32_t id)
{
    Account account = {0, 0}; /* a new customer has nothing */
    int rc = rdmx_kv_get(accounts, worker, &id, sizeof(id), &account, sizeof(account));
    CHECK(rc == -ENOENT ? 0 : rc);
    return account;
}

static void store(uint32_t id, Account account)
{
    CHECK(rdmx_kv_put(accounts, worker, &id, sizeof(id), &account, sizeof(account), 0));
}

static void transact(uint32_t kind, uint32_t from, uint32_t to, int64_t amount)
{
    auto [savings, checking] = load(from);
    if (kind == BALANCE || (kind == SEND_PAYMENT && amount > checking))
        return;
    if (kind < AMALGAMATE) { /* a check that overdraws costs one more */
        amount = kind == WRITE_CHECK ? -amount - (amount > savings + checking) : amount;
        (kind == TRANSACT_SAVINGS ? savings : checking) += amount;
        sums[1] += amount;
        return store(from, {savings, checking});
    }
    auto [their_savings, their_checking] = load(to);
    store(from, kind == AMALGAMATE ? Account{0, 0} : Account{savings, checking - amount});
    store(to, {their_savings, their_checking + (kind == AMALGAMATE ? savings + checking : amount)});
}

static int teller(rdmx_fiber *fiber, void *arg)
{
    auto *scratch = static_cast<char(*)[RDMX_TASK_SCRATCH_BYTES]>(arg);
    std::minstd_rand random(std::random_device{}());
    rdmx_task *task;
    CHECK(rdmx_task_open(worker, scratch[rdmx_fiber_index(fiber)], 0, &task));
    for (uint32_t round = 0; round < rounds; round++, sums[0]++) {
        uint32_t kind = random() % KINDS, from = random() % customers;
        uint32_t to = kind < AMALGAMATE ? from : (from + 1 + random() % 9) % customers;
        for (uint32_t id : std::set{from, to}) /* in order, so nobody deadlocks */
            CHECK(rdmx_locks_acquire(task, locks, id, nullptr, RDMX_JOB_TIMEOUT, RDMX_WAIT));
        transact(kind, from, to, int64_t(1 + random() % 100));
        for (uint32_t id : std::set{from, to})
            CHECK(rdmx_locks_release(task, locks, id, nullptr, 0, RDMX_WAIT));
    }
    rdmx_task_close(task);
    return 0;
}

int main()
{
    rdmx_cluster *cluster;
    rdmx_gaddr words;
    CHECK(rdmx_cluster_open(nullptr, &cluster));
    CHECK(rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT));
    CHECK(rdmx_worker_open(cluster, nullptr, &worker));
    CHECK(rdmx_worker_alloc(worker, 0, RDMX_ON_CHIP, customers * sizeof(uint16_t), 0, &words));
    bool is_first = rdmx_cluster_publish(cluster, "locks", words) == 0; /* all use its words */
    CHECK(rdmx_cluster_lookup(cluster, "locks", RDMX_JOB_TIMEOUT, &words));
    CHECK(rdmx_locks_open(cluster, words, customers, nullptr, &locks));
    CHECK(rdmx_kv_open(worker, "accounts", nullptr, &accounts));
    CHECK(rdmx_fibers_run(worker, fibers, teller, rdmx_worker_scratch(worker)));
    CHECK(rdmx_cluster_sum(cluster, sums, 2, RDMX_JOB_TIMEOUT));
    for (uint32_t id = 0; is_first && id < customers; id++)
        sums[1] -= load(id).savings + load(id).checking;
    if (is_first)
        printf("%ju transactions, %jd unaccounted for\n", uintmax_t(sums[0]), intmax_t(sums[1]));
    rdmx_kv_close(accounts);
    rdmx_locks_close(locks);
    rdmx_worker_close(worker);
    rdmx_cluster_close(cluster);
}
