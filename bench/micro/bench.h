/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The micro-benchmarks' model. A task is a piece of work, such as a 64-byte read. A route is one
 * library's way to do the tasks. A client is a route in use: this process, working on the memory of
 * a target process of its own.
 */
#ifndef BENCH_H
#define BENCH_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define ALWAYS_INLINE    static inline __attribute__((always_inline))

/* Both ends lay out their memory alike. Locally, the word is where an atomic's result goes. */
enum {
    WORD_AT = 0,
    DATA_AT = 4096,
    MEMORY_BYTES = DATA_AT + 65536,
    LARGE_MEMORY_BYTES = DATA_AT + (16 << 20),
    MANY = 16,         /* reads or writes in a batch */
    MANY_STRIDE = 128, /* bytes from one to the next */
    WINDOW = 16,       /* tasks in flight when pipelined */
    QUEUE_DEPTH = 2 * MANY * WINDOW,
};

/*
 * Each atomic adds one to the word, and each CAS expects what the one before it left, so the last
 * value proves them all. A masked CAS knows only the bits of COUNTER_MASK.
 */
#define FIRST_WORD   UINT64_C(0x1234567800000000)
#define COUNTER_MASK UINT64_C(0xffff)

#define FOR_EACH_KIND(X, ...)                                                                      \
    X(READ, __VA_ARGS__)                                                                           \
    X(WRITE, __VA_ARGS__)                                                                          \
    X(CAS, __VA_ARGS__)                                                                            \
    X(FAA, __VA_ARGS__)                                                                            \
    X(MASKED_CAS, __VA_ARGS__)                                                                     \
    X(CAS_READ, __VA_ARGS__)                                                                       \
    X(WRITE_CAS, __VA_ARGS__)                                                                      \
    X(WRITE_FAA, __VA_ARGS__)                                                                      \
    X(READ_MANY, __VA_ARGS__)                                                                      \
    X(WRITE_MANY, __VA_ARGS__)                                                                     \
    X(READ_LOOP, __VA_ARGS__) /* READ_MANY, without the call that rdmx has for it */

#define AS_ENUMERATOR(kind, ...) kind,
enum kind {
    FOR_EACH_KIND(AS_ENUMERATOR, ) KIND_COUNT
};

struct task {
    const char *name;
    enum kind kind;
    uint32_t len; /* of each read or write in it */
};

struct client;

/* One kind of task on one route: see steps.h. */
struct steps {
    void (*post)(struct client *client);
    unsigned (*reap)(struct client *client);
    void (*one_by_one)(struct client *client, uint64_t count);
    void (*pipelined)(struct client *client, uint64_t count);
};

/* One end of the connection between a client and its target. */
struct link {
    int fd;
    pid_t target;
    atomic_bool *busy;   /* shared: the client is at work */
    size_t memory_bytes; /* at each end */
    void *mirror;        /* in a target that is two nodes, the second's memory: only ever read */
};

struct route {
    const char *library; /* "rdmx", or a peer; of one peer's routes the best counts */
    const char *name;
    const char *(*version)(void);
    unsigned variant;  /* the route's own */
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
};

/* The first member of each route's own state. */
struct client {
    const struct route *route;
    uint8_t *local;  /* registered */
    uint64_t word;   /* what the next CAS expects */
    uint32_t len;    /* the task's */
    uint32_t idle;   /* polls in a row that found nothing */
    double deadline; /* of those */
    struct link link;
};

extern const struct route route_blocking, route_polled, route_polled_verbs, route_memcpy;
extern const struct route routes_worker[6];
extern const struct route routes_ucx[3], routes_libfabric[2], routes_verbs[6], routes_raw_wqe[2];

/* ---- clients.c ---- */

__attribute__((format(printf, 1, 2), cold)) _Noreturn void die(const char *format, ...);
double now_seconds(void);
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
};

/* Let the client fill and inspect @memory, until it closes. */
void target_serve(struct link *link, void *memory, struct progress progress);
void target_store(struct link *link, const void *memory, size_t len);
void target_load(struct link *link, void *memory, size_t len);
void target_set_busy(struct link *link, bool busy);

/* ---- tasks.c ---- */

bool task_prepare(struct client *client, const struct task *task);

/* Give both ends' memory new contents; then die unless it is as @count of @task leave it. */
void task_begin(struct client *client);
void task_check(struct client *client, const struct task *task, uint64_t count);

/* ---- results.c ---- */

struct options {
    const char *operand;
    const char *only; /* the name of the one task to run */
    const char *ucx;  /* the prefix of another UCX */
    bool quick;
};

struct options parse_options(int argc, char **argv, const char *usage);

/* Whether to run @task. Call end_of_tasks() after the last. */
bool task_is_chosen(const struct options *options, const struct task *task);
void end_of_tasks(const struct options *options);

enum {
    MAX_REPEATS = 31
};

struct result {
    const struct route *route;
    double samples[MAX_REPEATS];
    size_t count;
};

/* A line of JSON for each of our routes beside each peer's best. @suffix follows the route's name.
 */
void print_results(const struct task *task, const char *suffix, const char *unit,
                   struct result *results, size_t count);

#endif
