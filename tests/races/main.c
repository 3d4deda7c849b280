#include <inttypes.h>
#include <string.h>

#include "races.h"

#define ROUNDS      200
#define PATIENCE_US 30000000

static const struct race {
    const char *name;
    void (*round)(struct rig *rig);
} races[] = {{"versions", versions}, {"fence", fence}, {"buffer", buffer}, {"release", release}};

static struct rdmx_local local(const struct rig *rig, void *data)
{
    return (struct rdmx_local){.addr = data, .key = rig->key};
}

void put(struct rig *rig, struct rdmx_qp *qp, size_t offset, void *src, size_t len, unsigned flags)
{
    CHECK(rdmx_qp_write(qp, rdmx_remote_add(rig->remote, offset), local(rig, src), len, 0, flags));
}

void get(struct rig *rig, struct rdmx_qp *qp, void *dst, size_t offset, size_t len, unsigned flags)
{
    CHECK(rdmx_qp_read(qp, local(rig, dst), rdmx_remote_add(rig->remote, offset), len, 0, flags));
}

void add(struct rig *rig, struct rdmx_qp *qp, uint64_t value, unsigned flags)
{
    CHECK(rdmx_qp_faa(qp, rig->remote, value, local(rig, &rig->in[BURST - 1]), 0, flags));
}

void run(struct rig *rig, int count)
{
    struct rdmx_completion done;

    CHECK(rdmx_qp_submit(rig->a));
    CHECK(rdmx_qp_submit(rig->b));
    while (count--) {
        CHECK(rdmx_cq_wait(rig->cq, 1, PATIENCE_US, &done));
        CHECK(rdmx_completion_check(&done));
    }
}

void fill(struct block *block, uint64_t value)
{
    for (size_t i = 0; i < WORDS; i++)
        block->words[i] = value;
}

void expect(struct rig *rig, const uint64_t *words, size_t count, uint64_t value)
{
    for (size_t i = 0; i < count; i++) {
        if (words[i] == value)
            continue;
        printf("wrong value in round %" PRIu64 ": word %zu is %#" PRIx64 ", not %#" PRIx64 "\n",
               rig->round, i, words[i], value);
        exit(1);
    }
    rig->checked++;
}

static struct rdmx_qp *open_loopback(struct rdmx_cq *cq)
{
    struct rdmx_qp *ends[2];
    struct rdmx_qp_addr addrs[2];

    for (int i = 0; i < 2; i++) {
        CHECK(rdmx_qp_open(cq, NULL, &ends[i]));
        CHECK(rdmx_qp_pack(ends[i], &addrs[i]));
    }
    for (int i = 0; i < 2; i++)
        CHECK(rdmx_qp_connect(ends[i], &addrs[!i]));
    return ends[0];
}

/* It lasts as long as the process. */
static void open_rig(struct rig *rig)
{
    static struct rdmx_ctx *ctx;
    static struct rdmx_mr *near, *far;

    CHECK(rdmx_ctx_open(NULL, &ctx));
    CHECK(rdmx_mr_alloc(ctx, sizeof(struct block) * 2 * BURST, 0, &near));
    CHECK(rdmx_mr_alloc(ctx, sizeof(struct block) * 2, RDMX_REMOTE_ALL, &far));
    CHECK(rdmx_cq_open(ctx, NULL, &rig->cq));
    rig->a = open_loopback(rig->cq);
    rig->b = open_loopback(rig->cq);
    rig->remote = rdmx_mr_remote(far, 0);
    rig->key = rdmx_mr_local(near, 0).key;
    rig->out = rdmx_mr_local(near, 0).addr;
    rig->in = rig->out + BURST;
}

int main(int argc, char **argv)
{
    static struct rig rig;
    const struct race *race = NULL;

    for (size_t i = 0; argc == 3 && i < sizeof(races) / sizeof(races[0]); i++)
        if (strcmp(argv[1], races[i].name) == 0)
            race = &races[i];
    rig.corrected = race && strcmp(argv[2], "corrected") == 0;
    if (!race || (!rig.corrected && strcmp(argv[2], "wrong") != 0)) {
        fputs("Usage: races versions|fence|buffer|release wrong|corrected\n", stderr);
        return 2;
    }

    open_rig(&rig);
    for (rig.round = 1; rig.round <= ROUNDS; rig.round++)
        race->round(&rig);
    /* A reader that trusts nothing would otherwise pass. */
    printf("%" PRIu64 " values were right\n", rig.checked);
    return rig.checked >= ROUNDS / 2 ? 0 : 1;
}
