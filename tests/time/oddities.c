/* Usage: oddities print|count|deadlock|sleep. Programs that are hard to replay, or to schedule. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define THREADS 4

static atomic_int turn;

static void *take_turns(void *name)
{
    for (int i = 0; i < 8; i++) {
        usleep(1);
        while (turn < i) /* with no call */
            ;
        turn++;
        putchar((int)(uintptr_t)name);
        time(NULL);
        if (getenv("UNBUFFERED")[0] == 'y')
            fflush(stdout);
    }
    return NULL;
}

/* All that differs from run to run on a real host. */
static void print_chance(void)
{
    pthread_t threads[THREADS];
    void *block = malloc(1);
    uint64_t random = 0;
    struct timespec now;

    for (uintptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, take_turns, (void *)('a' + i));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    getentropy(&random, sizeof(random));
    clock_gettime(CLOCK_REALTIME, &now);
    printf(" pid %d heap %p random %lx time %ld.%09ld\n", getpid(), block, random, now.tv_sec,
           now.tv_nsec);
    free(block);
}

static void *set_later(void *unused)
{
    usleep(1000);
    turn = 1;
    return unused;
}

int main(int argc, char **argv)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const char *mode = argc == 2 ? argv[1] : "";
    volatile uint64_t count = 0;
    pthread_t thread;

    if (strcmp(mode, "print") == 0) {
        print_chance();
    } else if (strcmp(mode, "count") == 0) {
        pthread_create(&thread, NULL, set_later, NULL);
        while (!turn)
            count++;
        pthread_join(thread, NULL);
    } else if (strcmp(mode, "deadlock") == 0) {
        pthread_mutex_lock(&lock);
        pthread_mutex_lock(&lock);
    } else {
        usleep(1000);
    }
    return 0;
}
