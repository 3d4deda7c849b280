#include "support/expect.h"

#include <dirent.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static char planted[512];

void fail_at(struct site site, const char *format, ...)
{
    char text[2048];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    _assert_true(0, text, site.file, site.line);
    abort();
}

static const char *result_name(int rc)
{
    return rc < 0 ? strerror(-rc) : "success";
}

/* Leaves a sentence that no real failure gives, so that a stale one cannot pass for a new one. */
void plant_sentence(void)
{
    struct rdmx_completion fake = {.op = RDMX_OP_WIDE_FAA, .status = -ENOBUFS};

    rdmx_completion_check(&fake);
    snprintf(planted, sizeof(planted), "%s", rdmx_last_error());
}

void check_has(const char *text, const char *part, struct site site)
{
    if (!strstr(text, part))
        fail_at(site, "\"%s\" is not in: %s", part, text);
}

void check_result(int rc, int expected, const char *call, struct site site)
{
    if (rc != expected)
        fail_at(site, "%s gave %d (%s), not %d (%s). %s", call, rc, result_name(rc), expected,
                result_name(expected), rc < 0 ? rdmx_last_error() : "");
}

void check_failure(int rc, int expected, const char *call, struct site site)
{
    check_result(rc, expected, call, site);

    const char *sentence = rdmx_last_error();
    if (!strchr(sentence, ' ') || strchr(sentence, '\n') || strcmp(sentence, planted) == 0)
        fail_at(site, "%s left no sentence of its own, but '%s'", call, sentence);
}

struct rdmx_completion take_completion(struct rdmx_cq *cq, struct site site)
{
    struct rdmx_completion done;

    /* Every public field must be written. */
    memset(&done, 0xa5, sizeof(done));
    check_result(rdmx_cq_wait(cq, 1, PATIENCE_US, &done), 1, "rdmx_cq_wait()", site);
    return done;
}

struct rdmx_completion check_done(struct rdmx_completion done, uint64_t tag, unsigned op,
                                  struct site site)
{
    check_result(rdmx_completion_check(&done), 0, "the completion", site);
    if (done.status != 0 || done.tag != tag || done.op != op || done.outcome != RDMX_DONE)
        fail_at(site, "expected %s %ju to be done, but got %s %ju with outcome %d",
                rdmx_op_name(op), tag, rdmx_op_name(done.op), done.tag, done.outcome);
    return done;
}

struct rdmx_completion check_failed(struct rdmx_completion done, uint64_t tag, int status,
                                    struct site site)
{
    plant_sentence();
    check_failure(rdmx_completion_check(&done), status, "the completion", site);
    if (done.status != status || done.tag != tag ||
        (done.outcome != RDMX_NOT_EXECUTED && done.outcome != RDMX_UNKNOWN))
        fail_at(site, "expected tag %ju to fail, but got %s %ju with outcome %d", tag,
                rdmx_op_name(done.op), done.tag, done.outcome);
    return done;
}

uint64_t clock_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000ULL + now.tv_nsec / 1000;
}

void check_patience(uint64_t since, struct site site)
{
    if (clock_us() - since > PATIENCE_US)
        fail_at(site, "no progress for %d s", PATIENCE_US / 1000000);
    sched_yield();
}

bool turns_readable(int fd, uint64_t timeout_us)
{
    struct pollfd watched = {.fd = fd, .events = POLLIN};

    return poll(&watched, 1, (int)(timeout_us / 1000)) == 1;
}

int count_entries(const char *path)
{
    DIR *folder = opendir(path);
    int count = 0;

    if (!folder)
        fail_at(HERE, "cannot list %s", path);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

int count_mappings(const char *name)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[512];
    int count = 0;

    assert_non_null(maps);
    while (fgets(line, sizeof(line), maps))
        count += strstr(line, name) != NULL;
    fclose(maps);
    return count;
}

uint64_t address_space_bytes(void)
{
    FILE *file = fopen("/proc/self/statm", "re");
    char line[128];

    if (!file || !fgets(line, sizeof(line), file))
        fail_at(HERE, "cannot read /proc/self/statm");
    fclose(file);
    return strtoull(line, NULL, 10) * (uint64_t)getpagesize();
}
