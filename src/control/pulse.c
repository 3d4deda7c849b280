/*
 * A host's word that a process has ended. Each process binds an abstract socket, whose name the
 * kernel releases when it ends and at no other time. Unlike a pid, that name is never reused, and
 * means the same in every container that shares the network namespace, as those on shm must.
 *
 * A child that was made without fork()'s handlers keeps that name bound. On shm, where nothing but
 * its end fences a process, the pid is therefore asked too. One that was reused only hides an end.
 */
#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "control/cluster.h"
#include "control/machine/shell.h"
#include "util/hash.h"
#include "util/procfs.h"
#include "util/random.h"

static socklen_t name_of(uint64_t nonce, struct sockaddr_un *name)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    return (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 +
           (socklen_t)snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1,
                               "rdmx-pulse-%016" PRIx64, nonce);
}

/* Machines that were restored from one snapshot differ only in their address, and share no shm. */
static uint64_t this_host(const struct rdmx_cluster *cluster)
{
    char line[64];
    const char *boot =
        rdmxi_read_line("/proc/sys/kernel/random", "boot_id", "", line, sizeof(line));
    union net_addr addr = {0};
    struct stat network;

    if (!boot || stat("/proc/thread-self/ns/net", &network) < 0 ||
        (!cluster->self.maps_memory && rdmxi_store_local_addr(&cluster->store, &addr) < 0))
        return 0;
    return XXH64(boot, strlen(boot), XXH64(&addr, net_addr_len(&addr), network.st_ino));
}

static int open_socket(void)
{
    return fd_open(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

int rdmxi_pulse_open(struct rdmx_cluster *cluster)
{
    struct whereabouts *at = &cluster->self.at;
    struct sockaddr_un name;
    struct stat pids;
    int rc = random_bytes(&at->nonce, sizeof(at->nonce));

    if (rc < 0)
        return rc;

    int fd = open_socket();

    if (fd < 0 || bind(fd, (struct sockaddr *)&name, name_of(at->nonce, &name)) < 0) {
        rc = fail(errno, "cannot bind the socket that shows this process alive: %s%s",
                  strerror(errno), cure_for(errno));
        rdmxi_fd_close(fd);
        return rc;
    }
    at->host = this_host(cluster);
    if (cluster->self.maps_memory && stat("/proc/thread-self/ns/pid", &pids) == 0)
        cluster->self.pid_space = pids.st_ino;
    return fd;
}

/* Connecting a datagram socket sends nothing, so ours serves, and this needs no descriptor. */
static bool is_unbound(int fd, uint64_t nonce)
{
    struct sockaddr_un name;

    return connect(fd, (struct sockaddr *)&name, name_of(nonce, &name)) < 0 &&
           errno == ECONNREFUSED;
}

/* Unlike a signal, this tells a zombie from the living. Before Linux 5.3 it tells nothing. */
static bool pid_has_ended(uint32_t pid)
{
    struct pollfd process = {.fd = fd_open((int)syscall(SYS_pidfd_open, pid, 0)), .events = POLLIN};
    bool ended = process.fd < 0 ? errno == ESRCH : poll(&process, 1, 0) > 0;

    rdmxi_fd_close(process.fd);
    return ended;
}

bool rdmxi_shell_has_ended(struct machine *m, const struct peer *peer)
{
    const struct rdmx_cluster *cluster = cluster_of(m);

    return is_unbound(cluster->pulse_fd, peer->at.nonce) ||
           (peer->pid_space && peer->pid_space == cluster->self.pid_space &&
            pid_has_ended(peer->member.pid));
}
