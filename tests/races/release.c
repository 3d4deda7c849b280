/*
 * A word's top byte is a lock, and its low bytes count visitors by FAA. An FAA stores all eight, so
 * it undoes a WRITE that lands between its load and its store, and the lock stays taken.
 */
#include "races.h"

#define LOCKED    (UINT64_C(1) << 56)
#define LOCK_BYTE 7

void release(struct rig *rig)
{
    uint8_t unlocked = 0;

    add(rig, rig->a, LOCKED, RDMX_WAIT);

    for (int i = 0; i < BURST; i++)
        add(rig, rig->b, 1, RDMX_SIGNAL);
    if (rig->corrected)
        add(rig, rig->a, -LOCKED, RDMX_SIGNAL);
    else
        put(rig, rig->a, LOCK_BYTE, &unlocked, 1, RDMX_INLINE | RDMX_SIGNAL);
    run(rig, BURST + 1);

    get(rig, rig->a, rig->in, 0, 8, RDMX_WAIT);
    expect(rig, rig->in->words, 1, rig->round * BURST);
}
