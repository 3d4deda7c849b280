/* YCSB's property files with the settings and sweeps in them, and its files of field lengths. */
#include "fuzz/fuzz.h"
#include "grid.h"

static void check_sweep(struct properties *props)
{
    struct grid grid = {0};
    char name[FAILURE_BYTES];

    if (grid_read(&grid, props) == 0) {
        require(grid.points * grid.repeats <= MAX_RUNS);
        for (size_t point = 0; point < grid.points; point++)
            require(!*grid_name(&grid, point, NULL, name) == !grid.count);
    } else {
        require(*failure());
    }
    grid_free(&grid);
}

static bool accepts(const char *path, bool is_histogram)
{
    static struct properties props;
    static struct settings settings;

    memset(&props, 0, sizeof(props));
    memset(&settings, 0, sizeof(settings));
    failure_clear();

    /* This wins over the file, so no input can have another file opened. */
    require(properties_set(&props, "-p", "fieldlengthhistogram", path) == 0);
    if (is_histogram)
        require(properties_assign(&props, "-p", "fieldlengthdistribution=histogram") == 0 &&
                properties_assign(&props, "-p", "recordcount=1") == 0 &&
                properties_assign(&props, "-p", "operationcount=1") == 0);

    bool sound = (is_histogram || properties_load(&props, path) == 0) &&
                 settings_read(&props, &settings) == 0;

    require(sound ? settings.threads >= 1 && settings.threads <= MAX_THREADS : *failure());
    if (sound)
        check_sweep(&props);
    properties_free(&props);
    return sound;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    const char *path = fuzz_file(data, len);

    fuzz_accepted += accepts(path, false) || accepts(path, true);
    return 0;
}

void fuzz_seeds(seed_fn *add)
{
    add_text(add, "# A\nrecordcount=1000\noperationcount : 10\nreadproportion 0.5\n"
                  "updateproportion=0.5\nrequestdistribution=zipfian\nzipfian.theta=0.9\n");
    add_text(add, "\xef\xbb\xbfrecordcount=1\\\r\n  0\r\noperationcount=5\r\n! no\r\n"
                  "a\\ b\\u00e9=\\t\\\\\r\nfieldcount=2\r\nfieldlength=8\r\nthreadcount=2\r\n");
    add_text(add, "recordcount=9\noperationcount=9\ninsertstart=1\ninsertcount=5\ntarget=7\n"
                  "scanproportion=1\nmaxscanlength=9\nmaxexecutiontime=1\noperationtimeout=2\n"
                  "hdrhistogram.percentiles=50,99.9\nrequestdistribution=hotspot\ncpus=0,1-3\n");
    add_text(add, "\xff\xfer\0e\0c\0o\0r\0d\0c\0o\0u\0n\0t\0=\0001\0\n\0"
                  "o\0p\0e\0r\0a\0t\0i\0o\0n\0c\0o\0u\0n\0t\0=\0001\0");
    add_text(add,
             "recordcount=9\nmaxexecutiontime=0.5\nwarmup=1e-3\ndeleteproportion=1\nkeys=string\n"
             "repeat=3\nsweep.depth=1, 2 ,4\nsweep.cpus=0\\\\,1,2\n");
    add_text(add, "BlockSize\t16\n0\t5\n1\t1\n");
}
