
#include "host.h"

static bool precedes(const struct alarm *one, const struct alarm *other)
{
    return one->due_ns != other->due_ns ? one->due_ns < other->due_ns : one->serial < other->serial;
}

static void put(struct agenda *agenda, struct alarm *alarm, size_t place)
{
    agenda->heap[place] = alarm;
    alarm->place = place;
}

/* Finds @alarm its place in the binary heap, starting from a hole at @place. */
static void sift(struct agenda *agenda, struct alarm *alarm, size_t place)
{
    for (; place > 1 && precedes(alarm, agenda->heap[place / 2]); place /= 2)
        put(agenda, agenda->heap[place / 2], place);
    for (size_t child; (child = 2 * place) <= agenda->count; place = child) {
        child += child < agenda->count && precedes(agenda->heap[child + 1], agenda->heap[child]);
        if (!precedes(agenda->heap[child], alarm))
            break;
        put(agenda, agenda->heap[child], place);
    }
    put(agenda, alarm, place);
}

void agenda_set(struct agenda *agenda, struct alarm *alarm, uint64_t due_ns)
{
    size_t place = alarm->place;

    if (due_ns == NEVER) {
        struct alarm *last = place ? agenda->heap[agenda->count--] : alarm;

        alarm->place = 0;
        if (last != alarm)
            sift(agenda, last, place);
        return;
    }
    if (!place && ++agenda->count >= agenda->room) {
        agenda->room = 2 * agenda->room + 64;
        agenda->heap = resize(agenda->heap, agenda->room, sizeof(void *));
    }
    alarm->due_ns = due_ns;
    alarm->serial = ++agenda->serial;
    sift(agenda, alarm, place ? place : agenda->count);
}

void agenda_ring(struct agenda *agenda)
{
    struct alarm *first = agenda->heap[1];

    agenda_set(agenda, first, NEVER);
    first->ring(first);
}
