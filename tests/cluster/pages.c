/* The counts in a page's entry, against its grains one by one. */
#include "alloc/page.h"
#include "support/own.h"
#include "support/rng.h"

static void expect_true_counts(const struct page *page)
{
    uint32_t taken = 0, retired = 0, lead = 0, run = 0, longest = 0;

    for (uint32_t grain = 0; grain < GRAINS; grain++) {
        run = map_has(page->map, grain, GRAIN_FREE) ? run + 1 : 0;
        taken += !run;
        retired += map_has(page->map, grain, GRAIN_RETIRED);
        lead += !taken;
        longest = max_u32(longest, run);
    }
    assert_int_equal(page->entry.taken, taken);
    assert_int_equal(page->entry.retired, retired);
    assert_int_equal(page->entry.lead, lead);
    assert_int_equal(page->entry.trail, run);
    assert_int_equal(page->entry.longest, longest);
}

static void counts_follow_frees_in_any_order(void **state UNUSED)
{
    static struct deed blocks[GRAINS];
    struct rng rng = rng_open(0);
    struct page page = {.mapped = true};

    for (uint64_t most = 40; most < GRAINS; most *= 2) {
        size_t count = 0;

        for (uint64_t at = 0; at < PAGE_BYTES; at = blocks[count++].end) {
            uint64_t end = min_u64(at + GRAIN_BYTES * (1 + rng_below(&rng, most)), PAGE_BYTES);

            blocks[count] = (struct deed){.start = at, .end = end, .kind = DEED_CLAIM};
            rdmxi_page_apply(&page, &blocks[count], 0);
        }
        while (count) {
            struct deed *block = &blocks[rng_below(&rng, count--)];

            block->kind = rng_one_in(&rng, 4) ? DEED_RETIRE : DEED_FREE;
            assert_true(rdmxi_page_allows(&page, block));
            rdmxi_page_apply(&page, block, 0);
            *block = blocks[count];
            if (!count || rng_one_in(&rng, 16))
                rdmxi_page_ripen(&page);
            rdmxi_page_count(&page);
            expect_true_counts(&page);
            page.changed = false;
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(counts_follow_frees_in_any_order)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
