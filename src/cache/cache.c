/* The registration cache, built on the public calls alone. */
#include "cache/cache.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "cache/ranges.h"
#include "cache/unmaps.h"
#include "core/hold.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/opts.h"

#define DEFAULT_MAX_BYTES   (UINT64_C(4) << 30)
#define DEFAULT_MAX_REGIONS 1024
#define ALL_ACCESS          (RDMX_REMOTE_ALL | RDMX_READ_ONLY)

struct region {
    struct rdmx_mr *mr;
    struct range range;
    struct ranges *set; /* NULL while it cannot be served: unregistered, unwatched or invalidated */
    TAILQ_ENTRY(region) idle;
    uint64_t holds;
    uint64_t bytes; /* of the pages that it touches */
};

struct rdmx_cache {
    struct rdmx_ctx *ctx;
    struct rdmx_cache_opts opts;
    uintptr_t page_bytes;
    unsigned fork_depth; /* of the process that opened it */
    bool listens;

    pthread_mutex_t lock; /* for all below */
    struct ranges by_access[ALL_ACCESS + 1];
    void *by_handle;           /* a tsearch() tree of all that is registered */
    TAILQ_HEAD(, region) idle; /* what nobody holds, the least recently used first */
    struct rdmx_cache_info counters;
    struct unmaps_listener listener;
};

static int compare_handles(const void *first, const void *second)
{
    uintptr_t a = (uintptr_t)((const struct region *)first)->mr;
    uintptr_t b = (uintptr_t)((const struct region *)second)->mr;

    return (a > b) - (a < b);
}

static void free_region(void *region)
{
    rdmx_mr_close(((struct region *)region)->mr);
    free(region);
}

/* ---- A region's life. All of this runs under the lock. ---- */

/* Closing under the lock means that no key outlives the call that invalidates it. */
static void destroy(struct rdmx_cache *cache, struct region *region)
{
    cache->counters.regions--;
    cache->counters.bytes -= region->bytes;
    tdelete(region, &cache->by_handle, compare_handles);
    free_region(region);
}

static void count_as_held(struct rdmx_cache *cache, const struct region *region)
{
    cache->counters.held_regions++;
    cache->counters.held_bytes += region->bytes;
}

static void hold(struct rdmx_cache *cache, struct region *region)
{
    if (region->holds++ > 0)
        return;
    TAILQ_REMOVE(&cache->idle, region, idle);
    count_as_held(cache, region);
}

static void let_go(struct rdmx_cache *cache, struct region *region)
{
    if (--region->holds > 0)
        return;
    cache->counters.held_regions--;
    cache->counters.held_bytes -= region->bytes;
    if (region->set)
        TAILQ_INSERT_TAIL(&cache->idle, region, idle);
    else
        destroy(cache, region);
}

static void withdraw(struct rdmx_cache *cache, struct region *region)
{
    rdmxi_ranges_remove(region->set, &region->range);
    region->set = NULL;
    if (region->holds > 0)
        return;
    TAILQ_REMOVE(&cache->idle, region, idle);
    destroy(cache, region);
}

/* Evict until the cache is within these bounds, or all that is left is held. */
static void shrink(struct rdmx_cache *cache, uint64_t bytes, uint64_t regions)
{
    while (!TAILQ_EMPTY(&cache->idle) &&
           (cache->counters.bytes > bytes || cache->counters.regions > regions)) {
        cache->counters.evictions++;
        withdraw(cache, TAILQ_FIRST(&cache->idle));
    }
}

/* Count @region against the limits, as held. A refusal evicts nothing. */
static int admit(struct rdmx_cache *cache, struct region *region)
{
    struct rdmx_cache_info *now = &cache->counters;
    const struct rdmx_cache_opts *opts = &cache->opts;

    if (region->bytes > opts->max_bytes)
        return fail(ENOMEM, "a buffer that pins %s does not fit a cache of %s; raise max_bytes",
                    SIZE_TEXT(region->bytes), SIZE_TEXT(opts->max_bytes));
    if (now->held_regions >= opts->max_regions || now->held_bytes > opts->max_bytes - region->bytes)
        return fail(EAGAIN,
                    "the cache has no room for %s more, with %s of %s and %" PRIu64 " of %" PRIu32
                    " regions held; put some back, or raise its limits",
                    SIZE_TEXT(region->bytes), SIZE_TEXT(now->held_bytes),
                    SIZE_TEXT(opts->max_bytes), now->held_regions, opts->max_regions);
    shrink(cache, opts->max_bytes - region->bytes, opts->max_regions - 1);
    now->regions++;
    now->bytes += region->bytes;
    region->holds = 1;
    count_as_held(cache, region);
    return 0;
}

/*
 * Pinning is slow, so others may use the cache meanwhile. If two of them register one buffer, the
 * spare region ages out. The process or the device may run out before the cache's limits are met.
 */
static int pin(struct rdmx_cache *cache, struct region *region, unsigned access)
{
    const struct range *range = &region->range;

    for (;;) {
        pthread_mutex_unlock(&cache->lock);

        int rc = rdmx_mr_register(cache->ctx, (void *)range->start, range->end - range->start,
                                  access, &region->mr);

        pthread_mutex_lock(&cache->lock);
        if (rc != -ENOMEM || TAILQ_EMPTY(&cache->idle))
            return rc;
        shrink(cache, cache->counters.bytes - region->bytes, UINT64_MAX);
    }
}

static void invalidate(struct rdmx_cache *cache, uintptr_t start, uintptr_t end)
{
    for (size_t i = 0; start < end && i < ARRAY_LEN(cache->by_access); i++) {
        struct range *found;

        while ((found = rdmxi_ranges_overlapping(&cache->by_access[i], start, end))) {
            cache->counters.invalidations++;
            withdraw(cache, container_of(found, struct region, range));
        }
    }
}

static void hear_news(struct rdmx_cache *cache)
{
    uintptr_t start, end;

    while (cache->listens && rdmxi_unmaps_next(&cache->listener, &start, &end))
        invalidate(cache, start, end);
}

/* Whether we will learn when these pages go. Finding out is slow too. */
static bool can_keep(struct rdmx_cache *cache, uintptr_t start, uintptr_t end)
{
    if (!cache->listens)
        return cache->opts.flags & RDMX_CACHE_CALLER_INVALIDATES;
    pthread_mutex_unlock(&cache->lock);

    bool watched = rdmxi_unmaps_watch(start, end);

    pthread_mutex_lock(&cache->lock);
    hear_news(cache);
    return watched;
}

static int add(struct rdmx_cache *cache, uintptr_t start, uintptr_t end, unsigned access,
               struct rdmx_mr **out)
{
    uintptr_t first_page = start & ~(cache->page_bytes - 1);
    uintptr_t pages_end = align_up(end, cache->page_bytes);
    struct region *region = calloc(1, sizeof(*region));

    if (!region)
        return fail_memory();
    /* Whole pages are pinned anyway, but a peer must not reach the buffer's neighbours. */
    region->range.start = access & RDMX_REMOTE_ALL ? start : first_page;
    region->range.end = access & RDMX_REMOTE_ALL ? end : pages_end;
    region->bytes = pages_end - first_page;

    int rc = admit(cache, region);

    if (rc < 0) {
        free(region);
        return rc;
    }
    rc = pin(cache, region, access);
    if (rc == 0 && !tsearch(region, &cache->by_handle, compare_handles))
        rc = fail_memory();
    if (rc < 0) {
        let_go(cache, region);
        return rc;
    }
    if (can_keep(cache, first_page, pages_end)) {
        region->set = &cache->by_access[access];
        rdmxi_ranges_insert(region->set, &region->range);
    } else {
        cache->counters.unwatched++;
    }
    *out = region->mr;
    return 0;
}

static struct region *find(const struct rdmx_cache *cache, uintptr_t start, uintptr_t end,
                           unsigned access)
{
    const struct ranges *set = &cache->by_access[access];
    struct range *found = access & RDMX_REMOTE_ALL ? rdmxi_ranges_equal(set, start, end)
                                                   : rdmxi_ranges_covering(set, start, end);

    if (!found && access == RDMX_READ_ONLY)
        found = rdmxi_ranges_covering(&cache->by_access[0], start, end);
    return found ? container_of(found, struct region, range) : NULL;
}

/* ---- The calls ---- */

/* So that freed memory is unpinned, and its keys end, even if the cache is not used again. */
static void wake(struct unmaps_listener *listener)
{
    struct rdmx_cache *cache = container_of(listener, struct rdmx_cache, listener);

    pthread_mutex_lock(&cache->lock);
    hear_news(cache);
    pthread_mutex_unlock(&cache->lock);
}

/* Take the lock. Returns whether a region that is found for these bytes is sure to be fresh. */
static bool lock_up_to_date(struct rdmx_cache *cache, uintptr_t start, size_t len)
{
    bool settled = !cache->listens || rdmxi_unmaps_settle(start & ~(cache->page_bytes - 1),
                                                          align_up(start + len, cache->page_bytes));

    pthread_mutex_lock(&cache->lock);
    hear_news(cache);
    return settled;
}

static bool is_inherited(const struct rdmx_cache *cache)
{
    return cache->fork_depth != rdmxi_fork_depth();
}

static int start_listening(struct rdmx_cache *cache)
{
    cache->listener.wake = wake;
    cache->listens = true;

    int rc = rdmxi_unmaps_listen(&cache->listener);

    if (rc < 0)
        cache->listens = false;
    if (rc != -EOPNOTSUPP)
        return rc;
    rdmxi_log(RDMX_LOG_WARN,
              "%s; the cache will keep no region, unless it has RDMX_CACHE_CALLER_INVALIDATES",
              rdmx_last_error());
    return 0;
}

int rdmx_cache_open(struct rdmx_ctx *ctx, const struct rdmx_cache_opts *opts,
                    struct rdmx_cache **out)
{
    struct rdmx_cache_opts ours;

    if (!ctx || !out)
        return fail_null();

    int rc = opts_read(&ours, opts);

    if (rc < 0)
        return rc;
    if (ours.reserved || ours.flags & ~(uint64_t)RDMX_CACHE_CALLER_INVALIDATES)
        return fail(EINVAL, "%s: a flag is unknown, or the reserved field is not zero", __func__);
    if (!ours.max_bytes)
        ours.max_bytes = DEFAULT_MAX_BYTES;
    if (!ours.max_regions)
        ours.max_regions = DEFAULT_MAX_REGIONS;

    struct rdmx_cache *cache = calloc(1, sizeof(*cache));

    if (!cache)
        return fail_memory();
    cache->ctx = rdmxi_ctx_hold(ctx);
    cache->opts = ours;
    cache->page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
    pthread_mutex_init(&cache->lock, NULL);
    TAILQ_INIT(&cache->idle);
    cache->fork_depth = rdmxi_fork_depth();
    if (!(ours.flags & RDMX_CACHE_CALLER_INVALIDATES) && (rc = start_listening(cache)) < 0) {
        rdmx_cache_close(cache);
        return rc;
    }
    *out = cache;
    return 0;
}

void rdmx_cache_close(struct rdmx_cache *cache)
{
    if (!cache || is_inherited(cache))
        return;
    if (cache->listens)
        rdmxi_unmaps_leave(&cache->listener);
    tdestroy(cache->by_handle, free_region);
    pthread_mutex_destroy(&cache->lock);
    rdmx_ctx_close(cache->ctx);
    free(cache);
}

const struct rdmx_ctx *rdmxi_cache_ctx(const struct rdmx_cache *cache)
{
    return cache->ctx;
}

int rdmx_cache_get(struct rdmx_cache *cache, const void *data, size_t len, unsigned access,
                   struct rdmx_mr **out)
{
    uintptr_t start = (uintptr_t)data;
    int rc = 0;

    if (!cache || !data || !out)
        return fail_null();
    if (access & ~ALL_ACCESS)
        return fail(EINVAL, "unknown access flags %#x", access);
    if (len == 0 || !range_fits(start, len, PTRDIFF_MAX))
        return fail(EINVAL, "a buffer at %p cannot be %zu bytes long", data, len);
    if (is_inherited(cache))
        return fail_inherited("cache");

    struct region *region =
        lock_up_to_date(cache, start, len) ? find(cache, start, start + len, access) : NULL;

    if (region) {
        cache->counters.hits++;
        hold(cache, region);
        *out = region->mr;
    } else {
        cache->counters.misses++;
        rc = add(cache, start, start + len, access, out);
    }
    pthread_mutex_unlock(&cache->lock);
    return rc;
}

int rdmx_cache_put(struct rdmx_cache *cache, struct rdmx_mr *mr)
{
    if (!cache || !mr)
        return fail_null();
    if (is_inherited(cache))
        return fail_inherited("cache");

    pthread_mutex_lock(&cache->lock);

    struct region key = {.mr = mr};
    struct region **found = tfind(&key, &cache->by_handle, compare_handles);
    bool held = found && (*found)->holds > 0;

    if (held)
        let_go(cache, *found);
    pthread_mutex_unlock(&cache->lock);
    if (!held)
        return fail(EINVAL, "this region is not held from this cache; put each back once for "
                            "every rdmx_cache_get()");
    return 0;
}

int rdmx_cache_invalidate(struct rdmx_cache *cache, const void *data, size_t len)
{
    uintptr_t start = (uintptr_t)data;

    if (!cache)
        return fail_null();
    if (!range_fits(start, len, UINTPTR_MAX))
        return fail(EINVAL, "no memory at %p is %zu bytes long", data, len);
    if (is_inherited(cache))
        return fail_inherited("cache");

    pthread_mutex_lock(&cache->lock);
    invalidate(cache, start, start + len);
    pthread_mutex_unlock(&cache->lock);
    return 0;
}

int rdmx_cache_query(struct rdmx_cache *cache, struct rdmx_cache_info *info)
{
    if (!cache || !info)
        return fail_null();
    if (is_inherited(cache))
        return fail_inherited("cache");
    lock_up_to_date(cache, (uintptr_t)cache, 1); /* any bytes will do */

    struct rdmx_cache_info now = cache->counters;

    pthread_mutex_unlock(&cache->lock);
    return info_write(info, &now);
}
