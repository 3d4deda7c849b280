/* The cache's set of ranges, against a linear search. */
#include "cache/ranges.h"
#include "support/own.h"
#include "support/rng.h"

#define SLOTS 100
#define SPAN  2000

typedef bool relation(const struct range *range, struct range asked);

static bool equals(const struct range *range, struct range asked)
{
    return range->start == asked.start && range->end == asked.end;
}

static bool covers(const struct range *range, struct range asked)
{
    return range->start <= asked.start && range->end >= asked.end;
}

static bool overlaps(const struct range *range, struct range asked)
{
    return range->start < asked.end && range->end > asked.start;
}

/* A slot is in the set unless its end is zero. */
static void check_answer(const struct range *slots, relation *related, struct range asked,
                         const struct range *answer)
{
    if (answer)
        assert_true(answer->end && related(answer, asked));
    for (size_t i = 0; !answer && i < SLOTS; i++)
        assert_false(slots[i].end && related(&slots[i], asked));
}

/* Often one that is there already. */
static struct range some_range(struct rng *rng, const struct range *slots)
{
    const struct range *known = &slots[rng_below(rng, SLOTS)];
    uintptr_t start = rng_below(rng, SPAN);

    if (known->end && rng_one_in(rng, 4))
        return (struct range){.start = known->start, .end = known->end};
    return (struct range){.start = start,
                          .end = start + 1 + rng_below(rng, rng_one_in(rng, 20) ? 400 : 20)};
}

static void answers_agree_with_a_linear_search(void **state UNUSED)
{
    struct range *slots = new_memory(SLOTS * sizeof(*slots));
    struct rng rng = rng_open(0);
    struct ranges set = {0};

    for (int turn = 0; turn < 30000; turn++) {
        struct range *slot = &slots[rng_below(&rng, SLOTS)];

        if (slot->end) {
            rdmxi_ranges_remove(&set, slot);
            slot->end = 0;
        } else {
            *slot = some_range(&rng, slots);
            rdmxi_ranges_insert(&set, slot);
        }

        struct range asked = some_range(&rng, slots);

        check_answer(slots, equals, asked, rdmxi_ranges_equal(&set, asked.start, asked.end));
        check_answer(slots, covers, asked, rdmxi_ranges_covering(&set, asked.start, asked.end));
        check_answer(slots, overlaps, asked,
                     rdmxi_ranges_overlapping(&set, asked.start, asked.end));
    }
}

static void ascending_addresses_leave_the_tree_shallow(void **state UNUSED)
{
    const size_t log_count = 16, count = (size_t)1 << log_count;
    struct range *all = new_memory(count * sizeof(*all));
    struct ranges set = {0};

    for (size_t i = 0; i < count; i++) {
        all[i] = (struct range){.start = i, .end = i + 1};
        rdmxi_ranges_insert(&set, &all[i]);
    }
    for (size_t i = 0; i < count; i += 2)
        rdmxi_ranges_remove(&set, &all[i]);
    for (size_t i = 1; i < count; i += 2) {
        size_t depth = 0;

        for (const struct range *at = &all[i]; at; at = at->parent)
            depth++;
        assert_in_range(depth, 1, 3 * log_count);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(answers_agree_with_a_linear_search),
        TEST(ascending_addresses_leave_the_tree_shallow),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
