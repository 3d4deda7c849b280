/* Links as TCP has them: ordered, late, reset, or cut in one direction and tried again later. */
#include <stdlib.h>

#include "membership/world.h"

#define RETRANSMIT_US  (200 * MS)
#define SYN_RETRY_US   (1000 * MS)
#define STRANGERS_SLOT MAX_PROCESSES

struct packet {
    struct packet *next;
    uint64_t due;
    struct message message; /* without a body, the other host hangs up */
};

/* One process's end of a link. */
struct end {
    struct link link;
    struct process *owner;
    struct process *remote;
    struct end *peer; /* NULL once that is closed */
    struct packet *first;
    struct packet *last;
    uint64_t due;        /* of the latest packet for it */
    uint64_t opens_at;   /* when the handshake ends */
    uint64_t stuck_from; /* its kernel is retransmitting between these times */
    uint64_t stuck_until;
    struct end *next; /* in the backlog */
};

static struct cut {
    const struct process *from;
    const struct process *to;
    uint64_t until;
} cuts[2 * MAX_FAULTS];
static unsigned cut_count;

static struct end *end_of(struct link *link)
{
    return (struct end *)link;
}

uint64_t latency_us(void)
{
    uint64_t dice = rng_next(&world.rng);

    return 20 + dice % 128 + (dice >> 61 == 0 && world.lag_us ? below(world.lag_us) : 0);
}

void network_cut(struct process *from, struct process *to, uint64_t until)
{
    trace("p%u is cut from p%u until %.6f", from->slot, to->slot, (double)until / 1e6);
    cuts[cut_count++] = (struct cut){from, to, until};
}

void network_close(void)
{
    cut_count = 0;
}

/* When what is sent now gets through. The pause between attempts doubles from @retry_us. */
static uint64_t passage(const struct process *from, const struct process *to, uint64_t retry_us)
{
    uint64_t healed = world.now, pause_us = 0;

    if (!from || !to)
        return world.now;
    if (world.lost_hosts && world.lost_hosts & (1U << from->host | 1U << to->host))
        return NEVER;
    for (const struct cut *cut = cuts; cut < cuts + cut_count; cut++)
        if (cut->from == from && cut->to == to)
            healed = later_of(healed, cut->until);
    while (world.now + pause_us < healed)
        pause_us = 2 * pause_us + retry_us;
    return world.now + pause_us;
}

/* Returns when the other host has acknowledged what @end sends now. */
static uint64_t round_trip(struct end *end, uint64_t retry_us)
{
    uint64_t time = later_of(passage(end->owner, end->remote, retry_us),
                             passage(end->remote, end->owner, retry_us));

    if (time > world.now) {
        end->stuck_from =
            end->stuck_until > world.now ? end->stuck_from : world.now + RETRANSMIT_US;
        end->stuck_until = later_of(end->stuck_until, time);
    }
    return time;
}

static void *zeroed(size_t size)
{
    void *block = calloc(1, size);

    if (!block)
        world_fail("out of memory");
    return block;
}

static void enqueue(struct end *to, uint64_t sent_at, struct message message)
{
    struct packet *packet = zeroed(sizeof(*packet));

    to->due = later_of(to->due, later_of(sent_at, to->opens_at) + latency_us());
    *packet = (struct packet){.due = to->due, .message = message};
    *(to->first ? &to->last->next : &to->first) = packet;
    to->last = packet;
    wake_by(to->owner, to->due);
}

static void pop(struct end *end)
{
    struct packet *packet = end->first;

    end->first = packet->next;
    rdmxi_blob_put(packet->message.body);
    free(packet);
}

static void hang_up(struct end *to, uint64_t sent_at)
{
    enqueue(to, sent_at, (struct message){0});
}

static void count(struct process *p, const struct message *message)
{
    ++*(message->type == MSG_BEAT ? &p->beats : &p->messages);
}

static struct end *open_end(struct process *owner, struct process *remote)
{
    struct end *end = zeroed(sizeof(*end));

    end->owner = owner;
    end->remote = remote;
    return end;
}

struct link *rdmxi_shell_dial(struct machine *m, const union net_addr *addr)
{
    struct process *callee = world_find((uint64_t)addr->v4.sin_port << 32);
    struct end *ours = open_end(process_of(m), callee), **last;

    ours->opens_at = round_trip(ours, SYN_RETRY_US);
    if (!callee || callee->dead || !has_role(callee, RDMX_MEMORY)) {
        hang_up(ours, world.now);
        return &ours->link;
    }
    ours->peer = open_end(callee, ours->owner);
    ours->peer->peer = ours;
    ours->peer->opens_at = ours->opens_at;
    for (last = &callee->backlog; *last; last = &(*last)->next)
        continue;
    *last = ours->peer;
    return &ours->link;
}

struct link *network_stranger(struct process *p)
{
    struct end *end = open_end(p, NULL);

    rdmxi_machine_accepted(&p->machine, &end->link);
    return &end->link;
}

void rdmxi_shell_send(struct machine *m, struct link *link, const struct message *message)
{
    struct end *end = end_of(link);
    uint64_t acknowledged_at = round_trip(end, RETRANSMIT_US);

    count(process_of(m), message);
    if (!end->peer || !message->body) {
        hang_up(end, acknowledged_at);
        return;
    }
    blob_get(message->body);
    enqueue(end->peer, passage(end->owner, end->remote, RETRANSMIT_US), *message);
}

static void sever(struct end *end)
{
    while (end->first)
        pop(end);
    if (end->peer)
        end->peer->peer = NULL;
    end->peer = NULL;
    end->due = 0;
}

void rdmxi_shell_close(struct machine *m, struct link *link)
{
    struct end *end = end_of(link), *peer = end->peer;

    (void)m;
    /* Nothing is left of a handshake that was given up. */
    while (peer && peer->first && end->opens_at > world.now)
        pop(peer);
    if (peer)
        hang_up(peer, passage(end->owner, end->remote, RETRANSMIT_US));
    sever(end);
    free(end);
}

void network_unplug(struct process *p)
{
    for (struct end *end; (end = p->backlog);) {
        p->backlog = end->next;
        rdmxi_shell_close(&p->machine, &end->link);
    }
}

/* What was in flight is lost. The other end may notice only when it next sends. */
void network_reset(struct process *a, const struct process *b)
{
    trace("the links of p%u to p%u are reset", a->slot, b->slot);
    for_each_link(link, &a->machine) {
        struct end *end = end_of(link), *peer = end->peer;

        if (end->remote != b || !peer)
            continue;
        sever(end);
        sever(peer);
        hang_up(end, world.now);
        if (!one_in(4))
            hang_up(peer, world.now);
    }
}

static void receive(struct process *p, struct end *end)
{
    const struct message *message = &end->first->message;
    unsigned from = end->remote ? end->remote->slot : STRANGERS_SLOT;

    world.digest = mix(mix(world.digest, world.now), p->slot << 24 | from << 8 | message->type);
    world.digest = mix_blob(world.digest, message->body);
    if (!message->body) {
        trace("p%u hears p%u hang up", p->slot, from);
        rdmxi_machine_closed(&p->machine, &end->link, true);
        return;
    }
    count(p, message);
    if (message->type != MSG_BEAT) {
        trace("p%u has message %u from p%u, with status %u", p->slot, message->type, from,
              message->status);
        world.deliveries++;
        world.actor = p;
    }
    if (world.tap)
        world.tap(p, &end->link, message);
    rdmxi_machine_heard(&p->machine, &end->link);
    rdmxi_machine_received(&p->machine, &end->link, message);
    check_ledger(p);
}

void network_deliver(struct process *p)
{
    struct machine *m = &p->machine;

    for (struct end **at = &p->backlog, *end; (end = *at);) {
        if (end->first && end->first->due <= world.now) {
            *at = end->next;
            rdmxi_machine_accepted(m, &end->link);
        } else {
            at = &end->next;
        }
    }
    for_each_link(link, m) {
        struct end *end = end_of(link);

        for (; end->first && end->first->due <= world.now; pop(end))
            receive(p, end);
        if (m->clock >= m->tick_at && link->awaits_beat && m->clock - link->heard_at > m->tick_us &&
            world.now > end->stuck_from && world.now < end->stuck_until) {
            trace("p%u gives up a link to p%u", p->slot, end->remote->slot);
            rdmxi_machine_closed(m, link, false);
        }
    }
}

uint64_t network_next(const struct process *p)
{
    uint64_t time = NEVER;

    for (const struct end *end = p->backlog; end; end = end->next)
        time = end->first ? min_u64(time, end->first->due) : time;
    for_each_link(link, &p->machine)
        time = end_of(link)->first ? min_u64(time, end_of(link)->first->due) : time;
    return time;
}
