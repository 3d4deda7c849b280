/* SPDX-License-Identifier: Apache-2.0 */
/* The parts of a page that needs no other file, no network and no script. */
#ifndef YCSB_PAGE_H
#define YCSB_PAGE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Up to the heading, which is @label unless that is NULL. */
void page_begin(FILE *out, const char *label);

/* A @note and the @failure of this @what, where they are not NULL. */
void page_remarks(FILE *out, const char *note, const char *what, const char *failure);

/* Returns whether all was written. */
bool page_end(FILE *out);

/* @text is any bytes, which stay text. Around it goes markup. */
void page_text(FILE *out, const char *before, const char *text, const char *after);

/* With commas between thousands. */
void page_count(FILE *out, uint64_t count);

void page_row(FILE *out, const char *name, const char *value);

/* End a heading or a line of figures with @tag, after saying which clock they are from. */
void page_end_labelled(FILE *out, const char *tag);

/* Begin a section, with such a heading. */
void page_section(FILE *out, const char *title);

#endif
