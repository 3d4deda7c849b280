/* Endpoints in one thread, which polls them in turn. One that it passes over is stalled. */
#ifndef RDMX_TESTS_MSG_WORLD_H
#define RDMX_TESTS_MSG_WORLD_H

#include <rdmx/rdmx_msg.h>

#include "support/rng.h"
#include "support/scratch.h"

#define MAX_RANKS 65
#define LONG      (RDMX_MSG_COPY_BYTES + 1)

struct world {
    uint32_t ranks;
    struct rdmx_ctx *ctx;
    struct rdmx_msg *at[MAX_RANKS]; /* NULL once closed */
    bool stalled[MAX_RANKS];
};

/* Ranks that know each other's addresses, and are not yet connected. */
struct world *world_open(uint32_t ranks, struct rdmx_msg_opts opts);

/* The same in steps, for ranks that differ. */
struct world *world_new(uint32_t ranks);
void world_add(struct world *w, uint32_t rank, struct rdmx_ctx *ctx, struct rdmx_msg_opts opts);
void world_introduce(struct world *w);

void world_turn(struct world *w);
void world_connect(struct world *w, uint32_t from, uint32_t to);
void world_close(struct world *w, uint32_t rank);

/* Turn until @rank has a completion. */
#define take(w, rank) world_take((w), (rank), HERE)
struct rdmx_msg_completion world_take(struct world *w, uint32_t rank, struct site site);

/* That completion has @tag and @status, and can be explained. */
#define expect(w, rank, tag, status) world_expect((w), (rank), (tag), (status), HERE)
struct rdmx_msg_completion world_expect(struct world *w, uint32_t rank, uint64_t tag, int status,
                                        struct site site);

struct rdmx_msg_info msg_info(const struct rdmx_msg *msg);
uint8_t *random_bytes_of(size_t len, uint64_t stream);

/* Send @len random bytes, receive them and compare. */
void pass_message(struct world *w, uint32_t from, uint32_t to, size_t len);

/* Each rank sends seeded messages of mixed sizes to each other, which checks every byte. */
struct traffic {
    uint32_t messages; /* from each to each */
    bool stalls;       /* ranks stop polling, or only stop receiving, for a while */
    void (*meddle)(struct world *w, unsigned percent_done);
};

void traffic_run(struct world *w, struct traffic traffic);

#endif
