/* A context's settings: options in code, then variables, then the settings file, then defaults. */
#include <ctype.h>
#include <ini.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "core/backend.h"
#include "util/error.h"
#include "util/fd.h"
#include "util/opts.h"

struct setting {
    const char *key; /* in the file, and in struct rdmx_ctx_opts */
    const char *variable;
    size_t offset;
    uint32_t min;
    uint32_t max;
    uint32_t fallback; /* zero if it is left to detection */
};

#define FIELD(name, variable) #name, variable, offsetof(struct rdmx_ctx_opts, name)

static const struct setting settings[] = {
    {FIELD(gid_index, "RDMX_GID_INDEX"), 0, 255, 0},
    {FIELD(mtu_bytes, "RDMX_MTU"), 256, 4096, 0},
    {FIELD(pkey, "RDMX_PKEY"), 1, 0xffff, 0},
    {FIELD(service_level, "RDMX_SERVICE_LEVEL"), 0, 15, 0},
    {FIELD(traffic_class, "RDMX_TRAFFIC_CLASS"), 0, 255, 0},
    {FIELD(path_bits, "RDMX_PATH_BITS"), 0, 127, 0},
    {FIELD(read_depth, "RDMX_READ_DEPTH"), 1, 128, 16},
    {FIELD(ack_timeout_us, "RDMX_ACK_TIMEOUT_US"), 1, UINT32_MAX, 67000},
    {FIELD(attempts, "RDMX_ATTEMPTS"), 1, 7, 7},
    {FIELD(rnr_delay_us, "RDMX_RNR_DELAY_US"), 1, 655360, 40000},
    {FIELD(rnr_attempts, "RDMX_RNR_ATTEMPTS"), 1, 7, 7},
};

#define SETTINGS ARRAY_LEN(settings)

#define IS_FIELD(s, name) ((s)->offset == offsetof(struct rdmx_ctx_opts, name))

static uint32_t *field(struct rdmx_ctx_opts *opts, const struct setting *s)
{
    return (uint32_t *)(void *)((char *)opts + s->offset);
}

static bool is_set(struct rdmx_ctx_opts *opts, const struct setting *s)
{
    return IS_FIELD(s, gid_index) ? opts->flags & RDMX_CTX_GID_INDEX : *field(opts, s) != 0;
}

static void set(struct rdmx_ctx_opts *opts, const struct setting *s, uint32_t value)
{
    *field(opts, s) = value;
    if (IS_FIELD(s, gid_index))
        opts->flags |= RDMX_CTX_GID_INDEX;
}

/* An empty variable counts as unset. */
static const char *skip_spaces(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

/* Decimal or 0x hexadecimal, never octal. Returns what follows it and its spaces, or NULL. */
static const char *scan_number(const char *text, uint64_t *value)
{
    char *end;

    text = skip_spaces(text);
    if (!isdigit((unsigned char)*text))
        return NULL;
    *value = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    return skip_spaces(end);
}

static int check(const struct setting *s, const char *name, uint64_t value)
{
    if (IS_FIELD(s, mtu_bytes) && (value < s->min || value > s->max || (value & (value - 1))))
        return fail(EINVAL,
                    "%s is %" PRIu64 ", but an RDMA MTU is 256, 512, 1024, 2048 or 4096 "
                    "(1024 on Ethernet with an MTU of 1500)",
                    name, value);
    if (value < s->min || value > s->max)
        return fail(EINVAL, "%s is %" PRIu64 ", but must be from %u to %u", name, value, s->min,
                    s->max);
    return 0;
}

static int parse(const struct setting *s, const char *name, const char *text, uint32_t *out)
{
    uint64_t value;
    const char *rest = scan_number(text, &value);

    if (!rest || *rest)
        return fail(EINVAL, "%s is \"%s\", but must be a whole number from %u to %u", name, text,
                    s->min, s->max);
    *out = (uint32_t)value;
    return check(s, name, value);
}

static int merge_number(struct rdmx_ctx_opts *opts, const struct setting *s)
{
    const char *text = variable(s->variable);
    uint32_t value = 0;

    if (is_set(opts, s))
        return check(s, s->key, *field(opts, s));
    if (!text)
        return 0;

    int rc = parse(s, s->variable, text, &value);

    if (rc == 0)
        set(opts, s, value);
    return rc;
}

static void merge_text(const char **option, const char *name)
{
    if (!*option || !**option)
        *option = variable(name);
}

static int merge_flag(struct rdmx_ctx_opts *opts, uint32_t flag, const char *name)
{
    const char *text = variable(name);

    if (text && strcmp(text, "1") == 0)
        opts->flags |= flag;
    else if (text && strcmp(text, "0") != 0)
        return fail(EINVAL, "%s is \"%s\", but must be 0 or 1", name, text);
    return 0;
}

int rdmxi_settings_from_env(struct rdmx_ctx_opts *opts)
{
    if (opts->flags & ~(uint32_t)(RDMX_CTX_NATIVE_ONLY | RDMX_CTX_GID_INDEX | RDMX_CTX_IN_ORDER |
                                  RDMX_CTX_MIGRATE | RDMX_CTX_CM))
        return fail(EINVAL, "the context's flags, %#x, hold one that is unknown", opts->flags);
    if (opts->gid_index && !(opts->flags & RDMX_CTX_GID_INDEX))
        return fail(EINVAL, "gid_index is set without RDMX_CTX_GID_INDEX; add that flag");

    int rc = merge_flag(opts, RDMX_CTX_NATIVE_ONLY, "RDMX_NATIVE_ONLY");

    if (rc == 0)
        rc = merge_flag(opts, RDMX_CTX_IN_ORDER, "RDMX_IN_ORDER");
    if (rc == 0)
        rc = merge_flag(opts, RDMX_CTX_CM, "RDMX_CM");
    if (rc == 0)
        rc = merge_flag(opts, RDMX_CTX_MIGRATE, "RDMX_MIGRATE");
    merge_text(&opts->xrc_domain, "RDMX_XRC_DOMAIN");
    merge_text(&opts->device, "RDMX_DEVICE");
    merge_text(&opts->backend, "RDMX_BACKEND");
    merge_text(&opts->include, "RDMX_INCLUDE");
    merge_text(&opts->exclude, "RDMX_EXCLUDE");
    merge_text(&opts->settings, "RDMX_SETTINGS");
    for (const struct setting *s = settings; rc == 0 && s < settings + SETTINGS; s++)
        rc = merge_number(opts, s);
    return rc;
}

void rdmxi_settings_defaults(struct rdmx_ctx_opts *opts)
{
    for (const struct setting *s = settings; s < settings + SETTINGS; s++)
        if (s->fallback && !is_set(opts, s))
            set(opts, s, s->fallback);
}

/* How closely a section describes the device. The closest one that has a key decides it. */
enum match {
    MATCH_NONE,
    MATCH_ANY,
    MATCH_VENDOR,
    MATCH_PART,
};

struct settings_file {
    FILE *stream;
    uint32_t vendor_id;
    uint32_t part_id;
    int line;
    int section_line;
    int failed_line; /* of the first error of ours, whose sentence is set */
    uint32_t values[SETTINGS];
    int matches[SETTINGS];
};

static bool next_is(FILE *stream, int wanted)
{
    int c = getc(stream);

    if (c != wanted && c != EOF)
        ungetc(c, stream);
    return c == wanted;
}

/* One character: any line end as a newline, and a pasted no-break space as a space. */
static int read_char(FILE *stream)
{
    int c = getc(stream);

    if (c == '\r') {
        next_is(stream, '\n');
        return '\n';
    }
    return c == 0xc2 && next_is(stream, 0xa0) ? ' ' : c;
}

/*
 * Feed inih one line. It would take an indented key for the rest of the previous value, and the
 * tail of a long comment for a line, so it gets neither.
 */
static char *read_line(char *line, int size, void *stream)
{
    struct settings_file *file = stream;
    int c = file->failed_line ? EOF : read_char(file->stream);
    bool comment = false;
    int len = 0;

    if (c == EOF)
        return NULL;
    file->line++;
    for (; c != EOF && c != '\n'; c = read_char(file->stream)) {
        if (c == '\0' || len == size - 1) {
            rdmxi_set_error(c ? "the line is too long"
                              : "this is not plain text; save it as UTF-8");
            file->failed_line = file->line;
            return NULL;
        }
        comment |= c == '#' || c == ';';
        if (!comment && (len || !isspace(c)))
            line[len++] = (char)c;
    }
    line[len] = '\0';
    if (strchr(line, '['))
        file->section_line = file->line;
    return line;
}

/* Returns an enum match. */
static int match_section(const struct settings_file *file, const char *section)
{
    const char *name = skip_spaces(section);
    uint64_t vendor = 0, part = 0;

    if (!*name || (strncasecmp(name, "default", 7) == 0 && !*skip_spaces(name + 7)))
        return MATCH_ANY;

    const char *rest = scan_number(name, &vendor);
    bool has_part = rest && *rest == ':';

    if (has_part)
        rest = scan_number(rest + 1, &part);
    if (!rest || *rest)
        return fail(EINVAL,
                    "[%s] is not [default], [VENDOR] or [VENDOR:PART]; write the numbers as "
                    "ibv_devinfo prints them, such as [0x02c9:4119]",
                    section);
    if (vendor != file->vendor_id || (has_part && part != file->part_id))
        return MATCH_NONE;
    return has_part ? MATCH_PART : MATCH_VENDOR;
}

static int unknown_key(const char *key)
{
    char known[256] = "";

    for (const struct setting *s = settings; s < settings + SETTINGS; s++) {
        size_t len = strlen(known);

        snprintf(known + len, sizeof(known) - len, "%s%s", len ? ", " : "", s->key);
    }
    return fail(EINVAL, "\"%s\" is not a setting; those are %s", key, known);
}

static int store_key(struct settings_file *file, int match, const char *key, const char *text)
{
    size_t len = strlen(text);
    char unquoted[INI_MAX_LINE];

    if (len >= 2 && strchr("\"'", text[0]) && text[len - 1] == text[0]) {
        snprintf(unquoted, sizeof(unquoted), "%.*s", (int)len - 2, text + 1);
        text = unquoted;
    }
    for (size_t i = 0; i < SETTINGS; i++) {
        uint32_t value = 0;

        if (strcasecmp(key, settings[i].key) != 0)
            continue;

        int rc = parse(&settings[i], key, text, &value);

        if (rc == 0 && match != MATCH_NONE && match >= file->matches[i]) {
            file->values[i] = value;
            file->matches[i] = match;
        }
        return rc;
    }
    return unknown_key(key);
}

/* Other devices' sections are checked too, so that a mistake shows on whichever host is first. */
static int on_key(void *user, const char *section, const char *key, const char *text)
{
    struct settings_file *file = user;
    int match = match_section(file, section);

    if (match < 0)
        file->failed_line = file->section_line;
    else if (store_key(file, match, key, text) < 0)
        file->failed_line = file->line;
    return 1;
}

int rdmxi_settings_from_file(struct rdmx_ctx_opts *opts, uint32_t vendor_id, uint32_t part_id)
{
    struct settings_file file = {.vendor_id = vendor_id, .part_id = part_id};
    int malformed_line = 0;

    if (!opts->settings)
        return 0;
    file.stream = rdmxi_fd_read_file(opts->settings);
    if (file.stream)
        malformed_line = ini_parse_stream(read_line, &file, on_key, &file);

    int error = !file.stream || ferror(file.stream) ? errno : 0;

    if (file.stream)
        fclose(file.stream);
    if (error)
        return fail(error, "cannot read the settings file %s: %s; correct or unset RDMX_SETTINGS",
                    opts->settings, strerror(error));
    if (malformed_line)
        return fail(EINVAL, "%s:%d: expected a [section] or key = value", opts->settings,
                    malformed_line);
    if (file.failed_line)
        return fail(EINVAL, "%s:%d: %s", opts->settings, file.failed_line, rdmx_last_error());

    /* A variable of zero leaves no trace in @opts, and wins all the same. */
    for (size_t i = 0; i < SETTINGS; i++)
        if (file.matches[i] && !is_set(opts, &settings[i]) && !variable(settings[i].variable))
            set(opts, &settings[i], file.values[i]);
    return 0;
}
