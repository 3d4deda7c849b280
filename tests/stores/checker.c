/* That the judge of histories accepts what a right store may do, and nothing near it. */
#include "history.h"

#define A both_fields(1)
#define B both_fields(2)

#define CALL(what, who, from, to, ...)                                                             \
    {                                                                                              \
        .kind = CALL_##what, .client = (who), .start = (from), .end = (to), __VA_ARGS__            \
    }
#define PUT(who, from, to, written) CALL(INSERT, who, from, to, .value = (written))
#define GET(who, from, to, read)    CALL(READ, who, from, to, .value = (read))

/* Keys 1 and 3 are there, and a scan for @most of them from key 0 gives @got. */
#define SCAN(most, got, ...)                                                                       \
    CALL(INSERT, 0, 1, 2, .key = 1, .value = A), CALL(INSERT, 0, 3, 4, .key = 3, .value = B),      \
        CALL(SCAN, 0, 5, 6, .wanted = (most), .count = (got), .scanned = {__VA_ARGS__})

#define FAULT(...)                                                                                 \
    history_fault((struct call[]){__VA_ARGS__}, COUNT_OF(((struct call[]){__VA_ARGS__})), 5)
#define assert_right(...) assert_null(FAULT(__VA_ARGS__))
#define assert_wrong(...) assert_non_null(FAULT(__VA_ARGS__))

static void a_read_is_neither_stale_nor_early_nor_invented(void **state)
{
    (void)state;
    assert_right(PUT(0, 1, 2, A), PUT(0, 3, 6, B), GET(1, 4, 7, A), GET(2, 4, 5, B));
    assert_wrong(PUT(0, 1, 2, A), PUT(0, 3, 4, B), GET(1, 5, 6, A));
    assert_wrong(PUT(0, 1, 2, A), GET(1, 3, 4, ABSENT));
    assert_wrong(GET(1, 1, 2, A), PUT(0, 3, 4, A));
    assert_wrong(PUT(0, 1, 4, A), GET(1, 2, 3, MANGLED));
}

static void readers_agree_on_the_order_of_writes(void **state)
{
    (void)state;
    assert_right(PUT(0, 1, 9, A), PUT(1, 1, 9, B), GET(2, 2, 3, B), GET(3, 4, 5, A));
    assert_wrong(PUT(0, 1, 9, A), PUT(1, 1, 9, B), GET(2, 2, 3, B), GET(3, 4, 5, A),
                 GET(2, 6, 7, B));
}

static void neither_of_two_updates_is_lost(void **state)
{
    struct call low = CALL(UPDATE, 0, 3, 6, .value = 2, .found = true);
    struct call high = CALL(UPDATE, 1, 4, 5, .value = UINT64_C(2) << 32, .found = true);

    (void)state;
    assert_right(PUT(0, 1, 2, A), low, high, GET(0, 7, 8, B));
    assert_wrong(PUT(0, 1, 2, A), low, high, GET(0, 7, 8, A + 1));
    assert_wrong(low);
}

static void only_one_erase_finds_the_key(void **state)
{
    struct call first = CALL(ERASE, 0, 3, 6, .found = true);

    (void)state;
    assert_right(PUT(0, 1, 2, A), first, CALL(ERASE, 1, 4, 5, .found = false));
    assert_wrong(PUT(0, 1, 2, A), first, CALL(ERASE, 1, 4, 5, .found = true));
    assert_wrong(PUT(0, 1, 2, A), CALL(ERASE, 1, 4, 5, .found = false));
    assert_wrong(PUT(0, 1, 2, A), first, GET(1, 7, 8, A));
}

static void a_dead_clients_write_happens_once_or_never(void **state)
{
    (void)state;
    assert_right(PUT(0, 1, NEVER, A), GET(1, 2, 3, ABSENT));
    assert_right(PUT(0, 1, NEVER, A), GET(1, 2, 3, ABSENT), GET(1, 4, 5, A));
    assert_wrong(PUT(0, 1, NEVER, A), GET(1, 2, 3, A), GET(1, 4, 5, ABSENT));
}

static void a_scan_is_ordered_complete_and_current(void **state)
{
    (void)state;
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
        JOB_TEST(a_read_is_neither_stale_nor_early_nor_invented),
        JOB_TEST(readers_agree_on_the_order_of_writes),
        JOB_TEST(neither_of_two_updates_is_lost),
        JOB_TEST(only_one_erase_finds_the_key),
        JOB_TEST(a_dead_clients_write_happens_once_or_never),
        JOB_TEST(a_scan_is_ordered_complete_and_current),
    };

    return cmocka_run_group_tests_name("history checker", tests, NULL, NULL);
}
