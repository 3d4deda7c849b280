#include "network/load.h"

#include <sys/resource.h>
#include <unistd.h>

struct arena model;

struct rdmx_gaddr remote(const void *part)
{
    return rdmx_gaddr_make(0, RDMX_HOST, RDMX_HOST_START + (uintptr_t)part - (uintptr_t)&model);
}

static void *run_rounds(void *arg)
{
    struct load *load = arg;
    bool clean;

    /* The loads spin, and would slow down the thread that runs tc. */
    assert_ok(setpriority(PRIO_PROCESS, (id_t)gettid(), 19));
    do {
        uint64_t failures = load->failures;

        load->round(load);
        clean = load->failures == failures;
        load->rounds += clean;
    } while (!clean || !load->stop);
    return NULL;
}

void load_start(struct load *load)
{
    assert_ok(-pthread_create(&load->thread, NULL, run_rounds, load));
}

void loads_stop(struct load *loads, size_t count)
{
    for (size_t i = 0; i < count; i++)
        loads[i].stop = true;
    for (size_t i = 0; i < count; i++)
        assert_ok(-pthread_join(loads[i].thread, NULL));
}

bool network_failed(struct load *load, int rc)
{
    if (rc >= 0)
        return false;
    require(rc == -EHOSTUNREACH || rc == -ENETUNREACH || rc == -ETIMEDOUT,
            "%s: error %d does not blame the network: %s", load->name, rc, rdmx_last_error());
    load->failures++;
    return true;
}

void reconnect(struct load *load)
{
    await(!network_failed(load, rdmx_worker_room(load->worker, 0)), "%s cannot connect again: %s",
          load->name, rdmx_last_error());
}

void fetch(struct load *load, void *dst, const void *part, size_t len)
{
    await(
        !network_failed(load, rdmx_worker_read(load->worker, dst, remote(part), len, 0, RDMX_WAIT)),
        "%s cannot read: %s", load->name, rdmx_last_error());
}

void settle(struct load *load, size_t count, enum rdmx_outcome *outcomes)
{
    struct rdmx_completion done;
    bool stopped = false;
    size_t next = 0;

    assert_ok(rdmx_worker_submit(load->worker));
    while (next < count) {
        assert_returns(rdmx_worker_wait(load->worker, 1, LINK_PATIENCE_US, &done), 1);
        assert_in_range(done.tag, next, stopped ? next : count - 1);
        while (next < done.tag)
            outcomes[next++] = RDMX_DONE;
        outcomes[next++] = done.outcome;
        if (stopped)
            assert_int_equal(done.status, -ECANCELED);
        else
            stopped = network_failed(load, rdmx_completion_check(&done));
    }
}

void account(struct load *load, enum rdmx_outcome outcome, bool ran)
{
    require(ran || outcome != RDMX_DONE, "%s: an acknowledged operation was lost", load->name);
    require(!ran || outcome != RDMX_NOT_EXECUTED, "%s: a refused operation ran", load->name);
    load->acknowledged += outcome == RDMX_DONE;
    load->unknown_ran += outcome == RDMX_UNKNOWN && ran;
    load->unknown_lost += outcome == RDMX_UNKNOWN && !ran;
}
