/* The library's handles behind the caller's verbs objects, and what the sources here share. */
#ifndef RDMX_COMPAT_OBJECTS_H
#define RDMX_COMPAT_OBJECTS_H

#include <rdmx/rdmx_verbs.h>

#include <deque>
#include <functional>
#include <thread>

#include "detail/core.h"
#include "lock.h"
#include "registry.h"

/* Here these are the real ones. */
#undef ibv_poll_cq
#undef ibv_modify_qp
#undef ibv_query_qp
#undef ibv_qp_to_qp_ex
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

struct Context {
    Handle<rdmx_ctx, rdmx_ctx_close> handle;
    rdmx_ctx_info info;
    ibv_pd *pd;
    ibv_context_ops provider;    /* from before intercept_posts() */
    std::mutex mutex;            /* for adopting CQs and merging their locks */
    std::list<SharedLock> locks; /* kept here, as one may lead to that of a CQ that is gone */
};

/*
 * On the mlx5 back end an RC QP is direct: the library writes its send ring, and its requests
 * complete to a twin of the caller's CQ. All else stays with the provider and the CQ itself.
 */
struct Cq {
    Context *context;
    SharedLock *lock;
    Handle<rdmx_cq, rdmx_cq_close> handle;
    Handle<rdmx_cq, rdmx_cq_close> twin;
    std::deque<ibv_wc> held; /* taken from the library, and not yet by the caller */
    std::thread::id poster;  /* of the latest request */
    unsigned polls;
    bool refused;              /* the latest signalled request was not posted */
    bool failing;              /* the latest completion was a failure */
    std::atomic<bool> listens; /* a message may complete here */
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
    bool direct;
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
__attribute__((cold)) void report_unknown(const char *call, const ibv_qp *qp);

forceinline Qp *find_qp(const char *call, const ibv_qp *qp)
{
    Qp *record = Registry<Qp>::find(qp);

    if (unlikely(!record))
        report_unknown(call, qp);
    return record;
}

/* The same for a CQ, which is adopted when it is first seen. */
__attribute__((cold)) Cq *adopt_cq(const char *call, ibv_cq *cq);

forceinline Cq *find_cq(const char *call, ibv_cq *cq)
{
    Cq *record = Registry<Cq>::find(cq);

    return likely(record) ? record : adopt_cq(call, cq);
}

/* Have ibv_post_send() and ibv_post_recv() on @context pass through raw.cpp. */
void intercept_posts(Context &context);

/* The enum rdmx_peer_flags that a peer's QP number stands for. */
unsigned flags_of_number(ibv_qp_type type, uint32_t number);

rdmx_verbs_addr peer_address(uint32_t lid, const uint8_t *gid);

/* Close all that was made on @context. */
void close_queues(const Context *context);
void close_regions(const Context *context);

/* Move completions to cq.held, so that they free the device's queues. Its lock is held. */
void set_aside(const char *call, Cq &cq);

enum class Step {
    finished,
    no_room,
    refused,
};

/* Post requests @from up to @to of a call, with one doorbell or not at all. */
using SendPart = std::function<Step(int from, int to)>;

/*
 * Post @count requests in as few parts as the queue's room allows, and wait for room if there is
 * none. It takes the lock. Returns how many were posted.
 */
int send_all(const char *call, Qp &qp, int count, bool signal, const SendPart &send);

/* What became of a part, of which the library refused a request with @rc and so dropped the rest.
 */
__attribute__((cold)) Step step_after(const char *call, const Qp &qp, int rc);

} // namespace rdmx_compat

#endif
