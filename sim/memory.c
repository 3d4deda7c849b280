/* Protection domains, memory regions and on-chip memory. */
#include <inttypes.h>

#include "kernel.h"

#define CHIP_LOG_UNIT 6
#define WRITE_ACCESS  (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define KNOWN_ACCESS                                                                               \
    (IBV_ACCESS_LOCAL_WRITE | WRITE_ACCESS | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND |         \
     IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB | IB_UVERBS_ACCESS_OPTIONAL_RANGE)

int alloc_pd(struct call *call)
{
    struct object *pd = object_create(call->context, KIND_PD, sizeof(*pd));

    if (!pd)
        return ENOMEM;
    CORE_OUT(call, &pd->handle);
    DRIVER_OUT(call, &pd->handle);
    return 0;
}

int dealloc_pd(struct call *call)
{
    struct ib_uverbs_dealloc_pd request;

    CORE_IN(call, &request);
    return object_destroy(call, KIND_PD, request.pd_handle);
}

static int check_access(struct call *call, uint64_t access)
{
    if (access & IBV_ACCESS_ON_DEMAND)
        return refuse(call, EOPNOTSUPP, "on-demand paging is not modelled");
    if (access & ~(uint64_t)KNOWN_ACCESS)
        return refuse(call, EINVAL, "unknown access flags in %#" PRIx64, access);
    if (access & WRITE_ACCESS && !(access & IBV_ACCESS_LOCAL_WRITE))
        return refuse(call, EINVAL, "REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE");
    return 0;
}

static void release_mr(struct object *object)
{
    struct mr *mr = (struct mr *)object;

    if (mr->memory.process)
        journal_forget(mr);
    owner_of(object)->locked_bytes -= mr->locked_bytes;
    object->context->sim->closed_keys[(mr->key >> 8) % MAX_KEYS] =
        (struct closed_key){mr->key, object->context->serial};
    table_remove(&object->context->sim->keys, mr->key >> 8);
}

static struct mr *create_mr(struct object *pd, struct span memory, uint32_t access)
{
    struct sim *sim = pd->context->sim;
    struct mr *mr = object_create(pd->context, KIND_MR, sizeof(*mr));

    if (!mr)
        return NULL;
    mr->key = table_add(&sim->keys, mr) << 8;
    if (!mr->key) {
        object_free(&mr->object);
        return NULL;
    }
    mr->key |= sim->key_variant++;
    mr->object.release = release_mr;
    mr->pd = pd;
    mr->memory = memory;
    mr->access = access;
    object_use(&mr->object, pd);
    if (memory.process)
        journal_watch(mr);
    return mr;
}

static int check_registration(struct call *call, const struct ib_uverbs_reg_mr *request,
                              uint64_t *files)
{
    struct span memory = {call->context->process, request->start, request->length, NULL};
    size_t page_bytes = call->context->sim->page_bytes;
    bool writable = request->access_flags & IBV_ACCESS_LOCAL_WRITE;
    int error = check_access(call, request->access_flags);

    if (error)
        return error;
    if (!request->length || request->start > INT64_MAX || request->length > INT64_MAX)
        return refuse(call, EINVAL, "the range is empty or wraps around");
    if ((request->start ^ request->hca_va) & (page_bytes - 1))
        return refuse(call, EINVAL, "the address and the iova must share their offset in a page");
    if (!process_has_mapped(memory, writable, files))
        return refuse(call, EFAULT, "%#" PRIx64 "+%" PRIu64 " is not all mapped%s",
                      (uint64_t)request->start, (uint64_t)request->length,
                      writable ? " for writing" : "");
    return 0;
}

int reg_mr(struct call *call)
{
    struct process *process = call->context->process;
    const struct sim *sim = call->context->sim;
    struct ib_uverbs_reg_mr_resp response;
    struct ib_uverbs_reg_mr request;
    struct object *pd;
    uint64_t locked, files = 0;
    struct mr *mr;
    int error;

    CORE_IN(call, &request);
    pd = object_find(call, KIND_PD, request.pd_handle);
    error = pd ? check_registration(call, &request, &files) : EINVAL;
    if (error)
        return error;
    locked = roundup(request.start % sim->page_bytes + request.length, sim->page_bytes);
    if (locked > sim->options.memlock_bytes - process->locked_bytes)
        return refuse(call, ENOMEM, "the process would pass the limit that --memlock set");
    mr = create_mr(pd, (struct span){process, request.start, request.length, NULL},
                   request.access_flags);
    if (!mr)
        return ENOMEM;
    /* For host memory only the iova counts, whatever ZERO_BASED says. */
    mr->iova = request.hca_va;
    mr->files = files;
    mr->locked_bytes = locked;
    process->locked_bytes += locked;
    response = (struct ib_uverbs_reg_mr_resp){
        .mr_handle = mr->object.handle, .lkey = mr->key, .rkey = mr->key};
    CORE_OUT(call, &response);
    return 0;
}

int dereg_mr(struct call *call)
{
    struct ib_uverbs_dereg_mr request;

    CORE_IN(call, &request);
    return object_destroy(call, KIND_MR, request.mr_handle);
}

struct mr *mr_find(const struct sim *sim, uint32_t key)
{
    struct mr *mr = table_get(&sim->keys, key >> 8);

    return mr && mr->key == key ? mr : NULL;
}

bool mr_was_revoked(const struct context *user, uint32_t key)
{
    const struct closed_key *closed = &user->sim->closed_keys[(key >> 8) % MAX_KEYS];

    return key && closed->key == key && closed->context_serial != user->serial;
}

const char *mr_translate(const struct object *pd, struct segment segment, unsigned access,
                         struct span *span)
{
    struct mr *mr = mr_find(pd->context->sim, segment.key);
    uint64_t offset;

    if (!mr)
        return "names no registered region";
    if (mr->pd != pd)
        return "belongs to another protection domain";
    if (access & ~mr->access)
        return "was not registered with the access that this needs";
    offset = segment.address - mr->iova;
    if (segment.length > mr->memory.length || offset > mr->memory.length - segment.length)
        return "does not cover the range";
    *span = (struct span){mr->memory.process, mr->memory.address + offset, segment.length, mr};
    return NULL;
}

static void release_chip_memory(struct object *object)
{
    TAILQ_REMOVE(&object->context->device->chip_allocations, (struct chip_memory *)object, link);
}

/*
 * libmlx5 maps whole pages from the one in which the memory starts, but only as many as its
 * length needs. A range that straddled one more would fault.
 */
static uint64_t mappable_offset(uint64_t offset, uint64_t length, uint64_t alignment, size_t page)
{
    offset = roundup(offset, alignment);
    return offset % page + length > roundup(length, page) ? roundup(offset, page) : offset;
}

int alloc_dm(struct call *call)
{
    struct device *device = call->context->device;
    const struct sim *sim = device->sim;
    uint64_t length = call_value(call, UVERBS_ATTR_ALLOC_DM_LENGTH);
    uint64_t log_alignment = MAX(call_value(call, UVERBS_ATTR_ALLOC_DM_ALIGNMENT), CHIP_LOG_UNIT);
    struct chip_memory *memory;
    struct chip_memory *next;
    uint64_t offset = 0;
    uint64_t type;
    uint16_t page;

    call_in(call, MLX5_IB_ATTR_ALLOC_DM_REQ_TYPE, &type, sizeof(type), 0);
    if (type)
        return refuse(call, EOPNOTSUPP, "steering memory is not modelled");
    if (!length || log_alignment > 30)
        return refuse(call, EINVAL, "the length is zero, or the alignment is above 2^30");
    /* Programs find out what there is by asking for it. */
    if (length > sim->options.on_chip_bytes)
        return decline(call, EINVAL,
                       "%" PRIu64 " bytes are more than the device's %" PRIu64
                       "; --on-chip gives it more",
                       length, sim->options.on_chip_bytes);
    length = roundup(length, 1 << CHIP_LOG_UNIT);
    TAILQ_FOREACH(next, &device->chip_allocations, link) {
        if (offset + length <= next->offset)
            break;
        offset = mappable_offset(next->offset + next->length, length, 1U << log_alignment,
                                 sim->page_bytes);
    }
    if (offset + length > sim->options.on_chip_bytes)
        return refuse(call, ENOMEM, "the device's memory is used up; --on-chip gives it more");
    memory = object_create(call->context, KIND_CHIP_MEMORY, sizeof(*memory));
    if (!memory)
        return ENOMEM;
    memory->object.release = release_chip_memory;
    memory->offset = offset;
    memory->length = length;
    memory->asked_length = call_value(call, UVERBS_ATTR_ALLOC_DM_LENGTH);
    if (next)
        TAILQ_INSERT_BEFORE(next, memory, link);
    else
        TAILQ_INSERT_TAIL(&device->chip_allocations, memory, link);
    page = (uint16_t)(offset / sim->page_bytes);
    call_out_handle(call, UVERBS_ATTR_ALLOC_DM_HANDLE, &memory->object);
    call_out(call, MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET, &offset, sizeof(offset));
    call_out(call, MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX, &page, sizeof(page));
    return 0;
}

int free_dm(struct call *call)
{
    return object_destroy(call, KIND_CHIP_MEMORY, call_value(call, UVERBS_ATTR_FREE_DM_HANDLE));
}

int reg_dm_mr(struct call *call)
{
    uint64_t offset = call_value(call, UVERBS_ATTR_REG_DM_MR_OFFSET);
    uint64_t length = call_value(call, UVERBS_ATTR_REG_DM_MR_LENGTH);
    uint64_t access = call_value(call, UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS);
    struct object *pd =
        object_find(call, KIND_PD, call_value(call, UVERBS_ATTR_REG_DM_MR_PD_HANDLE));
    struct chip_memory *memory =
        object_find(call, KIND_CHIP_MEMORY, call_value(call, UVERBS_ATTR_REG_DM_MR_DM_HANDLE));
    int error = pd && memory ? check_access(call, access) : EINVAL;
    struct mr *mr;

    if (error)
        return error;
    if (!(access & IBV_ACCESS_ZERO_BASED))
        return refuse(call, EINVAL, "a region of device memory needs IBV_ACCESS_ZERO_BASED");
    if (offset > memory->asked_length || length > memory->asked_length - offset)
        return refuse(call, EINVAL, "the range is outside the device memory");
    offset += (uintptr_t)call->context->device->bar + memory->offset;
    mr = create_mr(pd, (struct span){NULL, offset, length, NULL}, (uint32_t)access);
    if (!mr)
        return ENOMEM;
    object_use(&mr->object, memory);
    call_out_handle(call, UVERBS_ATTR_REG_DM_MR_HANDLE, &mr->object);
    call_out(call, UVERBS_ATTR_REG_DM_MR_RESP_LKEY, &mr->key, sizeof(mr->key));
    call_out(call, UVERBS_ATTR_REG_DM_MR_RESP_RKEY, &mr->key, sizeof(mr->key));
    return 0;
}
