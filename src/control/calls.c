/* Questions to a memory node, and the wait for their replies. */
#include "control/cluster.h"

bool rdmxi_sleep(struct rdmx_cluster *cluster, uint64_t deadline_us)
{
    struct timespec until = {(time_t)(deadline_us / 1000000), (long)(deadline_us % 1000000) * 1000};

    if (rdmxi_now_us() >= deadline_us)
        return false;
    pthread_cond_timedwait(&cluster->changed, &cluster->lock, &until);
    return true;
}

static void call_unlist(struct rdmx_cluster *cluster, struct call *call)
{
    for (struct call **at = &cluster->calls; *at; at = &(*at)->next) {
        if (*at == call) {
            *at = call->next;
            break;
        }
    }
    call->link = NULL;
}

static void call_finish(struct rdmx_cluster *cluster, struct call *call, int status,
                        struct blob *reply)
{
    call_unlist(cluster, call);
    call->status = status;
    call->reply = reply;
    if (reply)
        reply->refs++;
    atomic_store(&call->done, true);
    pthread_cond_broadcast(&cluster->changed);
}

void rdmxi_call_start(struct rdmx_cluster *cluster, struct call *call, struct channel *link,
                      enum message_type type, const void *data, size_t len)
{
    struct message message = {.type = (uint8_t)type, .call = ++cluster->last_call};

    *call = (struct call){.next = cluster->calls, .link = link, .number = message.call};
    cluster->calls = call;
    message.body = link ? rdmxi_blob_new(data, len) : NULL;
    if (message.body)
        rdmxi_channel_send(link, &message);
    else
        call_finish(cluster, call, link ? -ENOMEM : -EHOSTDOWN, NULL);
    rdmxi_blob_put(message.body);
}

int rdmxi_call_wait(struct rdmx_cluster *cluster, struct call *call, uint32_t id,
                    uint64_t deadline_us)
{
    char sentence[MAX_RECORD_BYTES];

    while (!call->done)
        if ((call->ends_at_silence && call->link->silent) || !rdmxi_sleep(cluster, deadline_us))
            return fail(ETIMEDOUT, "no answer came in time: %s",
                        PEER_TEXT(rdmxi_peer(cluster, id)));
    if (call->reply && call->status == 0)
        return 0;
    if (call->reply) {
        rdmxi_printable(sentence, sizeof(sentence), call->reply->bytes, call->reply->len);
        rdmxi_set_error("%s", sentence);
        return call->status;
    }
    if (call->status == -ENOMEM)
        return fail_memory();
    return fail(EHOSTDOWN, "%s", PEER_TEXT(rdmxi_peer(cluster, id)));
}

void rdmxi_call_end(struct rdmx_cluster *cluster, struct call *call)
{
    call_unlist(cluster, call);
    rdmxi_blob_put(call->reply);
    call->reply = NULL;
    atomic_store(&call->done, false);
}

int rdmxi_ask(struct rdmx_cluster *cluster, uint32_t node, enum message_type type,
              const struct record *record, uint64_t deadline_us, void *reply, size_t reply_len)
{
    struct call call;

    rdmxi_call_start(cluster, &call, cluster->links[node], type, record ? record->bytes : NULL,
                     record ? record_len(record) : 0);
    /* The worker has other nodes to see to, and asks again when this one is next used. */
    call.ends_at_silence = type == MSG_CONNECT || type == MSG_TARGET;

    int rc = rdmxi_call_wait(cluster, &call, cluster->roster.memory[node], deadline_us);

    if (rc == 0 && call.reply->len != reply_len)
        rc = fail(EBADMSG, "memory node %u sent a reply of the wrong length", node);
    if (rc == 0 && reply)
        memcpy(reply, call.reply->bytes, reply_len);
    rdmxi_call_end(cluster, &call);
    return rc;
}

void rdmxi_take_reply(struct rdmx_cluster *cluster, const struct channel *link,
                      const struct message *reply)
{
    struct call *call = cluster->calls;

    while (call && (call->link != link || call->number != reply->call))
        call = call->next;
    if (!call)
        return; /* its caller gave up */
    call_finish(cluster, call, -(int)reply->status, reply->body);
    if (call == &cluster->admission && reply->status == 0)
        rdmxi_job_admitted(cluster);
}

void rdmxi_calls_abandon(struct rdmx_cluster *cluster, const struct channel *link)
{
    for (struct call *call = cluster->calls, *next; call; call = next) {
        next = call->next;
        if (call->link == link)
            call_finish(cluster, call, -EHOSTDOWN, NULL);
    }
}
