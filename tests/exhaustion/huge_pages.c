/* shm on a host whose last reserved huge page is taken. It sets their number, so only in a guest.
 */
#include <stdio.h>
#include <stdlib.h>

#include "support/pair.h"
#include "support/scratch.h"

#define HUGE_PAGES "/sys/kernel/mm/hugepages/hugepages-2048kB"

static bool page_is_free(void)
{
    FILE *file = fopen(HUGE_PAGES "/free_hugepages", "re");

    if (!file)
        fail_at(HERE, "the kernel has no huge pages");

    int digit = fgetc(file);

    fclose(file);
    return digit != '0';
}

static void reserve_none(void *unused UNUSED)
{
    put_text_in(HUGE_PAGES, "nr_hugepages", "0");
}

struct region {
    struct rdmx_mr *mr;
    struct rdmx_remote base;
};

static void open_region(void *state, void *arg)
{
    struct end *target = state;
    struct region *region = arg;

    region->mr = new_mr(target->ctx, MEMORY_LIBRARY, 2 << 20, RDMX_REMOTE_ALL);
    region->base = rdmx_mr_remote(region->mr, 0);
}

static void close_region(void *state UNUSED, void *arg)
{
    release(((struct region *)arg)->mr);
}

/* Were it free, another could take it, and an access that is late by an instant would find none. */
static void a_closed_regions_page_is_kept_while_a_peer_maps_it(void **state UNUSED)
{
    need_guest_root();
    put_text_in(HUGE_PAGES, "nr_hugepages", "1");
    own(new_memory(1), reserve_none);

    for (int forked = 1; forked >= 0; forked--) {
        struct pair *p = pair_open((struct shape){.forked = forked, .ctx.device = "shm"});
        struct region region;

        at_target(p, open_region, &region, sizeof(region));
        at_target(p, close_region, &region, sizeof(region));
        assert_true(page_is_free());

        at_target(p, open_region, &region, sizeof(region));
        assert_ok(rdmx_qp_faa(p->qp, region.base, 1, here(p, 0), 0, RDMX_WAIT));
        at_target(p, close_region, &region, sizeof(region));
        assert_false(page_is_free());

        assert_fails(rdmx_qp_faa(p->qp, region.base, 1, here(p, 0), 0, RDMX_WAIT), -EACCES);
        assert_true(page_is_free());
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_closed_regions_page_is_kept_while_a_peer_maps_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
