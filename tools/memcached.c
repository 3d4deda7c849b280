/* SPDX-License-Identifier: Apache-2.0 */
#include "memcached.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"
#include "process.h"

#define FOLDER_NAME "/rdmx-launch.XXXXXX"

enum {
    START_TIMEOUT_MS = 30000
};

int memcached_make_folder(struct memcached *server)
{
    const char *parent = getenv("TMPDIR");

    /* A socket's path is short, and nodes that change their folder must still find it. */
    if (!parent || parent[0] != '/' ||
        strlen(parent) + sizeof(FOLDER_NAME) > sizeof(server->folder))
        parent = "/tmp";
    snprintf(server->folder, sizeof(server->folder), "%s" FOLDER_NAME, parent);
    if (!mkdtemp(server->folder))
        return fail("cannot make a folder in %s: %s; set TMPDIR to one that you can write", parent,
                    strerror(errno));
    server->address.sun_family = AF_UNIX;
    snprintf(server->address.sun_path, sizeof(server->address.sun_path), "%s/memcached",
             server->folder);
    return 0;
}

void memcached_remove_folder(const struct memcached *server)
{
    if (!server->folder[0])
        return;
    unlink(server->address.sun_path);
    if (rmdir(server->folder) < 0 && errno != ENOENT)
        say("cannot remove %s: %s", server->folder, strerror(errno));
}

static bool is_listening(const struct memcached *server)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0)
        return false;

    int rc = connect(fd, (const struct sockaddr *)&server->address, sizeof(server->address));

    close(fd);
    return rc == 0;
}

static int await_listening(struct memcached *server)
{
    int64_t deadline = now_ms() + START_TIMEOUT_MS;
    char end[96];
    int status;

    while (!is_listening(server)) {
        if (waitpid(server->pid, &status, WNOHANG) > 0) {
            server->pid = 0;
            describe_end(status, end, sizeof(end));
            return fail("memcached %s before it was ready", end);
        }
        if (now_ms() > deadline)
            return fail("memcached was not ready in %d s", START_TIMEOUT_MS / 1000);
        usleep(2000);
    }
    return 0;
}

int memcached_start(struct memcached *server, unsigned clients)
{
    /* Started by root, memcached insists on a user. Any other could not enter the folder. */
    const struct passwd *user = getpwuid(geteuid());
    unsigned files = 256 + 2 * clients;
    struct rlimit limit;
    char connections[16];

    snprintf(connections, sizeof(connections), "%u", files);

    const char *argv[] = {"memcached",
                          "--unix-socket",
                          server->address.sun_path,
                          "--unix-mask=0600",
                          "--user",
                          user ? user->pw_name : "root",
                          "--conn-limit",
                          connections,
                          "--threads=1",
                          "--memory-limit=1024",
                          "--disable-evictions",
                          NULL};

    server->pid = spawn(argv, (struct spawn_opts){0});
    if (server->pid < 0)
        return fail("cannot run memcached: %s; " MEMCACHED_CURE, strerror(-server->pid));
    if (await_listening(server) == 0)
        return 0;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_max < files)
        say("memcached needs %u open files, and the hard limit is %u; raise ulimit -n", files,
            (unsigned)limit.rlim_max);
    return STATUS_FAILED;
}

void memcached_stop(const struct memcached *server)
{
    /* It has nothing to save, and would take a second to notice SIGTERM. */
    if (server->pid > 0)
        kill(server->pid, SIGKILL);
}
