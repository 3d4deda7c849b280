/*
 * Ranks in a circle pass a block to their right. MPI carries the addresses and nothing else:
 *
 *   mpicc mpi.c $(pkg-config --cflags --libs rdmx) -o mpi && mpirun -np 4 ./mpi
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include <rdmx/rdmx_msg.h>

#include "check.h"

#define BLOCK_BYTES (1 << 20)
#define TIMEOUT_US  60000000

static void introduce(struct rdmx_msg *msg, int ranks)
{
    struct rdmx_msg_addr mine, *all = calloc(ranks, sizeof(*all));

    CHECK(rdmx_msg_pack(msg, &mine));
    MPI_Allgather(&mine, sizeof(mine), MPI_BYTE, all, sizeof(mine), MPI_BYTE, MPI_COMM_WORLD);
    CHECK(rdmx_msg_add_peers(msg, all, ranks));
    free(all);
}

int main(int argc, char **argv)
{
    static unsigned char out[BLOCK_BYTES], in[BLOCK_BYTES];
    struct rdmx_ctx *ctx;
    struct rdmx_msg *msg;
    int rank, ranks;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(rdmx_ctx_open(NULL, &ctx));
    CHECK(rdmx_msg_open(ctx, rank, ranks, NULL, &msg));
    introduce(msg, ranks);

    /* Connect now, and only to the neighbours. Without this call, first use would do it. */
    uint32_t left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;

    CHECK(rdmx_msg_connect(msg, (uint32_t[]){left, right}, 2, TIMEOUT_US));

    /* Neither buffer is registered, so the library sees to it. */
    memset(out, rank, sizeof(out));
    CHECK(rdmx_msg_recv(msg, left, in, sizeof(in), NULL, 0, 0));
    CHECK(rdmx_msg_send(msg, right, out, sizeof(out), NULL, 0, 0));
    for (int i = 0; i < 2; i++) {
        struct rdmx_msg_completion done;

        CHECK(rdmx_msg_wait(msg, 1, TIMEOUT_US, &done));
        CHECK(rdmx_msg_completion_check(msg, &done));
    }

    /* A peer may still need our answer, and MPI's waits would not give it. */
    CHECK(rdmx_msg_drain(msg, TIMEOUT_US));

    memset(out, (int)left, sizeof(out));

    int correct = memcmp(in, out, sizeof(in)) == 0, total = 0;

    MPI_Allreduce(&correct, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d of %d ranks got their neighbour's block\n", total, ranks);

    rdmx_msg_close(msg);
    rdmx_ctx_close(ctx);
    MPI_Finalize();
    return !correct;
}
