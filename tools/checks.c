/* SPDX-License-Identifier: Apache-2.0 */
/* The checks of rdmx selftest. Each does to the rig's model what it asks of the device. */
#include <errno.h>
#include <poll.h>
#include <string.h>

#include "rig.h"

enum {
    ROUNDS = 32,
    BATCH = 16,
    WORD = 256, /* where the atomics' word is */
    OLD = 512,  /* and where its former value goes */
};

static uint64_t load(const uint8_t *bytes)
{
    uint64_t value;

    memcpy(&value, bytes, sizeof(value));
    return value;
}

static void store(uint8_t *bytes, uint64_t value)
{
    memcpy(bytes, &value, sizeof(value));
}

static struct rdmx_xfer xfer(const struct rig *rig, size_t local, size_t remote, size_t len)
{
    return (struct rdmx_xfer){
        .local = rig_local(rig, local), .remote = rig_remote(rig, remote), .len = len};
}

/* ---- Reads and writes ---- */

static enum verdict read_and_write(struct rig *rig)
{
    static const size_t lengths[] = {1, 8, 31, 64, 220, 221, 1024, 4097, 65536};

    for (size_t i = 0; i < ARRAY_LEN(lengths) && lengths[i] < rig->remote_bytes; i++) {
        size_t len = lengths[i];

        CALL(rdmx_qp_write(rig->qp, rig_remote(rig, 3 * i), rig_local(rig, 1000 + i), len, i,
                           RDMX_SIGNAL));
        memcpy(rig->remote + 3 * i, rig->local + 1000 + i, len);
        STEP(rig_finish(rig, RDMX_OP_WRITE, i));
        CALL(rdmx_qp_read(rig->qp, rig_local(rig, i), rig_remote(rig, 500 + i), len, 0, RDMX_WAIT));
        memcpy(rig->local + i, rig->remote + 500 + i, len);
        STEP(rig_compare(rig));
    }
    return PASSED;
}

static enum verdict inline_writes(struct rig *rig)
{
    uint8_t *source = rig->actual;

    for (size_t len = 1; len <= rig->info.max_inline && len < 512; len += 7) {
        memcpy(source, rig->local + len, len);
        CALL(rdmx_qp_write(rig->qp, rig_remote(rig, len), rdmx_local_inline(source), len, len,
                           RDMX_INLINE | RDMX_SIGNAL));
        memcpy(rig->remote + len, source, len);
        memset(source, 0, len);
        STEP(rig_finish(rig, RDMX_OP_WRITE, len));
        STEP(rig_compare(rig));
    }
    return rig->info.max_inline ? PASSED : rig_stop(rig, SKIPPED, "the device has no inline data");
}

static enum verdict scatter_and_gather(struct rig *rig)
{
    const struct rdmx_sge pieces[] = {
        {.local = rig_local(rig, 2000), .len = 5},
        {.local = rig_local(rig, 100), .len = 700},
    };

    if (rig->info.max_sge < ARRAY_LEN(pieces))
        return rig_stop(rig, SKIPPED, "the device takes one piece only");
    CALL(rdmx_qp_writev(rig->qp, rig_remote(rig, 0), pieces, 2, 0, RDMX_WAIT));
    memcpy(rig->remote, rig->local + 2000, 5);
    memcpy(rig->remote + 5, rig->local + 100, 700);
    CALL(rdmx_qp_readv(rig->qp, pieces, 2, rig_remote(rig, 3000), 0, RDMX_WAIT));
    memcpy(rig->local + 2000, rig->remote + 3000, 5);
    memcpy(rig->local + 100, rig->remote + 3005, 700);
    return PASSED;
}

static enum verdict batches(struct rig *rig)
{
    struct rdmx_xfer writes[BATCH], reads[BATCH];

    for (size_t i = 0; i < BATCH; i++) {
        writes[i] = xfer(rig, 100 * i, 64 * i, 3 * i + 1);
        memcpy(rig->remote + 64 * i, rig->local + 100 * i, 3 * i + 1);
        reads[i] = xfer(rig, 4096 + 64 * i, 64 * i, 64);
        memcpy(rig->local + 4096 + 64 * i, rig->remote + 64 * i, 64);
    }
    CALL(rdmx_qp_write_many(rig->qp, writes, BATCH, 1, RDMX_SIGNAL));
    STEP(rig_finish(rig, RDMX_OP_WRITE, 1));
    CALL(rdmx_qp_read_many(rig->qp, reads, BATCH, 2, RDMX_SIGNAL));
    return rig_finish(rig, RDMX_OP_READ, 2);
}

/* More requests than a NIC's 16-bit ring index can count, of lengths that straddle the ring's end.
 */
static enum verdict unsignalled_stream(struct rig *rig)
{
    struct rdmx_completion done;

    for (size_t i = 0; i < 70000; i++) {
        size_t from = i % 1021, to = i % 4093, len = 1 + i % 199;
        bool full = rdmx_qp_room(rig->qp) < 2;

        CALL(rdmx_qp_write(rig->qp, rig_remote(rig, to), rig_local(rig, from), len, 0,
                           full ? RDMX_SIGNAL : 0));
        memcpy(rig->remote + to, rig->local + from, len);
        if (full)
            STEP(rig_finish(rig, RDMX_OP_WRITE, 0));
        else if (i % 5 == 0)
            CALL(rdmx_qp_submit(rig->qp));
        EXPECT(rdmx_cq_poll(rig->cq, 1, &done) == 0);
    }
    CALL(rdmx_qp_read(rig->qp, rig_local(rig, 8192), rig_remote(rig, 0), 64, 1, RDMX_SIGNAL));
    memcpy(rig->local + 8192, rig->remote, 64);
    return rig_finish(rig, RDMX_OP_READ, 1);
}

/* ---- Atomics ---- */

/* A CAS on the word @at bytes past WORD, with random masks or none. It is applied to the model. */
static struct rdmx_cas random_cas(struct rig *rig, size_t at, bool masked, bool wins)
{
    uint64_t old = load(rig->remote + WORD + at);
    uint64_t compare_mask = masked ? rig_random(rig) | 1 : UINT64_MAX;
    uint64_t swap_mask = masked ? rig_random(rig) : UINT64_MAX;
    struct rdmx_cas cas = {
        .word = rig_remote(rig, WORD + at),
        .old = rig_local(rig, OLD + at),
        .expect = old ^ (rig_random(rig) & ~compare_mask) ^ !wins,
        .desired = rig_random(rig),
        .compare_mask = masked ? compare_mask : 0,
        .swap_mask = masked ? swap_mask : 0,
    };

    store(rig->local + OLD + at, old);
    if (wins)
        store(rig->remote + WORD + at, (old & ~swap_mask) | (cas.desired & swap_mask));
    return cas;
}

/* Likewise an FAA, which the model adds bit by bit. */
static struct rdmx_faa random_faa(struct rig *rig, size_t at, bool masked)
{
    uint64_t old = load(rig->remote + WORD + at), sum = 0, carry = 0;
    struct rdmx_faa faa = {.word = rig_remote(rig, WORD + at), .old = rig_local(rig, OLD + at)};

    faa.add = rig_random(rig);
    if (masked)
        faa.boundary = (rig_random(rig) & 0x9249249249249249) | UINT64_C(1) << 63;
    for (int bit = 0; bit < 64; bit++) {
        uint64_t total = (old >> bit & 1) + (faa.add >> bit & 1) + carry;

        sum |= (total & 1) << bit;
        carry = faa.boundary >> bit & 1 ? 0 : total >> 1;
    }
    store(rig->local + OLD + at, old);
    store(rig->remote + WORD + at, sum);
    return faa;
}

static enum verdict need_support(struct rig *rig, uint32_t support, const char *what)
{
    if (support == RDMX_ABSENT)
        return rig_stop(rig, SKIPPED, "the device has no %s", what);
    return support == RDMX_EMULATED ? rig_stop(rig, PASSED, "emulated") : PASSED;
}

static enum verdict plain_atomics(struct rig *rig)
{
    STEP(need_support(rig, rig->info.atomics, "atomics"));
    for (int i = 0; i < ROUNDS; i++) {
        struct rdmx_cas cas = random_cas(rig, 0, false, i % 2);
        struct rdmx_faa faa = random_faa(rig, 8, false);

        CALL(rdmx_qp_cas(rig->qp, cas.word, cas.expect, cas.desired, cas.old, 1, RDMX_SIGNAL));
        STEP(rig_finish(rig, RDMX_OP_CAS, 1));
        CALL(rdmx_qp_faa(rig->qp, faa.word, faa.add, faa.old, 0, RDMX_WAIT));
        STEP(rig_compare(rig));
    }
    return PASSED;
}

static enum verdict masked_atomics(struct rig *rig)
{
    STEP(need_support(rig, rig->info.masked_atomics, "masked atomics"));
    for (int i = 0; i < ROUNDS; i++) {
        struct rdmx_cas cas = random_cas(rig, 0, true, i % 2);
        struct rdmx_faa faa = random_faa(rig, 8, true);

        CALL(rdmx_qp_masked_cas(rig->qp, &cas, 1, RDMX_SIGNAL));
        STEP(rig_finish(rig, RDMX_OP_MASKED_CAS, 1));
        CALL(rdmx_qp_masked_faa(rig->qp, &faa, 0, RDMX_WAIT));
        STEP(rig_compare(rig));
    }
    return PASSED;
}

static enum verdict wide_cas(struct rig *rig)
{
    STEP(need_support(rig, rig->info.wide_atomics, "16-byte atomics"));
    for (int i = 0; i < ROUNDS; i++) {
        uint8_t before[16];

        memcpy(before, rig->remote + WORD, sizeof(before));

        struct rdmx_cas low = random_cas(rig, 0, true, i % 4 != 1);
        struct rdmx_cas high = random_cas(rig, 8, true, i % 4 != 3);
        struct rdmx_wide_cas cas = {
            .word = low.word,
            .old = low.old,
            .expect = {low.expect, high.expect},
            .desired = {low.desired, high.desired},
            .compare_mask = {low.compare_mask, high.compare_mask},
            .swap_mask = {low.swap_mask, high.swap_mask},
        };

        if (i % 2) /* one half lost, so both do */
            memcpy(rig->remote + WORD, before, sizeof(before));
        CALL(rdmx_qp_wide_cas(rig->qp, &cas, 1, RDMX_SIGNAL));
        STEP(rig_finish(rig, RDMX_OP_WIDE_CAS, 1));
        STEP(rig_compare(rig));
    }
    return PASSED;
}

static enum verdict wide_faa(struct rig *rig)
{
    STEP(need_support(rig, rig->info.wide_atomics, "16-byte atomics"));
    for (int i = 0; i < ROUNDS; i++) {
        struct rdmx_faa low = random_faa(rig, 0, i % 2), high = random_faa(rig, 8, i % 2);
        struct rdmx_wide_faa faa = {
            .word = low.word,
            .old = low.old,
            .add = {low.add, high.add},
            .boundary = {low.boundary, high.boundary},
        };

        CALL(rdmx_qp_wide_faa(rig->qp, &faa, 0, RDMX_WAIT));
        STEP(rig_compare(rig));
    }
    return PASSED;
}

/* ---- Chains: both operations touch the word, so that their order shows ---- */

static enum verdict named_chains(struct rig *rig)
{
    STEP(need_support(rig, rig->info.atomics, "atomics"));
    const struct rdmx_xfer read = xfer(rig, 1024, WORD, 64);

    for (size_t i = 0; i < ROUNDS; i++) {
        const struct rdmx_xfer write = xfer(rig, 2048 + i, WORD, 64);
        bool masked = i % 4 > 1 && rig->info.masked_atomics != RDMX_ABSENT;
        struct rdmx_cas cas = random_cas(rig, 0, masked, i % 2);

        CALL(rdmx_qp_cas_read(rig->qp, &cas, &read, 1, RDMX_SIGNAL));
        memcpy(rig->local + 1024, rig->remote + WORD, 64);
        STEP(rig_finish(rig, RDMX_OP_READ, 1));

        memcpy(rig->remote + WORD, rig->local + 2048 + i, 64);
        cas = random_cas(rig, 8, masked, i % 2);
        CALL(rdmx_qp_write_cas(rig->qp, &write, &cas, 0, RDMX_WAIT));
        STEP(rig_compare(rig));

        memcpy(rig->remote + WORD, rig->local + 2048 + i, 64);

        struct rdmx_faa faa = random_faa(rig, 16, masked);

        CALL(rdmx_qp_write_faa(rig->qp, &write, &faa, 0, RDMX_WAIT));
        STEP(rig_compare(rig));
    }
    return PASSED;
}

static enum verdict fenced_chain(struct rig *rig)
{
    CALL(rdmx_qp_read(rig->qp, rig_local(rig, 4096), rig_remote(rig, 0), 4096, 0, RDMX_LINK));
    memcpy(rig->local + 4096, rig->remote, 4096);
    CALL(rdmx_qp_write(rig->qp, rig_remote(rig, 4000), rig_local(rig, 0), 96, 0, RDMX_LINK));
    memcpy(rig->remote + 4000, rig->local, 96);
    CALL(rdmx_qp_read(rig->qp, rig_local(rig, 1024), rig_remote(rig, 3900), 300, 3, RDMX_SIGNAL));
    memcpy(rig->local + 1024, rig->remote + 3900, 300);
    return rig_finish(rig, RDMX_OP_READ, 3);
}

/* ---- Messages ---- */

static int post_receive(struct rig *rig, size_t offset, uint64_t tag)
{
    struct rdmx_local buffer = rig_local(rig, offset);

    return rig->srq ? rdmx_srq_recv(rig->srq, buffer, 512, tag)
                    : rdmx_qp_recv(rig->responder, buffer, 512, tag);
}

/* An @imm of 0 stands for none. */
static enum verdict await_receive(struct rig *rig, enum rdmx_op op, size_t len, uint32_t imm)
{
    struct rdmx_completion done;

    CALL(rdmx_cq_wait(rig->responder_cq, 1, RIG_TIMEOUT_US, &done));
    CALL(rdmx_completion_check(&done));
    EXPECT(done.op == op && done.tag == 7 && done.len == len);
    EXPECT(imm ? done.flags & RDMX_HAS_IMM && done.imm == imm : !(done.flags & RDMX_HAS_IMM));
    return PASSED;
}

static enum verdict send_and_receive(struct rig *rig)
{
    size_t header = rig->info.type == RDMX_QP_UD ? RDMX_UD_HEADER_BYTES : 0;

    for (size_t len = 2; len <= 256; len *= 2) {
        uint32_t imm = len & 0x154 ? 0x01020304 : 0;
        struct rdmx_local source = rig_local(rig, len);

        CALL(post_receive(rig, 4096, 7));
        CALL(imm ? rdmx_qp_send_imm(rig->qp, 0, source, len, imm, 0, RDMX_WAIT)
                 : rdmx_qp_send(rig->qp, 0, source, len, 0, RDMX_WAIT));
        STEP(await_receive(rig, RDMX_OP_RECV, header + len, imm));
        memcpy(rig->local + 4096, rig_local(rig, 4096).addr, header); /* the device's to fill */
        memcpy(rig->local + 4096 + header, rig->local + len, len);
        STEP(rig_compare(rig));
    }
    return PASSED;
}

static enum verdict write_with_immediate(struct rig *rig)
{
    CALL(post_receive(rig, 4096, 7));
    CALL(rdmx_qp_write_imm(rig->qp, rig_remote(rig, 9), rig_local(rig, 0), 300, 0x0a0b0c0d, 0,
                           RDMX_WAIT));
    memcpy(rig->remote + 9, rig->local, 300);
    return await_receive(rig, RDMX_OP_RECV_WRITE, 300, 0x0a0b0c0d);
}

static enum verdict wakeup(struct rig *rig)
{
    struct pollfd sleeper = {.fd = rdmx_cq_fd(rig->responder_cq), .events = POLLIN};

    CALL(sleeper.fd);
    CALL(post_receive(rig, 4096, 7));
    EXPECT(rdmx_cq_arm(rig->responder_cq) == 0);
    CALL(rdmx_qp_send(rig->qp, 0, rig_local(rig, 0), 8, 0, RDMX_WAIT));
    memcpy(rig->local + 4096, rig->local, 8);
    EXPECT(poll(&sleeper, 1, RIG_TIMEOUT_US / 1000) == 1);
    return await_receive(rig, RDMX_OP_RECV, 8, 0);
}

/* ---- Failure ---- */

static enum verdict failure_and_recovery(struct rig *rig)
{
    struct rdmx_completion culprit, flushed;

    expect_violation();
    CALL(
        rdmx_qp_read(rig->qp, rig_local(rig, 0), rig_remote(rig, rig->remote_bytes - 8), 64, 1, 0));
    CALL(rdmx_qp_write(rig->qp, rig_remote(rig, 0), rig_local(rig, 0), 8, 2,
                       RDMX_FENCE | RDMX_SIGNAL));
    CALL(rdmx_qp_submit(rig->qp));
    CALL(rdmx_cq_wait(rig->cq, 1, RIG_TIMEOUT_US, &culprit));
    CALL(rdmx_cq_wait(rig->cq, 1, RIG_TIMEOUT_US, &flushed));
    EXPECT(culprit.tag == 1 && culprit.status == -EACCES);
    EXPECT(flushed.tag == 2 && flushed.status == -ECANCELED);

    CALL(rdmx_qp_reset(rig->qp));
    CALL(rdmx_qp_reset(rig->responder));
    STEP(rig_connect(rig));
    return fenced_chain(rig);
}

#define DC RDMX_QP_DC_INITIATOR

const struct check checks[] = {
    {"read and write", .run = read_and_write},
    {"inline write", .run = inline_writes},
    {"scatter and gather", .run = scatter_and_gather},
    {"many reads and writes", .run = batches},
    {"70,000 writes, few signalled", .run = unsignalled_stream},
    {"CAS and FAA", .run = plain_atomics},
    {"masked CAS and FAA", .run = masked_atomics},
    {"16-byte CAS", .run = wide_cas},
    {"16-byte FAA", .run = wide_faa},
    {"CAS+read, write+CAS, write+FAA", .run = named_chains},
    {"fenced chain", .run = fenced_chain},
    {"send and receive", .run = send_and_receive},
    {"write with immediate", .run = write_with_immediate},
    {"wake-up by descriptor", .run = wakeup},
    {"a deliberate fault, its flush, and reconnection", .run = failure_and_recovery},
    {"SRQ: send and receive", .run = send_and_receive, .srq = true},
    {"own memory: read and write", .run = read_and_write, .memory = MEMORY_REGISTERED},
    {"own memory: CAS and FAA", .run = plain_atomics, .memory = MEMORY_REGISTERED},
    {"on-chip: read and write", .run = read_and_write, .memory = MEMORY_ON_CHIP},
    {"on-chip: CAS and FAA", .run = plain_atomics, .memory = MEMORY_ON_CHIP},
    {"on-chip: masked CAS and FAA", .run = masked_atomics, .memory = MEMORY_ON_CHIP},
    {"UC: send and receive", .run = send_and_receive, .type = RDMX_QP_UC},
    {"UC: write with immediate", .run = write_with_immediate, .type = RDMX_QP_UC},
    {"UD: send and receive", .run = send_and_receive, .type = RDMX_QP_UD},
    {"DC: read and write", .run = read_and_write, .type = DC},
    {"DC: inline write", .run = inline_writes, .type = DC},
    {"DC: CAS and FAA", .run = plain_atomics, .type = DC},
    {"DC: masked CAS and FAA", .run = masked_atomics, .type = DC},
    {"DC: 16-byte CAS", .run = wide_cas, .type = DC},
    {"DC: CAS+read, write+CAS, write+FAA", .run = named_chains, .type = DC},
    {"DC: send and receive", .run = send_and_receive, .type = DC},
};
const size_t check_count = ARRAY_LEN(checks);
