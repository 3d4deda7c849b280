/*
 * One short job, for rdmx sim --strict SEED -- rdmx launch --memory-nodes 0. The simulator's random
 * numbers choose its transport and its fault: none, a node that is killed, or one that is stopped.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "board.h"

#define NODES  (MEMORY_NODES + COMPUTE_NODES)
#define JOB_US 7000 /* about how long the compute nodes work */

enum fault {
    NONE,
    KILL_COMPUTE,
    KILL_MEMORY,
    STOP_COMPUTE,
};

uint64_t below(uint64_t limit)
{
    uint64_t value = 0;

    getentropy(&value, sizeof(value));
    return value % limit;
}

static void strike(struct board *board, enum fault fault, pid_t victim)
{
    while (!board->started)
        usleep(50);
    usleep((useconds_t)below(JOB_US));
    board->struck = true;
    kill(victim, fault == STOP_COMPUTE ? SIGSTOP : SIGKILL);
    if (fault == STOP_COMPUTE) { /* for less than the failure timeout, or for more */
        usleep((useconds_t)below(2 * FAILURE_TIMEOUT_US));
        kill(victim, SIGCONT);
    }
}

int main(void)
{
    static const enum fault faults[] = {NONE,        KILL_COMPUTE, KILL_COMPUTE, KILL_COMPUTE,
                                        KILL_MEMORY, KILL_MEMORY,  STOP_COMPUTE};
    static const char *const names[] = {"no fault", "a compute node killed", "a memory node killed",
                                        "a compute node stopped"};
    struct board *board =
        mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    enum fault fault = faults[below(sizeof(faults) / sizeof(*faults))];
    uint32_t transport = below(2) ? RDMX_TRANSPORT_RC : RDMX_TRANSPORT_DC;
    int victim, failures = 0;
    pid_t nodes[NODES];

    *board = (struct board){.data_node = (uint32_t)below(MEMORY_NODES),
                            .victim = fault == KILL_MEMORY ? NOBODY - 1 : (int)below(COMPUTE_NODES),
                            .loses_memory = fault == KILL_MEMORY,
                            .holder = NOBODY};
    victim = fault == KILL_MEMORY ? !board->data_node : MEMORY_NODES + board->victim;
    alarm(300);
    for (int i = 0; i < NODES; i++)
        if (!(nodes[i] = fork()))
            exit(i < MEMORY_NODES ? serve((uint32_t)i, transport)
                                  : compute(board, i - MEMORY_NODES, transport));
    if (fault)
        strike(board, fault, nodes[victim]);
    for (int i = 0, status; i < NODES; i++)
        failures += waitpid(nodes[i], &status, 0) < 0 || (status && !(fault && i == victim));
    printf("%s, after which %d nodes failed\n", names[fault], failures);
    return failures || !board->updates;
}
