/* What the preload and the simulator say to each other, over one socket for each open device. */
#ifndef SIM_PROTOCOL_H
#define SIM_PROTOCOL_H

#include <stdint.h>

/* Names the simulator's private folder, which holds a socket named after each device node. */
#define SIM_FOLDER_VARIABLE "RDMX_SIM_DIR"

/* libibverbs wants a character device. This one lends its identity to every simulated node. */
#define SIM_STAND_IN_NODE "/dev/null"

enum sim_call_kind {
    SIM_CALL_IOCTL,
    SIM_CALL_MMAP,
    SIM_CALL_EXIT, /* EAGAIN while a request of the process has yet to execute */
};

/* As with the kernel, only addresses are passed: the simulator copies the arguments itself. */
struct sim_call {
    uint64_t kind;
    uint64_t argument; /* the ioctl's header, or the offset to map */
    uint64_t length;   /* of the mapping */
};

/* A descriptor may come with the reply. */
struct sim_reply {
    int32_t error;
    uint32_t fd_bytes; /* after an ioctl: the width of the field that takes its number */
    uint64_t place;    /* that field's address, or after mmap the offset within the descriptor */
};

#endif
