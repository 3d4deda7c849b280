/* What memory nodes tell a process over its links: members, roots, and the job's start and end. */
#include "control/cluster.h"

static bool take_member(struct rdmx_cluster *cluster, const struct channel *link, struct reader *in)
{
    struct peer peer;

    if (!rdmxi_get_peer(in, &peer) || rdmxi_roster_update(cluster, &peer) < 0)
        return UNSOUND;

    int32_t rank = peer.member.memory_rank;

    if (link == cluster->leader && state_is_gone(peer.member.state) && rank >= 0 &&
        cluster->roster.memory[rank] == peer.member.id) {
        cluster->roster.memory_gone[rank] = true;
        pthread_cond_broadcast(&cluster->changed);
    }
    return true;
}

bool rdmxi_take_news(struct rdmx_cluster *cluster, const struct channel *link,
                     const struct message *message)
{
    struct reader in = blob_reader(message->body);

    if (message->type == MSG_REPLY) {
        rdmxi_take_reply(cluster, link, message);
        return true;
    }
    if (message->type == MSG_MEMBER)
        return take_member(cluster, link, &in);
    if (message->type == MSG_FENCED || message->type == MSG_QUESTION)
        return rdmxi_recovery_news(cluster, link, message);
    if (link != cluster->leader || !link->id)
        return UNSOUND;

    switch (message->type) {
    case MSG_ROOT:
        return rdmxi_root_learn(cluster, &in);
    case MSG_START:
        rdmxi_job_start(cluster);
        return cluster->started;
    case MSG_END:
        cluster->ended = true;
        cluster->ended_by_death = get_uint(&in, 1);
        pthread_cond_broadcast(&cluster->changed);
        return read_whole(&in);
    case MSG_FLUSH:
        rdmxi_flush_start(cluster);
        return true;
    default:
        return UNSOUND;
    }
}
