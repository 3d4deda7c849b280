/*
 * A CAS and a read that another thread fires and waits for, with no call into the library. A GPU
 * stream would do the same with two memory writes and a wait. It needs the mlx5 back end:
 *
 *   rdmx sim -- ./triggered
 */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>

#include <rdmx/rdma.h>

#include "check.h"
#include "loopback.h"

#if defined(__aarch64__)
#define device_barrier() __asm__ volatile("dsb st" ::: "memory")
#elif defined(__x86_64__)
#define device_barrier() __asm__ volatile("sfence" ::: "memory")
#else
#define device_barrier() __sync_synchronize()
#endif

/* The word changes on a failure too, be it that the peer does not answer. */
static void *fire_and_wait(void *arg)
{
    const struct rdmx_trigger_info *info = arg;

    for (uint32_t i = 0; i < info->store_count; i++) {
        const struct rdmx_trigger_store *store = &info->stores[i];

        if (store->bytes == 4)
            *(volatile uint32_t *)store->addr = (uint32_t)store->value;
        else
            *(volatile uint64_t *)store->addr = store->value;
        device_barrier();
    }
    while ((__atomic_load_n(info->word, __ATOMIC_ACQUIRE) & info->mask) != info->value)
        sched_yield();
    return NULL;
}

int main(void)
{
    struct rdmx_cq_opts for_triggers = {.size = sizeof(for_triggers), .flags = RDMX_CQ_TRIGGERS};
    struct rdmx_ctx *ctx;
    struct rdmx_cq *cq, *server_cq;
    struct rdmx_qp *qp, *server;
    struct rdmx_mr *mr;

    CHECK(rdmx_ctx_open(NULL, &ctx));
    CHECK(rdmx_mr_alloc(ctx, 4096, RDMX_REMOTE_ALL, &mr));
    CHECK(rdmx_cq_open(ctx, &for_triggers, &cq));
    CHECK(rdmx_cq_open(ctx, NULL, &server_cq));
    CHECK(rdmx_qp_open(cq, NULL, &qp));
    CHECK(rdmx_qp_open(server_cq, NULL, &server));
    connect_pair(qp, server);

    struct rdmx_local old = rdmx_mr_local(mr, 128), copy = rdmx_mr_local(mr, 192);
    const struct rdmx_step steps[] = {
        {.op = RDMX_OP_CAS, .local = old, .remote = rdmx_mr_remote(mr, 0)},
        {.op = RDMX_OP_READ, .local = copy, .remote = rdmx_mr_remote(mr, 64), .len = 6},
    };
    const struct rdmx_patch take[] = {{.expect = 0, .value = 1}, {0}};
    struct rdmx_trigger_info info = {.size = sizeof(info)};
    struct rdmx_prepared *prepared;
    struct rdmx_trigger *trigger;
    struct rdmx_completion done;
    pthread_t thread;

    CHECK(rdmx_qp_prepare(qp, steps, 2, &prepared));
    CHECK(rdmx_qp_post(qp, prepared, take, 42, RDMX_SIGNAL | RDMX_DEFER));
    CHECK(rdmx_qp_hand_over(qp, &info, &trigger));

    /* Nothing has been sent, so the read will find this. */
    CHECK(rdmx_mr_store(mr, 64, "later", 6));
    if (pthread_create(&thread, NULL, fire_and_wait, &info) || pthread_join(thread, NULL))
        return 1;
    rdmx_trigger_close(trigger);

    CHECK(rdmx_cq_wait(cq, 1, 5000000, &done));
    CHECK(rdmx_completion_check(&done));
    printf("%u stores: lock %s, read \"%s\"\n", info.store_count,
           *(uint64_t *)old.addr ? "busy" : "taken", (const char *)copy.addr);

    rdmx_prepared_close(prepared);
    rdmx_qp_close(qp);
    rdmx_qp_close(server);
    rdmx_cq_close(cq);
    rdmx_cq_close(server_cq);
    rdmx_mr_close(mr);
    rdmx_ctx_close(ctx);
    return 0;
}
