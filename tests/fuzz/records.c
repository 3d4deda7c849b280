/* Peers, records, views and batches. What is accepted is written and read again unchanged. */
#include <stdlib.h>

#include "control/machine/parts.h"
#include "fuzz/fuzz.h"
#include "membership/world.h"

/* Returns what it has read, written anew; or NULL if that is unsound. */
typedef struct blob *rewrite_fn(const struct blob *bytes);

static struct blob *rewrite_peer(const struct blob *bytes)
{
    struct reader in = blob_reader(bytes);
    struct sheet out = {0};
    struct peer peer;

    if (!rdmxi_get_peer(&in, &peer))
        return NULL;
    rdmxi_put_peer(&out, &peer);
    return rdmxi_sheet_end(&out);
}

static struct blob *rewrite_record(const struct blob *bytes)
{
    struct reader in = blob_reader(bytes);
    struct sheet out = {0};
    struct record record;

    if (!rdmxi_get_record(&in, &record))
        return NULL;
    rdmxi_put_record(&out, &record);
    return rdmxi_sheet_end(&out);
}

static struct blob *rewrite_view(const struct blob *bytes)
{
    struct view *view = rdmxi_get_view(blob_reader(bytes));
    struct blob *again = view ? rdmxi_view_blob(view) : NULL;
    char release[32];

    require(!rdmxi_is_foreign(blob_reader(bytes), release) || !view);
    free(view);
    return again;
}

static struct blob *rewrite_batch(const struct blob *bytes)
{
    world_open(0);

    struct machine *m = &world_spawn(0, RANK_NONE, 0)->machine;
    struct blob *again = rdmxi_apply(m, bytes) ? rdmxi_changes_since(m, 0) : NULL;

    world_close();
    return again;
}

static rewrite_fn *const rewrites[] = {rewrite_peer, rewrite_record, rewrite_view, rewrite_batch};

/* The first byte says which. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    if (len == 0)
        return 0;

    rewrite_fn *rewrite = rewrites[data[0] % ARRAY_LEN(rewrites)];
    struct blob *bytes = rdmxi_blob_new(data + 1, len - 1), *once = rewrite(bytes);
    struct blob *twice = once ? rewrite(once) : NULL;

    require(blobs_equal(once, twice));
    fuzz_accepted += once != NULL;
    rdmxi_blob_put(bytes);
    rdmxi_blob_put(once);
    rdmxi_blob_put(twice);
    return 0;
}

static void add_seed(seed_fn *add, rewrite_fn *rewrite, struct blob *bytes)
{
    struct parts seed = {.len = 1 + bytes->len};

    while (rewrites[seed.bytes[0]] != rewrite)
        seed.bytes[0]++;
    memcpy(seed.bytes + 1, bytes->bytes, bytes->len);
    add(seed.bytes, seed.len);
    rdmxi_blob_put(bytes);
}

/* From a job that has been at work. */
void fuzz_seeds(seed_fn *add)
{
    struct sheet out = {0};

    world_open(0);
    world.opts.memory_nodes = world.opts.compute_nodes = 2;

    const struct machine *m = &world_spawn(0, 0, 0)->machine;

    world_spawn(0, 1, RANK_NONE);
    world_spawn(0, RANK_NONE, 1);
    while (!m->ledger.entry_count || !m->ledger.slots[SLOT_SURVEY].bytes)
        require(world_turn(100 * TIMEOUT_US));
    for_each_contact(member, m) {
        struct peer peer = member->peer;

        if (peer.member.memory_rank == 1)
            peer.at.addr.any.sa_family = AF_INET6;
        rdmxi_put_peer(&out, &peer);
        add_seed(add, rewrite_peer, rdmxi_sheet_end(&out));
    }
    rdmxi_put_record(&out, &m->ledger.entries[0]->record);
    add_seed(add, rewrite_record, rdmxi_sheet_end(&out));
    add_seed(add, rewrite_view, rdmxi_view_blob(m->view));
    add_seed(add, rewrite_batch, rdmxi_changes_since(m, 0));
    world_close();
}
