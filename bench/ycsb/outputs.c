/* SPDX-License-Identifier: Apache-2.0 */
#include "outputs.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "slices.h"

static bool is_stdout(const char *path)
{
    return path && strcmp(path, "-") == 0;
}

static int check_writable(const char *path)
{
    char copy[PATH_MAX];
    struct stat status;

    if (!path || is_stdout(path))
        return 0;
    snprintf(copy, sizeof(copy), "%s", path);
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        errno = EISDIR;
    else if (access(path, W_OK) == 0 || (errno == ENOENT && *path && !access(dirname(copy), W_OK)))
        return 0;
    return fail(-EINVAL, "cannot write \"%s\": %s", path, strerror(errno));
}

int outputs_check(const struct report_settings *settings)
{
    const char *const *paths = settings->paths;

    for (size_t i = 0; i < FORMATS; i++) {
        for (size_t j = 0; j < i && paths[i]; j++) {
            if (paths[j] && strcmp(paths[i], paths[j]) == 0)
                return fail(-EINVAL, "two reports would go to \"%s\"; give each its own file",
                            paths[i]);
        }
        if (check_writable(paths[i]) < 0)
            return -EINVAL;
    }
    return 0;
}

static int spare(const char *input, void *arg)
{
    const struct report_settings *settings = arg;
    const char *const *paths = settings->paths;
    struct stat in, out;

    if (stat(input, &in) < 0 || !S_ISREG(in.st_mode))
        return 0;
    for (size_t i = 0; i < FORMATS; i++) {
        if (paths[i] && !is_stdout(paths[i]) && stat(paths[i], &out) == 0 &&
            out.st_dev == in.st_dev && out.st_ino == in.st_ino)
            return fail(-EEXIST,
                        "the report \"%s\" would overwrite the input \"%s\"; give it its own file",
                        paths[i], input);
    }
    return 0;
}

int outputs_spare_inputs(struct plan *plan)
{
    struct report_settings *settings = &plan->settings.report;
    /* Under -load the run trace is not read and need not exist, but it is no less the user's. */
    const char *traces[] = {plan->settings.load_trace, property_text(&plan->props, "trace.run")};
    int rc = plan->store.library ? spare(plan->settings.store, settings) : 0;

    for (size_t i = 0; i < plan->props.file_count && rc == 0; i++)
        rc = spare(plan->props.files[i], settings);
    for (size_t i = 0; i < ARRAY_SIZE(traces) && rc == 0; i++) {
        if (traces[i] && slices_read(traces[i], spare, settings) == -EEXIST)
            return -EEXIST;
        failure_clear();
    }
    return rc;
}

void outputs_clear(const struct report_settings *settings)
{
    const char *const *paths = settings->paths;
    struct stat file;

    for (size_t i = 0; i < FORMATS; i++) {
        if (!paths[i] || is_stdout(paths[i]) || stat(paths[i], &file) < 0 ||
            !S_ISREG(file.st_mode) || access(paths[i], W_OK) < 0)
            continue;
        if (truncate(paths[i], 0) < 0)
            notice("warning: cannot empty %s: %s", paths[i], strerror(errno));
    }
}

static bool write_file(const char *path, enum format format, write_fn *writer, const void *what)
{
    FILE *out = is_stdout(path) ? stdout : fopen(path, "we");
    bool written = out;

    if (out) {
        written = writer(what, format, out);
        written &= (out == stdout ? fflush(out) : fclose(out)) == 0;
    }
    if (!written)
        fail(-EIO, "cannot write %s: %s", is_stdout(path) ? "the results" : path, strerror(errno));
    return written;
}

int outputs_write(const struct report_settings *settings, write_fn *writer, const void *what)
{
    const char *const *paths = settings->paths;
    bool stdout_taken = false, written = true;

    for (enum format format = 0; format < FORMATS; format++) {
        stdout_taken |= is_stdout(paths[format]);
        written &= !paths[format] || write_file(paths[format], format, writer, what);
    }
    /* A run may have taken hours, so its lines are not lost with a file. */
    if (!stdout_taken && (!paths[FORMAT_TEXT] || !written))
        written &= write_file("-", FORMAT_TEXT, writer, what);
    return written ? 0 : -EIO;
}

void outputs_renew(const struct report_settings *settings, write_fn *writer, const void *what)
{
    for (enum format format = 0; format < FORMATS; format++) {
        const char *path = settings->paths[format];
        struct stat file;

        if (path && !is_stdout(path) && (stat(path, &file) < 0 || S_ISREG(file.st_mode)) &&
            !write_file(path, format, writer, what)) {
            warn("%s", failure());
            failure_clear();
        }
    }
}
