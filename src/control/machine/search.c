/* Looking for the job: reading its key, knocking at the nodes that it names, or founding it. */
#include <stdlib.h>

#include "control/machine/parts.h"

/*
 * The pause between two looks at the store doubles from the first to the last. Both grow with the
 * job, so that however large it is, its nodes soon ask at most 1000 times a second between them.
 */
#define FIRST_PAUSE_US_PER_NODE 250
#define LAST_PAUSE_US_PER_NODE  1000
#define MIN_LAST_PAUSE_US       200000

static bool can_found(const struct machine *m)
{
    int32_t rank = m->opts.self.member.memory_rank;

    return rank != RANK_NONE && rank != RANK_LATE;
}

static uint64_t last_pause_us(const struct machine *m)
{
    return max_u32((m->opts.memory_nodes + m->opts.compute_nodes) * LAST_PAUSE_US_PER_NODE,
                   MIN_LAST_PAUSE_US);
}

static void look_again_soon(struct machine *m)
{
    uint64_t nodes = m->opts.memory_nodes + m->opts.compute_nodes;
    uint64_t *pause_us = &m->search.pause_us;

    *pause_us =
        min_u64(*pause_us ? 2 * *pause_us : nodes * FIRST_PAUSE_US_PER_NODE, last_pause_us(m));
    m->store.poll_at = m->clock + *pause_us;
}

static bool is_knocking(const struct search *search)
{
    for (unsigned i = 0; i < MAX_DOORS; i++)
        if (search->doors[i])
            return true;
    return false;
}

/* A coordinator that was only stopped may yet admit us, and should not then mourn us. */
static void leave_doors(struct machine *m, bool for_good)
{
    for (unsigned i = 0; i < MAX_DOORS; i++) {
        struct link *door = m->search.doors[i];

        if (door && for_good) {
            rdmxi_send(m, door, MSG_GOODBYE, rdmxi_blob_of(0, 8));
            m->opts.self.attempt++;
        }
        if (door)
            rdmxi_link_drop(m, door);
    }
}

void rdmxi_search_stop(struct machine *m)
{
    leave_doors(m, false);
    free(m->search.posted);
    m->search.posted = NULL;
    m->search.active = false;
    m->search.pause_us = 0;
}

static void refuse(struct machine *m, int status, const void *sentence, size_t len)
{
    m->search.refusal = status;
    rdmxi_printable(m->search.sentence, sizeof(m->search.sentence), sentence, len);
    rdmxi_search_stop(m);
}

void rdmxi_door_shut(struct machine *m, struct link *door, bool for_good)
{
    rdmxi_link_drop(m, door);
    m->search.hopeless &= for_good;
    if (m->search.active && !is_knocking(&m->search))
        look_again_soon(m);
}

/* One that could found a job of this name tries several nodes before it takes the key for stale. */
static void knock(struct machine *m)
{
    const struct view *view = m->search.posted;
    uint32_t first = (uint32_t)(view_keeper(view, view->coordinator) - view->keepers);
    uint32_t count = can_found(m) ? min_u32(view->count, MAX_DOORS) : 1;
    struct sheet out = {0};

    rdmxi_sheet_bytes(&out, view->token, TOKEN_BYTES);
    rdmxi_sheet_uint(&out, m->opts.memory_nodes, 2);
    rdmxi_sheet_uint(&out, m->opts.compute_nodes, 2);
    rdmxi_sheet_uint(&out, m->opts.replicas, 2);
    rdmxi_sheet_uint(&out, view->nonce, 8);
    rdmxi_put_peer(&out, &m->opts.self);

    struct message application = {.type = MSG_APPLY, .body = rdmxi_sheet_end(&out)};

    m->search.hopeless = true;
    for (uint32_t i = 0; i < count; i++) {
        const struct keeper *keeper =
            &view->keepers[(first + i * view->count / count) % view->count];
        struct link *door = m->search.doors[i] = rdmxi_dial(m, &keeper->at.addr);

        if (!door) {
            refuse(m, -errno, rdmx_last_error(), SIZE_MAX);
            break;
        }
        door->beat_at = m->clock;
        rdmxi_shell_send(m, door, &application);
    }
    rdmxi_blob_put(application.body);
}

static void propose_job(struct machine *m)
{
    struct view *view = calloc(1, sizeof(*view) + sizeof(struct keeper));

    if (!view)
        return;
    *view = (struct view){.release = RDMX_VERSION, .number = 1, .coordinator = 1, .count = 1};
    memcpy(view->token, m->opts.token, TOKEN_BYTES);
    view->keepers[0] = (struct keeper){.id = 1, .at = m->opts.self.at};
    rdmxi_ask_store(m, m->store.value, view);
    free(view);
}

/* Take the id and ranks of @placed in the job that has @view. */
static bool settle(struct machine *m, const struct peer *placed, struct view *view)
{
    m->me = rdmxi_contact(m, placed->member.id);
    if (m->me)
        m->me->peer = *placed;
    if (rdmxi_adopt(m, view) && m->me)
        return true;
    rdmxi_start_over(m);
    return false;
}

static void found_job(struct machine *m, struct view *view)
{
    struct peer self = m->opts.self;

    rdmxi_place(m, &self);
    if (settle(m, &self, view)) {
        rdmxi_search_stop(m);
        rdmxi_lead(m);
    }
}

bool rdmxi_take_admission(struct machine *m, struct link *door, const struct message *reply)
{
    struct reader in = blob_reader(reply->body);
    struct view *view;
    struct peer placed;

    if (reply->status == ESTALE || reply->status == EAGAIN) {
        m->search.hope_at = reply->status == EAGAIN ? m->clock : m->search.hope_at;
        rdmxi_door_shut(m, door, reply->status == ESTALE);
    } else if (reply->status) {
        refuse(m, -(int)reply->status, in.at, in.left);
    } else if (!rdmxi_get_peer(&in, &placed) || !placed.member.id || !(view = rdmxi_get_view(in))) {
        return false;
    } else if (settle(m, &placed, view)) {
        for (unsigned i = 0; i < MAX_DOORS; i++)
            m->search.doors[i] = m->search.doors[i] == door ? NULL : m->search.doors[i];
        rdmxi_link_bind(m, door, m->coordinator);
        rdmxi_search_stop(m);
    }
    return true;
}

/* A key proves nothing: its job lives only if somebody whom it names knows its token. */
static bool is_stale(struct machine *m)
{
    struct search *search = &m->search;

    for (unsigned i = 0; i < MAX_DOORS; i++)
        if (search->doors[i] && search->doors[i]->is_answered &&
            search->doors[i]->heard_at > search->hope_at)
            search->hope_at = search->doors[i]->heard_at;
    return !search->posted || (search->hopeless && !is_knocking(search)) ||
           has_passed(m, search->hope_at, m->patience_us + 3 * m->tick_us);
}

static void note_posting(struct machine *m, struct view *found)
{
    struct search *search = &m->search;
    const struct view *before = search->posted;
    bool same_job = before && found && memcmp(before->token, found->token, TOKEN_BYTES) == 0;
    char release[sizeof(search->foreign)];

    if (!same_job || before->number != found->number) {
        leave_doors(m, found && !same_job);
        search->hopeless = false;
        search->hope_at = m->clock;
    }
    free(search->posted);
    search->posted = found;
    if (m->store.value && rdmxi_is_foreign(blob_reader(m->store.value), release))
        memcpy(search->foreign, release, sizeof(release));
}

void rdmxi_search_stored(struct machine *m, struct view *found)
{
    const struct store_state *store = &m->store;

    look_again_soon(m);
    if (store->status < 0) {
        /* One that has answered before may be restarting. */
        if (!store->has_answered && store->status != -EAGAIN)
            refuse(m, store->status, store->sentence, SIZE_MAX);
        return;
    }
    if (found && memcmp(found->token, m->opts.token, TOKEN_BYTES) == 0 && found->number == 1 &&
        !found->nonce) {
        found_job(m, found);
        return;
    }
    note_posting(m, found);
    if (can_found(m) && is_stale(m))
        propose_job(m);
    else if (found && !is_knocking(&m->search))
        knock(m);
    /* While a coordinator may yet answer, the store is unlikely to know better. */
    if (is_knocking(&m->search))
        m->store.poll_at = m->clock + last_pause_us(m);
}

void rdmxi_search_step(struct machine *m)
{
    if (m->search.active && !m->store.busy && is_due(m, m->store.poll_at))
        rdmxi_ask_store(m, NULL, NULL);
}
