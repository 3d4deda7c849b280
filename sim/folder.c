/* The private folder: the simulator's sockets, and the part of sysfs that libibverbs reads. */
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernel.h"

#define PATH_BYTES 256

/* Vendor 15b3, device 1017: a ConnectX-5. */
#define MODALIAS "pci:v000015B3d00001017sv000015B3sd00000007bc02sc07i00"

/* Joins a path, and makes the folders on the way. A failure that matters shows when it is used. */
static void prepare_path(char path[2 * PATH_BYTES], const char *folder, const char *name)
{
    snprintf(path, 2 * PATH_BYTES, "%s/%s", folder, name);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

static void put_link(const char *folder, const char *name, const char *target)
{
    char path[2 * PATH_BYTES];

    prepare_path(path, folder, name);
    if (symlink(target, path))
        die("cannot create %s", path);
}

PRINTF_LIKE(3) static void put(const char *folder, const char *name, const char *format, ...)
{
    char path[2 * PATH_BYTES];
    char draft[sizeof(path) + 1];
    va_list arguments;
    FILE *file;

    prepare_path(path, folder, name);
    /* A program may be reading the file that this one replaces. */
    snprintf(draft, sizeof(draft), "%s~", path);
    file = fopen(draft, "we");
    if (!file)
        die("cannot create %s", path);
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fputc('\n', file);
    if (fclose(file) || rename(draft, path))
        die("cannot write %s", path);
}

/* Writes bytes as sysfs does, in groups of four hexadecimal digits. */
static void put_groups(const char *folder, const char *name, const uint8_t *bytes, size_t length)
{
    char text[48];

    for (size_t i = 0; i < length; i += 2)
        snprintf(text + i / 2 * 5, 6, "%02x%02x:", bytes[i], bytes[i + 1]);
    put(folder, name, "%.*s", (int)(length / 2 * 5 - 1), text);
}

void folder_describe_port(const struct port *port)
{
    bool roce = port->device->sim->options.roce;
    char folder[PATH_BYTES];
    char name[32];
    uint8_t gid[16];

    snprintf(folder, sizeof(folder), "%s/class/infiniband/%s/ports/%u", port->device->sim->folder,
             port->device->name, port->number);
    put(folder, "pkeys/0", "%#06x", port->pkey);
    put(folder, "link_layer", roce ? "Ethernet" : "InfiniBand");
    for (unsigned i = 0; i < GID_TABLE_SIZE; i++) {
        bool valid = port_gid(port, i, gid);

        if (roce) {
            snprintf(name, sizeof(name), "gid_attrs/types/%u", i);
            put(folder, name, gid_is_roce_v2(i) ? "RoCE v2" : "IB/RoCE v1");
            snprintf(name, sizeof(name), "gid_attrs/ndevs/%u", i);
            if (valid)
                put(folder, name, "lo");
        }
        snprintf(name, sizeof(name), "gids/%u", i);
        put_groups(folder, name, gid, sizeof(gid));
    }
}

static void describe_device(const struct sim *sim, const struct device *device, dev_t node)
{
    char slot[PATH_BYTES / 2];
    char folder[PATH_BYTES];
    char name[64];
    uint8_t guid[8];

    snprintf(slot, sizeof(slot), "%s/devices/0000:%02x:00.0", sim->folder, device->index + 1);
    put(slot, "vendor", "0x15b3");
    put(slot, "device", "0x1017");
    put(slot, "modalias", MODALIAS);

    snprintf(folder, sizeof(folder), "%s/class/infiniband_verbs", sim->folder);
    put(folder, "abi_version", "%d", IB_USER_VERBS_ABI_VERSION);

    snprintf(folder, sizeof(folder), "%s/class/infiniband_verbs/uverbs%u", sim->folder,
             device->index);
    put(folder, "ibdev", "%s", device->name);
    put(folder, "dev", "%u:%u", major(node), minor(node));
    put(folder, "abi_version", "%d", MLX5_IB_UVERBS_ABI_VERSION);
    put_link(folder, "device", slot);

    /* UCX finds the PCI device by resolving this link. */
    snprintf(folder, sizeof(folder), "%s/infiniband/%s", slot, device->name);
    snprintf(name, sizeof(name), "class/infiniband/%s", device->name);
    put_link(sim->folder, name, folder);
    put(folder, "node_type", "1: CA");
    put(folder, "board_id", "RDMX_SIMULATOR");
    put(folder, "fw_ver", "%d.%d.0000", FIRMWARE_MAJOR, FIRMWARE_MINOR);
    put_link(folder, "device", slot);
    store_be(guid, sizeof(guid), device_guid(device));
    put_groups(folder, "node_guid", guid, sizeof(guid));
    for (unsigned i = 0; i < sim->options.ports; i++)
        folder_describe_port(&device->ports[i]);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    remove(path);
    return 0;
}

static void remove_tree(const char *folder)
{
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* A process that only waits for the simulator to end, so that even SIGKILL leaves no files. */
static void start_janitor(struct sim *sim)
{
    sigset_t all;
    int ends[2];
    char byte;

    sim->janitor = pipe2(ends, O_CLOEXEC) ? -1 : fork();
    if (sim->janitor < 0) {
        rmdir(sim->folder);
        die("cannot start a process");
    }
    if (sim->janitor) {
        close(ends[0]);
        sim->janitor_fd = ends[1];
        return;
    }
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    setsid();
    close(ends[1]);
    if (read(ends[0], &byte, 1) == 0)
        remove_tree(sim->folder);
    _exit(EXIT_SUCCESS);
}

void folder_create(struct sim *sim)
{
    static const char pattern[] = "/rdmx-sim.XXXXXX";
    const char *parent = getenv("TMPDIR");
    struct stat node;

    /* A socket's path is short, and LD_PRELOAD takes spaces and colons for separators. */
    if (!parent || *parent != '/' || strlen(parent) + sizeof(pattern) > sizeof(sim->folder) ||
        strpbrk(parent, " :"))
        parent = "/tmp";
    snprintf(sim->folder, sizeof(sim->folder), "%s%s", parent, pattern);
    if (stat(SIM_STAND_IN_NODE, &node))
        die("cannot find %s", SIM_STAND_IN_NODE);
    if (!mkdtemp(sim->folder))
        die("cannot create a folder in %s (set TMPDIR to choose another)", parent);
    start_janitor(sim);
    for (unsigned i = 0; i < sim->options.devices; i++)
        describe_device(sim, &sim->devices[i], node.st_rdev);
}

int folder_listen(const struct sim *sim, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    snprintf(address.sun_path, sizeof(address.sun_path), "%s/%s", sim->folder, name);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) || listen(fd, SOMAXCONN))
        die("cannot listen on %s", address.sun_path);
    return fd;
}

void folder_remove(struct sim *sim)
{
    remove_tree(sim->folder);
    if (sim->janitor) {
        kill(sim->janitor, SIGKILL);
        waitpid(sim->janitor, NULL, 0);
    }
    close(sim->janitor_fd);
}
