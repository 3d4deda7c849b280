/* Regions on hosts that are short of one kind of memory or another. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "provider.h"
#include "support/pair.h"
#include "support/scratch.h"

#define MIB (1 << 20)

#define HUGE_PAGES "/sys/kernel/mm/hugepages/hugepages-2048kB"
#define CGROUPS    "/sys/fs/cgroup"

static const struct rdmx_ctx_opts defaults = {0};

/* The kilobytes of @field in what the kernel says of the mapping around @data. */
static long mapping_kib(const void *data, const char *field)
{
    FILE *maps = fopen("/proc/self/smaps", "r");
    bool inside = false;
    char line[512], *rest;
    long kib = -1;

    assert_non_null(maps);
    while (fgets(line, sizeof(line), maps)) {
        uintptr_t start = strtoul(line, &rest, 16);

        if (*rest == '-')
            inside = start <= (uintptr_t)data && (uintptr_t)data < strtoul(rest + 1, NULL, 16);
        else if (inside && strncmp(line, field, strlen(field)) == 0)
            kib = strtol(line + strlen(field), NULL, 10);
    }
    fclose(maps);
    return kib;
}

static void assert_serves_its_last_word(struct pair *p, const struct rdmx_mr *mr)
{
    struct rdmx_remote last = rdmx_mr_remote(mr, rdmx_mr_len(mr) - 8);
    uint64_t word;

    assert_ok(rdmx_qp_faa(p->qp, last, 5, here(p, 0), 0, RDMX_WAIT));
    assert_ok(rdmx_mr_load(mr, &word, rdmx_mr_len(mr) - 8, 8));
    assert_int_equal(word, 5);
}

static void without_huge_pages_ordinary_ones_serve(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){0});
    struct rdmx_mr *mr = new_mr(p->target.ctx, MEMORY_LIBRARY, 3 * MIB + 8, RDMX_REMOTE_ALL);
    void *data = rdmx_mr_local(mr, 0).addr;

    if (mapping_kib(data, "KernelPageSize:") == 2048)
        skip();
    /* Aligned, so that the kernel can still make transparent ones of them. */
    assert_int_equal((uintptr_t)data % (2 * MIB), 0);
    assert_serves_its_last_word(p, mr);
}

static void free_huge_pages(void *unused UNUSED)
{
    put_text_in(HUGE_PAGES, "nr_hugepages", "0");
}

static void reserved_huge_pages_are_used_until_they_run_out(void **state UNUSED)
{
    need_guest_root();
    put_text_in(HUGE_PAGES, "nr_hugepages", "3");
    own(new_memory(1), free_huge_pages);

    struct pair *p = pair_open((struct shape){0});
    struct rdmx_mr *first = new_mr(p->target.ctx, MEMORY_LIBRARY, 3 * MIB + 8, RDMX_REMOTE_ALL);
    struct rdmx_mr *second = new_mr(p->target.ctx, MEMORY_LIBRARY, 3 * MIB + 8, RDMX_REMOTE_ALL);

    assert_int_equal(mapping_kib(rdmx_mr_local(first, 0).addr, "KernelPageSize:"), 2048);
    assert_int_equal(mapping_kib(rdmx_mr_local(second, 0).addr, "KernelPageSize:"), 4);
    assert_serves_its_last_word(p, first);
    assert_serves_its_last_word(p, second);
}

static void return_to_this_kernel(void *unused UNUSED)
{
    provider.old_kernel = false;
}

static void huge_pages_serve_where_libibverbs_hides_pages_from_children(void **state UNUSED)
{
    need_guest_root();
    put_text_in(HUGE_PAGES, "nr_hugepages", "3");
    own(new_memory(1), free_huge_pages);
    provider.old_kernel = true;
    own(new_memory(1), return_to_this_kernel);

    struct pair *p = pair_open((struct shape){0});
    struct rdmx_mr *mr = new_mr(p->target.ctx, MEMORY_LIBRARY, 3 * MIB + 8, RDMX_REMOTE_ALL);

    assert_int_equal(mapping_kib(rdmx_mr_local(mr, 0).addr, "KernelPageSize:"), 2048);
    assert_serves_its_last_word(p, mr);
    release(mr);
    assert_int_equal(provider.failed_unhidings, 0);

    void *own_page = mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);

    assert_true(own_page != MAP_FAILED);
    assert_fails(rdmx_mr_register(p->ctx, own_page, MIB, 0, &mr), -EINVAL);
    assert_says("RDMAV_HUGEPAGES_SAFE=1");
    munmap(own_page, 2 * MIB);
}

static void a_low_locked_memory_limit_gives_the_figures_and_the_cure(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx(defaults);
    struct rdmx_mr *mr;

    /* The simulator has a limit of its own. */
    need_guest_root();
    limit_locked_memory(MIB);
    new_mr(ctx, MEMORY_LIBRARY, MIB / 2, 0);
    assert_fails(rdmx_mr_alloc(ctx, 8 * MIB, 0, &mr), -ENOMEM);
    assert_says("cannot pin 8 MiB: the locked-memory limit is 1 MiB, with 512 KiB in use");
    assert_says("ulimit -l");
    assert_says("--ulimit memlock=-1");
    assert_fails(rdmx_mr_register(ctx, new_memory(MIB), MIB, 0, &mr), -ENOMEM);
    assert_says("cannot pin 1 MiB");
    new_mr(ctx, MEMORY_LIBRARY, MIB / 4, 0);
}

static void leave_group(void *unused UNUSED)
{
    put_text_in(CGROUPS, "cgroup.procs", "0");
    rmdir(CGROUPS "/rdmx/inner");
    rmdir(CGROUPS "/rdmx");
}

static void a_container_memory_limit_is_an_error_and_not_a_kill(void **state UNUSED)
{
    need_guest_root();
    assert_ok(unshare(CLONE_NEWNS));
    assert_ok(mount("none", "/sys", NULL, MS_PRIVATE, NULL));
    assert_ok(mount("none", CGROUPS, "cgroup2", 0, NULL));
    put_text_in(CGROUPS, "cgroup.subtree_control", "+memory");
    put_text_in(CGROUPS, "rdmx/memory.max", "32M");
    put_text_in(CGROUPS, "rdmx/inner/cgroup.procs", "0");
    own(new_memory(1), leave_group);

    struct rdmx_ctx *ctx = new_ctx(defaults);

    assert_fails(rdmx_mr_alloc(ctx, 64 * MIB, 0, &(struct rdmx_mr *){NULL}), -ENOMEM);
    assert_says("memory limit is 32 MiB");
    assert_says("--memory");
    new_mr(ctx, MEMORY_LIBRARY, 8 * MIB, 0);
}

static void too_much_on_chip_memory_gives_both_sizes(void **state UNUSED)
{
    struct rdmx_ctx *ctx = new_ctx(defaults);
    size_t all = ctx_info(ctx).on_chip_bytes;
    struct rdmx_mr *mr;
    char size[32];

    snprintf(size, sizeof(size), "%zu KiB, of which", all >> 10);
    assert_fails(rdmx_mr_alloc_on_chip(ctx, 16 * MIB, 0, &mr), -ENOSPC);
    assert_says("cannot allocate 16 MiB");
    assert_says(size);

    struct rdmx_mr *whole = new_mr(ctx, MEMORY_ON_CHIP, all, 0);

    assert_fails(rdmx_mr_alloc_on_chip(ctx, 64, 0, &mr), -ENOSPC);
    release(whole);
    new_mr(ctx, MEMORY_ON_CHIP, all, 0);
}

static void a_store_after_fork_is_still_seen_by_peers(void **state UNUSED)
{
    struct pair *p = pair_open((struct shape){.memory = MEMORY_CALLER});
    int hold[2];
    char byte;

    assert_ok(pipe(hold));

    pid_t child = fork();

    if (child == 0) {
        close(hold[1]);
        _exit((int)read(hold[0], &byte, 1));
    }
    target_set_word(p, 0, 77);

    int rc = rdmx_qp_read(p->qp, here(p, 0), there(p, 0), 8, 0, RDMX_WAIT);

    close(hold[0]);
    close(hold[1]);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_ok(rc);
    assert_int_equal(word_here(p, 0), 77);
}

static void a_child_does_not_keep_its_dead_parents_qp_answering(void **state UNUSED)
{
    int hold[2], rc;

    assert_ok(pipe(hold));

    struct pair *p = pair_open((struct shape){.forked = true, .ctx.ack_timeout_us = 8000});

    at_target(p, leave_a_child, hold, sizeof(hold));
    peer_kill(p->peer);
    wait_while((rc = rdmx_qp_read(p->qp, here(p, 0), there(p, 0), 8, 0, RDMX_WAIT)) == 0);
    close(hold[0]);
    close(hold[1]);
    assert_true(rc == -EHOSTUNREACH || rc == -EACCES);
}

static void a_closed_standard_descriptor_stays_closed(void **state UNUSED)
{
    int saved = dup(STDIN_FILENO);

    close(STDIN_FILENO);
    new_cq(new_ctx(defaults), (struct rdmx_cq_opts){.flags = RDMX_CQ_WAKEUP});

    int flags = fcntl(STDIN_FILENO, F_GETFD);

    dup2(saved, STDIN_FILENO);
    close(saved);
    assert_int_equal(flags, -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(without_huge_pages_ordinary_ones_serve),
        TEST(reserved_huge_pages_are_used_until_they_run_out),
        TEST(huge_pages_serve_where_libibverbs_hides_pages_from_children),
        TEST(a_low_locked_memory_limit_gives_the_figures_and_the_cure),
        TEST(a_container_memory_limit_is_an_error_and_not_a_kill),
        TEST(too_much_on_chip_memory_gives_both_sizes),
        TEST(a_store_after_fork_is_still_seen_by_peers),
        TEST(a_child_does_not_keep_its_dead_parents_qp_answering),
        TEST(a_closed_standard_descriptor_stays_closed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
