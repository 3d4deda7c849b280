/*
 * Usage: bench-model SOURCE OPERATION MEMORY ADDRESSES BYTES THREADS DEPTH PATTERN [MICROSECONDS]
 *
 * Makes the load of one row of published.csv, and prints its millions of operations a second. The
 * operation "lock", with the pattern "spin" or "back-off", takes a lock by CAS, reads, and unlocks.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../clock.h"
#include "load.h"

#define WARM_UP_US        150
#define LEAST_BACK_OFF_NS 2000
#define MOST_BACK_OFF_NS  1000000

struct client {
    pthread_t thread;
    struct ibv_qp *qp;
    uint64_t buffer, random;
    _Atomic uint64_t done;
};

static struct {
    enum ibv_wr_opcode opcode;
    unsigned bytes, depth, slots;
    bool locks, batches, lists, backs_off;
} load;

static struct end end;
static pthread_barrier_t start;
static atomic_bool stop;

static uint64_t below(struct client *client, uint64_t limit)
{
    client->random = client->random * 6364136223846793005U + 1442695040888963407U;
    return (client->random >> 33) % limit;
}

static struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *buffer,
                                  uint64_t offset, uint64_t compare, uint64_t swap)
{
    struct ibv_send_wr wr = {
        .sg_list = buffer, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};

    if (opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_RDMA_WRITE)
        wr.wr.rdma = (__typeof__(wr.wr.rdma)){end.remote_address + offset, end.rkey};
    else
        wr.wr.atomic =
            (__typeof__(wr.wr.atomic)){end.remote_address + offset, compare, swap, end.rkey};
    if (opcode == IBV_WR_RDMA_WRITE && load.lists)
        wr.send_flags |= IBV_SEND_INLINE;
    return wr;
}

static void post(struct client *client, unsigned count)
{
    struct ibv_sge buffer = {client->buffer, load.bytes, end.mr->lkey};
    struct ibv_send_wr list[MAX_DEPTH], *bad;

    for (unsigned i = 0; i < count; i++) {
        list[i] = request(load.opcode, &buffer, below(client, load.slots) * load.bytes, 0, 0);
        list[i].next = load.lists && i + 1 < count ? &list[i + 1] : NULL;
    }
    for (unsigned i = 0; i < (load.lists ? 1 : count); i++)
        NEED(!ibv_post_send(client->qp, &list[i], &bad));
}

static unsigned await(const struct client *client)
{
    struct ibv_wc completions[MAX_DEPTH];
    int count;

    while (!(count = ibv_poll_cq(client->qp->send_cq, MAX_DEPTH, completions)))
        ;
    NEED(count > 0 && completions[count - 1].status == IBV_WC_SUCCESS);
    return (unsigned)count;
}

static void stream(struct client *client)
{
    for (unsigned room = load.depth; !stop;) {
        unsigned count;

        if (room == load.depth || !load.batches) {
            post(client, room);
            room = 0;
        }
        count = await(client);
        client->done += count;
        room += count;
    }
}

static uint64_t call(const struct client *client, enum ibv_wr_opcode opcode, uint64_t offset,
                     uint64_t compare, uint64_t swap)
{
    struct ibv_sge buffer = {client->buffer, sizeof(uint64_t), end.mr->lkey};
    struct ibv_send_wr wr = request(opcode, &buffer, offset, compare, swap), *bad;

    NEED(!ibv_post_send(client->qp, &wr, &bad));
    await(client);
    return *(volatile uint64_t *)(uintptr_t)client->buffer;
}

static void contend(struct client *client)
{
    for (uint64_t limit_ns = LEAST_BACK_OFF_NS; !stop;) {
        if (!call(client, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 0, 1)) {
            call(client, IBV_WR_RDMA_READ, 64, 0, 0);
            call(client, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 1, 0);
            client->done++;
            limit_ns = LEAST_BACK_OFF_NS;
        } else if (load.backs_off) {
            for (uint64_t until_ns = now_ns() + below(client, limit_ns); now_ns() < until_ns;)
                ;
            limit_ns *= limit_ns < MOST_BACK_OFF_NS ? 2 : 1;
        }
    }
}

static void *run(void *client)
{
    pthread_barrier_wait(&start);
    (load.locks ? contend : stream)(client);
    return NULL;
}

static uint64_t total(const struct client *clients, unsigned threads)
{
    uint64_t sum = 0;

    while (threads--)
        sum += clients[threads].done;
    return sum;
}

static bool is(const char *word, const char *name)
{
    return strcmp(word, name) == 0;
}

static unsigned number(const char *word, unsigned most)
{
    unsigned long value = strtoul(word, NULL, 10);

    NEED(value >= 1 && value <= most);
    return (unsigned)value;
}

int main(int argc, char **argv)
{
    static struct client clients[MAX_THREADS];
    uint64_t start_ns, before;
    unsigned threads;

    NEED(argc == 9 || argc == 10);
    threads = number(argv[6], MAX_THREADS);
    load.opcode = is(argv[2], "read")    ? IBV_WR_RDMA_READ
                  : is(argv[2], "write") ? IBV_WR_RDMA_WRITE
                  : is(argv[2], "faa")   ? IBV_WR_ATOMIC_FETCH_AND_ADD
                                         : IBV_WR_ATOMIC_CMP_AND_SWP;
    load.bytes = number(argv[5], HOST_BYTES / MAX_THREADS);
    load.depth = number(argv[7], MAX_DEPTH);
    load.slots =
        is(argv[4], "one") ? 1 : (is(argv[3], "chip") ? CHIP_BYTES : HOST_BYTES) / load.bytes;
    load.locks = is(argv[2], "lock");
    load.batches = strstr(argv[8], "batch");
    load.lists = is(argv[1], "warm");
    load.backs_off = is(argv[8], "back-off");
    if (strstr(argv[8], "no-blueflame"))
        setenv("MLX5_SHUT_UP_BF", "1", 1);
    connect_ends(&end, threads, is(argv[3], "chip"), strstr(argv[8], "shared-doorbells"));

    pthread_barrier_init(&start, NULL, threads + 1);
    for (unsigned i = 0; i < threads; i++) {
        clients[i].qp = end.qps[i];
        clients[i].buffer = (uintptr_t)end.mr->addr + (size_t)i * (HOST_BYTES / MAX_THREADS);
        clients[i].random = i;
        NEED(!pthread_create(&clients[i].thread, NULL, run, &clients[i]));
    }
    pthread_barrier_wait(&start);
    usleep(WARM_UP_US);
    start_ns = now_ns();
    before = total(clients, threads);
    usleep(argc == 10 ? number(argv[9], 1000000) : 500);
    printf("%.4f\n",
           (double)(total(clients, threads) - before) * 1000 / (double)(now_ns() - start_ns));
    stop = true;
    for (unsigned i = 0; i < threads; i++)
        pthread_join(clients[i].thread, NULL);
    return 0;
}
