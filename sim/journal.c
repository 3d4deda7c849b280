/*
 * Stale regions. A NIC keeps the pages that were registered, whatever the program maps at their
 * address later. We reach memory by address, so the preload tells us which pages have gone.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernel.h"

static const char *const causes[] = {
    [SIM_LOSS_MUNMAP] = "unmapped by munmap()",
    [SIM_LOSS_MMAP] = "replaced by mmap() or shmat()",
    [SIM_LOSS_MREMAP] = "moved or replaced by mremap()",
    [SIM_LOSS_MADVISE] = "discarded by madvise()",
    [SIM_LOSS_REMOVE] = "removed by madvise()",
    [SIM_LOSS_FREE] = "unmapped by free() or realloc()",
};

int journal_open(struct call *call)
{
    struct process *process = call->context->process;
    void *memory;

    journal_close(process);
    process->code = NULL; /* it may be another program now */
    call->reply_fd = memfd_create("journal", MFD_CLOEXEC);
    if (call->reply_fd < 0 || ftruncate(call->reply_fd, SIM_JOURNAL_BYTES))
        return errno;
    memory = mmap(NULL, SIM_JOURNAL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, call->reply_fd, 0);
    if (memory == MAP_FAILED)
        return errno;
    process->journal = memory;
    process->journal->registrations = process->registrations;
    return 0;
}

void journal_close(struct process *process)
{
    if (!process->journal)
        return;
    journal_audit(process);
    munmap(process->journal, SIM_JOURNAL_BYTES);
    process->journal = NULL;
}

void journal_audit(struct process *process)
{
    uint64_t *words;
    bool rung = false;

    if (!process->journal)
        return;
    words = (uint64_t *)((char *)process->journal + SIM_STRAY_OFFSET);
    for (size_t i = 0; i < process->sim->page_bytes / sizeof(*words); i++)
        rung |= words[i] && __atomic_exchange_n(&words[i], 0, __ATOMIC_RELAXED);
    if (rung)
        violation(process, "a forked child rang one of its parent's doorbells, and nothing was "
                           "sent; a child must open the device itself");
}

static void add_hole(struct mr *mr, struct hole lost)
{
    struct hole *hole;

    if (lost.end <= mr->memory.address || lost.start >= mr->memory.address + mr->memory.length)
        return;
    SLIST_FOREACH(hole, &mr->holes, link)
        if (hole->start <= lost.start && hole->end >= lost.end &&
            (lost.cause != SIM_LOSS_REMOVE || hole->cause == SIM_LOSS_REMOVE))
            return;
    hole = allocate(sizeof(*hole));
    *hole = lost;
    SLIST_INSERT_HEAD(&mr->holes, hole, link);
}

void journal_read(struct process *process)
{
    struct sim_journal *journal = process->journal;

    for (int i = 0; journal && i < SIM_JOURNAL_LOSSES; i++) {
        uint64_t turn = journal->consumed;
        const struct sim_loss *loss = &journal->losses[turn % SIM_JOURNAL_LOSSES];
        struct mr *mr;

        if (loss->written != turn + 1)
            return;
        LIST_FOREACH(mr, &process->regions, link)
            if (mr->serial <= loss->registrations)
                add_hole(mr, (struct hole){.start = loss->start,
                                           .end = roundup(loss->end, process->sim->page_bytes),
                                           .cause = loss->cause % COUNT_OF(causes)});
        journal->consumed = turn + 1;
    }
}

void journal_watch(struct mr *mr)
{
    struct process *process = mr->memory.process;

    mr->serial = ++process->registrations;
    LIST_INSERT_HEAD(&process->regions, mr, link);
    if (process->journal)
        process->journal->registrations = mr->serial;
}

static void drop_holes(struct mr *mr)
{
    for (struct hole *hole; (hole = SLIST_FIRST(&mr->holes)); free(hole))
        SLIST_REMOVE_HEAD(&mr->holes, link);
}

void journal_forget(struct mr *mr)
{
    drop_holes(mr);
    LIST_REMOVE(mr, link);
}

/* Shared memory keeps its pages while it is not mapped, and may have been mapped again. */
static bool has_same_pages(const struct mr *mr)
{
    const struct hole *hole;
    uint64_t files;

    SLIST_FOREACH(hole, &mr->holes, link)
        if (hole->cause == SIM_LOSS_REMOVE)
            return false;
    return mr->files && process_has_mapped(mr->memory, false, &files) && files == mr->files;
}

bool journal_finds_stale(struct span span)
{
    struct mr *mr = span.mr;
    struct hole *hole;

    if (!mr || !span.process)
        return false;
    journal_read(span.process);
    SLIST_FOREACH(hole, &mr->holes, link)
        if (hole->start < span.address + span.length && hole->end > span.address)
            break;
    if (!hole || hole->reported)
        return hole;
    if (has_same_pages(mr)) {
        drop_holes(mr);
        return false;
    }
    if (context_is_lost(mr->keyed.object.context))
        return true;
    hole->reported = true;
    violation(span.process,
              "the region with key %#" PRIx32 " is stale: its memory at %#" PRIx64
              " was %s while registered, and a NIC would use the old pages; deregister it first, "
              "and register the new memory",
              mr->keyed.key, MAX(hole->start, span.address), causes[hole->cause]);
    return true;
}
