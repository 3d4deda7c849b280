/* What a worker keeps for libraries: registered memory to borrow, and their own state. */
#include <stdlib.h>

#include "worker/fiber.h"

#define LEAST_CHUNK_BYTES     ((size_t)64 << 10)
#define CHUNK_BYTES_PER_FIBER ((size_t)6 << 10) /* so that one window serves them all */

struct chunk {
    struct chunk *next;
    struct rdmx_mr *mr;
    struct rdmx_mr *alias; /* on port, once that is not the first */
    struct port *port;
    struct local_window window;
};

struct attachment {
    struct attachment *next;
    void (*close)(void *attachment);
    max_align_t data[];
};

/* Sizes are rounded up to CACHE_LINE << class. */
static unsigned class_of(size_t len)
{
    return 64 - __builtin_clzll(((len - 1) / CACHE_LINE) << 1 | 1) - 1;
}

static int add_chunk(struct rdmx_worker *worker, size_t len, void **start)
{
    struct chunk *chunk = calloc(1, sizeof(*chunk));
    int rc = chunk ? rdmx_mr_alloc(worker->port->ctx, len, 0, &chunk->mr) : fail_memory();

    if (rc < 0) {
        free(chunk);
        return rc;
    }

    struct rdmx_local first = rdmx_mr_local(chunk->mr, 0);

    chunk->window = (struct local_window){(uintptr_t)first.addr, len + 1, first.key};
    chunk->port = worker->port;
    chunk->next = worker->lender.chunks;
    worker->lender.chunks = chunk;
    *start = first.addr;
    return 0;
}

static NOINLINE int cut(struct rdmx_worker *worker, size_t len, void **out)
{
    struct lender *lender = &worker->lender;
    size_t wanted = LEAST_CHUNK_BYTES + lender->cut_bytes / 4 +
                    (worker->fibers ? worker->fibers->count * CHUNK_BYTES_PER_FIBER : 0);

    if (len > lender->uncut_bytes) {
        bool is_large = len >= wanted / 2;
        int rc = add_chunk(worker, is_large ? len : wanted, out);

        if (rc < 0 || is_large)
            return rc;
        lender->uncut = *out;
        lender->uncut_bytes = wanted;
    }
    *out = lender->uncut;
    lender->uncut += len;
    lender->uncut_bytes -= len;
    lender->cut_bytes += len;
    return 0;
}

int rdmx_worker_borrow(struct rdmx_worker *worker, size_t len, void **out)
{
    if (unlikely(!worker || !out))
        return fail_null();
    if (unlikely(len - 1 >= (size_t)CACHE_LINE << (LENT_CLASSES - 1)))
        return fail(EINVAL, "a worker lends from 1 byte to 1 GiB at a time, not %zu bytes", len);

    void **list = &worker->lender.returned[class_of(len)];

    if (unlikely(!*list))
        return cut(worker, (size_t)CACHE_LINE << class_of(len), out);
    *out = *list;
    *list = *(void **)*list;
    return 0;
}

void rdmx_worker_return(struct rdmx_worker *worker, void *buffer, size_t len)
{
    if (!worker || !buffer || class_of(len) >= LENT_CLASSES)
        return;
    *(void **)buffer = worker->lender.returned[class_of(len)];
    worker->lender.returned[class_of(len)] = buffer;
}

int rdmxi_find_lent(struct rdmx_worker *worker, const void *data, size_t len)
{
    struct chunk *chunk = worker->lender.chunks;

    while (chunk && !window_holds(&chunk->window, data, len))
        chunk = chunk->next;
    if (!chunk)
        return 0;
    if (chunk->port != worker->port) {
        struct rdmx_mr *alias = NULL;
        int rc = rdmx_mr_register(worker->port->ctx, (void *)chunk->window.start,
                                  rdmx_mr_len(chunk->mr), 0, &alias);

        if (rc < 0)
            return rc;
        rdmx_mr_close(chunk->alias);
        chunk->alias = alias;
        chunk->port = worker->port;
        chunk->window.key = rdmx_mr_local(alias, 0).key;
    }
    worker->recent = chunk->window;
    return 1;
}

void rdmxi_chunks_close(struct rdmx_worker *worker)
{
    for (struct chunk *chunk; (chunk = worker->lender.chunks); free(chunk)) {
        worker->lender.chunks = chunk->next;
        rdmx_mr_close(chunk->alias);
        rdmx_mr_close(chunk->mr);
    }
}

static COLD void *attach(struct rdmx_worker *worker, void (*close)(void *attachment), size_t len)
{
    if (worker && check_own(worker) < 0)
        return NULL;

    struct attachment *attachment =
        worker && close && len <= INT32_MAX ? calloc(1, sizeof(*attachment) + len) : NULL;

    if (!attachment) {
        rdmxi_set_error("rdmx_worker_attachment: %s",
                        worker && close ? "out of memory" : "a required argument is NULL");
        return NULL;
    }
    attachment->close = close;
    attachment->next = worker->attachments;
    worker->attachments = attachment;
    return attachment->data;
}

void *rdmx_worker_attachment(struct rdmx_worker *worker, void (*close)(void *attachment),
                             size_t len)
{
    for (struct attachment *each = worker ? worker->attachments : NULL; each; each = each->next)
        if (likely(each->close == close))
            return each->data;
    return attach(worker, close, len);
}

void rdmxi_attachments_close(struct rdmx_worker *worker)
{
    for (struct attachment *attachment; (attachment = worker->attachments); free(attachment)) {
        worker->attachments = attachment->next;
        attachment->close(attachment->data);
    }
}
