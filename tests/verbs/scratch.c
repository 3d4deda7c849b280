#include "scratch.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static void remove_folder(void *path)
{
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(path);
}

const char *new_folder(void)
{
    char path[] = "/tmp/rdmx-verbs-XXXXXX";

    assert_non_null(mkdtemp(path));
    return own(strdup(path), remove_folder);
}

const char *put_bytes_in(const char *folder, const char *name, const void *bytes, size_t len)
{
    char *path;

    assert_true(asprintf(&path, "%s/%s", folder, name) > 0);
    own(path, free);
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }

    FILE *file = fopen(path, "w");

    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, len, file), len);
    assert_int_equal(fclose(file), 0);
    return path;
}

const char *put_text_in(const char *folder, const char *name, const char *text)
{
    return put_bytes_in(folder, name, text, strlen(text));
}

struct variable {
    const char *name;
    char *former;
};

static void assign(const char *name, const char *value)
{
    assert_int_equal(value ? setenv(name, value, 1) : unsetenv(name), 0);
}

static void restore_variable(void *saved)
{
    struct variable *variable = saved;

    assign(variable->name, variable->former);
    free(variable->former);
    free(variable);
}

void set_variable(const char *name, const char *value)
{
    struct variable *variable = malloc(sizeof(*variable));
    const char *former = getenv(name);

    if (!variable)
        fail_at(HERE, "out of memory");
    *variable = (struct variable){name, former ? strdup(former) : NULL};
    own(variable, restore_variable);
    assign(name, value);
}

void check_has(const char *text, const char *part, struct site site)
{
    if (!strstr(text, part))
        fail_at(site, "\"%s\" is not in: %s", part, text);
}

int try_open(struct rdmx_ctx_opts opts)
{
    struct rdmx_ctx *ctx = NULL;

    opts.size = sizeof(opts);

    int rc = rdmx_ctx_open(&opts, &ctx);

    rdmx_ctx_close(ctx);
    return rc;
}

bool is_guest_root(void)
{
    return getenv("RDMX_VM_HOST") && geteuid() == 0;
}

void shell(const char *command)
{
    /* NOLINTNEXTLINE(cert-env33-c): the commands are the tests' own literals. */
    if (system(command) != 0)
        fail_at(HERE, "this failed: %s", command);
}
