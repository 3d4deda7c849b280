/* What a device says about itself, and the memory of its own that programs map. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernel.h"

#define MAX_SGES      30
#define MMAP_DOORBELL 9 /* the first mapping command that libmlx5 has no meaning for */

/* How to turn the timestamp of a CQE into the time of day. */
static struct mlx5_ib_clock_info describe_clock(const struct sim *sim)
{
    return (struct mlx5_ib_clock_info){.nsec = sim->now_ns + sim->day_ns,
                                       .cycles = sim->now_ns,
                                       .mult = 1,
                                       .mask = INT64_MAX,
                                       .overflow_period = INT64_MAX / 2};
}

void device_init(struct sim *sim, unsigned index)
{
    struct device *device = &sim->devices[index];

    device->sim = sim;
    device->index = index;
    snprintf(device->name, sizeof(device->name), "mlx5_%u", index);
    for (unsigned i = 0; i < sim->options.ports; i++) {
        uint8_t serial = (uint8_t)(index * MAX_PORTS + i + 1);

        device->ports[i] = (struct port){.device = device,
                                         .lid = serial,
                                         .pkey = 0xffff,
                                         .serial = serial,
                                         .number = (uint8_t)(i + 1),
                                         .ipv4_index = FIRST_IPV4_GID,
                                         .has_ipv4 = sim->options.roce,
                                         .up = true};
    }
    TAILQ_INIT(&device->chip_allocations);
    table_init(&device->doorbell_pages, 1, (uint32_t)sim->options.doorbell_pages);
}

void device_map_memory(struct device *device)
{
    const struct sim *sim = device->sim;
    size_t size;

    device->doorbell_offset = roundup(sim->options.on_chip_bytes, sim->page_bytes);
    size = device->doorbell_offset + (sim->options.doorbell_pages + 1) * sim->page_bytes;
    device->bar_fd = memfd_create(device->name, MFD_CLOEXEC);
    if (device->bar_fd < 0 || ftruncate(device->bar_fd, (off_t)size))
        die("cannot create the memory of %s%s", device->name,
            errno == EFBIG ? " (raise ulimit -f)" : "");
    device->bar = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, device->bar_fd, 0);
    if (device->bar == MAP_FAILED)
        die("cannot map the memory of %s", device->name);
    /* Nothing clears on-chip memory on a real device, so it must not happen to be zero here. */
    memset(device->bar, 0xa5, sim->options.on_chip_bytes);
    /* Doorbell pages are numbered from 1, which leaves the first page for this. */
    *(struct mlx5_ib_clock_info *)(device->bar + device->doorbell_offset) = describe_clock(sim);
}

int get_context(struct call *call)
{
    const struct sim *sim = call->context->sim;
    struct mlx5_ib_alloc_ucontext_req_v2 request;
    uint64_t core_support = IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS;
    uint32_t vectors = COMPLETION_VECTORS;
    struct mlx5_ib_alloc_ucontext_resp response = {
        .qp_tab_size = MAX_QPS,
        .bf_reg_size = REGISTER_BYTES,
        .cache_line_size = 64,
        .max_sq_desc_sz = WQE_MAX_BYTES,
        .max_rq_desc_sz = MAX_RECEIVE_BYTES,
        .max_send_wqebb = MAX_RING,
        .max_recv_wr = MAX_RING,
        .max_srq_recv_wr = MAX_RING,
        .num_ports = (uint16_t)sim->options.ports,
        .response_length = call_room(call, UVERBS_ATTR_UHW_OUT, sizeof(response)),
        .cqe_version = 1,
        .clock_info_versions = 1 << MLX5_IB_CLOCK_INFO_V1,
        .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
        .log_uar_size = (uint32_t)__builtin_ctzl(sim->page_bytes),
        .num_uars_per_page = 1,
    };

    DRIVER_IN(call, &request);
    if (call->context->ready || call->bad_argument)
        return EINVAL;
    if (!(request.lib_caps & MLX5_LIB_CAP_DYN_UAR) || !request.max_cqe_version)
        return refuse(call, EOPNOTSUPP, "this libmlx5 is too old; use rdma-core 44 or later");
    call->context->ready = true;
    call_out(call, UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, &vectors, sizeof(vectors));
    call_out(call, UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT, &core_support, sizeof(core_support));
    DRIVER_OUT(call, &response);
    return 0;
}

static struct ib_uverbs_query_device_resp describe(const struct device *device)
{
    const struct options *options = &device->sim->options;

    return (struct ib_uverbs_query_device_resp){
        .fw_ver = (uint64_t)FIRMWARE_MAJOR << 32 | FIRMWARE_MINOR << 16,
        .node_guid = htobe64(device_guid(device)),
        .sys_image_guid = htobe64(device_guid(device)),
        .max_mr_size = UINT64_MAX,
        .page_size_cap = ~UINT64_C(0xfff),
        .vendor_id = 0x02c9,
        .vendor_part_id = 0x1017,
        .max_qp = MAX_QPS,
        /* The ring is the same. Newer kernels count it in requests of four blocks. */
        .max_qp_wr = options->old_kernel ? MAX_RING : MAX_RING / 4,
        .device_cap_flags = IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
                            IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW |
                            IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                            (options->roce ? 0 : IBV_DEVICE_AUTO_PATH_MIG),
        .max_sge = MAX_SGES,
        .max_sge_rd = MAX_SGES,
        .max_cq = MAX_OBJECTS,
        .max_cqe = MAX_CQ_ENTRIES - 1,
        .max_mr = MAX_KEYS,
        .max_mw = MAX_KEYS,
        .max_pd = MAX_OBJECTS,
        .max_qp_rd_atom = 1 << LOG_MAX_READS,
        .max_res_rd_atom = MAX_QPS << LOG_MAX_READS,
        .max_qp_init_rd_atom = 1 << LOG_MAX_READS,
        .atomic_cap = options->no_atomics ? IBV_ATOMIC_NONE : IBV_ATOMIC_HCA,
        .max_ah = MAX_OBJECTS,
        .max_srq = MAX_OBJECTS,
        .max_srq_wr = MAX_RING - 1,
        .max_srq_sge = MAX_RECEIVE_BYTES / WQE_UNIT - 1,
        .max_pkeys = 1,
        .local_ca_ack_delay = 16,
        .phys_port_cnt = (uint8_t)options->ports,
    };
}

int query_device(struct call *call)
{
    struct ib_uverbs_query_device_resp response = describe(call->context->device);

    CORE_OUT(call, &response);
    return 0;
}

int query_device_ex(struct call *call)
{
    struct mlx5_ib_query_device_resp driver = {
        .response_length = call_room(call, UVERBS_ATTR_UHW_OUT, sizeof(driver)),
        .flags = MLX5_IB_QUERY_DEV_RESP_FLAGS_CQE_128B_PAD, /* entries are always written whole */
    };
    struct ib_uverbs_ex_query_device_resp response = {
        .base = describe(call->context->device),
        .response_length = call_room(call, UVERBS_ATTR_CORE_OUT, sizeof(response)),
        .timestamp_mask = INT64_MAX,
        .hca_core_clock = SECOND / 1000, /* in kHz: CQEs are stamped in nanoseconds */
        .max_dm_size = call->context->sim->options.on_chip_bytes,
    };

    response.device_cap_flags_ex = response.base.device_cap_flags;
    CORE_OUT(call, &response);
    DRIVER_OUT(call, &driver);
    return 0;
}

int query_port(struct call *call)
{
    enum {
        DISABLED = 3,
        LINK_UP = 5,
        FOUR_LANES = 2,
        EDR = 32
    };
    const struct options *options = &call->context->sim->options;
    struct ib_uverbs_query_port_resp response;
    struct ib_uverbs_query_port request;
    const struct port *port;

    CORE_IN(call, &request);
    port = device_port(call->context->device, request.port_num);
    if (!port)
        return EINVAL;
    response = (struct ib_uverbs_query_port_resp){
        .port_cap_flags = options->roce ? IBV_PORT_IP_BASED_GIDS : 0,
        .max_msg_sz = MAX_MESSAGE_BYTES,
        .gid_tbl_len = GID_TABLE_SIZE,
        .pkey_tbl_len = 1,
        .lid = options->roce ? 0 : port->lid,
        .sm_lid = !options->roce,
        .state = port->up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = (uint8_t)__builtin_ctzl(options->mtu_bytes / mtu_bytes(0)),
        .max_vl_num = 1,
        .active_width = FOUR_LANES,
        .active_speed = EDR,
        .phys_state = port->up ? LINK_UP : DISABLED,
        .link_layer = options->roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
        .flags = options->roce ? IBV_QPF_GRH_REQUIRED : 0,
    };
    CORE_OUT(call, &response);
    return 0;
}

/* No port belongs to an embedded switch, so every field of the answer is absent. */
int query_switch_port(struct call *call)
{
    uint64_t no_fields = 0;

    if (!device_port(call->context->device,
                     (unsigned)call_value(call, MLX5_IB_ATTR_QUERY_PORT_PORT_NUM)))
        return EINVAL;
    call_out(call, MLX5_IB_ATTR_QUERY_PORT, &no_fields, sizeof(no_fields));
    return 0;
}

/* The firmware's QUERY_HCA_CAP. Capabilities that are not modelled read as absent. */
int query_capabilities(struct call *call)
{
    enum {
        QUERY_HCA_CAP = 0x100,
        GENERAL = 0,
        ATOMIC = 3,
        SIZES = 4 | 8 | 16 | 32
    };
    uint8_t in[16];
    uint8_t out[64] = {0};
    uint8_t *capabilities = out + 16;

    call_in(call, MLX5_IB_ATTR_DEVX_OTHER_CMD_IN, in, sizeof(in), sizeof(in));
    if (load_be(in, 2) != QUERY_HCA_CAP)
        return refuse(call, EOPNOTSUPP, "the only firmware command modelled is QUERY_HCA_CAP");
    switch (load_be(in + 6, 2) >> 1) {
    case GENERAL:
        capabilities[12] = 0x20;          /* a QP can say whether its data lands in order */
        capabilities[37] = LOG_MAX_READS; /* in flight from a DCI */
        capabilities[39] = LOG_MAX_READS; /* and at a DCT */
        break;
    case ATOMIC:
        if (call->context->sim->options.no_atomics)
            break;
        capabilities[8] = 0x40 | 0x02;       /* 8-byte replies are, and can be, in host order */
        store_be(capabilities + 18, 2, 0xf); /* CAS, FAA and their masked forms */
        store_be(capabilities + 22, 2, SIZES);
        store_be(capabilities + 26, 2, SIZES);
        break;
    default:
        break;
    }
    call_out(call, MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT, out, sizeof(out));
    return 0;
}

/* QUERY_QP and QUERY_DCT, of whose answers ibv_query_qp_data_in_order() reads one bit. */
int query_data_order(struct call *call)
{
    enum {
        QUERY_QP = 0x50b,
        QUERY_DCT = 0x713
    };
    const struct qp *qp = qp_find(call, call_value(call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_HANDLE));
    uint8_t in[16];
    uint8_t out[64] = {0};

    if (!qp)
        return EINVAL;
    call_in(call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN, in, sizeof(in), sizeof(in));
    if (load_be(in, 2) != (qp->transport == DCT ? QUERY_DCT : QUERY_QP))
        return refuse(call, EOPNOTSUPP, "only QUERY_QP and QUERY_DCT are modelled");
    if (!sim_of(qp)->options.unordered) {
        if (qp->transport == DCT)
            out[16 + 3] = 0x04;
        else
            out[24 + 11] = 0x20;
    }
    call_out(call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT, out, sizeof(out));
    return 0;
}

/* An offset, in pages, has a command in its second byte and an index in the bytes around it. */
uint64_t doorbell_mmap_offset(const struct sim *sim, uint32_t number)
{
    return ((uint64_t)(number >> 8) << 16 | MMAP_DOORBELL << 8 | (number & 0xff)) * sim->page_bytes;
}

int device_mmap(struct call *call, uint64_t offset, uint64_t length)
{
    const struct device *device = call->context->device;
    size_t page_bytes = device->sim->page_bytes;
    uint64_t pages = offset / page_bytes;
    uint32_t index = (uint32_t)((pages >> 16 & 0xff) << 8 | (pages & 0xff));
    const struct object *page = table_get(&device->doorbell_pages, index);

    call->reply.place = index * page_bytes;
    switch (pages >> 8 & 0xff) {
    case MLX5_IB_MMAP_DEVICE_MEM:
        if (length > device->doorbell_offset ||
            call->reply.place > device->doorbell_offset - length)
            return EINVAL;
        break;
    case MLX5_IB_MMAP_CLOCK_INFO:
        if (index != MLX5_IB_CLOCK_INFO_V1 || length > page_bytes)
            return EINVAL;
        call->reply.place = device->doorbell_offset;
        break;
    case MMAP_DOORBELL:
        if (!page || page->context != call->context || length > page_bytes)
            return EINVAL;
        call->reply.place += device->doorbell_offset;
        break;
    default:
        return EOPNOTSUPP;
    }
    call->reply_fd = fcntl(device->bar_fd, F_DUPFD_CLOEXEC, 0);
    return call->reply_fd < 0 ? errno : 0;
}
