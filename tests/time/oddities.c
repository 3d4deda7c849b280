/* Usage: oddities print y|n, hand-over yield|clock|spin, count, tally, deadlock, crash or sleep. */
/* Programs that are hard to replay, or to schedule. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define THREADS 4

static atomic_int turn;
static int unbuffered;

static void *take_turns(void *name)
{
    for (int i = 0; i < 8; i++) {
        usleep(1);
        while (turn < i) /* with no call */
            ;
        turn++;
        putchar((int)(uintptr_t)name);
        time(NULL);
        if (unbuffered)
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

static char way;

static void *alternate(void *side)
{
    for (int i = 0; i < 300; i++) {
        while (turn != (int)(uintptr_t)side) {
            if (way == 'y')
                sched_yield();
            else if (way == 'c')
                clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0});
        }
        turn = !side;
    }
    return NULL;
}

/* Prints the microseconds that 300 round trips between two threads take. */
static void hand_over(char how)
{
    clock_t start = clock();
    pthread_t thread;

    way = how;
    pthread_create(&thread, NULL, alternate, (void *)1);
    alternate(NULL);
    pthread_join(thread, NULL);
    printf("%ld\n", (long)(clock() - start));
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
    const char *mode = argc > 1 ? argv[1] : "";
    volatile uint64_t count = 0;
    pthread_t thread;

    if (strcmp(mode, "print") == 0) {
        unbuffered = argv[2][0] == 'y';
        print_chance();
    } else if (strcmp(mode, "hand-over") == 0) {
        hand_over(argv[2][0]);
    } else if (strcmp(mode, "count") == 0) {
        pthread_create(&thread, NULL, set_later, NULL);
        while (!turn)
            count++;
        pthread_join(thread, NULL);
    } else if (strcmp(mode, "tally") == 0) {
        static atomic_ulong tally; /* so that no register holds it */

        pthread_create(&thread, NULL, set_later, NULL);
        while (!turn)
            tally++;
        pthread_join(thread, NULL);
    } else if (strcmp(mode, "deadlock") == 0) {
        pthread_mutex_lock(&lock);
        pthread_mutex_lock(&lock);
    } else if (strcmp(mode, "crash") == 0) {
#ifdef __x86_64__
        printf("%llu cycles\n", __builtin_ia32_rdtsc());
#endif
        fflush(stdout);
        *(volatile char *)mode = *(volatile const char *)(uintptr_t)argc;
    } else {
        usleep(1000);
    }
    return 0;
}
