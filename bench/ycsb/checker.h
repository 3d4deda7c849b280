/* SPDX-License-Identifier: Apache-2.0 */
/* One thread's checks: of values, of their age, of scans, and of keys that are missing. */
#ifndef YCSB_CHECKER_H
#define YCSB_CHECKER_H

#include "board.h"
#include "values.h"

enum {
    REMEMBERED_WRITES = 4096
};

/* Fields [first, end) of a record. */
struct fields {
    uint32_t first;
    uint32_t end;
};

struct checker {
    const struct settings *settings;
    const struct key_list *loaded; /* a scan must not pass over any; it may be empty */
    const struct workload *workload;
    const struct board *board;
    uint64_t
        *missed;    /* for each thread, how many deletes it must have begun to explain the misses */
    uint64_t clock; /* the writes that this thread has finished */
    bool complained;
    struct remembered {
        uint64_t key;
        uint64_t stamp;
        uint64_t clock;
        struct fields fields;
    } writes[REMEMBERED_WRITES];
};

void checker_wrote(struct checker *checker, uint64_t key, struct fields fields, uint64_t stamp);

/*
 * Whether @fields of @record are right for a read that began at @clock. The thread's first finding
 * goes to standard error, here and below.
 */
bool checker_record(struct checker *checker, struct key key, const struct layout *layout,
                    struct fields fields, const unsigned char *record, uint64_t clock);

/* Say what is wrong with the record of @key, if it is the first finding. Returns false. */
COLD PRINTF(3) bool checker_complain(struct checker *checker, struct key key, const char *format,
                                     ...);

/* Whether the record of @key, at @index unless it is a trace's, may be missing. */
bool checker_may_miss(struct checker *checker, struct key key, uint64_t index);

/* Once the board has all the run's deletes: in how many stripes a miss had none to explain it. */
uint64_t checker_unexplained(const struct checker *checker);

struct scan_check {
    struct key previous; /* at first, where the scan starts */
    size_t wanted;
    size_t found;
    size_t next_loaded;
    bool right;
    char name[MAX_KEY_BYTES + 1]; /* for the previous key */
};

void checker_scan_begin(const struct checker *checker, struct scan_check *scan, struct key start,
                        size_t wanted);
/* These two come before scan->found counts the record, and after it has counted all. */
bool checker_scan_key(struct checker *checker, struct scan_check *scan, struct key key);
bool checker_scan_end(struct checker *checker, struct scan_check *scan);

#endif
