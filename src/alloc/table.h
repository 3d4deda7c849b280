/*
 * A space's table, which its memory node keeps outside the space: a head, the pages' entries, then
 * their maps. A worker changes it by visiting some pages: one round trip locks and fetches them,
 * and a second stores and unlocks them. Nothing is held between the allocator's calls.
 */
#ifndef RDMX_ALLOC_TABLE_H
#define RDMX_ALLOC_TABLE_H

#include "alloc/page.h"
#include "worker/fiber.h"

#define VISIT_PAGES  42 /* their requests fit one submit of the default depth */
#define WINDOW_PAGES 512

/* What one worker knows of a table. */
struct table {
    uint32_t node;
    unsigned space;
    uint64_t start; /* of what may be allocated; known once the table is open */
    uint64_t end;
    bool is_open;
    struct rdmx_remote remote;
    struct table_head head; /* as last seen */

    /* Tokens found in lock words. No two visits of a job have the same. */
    uint64_t obstacle;  /* the latest that was in our way */
    uint64_t overdue;   /* one that we have waited for long enough */
    uint64_t abandoned; /* one whose visit is known to be over */
};

struct request {
    enum rdmx_op op;
    void *local;
    uint64_t offset;
    uint64_t operands[2]; /* a length, an addend, or what a CAS expects and desires */
};

/* What a process's visitors share. */
struct visits {
    _Atomic uint64_t count;
    atomic_bool any_failed;
};

/* A worker's means to work on any table. It is registered, and serves as its own buffers. */
struct visitor {
    struct rdmx_worker *worker;
    struct visits *visits;
    struct port *port;
    struct rdmx_mr *mr;

    struct table *table;
    uint64_t token;
    uint32_t page_count;
    struct page pages[VISIT_PAGES];

    /* Entries that were read without their locks. */
    uint64_t window_first;
    uint64_t window_count;
    struct entry window[WINDOW_PAGES];

    struct space_header header;
    struct table_head head;
    uint64_t old;
    uint32_t request_count;
    struct request requests[3 * VISIT_PAGES + 1];

    /* On a group: the current term, and what is to go to the backups. */
    struct group_write write;
    struct rdmx_gxfer mirrored[3 * VISIT_PAGES];
    uint64_t unlocked;
};

/* The job hears of a node's end before a worker that sends it nothing does. */
HOT_INLINE bool table_is_gone(const struct table *table, const struct rdmx_worker *worker)
{
    return atomic_load_explicit(&worker->cluster->node_is_gone[table->node], memory_order_relaxed);
}

/* table.c */

struct visitor *rdmxi_visitor_open(struct rdmx_worker *worker, struct visits *visits);
void rdmxi_visitor_close(struct visitor *visitor);

/* Turn to @table, on which the calls below work. They return 0, or as a blocking operation. */
int rdmxi_table_select(struct visitor *visitor, struct table *table);

static inline void table_request(struct visitor *visitor, enum rdmx_op op, void *local,
                                 uint64_t offset, uint64_t first, uint64_t second)
{
    visitor->requests[visitor->request_count++] =
        (struct request){op, local, offset, {first, second}};
}

static inline void table_mirror(struct visitor *visitor, void *local, uint64_t offset, size_t len)
{
    visitor->mirrored[visitor->write.count++] = (struct rdmx_gxfer){local, {offset}, len, 0};
}

/* Send those requests, or those writes to a group's backups. A failure goes to the next call. */
int rdmxi_table_try(struct visitor *visitor);
int rdmxi_table_mirror(struct visitor *visitor);

/* Whether a group has a new term to go on in. If not the visit ends, with whatever locks it has. */
COLD bool rdmxi_table_resumes(struct visitor *visitor, int *rc, uint64_t *since_us);

/* Try and resume, for requests that may run twice. */
int rdmxi_table_run(struct visitor *visitor);

/* Add one to the word of the head at @offset, on every copy or only one, and get its new value. */
int rdmxi_table_increment(struct visitor *visitor, size_t offset, uint64_t *value);
int rdmxi_table_increment_primary(struct visitor *visitor, size_t offset, uint64_t *value);
int rdmxi_table_raise_safe(struct visitor *visitor, uint64_t epoch);

/* visit.c */

/*
 * Get the entry of @page from the window, which is read anew if it lacks that. What is ripe there
 * is then freed, and the locks of the lost are undone.
 */
int rdmxi_table_look(struct visitor *visitor, uint64_t page, struct entry *out);

static inline void forget_window(struct visitor *visitor)
{
    visitor->window_count = 0;
}

/* Begin a visit with no pages. */
void rdmxi_visit_begin(struct visitor *visitor);

/* The visit's copy of @index, which is added if need be. The caller makes sure of the room. */
static inline struct page *visit_page(struct visitor *visitor, uint64_t index)
{
    struct page *end = visitor->pages + visitor->page_count;

    for (struct page *page = end; page != visitor->pages;)
        if ((--page)->index == index)
            return page;
    visitor->page_count++;
    end->index = index;
    end->mapped = true;
    end->held = end->inherited = end->changed = end->uncounted = false;
    return end;
}

/* Lock and fetch the pages, without waiting for any. Returns how many are not held. */
int rdmxi_visit_lock(struct visitor *visitor);

/* Fetch pages that this visit has locked before. */
int rdmxi_visit_fetch(struct visitor *visitor);

/* Store the pages that have changed, and with @unlock let go of all. */
int rdmxi_visit_store(struct visitor *visitor, bool unlock);

/*
 * Pause before another try at a page that was locked. @since_us starts as zero. Returns false once
 * trying is no longer worth it.
 */
bool rdmxi_visit_again(struct visitor *visitor, struct table *table, uint64_t *since_us);

#endif
