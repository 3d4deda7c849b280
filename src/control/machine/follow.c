/* Following the coordinator: keeping and applying its batches, and telling it what we have seen. */
#include "control/machine/parts.h"

static bool keep(struct machine *m, struct link *link, struct blob *batch)
{
    struct batch_head head = rdmxi_head_of(batch);
    struct sheet out = {0};

    if (batch->len < BATCH_HEAD_BYTES)
        return false;
    /* This refusal is what stops a coordinator that has been replaced. */
    if (link->contact != m->coordinator || head.view != m->view->number)
        return true;
    if (head.base > m->ledger.index || head.index <= m->ledger.index)
        return false;
    blob_replace(&m->prepared, blob_get(batch));
    rdmxi_sheet_uint(&out, head.view, 8);
    rdmxi_sheet_uint(&out, head.index, 8);
    rdmxi_send(m, link, MSG_PREPARED, rdmxi_sheet_end(&out));
    return true;
}

/* A later batch in its place has a higher index. We then get this one over a new link. */
static bool commit(struct machine *m, struct reader in)
{
    uint64_t index = get_uint(&in, 8);

    if (!m->prepared || rdmxi_head_of(m->prepared).index != index)
        return index <= m->ledger.index;
    return rdmxi_apply(m, m->prepared);
}

bool rdmxi_take_batch(struct machine *m, struct link *link, const struct message *message)
{
    if (message->type == MSG_PREPARE)
        return keep(m, link, message->body);
    return message->type == MSG_COMMIT ? commit(m, blob_reader(message->body))
                                       : rdmxi_apply(m, message->body);
}

/* The coordinator has mostly seen as much by itself, so a witness goes with the next beat. */
static void bear_witness(struct machine *m)
{
    for_each_contact(contact, m) {
        if (contact->verdict && contact->stamp && !contact->peer.ended)
            rdmxi_send(m, m->followed, MSG_WITNESS,
                       rdmxi_blob_of(id_of(contact) | (uint32_t)contact->verdict << 16, 3));
    }
}

void rdmxi_follow_step(struct machine *m)
{
    struct link *link = m->coordinator->out;

    if (link && link != m->followed) {
        /* The coordinator forgets the session's requests at this, and they are all made again. */
        rdmxi_send(m, link, MSG_FOLLOW, rdmxi_blob_of(m->ledger.index, 8));
        for_each_call(call, m)
            call->link = call->callee ? call->link : NULL;
    }
    m->followed = link;
    if (link && link->beat_at == m->clock)
        bear_witness(m);
    if (link)
        rdmxi_report(m, link);
}
