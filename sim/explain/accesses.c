/* Watches the requests that are under way together, for the liberties that make a difference. */
#include <stdlib.h>
#include <string.h>

#include "explain/incident.h"
#include "nic.h"

#define MAX_SOURCE_BYTES (1 << 20) /* of which a copy is kept */
#define MAX_MEETINGS     8
#define MAX_PASSERS      16

/* What a READ has seen of one store: which of its own pieces came before that, and which after. */
struct meeting {
    struct party store;
    uint32_t old_pieces, new_pieces;
};

/* A later request that has touched memory while this one is unfinished. */
struct passer {
    struct party party, writer;
    uint32_t missed_qp; /* of a store that came too late for it */
    bool grave;
};

struct access {
    TAILQ_ENTRY(access) link;
    struct sim *sim;
    struct request *request;
    struct party self;
    struct party overwritten; /* of an atomic: a WRITE that has landed since its load */
    uint8_t *source;          /* as it was when the NIC took the request */
    uint32_t done, changed;   /* pieces that it has loaded or stored; and changed by storing */
    unsigned meeting_count, passer_count;
    bool under_way, inconsistent;
    struct meeting meetings[MAX_MEETINGS];
    struct passer passers[MAX_PASSERS];
};

void access_begin(struct qp *qp, struct request *request)
{
    struct sim *sim = sim_of(qp);
    const struct wqe *wqe = &request->wqe;
    struct access *access = request->access = resize(NULL, 1, sizeof(*access));

    memset(access, 0, offsetof(struct access, meetings));
    access->sim = sim;
    access->request = request;
    access->self = (struct party){.origin = request->origin,
                                  .process = owner_of(&qp->object),
                                  .place = request->destination,
                                  .name = wqe->name,
                                  .serial = ++sim->liberties->serial,
                                  .length = wqe->operation == OP_SEND ? 0 : wqe->length,
                                  .posted_ns = sim->now_ns,
                                  .qp_number = qp->number,
                                  .rkey = wqe->rkey,
                                  .operation = wqe->operation};
    access->under_way = true;
    TAILQ_INSERT_TAIL(&sim->liberties->accesses, access, link);
    doubts_review(sim->liberties, &access->self);
    if (request->stage != GATHER || !wqe->has_pointers || wqe->length > MAX_SOURCE_BYTES)
        return;
    access->source = allocate(wqe->length + 1);
    if (!transport_peek(qp, request, access->source)) {
        free(access->source);
        access->source = NULL;
    }
}

void access_gathered(struct request *request)
{
    struct access *access = request->access;
    struct incident incident = {.liberty = LATE_SOURCE, .victim = access->self};
    size_t length = request->wqe.length;

    if (!access->source || memcmp(access->source, request->data, length) == 0)
        return;
    while (access->source[incident.first_changed] == request->data[incident.first_changed])
        incident.first_changed++;
    for (incident.last_changed = length - 1;
         access->source[incident.last_changed] == request->data[incident.last_changed];)
        incident.last_changed--;
    if (access->passer_count)
        incident.other = access->passers[0].party;
    if (access->sim->tame || !incident_happens(access->sim, incident))
        memcpy(request->data, access->source, length);
}

static struct party part_of(const struct access *access, struct range range)
{
    struct party part = access->self;

    part.place.address += range.offset;
    part.length = range.length;
    return part;
}

/* The pieces of @access that lie in @part, as bits. */
static uint32_t pieces_in(const struct access *access, const struct party *part)
{
    const struct request *request = access->request;
    uint64_t start = access->self.place.address - request->piece_skew;
    uint64_t from = MAX(part->place.address, access->self.place.address) - start;
    uint64_t to =
        MIN(part->place.address + part->length, access->self.place.address + access->self.length) -
        start;

    if (!access->self.length || !parties_overlap(&access->self, part))
        return 0;
    return (uint32_t)((UINT64_C(2) << (to - 1) / request->piece_bytes) -
                      (UINT64_C(1) << from / request->piece_bytes));
}

static void meet(struct access *read, const struct party *store, uint32_t old, uint32_t fresh)
{
    unsigned i = 0;

    if (!(old | fresh))
        return;
    /* It sees this store, and has missed one that came before. */
    for (; i < read->meeting_count && read->meetings[i].store.serial != store->serial; i++)
        read->inconsistent |= fresh && read->meetings[i].old_pieces;
    if (i == MAX_MEETINGS)
        return;
    if (i == read->meeting_count)
        read->meetings[read->meeting_count++] = (struct meeting){.store = *store};
    read->meetings[i].old_pieces |= old;
    read->meetings[i].new_pieces |= fresh;
}

/* Requests to different targets have no order, and READs of the same bytes keep theirs. */
static bool can_be_passed(const struct access *earlier, const struct access *later)
{
    const struct party *one = &earlier->self, *other = &later->self;

    if (one->qp_number != other->qp_number)
        return one->origin.thread == other->origin.thread && one->process == other->process &&
               !wqe_has_reply(&earlier->request->wqe);
    return one->operation != OP_READ || other->operation != OP_READ || !parties_overlap(one, other);
}

/* @later touches memory for the first time. */
static void note_passes(const struct access *later)
{
    struct access *earlier = TAILQ_FIRST(&later->sim->liberties->accesses);

    for (; earlier != later; earlier = TAILQ_NEXT(earlier, link))
        if (earlier->passer_count < MAX_PASSERS && can_be_passed(earlier, later))
            earlier->passers[earlier->passer_count++] = (struct passer){.party = later->self};
}

/*
 * In order, a request sees all that an earlier one saw. So a pass is grave if the later one missed
 * a store, and the earlier sees one that the same QP made after it; or if the later one is a store
 * that the earlier may see, or may see the consequences of.
 */
static void weigh_passes(struct access *earlier, const struct party *store)
{
    bool seen = wqe_has_reply(&earlier->request->wqe) && pieces_in(earlier, store) & ~earlier->done;

    for (struct passer *passer = earlier->passers;
         passer < earlier->passers + earlier->passer_count; passer++) {
        if (seen && !passer->grave &&
            (passer->missed_qp == store->qp_number ||
             (passer->party.operation != OP_READ && earlier->self.operation == OP_READ))) {
            passer->grave = true;
            passer->writer = *store;
        }
        if (parties_overlap(&passer->party, store))
            passer->missed_qp = store->qp_number;
    }
}

static bool changes_memory(struct sim *sim, struct span to, const uint8_t *from)
{
    uint8_t *old = allocate(to.length);
    bool changes;

    dma_read(sim, to, old);
    changes = !dma_finish_reads(sim) || memcmp(old, from, to.length) != 0;
    free(old);
    return changes;
}

void access_storing(struct request *request, struct span to, const uint8_t *from)
{
    struct access *access = request->access, *other;
    struct party part =
        part_of(access, (struct range){to.address - access->self.place.address, to.length});
    uint32_t pieces = pieces_in(access, &part);

    if (!access->done)
        note_passes(access);
    access->done |= pieces;
    if (!changes_memory(access->sim, to, from))
        return;
    access->changed |= pieces;
    TAILQ_FOREACH(other, &access->sim->liberties->accesses, link) {
        uint32_t met = other == access ? 0 : pieces_in(other, &part);

        if (other != access)
            weigh_passes(other, &part);
        if (met && other->self.operation == OP_READ && other->done)
            meet(other, &access->self, met & other->done, met & ~other->done);
        else if (met && other->request->stage == MODIFY)
            other->overwritten = access->self;
    }
}

/* Compares a READ with the WRITEs that are half done: as it starts, or else as it ends. */
static void meet_half_done(struct access *read, bool starting)
{
    const struct access *write;

    TAILQ_FOREACH(write, &read->sim->liberties->accesses, link) {
        const struct request *request = write->request;

        if (request->stage != PLACE || !write->done || !parties_overlap(&read->self, &write->self))
            continue;
        for (unsigned turn = 0; turn < request->pieces; turn++) {
            struct range range = request_piece(request, turn);
            struct party part = part_of(write, range);
            uint64_t from = MAX(part.place.address, read->self.place.address);
            uint64_t to =
                MIN(part.place.address + part.length, read->self.place.address + read->self.length);

            if (starting && write->changed >> request->piece_order[turn] & 1)
                meet(read, &write->self, 0, pieces_in(read, &part));
            else if (!starting && turn >= request->pieces_done && from < to &&
                     memcmp(read->request->data + (from - read->self.place.address),
                            request->data + (from - write->self.place.address), to - from) != 0)
                meet(read, &write->self, pieces_in(read, &part), 0);
        }
    }
}

static void report_pass(struct access *access)
{
    const struct passer *worst = access->passers;

    if (!access->passer_count)
        return;
    for (unsigned i = 0; i < access->passer_count && !worst->grave; i++)
        worst = access->passers[i].grave ? &access->passers[i] : worst;
    access->passer_count = 0;
    incident_happens(access->sim, (struct incident){.liberty = PASSED,
                                                    .victim = access->self,
                                                    .other = worst->party,
                                                    .writer = worst->writer,
                                                    .grave = worst->grave});
}

static bool report_tear(struct access *read)
{
    struct incident incident = {.liberty = TORN_READ,
                                .victim = read->self,
                                .piece_bytes = read->request->piece_bytes,
                                .piece_skew = read->request->piece_skew};
    const struct meeting *culprit = NULL;

    for (const struct meeting *meeting = read->meetings;
         meeting < read->meetings + read->meeting_count && !incident.grave; meeting++) {
        incident.grave = meeting->old_pieces && meeting->new_pieces;
        if (incident.grave || (!culprit && read->inconsistent && meeting->old_pieces))
            culprit = meeting;
        incident.new_pieces |= meeting->new_pieces;
    }
    if (!culprit)
        return true;
    incident.other = culprit->store;
    incident.old_pieces = culprit->old_pieces;
    incident.new_pieces = incident.grave ? culprit->new_pieces : incident.new_pieces;
    return incident_happens(read->sim, incident);
}

bool access_loaded(struct request *request)
{
    struct access *access = request->access;
    bool reads = access->self.operation == OP_READ, tame = access->sim->tame;

    if (!access->done)
        note_passes(access);
    if (reads && !request->pieces_done) {
        access->done = access->meeting_count = 0;
        access->inconsistent = false;
        meet_half_done(access, true);
    }
    access->done |= 1U << request->piece_order[request->pieces_done];
    access->overwritten.serial = 0;
    if (!reads || request->pieces_done + 1 < request->pieces || tame)
        return true;
    meet_half_done(access, false);
    /* Liberties may end at either of these, and the READ has then been started again. */
    report_pass(access);
    if (access->sim->tame)
        return false;
    if (!report_tear(access))
        return false;
    request->pieces_done = request->pieces - 1;
    return true;
}

bool access_may_store(struct request *request)
{
    struct access *access = request->access;
    uint8_t unused[ATOMIC_MAX_BYTES];

    if (!access->overwritten.serial ||
        atomic_apply(&request->wqe, request->data, unused) != ATOMIC_STORES)
        return true;
    return !access->sim->tame &&
           incident_happens(access->sim, (struct incident){.liberty = LOST_WRITE,
                                                           .victim = access->overwritten,
                                                           .other = access->self});
}

static void leave(struct access *access)
{
    if (access->under_way)
        TAILQ_REMOVE(&access->sim->liberties->accesses, access, link);
    access->under_way = false;
}

void access_executed(struct request *request)
{
    if (!request->access->done) /* a SEND */
        note_passes(request->access);
    report_pass(request->access);
    leave(request->access);
}

void access_end(struct request *request)
{
    leave(request->access);
    free(request->access->source);
    free(request->access);
}
