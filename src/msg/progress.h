/* One turn of an endpoint, which polling and every wait share. */
#ifndef RDMX_MSG_PROGRESS_H
#define RDMX_MSG_PROGRESS_H

#include "msg/short.h"

/*
 * For RING_FAVOUR polls after a ring has delivered, the CQs and the clock get one look for about
 * RING_TURNS looks at a ring.
 */
#define RING_FAVOUR 256
#define RING_TURNS  32

/* Probes, acks that were not worth a packet, and the choice of rings come round this often. */
#define SWEEP_US 250000

void rdmxi_ports_poll(struct rdmx_msg *msg);
NOINLINE void rdmxi_slow_sources_poll(struct rdmx_msg *msg);
NOINLINE void rdmxi_busy_serve(struct rdmx_msg *msg);
COLD void rdmxi_catch_up(struct rdmx_msg *msg);
COLD int rdmxi_nesting_refuse(void);
COLD int rdmxi_poll_refuse(const struct rdmx_msg *msg);

HOT_INLINE bool rings_poll(struct rdmx_msg *msg)
{
    bool found = false;

    for (uint32_t i = 0; i < msg->ring_count; i++) {
        struct peer *peer = msg->ringed[i];
        struct trailer trailer;

        if (ring_peek(peer, &trailer) && likely(!peer->status)) {
            rdmxi_ring_drain(peer);
            found = true;
        }
    }
    return found;
}

HOT_INLINE void progress(struct rdmx_msg *msg, uint32_t wanted)
{
    msg->wanted = wanted;
    if (rings_poll(msg))
        msg->favour = RING_FAVOUR;
    if (!msg->favour || unlikely(--msg->favour == 0 || !(++msg->turn & msg->turn_mask)))
        rdmxi_slow_sources_poll(msg);
    if (!STAILQ_EMPTY(&msg->busy))
        rdmxi_busy_serve(msg);
}

HOT_INLINE struct rdmx_msg_completion completion_of(const struct request *request)
{
    return (struct rdmx_msg_completion){request->tag,    request->len, request->rank,
                                        request->status, request->op,  0};
}

#endif
