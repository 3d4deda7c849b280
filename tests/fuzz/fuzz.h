/* What a fuzz target defines. driver.c runs it, and so does libFuzzer. */
#ifndef RDMX_TESTS_FUZZ_FUZZ_H
#define RDMX_TESTS_FUZZ_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define MAX_INPUT_BYTES 8192

/* Returns 0. It aborts, or a sanitizer does, if @data shows a fault. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

/* Pass sound inputs to @add. The driver checks that each is accepted. */
typedef void seed_fn(const void *data, size_t len);
void fuzz_seeds(seed_fn *add);

/* fuzz.c */

/* A target counts each input that its parser takes as sound. */
extern unsigned long fuzz_accepted;

#define require(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
__attribute__((noreturn)) void fuzz_fail(const char *condition, const char *file, int line);

/* The path of a file that holds @data until the next call. */
const char *fuzz_file(const void *data, size_t len);

/* Cut or pad @data with zeros to @size bytes. */
void fuzz_fill(void *dst, size_t size, const uint8_t *data, size_t len);

/* An input of several parts, each a kind byte, a 16-bit length and that many bytes. */
struct part {
    uint8_t kind;
    const uint8_t *data;
    size_t len;
};

struct parts {
    uint8_t bytes[MAX_INPUT_BYTES];
    size_t len;
};

void parts_add(struct parts *parts, unsigned kind, const void *data, size_t len);
bool parts_next(const uint8_t **data, size_t *len, struct part *out);

#define add_text(add, text) (add)((text), sizeof(text) - 1)

#endif
