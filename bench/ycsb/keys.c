/* SPDX-License-Identifier: Apache-2.0 */
#include "keys.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "user"

const char *key_name(const struct settings *s, uint64_t number, char name[KEY_NAME_BYTES])
{
    char *end = name + KEY_NAME_BYTES - 1;
    char *at = end;

    *end = '\0';
    do {
        *--at = (char)('0' + number % 10);
        number /= 10;
    } while (number || (uint64_t)(end - at) < s->keys.zero_padding);
    return memcpy(at - (sizeof(PREFIX) - 1), PREFIX, sizeof(PREFIX) - 1);
}

uint64_t key_name_bytes(const struct settings *s)
{
    return strlen(key_name(s, UINT64_MAX, (char[KEY_NAME_BYTES]){0}));
}

struct key key_of_name(const char *name)
{
    return (struct key){hash_bytes(name, strlen(name), 0), name};
}

int key_copy(const char *name, char **out)
{
    *out = strdup(name);
    return *out ? 0 : fail(-ENOMEM, "this compute host is out of memory for string keys");
}

int key_compare(struct key a, struct key b)
{
    return a.name ? strcmp(a.name, b.name) : (a.id > b.id) - (a.id < b.id);
}

static struct key key_of_listed(const struct key_list *list, const struct listed *listed)
{
    return list->strings ? (struct key){0, listed->name} : (struct key){listed->number, NULL};
}

struct key key_list_at(const struct key_list *list, size_t at)
{
    return key_of_listed(list, &list->keys[at]);
}

static int in_order(const void *left, const void *right, void *list)
{
    return key_compare(key_of_listed(list, left), key_of_listed(list, right));
}

static int add(struct key_list *list, uint64_t number, const char *name)
{
    struct listed *listed = &list->keys[list->count];
    char made[KEY_NAME_BYTES];

    *listed = (struct listed){{number}, list->count++};
    if (!list->strings)
        return 0;
    return key_copy(name ? name : key_name(list->settings, number, made), &listed->name);
}

static int add_traced(uint64_t index, struct request request, const char *key, void *arg)
{
    struct key_list *list = arg;

    (void)index;
    return add(list, request.key, list->settings->string_traces ? key : NULL);
}

int key_list_fill(struct key_list *list, const struct settings *s, const struct trace *load,
                  bool strings)
{
    uint64_t total = load->path ? load->total : s->insert_count;
    int rc = 0;

    *list = (struct key_list){allocate(total, sizeof(*list->keys)), 0, strings, s};
    if (!list->keys)
        return -ENOMEM;
    if (load->path)
        rc = trace_each(load, add_traced, list);
    while (rc == 0 && list->count < total)
        rc = add(list, workload_key(s, list->count), NULL);
    if (rc < 0)
        return rc;
    qsort_r(list->keys, total, sizeof(*list->keys), in_order, list);
    /* A trace may insert a key twice. */
    list->count = 0;
    for (struct listed *next = list->keys; next < list->keys + total; next++) {
        if (!list->count || in_order(next, &list->keys[list->count - 1], list) != 0)
            list->keys[list->count++] = *next;
        else if (strings)
            free(next->name);
    }
    return 0;
}

void key_list_free(struct key_list *list)
{
    while (list->strings && list->count > 0)
        free(list->keys[--list->count].name);
    free(list->keys);
    *list = (struct key_list){0};
}

size_t key_list_find(const struct key_list *list, struct key key)
{
    size_t first = 0;

    for (size_t end = list->count; first < end;) {
        size_t middle = first + (end - first) / 2;

        if (key_compare(key_list_at(list, middle), key) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}
