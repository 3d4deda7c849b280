#include "fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define PART_HEAD 3

unsigned long fuzz_accepted;

void fuzz_fail(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
    abort();
}

const char *fuzz_file(const void *data, size_t len)
{
    static char path[32];
    static int fd = -1;

    if (fd < 0) {
        fd = memfd_create("input", MFD_CLOEXEC);
        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    }
    require(ftruncate(fd, 0) == 0 && pwrite(fd, data, len, 0) == (ssize_t)len);
    return path;
}

void fuzz_fill(void *dst, size_t size, const uint8_t *data, size_t len)
{
    memset(dst, 0, size);
    memcpy(dst, data, MIN(size, len));
}

void parts_add(struct parts *parts, unsigned kind, const void *data, size_t len)
{
    uint8_t head[PART_HEAD] = {(uint8_t)kind, (uint8_t)len, (uint8_t)(len >> 8)};

    require(parts->len + PART_HEAD + len <= sizeof(parts->bytes));
    memcpy(mempcpy(parts->bytes + parts->len, head, PART_HEAD), data, len);
    parts->len += PART_HEAD + len;
}

bool parts_next(const uint8_t **data, size_t *len, struct part *out)
{
    const uint8_t *head = *data;

    if (*len < PART_HEAD)
        return false;
    *out = (struct part){head[0], head + PART_HEAD, head[1] | (size_t)head[2] << 8};
    out->len = MIN(out->len, *len - PART_HEAD);
    *data += PART_HEAD + out->len;
    *len -= PART_HEAD + out->len;
    return true;
}
