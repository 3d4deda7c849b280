/* Processes and their turns. */
#include "membership/world.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/machine/describe.h"

struct world world;

void world_open(uint64_t seed)
{
    world = (struct world){
        .rng = {seed},
        .seed = seed,
        .now = 1000 * MS,
        .verbose = world.verbose,
        .tap = world.tap,
        .opts = {.job = "job",
                 .timeout_us = 2 * TIMEOUT_US,
                 .failure_timeout_us = TIMEOUT_US,
                 .self.member = {.state = RDMX_ALIVE, .host = "host"}},
    };
    world.rng.state = rng_next(&world.rng);
}

void world_close(void)
{
    world.lawless = true;
    for_each_process(p)
        world_kill(p);
    for_each_process(p)
        free(p);
    world.count = 0;
    network_close();
    store_close();
    promises_close();
}

struct process *world_spawn(unsigned host, int32_t memory_rank, int32_t compute_rank)
{
    struct process *p = calloc(1, sizeof(*p));
    struct machine_opts opts = world.opts;

    if (!p)
        world_fail("out of memory");
    p->slot = world.count;
    p->host = host;
    p->wake_at = world.now;
    p->answer_at = p->reply_at = NEVER;
    world.processes[world.count++] = p;
    world.living++;

    rng_fill(&world.rng, opts.token, sizeof(opts.token));
    opts.self.member.memory_rank = memory_rank;
    opts.self.member.compute_rank = compute_rank;
    opts.self.member.pid = p->slot;
    opts.self.at = (struct whereabouts){.nonce = (uint64_t)world.count << 32, .host = host + 1};
    if (memory_rank != RANK_NONE) {
        opts.self.member.memory_bytes = 1 << 20;
        opts.self.at.addr.v4.sin_family = AF_INET;
        opts.self.at.addr.v4.sin_port = (uint16_t)world.count;
    }
    rdmxi_machine_open(&p->machine, &opts, world.now);
    rdmxi_machine_join(&p->machine);
    trace("p%u starts on host %u, as memory %d and compute %d", p->slot, host, memory_rank,
          compute_rank);
    return p;
}

struct process *world_find(uint64_t nonce)
{
    uint64_t slot = (nonce >> 32) - 1;

    return slot < world.count ? world.processes[slot] : NULL;
}

void world_kill(struct process *p)
{
    if (p->dead)
        return;
    trace("p%u ends", p->slot);
    p->dead = true;
    world.living--;
    user_quit(p);
    rdmxi_machine_close(&p->machine);
    network_unplug(p);
    blob_replace(&p->found, NULL);
}

void world_leave(struct process *p)
{
    if (is_over(p) || p->stopped_until > world.now)
        return;
    trace("p%u leaves", p->slot);
    store_withdraw(rdmxi_last_view(&p->machine));
    rdmxi_machine_leave(&p->machine);
    wake_by(p, world.now);
}

/* As the control thread does it. */
static void take_turn(struct process *p)
{
    struct machine *m = &p->machine;

    rdmxi_machine_time(m, world.now);
    network_deliver(p);
    store_deliver(p);
    p->wake_at = world.now + (rdmxi_machine_step(m) + MS - 1) / MS * MS;
    check_ledger(p);
    if (!m->leaving && !world.lawless) {
        check_shown(p);
        groups_work(p);
        user_work(p);
    }
    wake_by(p, min_u64(network_next(p), p->answer_at));
    if (m->leaving && LIST_EMPTY(&m->links))
        world_kill(p);
}

bool world_turn(uint64_t until)
{
    uint64_t time = store_next();
    struct process *next = NULL;

    for_each_process(p) {
        uint64_t due = later_of(p->wake_at, p->stopped_until);

        if (!p->dead && due < time) {
            time = due;
            next = p;
        }
    }
    world.now = later_of(world.now, min_u64(time, until));
    if (time > until)
        return false;
    world.turns++;
    if (next)
        take_turn(next);
    else
        store_serve();
    return true;
}

/* ---- Effects that need no network or store ---- */

bool rdmxi_shell_has_ended(struct machine *m, const struct peer *peer)
{
    const struct process *other = world_find(peer->at.nonce);

    return !other || other->dead || other->host != process_of(m)->host;
}

uint64_t rdmxi_shell_now(struct machine *m)
{
    (void)m;
    return world.now;
}

void rdmxi_shell_show(struct machine *m, const struct contact *member)
{
    trace("p%u shows %u: %s", process_of(m)->slot, member->peer.member.id, MEMBER_TEXT(member));
}

/* ---- The trace ---- */

uint64_t mix(uint64_t digest, uint64_t word)
{
    digest = (digest ^ word) * 0x9e3779b97f4a7c15;
    return digest ^ digest >> 29;
}

uint64_t mix_blob(uint64_t digest, const struct blob *blob)
{
    for (uint32_t at = 0; blob && at < blob->len; at += 8) {
        uint64_t word = 0;

        if (blob->len - at >= 8)
            memcpy(&word, blob->bytes + at, 8);
        else
            memcpy(&word, blob->bytes + at, blob->len - at);
        digest = mix(digest, word);
    }
    return mix(digest, blob ? blob->len + 1 : 0);
}

static PRINTF(1, 0) void say(const char *format, va_list args)
{
    printf("%11.6f ", (double)world.now / 1e6);
    vprintf(format, args);
    putchar('\n');
}

void world_say(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    say(format, args);
    va_end(args);
}

void world_fail(const char *format, ...)
{
    va_list args;

    printf("schedule %" PRIu64 " fails at", world.seed);
    va_start(args, format);
    say(format, args);
    va_end(args);
    fflush(stdout);
    abort();
}
