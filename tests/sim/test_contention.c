/* Atomics contend for one word while their processes die. At last the simulator gets SIGTERM. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

#define RIVALS  60
#define AT_ONCE 6

struct adder {
    struct rig rig;
    struct ibv_qp *dci;
    struct ibv_ah *ah;
};

static struct rig home;
static uint32_t home_dct;

static struct adder open_adder(void)
{
    struct adder adder;

    rig_open(&adder.rig, 0, 1);
    adder.dci = make_dci(&adder.rig);
    adder.ah = ibv_create_ah(adder.rig.pd, &home.address);
    return adder;
}

/* Each reply goes to the adder's memory, so its death shows in the middle of its next atomic. */
static void add_many_times(const struct adder *adder)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(adder->dci);

    ibv_wr_start(qp);
    for (int i = 1; i <= DEPTH; i++) {
        qp->wr_flags = i == DEPTH ? IBV_SEND_SIGNALED : 0;
        ibv_wr_atomic_fetch_add(qp, home.mr->rkey, (uintptr_t)home.remote, 1);
        mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), adder->ah, home_dct, DC_KEY);
        ibv_wr_set_sge(qp, adder->rig.mr->lkey, (uintptr_t)adder->rig.local, 8);
    }
    assert_int_equal(ibv_wr_complete(qp), 0);
    expect(adder->rig.cq, IBV_WC_SUCCESS);
}

__attribute__((noreturn)) static void add_for(useconds_t life_us)
{
    struct adder adder = open_adder();

    ualarm(life_us, 0);
    for (;;)
        add_many_times(&adder);
}

int main(void)
{
    /* Far more requests fit into a millisecond of virtual time than into one of the host's. */
    useconds_t life_us = getenv("RDMX_SIM_TIME") ? 1000 : 20000;

    rig_open(&home, 0, 1);
    home_dct = make_dct(&home, make_srq(&home))->qp_num;
    for (int i = 0; i < RIVALS; i++) {
        if (i >= AT_ONCE)
            wait(NULL);
        if (!fork())
            add_for(life_us);
    }
    signal_simulator(SIGTERM);
    add_for(0);
}
