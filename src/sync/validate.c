/*
 * Validated reads. A READ may fetch its cache lines in any order and at different times, so a proof
 * that a block is whole must involve every line: a checksum of all of it, or a version in each.
 */
#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "sync/checksum.h"
#include "sync/task.h"

#define LINE_BYTES    64
#define VERSION_BYTES 8
#define DATA_BYTES    (LINE_BYTES - VERSION_BYTES)

static uint64_t load_le64(const void *at)
{
    uint64_t value;

    memcpy(&value, at, sizeof(value));
    return le64toh(value);
}

static void store_le64(void *at, uint64_t value)
{
    value = htole64(value);
    memcpy(at, &value, sizeof(value));
}

static int torn(void)
{
    return fail_literal(EBADMSG, "the block is torn or stale; read it again");
}

static int check_sealed_size(const void *block, size_t len)
{
    if (!block || len < RDMX_CHECKSUM_BYTES || len > PTRDIFF_MAX)
        return fail(EINVAL, "a sealed block is not NULL, and its length includes the checksum's 8");
    return 0;
}

int rdmx_checksum_seal(void *block, size_t len, uint64_t seed)
{
    size_t body = len - RDMX_CHECKSUM_BYTES;
    int rc = check_sealed_size(block, len);

    if (rc == 0)
        store_le64((char *)block + body, checksum(block, body, seed));
    return rc;
}

int rdmx_checksum_check(const void *block, size_t len, uint64_t seed)
{
    size_t body = len - RDMX_CHECKSUM_BYTES;
    int rc = check_sealed_size(block, len);

    if (rc == 0 && load_le64((const char *)block + body) != checksum(block, body, seed))
        return torn();
    return rc;
}

static int check_lines_size(const void *block, const void *data, size_t len)
{
    if (!block || !data || len == 0 || len > PTRDIFF_MAX / 2)
        return fail(EINVAL, "a versioned block and its data are neither NULL nor empty");
    return 0;
}

int rdmx_lines_pack(void *block, const void *data, size_t len, uint64_t version)
{
    int rc = check_lines_size(block, data, len);
    const char *from = data;
    char *line = block;

    if (rc < 0)
        return rc;
    for (; len >= DATA_BYTES; len -= DATA_BYTES, from += DATA_BYTES, line += LINE_BYTES) {
        store_le64(line, version);
        memcpy(line + VERSION_BYTES, from, DATA_BYTES);
    }
    if (len) {
        memset(line, 0, LINE_BYTES);
        store_le64(line, version);
        memcpy(line + VERSION_BYTES, from, len);
    }
    return 0;
}

static bool lines_agree(const char *block, size_t bytes)
{
    for (size_t at = LINE_BYTES; at < bytes; at += LINE_BYTES)
        if (load_le64(block + at) != load_le64(block))
            return false;
    return true;
}

int rdmx_lines_unpack(void *data, const void *block, size_t len, uint64_t *version)
{
    int rc = check_lines_size(block, data, len);
    const char *line = block;
    char *to = data;

    if (rc < 0)
        return rc;
    if (!lines_agree(block, RDMX_LINES_BYTES(len)))
        return torn();
    for (; len > DATA_BYTES; len -= DATA_BYTES, to += DATA_BYTES, line += LINE_BYTES)
        memcpy(to, line + VERSION_BYTES, DATA_BYTES);
    memcpy(to, line + VERSION_BYTES, len);
    if (version)
        *version = load_le64(block);
    return 0;
}

static int judge(struct rdmx_task *task, bool whole)
{
    task->cut_since_us = 0;
    if (likely(whole))
        return RDMX_TASK_DONE;
    if (!rdmxi_task_expired(task))
        return rdmxi_task_back_off(task, DEFAULT_BACKOFF_NS, task->again);
    if (task->timeout_us == 0)
        return torn();
    return fail(EBADMSG,
                "the block at %#" PRIx64 " stayed torn for %" PRIu64 " us: it was never written in "
                "this form, it was reused, or its writer stopped midway",
                task->read.remote.raw, task->timeout_us);
}

static int judge_sealed(struct rdmx_task *task)
{
    return judge(task, rdmx_checksum_check(task->read.local, task->read.len, task->seed) == 0);
}

static int read_sealed(struct rdmx_task *task)
{
    return rdmxi_task_read(task, judge_sealed);
}

static int judge_lines(struct rdmx_task *task)
{
    return judge(task, lines_agree(task->read.local, task->read.len));
}

static int read_lines(struct rdmx_task *task)
{
    return rdmxi_task_read(task, judge_lines);
}

int rdmx_checksum_read(struct rdmx_task *task, const struct rdmx_gxfer *read, uint64_t seed,
                       uint64_t timeout_us, unsigned flags)
{
    int rc = task_begin(task, read, timeout_us, flags);

    if (rc == 0)
        rc = check_sealed_size(task->read.local, task->read.len);
    if (rc < 0)
        return rc;
    task->seed = seed;
    return task_run(task, task->again = read_sealed);
}

int rdmx_lines_read(struct rdmx_task *task, const struct rdmx_gxfer *read, uint64_t timeout_us,
                    unsigned flags)
{
    int rc = task_begin(task, read, timeout_us, flags);

    if (rc < 0)
        return rc;
    if (task->keeper->lines_tear)
        return fail(EOPNOTSUPP, "on this device a cache line can tear, so a version in each proves "
                                "nothing; use rdmx_checksum_read()");
    if (!task->read.len || (task->read.len | task->read.remote.raw) % LINE_BYTES != 0)
        return fail(EINVAL, "a versioned block is whole 64-byte lines at an aligned address");
    return task_run(task, task->again = read_lines);
}
