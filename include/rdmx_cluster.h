/* SPDX-License-Identifier: Apache-2.0 */
/**
 * A job of memory nodes and compute nodes: joining it, global addresses, per-thread workers,
 * allocation, named roots and collectives.
 *
 * The rules of rdma.h on errors, options and closing hold here too.
 *
 * Threads. A cluster serves any number of threads, except that one at a time reserves, joins or is
 * in a collective. A worker is used by one thread at a time, and may move between threads.
 *
 * Timeouts. The cluster's calls sleep while they wait, and most callers give them RDMX_JOB_TIMEOUT.
 * A worker's calls wait as a QP's do.
 *
 * Before the join has succeeded, a call that needs the job gives -ENOTCONN.
 *
 * No node is special. One memory node at a time coordinates the job, and if it is lost, another
 * takes over while the cluster's calls wait. They give -EHOSTDOWN when no memory node is left.
 *
 * Replicas. With more than one, the job's memory is that of its groups. Each has a node number from
 * RDMX_FIRST_GROUP on, and outlives all but one of the memory nodes that hold its copies.
 *
 * A child of fork() cannot use its parent's cluster or workers (-EBADF), and closing them there
 * does nothing.
 */
#ifndef RDMX_CLUSTER_H
#define RDMX_CLUSTER_H

#include <sys/uio.h>

#include "rdma.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rdmx_cluster;
struct rdmx_worker;

/** As the @timeout_us of a call on a cluster, a worker or a task: the cluster's own. */
#define RDMX_JOB_TIMEOUT (RDMX_FOREVER - 1)

/* ---- Global addresses ---- */

/**
 * A byte of a memory node: the offset in bits 0 to 46, the space in bit 47 and the node above it.
 * Zero is null.
 */
struct rdmx_gaddr {
    uint64_t raw;
};

enum rdmx_space {
    RDMX_HOST,
    RDMX_ON_CHIP,
};

#define RDMX_OFFSET_BITS 47

/** Each node's host space starts with this many bytes that only the library uses. */
#define RDMX_HOST_START 4096

/** The address of @offset, which is below 2^47, in a space of the memory node numbered @node. */
RDMX_HEADER_FN struct rdmx_gaddr rdmx_gaddr_make(uint32_t node, unsigned space, uint64_t offset)
{
    struct rdmx_gaddr addr = {((uint64_t)node << 1 | space) << RDMX_OFFSET_BITS | offset};

    return addr;
}

RDMX_HEADER_FN uint32_t rdmx_gaddr_node(struct rdmx_gaddr addr)
{
    return (uint32_t)(addr.raw >> (RDMX_OFFSET_BITS + 1));
}

RDMX_HEADER_FN unsigned rdmx_gaddr_space(struct rdmx_gaddr addr)
{
    return (unsigned)(addr.raw >> RDMX_OFFSET_BITS) & 1;
}

RDMX_HEADER_FN uint64_t rdmx_gaddr_offset(struct rdmx_gaddr addr)
{
    return addr.raw & ((UINT64_C(1) << RDMX_OFFSET_BITS) - 1);
}

/** @addr, moved on by @bytes. */
RDMX_HEADER_FN struct rdmx_gaddr rdmx_gaddr_add(struct rdmx_gaddr addr, uint64_t bytes)
{
    addr.raw += bytes;
    return addr;
}

/* ---- Joining ---- */

#define RDMX_MAX_NODES      4096 /* of each role */
#define RDMX_MAX_NAME_BYTES 128  /* bytes in the name of a job or a root */
#define RDMX_MAX_REPLICAS   3
#define RDMX_FIRST_GROUP    RDMX_MAX_NODES /* the node number of a replicated job's first group */

enum rdmx_role {
    RDMX_COMPUTE = 1 << 0,
    RDMX_MEMORY = 1 << 1,
};

enum rdmx_transport {
    RDMX_TRANSPORT_RC = 1, /* a worker has a QP for each memory node */
    RDMX_TRANSPORT_DC,     /* a worker has up to eight QPs, which the nodes share in turn */
};

enum rdmx_cluster_flags {
    RDMX_CLUSTER_RANK = 1 << 0,       /* use rank, which may well be zero */
    RDMX_CLUSTER_NO_ON_CHIP = 1 << 1, /* serve no on-chip memory */
    RDMX_CLUSTER_NO_ATOMICS = 1 << 2, /* so it may join on iWARP ($RDMX_NO_ATOMICS=1) */
};

struct rdmx_cluster_opts {
    size_t size;
    const char *memcached; /* "host:port" or a socket's path ($RDMX_MEMCACHED); no default */
    const char *job;       /* letters, digits and "-_.:/@+" ($RDMX_JOB); default "default" */
    struct rdmx_ctx *ctx;  /* stays open as long as the cluster; default: one of its own */

    /* What a memory node serves. Nothing else may use the first RDMX_HOST_START bytes. */
    void *memory;           /* aligned to 8 bytes at least; default: as from rdmx_mr_alloc() */
    uint64_t memory_bytes;  /* default 256 MiB */
    uint64_t on_chip_bytes; /* default: as much as can be had, up to 128 KiB */

    /* These two variables are in seconds, or "never" for RDMX_FOREVER. */
    uint64_t timeout_us;         /* default 60 s ($RDMX_TIMEOUT) */
    uint64_t failure_timeout_us; /* of silence; default 3 s ($RDMX_FAILURE_TIMEOUT) */
    uint32_t roles;              /* enum rdmx_role, one or both; default RDMX_COMPUTE */
    uint32_t flags;              /* enum rdmx_cluster_flags */
    uint32_t memory_nodes;       /* default 1 ($RDMX_MEMORY_NODES) */
    uint32_t compute_nodes;      /* those that start the job; default 1 ($RDMX_COMPUTE_NODES) */
    uint32_t rank;      /* in each role ($RDMX_RANK); default: MPI's or Slurm's, else by arrival */
    uint32_t transport; /* enum rdmx_transport; default RC ($RDMX_TRANSPORT, "rc" or "dc") */

    /*
     * Local ports for workers to spread over and to fail over to, such as "mlx5_0:1,mlx5_1" or "*"
     * ($RDMX_PORTS); default: the context's alone. It is ignored on shm and tcp.
     */
    const char *ports;

    /*
     * An etcd to meet in, in place of memcached: its members as "host:port[,host:port...]"
     * ($RDMX_ETCD). Set at most one of the two. Either wins over both variables, and of those
     * $RDMX_ETCD wins. A library that was built without etcd refuses it with -EOPNOTSUPP.
     */
    const char *etcd;

    /*
     * Copies of all memory ($RDMX_REPLICAS); default 1. Each so many of the founding memory nodes
     * make a group. The rest, and late ones, are spares.
     */
    uint32_t replicas;
    uint32_t reserved;
};

/**
 * Prepare this process's part in a job: its context and, on a memory node, its memory. Nobody hears
 * of it before rdmx_cluster_join().
 * Returns 0, -ENOSPC (less on-chip memory is free than was stated), -EOPNOTSUPP (the device lacks
 * that or DC), -ENODEV (a name in ports matches none), or as rdmx_ctx_open() and rdmx_mr_alloc().
 */
int rdmx_cluster_open(const struct rdmx_cluster_opts *opts, struct rdmx_cluster **out);

/** Leave the job, once its workers and lock tables have closed. A node's memory goes with it. */
void rdmx_cluster_close(struct rdmx_cluster *cluster);

/**
 * Before joining, keep @len bytes of one of this memory node's spaces from the allocator. Ranges
 * follow each other from the start of the space, so equal calls give equal offsets on every node.
 * @align is a power of two, or zero for 8.
 * Returns 0, -ENOSPC, -EISCONN (too late) or -EOPNOTSUPP (the job has replicas).
 */
int rdmx_cluster_reserve(struct rdmx_cluster *cluster, unsigned space, uint64_t len, uint64_t align,
                         uint64_t *offset);

/**
 * The region behind one of this node's spaces, to fill or inspect; NULL if there is none.
 * With replicas it must stay zero until the join, and is then only to inspect.
 */
struct rdmx_mr *rdmx_cluster_mr(struct rdmx_cluster *cluster, unsigned space);

/**
 * Announce this process and wait until the job has its founding nodes. A node may also join a
 * running job. A compute node then gets the rank of one that died, or else a rank past
 * compute_nodes. A memory node gets a number that no node has had. Returns 0 or:
 *
 *   -ETIMEDOUT     the sentence says who is missing; another call waits on
 *   -ECONNREFUSED  the job store, which is memcached or etcd, cannot be reached
 *   -EOPNOTSUPP    memcached has no compare-and-swap, or iWARP lacks the atomics that a job needs
 *   -EADDRINUSE    the rank is taken
 *   -ENOSPC        a spare is smaller than every group
 *   -EINVAL        this process and the job disagree on the number of founding nodes or replicas
 */
int rdmx_cluster_join(struct rdmx_cluster *cluster, uint64_t timeout_us);

/**
 * Sleep until the job ends: when all its compute nodes have left or, if one died instead, when none
 * has been there for the cluster's timeout. A node with both roles leaves as a compute node by this
 * call. Returns 0, -ETIMEDOUT (it is still running) or -EHOSTDOWN (it ended by a death, or has
 * given this node up for dead).
 */
int rdmx_cluster_serve(struct rdmx_cluster *cluster, uint64_t timeout_us);

/** This process's place in its job. The pointers last as long as the cluster. */
struct rdmx_cluster_info {
    size_t size;
    struct rdmx_ctx *ctx;
    const char *job;
    uint64_t timeout_us;  /* what RDMX_JOB_TIMEOUT stands for */
    uint32_t id;          /* see struct rdmx_member; 0 before joining */
    int32_t memory_rank;  /* its node in global addresses; -1 before joining, or without the role */
    int32_t compute_rank; /* likewise */
    uint32_t memory_nodes; /* that founded the job, as is the next */
    uint32_t compute_nodes;
    uint32_t transport;        /* enum rdmx_transport */
    uint32_t all_memory_nodes; /* that it has had, late ones included: their numbers are below it */
    uint32_t coordinator;      /* the id of that memory node */
    uint64_t view;             /* grows whenever a memory node enters or leaves the job's view */
    uint32_t replicas;
    uint32_t groups; /* 0 unless there are several replicas */
};

/** Describe @cluster in @info, whose size the caller sets. Returns 0. */
int rdmx_cluster_query(struct rdmx_cluster *cluster, struct rdmx_cluster_info *info);

#define RDMX_MAX_REGIONS 256

/**
 * Let every worker use @mr, a region of the cluster's context, for local buffers. On success the
 * cluster owns @mr, and closes it. Returns 0, -ENOSPC (there are RDMX_MAX_REGIONS) or -ENOMEM (it
 * cannot be pinned for a further port).
 */
int rdmx_cluster_add_mr(struct rdmx_cluster *cluster, struct rdmx_mr *mr);

/* ---- Members and failures ---- */

enum rdmx_member_state {
    RDMX_ALIVE = 1,
    RDMX_SILENT,  /* stopped or cut off: it may come back, and a NIC goes on serving its memory */
    RDMX_REVOKED, /* see rdmx_cluster_revoke() */
    RDMX_DEAD,    /* it ended without closing its cluster, or its host turns the job away */
    RDMX_LEFT,
};

/** What a memory node of a replicated job holds. */
enum rdmx_copy {
    RDMX_NO_COPY, /* a spare, or no living memory node of such a job */
    RDMX_FILLING, /* a copy that is not whole yet */
    RDMX_BACKUP,
    RDMX_PRIMARY, /* the copy that is read and locked */
};

/** One process of a job. */
struct rdmx_member {
    uint32_t id;           /* 1 to 65535, in order of arrival, and never reused within the job */
    uint32_t state;        /* enum rdmx_member_state */
    int32_t memory_rank;   /* -1 without the role */
    int32_t compute_rank;  /* likewise */
    uint64_t memory_bytes; /* where its spaces end */
    uint64_t on_chip_bytes;
    char host[64];
    uint32_t pid;
    uint32_t on_chip; /* enum rdmx_support: of a memory node's device, as is the next */
    uint32_t masked_atomics;
    uint32_t copy;  /* enum rdmx_copy */
    uint32_t group; /* of that copy, as a node number; or 0 */
    uint32_t reserved[3];
};

/** Describe the process numbered @id. Returns 0 or -ESRCH. */
int rdmx_cluster_member(struct rdmx_cluster *cluster, uint32_t id, struct rdmx_member *out);

/**
 * Describe the latest process to hold @rank in one @role. For a group's number that is its latest
 * primary, with the sizes of the group's spaces. Returns 0 or -ESRCH.
 */
int rdmx_cluster_node(struct rdmx_cluster *cluster, unsigned role, uint32_t rank,
                      struct rdmx_member *out);

/**
 * Describe up to @max of the processes that have neither died nor left, this one included, in the
 * order of their ids. Returns how many there are in all.
 */
int rdmx_cluster_members(struct rdmx_cluster *cluster, int max, struct rdmx_member *out);

/** Returns a descriptor, owned by @cluster, that is readable while an event is waiting. */
int rdmx_cluster_event_fd(struct rdmx_cluster *cluster);

/**
 * Take the next event without waiting: another process, as it was when it joined or changed its
 * state. The latest 65536 are kept. Returns 1, or 0 if there is none.
 */
int rdmx_cluster_poll_event(struct rdmx_cluster *cluster, struct rdmx_member *out);

/**
 * Fence off the compute process @id: shut it out of the job's memory for good, and wait until every
 * living memory node has confirmed that nothing more of it can land there.
 * Returns 0, -ESRCH, -ETIMEDOUT, -EKEYREVOKED (this process was revoked first) or, on shm, -EBUSY
 * (it is not dead, so it cannot be shut out).
 */
int rdmx_cluster_revoke(struct rdmx_cluster *cluster, uint32_t id, uint64_t timeout_us);

/* ---- Roots, records and collectives ---- */

/** Give @addr a name for the rest of the job. Returns 0 or -EEXIST (the name has an address). */
int rdmx_cluster_publish(struct rdmx_cluster *cluster, const char *name, struct rdmx_gaddr addr);

/** Wait until @name is published, and get its address. Returns 0 or -ETIMEDOUT. */
int rdmx_cluster_lookup(struct rdmx_cluster *cluster, const char *name, uint64_t timeout_us,
                        struct rdmx_gaddr *out);

#define RDMX_MAX_RECORD_BYTES 4096

/**
 * Read the job's record @name as it is now, and its @version. One that was never written is empty,
 * with version 0. Records are apart from roots, and a job has up to 4096 of each.
 * Returns its length, -EMSGSIZE (that exceeds @size, and nothing was copied) or -ETIMEDOUT.
 */
int rdmx_cluster_get(struct rdmx_cluster *cluster, const char *name, void *value, size_t size,
                     uint64_t *version, uint64_t timeout_us);

/**
 * Replace the record @name if it still has @version, which then grows by one. Returns 0, -ESTALE
 * (it has another), -EMSGSIZE, -ENOSPC, -EKEYREVOKED or -ETIMEDOUT (it may yet be replaced).
 */
int rdmx_cluster_swap(struct rdmx_cluster *cluster, const char *name, const void *value, size_t len,
                      uint64_t version, uint64_t timeout_us);

/**
 * A barrier over the living: wait until every compute process of the job, late ones included, has
 * made this call, died or left. One that is silent when all the others have come is revoked.
 * Returns how many met, -ETIMEDOUT (as below) or -EPERM (this process no longer computes).
 */
int rdmx_cluster_meet(struct rdmx_cluster *cluster, uint64_t timeout_us);

/**
 * Collectives: each compute rank below compute_nodes makes the same calls in the same order. They
 * wait for no operation of any worker. Each returns 0 or:
 *
 *   -ETIMEDOUT  the sentence says who is missing; the same call again waits on
 *   -EHOSTDOWN  a node that was to take part died or left; the sentence says which
 *   -EINVAL     the nodes made different calls
 *   -EPERM      this process has no such rank
 */
int rdmx_cluster_barrier(struct rdmx_cluster *cluster, uint64_t timeout_us);

/** Replace each of @count values with its sum over the nodes, modulo 2^64. At most 16 MiB. */
int rdmx_cluster_sum(struct rdmx_cluster *cluster, uint64_t *values, size_t count,
                     uint64_t timeout_us);

/** Collect every node's @len bytes in @all, by rank. At most 16 MiB each, and 1 GiB in all. */
int rdmx_cluster_allgather(struct rdmx_cluster *cluster, void *all, const void *mine, size_t len,
                           uint64_t timeout_us);

/* ---- Workers ---- */

enum rdmx_worker_flags {
    /** On a fiber, blocking calls hold the thread: only the waits of rdmx_fiber.h give way. */
    RDMX_WORKER_HOLD_THREAD = 1 << 0,
};

struct rdmx_worker_opts {
    size_t size;
    uint64_t scratch_bytes; /* default 256 KiB */
    uint64_t chunk_bytes;   /* the most retired, or up to 64 KiB claimed ahead; default 1 MiB */
    uint64_t timeout_us;    /* of a blocking operation, or of connecting; default 10 s */
    uint32_t depth;         /* operations in one submit, on each QP; default 128 */
    uint32_t max_sge;       /* as in struct rdmx_qp_opts; so is the next */
    uint32_t max_inline;
    uint32_t reserved;
    uint32_t flags;       /* enum rdmx_worker_flags */
    uint32_t stack_bytes; /* of each fiber: at least 32 KiB; default 256 KiB */
};

/**
 * Open a worker on a compute node that has joined: queues of its own, connected to the memory nodes
 * that answer. Returns 0, -ENOTCONN (not joined), -EPERM (no compute node), -ENETDOWN (none of
 * several ports is up) or -EKEYREVOKED.
 */
int rdmx_worker_open(struct rdmx_cluster *cluster, const struct rdmx_worker_opts *opts,
                     struct rdmx_worker **out);

/** Close @worker and take back its buffers. What is in flight may or may not take effect. */
void rdmx_worker_close(struct rdmx_worker *worker);

struct rdmx_cluster *rdmx_worker_cluster(const struct rdmx_worker *worker);

/** The context of the port that @worker uses now. It lasts as long as the cluster. */
struct rdmx_ctx *rdmx_worker_ctx(const struct rdmx_worker *worker);

/** The worker's scratch_bytes of registered, page-aligned memory, all the caller's to divide. */
void *rdmx_worker_scratch(const struct rdmx_worker *worker);

/** As the node of an allocation: each founding node or group in turn, unless full or gone. */
#define RDMX_ANY_NODE UINT32_MAX

/** Likewise, and the memory nodes that joined late too. */
#define RDMX_ANY_LIVE_NODE (UINT32_MAX - 1)

/**
 * Allocate @len bytes in a space of @node, without that node's CPU. It blocks only when the
 * worker's cache has no room. @align applies to the offset: a power of two, or zero for 8. Memory
 * that was never used is zero, unless its node supplied it; what was freed is not cleared. Before
 * it fails, it has the job's workers give back their caches, waits for retired memory, and has
 * silent compute nodes fenced off. Returns 0, or as a blocking operation, or:
 *
 *   -ENOSPC     no free range is long enough
 *   -EAGAIN     also: retired memory would do, once this worker has left its read sections
 *   -ETIMEDOUT  also: it would, but another worker stays in a read section
 */
int rdmx_worker_alloc(struct rdmx_worker *worker, uint32_t node, unsigned space, uint64_t len,
                      uint64_t align, struct rdmx_gaddr *out);

/**
 * Give back what any worker of the job allocated, with the same @len. Nothing may use it any more.
 * It may block, but not inside an open chain. Returns 0, or -ERANGE if it finds that no such block
 * is allocated, which changes nothing. A stream of frees is checked in batches: a bad one among
 * those returns 0, and is reported by rdmx_worker_settle() and rdmx_worker_usage().
 *
 * Some bad frees go unnoticed, and can give a block two owners: that of a block which was handed
 * out again or is in another worker's cache and, with several workers, a small block's second free
 * or one with a wrong length.
 */
int rdmx_worker_free(struct rdmx_worker *worker, struct rdmx_gaddr addr, uint64_t len);

/**
 * Like rdmx_worker_free(), for a caller that is sure of the block. The worker may hand it out again
 * unchecked, so replacing one block by another as long costs no round trip.
 */
int rdmx_worker_recycle(struct rdmx_worker *worker, struct rdmx_gaddr addr, uint64_t len);

/**
 * Like rdmx_worker_free(), for memory that others may still be reading: it is reused only after
 * every read section that is open now, anywhere in the job, has ended. Call it once the operation
 * that unlinked the memory has completed.
 */
int rdmx_worker_retire(struct rdmx_worker *worker, struct rdmx_gaddr addr, uint64_t len);

/**
 * Give back all that @worker caches, so that its death would lose nothing. Closing does so too.
 * Returns 0, -ERANGE (one of its batched frees since the last call was bad; the sentence says
 * which), or as a blocking operation.
 */
int rdmx_worker_settle(struct rdmx_worker *worker);

/** How one space of a memory node is used. The four counts after the total add up to it. */
struct rdmx_usage {
    size_t size;
    uint64_t total_bytes;  /* the space, less what is reserved */
    uint64_t live_bytes;   /* allocated, or lost with a killed worker's cache */
    uint64_t cached_bytes; /* by living workers: claimed ahead, or freed and not yet recorded */
    uint64_t retired_bytes;
    uint64_t free_bytes;
    uint64_t bad_frees; /* frees and retirements, by any worker, of what was not allocated */
};

/**
 * Fill in @usage, whose size the caller sets. It counts the caches by having all workers give them
 * back, and is exact if none allocates or frees meanwhile. Returns 0, -ERANGE (no such node),
 * -ETIMEDOUT (a compute process is silent), or as a blocking operation.
 */
int rdmx_worker_usage(struct rdmx_worker *worker, uint32_t node, unsigned space,
                      struct rdmx_usage *usage);

/**
 * Open a read section, before reading the address of anything that may be retired, and end it when
 * the operations on that have ended. Sections may overlap in any order, and cost no remote
 * operation. Entering returns a ticket for leaving, which returns 0.
 */
int rdmx_worker_enter(struct rdmx_worker *worker);
int rdmx_worker_leave(struct rdmx_worker *worker, int ticket);

/* ---- Operations ---- */

/**
 * Each call below is its rdmx_qp_ namesake, with the same flags, order, refusals and completions.
 * A completion's peer is the memory node, and its qp is not the caller's to use. A blocking call
 * first sends what is queued for every node, and waits only on its own.
 *
 * A local buffer lies in the worker's scratch, memory borrowed from it, a region added to the
 * cluster or this node's own host space. It may lie anywhere if it is a source with RDMX_INLINE, or
 * if the call has RDMX_WAIT and such buffers come to at most RDMX_BOUNCE_BYTES. A NULL `old`
 * discards an atomic's result.
 *
 * A failure stops the connection to its node (over DC, to every eighth) and flushes what is behind
 * it. Once those completions have been polled, the next operation connects again. If the worker's
 * port is down and the cluster has another, the failure stops all its connections, and they are
 * made through that.
 *
 * There are these further refusals, after which the worker is as usable as before:
 *
 *   -ERANGE       a global address is null, or its range is not within a node's space
 *   -EFAULT       a local buffer is not registered
 *   -EXDEV        a chain spans nodes
 *   -EAGAIN       also: the connection has stopped, and there are failures to poll
 *   -EHOSTDOWN    the node died or left
 *   -EKEYREVOKED  this process was revoked
 *   -ETIMEDOUT    the node did not answer in time when connecting again
 *   -ENETDOWN     the cluster has several ports, and none is up
 *   -EOPNOTSUPP   on a group: an atomic, a write without RDMX_SOLE_WRITER, or a read with none of
 *                 RDMX_SIGNAL, RDMX_WAIT and RDMX_LINK
 *
 * On a group, a blocking call goes on through a failover unless it ends a chain. Any other read may
 * then fail, mostly with -ESTALE, and can be posted again. -EHOSTDOWN says that no copy is left.
 */
#define RDMX_BOUNCE_BYTES 4096

/**
 * Beside RDMX_WAIT in rdmx_worker_write() and rdmx_worker_write_many(): nobody else writes these
 * bytes during the call, as when nothing refers to them yet. That lets it write to a group. A lock
 * does not make a sole writer, since it can be lost with a primary at any moment.
 */
#define RDMX_SOLE_WRITER (1U << 16)

int rdmx_worker_read(struct rdmx_worker *worker, void *dst, struct rdmx_gaddr src, size_t len,
                     uint64_t tag, unsigned flags);
int rdmx_worker_write(struct rdmx_worker *worker, struct rdmx_gaddr dst, const void *src,
                      size_t len, uint64_t tag, unsigned flags);
int rdmx_worker_cas(struct rdmx_worker *worker, struct rdmx_gaddr word, uint64_t expect,
                    uint64_t desired, uint64_t *old, uint64_t tag, unsigned flags);
int rdmx_worker_faa(struct rdmx_worker *worker, struct rdmx_gaddr word, uint64_t add, uint64_t *old,
                    uint64_t tag, unsigned flags);

/** A struct rdmx_cas by global address. The next four follow their namesakes likewise. */
struct rdmx_gcas {
    struct rdmx_gaddr word;
    uint64_t *old;
    uint64_t expect;
    uint64_t desired;
    uint64_t compare_mask;
    uint64_t swap_mask;
};

struct rdmx_gfaa {
    struct rdmx_gaddr word;
    uint64_t *old;
    uint64_t add;
    uint64_t boundary;
};

struct rdmx_wide_gcas {
    struct rdmx_gaddr word;
    uint64_t *old; /* two words */
    uint64_t expect[2];
    uint64_t desired[2];
    uint64_t compare_mask[2];
    uint64_t swap_mask[2];
};

struct rdmx_wide_gfaa {
    struct rdmx_gaddr word;
    uint64_t *old; /* two words */
    uint64_t add[2];
    uint64_t boundary[2];
};

struct rdmx_gxfer {
    void *local;
    struct rdmx_gaddr remote;
    size_t len;
    uint64_t reserved;
};

int rdmx_worker_masked_cas(struct rdmx_worker *worker, const struct rdmx_gcas *cas, uint64_t tag,
                           unsigned flags);
int rdmx_worker_masked_faa(struct rdmx_worker *worker, const struct rdmx_gfaa *faa, uint64_t tag,
                           unsigned flags);
int rdmx_worker_wide_cas(struct rdmx_worker *worker, const struct rdmx_wide_gcas *cas, uint64_t tag,
                         unsigned flags);
int rdmx_worker_wide_faa(struct rdmx_worker *worker, const struct rdmx_wide_gfaa *faa, uint64_t tag,
                         unsigned flags);

int rdmx_worker_readv(struct rdmx_worker *worker, const struct iovec *dst, size_t count,
                      struct rdmx_gaddr src, uint64_t tag, unsigned flags);
int rdmx_worker_writev(struct rdmx_worker *worker, struct rdmx_gaddr dst, const struct iovec *src,
                       size_t count, uint64_t tag, unsigned flags);

int rdmx_worker_cas_read(struct rdmx_worker *worker, const struct rdmx_gcas *cas,
                         const struct rdmx_gxfer *read, uint64_t tag, unsigned flags);
int rdmx_worker_write_cas(struct rdmx_worker *worker, const struct rdmx_gxfer *write,
                          const struct rdmx_gcas *cas, uint64_t tag, unsigned flags);
int rdmx_worker_write_faa(struct rdmx_worker *worker, const struct rdmx_gxfer *write,
                          const struct rdmx_gfaa *faa, uint64_t tag, unsigned flags);

/**
 * A batch holds up to the worker's depth, and may span nodes unless it is part of a chain. It still
 * completes at most once, when every node's share has ended.
 */
int rdmx_worker_read_many(struct rdmx_worker *worker, const struct rdmx_gxfer *reads, size_t count,
                          uint64_t tag, unsigned flags);
int rdmx_worker_write_many(struct rdmx_worker *worker, const struct rdmx_gxfer *writes,
                           size_t count, uint64_t tag, unsigned flags);

/** What one post gives one step of a worker's prepared request. */
struct rdmx_gpatch {
    void *local;
    struct rdmx_gaddr remote;
    uint64_t expect; /* of a CAS */
    uint64_t value;  /* what a CAS stores, or an FAA adds */
};

/**
 * As rdmx_qp_prepare() and rdmx_qp_post(). The steps' local and remote are not used: each post
 * gives whole addresses, all on any one node. Any worker can post what a worker has prepared, and
 * no QP can. rdmx_prepared_close() closes it.
 */
int rdmx_worker_prepare(struct rdmx_worker *worker, const struct rdmx_step *steps, size_t count,
                        struct rdmx_prepared **out);
int rdmx_worker_post(struct rdmx_worker *worker, const struct rdmx_prepared *prepared,
                     const struct rdmx_gpatch *patches, uint64_t tag, unsigned flags);

/** Send all that is queued, with one doorbell for each QP. Returns as rdmx_qp_submit(). */
int rdmx_worker_submit(struct rdmx_worker *worker);
void rdmx_worker_discard(struct rdmx_worker *worker);

/** Returns how many more operations can be queued for @node now, or why none can. */
int rdmx_worker_room(struct rdmx_worker *worker, uint32_t node);

/** As rdmx_cq_poll() and rdmx_cq_wait(), for all nodes. */
int rdmx_worker_poll(struct rdmx_worker *worker, int max, struct rdmx_completion *out);
int rdmx_worker_wait(struct rdmx_worker *worker, int max, uint64_t timeout_us,
                     struct rdmx_completion *out);

/**
 * Submit, then block until every operation has ended, signalled or not, so that all buffers are
 * free. Completions stay for the next poll. Returns 0, or the status of a failure among them.
 */
int rdmx_worker_drain(struct rdmx_worker *worker);

/** The sum of its QPs' counters, the allocator's own operations included. Returns 0. */
int rdmx_worker_counters(const struct rdmx_worker *worker, struct rdmx_counters *counters);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
