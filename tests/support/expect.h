/* cmocka, with assertions on calls and completions that show the library's sentence. */
#ifndef RDMX_SUPPORT_EXPECT_H
#define RDMX_SUPPORT_EXPECT_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <rdmx/rdma.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define UNUSED          __attribute__((unused))

/* How long anything that should happen may take, on a loaded machine. */
#define PATIENCE_US 30000000

/* How long to watch for something that should not happen. */
#define QUIET_US 3000

/* A test's main(). With a pattern as the argument, it runs only the tests that match. */
#define run_matching_tests(tests, argc, argv)                                                      \
    (cmocka_set_test_filter((argc) > 1 ? (argv)[1] : "*"),                                         \
     cmocka_run_group_tests(tests, NULL, NULL))

struct site {
    const char *file;
    int line;
};

#define HERE ((struct site){__FILE__, __LINE__})

__attribute__((noreturn, format(printf, 2, 3))) void fail_at(struct site site, const char *format,
                                                             ...);

#define assert_ok(call)             check_result((call), 0, #call, HERE)
#define assert_returns(call, count) check_result((call), (count), #call, HERE)

/* @call gives @error, and a sentence of its own. */
#define assert_fails(call, error) (plant_sentence(), check_failure((call), (error), #call, HERE))

#define assert_has(text, part) check_has((text), (part), HERE)
#define assert_says(part)      assert_has(rdmx_last_error(), (part))

/* The next completion is a success of @op with @tag. Returns it. */
#define expect_done(cq, tag, op) check_done(take_completion((cq), HERE), (tag), (op), HERE)

/* The next completion has @tag, has failed with @status, and can be explained. Returns it. */
#define expect_failed(cq, tag, status)                                                             \
    check_failed(take_completion((cq), HERE), (tag), (status), HERE)

#define expect_quiet(cq)                                                                           \
    assert_fails(rdmx_cq_wait((cq), 1, QUIET_US, &(struct rdmx_completion){0}), -ETIMEDOUT)

void plant_sentence(void);
void check_has(const char *text, const char *part, struct site site);
void check_result(int rc, int expected, const char *call, struct site site);
void check_failure(int rc, int expected, const char *call, struct site site);
struct rdmx_completion take_completion(struct rdmx_cq *cq, struct site site);
struct rdmx_completion check_done(struct rdmx_completion done, uint64_t tag, unsigned op,
                                  struct site site);
struct rdmx_completion check_failed(struct rdmx_completion done, uint64_t tag, int status,
                                    struct site site);

uint64_t clock_us(void);

/* One turn of a loop that began at clock_us() @since: yields, and fails once patience ends. */
#define keep_waiting(since) check_patience((since), HERE)
void check_patience(uint64_t since, struct site site);

#define wait_while(condition)                                                                      \
    for (uint64_t since_ = clock_us(); (condition);)                                               \
    keep_waiting(since_)

bool turns_readable(int fd, uint64_t timeout_us);

/* Of a folder such as /proc/self/fd, to compare with an earlier count. */
int count_entries(const char *path);

/* The lines of /proc/self/maps that have @name. */
int count_mappings(const char *name);

uint64_t address_space_bytes(void);

#endif
