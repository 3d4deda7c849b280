/* How long a request takes under --model. What it does is the engine's business. */
#ifndef SIM_TIMING_TIMING_H
#define SIM_TIMING_TIMING_H

#include "host.h"

/* timing.c */

/* Exits if the profile cannot be read. */
void timing_open(struct sim *sim);
const char *timing_name(const struct sim *sim);
uint64_t timing_tsc_mhz(const struct sim *sim);

/* A thread that is free at @free_ns posts @count requests with one doorbell. Returns when it has.
 */
uint64_t timing_post(struct qp *qp, struct request *first, unsigned count, struct resource **cpu,
                     pid_t thread, uint64_t free_ns);
/* From the NIC's taking a request until it reaches its target. */
uint64_t timing_out_ns(struct qp *qp, struct request *request);
/* How much longer a request whose next step is due must wait. */
uint64_t timing_wait_ns(const struct qp *qp, struct request *request);
/* From its execution until its completion. */
uint64_t timing_back_ns(const struct qp *qp, struct request *request);
void timing_end(struct qp *qp, const struct request *request);

/* prediction.c */

void prediction_print(const struct sim *sim);

#endif
