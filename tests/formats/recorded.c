#include "formats/recorded.h"

#include <stdlib.h>

struct recorded recorded(const char *text)
{
    struct recorded out = {0};

    while (*(text += strspn(text, " "))) {
        char digits[3] = {text[0], text[1]}, *end;
        bool varies = strcmp(digits, "..") == 0;
        size_t count = 1;

        assert_true(varies || strspn(digits, "0123456789abcdef") == 2);
        text += 2;
        if (*text == '*') {
            count = strtoul(text + 1, &end, 10);
            text = end;
        }
        assert_true(count <= MAX_RECORDED - out.len);
        for (; count > 0; count--, out.len++) {
            out.bytes[out.len] = (uint8_t)strtoul(digits, NULL, 16);
            out.varies[out.len] = varies;
        }
    }
    return out;
}

void recall(void *to, size_t len, const char *text)
{
    struct recorded from = recorded(text);

    assert_int_equal(len, from.len);
    memcpy(to, from.bytes, len);
}

void check_recorded(const void *bytes, size_t len, const char *text, struct site site)
{
    struct recorded expected = recorded(text);
    const uint8_t *found = bytes;

    if (len != expected.len)
        fail_at(site, "%zu bytes, where release 1.0 has %zu", len, expected.len);
    for (size_t i = 0; i < len; i++)
        if (!expected.varies[i] && found[i] != expected.bytes[i])
            fail_at(site, "byte %zu is %02x, where release 1.0 has %02x", i, found[i],
                    expected.bytes[i]);
}

void check_numbered(int first, const int *values, size_t count, struct site site)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] != first + (int)i)
            fail_at(site, "what release 1.0 numbers %d is now %d", first + (int)i, values[i]);
}
