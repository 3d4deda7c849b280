/*
 * What the files of the shm back end offer each other.
 *
 * A context keeps all that peers may touch in memory files (layout.h). They have no name, so none
 * outlives its processes, and cannot shrink, so no access through a mapping can fault. A process of
 * the same user gets them once, over an abstract socket. From then on an operation runs in the
 * thread that submits it, which checks keys and rights by itself: keys catch mistakes, not malice.
 *
 * A route keeps what it has checked for as long as the peer's pulse is unchanged, so that one load
 * stands for all the checks. The owner changes the pulse whenever it withdraws anything, and the
 * kernel does when the owner dies. An operation that is past that load cannot be called back. So a
 * closed region becomes a hole in its file, where a late access harms nobody.
 *
 * Memory that the caller has registered cannot be mapped by others, so the owner's thread serves
 * it.
 */
#ifndef RDMX_SHM_SHM_H
#define RDMX_SHM_SHM_H

#include <pthread.h>
#include <unistd.h>

#include "backend/shm/objects.h"
#include "backend/soft/soft.h"
#include "core/backend.h"
#include "util/error.h"
#include "util/fd.h"
#include "util/wait.h"

/* ---- space.c ---- */

/* A region of a memory file, mapped until the last that may touch it lets go. */
struct mapping {
    struct space *space;
    char *addr;
    size_t len;
    struct region_record region;
    atomic_uint refs;
    LIST_ENTRY(mapping) link;
};

/* A context's shared memory, ours or another's, as all the contexts of this process see it. */
struct space {
    uint8_t gid[16];
    struct directory *dir;
    int files[STORE_FILES];
    bool ours;      /* its owner is in this process */
    bool inherited; /* we are a child of the process that had it, and are cut off from it */
    int socket;     /* ours: the listener; else the connection for calls, or -1 */
    pthread_mutex_t calling;  /* one call at a time on that connection */
    pthread_rwlock_t serving; /* ours: held to touch private memory, and to end the right to */
    const struct local_region *locals; /* ours: valid while one of its QPs serves */

    pthread_mutex_t lock; /* over the mappings, and the owner's tables */
    LIST_HEAD(, mapping) mappings;

    unsigned refs; /* with link, under the lock of the process's list */
    LIST_ENTRY(space) link;
};

/* Make the space of a new context, listening but not yet alive. */
int rdmxi_shm_space_create(struct space **out);
int rdmxi_shm_space_attach(const uint8_t gid[16], struct space **out);
void rdmxi_shm_space_hold(struct space *space);
void rdmxi_shm_space_release(struct space *space);
bool rdmxi_shm_space_is_alive(const struct space *space);

/* What @region takes of its file: whole pages, and huge ones if it could fill one. */
static inline uint64_t region_span(const struct region_record *region)
{
    return align_up(region->len, region->len >= HUGE_PAGE ? HUGE_PAGE : (uint64_t)getpagesize());
}

/* Take a reference to the mapping of @region, or fail with NULL. */
struct mapping *rdmxi_shm_map(struct space *space, const struct region_record *region);
void rdmxi_shm_unmap(struct mapping *mapping);

/* Let go of the regions that have closed. */
void rdmxi_shm_sweep(struct space *space);

/* Clear the first word of one of our records, and have every peer notice. */
void rdmxi_shm_withdraw(struct space *space, uint64_t *word);

/* ---- context.c ---- */

/* Large, but pages that are never touched cost nothing. */
struct shm_ctx {
    struct rdmx_ctx base;
    struct space *space;
    struct service *service;
    int bell_fd; /* its events; also what it rings other bells with */
    _Atomic uint64_t ah_serial;
    _Atomic uint64_t on_chip_used;

    /* Under the lock of its space, though locals is read without it. */
    uint64_t file_bytes[STORE_FILES];
    LIST_HEAD(, shm_srq) srqs;
    uint32_t heap_next;
    uint8_t heap_used[HEAP_PAGES];
    struct id_pool keys;
    struct id_pool numbers;
    struct shm_qp *qps[TABLE_SIZE];
    alignas(CACHE_LINE) struct local_region locals[TABLE_SIZE];
};

#define shm_ctx(ctx) container_of(ctx, struct shm_ctx, base)

/* ---- storage.c: the owner's side of the memory files ---- */

int rdmxi_shm_files_create(int files[STORE_FILES]);

/* Set the store and offset of @region, and map it with memory behind every page. */
int rdmxi_shm_region_alloc(struct shm_ctx *ctx, struct region_record *region, struct mapping **out);
void rdmxi_shm_region_free(struct shm_ctx *ctx, struct mapping *mapping);

/* Give the pages of a part of a memory file back to the host. */
void rdmxi_shm_punch(int fd, uint64_t offset, uint64_t len);

/* Zeroed pages of the heap. */
int rdmxi_shm_heap_alloc(struct shm_ctx *ctx, uint32_t pages, uint32_t *first);
void rdmxi_shm_heap_free(struct shm_ctx *ctx, uint32_t first, uint32_t pages);

/* A new key or QP number, whose record exists and is free. */
int rdmxi_shm_key_alloc(struct shm_ctx *ctx, uint32_t *key);
int rdmxi_shm_number_alloc(struct shm_ctx *ctx, uint32_t *number);
void rdmxi_shm_id_free(struct shm_ctx *ctx, struct id_pool *pool, uint32_t id);

/* ---- service.c ---- */

int rdmxi_shm_service_start(struct space *space, struct service **out);
void rdmxi_shm_service_stop(struct service *service);

/* ---- bell.c: descriptors that another process can make readable ---- */

/* Returns the descriptor. */
int rdmxi_shm_bell_open(uint64_t *bell);
void rdmxi_shm_bell_ring(struct rdmx_ctx *ctx, uint64_t bell);
void rdmxi_shm_bell_clear(int fd);

/* Whether it is certain that @bell has closed, or its process has died. */
bool rdmxi_shm_bell_is_gone(uint64_t bell);

/* ---- region.c ---- */

struct shm_mr {
    struct rdmx_mr base;
    struct mapping *mapping; /* NULL for the caller's memory */
};

int rdmxi_shm_mr_open(struct rdmx_mr *mr);
void rdmxi_shm_mr_close(struct rdmx_mr *mr);
int rdmxi_shm_mr_load(const struct rdmx_mr *mr, void *dst, size_t offset, size_t len);
int rdmxi_shm_mr_store(struct rdmx_mr *mr, size_t offset, const void *src, size_t len);

static inline bool region_admits(const struct region_record *region, enum right right,
                                 uint64_t addr, uint64_t len)
{
    return range_admits(region->access, region->start, region->len, right, addr, len);
}

/* ---- route.c. Those that return an int return a completion's status. ---- */

/* A new route leads nowhere. Aiming it takes over a reference to @space. */
void rdmxi_shm_route_init(struct route *route);
void rdmxi_shm_route_aim(struct route *route, struct space *space);
void rdmxi_shm_routes_drop(struct shm_qp *qp);

/* The route to @peer, if the QP at its end serves us. */
int rdmxi_shm_route_get(struct shm_qp *qp, uint32_t peer, struct route **out);

/* Check a range of the peer's. Its @target here is NULL if it is in private memory. */
int rdmxi_shm_resolve(struct route *route, enum right right, struct rdmx_remote remote,
                      uint32_t len, void **target);

/* Move bytes between @local and a range that was resolved to @target. */
int rdmxi_shm_move(struct shm_qp *qp, struct route *route, enum right right,
                   struct rdmx_remote remote, void *target, void *local, uint32_t len);
int rdmxi_shm_served_atomic(struct shm_qp *qp, struct route *route, const struct request *req);

/* ---- post.c and send.c ---- */

/* Beside the statuses of a completion: the peer has posted no receive, so far. */
#define NOT_READY 1

/* A place in the local side of a request, gathered or not. */
struct cursor {
    char *at;
    uint32_t left; /* of this piece */
    const struct rdmx_sge *next;
};

static inline void cursor_init(struct cursor *cursor, const struct request *req)
{
    if (req->flags & REQ_GATHER)
        *cursor = (struct cursor){.next = req->sges};
    else
        *cursor = (struct cursor){.at = req->local.addr, .left = req->len};
}

/* How many bytes lie together from here. The request must have some left. */
static inline uint32_t cursor_span(struct cursor *cursor)
{
    if (cursor->left == 0 && cursor->next) {
        cursor->at = cursor->next->local.addr;
        cursor->left = (uint32_t)cursor->next->len;
        cursor->next++;
    }
    return cursor->left;
}

static inline char *cursor_take(struct cursor *cursor, uint32_t len)
{
    cursor->left = cursor_span(cursor) - len;
    cursor->at += len;
    return cursor->at - len;
}

void rdmxi_shm_post(struct rdmx_qp *base, uint64_t first);

/* Try a stalled QP again. Returns whether it reported anything. */
bool rdmxi_shm_resume(struct shm_qp *qp);
void rdmxi_shm_unstall(struct shm_qp *qp);

/* The data of a READ or a WRITE, whose remote range was resolved to @target. */
int rdmxi_shm_move_all(struct shm_qp *qp, struct route *route, const struct request *req,
                       char *target);

/* The parts of a send, and of a write with immediate, that come after the checks. */
int rdmxi_shm_send(struct shm_qp *qp, struct route *route, const struct request *req);
int rdmxi_shm_write_imm(struct shm_qp *qp, struct route *route, const struct request *req,
                        void *target);

/* Ring the bell of the CQ of the peer's receives, if it is armed. */
void rdmxi_shm_wake(struct shm_qp *qp, const struct route *route);

/* ---- inbox.c ---- */

int rdmxi_shm_inbox_open(struct shm_ctx *ctx, struct inbox *inbox, const struct recv_queue *rq,
                         bool shared);
void rdmxi_shm_inbox_close(struct shm_ctx *ctx, struct inbox *inbox);
void rdmxi_shm_inbox_post(struct inbox *inbox, uint32_t slot, const struct rdmx_sge *sges,
                          size_t count);

/* Report up to @max arrivals. Returns how many it took. */
int rdmxi_shm_inbox_reap(struct inbox *inbox, int max);

/* Have the next reap find messages that lie behind one whose sender is slow, or gone. */
void rdmxi_shm_inbox_look_ahead(struct inbox *inbox);

/* After @record has stopped serving: let the messages that have begun arrive, or have them fail. */
void rdmxi_shm_inbox_settle(struct inbox *inbox, struct qp_record *record, struct waiter *waiter);

/* Forget the receives to which nothing has come. */
void rdmxi_shm_inbox_seal(struct inbox *inbox);

/* ---- cq.c ---- */

int rdmxi_shm_cq_open(struct rdmx_cq *base);
void rdmxi_shm_cq_close(struct rdmx_cq *base);
int rdmxi_shm_cq_reap(struct rdmx_cq *base, int max);
int rdmxi_shm_cq_arm(struct rdmx_cq *base);

/* Have the CQ of @qp's receives poll @inbox, and no longer. */
int rdmxi_shm_watch(struct shm_qp *qp, struct inbox *inbox);
void rdmxi_shm_unwatch(struct shm_qp *qp);

static inline struct shm_cq *recv_cq_of(const struct shm_qp *qp)
{
    return shm_cq(qp->base.opts.recv_cq);
}

/* There is, or soon will be, something to poll. */
static inline void cq_notify(struct shm_cq *cq)
{
    if (unlikely(cq->armed)) {
        cq->armed = false;
        rdmxi_shm_bell_ring(cq->base.ctx, cq->bell);
    }
}

/* ---- qp.c ---- */

int rdmxi_shm_ah_open(struct rdmx_ah *base);
void rdmxi_shm_ah_close(struct rdmx_ah *base);

int rdmxi_shm_srq_open(struct rdmx_srq *base);
void rdmxi_shm_srq_close(struct rdmx_srq *base);
int rdmxi_shm_srq_arm(struct rdmx_srq *base, uint32_t limit);
int rdmxi_shm_srq_recv(struct rdmx_srq *base, uint32_t slot, const struct rdmx_sge *sges,
                       size_t count);

int rdmxi_shm_qp_open(struct rdmx_qp *base);
void rdmxi_shm_qp_close(struct rdmx_qp *base);
int rdmxi_shm_qp_modify(struct rdmx_qp *base, enum rdmx_qp_state to);
int rdmxi_shm_qp_state(struct rdmx_qp *base);
int rdmxi_shm_qp_recv(struct rdmx_qp *base, uint32_t slot, const struct rdmx_sge *sges,
                      size_t count);

static inline bool qp_is_faulted(const struct shm_qp *qp)
{
    return qp_stands(qp->record, qp->base.self.number, QP_FAULTED);
}

#endif
