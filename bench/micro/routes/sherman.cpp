/* SPDX-License-Identifier: Apache-2.0 */
/* rdmx through Sherman's Rdma.h, called as Sherman calls it. */
#include <Rdma.h>

#include "bench.h"

namespace
{

struct End {
    RdmaContext context;
    ibv_cq *cq;
    ibv_qp *qp;
    ibv_mr *mr;
    RdmaOpRegion word, data;
};

struct ShermanClient {
    client base;
    End end;
};

End &end_of(client *self)
{
    return reinterpret_cast<ShermanClient *>(self)->end;
}

inline void must(bool succeeded)
{
    if (!succeeded)
        die("a call of Rdma.h failed");
}

void post_read(client *self)
{
    const End &end = end_of(self);

    must(rdmaRead(end.qp, end.data.source, end.data.dest, end.data.size, end.data.lkey,
                  end.data.remoteRKey));
}

void post_cas_read(client *self)
{
    const End &end = end_of(self);
    uint64_t expect = self->word++;

    must(rdmaCasRead(end.qp, end.word, end.data, expect, expect + 1, true));
}

unsigned reap(client *self)
{
    ibv_wc done;
    int count = pollOnce(end_of(self).cq, 1, &done);

    must(count >= 0);
    return static_cast<unsigned>(count);
}

/* Returns the end's memory. */
void *open_end(End &end, struct link *link)
{
    void *memory = allocate_memory(MEMORY_BYTES);
    uint64_t address = reinterpret_cast<uintptr_t>(memory);

    must(createContext(&end.context));
    end.cq = ibv_create_cq(end.context.ctx, QUEUE_DEPTH, nullptr, nullptr, 0);
    end.mr = createMemoryRegion(address, MEMORY_BYTES, &end.context);
    must(end.cq && end.mr && createQueuePair(&end.qp, IBV_QPT_RC, end.cq, &end.context));

    struct {
        ibv_gid gid;
        uint64_t address;
        uint32_t key, number;
        uint16_t lid;
    } theirs, ours = {end.context.gid, address, end.mr->rkey, end.qp->qp_num, end.context.lid};

    link_send(link, &ours, sizeof(ours));
    link_receive(link, &theirs, sizeof(theirs));
    must(modifyQPtoInit(end.qp, &end.context) &&
         modifyQPtoRTR(end.qp, theirs.number, theirs.lid, theirs.gid.raw, &end.context) &&
         modifyQPtoRTS(end.qp));
    end.word = {address + WORD_AT, theirs.address + WORD_AT, 8, end.mr->lkey, {theirs.key}};
    end.data = {address + DATA_AT, theirs.address + DATA_AT, 0, end.mr->lkey, {theirs.key}};
    return memory;
}

void close_end(End &end)
{
    void *memory = end.mr->addr;

    ibv_destroy_qp(end.qp);
    ibv_destroy_cq(end.cq);
    destoryContext(&end.context);
    free(memory);
}

route make_route() noexcept
{
    static steps table[KIND_COUNT];
    route made = {};

    table[READ] = {post_read, reap, nullptr};
    table[CAS_READ] = {post_cas_read, reap, nullptr};
    made.library = "rdmx";
    made.name = "Rdma.h";
    made.client_size = sizeof(ShermanClient);
    made.steps = table;
    made.serve = [](const route *, struct link *link) {
        End end;

        target_serve(link, open_end(end, link), {});
        close_end(end);
    };
    made.open = [](client *self) {
        self->local = static_cast<uint8_t *>(open_end(end_of(self), &self->link));
    };
    made.close = [](client *self) { close_end(end_of(self)); };
    made.prepare = [](client *self, const task *chosen) {
        end_of(self).data.size = chosen->len;
        return true;
    };
    return made;
}

} // namespace

const route route_sherman = make_route();
