/* YCSB's trace files, with keys of both kinds. */
#include "fuzz/fuzz.h"
#include "trace.h"

static bool accepts(const char *path, bool string_keys)
{
    struct trace trace = {.path = path, .string_keys = string_keys};

    failure_clear();
    if (trace_survey(&trace) < 0) {
        require(*failure());
        return false;
    }
    trace.keeps_names = string_keys;
    require(trace_keep(&trace, trace.total / 2, trace.total - trace.total / 2) == 0);
    for (uint64_t i = 0; i < trace.kept; i++)
        require(trace.requests[i].op < OP_VERIFY && trace.requests[i].count <= trace.longest_scan);
    for (uint64_t i = 0; i < trace.kept && string_keys; i++)
        require(strlen(trace.names[i]) <= trace.longest_key);
    trace_free(&trace);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    const char *path = fuzz_file(data, len);

    fuzz_accepted += accepts(path, false) || accepts(path, true);
    return 0;
}

void fuzz_seeds(seed_fn *add)
{
    add_text(add, "INSERT 1\nREAD user22\n# no\n\nSCAN 3 100\nupdate 18446744073709551615\n");
    add_text(add, "\xef\xbb\xbfINSERT\tone\r\nDELETE two\rREAD-MODIFY-WRITE three");
    add_text(add, "*****\n\"a\"=\"b\"\nINSERT t user1 [ f=x ]\nSCAN t 1 2[f]\n[READ], Count, 1\n");
    add_text(add, "\xfe\xff\0R\0E\0A\0D\0 \0007\0\n");
}
