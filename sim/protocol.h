/* What the preload and the simulator say to each other, over one socket for each open device. */
#ifndef SIM_PROTOCOL_H
#define SIM_PROTOCOL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Names the simulator's private folder, which holds a socket named after each device node. */
#define SIM_FOLDER_VARIABLE "RDMX_SIM_DIR"

/* The value of --memlock, or RLIM_INFINITY. */
#define SIM_MEMLOCK_VARIABLE "RDMX_SIM_MEMLOCK"

/* libibverbs wants a character device. This one lends its identity to every simulated node. */
#define SIM_STAND_IN_NODE "/dev/null"

/* The connection manager's node and socket, and the mode that marks a pipe as its event channel. */
#define SIM_CM_NODE "rdma_cm"
#define SIM_CM_MODE 01600

/* A port's IPv4 address is 192.0.2.0 plus its serial number. Those count from 1, with gaps. */
#define SIM_PORTS_NETWORK 0xc0000200
#define MAX_DEVICES       16
#define MAX_PORTS         2

/* The numbers that a device hands out. Those below the first QP's belong to management. */
#define SIM_FIRST_QP    0x100
#define SIM_MAX_QPS     (1U << 18)
#define SIM_MAX_OBJECTS (1U << 22)

enum sim_call_kind {
    SIM_CALL_IOCTL,
    SIM_CALL_MMAP,
    SIM_CALL_EXIT,    /* EAGAIN while a request of the process has yet to execute */
    SIM_CALL_JOURNAL, /* for the descriptor of a new journal */
    SIM_CALL_INHERIT, /* a new context stands for one that was opened before a fork() */
    SIM_CALL_CM_OPEN, /* for that of a new event channel */
    SIM_CALL_CM_WRITE,
};

/* As with the kernel, only addresses are passed: the simulator copies the arguments itself. */
struct sim_call {
    uint64_t kind;
    uint64_t argument; /* the ioctl's header, the offset to map, or what is written */
    uint64_t length;   /* of the last two */
    uint64_t channel;  /* the inode of the one that is written to */
};

/* Where a program keeps a QP that it has modified, or just the CQ of a new XRC SRQ. */
struct sim_qp {
    uint64_t qp, cqs[2]; /* libibverbs' structures */
    uint64_t record;     /* of its send ring */
    uint64_t number;
};

/* For the preload to call, if the one for virtual time is there too. */
__attribute__((weak)) void sim_time_before_verb(void);
__attribute__((weak)) void sim_time_adopt(const struct sim_qp *adopted);

/* A descriptor may come with the reply. */
struct sim_reply {
    int32_t error;
    uint32_t fd_bytes; /* after an ioctl: the width of the field that takes its number */
    uint64_t place;    /* that field's address, or after mmap the offset within the descriptor */
    struct sim_qp modified;
};

enum sim_loss_cause {
    SIM_LOSS_MUNMAP,
    SIM_LOSS_MMAP,
    SIM_LOSS_MREMAP,
    SIM_LOSS_MADVISE,
    SIM_LOSS_REMOVE,
    SIM_LOSS_FREE,
};

/* Addresses that no longer lead to the pages which they led to. */
struct sim_loss {
    _Atomic uint64_t written; /* its turn plus one, stored last */
    uint64_t start, end;
    uint64_t registrations; /* those that came later have the new pages */
    uint32_t cause;
};

#define SIM_JOURNAL_LOSSES 8192

/* Memory that a process shares with the simulator. */
struct sim_journal {
    uint64_t address; /* where the process has it */
    _Atomic uint64_t registrations, claimed, consumed;
    struct sim_loss losses[SIM_JOURNAL_LOSSES];
};

/* The page after the journal takes the place of every doorbell page in a forked child. */
#define SIM_LARGEST_PAGE  65536
#define SIM_STRAY_OFFSET  ((sizeof(struct sim_journal) / SIM_LARGEST_PAGE + 1) * SIM_LARGEST_PAGE)
#define SIM_JOURNAL_BYTES (SIM_STRAY_OFFSET + SIM_LARGEST_PAGE)

#endif
