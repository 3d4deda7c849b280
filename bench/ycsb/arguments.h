/* SPDX-License-Identifier: Apache-2.0 */
/* The command line. Every option is another way to set a property. */
#ifndef YCSB_ARGUMENTS_H
#define YCSB_ARGUMENTS_H

#include "properties.h"

/* Returns 0, 1 if --help or --version was answered and nothing is to run, or a negative errno. */
int arguments_parse(char **argv, struct properties *props);

#endif
