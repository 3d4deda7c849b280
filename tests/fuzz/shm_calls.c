/* Calls on the socket of this process's own shm context. They reach only what it registered. */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "backend/shm/channel.h"
#include "fuzz/fuzz.h"

#define REGION_BYTES 256
#define TIMEOUT_MS   30000

/* In thirds: read-only, writable, and not registered. */
static alignas(16) uint8_t memory[3 * REGION_BYTES];

static struct {
    struct rdmx_ctx *ctx;
    struct rdmx_mr *regions[2];
    struct rdmx_cq *cq;
    struct rdmx_qp *qp;
} owner;

static void open_owner(void)
{
    struct rdmx_ctx_opts opts = {.size = sizeof(opts), .device = "shm"};
    struct rdmx_qp_addr self;

    require(rdmx_ctx_open(&opts, &owner.ctx) == 0);
    for (int i = 0; i < 2; i++)
        require(rdmx_mr_register(owner.ctx, memory + i * REGION_BYTES, REGION_BYTES,
                                 i ? RDMX_REMOTE_ALL : RDMX_REMOTE_READ | RDMX_READ_ONLY,
                                 &owner.regions[i]) == 0);
    require(rdmx_cq_open(owner.ctx, NULL, &owner.cq) == 0);
    require(rdmx_qp_open(owner.cq, NULL, &owner.qp) == 0);
    require(rdmx_qp_pack(owner.qp, &self) == 0 && rdmx_qp_connect(owner.qp, &self) == 0);
}

static ssize_t await_message(int fd, int32_t *first_word)
{
    require(TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, TIMEOUT_MS)) ==
            1);
    return recv(fd, first_word, sizeof(*first_word), 0);
}

/* An input's address, key and QP are relative to ours, which differ from run to run. */
static void relocate(struct call *call)
{
    call->addr += (uintptr_t)memory;
    call->key = (call->key & ~1U) ^ owner.regions[call->key & 1]->rkey;
    call->target ^= owner.qp->self.number;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    static const uint8_t zeros[REGION_BYTES];
    struct {
        struct call call;
        uint8_t data[MAX_INPUT_BYTES];
    } message;
    int32_t status;

    if (!owner.ctx)
        open_owner();
    fuzz_fill(&message, sizeof(message), data, len);
    relocate(&message.call);

    struct socket_name name = rdmxi_shm_name(owner.ctx->self.gid, sizeof(owner.ctx->self.gid));
    int fd = rdmxi_shm_socket(SOCK_SEQPACKET, NULL);

    require(fd >= 0 && connect(fd, (struct sockaddr *)&name.addr, name.len) == 0);
    require(await_message(fd, &status) > 0);
    require(send(fd, &message, min_u64(len, sizeof(message)), MSG_NOSIGNAL) >= 0);
    fuzz_accepted += await_message(fd, &status) > 0 && status == 0;
    close(fd);
    require(memcmp(memory, zeros, REGION_BYTES) == 0);
    require(memcmp(memory + 2 * REGION_BYTES, zeros, REGION_BYTES) == 0);
    return 0;
}

void fuzz_seeds(seed_fn *add)
{
    static const struct call calls[] = {
        {.addr = 8, .len = 64, .right = RIGHT_READ},
        {2 * REGION_BYTES - 8, 1, 8, .right = RIGHT_WRITE},
        {REGION_BYTES, 1, 8, .right = RIGHT_DELIVER},
        {REGION_BYTES, 1, 8, 0, RIGHT_ATOMIC, RDMX_OP_FAA, {1, 1}},
        {REGION_BYTES, 1, 8, 0, RIGHT_ATOMIC, RDMX_OP_MASKED_CAS, {0, 1, 0, 1}},
        {2 * REGION_BYTES - 16, 1, 16, 0, RIGHT_ATOMIC, RDMX_OP_WIDE_FAA, {1, 1}},
        {REGION_BYTES, 1, 16, 0, RIGHT_ATOMIC, RDMX_OP_WIDE_CAS, {0, 0, 1, 1, 0, 0, 1, 1}},
    };

    for (size_t i = 0; i < ARRAY_LEN(calls); i++) {
        struct {
            struct call call;
            uint64_t data;
        } message = {calls[i], UINT64_MAX};

        add(&message, call_has_data(&calls[i]) ? sizeof(message) : sizeof(message.call));
    }
}
