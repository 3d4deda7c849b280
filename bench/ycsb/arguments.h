/* SPDX-License-Identifier: Apache-2.0 */
/* The command line. Every option is another way to set a property. */
#ifndef YCSB_ARGUMENTS_H
#define YCSB_ARGUMENTS_H

#include "properties.h"

#define SWEEP_PREFIX "sweep." /* before a swept key, in the property that has its values */
#define NEXT_RUN     "--then" /* between the runs that a sweep gives to one job */

/* A bare @name that is no file here may be that of a workload that came with the program. */
int arguments_load_file(struct properties *props, const char *name);

/* End @argv at the first NEXT_RUN. Returns the next run's arguments as another argv, or NULL. */
char **arguments_split(char **argv);

/* Returns 0, 1 if --help or --version was answered and nothing is to run, or a negative errno. */
int arguments_parse(char **argv, struct properties *props);

#endif
