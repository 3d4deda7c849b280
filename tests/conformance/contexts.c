/* Opening and describing a context. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "suite.h"

static bool is_software(struct rdmx_ctx_info info)
{
    return info.link == RDMX_LINK_LAYER_SHM || info.link == RDMX_LINK_LAYER_TCP;
}

static void the_device_and_back_end_are_those_asked_for(void **state)
{
    struct rdmx_ctx_info info = ctx_info(ctx_of(state));
    const char *device = getenv("RDMX_DEVICE"), *backend = getenv("RDMX_BACKEND");
    bool shm = strcmp(info.device, "shm") == 0;

    print_message("on %s through %s: %s\n", info.device, info.backend, info.reason);
    if (device && *device) {
        assert_int_equal(strlen(info.device), strcspn(device, ":"));
        assert_memory_equal(info.device, device, strlen(info.device));
    }
    if (is_software(info))
        assert_string_equal(info.backend, info.device);
    else if (backend && *backend)
        assert_string_equal(info.backend, backend);
    assert_int_equal(info.link == RDMX_LINK_LAYER_SHM, shm);
    assert_true(strlen(info.reason) > 0);
}

/* Otherwise a capability that went missing there would only turn its tests into skips. */
static void shm_tcp_and_connectx_emulate_nothing(void **state)
{
    struct rdmx_ctx_info info = ctx_info(ctx_of(state));

    if (!is_software(info) && strncmp(info.device, "mlx5_", 5) != 0)
        skip();
    assert_int_equal(info.masked_atomics, RDMX_NATIVE);
    assert_int_equal(info.wide_atomics, RDMX_NATIVE);
    assert_int_equal(info.on_chip, RDMX_NATIVE);
    assert_int_equal(info.dc, RDMX_NATIVE);
}

static void the_limits_that_a_context_reports_make_sense(void **state)
{
    struct rdmx_ctx_info info = ctx_info(ctx_of(state));

    assert_in_range(info.link, RDMX_LINK_LAYER_SHM, RDMX_LINK_LAYER_TCP);
    assert_true(info.port >= 1 && info.gid_index >= -1 && info.numa_node >= -1);
    assert_in_set(info.mtu_bytes, ((const LargestIntegralType[]){256, 512, 1024, 2048, 4096}), 5);
    assert_true(info.untorn_bytes == 8 || info.untorn_bytes == 64);
    assert_true(info.max_message_bytes >= info.mtu_bytes);
    assert_true(info.max_depth >= 128 && info.max_cq_depth >= 1024 && info.max_sge >= 4);
    assert_true(info.on_chip != RDMX_NATIVE || info.on_chip_bytes > 0);
}

static void a_device_named_in_code_wins_over_the_variable(void **state UNUSED)
{
    struct rdmx_ctx_opts opts = {.size = sizeof(opts), .device = "no_such_0"};
    struct rdmx_ctx *ctx;

    assert_fails(rdmx_ctx_open(&opts, &ctx), -ENODEV);
    assert_says("no_such_0");
}

static void the_port_list_has_the_port_in_use(void **state)
{
    struct rdmx_ctx_info info = ctx_info(ctx_of(state));
    int count = rdmx_port_list(0, NULL), found = 0;

    assert_true(count >= 0);

    struct rdmx_port *ports = new_memory((count + 1) * sizeof(*ports));
    assert_returns(rdmx_port_list(count + 1, ports), count);
    assert_string_equal(ports[count].device, "");
    for (int i = 0; i < count; i++) {
        if (strcmp(ports[i].device, info.device) != 0 || ports[i].port != info.port)
            continue;
        assert_string_equal(ports[i].problem, "");
        assert_int_equal(ports[i].link, info.link);
        found++;
    }
    assert_int_equal(found, !is_software(info));
}

static void the_version_is_that_of_the_headers(void **state UNUSED)
{
    char text[32];

    snprintf(text, sizeof(text), "%d.%d.%d", RDMX_VERSION_MAJOR, RDMX_VERSION_MINOR,
             RDMX_VERSION_PATCH);
    assert_string_equal(rdmx_version(), text);
}

static _Thread_local char logged[RDMX_LOG_DEBUG + 1][128];

static void keep_line(uint32_t level, const char *line)
{
    snprintf(logged[level], sizeof(logged[level]), "%s", line);
}

/* Log one line at RDMX_LOG_INFO and one at RDMX_LOG_DEBUG, with the log set so. */
static void log_with(rdmx_log_handler *handler, uint32_t level)
{
    struct rdmx_ctx *ctx;

    memset(logged, 0, sizeof(logged));
    assert_ok(rdmx_log_set(handler, level));
    assert_ok(rdmx_ctx_open(NULL, &ctx));
    rdmx_ctx_close(ctx);
    assert_fails(rdmx_log_set(NULL, RDMX_LOG_DEBUG + 1), -EINVAL);
    assert_ok(rdmx_log_set(NULL, 0));
}

static void the_log_goes_to_the_handler_up_to_its_level(void **state UNUSED)
{
    log_with(keep_line, RDMX_LOG_DEBUG);
    assert_has(logged[RDMX_LOG_INFO], "using ");
    assert_has(logged[RDMX_LOG_DEBUG], "5 is not a level");

    log_with(keep_line, RDMX_LOG_INFO);
    assert_has(logged[RDMX_LOG_INFO], "using ");
    assert_string_equal(logged[RDMX_LOG_DEBUG], "");

    log_with(NULL, RDMX_LOG_INFO);
    assert_string_equal(logged[RDMX_LOG_INFO], "");
}

static void every_operation_has_a_name_of_its_own(void **state UNUSED)
{
    assert_string_equal(rdmx_op_name(RDMX_OP_MASKED_CAS), "masked CAS");
    assert_non_null(rdmx_op_name(UINT32_MAX));
    for (unsigned op = RDMX_OP_READ; op <= RDMX_OP_RAW; op++) {
        for (unsigned other = 0; other < op; other++)
            assert_string_not_equal(rdmx_op_name(op), rdmx_op_name(other));
    }
}

static void every_status_has_a_sentence_of_its_own(void **state UNUSED)
{
    static const int errors[] = {EFAULT,    EACCES,       EPROTO,    EMSGSIZE, ENOBUFS,
                                 EREMOTEIO, EHOSTUNREACH, ETIMEDOUT, EIO,      ECANCELED};
    char sentences[COUNT_OF(errors)][512];

    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        struct rdmx_completion done = {
            .op = RDMX_OP_SEND, .status = -errors[i], .outcome = RDMX_UNKNOWN};

        assert_fails(rdmx_completion_check(&done), -errors[i]);
        snprintf(sentences[i], sizeof(sentences[i]), "%s", rdmx_last_error());
        assert_has(sentences[i], rdmx_op_name(RDMX_OP_SEND));
        for (size_t other = 0; other < i; other++)
            assert_string_not_equal(sentences[i], sentences[other]);
    }
}

static void *fail_elsewhere(void *result)
{
    *(int *)result = rdmx_qp_submit(NULL);
    return NULL;
}

static void each_thread_has_its_own_sentence(void **state UNUSED)
{
    char ours[512];
    pthread_t thread;
    int result = 0;

    plant_sentence();
    snprintf(ours, sizeof(ours), "%s", rdmx_last_error());
    assert_ok(pthread_create(&thread, NULL, fail_elsewhere, &result));
    assert_ok(pthread_join(thread, NULL));
    assert_returns(result, -EINVAL);
    assert_string_equal(rdmx_last_error(), ours);
}

/* Neither TSan nor qemu-user 7.2 can start threads in the child of a process that has some. */
#if !defined(__SANITIZE_THREAD__) && !defined(UNDER_EMULATOR)
static void the_child_of_a_fork_opens_its_own_and_disturbs_nothing(void **state)
{
    struct pair *p = pair_of(state);

    assert_usable(p);

    struct pair *child = pair_open(rc_caller_forked);
    assert_usable(child);
    release(child->peer);
    assert_usable(p);
}
#else
static void the_child_of_a_fork_opens_its_own_and_disturbs_nothing(void **state UNUSED)
{
    skip();
}
#endif

static const struct CMUnitTest tests[] = {
    ONCE(the_device_and_back_end_are_those_asked_for),
    ONCE(shm_tcp_and_connectx_emulate_nothing),
    ONCE(the_limits_that_a_context_reports_make_sense),
    ONCE(a_device_named_in_code_wins_over_the_variable),
    ONCE(the_port_list_has_the_port_in_use),
    ONCE(the_version_is_that_of_the_headers),
    ONCE(the_log_goes_to_the_handler_up_to_its_level),
    ONCE(every_operation_has_a_name_of_its_own),
    ONCE(every_status_has_a_sentence_of_its_own),
    ONCE(each_thread_has_its_own_sentence),
    ONCE(the_child_of_a_fork_opens_its_own_and_disturbs_nothing),
    ON(rc_caller, the_child_of_a_fork_opens_its_own_and_disturbs_nothing),
};

TOPIC(contexts, tests);
