/*
 * Jobs for tests. Joins and collectives can be resumed, so one thread can take all of a job's nodes
 * through them in turns; only a node that is to be killed or stopped needs a process.
 */
#ifndef RDMX_TESTS_CLUSTER_JOB_H
#define RDMX_TESTS_CLUSTER_JOB_H

#include <string.h>

#include <rdmx/rdmx_cluster.h>

#include "cluster/etcd.h"
#include "cluster/memcached.h"
#include "support/peer.h"

#define NODE_BYTES (UINT64_C(1) << 20)
#define CHIP_BYTES 4096
#define TURN_US    2000 /* a node's turn at a call that needs the others */
#define ANY_RANK   (-1)
#define MAX_NODES  9
#define SKIPPED    77 /* the exit status of a suite that cannot run here */

/* A test's main(): a group with a memcached for all. An argument sets RDMX_TRANSPORT, or is "etcd".
 */
#define run_job_tests(tests, argc, argv) run_with_memcached(tests, COUNT_OF(tests), argc, argv)
int run_with_memcached(const struct CMUnitTest *tests, size_t count, int argc, char **argv);

/* What a job's nodes agree on. It holds no pointers, so it can be sent to a peer. */
struct plan {
    char memcached[64];
    char etcd[80]; /* in place of that, unless it is empty */
    char name[32];
    uint32_t memory_nodes;
    uint32_t compute_nodes;
    uint32_t replicas;
    bool has_no_chip;
    uint64_t memory_bytes;
    uint64_t timeout_us;
    uint64_t failure_timeout_us;
};

/* A job with a new name, whose nodes are patient. */
struct plan new_plan(uint32_t memory_nodes, uint32_t compute_nodes);
const struct memcached *shared_memcached(void);

struct rdmx_cluster_opts node_opts(const struct plan *plan, unsigned roles, int rank);
struct rdmx_cluster *new_cluster(struct rdmx_cluster_opts opts);
struct rdmx_cluster *new_node(const struct plan *plan, unsigned roles, int rank);
struct rdmx_cluster_info cluster_info(struct rdmx_cluster *cluster);

/* Join until @node has been admitted, or has founded the job. */
void arrive(struct rdmx_cluster *node);
void join_all(struct rdmx_cluster *const *nodes, size_t count);

/* A whole job in this process, joined. Memory node 0 coordinates. */
struct job {
    struct plan plan;
    struct rdmx_cluster *memory[MAX_NODES];
    struct rdmx_cluster *compute[MAX_NODES];
};

struct job new_job(uint32_t memory_nodes, uint32_t compute_nodes);

/* Have @peer arrive as a node. Its cluster is the first thing in its state. Returns its pid. */
pid_t peer_arrive(struct peer *peer, const struct plan *plan, unsigned roles, int rank);

/* A peer_fn that finishes joining, after peer_arrive(). */
void peer_join(void *state, void *arg);

struct rdmx_worker *new_worker(struct rdmx_cluster *cluster, struct rdmx_worker_opts opts);
struct rdmx_worker *plain_worker(struct rdmx_cluster *cluster);
struct rdmx_counters worker_counters(const struct rdmx_worker *worker);
struct rdmx_completion next_completion(struct rdmx_worker *worker);
void expect_no_completion(struct rdmx_worker *worker);

/* A page that its workers can use. Only the device finds fault with a read into a read-only one. */
void *added_buffer(struct rdmx_cluster *cluster, unsigned access);
#define read_only_buffer(cluster) added_buffer((cluster), RDMX_READ_ONLY)

/* Take events until one shows that the holder of @rank has @state. */
struct rdmx_member await_event(struct rdmx_cluster *cluster, unsigned role, int rank,
                               unsigned state);

static inline struct rdmx_gaddr host_at(uint32_t node, uint64_t offset)
{
    return rdmx_gaddr_make(node, RDMX_HOST, RDMX_HOST_START + offset);
}

/* What the memory node's own CPU sees at @addr. */
uint64_t word_in(struct rdmx_cluster *node, struct rdmx_gaddr addr);

#endif
