/* SPDX-License-Identifier: Apache-2.0 */
#include "cli.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static const char units[] = "KMGT";
static char program[32] = "rdmx";

void set_subcommand(const char *name)
{
    snprintf(program, sizeof(program), "rdmx %s", name);
}

/* In one write, since the processes of a job share the stream. */
__attribute__((format(printf, 2, 0))) static void print_line(const char *suffix, const char *format,
                                                             va_list args)
{
    char text[2048];

    vsnprintf(text, sizeof(text), format, args);
    fprintf(stderr, "%s: %s%s\n", program, text, suffix);
}

void say(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print_line("", format, args);
    va_end(args);
}

int fail(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print_line("", format, args);
    va_end(args);
    return STATUS_FAILED;
}

void usage_error(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print_line(" (see --help)", format, args);
    va_end(args);
    exit(STATUS_USAGE);
}

int flush_output(int status)
{
    if (fflush(stdout) != 0)
        return fail("cannot write the output: %s", strerror(errno));
    if (ferror(stdout)) /* errno has long been overwritten */
        return fail("a part of the output could not be written");
    return status;
}

int next_option(int argc, char **argv, const struct option *options, const char *help)
{
    const char *word = argv[optind];
    int option = getopt_long(argc, argv, "+:h", options, NULL);

    if (option == '?')
        usage_error("unknown option %s", word);
    if (option == ':')
        usage_error("%s needs a value", word);
    if (option == 'h') {
        fputs(help, stdout);
        exit(flush_output(0));
    }
    return option;
}

void refuse_operands(int argc, char **argv)
{
    if (optind < argc)
        usage_error("unexpected argument '%s'", argv[optind]);
}

/* Returns what follows the digits, or NULL if there are none or too many. */
static const char *parse_digits(const char *text, uint64_t *value)
{
    char *rest;

    errno = 0;
    *value = strtoull(text, &rest, 10);
    return isdigit((unsigned char)*text) && errno == 0 ? rest : NULL;
}

unsigned parse_count(const char *option, const char *text, unsigned min, unsigned max)
{
    uint64_t value;
    const char *rest = parse_digits(text, &value);

    if (!rest || *rest || value < min || value > max)
        usage_error("%s takes a number from %u to %u, not '%s'", option, min, max, text);
    return (unsigned)value;
}

uint64_t parse_size(const char *option, const char *text, uint64_t over)
{
    uint64_t value;
    const char *rest = parse_digits(text, &value);
    const char *unit = rest && *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    long shift = unit ? 10 * (unit - units + 1) : 0;

    if (unit)
        rest += strcasecmp(rest + 1, "iB") == 0 ? 3 : 1;
    if (!rest || *rest || value > UINT64_MAX >> shift)
        usage_error("%s takes a size such as 4096, 512M or 8G, not '%s'", option, text);
    if (over && value << shift <= over)
        usage_error("%s must be over %s", option, format_size(over).text);
    return value << shift;
}

struct size_text format_size(uint64_t bytes)
{
    struct size_text size;
    double value = (double)bytes;
    int unit = -1;

    for (; value >= 1024 && units[unit + 1]; unit++)
        value /= 1024;
    if (unit < 0)
        snprintf(size.text, sizeof(size.text), "%" PRIu64 " B", bytes);
    else
        snprintf(size.text, sizeof(size.text), "%.4g %ciB", value, units[unit]);
    return size;
}

int find_self(char path[PATH_MAX])
{
    ssize_t len = readlink("/proc/self/exe", path, PATH_MAX - 1);

    if (len < 0)
        return fail("cannot read /proc/self/exe: %s; is /proc mounted?", strerror(errno));
    path[len] = '\0';
    return 0;
}
