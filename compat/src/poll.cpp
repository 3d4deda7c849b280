/* Completions, as verbs would give them. */
#include <sched.h>

#include <algorithm>
#include <thread>

#include "objects.h"

using namespace std::chrono_literals;

namespace rdmx_compat
{
namespace
{

constexpr int poll_batch = 16;

/* Empty polls that cover a round trip on a NIC. Only after them is the CPU given away. */
constexpr unsigned spin_turns = 128;

/* A caller that leaves this many completions unpolled is not going to poll. */
constexpr size_t max_held = 1 << 16;

/* How long to wait after a request was refused, in case the caller knows and waits for another. */
constexpr auto refusal_grace = 1s;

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

/* Up to one batch from the library. Returns how many, or -1. */
int reap(const char *call, Cq &cq, int max, ibv_wc *out)
{
    rdmx_completion done[poll_batch];
    const int count = rdmx_cq_poll(cq.handle.get(), std::min(max, poll_batch), done);

    if (!check(call, count))
        return -1;
    for (int i = 0; i < count; i++) {
        rdmx_completion_to_verbs(&done[i], &out[i]);
        if (done[i].status < 0)
            report_failure(call, cq, done[i], out[i]);
        cq.failing = done[i].status < 0;
    }
    return count;
}

/* Like ibv_poll_cq(). The lock of @cq is held. */
int take(const char *call, Cq &cq, int max, ibv_wc *out)
{
    int count = 0;

    for (; count < max && !cq.held.empty(); cq.held.pop_front())
        out[count++] = cq.held.front();
    while (count < max) {
        const int reaped = reap(call, cq, max - count, out + count);

        if (reaped < 0)
            return count ? count : -1;
        count += reaped;
        if (reaped < poll_batch)
            break;
    }
    return count;
}

Cq *find_polled(const char *call, ibv_cq *cq, int count, const ibv_wc *wc)
{
    if (count >= 0 && wc)
        return find_cq(call, cq);
    report(call, "the count is negative, or the ibv_wc is NULL");
    return nullptr;
}

/*
 * On a crowded core a yield costs a whole time slice, as the callers' other threads spin, while a
 * sleeper is woken promptly. So after a slow yield this thread naps instead for a while.
 */
void give_way()
{
    static thread_local std::chrono::steady_clock::time_point crowded_until;
    const auto start = std::chrono::steady_clock::now();

    if (start < crowded_until) {
        std::this_thread::sleep_for(20us);
        return;
    }
    sched_yield();
    if (std::chrono::steady_clock::now() - start > 1ms)
        crowded_until = start + 100ms;
}

/* For callers that spin on a poll which does not wait: they may share a core with their peer. */
int yield_if_idle(int count)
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

bool wait_for_one(const char *call, Cq &cq, ibv_wc *wc)
{
    for (Backoff backoff;;) {
        std::unique_lock<SharedLock> guard(*cq.lock);
        const int count = take(call, cq, 1, wc);
        const bool refused = cq.refused;

        guard.unlock();
        if (count != 0)
            return count > 0;
        if (backoff.pause() > refusal_grace && refused) {
            guard.lock();
            cq.refused = false;
            return report(call, "nothing completes, as the latest request was not posted");
        }
    }
}

int take_successes(const char *call, Cq &cq, int max, ibv_wc *wc)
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

std::chrono::steady_clock::duration Backoff::pause()
{
    if (turns_ < spin_turns) {
        if (++turns_ == spin_turns)
            start_ = std::chrono::steady_clock::now();
        return {};
    }

    const auto waited = std::chrono::steady_clock::now() - start_;

    if (waited < 20ms)
        give_way();
    else
        std::this_thread::sleep_for(200us);
    return waited;
}

void set_aside(const char *call, Cq &cq)
{
    ibv_wc batch[poll_batch];

    for (int count = poll_batch; count == poll_batch && cq.held.size() < max_held;) {
        count = reap(call, cq, poll_batch, batch);
        cq.held.insert(cq.held.end(), batch, batch + std::max(count, 0));
    }
}

int poll_cq(ibv_cq *cq, int max, ibv_wc *wc)
{
    if (cq && !Registry<Context>::find(cq->context))
        return ibv_poll_cq(cq, max, wc);

    Cq *record = find_polled("ibv_poll_cq", cq, max, wc);

    if (!record)
        return -1;

    std::unique_lock<SharedLock> guard(*record->lock);
    const int count = take("ibv_poll_cq", *record, max, wc);

    guard.unlock();
    return yield_if_idle(count);
}

} // namespace rdmx_compat

using namespace rdmx_compat;

int pollWithCQ(ibv_cq *cq, int pollNumber, ibv_wc *wc)
{
    Cq *record = find_polled(__func__, cq, pollNumber, wc);
    bool failed = false;
    ibv_wc after_failure;

    if (!record)
        return give_up(wc);
    for (int i = 0; i < pollNumber; i++) {
        if (!wait_for_one(__func__, *record, failed ? &after_failure : wc))
            return failed ? -1 : give_up(wc);
        failed = wc->status != IBV_WC_SUCCESS;
    }
    return failed ? -1 : pollNumber;
}

int pollOnce(ibv_cq *cq, int pollNumber, ibv_wc *wc)
{
    Cq *record = find_polled(__func__, cq, pollNumber, wc);

    return record ? yield_if_idle(take_successes(__func__, *record, pollNumber, wc)) : give_up(wc);
}
