/* Sealed blocks and versioned lines, which users' own code reads. These bytes never change. */
#include <string.h>

#include <rdmx/rdmx_sync.h>

#include "support/expect.h"

#define SEED UINT64_C(0x0102030405060708)

static void count_up(uint8_t *bytes, size_t len)
{
    for (size_t at = 0; at < len; at++)
        bytes[at] = (uint8_t)at;
}

/* XXH3 has a way of its own for each of these lengths. */
static void sealed_blocks_are_as_recorded(void **state UNUSED)
{
    static const struct {
        size_t len;
        const char *checksum;
    } bodies[] = {
        {0, "\x5e\xab\x11\x45\x2d\x54\x7f\x4a"},    {3, "\xff\x39\xb5\xb6\xe1\xdc\xde\xaf"},
        {8, "\xd2\x60\x73\x5a\x1b\xac\xf2\xd2"},    {16, "\xfd\xca\xfe\x64\xc2\x37\xde\xed"},
        {100, "\xec\x2b\x46\x42\x28\x0f\x2b\x61"},  {200, "\x67\x17\x0b\x77\x8a\xb9\xf6\x3a"},
        {1000, "\x94\x55\xb9\xb8\xd4\xde\xff\xa1"},
    };
    uint8_t block[1008];

    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        size_t len = bodies[i].len;

        count_up(block, sizeof(block));
        assert_ok(rdmx_checksum_seal(block, len + 8, SEED));
        assert_memory_equal(block + len, bodies[i].checksum, 8);
        assert_ok(rdmx_checksum_check(block, len + 8, SEED));
    }
}

/* Each line is a version and 56 bytes of data. */
static void versioned_lines_are_as_recorded_and_their_padding_is_ignored(void **state UNUSED)
{
    uint8_t lines[2][64] = {{8, 7, 6, 5, 4, 3, 2, 1}, {8, 7, 6, 5, 4, 3, 2, 1, 56, 57, 58, 59}};
    uint8_t data[60], unpacked[60] = {0}, block[RDMX_LINES_BYTES(sizeof(data))];
    uint64_t version;

    count_up(&lines[0][8], 56);
    count_up(data, sizeof(data));
    memset(block, 0xff, sizeof(block));
    assert_ok(rdmx_lines_pack(block, data, sizeof(data), SEED));
    assert_int_equal(sizeof(block), sizeof(lines));
    assert_memory_equal(block, lines, sizeof(lines));

    memset(&lines[1][12], 0xff, 52);
    assert_ok(rdmx_lines_unpack(unpacked, lines, sizeof(data), &version));
    assert_memory_equal(unpacked, data, sizeof(data));
    assert_int_equal(version, SEED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sealed_blocks_are_as_recorded),
        cmocka_unit_test(versioned_lines_are_as_recorded_and_their_padding_is_ignored),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
