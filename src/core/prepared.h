/* Prepared requests: what the builder made of a chain, kept so that a post only patches it. */
#ifndef RDMX_CORE_PREPARED_H
#define RDMX_CORE_PREPARED_H

#include "core/core.h"

#define STEP_IMAGE_BYTES 128

struct step {
    /* The back end's, if the request has a sink: its encoding, and how to patch that. */
    _Alignas(32) char image[STEP_IMAGE_BYTES];
    uint8_t image_kind;
    uint8_t image_blocks;
    uint8_t image_data_at;

    unsigned flags;     /* as the caller gave them */
    struct request req; /* with the flags of its place in the chain, and the bases as addresses */
};

struct rdmx_prepared {
    size_t count;
    uint64_t bytes;
    uint64_t fences;
    uint64_t blocks; /* of a ring, for all the images */
    uint8_t sink;    /* the one that can copy them, or SINK_ANY */
    uint8_t chain;   /* enum chain_state, behind the last step */
    uint8_t unfit;   /* enum endpoint_caps that would call for more fences */
    bool for_worker;
    struct step steps[];
};

/* For a worker, the steps' addresses do not count. */
int rdmxi_prepare(struct rdmx_qp *qp, const struct rdmx_step *steps, size_t count, bool for_worker,
                  struct rdmx_prepared **out);

HOT_INLINE bool post_is_sound(const struct rdmx_prepared *prepared, const void *patches,
                              bool on_worker, unsigned flags)
{
    return likely(prepared) && likely(patches) && likely(prepared->for_worker == on_worker) &&
           likely(!(flags & (RDMX_INLINE | RDMX_BIG_ENDIAN)));
}

/* The error for a post that is not. */
COLD int rdmxi_explain_post(const struct rdmx_prepared *prepared, const void *patches,
                            unsigned flags);

#endif
