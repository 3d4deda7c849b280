/*
 * Each scene returns whether it saw one particular reordering. Under --strict the permitted ones
 * must appear and the forbidden ones must not. --unordered permits others. With neither, none may.
 */
#include <stdlib.h>

#include "rig.h"

#define NODE_BYTES   512
#define LAST_WORD    (NODE_BYTES - 8)
#define SPARE        4096
#define CLEAN_ROUNDS 400
#define MAX_ROUNDS   20000

struct stage {
    struct rig *rig;
    struct ibv_qp *other;
    struct ibv_cq *other_cq;
    struct ibv_mr *relaxed;
    unsigned fence;
};

struct scene {
    const char *name;
    bool (*play)(const struct stage *stage);
    enum {
        PERMITTED,
        UNLESS_FENCED,
        IF_UNORDERED,
        IF_EITHER,
        FORBIDDEN
    } rule;
};

/* A WRITE of ones, from a source that nothing else touches. */
static struct work write_ones(const struct rig *rig, size_t offset, uint32_t length)
{
    struct work work = work_at(rig, IBV_WR_RDMA_WRITE, offset, length);

    work.sge.addr = (uintptr_t)memset(rig->local + SPARE, 1, NODE_BYTES);
    return work;
}

static void run_two(const struct stage *stage, struct work first, struct work second)
{
    struct work works[] = {first, second};

    works[1].wr.send_flags |= stage->fence;
    post_all(stage->rig->qp, works, 2);
    /* Whatever ran first, completions keep their order. */
    assert_int_equal(expect(stage->rig->cq, IBV_WC_SUCCESS).wr_id, 0);
    assert_int_equal(expect(stage->rig->cq, IBV_WC_SUCCESS).wr_id, 1);
}

static void race(const struct stage *stage, struct work *mine, size_t my_count, struct work *theirs,
                 size_t their_count)
{
    post_all(stage->rig->qp, mine, my_count);
    post_all(stage->other, theirs, their_count);
    expect_all(stage->rig->cq, my_count);
    expect_all(stage->other_cq, their_count);
}

/* The rear is written first, so a READ that went front to rear could not see the front alone. */
static bool read_fetches_lines_out_of_order(const struct stage *stage)
{
    struct rig *rig = stage->rig;
    struct work read = work_at(rig, IBV_WR_RDMA_READ, 0, NODE_BYTES);
    struct work writes[] = {write_ones(rig, LAST_WORD, 8), write_ones(rig, 0, 8)};

    race(stage, &read, 1, writes, 2);
    return rig->local[0] && !rig->local[LAST_WORD];
}

static bool a_line_tears(const struct stage *stage)
{
    struct rig *rig = stage->rig;
    struct work read = work_at(rig, IBV_WR_RDMA_READ, 24, NODE_BYTES - 24);
    struct work write = write_ones(rig, 0, NODE_BYTES);

    race(stage, &read, 1, &write, 1);
    for (size_t at = 25; at < NODE_BYTES; at++)
        if (at % 64 && rig->local[at] != rig->local[at - 1])
            return true;
    return false;
}

static bool reads_overlap(const struct stage *stage)
{
    struct rig *rig = stage->rig;
    struct work write = write_ones(rig, 0, 128);
    struct work reads[] = {work_at(rig, IBV_WR_RDMA_READ, 64, NODE_BYTES),
                           work_at(rig, IBV_WR_RDMA_READ, 0, 8)};

    reads[1].wr.send_flags |= stage->fence;
    race(stage, &write, 1, reads, 2);
    return rig->local[64] && !rig->local[0];
}

static bool a_word_goes_back_in_time(const struct stage *stage)
{
    struct rig *rig = stage->rig;
    struct work write = write_ones(rig, 0, 8);
    struct work reads[] = {work_at(rig, IBV_WR_RDMA_READ, 0, NODE_BYTES),
                           work_at(rig, IBV_WR_RDMA_READ, 0, 8)};

    reads[1].sge.addr += NODE_BYTES;
    race(stage, &write, 1, reads, 2);
    return rig->local[0] && !rig->local[NODE_BYTES];
}

static bool write_passes_read(const struct stage *stage)
{
    run_two(stage, work_at(stage->rig, IBV_WR_RDMA_READ, 0, 8), write_ones(stage->rig, 0, 8));
    return stage->rig->local[0];
}

static bool write_passes_atomic(const struct stage *stage)
{
    run_two(stage, work_at(stage->rig, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8),
            write_ones(stage->rig, 0, 8));
    return stage->rig->local[0];
}

static bool atomic_passes(const struct stage *stage, enum ibv_wr_opcode first)
{
    struct work add = work_at(stage->rig, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);

    add.sge.addr += 8;
    run_two(stage, work_at(stage->rig, first, 0, 8), add);
    return *word_at(stage->rig->local, 0);
}

static bool atomic_passes_read(const struct stage *stage)
{
    return atomic_passes(stage, IBV_WR_RDMA_READ);
}

static bool atomic_passes_atomic(const struct stage *stage)
{
    return atomic_passes(stage, IBV_WR_ATOMIC_FETCH_AND_ADD);
}

static bool read_passes_atomic(const struct stage *stage)
{
    struct work read = work_at(stage->rig, IBV_WR_RDMA_READ, 0, 8);

    run_two(stage, work_at(stage->rig, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8), read);
    return *word_at(stage->rig->local, 0) != 1;
}

static bool read_passes_write(const struct stage *stage)
{
    run_two(stage, write_ones(stage->rig, 0, NODE_BYTES),
            work_at(stage->rig, IBV_WR_RDMA_READ, LAST_WORD, 8));
    return !stage->rig->local[LAST_WORD];
}

static bool atomic_passes_write(const struct stage *stage)
{
    run_two(stage, write_ones(stage->rig, 0, NODE_BYTES),
            work_at(stage->rig, IBV_WR_ATOMIC_FETCH_AND_ADD, LAST_WORD, 8));
    return !stage->rig->local[LAST_WORD];
}

/* Sees a flag that is written second, and yet misses the data that was written first. */
static bool write_passes_write_with(const struct stage *stage, uint32_t rkey)
{
    struct rig *rig = stage->rig;
    struct work writes[] = {write_ones(rig, 64, NODE_BYTES), write_ones(rig, 0, 8)};
    struct work reads[] = {work_at(rig, IBV_WR_RDMA_READ, 0, 8),
                           work_at(rig, IBV_WR_RDMA_READ, NODE_BYTES, 8)};

    writes[0].wr.wr.rdma.rkey = writes[1].wr.wr.rdma.rkey = rkey;
    reads[1].wr.send_flags |= IBV_SEND_FENCE;
    race(stage, writes, 2, reads, 2);
    return rig->local[0] && !rig->local[NODE_BYTES];
}

static bool write_passes_write(const struct stage *stage)
{
    return write_passes_write_with(stage, stage->rig->mr->rkey);
}

static bool relaxed_write_passes_write(const struct stage *stage)
{
    return write_passes_write_with(stage, stage->relaxed->rkey);
}

/* Sees the rear of one WRITE, and afterwards misses its front. */
static bool write_lands_rear_first(const struct stage *stage)
{
    struct rig *rig = stage->rig;
    struct work write = write_ones(rig, 0, NODE_BYTES);
    struct work reads[] = {work_at(rig, IBV_WR_RDMA_READ, LAST_WORD, 8),
                           work_at(rig, IBV_WR_RDMA_READ, 0, 8)};

    reads[1].wr.send_flags |= IBV_SEND_FENCE;
    race(stage, &write, 1, reads, 2);
    return rig->local[LAST_WORD] && !rig->local[0];
}

static bool is_incomplete(const struct rig *rig)
{
    return memchr(rig->remote, 0, NODE_BYTES);
}

static bool completion_passes_write(const struct stage *stage)
{
    struct work works[] = {write_ones(stage->rig, 0, NODE_BYTES),
                           write_ones(stage->rig, NODE_BYTES, 8)};

    works[0].wr.send_flags = 0;
    post_all(stage->rig->qp, works, 2);
    expect(stage->rig->cq, IBV_WC_SUCCESS);
    return is_incomplete(stage->rig);
}

static bool message_passes_write(const struct stage *stage, enum ibv_wr_opcode opcode)
{
    struct rig *rig = stage->rig;
    struct work works[] = {write_ones(rig, 0, NODE_BYTES), work_at(rig, opcode, NODE_BYTES, 8)};
    bool missing;

    post_receive(rig, rig->peer, SPARE, 8);
    post_all(rig->qp, works, 2);
    expect(rig->receive_cq, IBV_WC_SUCCESS);
    missing = is_incomplete(rig);
    expect_all(rig->cq, 2);
    return missing;
}

static bool send_passes_write(const struct stage *stage)
{
    return message_passes_write(stage, IBV_WR_SEND);
}

static bool immediate_passes_write(const struct stage *stage)
{
    return message_passes_write(stage, IBV_WR_RDMA_WRITE_WITH_IMM);
}

/* The program takes a completion on another QP as leave to reuse the buffer. */
static bool source_is_read_late_with(const struct stage *stage, unsigned flags)
{
    struct rig *rig = stage->rig;
    struct work write = write_ones(rig, 0, 128);

    write.wr.send_flags |= flags;
    post(rig->qp, write);
    post(stage->other, work_at(rig, IBV_WR_RDMA_READ, NODE_BYTES, 8));
    expect(stage->other_cq, IBV_WC_SUCCESS);
    memset(rig->local + SPARE, 2, 128);
    expect(rig->cq, IBV_WC_SUCCESS);
    return rig->remote[0] != 1;
}

static bool source_is_read_late(const struct stage *stage)
{
    return source_is_read_late_with(stage, 0);
}

static bool inline_source_is_read_late(const struct stage *stage)
{
    return source_is_read_late_with(stage, IBV_SEND_INLINE);
}

/* The WRITE touches only a byte that the addition leaves alone. */
static bool write_lands_inside_atomic(const struct stage *stage)
{
    struct work add = work_at(stage->rig, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
    struct work write = write_ones(stage->rig, 4, 1);

    race(stage, &add, 1, &write, 1);
    return !stage->rig->remote[4];
}

static bool atomic_lands_inside_atomic(const struct stage *stage)
{
    struct work add = work_at(stage->rig, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
    struct work mine[] = {add, add};
    struct work theirs[] = {add, add};

    race(stage, mine, 2, theirs, 2);
    return *word_at(stage->rig->remote, 0) != 4;
}

static bool failed_cas_undoes_write(const struct stage *stage)
{
    struct work swap = work_at(stage->rig, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 8);
    struct work write = write_ones(stage->rig, 0, 8);

    swap.wr.wr.atomic.compare_add = 7;
    race(stage, &swap, 1, &write, 1);
    return !stage->rig->remote[0];
}

#define SCENE(function, verdict) .name = #function, .play = (function), .rule = (verdict)

static const struct scene scenes[] = {
    {SCENE(read_fetches_lines_out_of_order, PERMITTED)},
    {SCENE(source_is_read_late, PERMITTED)},
    {SCENE(write_lands_inside_atomic, PERMITTED)},
    {SCENE(relaxed_write_passes_write, IF_EITHER)},
    {SCENE(reads_overlap, UNLESS_FENCED)},
    {SCENE(write_passes_read, UNLESS_FENCED)},
    {SCENE(write_passes_atomic, UNLESS_FENCED)},
    {SCENE(atomic_passes_read, UNLESS_FENCED)},
    {SCENE(atomic_passes_atomic, UNLESS_FENCED)},
    {SCENE(read_passes_write, IF_UNORDERED)},
    {SCENE(write_passes_write, IF_UNORDERED)},
    {SCENE(write_lands_rear_first, IF_UNORDERED)},
    {SCENE(read_passes_atomic, FORBIDDEN)},
    {SCENE(atomic_passes_write, FORBIDDEN)},
    {SCENE(completion_passes_write, FORBIDDEN)},
    {SCENE(immediate_passes_write, FORBIDDEN)},
    {SCENE(send_passes_write, FORBIDDEN)},
    {SCENE(a_line_tears, FORBIDDEN)},
    {SCENE(a_word_goes_back_in_time, FORBIDDEN)},
    {SCENE(inline_source_is_read_late, FORBIDDEN)},
    {SCENE(atomic_lands_inside_atomic, FORBIDDEN)},
    {SCENE(failed_cas_undoes_write, FORBIDDEN)},
};

#define SCENES (sizeof(scenes) / sizeof(*scenes))

static bool is_seen(const struct scene *scene, const struct stage *stage, int rounds)
{
    for (int round = 1; round <= rounds; round++) {
        memset(stage->rig->local, 0, SPARE);
        memset(stage->rig->remote, 0, SPARE);
        if (scene->play(stage)) {
            print_message("seen in round %d\n", round);
            return true;
        }
    }
    return false;
}

static bool is_expected(const struct scene *scene, const struct rig *rig)
{
    bool strict = getenv("EXPECT_REORDERING");
    bool unordered = getenv("EXPECT_UNORDERED");

#ifdef __x86_64__ /* elsewhere libibverbs says no without asking */
    assert_int_equal(ibv_query_qp_data_in_order(rig->qp, IBV_WR_RDMA_WRITE, 0), !unordered);
#else
    (void)rig;
#endif
    if (scene->rule == IF_UNORDERED || scene->rule == IF_EITHER)
        return unordered || (strict && scene->rule == IF_EITHER);
    return strict && scene->rule != FORBIDDEN;
}

static void check_scene(void **state)
{
    const struct scene *scene = *state;
    struct stage stage = {0};

    rig_setup((void **)&stage.rig);
    stage.other_cq = ibv_create_cq(stage.rig->context, DEPTH, NULL, NULL, 0);
    stage.other = make_pair(stage.rig, (struct qp_options){.cq = stage.other_cq}, NULL);
    stage.relaxed = ibv_reg_mr(stage.rig->pd, stage.rig->remote, SPARE,
                               ALL_ACCESS | IBV_ACCESS_RELAXED_ORDERING);
    if (is_expected(scene, stage.rig))
        assert_true(is_seen(scene, &stage, MAX_ROUNDS));
    else
        assert_false(is_seen(scene, &stage, CLEAN_ROUNDS));
    stage.fence = IBV_SEND_FENCE;
    if (scene->rule == UNLESS_FENCED)
        assert_false(is_seen(scene, &stage, CLEAN_ROUNDS));
    rig_teardown((void **)&stage.rig);
}

int main(int argc, char **argv)
{
    struct CMUnitTest tests[SCENES];

    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    for (size_t i = 0; i < SCENES; i++)
        tests[i] = (struct CMUnitTest){
            .name = scenes[i].name, .test_func = check_scene, .initial_state = (void *)&scenes[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
