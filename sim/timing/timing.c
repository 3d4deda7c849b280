/*
 * A request's way: through its thread, a doorbell register, its QP, both NICs, their links and
 * PCIe, and the word that it starts at. Each of these is a queue with a service time. Those of one
 * leg work at once, so the longest wait among them counts, on top of the leg's fixed latency.
 */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "timing/resources.h"

#define HOST_VARIABLE   "RDMX_SIM_HOST="
#define PROFILE_FOLDER  "../../share/rdmx/models"
#define BLUEFLAME_BYTES (REGISTER_BYTES / 2)
#define ADDRESS_BYTES   16   /* the header that says where a request is to go */
#define OPERAND_BYTES   12   /* and what an atomic has besides */
#define UNBROKEN_BYTES  4096 /* of a message, which each hop takes whole before it sends any */
#define QP_BURST        8    /* requests that a QP may send ahead of its rate */
#define PROBE_REQUESTS  32
#define QP_WINDOW       48 /* requests of one QP that the NIC works on */

static void load_profile(const char *path, struct profile *profile)
{
    FILE *file = fopen(path, "re");
    char *error = file ? profile_read(file, profile) : NULL;

    if (error && !ferror(file))
        say("%s:%s", path, error);
    else if (!file || ferror(file))
        say("--model takes cx5, cx6 or a profile, and cannot read %s: %s", path, strerror(errno));
    if (error || !file || ferror(file))
        exit(EXIT_USAGE);
    fclose(file);
}

static void load_built_in(const char *name, struct profile *profile)
{
    char *file = text_of(PROFILE_FOLDER "/%s.ini", name), *path = installed_file(file);

    load_profile(path, profile);
    free(path);
    free(file);
}

/* What a profile leaves out is as on a ConnectX-5. */
void timing_open(struct sim *sim)
{
    const char *name = sim->options.model;

    sim->model = allocate(sizeof(*sim->model));
    sim->model->name =
        text_of("%s%s", name, sim->options.strict ? " with the delays of --strict" : "");
    load_built_in("cx5", &sim->model->profile);
    if (strcmp(name, "cx6") == 0)
        load_built_in(name, &sim->model->profile);
    else if (strcmp(name, "cx5") != 0)
        load_profile(name, &sim->model->profile);
}

const char *timing_name(const struct sim *sim)
{
    return sim->model->name;
}

uint64_t timing_tsc_mhz(const struct sim *sim)
{
    return (uint64_t)sim->model->profile.tsc_mhz;
}

static struct resource *resource_new(const struct process *process, enum resource_kind kind,
                                     uint32_t number)
{
    struct resource *resource = allocate(sizeof(*resource));

    *resource = (struct resource){.process = process, .kind = kind, .number = number};
    SLIST_INSERT_HEAD(&process->sim->model->resources, resource, link);
    return resource;
}

/* Queues at @at_ns for @service_ns. Returns how long it waits before it is served. */
static double use(struct resource *resource, double at_ns, double service_ns)
{
    const struct sim *sim = resource->process->sim;
    const struct model *model = sim->model;
    double wait_ns = MAX(resource->free_ns - at_ns, 0);

    resource->free_ns = at_ns + wait_ns + service_ns;
    resource->busy_ns += service_ns;
    resource->last_ns =
        (double)(model->active_ns + (model->in_flight ? sim->now_ns - model->active_since_ns : 0));
    if (!resource->uses++)
        resource->first_ns = resource->last_ns;
    return wait_ns;
}

/* Each process is a host of its own, unless it started with the same name as another. */
static struct host *host_of(struct process *process)
{
    struct model *model = process->sim->model;
    FILE *environment = process->host ? NULL : proc_open(process->pid, "environ");
    char name[sizeof(process->host->name)] = "", *entry = NULL;
    size_t room = 0;

    if (process->host)
        return process->host;
    while (environment && getdelim(&entry, &room, '\0', environment) > 0)
        if (strncmp(entry, HOST_VARIABLE, strlen(HOST_VARIABLE)) == 0)
            snprintf(name, sizeof(name), "%s", entry + strlen(HOST_VARIABLE));
    free(entry);
    if (environment)
        fclose(environment);
    SLIST_FOREACH(process->host, &model->hosts, link)
        if (*name && strcmp(process->host->name, name) == 0)
            return process->host;
    process->host = allocate(sizeof(*process->host));
    memcpy(process->host->name, name, sizeof(name));
    SLIST_INSERT_HEAD(&model->hosts, process->host, link);
    return process->host;
}

static struct nic *nic_of(struct process *process, const struct device *device)
{
    struct nic *nic = &host_of(process)->nics[device->index];

    if (!nic->rate)
        *nic = (struct nic){.rate = resource_new(process, NIC_RATE, device->index),
                            .atomics = resource_new(process, NIC_ATOMICS, device->index),
                            .out = resource_new(process, LINK_OUT, device->index),
                            .in = resource_new(process, LINK_IN, device->index),
                            .pcie_reads = resource_new(process, PCIE_READS, device->index),
                            .pcie_writes = resource_new(process, PCIE_WRITES, device->index)};
    return nic;
}

/* Each thread that waits for the lock slows its holder, as they take its cache line in turn. */
static double take_register(struct qp *qp, pid_t thread, double at_ns)
{
    const struct profile *profile = &sim_of(qp)->model->profile;
    int index = MAX(qp->sq.doorbell_register, 0);
    struct register_lock *lock = qp->page->locks[index];
    unsigned others = 0;

    if (!lock) {
        lock = qp->page->locks[index] = allocate(sizeof(*lock));
        lock->resource = resource_new(owner_of(&qp->object), DOORBELL_REGISTER,
                                      qp->page->number * PAGE_REGISTERS + index);
    }
    for (unsigned i = 0; i < lock->count; i++)
        if (lock->contenders[i].thread != thread &&
            lock->contenders[i].until_ns > (double)sim_of(qp)->now_ns &&
            others < MAX_CONTENDERS - 1)
            lock->contenders[others++] = lock->contenders[i];
    use(lock->resource, at_ns, profile->doorbell_ns + others * profile->contention_ns);
    lock->contenders[others] = (struct contender){lock->resource->free_ns, thread};
    lock->count = others + 1;
    lock->resource->shared |= others;
    return lock->resource->free_ns;
}

uint64_t timing_post(struct qp *qp, struct request *first, unsigned count, struct resource **cpu,
                     pid_t thread, uint64_t free_ns)
{
    const struct profile *profile = &sim_of(qp)->model->profile;
    /* The NIC takes a BlueFlame copy only from a QP that is at rest. */
    bool copied = qp->sq.blueflame && count == 1 && first->wqe.size <= BLUEFLAME_BYTES &&
                  first == TAILQ_FIRST(&qp->sq.requests);
    double at_ns = (double)free_ns + count * profile->request_ns;

    if (!*cpu)
        *cpu = resource_new(owner_of(&qp->object), THREAD_CPU, (uint32_t)thread);
    use(*cpu, (double)free_ns, count * profile->request_ns + profile->doorbell_ns);
    (*cpu)->uses += count - 1;
    for (struct request *request = first; count--; request = TAILQ_NEXT(request, link))
        request->journey.fetched = !copied;
    return (uint64_t)llround(qp->sq.blueflame ? take_register(qp, thread, at_ns)
                                              : at_ns + profile->doorbell_ns);
}

/* The time for which a message of @bytes, with @extra in its first packet, occupies a link. */
static double link_ns(const struct profile *profile, double bytes, double extra)
{
    double packets = MAX(ceil(bytes / profile->packet_bytes), 1);

    return (bytes + extra + packets * profile->header_bytes) * 8 / profile->link_gbps;
}

/* Takes @bytes from one NIC to the other, with PCIe at each end that has them in host memory. */
static double carry(const struct sim *sim, struct nic *from, bool from_host, struct nic *to,
                    bool to_host, double bytes, double extra)
{
    const struct profile *profile = &sim->model->profile;
    double now_ns = (double)sim->now_ns, pcie_ns = bytes * 8 / profile->pcie_gbps;
    double wire_ns = from == to ? 0 : link_ns(profile, bytes, extra);
    double waits[] = {
        use(from->out, now_ns, wire_ns),
        use(to->in, now_ns, wire_ns),
        from_host ? use(from->pcie_reads, now_ns, pcie_ns) : 0,
        to_host ? use(to->pcie_writes, now_ns, pcie_ns) : 0,
    };

    return MAX(MAX(waits[0], waits[1]), MAX(waits[2], waits[3])) + MAX(wire_ns, pcie_ns) +
           MIN(bytes, UNBROKEN_BYTES) * 8 / profile->pcie_gbps;
}

static bool gathers(const struct wqe *wqe)
{
    return !wqe_has_reply(wqe) && wqe->has_pointers;
}

static void note_estimates(struct model *model, const struct qp *qp, const struct wqe *wqe)
{
    model->estimates |= (qp->transport == DCI ? ESTIMATES_DC : 0) |
                        (wqe->fenced ? ESTIMATES_FENCES : 0) |
                        (wqe->masked ? ESTIMATES_MASKED : 0) |
                        (wqe->operation == OP_SEND || wqe->has_immediate ? ESTIMATES_SENDS : 0);
}

/* Counts the requests from @next on, which wait for replies and take room in the cache too. */
static void hold_back(struct qp *qp, struct nic *nic, const struct request *next)
{
    uint32_t count = 0;

    for (; next && qp->sq.crowding + count < QP_WINDOW; next = TAILQ_NEXT(next, link))
        count++;
    nic->held_back += count - qp->sq.held_back;
    qp->sq.held_back = count;
}

static unsigned read_limit(const struct qp *qp)
{
    return MAX(qp->attributes.max_rd_atomic, 1);
}

/* The two places in the table that the word at which a request starts may have. */
static struct word *pair_of(struct model *model, const struct request *request)
{
    uint64_t hash = request->destination.region_offset / 8 ^ (uint64_t)request->wqe.rkey << 32;

    return &model->words[draw(&hash) >> (64 - WORD_BITS) & ~UINT64_C(1)];
}

uint64_t timing_out_ns(struct qp *qp, struct request *request)
{
    struct sim *sim = sim_of(qp);
    struct model *model = sim->model;
    const struct profile *profile = &model->profile;
    const struct wqe *wqe = &request->wqe;
    struct journey *journey = &request->journey;
    double service_ns = profile->qp_request_ns + gathers(wqe) * profile->qp_gather_ns, ns = 0;
    const char *words = (const char *)pair_of(model, request);

    for (size_t at = 0; at < 2 * sizeof(struct word); at += 64)
        __builtin_prefetch(words + at); /* for its arrival */
    journey->from = nic_of(owner_of(&qp->object), qp->object.context->device);
    journey->to = nic_of(request->destination.process, request->destination.device);
    journey->crowds = qp->sq.crowding < QP_WINDOW;
    qp->sq.crowding += journey->crowds;
    journey->from->sent += journey->crowds;
    journey->to->served += journey->crowds;
    hold_back(qp, journey->from,
              qp->sq.replies_due >= qp->attributes.max_rd_atomic ? qp->sq.waiting : NULL);
    journey->left_ns = sim->now_ns;
    model->requests++;
    if (qp->sq.replies_due >= SATURATED * read_limit(qp)) {
        model->near_limit++;
        model->read_limit = read_limit(qp);
    }
    if (!model->in_flight++)
        model->active_since_ns = sim->now_ns;
    /* rdmx tries a few requests of each kind on itself, when it opens a device. */
    if (journey->from != journey->to || qp->sq.total > PROBE_REQUESTS)
        note_estimates(model, qp, wqe);
    /* A DC initiator talks to one target at a time. */
    if (qp->transport == DCI && qp->sq.dc_target != wqe->target) {
        qp->sq.dc_target = wqe->target;
        service_ns += ns = profile->dc_connect_ns;
    }
    if (!qp->sq.rate) {
        qp->sq.rate = resource_new(owner_of(&qp->object), QP_RATE, qp->number);
        qp->sq.reads = resource_new(owner_of(&qp->object), QP_READS, qp->number);
    }
    ns += fmax(
        use(qp->sq.rate, (double)sim->now_ns, service_ns) - QP_BURST * profile->qp_request_ns,
        carry(sim, journey->from, gathers(wqe), journey->to, !request->destination.on_chip,
              wqe_has_reply(wqe) ? 0 : (double)wqe->length,
              (wqe->operation != OP_SEND) * ADDRESS_BYTES + wqe_is_atomic(wqe) * OPERAND_BYTES));
    return (uint64_t)(ns + profile->round_trip_ns / 2 +
                      (journey->fetched + gathers(wqe)) * profile->pcie_read_ns);
}

static double word_service_ns(const struct profile *profile, const struct request *request)
{
    const double times[2][OP_FAA + 1] = {
        {[OP_READ] = profile->host_read_ns,
         [OP_WRITE] = profile->host_write_ns,
         [OP_CAS] = profile->host_cas_ns,
         [OP_FAA] = profile->host_faa_ns},
        {[OP_READ] = profile->chip_read_ns,
         [OP_WRITE] = profile->chip_write_ns,
         [OP_CAS] = profile->chip_cas_ns,
         [OP_FAA] = profile->chip_faa_ns},
    };

    return times[request->destination.on_chip][request->wqe.operation] +
           request->wqe.masked * profile->masked_atomic_ns;
}

/* Of its two places, the one that it has or can take, or NULL. */
static struct word *find_word(struct model *model, const struct request *request, double now_ns)
{
    const struct destination *place = &request->destination;
    struct word *pair = pair_of(model, request), *colder;

    for (int i = 0; i < 2; i++)
        if (pair[i].rkey == request->wqe.rkey &&
            pair[i].place.region_offset / 8 == place->region_offset / 8)
            return &pair[i];
    colder = &pair[pair[0].free_ns > now_ns ||
                   (pair[1].free_ns <= now_ns && pair[1].heat < pair[0].heat)];
    if (colder->free_ns > now_ns)
        return NULL;
    pair[colder == pair].heat -= !!pair[colder == pair].heat;
    *colder = (struct word){.place = *place, .rkey = request->wqe.rkey};
    return colder;
}

static uint64_t wait_for_word_ns(const struct sim *sim, const struct request *request)
{
    double now_ns = (double)sim->now_ns, service_ns, wait_ns;
    struct word *word = request->wqe.operation != OP_SEND && request->wqe.length
                            ? find_word(sim->model, request, now_ns)
                            : NULL;

    if (!word)
        return 0;
    service_ns = word_service_ns(&sim->model->profile, request);
    wait_ns = MAX(word->free_ns - now_ns, 0);
    word->free_ns = now_ns + wait_ns + service_ns;
    word->busy_ns += service_ns;
    word->uses[request->wqe.operation]++;
    word->heat++;
    return (uint64_t)wait_ns;
}

/*
 * A crowded NIC writes a QP's completions in bursts, when that QP's turn comes. The wait for it is
 * half of the delay by crowding, on average. In a NIC that has a queue, a burst is longer still.
 */
static uint64_t wait_for_burst_ns(const struct sim *sim, struct request *first)
{
    uint64_t due_ns = sim->now_ns + draw(&first->random) % (first->journey.crowding_ns + 1);
    uint64_t latest_ns = due_ns + first->journey.queued_ns;

    for (struct request *request = first;
         request && request->stage == DONE && request->due_ns <= latest_ns;
         request = TAILQ_NEXT(request, link)) {
        request->journey.gathered = true;
        due_ns = MAX(due_ns, request->due_ns);
    }
    return due_ns - sim->now_ns;
}

uint64_t timing_wait_ns(const struct qp *qp, struct request *request)
{
    if (request->stage == DONE)
        return request->journey.gathered ? 0 : wait_for_burst_ns(sim_of(qp), request);
    if (request->journey.arrived)
        return 0;
    request->journey.arrived = true;
    return wait_for_word_ns(sim_of(qp), request);
}

/*
 * Both NICs' work on a request is booked here, where it cannot change what the request finds.
 * Requests arrive in random bunches, whose size grows as the root of the number in flight.
 */
uint64_t timing_back_ns(const struct qp *qp, struct request *request)
{
    const struct sim *sim = sim_of(qp);
    const struct profile *profile = &sim->model->profile;
    const struct wqe *wqe = &request->wqe;
    struct nic *from = request->journey.from, *to = request->journey.to;
    bool in_host = !request->destination.on_chip;
    double now_ns = (double)sim->now_ns, ns = profile->round_trip_ns / 2;
    double misses = fmax(1 - profile->cached_requests / MAX(from->sent + from->held_back, 1), 0);
    double work_ns = profile->nic_request_ns + gathers(wqe) * profile->nic_gather_ns;
    double wait_ns = use(from->rate, now_ns, work_ns + misses * profile->cache_miss_ns);

    double crowding_ns, nic_wait_ns = wait_ns;

    sim->model->cache_misses += misses > 0;
    if (to != from)
        wait_ns = fmax(wait_ns, use(to->rate, now_ns, profile->nic_request_ns));
    if (wqe_is_atomic(wqe) && in_host)
        wait_ns = fmax(wait_ns, use(to->atomics, now_ns, profile->nic_atomic_ns));
    if (wqe_has_reply(wqe)) {
        wait_ns = fmax(wait_ns, carry(sim, to, in_host, from, true, (double)wqe->length, 0));
        ns += in_host * profile->pcie_read_ns + profile->pcie_write_ns;
    }
    crowding_ns = profile->crowding * work_ns * (sqrt(MAX(MAX(from->sent, to->served), 1)) - 1);
    request->journey.crowding_ns = (uint32_t)MIN(crowding_ns, SECOND);
    request->journey.queued_ns = (uint32_t)MIN(nic_wait_ns, SECOND);
    return (uint64_t)(ns + wait_ns + crowding_ns / 2);
}

void timing_end(struct qp *qp, const struct request *request)
{
    const struct sim *sim = sim_of(qp);
    struct model *model = sim->model;

    if (wqe_has_reply(&request->wqe))
        qp->sq.reads->busy_ns += (double)(sim->now_ns - request->journey.left_ns) / read_limit(qp);
    qp->sq.crowding -= request->journey.crowds;
    request->journey.from->sent -= request->journey.crowds;
    request->journey.to->served -= request->journey.crowds;
    if (!qp->sq.crowding)
        hold_back(qp, request->journey.from, NULL);
    if (!--model->in_flight)
        model->active_ns += sim->now_ns - model->active_since_ns;
}
