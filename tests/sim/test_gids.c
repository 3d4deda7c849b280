/* Needs --link roce and --moving-gids. */
#include "rig.h"

static void an_address_comes_back_at_another_index(void **state)
{
    struct rig *rig = *state;
    struct ibv_global_route *route = &rig->address.grh;
    struct ibv_gid_entry entry;

    run(rig, work_at(rig, IBV_WR_RDMA_WRITE, 0, 8));
    order("port mlx5_0:1 down");
    expect_event(rig, IBV_EVENT_PORT_ERR);
    expect_event(rig, IBV_EVENT_GID_CHANGE);
    order("port mlx5_0:1 up");
    expect_event(rig, IBV_EVENT_PORT_ACTIVE);
    expect_event(rig, IBV_EVENT_GID_CHANGE);

    assert_int_equal(ibv_query_gid_ex(rig->context, 1, route->sgid_index, &entry, 0), ENODATA);
    assert_null(ibv_create_ah(rig->pd, &rig->address));
    post(rig->qp, work_at(rig, IBV_WR_RDMA_WRITE, 0, 8));
    expect(rig->cq, IBV_WC_RETRY_EXC_ERR);

    route->sgid_index += 2;
    assert_int_equal(ibv_query_gid_ex(rig->context, 1, route->sgid_index, &entry, 0), 0);
    assert_memory_equal(&entry.gid, &route->dgid, sizeof(entry.gid));
    rig->qp = make_pair(rig, (struct qp_options){0}, &rig->peer);
    run(rig, work_at(rig, IBV_WR_RDMA_WRITE, 0, 8));
}

int main(void)
{
    const struct CMUnitTest tests[] = {RIG_TEST(an_address_comes_back_at_another_index)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
