#include "network/link.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DOZE_US 20000

enum guest this_guest(void)
{
    const char *hosts = getenv("RDMX_VM_HOSTS"), *host = getenv("RDMX_VM_HOST");

    if (!host || !hosts || strcmp(hosts, "2") != 0) {
        fputs("this test damages eth0, so it runs only through tests/network/run.sh\n", stderr);
        exit(2);
    }
    return *host == '0' ? MEMORY_GUEST : COMPUTE_GUEST;
}

void doze(void)
{
    usleep(DOZE_US);
}

/* The guests share the current folder. */
void trade(void *data, size_t len)
{
    static unsigned meetings;
    char draft[32], ours[32], theirs[32];

    snprintf(draft, sizeof(draft), "draft.%d", this_guest());
    snprintf(ours, sizeof(ours), "met.%u.%d", ++meetings, this_guest());
    snprintf(theirs, sizeof(theirs), "met.%u.%d", meetings, !this_guest());

    int fd = creat(draft, 0600);

    require(write(fd, data, len) == (ssize_t)len && close(fd) == 0 && rename(draft, ours) == 0,
            "cannot write %s: %s", ours, strerror(errno));
    await((fd = open(theirs, O_RDONLY)) >= 0, "the other guest missed meeting %u", meetings);
    require(read(fd, data, len) == (ssize_t)len && close(fd) == 0 && unlink(theirs) == 0,
            "cannot read %s: %s", theirs, strerror(errno));
}

void meet(void)
{
    trade(&(char){0}, 1);
}

/* Returns the number that follows @key in the command's output, or 0 if @key is NULL. */
static uint64_t run(const char *command, const char *arguments, const char *key)
{
    char line[256], output[2048] = "";

    snprintf(line, sizeof(line), "exec %s %s", command, arguments);

    FILE *pipe = popen(line, "r"); /* NOLINT(cert-env33-c): the commands are our own constants */

    require(pipe, "cannot run %s: %s", command, strerror(errno));
    output[fread(output, 1, sizeof(output) - 1, pipe)] = '\0';
    require(pclose(pipe) == 0, "%s %s failed", command, arguments);
    if (!key)
        return 0;

    const char *found = strstr(output, key);

    require(found, "%s %s shows no %s in: %s", command, arguments, key, output);
    return strtoull(found + strlen(key), NULL, 10);
}

void link_shape(const char *options)
{
    run("tc qdisc replace dev eth0 root netem limit 100000", options, NULL);
}

void link_set_up(bool up)
{
    run("ip link set eth0", up ? "up" : "down", NULL);
}

uint64_t link_statistic(const char *name)
{
    char key[64];

    snprintf(key, sizeof(key), "\"%s\":", name);
    return run("tc -json -statistics", "qdisc show dev eth0 root", key);
}

uint64_t rxe_counter(const char *name)
{
    char path[128], text[32] = "";

    snprintf(path, sizeof(path), "/sys/class/infiniband/rxe0/ports/1/hw_counters/%s", name);

    int fd = open(path, O_RDONLY | O_CLOEXEC);

    require(read(fd, text, sizeof(text) - 1) > 0, "cannot read %s", path);
    close(fd);
    return strtoull(text, NULL, 10);
}
