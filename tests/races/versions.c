/* A version at the front of a block and one at its rear say nothing of the lines between them. */
#include "races.h"

static bool looks_whole(const struct rig *rig, const struct block *copy)
{
    if (rig->corrected)
        return rdmx_checksum_check(copy, sizeof(*copy), 0) == 0;
    return copy->words[0] == copy->words[WORDS - 1];
}

void versions(struct rig *rig)
{
    for (int i = 0; i < BURST; i++) {
        fill(&rig->out[i], rig->round * BURST + i);
        if (rig->corrected)
            CHECK(rdmx_checksum_seal(&rig->out[i], sizeof(struct block), 0));
        put(rig, rig->a, 0, &rig->out[i], sizeof(struct block), RDMX_SIGNAL);
        get(rig, rig->b, &rig->in[i], 0, sizeof(struct block), RDMX_SIGNAL);
    }
    run(rig, 2 * BURST);

    for (const struct block *copy = rig->in; copy < rig->in + BURST; copy++)
        if (looks_whole(rig, copy))
            expect(rig, copy->words, WORDS - 1, copy->words[0]);
}
