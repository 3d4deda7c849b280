/* SPDX-License-Identifier: Apache-2.0 */
/* One thread's checks for dataintegrity=true: of values, of their age, and of scans. */
#ifndef YCSB_CHECKER_H
#define YCSB_CHECKER_H

#include "trace.h"
#include "values.h"

enum {
    REMEMBERED_WRITES = 4096
};

/* Fields [first, end) of a record. */
struct fields {
    uint32_t first;
    uint32_t end;
};

/* The keys that were loaded, in order: a scan must not pass over any. It may be empty. */
struct key_list {
    uint64_t *keys;
    size_t count;
};

struct checker {
    const struct settings *settings;
    const struct key_list *loaded;
    uint64_t clock; /* the writes that this thread has finished */
    bool complained;
    struct remembered {
        uint64_t key;
        uint64_t stamp;
        uint64_t clock;
        struct fields fields;
    } writes[REMEMBERED_WRITES];
};

/* The caller frees list->keys. */
int key_list_of_load(const struct settings *settings, struct key_list *list);
int key_list_of_trace(const struct trace *load, struct key_list *list);
bool key_list_has(const struct key_list *list, uint64_t key);

void checker_wrote(struct checker *checker, uint64_t key, struct fields fields, uint64_t stamp);

/*
 * Whether @fields of @record are right for a read that began at @clock. The thread's first finding
 * goes to standard error, here and below.
 */
bool checker_record(struct checker *checker, uint64_t key, const struct layout *layout,
                    struct fields fields, const unsigned char *record, uint64_t clock);

/* Say what is wrong with the record of @key, if it is the first finding. Returns false. */
PRINTF(3) bool checker_complain(struct checker *checker, uint64_t key, const char *format, ...);

struct scan_check {
    uint64_t start;
    uint64_t previous;
    size_t wanted;
    size_t found;
    size_t next_loaded;
};

void checker_scan_begin(const struct checker *checker, struct scan_check *scan);
/* These two come before scan->found counts the record, and after it has counted all. */
bool checker_scan_key(struct checker *checker, struct scan_check *scan, uint64_t key);
bool checker_scan_end(struct checker *checker, const struct scan_check *scan);

#endif
