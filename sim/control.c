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

static struct port *find_port(struct sim *sim, const char *text)
{
    char *name = strdupa(text);
    struct device *device = find_device(sim, strsep(&name, ":"));
    uint64_t number;

    if (!device || !name || !parse_number(name, &number) || number > MAX_PORTS)
        return NULL;
    return device_port(device, (unsigned)number);
}

/* The process with that number, or with none one that the seed picks among those with a device. */
static struct process *pick_process(struct sim *sim, uint64_t number)
{
    struct process *process, *picked = NULL;
    uint64_t seen = 0;

    TAILQ_FOREACH(process, &sim->processes, link)
        if (!process->dead &&
            (number ? process->number == number
                    : !TAILQ_EMPTY(&process->contexts) && draw(&sim->random) % ++seen == 0))
            picked = process;
    return picked;
}

static struct process *find_process(const struct client *client, const char *word)
{
    uint64_t pid;

    if (strcmp(word, "self") == 0)
        return client->pid ? process_get(client->sim, client->pid) : NULL;
    if (strcmp(word, "any") == 0)
        return pick_process(client->sim, 0);
    if (*word == '#')
        return parse_number(word + 1, &pid) && pid ? pick_process(client->sim, pid) : NULL;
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

static const char *break_device(struct device *device)
{
    const struct sim *sim = device->sim;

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

static const char *set_island(struct process *process, const char *number)
{
    return parse_number(number, &process->island) ? NULL : "an island is a whole number";
}

static const char *expect_violations(struct process *process, const char *count)
{
    return parse_number(count, &process->expected_violations)
               ? NULL
               : "the count of violations must be a whole number";
}

static const char requests_help[] =
    "the requests are 'port DEVICE:PORT down|up', 'gid DEVICE:PORT remove|add', "
    "'lid DEVICE:PORT LID', 'pkey DEVICE:PORT KEY', 'fatal DEVICE', 'kill PID N', "
    "'island PID N', 'expect PID N', 'counters PID' and 'at TIME REQUEST'";

/* One with no function asks for a process's counters. */
static const struct form {
    const char *name;
    size_t words;
    const char *(*on_port)(struct port *port, const char *value);
    const char *(*on_device)(struct device *device);
    const char *(*on_process)(struct process *process, const char *value);
} forms[] = {
    {"port", 3, .on_port = set_state},
    {"gid", 3, .on_port = set_gid},
    {"lid", 3, .on_port = set_lid},
    {"pkey", 3, .on_port = set_pkey},
    {"fatal", 2, .on_device = break_device},
    {"kill", 3, .on_process = plan_kill},
    {"island", 3, .on_process = set_island},
    {"expect", 3, .on_process = expect_violations},
    {"counters", .words = 2},
};

/* A request, understood as far as it can be before it is carried out. */
struct order {
    const struct form *form;
    struct port *port;
    struct device *device;
    char *words[MAX_WORDS + 1];
};

static const char *understand(struct sim *sim, char *line, struct order *order)
{
    char *rest = NULL;
    size_t count = 0;

    for (char *word = strtok_r(line, " \n", &rest); word && count <= MAX_WORDS;
         word = strtok_r(NULL, " \n", &rest))
        order->words[count++] = word;
    for (size_t i = 0; count && i < COUNT_OF(forms); i++)
        if (count == forms[i].words && strcmp(order->words[0], forms[i].name) == 0)
            order->form = &forms[i];
    if (!order->form)
        return requests_help;
    if (order->form->on_port && !(order->port = find_port(sim, order->words[1])))
        return "no such port; name one like mlx5_0:1";
    if (order->form->on_device && !(order->device = find_device(sim, order->words[1])))
        return "no such device; name one like mlx5_0";
    return NULL;
}

static const char *obey(const struct client *client, const struct order *order, FILE *reply)
{
    struct process *process;

    if (order->port)
        return order->form->on_port(order->port, order->words[2]);
    if (order->device)
        return order->form->on_device(order->device);
    process = find_process(client, order->words[1]);
    if (!process)
        return "no living process with that PID has opened a simulated device";
    if (order->form->on_process)
        return order->form->on_process(process, order->words[2]);
    report_counters(process, reply);
    return NULL;
}

/* A request for later. */
struct plan {
    struct alarm alarm;
    struct client client;
    struct order order;
    char line[LINE_BYTES];
};

static void carry_out(struct alarm *alarm)
{
    struct plan *plan = CONTAINER_OF(alarm, struct plan, alarm);
    struct sim *sim = plan->client.sim;
    char *const *words = plan->order.words;
    const char *error = obey(&plan->client, &plan->order, stderr);

    say("at %.9f s: %s %s %s%s%s", (double)(sim->now_ns - sim->started_ns) / SECOND, words[0],
        words[1], words[2] ? words[2] : "", error ? ": " : "", error ? error : "");
    sim->plans--;
    free(plan);
}

void control_close(const struct sim *sim)
{
    if (sim->plans)
        say("the command ended before %u of the requests that were planned for a time", sim->plans);
}

static const char *plan_request(const struct client *client, const char *text)
{
    struct sim *sim = client->sim;
    uint64_t from_ns, to_ns;
    const char *request = parse_times(text, &from_ns, &to_ns);
    const char *error;
    struct plan *plan;

    if (!request)
        return "a time is a number and ns, us, ms or s, and a range is like 1ms..20ms";
    plan = allocate(sizeof(*plan));
    snprintf(plan->line, sizeof(plan->line), "%s", request);
    error = understand(sim, plan->line, &plan->order);
    if (error) {
        free(plan);
        return error;
    }
    sim->plans++;
    plan->client = *client;
    plan->alarm.ring = carry_out;
    agenda_set(&sim->agenda, &plan->alarm,
               sim->now_ns + from_ns + draw(&sim->random) % (to_ns - from_ns + 1));
    return NULL;
}

const char *control_plan(struct sim *sim, const char *text)
{
    return plan_request(&(struct client){.sim = sim}, text);
}

static void answer(const struct client *client, char *line)
{
    char text[LINE_BYTES] = "";
    FILE *reply = fmemopen(text, sizeof(text), "w");
    struct order order = {0};
    const char *error;

    if (!reply)
        die("cannot answer a request");
    if (strncmp(line, "at ", 3) == 0)
        error = plan_request(client, line + 3);
    else if (!(error = understand(client->sim, line, &order)))
        error = obey(client, &order, reply);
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
    watch_close(client->sim->calls_epoll, &client->watch);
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
        say("--control works only in a command that rdmx sim started");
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
