/* Options, variables and the settings file: which wins, and what a mistake is told. */
#include <string.h>

#include "support/scratch.h"

#include "core/backend.h"

#define VENDOR 0x02c9
#define PART   4119

static int resolve_path(struct rdmx_ctx_opts *opts, const char *path)
{
    opts->settings = path;

    int rc = rdmxi_settings_from_env(opts);

    if (rc == 0)
        rc = rdmxi_settings_from_file(opts, VENDOR, PART);
    rdmxi_settings_defaults(opts);
    return rc;
}

static int resolve(struct rdmx_ctx_opts *opts, const char *text)
{
    return resolve_path(opts, put_text_in(new_folder(), "rdmx.ini", text));
}

static void code_beats_variables_which_beat_the_file_which_beats_defaults(void **state UNUSED)
{
    struct rdmx_ctx_opts opts = {.attempts = 1};

    set_variable("RDMX_ATTEMPTS", "2");
    set_variable("RDMX_READ_DEPTH", "2");
    assert_ok(resolve(&opts, "attempts = 3\nread_depth = 3\nrnr_attempts = 3\n"));
    assert_int_equal(opts.attempts, 1);
    assert_int_equal(opts.read_depth, 2);
    assert_int_equal(opts.rnr_attempts, 3);
    assert_int_equal(opts.ack_timeout_us, 67000);
}

static void a_variable_of_zero_beats_the_file(void **state UNUSED)
{
    struct rdmx_ctx_opts opts = {0};

    set_variable("RDMX_GID_INDEX", "0");
    set_variable("RDMX_SERVICE_LEVEL", "0");
    assert_ok(resolve(&opts, "gid_index = 3\nservice_level = 3\n"));
    assert_int_equal(opts.flags, RDMX_CTX_GID_INDEX);
    assert_int_equal(opts.gid_index, 0);
    assert_int_equal(opts.service_level, 0);
}

static void the_closest_section_wins_in_any_order(void **state UNUSED)
{
    struct rdmx_ctx_opts opts = {0};

    assert_ok(resolve(&opts, "[0x02c9:4119]\nattempts = 1\n"
                             "[713]\nattempts = 2\nread_depth = 2\n"
                             "[default]\nattempts = 3\nread_depth = 3\nrnr_attempts = 3\n"
                             "[0x02c9:4123]\nattempts = 4\nservice_level = 4\n"
                             "[0x8086]\nread_depth = 5\ntraffic_class = 5\n"));
    assert_int_equal(opts.attempts, 1);
    assert_int_equal(opts.read_depth, 2);
    assert_int_equal(opts.rnr_attempts, 3);
    assert_int_equal(opts.service_level, 0);
    assert_int_equal(opts.traffic_class, 0);
}

static void files_are_read_as_people_save_them(void **state UNUSED)
{
    static const char *const files[] = {
        "[0x02c9]\r\nattempts=2\r\nread_depth=10\r\n",
        "[0x02c9]\rattempts=2\rread_depth=10",
        "\xef\xbb\xbf[0x02c9]\nattempts: 2\nread_depth :10\n",
        "attempts =\xc2\xa0 2\nread_depth\xc2\xa0= 10\n",
        "  [ 0X2C9 : 0x1017 ]  \n\tattempts = 2\n\tread_depth = 010  \n",
        "[Default] # all\nATTEMPTS = \"2\" ; why\nRead_Depth = '0xa'# why\n",
    };

    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct rdmx_ctx_opts opts = {0};

        assert_ok(resolve(&opts, files[i]));
        assert_int_equal(opts.attempts, 2);
        assert_int_equal(opts.read_depth, 10);
    }
}

static void a_long_comment_is_skipped_and_a_long_line_refused(void **state UNUSED)
{
    struct rdmx_ctx_opts opts = {0};
    char text[1024] = "attempts = 2 #";

    memset(text + strlen(text), '7', 1000);
    assert_ok(resolve(&opts, text));
    assert_int_equal(opts.attempts, 2);
    *strchr(text, '#') = ' ';
    assert_fails(resolve(&opts, text), -EINVAL);
    assert_says("rdmx.ini:1: the line is too long");
}

static void a_mistake_names_its_file_and_line(void **state UNUSED)
{
    static const char *const mistakes[][2] = {
        {"\nattempts = 8\n", ":2: attempts is 8, but must be from 1 to 7"},
        {"attempts = -1\n", ":1: attempts is \"-1\""},
        {"attempts =\n", ":1: attempts is \"\""},
        {"ack_timeout_us = 4294967297\n", ":1: ack_timeout_us is 4294967297"},
        {"ack_timeout_us = 67,000\n", ":1: ack_timeout_us is \"67,000\""},
        {"[0x8086]\r\n\r\nmtu_bytes = 1500\r\n", ":3: mtu_bytes is 1500, but an RDMA MTU is"},
        {"# note\nmtu = 1024\n", ":2: \"mtu\" is not a setting; those are gid_index, mtu_bytes"},
        {"[15b3:1017]\n\nattempts = 1\n", ":1: [15b3:1017] is not"},
        {"attempts = 1\n[default\n", ":2: expected a [section]"},
        {"attempts 1\nattempts = 9\n", ":1: expected a [section]"},
        {"attempts = 9\nattempts 1\n", ":1: attempts is 9"},
    };

    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        assert_fails(resolve(&(struct rdmx_ctx_opts){0}, mistakes[i][0]), -EINVAL);
        assert_says("rdmx.ini:");
        assert_says(mistakes[i][1]);
    }
}

static void what_is_not_a_text_file_is_refused(void **state UNUSED)
{
    const char *folder = new_folder();
    struct rdmx_ctx_opts opts = {0};

    assert_fails(resolve_path(&opts, put_bytes_in(folder, "utf16", "\xff\xfe[\0", 4)), -EINVAL);
    assert_says("UTF-8");
    assert_fails(resolve_path(&opts, folder), -EISDIR);
    assert_fails(resolve_path(&opts, "/nonexistent/rdmx.ini"), -ENOENT);
    assert_says("/nonexistent/rdmx.ini");
}

static void a_bad_variable_is_named(void **state UNUSED)
{
    static const char *const bad[][2] = {
        {"RDMX_GID_INDEX", "256"}, {"RDMX_GID_INDEX", "three"}, {"RDMX_MTU", "1500"},
        {"RDMX_PKEY", "0x10000"},  {"RDMX_NATIVE_ONLY", "2"},   {"RDMX_ATTEMPTS", "0"},
    };

    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        set_variable(bad[i][0], bad[i][1]);
        assert_fails(rdmxi_settings_from_env(&(struct rdmx_ctx_opts){0}), -EINVAL);
        assert_says(bad[i][0]);
        set_variable(bad[i][0], "");
        assert_ok(rdmxi_settings_from_env(&(struct rdmx_ctx_opts){0}));
    }
}

static void a_bad_option_is_named(void **state UNUSED)
{
    assert_fails(rdmxi_settings_from_env(&(struct rdmx_ctx_opts){.service_level = 16}), -EINVAL);
    assert_says("service_level");
    assert_fails(rdmxi_settings_from_env(&(struct rdmx_ctx_opts){.gid_index = 3}), -EINVAL);
    assert_says("RDMX_CTX_GID_INDEX");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(code_beats_variables_which_beat_the_file_which_beats_defaults),
        TEST(a_variable_of_zero_beats_the_file),
        TEST(the_closest_section_wins_in_any_order),
        TEST(files_are_read_as_people_save_them),
        TEST(a_long_comment_is_skipped_and_a_long_line_refused),
        TEST(a_mistake_names_its_file_and_line),
        TEST(what_is_not_a_text_file_is_refused),
        TEST(a_bad_variable_is_named),
        TEST(a_bad_option_is_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
