/* SPDX-License-Identifier: Apache-2.0 */
/* A file that may come in slices: PATH itself, or else PATH0, PATH1 and so on. */
#ifndef YCSB_SLICES_H
#define YCSB_SLICES_H

/* Call @visit on each file in order, until it fails. Numbers with a gap are an error. */
int slices_read(const char *path, int (*visit)(const char *file, void *arg), void *arg);

#endif
