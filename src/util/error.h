/* The sentence behind rdmx_last_error(). */
#ifndef RDMX_UTIL_ERROR_H
#define RDMX_UTIL_ERROR_H

#include <errno.h>
#include <stdbool.h>
#include <string.h>

#include "util/compiler.h"

#define SENTENCE_BYTES 1024

struct sentence {
    const char *text; /* a literal, or the next */
    char formatted[SENTENCE_BYTES];
};

/* This thread's. */
struct sentence *rdmxi_sentence(void);

/* Copy the sentence @from, so that a later failure there leaves it as it is. */
static inline void sentence_keep(struct sentence *to, const struct sentence *from)
{
    to->text = from->text;
    if (unlikely(from->text == from->formatted))
        to->text = memcpy(to->formatted, from->text, strlen(from->text) + 1);
}

/* Set this thread's sentence. An argument may be rdmx_last_error(), to add to the cause. */
COLD PRINTF(1, 2) void rdmxi_set_error(const char *format, ...);

/* Set it to a string literal, without formatting: for refusals that a loop may meet often. */
void rdmxi_set_error_literal(const char *sentence);

/* Set the sentence, which gives the cause and the cure, and yield -@code. */
#define fail(code, ...) (rdmxi_set_error(__VA_ARGS__), -(code))

#define fail_literal(code, sentence) (rdmxi_set_error_literal(sentence), -(code))

#define fail_null()   fail(EINVAL, "%s: a required argument is NULL", __func__)
#define fail_memory() fail(ENOMEM, "%s: out of memory", __func__)

/* Whether the errno @error says that this host is short of something. */
static inline bool is_shortage(int error)
{
    return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
}

/* The end of a sentence on the errno @error: its cure, or nothing. */
static inline const char *cure_for(int error)
{
    return error == EMFILE ? "; raise the limit on descriptors with ulimit -n, or a container's "
                             "--ulimit nofile"
                           : "";
}

/* "8 GiB" or "1000 bytes", in storage that lasts to the end of the enclosing block. */
#define SIZE_TEXT(bytes) rdmxi_size_text((char[32]){0}, (bytes))
const char *rdmxi_size_text(char buf[static 32], uint64_t bytes);

#endif
