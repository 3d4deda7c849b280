/* Requests and receives. */
#include <endian.h>

#include <algorithm>
#include <cinttypes>
#include <utility>

#include "objects.h"

namespace rdmx_compat
{
namespace
{

constexpr std::chrono::seconds room_timeout{10};
constexpr uint64_t top_bit = uint64_t{1} << 63;
constexpr uint64_t log_wide = 4;
/* No program is linked below this, and the addresses of on-chip memory start at zero. */
constexpr uint64_t lowest_host_address = 1 << 20;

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
forceinline int queue_cas(rdmx_qp *qp, const Request &request, uint64_t tag, unsigned flags)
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

forceinline int queue(rdmx_qp *qp, const Request &request, uint64_t tag, unsigned flags)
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

/* The CPU copies a short source, so that must be in host memory. */
forceinline bool can_copy_source(const char *call, const Qp &qp, const Place &place)
{
    return likely(place.source >= lowest_host_address) || !place.size ||
           place.size > qp.max_inline ||
           report(call, "the source %#" PRIx64 " is NULL or in on-chip memory; use host memory",
                  place.source);
}

/* The mistakes that the library cannot see, because they are in how a dialect spells a request. */
forceinline bool is_well_formed(const char *call, const Qp &qp, const Request &request)
{
    const uint64_t size = request.place.size;

    if (request.verb < Verb::cas)
        return request.verb == Verb::read || can_copy_source(call, qp, request.place);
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

/* The library orders a chain, but not across doorbells. A batch of reads has no order. */
forceinline unsigned fence_of(const Request &request, Verb before, bool starts_part)
{
    if (before == Verb::read && request.verb == Verb::read)
        return starts_part ? 0 : RDMX_NO_FENCE;
    return starts_part && before != Verb::write ? RDMX_FENCE : 0;
}

/* The flags of a request that follows one of the verb @before in its chain. */
forceinline unsigned follower_flags(const Qp &qp, const Request &request, Verb before,
                                    bool starts_part)
{
    /* Behind an atomic, the library would not copy it unasked. */
    const bool copied = request.verb == Verb::write && request.place.size <= qp.max_inline;

    return (copied ? RDMX_INLINE : 0) |
           (request.fenced ? 0 : fence_of(request, before, starts_part));
}

/* Ring the doorbell, if the library has taken the part's last request with @rc. */
forceinline Step submit(const char *call, const Qp &qp, int rc)
{
    if (likely(rc == 0))
        rc = rdmx_qp_submit(qp.handle.get());
    return likely(rc == 0) ? Step::finished : step_after(call, qp, rc);
}

/* Queue @request, and send its part unless it has RDMX_LINK. */
forceinline Step send_one(const char *call, const Qp &qp, const Request &request, uint64_t wr_id,
                          unsigned flags)
{
    if (unlikely(!is_well_formed(call, qp, request))) {
        rdmx_qp_discard(qp.handle.get());
        return Step::refused;
    }

    const int rc =
        queue(qp.handle.get(), request, wr_id, flags | (request.fenced ? RDMX_FENCE : 0));

    return rc == 0 && flags & RDMX_LINK ? Step::finished : submit(call, qp, rc);
}

Step send_part(const char *call, const Qp &qp, const Chain &chain, int from, int to, bool signal,
               uint64_t wr_id)
{
    Verb before = from ? chain.at(chain.items, from - 1).verb : Verb::write;
    Step step = Step::finished;

    for (int i = from; i < to && step == Step::finished; i++) {
        const Request request = chain.at(chain.items, i);
        const unsigned flags = (i ? follower_flags(qp, request, before, i == from) : 0) |
                               (i + 1 < to ? RDMX_LINK : 0) |
                               (i + 1 == chain.count && signal ? RDMX_SIGNAL : 0);

        step = send_one(call, qp, request, wr_id, flags);
        before = request.verb;
    }
    return step;
}

/* Tell the next wait what to expect. The lock is held. */
forceinline void note_call(Cq &cq, bool signal, bool posted)
{
    cq.poster = std::this_thread::get_id();
    if (signal)
        cq.refused = !posted;
}

Request request_at(const void *requests, int index)
{
    return static_cast<const Request *>(requests)[index];
}

/* Sends a whole call of one request, which is then given twice, or of two. */
using SendCall = Step(const char *call, const Qp &qp, const Request &first, const Request &last,
                      uint64_t wr_id, unsigned flags);

template <Verb verb>
forceinline Step send_lone(const char *call, const Qp &qp, const Request &request, const Request &,
                           uint64_t wr_id, unsigned flags)
{
    if (request.verb != verb || request.fenced)
        __builtin_unreachable();
    return send_one(call, qp, request, wr_id, flags);
}

forceinline rdmx_xfer xfer_of(const Request &request)
{
    return {local_of(request.place), remote_of(request.place), request.place.size, 0};
}

forceinline rdmx_cas plain_cas_of(const Request &request)
{
    return {
        remote_of(request.place), local_of(request.place), request.compare, request.value, 0, 0};
}

forceinline Step send_cas_read(const char *call, const Qp &qp, const Request &first,
                               const Request &last, uint64_t wr_id, unsigned flags)
{
    const rdmx_cas cas = plain_cas_of(first);
    const rdmx_xfer read = xfer_of(last);

    return submit(call, qp,
                  rdmx_qp_cas_read(qp.handle.get(), &cas, &read, wr_id,
                                   flags | (last.fenced ? RDMX_FENCE : 0)));
}

forceinline Step send_write_cas(const char *call, const Qp &qp, const Request &first,
                                const Request &last, uint64_t wr_id, unsigned flags)
{
    const rdmx_xfer write = xfer_of(first);
    const rdmx_cas cas = plain_cas_of(last);

    if (!can_copy_source(call, qp, first.place))
        return Step::refused;
    return submit(call, qp, rdmx_qp_write_cas(qp.handle.get(), &write, &cas, wr_id, flags));
}

forceinline Step send_write_faa(const char *call, const Qp &qp, const Request &first,
                                const Request &last, uint64_t wr_id, unsigned flags)
{
    const rdmx_xfer write = xfer_of(first);
    const rdmx_faa faa = {remote_of(last.place), local_of(last.place), last.value, 0};

    if (!can_copy_source(call, qp, first.place))
        return Step::refused;
    return submit(call, qp, rdmx_qp_write_faa(qp.handle.get(), &write, &faa, wr_id, flags));
}

forceinline bool is_plain_cas(const Request &request)
{
    return request.verb == Verb::cas && request.place.size == log_word &&
           (request.compare_mask & request.mask) == all_bits;
}

__attribute__((noinline)) bool post_as_chain(const char *call, ibv_qp *qp, const Request &first,
                                             const Request *second, bool signal, uint64_t wr_id)
{
    const Request both[] = {first, second ? *second : first};

    return post(call, qp, {both, second ? 2 : 1, request_at}, signal, wr_id);
}

/* For what is one call of the library: post() without its loops, as long as the queue has room. */
template <SendCall send, int count>
__attribute__((noinline)) bool post_by(const char *call, ibv_qp *qp, const Request &first,
                                       const Request &last, bool signal, uint64_t wr_id)
{
    const Qp *record = find_qp(call, qp);

    if (unlikely(!record))
        return false;

    Cq &cq = *record->cq;

    cq.lock->lock();

    const Step step = send(call, *record, first, last, wr_id, signal ? RDMX_SIGNAL : 0);

    note_call(cq, signal, step != Step::refused);
    cq.lock->unlock();
    if (unlikely(step == Step::no_room))
        return post_as_chain(call, qp, first, count == 2 ? &last : nullptr, signal, wr_id);
    return step == Step::finished;
}

template <Verb verb>
forceinline bool post_lone(const char *call, ibv_qp *qp, const Request &request, bool signal,
                           uint64_t wr_id)
{
    return post_by<send_lone<verb>, 1>(call, qp, request, request, signal, wr_id);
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

Step step_after(const char *call, const Qp &qp, int rc)
{
    if (rc == -EAGAIN || rc == -E2BIG)
        return Step::no_room;
    if (rc == -ENOTCONN)
        report_not_ready(call, qp.handle.get());
    else
        report_last_error(call);
    return Step::refused;
}

int send_all(const char *call, Qp &qp, int count, bool signal, const SendPart &send)
{
    Cq &cq = *qp.cq;
    std::unique_lock<SharedLock> guard(*cq.lock);
    Backoff backoff;
    int posted = 0;

    for (int end = count; posted < count;) {
        const Step step = send(posted, end);

        if (step == Step::refused)
            break;
        if (step == Step::finished) {
            posted = std::exchange(end, count);
            backoff = Backoff();
            continue;
        }

        const int room = rdmx_qp_room(qp.handle.get());

        if (room > 0 && room < end - posted) {
            end = posted + room;
            continue;
        }
        set_aside(call, cq);
        guard.unlock(); /* so that another thread can poll */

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
    note_call(cq, signal, posted == count);
    return posted;
}

bool post(const char *call, ibv_qp *qp, const Chain &chain, bool signal, uint64_t wr_id)
{
    Qp *record = find_qp(call, qp);
    const int count = std::max(chain.count, 1);
    const auto send = [&](int from, int to) {
        if (chain.count > 0 && chain.items)
            return send_part(call, *record, chain, from, to, signal, wr_id);
        report(call, "the batch is NULL or has %d requests; it needs at least one", chain.count);
        return Step::refused;
    };

    return record && send_all(call, *record, count, signal, std::cref(send)) == count;
}

bool post_one(const char *call, ibv_qp *qp, const Request &request, bool signal, uint64_t wr_id)
{
    if (likely(!request.fenced)) {
        if (request.verb == Verb::read)
            return post_lone<Verb::read>(call, qp, request, signal, wr_id);
        if (request.verb == Verb::write)
            return post_lone<Verb::write>(call, qp, request, signal, wr_id);
        if (request.verb == Verb::cas)
            return post_lone<Verb::cas>(call, qp, request, signal, wr_id);
        if (request.verb == Verb::faa)
            return post_lone<Verb::faa>(call, qp, request, signal, wr_id);
    }
    return post_as_chain(call, qp, request, nullptr, signal, wr_id);
}

bool post_two(const char *call, ibv_qp *qp, const Request &first, const Request &second,
              bool signal, uint64_t wr_id)
{
    if (is_plain_cas(first) && !first.fenced && second.verb == Verb::read)
        return post_by<send_cas_read, 2>(call, qp, first, second, signal, wr_id);
    if (first.verb == Verb::write && first.imm == -1 && !first.fenced && !second.fenced) {
        if (is_plain_cas(second))
            return post_by<send_write_cas, 2>(call, qp, first, second, signal, wr_id);
        if (second.verb == Verb::faa && second.place.size == log_word && !second.mask)
            return post_by<send_write_faa, 2>(call, qp, first, second, signal, wr_id);
    }
    return post_as_chain(call, qp, first, &second, signal, wr_id);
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

    const auto send = [&](int, int) { return send_datagram(call, *record, qp, &wr, size); };

    return record && send_all(call, *record, 1, isSignaled, std::cref(send)) == 1;
}

bool rdmaReceive(ibv_qp *qp, uint64_t source, uint64_t size, uint32_t lkey, uint64_t wr_id)
{
    return receive(ibv_post_recv, qp, {source, 0, size, lkey, 0}, wr_id);
}

bool rdmaReceive(ibv_srq *srq, uint64_t source, uint64_t size, uint32_t lkey)
{
    return receive(ibv_post_srq_recv, srq, {source, 0, size, lkey, 0}, 0);
}
