#include "network/weather.h"

#include <inttypes.h>
#include <stdio.h>

/* A quarter of the packets skip the delay, and so pass others. */
#define REORDERING "delay 2ms reorder 25%"
#define DAMAGE     REORDERING " loss 2%"
#define BLACKOUT   "loss 100%"
#define JAM        "delay 2s" /* outlasts a QP's attempts, so packets reach its next connection */

#define MIN_DROPS   20
#define MIN_ROUNDS  2
#define MAX_LOADS   16
#define MAX_REPEATS 30

struct outage {
    const char *name;
    const char *shape; /* NULL takes the link down, until the other side is reported silent */
    enum guest at;
};

enum {
    ANSWERS_LOST,
    REQUESTS_LOST,
};

static const struct outage outages[] = {
    [ANSWERS_LOST] = {"answers lost", BLACKOUT, MEMORY_GUEST},
    [REQUESTS_LOST] = {"requests lost", BLACKOUT, COMPUTE_GUEST},
    {"answers late", JAM, MEMORY_GUEST},
    {"requests late", JAM, COMPUTE_GUEST},
    {"memory's link down", NULL, MEMORY_GUEST},
    {"compute's link down", NULL, COMPUTE_GUEST},
};

#define OUTAGES COUNT_OF(outages)

struct weather {
    struct load *loads;
    size_t count;
    uint64_t times[OUTAGES];
    uint64_t recovery_us[OUTAGES];
    uint64_t worst_us[OUTAGES];
};

static void await_rounds(const struct weather *weather, uint64_t rounds)
{
    uint64_t before[MAX_LOADS];

    for (size_t i = 0; i < weather->count; i++)
        before[i] = weather->loads[i].rounds;
    for (size_t i = 0; this_guest() == COMPUTE_GUEST && i < weather->count; i++)
        await(weather->loads[i].rounds >= before[i] + rounds, "%s is stuck",
              weather->loads[i].name);
}

/* Each outage breaks every connection to the memory node. Messaging tells only afterwards. */
static void await_failures(const struct weather *weather, const uint64_t *before)
{
    for (size_t i = 0; i < weather->count; i++)
        await(!weather->loads[i].worker || weather->loads[i].failures > before[i],
              "%s did not notice the outage", weather->loads[i].name);
}

static void await_memory_node(const struct weather *weather, unsigned state)
{
    struct rdmx_member member;

    for (size_t i = 0; i < weather->count; i++) {
        struct rdmx_cluster *cluster = rdmx_worker_cluster(weather->loads[i].worker);

        await(!cluster || (rdmx_cluster_node(cluster, RDMX_MEMORY, 0, &member) == 0 &&
                           member.state == state),
              "the memory node did not come to be in state %u", state);
    }
}

static void set_outage(const struct outage *outage, bool on)
{
    if (outage->at == this_guest() && outage->shape)
        link_shape(on ? outage->shape : DAMAGE);
    else if (outage->at == this_guest())
        link_set_up(!on);
    meet();
}

static void follow_outage(const struct outage *outage)
{
    set_outage(outage, true);
    meet();
    set_outage(outage, false);
}

static void lead_outage(struct weather *weather, size_t index)
{
    const struct outage *outage = &outages[index];
    uint64_t failures[MAX_LOADS];

    for (size_t i = 0; i < weather->count; i++)
        failures[i] = weather->loads[i].failures;
    trade(&(size_t){index}, sizeof(index));
    set_outage(outage, true);
    await_failures(weather, failures);
    if (!outage->shape)
        await_memory_node(weather, RDMX_SILENT);
    meet();
    set_outage(outage, false);

    uint64_t since_us = clock_us();

    await_rounds(weather, 1);

    uint64_t recovery_us = clock_us() - since_us;

    await_memory_node(weather, RDMX_ALIVE);
    await_rounds(weather, MIN_ROUNDS);
    weather->times[index]++;
    weather->recovery_us[index] += recovery_us;
    if (recovery_us > weather->worst_us[index])
        weather->worst_us[index] = recovery_us;
}

/* Whether an FAA on the counter has failed and yet run, or has failed and not run. */
static bool has_seen_doubt(const struct weather *weather, bool ran)
{
    for (const struct load *load = weather->loads; load < weather->loads + weather->count; load++)
        if (load->round == counter_round && (ran ? load->unknown_ran : load->unknown_lost))
            return true;
    return false;
}

static void lead(struct weather *weather, unsigned seconds)
{
    uint64_t end_us = clock_us() + seconds * UINT64_C(1000000);

    for (size_t turn = 0; turn < OUTAGES || clock_us() < end_us; turn++)
        lead_outage(weather, turn % OUTAGES);
    for (int i = 0; !has_seen_doubt(weather, true) || !has_seen_doubt(weather, false); i++) {
        require(i < MAX_REPEATS, "no outage catches an FAA in flight");
        lead_outage(weather, has_seen_doubt(weather, true) ? REQUESTS_LOST : ANSWERS_LOST);
    }
    trade(&(size_t){OUTAGES}, sizeof(size_t));
    assert_true(rxe_counter("retry_exceeded_err") > 0);
    for (size_t i = 0; i < OUTAGES; i++)
        printf("%s: %" PRIu64
               " times; all loads ran again after %.1f s on average, %.1f s at most\n",
               outages[i].name, weather->times[i],
               (double)weather->recovery_us[i] / 1e6 / (double)weather->times[i],
               (double)weather->worst_us[i] / 1e6);
}

static void follow(void)
{
    size_t index = 0;

    for (trade(&index, sizeof(index)); index < OUTAGES; trade(&index, sizeof(index)))
        follow_outage(&outages[index]);
}

/* With nothing dropped, a request can be out of sequence only because it passed another. */
static void reorder(const struct weather *weather)
{
    uint64_t passed = rxe_counter("out_of_seq_request"), drops = link_statistic("drops");

    link_shape(REORDERING);
    meet();
    await_rounds(weather, MIN_ROUNDS);
    await(this_guest() == COMPUTE_GUEST || rxe_counter("out_of_seq_request") > passed,
          "no request was reordered");
    assert_int_equal(link_statistic("drops"), drops);
    meet();
}

static void lose(const struct weather *weather)
{
    const char *sign = this_guest() == COMPUTE_GUEST ? "completer_retry_err" : "duplicate_request";
    uint64_t repeated = rxe_counter(sign), drops = link_statistic("drops");

    link_shape(DAMAGE);
    meet();
    await_rounds(weather, MIN_ROUNDS);
    await(link_statistic("drops") >= drops + MIN_DROPS, "too few packets were lost");
    assert_true(rxe_counter(sign) > repeated);
    meet();
}

void endure_weather(struct load *loads, size_t count, unsigned seconds)
{
    struct weather weather = {.loads = loads, .count = count};
    uint64_t downs = rxe_counter("link_downed");

    assert_in_range(count, 1, MAX_LOADS);
    reorder(&weather);
    lose(&weather);
    if (this_guest() == COMPUTE_GUEST)
        lead(&weather, seconds);
    else
        follow();
    assert_true(rxe_counter("link_downed") > downs);
    printf("%s guest: %" PRIu64 " packets sent, %" PRIu64 " dropped; rxe saw %" PRIu64
           " out of sequence and %" PRIu64 " twice, and retransmitted %" PRIu64 " times\n",
           this_guest() == COMPUTE_GUEST ? "compute" : "memory", link_statistic("packets"),
           link_statistic("drops"), rxe_counter("out_of_seq_request"),
           rxe_counter("duplicate_request"), rxe_counter("completer_retry_err"));
    link_shape("");
    await(link_statistic("qlen") == 0, "the link does not drain");
    meet();
}
