/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Makes a route's table of steps from two inline functions:
 *
 *   void post(struct client *, enum kind)        starts one task
 *   unsigned reap(struct client *, unsigned max)  returns how many have finished, without waiting
 *
 * Each kind gets its own copy of the loops, so that no route pays for an indirect call or a switch.
 */
#ifndef BENCH_STEPS_H
#define BENCH_STEPS_H

#include "bench.h"

/* Poll until @finished is true. */
#define AWAIT(client, finished)                                                                    \
    do {                                                                                           \
        if (finished)                                                                              \
            break;                                                                                 \
        for ((client)->idle = 0; !(finished);)                                                     \
            client_idle(client);                                                                   \
    } while (0)

/* For a route whose post() finishes the task. */
ALWAYS_INLINE unsigned reap_nothing(struct client *client, unsigned max)
{
    (void)client;
    (void)max;
    return 1;
}

#define DEFINE_KIND(kind, name, post, reap)                                                        \
    static void name##_post_##kind(struct client *client)                                          \
    {                                                                                              \
        post(client, kind);                                                                        \
    }                                                                                              \
    static void name##_one_by_one_##kind(struct client *client, uint64_t count)                    \
    {                                                                                              \
        while (count--) {                                                                          \
            post(client, kind);                                                                    \
            AWAIT(client, reap(client, 1));                                                        \
        }                                                                                          \
    }                                                                                              \
    static void name##_pipelined_##kind(struct client *client, uint64_t count)                     \
    {                                                                                              \
        for (uint64_t posted = 0, done = 0, before = 0; done < count; before = done) {             \
            for (; posted < count && posted - done < WINDOW; posted++)                             \
                post(client, kind);                                                                \
            AWAIT(client, (done += reap(client, WINDOW)) > before);                                \
        }                                                                                          \
    }

#define LIST_KIND(kind, name)                                                                      \
    [kind] = {name##_post_##kind, name##_reap, name##_one_by_one_##kind, name##_pipelined_##kind},

#define DEFINE_STEPS(name, post, reap)                                                             \
    static unsigned name##_reap(struct client *client)                                             \
    {                                                                                              \
        return reap(client, 1);                                                                    \
    }                                                                                              \
    FOR_EACH_KIND(DEFINE_KIND, name, post, reap)                                                   \
    static const struct steps name[KIND_COUNT] = {FOR_EACH_KIND(LIST_KIND, name)}

#endif
