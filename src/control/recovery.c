/*
 * Fences and surveys. A process asks each memory node for a fence when it first needs one. The
 * leader runs the surveys, one at a time on each topic.
 */
#include <stdlib.h>

#include "control/cluster.h"

struct survey {
    struct rdmx_cluster *cluster;
    struct call call;
};

/* A survey as the leader keeps it. */
struct turn {
    struct turn *next;
    struct channel *asker; /* NULL once it has gone */
    uint32_t call;
    struct blob *question; /* after its topic */
    struct blob *answers;  /* NULL until it has been put */
};

static bool has(const struct id_set *set, uint32_t id)
{
    return set->bits[id / 8] >> id % 8 & 1;
}

/* Returns whether it is new. */
static bool add(struct id_set *set, uint32_t id)
{
    bool had = has(set, id);

    set->bits[id / 8] |= (uint8_t)(1 << id % 8);
    return !had;
}

/* ---- Fences ---- */

static struct fences *fences_of(struct rdmx_cluster *cluster, uint32_t node)
{
    struct fences **fences = &cluster->recovery.fences[node];

    if (!*fences)
        *fences = calloc(1, sizeof(**fences));
    return *fences;
}

static bool ask_for_fence(struct rdmx_cluster *cluster, uint32_t id, uint32_t node)
{
    struct fences *fences = fences_of(cluster, node);
    struct record record;

    if (!cluster->links[node])
        return cluster->roster.memory_gone[node] || cluster->self.leads || !cluster->leader ||
               (fences && has(&fences->held, id));
    if (!fences)
        return false;
    put_uint(record_start(&record), id, 2);
    if (add(&fences->asked, id))
        rdmxi_tell(cluster->links[node], MSG_FENCE, &record);
    return has(&fences->held, id);
}

bool rdmxi_is_fenced(struct rdmx_cluster *cluster, uint32_t id, uint32_t node)
{
    if (id > MAX_MEMBER_ID || node >= cluster->opts.memory_nodes)
        return false;
    cluster_lock(cluster);
    return cluster_unlock(cluster,
                          has(&cluster->recovery.lost, id) && ask_for_fence(cluster, id, node));
}

bool rdmxi_fences_hold(struct rdmx_cluster *cluster, uint32_t node)
{
    bool hold = true;

    if (node >= cluster->opts.memory_nodes)
        return false;
    cluster_lock(cluster);
    for (uint32_t id = 1; id <= cluster->roster.last_id; id++)
        if (has(&cluster->recovery.lost, id))
            hold &= ask_for_fence(cluster, id, node);
    return cluster_unlock(cluster, hold);
}

uint32_t rdmxi_losses(const struct rdmx_cluster *cluster)
{
    return atomic_load(&cluster->recovery.losses);
}

void rdmxi_fence_silent(struct rdmx_cluster *cluster, uint32_t id)
{
    if (cluster->device.link == RDMX_LINK_LAYER_SHM)
        return;
    cluster_lock(cluster);
    for (uint32_t each = 1; each <= cluster->roster.last_id; each++) {
        const struct peer *peer = rdmxi_peer(cluster, each);

        if ((id != EVERY_MEMBER && id != each) || !peer || peer->member.compute_rank < 0 ||
            peer->member.state != RDMX_SILENT || each == cluster->self.member.id)
            continue;
        for (uint32_t node = 0; node < cluster->opts.memory_nodes; node++)
            ask_for_fence(cluster, each, node);
    }
    cluster_unlock(cluster, 0);
}

static bool take_fence(struct rdmx_cluster *cluster, const struct channel *link, struct reader *in)
{
    uint32_t id = (uint32_t)get_uint(in, 2);

    if (!read_whole(in))
        return UNSOUND;
    for (uint32_t node = 0; node < cluster->opts.memory_nodes; node++)
        if (cluster->links[node] == link && cluster->recovery.fences[node])
            add(&cluster->recovery.fences[node]->held, id);
    return true;
}

/* ---- Surveys, on the leader ---- */

static bool is_owed(const struct rdmx_cluster *cluster, unsigned topic)
{
    for_each_session(session, cluster)
        if (session->owes[topic] && !has(&cluster->recovery.lost, session->id))
            return true;
    return false;
}

static void end_turn(struct turn **at)
{
    struct turn *turn = *at;

    *at = turn->next;
    rdmxi_blob_put(turn->question);
    rdmxi_blob_put(turn->answers);
    free(turn);
}

static void put_question(struct rdmx_cluster *cluster, unsigned topic, struct turn *turn)
{
    turn->answers = rdmxi_blob_new(NULL, 0);
    for_each_session(session, cluster) {
        session->owes[topic] = rdmxi_peer(cluster, session->id)->member.compute_rank >= 0 &&
                               !has(&cluster->recovery.lost, session->id);
        if (session->owes[topic])
            rdmxi_channel_send(session,
                               &(struct message){.type = MSG_QUESTION, .body = turn->question});
    }
}

static void advance(struct rdmx_cluster *cluster, unsigned topic)
{
    struct turn **first = &cluster->recovery.turns[topic];

    while (*first && !is_owed(cluster, topic)) {
        struct turn *turn = *first;
        struct message reply = {.type = MSG_REPLY, .call = turn->call, .body = turn->answers};

        if (turn->asker && !turn->answers) {
            put_question(cluster, topic, turn);
            if (turn->answers)
                continue;
        }
        if (turn->asker && has(&cluster->recovery.lost, turn->asker->id))
            rdmxi_reply(turn->asker, turn->call,
                        fail(EKEYREVOKED, "this process was revoked; join again as a new one"),
                        NULL);
        else if (turn->asker)
            rdmxi_channel_send(turn->asker, &reply);
        end_turn(first);
    }
}

static bool queue_turn(struct turn **at, struct channel *session, const struct message *message)
{
    while (*at)
        at = &(*at)->next;
    *at = malloc(sizeof(**at));
    if (!*at)
        return UNSOUND;
    **at = (struct turn){.asker = session, .call = message->call, .question = message->body};
    message->body->refs++;
    return true;
}

static bool add_answer(struct turn *turn, const struct reader *in)
{
    struct blob *all = realloc(turn->answers, sizeof(*all) + turn->answers->len + in->left);

    if (!all)
        return UNSOUND;
    memcpy(all->bytes + all->len, in->at, in->left);
    all->len += (uint32_t)in->left;
    turn->answers = all;
    return true;
}

bool rdmxi_survey_serve(struct rdmx_cluster *cluster, struct channel *session,
                        const struct message *message)
{
    struct reader in = blob_reader(message->body);
    unsigned topic = (unsigned)get_uint(&in, 1);

    if (in.overrun || topic >= TOPICS)
        return UNSOUND;

    struct turn **first = &cluster->recovery.turns[topic];

    if (message->type == MSG_SURVEY) {
        if (in.left > MAX_QUESTION_BYTES || !queue_turn(first, session, message))
            return UNSOUND;
    } else if (session->owes[topic] && !has(&cluster->recovery.lost, session->id)) {
        if (!*first || !(*first)->answers || !add_answer(*first, &in))
            return UNSOUND;
        session->owes[topic] = false;
    }
    advance(cluster, topic);
    return true;
}

void rdmxi_survey_forget(struct rdmx_cluster *cluster, const struct channel *session)
{
    for (unsigned topic = 0; topic < TOPICS; topic++)
        for (struct turn *turn = cluster->recovery.turns[topic]; turn; turn = turn->next)
            if (turn->asker == session)
                turn->asker = NULL;
}

void rdmxi_recovery_note(struct rdmx_cluster *cluster, const struct peer *peer)
{
    if (peer->member.compute_rank < 0 || peer->member.state < RDMX_REVOKED ||
        !add(&cluster->recovery.lost, peer->member.id))
        return;
    atomic_fetch_add(&cluster->recovery.losses, 1);
    for (unsigned topic = 0; topic < TOPICS; topic++)
        advance(cluster, topic);
}

/* ---- Surveys, on a compute node ---- */

bool rdmxi_recovery_news(struct rdmx_cluster *cluster, const struct channel *link,
                         const struct message *message)
{
    struct reader in = blob_reader(message->body);

    if (message->type == MSG_FENCED)
        return take_fence(cluster, link, &in);

    unsigned topic = (unsigned)get_uint(&in, 1);

    if (link != cluster->leader || in.overrun || topic >= TOPICS ||
        cluster->recovery.questions[topic])
        return UNSOUND;
    cluster->recovery.questions[topic] = message->body;
    message->body->refs++;
    if (topic == TOPIC_SECTIONS)
        cluster->recovery.epoch = atomic_fetch_add(&cluster->epoch, 1) + 1;
    return true;
}

static bool try_to_answer(struct rdmx_cluster *cluster, unsigned topic, struct blob *asked)
{
    const struct respondent *respondent = &cluster->recovery.respondents[topic];
    struct iovec question = {asked->bytes + 1, asked->len - 1}, answer = {0};

    if ((topic == TOPIC_SECTIONS && !rdmxi_sections_ended(cluster, cluster->recovery.epoch)) ||
        (respondent->answer && !respondent->answer(respondent->arg, question, &answer)))
        return false;

    struct blob *body = rdmxi_blob_new(NULL, 1 + answer.iov_len);

    if (body) {
        body->bytes[0] = (uint8_t)topic;
        if (answer.iov_len)
            memcpy(body->bytes + 1, answer.iov_base, answer.iov_len);
    }
    if (cluster->leader)
        rdmxi_channel_send(cluster->leader, &(struct message){.type = MSG_ANSWER, .body = body});
    rdmxi_blob_put(body);
    free(answer.iov_base);
    return true;
}

bool rdmxi_answer_questions(struct rdmx_cluster *cluster)
{
    bool any_left = false;

    for (unsigned topic = 0; topic < TOPICS; topic++) {
        struct blob **asked = &cluster->recovery.questions[topic];

        if (*asked && try_to_answer(cluster, topic, *asked)) {
            rdmxi_blob_put(*asked);
            *asked = NULL;
        }
        any_left |= *asked != NULL;
    }
    return any_left;
}

void *rdmxi_respond(struct rdmx_cluster *cluster, enum topic topic, struct respondent respondent)
{
    struct respondent *current = &cluster->recovery.respondents[topic];

    cluster_lock(cluster);
    if (!current->answer)
        *current = respondent;
    respondent = *current;
    cluster_unlock(cluster, 0);
    return respondent.arg;
}

int rdmxi_survey_start(struct rdmx_cluster *cluster, enum topic topic, const void *question,
                       size_t len, struct survey **out)
{
    struct survey *survey = calloc(1, sizeof(*survey));
    struct record record;
    struct writer *body = record_start(&record);

    if (!survey)
        return fail_memory();
    put_uint(body, topic, 1);
    if (len)
        put_bytes(body, question, len);
    survey->cluster = cluster;
    cluster_lock(cluster);
    rdmxi_call_start(cluster, &survey->call, cluster->leader, MSG_SURVEY, record.bytes,
                     record_len(&record));
    *out = survey;
    return cluster_unlock(cluster, 0);
}

bool rdmxi_survey_ended(const struct survey *survey)
{
    return atomic_load(&survey->call.done);
}

int rdmxi_survey_wait(struct survey *survey, uint64_t timeout_us, struct iovec *answers)
{
    struct rdmx_cluster *cluster = survey->cluster;

    cluster_lock(cluster);

    int rc = rdmxi_call_wait(cluster, &survey->call, cluster->roster.leader_id,
                             cluster_deadline(cluster, timeout_us));

    if (rc == -ETIMEDOUT)
        rc = fail(ETIMEDOUT, "some compute process has not answered: it is silent, or stays in a "
                             "read section");
    if (rc == 0 && answers)
        *answers = (struct iovec){survey->call.reply->bytes, survey->call.reply->len};
    return cluster_unlock(cluster, rc);
}

void rdmxi_survey_close(struct survey *survey)
{
    if (!survey)
        return;
    cluster_lock(survey->cluster);
    rdmxi_call_end(survey->cluster, &survey->call);
    cluster_unlock(survey->cluster, 0);
    free(survey);
}

void rdmxi_respondents_close(struct rdmx_cluster *cluster)
{
    for (unsigned topic = 0; topic < TOPICS; topic++) {
        cluster_lock(cluster);

        struct respondent respondent = cluster->recovery.respondents[topic];

        cluster->recovery.respondents[topic] = (struct respondent){0};
        cluster_unlock(cluster, 0);
        if (respondent.close)
            respondent.close(respondent.arg);
    }
}

void rdmxi_recovery_close(struct rdmx_cluster *cluster)
{
    struct recovery *recovery = &cluster->recovery;

    for (unsigned topic = 0; topic < TOPICS; topic++) {
        while (recovery->turns[topic])
            end_turn(&recovery->turns[topic]);
        rdmxi_blob_put(recovery->questions[topic]);
    }
    for (uint32_t node = 0; node < RDMX_MAX_NODES; node++)
        free(recovery->fences[node]);
}
