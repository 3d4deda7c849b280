/*
 * Ending the copies of a call that has timed out, with no help from a peer that does not poll.
 *
 * An endpoint's board is memory that its peers read and write. It has a word for each request,
 * which holds the id of its call until that is withdrawn, and a word for each rank.
 *
 * Before it reads long arguments, a server claims them: it writes the call's id to its own word of
 * the caller's board, and then reads the call's word. The caller withdraws in the opposite order,
 * so at least one sees the other, and the copy goes at once unless it is being read. A server also
 * reads the word of a call whose long reply lingers, and drops the reply if nobody waits for it.
 */
#include "msg/msg.h"

/* The first three have a word for each rank. Two of them take what we read from that rank. */
enum row {
    ROW_CLAIMS,
    ROW_CLAIMED,
    ROW_REVIEWED,
    ROW_CALLS,
};

static size_t word_offset(const struct rdmx_msg *msg, enum row row, uint32_t index)
{
    return ((size_t)row * msg->ranks + index) * WORD;
}

static uint64_t *word_at(const struct rdmx_msg *msg, enum row row, uint32_t index)
{
    return (uint64_t *)(void *)(msg->board.bytes + word_offset(msg, row, index));
}

static bool word_is(const struct peer *peer, enum row row, uint64_t call)
{
    return __atomic_load_n(word_at(peer->msg, row, peer->rank), __ATOMIC_SEQ_CST) == htole64(call);
}

int rdmxi_board_open(struct rdmx_msg *msg)
{
    int rc = rdmxi_area_alloc(msg, word_offset(msg, ROW_CALLS, msg->opts.requests),
                              RDMX_REMOTE_READ | RDMX_REMOTE_WRITE, &msg->board);

    if (rc == 0)
        msg->standing_calls = word_at(msg, ROW_CALLS, 0);
    return rc;
}

bool rdmxi_board_withdraw(struct peer *peer, uint64_t call)
{
    /* Pairs with the write and the read of rdmxi_board_claim(), which its QP keeps in order. */
    __atomic_store_n(&peer->msg->standing_calls[call_index(call)], 0, __ATOMIC_SEQ_CST);
    return !word_is(peer, ROW_CLAIMS, call);
}

static int read_call(struct peer *peer, uint64_t call, enum row into, enum work work)
{
    const struct rdmx_msg *msg = peer->msg;
    const struct link *link = &peer->link;
    struct rdmx_local dst = {.addr = word_at(msg, into, peer->rank),
                             .key = msg->board.keys[link->port]};
    struct rdmx_remote src =
        rdmx_remote_add(link->their_board, word_offset(msg, ROW_CALLS, call_index(call)));

    return rdmx_qp_read(link->qps[LANE_DIRECT], dst, src, WORD, work, RDMX_SIGNAL);
}

int rdmxi_board_claim(struct peer *peer, uint64_t call)
{
    const struct rdmx_msg *msg = peer->msg;
    struct rdmx_remote ours =
        rdmx_remote_add(peer->link.their_board, word_offset(msg, ROW_CLAIMS, msg->self.rank));
    uint64_t word = htole64(call);
    int rc = rdmx_qp_write(peer->link.qps[LANE_DIRECT], ours, rdmx_local_inline(&word), WORD,
                           WORK_PACKET, RDMX_INLINE);

    return rc < 0 ? rc : read_call(peer, call, ROW_CLAIMED, WORK_READ);
}

bool rdmxi_board_is_claimed(const struct peer *peer, uint64_t call)
{
    return word_is(peer, ROW_CLAIMED, call);
}

/* One at a time. What fails to start is tried again after the next sweep. */
static void review_next(struct peer *peer)
{
    struct link *link = &peer->link;
    struct loan *loan = STAILQ_FIRST(&peer->loans);

    while (loan && !loan->is_doubted)
        loan = STAILQ_NEXT(loan, link);
    if (!loan || link->reviewed || link->state < LINK_UP || link->fault)
        return;
    loan->is_doubted = false;
    if (read_call(peer, loan->call, ROW_REVIEWED, WORK_REVIEW) == 0) {
        link->reviewed = loan->id;
        rdmx_qp_submit(link->qps[LANE_DIRECT]);
    }
}

void rdmxi_replies_review(struct peer *peer)
{
    struct loan *loan;

    STAILQ_FOREACH(loan, &peer->loans, link)
        loan->is_doubted = loan->is_reply;
    review_next(peer);
}

void rdmxi_review_done(struct peer *peer)
{
    struct loan *loan = rdmxi_loan_find(peer, peer->link.reviewed);

    if (loan && !word_is(peer, ROW_REVIEWED, loan->call))
        rdmxi_loan_end(peer, loan);
    peer->link.reviewed = 0;
    review_next(peer);
}
