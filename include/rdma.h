/* SPDX-License-Identifier: Apache-2.0 */
/**
 * One-sided RDMA primitives: contexts, regions, queues and the operations on them.
 *
 * These rules hold for every call.
 *
 * Errors. A call returns zero or a count, or a negative errno; rdmx_last_error() then has the cause
 * and the cure. Beside those it lists, any call may give -EINVAL (a NULL argument, an unknown flag,
 * a value out of range), and one that creates something -ENOMEM or the device's own error.
 *
 * Options. Set `size` to the struct's sizeof. A field left zero takes its default, and a NULL
 * pointer takes all defaults. Fields named `reserved` are left zero; an operation does not check
 * its own, so those gain a meaning only under a new flag. A struct that has a `size` may grow in
 * later releases, and no other changes its length.
 *
 * Timeouts. An argument @timeout_us of zero does not wait, and RDMX_FOREVER, which is what -1
 * converts to, has no limit. In a struct, zero takes the default as in any other field.
 *
 * Threads. A context, its regions and its address handles serve any number of threads. A CQ, the
 * QPs that complete to it and their SRQs are used by one thread at a time, and may move between
 * threads. The child of a fork() opens its own context and leaves its parent's handles alone.
 *
 * Closing. Handles close in any order, and closing NULL does nothing. What another open handle
 * still needs lives on until that one closes.
 */
#ifndef RDMX_RDMA_H
#define RDMX_RDMA_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The library exports a twin of each function defined in a header, for language bindings. */
#ifndef RDMX_HEADER_FN
#define RDMX_HEADER_FN static inline
#endif

#define RDMX_FOREVER UINT64_MAX

struct rdmx_ctx;
struct rdmx_mr;
struct rdmx_cq;
struct rdmx_srq;
struct rdmx_qp;
struct rdmx_ah;

/** The version of these headers. A library of the same soname and no lower version will do. */
#define RDMX_VERSION_MAJOR 2
#define RDMX_VERSION_MINOR 0
#define RDMX_VERSION_PATCH 0

/** The version of the library that is running, as "MAJOR.MINOR.PATCH". */
const char *rdmx_version(void);

/** One sentence on this thread's latest failed call. It lasts until the thread's next call. */
const char *rdmx_last_error(void);

enum rdmx_log_level {
    RDMX_LOG_ERROR = 1, /* a failure that no call could return */
    RDMX_LOG_WARN,      /* something that the library worked around */
    RDMX_LOG_INFO,      /* what it chose, and who came and went */
    RDMX_LOG_DEBUG,     /* also the sentences of failed calls */
};

/**
 * Takes one line of the log, which has no newline and lasts until the handler returns. It runs on
 * any thread or fiber, the library's own threads included, and on several at once. The library may
 * hold locks meanwhile, so the handler must not call it, and should not wait long.
 */
typedef void rdmx_log_handler(uint32_t level, const char *line);

/**
 * Send this process's log to @handler, or to standard error if that is NULL. Lines up to @level are
 * logged. Zero takes the level from $RDMX_LOG; where that is not set, a handler gets errors and
 * warnings, and standard error nothing. Any thread may call this at any time, but a line that is
 * being logged may still reach the former handler. Returns 0.
 */
int rdmx_log_set(rdmx_log_handler *handler, uint32_t level);

/* ---- Contexts ---- */

enum rdmx_ctx_flags {
    RDMX_CTX_NATIVE_ONLY = 1 << 0, /* what would be emulated is absent ($RDMX_NATIVE_ONLY=1) */
    RDMX_CTX_GID_INDEX = 1 << 1,   /* use gid_index, which may well be zero */
    RDMX_CTX_IN_ORDER = 1 << 2,    /* you vouch that writes land in order ($RDMX_IN_ORDER=1) */
    RDMX_CTX_MIGRATE = 1 << 3,     /* connections may move to another port ($RDMX_MIGRATE=1) */
    RDMX_CTX_CM = 1 << 4,          /* RC QPs connect by rdma_cm, as on iWARP ($RDMX_CM=1) */
};

/** Options in code win over variables, those over the settings file, and that over detection. */
struct rdmx_ctx_opts {
    size_t size;
    const char *device;      /* "mlx5_1", "mlx5_1:2", "shm" or "tcp[:ADDRESS]" ($RDMX_DEVICE) */
    const char *backend;     /* "verbs" or "mlx5" ($RDMX_BACKEND) */
    const char *include;     /* detect only among these: "mlx5_*,rxe0:1" ($RDMX_INCLUDE) */
    const char *exclude;     /* never detect these ($RDMX_EXCLUDE) */
    const char *settings;    /* an INI file of settings by vendor and part ($RDMX_SETTINGS) */
    uint32_t flags;          /* enum rdmx_ctx_flags */
    uint32_t gid_index;      /* default: RoCE v2 over IPv4, if there is one ($RDMX_GID_INDEX) */
    uint32_t mtu_bytes;      /* 256 to 4096; default: the port's ($RDMX_MTU) */
    uint32_t pkey;           /* the partition; default: the port's first */
    uint32_t service_level;  /* 0 to 15 */
    uint32_t traffic_class;  /* 0 to 255 */
    uint32_t path_bits;      /* the low bits of the source LID */
    uint32_t read_depth;     /* READs and atomics in flight on a QP; default 16 */
    uint32_t ack_timeout_us; /* one attempt to reach a peer, rounded up; default 67000 */
    uint32_t attempts;       /* 1 to 7, before -EHOSTUNREACH; default 7 */
    uint32_t rnr_delay_us;   /* pause after a send finds no receive, rounded up; default 40000 */
    uint32_t rnr_attempts;   /* 1 to 7, before -ENOBUFS; default 7 */
    const char *xrc_domain;  /* a file that stands for it; default: its own ($RDMX_XRC_DOMAIN) */
};

/**
 * Open a device: the one named, else the fastest active port, else shared memory if the host has no
 * RDMA device at all. A host whose devices are unusable gets an error, never shared memory. TCP is
 * used only if it is named. It listens on ADDRESS, else on the address that reaches $RDMX_ETCD or
 * $RDMX_MEMCACHED, else on loopback.
 * Returns 0, -ENODEV (no such device or address), -ENETDOWN (no active port, or no route), -EACCES
 * (no right to the device) or -EOPNOTSUPP (the device cannot run that back end, or has no XRC or no
 * path to migrate to).
 */
int rdmx_ctx_open(const struct rdmx_ctx_opts *opts, struct rdmx_ctx **out);
void rdmx_ctx_close(struct rdmx_ctx *ctx);

enum rdmx_support {
    RDMX_ABSENT,
    RDMX_EMULATED,
    RDMX_NATIVE,
};

enum rdmx_link_layer {
    RDMX_LINK_LAYER_SHM = 1,
    RDMX_LINK_LAYER_INFINIBAND,
    RDMX_LINK_LAYER_ROCE,
    RDMX_LINK_LAYER_TCP,
    RDMX_LINK_LAYER_IWARP,
};

/** What a context chose and what it can do. The strings last as long as the context. */
struct rdmx_ctx_info {
    size_t size;
    const char *device;
    const char *backend;        /* "shm", "tcp", "verbs" or "mlx5" */
    const char *reason;         /* why this device and this back end */
    uint64_t on_chip_bytes;     /* all that the device has, shared among its users */
    uint32_t link;              /* enum rdmx_link_layer */
    uint32_t port;              /* from 1 */
    int32_t gid_index;          /* -1 if none is used */
    int32_t numa_node;          /* -1 if unknown */
    uint32_t mtu_bytes;         /* also the limit of a UD message */
    uint32_t max_message_bytes; /* the limit of any other operation */
    uint32_t max_depth;         /* of a QP or an SRQ */
    uint32_t max_cq_depth;
    uint32_t max_sge;
    uint32_t untorn_bytes;   /* an aligned block this large is read and written whole: 8 or 64 */
    uint32_t masked_atomics; /* enum rdmx_support, as are the eight below */
    uint32_t wide_atomics;
    uint32_t on_chip;
    uint32_t dc;
    uint32_t dmabuf;
    uint32_t atomics;
    uint32_t write_order; /* that nothing passes a write: emulated where the fabric may reorder */
    uint32_t xrc;
    uint32_t triggers;
    uint32_t alt_port; /* with RDMX_CTX_MIGRATE, the other port; else 0 */
};

/** Describe @ctx in @info, whose size the caller sets. Returns 0. */
int rdmx_ctx_query(const struct rdmx_ctx *ctx, struct rdmx_ctx_info *info);

/** One port of one of the host's RDMA devices. */
struct rdmx_port {
    char device[64];
    char problem[256]; /* why it cannot be used, or empty */
    uint32_t port;     /* 0 if the device could not be opened */
    uint32_t link;     /* enum rdmx_link_layer */
    uint32_t speed_mbps;
    uint32_t mtu_bytes;
    uint32_t vendor_id;
    uint32_t part_id;
    int32_t numa_node;
    uint32_t reserved[9];
};

/** Describe up to @max of the host's ports, usable or not. Returns how many there are in all. */
int rdmx_port_list(int max, struct rdmx_port *out);

enum rdmx_event_type {
    RDMX_EVENT_PORT_DOWN = 1,
    RDMX_EVENT_PORT_UP,
    RDMX_EVENT_DEVICE_FATAL,
    RDMX_EVENT_QP_FATAL,
    RDMX_EVENT_CQ_FATAL,
    RDMX_EVENT_SRQ_FATAL,
    RDMX_EVENT_SRQ_LIMIT,       /* see rdmx_srq_arm() */
    RDMX_EVENT_ADDRESS_CHANGED, /* of the port: DC targets and address handles may need reopening */
    RDMX_EVENT_MIGRATED,        /* the QP has moved to its alternate path, and carries on */
};

/** Something that happened outside any operation. Its handle may since have been closed. */
struct rdmx_event {
    uint32_t type; /* enum rdmx_event_type */
    uint32_t port;
    struct rdmx_qp *qp;
    struct rdmx_cq *cq;
    struct rdmx_srq *srq;
    uint64_t reserved[4];
};

/** Returns a descriptor, owned by @ctx, that is readable while an event may be waiting. */
int rdmx_ctx_event_fd(struct rdmx_ctx *ctx);

/** Take the next event without waiting. Returns 1, or 0 if there is none. */
int rdmx_ctx_poll_event(struct rdmx_ctx *ctx, struct rdmx_event *out);

/* ---- Regions ---- */

/** A place in this process's registered memory. */
struct rdmx_local {
    void *addr;
    uint32_t key;
    uint32_t reserved;
};

/** A place in a peer's registered memory. */
struct rdmx_remote {
    uint64_t addr;
    uint32_t key;
    uint32_t peer; /* on DC and XRC, the number given to rdmx_qp_set_peer(); else ignored */
};

/** @local, moved on by @bytes. */
RDMX_HEADER_FN struct rdmx_local rdmx_local_add(struct rdmx_local local, size_t bytes)
{
    local.addr = (char *)local.addr + bytes;
    return local;
}

/** @remote, moved on by @bytes. */
RDMX_HEADER_FN struct rdmx_remote rdmx_remote_add(struct rdmx_remote remote, uint64_t bytes)
{
    remote.addr += bytes;
    return remote;
}

/** Unregistered memory, as the source of an operation with RDMX_INLINE. */
RDMX_HEADER_FN struct rdmx_local rdmx_local_inline(const void *data)
{
    struct rdmx_local local = {(void *)(uintptr_t)data, 0, 0};

    return local;
}

/** Rights to a region. With none, it serves only as a local buffer. */
enum rdmx_access {
    RDMX_REMOTE_READ = 1 << 0,
    RDMX_REMOTE_WRITE = 1 << 1,
    RDMX_REMOTE_ATOMIC = 1 << 2,
    RDMX_REMOTE_ALL = RDMX_REMOTE_READ | RDMX_REMOTE_WRITE | RDMX_REMOTE_ATOMIC,
    RDMX_READ_ONLY = 1 << 3,     /* nothing is ever stored there, so the memory may be const */
    RDMX_RELAXED_ORDER = 1 << 4, /* writes may land there in any order, which can be faster */
};

/**
 * Register the caller's memory, which stays mapped until the region closes.
 * Returns 0, -EFAULT (not mapped, or not writable) or -ENOMEM (it cannot be pinned).
 */
int rdmx_mr_register(struct rdmx_ctx *ctx, void *data, size_t len, unsigned access,
                     struct rdmx_mr **out);

/**
 * Allocate and register zeroed, page-aligned memory: on the device's NUMA node, and in huge pages
 * if there are some. On shm peers map it, which is much faster than the caller's own memory.
 * Returns 0 or -ENOMEM (it cannot be had, or pinned).
 */
int rdmx_mr_alloc(struct rdmx_ctx *ctx, size_t len, unsigned access, struct rdmx_mr **out);

/**
 * Allocate zeroed memory on the device itself, a multiple of 8 bytes long. Its remote addresses
 * start at zero, and it has no local ones: see rdmx_mr_load().
 * Returns 0, -ENOSPC (the device has less free) or -EOPNOTSUPP (absent).
 */
int rdmx_mr_alloc_on_chip(struct rdmx_ctx *ctx, size_t len, unsigned access, struct rdmx_mr **out);

/**
 * Register @len bytes at @offset of a dma-buf, such as GPU memory, for peers to access. Its remote
 * addresses start at @offset, and it has no local ones. Returns 0 or -EOPNOTSUPP (absent).
 */
int rdmx_mr_register_dmabuf(struct rdmx_ctx *ctx, int fd, uint64_t offset, size_t len,
                            unsigned access, struct rdmx_mr **out);

/**
 * Deregister, and free what the library allocated. The region's keys stop working. An operation
 * that still borrows a buffer there must have its QP closed before that QP's CQ is next polled.
 */
void rdmx_mr_close(struct rdmx_mr *mr);

/** The length of @mr in bytes. */
size_t rdmx_mr_len(const struct rdmx_mr *mr);

/** The enum rdmx_access that @mr was opened with. */
unsigned rdmx_mr_access(const struct rdmx_mr *mr);

/** The place @offset bytes into @mr; all zeros if that is past its end or has no local address. */
struct rdmx_local rdmx_mr_local(const struct rdmx_mr *mr, size_t offset);

/** The place of @data in @mr, a region that covers it. */
RDMX_HEADER_FN struct rdmx_local rdmx_mr_local_at(const struct rdmx_mr *mr, const void *data)
{
    struct rdmx_local local = rdmx_mr_local(mr, 0);

    local.addr = (void *)(uintptr_t)data;
    return local;
}

/** The place @offset bytes into @mr as peers name it; all zeros if that is past its end. */
struct rdmx_remote rdmx_mr_remote(const struct rdmx_mr *mr, size_t offset);

/**
 * Copy out of, or into, a region with the CPU: the way to reach on-chip memory, where @offset and
 * @len are multiples of 4. Not atomic against remote operations.
 * Returns 0, -ERANGE, -EACCES (a store to a read-only region) or -EOPNOTSUPP (a dma-buf).
 */
int rdmx_mr_load(const struct rdmx_mr *mr, void *dst, size_t offset, size_t len);
int rdmx_mr_store(struct rdmx_mr *mr, size_t offset, const void *src, size_t len);

/** A region's address: versioned bytes in a fixed order, for any transport to carry as they are. */
struct rdmx_mr_addr {
    uint8_t bytes[32];
};

/** Pack the address of @mr for a peer. Returns 0. */
int rdmx_mr_pack(const struct rdmx_mr *mr, struct rdmx_mr_addr *out);

/**
 * Unpack a peer's region into its first byte and, unless @len is NULL, its length.
 * Returns 0, -EBADMSG (damaged, or not a region's address) or -EPROTO (a later format).
 */
int rdmx_mr_unpack(const struct rdmx_mr_addr *addr, struct rdmx_remote *base, uint64_t *len);

/* ---- Completions ---- */

enum rdmx_op {
    RDMX_OP_READ = 1,
    RDMX_OP_WRITE,
    RDMX_OP_WRITE_IMM,
    RDMX_OP_SEND,
    RDMX_OP_SEND_IMM,
    RDMX_OP_CAS,
    RDMX_OP_FAA,
    RDMX_OP_MASKED_CAS,
    RDMX_OP_MASKED_FAA,
    RDMX_OP_WIDE_CAS,
    RDMX_OP_WIDE_FAA,
    RDMX_OP_RECV,       /* a receive, taken by a send unless it failed */
    RDMX_OP_RECV_WRITE, /* a receive taken by a write with immediate; its buffer is untouched */
    RDMX_OP_RAW,        /* a request that the caller posted through verbs: see rdmx_verbs.h */
};

enum rdmx_outcome {
    RDMX_DONE,
    RDMX_NOT_EXECUTED,
    RDMX_UNKNOWN, /* it may have taken effect, in whole or in part */
};

enum rdmx_completion_flags {
    RDMX_HAS_IMM = 1 << 0,
};

/**
 * The end of one call: an operation, a named chain or a batch. The op and len of those two are
 * their last request's, and the status and peer those of their first to fail. The status is zero or
 * one of these, and any of them stops the QP:
 *
 *   -EFAULT        the local buffer's key, range or rights are wrong
 *   -EACCES        the remote key, range or rights are wrong
 *   -EPROTO        the peer's QP refuses such a request, or its receive buffer is too small
 *   -EMSGSIZE      the message did not fit this receive's buffer
 *   -ENOBUFS       the peer posted no receive in time
 *   -EREMOTEIO     the peer could not carry the request out
 *   -EHOSTUNREACH  the peer does not answer
 *   -ETIMEDOUT     a blocking operation or an emulated atomic ran out of time
 *   -EIO           any other fault of the device
 *   -ECANCELED     flushed: not the culprit, but behind it on a QP that stopped
 */
struct rdmx_completion {
    uint64_t tag;
    uint32_t len;    /* bytes requested; for a receive, bytes that arrived */
    uint8_t op;      /* enum rdmx_op */
    uint8_t outcome; /* enum rdmx_outcome */
    uint16_t flags;  /* enum rdmx_completion_flags */
    int32_t status;
    uint32_t peer;      /* the QP's peer option; for a UD, DC or XRC request, the peer it went to */
    struct rdmx_qp *qp; /* NULL for the receive of an XRC SRQ */
    uint32_t imm;       /* with RDMX_HAS_IMM */
    uint32_t sender;    /* of a receive: the number of the sender's UD QP, or of the XRC target */
    uint64_t private_[3];
};

/** Returns the status of @done, and if that is a failure has rdmx_last_error() explain it. */
int rdmx_completion_check(const struct rdmx_completion *done);

/** The name of an enum rdmx_op, such as "masked CAS". */
const char *rdmx_op_name(unsigned op);

enum rdmx_cq_flags {
    RDMX_CQ_WAKEUP = 1 << 0,   /* allow rdmx_cq_fd() and rdmx_cq_arm() */
    RDMX_CQ_TRIGGERS = 1 << 1, /* allow rdmx_qp_hand_over(): it has one QP, and no receives */
};

struct rdmx_cq_opts {
    size_t size;
    uint32_t depth; /* default 1024; fastest if at least the sum of its QPs' cq_entries */
    uint32_t flags; /* enum rdmx_cq_flags */
};

/**
 * Open a completion queue. It cannot overrun: its QPs refuse work for which it has no room.
 * Returns 0 or -EOPNOTSUPP (RDMX_CQ_TRIGGERS on any back end but mlx5).
 */
int rdmx_cq_open(struct rdmx_ctx *ctx, const struct rdmx_cq_opts *opts, struct rdmx_cq **out);
void rdmx_cq_close(struct rdmx_cq *cq);

/**
 * Take up to @max completions without waiting. Those of one QP's requests come in order, as do
 * those of its receives. Returns how many, or -EIO (the device failed).
 */
int rdmx_cq_poll(struct rdmx_cq *cq, int max, struct rdmx_completion *out);

/**
 * Like rdmx_cq_poll(), but wait up to @timeout_us for the first: spinning, then yielding the CPU.
 * Returns how many, -EIO or -ETIMEDOUT, after which operations are still in flight.
 */
int rdmx_cq_wait(struct rdmx_cq *cq, int max, uint64_t timeout_us, struct rdmx_completion *out);

/** Returns a descriptor for poll() or epoll, owned by @cq, or -EINVAL without RDMX_CQ_WAKEUP. */
int rdmx_cq_fd(const struct rdmx_cq *cq);

/**
 * Clear the descriptor, and have it turn readable when there may be something to poll.
 * Returns 0 if the caller may now sleep on it, or 1 if it should submit and poll first.
 */
int rdmx_cq_arm(struct rdmx_cq *cq);

/* ---- Shared receive queues ---- */

struct rdmx_srq_opts {
    size_t size;
    uint32_t depth;         /* default 256 */
    uint32_t max_sge;       /* default 1 */
    struct rdmx_cq *xrc_cq; /* makes it an XRC SRQ, whose receives complete there */
};

/**
 * Open a queue of receives that several QPs draw from. An XRC SRQ is given to no QP: through it,
 * every XRC target of the context's domain reaches this context's regions and receives.
 * Returns 0, or for XRC -EOPNOTSUPP (absent), -EBUSY (the CQ has one) or -ENOSPC (it is too small).
 */
int rdmx_srq_open(struct rdmx_ctx *ctx, const struct rdmx_srq_opts *opts, struct rdmx_srq **out);
void rdmx_srq_close(struct rdmx_srq *srq);

/** Raise RDMX_EVENT_SRQ_LIMIT once, when fewer than @limit receives remain. Returns 0. */
int rdmx_srq_arm(struct rdmx_srq *srq, uint32_t limit);

/* ---- Queue pairs ---- */

enum rdmx_qp_type {
    RDMX_QP_RC,            /* reliable, to one peer; every operation */
    RDMX_QP_UC,            /* unreliable, to one peer; writes and sends */
    RDMX_QP_UD,            /* unreliable, to any peer; sends of up to one MTU */
    RDMX_QP_DC_INITIATOR,  /* reliable, to any DC target; every operation but receives */
    RDMX_QP_DC_TARGET,     /* serves any number of initiators, and receives through its SRQ */
    RDMX_QP_XRC_TARGET,    /* serves one XRC initiator, for all the XRC SRQs of its domain */
    RDMX_QP_XRC_INITIATOR, /* reliable, through one XRC target to any of those; no receives */
    RDMX_QP_XRC_SRQ,       /* no QP: the type in the address of an XRC SRQ */
};

enum rdmx_qp_state {
    RDMX_QP_RESET,
    RDMX_QP_INIT, /* takes receives */
    RDMX_QP_RTR,  /* serves its peer */
    RDMX_QP_RTS,  /* takes requests */
    RDMX_QP_ERR,  /* stopped */
};

struct rdmx_qp_opts {
    size_t size;
    struct rdmx_cq *recv_cq; /* default: the CQ of its requests */
    struct rdmx_srq *srq;    /* default: a receive queue of its own */
    uint64_t timeout_us;     /* of a blocking operation or an emulated atomic; default 10 s */
    uint64_t key;            /* a DC target's key or a UD QP's Q_Key; default random */
    uint32_t type;           /* enum rdmx_qp_type */
    uint32_t depth;          /* requests in one submit; default 128 */
    uint32_t recv_depth;     /* default 128 */
    uint32_t max_sge;        /* default 4 */
    uint32_t max_inline;     /* default: 220 bytes, or as many as the device allows */
    uint32_t deny;           /* RDMX_REMOTE_* rights refused to the peer, whatever the region */
    uint32_t peer;           /* any number, returned in completions */
    uint32_t psn;            /* the first packet's sequence number; default random */
};

/**
 * Open a queue pair in RESET, whose requests complete to @cq.
 * Returns 0, -EOPNOTSUPP (no DC or XRC on this device), -ENOSPC (the SRQ is deeper than the CQ) or
 * -EBUSY (the CQ is for triggers, and has its QP).
 */
int rdmx_qp_open(struct rdmx_cq *cq, const struct rdmx_qp_opts *opts, struct rdmx_qp **out);

/**
 * Close @qp and take back its buffers. Its completions that were not yet polled are dropped, except
 * those of an SRQ's receives, which stay with a NULL qp.
 */
void rdmx_qp_close(struct rdmx_qp *qp);

/** Whether an RC or XRC connection would outlive its path. See RDMX_CTX_MIGRATE. */
enum rdmx_alt_path {
    RDMX_ALT_NONE,   /* it has no other, or the port of that is down */
    RDMX_ALT_LOADED, /* it will once the peer has loaded it too, and an operation has passed */
    RDMX_ALT_ARMED,
};

struct rdmx_qp_info {
    size_t size;
    uint32_t number;
    uint32_t type;  /* enum rdmx_qp_type */
    uint32_t state; /* enum rdmx_qp_state, as the device has it */
    uint32_t depth;
    uint32_t recv_depth;
    uint32_t max_sge;
    uint32_t max_inline;
    uint32_t cq_entries;      /* the most CQ entries that it can fill at once */
    uint32_t mtu_bytes;       /* from RTR on, what both ends can do; so are the next two */
    uint32_t masked_atomics;  /* enum rdmx_support */
    uint32_t wide_atomics;    /* enum rdmx_support */
    uint32_t shared_doorbell; /* 1 if its CQ is adopted, or got no doorbell register of its own */
    uint32_t atomics;         /* enum rdmx_support, as is the next; from RTR on, of both ends */
    uint32_t write_order;
    uint32_t port;     /* the one that it uses now */
    uint32_t alt_path; /* enum rdmx_alt_path */
};

/** Describe @qp in @info, whose size the caller sets. It may make a system call. Returns 0. */
int rdmx_qp_query(struct rdmx_qp *qp, struct rdmx_qp_info *info);

/** A QP's address: versioned bytes in a fixed order, for any transport to carry as they are. */
struct rdmx_qp_addr {
    uint8_t bytes[64];
};

/** Pack the address of @qp for a peer. Returns 0 or -ENOTCONN (a DC target before RTR). */
int rdmx_qp_pack(const struct rdmx_qp *qp, struct rdmx_qp_addr *out);

/** Pack the address of an XRC SRQ, for a peer's rdmx_ah_open(). Returns 0. */
int rdmx_srq_pack(const struct rdmx_srq *srq, struct rdmx_qp_addr *out);

/**
 * Take @qp through the steps that remain up to RTS; a DC target ends at RTR. @peer is the other
 * end's address for RC, UC and XRC, and NULL for the others. Both ends connect before either posts.
 * By rdma_cm it waits, up to the QP's timeout, to hear from the peer's process, but not for its
 * call. Returns 0, -EBADMSG or -EPROTO (see rdmx_mr_unpack()), -ENETUNREACH (the peer is on another
 * kind of network), -EHOSTUNREACH (it cannot be found) or -EISCONN (@qp is in RTS or ERR).
 */
int rdmx_qp_connect(struct rdmx_qp *qp, const struct rdmx_qp_addr *peer);

/** The steps of rdmx_qp_connect(), one by one. A step from the wrong state is -EINVAL. */
int rdmx_qp_to_init(struct rdmx_qp *qp);
int rdmx_qp_to_rtr(struct rdmx_qp *qp, const struct rdmx_qp_addr *peer);
int rdmx_qp_to_rts(struct rdmx_qp *qp);

/**
 * Move @qp to ERR: it no longer serves its peer or touches a buffer, and all that was in flight
 * completes as -ECANCELED. Returns 0 or -EOPNOTSUPP (a DC target, which can only be closed).
 */
int rdmx_qp_stop(struct rdmx_qp *qp);

/**
 * Stop @qp, discard what is queued and return to RESET: the way back from ERR. Both ends of a
 * pair reset, pack their new addresses and connect again.
 * Returns as rdmx_qp_stop(), or -EBUSY (a trigger is open).
 */
int rdmx_qp_reset(struct rdmx_qp *qp);

/**
 * Open the route to a UD QP, a DC target or an XRC SRQ, for this context's QPs to share.
 * Returns 0, or as rdmx_qp_connect().
 */
int rdmx_ah_open(struct rdmx_ctx *ctx, const struct rdmx_qp_addr *peer, struct rdmx_ah **out);
void rdmx_ah_close(struct rdmx_ah *ah);

#define RDMX_MAX_PEERS 65536

/**
 * On a UD QP or a DC or XRC initiator, let the number @peer, below RDMX_MAX_PEERS, stand for @ah,
 * or for nothing if that is NULL.
 * Returns 0 or -EBUSY (requests to its former meaning are unfinished).
 */
int rdmx_qp_set_peer(struct rdmx_qp *qp, uint32_t peer, struct rdmx_ah *ah);

/* ---- Operations ---- */

/**
 * An operation is queued, and goes out with the next rdmx_qp_submit() or blocking call. Its @tag
 * comes back in its completion. A failure completes even without RDMX_SIGNAL, and no call twice.
 *
 * Buffers. A local buffer is borrowed until the operation's completion, a later one of that QP's
 * requests, or the QP's closing. Argument structs and arrays are free again on return.
 *
 * Order. Operations to one peer start in the order of the calls, and none passes a write or a send:
 * where write_order is emulated, the submit waits as long as that takes. A later one may still pass
 * an earlier READ or atomic, unless the two are linked: a chain runs in program order, with the
 * fences that this takes. An aligned 8-byte word never tears, but the words of one write land in
 * any order. Atomics are atomic against other atomics through the same device only, their results
 * are in host byte order, and none is ever repeated.
 *
 * Refusals. A refused operation queues nothing, and drops the unfinished chain that it was to join.
 *
 *   -EAGAIN      the queue or its CQ is full: submit, poll and try again
 *   -EINVAL      an atomic's word is unaligned or its mask is missing, the flags clash, or the
 *                peer number is not set
 *   -EMSGSIZE    too long for the device, for one UD packet, or to go inline
 *   -E2BIG       more operations than the QP's depth, or more pieces than its max_sge
 *   -ENOTCONN    the QP is not in RTS
 *   -EOPNOTSUPP  this type of QP, this device or the peer's lacks the operation
 */
enum rdmx_op_flags {
    /** Chain the next operation on this QP behind this one. */
    RDMX_LINK = 1 << 0,
    /**
     * Block: send all that is queued and then this operation, wait for it, and return its status,
     * or that of the chain that it ends, instead of a completion. Other completions stay for the
     * next poll. After the QP's timeout, stop the QP: -ETIMEDOUT.
     */
    RDMX_WAIT = 1 << 1,
    /** Copy the source now, so that it needs no key and is free on return. */
    RDMX_INLINE = 1 << 2,
    /** Complete on success too. */
    RDMX_SIGNAL = 1 << 3,
    /** Leave out the fence that the chain would give this operation. */
    RDMX_NO_FENCE = 1 << 4,
    /** Deliver a wide atomic's result as a ConnectX does, each half big-endian. */
    RDMX_BIG_ENDIAN = 1 << 5,
    /** Only queue a prepared request, and leave it for the next submit. */
    RDMX_DEFER = 1 << 6,
    /** Start only after all earlier READs and atomics of this QP have ended. */
    RDMX_FENCE = 1 << 7,
};

/** Read @len bytes at @src into @dst. */
int rdmx_qp_read(struct rdmx_qp *qp, struct rdmx_local dst, struct rdmx_remote src, size_t len,
                 uint64_t tag, unsigned flags);

/** Write @len bytes at @src to @dst. */
int rdmx_qp_write(struct rdmx_qp *qp, struct rdmx_remote dst, struct rdmx_local src, size_t len,
                  uint64_t tag, unsigned flags);

/** Write, then complete one of the peer's receives with @imm. */
int rdmx_qp_write_imm(struct rdmx_qp *qp, struct rdmx_remote dst, struct rdmx_local src, size_t len,
                      uint32_t imm, uint64_t tag, unsigned flags);

/** Set the 64-bit @word to @desired if it holds @expect. Its former value goes to @old. */
int rdmx_qp_cas(struct rdmx_qp *qp, struct rdmx_remote word, uint64_t expect, uint64_t desired,
                struct rdmx_local old, uint64_t tag, unsigned flags);

/** Add @add to the 64-bit @word. Its former value goes to @old. */
int rdmx_qp_faa(struct rdmx_qp *qp, struct rdmx_remote word, uint64_t add, struct rdmx_local old,
                uint64_t tag, unsigned flags);

/**
 * If @word and @expect agree on the bits of @compare_mask, the bits of @swap_mask take their value
 * from @desired. All of the former word goes to @old. With neither mask set, it is a plain CAS.
 * With only one, the other's operand would be ignored, and must be zero.
 */
struct rdmx_cas {
    struct rdmx_remote word;
    struct rdmx_local old;
    uint64_t expect;
    uint64_t desired;
    uint64_t compare_mask;
    uint64_t swap_mask;
};

/**
 * Add @add to @word field by field. Each bit of @boundary marks the top bit of a field, whose carry
 * is dropped. All of the former word goes to @old. With no boundary, it is a plain FAA.
 */
struct rdmx_faa {
    struct rdmx_remote word;
    struct rdmx_local old;
    uint64_t add;
    uint64_t boundary;
};

/** Masked atomics. Where they are emulated, rdmx_qp_submit() finishes them with a loop of CAS. */
int rdmx_qp_masked_cas(struct rdmx_qp *qp, const struct rdmx_cas *cas, uint64_t tag,
                       unsigned flags);
int rdmx_qp_masked_faa(struct rdmx_qp *qp, const struct rdmx_faa *faa, uint64_t tag,
                       unsigned flags);

/** A struct rdmx_cas on 16 aligned bytes, as two 64-bit halves in address order. */
struct rdmx_wide_cas {
    struct rdmx_remote word;
    struct rdmx_local old;
    uint64_t expect[2];
    uint64_t desired[2];
    uint64_t compare_mask[2];
    uint64_t swap_mask[2];
};

/** A struct rdmx_faa on 16 aligned bytes. No carry passes from one half to the other. */
struct rdmx_wide_faa {
    struct rdmx_remote word;
    struct rdmx_local old;
    uint64_t add[2];
    uint64_t boundary[2];
};

/** Masked atomics on 16 bytes. They are never emulated. */
int rdmx_qp_wide_cas(struct rdmx_qp *qp, const struct rdmx_wide_cas *cas, uint64_t tag,
                     unsigned flags);
int rdmx_qp_wide_faa(struct rdmx_qp *qp, const struct rdmx_wide_faa *faa, uint64_t tag,
                     unsigned flags);

/** Send @len bytes into one of the peer's receives. @peer counts on UD, DC and XRC only. */
int rdmx_qp_send(struct rdmx_qp *qp, uint32_t peer, struct rdmx_local src, size_t len, uint64_t tag,
                 unsigned flags);

/** Send, with @imm for the receiver's completion. */
int rdmx_qp_send_imm(struct rdmx_qp *qp, uint32_t peer, struct rdmx_local src, size_t len,
                     uint32_t imm, uint64_t tag, unsigned flags);

/** One piece of a scatter or gather list. */
struct rdmx_sge {
    struct rdmx_local local;
    size_t len;
    uint64_t reserved;
};

/** Read, write and send with the local side in @count pieces. */
int rdmx_qp_readv(struct rdmx_qp *qp, const struct rdmx_sge *dst, size_t count,
                  struct rdmx_remote src, uint64_t tag, unsigned flags);
int rdmx_qp_writev(struct rdmx_qp *qp, struct rdmx_remote dst, const struct rdmx_sge *src,
                   size_t count, uint64_t tag, unsigned flags);
int rdmx_qp_sendv(struct rdmx_qp *qp, uint32_t peer, const struct rdmx_sge *src, size_t count,
                  uint64_t tag, unsigned flags);

/** A UD message starts this far into its receive buffer, and its completion's len counts that. */
#define RDMX_UD_HEADER_BYTES 40

/**
 * Post a buffer for one incoming send or write with immediate. It takes effect at once, with no
 * submit, and always completes. The buffer is borrowed until then.
 * Returns 0, -EAGAIN (full), -E2BIG, -EMSGSIZE, -ENOTCONN (the QP is in RESET or ERR) or
 * -EOPNOTSUPP (it has no receive queue of its own).
 */
int rdmx_qp_recv(struct rdmx_qp *qp, struct rdmx_local dst, size_t len, uint64_t tag);
int rdmx_qp_recvv(struct rdmx_qp *qp, const struct rdmx_sge *dst, size_t count, uint64_t tag);
int rdmx_srq_recv(struct rdmx_srq *srq, struct rdmx_local dst, size_t len, uint64_t tag);
int rdmx_srq_recvv(struct rdmx_srq *srq, const struct rdmx_sge *dst, size_t count, uint64_t tag);

/* ---- Chains and batches ---- */

/** One read or write of a chain or a batch. */
struct rdmx_xfer {
    struct rdmx_local local;
    struct rdmx_remote remote;
    size_t len;
    uint64_t reserved;
};

/**
 * Queue two linked operations, both or neither. They complete as one, with @tag. RDMX_INLINE
 * applies to the write and the other flags to the second operation.
 * The read runs even if the CAS loses, and the write even if the CAS behind it will.
 */
int rdmx_qp_cas_read(struct rdmx_qp *qp, const struct rdmx_cas *cas, const struct rdmx_xfer *read,
                     uint64_t tag, unsigned flags);
int rdmx_qp_write_cas(struct rdmx_qp *qp, const struct rdmx_xfer *write, const struct rdmx_cas *cas,
                      uint64_t tag, unsigned flags);
int rdmx_qp_write_faa(struct rdmx_qp *qp, const struct rdmx_xfer *write, const struct rdmx_faa *faa,
                      uint64_t tag, unsigned flags);

/**
 * Queue @count reads or writes, all or none, with no fences between them. The batch takes its
 * flags and completes as one operation.
 */
int rdmx_qp_read_many(struct rdmx_qp *qp, const struct rdmx_xfer *reads, size_t count, uint64_t tag,
                      unsigned flags);
int rdmx_qp_write_many(struct rdmx_qp *qp, const struct rdmx_xfer *writes, size_t count,
                       uint64_t tag, unsigned flags);

/**
 * Send all that is queued, with one doorbell unless it has to emulate masked atomics or the order
 * of writes. Room was taken when queueing, so from here on every failure is a completion; on a QP
 * that has stopped since, each is -ECANCELED and not executed. Returns 0, or -EINVAL if the last
 * operation has RDMX_LINK: that chain is dropped, nothing is sent.
 */
int rdmx_qp_submit(struct rdmx_qp *qp);

/** Drop all that is queued and not yet submitted, with no completions. */
void rdmx_qp_discard(struct rdmx_qp *qp);

/** Returns how many more operations @qp can queue now, or -ENOTCONN. */
int rdmx_qp_room(struct rdmx_qp *qp);

/**
 * Returns how many submitted operations are not known to have ended, and so may still use their
 * buffers. Unsignalled ones count until a later completion has been reached.
 */
int rdmx_qp_in_flight(const struct rdmx_qp *qp);

/* ---- Prepared requests ---- */

/** A chain that is checked and encoded once, and posted many times. Threads may share it. */
struct rdmx_prepared;

/** One operation of a prepared request: all that is the same in every post. */
struct rdmx_step {
    uint32_t op;               /* RDMX_OP_READ, RDMX_OP_WRITE, RDMX_OP_CAS or RDMX_OP_FAA */
    uint32_t flags;            /* RDMX_INLINE, RDMX_FENCE or RDMX_NO_FENCE */
    struct rdmx_local local;   /* the buffer, or the place for an atomic's result */
    struct rdmx_remote remote; /* both are bases, to which each post adds an offset */
    size_t len;                /* of a read or a write, and not zero */
    uint64_t compare_mask;     /* these make an atomic masked, as in rdmx_cas and rdmx_faa */
    uint64_t swap_mask;
    uint64_t boundary;
    uint64_t reserved;
};

/** What one post gives one step. */
struct rdmx_patch {
    size_t local_offset;
    uint64_t remote_offset;
    uint64_t expect; /* of a CAS */
    uint64_t value;  /* what a CAS stores, or an FAA adds */
};

/**
 * Prepare @count steps as one chain, for an RC QP or an initiator. It gets the fences that linked
 * operations would; give each step RDMX_NO_FENCE for a batch. Nothing is queued. It can be posted
 * on any QP for which its keys hold, is fastest on those like @qp, and may outlive that. Returns 0
 * or a step's refusal. Those that depend on the peer or the device's atomics come from the post.
 */
int rdmx_qp_prepare(struct rdmx_qp *qp, const struct rdmx_step *steps, size_t count,
                    struct rdmx_prepared **out);

/**
 * Queue @prepared, with one of @patches for each step, all or none, and then submit unless @flags
 * has RDMX_DEFER or RDMX_LINK. It completes as one operation, and is refused as its steps would be.
 * A post takes neither RDMX_INLINE, which is for a step, nor RDMX_BIG_ENDIAN.
 */
int rdmx_qp_post(struct rdmx_qp *qp, const struct rdmx_prepared *prepared,
                 const struct rdmx_patch *patches, uint64_t tag, unsigned flags);

/** Close @prepared once no thread is posting it. Posts that are queued or in flight go on. */
void rdmx_prepared_close(struct rdmx_prepared *prepared);

/* ---- Triggers ---- */

/** Requests that lie ready in the device's queue, for a GPU or another thread to send. */
struct rdmx_trigger;

/** A plain store of the low @bytes of @value to @addr. */
struct rdmx_trigger_store {
    volatile void *addr;
    uint64_t value;
    uint32_t bytes;       /* 4 or 8 */
    uint32_t is_register; /* 1 if addr is the device's memory, which a GPU has to map as I/O */
};

/**
 * To fire a trigger, make its stores in order, each visible to the device before the next. Its
 * requests have ended once (*word & mask) == value, and succeeded if then (*word & failure) == 0.
 * What they fetched may be read after that load, with acquire order.
 */
struct rdmx_trigger_info {
    size_t size;
    struct rdmx_trigger_store stores[4];
    const volatile uint32_t *word;
    uint32_t store_count;
    uint32_t mask; /* one bit */
    uint32_t value;
    uint32_t failure;
};

/**
 * In place of rdmx_qp_submit(), on a CQ with RDMX_CQ_TRIGGERS: make a trigger of all that is
 * queued, such as a prepared request with RDMX_DEFER, and describe it in @info, whose size the
 * caller sets. The requests now count as in flight, and complete to the CQ as ever. Sources without
 * RDMX_INLINE are read only after the firing. Any thread may fire and wait, at any time until the
 * trigger closes, even if @qp has stopped or closed: the word then tells of a failure.
 *
 * A QP's triggers are fired once each, in the order of these calls. While one is open, a submit or
 * a blocking operation gives -EBUSY. A refusal leaves the requests queued.
 * Returns 0, -EINVAL (nothing is queued; as rdmx_qp_submit()), -ENOTCONN, -EAGAIN (close older
 * triggers first) or -EOPNOTSUPP (a request needs the CPU: it is emulated, must wait for a write on
 * an unordered fabric, or is a wide atomic without RDMX_BIG_ENDIAN).
 */
int rdmx_qp_hand_over(struct rdmx_qp *qp, struct rdmx_trigger_info *info,
                      struct rdmx_trigger **out);

/**
 * Say that nobody will make the stores of @trigger or look at its word any more. If it was never
 * fired, its QP stops, and its requests complete as -ECANCELED. It is a call on that QP.
 */
void rdmx_trigger_close(struct rdmx_trigger *trigger);

/* ---- Counters ---- */

/** What a QP has submitted since it was opened. Receives do not count. */
struct rdmx_counters {
    size_t size;
    uint64_t operations;
    uint64_t bytes;
    uint64_t doorbells;
    uint64_t fences;
    uint64_t round_trips;       /* one per signalled or blocking operation, fence or loop's CAS */
    uint64_t emulated;          /* masked atomics done by a loop of CAS */
    uint64_t emulation_retries; /* the turns of those loops after the first */
};

/** Fill in @counters, whose size the caller sets. Returns 0. */
int rdmx_qp_counters(const struct rdmx_qp *qp, struct rdmx_counters *counters);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
