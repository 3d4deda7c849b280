#include "cluster/memcached.h"

#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static void stop(void *thing)
{
    struct memcached *server = thing;

    memcached_kill(server);
    unlink(server->path);
    rmdir(server->folder);
    free(server);
}

/* Its user stays ours, since a change would cancel the signal that ends it with us. */
__attribute__((noreturn)) static void run(const struct memcached *server, const char *host,
                                          const char *user)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    unsetenv("LD_PRELOAD");
    if (host) {
        setenv("MEMCACHED_PORT_FILENAME", server->path, 1);
        execlp("memcached", "memcached", "-u", user, "-t1", "-U0", "-l", host, "-p-1", NULL);
    } else {
        execlp("memcached", "memcached", "-u", user, "-t1", "-U0", "-s", server->path, NULL);
    }
    perror("memcached");
    _exit(127);
}

static int dial(const struct memcached *server)
{
    struct sockaddr_un addr = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    assert_return_code(fd, errno);
    snprintf(addr.sun_path, sizeof(addr.sun_path), "%s", server->path);
    if (fd < 0 || connect(fd, (struct sockaddr *)&addr, sizeof(addr)) == 0)
        return fd;
    close(fd);
    return -1;
}

static bool socket_is_ready(struct memcached *server)
{
    int fd = dial(server);

    snprintf(server->address, sizeof(server->address), "%s", server->path);
    return fd >= 0 && close(fd) == 0;
}

/* The file appears whole, once the server listens. */
static bool port_is_ready(struct memcached *server, const char *host)
{
    FILE *file = fopen(server->path, "re");
    char port[8];

    if (!file)
        return false;
    assert_int_equal(fscanf(file, "TCP INET: %7s", port), 1);
    fclose(file);
    snprintf(server->address, sizeof(server->address), "%s:%s", host, port);
    return true;
}

static void start(struct memcached *server, const char *host)
{
    const struct passwd *user = getpwuid(geteuid());
    uint64_t since = clock_us();

    server->pid = fork();
    assert_return_code(server->pid, errno);
    if (server->pid == 0)
        run(server, host, user ? user->pw_name : "root");
    while (!(host ? port_is_ready(server, host) : socket_is_ready(server))) {
        if (waitpid(server->pid, NULL, WNOHANG) > 0) {
            server->pid = 0;
            fail_at(HERE, "memcached did not start");
        }
        keep_waiting(since);
        usleep(2000);
    }
}

struct memcached *new_memcached_at(const char *host)
{
    struct memcached *server = own(calloc(1, sizeof(*server)), stop);

    snprintf(server->folder, sizeof(server->folder), "/tmp/rdmx-test.XXXXXX");
    assert_non_null(mkdtemp(server->folder));
    snprintf(server->path, sizeof(server->path), "%s/memcached", server->folder);
    start(server, host);
    return server;
}

void memcached_kill(struct memcached *server)
{
    if (server->pid > 0) {
        kill(server->pid, SIGKILL);
        waitpid(server->pid, NULL, 0);
    }
    server->pid = 0;
}

void memcached_restart(struct memcached *server)
{
    memcached_kill(server);
    start(server, NULL);
}

struct memcached *new_memcached(bool tcp)
{
    return new_memcached_at(tcp ? "127.0.0.1" : NULL);
}

size_t memcached_ask(const struct memcached *server, const char *request, char *answer, size_t max)
{
    int fd = dial(server);

    assert_int_equal(write(fd, request, strlen(request)), strlen(request));
    assert_true(turns_readable(fd, PATIENCE_US));

    ssize_t len = read(fd, answer, max);

    close(fd);
    assert_true(len > 0);
    return (size_t)len;
}
