/*
 * Stands in for the kernel inside each simulated program. An open device is a socket to the
 * simulator, and the ioctl and mmap calls made on it are forwarded. Posting and polling never
 * come here: they touch only memory, as they do on a NIC.
 */
#undef _FORTIFY_SOURCE /* its inline open() would clash with ours */
#undef _FILE_OFFSET_BITS

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "preload.h"

#define NODE_FOLDER     "/dev/infiniband/"
#define NODE_PREFIX     "uverbs"
#define DEVICE_NODES    NODE_FOLDER NODE_PREFIX
#define CM_NODE         NODE_FOLDER SIM_CM_NODE
#define REPLY_TIMEOUT_S 10
#define EXIT_GRACE_MS   100
#define HUGE_PAGE_BYTES ((size_t)2 << 20)

/* Programs built against glibc before 2.33 call these in place of stat() and fstat(). */
int __xstat(int version, const char *path, struct stat *status);
int __fxstat(int version, int fd, struct stat *status);

static pthread_mutex_t call_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER; /* held across fork() */
static atomic_int highest_device_fd = -1;
static char folder[sizeof(((struct sockaddr_un *)NULL)->sun_path)];

const char *simulator_folder(void)
{
    /* Another library's constructor may open a device before ours has run. */
    return folder[0] ? folder : getenv(SIM_FOLDER_VARIABLE);
}

static bool is_node(const char *path, const char *prefix)
{
    /* The C library declares paths non-null, yet answers a null one with EFAULT. */
    const char *volatile checked = path;

    return checked && !strncmp(path, prefix, strlen(prefix)) && simulator_folder();
}

static const char *stand_in(const char *path)
{
    return is_node(path, DEVICE_NODES) || is_node(path, CM_NODE) ? SIM_STAND_IN_NODE : path;
}

/* Whether it is connected to a device's socket, whose address is then in @peer. */
static bool find_device(int fd, struct sockaddr_un *peer)
{
    socklen_t length = sizeof(*peer) - 1;
    const char *path = simulator_folder();
    int saved = errno;
    bool found = path && !getpeername(fd, (struct sockaddr *)peer, &length) &&
                 peer->sun_family == AF_UNIX && !strncmp(peer->sun_path, path, strlen(path)) &&
                 strstr(peer->sun_path + strlen(path), NODE_PREFIX);

    errno = saved;
    return found;
}

static bool is_device(int fd)
{
    return find_device(fd, &(struct sockaddr_un){0});
}

static void lock_opening(void)
{
    pthread_mutex_lock(&open_lock);
}

static void unlock_opening(void)
{
    pthread_mutex_unlock(&open_lock);
}

/* A child that kept a socket would hide its closing, so each becomes the socket's file. */
static void start_child(void)
{
    int saved = errno;

    pthread_mutex_init(&call_lock, NULL);
    for (int fd = 0; fd <= highest_device_fd; fd++) {
        struct sockaddr_un peer = {0};
        int file = find_device(fd, &peer) ? openat(AT_FDCWD, peer.sun_path, O_PATH) : -1;

        if (file >= 0) {
            dup3(file, fd, O_CLOEXEC);
            close(file);
        }
    }
    journal_leave();
    unlock_opening();
    errno = saved;
}

static bool was_device(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    struct stat status;

    return flags >= 0 && flags & O_PATH && !fstatat(fd, "", &status, AT_EMPTY_PATH) &&
           S_ISSOCK(status.st_mode);
}

__attribute__((constructor)) static void start(void)
{
    const char *path = getenv(SIM_FOLDER_VARIABLE);

    if (path)
        snprintf(folder, sizeof(folder), "%s", path);
    pthread_atfork(lock_opening, unlock_opening, start_child);
}

/* Says why a verb fails, once for each process and *@told. Returns @error. */
static int tell(_Atomic pid_t *told, int error, const char *why)
{
    if (atomic_exchange(told, getpid()) != getpid())
        dprintf(STDERR_FILENO, "rdmx sim: %s[%d]: %s\n", program_invocation_short_name, getpid(),
                why);
    return error;
}

static int lost(int error)
{
    static _Atomic pid_t told;

    return tell(&told, error,
                "the simulator has ended, or did not answer for ten seconds, so the device is "
                "lost; run the program again under a new rdmx sim");
}

static int inherited(void)
{
    static _Atomic pid_t told;

    return tell(
        &told, EACCES,
        "this context was opened before a fork(), and a child cannot use what its parent has "
        "made in it; open the device in the child");
}

/* On a closed standard descriptor, it would take the program's output. */
static int above_standard(int fd)
{
    int moved;

    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return moved;
}

static int dial(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval timeout = {.tv_sec = REPLY_TIMEOUT_S};
    int fd = above_standard(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));

    if (fd < 0)
        return -1;
    snprintf(address.sun_path, sizeof(address.sun_path), "%.80s/%.16s", simulator_folder(),
             path + strlen(NODE_FOLDER));
    /* The owner is recorded for a child that has the socket after all, as one of clone() does. */
    if (fcntl(fd, F_SETOWN, getpid()) ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) ||
        connect(fd, (struct sockaddr *)&address, sizeof(address))) {
        int error = errno;

        close(fd);
        return fail(error == ECONNREFUSED || error == EAGAIN ? lost(error) : error);
    }
    return fd;
}

static int receive_reply(int fd, struct sim_reply *reply, int *passed)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } control = {0};
    struct iovec iov = {reply, sizeof(*reply)};
    struct msghdr message = {.msg_iov = &iov,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};

    if (TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_CMSG_CLOEXEC)) != sizeof(*reply)) {
        /* A late reply would answer the wrong call, so the device is lost for good. */
        shutdown(fd, SHUT_RDWR);
        return EIO;
    }
    if (message.msg_flags & MSG_CTRUNC)
        return EMFILE;
    if (!CMSG_FIRSTHDR(&message))
        return reply->error;
    memcpy(passed, CMSG_DATA(&control.header), sizeof(*passed));
    *passed = above_standard(*passed);
    return *passed < 0 ? EMFILE : reply->error;
}

/* Returns zero or an errno. *passed is the descriptor that came with the reply, or -1. */
static int call_simulator(int fd, struct sim_call call, struct sim_reply *reply, int *passed)
{
    int error = EIO;
    int cancel_state;

    *passed = -1;
    if (fcntl(fd, F_GETOWN) != getpid())
        return inherited();
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&call_lock);
    if (TEMP_FAILURE_RETRY(send(fd, &call, sizeof(call), MSG_NOSIGNAL)) == sizeof(call))
        error = receive_reply(fd, reply, passed);
    pthread_mutex_unlock(&call_lock);
    pthread_setcancelstate(cancel_state, NULL);
    if (error == EACCES && call.kind == SIM_CALL_IOCTL)
        return inherited();
    return error == EIO ? lost(error) : error;
}

int call_cm(struct sim_call call, int *passed)
{
    struct sim_reply reply = {0};
    int fd, error, cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    if (sim_time_before_verb)
        sim_time_before_verb();
    fd = dial(CM_NODE);
    error = fd < 0 ? errno : call_simulator(fd, call, &reply, passed);
    if (fd >= 0)
        close(fd);
    pthread_setcancelstate(cancel_state, NULL);
    return error;
}

static int open_device(const char *path)
{
    struct sim_call call = {.kind = SIM_CALL_JOURNAL};
    struct sim_reply reply = {0};
    int fd, passed, cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    lock_opening();
    fd = dial(path);
    if (fd > highest_device_fd)
        highest_device_fd = fd;
    if (fd >= 0 && !journal_is_kept() && !call_simulator(fd, call, &reply, &passed)) {
        journal_keep(passed);
        close(passed);
    }
    unlock_opening();
    pthread_setcancelstate(cancel_state, NULL);
    return fd;
}

/* The kernel lets a child go on using its parent's context. What it makes there is kept apart. */
static void inherit(int fd)
{
    struct sim_call call = {.kind = SIM_CALL_INHERIT};
    char path[32], target[PATH_MAX] = "";
    struct sim_reply reply = {0};
    int own, passed;

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    if (readlink(path, target, sizeof(target) - 1) < 0)
        return;
    snprintf(path, sizeof(path), NODE_FOLDER "%.15s", basename(target));
    own = is_node(path, DEVICE_NODES) ? open_device(path) : -1;
    if (own < 0)
        return;
    lock_opening();
    if (!call_simulator(own, call, &reply, &passed) && was_device(fd))
        dup3(own, fd, O_CLOEXEC);
    unlock_opening();
    close(own);
}

/*
 * A NIC sends a request within microseconds, so programs post a last one and exit. The simulator
 * may be asleep, and could not read it from a process that is gone.
 */
__attribute__((destructor)) static void finish(void)
{
    struct sim_call call = {.kind = SIM_CALL_EXIT};
    struct sim_reply reply = {0};
    int fd, passed;

    /* exit() may have been called by a signal handler, inside a call. */
    if (pthread_mutex_trylock(&call_lock))
        return;
    fd = highest_device_fd;
    pthread_mutex_unlock(&call_lock);
    while (fd >= 0 && !(is_device(fd) && fcntl(fd, F_GETOWN) == getpid()))
        fd--;
    for (int waited_ms = 0; fd >= 0 && waited_ms < EXIT_GRACE_MS; waited_ms++) {
        if (call_simulator(fd, call, &reply, &passed) != EAGAIN)
            break;
        usleep(1000);
    }
}

static int device_ioctl(int fd, const struct ib_uverbs_ioctl_hdr *header)
{
    struct sim_call call = {.kind = SIM_CALL_IOCTL, .argument = (uintptr_t)header};
    struct sim_reply reply = {0};
    bool frees_page = header->object_id == MLX5_IB_OBJECT_UAR &&
                      header->method_id == MLX5_IB_METHOD_UAR_OBJ_DESTROY;
    int passed, error;

    if (!frees_page && was_device(fd))
        inherit(fd);
    if (sim_time_before_verb)
        sim_time_before_verb();
    error = call_simulator(fd, call, &reply, &passed);
    /* libmlx5 aborts if it cannot give back a doorbell page, even to a lost device. */
    if ((error == EIO || error == EACCES) && frees_page)
        return 0;
    if (error)
        return fail(error);
    if (sim_time_adopt && reply.modified.cqs[0])
        sim_time_adopt(&reply.modified);
    if (passed >= 0) {
        int64_t wide = passed;

        memcpy((void *)(uintptr_t)reply.place,
               reply.fd_bytes == sizeof(wide) ? (void *)&wide : (void *)&passed, reply.fd_bytes);
    }
    return 0;
}

static void *device_mmap(void *address, size_t length, int protection, int flags, int fd,
                         off_t offset)
{
    struct sim_call call = {.kind = SIM_CALL_MMAP, .argument = offset, .length = length};
    struct sim_reply reply = {0};
    void *memory = MAP_FAILED;
    int passed;
    int error = call_simulator(fd, call, &reply, &passed);

    if (!error) {
        memory = plain_mmap(address, length, protection, flags, passed, (off_t)reply.place);
        error = errno;
        close(passed);
    }
    errno = error;
    return memory;
}

/* Ordinary pages, with the size and alignment that huge ones would have had. */
static void *imitate_huge_mmap(void *address, size_t length, int protection, int flags)
{
    size_t rounded = (length + HUGE_PAGE_BYTES - 1) & ~(HUGE_PAGE_BYTES - 1);
    size_t lead;
    char *memory;

    /* The bits that choose a page size are the highest. */
    flags = (flags & ~MAP_HUGETLB & ((1 << MAP_HUGE_SHIFT) - 1)) | MAP_NORESERVE;
    if (address || !rounded || rounded > SIZE_MAX - HUGE_PAGE_BYTES)
        return plain_mmap(address, rounded, protection, flags, -1, 0);
    memory = plain_mmap(NULL, rounded + HUGE_PAGE_BYTES, protection, flags, -1, 0);
    if (memory == MAP_FAILED)
        return memory;
    lead = -(uintptr_t)memory & (HUGE_PAGE_BYTES - 1);
    if (lead)
        munmap(memory, lead);
    munmap(memory + lead + rounded, HUGE_PAGE_BYTES - lead);
    return memory + lead;
}

static int disguise(int result, int fd, struct stat *status)
{
    if (!result && (cm_is_channel(status) || (S_ISSOCK(status->st_mode) && is_device(fd))))
        return fstatat(AT_FDCWD, SIM_STAND_IN_NODE, status, 0);
    return result;
}

static int show_memlock(int result, int resource, struct rlimit *limit)
{
    const char *bytes = !result && resource == RLIMIT_MEMLOCK ? getenv(SIM_MEMLOCK_VARIABLE) : NULL;

    if (bytes)
        limit->rlim_cur = limit->rlim_max = strtoull(bytes, NULL, 10);
    return result;
}

/* A program that sets the limit which it was shown may not have the right to. */
static bool is_shown_memlock(int resource, const struct rlimit *limit)
{
    struct rlimit shown;

    return resource == RLIMIT_MEMLOCK && limit && !getrlimit(RLIMIT_MEMLOCK, &shown) &&
           limit->rlim_cur == shown.rlim_cur && limit->rlim_max == shown.rlim_max;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved */

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    void *memory = plain_mmap(address, length, protection, flags, fd, offset);

    if (memory != MAP_FAILED)
        return memory;
    if (flags & MAP_ANONYMOUS)
        return flags & MAP_HUGETLB ? imitate_huge_mmap(address, length, protection, flags) : memory;
    return is_device(fd) ? device_mmap(address, length, protection, flags, fd, offset) : memory;
}

void *mmap64(void *address, size_t length, int protection, int flags, int fd, off64_t offset)
    __attribute__((alias("mmap")));

int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    void *argument;

    va_start(arguments, request);
    argument = va_arg(arguments, void *);
    va_end(arguments);
    if (request == RDMA_VERBS_IOCTL && (is_device(fd) || was_device(fd)))
        return device_ioctl(fd, argument);
    return NEXT(ioctl)(fd, request, argument);
}

int open(const char *path, int flags, ...)
{
    va_list arguments;
    mode_t mode;

    va_start(arguments, flags);
    mode = va_arg(arguments, mode_t);
    va_end(arguments);
    if (is_node(path, CM_NODE))
        return cm_open();
    return is_node(path, DEVICE_NODES) ? open_device(path) : NEXT(open)(path, flags, mode);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));

int socket(int domain, int type, int protocol)
{
    /* libibverbs asks the kernel for devices first, and reads our folder only if that fails. */
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA && simulator_folder())
        return fail(EPROTONOSUPPORT);
    return NEXT(socket)(domain, type, protocol);
}

int getrlimit(__rlimit_resource_t resource, struct rlimit *limit)
{
    return show_memlock(NEXT(getrlimit)(resource, limit), resource, limit);
}

int getrlimit64(__rlimit_resource_t resource, struct rlimit64 *limit)
{
    return show_memlock(NEXT(getrlimit64)(resource, limit), resource, (struct rlimit *)limit);
}

int setrlimit(__rlimit_resource_t resource, const struct rlimit *limit)
{
    return is_shown_memlock(resource, limit) ? 0 : NEXT(setrlimit)(resource, limit);
}

int setrlimit64(__rlimit_resource_t resource, const struct rlimit64 *limit)
{
    return setrlimit(resource, (const struct rlimit *)limit);
}

int access(const char *path, int mode)
{
    return NEXT(access)(stand_in(path), mode);
}

int stat(const char *path, struct stat *status)
{
    return NEXT(stat)(stand_in(path), status);
}

int fstat(int fd, struct stat *status)
{
    return disguise(NEXT(fstat)(fd, status), fd, status);
}

int stat64(const char *path, struct stat64 *status)
{
    return NEXT(stat64)(stand_in(path), status);
}

/* On 64-bit hosts the large-file structure is the ordinary one under another name. */
int fstat64(int fd, struct stat64 *status)
{
    return disguise(NEXT(fstat64)(fd, status), fd, (struct stat *)status);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* Newer C libraries hide these two from dlsym(), so they go straight to the kernel. */
int __xstat(int version, const char *path, struct stat *status)
{
    (void)version;
    return (int)syscall(SYS_newfstatat, AT_FDCWD, stand_in(path), status, 0);
}

int __fxstat(int version, int fd, struct stat *status)
{
    (void)version;
    return disguise((int)syscall(SYS_fstat, fd, status), fd, status);
}
