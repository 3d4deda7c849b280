/*
 * What the running test has opened. A failure or a skip leaves a test by longjmp(), so its teardown
 * closes these. For the main thread only.
 */
#ifndef RDMX_SUPPORT_OWN_H
#define RDMX_SUPPORT_OWN_H

#include "support/expect.h"

typedef void destroy_fn(void *thing);

/* Returns @thing, which is passed to @destroy by release() or release_all(). */
void *own(void *thing, destroy_fn *destroy);
void release(void *thing);

/* For the library's handles. */
destroy_fn close_ctx, close_mr, close_cq, close_srq, close_qp, close_ah, close_prepared,
    close_trigger, close_cache, close_msg, close_cluster, close_worker, close_task, close_locks,
    close_kv;

/* A cmocka teardown: releases everything, the newest first. */
int release_all(void **state);

#define TEST(fn) cmocka_unit_test_teardown(fn, release_all)

/* Drop everything without closing it, as the child of a fork() must. */
void disown_all(void);

/* Zeroed and page-aligned. */
void *new_memory(size_t len);

/* Zeroed memory that peers forked from now on share. */
void *new_shared(size_t len);

enum memory {
    MEMORY_LIBRARY,
    MEMORY_CALLER,
    MEMORY_ON_CHIP,
};

/* Under tests/tcp/hosts.sh, move this thread to a host from 0 on, or back. Else do nothing. */
#define HUB (-1)
void enter_host(int host);

/* These succeed or fail the test. They set the options' size themselves. */
struct rdmx_ctx *new_ctx(struct rdmx_ctx_opts opts);
struct rdmx_mr *new_mr(struct rdmx_ctx *ctx, enum memory memory, size_t len, unsigned access);
struct rdmx_mr *new_mr_at(struct rdmx_ctx *ctx, void *data, size_t len, unsigned access);
struct rdmx_cq *new_cq(struct rdmx_ctx *ctx, struct rdmx_cq_opts opts);
struct rdmx_srq *new_srq(struct rdmx_ctx *ctx, struct rdmx_srq_opts opts);
struct rdmx_qp *new_qp(struct rdmx_cq *cq, struct rdmx_qp_opts opts);
struct rdmx_ah *new_ah(struct rdmx_ctx *ctx, const struct rdmx_qp_addr *peer);

struct rdmx_ctx_info ctx_info(const struct rdmx_ctx *ctx);
struct rdmx_qp_info qp_info(struct rdmx_qp *qp);
struct rdmx_counters qp_counters(const struct rdmx_qp *qp);
struct rdmx_qp_addr qp_addr(const struct rdmx_qp *qp);

/* Skips the test if @support is RDMX_ABSENT. */
void need(unsigned support);

#endif
