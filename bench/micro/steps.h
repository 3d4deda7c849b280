/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Makes a route's table of steps, for a list of kinds, from two inline functions:
 *
 *   void post(struct client *, enum kind)      starts one task
 *   unsigned reap(struct client *, enum kind)  returns whether it has finished, without waiting
 *
 * Each kind gets its own copy of them, so that no route pays for an indirect call or a switch.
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
ALWAYS_INLINE unsigned reap_nothing(struct client *client, enum kind kind)
{
    (void)client;
    (void)kind;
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
            AWAIT(client, reap(client, kind));                                                     \
        }                                                                                          \
    }                                                                                              \
    static unsigned name##_reap_##kind(struct client *client)                                      \
    {                                                                                              \
        return reap(client, kind);                                                                 \
    }

#define LIST_KIND(kind, name)                                                                      \
    [kind] = {name##_post_##kind, name##_reap_##kind, name##_one_by_one_##kind},

#define DEFINE_STEPS(name, KINDS, post, reap)                                                      \
    KINDS(DEFINE_KIND, name, post, reap)                                                           \
    static const struct steps name[KIND_COUNT] = {KINDS(LIST_KIND, name)}

#endif
