/* SPDX-License-Identifier: Apache-2.0 */
#include "properties.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "lines.h"

/* One setting, put together from its continued lines. */
struct loader {
    struct properties *props;
    bool continued;
    size_t len;
    char origin[FAILURE_BYTES / 2];
    char text[LINE_BYTES + 1];
};

struct property *property_find(struct properties *props, const char *key)
{
    for (size_t i = 0; i < props->count; i++) {
        if (strcasecmp(props->items[i].key, key) == 0)
            return &props->items[i];
    }
    return NULL;
}

static void property_free(struct property *item)
{
    free(item->key);
    free(item->value);
    free(item->origin);
}

/* Java keeps trailing blanks and then fails to parse the number; nobody means them. */
static char *trimmed_copy(const char *text)
{
    size_t len;

    text += strspn(text, BLANKS);
    len = strlen(text);
    while (len > 0 && isspace((unsigned char)text[len - 1]))
        len--;
    return strndup(text, len);
}

static char *lower_case(char *text)
{
    for (char *c = text; c && *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return text;
}

static int put(struct properties *props, const char *origin, const char *key, const char *value,
               bool argument)
{
    struct property item = {lower_case(trimmed_copy(key)), trimmed_copy(value), strdup(origin),
                            argument, false};
    struct property *slot;
    int rc = 0;

    if (!item.key || !item.value || !item.origin) {
        rc = fail(-ENOMEM, "%s: out of memory", origin);
    } else if ((slot = property_find(props, item.key))) {
        if (argument || !slot->argument) {
            property_free(slot);
            *slot = item;
            return 0;
        }
    } else if (props->count < MAX_PROPERTIES) {
        props->items[props->count++] = item;
        return 0;
    } else {
        rc = fail(-EINVAL, "%s: more than the limit of %d properties", origin, MAX_PROPERTIES);
    }
    property_free(&item);
    return rc;
}

int properties_set(struct properties *props, const char *option, const char *key, const char *value)
{
    return put(props, option, key, value, true);
}

int properties_append(struct properties *props, const char *option, const char *key,
                      const char *value)
{
    const struct property *item = property_find(props, key);
    char *list;
    int rc;

    if (!item || !item->argument)
        return properties_set(props, option, key, value);
    if (asprintf(&list, "%s,%s", item->value, value) < 0)
        return fail(-ENOMEM, "out of memory");
    rc = properties_set(props, option, key, list);
    free(list);
    return rc;
}

int properties_assign(struct properties *props, const char *option, const char *assignment)
{
    const char *equals = strchr(assignment, '=');
    char *key;
    int rc;

    if (!equals || equals == assignment)
        return fail(-EINVAL, "%s %s: expected key=value", option, assignment);
    key = strndup(assignment, (size_t)(equals - assignment));
    rc = key ? put(props, option, key, equals + 1, true) : fail(-ENOMEM, "out of memory");
    free(key);
    return rc;
}

/* Resolve backslashes in place. Fails only for a \u without four digits, or for NUL. */
static bool unescape(char *text)
{
    static const char letters[] = "tnrf";
    char *out = text;

    for (; *text; text++) {
        if (*text != '\\' || !text[1]) {
            *out++ = *text;
        } else if (*++text == 'u') {
            char digits[5] = "";
            unsigned unit;

            strncat(digits, text + 1, 4);
            unit = (unsigned)strtoul(digits, NULL, 16);
            if (strspn(digits, "0123456789abcdefABCDEF") != 4 || unit == 0)
                return false;
            out += put_utf8(out, unit);
            text += 4;
        } else {
            const char *letter = strchr(letters, *text);

            *out++ = *(letter ? &"\t\n\r\f"[letter - letters] : text);
        }
    }
    *out = '\0';
    return true;
}

static int finish_setting(struct loader *loader)
{
    char *key = loader->text;
    char *end = key;
    char *value;

    loader->text[loader->len] = '\0';
    loader->len = 0;
    if (!*key)
        return 0;
    while (*end && !strchr("=:" BLANKS, *end))
        end += *end == '\\' && end[1] ? 2 : 1;
    value = end + strspn(end, BLANKS);
    if (*value == '=' || *value == ':')
        value++;
    *end = '\0';
    if (!unescape(key) || !unescape(value))
        return fail(-EINVAL,
                    "%s: %.80s: \\u needs four hexadecimal digits; write a backslash as \\\\",
                    loader->origin, key);
    return put(loader->props, loader->origin, key, value, false);
}

static int add_line(struct lines *lines, void *arg)
{
    struct loader *loader = arg;
    size_t backslashes = 0;
    const char *text;
    size_t len;

    if (lines->bytes > PROPERTY_FILE_BYTES + 1)
        return lines_fail(lines, "the file is larger than the limit of %d bytes",
                          PROPERTY_FILE_BYTES);
    plain_spaces(lines->text);
    text = lines->text + strspn(lines->text, BLANKS);
    if (!loader->continued) {
        if (*text == '#' || *text == '!')
            return 0;
        snprintf(loader->origin, sizeof(loader->origin), "%s:%" PRIu64, lines->path, lines->number);
    }
    len = strlen(text);
    while (backslashes < len && text[len - 1 - backslashes] == '\\')
        backslashes++;
    loader->continued = backslashes % 2;
    len -= loader->continued;
    if (len > LINE_BYTES - loader->len)
        return lines_fail(lines, "the continued line is longer than the limit of %d bytes",
                          LINE_BYTES);
    memcpy(loader->text + loader->len, text, len);
    loader->len += len;
    return loader->continued ? 0 : finish_setting(loader);
}

int properties_note_file(struct properties *props, const char *path)
{
    char **files = reallocarray(props->files, props->file_count + 1, sizeof(*files));

    if (files)
        props->files = files;
    if (!files || !(files[props->file_count] = strdup(path)))
        return fail(-ENOMEM, "out of memory for the name of %s", path);
    props->file_count++;
    return 0;
}

int properties_load(struct properties *props, const char *path)
{
    struct loader *loader = allocate(1, sizeof(*loader));
    int rc;

    if (!loader)
        return -ENOMEM;
    loader->props = props;
    rc = lines_read(path, LINE_BYTES, add_line, loader);
    if (rc == 0)
        rc = finish_setting(loader);
    free(loader);
    return rc < 0 ? rc : properties_note_file(props, path);
}

int properties_copy(struct properties *props, const struct properties *from,
                    const char *const *except)
{
    int rc = 0;

    for (const struct property *item = from->items; item < from->items + from->count && !rc;
         item++) {
        if (!property_matches(item->key, except))
            rc = put(props, item->origin, item->key, item->value, item->argument);
    }
    for (size_t i = 0; i < from->file_count && rc == 0; i++)
        rc = properties_note_file(props, from->files[i]);
    return rc;
}

void properties_free(struct properties *props)
{
    while (props->count > 0)
        property_free(&props->items[--props->count]);
    while (props->file_count > 0)
        free(props->files[--props->file_count]);
    free(props->files);
    props->files = NULL;
}

bool property_matches(const char *key, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, key, 0) != 0)
        patterns++;
    return *patterns;
}

uint64_t properties_digest(const struct properties *props, const char *const *except)
{
    uint64_t hash = 0;

    for (const struct property *item = props->items; item < props->items + props->count; item++) {
        if (item->used && !property_matches(item->key, except))
            hash += hash_bytes(item->value, strlen(item->value),
                               hash_bytes(item->key, strlen(item->key), 0));
    }
    return hash;
}

const char *property_text(struct properties *props, const char *key)
{
    struct property *item = property_find(props, key);

    if (!item)
        return NULL;
    item->used = true;
    return item->value;
}

/* What other formats allow, and Java's takes as part of the value. */
static const char *hint(const char *value)
{
    if (*value == '"' || *value == '\'')
        return "; leave the quotes out";
    return strpbrk(value, "#;") ? "; a comment needs a line of its own" : "";
}

int property_fail(struct properties *props, const char *key, const char *format, ...)
{
    const struct property *item = property_find(props, key);
    char problem[FAILURE_BYTES];
    va_list args;

    va_start(args, format);
    vsnprintf(problem, sizeof(problem), format, args);
    va_end(args);
    if (!item)
        return fail(-EINVAL, "%s is not set: %s", key, problem);
    return fail(-EINVAL, "%s: %s=%.100s: %s%s", item->origin, key, item->value, problem,
                item->argument ? "" : hint(item->value));
}

int property_u64(struct properties *props, const char *key, uint64_t min, uint64_t max,
                 uint64_t *value)
{
    const char *text = property_text(props, key);
    uint64_t number;

    if (!text)
        return 0;
    if (!parse_u64(text + (*text == '+'), &number) || number < min || number > max)
        return property_fail(
            props, key, "expected a whole number from %" PRIu64 " to %" PRIu64 ", in digits alone",
            min, max);
    *value = number;
    return 0;
}

int property_real(struct properties *props, const char *key, double min, double max, double *value)
{
    const char *text = property_text(props, key);
    double number;
    char *end;

    if (!text)
        return 0;
    number = strtod(text, &end);
    if (end == text || *end || !(number >= min && number <= max))
        return property_fail(props, key, "expected a number from %g to %g, written like 0.5", min,
                             max);
    *value = number;
    return 0;
}

int property_bool(struct properties *props, const char *key, bool *value)
{
    static const char *const names[] = {"false", "true", NULL};
    unsigned index = *value;
    int rc = property_choice(props, key, names, &index);

    *value = index;
    return rc;
}

int property_choice(struct properties *props, const char *key, const char *const *names,
                    unsigned *value)
{
    const char *text = property_text(props, key);
    char list[FAILURE_BYTES / 2] = "";

    if (!text)
        return 0;
    for (unsigned i = 0; names[i]; i++) {
        const char *separator = names[i + 1] ? ", " : " or ";
        size_t len = strlen(list);

        if (strcasecmp(text, names[i]) == 0) {
            *value = i;
            return 0;
        }
        snprintf(list + len, sizeof(list) - len, "%s%s", i ? separator : "", names[i]);
    }
    return property_fail(props, key, "expected %s", list);
}
