/* Making a QP old at once. The only test code that knows where the library keeps its counts. */
#ifndef RDMX_TESTS_SCALE_AGE_H
#define RDMX_TESTS_SCALE_AGE_H

#include <rdmx/rdma.h>

/* The low 16 bits of a ring's index are shared with the device or the peer, so they stay. */
#define RING_LAP 65536

/*
 * Move each count of @qp, which has nothing queued or in flight, on to @margin short of a multiple
 * of 2^32, and its send ring's index to within RING_LAP of that.
 */
void age_sends(struct rdmx_qp *qp, uint32_t margin);

/* Likewise for the queue that @qp receives from, which has been used and is empty. */
void age_receives(struct rdmx_qp *qp);

#endif
