/* Things to do, in order of time. Those that are due together keep the order of their setting. */
#ifndef SIM_AGENDA_H
#define SIM_AGENDA_H

#include <stddef.h>
#include <stdint.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND      (1000 * MILLISECOND)
#define NEVER       UINT64_MAX

#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

struct alarm {
    uint64_t due_ns, serial;
    size_t place; /* in the heap, from 1; zero when it is not set */
    void (*ring)(struct alarm *alarm);
};

struct agenda {
    struct alarm **heap;
    size_t count, room;
    uint64_t serial;
};

/* Sets or moves an alarm. NEVER takes it off. */
void agenda_set(struct agenda *agenda, struct alarm *alarm, uint64_t due_ns);
/* Takes the first alarm off, and rings it. */
void agenda_ring(struct agenda *agenda);

static inline uint64_t agenda_due_ns(const struct agenda *agenda)
{
    return agenda->count ? agenda->heap[1]->due_ns : NEVER;
}

static inline uint64_t alarm_due_ns(const struct alarm *alarm)
{
    return alarm->place ? alarm->due_ns : NEVER;
}

#endif
