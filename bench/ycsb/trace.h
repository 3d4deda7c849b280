/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Traces, as SMART, CHIME and YCSB's basic client write them. A line has an operation, perhaps a
 * table, a key, for a scan its count, and perhaps a list of fields.
 */
#ifndef YCSB_TRACE_H
#define YCSB_TRACE_H

#include "workload.h"

struct trace {
    const char *path; /* of the file, or without its number of the files PATH0, PATH1, ... */
    bool string_keys;
    bool inserts_only;
    bool keeps_names; /* of string keys, besides their hashes */

    uint64_t slices; /* how many numbered files it has, if it is not one file */
    uint64_t total;
    uint64_t counts[OP_VERIFY];
    uint32_t longest_scan;
    uint32_t longest_key; /* in bytes, of string keys */
    uint32_t first_op;    /* enum op */
    uint64_t digest;      /* of all the requests, in order */

    uint64_t first; /* the part that is kept */
    uint64_t kept;
    struct request *requests;
    char **names;
};

/* Check all of @trace and count its operations. */
int trace_survey(struct trace *trace);

/* Read it again, and give @take each request with its number and its key's text, until it fails. */
typedef int take_fn(uint64_t index, struct request request, const char *key, void *arg);
int trace_each(const struct trace *trace, take_fn *take, void *arg);

/* Read it again, and keep @count operations from @first on. */
int trace_keep(struct trace *trace, uint64_t first, uint64_t count);
void trace_free(struct trace *trace);

/* YCSB's name for an enum op. */
const char *op_name(unsigned op);

#endif
