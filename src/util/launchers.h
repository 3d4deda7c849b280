/* Where MPI's and Slurm's launchers tell a process its rank. The first that is set counts. */
#ifndef RDMX_UTIL_LAUNCHERS_H
#define RDMX_UTIL_LAUNCHERS_H

#define LAUNCHER_RANK_VARIABLES "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"

#endif
