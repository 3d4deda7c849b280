/* Requests and receives. */
#include <endian.h>

#include <algorithm>
#include <cinttypes>

#include "objects.h"

namespace rdmx_compat
{
namespace
{

constexpr std::chrono::seconds room_timeout{10};
constexpr uint64_t top_bit = uint64_t{1} << 63;
constexpr uint64_t log_wide = 4;

rdmx_local local_of(const Place &place)
{
    return {reinterpret_cast<void *>(place.source), place.lkey, 0};
}

rdmx_remote remote_of(const Place &place)
{
    return {place.dest, place.rkey, 0};
}

/* No address is all ones, so that stands for itself in both halves, as the default mask needs. */
void load_wide(uint64_t halves[2], uint64_t address)
{
    if (address == all_bits)
        halves[0] = halves[1] = all_bits;
    else
        memcpy(halves, reinterpret_cast<const void *>(address), 2 * sizeof(*halves));
}

/*
 * With no mask at all the library's CAS is a plain one, where the caller's only fetches. Comparing
 * any bit and storing none does the same. The library also refuses an operand that has no mask.
 */
int queue_cas(rdmx_qp *qp, const Request &request, uint64_t tag, unsigned flags)
{
    rdmx_cas cas = {remote_of(request.place), local_of(request.place),
                    request.compare,          request.value,
                    request.compare_mask,     request.mask};

    if ((cas.compare_mask & cas.swap_mask) == all_bits)
        return rdmx_qp_cas(qp, cas.word, cas.expect, cas.desired, cas.old, tag, flags);
    cas.expect &= cas.compare_mask;
    cas.desired &= cas.swap_mask;
    if (!cas.swap_mask)
        cas.compare_mask = 1;
    return rdmx_qp_masked_cas(qp, &cas, tag, flags);
}

int queue_wide_cas(rdmx_qp *qp, const Request &request, uint64_t tag, unsigned flags)
{
    rdmx_wide_cas cas = {remote_of(request.place), local_of(request.place), {}, {}, {}, {}};

    load_wide(cas.expect, request.compare);
    load_wide(cas.desired, request.value);
    load_wide(cas.compare_mask, request.compare_mask);
    load_wide(cas.swap_mask, request.mask);
    for (int half = 0; half < 2; half++) {
        cas.expect[half] &= cas.compare_mask[half];
        cas.desired[half] &= cas.swap_mask[half];
    }
    if (!(cas.swap_mask[0] | cas.swap_mask[1]))
        cas.compare_mask[0] = 1;
    return rdmx_qp_wide_cas(qp, &cas, tag, flags | RDMX_BIG_ENDIAN);
}

/* Any FAA drops the carry out of the top bit, and a plain one is never emulated. */
int queue_faa(rdmx_qp *qp, const Request &request, uint64_t boundary, uint64_t tag, unsigned flags)
{
    const rdmx_faa faa = {remote_of(request.place), local_of(request.place), request.value,
                          boundary};

    if (!(boundary & ~top_bit))
        return rdmx_qp_faa(qp, faa.word, faa.add, faa.old, tag, flags);
    return rdmx_qp_masked_faa(qp, &faa, tag, flags);
}

int queue_wide_faa(rdmx_qp *qp, const Request &request, uint64_t tag, unsigned flags)
{
    rdmx_wide_faa faa = {remote_of(request.place), local_of(request.place), {}, {}};

    load_wide(faa.add, request.value);
    load_wide(faa.boundary, request.mask);
    return rdmx_qp_wide_faa(qp, &faa, tag, flags | RDMX_BIG_ENDIAN);
}

int queue(rdmx_qp *qp, const Request &request, uint64_t tag, unsigned flags)
{
    const rdmx_local local = local_of(request.place);
    const rdmx_remote remote = remote_of(request.place);
    const uint64_t size = request.place.size;
    /* This undoes the library's swap, since the caller's bytes travel as they are. */
    const uint32_t imm = be32toh(static_cast<uint32_t>(request.imm));

    switch (request.verb) {
    case Verb::read:
        return rdmx_qp_read(qp, local, remote, size, tag, flags);
    case Verb::write:
        return request.imm == -1 ? rdmx_qp_write(qp, remote, local, size, tag, flags)
                                 : rdmx_qp_write_imm(qp, remote, local, size, imm, tag, flags);
    case Verb::send:
        return request.imm == -1 ? rdmx_qp_send(qp, 0, local, size, tag, flags)
                                 : rdmx_qp_send_imm(qp, 0, local, size, imm, tag, flags);
    case Verb::cas:
        return size == log_wide ? queue_wide_cas(qp, request, tag, flags)
                                : queue_cas(qp, request, tag, flags);
    case Verb::faa:
        return size == log_wide ? queue_wide_faa(qp, request, tag, flags)
                                : queue_faa(qp, request, request.mask, tag, flags);
    default:
        return queue_faa(qp, request, uint64_t{1} << request.mask, tag, flags);
    }
}

/* The mistakes that the library cannot see, because they are in how a dialect spells a request. */
bool is_well_formed(const char *call, const Request &request)
{
    const uint64_t size = request.place.size;

    if (request.verb < Verb::cas)
        return true;
    if (request.verb == Verb::faa_to_bit && request.mask > 63)
        return report(call, "the boundary is %" PRIu64 ", but must be a bit's index, 0 to 63",
                      request.mask);
    if (size != log_word && size != log_wide)
        return report(call, "log_sz is %" PRId64 ", but must be 3 or 4, for 8 or 16 bytes",
                      static_cast<int64_t>(size));
    if (size == log_wide &&
        (!request.value || !request.mask || (request.verb == Verb::cas && !request.compare)))
        return report(call, "with a log_sz of 4 each operand is an address, and one is NULL");
    return true;
}

enum class Step {
    finished,
    progressed,
    no_room,
    refused,
};

/* Posts a chain in as few doorbells as the queue's room allows: one, unless it is nearly full. */
class Poster
{
  public:
    Poster(const char *call, const Chain &chain, bool signal, uint64_t wr_id)
        : call_(call), chain_(chain), signal_(signal), wr_id_(wr_id), piece_(chain.count)
    {
    }

    Step operator()(Qp &record)
    {
        rdmx_qp *qp = record.handle.get();
        const int end = posted_ + std::min(piece_, chain_.count - posted_);

        for (int i = posted_; i < end; i++) {
            const Request request = chain_.at(chain_.items, i);

            if (!is_well_formed(call_, request)) {
                rdmx_qp_discard(qp);
                return Step::refused;
            }

            /* The library drops all of a chain when it refuses a part. */
            const int rc = queue(qp, request, wr_id_, flags_of(record, request, i, end));

            if (rc == -EAGAIN || rc == -E2BIG)
                return shorten(rdmx_qp_room(qp), end - posted_);
            if (rc == -ENOTCONN)
                report_not_ready(call_, qp);
            if (rc == -ENOTCONN || !check(call_, rc))
                return Step::refused;
        }
        if (!check(call_, rdmx_qp_submit(qp)))
            return Step::refused;
        posted_ = end;
        piece_ = chain_.count;
        return posted_ == chain_.count ? Step::finished : Step::progressed;
    }

  private:
    /* The library orders a chain, but not across doorbells. A batch of reads has no order. */
    unsigned fence_of(const Request &request, int index) const
    {
        if (request.fenced)
            return RDMX_FENCE;
        if (index == 0)
            return 0;

        const Verb before = chain_.at(chain_.items, index - 1).verb;

        if (before == Verb::read && request.verb == Verb::read)
            return index > posted_ ? RDMX_NO_FENCE : 0;
        return index == posted_ && before != Verb::write ? RDMX_FENCE : 0;
    }

    unsigned flags_of(const Qp &record, const Request &request, int index, int end) const
    {
        unsigned flags = fence_of(request, index);

        /* Behind an atomic, the library would not copy it unasked. */
        if (index > 0 && request.verb == Verb::write && request.place.size <= record.max_inline)
            flags |= RDMX_INLINE;
        if (index + 1 < end)
            flags |= RDMX_LINK;
        if (index + 1 == chain_.count && signal_)
            flags |= RDMX_SIGNAL;
        return flags;
    }

    Step shorten(int room, int tried)
    {
        if (room <= 0 || room >= tried)
            return Step::no_room;
        piece_ = room;
        return Step::progressed;
    }

    const char *call_;
    const Chain &chain_;
    bool signal_;
    uint64_t wr_id_;
    int posted_ = 0;
    int piece_;
};

/* Repeat @attempt until it ends. The lock is free during pauses, so another thread can poll. */
template <typename Attempt> bool drive(const char *call, Qp &qp, bool signal, Attempt attempt)
{
    Cq &cq = *qp.cq;
    std::unique_lock<SharedLock> guard(*cq.lock);
    Backoff backoff;
    Step step;

    while ((step = attempt(qp)) == Step::progressed || step == Step::no_room) {
        if (step == Step::progressed) {
            backoff = Backoff();
            continue;
        }
        set_aside(call, cq);
        guard.unlock();

        const bool expired = backoff.pause() > room_timeout;

        guard.lock();
        if (expired) {
            report(call,
                   "the send queue stayed full for %d s, with %zu completions unpolled; poll the "
                   "CQ, and on a UD QP signal some of the sends",
                   static_cast<int>(room_timeout.count()), cq.held.size());
            break;
        }
    }
    if (signal)
        cq.refused = step != Step::finished;
    return step == Step::finished;
}

/* The library cannot adopt the caller's address handle, so a datagram is a raw request. */
Step send_datagram(const char *call, const Qp &record, ibv_qp *qp, ibv_send_wr *wr, uint64_t size)
{
    const uint32_t mtu_bytes = record.context->info.mtu_bytes;
    ibv_send_wr *refused = nullptr;

    if (qp->qp_type != IBV_QPT_UD) {
        report(call, "only a UD QP sends to an address handle; leave it out on RC and UC");
    } else if (qp->state != IBV_QPS_RTS) {
        report(call, "the QP is not in RTS; check what modifyUDtoRTS() returned");
    } else if (!wr->wr.ud.ah) {
        report(call, "the address handle is NULL; check what ibv_create_ah() returned");
    } else if (size > mtu_bytes) {
        report(call, "a UD message of %" PRIu64 " bytes exceeds the MTU of %u", size, mtu_bytes);
    } else {
        const int error = ibv_post_send(qp, wr, &refused);

        if (error == 0 || error == ENOMEM)
            return error ? Step::no_room : Step::finished;
        report(call, "%s refuses the send: %s", record.context->info.device, strerror(error));
    }
    return Step::refused;
}

/* Receives are raw too, so that they mix with those that the caller posts with ibv_post_recv(). */
template <typename Queue>
bool receive(int (*post_recv)(Queue *, ibv_recv_wr *, ibv_recv_wr **), Queue *queue,
             const Place &place, uint64_t wr_id)
{
    const char *call = "rdmaReceive";
    ibv_sge sge = {place.source, static_cast<uint32_t>(place.size), place.lkey};
    ibv_recv_wr wr = {wr_id, nullptr, &sge, place.size != 0}, *refused = nullptr;

    if (!queue)
        return report(call, "the queue is NULL; check what the call that creates it returned");
    if (place.size > INT32_MAX)
        return report(call, "a buffer of %" PRIu64 " bytes is longer than any message", place.size);
    if (wr_id >> 48 == RDMX_WR_ID_PREFIX)
        return report(call, "a wr_id that starts with %#x is the library's; choose another",
                      RDMX_WR_ID_PREFIX);

    const int error = post_recv(queue, &wr, &refused);

    if (error == ENOMEM)
        return report(call, "the receive queue is full; create it with a greater qpsMaxDepth");
    return !error || report(call, "the device refuses it: %s; the QP must be in INIT or beyond",
                            strerror(error));
}

} // namespace

bool post(const char *call, ibv_qp *qp, const Chain &chain, bool signal, uint64_t wr_id)
{
    Qp *record = find_qp(call, qp);

    if (!record)
        return false;
    if (chain.count > 0 && chain.items)
        return drive(call, *record, signal, Poster(call, chain, signal, wr_id));
    return drive(call, *record, signal, [&](Qp &) {
        report(call, "the batch is NULL or has %d requests; it needs at least one", chain.count);
        return Step::refused;
    });
}

} // namespace rdmx_compat

using namespace rdmx_compat;

bool rdmaSend(ibv_qp *qp, uint64_t source, uint64_t size, uint32_t lkey, ibv_ah *ah,
              uint32_t remoteQPN, bool isSignaled)
{
    const char *call = __func__;
    Qp *record = find_qp(call, qp);
    ibv_sge sge = {source, static_cast<uint32_t>(size), lkey};
    ibv_send_wr wr = {};

    wr.sg_list = &sge;
    wr.num_sge = size != 0;
    wr.opcode = IBV_WR_SEND;
    wr.send_flags = isSignaled ? IBV_SEND_SIGNALED : 0;
    wr.wr.ud = {ah, remoteQPN, UD_PKEY};
    return record && drive(call, *record, isSignaled,
                           [&](Qp &locked) { return send_datagram(call, locked, qp, &wr, size); });
}

bool rdmaReceive(ibv_qp *qp, uint64_t source, uint64_t size, uint32_t lkey, uint64_t wr_id)
{
    return receive(ibv_post_recv, qp, {source, 0, size, lkey, 0}, wr_id);
}

bool rdmaReceive(ibv_srq *srq, uint64_t source, uint64_t size, uint32_t lkey)
{
    return receive(ibv_post_srq_recv, srq, {source, 0, size, lkey, 0}, 0);
}
