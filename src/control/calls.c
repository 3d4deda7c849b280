/* Waiting for the machine's calls, and saying why one has not ended. */
#include "control/cluster.h"

/* How long a call that has timed out waits to hear what for. */
#define EXPLAIN_US 500000

bool rdmxi_sleep(struct rdmx_cluster *cluster, uint64_t deadline_us)
{
    rdmxi_control_flush(cluster);
    if (rdmxi_now_us() >= deadline_us)
        return false;
    pthread_cond_timedwait(&cluster->changed, &cluster->lock, &timespec_of_us(deadline_us));
    return true;
}

int rdmxi_check_coordinated(const struct rdmx_cluster *cluster)
{
    const struct machine *m = &cluster->machine;

    if (!m->coordinator)
        return 0;
    if (m->orphaned || (m->ending && has_ended(m->coordinator)))
        return fail(EHOSTDOWN, "job \"%s\" has %s: %s", cluster->job,
                    m->orphaned ? "no memory node left" : "ended", MEMBER_TEXT(m->coordinator));
    return 0;
}

static int outcome_of(const struct rdmx_cluster *cluster, const struct call *call)
{
    const struct contact *callee = contact_of(&cluster->machine, call->callee);
    char sentence[MAX_SENTENCE_BYTES];

    if (call->status == 0)
        return 0;
    if (call->reply) {
        rdmxi_printable(sentence, sizeof(sentence), call->reply->bytes, call->reply->len);
        return fail(-call->status, "%s", sentence);
    }
    if (call->status == -ENOMEM)
        return fail_memory();
    if (callee)
        return fail(EHOSTDOWN, "%s", MEMBER_TEXT(callee));
    return rdmxi_check_coordinated(cluster) < 0
               ? -EHOSTDOWN
               : fail(EHOSTDOWN, "the node that coordinated job \"%s\" is gone", cluster->job);
}

static bool await(struct rdmx_cluster *cluster, const struct call *call, uint64_t deadline_us)
{
    while (!call->done && rdmxi_sleep(cluster, deadline_us))
        continue;
    return call->done;
}

int rdmxi_explain_wait(struct rdmx_cluster *cluster, uint32_t call)
{
    struct machine *m = &cluster->machine;
    struct call why;

    rdmxi_call_start(m, &why, 0, MSG_WHY, rdmxi_blob_of(call, 4));
    if (m->followed && m->coordinator->shown <= RDMX_ALIVE)
        await(cluster, &why, rdmxi_deadline_us(EXPLAIN_US));
    if (why.reply || !m->coordinator)
        outcome_of(cluster, &why);
    else if (m->coordinator->shown <= RDMX_ALIVE)
        rdmxi_set_error("the job's coordinator has not answered: %s", MEMBER_TEXT(m->coordinator));
    else
        rdmxi_set_error("the job's coordinator, %s, and no other node has taken over; that takes a "
                        "running memory node, and %s at %s",
                        MEMBER_TEXT(m->coordinator), cluster->store.kind, cluster->store.address);
    rdmxi_call_end(m, &why);
    return -ETIMEDOUT;
}

int rdmxi_call_wait(struct rdmx_cluster *cluster, struct call *call, uint64_t deadline_us)
{
    if (!await(cluster, call, deadline_us))
        rdmxi_explain_wait(cluster, call->question.call);
    return call->done ? outcome_of(cluster, call) : -ETIMEDOUT;
}

int rdmxi_request(struct rdmx_cluster *cluster, enum message_type type, struct blob *body,
                  uint64_t deadline_us)
{
    struct call call;

    rdmxi_call_start(&cluster->machine, &call, 0, type, body);

    int rc = rdmxi_call_wait(cluster, &call, deadline_us);

    rdmxi_call_end(&cluster->machine, &call);
    return rc;
}
