#include "cluster/split.h"

struct split new_split_of(struct plan plan, int apart)
{
    struct split s = {.plan = plan, .peer = peer_fork()};

    s.memory = new_node(&plan, RDMX_MEMORY, !apart);
    if (apart == 1)
        arrive(s.memory);
    s.pid = peer_arrive(s.peer, &plan, RDMX_MEMORY, apart);
    s.compute[0] = new_node(&plan, RDMX_COMPUTE, 0);
    s.compute[1] = new_node(&plan, RDMX_COMPUTE, 1);
    join_all((struct rdmx_cluster *[]){s.memory, s.compute[0], s.compute[1]}, 3);
    return s;
}

struct split new_split(int apart, uint64_t failure_timeout_us)
{
    struct plan plan = new_plan(2, 2);

    plan.failure_timeout_us = failure_timeout_us;
    return new_split_of(plan, apart);
}

struct split new_victim(struct plan plan)
{
    struct split s = {.plan = plan, .peer = peer_fork()};

    s.memory = new_node(&plan, RDMX_MEMORY, 0);
    s.compute[0] = new_node(&plan, RDMX_COMPUTE, 0);
    arrive(s.memory);
    s.pid = peer_arrive(s.peer, &plan, RDMX_COMPUTE, 1);
    join_all((struct rdmx_cluster *[]){s.memory, s.compute[0]}, 2);
    peer_call(s.peer, peer_join, NULL, 0);
    return s;
}
