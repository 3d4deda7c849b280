/* The library's handles behind the caller's verbs objects, and what the sources here share. */
#ifndef RDMX_COMPAT_OBJECTS_H
#define RDMX_COMPAT_OBJECTS_H

#include <rdmx/rdmx_verbs.h>

#include <chrono>
#include <deque>

#include "detail/core.h"
#include "registry.h"

/* Here these are the real ones. */
#undef ibv_poll_cq
#undef ibv_destroy_cq
#undef ibv_destroy_qp
#undef ibv_dereg_mr

namespace rdmx_compat
{

template <auto close> struct Closer {
    template <typename T> void operator()(T *handle) const
    {
        close(handle);
    }
};

template <typename T, auto close> using Handle = std::unique_ptr<T, Closer<close>>;

/*
 * Verbs objects serve any thread, and the library's one at a time. So CQs that share a QP share a
 * lock, which is that QP's too. Threads with CQs of their own never meet.
 */
class SharedLock
{
  public:
    void lock();
    void unlock();

    /* From now on this and @other are one lock. Their context's mutex is held, and neither lock. */
    void merge(SharedLock &other);

  private:
    SharedLock *root();

    alignas(64) std::mutex mutex_;
    std::atomic<SharedLock *> merged_into_{nullptr};
};

struct Context {
    Handle<rdmx_ctx, rdmx_ctx_close> handle;
    rdmx_ctx_info info;
    ibv_pd *pd;
    std::mutex mutex;            /* for adopting CQs and merging their locks */
    std::list<SharedLock> locks; /* kept here, as one may lead to that of a CQ that is gone */
};

struct Cq {
    Context *context;
    SharedLock *lock;
    Handle<rdmx_cq, rdmx_cq_close> handle;
    std::deque<ibv_wc> held; /* taken from the library, and not yet by the caller */
    bool refused;            /* the latest signalled request was not posted */
    bool failing;            /* the latest completion was a failure */
};

/* Also a DC target, which is found by its ibv_exp_dct. */
struct Qp {
    Context *context;
    Cq *cq;
    Cq *recv_cq;
    Handle<rdmx_srq, rdmx_srq_close> srq;
    Handle<rdmx_qp, rdmx_qp_close> handle;
    ibv_exp_dct dct;
    uint32_t max_inline;
};

/* Print one line to standard error. They return false, for the caller to return. */
__attribute__((cold, format(printf, 2, 3))) bool report(const char *call, const char *format, ...);
__attribute__((cold)) bool report_last_error(const char *call);

/* Why @qp takes no requests. */
__attribute__((cold)) void report_not_ready(const char *call, rdmx_qp *qp);

/* Whether the library's result @rc is a success. If not, its cause is reported. */
inline bool check(const char *call, int rc)
{
    return rc >= 0 || report_last_error(call);
}

/* The record behind a caller's object, or null with the cause reported. */
Context *find_context(const char *call, const RdmaContext *context);
Qp *find_qp(const char *call, const ibv_qp *qp);

/* The same for a CQ, which is adopted when it is first seen. */
Cq *find_cq(const char *call, ibv_cq *cq);

rdmx_verbs_addr peer_address(uint32_t lid, const uint8_t *gid);

/* Close all that was made on @context. */
void close_queues(const Context *context);
void close_regions(const Context *context);

/* Move completions to cq.held, so that they free the device's queues. Its lock is held. */
void set_aside(const char *call, Cq &cq);

/* Pauses that give more of the CPU away the longer a wait lasts. */
class Backoff
{
  public:
    /* Returns how long the wait has lasted. */
    std::chrono::steady_clock::duration pause();

  private:
    unsigned turns_ = 0;
    std::chrono::steady_clock::time_point start_;
};

} // namespace rdmx_compat

#endif
