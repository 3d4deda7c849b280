/*
 * Stands in for the kernel's rdma_cm. An event channel is the reading end of a pipe, so that it can
 * be polled, and the commands that librdmacm writes to it are forwarded.
 */
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>
#include <rdma/rdma_user_cm.h>
#include <stdio.h>
#include <unistd.h>

#include "preload.h"

/* Spares other programs a look at each descriptor that they write to. */
static atomic_bool has_opened;

int cm_open(void)
{
    int passed = -1;
    int error = call_cm((struct sim_call){.kind = SIM_CALL_CM_OPEN}, &passed);

    has_opened = true;
    return error ? fail(error) : passed;
}

bool cm_is_channel(const struct stat *status)
{
    return status->st_mode == (S_IFIFO | SIM_CM_MODE);
}

/* Reading the pipe waits as the kernel would: by O_NONBLOCK, SA_RESTART and cancellation. */
static int command(int fd, struct sim_call call, const struct rdma_ucm_cmd_hdr *header)
{
    int passed, error;

    while ((error = call_cm(call, &passed)) == EAGAIN &&
           header->cmd == RDMA_USER_CM_CMD_GET_EVENT) {
        uint64_t token;

        if (read(fd, &token, sizeof(token)) < 0)
            return errno;
    }
    return error;
}

static struct ifaddrs *interfaces;

/* The first port needs none, as it has the host's addresses. */
static void make_interfaces(void)
{
    static struct interface {
        struct ifaddrs entry;
        struct sockaddr_in address, mask;
        char name[IF_NAMESIZE];
    } ports[MAX_DEVICES * MAX_PORTS];
    char path[256];

    for (unsigned i = MAX_DEVICES * MAX_PORTS - 1; i > 0; i--) {
        struct interface *port = &ports[i];

        snprintf(path, sizeof(path), "%s/class/infiniband/mlx5_%u/ports/%u", simulator_folder(),
                 i / MAX_PORTS, i % MAX_PORTS + 1);
        if (access(path, F_OK))
            continue;
        *port = (struct interface){
            .entry = {.ifa_next = interfaces,
                      .ifa_name = port->name,
                      .ifa_flags = IFF_UP | IFF_RUNNING,
                      .ifa_addr = (struct sockaddr *)&port->address,
                      .ifa_netmask = (struct sockaddr *)&port->mask},
            .address = {.sin_family = AF_INET, .sin_addr = {htonl(SIM_PORTS_NETWORK + i + 1)}},
            .mask = {.sin_family = AF_INET, .sin_addr = {htonl(IN_CLASSC_NET)}},
        };
        snprintf(port->name, sizeof(port->name), "ib%u", i);
        interfaces = &port->entry;
    }
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved */

/*
 * No socket can have the ports' addresses, so only a user of rdma_cm is shown them. glibc's list is
 * one block, and freeifaddrs() does not follow it to ours.
 */
int getifaddrs(struct ifaddrs **list)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int result = NEXT(getifaddrs)(list);

    if (result || !has_opened || !*list)
        return result;
    pthread_once(&once, make_interfaces);
    while (*list)
        list = &(*list)->ifa_next;
    *list = interfaces;
    return 0;
}

ssize_t write(int fd, const void *data, size_t length)
{
    struct sim_call call = {
        .kind = SIM_CALL_CM_WRITE, .argument = (uintptr_t)data, .length = length};
    struct stat status;
    int error;

    if (!has_opened || fstatat(fd, "", &status, AT_EMPTY_PATH) || !cm_is_channel(&status))
        return NEXT(write)(fd, data, length);
    call.channel = status.st_ino;
    error = command(fd, call, data);
    return error ? fail(error) : (ssize_t)length;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
