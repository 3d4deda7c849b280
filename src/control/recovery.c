#include "control/recovery.h"

#include <stdlib.h>

#include "control/groups.h"

/* ---- Fences ---- */

bool rdmxi_is_fenced(struct rdmx_cluster *cluster, uint32_t id, uint32_t node)
{
    cluster_lock(cluster);

    const struct contact *member = member_of(&cluster->machine, id);
    const struct contact *holder = rdmxi_server_of(cluster, node);

    return cluster_unlock(cluster, member && holder && is_fenced_at(member, holder));
}

bool rdmxi_fences_hold(struct rdmx_cluster *cluster, uint32_t node)
{
    cluster_lock(cluster);

    const struct contact *holder = rdmxi_server_of(cluster, node);

    return cluster_unlock(cluster, holder && cluster->machine.ledger.last_fence <= holder->kept_to);
}

uint32_t rdmxi_losses(const struct rdmx_cluster *cluster)
{
    return atomic_load(&cluster->machine.ledger.losses);
}

bool rdmxi_losses_are_patched(struct rdmx_cluster *cluster, uint32_t node)
{
    cluster_lock(cluster);

    const struct group *group = group_at(cluster, node);
    bool covers = group->losses == rdmxi_losses(cluster);

    if (!covers)
        rdmxi_group_spoil(cluster, node, group->epoch);
    return cluster_unlock(cluster, covers && group->phase == PHASE_OPEN);
}

void rdmxi_fence_silent(struct rdmx_cluster *cluster, uint32_t id)
{
    struct machine *m = &cluster->machine;

    cluster_lock(cluster);
    for_each_contact(member, m) {
        const struct peer *peer = &member->peer;

        if ((id == EVERY_MEMBER || id == peer->member.id) && peer->member.state == RDMX_SILENT &&
            peer->member.compute_rank >= 0 && !peer->maps_memory)
            rdmxi_call_and_forget(m, 0, MSG_FENCE, rdmxi_blob_of(id | 1 << 16, 3));
    }
    rdmxi_control_flush(cluster);
    cluster_unlock(cluster, 0);
}

/* ---- Asking ---- */

struct survey {
    struct rdmx_cluster *cluster;
    struct call call;
};

int rdmxi_survey_start(struct rdmx_cluster *cluster, enum topic topic, const void *question,
                       size_t len, struct survey **out)
{
    struct survey *survey = malloc(sizeof(*survey));
    struct sheet body = {0};

    if (!survey)
        return fail_memory();
    rdmxi_sheet_uint(&body, topic, 1);
    rdmxi_sheet_bytes(&body, question, len);
    survey->cluster = cluster;
    cluster_lock(cluster);
    rdmxi_call_start(&cluster->machine, &survey->call, 0, MSG_SURVEY, rdmxi_sheet_end(&body));
    rdmxi_control_flush(cluster);
    *out = survey;
    return cluster_unlock(cluster, 0);
}

bool rdmxi_survey_ended(const struct survey *survey)
{
    return atomic_load(&survey->call.done);
}

int rdmxi_survey_wait(struct survey *survey, struct iovec *answer)
{
    struct rdmx_cluster *cluster = survey->cluster;

    cluster_lock(cluster);

    int rc = rdmxi_call_wait(cluster, &survey->call, cluster_deadline(cluster, 0));

    if (rc == 0 && answer)
        *answer = (struct iovec){survey->call.reply->bytes, survey->call.reply->len};
    return cluster_unlock(cluster, rc);
}

void rdmxi_survey_close(struct survey *survey)
{
    if (!survey)
        return;
    cluster_lock(survey->cluster);
    rdmxi_call_end(&survey->cluster->machine, &survey->call);
    cluster_unlock(survey->cluster, 0);
    free(survey);
}

/* ---- Answering ---- */

/*
 * The loads pair with the store in rdmx_worker_enter(). A section whose mark we miss began after
 * this look, and so after the unlinking that the survey is for.
 */
static bool sections_have_ended(const struct rdmx_cluster *cluster)
{
    const struct section_mark *mark;
    uint64_t now = atomic_load(&cluster->epoch);

    SLIST_FOREACH(mark, &cluster->marks, entry) {
        uint64_t began = atomic_load(&mark->epoch);

        if (began && began < now)
            return false;
    }
    return true;
}

/* Returns whether the answer is still owed. */
static bool answer_survey(struct rdmx_cluster *cluster, enum topic topic)
{
    struct machine *m = &cluster->machine;
    struct answering *ours = &cluster->answering[topic];
    struct reader in = blob_reader(m->ledger.slots[SLOT_SURVEY + topic].bytes);
    uint64_t last_id = get_uint(&in, 2), round = m->ledger.slots[SLOT_SURVEY + topic].number;
    struct iovec question = {(void *)(uintptr_t)in.at, in.left}, answer = {0};
    struct sheet out = {0};

    if (ours->round != round) {
        ours->round = round;
        ours->is_owed = cluster->opts.roles & RDMX_COMPUTE && cluster->self.member.id <= last_id;
        if (topic == TOPIC_SECTIONS)
            atomic_fetch_add(&cluster->epoch, 1);
    }
    if (!ours->is_owed || (topic == TOPIC_SECTIONS && !sections_have_ended(cluster)) ||
        (ours->respondent.answer &&
         !ours->respondent.answer(ours->respondent.arg, question, &answer)))
        return ours->is_owed;
    rdmxi_sheet_uint(&out, topic, 1);
    rdmxi_sheet_uint(&out, round, 8);
    rdmxi_sheet_bytes(&out, answer.iov_base, answer.iov_len);
    free(answer.iov_base);
    ours->is_owed = !rdmxi_call_and_forget(m, 0, MSG_ANSWER, rdmxi_sheet_end(&out));
    return ours->is_owed;
}

bool rdmxi_answer_surveys(struct rdmx_cluster *cluster)
{
    bool any_left = false;

    for (unsigned topic = 0; topic < TOPICS && !cluster->machine.leaving; topic++)
        if (cluster->machine.ledger.slots[SLOT_SURVEY + topic].bytes)
            any_left |= answer_survey(cluster, topic);
    return any_left;
}

void *rdmxi_respond(struct rdmx_cluster *cluster, enum topic topic, struct respondent respondent)
{
    struct respondent *current = &cluster->answering[topic].respondent;

    cluster_lock(cluster);
    if (!current->answer)
        *current = respondent;
    respondent = *current;
    cluster_unlock(cluster, 0);
    return respondent.arg;
}

/* What a closing respondent has posted may yet land, so its silence must last until our fence. */
static bool withhold(void *arg, struct iovec question, struct iovec *answer)
{
    (void)arg, (void)question, (void)answer;
    return false;
}

void rdmxi_respondents_close(struct rdmx_cluster *cluster)
{
    for (unsigned topic = 0; topic < TOPICS; topic++) {
        cluster_lock(cluster);

        struct respondent respondent = cluster->answering[topic].respondent;

        cluster->answering[topic].respondent.answer = respondent.answer ? withhold : NULL;
        cluster_unlock(cluster, 0);
        if (respondent.close)
            respondent.close(respondent.arg);
    }
}
