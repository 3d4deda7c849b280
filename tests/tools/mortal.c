/* Two compute nodes. One is killed and leaves a forked child behind, and the other sees it die. */
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include <rdmx/rdmx_cluster.h>

#define LOOKS   3000
#define LOOK_US 10000

static bool sees_death(struct rdmx_cluster *cluster)
{
    struct rdmx_member other;

    for (int i = 0; i < LOOKS; i++) {
        if (rdmx_cluster_node(cluster, RDMX_COMPUTE, 1, &other) == 0 && other.state == RDMX_DEAD)
            return true;
        usleep(LOOK_US);
    }
    return false;
}

int main(void)
{
    struct rdmx_cluster_info job = {.size = sizeof(job)};
    struct rdmx_cluster *cluster;

    if (rdmx_cluster_open(NULL, &cluster) < 0 || rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT) < 0 ||
        rdmx_cluster_query(cluster, &job) < 0) {
        fprintf(stderr, "%s\n", rdmx_last_error());
        return 1;
    }
    if (job.compute_rank == 1 && fork() == 0) {
        rdmx_cluster_close(cluster); /* must not say goodbye for its parent */
        pause();
    }
    if (job.compute_rank == 1)
        raise(SIGKILL);
    puts(sees_death(cluster) ? "seen" : "hidden");
    rdmx_cluster_close(cluster);
    usleep(20 * LOOK_US); /* for the launcher to see how the memory node ends */
    return 0;
}
