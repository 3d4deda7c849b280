/* SPDX-License-Identifier: Apache-2.0 */
#include "census.h"

#include <dirent.h>
#include <errno.h>
#include <linux/tcp.h>
#include <malloc.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include <rdmx/rdma.h>

static atomic_uint open_qps, messages;

__typeof__(rdmx_qp_open) __real_rdmx_qp_open, __wrap_rdmx_qp_open;
__typeof__(rdmx_qp_close) __real_rdmx_qp_close, __wrap_rdmx_qp_close;

int __wrap_rdmx_qp_open(struct rdmx_cq *cq, const struct rdmx_qp_opts *opts, struct rdmx_qp **out)
{
    int rc = __real_rdmx_qp_open(cq, opts, out);

    open_qps += rc == 0;
    return rc;
}

void __wrap_rdmx_qp_close(struct rdmx_qp *qp)
{
    open_qps -= qp != NULL;
    __real_rdmx_qp_close(qp);
}

void __real_rdmxi_channel_queue(void *channel, const void *message);
bool __real_rdmxi_channel_receive(void *channel, void *out);
__typeof__(__real_rdmxi_channel_queue) __wrap_rdmxi_channel_queue;
__typeof__(__real_rdmxi_channel_receive) __wrap_rdmxi_channel_receive;

void __wrap_rdmxi_channel_queue(void *channel, const void *message)
{
    messages++;
    __real_rdmxi_channel_queue(channel, message);
}

bool __wrap_rdmxi_channel_receive(void *channel, void *out)
{
    bool received = __real_rdmxi_channel_receive(channel, out);

    messages += received;
    return received;
}

/* The number after @label in @text, or 0. */
static uint64_t number_after(const char *text, const char *label)
{
    const char *found = strstr(text, label);

    return found ? strtoull(found + strlen(label), NULL, 10) : 0;
}

static void read_status(struct census *census)
{
    FILE *file = fopen("/proc/self/status", "re");
    char line[256];

    if (!file)
        return;
    while (fgets(line, sizeof(line), file)) {
        census->of[THREADS] += number_after(line, "Threads:");
        census->of[RESIDENT_BYTES] += number_after(line, "RssAnon:") << 10;
    }
    fclose(file);
}

static void read_descriptors(struct census *census)
{
    DIR *folder = opendir("/proc/self/fd");

    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        struct tcp_info tcp = {0};

        if (entry->d_name[0] == '.' || fd == dirfd(folder))
            continue;
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &tcp, &(socklen_t){sizeof(tcp)});
        census->of[DESCRIPTORS]++;
        census->of[SENT_BYTES] += tcp.tcpi_bytes_sent;
    }
    closedir(folder);
}

struct census take_census(void)
{
    struct mallinfo2 heap = mallinfo2();
    struct census census = {
        .of = {
            [QPS] = open_qps, [MESSAGES] = messages, [HEAP_BYTES] = heap.uordblks + heap.hblkhd}};

    read_status(&census);
    read_descriptors(&census);
    return census;
}

static int ask_for_stats(int fd, const char *path, char *answer, size_t size)
{
    static const char request[] = "stats\r\n";
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval patience = {.tv_sec = 30};

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        send(fd, request, strlen(request), MSG_NOSIGNAL) < 0)
        return -errno;
    for (size_t len = 0; !strstr(answer, "\nEND\r\n");) {
        ssize_t got = recv(fd, answer + len, size - 1 - len, 0);

        if (got <= 0)
            return got < 0 ? -errno : -EBADMSG;
        len += (size_t)got;
    }
    return 0;
}

int64_t memcached_requests(const char *path)
{
    char stats[16384] = "";
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;

    int rc = ask_for_stats(fd, path, stats, sizeof(stats));

    close(fd);
    if (rc < 0)
        return rc;
    /* The second counts every add and cas too, whether it stored or not. */
    return (int64_t)(number_after(stats, "STAT cmd_get ") + number_after(stats, "STAT cmd_set "));
}
