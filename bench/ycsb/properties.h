/* SPDX-License-Identifier: Apache-2.0 */
/* Settings from Java property files and the command line, each remembering where it was set. */
#ifndef YCSB_PROPERTIES_H
#define YCSB_PROPERTIES_H

#include <stdbool.h>
#include <stdint.h>

#include "common.h"

enum {
    PROPERTY_FILE_BYTES = 1024 * 1024,
    MAX_PROPERTIES = 1024
};

struct property {
    char *key;
    char *value;
    char *origin;  /* "FILE:LINE", or the option */
    bool argument; /* from the command line, so no file overrides it */
    bool used;
};

struct properties {
    size_t count;
    struct property items[MAX_PROPERTIES];
    size_t file_count;
    char **files; /* the paths of those that were read, which no report may overwrite */
};

int properties_load(struct properties *props, const char *path);
int properties_note_file(struct properties *props, const char *path);
int properties_set(struct properties *props, const char *option, const char *key,
                   const char *value);
/* The same, but after a comma if the command line has set @key before. */
int properties_append(struct properties *props, const char *option, const char *key,
                      const char *value);
/* Set a property from "key=value". */
int properties_assign(struct properties *props, const char *option, const char *assignment);
/* Add all of @from, with its files' names, but for the keys that match @except. */
int properties_copy(struct properties *props, const struct properties *from,
                    const char *const *except);
void properties_free(struct properties *props);

/* Whether @key matches one of @patterns, which are the shell's and end with NULL. */
bool property_matches(const char *key, const char *const *patterns);

/* A hash of the properties that were used, but for those that match @except. */
uint64_t properties_digest(const struct properties *props, const char *const *except);

/* NULL if @key is not set. */
struct property *property_find(struct properties *props, const char *key);

/* The value of @key, which now counts as used, or NULL. */
const char *property_text(struct properties *props, const char *key);

/* fail(-EINVAL), after the place, key and value. */
PRINTF(3) int property_fail(struct properties *props, const char *key, const char *format, ...);

/* These leave @value, the default, alone if @key is not set. They return 0 or -EINVAL. */
int property_u64(struct properties *props, const char *key, uint64_t min, uint64_t max,
                 uint64_t *value);
int property_real(struct properties *props, const char *key, double min, double max, double *value);
int property_bool(struct properties *props, const char *key, bool *value);
/* @value is an index into @names, which ends with NULL. */
int property_choice(struct properties *props, const char *key, const char *const *names,
                    unsigned *value);

#endif
