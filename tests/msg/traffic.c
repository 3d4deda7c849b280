/* A message is a slice of one random text, chosen by its stream, so both ends know it. */
#include <string.h>

#include "world.h"

#define MAX_BYTES   (96 << 10)
#define RECVS       4
#define MAX_TALKERS 4

struct stream {
    struct rng sender, receiver;
    uint32_t sent, posted, received;
    uint8_t *buffers;
};

struct run {
    struct world *w;
    struct traffic traffic;
    struct rng rng;
    const uint8_t *text;
    struct stream streams[MAX_TALKERS][MAX_TALKERS]; /* from, to */
    uint32_t deaf_turns[MAX_TALKERS], stalled_turns[MAX_TALKERS];
    uint64_t sends_open, received;
};

struct slice {
    size_t offset, len;
};

static struct slice next_slice(struct rng *rng)
{
    uint64_t kind = rng_below(rng, 100);
    size_t len = kind < 70   ? rng_below(rng, 40)
                 : kind < 85 ? 200 + rng_below(rng, 80)
                 : kind < 94 ? rng_below(rng, RDMX_MSG_COPY_BYTES)
                 : kind < 97 ? RDMX_MSG_COPY_BYTES - 2 + rng_below(rng, 5)
                             : rng_below(rng, MAX_BYTES);

    return (struct slice){rng_below(rng, MAX_BYTES), len};
}

static void send_some(struct run *run, uint32_t from, uint32_t to)
{
    static const unsigned ways[] = {0, 0, RDMX_MSG_MORE, RDMX_MSG_NOW,
                                    RDMX_MSG_NOW | RDMX_MSG_MORE};
    struct stream *stream = &run->streams[from][to];

    for (uint64_t n = rng_below(&run->rng, 8); n > 0 && stream->sent < run->traffic.messages; n--) {
        struct rng before = stream->sender;
        struct slice slice = next_slice(&stream->sender);
        unsigned flags = slice.len < LONG ? ways[rng_below(&run->rng, COUNT_OF(ways))] : 0;
        int rc = rdmx_msg_send(run->w->at[from], to, run->text + slice.offset, slice.len, NULL, 0,
                               flags);

        if (rc == -EAGAIN) {
            stream->sender = before;
            return;
        }
        assert_ok(rc);
        stream->sent++;
        run->sends_open += !(flags & RDMX_MSG_NOW);
    }
}

static void post_recvs(struct run *run, uint32_t from, uint32_t to)
{
    struct stream *stream = &run->streams[from][to];

    for (; stream->posted < run->traffic.messages && stream->posted - stream->received < RECVS;
         stream->posted++)
        assert_ok(rdmx_msg_recv(run->w->at[to], from,
                                stream->buffers + (size_t)(stream->posted % RECVS) * MAX_BYTES,
                                MAX_BYTES, NULL, stream->posted, 0));
}

static void check_received(struct run *run, uint32_t to, const struct rdmx_msg_completion *done)
{
    struct stream *stream = &run->streams[done->rank][to];
    struct slice slice = next_slice(&stream->receiver);

    assert_int_equal(done->tag, stream->received++);
    assert_int_equal(done->len, slice.len);
    assert_int_equal(memcmp(stream->buffers + done->tag % RECVS * MAX_BYTES,
                            run->text + slice.offset, slice.len),
                     0);
    run->received++;
}

/* Returns whether the pause that @turns counts is on. Now and then one starts. */
static bool pauses(struct run *run, uint32_t *turns)
{
    if (*turns == 0 && run->traffic.stalls && rng_one_in(&run->rng, 150))
        *turns = (uint32_t)rng_below(&run->rng, 200);
    return *turns && (*turns)--;
}

static int take_turn(struct run *run, uint32_t rank)
{
    struct rdmx_msg *msg = run->w->at[rank];
    struct rdmx_msg_completion done[32];

    if (pauses(run, &run->stalled_turns[rank]))
        return 0;

    bool deaf = pauses(run, &run->deaf_turns[rank]);

    for (uint32_t other = 0; other < run->w->ranks; other++) {
        if (other != rank && !deaf)
            post_recvs(run, other, rank);
        if (other != rank && msg_info(msg).free_requests > 8 + RECVS * MAX_TALKERS)
            send_some(run, rank, other);
    }

    int count = rdmx_msg_poll(msg, 1 + (int)rng_below(&run->rng, COUNT_OF(done)), done);

    assert_true(count >= 0);
    for (int i = 0; i < count; i++) {
        assert_ok(rdmx_msg_completion_check(msg, &done[i]));
        if (done[i].op == RDMX_MSG_OP_RECV)
            check_received(run, rank, &done[i]);
        else
            run->sends_open--;
    }
    assert_true(msg_info(msg).held_bytes <= (run->w->ranks - 1) * (128 << 10));
    return count;
}

void traffic_run(struct world *w, struct traffic traffic)
{
    struct run run = {w, traffic, rng_open(0), .text = random_bytes_of(2 * MAX_BYTES, 1)};
    uint64_t total = (uint64_t)traffic.messages * w->ranks * (w->ranks - 1);

    assert_true(w->ranks <= MAX_TALKERS);
    for (uint32_t i = 0; i < w->ranks * w->ranks; i++)
        run.streams[i / w->ranks][i % w->ranks] = (struct stream){
            rng_open(2 + i), rng_open(2 + i), .buffers = new_memory(RECVS * MAX_BYTES)};

    for (uint64_t since = clock_us(); run.received < total || run.sends_open;) {
        int completed = 0;

        for (uint32_t rank = 0; rank < w->ranks; rank++)
            completed += take_turn(&run, rank);
        if (traffic.meddle)
            traffic.meddle(w, (unsigned)(100 * run.received / total));
        if (completed)
            since = clock_us();
        else
            keep_waiting(since);
    }

    /* Nothing came twice. */
    world_turn(w);
    for (uint32_t rank = 0; rank < w->ranks; rank++)
        assert_int_equal(msg_info(w->at[rank]).held_bytes, 0);
}
