/* Completions, as verbs would give them. */
#include <algorithm>

#include "objects.h"

using namespace std::chrono_literals;

namespace rdmx_compat
{
namespace
{

constexpr int poll_batch = 16;

/* The twin is polled first, but not always, so that a busy one cannot starve the receives. */
constexpr unsigned twin_turns = 64;

/* A caller that leaves this many completions unpolled is not going to poll. */
constexpr size_t max_held = 1 << 16;

/* How long to wait after a request was refused, in case the caller knows and waits for another. */
constexpr auto refusal_grace = 1s;

/* A thread's own requests complete or fail long before this. */
constexpr std::chrono::seconds request_timeout{10};

/* The library's sentence, unless its cure is in calls and fields that Rdma.h lacks. */
const char *explain(const rdmx_completion &done)
{
    switch (done.status) {
    case -EFAULT:
        return "the local buffer is not inside the region of its key; check source, size and lkey";
    case -EACCES:
        return "the peer refused its key or range; check dest, size and remoteRKey, and that the "
               "peer's region is still registered";
    case -EPROTO:
        return "the peer found it invalid; check that a send fits the receive buffer";
    case -ETIMEDOUT:
        return "it did not end in time; check the peer";
    case -ECANCELED:
        return "it was flushed, because its QP failed earlier; destroy both ends' QPs and connect "
               "new ones";
    default:
        rdmx_completion_check(&done);
        return rdmx_last_error();
    }
}

/* One cause can flush thousands of requests, which say nothing new. */
void report_failure(const char *call, Cq &cq, const rdmx_completion &done, const ibv_wc &wc)
{
    if (cq.failing && done.status == -ECANCELED)
        return;
    report(call, "wr_id %llu on QP %u ended with \"%s\": %s",
           static_cast<unsigned long long>(wc.wr_id), wc.qp_num, ibv_wc_status_str(wc.status),
           explain(done));
}

/* Up to @max completions of @source, which is @cq or its twin. Returns how many, or -1. */
forceinline int reap(const char *call, Cq &cq, rdmx_cq *source, int max, ibv_wc *out)
{
    rdmx_completion done[poll_batch];
    int taken = 0, wanted, count;

    do {
        wanted = std::min(max - taken, poll_batch);
        count = rdmx_cq_poll(source, wanted, done);
        if (!check(call, count))
            return taken ? taken : -1;
        for (int i = 0; i < wanted && i < count; i++, taken++) {
            rdmx_completion_to_verbs(&done[i], &out[taken]);
            if (unlikely(done[i].status < 0))
                report_failure(call, cq, done[i], out[taken]);
            cq.failing = done[i].status < 0;
        }
    } while (taken < max && count == wanted);
    return taken;
}

/* Add to the @count completions at @out, from @source if there is one. */
int top_up(const char *call, Cq &cq, rdmx_cq *source, int count, int max, ibv_wc *out)
{
    const int more = source && count >= 0 ? reap(call, cq, source, max - count, out + count) : 0;

    return more < 0 && count ? count : count + more;
}

/* The same from both. */
forceinline int reap_both(const char *call, Cq &cq, int max, ibv_wc *out)
{
    const bool twin_first = likely(cq.twin) && likely(++cq.polls % twin_turns);
    const int count = reap(call, cq, (twin_first ? cq.twin : cq.handle).get(), max, out);

    if (count == max)
        return count;
    return top_up(call, cq, (twin_first ? cq.handle : cq.twin).get(), count, max, out);
}

__attribute__((noinline)) int take_any(const char *call, Cq &cq, int max, ibv_wc *out)
{
    int count = 0;

    for (; count < max && !cq.held.empty(); cq.held.pop_front())
        out[count++] = cq.held.front();

    const int more = count < max ? reap_both(call, cq, max - count, out + count) : 0;

    return more < 0 && count ? count : count + more;
}

/* Like ibv_poll_cq(). The lock of @cq is held. */
forceinline int take(const char *call, Cq &cq, int max, ibv_wc *out)
{
    return likely(max == 1) && likely(cq.held.empty()) ? reap_both(call, cq, 1, out)
                                                       : take_any(call, cq, max, out);
}

forceinline Cq *find_polled(const char *call, ibv_cq *cq, int count, const ibv_wc *wc)
{
    if (likely(count >= 0) && likely(wc))
        return find_cq(call, cq);
    report(call, "the count is negative, or the ibv_wc is NULL");
    return nullptr;
}

forceinline int lock_and_take(const char *call, Cq &cq, int max, ibv_wc *out)
{
    const std::lock_guard<SharedLock> guard(*cq.lock);

    return take(call, cq, max, out);
}

/* For callers that spin on a poll which does not wait: they may share a core with their peer. */
forceinline int yield_if_idle(int count)
{
    static thread_local unsigned idle_turns;

    if (count != 0)
        idle_turns = 0;
    else if (++idle_turns > spin_turns)
        give_way();
    return count;
}

/* Callers seldom look at the result, so the status must not be what an earlier poll left. */
int give_up(ibv_wc *wc)
{
    if (wc) {
        *wc = {};
        wc->status = IBV_WC_GENERAL_ERR;
    }
    return -1;
}

/* A server waits here for its next message, and a poller for another thread's next request. */
bool is_in_vain(const char *call, Cq &cq, std::chrono::steady_clock::duration waited)
{
    const std::lock_guard<SharedLock> guard(*cq.lock);

    if (cq.refused) {
        cq.refused = false;
        report(call, "nothing completes, as the latest request was not posted");
        return true;
    }
    if (waited < request_timeout || cq.listens || cq.poster != std::this_thread::get_id())
        return false;
    report(call,
           "nothing has completed for %d s, and no receive was posted; check that as many requests "
           "were signalled as are waited for",
           static_cast<int>(request_timeout.count()));
    return true;
}

/* Returns 1 or -1. */
int wait_for_one(const char *call, Cq &cq, ibv_wc *wc)
{
    for (Backoff backoff;;) {
        if (const int count = lock_and_take(call, cq, 1, wc))
            return count;

        const auto waited = backoff.pause();

        if (waited > refusal_grace && is_in_vain(call, cq, waited))
            return -1;
    }
}

/* The rest of pollWithCQ(), whose first look gave @first. */
__attribute__((noinline)) int wait_for_all(const char *call, Cq &cq, int first, int count,
                                           ibv_wc *wc)
{
    bool failed = first > 0 && wc->status != IBV_WC_SUCCESS;
    ibv_wc after_failure;

    if (first < 0)
        return give_up(wc);
    for (int i = first; i < count; i++) {
        if (wait_for_one(call, cq, failed ? &after_failure : wc) < 0)
            return failed ? -1 : give_up(wc);
        failed = wc->status != IBV_WC_SUCCESS;
    }
    return failed ? -1 : count;
}

__attribute__((noinline)) int take_successes(const char *call, Cq &cq, int max, ibv_wc *wc)
{
    const std::lock_guard<SharedLock> guard(*cq.lock);
    const int count = take(call, cq, max, wc);
    int good = 0;

    if (count < 0)
        return give_up(wc);
    while (good < count && wc[good].status == IBV_WC_SUCCESS)
        good++;
    if (good == count)
        return count;
    /* A result is a count or a failure, so what does not fit this one waits for the next. */
    cq.held.insert(cq.held.begin(), wc + std::max(good, 1), wc + count);
    return good ? good : -1;
}

} // namespace

void set_aside(const char *call, Cq &cq)
{
    ibv_wc batch[poll_batch];

    for (int count = poll_batch; count == poll_batch && cq.held.size() < max_held;) {
        count = reap_both(call, cq, poll_batch, batch);
        cq.held.insert(cq.held.end(), batch, batch + std::max(count, 0));
    }
}

int poll_cq(ibv_cq *cq, int max, ibv_wc *wc)
{
    if (!Registry<Cq>::find(cq) && cq && !Registry<Context>::find(cq->context))
        return ibv_poll_cq(cq, max, wc);

    Cq *record = find_polled("ibv_poll_cq", cq, max, wc);

    return record ? yield_if_idle(lock_and_take("ibv_poll_cq", *record, max, wc)) : -1;
}

} // namespace rdmx_compat

using namespace rdmx_compat;

int pollWithCQ(ibv_cq *cq, int pollNumber, ibv_wc *wc)
{
    Cq *record = find_polled(__func__, cq, pollNumber, wc);

    if (unlikely(!record))
        return give_up(wc);

    const int first = likely(pollNumber == 1) ? lock_and_take(__func__, *record, 1, wc) : 0;

    if (first == 1 && likely(wc->status == IBV_WC_SUCCESS))
        return 1;
    return wait_for_all(__func__, *record, first, pollNumber, wc);
}

int pollOnce(ibv_cq *cq, int pollNumber, ibv_wc *wc)
{
    Cq *record = find_polled(__func__, cq, pollNumber, wc);

    if (unlikely(!record))
        return give_up(wc);
    if (pollNumber != 1)
        return yield_if_idle(take_successes(__func__, *record, pollNumber, wc));

    const int count = yield_if_idle(lock_and_take(__func__, *record, 1, wc));

    if (unlikely(count < 0))
        return give_up(wc);
    return count && unlikely(wc->status != IBV_WC_SUCCESS) ? -1 : count;
}
