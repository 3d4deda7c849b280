/*
 * A recall is a survey by which a worker gets at the caches of all the others, however long they
 * stay idle. In each process a thread enters the allocators in turn, and settles them through a
 * worker of its own. So by the survey's end, every visit that began before it is over.
 */
#include <stdlib.h>

#include "alloc/allocator.h"
#include "util/log.h"
#include "util/thread.h"
#include "worker/mending.h"

#define QUESTION_BYTES 14
#define FENCE_EVERY_US 50000
#define FRUGAL_CLAIMS  16

struct registry {
    struct rdmx_cluster *cluster;
    struct visits visits;

    pthread_mutex_t lock; /* of the list */
    LIST_HEAD(, allocator) allocators;

    /* The control thread's. The answering thread reads the question, and sets the last two. */
    uint8_t question[QUESTION_BYTES];
    bool answering;
    pthread_t thread;
    atomic_bool done;
    bool succeeded;
};

/* Whoever is inside waits only for what has a deadline. */
void rdmxi_allocator_await(struct allocator *allocator)
{
    struct waiter waiter = {.timeout_us = RDMX_FOREVER};

    while (atomic_exchange_explicit(&allocator->in_use, true, memory_order_acquire))
        rdmxi_waiter_pause(&waiter);
}

/* ---- Answering ---- */

static struct heap *find_heap(const struct allocator *allocator, uint64_t index)
{
    return index < allocator->heap_count ? allocator->heaps[index] : NULL;
}

static int open_helper(struct registry *registry, struct visitor **helper)
{
    struct rdmx_worker_opts opts = {.size = sizeof(opts), .scratch_bytes = 1};
    struct rdmx_worker *worker = NULL;
    int rc = *helper ? 0 : rdmxi_worker_open_background(registry->cluster, &opts, &worker);

    if (rc < 0 || *helper)
        return rc;
    *helper = rdmxi_visitor_open(worker, &registry->visits);
    if (*helper)
        return 0;
    rdmx_worker_close(worker);
    return fail_memory();
}

/* What cannot be given back stays in the cache, and the table says so. */
static void empty_cache(struct registry *registry, struct heap *heap, struct visitor **helper)
{
    heap->ahead = 0;
    heap->frugal = FRUGAL_CLAIMS;
    if (!cached_bytes(heap))
        return;

    int rc = open_helper(registry, helper);

    if (rc == 0)
        rc = rdmxi_table_select(*helper, &heap->table);
    if (rc == 0)
        rc = rdmxi_heap_flush(heap, *helper);
    if (rc == 0 && cached_bytes(heap))
        rc = rdmxi_table_increment(*helper, offsetof(struct table_head, withheld),
                                   &heap->table.head.withheld);
    if (rc < 0)
        rdmxi_log(RDMX_LOG_WARN, "cannot give back a worker's cache: %s", rdmx_last_error());
}

/* A visit that failed is over only when the node has closed the connection that it used. */
static bool failed_visits_are_over(struct registry *registry, uint32_t node,
                                   struct visitor **helper)
{
    if (!atomic_load(&registry->visits.any_failed))
        return true;

    int rc = open_helper(registry, helper);

    if (rc == 0)
        rc = rdmxi_worker_redial((*helper)->worker, node);
    return rc == 0 || rc == -EHOSTDOWN || rc == -EKEYREVOKED || rc == -ERANGE;
}

static void *answer_thread(void *arg)
{
    struct registry *registry = arg;
    uint64_t index = get_uint(&(struct reader){registry->question, QUESTION_BYTES, false}, 4);
    struct visitor *helper = NULL;

    pthread_mutex_lock(&registry->lock);
    for (struct allocator *each = LIST_FIRST(&registry->allocators); each;
         each = LIST_NEXT(each, link)) {
        allocator_enter(each);

        struct heap *heap =
            find_heap(each, space_index((uint32_t)(index / SPACES), index % SPACES));

        if (heap)
            empty_cache(registry, heap, &helper);
        allocator_leave(each, 0);
    }
    pthread_mutex_unlock(&registry->lock);
    registry->succeeded = failed_visits_are_over(registry, (uint32_t)(index / SPACES), &helper);
    rdmx_worker_close(helper ? helper->worker : NULL);
    rdmxi_visitor_close(helper);
    atomic_store(&registry->done, true);
    return NULL;
}

/* The answer is empty. No two questions are equal, so it is never one to an earlier survey. */
static bool answer(void *arg, struct iovec question, struct iovec *out)
{
    struct registry *registry = arg;

    (void)out;
    if (question.iov_len != QUESTION_BYTES)
        return true;
    if (registry->answering) {
        if (!atomic_load(&registry->done))
            return false;
        pthread_join(registry->thread, NULL);
        registry->answering = false;
    }
    if (registry->succeeded && memcmp(registry->question, question.iov_base, QUESTION_BYTES) == 0)
        return true;
    memcpy(registry->question, question.iov_base, QUESTION_BYTES);
    registry->succeeded = false;
    atomic_store(&registry->done, false);
    registry->answering =
        rdmxi_thread_start("rdmx-alloc", answer_thread, registry, &registry->thread) == 0;
    return false;
}

static void close_registry(void *arg)
{
    struct registry *registry = arg;

    if (registry->answering)
        pthread_join(registry->thread, NULL);
    pthread_mutex_destroy(&registry->lock);
    free(registry);
}

int rdmxi_allocator_enrol(struct allocator *allocator, struct rdmx_worker *worker)
{
    struct registry *fresh = calloc(1, sizeof(*fresh));

    if (!fresh)
        return fail_memory();
    fresh->cluster = worker->cluster;
    pthread_mutex_init(&fresh->lock, NULL);

    struct registry *registry = rdmxi_respond(worker->cluster, TOPIC_CACHES,
                                              (struct respondent){answer, close_registry, fresh});

    if (registry != fresh)
        close_registry(fresh);
    allocator->visitor = rdmxi_visitor_open(worker, &registry->visits);
    if (!allocator->visitor)
        return fail_memory();
    allocator->registry = registry;
    pthread_mutex_lock(&registry->lock);
    LIST_INSERT_HEAD(&registry->allocators, allocator, link);
    pthread_mutex_unlock(&registry->lock);
    return 0;
}

void rdmxi_allocator_withdraw(struct allocator *allocator)
{
    struct registry *registry = allocator->registry;

    pthread_mutex_lock(&registry->lock);
    LIST_REMOVE(allocator, link);
    pthread_mutex_unlock(&registry->lock);
    rdmxi_visitor_close(allocator->visitor);
}

/* ---- Asking ---- */

int rdmxi_await_survey(struct allocator *allocator, struct survey *survey, uint32_t node,
                       bool fence, uint64_t deadline_us)
{
    struct rdmx_cluster *cluster = allocator->registry->cluster;
    struct rdmx_worker *worker = allocator->visitor->worker;
    uint64_t fence_at_us = rdmxi_now_us();
    struct waiter waiter = {.timeout_us = deadline_us - min_u64(fence_at_us, deadline_us)};

    allocator_leave(allocator, 0);
    while (!rdmxi_survey_ended(survey) && rdmxi_worker_pause(worker, &waiter)) {
        if (fence && rdmxi_now_us() >= fence_at_us) {
            rdmxi_fence_silent(cluster, EVERY_MEMBER);
            fence_at_us = rdmxi_deadline_us(FENCE_EVERY_US);
        }
    }

    int rc = rdmxi_survey_wait(survey, NULL);

    while (rc == 0 && !rdmxi_fences_hold(cluster, node))
        if (!rdmxi_worker_pause(worker, &waiter))
            rc = fail(ETIMEDOUT, "memory node %u has not confirmed that it fenced the lost", node);
    allocator_enter(allocator);
    return rc;
}

int rdmxi_recall(struct allocator *allocator, struct table *table, bool fence, uint64_t deadline_us)
{
    struct registry *registry = allocator->registry;
    uint64_t obstacle = table->obstacle;
    uint8_t question[QUESTION_BYTES];
    struct writer out = {question, sizeof(question), false};
    struct survey *survey = NULL;

    put_uint(&out, (uint64_t)table->node * SPACES + table->space, 4);
    put_uint(&out, registry->cluster->self.member.id, 2);
    put_uint(&out, atomic_fetch_add(&registry->visits.count, 1), 8);

    int rc =
        rdmxi_survey_start(registry->cluster, TOPIC_CACHES, question, sizeof(question), &survey);

    if (rc < 0)
        return rc;
    rc = rdmxi_await_survey(allocator, survey, table->node, fence, deadline_us);
    rdmxi_survey_close(survey);
    if (rc == 0) {
        table->abandoned = obstacle;
        table->overdue = 0;
    }
    return rc;
}
