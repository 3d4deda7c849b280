/* The sinks, by which the builder of build.h is specialised. */
#ifndef RDMX_CORE_SINK_H
#define RDMX_CORE_SINK_H

#include <stdbool.h>

#include "util/compiler.h"

/* Where the builder puts a call's requests. All but the first are for RC and DC QPs in RTS. */
enum sink {
    SINK_ANY,  /* whole in their slots, for the back end's qp_post(); takes every valid request */
    SINK_SLOT, /* the same for the plain requests of an RC QP, outside any open chain */
    SINK_NOW,  /* those again, if they block: carried out at once, with no slot */
    SINK_RING, /* straight into the device's ring, in a chain or not */
    SINK_DC,   /* the same during a run, outside any open chain and with no fence */
    SINK_RC,
};

HOT_INLINE bool sink_is_ring(unsigned sink)
{
    return sink >= SINK_RING;
}

HOT_INLINE bool sink_is_run(unsigned sink)
{
    return sink >= SINK_DC;
}

HOT_INLINE bool sink_has_chains(unsigned sink)
{
    return sink == SINK_ANY || sink == SINK_RING;
}

/* What stands in for @sink while a chain is open. */
HOT_INLINE uint8_t sink_in_chain(unsigned sink)
{
    return sink_is_ring(sink) ? SINK_RING : SINK_ANY;
}

#endif
