/* A registration cache on the device that the environment names, with pages to try it on. */
#ifndef TESTS_CACHE_RIG_H
#define TESTS_CACHE_RIG_H

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rdmx/rdmx_cache.h>

#include "support/pair.h"
#include "support/scratch.h"

#define PAGE       ((size_t)getpagesize())
#define AREA_PAGES 64
#define THREADS    4
#define TURNS      200

struct rig {
    struct pair *pair;
    struct rdmx_cache *cache; /* on the initiator's context */
    uint8_t *area;
};

static inline void unmap_area(void *area)
{
    munmap(area, AREA_PAGES * PAGE);
}

/* Fresh pages full of @fill; at @where, unless that is NULL. */
static inline uint8_t *map_pages(void *where, size_t len, int fill)
{
    void *pages = mmap(where, len, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (where ? MAP_FIXED : 0), -1, 0);

    assert_ptr_not_equal(pages, MAP_FAILED);
    return memset(pages, fill, len);
}

static inline struct rig open_rig(struct rdmx_cache_opts opts)
{
    struct rig rig = {.area = own(map_pages(NULL, AREA_PAGES * PAGE, 'a'), unmap_area)};

    opts.size = sizeof(opts);
    rig.pair = pair_open((struct shape){0});
    assert_ok(rdmx_cache_open(rig.pair->ctx, &opts, &rig.cache));
    own(rig.cache, close_cache);
    return rig;
}

/* One that keeps regions on any host. */
static inline struct rig new_rig(size_t max_pages, uint32_t max_regions)
{
    return open_rig((struct rdmx_cache_opts){.max_bytes = max_pages * PAGE,
                                             .max_regions = max_regions,
                                             .flags = RDMX_CACHE_CALLER_INVALIDATES});
}

static inline uint8_t *page(const struct rig *rig, size_t number)
{
    return rig->area + number * PAGE;
}

static inline struct rdmx_cache_info counted(const struct rig *rig)
{
    struct rdmx_cache_info counters = {.size = sizeof(counters)};

    assert_ok(rdmx_cache_query(rig->cache, &counters));
    return counters;
}

static inline struct rdmx_mr *get(const struct rig *rig, const void *data, size_t len,
                                  unsigned access)
{
    struct rdmx_mr *mr;

    assert_ok(rdmx_cache_get(rig->cache, data, len, access, &mr));
    return mr;
}

/* Get and put. Returns whether the cache had the region. */
static inline bool use(const struct rig *rig, const void *data, size_t len, unsigned access)
{
    uint64_t hits = counted(rig).hits;

    assert_ok(rdmx_cache_put(rig->cache, get(rig, data, len, access)));
    return counted(rig).hits > hits;
}

/* The first byte at @data, as the device sees it through @mr. Too long a write to go inline. */
static inline uint8_t sent_through(const struct rig *rig, const struct rdmx_mr *mr,
                                   const void *data)
{
    struct pair *p = rig->pair;

    assert_ok(rdmx_qp_write(p->qp, there(p, 0), rdmx_mr_local_at(mr, data), 1024, 0, RDMX_WAIT));
    return (uint8_t)target_word(p, 0);
}

static inline uint8_t sent(const struct rig *rig, const void *data)
{
    struct rdmx_mr *mr = get(rig, data, 1024, 0);
    uint8_t byte = sent_through(rig, mr, data);

    assert_ok(rdmx_cache_put(rig->cache, mr));
    return byte;
}

/* The status of the peer's access to 8 bytes at @place. */
static inline int peer_access(const struct rig *rig, unsigned op, struct rdmx_remote place)
{
    const struct end *peer = &rig->pair->target;
    struct rdmx_local buffer = rdmx_mr_local(peer->mr, 0);
    int rc = op == RDMX_OP_READ ? rdmx_qp_read(peer->qp, buffer, place, 8, 0, RDMX_WAIT)
                                : rdmx_qp_write(peer->qp, place, buffer, 8, 0, RDMX_WAIT);

    if (rc < 0)
        pair_reconnect(rig->pair);
    return rc;
}

#endif
