/* The settings file. */
#include "core/backend.h"
#include "fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    struct rdmx_ctx_opts opts = {.size = sizeof(opts), .settings = fuzz_file(data, len)};

    if (rdmxi_settings_from_file(&opts, 0x02c9, 4119) < 0) {
        require(strstr(rdmx_last_error(), opts.settings));
        return 0;
    }
    /* What a file may set, a program may too. */
    require(rdmxi_settings_from_env(&opts) == 0);
    fuzz_accepted++;
    return 0;
}

void fuzz_seeds(seed_fn *add)
{
    add_text(add, "[default]\nmtu_bytes = 1024 # a comment\nattempts: 3\n");
    add_text(add,
             "\xef\xbb\xbf[0x02c9]\r\n  gid_index = \"3\"\r\n[0x02c9:4119]\r\npkey=0x8001\r\n");
    add_text(add, "; for all\rread_depth\xc2\xa0= '8'\r[ 1 : 2 ]\rack_timeout_us=4294967295");
}
