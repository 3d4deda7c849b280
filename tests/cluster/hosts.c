#include "cluster/hosts.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define GATEWAY "10.0.0.254"

static int router, hosts[HOSTS];

__attribute__((format(printf, 1, 2))) static bool ip(const char *format, ...)
{
    /* NOLINTNEXTLINE(cert-env33-c): the command is a literal. */
    FILE *batch = popen("unset LD_PRELOAD; exec ip -batch -", "we");
    va_list args;

    if (!batch)
        return false;
    va_start(args, format);
    vfprintf(batch, format, args);
    va_end(args);
    return pclose(batch) == 0;
}

static int enter_new_network(void)
{
    return unshare(CLONE_NEWNET) < 0 ? -1 : open("/proc/thread-self/ns/net", O_RDONLY);
}

static bool set(const char *path, char value)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool done = fd >= 0 && write(fd, &value, 1) == 1;

    if (fd >= 0)
        close(fd);
    return done;
}

static bool make_host(unsigned host)
{
    return (hosts[host] = enter_new_network()) >= 0 &&
           ip("link set lo up\n"
              "link add name up0 type veth peer name host%u netns /proc/self/fd/%d\n"
              "link set dev up0 up\n"
              "address add 10.0.0.%u peer " GATEWAY " dev up0\n"
              "route add 10.0.0.0/24 via " GATEWAY "\n",
              host, router, host + 1) &&
           setns(router, CLONE_NEWNET) == 0 &&
           ip("link set dev host%u up\nroute add 10.0.0.%u dev host%u\n", host, host + 1, host);
}

/*
 * The router has every host's address in its local table too, which only the rule of a cut leads
 * to. Nothing listens there, so its TCP resets those packets in the host's name.
 */
bool make_hosts(void)
{
    router = enter_new_network();
    if (router < 0 || !set("/proc/sys/net/ipv4/ip_forward", '1') ||
        !set("/proc/sys/net/ipv4/conf/all/rp_filter", '0') ||
        !set("/proc/sys/net/ipv4/conf/default/rp_filter", '0') ||
        !set("/proc/sys/net/ipv4/conf/all/accept_local", '1')) {
        printf("skipped: cannot make a network namespace: %s\n", strerror(errno));
        return false;
    }

    bool made = ip("link set lo up\n"
                   "address add " GATEWAY " dev lo\n"
                   "address add " STORE_ADDR " dev lo\n"
                   "route add local 10.0.0.0/27 dev lo\n"
                   "rule add pref 30 lookup main\n"
                   "rule add pref 40 lookup local\n"
                   "rule add pref 10 iif lo lookup main\n"
                   "rule del pref 0\n");

    for (unsigned host = 0; made && host < HOSTS; host++)
        made = make_host(host);
    if (!made)
        puts("skipped: this takes iproute2, and a kernel with veth and policy routing");
    return made;
}

/* The control thread starts with the first join, in the namespace of the thread that calls. */
void arrive_from(unsigned host, struct rdmx_cluster *node)
{
    assert_return_code(setns(hosts[host], CLONE_NEWNET), errno);
    rdmx_cluster_join(node, 1);
    assert_return_code(setns(router, CLONE_NEWNET), errno);
    arrive(node);
}

struct cut {
    unsigned a, b;
    const char *action;
};

static bool change_rules(const char *verb, const struct cut *cut)
{
    return ip("rule %s pref 20 from 10.0.0.%u to 10.0.0.%u %s\n"
              "rule %s pref 20 from 10.0.0.%u to 10.0.0.%u %s\n",
              verb, cut->a + 1, cut->b + 1, cut->action, verb, cut->b + 1, cut->a + 1, cut->action);
}

static void mend(void *cut)
{
    bool mended = change_rules("del", cut);

    free(cut);
    assert_true(mended);
}

void *cut(unsigned a, unsigned b, enum harm harm)
{
    struct cut *cut = own(malloc(sizeof(*cut)), mend);

    *cut = (struct cut){a, b, harm == DROP ? "blackhole" : "lookup local"};
    assert_true(change_rules("add", cut));
    return cut;
}
