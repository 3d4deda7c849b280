/* That the judge of histories accepts what a right store may do, and nothing near it. */
#include "history.h"

#define A UINT64_C(0x101)
#define B UINT64_C(0x202)

#define CALL(what, who, from, to, ...)                                                             \
    {                                                                                              \
        .kind = CALL_##what, .client = (who), .start = (from), .end = (to), __VA_ARGS__            \
    }
#define PUT(who, from, to, written) CALL(PUT, who, from, to, .value = (written))
#define GET(who, from, to, read)    CALL(READ, who, from, to, .value = (read))

/* Keys 1 and 3 are there, and a scan for @most of them from key 0 gives @got. */
#define SCAN(most, got, ...)                                                                       \
    CALL(PUT, 0, 1, 2, .key = 1, .value = A), CALL(PUT, 0, 3, 4, .key = 3, .value = B),            \
        CALL(SCAN, 0, 5, 6, .wanted = (most), .count = (got), .scanned = {__VA_ARGS__})

#define FAULT(...)                                                                                 \
    history_fault((struct call[]){__VA_ARGS__}, COUNT_OF(((struct call[]){__VA_ARGS__})), 5)
#define assert_right(...) assert_null(FAULT(__VA_ARGS__))
#define assert_wrong(...) assert_non_null(FAULT(__VA_ARGS__))

static void a_read_is_neither_stale_nor_early_nor_invented(void **state UNUSED)
{
    assert_right(PUT(0, 1, 2, A), PUT(0, 3, 6, B), GET(1, 4, 7, A), GET(2, 4, 5, B));
    assert_wrong(PUT(0, 1, 2, A), PUT(0, 3, 4, B), GET(1, 5, 6, A));
    assert_wrong(PUT(0, 1, 2, A), GET(1, 3, 4, ABSENT));
    assert_wrong(GET(1, 1, 2, A), PUT(0, 3, 4, A));
    assert_wrong(PUT(0, 1, 4, A), GET(1, 2, 3, MANGLED));
}

static void readers_agree_on_the_order_of_writes(void **state UNUSED)
{
    assert_right(PUT(0, 1, 9, A), PUT(1, 1, 9, B), GET(2, 2, 3, B), GET(3, 4, 5, A));
    assert_wrong(PUT(0, 1, 9, A), PUT(1, 1, 9, B), GET(2, 2, 3, B), GET(3, 4, 5, A),
                 GET(2, 6, 7, B));
}

static void neither_of_two_updates_is_lost(void **state UNUSED)
{
    struct call low = CALL(UPDATE, 0, 3, 6, .value = B, .other = 0x00ff);
    struct call high = CALL(UPDATE, 1, 4, 5, .value = B, .other = 0xff00);

    assert_right(PUT(0, 1, 2, A), low, high, GET(0, 7, 8, B));
    assert_wrong(PUT(0, 1, 2, A), low, high, GET(0, 7, 8, A + 1));
    assert_wrong(low);
}

static void only_one_delete_finds_the_key(void **state UNUSED)
{
    struct call first = CALL(DELETE, 0, 3, 6, .result = 0);

    assert_right(PUT(0, 1, 2, A), first, CALL(DELETE, 1, 4, 5, .result = -ENOENT));
    assert_wrong(PUT(0, 1, 2, A), first, CALL(DELETE, 1, 4, 5, .result = 0));
    assert_wrong(PUT(0, 1, 2, A), CALL(DELETE, 1, 4, 5, .result = -ENOENT));
    assert_wrong(PUT(0, 1, 2, A), first, GET(1, 7, 8, A));
}

static void a_condition_holds_when_its_write_happens(void **state UNUSED)
{
    struct call adds = CALL(PUT_IF_ABSENT, 0, 1, 4, .value = A);
    struct call swaps = CALL(SWAP, 0, 5, 8, .value = B, .other = A);

    assert_right(adds, CALL(PUT_IF_ABSENT, 1, 2, 3, .value = B, .result = -EEXIST));
    assert_wrong(adds, CALL(PUT_IF_ABSENT, 1, 2, 3, .value = B));
    assert_right(adds, CALL(PUT_IF_PRESENT, 1, 2, 3, .value = B, .result = -ENOENT));
    assert_wrong(adds, CALL(PUT_IF_PRESENT, 1, 5, 6, .value = B, .result = -ENOENT));
    assert_right(adds, swaps, CALL(SWAP, 1, 6, 7, .value = 3, .other = A, .result = -ESTALE));
    assert_wrong(adds, swaps, CALL(SWAP, 1, 6, 7, .value = 3, .other = A));
    assert_wrong(adds, CALL(SWAP, 1, 6, 7, .value = 3, .other = A, .result = -ESTALE));
}

static void a_dead_clients_write_happens_once_or_never(void **state UNUSED)
{
    assert_right(PUT(0, 1, NEVER, A), GET(1, 2, 3, ABSENT));
    assert_right(PUT(0, 1, NEVER, A), GET(1, 2, 3, ABSENT), GET(1, 4, 5, A));
    assert_wrong(PUT(0, 1, NEVER, A), GET(1, 2, 3, A), GET(1, 4, 5, ABSENT));
}

static void a_write_in_doubt_happens_before_it_returns_or_never(void **state UNUSED)
{
    struct call put = CALL(PUT, 0, 1, 4, .value = A, .result = -ECONNRESET);

    assert_right(put, GET(0, 5, 6, ABSENT));
    assert_right(put, GET(1, 2, 3, ABSENT), GET(0, 5, 6, A));
    assert_wrong(put, GET(1, 2, 3, A), GET(0, 5, 6, ABSENT));
    assert_wrong(put, GET(1, 5, 6, ABSENT), GET(1, 7, 8, A));
}

static void a_scan_is_ordered_complete_and_current(void **state UNUSED)
{
    assert_right(SCAN(3, 2, {1, A}, {3, B}));
    assert_right(SCAN(1, 1, {1, A}));
    assert_wrong(SCAN(2, 2, {3, B}, {1, A}));
    assert_wrong(SCAN(2, 2, {1, A}, {1, A}));
    assert_wrong(SCAN(1, 1, {3, B}));
    assert_wrong(SCAN(2, 1, {1, A}));
    assert_wrong(SCAN(1, 2, {1, A}, {3, B}));
    assert_wrong(SCAN(2, 2, {1, A}, {2, B}));
    assert_wrong(SCAN(2, 2, {1, A}, {3, A}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_read_is_neither_stale_nor_early_nor_invented),
        cmocka_unit_test(readers_agree_on_the_order_of_writes),
        cmocka_unit_test(neither_of_two_updates_is_lost),
        cmocka_unit_test(only_one_delete_finds_the_key),
        cmocka_unit_test(a_condition_holds_when_its_write_happens),
        cmocka_unit_test(a_dead_clients_write_happens_once_or_never),
        cmocka_unit_test(a_write_in_doubt_happens_before_it_returns_or_never),
        cmocka_unit_test(a_scan_is_ordered_complete_and_current),
    };

    return cmocka_run_group_tests_name("history checker", tests, NULL, NULL);
}
