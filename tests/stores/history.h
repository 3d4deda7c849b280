/* What clients asked of a store and were told, and whether a right store could have said so. */
#ifndef TESTS_STORES_HISTORY_H
#define TESTS_STORES_HISTORY_H

#include "rig.h"

#define NEVER UINT64_MAX

enum {
    MAX_CLIENTS = 32
};

enum call_kind {
    CALL_NONE,
    CALL_READ,
    CALL_INSERT,
    CALL_UPDATE,
    CALL_ERASE,
    CALL_SCAN,
};

/* Keys are numbered from 0 in their order. A client makes one call at a time. */
struct call {
    enum call_kind kind;
    unsigned client;
    uint64_t key;
    uint64_t start;
    uint64_t end;   /* NEVER if its process died, so that it may take effect at any time or none */
    uint64_t value; /* read, or written; an update's other field is zero */
    bool found;     /* by an update or an erase */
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
