/* SPDX-License-Identifier: Apache-2.0 */
/* One thread of the benchmark: it has the store do operations, and times and checks them. */
#ifndef YCSB_CLIENT_H
#define YCSB_CLIENT_H

#include "board.h"
#include "checker.h"
#include "results.h"

struct client;

/* Close *@out even after a failure. */
int client_open(const struct plan *plan, struct board *board, const struct key_list *loaded,
                uint32_t thread, struct client **out);
void client_close(struct client *client);

const struct rdmx_worker *client_worker(const struct client *client);

/* Do this thread's share of @phase, which began at @start_ns. Returns 0 or why it gave up. */
int client_run(struct client *client, enum phase phase, uint64_t start_ns);

/* Add the latest phase's results to @sum, and forget them. The board has all its deletes. */
void client_collect(struct client *client, struct results *sum);

#endif
