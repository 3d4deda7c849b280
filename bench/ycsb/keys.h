/* SPDX-License-Identifier: Apache-2.0 */
/* Keys, which reach a store as numbers or as strings, and the list of those that were loaded. */
#ifndef YCSB_KEYS_H
#define YCSB_KEYS_H

#include "trace.h"

enum {
    KEY_NAME_BYTES = MAX_ZERO_PADDING + 8
};

struct key {
    uint64_t id;      /* the number, or the string's hash */
    const char *name; /* the string, or NULL */
};

/* YCSB's name for @number, which is written somewhere in @name. */
const char *key_name(const struct settings *settings, uint64_t number, char name[KEY_NAME_BYTES]);

/* The most bytes that such a name has. */
uint64_t key_name_bytes(const struct settings *settings);

struct key key_of_name(const char *name);

/* strdup(), with the failure noted. */
int key_copy(const char *name, char **out);

/* In the order of a scan, as strcmp(). */
int key_compare(struct key a, struct key b);

/* The different keys that were loaded, in order. Zeroed means empty. */
struct key_list {
    struct listed {
        union {
            uint64_t number;
            char *name;
        };
        uint64_t index; /* of the record, as struct workload counts them */
    } * keys;
    size_t count;
    bool strings;
    const struct settings *settings;
};

/* List the keys of @load or, if that has no path, of the settings. Free it even after a failure. */
int key_list_fill(struct key_list *list, const struct settings *settings, const struct trace *load,
                  bool strings);
void key_list_free(struct key_list *list);

/* The id of a string is left zero. */
struct key key_list_at(const struct key_list *list, size_t at);

/* Where the first key from @key on is, or the count. */
size_t key_list_find(const struct key_list *list, struct key key);

#endif
