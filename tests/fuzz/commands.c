/*
 * The simulator's commands and control lines, served by a simulator inside this process. The
 * calling program's memory is one array, from address zero, and no signal is sent.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/un.h>
#include <unistd.h>

#include "cm.h"
#include "fuzz/fuzz.h"

#define OUTPUT 2048 /* where the seeds have their replies put */
#define HELD   32   /* descriptors */

/* Besides enum sim_call_kind. The part of an ioctl or a write is the memory, header first. */
#define CONTROL_LINE (SIM_CALL_CM_WRITE + 1)

static struct sim sim;
static uint8_t memory[4096];

static ssize_t copy(bool writes, const struct iovec *local, const struct iovec *remote,
                    size_t count)
{
    ssize_t total = 0;

    for (size_t i = 0; i < count; i++) {
        uintptr_t at = (uintptr_t)remote[i].iov_base;
        size_t len = remote[i].iov_len;

        if (len > sizeof(memory) || at > sizeof(memory) - len) {
            errno = EFAULT;
            return -1;
        }
        memcpy(writes ? memory + at : local[i].iov_base, writes ? local[i].iov_base : memory + at,
               len);
        total += (ssize_t)len;
    }
    return total;
}

__typeof__(process_vm_readv) __wrap_process_vm_readv, __wrap_process_vm_writev;
int __wrap_kill(pid_t pid, int number);

ssize_t __wrap_process_vm_readv(pid_t pid, const struct iovec *local, unsigned long count,
                                const struct iovec *remote, unsigned long remotes,
                                unsigned long flags)
{
    require(pid == getpid() && count == remotes && !flags);
    return copy(false, local, remote, count);
}

ssize_t __wrap_process_vm_writev(pid_t pid, const struct iovec *local, unsigned long count,
                                 const struct iovec *remote, unsigned long remotes,
                                 unsigned long flags)
{
    require(pid == getpid() && count == remotes && !flags);
    return copy(true, local, remote, count);
}

/* The simulator may kill only a program that uses it. */
int __wrap_kill(pid_t pid, int number)
{
    require(pid == getpid() && number);
    return 0;
}

static struct sockaddr_un address_of(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "%s/%s", sim.folder, name);
    return address;
}

static void remove_folder(void)
{
    unlink(address_of("uverbs0").sun_path);
    unlink(address_of(CONTROL_SOCKET).sun_path);
    unlink(address_of(SIM_CM_NODE).sun_path);
    rmdir(sim.folder);
}

static void start(void)
{
    sim.options = (struct options){.devices = 1,
                                   .ports = 2,
                                   .mtu_bytes = 4096,
                                   .on_chip_bytes = 8192,
                                   .doorbell_pages = 4,
                                   .memlock_bytes = UINT64_MAX};
    TAILQ_INIT(&sim.processes);
    TAILQ_INIT(&sim.departed);
    table_init(&sim.objects, 1, 16);
    table_init(&sim.qps, 0x100, 4);
    table_init(&sim.keys, 0x100, 4);
    sim.page_bytes = (size_t)getpagesize();
    device_init(&sim, 0);
    device_map_memory(&sim.devices[0]);
    snprintf(sim.folder, sizeof(sim.folder), "/tmp/rdmx-fuzz.XXXXXX");
    require(mkdtemp(sim.folder));
    atexit(remove_folder);
    signal(SIGPIPE, SIG_IGN);
    server_open(&sim);
    ucma_open(&sim);
    control_open(&sim);
}

static void serve(int epoll)
{
    for (struct epoll_event event; epoll_wait(epoll, &event, 1, 0) == 1;) {
        const struct watch *watch = event.data.ptr;

        watch->ready(watch->owner);
        process_sweep(&sim);
    }
}

static int dial(const char *name)
{
    struct sockaddr_un address = address_of(name);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    require(fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0);
    return fd;
}

static bool ask(int fd, const void *request, size_t len, void *reply, size_t reply_len)
{
    send(fd, request, len, MSG_NOSIGNAL);
    serve(sim.calls_epoll);
    return recv(fd, reply, reply_len, 0) > 0;
}

/* Returns the program's end of a new event channel. */
static int open_channel(void)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } control;
    struct sim_call call = {.kind = SIM_CALL_CM_OPEN};
    struct msghdr message = {.msg_control = &control, .msg_controllen = sizeof(control)};
    int fd = dial(SIM_CM_NODE), channel;

    send(fd, &call, sizeof(call), MSG_NOSIGNAL);
    serve(sim.calls_epoll);
    require(recvmsg(fd, &message, 0) == 0 && CMSG_FIRSTHDR(&message));
    memcpy(&channel, CMSG_DATA(&control.header), sizeof(channel));
    close(fd);
    return channel;
}

static bool takes_write(size_t len)
{
    struct sim_call call = {SIM_CALL_CM_WRITE, 0, len, LIST_FIRST(&sim.cm->channels)->pipe.inode};
    struct sim_reply reply;
    int fd = dial(SIM_CM_NODE);
    bool taken = ask(fd, &call, sizeof(call), &reply, sizeof(reply)) && reply.error == 0;

    close(fd);
    return taken;
}

static bool obeys(int device, int control, struct part part)
{
    struct sim_call call = {.kind = part.kind};
    struct sim_reply reply;
    char first;

    if (part.kind == CONTROL_LINE)
        return ask(control, part.data, part.len, &first, 1) && first != 'e';
    fuzz_fill(memory, sizeof(memory), part.data, part.len);
    if (part.kind == SIM_CALL_CM_WRITE)
        return takes_write(part.len);
    if (part.kind != SIM_CALL_IOCTL) {
        memcpy(&call.argument, memory, 8);
        memcpy(&call.length, memory + 8, 8);
    }
    return ask(device, &call, sizeof(call), &reply, sizeof(reply)) && reply.error == 0;
}

/* Whoever looks in /proc holds a file for a moment, so closing it may not end its events. */
static void serve_endings(void)
{
    int held[HELD];

    for (int fd = 0; fd < HELD; fd++)
        held[fd] = fcntl(fd, F_DUPFD_CLOEXEC, HELD);
    serve(sim.calls_epoll);
    serve(sim.endings_epoll);
    for (int fd = 0; fd < HELD; fd++)
        if (held[fd] >= 0)
            close(held[fd]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    struct process *process;
    bool sound = true;

    if (!sim.page_bytes)
        start();
    sim.objects.next = sim.qps.next = sim.keys.next = sim.devices[0].doorbell_pages.next = 0;
    sim.cm->handles.next = 0;

    int device = dial("uverbs0"), control = dial(CONTROL_SOCKET), channel = open_channel();

    for (struct part part; parts_next(&data, &len, &part);)
        sound &= obeys(device, control, part);
    fuzz_accepted += sound;
    close(device);
    close(control);
    close(channel);
    serve_endings();
    require(LIST_EMPTY(&sim.cm->ids) && LIST_EMPTY(&sim.cm->channels));
    for (uint32_t i = 0; i < sim.objects.size; i++)
        require(!sim.objects.slots[i]);
    while ((process = TAILQ_FIRST(&sim.departed))) {
        TAILQ_REMOVE(&sim.departed, process, link);
        free(process);
    }
    return 0;
}

/* An attribute of a seed: an input if it has data, an output if only a length, else a value. */
struct argument {
    uint16_t id;
    uint16_t len;
    const void *data;
    uint64_t value;
};

#define VALUE(id, value) ((struct argument){(id), 0, NULL, (value)})
#define ROOM(id)         ((struct argument){(id), 64, NULL, OUTPUT})
#define INPUT(id, type, ...)                                                                       \
    ((struct argument){(id), sizeof(struct type), &(struct type){__VA_ARGS__}, 0})
#define CORE(name, ...)   INPUT(UVERBS_ATTR_CORE_IN, ib_uverbs_##name, __VA_ARGS__)
#define DRIVER(name, ...) INPUT(UVERBS_ATTR_UHW_IN, mlx5_ib_##name, __VA_ARGS__)

#define METHOD(seed, object, method, ...)                                                          \
    add_ioctl((seed), (object), (method), (struct argument[]){__VA_ARGS__},                        \
              COUNT_OF(((struct argument[]){__VA_ARGS__})))
#define COMMAND(seed, name, ...)                                                                   \
    METHOD((seed), UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE,                               \
           VALUE(UVERBS_ATTR_WRITE_CMD, IB_USER_VERBS_CMD_##name), ROOM(UVERBS_ATTR_CORE_OUT),     \
           __VA_ARGS__)

static void add_ioctl(struct parts *seed, uint16_t object, uint16_t method,
                      const struct argument *arguments, uint16_t count)
{
    struct ib_uverbs_ioctl_hdr header = {
        .object_id = object, .method_id = method, .num_attrs = count};
    size_t end = header.length = sizeof(header) + count * sizeof(struct ib_uverbs_attr);
    uint8_t image[OUTPUT], *at = mempcpy(image, &header, sizeof(header));

    for (const struct argument *next = arguments; next < arguments + count; next++) {
        struct ib_uverbs_attr attribute = {
            .attr_id = next->id, .len = next->len, .data = next->value};

        if (next->data && next->len <= sizeof(attribute.data)) {
            memcpy(&attribute.data, next->data, next->len);
        } else if (next->data) {
            attribute.data = end;
            memcpy(image + end, next->data, next->len);
            end += next->len;
        }
        at = mempcpy(at, &attribute, sizeof(attribute));
    }
    parts_add(seed, SIM_CALL_IOCTL, image, end);
}

/* Handles are given out in order: the PD is 1. */
static void add_opening(struct parts *seed)
{
    seed->len = 0;
    METHOD(seed, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT,
           DRIVER(alloc_ucontext_req_v2, .max_cqe_version = 1, .lib_caps = MLX5_LIB_CAP_DYN_UAR));
    METHOD(seed, UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC,
           VALUE(UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE, 0));
    COMMAND(seed, ALLOC_PD, ROOM(UVERBS_ATTR_UHW_OUT));
}

static void add_queues(struct parts *seed)
{
    METHOD(seed, MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC,
           VALUE(MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, 0));
    COMMAND(seed, CREATE_CQ, CORE(create_cq, .cqe = 15, .comp_channel = -1),
            DRIVER(create_cq, .cqe_size = 64));
    COMMAND(seed, CREATE_SRQ, CORE(create_srq, .pd_handle = 1, .max_wr = 3, .max_sge = 1),
            DRIVER(create_srq, 0));
    COMMAND(seed, CREATE_QP,
            CORE(create_qp, .pd_handle = 1, .send_cq_handle = 3, .recv_cq_handle = 3,
                 .srq_handle = 4, .is_srq = 1, .qp_type = IBV_QPT_RC),
            DRIVER(create_qp, .sq_wqe_count = 4, .bfreg_index = 1));
    COMMAND(
        seed, MODIFY_QP,
        CORE(modify_qp, .qp_handle = 5, .qp_state = IBV_QPS_INIT, .port_num = 1,
             .attr_mask = IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS));
    COMMAND(seed, MODIFY_QP,
            CORE(modify_qp, .qp_handle = 5, .qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024,
                 .dest = {.dlid = 1, .port_num = 1},
                 .attr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                              IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    parts_add(seed, CONTROL_LINE, "fatal mlx5_0", 12);
    COMMAND(seed, QUERY_QP, CORE(query_qp, .qp_handle = 5));
    COMMAND(seed, DESTROY_QP, CORE(destroy_qp, .qp_handle = 5));
    COMMAND(seed, DESTROY_CQ, CORE(destroy_cq, .cq_handle = 3));
}

static void add_memory(struct parts *seed)
{
    METHOD(seed, UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC, VALUE(UVERBS_ATTR_ALLOC_DM_HANDLE, 0),
           VALUE(UVERBS_ATTR_ALLOC_DM_LENGTH, 256), VALUE(UVERBS_ATTR_ALLOC_DM_ALIGNMENT, 6));
    METHOD(seed, UVERBS_OBJECT_MR, UVERBS_METHOD_DM_MR_REG, VALUE(UVERBS_ATTR_REG_DM_MR_HANDLE, 0),
           VALUE(UVERBS_ATTR_REG_DM_MR_OFFSET, 0), VALUE(UVERBS_ATTR_REG_DM_MR_LENGTH, 256),
           VALUE(UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS, IBV_ACCESS_ZERO_BASED),
           VALUE(UVERBS_ATTR_REG_DM_MR_PD_HANDLE, 1), VALUE(UVERBS_ATTR_REG_DM_MR_DM_HANDLE, 2));
    parts_add(seed, SIM_CALL_MMAP,
              (uint64_t[]){(uint64_t)getpagesize() * MLX5_IB_MMAP_DEVICE_MEM << 8, 4096}, 16);
    COMMAND(seed, REG_MR,
            CORE(reg_mr, .pd_handle = 1, .start = (uintptr_t)memory, .hca_va = (uintptr_t)memory,
                 .length = 64));
    COMMAND(seed, DEREG_MR, CORE(dereg_mr, .mr_handle = 3));
    COMMAND(seed, QUERY_PORT, CORE(query_port, .port_num = 1));
}

#define WRITE(seed, name, type, ...)                                                               \
    add_write((seed), RDMA_USER_CM_CMD_##name, &(struct rdma_ucm_##type){__VA_ARGS__},             \
              sizeof(struct rdma_ucm_##type))

static void add_write(struct parts *seed, uint32_t command, const void *body, uint16_t len)
{
    struct rdma_ucm_cmd_hdr header = {command, len, 512};
    uint8_t image[OUTPUT];

    memcpy(mempcpy(image, &header, sizeof(header)), body, len);
    parts_add(seed, SIM_CALL_CM_WRITE, image, sizeof(header) + len);
}

/* Identifier 1 listens, 2 calls it, and the request brings 3. */
static void add_connection(struct parts *seed)
{
    struct sockaddr_in6 service = {AF_INET6, 7, 0, IN6ADDR_LOOPBACK_INIT, 0};

    seed->len = 0;
    for (uint64_t id = 1; id <= 2; id++)
        WRITE(seed, CREATE_ID, create_id, .uid = id, .response = OUTPUT, .ps = RDMA_PS_TCP);
    WRITE(seed, BIND_IP, bind_ip, .id = 1, .addr = service);
    WRITE(seed, LISTEN, listen, .id = 1);
    WRITE(seed, SET_OPTION, set_option, .id = 2, .optlen = 1);
    WRITE(seed, RESOLVE_IP, resolve_ip, .id = 2, .dst_addr = service);
    WRITE(seed, RESOLVE_ROUTE, resolve_route, .id = 2);
    WRITE(seed, CONNECT, connect, .id = 2, .conn_param = {.valid = 1, .private_data_len = 8});
    WRITE(seed, GET_EVENT, get_event, .response = OUTPUT);
    WRITE(seed, QUERY_ROUTE, query, .id = 3, .response = OUTPUT);
    WRITE(seed, INIT_QP_ATTR, init_qp_attr, .id = 3, .response = OUTPUT, .qp_state = IBV_QPS_RTR);
    WRITE(seed, ACCEPT, accept, .id = 3, .uid = 3, .conn_param.valid = 1);
    WRITE(seed, ACCEPT, accept, .id = 2);
    WRITE(seed, MIGRATE_ID, migrate_id, .id = 3, .response = OUTPUT);
    WRITE(seed, DISCONNECT, disconnect, .id = 2);
    WRITE(seed, DESTROY_ID, destroy_id, .id = 3, .response = OUTPUT);
}

void fuzz_seeds(seed_fn *add)
{
    static const char *const lines[] = {"port mlx5_0:2 down", "port mlx5_0:2 up", "counters self",
                                        "kill self 1K", "kill self 0"};
    struct parts seed;

    add_opening(&seed);
    add_queues(&seed);
    add(seed.bytes, seed.len);
    add_opening(&seed);
    add_memory(&seed);
    add(seed.bytes, seed.len);
    add_connection(&seed);
    add(seed.bytes, seed.len);
    seed.len = 0;
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        parts_add(&seed, CONTROL_LINE, lines[i], strlen(lines[i]));
    add(seed.bytes, seed.len);
}
