/* The simulator as the NIC: from a doorbell to a completion. */
#ifndef SIM_NIC_H
#define SIM_NIC_H

#include "kernel.h"

/* doorbell.c */

/* Fetches the WQEs of every doorbell rung since the last call. Returns whether there were any. */
bool doorbells_collect(struct sim *sim);
/* The same for one process, where no thread runs meanwhile. */
bool doorbells_collect_from(struct process *process);
/* Spares the search and the reading of the record: announce each QP, and then serve each. */
void doorbell_announce(struct qp *qp, uint32_t record);
void doorbell_serve_announced(struct qp *qp);
/* Now and then, looks for work that was published and never rung for. */
void doorbells_audit(struct sim *sim);
void doorbell_detach(struct qp *qp);

/* engine.c */

void engine_enqueue(struct qp *qp, const uint8_t *bytes, unsigned blocks);
void engine_wake(struct qp *qp);
void engine_discard(struct qp *qp);
/* Receives posted to a broken QP are flushed too, and nothing announces them. */
void engine_look_for_receives(struct sim *sim);
/* Does what is due. Returns when it next has something to do, or NEVER. */
uint64_t engine_run(struct sim *sim, bool *worked);

/* strict.c */

void strict_seed(const struct qp *qp, struct request *request);
void strict_plan(const struct sim *sim, struct request *request);
/* Sets the time of a request's next step. */
void strict_delay(const struct sim *sim, struct request *request, bool first);
/* Takes no more liberties, and ends those that are under way as soon as it can. */
void strict_tame(struct sim *sim);
bool strict_may_step(const struct qp *qp, const struct request *request);

/* transport.c */

/* Where a QP takes a receive from: an SRQ, or with none its own ring. */
struct inbox {
    struct qp *qp;
    struct srq *srq;
};

/*
 * Why a request cannot go on. RETRIES_EXCEEDED stands for no answer and RNR_RETRIES_EXCEEDED for
 * no receive; both are tried again before they become errors.
 */
struct fault {
    enum syndrome syndrome;
    enum syndrome receive_syndrome; /* the receive that was offered fails too */
    struct inbox responder;
    bool blameless; /* the requester could not have known */
    char rule[200];
};

struct range {
    uint64_t offset, length;
};

/* A function that takes a fault returns false after filling it in, and can be called again. */
#define FAIL(fault, ...) (set_fault(fault, __VA_ARGS__), false)
PRINTF_LIKE(3) void set_fault(struct fault *fault, enum syndrome syndrome, const char *format, ...);
bool transport_accept(struct qp *qp, struct request *request, struct fault *fault);
bool transport_step(struct qp *qp, struct request *request, struct fault *fault);
bool transport_return_reply(struct qp *qp, const struct request *request, struct fault *fault);
/* Reads the data of a run of WRITEs, or of READs, with one system call. */
void transport_preload(struct qp *qp, struct request *first);
void transport_release(struct request *request);
/* Copies a WRITE's or SEND's source as it is now to @to. */
bool transport_peek(const struct qp *qp, const struct request *request, uint8_t *to);
struct range request_piece(const struct request *request, unsigned turn);

/* migration.c */

/* The part of ibv_modify_qp() that concerns the alternate path. */
int migration_check(struct call *call, const struct qp *qp,
                    const struct ib_uverbs_modify_qp *request);
void migration_modify(struct qp *qp, const struct ib_uverbs_modify_qp *request);
/* Moves to the alternate path, if the QP is armed. */
bool migration_start(struct qp *qp);
/* A packet of its peer has reached @qp through @port. Returns whether it is taken. */
bool migration_hear(struct qp *qp, const struct port *port, const struct qp *peer,
                    struct fault *fault);

/* cq.c */

enum cqe_type {
    CQE_REQUEST = 0,
    CQE_WRITE_IMMEDIATE = 1,
    CQE_SEND = 2,
    CQE_SEND_IMMEDIATE = 3,
    CQE_SEND_INVALIDATE = 4,
    CQE_RESIZED = 5,
    CQE_REQUEST_ERROR = 13,
    CQE_RECEIVE_ERROR = 14,
};

struct completion {
    const uint8_t *scattered; /* data to carry in the CQE itself */
    enum cqe_type type;
    enum syndrome syndrome;
    uint32_t user_index, length, immediate, source_qp;
    uint16_t index, source_lid;
    uint8_t opcode, service_level;
    bool has_header, solicited;
};

bool cq_can_scatter(const struct cq *cq, uint64_t length);
void cq_push(struct cq *cq, const struct qp *qp, const struct completion *completion);
/* Makes all queued writes visible, and after them the completions. */
void cq_publish_all(struct sim *sim);
void cq_notify(struct cq *cq);

/* receive.c */

bool receive_is_posted(struct inbox inbox, struct fault *fault);
bool receive_deliver(struct inbox inbox, const struct qp *sender, const struct path *path,
                     const struct request *request, struct fault *fault);
void receive_fail(struct inbox inbox, enum syndrome syndrome);
void receive_flush(struct qp *qp);

#endif
