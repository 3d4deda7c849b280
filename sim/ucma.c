/* Event channels, and the commands that librdmacm would have written to the kernel's. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cm.h"

#define MAX_IDS     (1 << 16) /* librdmacm looks up no higher number */
#define ACK_TIMEOUT 17

#define COMMAND(name) RDMA_USER_CM_CMD_##name

/* A call has a connection to itself. */
struct caller {
    struct sim *sim;
    struct watch watch;
    pid_t pid;
};

struct command {
    struct rdma_ucm_cmd_hdr header;
    union {
        uint64_t response; /* of all that have one, but for the first below */
        struct rdma_ucm_create_id create;
        struct rdma_ucm_destroy_id destroy;
        struct rdma_ucm_bind_ip bind;
        struct rdma_ucm_resolve_ip resolve;
        struct rdma_ucm_resolve_route route;
        struct rdma_ucm_query query;
        struct rdma_ucm_connect connect;
        struct rdma_ucm_listen listen;
        struct rdma_ucm_accept accept;
        struct rdma_ucm_reject reject;
        struct rdma_ucm_disconnect disconnect;
        struct rdma_ucm_init_qp_attr attributes;
        struct rdma_ucm_set_option option;
        struct rdma_ucm_notify notify;
        struct rdma_ucm_migrate_id migrate;
    };
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a member cannot have any */
#define ID_OF(member) offsetof(struct command, member.id)

/* Where the commands that act on an identifier name it. */
static const size_t id_offsets[] = {
    [COMMAND(DESTROY_ID)] = ID_OF(destroy),      [COMMAND(BIND_IP)] = ID_OF(bind),
    [COMMAND(RESOLVE_IP)] = ID_OF(resolve),      [COMMAND(RESOLVE_ROUTE)] = ID_OF(route),
    [COMMAND(QUERY_ROUTE)] = ID_OF(query),       [COMMAND(CONNECT)] = ID_OF(connect),
    [COMMAND(LISTEN)] = ID_OF(listen),           [COMMAND(ACCEPT)] = ID_OF(accept),
    [COMMAND(REJECT)] = ID_OF(reject),           [COMMAND(DISCONNECT)] = ID_OF(disconnect),
    [COMMAND(INIT_QP_ATTR)] = ID_OF(attributes), [COMMAND(SET_OPTION)] = ID_OF(option),
    [COMMAND(NOTIFY)] = ID_OF(notify),           [COMMAND(MIGRATE_ID)] = ID_OF(migrate),
};

/* A thread that waits takes the token out of the pipe, and then asks for the event. */
static void show_events(struct cm_channel *channel)
{
    const uint64_t token = 0;
    int unread = 0;

    if (TAILQ_EMPTY(&channel->events))
        channel_withdraw(&channel->pipe, token, sizeof(token));
    else if (!ioctl(channel->pipe.fd, FIONREAD, &unread) && !unread)
        channel->process->sim->posted_event |= channel_post(&channel->pipe, &token, sizeof(token));
}

struct rdma_ucm_event_resp *ucma_post(struct cm_id *id, enum cm_event_type type, int status)
{
    static struct rdma_ucm_event_resp unheard;
    struct cm_event *event;

    /* A request that has not been accepted has nobody to tell. */
    if (!id->cookie)
        return &unheard;
    event = allocate(sizeof(*event));
    event->id = id;
    event->body = (struct rdma_ucm_event_resp){
        .uid = id->cookie, .id = id->handle, .event = type, .status = (uint32_t)status};
    TAILQ_INSERT_TAIL(&id->channel->events, event, link);
    show_events(id->channel);
    return &event->body;
}

struct cm_id *ucma_create(struct cm_channel *channel)
{
    struct cm *cm = channel->process->sim->cm;
    struct cm_id *id = allocate(sizeof(*id));

    id->handle = table_add(&cm->handles, id);
    if (!id->handle) {
        free(id);
        return NULL;
    }
    id->channel = channel;
    id->ack_timeout = ACK_TIMEOUT;
    LIST_INSERT_HEAD(&cm->ids, id, link);
    return id;
}

static struct cm_event *first_event(const struct cm_id *id)
{
    struct cm_event *event;

    TAILQ_FOREACH(event, &id->channel->events, link)
        if (event->id == id) /* NOLINT(clang-analyzer-unix.Malloc): it misreads TAILQ_REMOVE */
            break;
    return event;
}

/* The identifier that an event brings to a listener, or NULL. */
static struct cm_id *brought_by(const struct cm_event *event)
{
    return event->body.event == CM_CONNECT_REQUEST
               ? table_get(&sim_of_id(event->id)->cm->handles, event->body.id)
               : NULL;
}

static void forget(struct cm_id *id)
{
    table_remove(&sim_of_id(id)->cm->handles, id->handle);
    LIST_REMOVE(id, link);
    free(id);
}

static void destroy(struct cm_id *id)
{
    cm_leave(id);
    for (struct cm_event *event; (event = first_event(id)); free(event)) {
        struct cm_id *unseen = brought_by(event);

        TAILQ_REMOVE(&id->channel->events, event, link);
        if (unseen) {
            cm_leave(unseen);
            forget(unseen);
        }
    }
    forget(id);
}

static void migrate(struct cm_id *id, struct cm_channel *to)
{
    struct cm_channel *from = id->channel;

    for (struct cm_event *event; from != to && (event = first_event(id));) {
        struct cm_id *unseen = brought_by(event);

        TAILQ_REMOVE(&from->events, event, link);
        TAILQ_INSERT_TAIL(&to->events, event, link);
        if (unseen)
            unseen->channel = to;
    }
    id->channel = to;
    show_events(from);
}

static struct cm_id *first_id(const struct cm_channel *channel)
{
    struct cm_id *id;

    LIST_FOREACH(id, &channel->process->sim->cm->ids, link)
        if (id->channel == channel) /* NOLINT(clang-analyzer-unix.Malloc): as in first_event() */
            break;
    return id;
}

static void close_channel(void *owner)
{
    struct cm_channel *channel = owner;

    for (struct cm_id *id; (id = first_id(channel));)
        destroy(id);
    LIST_REMOVE(channel, link);
    watch_close(channel->process->sim->endings_epoll, &channel->hangup);
    free(channel);
}

static int open_channel(struct process *process, struct call *call)
{
    struct cm_channel *channel;
    struct stat status;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC))
        return EMFILE;
    if (fchmod(ends[1], SIM_CM_MODE) || fstat(ends[1], &status))
        die("cannot set up a pipe");
    channel = allocate(sizeof(*channel));
    channel->process = process;
    channel->pipe = (struct channel){.fd = ends[1], .inode = status.st_ino};
    channel->hangup = (struct watch){ends[1], channel, close_channel};
    TAILQ_INIT(&channel->events);
    LIST_INSERT_HEAD(&process->sim->cm->channels, channel, link);
    watch_add(process->sim->endings_epoll, &channel->hangup, EPOLLERR);
    call->reply_fd = ends[0];
    return 0;
}

static int respond(const struct cm_channel *channel, const struct command *command,
                   const void *response, size_t size)
{
    uint64_t address =
        command->header.cmd == COMMAND(CREATE_ID) ? command->create.response : command->response;

    return copy_to(channel->process, address, response, MIN(size, command->header.out)) ? 0
                                                                                        : EFAULT;
}

static int create_id(struct cm_channel *channel, const struct command *command)
{
    uint16_t space = command->create.ps;
    bool datagrams = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB;
    struct cm_id *id;

    if (!datagrams && space != RDMA_PS_TCP && space != RDMA_PS_IB)
        return EINVAL;
    id = ucma_create(channel);
    if (!id)
        return ENOMEM;
    id->cookie = command->create.uid;
    id->port_space = space;
    id->datagrams = datagrams || (space == RDMA_PS_IB && command->create.qp_type == IBV_QPT_UD);
    return respond(channel, command, &id->handle, sizeof(id->handle));
}

static int get_event(struct cm_channel *channel, const struct command *command)
{
    struct cm_event *event = TAILQ_FIRST(&channel->events);
    int error = event ? respond(channel, command, &event->body, sizeof(event->body)) : EAGAIN;

    if (error)
        return error;
    event->id->events_reported++;
    TAILQ_REMOVE(&channel->events, event, link);
    free(event);
    return 0;
}

static int set_option(struct cm_id *id, const struct rdma_ucm_set_option *option)
{
    bool is_byte =
        option->optname == RDMA_OPTION_ID_TOS || option->optname == RDMA_OPTION_ID_ACK_TIMEOUT;
    union {
        uint8_t byte;
        int flag;
    } value = {.flag = 0};

    if (option->level != RDMA_OPTION_ID || option->optname > RDMA_OPTION_ID_ACK_TIMEOUT)
        return ENOSYS;
    if (option->optlen != (is_byte ? sizeof(value.byte) : sizeof(value.flag)))
        return EINVAL;
    if (!copy_from(id->channel->process, option->optval, &value, option->optlen))
        return EFAULT;
    if (option->optname == RDMA_OPTION_ID_TOS)
        id->traffic_class = value.byte;
    else if (option->optname == RDMA_OPTION_ID_ACK_TIMEOUT)
        id->ack_timeout = value.byte;
    else if (option->optname == RDMA_OPTION_ID_REUSEADDR)
        id->reuses_source = value.flag;
    else
        id->one_family = value.flag;
    return 0;
}

static int run_on_id(struct cm_channel *channel, struct cm_id *id, const struct command *command)
{
    struct ib_uverbs_qp_attr attributes = {.qp_state = command->attributes.qp_state};
    struct rdma_ucm_query_route_resp route;
    uint32_t reported = id->events_reported;
    int error;

    switch (command->header.cmd) {
    case COMMAND(DESTROY_ID):
        destroy(id);
        return respond(channel, command, &reported, sizeof(reported));
    case COMMAND(MIGRATE_ID):
        migrate(id, channel);
        return respond(channel, command, &reported, sizeof(reported));
    case COMMAND(BIND_IP):
        return cm_bind(id, (union ip_address){.v6 = command->bind.addr});
    case COMMAND(RESOLVE_IP):
        return cm_resolve_address(id, (union ip_address){.v6 = command->resolve.src_addr},
                                  (union ip_address){.v6 = command->resolve.dst_addr});
    case COMMAND(RESOLVE_ROUTE):
        return cm_resolve_route(id);
    case COMMAND(QUERY_ROUTE):
        cm_describe(id, &route);
        return respond(channel, command, &route, sizeof(route));
    case COMMAND(CONNECT):
        return cm_connect(id, &command->connect.conn_param);
    case COMMAND(LISTEN):
        return cm_listen(id, command->listen.backlog);
    case COMMAND(ACCEPT):
        error = cm_accept(id, &command->accept.conn_param);
        if (!error && command->accept.conn_param.valid)
            id->cookie = command->accept.uid;
        return error;
    case COMMAND(REJECT):
        return cm_reject(id, &command->reject);
    case COMMAND(DISCONNECT):
        return cm_disconnect(id);
    case COMMAND(INIT_QP_ATTR):
        error = cm_qp_attributes(id, &attributes);
        return error ? error : respond(channel, command, &attributes, sizeof(attributes));
    case COMMAND(SET_OPTION):
        return set_option(id, &command->option);
    default:
        return command->notify.event == IBV_EVENT_COMM_EST ? cm_establish(id) : EINVAL;
    }
}

static int run(struct cm_channel *channel, const struct command *command)
{
    uint32_t number = command->header.cmd, handle;
    struct cm_id *id;

    if (number == COMMAND(CREATE_ID))
        return create_id(channel, command);
    if (number == COMMAND(GET_EVENT))
        return get_event(channel, command);
    if (number == COMMAND(JOIN_IP_MCAST)) {
        remark(channel->process, "rdma_join_multicast: multicast is not modelled");
        return EOPNOTSUPP;
    }
    /* librdmacm then keeps to the commands for IP addresses, as on a kernel without AF_IB. */
    if (number >= COUNT_OF(id_offsets) || !id_offsets[number])
        return ENOSYS;
    memcpy(&handle, (const char *)command + id_offsets[number], sizeof(handle));
    id = table_get(&channel->process->sim->cm->handles, handle);
    if (!id || id->channel->process != channel->process)
        return ENOENT;
    if (id->channel != channel && number != COMMAND(MIGRATE_ID))
        return EINVAL;
    return run_on_id(channel, id, command);
}

static int write_channel(struct process *process, const struct sim_call *request)
{
    struct command command = {0};
    struct cm_channel *channel;
    int error;

    LIST_FOREACH(channel, &process->sim->cm->channels, link)
        if (channel->pipe.inode == request->channel)
            break;
    if (!channel || channel->process != process)
        return EACCES;
    if (!copy_from(process, request->argument, &command, MIN(request->length, sizeof(command))))
        return EFAULT;
    if (request->length < sizeof(command.header) + command.header.in)
        return EINVAL;
    error = run(channel, &command);
    show_events(channel);
    return error;
}

static void serve(void *owner)
{
    struct caller *caller = owner;
    struct call call = {.reply_fd = -1};
    struct sim_call request;

    if (recv(caller->watch.fd, &request, sizeof(request), 0) == sizeof(request)) {
        struct process *process = process_get(caller->sim, caller->pid);

        call.reply.error = request.kind == SIM_CALL_CM_OPEN ? open_channel(process, &call)
                                                            : write_channel(process, &request);
        call_reply(&call, caller->watch.fd);
    }
    watch_close(caller->sim->calls_epoll, &caller->watch);
    free(caller);
}

static void accept_caller(void *owner)
{
    struct sim *sim = owner;
    struct caller *caller;
    pid_t pid;
    int fd = accept_own_user(sim->cm->listener.fd, &pid);

    if (fd < 0)
        return;
    caller = allocate(sizeof(*caller));
    *caller = (struct caller){sim, {fd, caller, serve}, pid};
    watch_add(sim->calls_epoll, &caller->watch, EPOLLIN);
}

void ucma_open(struct sim *sim)
{
    sim->cm = allocate(sizeof(*sim->cm));
    table_init(&sim->cm->handles, 1, MAX_IDS - 1);
    sim->cm->listener = (struct watch){folder_listen(sim, SIM_CM_NODE), sim, accept_caller};
    watch_add(sim->calls_epoll, &sim->cm->listener, EPOLLIN);
}
