/*
 * Dealing the fault. On entering the chosen moment the striker sets a timer of a seeded length. If
 * it is still, or again, in that moment when the timer ends, the handler sends the signal: so the
 * fault lands on any instruction of the library, but always in the moment that was asked for.
 */
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#include "faults/node.h"
#include "support/expect.h"

#define MAX_CALM_ENTRIES 8
#define DELAY_BITS       9 /* of a delay in microseconds */
#define JOIN_DELAY_BITS  16

static struct node *striker;
static volatile sig_atomic_t now = ELSEWHERE;
static uint64_t calm_entries;
static pid_t simulator_pid;

static pid_t victim_pid(const struct board *board)
{
    if (victim_is_node(&board->fault))
        return board->seats[board->fault.seat].pid;
    return board->fault.victim == SIMULATOR ? simulator_pid : board->victim_pid;
}

static void strike(void)
{
    struct board *board = striker->board;
    pid_t pid = victim_pid(board);

    if (pid <= 0 || atomic_exchange(&board->struck_pid, pid))
        return;
    board->struck_us = clock_us();
    /* A terminal sends Ctrl-C to the whole group, which the launcher leads. */
    kill(board->fault.signal == SIGINT ? -pid : pid, board->fault.signal);
}

static void on_timer(int number UNUSED)
{
    int error = errno;

    if (now == (sig_atomic_t)striker->board->fault.moment)
        strike();
    errno = error;
}

void strike_prepare(struct node *node)
{
    const struct fault *fault = &node->board->fault;
    const char *simulator = getenv("RDMX_SIM_PID");

    if (fault->victim == NOBODY || node->seat != &node->board->seats[fault->striker])
        return;
    striker = node;
    simulator_pid = simulator ? (pid_t)strtol(simulator, NULL, 10) : 0;
    calm_entries = fault->moment == JOINING ? 0 : rng_below(&node->rng, MAX_CALM_ENTRIES);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_timer}, NULL);
    for (uint64_t since = clock_us(); victim_pid(node->board) <= 0; usleep(100))
        if (clock_us() - since > PATIENCE_US)
            give_up(node, "the victim never started");
}

/* First turns register memory, which a stopped simulator makes fail rather than time out. */
static bool all_work(const struct board *board)
{
    bool awaits_turns = board->fault.victim == SIMULATOR && board->fault.signal == SIGSTOP;

    for (unsigned i = 0; i < FOUNDERS; i++) {
        const struct seat *seat = &board->seats[i];

        if (seat->stage != JOINED ||
            (awaits_turns && seat->role == RDMX_COMPUTE && !seat->turns[0]))
            return false;
    }
    return true;
}

/* Of any order of magnitude, since a step takes nanoseconds on shm and milliseconds in a guest. */
static void set_timer(unsigned bits)
{
    uint64_t scale = UINT64_C(1) << rng_below(&striker->rng, bits);
    struct itimerval delay = {.it_value.tv_usec = (long)(scale + rng_below(&striker->rng, scale))};

    setitimer(ITIMER_REAL, &delay, NULL);
}

void enter_moment(enum moment moment)
{
    enum moment before = (enum moment)now;

    now = (sig_atomic_t)moment;
    if (!striker || striker->board->struck_pid)
        return;

    enum moment wanted = striker->board->fault.moment;

    if (wanted == JOINING && moment == JOINING)
        set_timer(JOIN_DELAY_BITS);
    else if (wanted == JOINING && before == JOINING)
        strike(); /* that moment never returns */
    else if (moment == wanted && all_work(striker->board) && !(calm_entries && calm_entries--))
        set_timer(DELAY_BITS);
}
