/* What the machine's files ask of each other. A handler returns false for an unsound message. */
#ifndef RDMX_CONTROL_PARTS_H
#define RDMX_CONTROL_PARTS_H

#include "control/machine/describe.h"
#include "control/machine/shell.h"

/* Whether @time has come. If not, the machine is stepped again by then. */
static inline bool is_due(struct machine *m, uint64_t time)
{
    if (m->clock >= time)
        return true;
    m->wake_at = min_u64(m->wake_at, time);
    return false;
}

/* Whether @span_us, which may be RDMX_FOREVER, has passed since @start. */
static inline bool has_passed(const struct machine *m, uint64_t start, uint64_t span_us)
{
    return m->clock - start > span_us;
}

static inline uint32_t id_of(const struct contact *contact)
{
    return contact->peer.member.id;
}

/* machine.c */

/* Find or make the contact of @id, and count it as present. Returns NULL if memory ran out. */
struct contact *rdmxi_contact(struct machine *m, uint32_t id);
/* Forget a job of which nothing can have been used, and look for it again. */
void rdmxi_start_over(struct machine *m);
/* Whether, and how, the job is over, if @extra_us more than its rules say have passed. */
enum ending rdmxi_ending(struct machine *m, uint64_t extra_us);
/* Bring what users see up to date. */
void rdmxi_show(struct machine *m);

/* links.c */

/* Send @body, and put it. */
void rdmxi_send(struct machine *m, struct link *link, enum message_type type, struct blob *body);
struct link *rdmxi_dial(struct machine *m, const union net_addr *addr);
void rdmxi_link_add(struct machine *m, struct link *link);
void rdmxi_link_bind(struct machine *m, struct link *link, struct contact *contact);
void rdmxi_link_drop(struct machine *m, struct link *link);
void rdmxi_links_sweep(struct machine *m);
void rdmxi_links_step(struct machine *m, bool is_tick);
bool rdmxi_knows_token(const struct machine *m, struct reader *in);
bool rdmxi_take_hello(struct machine *m, struct link *session, struct reader *in);
bool rdmxi_take_beat(struct machine *m, struct link *link, struct reader *in);
bool rdmxi_take_goodbye(struct machine *m, struct link *link, struct reader *in);
/* We have proof that @contact has ended by now. */
void rdmxi_note_end(struct machine *m, struct contact *contact, uint8_t verdict);
uint64_t rdmxi_horizon(const struct machine *m);
/* Whether the session of @member has been quiet for the failure timeout. */
bool rdmxi_is_unheard(const struct machine *m, const struct contact *member);
/* Whether its host has turned us away for that long, so that it has most likely died. */
bool rdmxi_has_vanished(const struct machine *m, const struct contact *member);

/* calls.c */

bool rdmxi_take_reply(struct machine *m, const struct link *link, const struct message *reply);
void rdmxi_calls_step(struct machine *m);
void rdmxi_calls_close(struct machine *m);

/* search.c */

void rdmxi_search_step(struct machine *m);
void rdmxi_search_stored(struct machine *m, struct view *found);
void rdmxi_search_stop(struct machine *m);
void rdmxi_door_shut(struct machine *m, struct link *door, bool for_good);
bool rdmxi_take_admission(struct machine *m, struct link *door, const struct message *reply);

/* views.c */

/* Make @view ours, and free it in any case. Returns false if memory ran out. */
bool rdmxi_adopt(struct machine *m, struct view *view);
void rdmxi_ask_store(struct machine *m, const struct blob *expect, const struct view *view);
void rdmxi_views_step(struct machine *m);
void rdmxi_views_stored(struct machine *m, struct view *found);
bool rdmxi_take_view(struct machine *m, const struct link *link, struct reader *in);
bool rdmxi_take_confirm(struct machine *m, struct link *session, struct reader *in);
bool rdmxi_take_confirmed(struct machine *m, struct link *link, struct reader *in);
/* The process named @applicant is in no job, and has read the placeholder that has @nonce. */
void rdmxi_take_absence(struct machine *m, uint64_t applicant, uint64_t nonce);

/* ledger.c. A batch is this head and then items, each of which replaces its namesake. */

struct batch_head {
    uint64_t view;
    uint64_t base; /* the least index of a ledger to which it can be applied */
    uint64_t index;
};

#define BATCH_HEAD_BYTES 24

void rdmxi_put_head(struct sheet *out, struct batch_head head);
struct batch_head rdmxi_head_of(const struct blob *batch);
void rdmxi_put_member(struct sheet *out, const struct peer *peer);
void rdmxi_put_write(struct sheet *out, uint32_t id, uint64_t serial, const struct record *record);
/* The @len bytes of the slot are to follow. */
void rdmxi_put_slot(struct sheet *out, enum slot slot, uint64_t number, size_t len);
/* A batch of all that has changed since @index. */
struct blob *rdmxi_changes_since(const struct machine *m, uint64_t index);
bool rdmxi_apply(struct machine *m, const struct blob *batch);
void rdmxi_ledger_clear(struct machine *m);

/* follow.c */

void rdmxi_follow_step(struct machine *m);
bool rdmxi_take_batch(struct machine *m, struct link *link, const struct message *message);

/* coordinate.c. Considering a request gives a status to reply with, or this. */

#define WAITS 1

void rdmxi_condemn_if_silent(const struct machine *m, struct contact *member);
void rdmxi_lead(struct machine *m);
void rdmxi_coordinate(struct machine *m);
bool rdmxi_take_request(struct machine *m, struct link *session, const struct message *message);
void rdmxi_requests_forget(struct machine *m, const struct link *session);
/* Answer @request, which is then no longer considered. */
void rdmxi_answer(struct machine *m, struct petition *request, int rc, struct blob *body);

#define for_each_call(c, m)                                                                        \
    for (struct call * (c) = TAILQ_FIRST(&(m)->calls); (c); (c) = TAILQ_NEXT(c, entry))

#define for_each_request(r, m)                                                                     \
    for (struct petition * (r) = TAILQ_FIRST(&(m)->requests); (r); (r) = TAILQ_NEXT(r, entry))     \
        if ((r)->session)

/* admit.c. Each function that takes a @batch may add to it. */

bool rdmxi_take_application(struct machine *m, struct link *session, const struct message *message);
/* Returns whether it admits somebody. */
bool rdmxi_admit(struct machine *m, struct petition *request, struct sheet *batch, bool has_room);
int rdmxi_place(const struct machine *m, struct peer *peer);
bool rdmxi_has_founders(const struct machine *m);
int rdmxi_explain_start(const struct machine *m);

/* groups.c */

bool rdmxi_take_groups(struct machine *m, struct reader in);
void rdmxi_hold_groups(struct machine *m, struct sheet *batch);
/* Whether @client gets a lease: for our patience, we open no later epoch without its word. */
bool rdmxi_grant(struct machine *m, struct contact *client);
/* Tell the coordinator on @link, if that is news, that we have done our part for our group. */
void rdmxi_report(struct machine *m, struct link *link);

/* rounds.c */

void rdmxi_hold_collective(struct machine *m, struct sheet *batch);
void rdmxi_hold_meeting(struct machine *m, struct sheet *batch);
void rdmxi_hold_survey(struct machine *m, enum topic topic, struct sheet *batch);
bool rdmxi_take_answer(struct machine *m, struct link *session, const struct message *message);
int rdmxi_explain_round(struct machine *m, const struct petition *waiting);

#endif
