/* The calling side of a context's socket. */
#include "backend/shm/channel.h"

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "util/wait.h"

#define GREETING_US 3000000

/* A child made by clone() keeps the owner's sockets open, so a wait also looks at the pulse. */
#define GLANCE_MS 20

struct socket_name rdmxi_shm_name(const void *id, size_t len)
{
    static const char prefix[] = "\0rdmx-", digits[] = "0123456789abcdef";
    struct socket_name name = {.addr.sun_family = AF_UNIX};
    char *at = mempcpy(name.addr.sun_path, prefix, sizeof(prefix) - 1);

    for (const uint8_t *byte = id; len-- > 0; byte++) {
        *at++ = digits[*byte >> 4];
        *at++ = digits[*byte & 15];
    }
    name.len = (socklen_t)(at - (char *)&name.addr);
    return name;
}

int rdmxi_shm_socket(int type, const struct socket_name *name)
{
    int fd = fd_open(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

    if (fd < 0)
        return fail(errno, "cannot open a unix socket: %s%s", strerror(errno), cure_for(errno));
    if (name && bind(fd, (const struct sockaddr *)&name->addr, name->len) < 0) {
        int rc = fail(errno, "cannot bind an abstract unix socket: %s", strerror(errno));

        rdmxi_fd_close(fd);
        return rc;
    }
    return fd;
}

bool rdmxi_shm_same_user(int socket)
{
    struct ucred peer;
    socklen_t len = sizeof(peer);

    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &len) == 0 && peer.uid == geteuid();
}

/* Returns the message's length, -EHOSTUNREACH or -ETIMEDOUT. @space may be NULL. */
static ssize_t receive(int fd, struct msghdr *message, const struct space *space,
                       uint64_t deadline_us)
{
    for (;;) {
        struct pollfd wanted = {.fd = fd, .events = POLLIN};

        if (poll(&wanted, 1, GLANCE_MS) > 0) {
            ssize_t len = recvmsg(fd, message, MSG_CMSG_CLOEXEC);

            return len > 0 ? len : -EHOSTUNREACH;
        }
        if (space && !rdmxi_shm_space_is_alive(space))
            return -EHOSTUNREACH;
        if (rdmxi_now_us() >= deadline_us)
            return -ETIMEDOUT;
    }
}

/* Returns a connection on which the hello is yet to be read. */
static int dial(const uint8_t gid[16])
{
    struct socket_name name = rdmxi_shm_name(gid, 16);
    int fd = rdmxi_shm_socket(SOCK_SEQPACKET, NULL);
    int rc;

    if (fd < 0)
        return fd;
    if (connect(fd, (const struct sockaddr *)&name.addr, name.len) < 0)
        rc = fail(EHOSTUNREACH,
                  "cannot reach the peer's shm context (%s): it has closed, or is on another host "
                  "or in another network namespace; containers share one with --network",
                  strerror(errno));
    else if (!rdmxi_shm_same_user(fd))
        rc = fail(EACCES, "the peer's shm context belongs to another user; run both as one user");
    else
        return fd;
    rdmxi_fd_close(fd);
    return rc;
}

static int check_hello(ssize_t len, const struct hello *hello, size_t files)
{
    if (len == -ETIMEDOUT)
        return fail(EHOSTUNREACH, "the peer's shm context does not answer: its process is stopped, "
                                  "or out of descriptors");
    if (len < 0)
        return fail(EHOSTUNREACH, "the peer's shm context has closed, or its process has ended");
    if (len != sizeof(*hello) || hello->version != SHM_VERSION)
        return fail(EPROTO, "the peer lays out shared memory differently; use one release of rdmx");
    if (files == 0 || files != hello->files)
        return fail(EMFILE, "cannot receive the peer's shared memory%s", cure_for(EMFILE));
    return 0;
}

int rdmxi_shm_fetch_files(const uint8_t gid[16], int files[STORE_FILES])
{
    union file_message control = {0};
    struct hello hello = {0};
    struct msghdr message = {
        .msg_iov = &(struct iovec){&hello, sizeof(hello)},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = CMSG_LEN(STORE_FILES * sizeof(int)),
    };
    size_t count = 0;
    int fd = dial(gid);

    if (fd < 0)
        return fd;

    rdmxi_fd_guard();

    ssize_t len = receive(fd, &message, NULL, rdmxi_deadline_us(GREETING_US));

    rdmxi_fd_unguard();
    rdmxi_fd_close(fd);
    if (len > 0 && control.header.cmsg_type == SCM_RIGHTS) {
        count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(files, control.bytes + CMSG_LEN(0), count * sizeof(int));
    }
    return check_hello(len, &hello, count);
}

/* Most peers never need one, so the connection for calls is made by the first. */
static int connect_for_calls(struct space *space, uint64_t deadline_us)
{
    struct hello hello;
    struct msghdr message = {.msg_iov = &(struct iovec){&hello, sizeof(hello)}, .msg_iovlen = 1};
    int fd = dial(space->gid);

    if (fd < 0)
        return fd == -EHOSTUNREACH ? fd : -EIO;
    space->socket = fd;

    ssize_t len = receive(fd, &message, space, deadline_us);

    return len < 0 ? (int)len : 0;
}

static int exchange(struct space *space, const struct call *call, void *data, uint64_t deadline_us,
                    int32_t *status)
{
    size_t out_len = call_has_data(call) ? call->len : 0, in_len = call->len - out_len;
    struct iovec out[] = {{(void *)call, sizeof(*call)}, {data, out_len}};
    struct iovec in[] = {{status, sizeof(*status)}, {data, in_len}};

    if (sendmsg(space->socket, &(struct msghdr){.msg_iov = out, .msg_iovlen = 2}, MSG_NOSIGNAL) < 0)
        return errno == EPIPE || errno == ECONNRESET ? -EHOSTUNREACH : -EIO;

    struct msghdr reply = {.msg_iov = in, .msg_iovlen = 2};
    ssize_t len = receive(space->socket, &reply, space, deadline_us);

    if (len < 0)
        return (int)len;
    if (*status == 0)
        return (size_t)len == sizeof(*status) + in_len ? 0 : -EREMOTEIO;
    return *status == -EACCES || *status == -EHOSTUNREACH ? 0 : -EREMOTEIO;
}

int rdmxi_shm_call(struct space *space, const struct call *call, void *data, uint64_t timeout_us)
{
    if (space->ours)
        return rdmxi_shm_serve(space, call, data);

    uint64_t deadline_us = rdmxi_deadline_us(timeout_us);
    int32_t status = 0;
    int rc = 0;

    pthread_mutex_lock(&space->calling);
    if (space->socket < 0)
        rc = connect_for_calls(space, deadline_us);
    if (rc == 0)
        rc = exchange(space, call, data, deadline_us, &status);
    if (rc < 0 && space->socket >= 0) {
        /* Hanging up cancels the call, should the owner wake, and no late reply can mislead us. */
        shutdown(space->socket, SHUT_RDWR);
        rdmxi_fd_close(space->socket);
        space->socket = -1;
    }
    pthread_mutex_unlock(&space->calling);
    return rc < 0 ? rc : status;
}
