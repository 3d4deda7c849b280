/*
 * Any message in any state of the control machine. An input names a schedule and a message in it,
 * and its parts arrive just before that one: on the same link, or on a stranger's. A member can
 * wreck the job, but no process. A stranger breaks no promise.
 */
#include "fuzz/fuzz.h"
#include "membership/world.h"

#define HEAD_BYTES  4 /* u8 schedule, u16 message, u8 whether from a stranger */
#define MOMENTS     1024
#define TURNS_AFTER 300

static struct {
    uint64_t moment;
    bool is_stranger;
    const uint8_t *parts;
    size_t len;
    uint64_t last_turn;
} input;

static uint64_t messages_seen;

/* A part's kind is the type, and its bytes are u8 status, u8 call, body. */
static void inject(struct process *to, struct link *link, const struct message *real)
{
    bool accepted = false;

    (void)real;
    if (messages_seen++ != input.moment)
        return;
    if (input.is_stranger && has_role(to, RDMX_MEMORY))
        link = network_stranger(to);
    for (struct part part; parts_next(&input.parts, &input.len, &part) && part.len >= 2;) {
        struct message message = {part.kind, part.data[0], part.data[1],
                                  rdmxi_blob_new(part.data + 2, part.len - 2)};

        rdmxi_machine_received(&to->machine, link, &message);
        rdmxi_blob_put(message.body);
        accepted = !link->dropped || part.kind == MSG_GOODBYE;
    }
    world.lawless = link->trusted || !link->is_session;
    input.last_turn = world.turns + TURNS_AFTER;
    fuzz_accepted += accepted;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    struct reader head = {data, len, false};
    uint64_t schedule = get_uint(&head, 1);

    input.moment = get_uint(&head, 2) % MOMENTS;
    input.is_stranger = get_uint(&head, 1) & 1;
    input.parts = head.at;
    input.len = head.left;
    input.last_turn = NEVER;
    messages_seen = 0;
    world.tap = inject;
    schedule_open(schedule);
    while (world.turns < input.last_turn && !schedule_run(world.turns + 1))
        continue;
    world_close();
    return 0;
}

static seed_fn *add_seed;
static uint64_t seeded_types;

static void add_first_of_type(struct process *to, struct link *link, const struct message *message)
{
    struct parts seed = {
        {(uint8_t)world.seed, (uint8_t)messages_seen, (uint8_t)(messages_seen >> 8)}, HEAD_BYTES};
    uint8_t bytes[MAX_INPUT_BYTES / 2] = {(uint8_t)message->status, (uint8_t)message->call};

    (void)to;
    if (messages_seen++ >= MOMENTS || seeded_types >> message->type & 1 || link->dropped ||
        message->status)
        return;
    seeded_types |= UINT64_C(1) << message->type;
    memcpy(bytes + 2, message->body->bytes, message->body->len);
    parts_add(&seed, message->type, bytes, 2 + message->body->len);
    add_seed(seed.bytes, seed.len);
}

void fuzz_seeds(seed_fn *add)
{
    add_seed = add;
    world.tap = add_first_of_type;
    for (uint64_t schedule = 0; schedule < 64; schedule++) {
        messages_seen = 0;
        schedule_open(schedule);
        schedule_run(NEVER);
        world_close();
    }
}
