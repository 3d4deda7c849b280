/*
 * A replica group, as the ledger has it. Whatever may leave its copies unequal begins an epoch, in
 * which they shut their clients out, become equal to the primary, and open again.
 * docs/membership.md has the rules and their reasons.
 */
#ifndef RDMX_CONTROL_MACHINE_GROUPS_H
#define RDMX_CONTROL_MACHINE_GROUPS_H

#include <stdbool.h>

#include "rdmx_cluster.h"

#define MAX_GROUPS (RDMX_MAX_NODES / 2)

enum phase {
    PHASE_SHUT,
    PHASE_PATCH,
    PHASE_OPEN,
    PHASE_LOST,
};

/* A version counts the changes to all of a job's groups. Every field is a uint32_t. */
struct group {
    uint32_t epoch;
    uint32_t phase;   /* enum phase */
    uint32_t began;   /* the version at which the epoch did */
    uint32_t changed; /* and the phase */

    uint32_t nodes[RDMX_MAX_REPLICAS]; /* the primary, the backups, and then any recruit */
    uint32_t count;
    uint32_t whole;     /* of those, all but the recruit */
    uint32_t recruited; /* the epoch that took that in */
    uint32_t is_filled; /* it is whole once this epoch opens */

    uint32_t promoted;  /* the epoch in which the primary became that; 0 for the first */
    uint32_t lock_base; /* no lock word that an earlier primary had is above it */
    uint32_t losses;    /* the ledger's when the epoch began, as is the next */
    uint32_t deaths;
};

static inline bool is_group(uint32_t node)
{
    return node >= RDMX_FIRST_GROUP;
}

static inline uint32_t groups_among(uint32_t memory_nodes, uint32_t replicas)
{
    return replicas > 1 ? memory_nodes / replicas : 0;
}

#endif
