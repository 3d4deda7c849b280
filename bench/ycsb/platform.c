/* SPDX-License-Identifier: Apache-2.0 */
#include "platform.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common.h"

/* The ways are those of enum rdmx_support, and this one. */
enum {
    UNUSED = RDMX_NATIVE + 1
};

static const char *const way_names[] = {"absent", "emulated", "native", "unused"};

bool native_only(void)
{
    const char *text = getenv("RDMX_NATIVE_ONLY");

    return text && strcmp(text, "1") == 0;
}

struct time_label time_label(void)
{
    const char *name = getenv("RDMX_SIM_TIME");
    struct time_label label = {.kind = "modelled", .model = name};
    size_t len = name ? strlen(name) : 0;
    size_t cut = len - min_u64(len, sizeof(label.field) - sizeof("..."));

    if (len == 0)
        return (struct time_label){0};
    if (strcmp(name, "virtual") == 0)
        return (struct time_label){.kind = "virtual", .suffix = " (" VIRTUAL_NOTE ")"};
    snprintf(label.field, sizeof(label.field), "%s%s", cut ? "..." : "", name + cut);
    for (char *at = label.field; *at; at++) {
        if (*at == ',' || iscntrl((unsigned char)*at))
            *at = '?';
    }
    snprintf(label.suffix, sizeof(label.suffix), " (modelled: %s)", label.field);
    return label;
}

const char *time_note(const struct platform *platform)
{
    struct time_label label = time_label();

    if (label.model && *platform->devices && !platform->simulated)
        return "the model does not cover shm or tcp: their times say nothing of speed";
    return label.kind && !label.model ? VIRTUAL_NOTE : NULL;
}

struct rdmx_cluster_info job_info(struct rdmx_cluster *cluster)
{
    struct rdmx_cluster_info info = {.size = sizeof(info)};

    rdmx_cluster_query(cluster, &info);
    return info;
}

struct node_range addressed_nodes(struct rdmx_cluster *cluster)
{
    struct rdmx_cluster_info info = job_info(cluster);

    return info.groups ? (struct node_range){RDMX_FIRST_GROUP, RDMX_FIRST_GROUP + info.groups}
                       : (struct node_range){0, info.memory_nodes};
}

static struct rdmx_ctx_info device_of(const struct rdmx_ctx *ctx)
{
    struct rdmx_ctx_info info = {.size = sizeof(info)};

    rdmx_ctx_query(ctx, &info);
    return info;
}

int platform_use(struct platform *platform, struct rdmx_cluster *cluster, uint32_t node,
                 unsigned features)
{
    struct rdmx_member member;
    uint32_t on_chip;
    uint32_t masked;
    int rc;

    if (features & ~(unsigned)(RDMX_YCSB_ON_CHIP | RDMX_YCSB_MASKED_ATOMICS))
        return fail(-EINVAL, "the store gave uses() the unknown features %#x", features);
    rc = fail_library(rdmx_cluster_node(cluster, RDMX_MEMORY, node, &member));
    if (rc < 0)
        return rc;
    on_chip = features & RDMX_YCSB_ON_CHIP ? member.on_chip : UNUSED;
    masked = features & RDMX_YCSB_MASKED_ATOMICS ? device_of(job_info(cluster).ctx).masked_atomics
                                                 : UNUSED;
    platform->on_chip |= (uint8_t)(1U << (member.on_chip_bytes ? on_chip : RDMX_ABSENT));
    platform->masked_atomics |= (uint8_t)(1U << masked);
    if (native_only() && (on_chip < RDMX_NATIVE || masked < RDMX_NATIVE))
        return fail(-EOPNOTSUPP,
                    "the store uses %s on memory node %u, not natively, and RDMX_NATIVE_ONLY=1 "
                    "refuses that; unset it, or use devices that have the feature",
                    on_chip < RDMX_NATIVE ? "on-chip memory" : "masked atomics",
                    (uint32_t)member.memory_rank);
    return 0;
}

/* Add to @set those of @names that it lacks. */
static void add_names(char set[NAMES_BYTES], const char *names)
{
    char joined[NAMES_BYTES + 2];
    char wanted[NAMES_BYTES + 2];

    for (size_t len; *names; names += len + (names[len] == '+')) {
        size_t used = strlen(set);

        len = strcspn(names, "+");
        snprintf(joined, sizeof(joined), "+%s+", set);
        snprintf(wanted, sizeof(wanted), "+%.*s+", (int)len, names);
        if (!strstr(joined, wanted))
            snprintf(set + used, NAMES_BYTES - used, "%s%.*s", used ? "+" : "", (int)len, names);
    }
}

void platform_add_worker(struct platform *platform, const struct rdmx_worker *worker)
{
    struct rdmx_ctx_info device = device_of(rdmx_worker_ctx(worker));
    bool dc = job_info(rdmx_worker_cluster(worker)).transport == RDMX_TRANSPORT_DC;

    add_names(platform->devices, device.device);
    add_names(platform->backends, device.backend);
    add_names(platform->transports, dc ? "dc" : "rc");
    platform->simulated |= device.link != RDMX_LINK_LAYER_SHM &&
                           device.link != RDMX_LINK_LAYER_TCP && getenv("RDMX_SIM_PID");
    platform->unordered |= device.write_order == RDMX_EMULATED;
}

void platform_merge(struct platform *into, const struct platform *from)
{
    struct platform other = *from;

    other.devices[NAMES_BYTES - 1] = '\0';
    other.backends[NAMES_BYTES - 1] = '\0';
    other.transports[NAMES_BYTES - 1] = '\0';
    add_names(into->devices, other.devices);
    add_names(into->backends, other.backends);
    add_names(into->transports, other.transports);
    into->masked_atomics |= other.masked_atomics;
    into->on_chip |= other.on_chip;
    into->simulated |= other.simulated;
    into->unordered |= other.unordered;
}

const char *platform_support(uint8_t ways)
{
    for (size_t way = 0; way < ARRAY_SIZE(way_names); way++) {
        if (ways == 1U << way)
            return way_names[way];
    }
    return ways ? "mixed" : "unknown";
}
