/* The simulator's profiles, and its times. */
#include <stdlib.h>

#include "fuzz/fuzz.h"
#include "options.h"
#include "timing/profile.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    struct profile profile = {.link_gbps = 1};
    FILE *file = fopen(fuzz_file(data, len), "re");
    char *text = strndup((const char *)data, len), *error;
    uint64_t from_ns, to_ns;

    require(file && text);
    if (parse_times(text, &from_ns, &to_ns)) {
        require(from_ns <= to_ns && to_ns < INT64_MAX);
        fuzz_accepted++;
    }
    error = profile_read(file, &profile);
    require(!error || strtol(error, NULL, 10) > 0);
    require(profile.link_gbps > 0 && profile.doorbell_ns >= 0 && profile.doorbell_ns < 1e10);
    fuzz_accepted += !error;
    free(error);
    free(text);
    fclose(file);
    return 0;
}

void fuzz_seeds(seed_fn *add)
{
    add_text(add, "link_gbps = 200 # a comment\ndoorbell_ns: 1.5e2\n");
    add_text(add, "\xef\xbb\xbf[nic]\r\n  Crowding\xc2\xa0= \"9\"\r; done\r");
    add_text(add, "1.5ms..20s kill any 0");
}
