/* SPDX-License-Identifier: Apache-2.0 */
/* What to run, checked and with YCSB's defaults. The strings belong to the properties. */
#ifndef YCSB_SETTINGS_H
#define YCSB_SETTINGS_H

#include "properties.h"

enum {
    MAX_RECORD_BYTES = 1024 * 1024,
    MAX_FIELDS = 1024,
    MAX_LENGTH_BUCKETS = 4096,
    MAX_SCAN = 1000000,
    MAX_THREADS = 1024,
    MAX_DEPTH = 1024,
    MAX_CPUS = 1024,
    MAX_PERCENTILES = 32,
    MAX_ZERO_PADDING = 100,
    MAX_KEY_BYTES = 1024,
};

#define MAX_COUNT 1000000000000ULL /* of records */

/* What is measured. Those before OP_VERIFY are the operations of a workload. */
enum op {
    OP_READ,
    OP_UPDATE,
    OP_INSERT,
    OP_SCAN,
    OP_RMW,
    OP_DELETE,
    OP_VERIFY,
    OP_KINDS
};

enum key_choice {
    KEYS_UNIFORM,
    KEYS_ZIPFIAN,
    KEYS_LATEST,
    KEYS_HOTSPOT,
    KEYS_SEQUENTIAL,
    KEYS_EXPONENTIAL,
};

enum length_choice {
    LENGTH_UNIFORM,
    LENGTH_ZIPFIAN,
    LENGTH_CONSTANT,
    LENGTH_HISTOGRAM
};

/* How keys reach the store. */
enum key_form {
    FORM_NUMBER,
    FORM_STRING,
    FORM_OF_TRACE, /* as strings if the traces have those and the store takes them */
};

struct key_settings {
    unsigned choice; /* enum key_choice */
    unsigned form;   /* enum key_form */
    bool ordered;
    bool scrambled;
    uint64_t zero_padding;
    double theta;
    double hot_data;
    double hot_operations;
    double exponential_percentile;
    double exponential_fraction;
};

struct lengths {
    unsigned choice; /* enum length_choice */
    uint64_t min;
    uint64_t max;
};

struct record_settings {
    uint64_t fields;
    struct lengths field;
    bool read_all;
    bool write_all;
    bool resize; /* an update gives the record a new length */
    bool verify;
    /* For LENGTH_HISTOGRAM: the weight of all lengths up to (i + 1) blocks. */
    uint64_t block_bytes;
    size_t buckets;
    uint64_t weights[MAX_LENGTH_BUCKETS];
};

enum format {
    FORMAT_TEXT,
    FORMAT_JSON,
    FORMAT_HTML,
    FORMAT_CSV,
    FORMATS
};

struct report_settings {
    const char *paths[FORMATS];
    const char *label;
    bool status;
    bool intended; /* time operations from when they were due */
    size_t percentile_count;
    double percentiles[MAX_PERCENTILES];
};

#define LAUNCHED_VARIABLE "RDMX_YCSB_LAUNCHED"

/* What rdmx launch is to do to the job. */
struct launch_settings {
    const char *kills; /* with commas between, as is the next; NULL if there are none */
    const char *adds;
    bool keep_going;
    bool joins; /* the environment names a job, so none is launched */
    bool done;  /* this is one of the copies that it started */
};

struct settings {
    uint64_t record_count;
    uint64_t insert_start;
    uint64_t insert_count;
    uint64_t operation_count; /* 0: until time is up */
    double seconds;           /* 0: until the count is reached */
    double warmup;            /* seconds before either begins */
    uint64_t target;
    uint64_t seed;
    bool transactions;
    double shares[OP_VERIFY]; /* they add up to 1 */
    struct key_settings keys;
    struct lengths scan;
    struct record_settings record;

    const char *load_trace;
    const char *run_trace;
    bool string_traces;

    const char *store;
    const char *size;
    uint64_t memory_nodes;
    uint64_t compute_nodes;
    uint64_t replicas;
    uint64_t threads;
    uint64_t depth;
    uint64_t timeout_ns;
    size_t cpu_count;
    uint16_t cpus[MAX_CPUS];

    struct launch_settings launch;
    struct report_settings report;
};

static inline uint64_t job_threads(const struct settings *s)
{
    return s->threads * s->compute_nodes;
}

int settings_read(struct properties *props, struct settings *settings);

/* Only the paths and the label, which a sweep has once for all its runs. */
void settings_read_outputs(struct properties *props, struct report_settings *report);

/* Warn of each property that nothing has asked for. */
void settings_warn_unused(const struct properties *props);

#endif
