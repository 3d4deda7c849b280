/* Packets, greetings and addresses, given to a connected messaging endpoint on shm. */
#include "fuzz/fuzz.h"
#include "msg/msg.h"
#include "util/hash.h"
#include "util/wait.h"

#define PATIENCE_US 30000000

/* The kinds of an input's parts. */
enum {
    SMALL_PACKET = LANE_SMALL,
    LARGE_PACKET = LANE_LARGE,
    GREETING,
    ADDRESS,
    KINDS,
};

static struct rdmx_ctx *ctx;
static struct rdmx_mr *outbox;

static void echo(struct rdmx_msg *msg, const struct rdmx_msg_caller *caller, const void *args,
                 size_t len, void *state)
{
    (void)state;
    rdmx_msg_reply(msg, caller, args, len);
}

static void connect_both(struct rdmx_msg *ends[2])
{
    struct rdmx_ctx_opts shm = {.size = sizeof(shm), .device = "shm"};
    struct rdmx_msg_opts opts = {.size = sizeof(opts), .requests = 8};
    uint64_t deadline_us = rdmxi_deadline_us(PATIENCE_US);
    struct rdmx_msg_addr addrs[2];

    require(ctx ||
            (rdmx_ctx_open(&shm, &ctx) == 0 && rdmx_mr_alloc(ctx, LARGE_BYTES, 0, &outbox) == 0));
    for (uint32_t i = 0; i < 2; i++)
        require(rdmx_msg_open(ctx, i, 3, &opts, &ends[i]) == 0 &&
                rdmx_msg_pack(ends[i], &addrs[i]) == 0);
    for (uint32_t i = 0; i < 2; i++)
        require(rdmx_msg_add_peers(ends[i], addrs, 2) == 0);
    while (rdmx_msg_connect(ends[0], &(uint32_t){1}, 1, 1) |
           rdmx_msg_connect(ends[1], &(uint32_t){0}, 1, 1))
        require(rdmxi_now_us() < deadline_us);
}

static void deliver(struct rdmx_msg *from, struct rdmx_msg *to, struct part part)
{
    unsigned kind = part.kind % KINDS;
    struct rdmx_msg_addr addr;

    if (kind == GREETING) {
        uint8_t bytes[GREETING_BYTES];

        /* Without the tokens nothing else of it is read. */
        fuzz_fill(bytes, sizeof(bytes), part.data, part.len);
        word_store(bytes + WORD, from->self.token);
        word_store(bytes + 2 * WORD, to->self.token);
        rdmxi_link_greeted(to, 0, bytes, min_u32(part.len, sizeof(bytes)));
    } else if (kind == ADDRESS) {
        fuzz_fill(&addr, sizeof(addr), part.data, part.len);
        word_store(addr.bytes + sizeof(addr) - WORD, XXH64(addr.bytes, sizeof(addr) - WORD, 0));
        rdmx_msg_add_peers(to, &addr, 1);
    } else {
        struct rdmx_local buffer = rdmx_mr_local(outbox, 0);
        size_t len = min_u64(part.len, kind == SMALL_PACKET ? SMALL_BYTES : LARGE_BYTES);
        struct rdmx_qp *qp = from->peers[to->self.rank]->link.qps[kind];

        memcpy(buffer.addr, part.data, len);
        rdmx_qp_send(qp, 0, buffer, len, WORK_PACKET, 0);
        rdmx_qp_submit(qp);
    }
    rdmx_msg_poll(to, 0, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    static char buffers[2][64];
    struct rdmx_msg_completion done[4];
    struct rdmx_msg *ends[2];

    connect_both(ends);
    require(rdmx_msg_set_handler(ends[1], 1, echo, NULL) == 0);
    for (int i = 0; i < 2; i++)
        require(rdmx_msg_recv(ends[1], 0, buffers[i], sizeof(buffers[i]), NULL, i, 0) == 0);
    for (struct part part; parts_next(&data, &len, &part);)
        deliver(ends[0], ends[1], part);

    int count = rdmx_msg_poll(ends[1], ARRAY_LEN(done), done);

    require(count >= 0 && count <= 2);
    for (int i = 0; i < count; i++)
        require(rdmx_msg_completion_check(ends[1], &done[i]) < 0 ||
                done[i].len <= sizeof(buffers[0]));
    fuzz_accepted += count > 0 && done[0].status == 0;
    for (int i = 0; i < 2; i++) {
        ends[i]->opts.timeout_us = 1; /* nobody will acknowledge what it has sent */
        rdmx_msg_close(ends[i]);
    }
    return 0;
}

static void add_packet(struct parts *seed, enum lane lane, uint32_t seq, struct record record,
                       const void *payload)
{
    uint32_t len = record_bytes(&record) + WORD;
    uint8_t packet[SMALL_BYTES] = {0};

    memcpy(packet, payload, record.len);
    if (record.kind != RECORD_DATA)
        word_store(packet + len - 3 * WORD, record.argument);
    word_store(packet + len - 2 * WORD, head_encode(&record));
    word_store(packet + len - WORD, trailer_encode(seq, 0, len / WORD));
    parts_add(seed, lane, packet, len);
}

void fuzz_seeds(seed_fn *add)
{
    static const struct record records[] = {
        {RECORD_DATA, .len = 40},
        {RECORD_DATA, .offered = true, .len = OFFER_BYTES},
        {RECORD_CALL, .code = 1, .len = 16, .argument = 1},
        {RECORD_CALL, .offered = true, .code = 1, .len = OFFER_BYTES},
        {RECORD_REPLY, .len = 8, .argument = 1},
        {RECORD_READ, .argument = 1},
        {RECORD_CREDIT, .argument = 4096},
        {RECORD_RING, .code = 64, .len = sizeof(struct rdmx_mr_addr), .argument = 1},
    };
    const struct record message = {RECORD_DATA, .len = 5};
    uint8_t offer[OFFER_BYTES], greeting[GREETING_BYTES];
    struct rdmx_msg_addr addr;
    struct parts seed;

    rdmxi_offer_encode(&(struct offer){.id = 1, .len = 32}, offer);
    for (size_t i = 0; i < ARRAY_LEN(records); i++) {
        seed.len = 0;
        add_packet(&seed, LANE_LARGE, 1, records[i], offer);
        add_packet(&seed, LANE_SMALL, 0, message, "hello");
        add(seed.bytes, seed.len);
    }
    seed.len = 0;
    add_packet(&seed, LANE_SMALL, 0, message, "hello");
    rdmxi_greeting_encode(
        &(struct greeting){.epoch = 2, .window_bytes = MIN_WINDOW_BYTES, .state = LINK_OPEN},
        greeting);
    parts_add(&seed, GREETING, greeting, sizeof(greeting));
    rdmxi_address_encode(&(struct address){.token = 1, .rank = 2, .ranks = 3, .port_count = 1},
                         &addr);
    parts_add(&seed, ADDRESS, &addr, sizeof(addr));
    add(seed.bytes, seed.len);
}
