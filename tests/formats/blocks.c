/* Sealed blocks and versioned lines. */
#include <rdmx/rdmx_sync.h>

#include "formats/recorded.h"

#define SEED UINT64_C(0x0102030405060708)

/* Each line is a version and 56 bytes of data. */
#define LINES "0807060504030201 61 62*54 63  0807060504030201 64656667 00*52"

/* XXH3 has a way of its own for each of these lengths. The bodies count 0, 1, 2 and so on. */
static void sealed_blocks_are_as_recorded(void **state)
{
    static const struct {
        size_t len;
        const char *checksum;
    } bodies[] = {
        {0, "5eab11452d547f4a"},    {3, "ff39b5b6e1dcdeaf"},   {8, "d260735a1bacf2d2"},
        {16, "fdcafe64c237deed"},   {100, "ec2b4642280f2b61"}, {200, "67170b778ab9f63a"},
        {1000, "9455b9b8d4deffa1"},
    };
    uint8_t block[1008];

    (void)state;
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        size_t len = bodies[i].len;

        for (size_t at = 0; at < sizeof(block); at++)
            block[at] = (uint8_t)at;
        assert_ok(rdmx_checksum_seal(block, len + 8, SEED));
        assert_recorded(block + len, RDMX_CHECKSUM_BYTES, bodies[i].checksum);
        recall(block + len, 8, bodies[i].checksum);
        assert_ok(rdmx_checksum_check(block, len + 8, SEED));
    }
}

static void versioned_lines_are_as_recorded_and_their_padding_is_ignored(void **state)
{
    static const char text[] = "61 62*54 63 64656667";
    uint8_t data[60], block[128];
    uint64_t version;

    (void)state;
    recall(data, sizeof(data), text);
    memset(block, 0xff, sizeof(block));
    assert_ok(rdmx_lines_pack(block, data, sizeof(data), SEED));
    assert_recorded(block, RDMX_LINES_BYTES(sizeof(data)), LINES);

    recall(block, sizeof(block), LINES);
    memset(block + 76, 0xff, 52);
    memset(data, 0, sizeof(data));
    assert_ok(rdmx_lines_unpack(data, block, sizeof(data), &version));
    assert_recorded(data, sizeof(data), text);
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
