/* What --strict did to a run, for the list at its end and for --explain. */
#ifndef SIM_EXPLAIN_EXPLAIN_H
#define SIM_EXPLAIN_EXPLAIN_H

#include "host.h"

/* stacks.c */

/* One object for each distinct list of return addresses. */
const struct stack *stack_intern(struct process *process, void *const *frames);
/* Prints up to @most of the program's own frames, innermost first. */
void stack_print(const struct stack *stack, size_t most, const char *between, FILE *out);
/* The source line of code in a living process, to be freed. */
char *describe_address(pid_t pid, uint64_t address);

/* rdmx says where it queues each request, which is long before the doorbell. */
void sites_add(struct qp *qp, uint64_t first, uint64_t count, const struct stack *stack);
const struct stack *sites_take(struct qp *qp);
void sites_forget(struct qp *qp);

/* accesses.c: the steps of a request that has request->access */

void access_begin(struct qp *qp, struct request *request);
void access_gathered(struct request *request);
void access_storing(struct request *request, struct span to, const uint8_t *from);
/* These two return false if the liberty has been withheld, and the request must load again. */
bool access_loaded(struct request *request);
bool access_may_store(struct request *request);
void access_executed(struct request *request);
void access_end(struct request *request);

/* incidents.c */

/* What a run under --explain is told, and what it says in return. */
struct rerun {
    /* Liberties end at this point: 2n - 1 is in place of the nth incident, and 2n just after it. */
    uint64_t cut;
    uint64_t most_requests, most_ns; /* a run that gets further has passed */
    uint64_t incidents, requests, length_ns;
    bool passed, unscheduled;
    FILE *verdict; /* where to print the incident at the cut, if anywhere */
};

/* @rerun may be NULL. */
void liberties_open(struct sim *sim, struct rerun *rerun);
bool rerun_has_passed(const struct sim *sim);
void liberties_close(struct sim *sim);

/* bisect.c */

/* Runs the whole command in a child process, and returns its status. */
typedef int run_fn(struct sim *sim, struct rerun *rerun, bool quietly);
int explain_failure(struct sim *sim, run_fn *run);

#endif
