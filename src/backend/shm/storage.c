/*
 * The owner's side of its memory files. They only grow, and what is freed becomes a hole, so a peer
 * that is late by an instant touches memory that is nobody's. Pages are committed before they are
 * used, since a fault that finds none is a SIGBUS.
 */
#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "backend/shm/shm.h"
#include "util/memory_limit.h"

#define MAX_REGION_BYTES (UINT64_C(1) << 46)

/* No sign of life, and a child needs it for a moment: see disown(). */
static int file_create(unsigned flags)
{
    rdmxi_fd_guard();

    int fd = memfd_create("rdmx", flags | MFD_CLOEXEC | MFD_ALLOW_SEALING);

    rdmxi_fd_unguard();
    if (fd >= 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0)
        return fd;

    int rc = fail(errno, "cannot create shared memory with memfd_create(): %s%s", strerror(errno),
                  cure_for(errno));

    if (fd >= 0)
        close(fd);
    return rc;
}

static int file_grow(int fd, uint64_t bytes)
{
    struct rlimit limit;

    /* The kernel's own refusal comes as a SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
        return fail(ENOMEM,
                    "cannot grow shared memory to %s: the file size limit is %s; raise it with "
                    "ulimit -f, or a container's --ulimit fsize",
                    SIZE_TEXT(bytes), SIZE_TEXT(limit.rlim_cur));
    if (ftruncate(fd, (off_t)bytes) < 0)
        return fail(ENOMEM, "cannot grow shared memory to %s: %s", SIZE_TEXT(bytes),
                    strerror(errno));
    return 0;
}

/* In steps, as a signal undoes the whole of a call. */
static int commit(int fd, uint64_t offset, uint64_t len)
{
    for (uint64_t done = 0; done < len;) {
        uint64_t step = min_u64(len - done, HUGE_PAGE);

        if (fallocate(fd, 0, (off_t)(offset + done), (off_t)step) == 0)
            done += step;
        else if (errno != EINTR)
            return fail(ENOMEM,
                        "cannot allocate %s of shared memory: %s; free some, or raise the cgroup's "
                        "limit with the container's --memory flag",
                        SIZE_TEXT(len), strerror(errno));
    }
    return 0;
}

void rdmxi_shm_punch(int fd, uint64_t offset, uint64_t len)
{
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)len);
}

int rdmxi_shm_files_create(int files[STORE_FILES])
{
    int fd = file_create(0);

    if (fd < 0)
        return fd;
    files[STORE_PLAIN] = fd;
    if (rdmxi_has_huge_pages())
        files[STORE_HUGE] = file_create(MFD_HUGETLB | MFD_HUGE_2MB);

    int rc = file_grow(fd, sizeof(struct directory));

    return rc < 0 ? rc : commit(fd, 0, offsetof(struct directory, regions));
}

static int extend(struct shm_ctx *ctx, struct region_record *region)
{
    uint64_t span = region_span(region);
    uint64_t *end = &ctx->file_bytes[region->store];

    pthread_mutex_lock(&ctx->space->lock);
    region->offset = align_up(*end, span >= HUGE_PAGE ? HUGE_PAGE : (uint64_t)getpagesize());

    int rc = file_grow(ctx->space->files[region->store], region->offset + span);

    if (rc == 0)
        *end = region->offset + span;
    pthread_mutex_unlock(&ctx->space->lock);
    return rc;
}

/* Most hosts give shared memory no transparent huge pages on a fault, but do when asked to. */
static void collapse(const struct mapping *mapping)
{
    for (uint64_t at = 0; at + HUGE_PAGE <= mapping->len; at += HUGE_PAGE) {
        /* The kernel wants a first page to start from. */
        if (madvise(mapping->addr + at, (size_t)getpagesize(), MADV_POPULATE_WRITE) < 0 ||
            madvise(mapping->addr + at, HUGE_PAGE, MADV_COLLAPSE) < 0)
            return;
    }
}

static int alloc_in(struct shm_ctx *ctx, enum store store, struct region_record *region,
                    struct mapping **out)
{
    region->store = store;

    int rc = extend(ctx, region);

    if (rc < 0)
        return rc;

    struct mapping *mapping = rdmxi_shm_map(ctx->space, region);

    if (!mapping)
        return -ENOMEM;
    if (store == STORE_PLAIN)
        collapse(mapping);
    rc = commit(ctx->space->files[store], region->offset, mapping->len);
    if (rc < 0) {
        rdmxi_shm_region_free(ctx, mapping);
        return rc;
    }
    madvise(mapping->addr, mapping->len, MADV_POPULATE_WRITE);
    *out = mapping;
    return 0;
}

int rdmxi_shm_region_alloc(struct shm_ctx *ctx, struct region_record *region, struct mapping **out)
{
    if (region->len > MAX_REGION_BYTES)
        return fail(ENOMEM, "cannot allocate %s: a shm region holds at most %s",
                    SIZE_TEXT(region->len), SIZE_TEXT(MAX_REGION_BYTES));
    if (region->len >= HUGE_PAGE && ctx->space->files[STORE_HUGE] >= 0 &&
        alloc_in(ctx, STORE_HUGE, region, out) == 0)
        return 0;

    int rc = rdmxi_soft_check_budget(region->len);

    return rc < 0 ? rc : alloc_in(ctx, STORE_PLAIN, region, out);
}

void rdmxi_shm_region_free(struct shm_ctx *ctx, struct mapping *mapping)
{
    /* Huge pages go with their last mapping: see map_huge(). */
    if (mapping->region.store == STORE_PLAIN)
        rdmxi_shm_punch(ctx->space->files[mapping->region.store], mapping->region.offset,
                        mapping->len);
    rdmxi_shm_unmap(mapping);
    rdmxi_shm_sweep(ctx->space);
}

static uint64_t heap_offset(uint32_t page)
{
    return offsetof(struct directory, heap) + (uint64_t)page * HEAP_PAGE;
}

/* Onwards from the last, so that a sender to a closed queue is long gone when its pages return. */
static bool heap_take(struct shm_ctx *ctx, uint32_t pages, uint32_t *first)
{
    uint32_t run = 0;

    for (uint32_t i = 0; i < HEAP_PAGES + pages; i++) {
        uint32_t page = (ctx->heap_next + i) % HEAP_PAGES;

        run = ctx->heap_used[page] ? 0 : page == 0 ? 1 : run + 1;
        if (run == pages) {
            ctx->heap_next = page + 1;
            *first = page + 1 - pages;
            memset(&ctx->heap_used[*first], 1, pages);
            return true;
        }
    }
    return false;
}

int rdmxi_shm_heap_alloc(struct shm_ctx *ctx, uint32_t pages, uint32_t *first)
{
    int fd = ctx->space->files[STORE_PLAIN];

    if (ctx->space->inherited)
        return fail_inherited("context");
    pthread_mutex_lock(&ctx->space->lock);

    bool found = heap_take(ctx, pages, first);

    pthread_mutex_unlock(&ctx->space->lock);
    if (!found)
        return fail(ENOMEM,
                    "the receive queues of a shm context hold at most %s; make them shallower, or "
                    "share an SRQ",
                    SIZE_TEXT((uint64_t)HEAP_PAGES * HEAP_PAGE));

    /* A late sender may have written here since the pages were freed. */
    rdmxi_shm_punch(fd, heap_offset(*first), (uint64_t)pages * HEAP_PAGE);

    int rc = commit(fd, heap_offset(*first), (uint64_t)pages * HEAP_PAGE);

    if (rc < 0)
        rdmxi_shm_heap_free(ctx, *first, pages);
    return rc;
}

void rdmxi_shm_heap_free(struct shm_ctx *ctx, uint32_t first, uint32_t pages)
{
    rdmxi_shm_punch(ctx->space->files[STORE_PLAIN], heap_offset(first),
                    (uint64_t)pages * HEAP_PAGE);
    pthread_mutex_lock(&ctx->space->lock);
    memset(&ctx->heap_used[first], 0, pages);
    pthread_mutex_unlock(&ctx->space->lock);
}

struct table {
    enum id_kind kind;
    size_t offset;
    size_t record_bytes;
};

static int id_alloc(struct shm_ctx *ctx, const struct table *table, struct id_pool *pool,
                    atomic_uint *count, uint32_t *id)
{
    if (ctx->space->inherited)
        return fail_inherited("context");
    pthread_mutex_lock(&ctx->space->lock);

    int rc = 0;

    if (pool->free_count == 0 && pool->used < TABLE_SIZE)
        rc = commit(ctx->space->files[STORE_PLAIN],
                    table->offset + pool->used * table->record_bytes, table->record_bytes);
    if (rc == 0)
        rc = rdmxi_soft_id_take(&ctx->base, pool, table->kind, id);
    atomic_store(count, pool->used);
    pthread_mutex_unlock(&ctx->space->lock);
    return rc;
}

int rdmxi_shm_key_alloc(struct shm_ctx *ctx, uint32_t *key)
{
    static const struct table regions = {ID_KEY, offsetof(struct directory, regions),
                                         sizeof(struct region_record)};

    return id_alloc(ctx, &regions, &ctx->keys, &ctx->space->dir->region_count, key);
}

int rdmxi_shm_number_alloc(struct shm_ctx *ctx, uint32_t *number)
{
    static const struct table qps = {ID_NUMBER, offsetof(struct directory, qps),
                                     sizeof(struct qp_record)};

    return id_alloc(ctx, &qps, &ctx->numbers, &ctx->space->dir->qp_count, number);
}

void rdmxi_shm_id_free(struct shm_ctx *ctx, struct id_pool *pool, uint32_t id)
{
    pthread_mutex_lock(&ctx->space->lock);
    id_return(pool, id);
    pthread_mutex_unlock(&ctx->space->lock);
}
