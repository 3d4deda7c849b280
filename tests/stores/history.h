/* What clients asked of a store and were told, and whether a right store could have said so. */
#ifndef TESTS_STORES_HISTORY_H
#define TESTS_STORES_HISTORY_H

#include "rig.h"

#define NEVER UINT64_MAX

enum {
    MAX_CLIENTS = 64,
    MAX_SCAN = 24,
};

enum call_kind {
    CALL_NONE,
    CALL_READ,
    CALL_SCAN,
    CALL_PUT,
    CALL_PUT_IF_ABSENT,
    CALL_PUT_IF_PRESENT,
    CALL_SWAP,
    CALL_UPDATE,
    CALL_DELETE,
};

/* Keys are numbered from 0 in their order. A client makes one call at a time on a key. */
struct call {
    enum call_kind kind;
    unsigned client;
    uint64_t key;
    uint64_t start;
    uint64_t end;   /* NEVER if it was lost, so that it may take effect at any time or none */
    uint64_t value; /* read, or written */
    uint64_t other; /* what a swap expects, or the bits that an update changes */
    int result;     /* of a change; with -ECONNRESET it took effect before its end, or never */
    size_t wanted;  /* by a scan */
    size_t count;
    struct scanned scanned[MAX_SCAN];
};

/*
 * Returns NULL if each scan is in order and the calls on each of the @keys, which start absent, are
 * linearizable; else a sentence. A scan counts as a read of every key that it gave or passed over.
 */
const char *history_fault(const struct call *calls, size_t count, uint64_t keys);

#endif
