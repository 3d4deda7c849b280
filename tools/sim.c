/* SPDX-License-Identifier: Apache-2.0 */
/* rdmx sim: hands over to the simulator, which is a program of its own. */
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "cli.h"

void expect_violation(void)
{
    static const char request[] = "expect self 1";
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval timeout = {.tv_sec = 10};
    const char *path = getenv("RDMX_SIM_CONTROL");
    int fd = path ? socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0) : -1;
    char reply;

    if (fd < 0)
        return;
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) == 0 &&
        connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
        send(fd, request, sizeof(request), MSG_NOSIGNAL) > 0)
        recv(fd, &reply, sizeof(reply), 0);
    close(fd);
}

int run_sim(int argc, char **argv)
{
    char self[PATH_MAX], simulator[PATH_MAX + 32];

    (void)argc;
    if (find_self(self) != 0)
        return STATUS_FAILED;
    snprintf(simulator, sizeof(simulator), "%s/../libexec/rdmx/rdmx-sim", dirname(self));
    argv[0] = simulator;
    execv(simulator, argv);
    return fail("cannot run the simulator, %s: %s; build or install it along with rdmx", simulator,
                strerror(errno));
}
