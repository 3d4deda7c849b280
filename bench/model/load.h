/* A load in raw verbs: one client process with a QP and a CQ for each thread, and one server. */
#ifndef BENCH_MODEL_LOAD_H
#define BENCH_MODEL_LOAD_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#define MAX_THREADS 256
#define MAX_DEPTH   512
#define HOST_BYTES  (8 << 20)
#define CHIP_BYTES  (128 << 10)

struct end {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_qp *qps[MAX_THREADS];
    uint64_t remote_address;
    uint32_t rkey;
};

/* Exits with a message unless @value is set. */
#define NEED(value) need(!!(value), #value)
void need(bool holds, const char *what);

/*
 * Starts the server, which ends with this process, and connects @client to it. Each QP has a
 * doorbell register of its own, unless they are @shared as libmlx5 sees fit.
 */
void connect_ends(struct end *client, unsigned threads, bool on_chip, bool shared);

#endif
