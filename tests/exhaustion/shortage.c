#include "exhaustion/shortage.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <search.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static atomic_long calls, first_failure, last_failure;
static _Atomic(const char *) victim;
static _Atomic int64_t mapped;

void shortage_plan(long nth, bool lasting)
{
    victim = NULL;
    calls = 0;
    first_failure = nth;
    last_failure = lasting ? INT32_MAX : nth;
}

void shortage_end(void)
{
    last_failure = 0;
}

const char *shortage_victim(void)
{
    return victim;
}

int64_t mapped_bytes(void)
{
    return mapped;
}

static bool fails(const char *name, int error)
{
    long call = ++calls;

    if (call < first_failure || call > last_failure)
        return false;
    atomic_compare_exchange_strong(&victim, &(const char *){NULL}, name);
    errno = error;
    return true;
}

/* CMakeLists.txt finds the names to wrap in the lines that start with these two macros. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and lists. */
#define WRAP(name, type, parameters)                                                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters

#define WRAP_FAILING(name, type, failure, error, parameters, ...)                                  \
    WRAP(name, type, parameters)                                                                   \
    {                                                                                              \
        return fails(#name, error) ? failure : __real_##name(__VA_ARGS__);                         \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

typedef void *thread_fn(void *);

/* clang-format off */
WRAP_FAILING(malloc, void *, NULL, ENOMEM, (size_t a), a)
WRAP_FAILING(calloc, void *, NULL, ENOMEM, (size_t a, size_t b), a, b)
WRAP_FAILING(realloc, void *, NULL, ENOMEM, (void *a, size_t b), a, b)
WRAP_FAILING(reallocarray, void *, NULL, ENOMEM, (void *a, size_t b, size_t c), a, b, c)
WRAP_FAILING(aligned_alloc, void *, NULL, ENOMEM, (size_t a, size_t b), a, b)
WRAP_FAILING(strdup, char *, NULL, ENOMEM, (const char *a), a)
WRAP_FAILING(tsearch, void *, NULL, ENOMEM, (const void *a, void **b, __compar_fn_t c), a, b, c)
WRAP_FAILING(memcached_create, void *, NULL, ENOMEM, (void *a), a)
WRAP_FAILING(pthread_create, int, EAGAIN, EAGAIN,
             (pthread_t *a, const pthread_attr_t *b, thread_fn *c, void *d), a, b, c, d)
WRAP_FAILING(getentropy, int, -1, EIO, (void *a, size_t b), a, b)
WRAP_FAILING(fopen, FILE *, NULL, EMFILE, (const char *a, const char *b), a, b)
WRAP_FAILING(opendir, DIR *, NULL, EMFILE, (const char *a), a)
WRAP_FAILING(memfd_create, int, -1, EMFILE, (const char *a, unsigned b), a, b)
WRAP_FAILING(ftruncate, int, -1, EFBIG, (int a, off_t b), a, b)
WRAP_FAILING(fallocate, int, -1, ENOSPC, (int a, int b, off_t c, off_t d), a, b, c, d)
WRAP_FAILING(madvise, int, -1, ENOMEM, (void *a, size_t b, int c), a, b, c)
WRAP_FAILING(eventfd, int, -1, EMFILE, (unsigned a, int b), a, b)
WRAP_FAILING(timerfd_create, int, -1, EMFILE, (int a, int b), a, b)
WRAP_FAILING(epoll_create1, int, -1, EMFILE, (int a), a)
WRAP_FAILING(socket, int, -1, EMFILE, (int a, int b, int c), a, b, c)
WRAP_FAILING(bind, int, -1, ENOMEM, (int a, const void *b, socklen_t c), a, b, c)
WRAP_FAILING(listen, int, -1, ENOMEM, (int a, int b), a, b)
WRAP_FAILING(connect, int, -1, ENOBUFS, (int a, const void *b, socklen_t c), a, b, c)
WRAP_FAILING(accept4, int, -1, EMFILE, (int a, void *b, socklen_t *c, int d), a, b, c, d)
WRAP_FAILING(getsockname, int, -1, ENOBUFS, (int a, void *b, socklen_t *c), a, b, c)
WRAP_FAILING(sendmsg, ssize_t, -1, ENOBUFS, (int a, const struct msghdr *b, int c), a, b, c)
WRAP_FAILING(recvmsg, ssize_t, -1, ENOMEM, (int a, struct msghdr *b, int c), a, b, c)
WRAP_FAILING(sendto, ssize_t, -1, ENOBUFS,
             (int a, const void *b, size_t c, int d, const void *e, socklen_t f), a, b, c, d, e, f)
/* clang-format on */

/* What gives a resource back needs none, so it never fails here. */

/* The library creates no file, so there is no mode to pass on. */
WRAP(open, int, (const char *path, int flags))
{
    return !(flags & O_PATH) && fails("open", EMFILE) ? -1 : __real_open(path, flags);
}

WRAP(epoll_ctl, int, (int epoll_fd, int op, int fd, struct epoll_event *event))
{
    if (op == EPOLL_CTL_ADD && fails("epoll_ctl", ENOSPC))
        return -1;
    return __real_epoll_ctl(epoll_fd, op, fd, event);
}

static int64_t whole_pages(size_t len)
{
    size_t page = (size_t)getpagesize();

    return (int64_t)((len + page - 1) / page * page);
}

WRAP(mmap, void *, (void *at, size_t len, int rights, int flags, int fd, off_t offset))
{
    void *addr =
        fails("mmap", ENOMEM) ? MAP_FAILED : __real_mmap(at, len, rights, flags, fd, offset);

    if (addr != MAP_FAILED && !(flags & MAP_FIXED))
        mapped += whole_pages(len);
    return addr;
}

WRAP(munmap, int, (void *addr, size_t len))
{
    mapped -= whole_pages(len);
    return __real_munmap(addr, len);
}

static bool command_destroys(const struct ib_uverbs_ioctl_hdr *header)
{
    for (unsigned i = 0; i < header->num_attrs; i++) {
        if (header->attrs[i].attr_id != UVERBS_ATTR_WRITE_CMD)
            continue;
        switch (header->attrs[i].data) {
        case IB_USER_VERBS_CMD_DEALLOC_PD:
        case IB_USER_VERBS_CMD_DEREG_MR:
        case IB_USER_VERBS_CMD_DESTROY_AH:
        case IB_USER_VERBS_CMD_DESTROY_CQ:
        case IB_USER_VERBS_CMD_DESTROY_QP:
        case IB_USER_VERBS_CMD_DESTROY_SRQ:
            return true;
        default:
            break;
        }
    }
    return false;
}

static bool verb_may_fail(const struct ib_uverbs_ioctl_hdr *header)
{
    switch (header->object_id) {
    case UVERBS_OBJECT_DEVICE:
        return !command_destroys(header);
    case UVERBS_OBJECT_DM:
        return header->method_id == UVERBS_METHOD_DM_ALLOC;
    case UVERBS_OBJECT_MR:
        return header->method_id == UVERBS_METHOD_DM_MR_REG;
    case MLX5_IB_OBJECT_UAR:
        return header->method_id == MLX5_IB_METHOD_UAR_OBJ_ALLOC;
    case UVERBS_OBJECT_ASYNC_EVENT:
    case MLX5_IB_OBJECT_DEVX:
        return true;
    default:
        return false;
    }
}

/* libibverbs is loaded at run time, out of the linker's reach, and finds this definition first. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */
int ioctl(int fd, unsigned long request, ...)
{
    int (*next)(int, unsigned long, ...) = (__typeof__(next))dlsym(RTLD_NEXT, "ioctl");
    va_list arguments;

    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);

    if (request == RDMA_VERBS_IOCTL && verb_may_fail(argument) && fails("a verb", ENOMEM))
        return -1;
    return next(fd, request, argument);
}
