/* A bell is a datagram socket with a random name, so ringing one takes no descriptor of its own. */

#include "backend/shm/channel.h"
#include "util/random.h"

/* The kernel queues few datagrams; the bound is for a stranger who keeps sending them. */
#define MAX_RINGS 1024

#define MAX_NAMES 8

int rdmxi_shm_bell_open(uint64_t *bell)
{
    int rc = -EADDRINUSE;

    for (int i = 0; i < MAX_NAMES && rc == -EADDRINUSE; i++) {
        uint32_t id; /* so that it fits into a claim */

        if ((rc = random_bytes(&id, sizeof(id))) < 0)
            return rc;
        *bell = id | 1; /* zero stands for none */

        struct socket_name name = rdmxi_shm_name(bell, sizeof(*bell));

        rc = rdmxi_shm_socket(SOCK_DGRAM, &name);
    }
    return rc;
}

bool rdmxi_shm_bell_is_gone(uint64_t bell)
{
    struct socket_name name = rdmxi_shm_name(&bell, sizeof(bell));
    int fd = rdmxi_shm_socket(SOCK_DGRAM, NULL);
    bool gone = fd >= 0 && connect(fd, (const struct sockaddr *)&name.addr, name.len) < 0 &&
                errno == ECONNREFUSED;

    rdmxi_fd_close(fd);
    return gone;
}

static bool ring_from(int fd, const struct socket_name *name)
{
    return sendto(fd, "", 1, MSG_NOSIGNAL, (const struct sockaddr *)&name->addr, name->len) >= 0;
}

void rdmxi_shm_bell_ring(struct rdmx_ctx *ctx, uint64_t bell)
{
    struct socket_name name = rdmxi_shm_name(&bell, sizeof(bell));

    if (ring_from(shm_ctx(ctx)->bell_fd, &name) || errno != EAGAIN)
        return;

    /* Rings count against their sender until they are cleared, and ours may be the full queue. */
    int fd = rdmxi_shm_socket(SOCK_DGRAM, NULL);

    if (fd >= 0) {
        ring_from(fd, &name);
        rdmxi_fd_close(fd);
    }
}

void rdmxi_shm_bell_clear(int fd)
{
    char byte;

    for (int i = 0; i < MAX_RINGS && recv(fd, &byte, 1, 0) >= 0; i++)
        ;
}
