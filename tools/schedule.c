/* SPDX-License-Identifier: Apache-2.0 */
#include "schedule.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <rdmx/rdmx_cluster.h>

#include "cli.h"

#define MAX_TIME_MS 1e12

const char *const role_names[ROLES] = {[ROLE_MEMORY] = "memory", [ROLE_COMPUTE] = "compute"};

static bool is_word(const char *text, size_t len, const char *word)
{
    return len == strlen(word) && strncasecmp(text, word, len) == 0;
}

/* Returns a negative number for an unknown unit. */
static double unit_ms(const char *text, size_t len)
{
    static const struct {
        double ms;
        const char *names[5];
    } units[] = {
        {0.001, {"us", "usec"}},
        {1, {"ms", "msec"}},
        {1000, {"s", "sec", "secs", "second", "seconds"}},
        {60000, {"m", "min", "mins", "minute", "minutes"}},
        {3600000, {"h", "hr", "hour", "hours"}},
    };

    for (size_t i = 0; i < ARRAY_LEN(units); i++)
        for (size_t j = 0; j < ARRAY_LEN(units[i].names) && units[i].names[j]; j++)
            if (is_word(text, len, units[i].names[j]))
                return units[i].ms;
    return -1;
}

/* A number of seconds, or numbers with units that add up, as in 1m30s. */
static bool parse_time(const char *text, int64_t *out_ms)
{
    const char *at = text;
    double total_ms = 0;

    do {
        char *end;
        double number = strtod(at, &end);

        if (end == at || end != at + strspn(at, "0123456789."))
            return false;

        const char *unit = end + strspn(end, " ");
        size_t len = strcspn(unit, "0123456789. ");
        double each_ms = at == text && !*unit ? 1000 : unit_ms(unit, len);

        total_ms += number * each_ms;
        if (each_ms < 0 || total_ms > MAX_TIME_MS)
            return false;
        at = unit + len + strspn(unit + len, " ");
    } while (*at);
    *out_ms = (int64_t)(total_ms + 0.5);
    return true;
}

const char *event_parse(const char *text, bool kills, struct event *out)
{
    size_t len = strcspn(text, ":@");
    const char *at = text + len;

    *out = (struct event){.text = text, .kills = kills};
    while (out->role < ROLES && !is_word(text, len, role_names[out->role]))
        out->role++;
    if (out->role == ROLES)
        return "the role is memory or compute";
    if (kills) {
        char *end;

        if (*at != ':' || !isdigit((unsigned char)at[1]))
            return "a rank must follow the role, as in memory:0@2s";

        unsigned long rank = strtoul(at + 1, &end, 10);

        if (rank >= RDMX_MAX_NODES)
            return "no job has such a rank";
        out->rank = (unsigned)rank;
        at = end;
    } else if (*at == ':') {
        return "the job chooses an added node's rank, so give none, as in memory@2s";
    }
    if (*at != '@' || !parse_time(at + 1, &out->at_ms))
        return "it must end with @ and a time, such as 2, 1.5s, 300ms or 1m30s";
    return NULL;
}

const char *event_option(const struct event *event)
{
    return event->kills ? "--kill" : "--add";
}
