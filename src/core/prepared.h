/* Prepared requests: what the builder made of a chain, kept so that a post only patches it. */
#ifndef RDMX_CORE_PREPARED_H
#define RDMX_CORE_PREPARED_H

#include "core/core.h"

#define STEP_IMAGE_BYTES 128

/* What a post has to put into the image of a step, beside its addresses. */
enum image_kind {
    IMAGE_PLAIN,
    IMAGE_INLINE,
    IMAGE_FAA,
    IMAGE_CAS,
};

struct step {
    /* The back end's, if the request has a sink: its encoding, and how to patch that. */
    _Alignas(32) char image[STEP_IMAGE_BYTES];
    uint8_t image_kind;
    uint8_t image_blocks;
    uint8_t image_data_at;

    unsigned flags;     /* as the caller gave them */
    struct request req; /* as in a signalled post, with the bases as its addresses */
};

/* The commonest kinds of steps that have images. Each has functions in which those are constant. */
enum post_shape {
    SHAPE_ANY,
    SHAPE_PLAIN,
    SHAPE_CAS_PLAIN,
    SHAPE_ALL_PLAIN,
};

struct rdmx_prepared {
    size_t count;
    uint64_t bytes;
    uint64_t fences;
    uint64_t blocks;  /* of a ring, for all the images */
    uint8_t sinks[2]; /* for a QP and for a worker: the one that can copy them, or SINK_ANY */
    uint8_t chain;    /* enum chain_state, behind the last step */
    uint8_t unfit;    /* enum endpoint_caps that would call for more fences */
    bool for_worker;
    uint8_t shape;
    struct step steps[];
};

/* What a post gives a step. The operands are read only if it has them. */
struct patch {
    struct rdmx_local local;
    struct rdmx_remote remote;
    const uint64_t *expect;
    const uint64_t *value;
    unsigned kind; /* the step's enum image_kind */
};

HOT_INLINE size_t step_count(enum post_shape shape, const struct rdmx_prepared *prepared)
{
    return shape == SHAPE_PLAIN ? 1 : shape == SHAPE_CAS_PLAIN ? 2 : prepared->count;
}

/* That of any step but the CAS of SHAPE_CAS_PLAIN. */
HOT_INLINE unsigned step_kind(enum post_shape shape, const struct step *step)
{
    return shape == SHAPE_ANY ? step->image_kind : IMAGE_PLAIN;
}

/* For a worker, the steps' addresses do not count. */
int rdmxi_prepare(struct rdmx_qp *qp, const struct rdmx_step *steps, size_t count, bool for_worker,
                  struct rdmx_prepared **out);

HOT_INLINE bool post_is_sound(enum sink sink, const struct rdmx_prepared *prepared,
                              const void *patches, bool on_worker, unsigned flags)
{
    if (unlikely(!prepared) || unlikely(!patches) ||
        unlikely(flags & (RDMX_INLINE | RDMX_BIG_ENDIAN)))
        return false;
    return sink_is_ring(sink) ? likely(prepared->sinks[on_worker] == sink_after_chain(sink, 0))
                              : likely(prepared->for_worker == on_worker);
}

/* The error for a post that is not. */
COLD int rdmxi_explain_post(const struct rdmx_prepared *prepared, const void *patches,
                            unsigned flags);

#endif
