/* Requests that tests and benchmarks make of a running simulation: one line in, one line out. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/un.h>
#include <unistd.h>

#include "kernel.h"

#define LINE_BYTES      512
#define MAX_WORDS       3
#define REPLY_TIMEOUT_S 10
#define ERROR_PREFIX    "error: "

struct client {
    struct watch watch;
    struct sim *sim;
    pid_t pid;
};

static struct device *find_device(struct sim *sim, const char *name)
{
    for (unsigned i = 0; i < sim->options.devices; i++)
        if (strcmp(sim->devices[i].name, name) == 0)
            return &sim->devices[i];
    return NULL;
}

static struct port *find_port(struct sim *sim, char *name)
{
    struct device *device = find_device(sim, strsep(&name, ":"));
    uint64_t number;

    if (!device || !name || !parse_number(name, &number) || number > MAX_PORTS)
        return NULL;
    return device_port(device, (unsigned)number);
}

static struct process *find_process(const struct client *client, const char *word)
{
    uint64_t pid;

    if (strcmp(word, "self") == 0)
        return process_get(client->sim, client->pid);
    if (!parse_number(word, &pid) || pid > INT_MAX)
        return NULL;
    return process_find(client->sim, (pid_t)pid);
}

/* Each of these returns what is wrong with the request, or NULL. */

static const char *set_state(struct port *port, const char *state)
{
    bool up = strcmp(state, "up") == 0;

    if (!up && strcmp(state, "down") != 0)
        return "a port is either up or down";
    if (port->up == up)
        return NULL;
    port->up = up;
    device_event(port->device, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR, port->number);
    if (port->device->sim->options.moving_gids)
        port_set_ipv4(port, up);
    return NULL;
}

static const char *set_gid(struct port *port, const char *action)
{
    bool add = strcmp(action, "add") == 0;

    if (!port->device->sim->options.roce)
        return "only a RoCE port has an IP address; start the simulator with --link roce";
    if (!add && strcmp(action, "remove") != 0)
        return "the actions on a GID are remove and add";
    port_set_ipv4(port, add);
    return NULL;
}

static const char *set_lid(struct port *port, const char *text)
{
    const struct port *holder;
    uint64_t lid;

    if (port->device->sim->options.roce)
        return "only an InfiniBand port has a LID; start the simulator with --link ib";
    if (!parse_number(text, &lid) || !lid || lid > 0xbfff)
        return "a LID is a number from 1 to 0xbfff";
    holder = port_with_lid(port->device->sim, (unsigned)lid);
    if (holder && holder != port)
        return "another port has that LID";
    port->lid = (uint16_t)lid;
    port_announce(port, IBV_EVENT_LID_CHANGE);
    return NULL;
}

static const char *set_pkey(struct port *port, const char *text)
{
    uint64_t pkey;

    if (!parse_number(text, &pkey) || pkey > UINT16_MAX || !(pkey & ~FULL_MEMBER))
        return "a P_Key is a partition from 1 to 0x7fff, plus 0x8000 for a full member";
    port->pkey = (uint16_t)pkey;
    port_announce(port, IBV_EVENT_PKEY_CHANGE);
    return NULL;
}

static const struct {
    const char *name;
    const char *(*set)(struct port *port, const char *value);
} port_requests[] = {{"port", set_state}, {"gid", set_gid}, {"lid", set_lid}, {"pkey", set_pkey}};

static const char *break_device(struct sim *sim, const char *name)
{
    struct device *device = find_device(sim, name);

    if (!device)
        return "no such device; name one like mlx5_0";
    for (uint32_t i = 0; i < sim->qps.size; i++) {
        struct qp *qp = sim->qps.slots[i];

        if (qp && qp->object.context->device == device && qp->state != IBV_QPS_RESET)
            qp_break(qp);
    }
    device_event(device, IBV_EVENT_DEVICE_FATAL, 0);
    return NULL;
}

static const char *plan_kill(struct process *process, const char *count)
{
    uint64_t requests;

    if (!parse_number(count, &requests))
        return "the count of requests must be a whole number";
    process->kill_after = requests;
    if (!requests)
        process_kill(process);
    return NULL;
}

static const char *expect_violations(struct process *process, const char *count)
{
    return parse_number(count, &process->expected_violations)
               ? NULL
               : "the count of violations must be a whole number";
}

static const char *obey(const struct client *client, char **words, size_t count, FILE *reply)
{
    bool kills = count == 3 && strcmp(words[0], "kill") == 0;
    bool expects = count == 3 && strcmp(words[0], "expect") == 0;
    struct process *process;

    for (size_t i = 0; count == 3 && i < COUNT_OF(port_requests); i++) {
        struct port *port;

        if (strcmp(words[0], port_requests[i].name) != 0)
            continue;
        port = find_port(client->sim, words[1]);
        return port ? port_requests[i].set(port, words[2]) : "no such port; name one like mlx5_0:1";
    }
    if (count == 2 && strcmp(words[0], "fatal") == 0)
        return break_device(client->sim, words[1]);
    if (!kills && !expects && (count != 2 || strcmp(words[0], "counters") != 0))
        return "the requests are 'port DEVICE:PORT down|up', 'gid DEVICE:PORT remove|add', "
               "'lid DEVICE:PORT LID', 'pkey DEVICE:PORT KEY', 'fatal DEVICE', 'kill PID N', "
               "'expect PID N' and 'counters PID'";
    process = find_process(client, words[1]);
    if (!process)
        return "no living process with that PID has opened a simulated device";
    if (kills)
        return plan_kill(process, words[2]);
    if (expects)
        return expect_violations(process, words[2]);
    report_counters(process, reply);
    return NULL;
}

static void answer(const struct client *client, char *line)
{
    char text[LINE_BYTES] = "";
    FILE *reply = fmemopen(text, sizeof(text), "w");
    char *words[MAX_WORDS + 1];
    char *rest = NULL;
    size_t count = 0;
    const char *error;

    if (!reply)
        die("cannot answer a request");
    for (char *word = strtok_r(line, " \n", &rest); word && count < COUNT_OF(words);
         word = strtok_r(NULL, " \n", &rest))
        words[count++] = word;
    error = obey(client, words, count, reply);
    if (error)
        fprintf(reply, ERROR_PREFIX "%s\n", error);
    else if (!ftell(reply))
        fputs("ok\n", reply);
    fclose(reply);
    send(client->watch.fd, text, strlen(text), MSG_NOSIGNAL);
}

static void serve_client(void *owner)
{
    struct client *client = owner;
    char line[LINE_BYTES] = "";

    if (recv(client->watch.fd, line, sizeof(line) - 1, 0) > 0) {
        answer(client, line);
        return;
    }
    close(client->watch.fd);
    free(client);
}

static void accept_client(void *owner)
{
    struct sim *sim = owner;
    struct client *client;
    pid_t pid;
    int fd = accept_own_user(sim->control.fd, &pid);

    if (fd < 0)
        return;
    client = allocate(sizeof(*client));
    *client = (struct client){{fd, client, serve_client}, sim, pid};
    watch_add(sim->calls_epoll, &client->watch, EPOLLIN);
}

void control_open(struct sim *sim)
{
    sim->control = (struct watch){folder_listen(sim, CONTROL_SOCKET), sim, accept_client};
    watch_add(sim->calls_epoll, &sim->control, EPOLLIN);
}

int control_send(const char *request)
{
    const char *path = getenv(CONTROL_VARIABLE);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval timeout = {.tv_sec = REPLY_TIMEOUT_S};
    char reply[LINE_BYTES] = "";
    int fd;

    if (!path) {
        fputs("rdmx sim: --control works only in a command that rdmx sim started\n", stderr);
        return EXIT_USAGE;
    }
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    errno = ECONNRESET;
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) ||
        send(fd, request, strlen(request) + 1, MSG_NOSIGNAL) < 0 ||
        recv(fd, reply, sizeof(reply) - 1, 0) <= 0)
        die("no answer from the simulator at %s", path);
    close(fd);
    if (strncmp(reply, ERROR_PREFIX, strlen(ERROR_PREFIX)) == 0) {
        fprintf(stderr, "rdmx sim: %s", reply + strlen(ERROR_PREFIX));
        return EXIT_USAGE;
    }
    if (reply[0] == '{')
        fputs(reply, stdout);
    return EXIT_SUCCESS;
}
