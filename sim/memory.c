/* Protection domains, and regions of host memory, dma-bufs and on-chip memory. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernel.h"

#define CHIP_LOG_UNIT 6
#define WRITE_ACCESS  (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define RIGHTS        (IBV_ACCESS_LOCAL_WRITE | WRITE_ACCESS | IBV_ACCESS_REMOTE_READ)
#define DMABUF_ACCESS (RIGHTS | IBV_ACCESS_RELAXED_ORDERING)
#define KNOWN_ACCESS                                                                               \
    (RIGHTS | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB |                    \
     IB_UVERBS_ACCESS_OPTIONAL_RANGE)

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

static void key_release(struct object *object)
{
    const struct keyed *keyed = (struct keyed *)object;

    key_note_closed(keyed, true);
    table_remove(&object->context->sim->keys, keyed->key >> 8);
}

void *key_create(struct object *pd, enum kind kind, size_t size)
{
    struct sim *sim = pd->context->sim;
    struct keyed *keyed = object_create(pd->context, kind, size);

    if (!keyed)
        return NULL;
    keyed->key = table_add(&sim->keys, keyed) << 8;
    if (!keyed->key) {
        object_free(&keyed->object);
        return NULL;
    }
    keyed->key |= sim->key_variant++;
    keyed->pd = pd;
    keyed->object.release = key_release;
    object_use(&keyed->object, pd);
    return keyed;
}

void key_note_closed(const struct keyed *keyed, bool closed)
{
    const struct context *context = keyed->object.context;

    context->sim->closed_keys[(keyed->key >> 8) % MAX_KEYS] =
        (struct closed_key){closed ? keyed->key : 0, context->serial};
}

static struct mr *create_mr(struct object *pd, uint64_t access)
{
    struct mr *mr = key_create(pd, KIND_MR, sizeof(*mr));

    if (mr)
        mr->access = (uint32_t)access;
    return mr;
}

static uint64_t whole_pages(const struct sim *sim, uint64_t start, uint64_t length)
{
    return roundup(start % sim->page_bytes + length, sim->page_bytes);
}

static int check_range(struct call *call, uint64_t start, uint64_t length, uint64_t iova)
{
    if (!length || start > INT64_MAX || length > INT64_MAX)
        return refuse(call, EINVAL, "the range is empty or wraps around");
    if ((start ^ iova) & (call->context->sim->page_bytes - 1))
        return refuse(call, EINVAL, "the address and the iova must share their offset in a page");
    return 0;
}

static int check_mapped(struct call *call, struct span memory, uint32_t access, uint64_t *files)
{
    bool writable = access & IBV_ACCESS_LOCAL_WRITE;

    if (process_has_mapped(memory, writable, files))
        return 0;
    return refuse(call, EFAULT, "%#" PRIx64 "+%" PRIu64 " is not all mapped%s", memory.address,
                  memory.length, writable ? " for writing" : "");
}

static void unpin(struct mr *mr)
{
    if (!mr->memory.process)
        return;
    journal_forget(mr);
    mr->memory.process->locked_bytes -= mr->locked_bytes;
}

/* Gives the region these pages in place of those that it has. As in Linux, both count meanwhile. */
static int pin(struct call *call, struct mr *mr, struct span memory, uint64_t iova, uint32_t access)
{
    const struct sim *sim = call->context->sim;
    uint64_t locked = whole_pages(sim, memory.address, memory.length);
    int error = check_range(call, memory.address, memory.length, iova);
    uint64_t files;

    if (!error)
        error = check_mapped(call, memory, access, &files);
    if (error)
        return error;
    if (locked > sim->options.memlock_bytes - memory.process->locked_bytes)
        return refuse(call, ENOMEM, "the process would pass the limit that --memlock set");
    unpin(mr);
    mr->memory = memory;
    mr->iova = iova; /* for host memory only this counts, whatever ZERO_BASED says */
    mr->files = files;
    mr->locked_bytes = locked;
    memory.process->locked_bytes += locked;
    journal_watch(mr);
    return 0;
}

static void release_mr(struct object *object)
{
    unpin((struct mr *)object);
    key_release(object);
}

int reg_mr(struct call *call)
{
    struct ib_uverbs_reg_mr_resp response;
    struct ib_uverbs_reg_mr request;
    struct object *pd;
    struct mr *mr;
    int error;

    CORE_IN(call, &request);
    pd = object_find(call, KIND_PD, request.pd_handle);
    error = pd ? check_access(call, request.access_flags) : EINVAL;
    if (error)
        return error;
    mr = create_mr(pd, request.access_flags);
    if (!mr)
        return ENOMEM;
    mr->keyed.object.release = release_mr;
    error =
        pin(call, mr, (struct span){call->context->process, request.start, request.length, NULL},
            request.hca_va, request.access_flags);
    if (error) {
        object_free(&mr->keyed.object);
        return error;
    }
    response = (struct ib_uverbs_reg_mr_resp){
        .mr_handle = mr->keyed.object.handle, .lkey = mr->keyed.key, .rkey = mr->keyed.key};
    CORE_OUT(call, &response);
    return 0;
}

static int change_pages(struct call *call, struct mr *mr, const struct ib_uverbs_rereg_mr *request,
                        uint32_t access)
{
    struct span memory = {mr->memory.process, request->start, request->length, NULL};
    uint64_t files;

    if (request->flags & IBV_REREG_MR_CHANGE_TRANSLATION)
        return pin(call, mr, memory, request->hca_va, access);
    if (access & ~mr->access & IBV_ACCESS_LOCAL_WRITE)
        return check_mapped(call, mr->memory, access, &files);
    return 0;
}

/* The region keeps its keys, and after a failure everything else. */
int rereg_mr(struct call *call)
{
    struct ib_uverbs_rereg_mr request;
    struct object *pd;
    uint32_t access;
    struct mr *mr;
    int error;

    CORE_IN(call, &request);
    mr = object_find(call, KIND_MR, request.mr_handle);
    if (!mr)
        return EINVAL;
    if (!request.flags || !mr->memory.process)
        return refuse(call, EINVAL, "this takes a region of host memory, and something to change");
    pd = request.flags & IBV_REREG_MR_CHANGE_PD ? object_find(call, KIND_PD, request.pd_handle)
                                                : mr->keyed.pd;
    access = request.flags & IBV_REREG_MR_CHANGE_ACCESS ? request.access_flags : mr->access;
    error = pd ? check_access(call, access) : EINVAL;
    if (!error)
        error = change_pages(call, mr, &request, access);
    if (error)
        return error;
    object_use_instead(&mr->keyed.object, mr->keyed.pd, pd);
    mr->keyed.pd = pd;
    mr->access = access;
    CORE_OUT(call,
             (&(struct ib_uverbs_rereg_mr_resp){.lkey = mr->keyed.key, .rkey = mr->keyed.key}));
    return 0;
}

int dereg_mr(struct call *call)
{
    struct ib_uverbs_dereg_mr request;

    CORE_IN(call, &request);
    return object_destroy(call, KIND_MR, request.mr_handle);
}

bool mr_was_revoked(const struct context *user, uint32_t key)
{
    const struct closed_key *closed = &user->sim->closed_keys[(key >> 8) % MAX_KEYS];

    return key && closed->key == key && closed->context_serial != user->serial;
}

const char *mr_translate(const struct object *pd, struct segment segment, unsigned access,
                         struct span *span)
{
    struct mr *mr = table_get(&pd->context->sim->keys, segment.key >> 8);
    uint64_t offset;

    if (!mr || mr->keyed.key != segment.key || mr->keyed.object.kind != KIND_MR)
        return "names no registered region";
    if (mr->keyed.pd != pd)
        return "belongs to another protection domain";
    if (access & ~mr->access)
        return "was not registered with the access that this needs";
    offset = segment.address - mr->iova;
    if (segment.length > mr->memory.length || offset > mr->memory.length - segment.length)
        return "does not cover the range";
    *span = (struct span){mr->memory.process, mr->memory.address + offset, segment.length, mr};
    return NULL;
}

static void unmap_buffer(const struct sim *sim, struct span memory)
{
    munmap((void *)(uintptr_t)(memory.address & -(uint64_t)sim->page_bytes),
           whole_pages(sim, memory.address, memory.length));
}

static void release_dmabuf_mr(struct object *object)
{
    unmap_buffer(object->context->sim, ((struct mr *)object)->memory);
    key_release(object);
}

/*
 * A memfd that cannot shrink stands in for a dma-buf, as it does for the kernel's udmabuf. We map
 * it, so the region needs neither the program's descriptor nor a mapping of the program's.
 */
static int map_buffer(struct call *call, int fd, uint64_t offset, struct span *memory)
{
    const struct sim *sim = call->context->sim;
    uint64_t skew = offset % sim->page_bytes;
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat file;
    void *mapping;

    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file))
        return decline(call, EINVAL, "a dma-buf here is a writable memfd with F_SEAL_SHRINK");
    if (offset + memory->length > (uint64_t)file.st_size)
        return refuse(call, EINVAL, "the range is outside the dma-buf");
    mapping = mmap(NULL, skew + memory->length, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
                   (off_t)(offset - skew));
    if (mapping == MAP_FAILED)
        return decline(call, errno, "cannot map the memfd for writing: %s", strerror(errno));
    memory->address = (uintptr_t)mapping + skew;
    return 0;
}

static int attach_buffer(struct call *call, int their_fd, uint64_t offset, struct span *memory)
{
    int found = process_reopen(call->context->process, their_fd, O_PATH);
    struct stat file;
    int fd = -1;
    int error;

    /* Programs give -1 to learn whether there are dma-bufs. */
    if (found < 0)
        return EBADF;
    /* To open a device or a pipe could disturb it. */
    if (!fstat(found, &file) && S_ISREG(file.st_mode))
        fd = process_reopen(call->context->process, their_fd, O_RDWR);
    close(found);
    error = map_buffer(call, fd, offset, memory);
    if (fd >= 0)
        close(fd);
    return error;
}

int reg_dmabuf_mr(struct call *call)
{
    uint64_t offset = call_value(call, UVERBS_ATTR_REG_DMABUF_MR_OFFSET);
    uint64_t iova = call_value(call, UVERBS_ATTR_REG_DMABUF_MR_IOVA);
    uint64_t access = call_value(call, UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS);
    int fd = (int)call_value(call, UVERBS_ATTR_REG_DMABUF_MR_FD);
    struct span memory = {.length = call_value(call, UVERBS_ATTR_REG_DMABUF_MR_LENGTH)};
    struct object *pd =
        object_find(call, KIND_PD, call_value(call, UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE));
    int error = pd ? check_access(call, access) : EINVAL;
    struct mr *mr;

    if (!error && access & ~(uint64_t)DMABUF_ACCESS)
        error = refuse(call, EINVAL, "a dma-buf takes only rights and IBV_ACCESS_RELAXED_ORDERING");
    if (!error)
        error = check_range(call, offset, memory.length, iova);
    if (!error)
        error = attach_buffer(call, fd, offset, &memory);
    if (error)
        return error;
    mr = create_mr(pd, access);
    if (!mr) {
        unmap_buffer(call->context->sim, memory);
        return ENOMEM;
    }
    mr->keyed.object.release = release_dmabuf_mr;
    mr->memory = memory;
    mr->iova = iova;
    call_out_handle(call, UVERBS_ATTR_REG_DMABUF_MR_HANDLE, &mr->keyed.object);
    call_out(call, UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, &mr->keyed.key, sizeof(mr->keyed.key));
    call_out(call, UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, &mr->keyed.key, sizeof(mr->keyed.key));
    return 0;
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
    mr = create_mr(pd, access);
    if (!mr)
        return ENOMEM;
    mr->memory = (struct span){NULL, offset, length, NULL};
    mr->on_chip = true;
    object_use(&mr->keyed.object, memory);
    call_out_handle(call, UVERBS_ATTR_REG_DM_MR_HANDLE, &mr->keyed.object);
    call_out(call, UVERBS_ATTR_REG_DM_MR_RESP_LKEY, &mr->keyed.key, sizeof(mr->keyed.key));
    call_out(call, UVERBS_ATTR_REG_DM_MR_RESP_RKEY, &mr->keyed.key, sizeof(mr->keyed.key));
    return 0;
}
