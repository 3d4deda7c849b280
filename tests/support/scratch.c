#include "support/scratch.h"

#include <ftw.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int remove_entry(const char *path, const struct stat *status UNUSED, int type UNUSED,
                        struct FTW *walk UNUSED)
{
    return remove(path);
}

static void remove_folder(void *path)
{
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(path);
}

const char *new_folder(void)
{
    char path[] = "/tmp/rdmx-test.XXXXXX";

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

int try_open(struct rdmx_ctx_opts opts)
{
    struct rdmx_ctx *ctx = NULL;

    opts.size = sizeof(opts);

    int rc = rdmx_ctx_open(&opts, &ctx);

    rdmx_ctx_close(ctx);
    return rc;
}

struct rdmx_event expect_event(struct rdmx_ctx *ctx, unsigned type)
{
    struct rdmx_event event;

    do
        assert_true(turns_readable(rdmx_ctx_event_fd(ctx), PATIENCE_US));
    while (rdmx_ctx_poll_event(ctx, &event) != 1 || event.type != type);
    assert_int_equal(event.port, ctx_info(ctx).port);
    return event;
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

void need_guest_root(void)
{
    if (!is_guest_root())
        skip();
}

struct pinning_rights {
    struct __user_cap_header_struct header;
    struct __user_cap_data_struct caps[2];
    struct rlimit limit;
};

static void apply_rights(void *saved)
{
    struct pinning_rights *rights = saved;

    assert_ok(syscall(SYS_capset, &rights->header, rights->caps));
    assert_ok(setrlimit(RLIMIT_MEMLOCK, &rights->limit));
}

/* Root is exempt from the limit until it puts CAP_IPC_LOCK aside. */
void limit_locked_memory(size_t bytes)
{
    static struct pinning_rights former = {.header.version = _LINUX_CAPABILITY_VERSION_3};

    assert_ok(syscall(SYS_capget, &former.header, former.caps));
    assert_ok(getrlimit(RLIMIT_MEMLOCK, &former.limit));
    own(&former, apply_rights);

    struct pinning_rights low = former;

    low.caps[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    low.limit.rlim_cur = bytes;
    apply_rights(&low);
}
