/* The copies that an endpoint keeps, under `rdmx sim --memlock 32M`. */
#include "world.h"

#define MIB   ((size_t)1 << 20)
#define LIMIT (32 * MIB)
#define STEP  (MIB / 16)

static void echo(struct rdmx_msg *msg, const struct rdmx_msg_caller *caller, const void *args,
                 size_t len, void *state UNUSED)
{
    assert_ok(rdmx_msg_reply(msg, caller, args, len));
}

static struct world *service_open(void)
{
    struct world *w = world_open(2, (struct rdmx_msg_opts){0});

    assert_ok(rdmx_msg_set_handler(w->at[1], 0, echo, NULL));
    pass_message(w, 0, 1, LONG);
    return w;
}

static void call(struct world *w, size_t len)
{
    struct rdmx_call call = {new_memory(len), len, new_memory(len), len, .rank = 1};

    assert_ok(rdmx_msg_call(w->at[0], &call, 1, 0));
    expect(w, 0, 1, 0);
    pass_message(w, 0, 1, 1); /* behind the return of the reply's copy */
}

/* How much more can be pinned, to within STEP. */
static size_t room(struct world *w)
{
    size_t fits = 0;
    struct rdmx_mr *mr;

    for (size_t more = LIMIT / 2; more >= STEP; more /= 2) {
        if (rdmx_mr_alloc(w->ctx, fits + more, 0, &mr) == 0) {
            rdmx_mr_close(mr);
            fits += more;
        }
    }
    return fits;
}

static void copies_leave_most_of_the_limit_to_the_program(void **state UNUSED)
{
    struct world *w = service_open();
    size_t before = room(w);

    call(w, 3 * MIB);
    assert_in_range(room(w), before - LIMIT / 8, before);
}

static void copies_give_way_to_a_message(void **state UNUSED)
{
    struct world *w = service_open();
    struct rdmx_mr *rest;

    assert_ok(rdmx_mr_alloc(w->ctx, room(w) - 4 * MIB - 4 * STEP, 0, &rest));
    call(w, MIB);
    pass_message(w, 0, 1, 2 * MIB);
    rdmx_mr_close(rest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(copies_leave_most_of_the_limit_to_the_program),
        TEST(copies_give_way_to_a_message),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
