/* What a fork() must leave to the parent: its registered pages, and its hold on the device. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "backend/verbs/internal.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/procfs.h"

#define DEVICE_FILES " /dev/infiniband/uverbs"

static bool kernel_copies_pinned_pages(void)
{
    struct utsname host;
    char *rest;

    if (uname(&host) < 0)
        return false;

    unsigned long major = strtoul(host.release, &rest, 10);

    return major > 5 || (major == 5 && *rest == '.' && strtoul(rest + 1, NULL, 10) >= 12);
}

/*
 * Before Linux 5.12, a store after fork() moves the parent to a copy that the device never sees.
 * The remedy hides registered pages from the child, so it is used only where it must be. libibverbs
 * knows of backports, but cannot tell without netlink.
 */
bool rdmxi_verbs_allow_fork(const struct verbs_lib *lib)
{
    enum fork_status status =
        lib->later.ibv_is_fork_initialized ? lib->later.ibv_is_fork_initialized() : FORK_DISABLED;

    if (status != FORK_DISABLED || kernel_copies_pinned_pages())
        return status == FORK_ENABLED;
    if (lib->ibv_fork_init() == 0)
        return true;
    rdmxi_log(RDMX_LOG_WARN, "fork() is unsafe, as memory was registered before rdmx could "
                             "prepare for it; set RDMAV_FORK_SAFE=1");
    return false;
}

/* The devices that this process has opened through us, and so has mappings of. */
static atomic_uint open_devices;

/* Blank memory and not a hole, as closing an inherited handle still touches and unmaps it. */
static void blank_mapping(const char *line)
{
    char *dash;
    uintptr_t start = strtoull(line, &dash, 16);

    (void)!mmap((void *)start, strtoull(dash + 1, NULL, 16) - start, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

/*
 * The kernel keeps a context's QPs and regions answering for as long as anyone has its file open or
 * mapped, and providers map their doorbells or rings from it. No allocation or stdio is safe here.
 */
static void release_devices_in_child(void)
{
    int error = errno;
    int fd = atomic_exchange(&open_devices, 0) ? open("/proc/self/maps", O_RDONLY | O_CLOEXEC) : -1;
    struct text maps = {.fd = fd};
    char line[160];

    while (rdmxi_next_line(&maps, line, sizeof(line)))
        if (strstr(line, DEVICE_FILES))
            blank_mapping(line);
    if (fd >= 0)
        close(fd);
    errno = error;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, release_devices_in_child);
}

int rdmxi_verbs_keep_from_children(struct verbs_ctx *ctx)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    ctx->fork_depth = rdmxi_fork_depth();
    open_devices++;
    if (rdmxi_fd_adopt(ctx->raw->cmd_fd) < 0 || rdmxi_fd_adopt(ctx->raw->async_fd) < 0)
        return fail_memory();
    return 0;
}

void rdmxi_verbs_close_device(struct verbs_ctx *ctx)
{
    rdmxi_fd_disown(ctx->raw->cmd_fd);
    rdmxi_fd_disown(ctx->raw->async_fd);
    ctx->lib.ibv_close_device(ctx->raw);
    if (ctx->fork_depth == rdmxi_fork_depth())
        open_devices--;
}
