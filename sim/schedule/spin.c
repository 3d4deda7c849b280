/*
 * Threads that spin on plain memory. Ticks sample a thread that has long made no call. If its
 * registers and stack come round to the same state, it can only be waiting, and gives way. If not,
 * it goes on at no charge, so the run does not depend on how fast the host computes.
 */
#include <stdlib.h>

#include "explain/explain.h"
#include "schedule/threads.h"

#define STACK_BYTES      1024
#define GLOBAL_BYTES     (256 << 10)
#define START_DATA_FIELD 45 /* of /proc/PID/stat */
#define RED_ZONE         128
#define PROGRESS_NS      (150 * MICROSECOND) /* of CPU time: well above what a tick itself takes */
#define EAGER_SAMPLES    8
#define REPEAT_SCORE     8 /* against one for a new state, as a long loop has many */
#define TIGHT_BYTES      256
#define COUNTING_NS      (3 * SECOND)
#define COMPUTING_NS     (60 * SECOND)

void spin_forget(struct thread *thread)
{
    if (thread->spin)
        *thread->spin = (struct spin){.eager = thread->spin->spins, .spins = thread->spin->spins};
}

static uint64_t state_of(const struct thread *thread, const struct sim_sample *sample)
{
    uint64_t stack[STACK_BYTES / sizeof(uint64_t)] = {0};
    /* A loop that uses up its credit gives way by itself, and at the same turn on every host. */
    uint64_t state = sample->vectors ^ scheduler_of(thread)->time->slice.credit << 48;

    peek(thread, sample->sp - RED_ZONE, stack, sizeof(stack)); /* as far as it goes */
    for (size_t i = 0; i < COUNT_OF(sample->registers); i++)
        state = draw(&state) ^ sample->registers[i];
    for (size_t i = 0; i < COUNT_OF(stack); i++)
        state = draw(&state) ^ stack[i];
    return state;
}

/* The earlier sample that had this place and state, or NULL. */
static struct spin_state *find_state(struct spin *spin, uint64_t pc, uint64_t state)
{
    for (unsigned i = 0; i < MIN(spin->samples, SPIN_SAMPLES); i++) {
        spin->stays |= i < spin->samples_before && spin->states[i].state == state;
        if (spin->states[i].pc == pc && spin->states[i].state == state)
            return &spin->states[i];
    }
    spin->states[spin->samples++ % SPIN_SAMPLES] = (struct spin_state){.pc = pc, .state = state};
    return NULL;
}

/* Of the program's first variables and, if they are few, the start of its heap. Never zero. */
static uint64_t digest_of_globals(const struct thread *thread)
{
    static uint64_t words[GLOBAL_BYTES / sizeof(uint64_t)];
    char text[1024], *field;
    uint64_t sum = 0;

    proc_read(thread->tid, "stat", text, sizeof(text));
    field = strrchr(text, ')');
    for (int number = 2; field && number < START_DATA_FIELD; number++)
        field = strchr(field + 1, ' ');
    memset(words, 0, sizeof(words));
    if (field)
        peek(thread, strtoull(field, NULL, 10), words, sizeof(words)); /* as far as it goes */
    for (size_t i = 0; i < COUNT_OF(words); i++)
        sum = sum * 131 + words[i];
    return sum | (uint64_t)!sum;
}

/*
 * Nothing else has run since the thread was last in this state, so what has changed in memory is a
 * count of its turns. That is dear to look for, so ever fewer of its spins are checked.
 */
static void check_globals(struct thread *thread, struct spin_state *earlier)
{
    unsigned spins = thread->spin->spins;
    uint64_t globals;

    if (spins & (spins - 1))
        return;
    globals = digest_of_globals(thread);
    if (earlier->globals && earlier->spins == spins && earlier->globals != globals)
        warn_of_replay(thread->program, "thread %d changes a variable as it spins without a call",
                       thread->tid);
    earlier->globals = globals;
    earlier->spins = spins;
}

/* A loop that counts its turns cannot be told from one that computes, but for its smallness. */
static bool looks_like_counting(struct spin *spin, const struct sim_sample *sample)
{
    uint32_t changed = spin->changed;

    if (!spin->counting_ns) {
        spin->first = *sample;
        changed = 0;
    }
    for (size_t i = 0; i < COUNT_OF(sample->registers); i++)
        changed |= (uint32_t)(sample->registers[i] != spin->first.registers[i]) << i;
    if (sample->pc - spin->first.pc + TIGHT_BYTES > 2 * TIGHT_BYTES ||
        sample->vectors != spin->first.vectors || __builtin_popcount(changed) > 2)
        return false;
    spin->changed = changed;
    return true;
}

static void check_patience(struct thread *thread, const struct sim_sample *sample)
{
    const struct sim *sim = scheduler_of(thread)->sim;
    struct spin *spin = thread->spin;
    uint64_t cpu_ns = MIN(sample->cpu_ns, 10 * MILLISECOND);
    char *place;

    spin->cpu_ns += cpu_ns;
    if (looks_like_counting(spin, sample))
        spin->counting_ns += cpu_ns;
    else /* a few samples land in a signal's handler */
        spin->counting_ns -= MIN(spin->counting_ns, 4 * cpu_ns);
    /* With nobody else to run, it loses nothing by going on. */
    if ((spin->counting_ns < COUNTING_NS && spin->cpu_ns < COMPUTING_NS) ||
        (!sim->agenda.count && !sim->nic_agenda.count))
        return;
    stop_ticks();
    place = describe_address(thread->program->pid, sample->pc);
    give_up(thread->program,
            "a thread has run for %.0f s without a call, at %s; if it waits there, have its loop "
            "call sched_yield() or read a clock",
            (double)spin->cpu_ns / SECOND, place);
    free(place);
}

bool spin_is_found(struct thread *thread, uint64_t sample_address)
{
    struct spin_state *earlier;
    struct sim_sample sample;
    struct spin *spin;
    bool unmoved;

    if (!peek(thread, sample_address, &sample, sizeof(sample)))
        return false;
    if (!thread->spin)
        thread->spin = allocate(sizeof(*thread->spin));
    spin = thread->spin;
    earlier = find_state(spin, sample.pc, state_of(thread, &sample));
    /* A tick may come before the thread has done anything since the last, and that is no repeat. */
    unmoved = earlier && earlier == spin->latest;
    spin->latest = earlier ?: &spin->states[(spin->samples - 1) % SPIN_SAMPLES];
    if (!earlier) {
        spin->score -= !!spin->score;
    } else if (!unmoved || sample.cpu_ns >= PROGRESS_NS) {
        spin->score += REPEAT_SCORE;
        check_globals(thread, earlier);
    }
    spin->eager = spin->score || spin->samples < (spin->spins ? SPIN_SAMPLES : EAGER_SAMPLES);
    if (spin->score < (spin->spins ? 2 : 4) * REPEAT_SCORE) {
        check_patience(thread, &sample);
        if (unmoved)
            tick_in(PROGRESS_NS * 4 / 3);
        else if (spin->eager)
            tick_soon();
        return false;
    }
    /* As in preload_clock.c: a spin in another state than the last has got somewhere. */
    if (spin->samples_before && !spin->stays && scheduler_of(thread)->time->follows_handovers) {
        scheduler_of(thread)->time->slice.found = true;
        spin->states[0] = *spin->latest;
        spin->latest = spin->states;
        spin->samples = 1;
    }
    spin->samples_before = spin->samples;
    spin->stays = false;
    spin->score = 0;
    spin->cpu_ns = spin->counting_ns = 0;
    spin->spins++;
    spin->eager = true;
    return true;
}
