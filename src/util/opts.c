#include "util/opts.h"

#include <string.h>

#include "util/error.h"

/* No struct of ours will grow this large, so such a size is uninitialised memory. */
#define MAX_STRUCT_BYTES 4096

static int read_size(const void *theirs, const char *call, size_t *size)
{
    memcpy(size, theirs, sizeof(*size));
    if (*size <= sizeof(*size) || *size > MAX_STRUCT_BYTES)
        return fail(EINVAL, "%s: the struct's size field is %zu; set it to the struct's sizeof",
                    call, *size);
    return 0;
}

int rdmxi_opts_read(void *ours, size_t size, const void *theirs, const char *call)
{
    const unsigned char *bytes = theirs;
    size_t their_size;

    memset(ours, 0, size);
    if (!theirs)
        return 0;

    int rc = read_size(theirs, call, &their_size);

    if (rc < 0)
        return rc;
    for (size_t i = size; i < their_size; i++)
        if (bytes[i])
            return fail(EINVAL, "%s: an option is set that this rdmx does not know; upgrade it",
                        call);
    memcpy(ours, theirs, min_u64(size, their_size));
    return 0;
}

int rdmxi_info_write(void *theirs, const void *ours, size_t size, const char *call)
{
    size_t their_size;
    int rc = read_size(theirs, call, &their_size);

    if (rc < 0)
        return rc;
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, min_u64(size, their_size));
    memcpy(theirs, &their_size, sizeof(their_size));
    return 0;
}
