/* Unpacks the ioctls that libibverbs would have sent to the kernel. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernel.h"

#define EXTENDED(command)      (IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_##command)
#define LEGACY(command)        IB_USER_VERBS_CMD_##command
#define METHOD(object, method) ((uint32_t)(object) << 16 | (method))

/* An entry without a function is a feature of real devices that is not modelled. */
struct handler {
    uint32_t id;
    const char *verb;
    int (*run)(struct call *call);
};

static int invoke_command(struct call *call);

static const struct handler commands[] = {
    {LEGACY(QUERY_DEVICE), "ibv_query_device", query_device},
    {EXTENDED(QUERY_DEVICE), "ibv_query_device_ex", query_device_ex},
    {LEGACY(QUERY_PORT), "ibv_query_port", query_port},
    {LEGACY(ALLOC_PD), "ibv_alloc_pd", alloc_pd},
    {LEGACY(DEALLOC_PD), "ibv_dealloc_pd", dealloc_pd},
    {LEGACY(CREATE_AH), "ibv_create_ah", create_ah},
    {LEGACY(DESTROY_AH), "ibv_destroy_ah", destroy_ah},
    {LEGACY(REG_MR), "ibv_reg_mr", reg_mr},
    {LEGACY(DEREG_MR), "ibv_dereg_mr", dereg_mr},
    {LEGACY(REREG_MR), "ibv_rereg_mr", rereg_mr},
    {LEGACY(ALLOC_MW), "ibv_alloc_mw", alloc_mw},
    {LEGACY(DEALLOC_MW), "ibv_dealloc_mw", dealloc_mw},
    {LEGACY(CREATE_COMP_CHANNEL), "ibv_create_comp_channel", create_comp_channel},
    {LEGACY(CREATE_CQ), "ibv_create_cq", create_cq},
    {EXTENDED(CREATE_CQ), "ibv_create_cq_ex", create_cq_ex},
    {LEGACY(RESIZE_CQ), "ibv_resize_cq", resize_cq},
    {LEGACY(DESTROY_CQ), "ibv_destroy_cq", destroy_cq},
    {LEGACY(CREATE_QP), "ibv_create_qp", create_qp},
    {EXTENDED(CREATE_QP), "ibv_create_qp_ex", create_qp_ex},
    {LEGACY(QUERY_QP), "ibv_query_qp", query_qp},
    {LEGACY(MODIFY_QP), "ibv_modify_qp", modify_qp},
    {EXTENDED(MODIFY_QP), "ibv_modify_qp", modify_qp},
    {LEGACY(DESTROY_QP), "ibv_destroy_qp", destroy_qp},
    {LEGACY(CREATE_SRQ), "ibv_create_srq", create_srq},
    {LEGACY(MODIFY_SRQ), "ibv_modify_srq", modify_srq},
    {LEGACY(QUERY_SRQ), "ibv_query_srq", query_srq},
    {LEGACY(DESTROY_SRQ), "ibv_destroy_srq", destroy_srq},
    {LEGACY(OPEN_XRCD), "ibv_open_xrcd", open_xrcd},
    {LEGACY(CLOSE_XRCD), "ibv_close_xrcd", close_xrcd},
    {LEGACY(CREATE_XSRQ), "ibv_create_srq_ex", create_xrc_srq},
    {LEGACY(OPEN_QP), "ibv_open_qp", open_qp},
    {EXTENDED(MODIFY_CQ), "ibv_modify_cq", NULL},
    {LEGACY(ATTACH_MCAST), "ibv_attach_mcast", NULL},
    {EXTENDED(CREATE_FLOW), "ibv_create_flow", NULL},
    {EXTENDED(CREATE_WQ), "ibv_create_wq", NULL},
    {0},
};

static const struct handler methods[] = {
    {METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE), "a command", invoke_command},
    {METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT), "ibv_open_device", get_context},
    {METHOD(UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC), "ibv_open_device",
     alloc_async_fd},
    {METHOD(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC), "ibv_alloc_dm", alloc_dm},
    {METHOD(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_FREE), "ibv_free_dm", free_dm},
    {METHOD(UVERBS_OBJECT_MR, UVERBS_METHOD_DM_MR_REG), "ibv_reg_dm_mr", reg_dm_mr},
    {METHOD(UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR), "ibv_reg_dmabuf_mr", reg_dmabuf_mr},
    {METHOD(UVERBS_OBJECT_DEVICE, MLX5_IB_METHOD_QUERY_PORT), "mlx5dv_query_port",
     query_switch_port},
    {METHOD(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC), "allocating a doorbell page",
     alloc_doorbell_page},
    {METHOD(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY), "freeing a doorbell page",
     free_doorbell_page},
    {METHOD(MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER), "mlx5dv_devx_general_cmd",
     query_capabilities},
    {METHOD(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_QUERY), "mlx5dv_devx_qp_query",
     query_data_order},
    {0},
};

static struct ib_uverbs_attr *find_attribute(struct call *call, unsigned id)
{
    for (unsigned i = 0; i < call->count; i++)
        if (call->attributes[i].attr_id == id)
            return &call->attributes[i];
    return NULL;
}

static struct ib_uverbs_attr *need_attribute(struct call *call, unsigned id)
{
    struct ib_uverbs_attr *attribute = find_attribute(call, id);

    call->bad_argument |= !attribute;
    return attribute;
}

/* Where the caller keeps the attribute's own 64-bit value. */
static uint64_t value_address(const struct call *call, const struct ib_uverbs_attr *attribute)
{
    return call->address + (size_t)(attribute - call->attributes) * sizeof(*attribute) +
           offsetof(struct ib_uverbs_attr, data);
}

void call_in(struct call *call, unsigned id, void *to, size_t size, size_t least)
{
    const struct ib_uverbs_attr *attribute = find_attribute(call, id);

    memset(to, 0, size);
    if (!attribute || attribute->len < least)
        call->bad_argument |= least > 0;
    else if (attribute->len <= sizeof(attribute->data))
        memcpy(to, &attribute->data, MIN(size, attribute->len));
    else if (!copy_from(call->context->process, attribute->data, to, MIN(size, attribute->len)))
        call->bad_argument = true;
}

uint64_t call_value(struct call *call, unsigned id)
{
    const struct ib_uverbs_attr *attribute = need_attribute(call, id);
    uint32_t narrow;

    if (!attribute)
        return 0;
    memcpy(&narrow, &attribute->data, sizeof(narrow));
    return attribute->len == sizeof(narrow) ? narrow : attribute->data;
}

uint32_t call_room(struct call *call, unsigned id, size_t wanted)
{
    const struct ib_uverbs_attr *attribute = find_attribute(call, id);

    return attribute ? (uint32_t)MIN(wanted, attribute->len) : 0;
}

/* A newer library may offer more room than we have fields for, and expects zeroes there. */
void call_out(struct call *call, unsigned id, const void *from, size_t size)
{
    const struct ib_uverbs_attr *attribute = find_attribute(call, id);
    uint8_t *padded;

    if (!attribute || !attribute->len)
        return;
    padded = allocate(attribute->len);
    memcpy(padded, from, MIN(size, attribute->len));
    call->bad_argument |= !copy_to(call->context->process, attribute->data, padded, attribute->len);
    free(padded);
}

void call_out_handle(struct call *call, unsigned id, const struct object *object)
{
    const struct ib_uverbs_attr *attribute = need_attribute(call, id);
    uint64_t handle = object->handle;

    if (attribute &&
        !copy_to(call->context->process, value_address(call, attribute), &handle, sizeof(handle)))
        call->bad_argument = true;
}

/* An attribute with a length points at a 32-bit field for the number; one without holds it. */
void call_out_fd(struct call *call, unsigned id, int fd)
{
    const struct ib_uverbs_attr *attribute = need_attribute(call, id);

    call->reply_fd = fd;
    if (!attribute)
        return;
    call->reply.place = attribute->len ? attribute->data : value_address(call, attribute);
    call->reply.fd_bytes = attribute->len ? sizeof(int32_t) : sizeof(int64_t);
}

__attribute__((format(printf, 3, 0))) static void explain(const struct call *call, bool mistake,
                                                          const char *format, va_list arguments)
{
    char why[256];

    /* What could not be read of a dying caller looks like its mistake. */
    if (context_is_lost(call->context))
        return;
    vsnprintf(why, sizeof(why), format, arguments);
    (mistake ? violation : remark)(call->context->process, "%s: %s", call->verb, why);
}

int refuse(struct call *call, int error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    explain(call, error != EOPNOTSUPP && error != ENOMEM, format, arguments);
    va_end(arguments);
    return error;
}

int decline(struct call *call, int error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    explain(call, false, format, arguments);
    va_end(arguments);
    return error;
}

static int run_handler(struct call *call, const struct handler *table, uint64_t id, int unknown)
{
    while (table->verb && table->id != id)
        table++;
    if (!table->verb)
        return unknown;
    call->verb = table->verb;
    if (!table->run)
        return refuse(call, EOPNOTSUPP, "this verb is not modelled");
    if (!call->context->ready && table->run != get_context)
        return EINVAL;
    return table->run(call);
}

static int invoke_command(struct call *call)
{
    return run_handler(call, commands, call_value(call, UVERBS_ATTR_WRITE_CMD), EOPNOTSUPP);
}

static int run_ioctl(struct call *call, uint64_t address)
{
    struct process *process = call->context->process;
    struct ib_uverbs_ioctl_hdr header;
    int error;

    if (!copy_from(process, address, &header, sizeof(header)))
        return EFAULT;
    if (header.num_attrs > MAX_ATTRIBUTES ||
        header.length != sizeof(header) + header.num_attrs * sizeof(*call->attributes))
        return EINVAL;
    call->address = address + sizeof(header);
    call->count = header.num_attrs;
    if (!copy_from(process, call->address, call->attributes, header.length - sizeof(header)))
        return EFAULT;
    /* This answer makes libibverbs use the older command, if the method has one. */
    error = run_handler(call, methods, METHOD(header.object_id, header.method_id), EPROTONOSUPPORT);
    if (call->trespassed)
        return EACCES;
    return call->bad_argument ? EINVAL : error;
}

bool call_reply(struct call *call, int fd)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } control = {.room = {0}};
    struct iovec iov = {&call->reply, sizeof(call->reply)};
    struct msghdr message = {.msg_iov = &iov, .msg_iovlen = 1};
    bool sent;

    if (call->reply_fd >= 0 && !call->reply.error) {
        control.header.cmsg_len = CMSG_LEN(sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &call->reply_fd, sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = sizeof(control);
    }
    sent = sendmsg(fd, &message, MSG_NOSIGNAL) >= 0;
    if (call->reply_fd >= 0)
        close(call->reply_fd);
    return sent;
}

static bool has_unfinished_requests(const struct process *process)
{
    const struct context *context;
    const struct object *object;

    TAILQ_FOREACH(context, &process->contexts, link)
        TAILQ_FOREACH(object, &context->objects, link)
            if (object->kind == KIND_QP && ((const struct qp *)object)->sq.running)
                return true;
    return false;
}

void uverbs_serve(void *owner)
{
    struct context *context = owner;
    struct call call = {.context = context, .reply_fd = -1};
    struct sim_call request;

    if (context->closed ||
        recv(context->calls.fd, &request, sizeof(request), 0) != sizeof(request)) {
        context_mark_closed(context);
        return;
    }
    if (request.kind == SIM_CALL_MMAP)
        call.reply.error = device_mmap(&call, request.argument, request.length);
    else if (request.kind == SIM_CALL_IOCTL)
        call.reply.error = run_ioctl(&call, request.argument);
    else if (request.kind == SIM_CALL_JOURNAL)
        call.reply.error = journal_open(&call);
    else if (request.kind == SIM_CALL_INHERIT)
        context->ready = context->inherited = true;
    else if (has_unfinished_requests(context->process))
        call.reply.error = EAGAIN;
    if (!call_reply(&call, context->calls.fd))
        context_mark_closed(context);
}
