/* Access to other processes' memory. A system call costs more than a small copy, so they batch. */
#include <errno.h>
#include <string.h>

#include "host.h"

#define STALE_BYTE 0xdb /* stands for what pages that are gone once held */

static struct iovec iovec_of(uint64_t address, size_t length)
{
    return (struct iovec){(void *)(uintptr_t)address, length};
}

/* Returns how many of the pairs were copied whole. */
static unsigned transfer(struct process *process, bool writing, const struct iovec *local,
                         const struct iovec *remote, unsigned count)
{
    ssize_t copied;
    unsigned whole = 0;

    if (process->dead)
        return 0;
    copied = writing ? process_vm_writev(process->pid, local, count, remote, count, 0)
                     : process_vm_readv(process->pid, local, count, remote, count, 0);
    if (copied < 0 && (errno == EPERM || errno == ENOSYS)) {
        remark(process,
               "cannot reach its memory: %s. It must descend from rdmx sim and be dumpable, "
               "kernel.yama.ptrace_scope must be 0 or 1, and seccomp must allow process_vm_readv",
               strerror(errno));
        process_mark_dead(process);
    } else if (copied < 0 && errno == ESRCH) {
        process_mark_dead(process);
    }
    for (; whole < count && copied >= (ssize_t)local[whole].iov_len; whole++)
        copied -= (ssize_t)local[whole].iov_len;
    return whole;
}

bool copy_from(struct process *process, uint64_t address, void *to, size_t length)
{
    struct iovec local = {to, length};
    struct iovec remote = iovec_of(address, length);

    return transfer(process, false, &local, &remote, 1);
}

bool copy_to(struct process *process, uint64_t address, const void *from, size_t length)
{
    struct iovec local = {(void *)from, length};
    struct iovec remote = iovec_of(address, length);

    return transfer(process, true, &local, &remote, 1);
}

static void add(struct batch *batch, struct span span, void *buffer)
{
    batch->process = span.process;
    batch->local[batch->count] = (struct iovec){buffer, span.length};
    batch->remote[batch->count++] = iovec_of(span.address, span.length);
}

static bool fits(const struct batch *batch, struct span span)
{
    return batch->process == span.process && batch->count < BATCH_SPANS;
}

void dma_flush(struct sim *sim)
{
    struct batch *batch = &sim->deferred;

    for (unsigned at = 0; at < batch->count; at++) {
        at += transfer(batch->process, batch->writes, batch->local + at, batch->remote + at,
                       batch->count - at);
        if (at < batch->count && !process_is_letting_go(batch->process))
            violation(batch->process, "memory at %p was unmapped or protected while the NIC had it",
                      batch->remote[at].iov_base);
    }
    batch->count = 0;
    sim->staged_bytes = 0;
}

void dma_write(struct sim *sim, struct span to, const void *from)
{
    bool large = to.length > BATCH_BYTES / 8;

    /* A NIC would write to the pages it had pinned, which the program no longer sees. */
    if (!to.length || journal_finds_stale(to))
        return;
    if (!to.process || !sim->deferred.writes || !fits(&sim->deferred, to) ||
        sim->staged_bytes + to.length > BATCH_BYTES)
        dma_flush(sim);
    sim->deferred.writes = true;
    if (!to.process) {
        memcpy((void *)(uintptr_t)to.address, from, to.length);
    } else if (large) {
        add(&sim->deferred, to, (void *)from);
        dma_flush(sim);
    } else {
        add(&sim->deferred, to, memcpy(sim->staging + sim->staged_bytes, from, to.length));
        sim->staged_bytes += to.length;
    }
}

void dma_read_later(struct sim *sim, struct span from, void *to)
{
    if (!from.process || !from.length || journal_finds_stale(from)) {
        dma_read(sim, from, to);
        return;
    }
    if (sim->deferred.writes || !fits(&sim->deferred, from))
        dma_flush(sim);
    sim->deferred.writes = false;
    add(&sim->deferred, from, to);
}

void dma_finish_later_reads(struct sim *sim)
{
    if (!sim->deferred.writes)
        dma_flush(sim);
}

static void run_reads(struct sim *sim)
{
    struct batch *batch = &sim->reads;

    if (batch->count &&
        transfer(batch->process, false, batch->local, batch->remote, batch->count) < batch->count) {
        sim->read_failed = true;
        process_is_letting_go(batch->process);
    }
    batch->count = 0;
}

void dma_read(struct sim *sim, struct span from, void *to)
{
    if (!from.length)
        return;
    if (journal_finds_stale(from)) {
        memset(to, STALE_BYTE, from.length);
        return;
    }
    dma_flush(sim);
    if (!from.process || !fits(&sim->reads, from))
        run_reads(sim);
    if (from.process)
        add(&sim->reads, from, to);
    else
        memcpy(to, (void *)(uintptr_t)from.address, from.length);
}

bool dma_finish_reads(struct sim *sim)
{
    bool failed;

    run_reads(sim);
    failed = sim->read_failed;
    sim->read_failed = false;
    return !failed;
}
