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
    SINK_SLOT_CHAIN, /* SINK_SLOT with any flags, in a chain or not */
    SINK_DC_CHAIN,   /* straight into the device's ring */
    SINK_RC_CHAIN,
    SINK_DC, /* the same during a run, outside any open chain, and with no fence */
    SINK_RC,
};

HOT_INLINE bool sink_is_ring(unsigned sink)
{
    return sink >= SINK_DC_CHAIN;
}

HOT_INLINE bool sink_is_plain_ring(unsigned sink)
{
    return sink >= SINK_DC;
}

HOT_INLINE bool sink_is_slot(unsigned sink)
{
    return sink == SINK_SLOT || sink == SINK_SLOT_CHAIN;
}

HOT_INLINE bool sink_is_dc(unsigned sink)
{
    return sink == SINK_DC || sink == SINK_DC_CHAIN;
}

HOT_INLINE bool sink_has_chains(unsigned sink)
{
    return sink == SINK_ANY || (sink >= SINK_SLOT_CHAIN && sink <= SINK_RC_CHAIN);
}

/* What stands in for @sink while a chain is open. */
HOT_INLINE uint8_t sink_in_chain(unsigned sink)
{
    if (!sink_is_ring(sink))
        return sink == SINK_ANY ? SINK_ANY : SINK_SLOT_CHAIN;
    return sink_is_dc(sink) ? SINK_DC_CHAIN : SINK_RC_CHAIN;
}

/* What @sink gives way to when the chain ends. @plain is the QP's or worker's. */
HOT_INLINE uint8_t sink_after_chain(enum sink sink, uint8_t plain)
{
    return !sink_is_ring(sink) ? plain : sink_is_dc(sink) ? SINK_DC : SINK_RC;
}

#endif
