/* Files and variables that last for one test. */
#ifndef RDMX_SUPPORT_SCRATCH_H
#define RDMX_SUPPORT_SCRATCH_H

#include "support/own.h"

const char *new_folder(void);

/* Returns the path of the file, which is made with any folders above it. */
const char *put_bytes_in(const char *folder, const char *name, const void *bytes, size_t len);
const char *put_text_in(const char *folder, const char *name, const char *text);

/* With NULL, unset it. */
void set_variable(const char *name, const char *value);

/* The result of rdmx_ctx_open(), whose context is closed again. */
int try_open(struct rdmx_ctx_opts opts);

/* Take events through the descriptor until one has this type. Returns it. */
struct rdmx_event expect_event(struct rdmx_ctx *ctx, unsigned type);

/* The kernel's settings are ours to change only in a guest. */
bool is_guest_root(void);
void need_guest_root(void);

/* Lower the locked-memory limit, and let it bind root too. */
void limit_locked_memory(size_t bytes);

void shell(const char *command);

#endif
