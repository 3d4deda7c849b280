/*
 * Doorbell pages, and fetching WQEs. A register is plain shared memory here, so QPs that share one
 * overwrite each other's doorbells. A write therefore only says where to look: each QP's doorbell
 * record says how far to go, and the write that survived is checked against the ring.
 */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "nic.h"

#define CQ_ARM_OFFSET   0x20
#define REGISTER_OFFSET 0x800
#define HALVES          2 /* software alternates between them */
#define MAX_PASSES      64
#define AUDIT_NS        (250 * MILLISECOND)
#define SILENT_AUDITS   4
#define SETTLE_NS       (8 * MICROSECOND)

/* What was found in one half of a register. */
struct doorbell {
    union {
        uint64_t words[BLUEFLAME_WORDS];
        uint8_t bytes[BLUEFLAME_WORDS * 8];
    };
};

static void release_page(struct object *object)
{
    struct doorbell_page *page = (struct doorbell_page *)object;

    for (int index = 0; index < PAGE_REGISTERS; index++)
        free(page->locks[index]);
    LIST_REMOVE(page, link);
    table_remove(&object->context->device->doorbell_pages, page->number);
}

int alloc_doorbell_page(struct call *call)
{
    struct device *device = call->context->device;
    uint32_t length = (uint32_t)device->sim->page_bytes;
    struct doorbell_page *page = object_create(call->context, KIND_DOORBELL_PAGE, sizeof(*page));
    uint64_t offset;

    if (!page)
        return ENOMEM;
    page->number = table_add(&device->doorbell_pages, page);
    if (!page->number) {
        object_free(&page->object);
        return refuse(call, ENOMEM, "the device has no more; --doorbell-pages sets their number");
    }
    page->object.release = release_page;
    page->memory =
        memset(device->bar + device->doorbell_offset + (size_t)page->number * length, 0, length);
    LIST_INSERT_HEAD(&call->context->pages, page, link);
    offset = doorbell_mmap_offset(device->sim, page->number);
    call_out_handle(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, &page->object);
    call_out(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, &offset, sizeof(offset));
    call_out(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, &length, sizeof(length));
    call_out(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, &page->number, sizeof(page->number));
    return 0;
}

int free_doorbell_page(struct call *call)
{
    uint64_t handle = call_value(call, MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE);

    /* libmlx5 gives zero for a page that it could not map, which is not the program's mistake. */
    struct object *page = handle ? object_find(call, KIND_DOORBELL_PAGE, handle) : NULL;

    /* A program may close its device with QPs left, and libmlx5 aborts if this fails. */
    if (page && !page->users)
        object_free(page);
    return page ? 0 : EINVAL;
}

static uint64_t *half_of(const struct doorbell_page *page, int index, int half)
{
    return (uint64_t *)(page->memory + REGISTER_OFFSET) + (index * HALVES + half) * BLUEFLAME_WORDS;
}

/* Pairs with the barrier that software puts before a doorbell: its record and WQEs are visible. */
static uint64_t take_word(uint64_t *word)
{
    return __atomic_load_n(word, __ATOMIC_RELAXED) ? __atomic_exchange_n(word, 0, __ATOMIC_SEQ_CST)
                                                   : 0;
}

static void take_body(uint64_t *half, struct doorbell *doorbell)
{
    for (size_t i = 1; i < BLUEFLAME_WORDS; i++)
        doorbell->words[i] = take_word(half + i);
}

void doorbell_detach(struct qp *qp)
{
    struct doorbell leftovers;

    /* What it left in the registers must not be blamed on a QP that stays. */
    for (int i = 0; i < PAGE_REGISTERS * HALVES; i++)
        take_body(half_of(qp->page, 0, i), &leftovers);
    LIST_REMOVE(qp, on_page);
    free(qp->sq.log);
}

static bool may_use(const struct qp *qp, int index)
{
    return index < 0 || qp->sq.doorbell_register < 0 || qp->sq.doorbell_register == index;
}

static bool is_in_service(const struct qp *qp)
{
    return qp->state != IBV_QPS_RESET && qp->sq.blocks;
}

static uint16_t record_of(const struct qp *qp)
{
    return (uint16_t)load_be(qp->sq.record_bytes, sizeof(qp->sq.record_bytes));
}

/* An index of -1 stands for all of the page's registers. */
static bool read_records(struct doorbell_page *page, int index)
{
    struct process *process = owner_of(&page->object);
    struct qp *qp;

    LIST_FOREACH(qp, &page->qps, on_page)
        if (is_in_service(qp) && may_use(qp, index))
            dma_read(process->sim,
                     (struct span){process, qp->sq.record, sizeof(qp->sq.record_bytes), NULL},
                     qp->sq.record_bytes);
    return dma_finish_reads(process->sim);
}

static uint8_t *read_ring(struct qp *qp, size_t count)
{
    struct process *process = owner_of(&qp->object);
    size_t slot = qp->sq.fetched & (qp->sq.blocks - 1);
    size_t before_wrap = MIN(count, qp->sq.blocks - slot) * WQE_BLOCK;
    uint8_t *bytes = allocate(count * WQE_BLOCK);

    dma_read(process->sim,
             (struct span){process, qp->sq.ring + slot * WQE_BLOCK, before_wrap, NULL}, bytes);
    dma_read(process->sim,
             (struct span){process, qp->sq.ring, count * WQE_BLOCK - before_wrap, NULL},
             bytes + before_wrap);
    if (dma_finish_reads(process->sim))
        return bytes;
    free(bytes);
    return NULL;
}

static void remember(struct send_queue *sq, const uint8_t *bytes, unsigned blocks)
{
    uint64_t *entry;

    if (!sq->log)
        sq->log = allocate(sizeof(*sq->log));
    entry = sq->log->recent[sq->total++ % RECENT_WQES];
    memset(entry, 0, sizeof(*sq->log->recent));
    memcpy(entry, bytes, MIN((size_t)blocks * WQE_BLOCK, sizeof(*sq->log->recent)));
}

/* For mistakes that no CQE could describe. What is in the ring is given up. */
static void abandon(struct qp *qp)
{
    qp->sq.fetched = qp->sq.reported = record_of(qp);
    qp_break_with_event(qp, IBV_EVENT_QP_FATAL);
}

static bool names(const struct doorbell *doorbell, const struct qp *qp)
{
    return doorbell->words[0] && wqe_qpn(doorbell->bytes) == qp->number;
}

/* Returns how many of the doorbells were rung for this WQE. */
static unsigned match(struct qp *qp, const uint8_t *bytes, unsigned blocks,
                      const struct doorbell *doorbells)
{
    unsigned count = 0;
    struct wqe wqe;

    for (int half = 0; doorbells && half < HALVES; half++) {
        if (!names(&doorbells[half], qp) ||
            (uint16_t)(wqe_index(doorbells[half].bytes) - qp->sq.fetched) >= blocks)
            continue;
        count++;
        if (memcmp(doorbells[half].bytes, bytes, 8) == 0)
            continue;
        wqe_decode(bytes, qp->transport, &wqe);
        qp_violation(qp, &wqe,
                     "the doorbell %016" PRIx64 " is not the start of its WQE in the ring",
                     load_be(doorbells[half].bytes, 8));
        qp_break_with_event(qp, IBV_EVENT_QP_FATAL);
    }
    return count;
}

static void fetch(struct qp *qp, const struct doorbell *doorbells)
{
    struct send_queue *sq = &qp->sq;
    size_t count = (uint16_t)(record_of(qp) - sq->fetched);
    size_t unreported = (uint16_t)(sq->fetched - sq->reported) + count;
    unsigned rung = 0;
    uint8_t *bytes;

    if (!count)
        return;
    if (unreported > sq->blocks) {
        qp_violation(qp, NULL,
                     "send ring overrun: the record is %zu blocks past the last completion, in a "
                     "ring of %" PRIu32,
                     unreported, sq->blocks);
        abandon(qp);
        return;
    }
    bytes = read_ring(qp, count);
    for (size_t at = 0; bytes && at < count;) {
        const uint8_t *wqe = bytes + at * WQE_BLOCK;
        unsigned blocks = wqe_blocks(wqe);

        if (blocks > count - at) {
            qp_violation(qp, NULL, "the record %u ends inside the WQE at %u, which has %u blocks",
                         record_of(qp), sq->fetched, blocks);
            abandon(qp);
            break;
        }
        rung += match(qp, wqe, blocks, doorbells);
        remember(sq, wqe, blocks);
        engine_enqueue(qp, wqe, blocks);
        sq->fetched += (uint16_t)blocks;
        at += blocks;
    }
    free(bytes);
    sq->silent_audits = 0;
    if (!sq->announced)
        owner_of(&qp->object)->counters.doorbells += MAX(rung, 1);
}

static bool has_register_alone(const struct qp *qp)
{
    const struct qp *other;

    LIST_FOREACH(other, &qp->page->qps, on_page)
        if (other != qp && other->sq.total && may_use(other, qp->sq.doorbell_register))
            return false;
    return true;
}

static bool could_copy(const uint64_t *wqe, size_t word, uint64_t value)
{
    const uint8_t *bytes = (const uint8_t *)wqe;
    bool padding =
        wqe[0] && word * 8 >= wqe_size(bytes) && word * 8 < wqe_blocks(bytes) * WQE_BLOCK;

    return padding || wqe[word] == value;
}

/*
 * We may look in the middle of a BlueFlame copy, or after several. So a word is wrong only if no
 * WQE that can have been copied there since we last cleared it has that word in that place.
 */
static void check_blueflame(struct qp *qp, const struct doorbell *doorbell, uint64_t oldest)
{
    const struct send_queue *sq = &qp->sq;

    if (sq->total - oldest > RECENT_WQES || qp->state != IBV_QPS_RTS)
        return;
    for (size_t word = 1; word < BLUEFLAME_WORDS; word++) {
        bool explained = !doorbell->words[word];

        for (size_t i = 0; i < RECENT_WQES && !explained; i++)
            explained = could_copy(sq->log->recent[i], word, doorbell->words[word]);
        if (explained)
            continue;
        if (has_register_alone(qp)) {
            qp_violation(qp, NULL, "the BlueFlame copy of WQE %u differs from the ring at byte %zu",
                         wqe_index(doorbell->bytes), word * 8);
            qp_break_with_event(qp, IBV_EVENT_QP_FATAL);
        }
        return;
    }
}

/* @total_before is the QP's count of WQEs before this doorbell was served. */
static void check_doorbell(struct qp *qp, const struct doorbell *doorbell, int half,
                           uint64_t total_before)
{
    uint16_t index = wqe_index(doorbell->bytes);

    if (!is_in_service(qp)) {
        qp_violation(qp, NULL, "a doorbell was rung while the QP is in RESET or has no send ring");
    } else if ((uint16_t)(index - qp->sq.fetched) < MAX_RING && qp->state != IBV_QPS_ERR) {
        qp_violation(qp, NULL,
                     "a doorbell was rung for WQE %u while the record was %u; the record must be "
                     "written first",
                     index, record_of(qp));
        qp_break_with_event(qp, IBV_EVENT_QP_FATAL);
    } else if (qp->sq.log) {
        check_blueflame(qp, doorbell, qp->sq.log->oldest_visible[half]);
        qp->sq.log->oldest_visible[half] = total_before - !!total_before;
    }
}

static struct qp *find_ringer(struct doorbell_page *page, int index,
                              const struct doorbell *doorbell)
{
    struct process *process = owner_of(&page->object);
    struct qp *qp = table_get(&process->sim->qps, wqe_qpn(doorbell->bytes));

    if (qp && qp->page == page) {
        qp->sq.doorbell_register = index;
        return qp;
    }
    violation(process,
              "the doorbell %016" PRIx64 " names QP %#" PRIx32 ", which does not use this register",
              load_be(doorbell->bytes, 8), wqe_qpn(doorbell->bytes));
    return NULL;
}

static bool serve_register(struct doorbell_page *page, int index)
{
    struct doorbell doorbells[HALVES];
    struct qp *ringers[HALVES] = {0};
    uint64_t totals[HALVES] = {0};
    bool announced = true;
    struct qp *qp;

    for (int half = 0; half < HALVES; half++)
        doorbells[half].words[0] = take_word(half_of(page, index, half));
    if (!doorbells[0].words[0] && !doorbells[1].words[0])
        return false;
    for (int half = 0; half < HALVES; half++) {
        if (!doorbells[half].words[0])
            continue;
        take_body(half_of(page, index, half), &doorbells[half]);
        ringers[half] = find_ringer(page, index, &doorbells[half]);
        announced &= ringers[half] && ringers[half]->sq.announced;
        if (!ringers[half])
            continue;
        totals[half] = ringers[half]->sq.total;
        ringers[half]->sq.blueflame |= doorbells[half].words[1] || doorbells[half].words[2];
    }
    if (!announced && !read_records(page, index))
        return true;
    LIST_FOREACH(qp, &page->qps, on_page)
        if (is_in_service(qp) && may_use(qp, index))
            fetch(qp, doorbells);
    for (int half = 0; half < HALVES; half++)
        if (ringers[half] && !page->object.context->closed)
            check_doorbell(ringers[half], &doorbells[half], half, totals[half]);
    return true;
}

static bool scan_context(struct context *context)
{
    struct doorbell_page *page;
    bool rung = false;
    struct cq *cq;

    LIST_FOREACH(page, &context->pages, link) {
        for (int index = 0; index < PAGE_REGISTERS && !LIST_EMPTY(&page->qps); index++)
            rung |= serve_register(page, index);
        if (!LIST_EMPTY(&context->notifying_cqs) &&
            take_word((uint64_t *)(page->memory + CQ_ARM_OFFSET)))
            LIST_FOREACH(cq, &context->notifying_cqs, notifying)
                cq_notify(cq);
    }
    return rung;
}

bool doorbells_collect_from(struct process *process)
{
    struct context *context;
    bool rung = false;

    TAILQ_FOREACH(context, &process->contexts, link)
        rung |= !context->closed && scan_context(context);
    return rung;
}

void doorbell_announce(struct qp *qp, uint32_t record)
{
    memcpy(qp->sq.record_bytes, &record, sizeof(record));
    qp->sq.announced = true;
}

void doorbell_serve_announced(struct qp *qp)
{
    for (int index = 0; index < PAGE_REGISTERS; index++)
        if (may_use(qp, index))
            serve_register(qp->page, index);
}

/* Under --strict a burst of posts arrives as one, so that the seed and not the host orders it. */
static bool scan_again(struct process *process, bool settle)
{
    uint64_t until_ns = settle ? clock_ns() + SETTLE_NS : 0;

    do {
        if (doorbells_collect_from(process))
            return true;
    } while (settle && clock_ns() < until_ns);
    return false;
}

bool doorbells_collect(struct sim *sim)
{
    bool settle = sim->options.strict && !sim->nic_agenda.count;
    struct process *process;
    bool rung = false;

    clock_update(sim);
    TAILQ_FOREACH(process, &sim->processes, link) {
        journal_read(process);
        if (!doorbells_collect_from(process))
            continue;
        rung = true;
        /* Until a pass finds nothing, an earlier doorbell may lie in a page already passed. */
        for (int pass = 0; pass < MAX_PASSES && scan_again(process, settle); pass++)
            ;
    }
    return rung;
}

static void audit_page(struct doorbell_page *page)
{
    struct qp *qp;

    if (!read_records(page, -1))
        return;
    LIST_FOREACH(qp, &page->qps, on_page) {
        if (!is_in_service(qp) || record_of(qp) == qp->sq.fetched)
            continue;
        /* A debugger can hold a thread between the two writes for as long as it likes. */
        if (tolower(proc_state(owner_of(&page->object)->pid)) == 't')
            qp->sq.silent_audits = 0;
        if (++qp->sq.silent_audits <= SILENT_AUDITS)
            continue;
        qp_violation(qp, NULL,
                     "the record went from %u to %u a second ago and no doorbell followed; a NIC "
                     "would never run this work",
                     qp->sq.fetched, record_of(qp));
        fetch(qp, NULL);
    }
}

void doorbells_audit(struct sim *sim)
{
    struct doorbell_page *page;
    struct process *process;
    struct context *context;

    if (sim->now_ns - sim->audited_ns < AUDIT_NS)
        return;
    sim->audited_ns = sim->now_ns;
    TAILQ_FOREACH(process, &sim->processes, link) {
        journal_audit(process);
        TAILQ_FOREACH(context, &process->contexts, link)
            LIST_FOREACH(page, &context->pages, link)
                if (!context->closed)
                    audit_page(page);
    }
}
