/*
 * What the allocator and the locks need of the job to take over from a lost process. Any thread may
 * call these, without the cluster's lock, and only those with a timeout block.
 */
#ifndef RDMX_CONTROL_RECOVERY_H
#define RDMX_CONTROL_RECOVERY_H

#include <stdbool.h>

#include "rdmx_cluster.h"

/* Check that @node can be in an address of the job. It asks, if it has not heard of that node. */
int rdmxi_check_known(struct rdmx_cluster *cluster, uint32_t node, uint64_t deadline_us);

/* ---- Fences ---- */

/* Whether nothing that the member @id sent can land on @node any more. Once true, it stays so. */
bool rdmxi_is_fenced(struct rdmx_cluster *cluster, uint32_t id, uint32_t node);

/* Whether that holds for every process that was revoked, died or left. */
bool rdmxi_fences_hold(struct rdmx_cluster *cluster, uint32_t node);

/* How many compute processes were revoked, died or left. It is one load. */
uint32_t rdmxi_losses(const struct rdmx_cluster *cluster);

/*
 * Whether the group @node is open, with its copies made equal since the latest such loss. If that
 * is not under way, this asks for it.
 */
bool rdmxi_losses_are_patched(struct rdmx_cluster *cluster, uint32_t node);

#define EVERY_MEMBER 0

/*
 * Ask the job to fence @id, or EVERY_MEMBER, if it is silent. Nothing comes of that on shm, or
 * without a failure timeout. The dead are fenced unasked.
 */
void rdmxi_fence_silent(struct rdmx_cluster *cluster, uint32_t id);

/* ---- Surveys ---- */

/*
 * A survey puts a question to every compute process, the asker included, at some time after its
 * start. It ends at the first answer that is not empty, or when each has answered or is fenced;
 * before acting on that in a node's memory, check rdmxi_fences_hold(). A process that joins
 * meanwhile is not asked. Surveys on one topic take turns, and equal ones may share a turn. After a
 * failure, a process may be asked twice.
 */
enum topic {
    TOPIC_SECTIONS, /* answered once the read sections that are now open have ended */
    TOPIC_TICKETS,
    TOPIC_CACHES,
    TOPICS
};

#define MAX_ANSWER_BYTES (UINT32_C(1) << 20)

struct survey;

int rdmxi_survey_start(struct rdmx_cluster *cluster, enum topic topic, const void *question,
                       size_t len, struct survey **out);

/* Whether it has ended. It is one load. */
bool rdmxi_survey_ended(const struct survey *survey);

/*
 * Wait for its end, and get the answer that ended it, if any. That lasts until it is closed.
 * Returns 0, -ETIMEDOUT (the sentence says for whom; it goes on), -EHOSTDOWN or -EKEYREVOKED.
 */
int rdmxi_survey_wait(struct survey *survey, struct iovec *answer);

void rdmxi_survey_close(struct survey *survey);

/*
 * Returns whether the answer is ready; if not, it is called again in a millisecond. It sets @answer
 * to memory from malloc(), or leaves it empty. It runs in the control thread under the cluster's
 * lock, so it neither blocks nor calls on the cluster.
 */
typedef bool answer_fn(void *arg, struct iovec question, struct iovec *answer);

struct respondent {
    answer_fn *answer;
    void (*close)(void *arg); /* called without the lock, as the cluster closes */
    void *arg;
};

/*
 * Let @respondent answer on @topic, unless one does already. Returns the arg of the one that does.
 * Until there is one, answers are empty.
 */
void *rdmxi_respond(struct rdmx_cluster *cluster, enum topic topic, struct respondent respondent);

#endif
