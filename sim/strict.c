/*
 * The liberties that --strict and --unordered take, and their limits. Each request draws its
 * choices from a stream of its own, fixed by the seed, its QP's number and its place in that QP's
 * history.
 */
#include "nic.h"

#define LINE_BYTES 64

#define GAP_NS   (2 * MICROSECOND)   /* between any two steps */
#define PAUSE_NS (100 * MICROSECOND) /* now and then, for other processes to get in between */
#define LAG_NS   (250 * MICROSECOND) /* before a start, for the program to see another QP finish */

void strict_seed(const struct qp *qp, struct request *request)
{
    request->random = stream_of(sim_of(qp), qp->number, qp->sq.total);
}

/* Cuts a READ or WRITE at the responder's cache lines; a long one at every so many lines. */
void strict_plan(const struct sim *sim, struct request *request)
{
    const struct wqe *wqe = &request->wqe;
    uint64_t skew = wqe->remote_address % LINE_BYTES;
    uint64_t lines = howmany(skew + wqe->length, LINE_BYTES);
    bool shuffled = wqe->operation == OP_READ || request->relaxed || sim->options.unordered;

    if (!wqe->length || sim->tame ||
        (wqe->operation != OP_WRITE && (wqe->operation != OP_READ || !sim->options.strict)))
        return;
    request->piece_skew = (uint32_t)skew;
    request->piece_bytes = (uint32_t)howmany(lines, MAX_PIECES) * LINE_BYTES;
    request->pieces = (uint8_t)howmany(skew + wqe->length, request->piece_bytes);
    for (uint8_t piece = 0; piece < request->pieces; piece++) {
        uint64_t turn = shuffled ? draw(&request->random) % (piece + 1U) : piece;

        request->piece_order[piece] = request->piece_order[turn];
        request->piece_order[turn] = piece;
    }
}

static uint64_t strict_gap_ns(struct request *request, bool first)
{
    bool reads_source = request->stage == GATHER && request->wqe.has_pointers;

    if (first && draw(&request->random) % (reads_source ? 8 : 32) == 0)
        return draw(&request->random) % LAG_NS;
    return 1 + draw(&request->random) % (draw(&request->random) % 128 ? GAP_NS : PAUSE_NS);
}

/* About one WRITE in three has a piece that takes a longer route, for long enough to be missed. */
static bool is_rerouted(struct request *request)
{
    return request->stage == PLACE && draw(&request->random) % (3U * request->pieces) == 0;
}

void strict_delay(const struct sim *sim, struct request *request, bool first)
{
    if (sim->tame) {
        request->due_ns += first ? GAP_NS : 0;
        return;
    }
    if (sim->options.strict)
        request->due_ns =
            MAX(request->due_ns, first ? 0 : sim->backlog_ns) + strict_gap_ns(request, first);
    if (sim->options.unordered && is_rerouted(request))
        request->due_ns = MAX(request->due_ns, sim->now_ns) + 1 + draw(&request->random) % LAG_NS;
}

/* A READ starts again, just after the WRITEs have ended. */
static void hurry(const struct sim *sim, struct request *request)
{
    request->due_ns = sim->now_ns + wqe_has_reply(&request->wqe);
    if (request->wqe.operation == OP_READ)
        request->pieces_done = 0;
}

void strict_tame(struct sim *sim)
{
    sim->tame = true;
    for (uint32_t i = 0; i < sim->qps.size; i++) {
        struct qp *qp = sim->qps.slots[i];

        if (!qp)
            continue;
        for (struct request *request = qp->sq.running; request != qp->sq.waiting;
             request = TAILQ_NEXT(request, link))
            if (request->stage != DONE)
                hurry(sim, request);
        engine_wake(qp);
    }
}

static bool overlap(const struct request *one, struct range of_one, const struct request *other,
                    struct range of_other)
{
    uint64_t start = one->wqe.remote_address + of_one.offset;
    uint64_t other_start = other->wqe.remote_address + of_other.offset;

    return start < other_start + of_other.length && other_start < start + of_one.length;
}

/* Overlapping READs still see any one line in the order of their posting. */
static bool has_yet_to_read(const struct request *earlier, const struct request *later)
{
    struct range next = request_piece(later, later->pieces_done);

    for (unsigned turn = earlier->pieces_done; turn < earlier->pieces; turn++)
        if (overlap(earlier, request_piece(earlier, turn), later, next))
            return true;
    return false;
}

/* The verbs ordering table for two requests of one QP. Fences were obeyed before this point. */
static bool must_wait(const struct request *earlier, const struct request *later)
{
    enum operation first = earlier->wqe.operation;
    enum operation second = later->wqe.operation;

    if (earlier->wqe.target != later->wqe.target && earlier->wqe.addressed)
        return first == OP_SEND && second == OP_SEND;
    if (first == OP_READ)
        return second == OP_READ && has_yet_to_read(earlier, later);
    if (wqe_is_atomic(&earlier->wqe))
        return second == OP_READ;
    if (first == OP_WRITE && second == OP_WRITE && later->relaxed && !later->wqe.has_immediate &&
        !earlier->wqe.has_immediate)
        return earlier->wqe.rkey != later->wqe.rkey ||
               overlap(earlier, (struct range){0, earlier->wqe.length}, later,
                       (struct range){0, later->wqe.length});
    return true;
}

/* With adaptive routing only what the responder acts on waits: an atomic, a SEND, an immediate. */
static bool may_take_shorter_route(const struct request *earlier, const struct request *later)
{
    return earlier->wqe.operation == OP_WRITE && !earlier->wqe.has_immediate &&
           (later->wqe.operation == OP_READ ||
            (later->wqe.operation == OP_WRITE && later->stage != DELIVER));
}

static bool may_pass(const struct options *options, const struct request *earlier,
                     const struct request *later)
{
    return !earlier->stalled && ((options->unordered && may_take_shorter_route(earlier, later)) ||
                                 (options->strict && !must_wait(earlier, later)));
}

bool strict_may_step(const struct qp *qp, const struct request *request)
{
    /* It holds up the device's other atomics, which an earlier request may be waiting for. */
    if (request->stage == MODIFY)
        return true;
    if (sim_of(qp)->tame)
        return request == qp->sq.running || (request->stage == PLACE && request->pieces_done);
    for (const struct request *earlier = qp->sq.running; earlier != request;
         earlier = TAILQ_NEXT(earlier, link))
        if (earlier->stage != DONE && !may_pass(&sim_of(qp)->options, earlier, request))
            return false;
    return true;
}
