/* A completion on another QP does not say that the NIC has read a WRITE's source. */
#include "races.h"

void buffer(struct rig *rig)
{
    fill(rig->out, rig->round);
    put(rig, rig->a, 0, rig->out, sizeof(struct block), 0);
    CHECK(rdmx_qp_submit(rig->a));

    get(rig, rig->corrected ? rig->a : rig->b, rig->in, sizeof(struct block), 8, RDMX_WAIT);
    fill(rig->out, 0); /* the buffer's next use */

    get(rig, rig->a, rig->in, 0, sizeof(struct block), RDMX_WAIT);
    expect(rig, rig->in->words, WORDS, rig->round);
}
