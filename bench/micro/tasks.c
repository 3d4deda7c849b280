/* SPDX-License-Identifier: Apache-2.0 */
/* What each task does to memory, against which every measurement is checked. */
#include <endian.h>
#include <string.h>
#include <xxhash.h>

#include "bench.h"

static uint64_t local[LARGE_MEMORY_BYTES / 8], remote[ARRAY_LEN(local)], actual[ARRAY_LEN(local)];

/* How much of each end's memory is filled and checked. */
static size_t extent(const struct client *client)
{
    size_t end = DATA_AT + client->len;

    return end > MEMORY_BYTES ? end : MEMORY_BYTES;
}

bool task_prepare(struct client *client, const struct task *task)
{
    client->len = task->len;
    return client->route->steps[task->kind].post && extent(client) <= client->link.memory_bytes &&
           (!client->route->prepare || client->route->prepare(client, task));
}

void task_begin(struct client *client)
{
    static uint64_t serial;
    size_t len = extent(client);

    for (size_t i = 0; i < len / 8; i++) {
        local[i] = ++serial * 0x9e3779b97f4a7c15;
        remote[i] = ~local[i];
    }
    client->word = remote[WORD_AT / 8] = FIRST_WORD;
    memcpy(client->local, local, len);
    target_store(&client->link, remote, len);
    target_set_busy(&client->link, true);
}

static void model_copies(uint64_t *dst, const uint64_t *src, size_t len, size_t copies)
{
    for (size_t at = DATA_AT; copies--; at += stride_of((uint32_t)len))
        memcpy(dst + at / 8, src + at / 8, len);
}

static void model(const struct task *task, uint64_t count)
{
    static const struct {
        size_t reads, writes;
        uint64_t counter_mask;
    } effects[KIND_COUNT] = {
        [READ] = {1, 0, 0},
        [READV] = {1, 0, 0},
        [READ_WITH_ROOM] = {1, 0, 0},
        [READ_DISCARDED] = {1, 0, 0},
        [READ_AWAITED] = {1, 0, 0},
        [READ_DRAINED] = {1, 0, 0},
        [READ_IN_SECTION] = {1, 0, 0},
        [RECV] = {1, 0, 0},
        [RECVV] = {1, 0, 0},
        [LOCKED_UPDATE] = {1, 0, 0},
        [WRITE] = {0, 1, 0},
        [WRITEV] = {0, 1, 0},
        [WRITE_INLINE] = {0, 1, 0},
        [WRITE_IMM] = {0, 1, 0},
        [SEND] = {0, 1, 0},
        [SEND_IMM] = {0, 1, 0},
        [SENDV] = {0, 1, 0},
        [CAS] = {0, 0, UINT64_MAX},
        [FAA] = {0, 0, UINT64_MAX},
        [WIDE_CAS] = {0, 0, UINT64_MAX},
        [WIDE_FAA] = {0, 0, UINT64_MAX},
        [MASKED_CAS] = {0, 0, COUNTER_MASK},
        [MASKED_FAA] = {0, 0, COUNTER_MASK},
        [CAS_READ] = {1, 0, UINT64_MAX},
        [CAS_LINK_READ] = {1, 0, UINT64_MAX},
        [WRITE_CAS] = {0, 1, UINT64_MAX},
        [WRITE_FAA] = {0, 1, UINT64_MAX},
        [READ_MANY] = {MANY, 0, 0},
        [READ_LOOP] = {MANY, 0, 0},
        [WRITE_MANY] = {0, MANY, 0},
    };
    enum kind kind = task->kind;
    uint64_t mask = effects[kind].counter_mask;
    size_t data = DATA_AT / 8, next = data + stride_of(task->len) / 8;

    model_copies(local, remote, task->len, effects[kind].reads);
    model_copies(remote, local, task->len, effects[kind].writes);
    if (mask) {
        local[WORD_AT / 8] = FIRST_WORD + ((count - 1) & mask);
        remote[WORD_AT / 8] = FIRST_WORD + (count & mask);
    }
    if (kind == WIDE_CAS || kind == WIDE_FAA) /* which leave their second half as it is */
        local[WORD_AT / 8 + 1] = remote[WORD_AT / 8 + 1];
    if (kind == LOCKED_UPDATE) /* which writes the block after the one that it reads */
        memcpy(remote + next, local + next, task->len);
    if (kind == CHECKSUM)
        local[data + task->len / 8 - 1] =
            htole64(XXH3_64bits_withSeed(local + data, task->len - 8, CHECKSUM_SEED));
}

void task_check(struct client *client, const struct task *task, uint64_t count)
{
    size_t len = extent(client);

    target_set_busy(&client->link, false);
    target_load(&client->link, actual, len);
    model(task, count);

    bool local_is_right = memcmp(client->local, local, len) == 0;

    if (!local_is_right || memcmp(actual, remote, len) != 0)
        die("%s, %s: the %s memory is wrong after %s", client->route->library, client->route->name,
            local_is_right ? "remote" : "local", task->name);
}
