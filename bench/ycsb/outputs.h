/* SPDX-License-Identifier: Apache-2.0 */
/* The files that reports go to. */
#ifndef YCSB_OUTPUTS_H
#define YCSB_OUTPUTS_H

#include <stdio.h>

#include "plan.h"

/* Before the run: fail if a file that @settings ask for could not be written. */
int outputs_check(const struct report_settings *settings);

/* Fail if one of them is a trace, a property file or the store's library, by whatever name. */
int outputs_spare_inputs(struct plan *plan);

/* Empty those that exist, so that an earlier run's results cannot pass for this one's. */
void outputs_clear(const struct report_settings *settings);

/* False, with errno set, on failure. */
typedef bool write_fn(const void *what, enum format format, FILE *out);

/* Write them all, and the text to standard output unless it has a file or that is taken. */
int outputs_write(const struct report_settings *settings, write_fn *writer, const void *what);

/* Write only those that can be written again later. A failure is a warning. */
void outputs_renew(const struct report_settings *settings, write_fn *writer, const void *what);

#endif
