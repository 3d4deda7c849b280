/*
 * The shared memory that this process has open. There is one view of each context for the whole
 * process: it saves descriptors, and threads that share a word see it at one address.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/shm/channel.h"
#include "util/random.h"

/* Up to this size a peer's region is mapped whole at once, rather than a fault at a time. */
#define PREFAULT_BYTES (UINT64_C(16) << 20)

static struct {
    pthread_mutex_t lock;
    LIST_HEAD(, space) all;
} spaces = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void close_descriptors(struct space *space)
{
    rdmxi_fd_close(space->socket);
    space->socket = -1;
    for (size_t i = 0; i < STORE_FILES; i++) {
        if (space->files[i] >= 0)
            close(space->files[i]);
        space->files[i] = -1;
    }
}

static void lock_spaces(void)
{
    pthread_mutex_lock(&spaces.lock);
}

static void unlock_spaces(void)
{
    pthread_mutex_unlock(&spaces.lock);
}

static void lock_all(void)
{
    struct space *space;

    lock_spaces();
    LIST_FOREACH(space, &spaces.all, link)
        pthread_mutex_lock(&space->lock);
}

static void unlock_all(void)
{
    struct space *space;

    LIST_FOREACH(space, &spaces.all, link)
        pthread_mutex_unlock(&space->lock);
    unlock_spaces();
}

/* Replace a shared mapping by a private one of the file @fd, or by zeros if that is -1. */
static void unshare_range(void *addr, size_t len, int fd, uint64_t offset)
{
    int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0);

    /* The child may never look here, and a fault of its own is better than harm to its parent. */
    if (mmap(addr, len, PROT_READ | PROT_WRITE, flags, fd, (off_t)offset) == MAP_FAILED)
        mprotect(addr, len, PROT_READ);
}

/*
 * Nothing that a child does with what it inherited may reach another process. An empty directory
 * has no pulse, so every request fails before it touches a peer's region.
 */
static void disown(struct space *space)
{
    unshare_range(space->dir, sizeof(*space->dir), -1, 0);
    for (struct mapping *each = LIST_FIRST(&space->mappings); each && space->ours;
         each = LIST_NEXT(each, link))
        unshare_range(each->addr, each->len, space->files[each->region.store], each->region.offset);
    close_descriptors(space);
    space->calling = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    space->serving = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
    space->inherited = true;
}

static void disown_all(void)
{
    struct space *space;

    LIST_FOREACH(space, &spaces.all, link)
        if (!space->inherited)
            disown(space);
    unlock_all();
}

static void watch_forks(void)
{
    pthread_atfork(lock_all, unlock_all, disown_all);
}

static struct space *space_new(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct space *space = malloc(sizeof(*space));

    pthread_once(&once, watch_forks);
    if (space)
        *space = (struct space){
            .files = {-1, -1},
            .socket = -1,
            .calling = PTHREAD_MUTEX_INITIALIZER,
            .serving = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .refs = 1,
        };
    return space;
}

static void space_free(struct space *space)
{
    for (struct mapping *each; (each = LIST_FIRST(&space->mappings)); rdmxi_shm_unmap(each))
        LIST_REMOVE(each, link);
    if (space->dir)
        munmap(space->dir, sizeof(*space->dir));
    close_descriptors(space);
    free(space);
}

/* Touching a mapping past the end of its file is a SIGBUS. */
static bool file_covers(int fd, uint64_t offset, uint64_t len)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat file;

    return seals >= 0 && seals & F_SEAL_SHRINK && fstat(fd, &file) == 0 &&
           range_fits(offset, len, (uint64_t)file.st_size);
}

/* Huge pages need an address that is aligned as their offset is. */
static char *reserve_aligned(size_t len)
{
    char *room = mmap(NULL, len + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (room == MAP_FAILED)
        return NULL;

    char *start = (char *)align_up((uintptr_t)room, HUGE_PAGE);

    if (start > room)
        munmap(room, start - room);
    munmap(start + len, room + HUGE_PAGE - start);
    return start;
}

static void *map_file(int fd, uint64_t offset, size_t len, int flags)
{
    if (!file_covers(fd, offset, len)) {
        rdmxi_set_error("the peer's shared memory is shorter than it says, or could shrink");
        return NULL;
    }

    char *at = len >= HUGE_PAGE ? reserve_aligned(len) : NULL;
    void *addr = mmap(at, len, PROT_READ | PROT_WRITE,
                      flags | MAP_SHARED | MAP_NORESERVE | (at ? MAP_FIXED : 0), fd, (off_t)offset);

    if (addr != MAP_FAILED)
        return addr;
    rdmxi_set_error("cannot map %s of shared memory: %s; check ulimit -v and vm.max_map_count",
                    SIZE_TEXT(len), strerror(errno));
    if (at)
        munmap(at, len);
    return NULL;
}

static int map_directory(struct space *space)
{
    space->dir = map_file(space->files[STORE_PLAIN], 0, sizeof(*space->dir), 0);
    if (!space->dir)
        return -ENOMEM;

    /* It is nearly all holes, which either of these would fill. */
    madvise(space->dir, sizeof(*space->dir), MADV_NOHUGEPAGE);
    madvise(space->dir, sizeof(*space->dir), MADV_DONTDUMP);
    return 0;
}

/* Take a reference to the space of @gid. If there is none, @fresh, unless NULL, becomes it. */
static struct space *find_or_add(const uint8_t gid[16], struct space *fresh)
{
    struct space *space;

    lock_spaces();
    LIST_FOREACH(space, &spaces.all, link)
        if (!space->inherited && memcmp(space->gid, gid, sizeof(space->gid)) == 0)
            break;
    if (space) {
        space->refs++;
    } else if (fresh) {
        space = fresh;
        LIST_INSERT_HEAD(&spaces.all, space, link);
    }
    unlock_spaces();
    return space;
}

static int start_listening(struct space *space)
{
    struct socket_name name = rdmxi_shm_name(space->gid, sizeof(space->gid));

    space->socket = rdmxi_shm_socket(SOCK_SEQPACKET, &name);
    if (space->socket < 0)
        return space->socket;
    if (listen(space->socket, SOMAXCONN) < 0)
        return fail(errno, "cannot listen on a unix socket: %s", strerror(errno));
    return 0;
}

int rdmxi_shm_space_create(struct space **out)
{
    struct space *space = space_new();

    if (!space)
        return fail_memory();
    space->ours = true;

    int rc = random_bytes(space->gid, sizeof(space->gid));

    if (rc == 0)
        rc = rdmxi_shm_files_create(space->files);
    if (rc == 0)
        rc = map_directory(space);
    if (rc == 0)
        rc = start_listening(space);
    if (rc < 0) {
        space_free(space);
        return rc;
    }
    *out = find_or_add(space->gid, space);
    return 0;
}

static int space_fetch(const uint8_t gid[16], struct space **out)
{
    struct space *space = space_new();

    if (!space)
        return fail_memory();
    memcpy(space->gid, gid, sizeof(space->gid));

    int rc = rdmxi_shm_fetch_files(gid, space->files);

    if (rc == 0)
        rc = map_directory(space);
    if (rc == 0)
        *out = find_or_add(gid, space); /* another thread may have been quicker */
    if (rc < 0 || *out != space)
        space_free(space);
    return rc;
}

int rdmxi_shm_space_attach(const uint8_t gid[16], struct space **out)
{
    *out = find_or_add(gid, NULL);
    if (!*out)
        return space_fetch(gid, out);
    if (rdmxi_shm_space_is_alive(*out))
        return 0;
    rdmxi_shm_space_release(*out);
    *out = NULL;
    return fail(EHOSTUNREACH, "the peer's shm context has closed, or its process has ended");
}

void rdmxi_shm_space_hold(struct space *space)
{
    lock_spaces();
    space->refs++;
    unlock_spaces();
}

void rdmxi_shm_space_release(struct space *space)
{
    lock_spaces();

    bool last = --space->refs == 0;

    if (last)
        LIST_REMOVE(space, link);
    unlock_spaces();
    if (last)
        space_free(space);
}

bool rdmxi_shm_space_is_alive(const struct space *space)
{
    struct flock lock = {.l_type = F_WRLCK};

    if (!pulse_is_alive(pulse_read(space->dir)))
        return false;

    /* An emulator may have no robust futexes. A file lock, too, ends with its process. */
    return space->dir->robust || space->ours ||
           fcntl(space->files[STORE_PLAIN], F_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

static struct flock lock_on(const struct region_record *region, short type)
{
    return (struct flock){
        .l_type = type, .l_start = (off_t)region->offset, .l_len = (off_t)region_span(region)};
}

/*
 * A late access to a hole takes a new page, and if the host has no huge one left that is a SIGBUS.
 * So these pages stay until nobody maps them. Each mapping keeps an open file of its own alive, and
 * with it a lock that ends when it does, however its process ends.
 */
static void *map_huge(int shared_fd, const struct region_record *region, int flags)
{
    struct flock lock = lock_on(region, F_RDLCK);
    void *addr = NULL;
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", shared_fd);

    int fd = fd_open(open(path, O_RDWR | O_CLOEXEC));

    if (fd >= 0 && fcntl(fd, F_OFD_SETLK, &lock) == 0)
        addr = map_file(fd, region->offset, region_span(region), flags);
    else
        rdmxi_set_error("cannot hold huge pages through %s: %s%s", path, strerror(errno),
                        cure_for(errno));
    rdmxi_fd_close(fd);
    return addr;
}

static void free_if_unmapped(const struct space *space, const struct region_record *region)
{
    struct flock lock = lock_on(region, F_WRLCK);
    int fd = space->files[STORE_HUGE];

    if (!region_is_open(space->dir, region) && fcntl(fd, F_OFD_GETLK, &lock) == 0 &&
        lock.l_type == F_UNLCK)
        rdmxi_shm_punch(fd, region->offset, region_span(region));
}

static struct mapping *mapping_new(struct space *space, const struct region_record *region)
{
    struct mapping *mapping = malloc(sizeof(*mapping));
    int fd = space->files[region->store];
    int flags = !space->ours && region->len <= PREFAULT_BYTES ? MAP_POPULATE : 0;

    if (!mapping) {
        rdmxi_set_error_literal("out of memory for a mapping");
        return NULL;
    }
    mapping->len = region_span(region);
    mapping->addr = region->store == STORE_HUGE ? map_huge(fd, region, flags)
                                                : map_file(fd, region->offset, mapping->len, flags);
    if (!mapping->addr) {
        free(mapping);
        return NULL;
    }
    if (mapping->len >= HUGE_PAGE)
        madvise(mapping->addr, mapping->len, MADV_HUGEPAGE);
    mapping->space = space;
    mapping->region = *region;
    atomic_init(&mapping->refs, 1); /* the list's */
    LIST_INSERT_HEAD(&space->mappings, mapping, link);
    return mapping;
}

struct mapping *rdmxi_shm_map(struct space *space, const struct region_record *region)
{
    struct mapping *mapping;

    pthread_mutex_lock(&space->lock);
    LIST_FOREACH(mapping, &space->mappings, link)
        if (mapping->region.offset == region->offset && mapping->region.store == region->store &&
            mapping->region.len == region->len)
            break;
    if (!mapping)
        mapping = mapping_new(space, region);
    if (mapping)
        atomic_fetch_add(&mapping->refs, 1);
    pthread_mutex_unlock(&space->lock);
    return mapping;
}

void rdmxi_shm_unmap(struct mapping *mapping)
{
    if (atomic_fetch_sub(&mapping->refs, 1) == 1) {
        munmap(mapping->addr, mapping->len);
        if (mapping->region.store == STORE_HUGE)
            free_if_unmapped(mapping->space, &mapping->region);
        free(mapping);
    }
}

/* The list's reference is its only one, and the region is gone. */
static bool is_obsolete(const struct space *space, const struct mapping *mapping)
{
    return atomic_load(&mapping->refs) == 1 && !region_is_open(space->dir, &mapping->region);
}

void rdmxi_shm_sweep(struct space *space)
{
    pthread_mutex_lock(&space->lock);
    for (struct mapping *mapping = LIST_FIRST(&space->mappings), *next; mapping; mapping = next) {
        next = LIST_NEXT(mapping, link);
        if (is_obsolete(space, mapping)) {
            LIST_REMOVE(mapping, link);
            rdmxi_shm_unmap(mapping);
        }
    }
    pthread_mutex_unlock(&space->lock);
}

void rdmxi_shm_withdraw(struct space *space, uint64_t *word)
{
    if (space->inherited)
        return;
    pthread_rwlock_wrlock(&space->serving);
    __atomic_store_n(word, 0, __ATOMIC_SEQ_CST);
    pulse_advance(space->dir);
    pthread_rwlock_unlock(&space->serving);
}
