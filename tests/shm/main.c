#include <stdlib.h>

#include "suite.h"

int write_word(struct pair *p, struct rdmx_remote word, uint64_t value)
{
    return rdmx_qp_write(p->qp, word, rdmx_local_inline(&value), 8, 0, RDMX_INLINE | RDMX_WAIT);
}

int read_word(struct pair *p, struct rdmx_remote word)
{
    return rdmx_qp_read(p->qp, here(p, 0), word, 8, 0, RDMX_WAIT);
}

int main(void)
{
    setenv("RDMX_DEVICE", "shm", 1);
    return run_memory_tests() + run_owner_tests() + run_sender_tests() + run_stranger_tests() +
               run_descriptor_tests() !=
           0;
}
