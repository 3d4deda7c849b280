/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The micro-benchmarks' model. A task is a piece of work, such as a 64-byte read. A route is one
 * library's way to do the tasks. A client is a route in use: this process, working on the memory of
 * a target process of its own.
 */
#ifndef BENCH_H
#define BENCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define ALWAYS_INLINE    static inline __attribute__((always_inline))

/* Both ends lay out their memory alike. Locally, the word is where an atomic's result goes. */
enum {
    WORD_AT = 0,
    DATA_AT = 4096,
    MEMORY_BYTES = DATA_AT + 65536,
    LARGE_MEMORY_BYTES = DATA_AT + (16 << 20),
    MANY = 16,         /* reads or writes in a batch */
    MANY_STRIDE = 128, /* bytes from one to the next, unless they are longer */
    QUEUE_DEPTH = 512,
    MAX_NODES = 8,
    CHECKSUM_SEED = 7,
};

/*
 * Each atomic adds one to the word, and each CAS expects what the one before it left, so the last
 * value proves them all. A masked CAS knows only the bits of COUNTER_MASK.
 */
#define FIRST_WORD   UINT64_C(0x1234567800000000)
#define COUNTER_MASK UINT64_C(0xffff)

/* The kinds of task, in groups. A route does those of the groups that it names: see steps.h. */
#define PLAIN_KINDS(X, ...)                                                                        \
    X(READ, __VA_ARGS__)                                                                           \
    X(WRITE, __VA_ARGS__)                                                                          \
    X(CAS, __VA_ARGS__)                                                                            \
    X(FAA, __VA_ARGS__)                                                                            \
    X(CAS_READ, __VA_ARGS__)                                                                       \
    X(WRITE_CAS, __VA_ARGS__)                                                                      \
    X(WRITE_FAA, __VA_ARGS__)                                                                      \
    X(READ_MANY, __VA_ARGS__)                                                                      \
    X(WRITE_MANY, __VA_ARGS__)

#define TIMED_KINDS(X, ...) PLAIN_KINDS(X, __VA_ARGS__) X(MASKED_CAS, __VA_ARGS__)

#define RDMX_KINDS(X, ...)                                                                         \
    TIMED_KINDS(X, __VA_ARGS__)                                                                    \
    X(MASKED_FAA, __VA_ARGS__)                                                                     \
    X(WIDE_CAS, __VA_ARGS__)                                                                       \
    X(WIDE_FAA, __VA_ARGS__)                                                                       \
    X(READV, __VA_ARGS__)                                                                          \
    X(WRITEV, __VA_ARGS__)                                                                         \
    X(WRITE_INLINE, __VA_ARGS__)                                                                   \
    X(CAS_LINK_READ, __VA_ARGS__)  /* CAS_READ, as two calls */                                    \
    X(READ_LOOP, __VA_ARGS__)      /* READ_MANY, as a call for each */                             \
    X(READ_WITH_ROOM, __VA_ARGS__) /* after asking for room */                                     \
    X(READ_DISCARDED, __VA_ARGS__) /* queued, discarded and queued again */                        \
    X(READ_AWAITED, __VA_ARGS__)   /* by the call that would wait for its completion */

#define MESSAGE_KINDS(X, ...)                                                                      \
    X(WRITE_IMM, __VA_ARGS__)                                                                      \
    X(SEND, __VA_ARGS__)                                                                           \
    X(SEND_IMM, __VA_ARGS__)                                                                       \
    X(SENDV, __VA_ARGS__)                                                                          \
    X(RECV, __VA_ARGS__)                                                                           \
    X(RECVV, __VA_ARGS__)

#define WORKER_KINDS(X, ...)                                                                       \
    X(READ_DRAINED, __VA_ARGS__)                                                                   \
    X(READ_IN_SECTION, __VA_ARGS__)                                                                \
    X(LOCKED_UPDATE, __VA_ARGS__) /* lock and read, then write and unlock: two round trips */

#define PREPARED_KINDS(X, ...)                                                                     \
    X(READ, __VA_ARGS__) X(CAS_READ, __VA_ARGS__) X(READ_MANY, __VA_ARGS__)

#define CHECKSUM_KINDS(X, ...) X(CHECKSUM, __VA_ARGS__)

#define AS_ENUMERATOR(kind, ...) kind,
enum kind {
    RDMX_KINDS(AS_ENUMERATOR, )
    MESSAGE_KINDS(AS_ENUMERATOR, ) WORKER_KINDS(AS_ENUMERATOR, )
        CHECKSUM_KINDS(AS_ENUMERATOR, ) KIND_COUNT
};

struct task {
    const char *name;
    enum kind kind;
    uint32_t len; /* of each read or write in it */
};

static inline size_t stride_of(uint32_t len)
{
    return len > MANY_STRIDE ? len : (size_t)MANY_STRIDE;
}

struct client;

/* One kind of task on one route: all NULL if it has none. */
struct steps {
    void (*post)(struct client *client);
    unsigned (*reap)(struct client *client);
    void (*one_by_one)(struct client *client, uint64_t count);
};

/* One end of the connection between a client and its target. */
struct link {
    int fd;
    pid_t target;
    bool *busy;          /* shared: the client is at work */
    size_t memory_bytes; /* at each end */
    /* In a target of several nodes, the memory of all but the first, which has to end the same. */
    void *mirrors[MAX_NODES - 1];
};

struct route {
    const char *library; /* "rdmx", or a peer; of one peer's routes the best counts */
    const char *name;
    const char *(*version)(void);
    unsigned variant;  /* the route's own */
    unsigned nodes;    /* of rdmx's routes: the target is so many, and tasks go to each in turn */
    bool may_be_large; /* it takes the size of its memory from the link */
    size_t client_size;
    const struct steps *steps;

    /* In the target process: set up, call target_serve(), and clean up. */
    void (*serve)(const struct route *route, struct link *link);
    /* In the client: connect, and set client->local. */
    void (*open)(struct client *client);
    void (*close)(struct client *client);
    /* Optional. Build what a careful program would before its loop, or decline the task. */
    bool (*prepare)(struct client *client, const struct task *task);
    /* Optional, between posting and reaping: have the target do its part of a message. */
    void (*assist)(struct client *client, enum kind kind);
};

/* The first member of each route's own state. */
struct client {
    const struct route *route;
    uint8_t *local;       /* registered */
    uint64_t word;        /* what the next CAS expects */
    uint32_t len;         /* the task's */
    uint32_t node;        /* whose turn it is, when prepare() is called */
    uint32_t idle;        /* polls in a row that found nothing */
    uint64_t deadline_ns; /* of those */
    struct link link;
};

/* The variants of rdmx's routes. With none, it is RC on $RDMX_DEVICE's default back end. */
enum transport {
    OVER_DC = 1,
    ON_VERBS,
    ON_SHM,
};

extern const struct route route_qp_blocking, route_qp, route_worker, route_worker_blocking;
extern const struct route route_qp_prepared, route_worker_prepared, route_sherman, route_seal;
extern const struct route route_memcpy, routes_ucx[3], route_posix, routes_libfabric[2];
extern const struct route routes_ucx_tcp[2], routes_libfabric_tcp[3];
extern const struct route routes_verbs[7], routes_raw_wqe[2], routes_uct[3], route_xxhash;

/* ---- clients.c ---- */

__attribute__((format(printf, 1, 2), cold, noreturn)) void die(const char *format, ...);
void *allocate_memory(size_t len); /* page-aligned */

/* Start a client on each of @count routes, with MEMORY_BYTES, or @large_bytes if it may be large.
 */
void clients_open(const struct route *const *routes, size_t count, size_t large_bytes,
                  struct client **out);
/* Keep this thread on one CPU and the targets on another. A socket would wake them on ours. */
void clients_pin(struct client *const *clients, size_t count);
void clients_close(struct client **clients, size_t count);

/* Give way to whoever we are waiting for, and die if that has taken too long. */
void client_pause(struct client *client);

static inline void client_idle(struct client *client)
{
    if (++client->idle % 1024 == 0)
        client_pause(client);
}

/* Returns in both processes. In the new one the link's target is 0. */
struct link link_fork(void);
/* Wait for the other process, that of @name, to end well. */
void link_close(struct link *link, const char *name);
void link_send(struct link *link, const void *data, size_t len);
void link_receive(struct link *link, void *data, size_t len);

/* What a library needs of the target's processor. */
struct progress {
    void (*step)(void *arg);
    void *arg;
    bool spins; /* else only now and then */
    void (*assist)(void *arg, enum kind kind, uint32_t node, uint32_t len);
};

/* Let the client fill and inspect @memory, until it closes. */
void target_serve(struct link *link, void *memory, struct progress progress);
void target_store(struct link *link, const void *memory, size_t len);
void target_load(struct link *link, void *memory, size_t len);
void target_set_busy(struct link *link, bool busy);
/* Returns once the target's assist() has run, for the client's node and length. */
void target_assist(struct client *client, enum kind kind);

/* ---- tasks.c ---- */

bool task_prepare(struct client *client, const struct task *task);

/* Give both ends' memory new contents; then die unless it is as @count of @task leave it. */
void task_begin(struct client *client);
void task_check(struct client *client, const struct task *task, uint64_t count);

/* ---- results.c ---- */

struct options {
    const char *operand;
    const char *only; /* a task's name or "*", perhaps followed by ", " and a route's */
    const char *ucx;  /* the prefix of another UCX */
    bool quick;
};

struct options parse_options(int argc, char **argv, const char *usage);

/* Whether to run @task. Call end_of_tasks() after the last. */
bool task_is_chosen(const struct options *options, const struct task *task);
bool route_is_chosen(const struct options *options, const struct route *route);
void end_of_tasks(const struct options *options);

enum {
    MAX_REPEATS = 31
};

struct result {
    const struct route *route;
    double samples[MAX_REPEATS];
    size_t count;
};

/* The name of the library, followed by its version if it has one. */
struct json_object *library_of(const struct route *route);

/* A line of JSON for each of our routes beside each peer's best. */
void print_results(const struct task *task, const char *unit, struct result *results, size_t count);

#ifdef __cplusplus
}
#endif

#endif
