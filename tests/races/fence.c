/* A sequence lock's reader needs fences: without, its three READs overlap in time. */
#include "races.h"

#define VERSION sizeof(struct block) /* its offset: on the line after the data */

void fence(struct rig *rig)
{
    uint64_t odd = 2 * rig->round - 1, even = 2 * rig->round;
    unsigned fenced = rig->corrected ? RDMX_FENCE : 0;
    uint64_t *before = rig->in[0].words, *after = rig->in[1].words;
    struct block *copies = rig->in + 2;

    fill(rig->out, even);
    put(rig, rig->a, VERSION, &odd, 8, RDMX_INLINE);
    put(rig, rig->a, 0, rig->out, sizeof(struct block), 0);
    put(rig, rig->a, VERSION, &even, 8, RDMX_INLINE | RDMX_SIGNAL);

    for (int i = 0; i < BURST - 2; i++) {
        get(rig, rig->b, &before[i], VERSION, 8, 0);
        get(rig, rig->b, &copies[i], 0, sizeof(struct block), fenced);
        get(rig, rig->b, &after[i], VERSION, 8, fenced | RDMX_SIGNAL);
    }
    run(rig, 1 + BURST - 2);

    for (int i = 0; i < BURST - 2; i++)
        if (before[i] == after[i] && before[i] % 2 == 0)
            expect(rig, copies[i].words, WORDS, before[i]);
}
