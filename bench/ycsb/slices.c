/* SPDX-License-Identifier: Apache-2.0 */
#include "slices.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common.h"

/* Every file whose name is @path, a digit and anything. */
static int list(const char *path, glob_t *files)
{
    char pattern[2 * PATH_MAX + sizeof("[0-9]*")];
    char *end = pattern;

    for (size_t i = 0; path[i] && i < PATH_MAX; i++) {
        if (strchr("*?[\\", path[i]))
            *end++ = '\\';
        *end++ = path[i];
    }
    memcpy(end, "[0-9]*", sizeof("[0-9]*"));
    return glob(pattern, GLOB_NOSORT, NULL, files) == GLOB_NOSPACE
               ? fail(-ENOMEM, "out of memory for the names of the slices of %s", path)
               : 0;
}

/* Of the files with one number, the one with nothing after it comes first. */
static int by_number(const void *left, const void *right, void *stem_bytes)
{
    char *rests[2];
    unsigned long long a = strtoull(*(char **)left + *(size_t *)stem_bytes, &rests[0], 10);
    unsigned long long b = strtoull(*(char **)right + *(size_t *)stem_bytes, &rests[1], 10);

    return a != b ? (a > b) - (a < b) : strcmp(rests[0], rests[1]);
}

static bool says_packed(const char *ending)
{
    static const char *const endings[] = {".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip"};

    for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
        if (strcmp(ending, endings[i]) == 0)
            return true;
    }
    return false;
}

static int visit_in_order(const char *path, const glob_t *files,
                          int (*visit)(const char *file, void *arg), void *arg)
{
    unsigned long long next = 0;
    int rc = 0;

    for (size_t i = 0; i < files->gl_pathc && rc == 0; i++) {
        const char *file = files->gl_pathv[i];
        char *ending;
        unsigned long long number = strtoull(file + strlen(path), &ending, 10);

        if (*ending && (number < next || !says_packed(ending)))
            continue;
        if (number > next)
            return fail(-ENOENT,
                        "slice %llu of the trace, %s%llu, is missing, although there is %s; copy "
                        "it, or number the slices from 0 with no gap",
                        next, path, next, file);
        if (number < next)
            return fail(-EINVAL, "%s and %s are both slice %llu of the trace; move one away",
                        files->gl_pathv[i - 1], file, number);
        rc = visit(file, arg);
        next++;
    }
    return next ? rc : fail(-ENOENT, "cannot open %s or %s0: %s", path, path, strerror(ENOENT));
}

int slices_read(const char *path, int (*visit)(const char *file, void *arg), void *arg)
{
    size_t stem_bytes = strlen(path);
    glob_t files = {0};
    int rc;

    if (access(path, F_OK) == 0 || errno != ENOENT)
        return visit(path, arg);
    rc = list(path, &files);
    if (rc == 0 && files.gl_pathc)
        qsort_r(files.gl_pathv, files.gl_pathc, sizeof(*files.gl_pathv), by_number, &stem_bytes);
    if (rc == 0)
        rc = visit_in_order(path, &files, visit, arg);
    globfree(&files);
    return rc;
}
