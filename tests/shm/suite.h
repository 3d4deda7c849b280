/* What is particular to shm. The conformance suite covers what it shares with a NIC. */
#ifndef RDMX_TESTS_SHM_SUITE_H
#define RDMX_TESTS_SHM_SUITE_H

#include "support/pair.h"

int run_descriptor_tests(void);
int run_memory_tests(void);
int run_owner_tests(void);
int run_sender_tests(void);
int run_stranger_tests(void);

/* A blocking write or read of a word of the target's, through the initiator's first. */
int write_word(struct pair *p, struct rdmx_remote word, uint64_t value);
int read_word(struct pair *p, struct rdmx_remote word);

#endif
