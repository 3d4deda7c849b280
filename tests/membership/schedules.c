/* Runs seeded schedules, each twice, and says how they ended. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "membership/world.h"

static const char usage[] =
    "Usage: test-membership-schedules COUNT [FIRST] | --trace NUMBER\n"
    "\n"
    "Runs COUNT schedules. Unless FIRST is given, RDMX_TEST_SEED decides which.\n"
    "--trace prints all that happens in one.\n";

static struct {
    const char *excuse;
    uint64_t count;
} endings[8];

static uint64_t run(uint64_t seed)
{
    schedule_open(seed);
    schedule_run(NEVER);
    world_close();
    return mix(world.digest, world.turns);
}

static void tally(const char *excuse)
{
    size_t i = 0;

    while (endings[i].count && strcmp(endings[i].excuse, excuse) != 0)
        i++;
    endings[i].excuse = excuse;
    endings[i].count++;
}

static bool parse(const char *text, uint64_t *out)
{
    *out = strtoull(text, NULL, 10);
    return *text && !text[strspn(text, "0123456789")];
}

int main(int argc, char **argv)
{
    uint64_t count, first = (rng_seed() - 1) * 1000000, turns = 0, ended = 0;

    if (argc == 3 && strcmp(argv[1], "--trace") == 0 && parse(argv[2], &first)) {
        world.verbose = true;
        printf("digest %016" PRIx64 "\n", run(first));
        return 0;
    }
    if (argc < 2 || argc > 3 || !parse(argv[1], &count) || (argc == 3 && !parse(argv[2], &first))) {
        fputs(usage, stderr);
        return 2;
    }
    for (uint64_t seed = first; seed < first + count; seed++) {
        uint64_t digest = run(seed);

        if (run(seed) != digest)
            world_fail("it does not replay");
        turns += world.turns;
        ended += !world.excuse;
        if (world.excuse)
            tally(world.excuse);
    }
    printf("%" PRIu64 " schedules of %" PRIu64 " turns in all, each replayed, in %.1f s of CPU\n",
           count, turns, (double)clock() / CLOCKS_PER_SEC);
    printf("%8" PRIu64 " ran to their end\n", ended);
    for (size_t i = 0; endings[i].count; i++)
        printf("%8" PRIu64 " had to wait: %s\n", endings[i].count, endings[i].excuse);
    /* Excuses must not hide a machine that does nothing. */
    return count >= 100 && ended < count / 2;
}
