/* Validated reads. $STRICT says that the device is the simulator under --strict. */
#include <stdlib.h>

#include "sync/caller.h"

#define DATA_BYTES  (DATA_WORDS * sizeof(uint64_t))
#define BLOCK_BYTES RDMX_LINES_BYTES(DATA_BYTES) /* room for either form */
#define SEED        42
#define BURST       4

enum form {
    SEALED,
    LINES,
};

static void encode(enum form form, void *block, uint64_t value)
{
    uint64_t data[DATA_WORDS];

    fill(data, value);
    memcpy(block, data, DATA_BYTES);
    assert_ok(form == SEALED ? rdmx_checksum_seal(block, BLOCK_BYTES, SEED)
                             : rdmx_lines_pack(block, data, DATA_BYTES, value));
}

static int read_block(const struct caller *caller, enum form form, uint64_t timeout_us)
{
    struct rdmx_gxfer read = {caller->data, record_at(0), BLOCK_BYTES, 0};

    return finish(caller, form == SEALED
                              ? rdmx_checksum_read(caller->task, &read, SEED, timeout_us, way)
                              : rdmx_lines_read(caller->task, &read, timeout_us, way));
}

static uint64_t value_read(const struct caller *caller, enum form form)
{
    uint64_t data[DATA_WORDS];

    memcpy(data, caller->data, DATA_BYTES);
    if (form == LINES)
        assert_ok(rdmx_lines_unpack(data, caller->data, DATA_BYTES, NULL));
    assert_true(is_uniform(data));
    return data[0];
}

static void skip_if_lines_tear(const struct job *job, enum form form)
{
    if (form == LINES && device_of(job->compute[0]).untorn_bytes < 64)
        skip();
}

static void write_burst(struct rdmx_worker *writer, enum form form, uint64_t *value)
{
    for (size_t i = 0; i < BURST; i++) {
        char *block = (char *)rdmx_worker_scratch(writer) + i * BLOCK_BYTES;

        encode(form, block, ++*value);
        assert_ok(rdmx_worker_write(writer, record_at(0), block, BLOCK_BYTES, 0, 0));
    }
    assert_ok(rdmx_worker_submit(writer));
}

/* Under --strict, it goes on until some reads were torn and had to be repeated. */
static void read_beside_a_writer(enum form form)
{
    struct job job = new_job(1, 1);

    skip_if_lines_tear(&job, form);

    struct caller reader = new_caller(job.compute[0]);
    struct rdmx_worker *writer = plain_worker(job.compute[0]);
    uint64_t value = 0, reads = 0, repeats = 0, wanted = getenv("STRICT") ? 10 : 0;

    write_burst(writer, form, &value);
    assert_ok(rdmx_worker_drain(writer));
    for (uint64_t since = clock_us(); reads < 50 || repeats < wanted; keep_waiting(since)) {
        write_burst(writer, form, &value);
        assert_ok(read_block(&reader, form, PATIENCE_US));
        assert_in_range(value_read(&reader, form), value - BURST, value);
        assert_ok(rdmx_worker_drain(writer));
        repeats = worker_counters(reader.worker).operations - ++reads;
    }
}

static void a_sealed_block_is_read_whole_beside_a_writer(void **state UNUSED)
{
    read_beside_a_writer(SEALED);
}

static void a_versioned_block_is_read_whole_beside_a_writer(void **state UNUSED)
{
    read_beside_a_writer(LINES);
}

static void read_half_written(enum form form)
{
    struct job job = new_job(1, 1);
    uint64_t block[BLOCK_BYTES / 8] = {0};

    skip_if_lines_tear(&job, form);

    struct caller me = new_caller(job.compute[0]);

    encode(form, block, 1);
    assert_ok(rdmx_worker_write(me.worker, record_at(0), block, BLOCK_BYTES, 0, RDMX_WAIT));
    encode(form, block, 2);
    assert_ok(rdmx_worker_write(me.worker, rdmx_gaddr_add(record_at(0), 64), block + 8, 64, 0,
                                RDMX_WAIT));
    assert_fails(read_block(&me, form, 0), -EBADMSG);
    assert_fails(read_block(&me, form, BRIEF_US), -EBADMSG);
    assert_says("stayed torn");
    assert_ok(rdmx_worker_write(me.worker, record_at(0), block, BLOCK_BYTES, 0, RDMX_WAIT));
    assert_ok(read_block(&me, form, 0));
    assert_int_equal(value_read(&me, form), 2);
}

static void a_sealed_block_that_stays_torn_is_an_error(void **state UNUSED)
{
    read_half_written(SEALED);
}

static void a_versioned_block_that_stays_torn_is_an_error(void **state UNUSED)
{
    read_half_written(LINES);
}

static void versions_are_offered_on_a_connectx_alone(void **state UNUSED)
{
    struct job job = new_job(1, 1);
    struct caller me = new_caller(job.compute[0]);

    if (strncmp(device_of(job.compute[0]).device, "mlx5", 4) != 0) {
        assert_fails(read_block(&me, LINES, 0), -EOPNOTSUPP);
        assert_says("rdmx_checksum_read");
        return;
    }
    assert_ok(read_block(&me, LINES, 0));
    assert_fails(rdmx_lines_read(me.task, NULL, 0, way), -EINVAL);
    me.record.remote = host_at(0, 8);
    assert_fails(rdmx_lines_read(me.task, &me.record, 0, way), -EINVAL);
}

static void a_seal_covers_every_byte_and_its_seed(void **state UNUSED)
{
    uint8_t block[100] = {0};

    assert_fails(rdmx_checksum_check(block, sizeof(block), 0), -EBADMSG);
    assert_ok(rdmx_checksum_seal(block, sizeof(block), SEED));
    assert_fails(rdmx_checksum_check(block, sizeof(block), SEED + 1), -EBADMSG);
    for (size_t i = 0; i < sizeof(block); i++) {
        block[i] ^= 1;
        assert_fails(rdmx_checksum_check(block, sizeof(block), SEED), -EBADMSG);
        block[i] ^= 1;
    }
    assert_ok(rdmx_checksum_check(block, sizeof(block), SEED));
    assert_fails(rdmx_checksum_seal(block, 7, 0), -EINVAL);
    assert_fails(rdmx_checksum_check(NULL, 8, 0), -EINVAL);
}

static void lines_hold_any_length(void **state UNUSED)
{
    uint8_t data[170], copy[sizeof(data) + 1], block[RDMX_LINES_BYTES(sizeof(data)) + 1];
    uint64_t version;

    for (size_t len = 1; len <= sizeof(data); len++) {
        data[len - 1] = (uint8_t)len;
        copy[len] = block[RDMX_LINES_BYTES(len)] = 0xee;
        assert_ok(rdmx_lines_pack(block, data, len, len));
        assert_ok(rdmx_lines_unpack(copy, block, len, &version));
        assert_memory_equal(copy, data, len);
        assert_int_equal(version, len);
        assert_true(copy[len] == 0xee && block[RDMX_LINES_BYTES(len)] == 0xee);
    }
    block[128]++;
    assert_fails(rdmx_lines_unpack(copy, block, sizeof(data), NULL), -EBADMSG);
    assert_fails(rdmx_lines_pack(block, data, 0, 1), -EINVAL);
    assert_fails(rdmx_lines_unpack(NULL, block, 1, NULL), -EINVAL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(a_sealed_block_is_read_whole_beside_a_writer),
        BOTH_WAYS(a_versioned_block_is_read_whole_beside_a_writer),
        BOTH_WAYS(a_sealed_block_that_stays_torn_is_an_error),
        BOTH_WAYS(a_versioned_block_that_stays_torn_is_an_error),
        ONE_WAY(versions_are_offered_on_a_connectx_alone, blocking),
        TEST(a_seal_covers_every_byte_and_its_seed),
        TEST(lines_hold_any_length),
    };

    return run_job_tests(tests, argc, argv);
}
