#include "cluster/etcd.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdmx/rdmx_cluster.h>

#include "support/scratch.h"

#define URL_BYTES 40

bool have_etcd(void)
{
    struct rdmx_cluster_opts opts = {.size = sizeof(opts), .etcd = ""};

    if (rdmx_cluster_open(&opts, &(struct rdmx_cluster *){NULL}) == -EOPNOTSUPP) {
        printf("skipped: %s\n", rdmx_last_error());
        return false;
    }
    /* NOLINTNEXTLINE(cert-env33-c): the command is a literal. */
    return system("command -v etcd >/dev/null || ! echo 'skipped: etcd is not installed'") == 0;
}

static struct sockaddr_in address_of(const char *host, unsigned port)
{
    return (struct sockaddr_in){AF_INET, htons((uint16_t)port), {inet_addr(host)}, {0}};
}

int bind_free_port(const char *host, unsigned *port)
{
    struct sockaddr_in addr = address_of(host, 0);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    assert_return_code(fd, errno);
    assert_return_code(bind(fd, (struct sockaddr *)&addr, sizeof(addr)), errno);
    getsockname(fd, (struct sockaddr *)&addr, &(socklen_t){sizeof(addr)});
    *port = ntohs(addr.sin_port);
    return fd;
}

const char *etcd_ask(const struct etcd *etcd, unsigned member, const char *path, const char *body)
{
    static char reply[16384];
    struct sockaddr_in addr = address_of(etcd->host, etcd->members[member].client_port);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int len =
        snprintf(reply, sizeof(reply), "POST /v3/%s HTTP/1.0\r\nContent-Length: %zu\r\n\r\n%s",
                 path, strlen(body), body);
    ssize_t got = 0;

    assert_return_code(fd, errno);
    if (connect(fd, (struct sockaddr *)&addr, sizeof(addr)) == 0 &&
        send(fd, reply, (size_t)len, MSG_NOSIGNAL) == len && turns_readable(fd, PATIENCE_US))
        got = recv(fd, reply, sizeof(reply) - 1, MSG_WAITALL);
    close(fd);
    reply[got > 0 ? got : 0] = '\0';
    return strstr(reply, " 200 OK") ? reply : NULL;
}

bool etcd_leads(const struct etcd *etcd, unsigned member)
{
    const char *status = etcd_ask(etcd, member, "maintenance/status", "{}");
    const char *self = status ? strstr(status, "\"member_id\":\"") : NULL;
    char claim[48];

    if (!self)
        fail_at(HERE, "member %u of etcd does not say who it is", member);
    self = strchr(self, ':');
    snprintf(claim, sizeof(claim), "\"leader\"%.*s", (int)strcspn(self, ",}"), self);
    return strstr(status, claim);
}

static const char *url_of(const struct etcd *etcd, unsigned port, char url[URL_BYTES])
{
    snprintf(url, URL_BYTES, "http://%s:%u", etcd->host, port);
    return url;
}

/* It gets every URL from us and no ETCD_* variable, so none of its defaults names an address. */
static void start(struct etcd *etcd, unsigned member)
{
    char name[] = {(char)('a' + member), '\0'}, client[URL_BYTES], peer[URL_BYTES], all[160] = "";
    struct etcd_member *self = &etcd->members[member];

    for (unsigned i = 0; i < etcd->count; i++)
        snprintf(all + strlen(all), sizeof(all) - strlen(all), "%s%c=%s", i ? "," : "", 'a' + i,
                 url_of(etcd, etcd->members[i].peer_port, peer));
    url_of(etcd, self->client_port, client);
    url_of(etcd, self->peer_port, peer);

    const char *argv[] = {"etcd",
                          "--name",
                          name,
                          "--initial-cluster",
                          all,
                          "--listen-client-urls",
                          client,
                          "--advertise-client-urls",
                          client,
                          "--listen-peer-urls",
                          peer,
                          "--initial-advertise-peer-urls",
                          peer,
                          "--heartbeat-interval=50",
                          "--election-timeout=500",
                          "--unsafe-no-fsync",
                          "--logger=zap",
                          "--log-outputs=log",
                          NULL};

    self->pid = fork();
    assert_return_code(self->pid, errno);
    if (self->pid > 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (chdir(etcd->folder) == 0)
        execvpe(argv[0], (char **)argv, (char *[]){NULL});
    perror("etcd");
    _exit(127);
}

static void await_service(struct etcd *etcd, unsigned member)
{
    for (uint64_t since = clock_us(); !etcd_ask(etcd, member, "kv/range", ALL_KEYS);
         usleep(20000)) {
        if (waitpid(etcd->members[member].pid, NULL, WNOHANG) > 0) {
            etcd->members[member].pid = 0;
            fail_at(HERE, "etcd did not start");
        }
        keep_waiting(since);
    }
}

void etcd_restart(struct etcd *etcd, unsigned member)
{
    start(etcd, member);
    await_service(etcd, member);
}

void etcd_kill(struct etcd *etcd, unsigned member)
{
    pid_t *pid = &etcd->members[member].pid;

    if (*pid > 0) {
        kill(*pid, SIGKILL);
        waitpid(*pid, NULL, 0);
    }
    *pid = 0;
}

static void stop(void *thing)
{
    struct etcd *etcd = thing;

    for (unsigned i = 0; i < etcd->count; i++)
        etcd_kill(etcd, i);
    free(etcd);
}

/* A loopback address of this process's own keeps other tests from its ports while they are free. */
struct etcd *new_etcd(unsigned count)
{
    const char *folder = new_folder();
    struct etcd *etcd = own(calloc(1, sizeof(*etcd)), stop);
    struct in_addr host = {htonl(0x7f400000 + (uint32_t)getpid())};
    int held[MAX_ETCD_MEMBERS][2];

    etcd->folder = folder;
    inet_ntop(AF_INET, &host, etcd->host, sizeof(etcd->host));
    etcd->count = count;
    for (unsigned i = 0; i < count; i++) {
        char member[32];

        held[i][0] = bind_free_port(etcd->host, &etcd->members[i].client_port);
        held[i][1] = bind_free_port(etcd->host, &etcd->members[i].peer_port);
        snprintf(member, sizeof(member), "%s%s:%u", i ? "," : "", etcd->host,
                 etcd->members[i].client_port);
        strncat(etcd->address, member, sizeof(etcd->address) - strlen(etcd->address) - 1);
    }
    for (unsigned i = 0; i < count; i++) {
        close(held[i][0]);
        close(held[i][1]);
    }
    for (unsigned i = 0; i < count; i++)
        start(etcd, i);
    for (unsigned i = 0; i < count; i++)
        await_service(etcd, i);
    return etcd;
}
