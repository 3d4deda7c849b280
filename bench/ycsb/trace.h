/* SPDX-License-Identifier: Apache-2.0 */
/* The trace files of SMART and CHIME: on each line an operation, a key and for a scan its count. */
#ifndef YCSB_TRACE_H
#define YCSB_TRACE_H

#include "workload.h"

struct trace {
    const char *path; /* of the file, or without its number of the files PATH0, PATH1, ... */
    bool string_keys;
    bool inserts_only;

    uint64_t total;
    uint64_t counts[OP_VERIFY];
    uint32_t longest_scan;

    uint64_t first; /* the part that is kept */
    uint64_t kept;
    struct request *requests; /* for free() */
};

/* Check all of @trace and count its operations. */
int trace_survey(struct trace *trace);

/* Read it again, and keep @count operations from @first on. */
int trace_keep(struct trace *trace, uint64_t first, uint64_t count);

/* YCSB's name for an enum op. */
const char *op_name(unsigned op);

#endif
