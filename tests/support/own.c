#include "support/own.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rdmx/rdmx_cache.h>
#include <rdmx/rdmx_kv.h>
#include <rdmx/rdmx_msg.h>
#include <rdmx/rdmx_sync.h>

static struct owned {
    void *thing;
    void (*destroy)(void *);
} owned[1024];
static size_t owned_count;

void *own(void *thing, destroy_fn *destroy)
{
    if (!thing || owned_count == COUNT_OF(owned))
        fail_at(HERE, "cannot own %p beside %zu other things", thing, owned_count);
    owned[owned_count++] = (struct owned){thing, destroy};
    return thing;
}

void release(void *thing)
{
    for (size_t i = owned_count; i-- > 0;) {
        struct owned entry = owned[i];

        if (entry.thing != thing)
            continue;
        memmove(&owned[i], &owned[i + 1], (--owned_count - i) * sizeof(entry));
        /* A pointer left here would hide a leak from the leak checker. */
        owned[owned_count].thing = NULL;
        entry.destroy(thing);
        return;
    }
    fail_at(HERE, "the test does not own %p", thing);
}

int release_all(void **state UNUSED)
{
    while (owned_count > 0)
        release(owned[owned_count - 1].thing);
    return 0;
}

void disown_all(void)
{
    owned_count = 0;
}

void *new_memory(size_t len)
{
    size_t page = sysconf(_SC_PAGESIZE);

    return memset(own(aligned_alloc(page, (len + page - 1) / page * page), free), 0, len);
}

/* A mapping starts with its length. */
#define HEAD_BYTES 64

static void unmap(void *base)
{
    munmap(base, *(size_t *)base);
}

void *new_shared(size_t len)
{
    size_t *base =
        mmap(NULL, HEAD_BYTES + len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    assert_true(base != MAP_FAILED);
    *base = HEAD_BYTES + len;
    return (char *)own(base, unmap) + HEAD_BYTES;
}

#define DEFINE_CLOSE(kind)                                                                         \
    void close_##kind(void *handle)                                                                \
    {                                                                                              \
        rdmx_##kind##_close(handle);                                                               \
    }

DEFINE_CLOSE(ctx)
DEFINE_CLOSE(mr)
DEFINE_CLOSE(cq)
DEFINE_CLOSE(srq)
DEFINE_CLOSE(qp)
DEFINE_CLOSE(ah)
DEFINE_CLOSE(prepared)
DEFINE_CLOSE(trigger)
DEFINE_CLOSE(cache)
DEFINE_CLOSE(msg)
DEFINE_CLOSE(cluster)
DEFINE_CLOSE(worker)
DEFINE_CLOSE(task)
DEFINE_CLOSE(locks)
DEFINE_CLOSE(kv)

void enter_host(int host)
{
    char path[32] = "/run/netns/hub";

    if (!getenv("RDMX_TEST_HUB"))
        return;
    if (host != HUB)
        snprintf(path, sizeof(path), "/run/netns/host%d", host);

    int fd = open(path, O_RDONLY | O_CLOEXEC);

    assert_return_code(setns(fd, CLONE_NEWNET), errno);
    close(fd);
}

/* Where there are hosts it listens on one, and requests come from the hub. */
struct rdmx_ctx *new_ctx(struct rdmx_ctx_opts opts)
{
    struct rdmx_ctx *ctx;

    opts.size = sizeof(opts);
    enter_host(0);

    int rc = rdmx_ctx_open(&opts, &ctx);

    enter_host(HUB);
    assert_ok(rc);
    return own(ctx, close_ctx);
}

struct rdmx_mr *new_mr_at(struct rdmx_ctx *ctx, void *data, size_t len, unsigned access)
{
    struct rdmx_mr *mr;

    assert_ok(rdmx_mr_register(ctx, data, len, access, &mr));
    return own(mr, close_mr);
}

struct rdmx_mr *new_mr(struct rdmx_ctx *ctx, enum memory memory, size_t len, unsigned access)
{
    struct rdmx_mr *mr;

    if (memory == MEMORY_CALLER)
        return new_mr_at(ctx, new_memory(len), len, access);
    if (memory == MEMORY_ON_CHIP)
        assert_ok(rdmx_mr_alloc_on_chip(ctx, len, access, &mr));
    else
        assert_ok(rdmx_mr_alloc(ctx, len, access, &mr));
    return own(mr, close_mr);
}

struct rdmx_cq *new_cq(struct rdmx_ctx *ctx, struct rdmx_cq_opts opts)
{
    struct rdmx_cq *cq;

    opts.size = sizeof(opts);
    assert_ok(rdmx_cq_open(ctx, &opts, &cq));
    return own(cq, close_cq);
}

struct rdmx_srq *new_srq(struct rdmx_ctx *ctx, struct rdmx_srq_opts opts)
{
    struct rdmx_srq *srq;

    opts.size = sizeof(opts);
    assert_ok(rdmx_srq_open(ctx, &opts, &srq));
    return own(srq, close_srq);
}

struct rdmx_qp *new_qp(struct rdmx_cq *cq, struct rdmx_qp_opts opts)
{
    struct rdmx_qp *qp;

    opts.size = sizeof(opts);
    assert_ok(rdmx_qp_open(cq, &opts, &qp));
    return own(qp, close_qp);
}

struct rdmx_ah *new_ah(struct rdmx_ctx *ctx, const struct rdmx_qp_addr *peer)
{
    struct rdmx_ah *ah;

    assert_ok(rdmx_ah_open(ctx, peer, &ah));
    return own(ah, close_ah);
}

struct rdmx_ctx_info ctx_info(const struct rdmx_ctx *ctx)
{
    struct rdmx_ctx_info info = {.size = sizeof(info)};

    assert_ok(rdmx_ctx_query(ctx, &info));
    return info;
}

struct rdmx_qp_info qp_info(struct rdmx_qp *qp)
{
    struct rdmx_qp_info info = {.size = sizeof(info)};

    assert_ok(rdmx_qp_query(qp, &info));
    return info;
}

struct rdmx_counters qp_counters(const struct rdmx_qp *qp)
{
    struct rdmx_counters counters = {.size = sizeof(counters)};

    assert_ok(rdmx_qp_counters(qp, &counters));
    return counters;
}

struct rdmx_qp_addr qp_addr(const struct rdmx_qp *qp)
{
    struct rdmx_qp_addr addr;

    assert_ok(rdmx_qp_pack(qp, &addr));
    return addr;
}

void need(unsigned support)
{
    if (support == RDMX_ABSENT)
        skip();
}
