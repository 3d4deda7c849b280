/* Virtual time, as the rest of the simulator sees it. */
#ifndef SIM_SCHEDULE_SCHEDULE_H
#define SIM_SCHEDULE_SCHEDULE_H

#include "host.h"

/* What CLOCK_MONOTONIC shows at first. */
#define VIRTUAL_START_NS (1000 * SECOND)

/* isolate.c */

/* Returns why this host cannot schedule a job, or NULL. */
const char *schedule_obstacle(void);
/* A fork() whose child, where the host allows, is the first process of a PID namespace. */
pid_t fork_isolated(void);

/* scheduler.c */

/* The fork() of the command. From then on, the child and its own children run only in turn. */
pid_t schedule_fork(struct sim *sim);
/* Returns when the job has ended, or must go on in real time. */
void schedule_run(struct sim *sim);
/* A turn of the latter. Returns whether a thread has called. */
bool schedule_freely(struct sim *sim);
/* Kills what is left of the job. */
void schedule_close(struct sim *sim);

/* idle.c: what may end a thread's polling */

void schedule_completion(struct cq *cq);
void schedule_arrival(struct process *process);

#endif
