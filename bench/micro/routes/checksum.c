/* SPDX-License-Identifier: Apache-2.0 */
/* Sealing a block, by rdmx and by xxHash compiled for AVX2. The target has nothing to do. */
#include <endian.h>
#include <rdmx/rdmx_sync.h>
#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "rdmx.h"

ALWAYS_INLINE void seal(struct client *client, enum kind kind)
{
    (void)kind;
    must(rdmx_checksum_seal(client->local + DATA_AT, client->len, CHECKSUM_SEED));
}

ALWAYS_INLINE void hash(struct client *client, enum kind kind)
{
    uint8_t *block = client->local + DATA_AT;
    size_t body = client->len - sizeof(uint64_t);
    uint64_t sum = htole64(XXH3_64bits_withSeed(block, body, CHECKSUM_SEED));

    (void)kind;
    memcpy(block + body, &sum, sizeof(sum));
}

DEFINE_STEPS(sealing, CHECKSUM_KINDS, seal, reap_nothing);
DEFINE_STEPS(hashing, CHECKSUM_KINDS, hash, reap_nothing);

static void serve(const struct route *route, struct link *link)
{
    (void)route;
    target_serve(link, allocate_memory(MEMORY_BYTES), (struct progress){0});
}

static void open_client(struct client *client)
{
    client->local = allocate_memory(MEMORY_BYTES);
}

static bool prepare(struct client *client, const struct task *task)
{
    (void)client;
    (void)task;
#ifdef __AVX2__
    return __builtin_cpu_supports("avx2");
#else
    return true;
#endif
}

static void close_client(struct client *client)
{
    free(client->local);
}

#define ROUTE(owner, label, table)                                                                 \
    {                                                                                              \
        .library = (owner), .name = (label), .steps = (table),                                     \
        .client_size = sizeof(struct client), .serve = serve, .open = open_client,                 \
        .close = close_client, .prepare = prepare,                                                 \
    }

const struct route route_seal = ROUTE("rdmx", "rdmx_sync.h", sealing);
const struct route route_xxhash = ROUTE("xxHash", "compiled in", hashing);
