/* The copy to a BlueFlame register, which is assembly on Arm64, where no simulator runs. */
#include <setjmp.h>
#include <stdarg.h>

#include "backend/mlx5/store.h"

#include <cmocka.h>

#define BLOCK_BYTES 64

static void a_block_arrives_whole_and_its_neighbours_are_untouched(void **state)
{
    _Alignas(BLOCK_BYTES) char ring[3][BLOCK_BYTES], reg[3][BLOCK_BYTES] = {0};
    static const char blank[BLOCK_BYTES];

    (void)state;
    for (size_t i = 0; i < sizeof(ring); i++)
        ring[i / BLOCK_BYTES][i % BLOCK_BYTES] = (char)(i + 1);
    copy_block(reg[1], ring[1]);
    assert_memory_equal(reg[0], blank, BLOCK_BYTES);
    assert_memory_equal(reg[1], ring[1], BLOCK_BYTES);
    assert_memory_equal(reg[2], blank, BLOCK_BYTES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_arrives_whole_and_its_neighbours_are_untouched),
    };

    return cmocka_run_group_tests_name("mlx5 BlueFlame", tests, NULL, NULL);
}
