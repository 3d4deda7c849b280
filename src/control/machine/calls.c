/* Questions to a memory node. Each can be put twice without harm, since a link may end any time. */
#include <stdlib.h>

#include "control/machine/parts.h"

static void unlist(struct machine *m, struct call *call)
{
    for_each_call(listed, m) {
        if (listed == call) {
            TAILQ_REMOVE(&m->calls, call, entry);
            return;
        }
    }
}

void rdmxi_call_end(struct machine *m, struct call *call)
{
    unlist(m, call);
    blob_replace(&call->question.body, NULL);
    blob_replace(&call->reply, NULL);
    if (call->unowned)
        free(call);
}

static void finish(struct machine *m, struct call *call, int status, struct blob *reply)
{
    if (call->unowned) {
        rdmxi_call_end(m, call);
        return;
    }
    unlist(m, call);
    call->status = status;
    call->reply = blob_get(reply);
    atomic_store(&call->done, true);
}

static bool is_in_vain(const struct machine *m, const struct contact *callee, bool coordinates)
{
    if (!callee || m->orphaned)
        return true;
    /* Nobody takes over a job that has ended. */
    return (!coordinates || m->ending) && (has_ended(callee) || state_is_gone(callee->shown));
}

static void advance(struct machine *m, struct call *call)
{
    const struct contact *callee = call->callee ? contact_of(m, call->callee) : m->coordinator;

    if (!call->question.body) {
        finish(m, call, -ENOMEM, NULL);
    } else if (is_in_vain(m, callee, !call->callee)) {
        finish(m, call, -EHOSTDOWN, NULL);
    } else {
        struct link *link = call->callee ? callee->out : m->followed;

        if (link && link != call->link)
            rdmxi_shell_send(m, link, &call->question);
        call->link = link;
    }
}

static void begin(struct machine *m, struct call *call, enum message_type type, struct blob *body)
{
    m->last_call += m->last_call == UINT32_MAX ? 2 : 1;
    call->question = (struct message){.type = (uint8_t)type, .call = m->last_call, .body = body};
    TAILQ_INSERT_TAIL(&m->calls, call, entry);
    advance(m, call);
}

void rdmxi_call_start(struct machine *m, struct call *call, uint32_t callee, enum message_type type,
                      struct blob *body)
{
    *call = (struct call){.callee = callee};
    begin(m, call, type, body);
}

bool rdmxi_call_and_forget(struct machine *m, uint32_t callee, enum message_type type,
                           struct blob *body)
{
    struct call *twin = callee ? NULL : TAILQ_FIRST(&m->calls);

    while (twin && (twin->callee != callee || twin->question.type != type ||
                    !blobs_equal(twin->question.body, body)))
        twin = TAILQ_NEXT(twin, entry);

    struct call *call = twin || !body ? NULL : malloc(sizeof(*call));

    if (!call) {
        rdmxi_blob_put(body);
        return twin;
    }
    *call = (struct call){.callee = callee, .unowned = true};
    begin(m, call, type, body);
    return true;
}

void rdmxi_calls_step(struct machine *m)
{
    for (struct call *call = TAILQ_FIRST(&m->calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, entry);
        advance(m, call);
    }
}

void rdmxi_calls_close(struct machine *m)
{
    for (struct call *call = TAILQ_FIRST(&m->calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, entry);
        finish(m, call, -EHOSTDOWN, NULL);
    }
}

bool rdmxi_take_reply(struct machine *m, const struct link *link, const struct message *reply)
{
    struct call *call = TAILQ_FIRST(&m->calls);

    while (call && (call->link != link || call->question.call != reply->call))
        call = TAILQ_NEXT(call, entry);
    /* Its caller may have given up, or turned to another coordinator. */
    if (call && (call->callee || link->contact == m->coordinator))
        finish(m, call, -(int)reply->status, reply->body);
    return true;
}

void rdmxi_reply(struct machine *m, struct link *session, uint32_t call, int rc, struct blob *body)
{
    const char *sentence = rdmx_last_error();
    struct message reply = {MSG_REPLY, rc < 0 ? (uint16_t)-rc : 0, call, body};

    if (rc < 0)
        blob_replace(&reply.body, rdmxi_blob_new(sentence, strnlen(sentence, MAX_SENTENCE_BYTES)));
    rdmxi_shell_send(m, session, &reply);
    rdmxi_blob_put(reply.body);
}
