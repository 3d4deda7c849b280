#include "control/machine/blob.h"

#include <stdlib.h>

struct blob *rdmxi_blob_new(const void *data, size_t len)
{
    struct blob *blob = calloc(1, sizeof(*blob) + len);

    if (!blob)
        return NULL;
    blob->refs = 1;
    blob->len = (uint32_t)len;
    if (data)
        memcpy(blob->bytes, data, len);
    return blob;
}

void rdmxi_blob_put(struct blob *blob)
{
    if (blob && --blob->refs == 0)
        free(blob);
}

void rdmxi_sheet_bytes(struct sheet *sheet, const void *data, size_t len)
{
    size_t used = sheet->blob ? sheet->blob->len : 0;

    sheet->failed |= len > MAX_BLOB_BYTES - used;
    if (sheet->failed || len == 0)
        return;
    if (!sheet->blob || used + len > sheet->room) {
        size_t room = 2 * used + len + 64;
        struct blob *grown = realloc(sheet->blob, sizeof(*grown) + room);

        sheet->failed = !grown;
        if (!grown)
            return;
        *sheet = (struct sheet){grown, room, false};
    }
    memcpy(sheet->blob->bytes + used, data, len);
    *sheet->blob = (struct blob){1, (uint32_t)(used + len)};
}

void rdmxi_sheet_uint(struct sheet *sheet, uint64_t value, size_t width)
{
    uint8_t bytes[8];

    put_uint(&(struct writer){bytes, sizeof(bytes), false}, value, width);
    rdmxi_sheet_bytes(sheet, bytes, width);
}

struct blob *rdmxi_sheet_end(struct sheet *sheet)
{
    struct sheet done = *sheet;

    *sheet = (struct sheet){0};
    if (!done.failed)
        return done.blob ? done.blob : rdmxi_blob_new(NULL, 0);
    free(done.blob);
    return NULL;
}

struct blob *rdmxi_blob_of(uint64_t value, size_t width)
{
    struct sheet sheet = {0};

    rdmxi_sheet_uint(&sheet, value, width);
    return rdmxi_sheet_end(&sheet);
}
