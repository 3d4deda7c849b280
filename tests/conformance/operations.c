/* Every call that queues work, behind one signature, for the rules that hold for all of them. */
#include "suite.h"

#define QUEUE(name)                                                                                \
    static int queue_##name(struct rdmx_qp *qp, struct operands x, uint64_t tag, unsigned flags)

#define CAS(x) (&(struct rdmx_cas){(x).remote, (x).local, 0, 0x11, 0xf0, 0xff})
#define FAA(x) (&(struct rdmx_faa){(x).remote, (x).local, 1, 0x80})
#define SGE(x) (&(struct rdmx_sge){.local = (x).local, .len = (x).len})
#define XFER(x)                                                                                    \
    {                                                                                              \
        .local = (x).local, .remote = (x).remote, .len = (x).len                                   \
    }

QUEUE(read)
{
    return rdmx_qp_read(qp, x.local, x.remote, x.len, tag, flags);
}

QUEUE(write)
{
    return rdmx_qp_write(qp, x.remote, x.local, x.len, tag, flags);
}

QUEUE(write_imm)
{
    return rdmx_qp_write_imm(qp, x.remote, x.local, x.len, 1, tag, flags);
}

QUEUE(send)
{
    return rdmx_qp_send(qp, x.remote.peer, x.local, x.len, tag, flags);
}

QUEUE(send_imm)
{
    return rdmx_qp_send_imm(qp, x.remote.peer, x.local, x.len, 1, tag, flags);
}

QUEUE(cas)
{
    return rdmx_qp_cas(qp, x.remote, 0, 1, x.local, tag, flags);
}

QUEUE(faa)
{
    return rdmx_qp_faa(qp, x.remote, 1, x.local, tag, flags);
}

QUEUE(masked_cas)
{
    return rdmx_qp_masked_cas(qp, CAS(x), tag, flags);
}

QUEUE(masked_faa)
{
    return rdmx_qp_masked_faa(qp, FAA(x), tag, flags);
}

QUEUE(wide_cas)
{
    struct rdmx_wide_cas cas = {x.remote, x.local, .desired = {1, 1}, .swap_mask = {1, 1}};

    return rdmx_qp_wide_cas(qp, &cas, tag, flags);
}

QUEUE(wide_faa)
{
    struct rdmx_wide_faa faa = {x.remote, x.local, .add = {1, 1}};

    return rdmx_qp_wide_faa(qp, &faa, tag, flags);
}

QUEUE(readv)
{
    return rdmx_qp_readv(qp, SGE(x), 1, x.remote, tag, flags);
}

QUEUE(writev)
{
    return rdmx_qp_writev(qp, x.remote, SGE(x), 1, tag, flags);
}

QUEUE(sendv)
{
    return rdmx_qp_sendv(qp, x.remote.peer, SGE(x), 1, tag, flags);
}

QUEUE(cas_read)
{
    return rdmx_qp_cas_read(qp, CAS(x), &(struct rdmx_xfer)XFER(x), tag, flags);
}

QUEUE(write_cas)
{
    return rdmx_qp_write_cas(qp, &(struct rdmx_xfer)XFER(x), CAS(x), tag, flags);
}

QUEUE(write_faa)
{
    return rdmx_qp_write_faa(qp, &(struct rdmx_xfer)XFER(x), FAA(x), tag, flags);
}

QUEUE(read_many)
{
    return rdmx_qp_read_many(qp, (struct rdmx_xfer[]){XFER(x), XFER(x), XFER(x)}, 3, tag, flags);
}

QUEUE(write_many)
{
    return rdmx_qp_write_many(qp, (struct rdmx_xfer[]){XFER(x), XFER(x), XFER(x)}, 3, tag, flags);
}

#define ROW(name, op, traits, count)                                                               \
    {                                                                                              \
#name, RDMX_OP_##op, traits, count, queue_##name                                           \
    }

const struct operation operations[] = {
    ROW(read, READ, READS, 1),
    ROW(write, WRITE, WRITES, 1),
    ROW(write_imm, WRITE_IMM, WRITES | TAKES_RECV, 1),
    ROW(send, SEND, SENDS | TAKES_RECV, 1),
    ROW(send_imm, SEND_IMM, SENDS | TAKES_RECV, 1),
    ROW(cas, CAS, ATOMIC, 1),
    ROW(faa, FAA, ATOMIC, 1),
    ROW(masked_cas, MASKED_CAS, ATOMIC | MASKED, 1),
    ROW(masked_faa, MASKED_FAA, ATOMIC | MASKED, 1),
    ROW(wide_cas, WIDE_CAS, ATOMIC | WIDE, 1),
    ROW(wide_faa, WIDE_FAA, ATOMIC | WIDE, 1),
    ROW(readv, READ, READS, 1),
    ROW(writev, WRITE, WRITES, 1),
    ROW(sendv, SEND, SENDS | TAKES_RECV, 1),
    ROW(cas_read, READ, ATOMIC | MASKED | READS, 2),
    ROW(write_cas, MASKED_CAS, WRITES | ATOMIC | MASKED, 2),
    ROW(write_faa, MASKED_FAA, WRITES | ATOMIC | MASKED, 2),
    ROW(read_many, READ, READS, 3),
    ROW(write_many, WRITE, WRITES, 3),
    {0},
};

const struct operation *operation_of(unsigned op)
{
    FOR_EACH_OPERATION(o)
    {
        if (o->op == op)
            return o;
    }
    fail_at(HERE, "no call queues operation %u", op);
}

bool device_has(const struct pair *p, const struct operation *o)
{
    if (o->traits & WIDE)
        return p->info.wide_atomics != RDMX_ABSENT;
    return !(o->traits & MASKED) || p->info.masked_atomics != RDMX_ABSENT;
}

struct operands operands_at(const struct pair *p, size_t offset, size_t len)
{
    return (struct operands){here(p, offset), there(p, offset), len};
}

int read_word(struct pair *p, size_t offset, uint64_t tag, unsigned flags)
{
    return rdmx_qp_read(p->qp, here(p, offset), there(p, offset), 8, tag, flags);
}

int write_word(struct pair *p, size_t offset, uint64_t value, uint64_t tag, unsigned flags)
{
    return rdmx_qp_write(p->qp, there(p, offset), rdmx_local_inline(&value), 8, tag,
                         flags | RDMX_INLINE);
}

void assert_usable(struct pair *p)
{
    size_t last = p->shape.len - 8;
    uint64_t value = rng_next(&p->rng);
    struct rdmx_completion extra;

    assert_ok(write_word(p, last, value, 0, 0));
    assert_ok(read_word(p, last, value, RDMX_SIGNAL));
    assert_ok(rdmx_qp_submit(p->qp));
    expect_done(p->cq, value, RDMX_OP_READ);
    assert_int_equal(word_here(p, last), value);
    assert_returns(rdmx_cq_poll(p->cq, 1, &extra), 0);
}
