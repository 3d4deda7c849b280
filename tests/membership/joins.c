/* The coordinator's messages grow with the number of nodes that join, and not with its square. */
#include <inttypes.h>
#include <stdio.h>

#include "membership/world.h"

#define MEMORY_NODES   4
#define NODES_PER_HOST 32
#define MOST_GROWTH    15 /* for ten times the nodes */

struct cost {
    uint64_t messages;
    uint64_t beats;
};

/* Start the nodes within @span_us, and count until each knows that the job has started. */
static struct cost join(unsigned nodes, uint64_t span_us)
{
    world_open(rng_seed());
    world.opts.memory_nodes = MEMORY_NODES;
    world.opts.compute_nodes = nodes - MEMORY_NODES;

    uint64_t start = world.now;

    for (unsigned i = 0; i < nodes; i++) {
        bool serves = i < MEMORY_NODES;

        world_spawn(i / NODES_PER_HOST, serves ? RANK_ANY : RANK_NONE,
                    serves ? RANK_NONE : RANK_ANY)
            ->work_at = NEVER;
        while (world_turn(start + span_us * (i + 1) / nodes))
            continue;
    }
    for_each_process(p)
        while (!p->job)
            if (!world_turn(start + span_us + TIMEOUT_US))
                world_fail("p%u has not joined", p->slot);

    const struct process *first =
        world_find(world.processes[0]->machine.coordinator->peer.at.nonce);
    struct cost cost = {first->messages, first->beats};

    printf("%3u nodes that start within %4" PRIu64 " ms: %5" PRIu64 " messages and %5" PRIu64
           " beats, in and out\n",
           nodes, span_us / MS, cost.messages, cost.beats);
    world_close();
    return cost;
}

int main(void)
{
    struct cost few = join(64, 1000 * MS), many = join(640, 1000 * MS);

    if (many.messages > MOST_GROWTH * few.messages ||
        many.messages + many.beats > MOST_GROWTH * (few.messages + few.beats))
        world_fail("ten times the nodes take more than %d times the messages", MOST_GROWTH);

    /* Those that wait beat, so beats grow with the time that the launcher takes as well. */
    few = join(64, 64 * MS);
    many = join(640, 640 * MS);
    if (many.messages > MOST_GROWTH * few.messages)
        world_fail("a slower start takes more than %d times the messages", MOST_GROWTH);
    return 0;
}
