/* Runs a fuzz target without libFuzzer: its seeds, and then seeded mutations of them. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "fuzz/fuzz.h"
#include "support/rng.h"

#define MAX_SEEDS 64

static const char usage[] =
    "Usage: fuzz-TARGET --runs N | --corpus FOLDER | FILE...\n"
    "\n"
    "  --runs N         check the seeds, then run N mutations that RDMX_TEST_SEED decides\n"
    "  --corpus FOLDER  write the seeds there, for libFuzzer to start from\n"
    "  FILE...          run these inputs\n";

static struct parts seeds[MAX_SEEDS];
static size_t seed_count;

static void add_seed(const void *data, size_t len)
{
    require(seed_count < MAX_SEEDS && len <= MAX_INPUT_BYTES);
    memcpy(seeds[seed_count].bytes, data, len);
    seeds[seed_count++].len = len;
}

/* From a block of exactly its length, so that ASan sees a read past the end. */
static void run(const struct parts *input)
{
    uint8_t *copy = malloc(MAX(input->len, 1));

    require(copy);
    LLVMFuzzerTestOneInput(memcpy(copy, input->bytes, input->len), input->len);
    free(copy);
}

static void insert(struct parts *input, size_t at, const void *data, size_t len)
{
    len = MIN(len, MAX_INPUT_BYTES - input->len);
    memmove(input->bytes + at + len, input->bytes + at, input->len - at);
    memcpy(input->bytes + at, data, len);
    input->len += len;
}

static void insert_repeatedly(struct rng *rng, struct parts *input, size_t at)
{
    const struct parts *other = &seeds[rng_below(rng, seed_count)];
    size_t from = rng_below(rng, other->len);
    size_t len = 1 + rng_below(rng, rng_one_in(rng, 2) ? 1 : other->len - from);

    for (uint64_t n = rng_one_in(rng, 4) ? rng_below(rng, 300) : 1; n > 0; n--)
        insert(input, at, other->bytes + from, len);
}

/* Most changes keep the length, and so the places of the fields behind them. */
static void mutate(struct rng *rng, struct parts *input)
{
    static const char *const numbers[] = {
        "-1", "0", "65536", "4294967296", "18446744073709551616", "1e999", "nan", "\\u"};
    size_t at = rng_below(rng, input->len), left = input->len - at;
    size_t width = (size_t)1 << rng_below(rng, 4), cut = 1 + rng_below(rng, left);
    const char *number = numbers[rng_below(rng, sizeof(numbers) / sizeof(*numbers))];
    uint64_t mask = rng_mask(rng);

    switch (rng_below(rng, 12)) {
    case 0:
        input->len = at;
        break;
    case 1:
        memmove(input->bytes + at, input->bytes + at + cut, left - cut);
        input->len -= cut;
        break;
    case 2:
        insert_repeatedly(rng, input, at);
        break;
    case 3:
        insert(input, at, number, strlen(number));
        break;
    case 4:
    case 5:
    case 6:
        memcpy(input->bytes + at, &mask, MIN(width, left));
        break;
    case 7:
    case 8:
        input->bytes[at] += rng_below(rng, 9) - 4;
        break;
    default:
        input->bytes[at] ^= 1 << rng_below(rng, 8);
    }
}

static int run_mutations(unsigned long runs)
{
    struct rng rng = rng_open(0);

    for (size_t i = 0; i < seed_count; i++) {
        run(&seeds[i]);
        if (fuzz_accepted != i + 1) {
            fprintf(stderr, "seed %zu was refused\n", i);
            return 1;
        }
    }
    printf("RDMX_TEST_SEED=%ju\n", rng_seed());
    fflush(stdout);
    for (unsigned long i = 0; i < runs; i++) {
        struct parts input = seeds[i % seed_count];

        for (uint64_t n = 1 + rng_below(&rng, 4); n > 0 && input.len > 0; n--)
            mutate(&rng, &input);
        run(&input);
    }
    printf("%zu seeds and %lu mutations, of which %lu were accepted\n", seed_count, runs,
           fuzz_accepted - seed_count);
    return 0;
}

static int write_corpus(const char *folder)
{
    for (size_t i = 0; i < seed_count; i++) {
        char path[PATH_MAX];

        snprintf(path, sizeof(path), "%s/seed-%zu", folder, i);

        FILE *file = fopen(path, "we");
        bool written = file && fwrite(seeds[i].bytes, 1, seeds[i].len, file) == seeds[i].len;

        if (!file || fclose(file) != 0 || !written) {
            perror(path);
            return 1;
        }
    }
    return 0;
}

static int run_files(char **paths)
{
    for (struct parts input; *paths; paths++) {
        FILE *file = fopen(*paths, "re");

        if (!file) {
            perror(*paths);
            return 2;
        }
        input.len = fread(input.bytes, 1, sizeof(input.bytes), file);
        fclose(file);
        run(&input);
    }
    return 0;
}

int main(int argc, char **argv)
{
    fuzz_seeds(add_seed);
    if (argc == 2 && strcmp(argv[1], "--help") == 0)
        return fputs(usage, stdout) == EOF;
    if (argc == 3 && strcmp(argv[1], "--corpus") == 0)
        return write_corpus(argv[2]);
    if (argc == 3 && strcmp(argv[1], "--runs") == 0 && !argv[2][strspn(argv[2], "0123456789")])
        return run_mutations(strtoul(argv[2], NULL, 10));
    if (argc > 1 && argv[1][0] != '-')
        return run_files(argv + 1);
    fputs(usage, stderr);
    return 2;
}
