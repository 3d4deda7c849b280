/* The constants of one kind of NIC, with its host and its network. */
#ifndef SIM_TIMING_PROFILE_H
#define SIM_TIMING_PROFILE_H

#include <stdbool.h>
#include <stdio.h>

/* cx5.ini says what each means. */
/* clang-format off */
#define PROFILE_KEYS(X)                                                                            \
    X(tsc_mhz) X(doorbell_ns) X(request_ns) X(contention_ns) X(qp_request_ns) X(qp_gather_ns)      \
    X(nic_request_ns) X(nic_gather_ns) X(nic_atomic_ns) X(crowding) X(cached_requests)             \
    X(cache_miss_ns) X(round_trip_ns) X(pcie_read_ns) X(pcie_write_ns) X(pcie_gbps) X(link_gbps)   \
    X(packet_bytes) X(header_bytes) X(host_read_ns) X(host_write_ns) X(host_cas_ns)                \
    X(host_faa_ns) X(chip_read_ns) X(chip_write_ns) X(chip_cas_ns) X(chip_faa_ns)                  \
    X(dc_connect_ns) X(masked_atomic_ns)
/* clang-format on */

struct profile {
#define FIELD(name) double name;
    PROFILE_KEYS(FIELD)
#undef FIELD
};

/* Sets the keys that @file has. Returns what is wrong, as "LINE: why" and to be freed, or NULL. */
char *profile_read(FILE *file, struct profile *profile);

#endif
