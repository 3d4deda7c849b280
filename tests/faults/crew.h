/* The processes of a job under test, from the side of the test that starts and ends them. */
#ifndef RDMX_TESTS_FAULTS_CREW_H
#define RDMX_TESTS_FAULTS_CREW_H

#include "cluster/memcached.h"
#include "faults/board.h"

struct crew {
    struct board *board;
    int board_fd;
    char folder[32]; /* their TMPDIR */
    struct memcached *memcached;
    pid_t children[SEATS]; /* the nodes; or in the first place, the command that starts them */
};

/* An empty board for @fault. Releasing the crew kills what is left of it. */
struct crew *new_crew(struct fault fault, uint64_t seed);

/* Start the founders: under the victim if that is the launcher or the simulator. */
void crew_start(struct crew *crew);
void crew_start_successor(struct crew *crew);

/* Sleep until @condition holds. It fails if a node gives up, or patience ends. */
#define crew_await(crew, condition)                                                                \
    for (uint64_t since_ = clock_us(); !(condition);)                                              \
    crew_nap((crew), since_, #condition, HERE)
void crew_nap(const struct crew *crew, uint64_t since_us, const char *awaited, struct site site);

/* Have every living node audit and close. */
void crew_dismiss(struct crew *crew);

/* Wait until all processes have ended by themselves, and see that they left no file. */
void crew_expect_gone(struct crew *crew);

/* Whether @seat has a node that the fault leaves alive. */
bool survives(const struct board *board, const struct seat *seat);

#define for_each_seat(seat, board)                                                                 \
    for (struct seat * (seat) = (board)->seats; (seat) < (board)->seats + SEATS; (seat)++)

#endif
