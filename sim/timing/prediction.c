/* The report at the end of a run under --model: what was busiest, and which words were hottest. */
#include <inttypes.h>

#include "timing/resources.h"

#define NOTABLE 0.05
#define WARM    32 /* requests */
#define LISTED  5

static const char *const labels[] = {
    [THREAD_CPU] = "the posting and polling of thread %u",
    [DOORBELL_REGISTER] = "doorbell register %u, which threads share",
    [QP_RATE] = "the message rate of QP %#x",
    [QP_READS] = "the limit on READs and atomics in flight on QP %#x",
    [NIC_RATE] = "the message rate of mlx5_%u",
    [NIC_ATOMICS] = "the atomics of mlx5_%u",
    [LINK_OUT] = "the link from mlx5_%u",
    [LINK_IN] = "the link to mlx5_%u",
    [PCIE_READS] = "PCIe, read by mlx5_%u",
    [PCIE_WRITES] = "PCIe, written by mlx5_%u",
};

struct finding {
    const struct process *process;
    double share;
    bool is_limit; /* of the kind QP_READS */
    char text[160];
};

/* Keeps the greatest in order. */
static void consider(struct finding list[LISTED], struct finding finding)
{
    size_t place = LISTED;

    for (; place && finding.share > list[place - 1].share; place--)
        if (place < LISTED)
            list[place] = list[place - 1];
    if (place < LISTED)
        list[place] = finding;
}

/* The busiest of each kind. A register that one thread has to itself is part of that thread. */
static void rank_resources(const struct model *model, struct finding list[LISTED])
{
    const struct resource *busiest[RESOURCE_KINDS] = {0}, *resource;

    SLIST_FOREACH(resource, &model->resources, link)
        if ((resource->kind != DOORBELL_REGISTER || resource->shared) &&
            (!busiest[resource->kind] || resource->busy_ns >= busiest[resource->kind]->busy_ns))
            busiest[resource->kind] = resource;
    for (size_t kind = 0; kind < RESOURCE_KINDS; kind++) {
        struct finding finding;

        if (!(resource = busiest[kind]))
            continue;
        finding = (struct finding){.process = resource->process,
                                   .share = resource->busy_ns / (double)model->active_ns,
                                   .is_limit = kind == QP_READS};
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
        snprintf(finding.text, sizeof(finding.text), labels[kind], resource->number);
        consider(list, finding);
    }
}

static void rank_words(const struct model *model, struct finding list[LISTED])
{
    for (const struct word *word = model->words; word < model->words + COUNT_OF(model->words);
         word++) {
        struct finding finding = {.process = word->place.process,
                                  .share = word->busy_ns / (double)model->active_ns};

        if (finding.share < NOTABLE / 5 || word->heat < WARM)
            continue;
        snprintf(finding.text, sizeof(finding.text),
                 "the word at %#" PRIx64 " in %s region %#" PRIx32 " (%" PRIu64 " CAS, %" PRIu64
                 " FAA, %" PRIu64 " READ, %" PRIu64 " WRITE)",
                 word->place.region_offset, word->place.on_chip ? "on-chip" : "host", word->rkey,
                 word->uses[OP_CAS], word->uses[OP_FAA], word->uses[OP_READ], word->uses[OP_WRITE]);
        consider(list, finding);
    }
}

static void print_list(const char *title, const struct finding list[LISTED], double least)
{
    for (size_t i = 0; i < LISTED && list[i].share >= least; i++)
        fprintf(stderr, "  %-14s %3.0f%%  %s[%d]: %s\n", i ? "" : title,
                MIN(list[i].share, 1) * 100, list[i].process->name, list[i].process->pid,
                list[i].text);
}

static void print_spare_time(const struct sim *sim)
{
    const struct resource *resource;
    double spare_ns = 0, requests = 0;

    SLIST_FOREACH(resource, &sim->model->resources, link) {
        if (resource->kind != THREAD_CPU)
            continue;
        spare_ns += MAX(resource->last_ns - resource->first_ns - resource->busy_ns, 0);
        requests += (double)resource->uses;
    }
    if (sim->options.measures_cpu)
        fprintf(stderr, "  %-14s took what it took on this host, so the run does not replay\n",
                "Own code");
    else
        fprintf(
            stderr,
            "  %-14s took no time. The threads would bear %.0f ns of it for each request before "
            "they became the bottleneck\n",
            "Own code", spare_ns / requests);
}

static void print_estimates(unsigned estimates)
{
    static const char *const names[] = {"DC", "fences", "masked atomics", "messages"};
    const char *before = "  Estimates      no published figure covers ";

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (estimates >> i & 1) {
            fprintf(stderr, "%s%s", before, names[i]);
            before = ", ";
        }
    }
    if (estimates)
        fputs(", which this run used\n", stderr);
}

/*
 * Requests that queue for anything else fill their QP too, so its limit is to blame only if nothing
 * else was about as busy. It must have met most requests, and been half used over the whole run.
 */
static const struct finding *find_bottleneck(const struct model *model,
                                             const struct finding resources[LISTED],
                                             const struct finding *word)
{
    const struct finding *worst = &resources[resources->is_limit];

    if (word->share > worst->share)
        worst = word;
    if (worst->share >= SATURATED)
        return worst;
    for (size_t i = 0; i < LISTED && model->near_limit > model->requests / 2; i++)
        if (resources[i].is_limit && resources[i].share > 0.5)
            return worst->share >= SATURATED * resources[i].share ? worst : &resources[i];
    return NULL;
}

void prediction_print(const struct sim *sim)
{
    const struct model *model = sim->model;
    struct finding resources[LISTED] = {0}, words[LISTED] = {0};
    const struct finding *worst;

    if (!model->active_ns) {
        say("no request reached the modelled NIC, so the times of this run predict nothing");
        return;
    }
    say("the times and rates of this run are modelled (%s), not measured", model->name);
    rank_resources(model, resources);
    rank_words(model, words);
    worst = find_bottleneck(model, resources, words);
    fprintf(stderr, "  %-14s %" PRIu64 ", with some in flight for %.3f ms\n", "Requests",
            model->requests, (double)model->active_ns / MILLISECOND);
    if (worst)
        fprintf(stderr, "  %-14s %s[%d]: %s\n", "Bottleneck", worst->process->name,
                worst->process->pid, worst->text);
    else
        fprintf(stderr, "  %-14s round trips: nothing was busy for %.0f%% of that time\n",
                "Bottleneck", SATURATED * 100);
    if (worst && worst->is_limit)
        fprintf(stderr,
                "  %-14s it allows %u (max_rd_atomic), so %s; in rdmx, more workers or memory "
                "nodes\n",
                "", model->read_limit,
                model->read_limit < 1U << LOG_MAX_READS ? "raise that or use more QPs"
                                                        : "use more QPs");
    if (model->cache_misses > model->requests / 10)
        fprintf(stderr, "  %-14s a NIC had more than %.0f requests in flight, which slows it\n", "",
                model->profile.cached_requests);
    print_list("Busiest", resources, NOTABLE);
    print_list("Hottest words", words, NOTABLE / 5);
    print_spare_time(sim);
    print_estimates(model->estimates);
    fflush(stderr);
}
