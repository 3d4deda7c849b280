/*
 * Two runs with one seed draw the same random names, and would meet at abstract Unix sockets, which
 * all of a host shares. So each run's names get a tag. A name that the run has not bound may be an
 * outsider's, and is tried as it is.
 */
#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "schedule/preload.h"

#define TAG_BYTES 6 /* the end of the simulator's folder, which mkdtemp() chose */

struct tagged {
    struct sockaddr_un name;
    socklen_t length; /* zero if it needs no tag, or has no room for one */
};

static struct tagged tag(const struct sockaddr *address, socklen_t length)
{
    const char *folder = getenv(SIM_FOLDER_VARIABLE);
    struct tagged tagged = {.length = length + TAG_BYTES};

    if (!address || length <= offsetof(struct sockaddr_un, sun_path) ||
        tagged.length > sizeof(tagged.name) || address->sa_family != AF_UNIX ||
        *((const struct sockaddr_un *)address)->sun_path || !folder || !shared_time())
        return (struct tagged){0};
    memcpy(&tagged.name, address, length);
    memcpy((char *)&tagged.name + length, folder + strlen(folder) - TAG_BYTES, TAG_BYTES);
    return tagged;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved */

int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    struct tagged tagged = tag(address.__sockaddr__, length);

    return tagged.length ? NEXT(bind)(fd, &tagged.name, tagged.length)
                         : NEXT(bind)(fd, address, length);
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    struct tagged tagged = tag(address.__sockaddr__, length);
    int result = -1;

    /* TCP always waits for its handshake. A tick would start the call again, at another step. */
    hold_ticks(true);
    if (tagged.length)
        result = NEXT(connect)(fd, &tagged.name, tagged.length);
    if (!tagged.length || (result < 0 && errno == ECONNREFUSED))
        result = NEXT(connect)(fd, address, length);
    hold_ticks(false);
    return result;
}

ssize_t sendto(int fd, const void *data, size_t size, int flags, __CONST_SOCKADDR_ARG address,
               socklen_t length)
{
    struct tagged tagged = tag(address.__sockaddr__, length);
    ssize_t result =
        tagged.length ? NEXT(sendto)(fd, data, size, flags, &tagged.name, tagged.length) : -1;

    return !tagged.length || (result < 0 && errno == ECONNREFUSED)
               ? NEXT(sendto)(fd, data, size, flags, address, length)
               : result;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
