/*
 * A stand-in for other vendors' providers, kernels and firmware. It sits between the library and
 * libibverbs, so the simulator or Soft-RoCE still moves the data. Set the quirks before opening.
 */
#ifndef RDMX_TESTS_VERBS_PROVIDER_H
#define RDMX_TESTS_VERBS_PROVIDER_H

#include <stdbool.h>
#include <stdint.h>

struct provider {
    bool other_vendor;     /* libmlx5 disowns the device */
    bool no_atomics;       /* nor any right to them */
    uint32_t inline_limit; /* more is refused, with no errno: bnxt_re */
    uint32_t inline_grant; /* more is cut down to this, without a word: hns */
    bool reset_is_error;   /* irdma */
    bool old_kernel;       /* Linux 5.4, where libibverbs hides registered pages from children */
    bool old_libmlx5;      /* of rdma-core 33, which posts no raw WQEs */
    bool relaxed_only;     /* firmware that refuses strictly ordered keys */
    bool mute_on_order;    /* firmware that does not tell whether it keeps order */
    bool broken_dc;        /* DC targets deny everything */
    bool broken_on_chip;   /* on-chip regions deny atomics */
    bool broken_wide;      /* the 16-byte atomics of the verbs back end are refused */
    bool swapped_pkeys;    /* the port's partition has moved to index 1 */

    /* What it has seen. */
    unsigned last_access; /* of the latest region */
    unsigned last_pkey_index;
    unsigned failed_unhidings;
};

#ifdef __cplusplus
extern "C" {
#endif
extern struct provider provider;
#ifdef __cplusplus
}
#endif

#endif
