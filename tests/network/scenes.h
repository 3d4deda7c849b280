/* What the two guests act out on an idle link, step by step. Both call each of these. */
#ifndef RDMX_TESTS_NETWORK_SCENES_H
#define RDMX_TESTS_NETWORK_SCENES_H

#include "network/load.h"

void late_acknowledgements_complete_nothing(void);
void atomic_behind_a_repeated_write_gets_its_result(void);

/* @node is one of this guest's, with a worker and the lock. It is revoked in the compute guest. */
void holder_that_is_cut_off_loses_its_lock(struct load *node);

#endif
