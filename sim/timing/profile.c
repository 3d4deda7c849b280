#include "timing/profile.h"

#include <ctype.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"

#define MOST 1e9

static const struct {
    const char *name;
    size_t offset;
} keys[] = {
#define KEY(name) {#name, offsetof(struct profile, name)},
    PROFILE_KEYS(KEY)
#undef KEY
};

struct reading {
    FILE *file;
    struct profile *profile;
    char *error;
    int line, keys, lines_of_keys[COUNT_OF(keys)];
};

/* Feeds inih a line without comment or quotes, or an indent that it would take for a continuation.
 */
static char *read_line(char *line, int size, void *stream)
{
    struct reading *reading = stream;
    int c = reading->error ? EOF : getc(reading->file), length = 0;
    bool comment = false;

    if (c == EOF)
        return NULL;
    reading->line++;
    for (; c != EOF && c != '\n' && c != '\r'; c = getc(reading->file)) {
        comment |= c == '#' || c == ';';
        if (!c || length == size - 1) {
            reading->error =
                text_of("%d: %s", reading->line,
                        c ? "the line is too long" : "this is not plain text; save it as UTF-8");
            return NULL;
        }
        if (c == 0xa0 && length && line[length - 1] == '\xc2') /* a space that does not break */
            c = ' ', length--;
        if (!comment && c != '"' && c != '\'' && (length || !isspace(c)))
            line[length++] = (char)c;
    }
    if (c == '\r' && (c = getc(reading->file)) != '\n')
        ungetc(c, reading->file);
    line[length] = '\0';
    return line;
}

/* These divide, so they cannot be zero. */
static double least_of(const char *name)
{
    if (strstr(name, "_gbps"))
        return 0.001;
    return strstr(name, "_mhz") || strcmp(name, "packet_bytes") == 0;
}

static int take_key(void *user, const char *section, const char *name, const char *text)
{
    struct reading *reading = user;
    size_t i = 0;
    char *end;
    double value = strtod(text, &end);

    (void)section;
    while (i < COUNT_OF(keys) && strcasecmp(keys[i].name, name) != 0)
        i++;
    if (i == COUNT_OF(keys))
        reading->error = text_of("%d: there is no key '%s'", reading->line, name);
    else if (reading->lines_of_keys[i])
        reading->error = text_of("%d: %s was already set on line %d", reading->line, name,
                                 reading->lines_of_keys[i]);
    else if (end == text || *end || !(value >= least_of(keys[i].name) && value <= MOST))
        reading->error = text_of("%d: %s takes a plain number from %g to %.0f, such as 12.5, not "
                                 "'%s'",
                                 reading->line, name, least_of(keys[i].name), MOST, text);
    if (reading->error)
        return 0;
    reading->lines_of_keys[i] = reading->line;
    reading->keys++;
    *(double *)((char *)reading->profile + keys[i].offset) = value;
    return 1;
}

char *profile_read(FILE *file, struct profile *profile)
{
    struct reading reading = {.file = file, .profile = profile};
    int bad_line = ini_parse_stream(read_line, &reading, take_key, &reading);

    if (bad_line && (!reading.error || bad_line < reading.line)) {
        free(reading.error);
        return text_of("%d: expected key = value", bad_line);
    }
    return reading.error || reading.keys ? reading.error : text_of("1: it sets no key");
}
