/* SPDX-License-Identifier: Apache-2.0 */
/* What the subcommands share: messages, exit statuses and the parsing of arguments. */
#ifndef TOOLS_CLI_H
#define TOOLS_CLI_H

#include <getopt.h>
#include <limits.h>
#include <signal.h>
#include <stdint.h>

#define ARRAY_LEN(array)       (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* What rdmx serve --notify sends. Signals of this kind queue, so they can be counted. */
#define JOINED_SIGNAL SIGRTMIN

enum {
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
};

/* Each gets its own name as argv[0], and returns the exit status. */
int run_info(int argc, char **argv);
int run_launch(int argc, char **argv);
int run_selftest(int argc, char **argv);
int run_serve(int argc, char **argv);
int run_sim(int argc, char **argv);

/* rdmx selftest --calibrate. With no @path, or "-", the profile goes to standard output. */
int calibrate(const char *path);

/* The subcommand that messages are to name. */
void set_subcommand(const char *name);

/* One line on standard error. fail() returns STATUS_FAILED, and usage_error() exits. */
PRINTF_LIKE(1) void say(const char *format, ...);
PRINTF_LIKE(1) int fail(const char *format, ...);
PRINTF_LIKE(1) _Noreturn void usage_error(const char *format, ...);

/* Returns @status, or fails if some of standard output could not be written. */
int flush_output(int status);

/* getopt_long() that stops at the first operand, and exits on a bad option or on 'h'. */
int next_option(int argc, char **argv, const struct option *options, const char *help);
void refuse_operands(int argc, char **argv);

/* Both exit on a bad value. A size is a number of bytes, or of K, M, G or T; @over may be 0. */
unsigned parse_count(const char *option, const char *text, unsigned min, unsigned max);
uint64_t parse_size(const char *option, const char *text, uint64_t over);

/* Such as "64 KiB". Returned by value, so that one call of printf() can take several. */
struct size_text {
    char text[32];
};
struct size_text format_size(uint64_t bytes);

/* The absolute path of this program. Returns 0, or STATUS_FAILED having said why. */
int find_self(char path[PATH_MAX]);

/* Tell the simulator, if there is one, that the next violation is on purpose. */
void expect_violation(void);

#endif
