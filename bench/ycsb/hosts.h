/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The hosts of a sweep. On a cluster each runs the same command, and they form a job of their own
 * that keeps them in step: the first ranks compute, and the others serve memory. Zeroed means that
 * this host is the only one.
 */
#ifndef YCSB_HOSTS_H
#define YCSB_HOSTS_H

#include "command.h"
#include "grid.h"

struct hosts {
    struct rdmx_ycsb_job job;
    uint32_t computing;
    char name[RDMX_MAX_NAME_BYTES + 1];
};

/* What this host does for a run. */
struct post {
    enum part part;
    bool idle;
    uint32_t rank;
    uint32_t memory_nodes;
    uint32_t compute_nodes;
    uint32_t replicas;
};

/* Wait for the others, if the grid is to run on a cluster. Close @hosts even after a failure. */
int hosts_open(struct hosts *hosts, const struct grid *grid);
void hosts_close(struct hosts *hosts);

/* As meeting_agree(). */
int hosts_agree(const struct hosts *hosts, int rc);

struct post hosts_post(const struct hosts *hosts, const struct settings *settings);

/* Set the variables for the node at @post in the job that starts with the run numbered @run. */
int hosts_export(const struct hosts *hosts, struct post post, size_t run);

#endif
