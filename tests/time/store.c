/*
 * Usage: store wrong|corrected. Records that two threads write and four read, with a version at
 * each end. In the corrected form the readers go by a checksum, and read again until it is right.
 */
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include <rdmx/rdmx_sync.h>

#include "check.h"

#define RECORDS 16
#define WORDS   32
#define WRITERS 2
#define THREADS 6
#define ROUNDS  300

struct record {
    uint64_t words[WORDS], checksum;
};

static struct rdmx_cluster *cluster;
static struct rdmx_gaddr records;
static bool corrected;

static struct rdmx_gaddr record_at(uint64_t key)
{
    return rdmx_gaddr_add(records, key % RECORDS * sizeof(struct record));
}

static void put(struct rdmx_worker *worker, uint64_t key, uint64_t version)
{
    struct record *record = rdmx_worker_scratch(worker);

    for (int i = 0; i < WORDS; i++)
        record->words[i] = version;
    CHECK(rdmx_checksum_seal(record, sizeof(*record), 0));
    CHECK(rdmx_worker_write(worker, record_at(key), record, sizeof(*record), 0, RDMX_WAIT));
}

static void get(struct rdmx_worker *worker, uint64_t key)
{
    struct record *copy = rdmx_worker_scratch(worker);

    do
        CHECK(rdmx_worker_read(worker, copy, record_at(key), sizeof(*copy), 0, RDMX_WAIT));
    while (corrected ? rdmx_checksum_check(copy, sizeof(*copy), 0) < 0
                     : copy->words[0] != copy->words[WORDS - 1]);
    if (memcmp(copy->words, copy->words + 1, sizeof(copy->words) - sizeof(uint64_t)) != 0) {
        puts("a record is half old and half new");
        fflush(stdout);
        _Exit(1);
    }
}

static void *work(void *argument)
{
    uint64_t number = (uintptr_t)argument;
    struct rdmx_worker *worker;

    CHECK(rdmx_worker_open(cluster, NULL, &worker));
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        if (number < WRITERS)
            put(worker, round * WRITERS + number, round);
        else
            get(worker, round * (2 * number + 1));
    }
    rdmx_worker_close(worker);
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    struct rdmx_worker *worker;

    corrected = argc == 2 && strcmp(argv[1], "corrected") == 0;
    CHECK(rdmx_cluster_open(NULL, &cluster));
    CHECK(rdmx_cluster_join(cluster, RDMX_JOB_TIMEOUT));
    CHECK(rdmx_worker_open(cluster, NULL, &worker));
    CHECK(rdmx_worker_alloc(worker, 0, RDMX_HOST, RECORDS * sizeof(struct record), 64, &records));
    for (uint64_t key = 0; key < RECORDS; key++)
        put(worker, key, 0);
    for (uintptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, (void *)i);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    rdmx_worker_close(worker);
    rdmx_cluster_close(cluster);
    return 0;
}
