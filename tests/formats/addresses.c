/* Packed addresses of QPs and regions. */
#include <endian.h>

#include "core/backend.h"
#include "util/hash.h"

#include "formats/recorded.h"

/* Kind, version, link, type, caps, read depth, MTU, number, PSN, key, GID, LID, padding, XXH32. */
#define QP                                                                                         \
    "51 01 03 04 05 10 0004 44332211 efcdab00 0807060504030201 "                                   \
    "a0a1a2a3a4a5a6a7a8a9aaabacadaeaf 3412 00*18 208f2b1e"

/* Kind, version, padding, key, address, length, padding, XXH32. */
#define REGION "4d 01 0000 44332211 0807060504030201 0000001002000000 00*4 f18021c0"

static const struct endpoint endpoint = {
    .gid = {0xa0, 0xa1, 0xa2, 0xa3, 0xa4, 0xa5, 0xa6, 0xa7, 0xa8, 0xa9, 0xaa, 0xab, 0xac, 0xad,
            0xae, 0xaf},
    .key = 0x0102030405060708,
    .number = 0x11223344,
    .psn = 0xabcdef,
    .lid = 0x1234,
    .mtu_bytes = 1024,
    .link = RDMX_LINK_LAYER_ROCE,
    .type = RDMX_QP_DC_TARGET,
    .caps = CAP_MASKED | CAP_PCIE_ATOMICS,
    .read_depth = 16,
};

static const struct rdmx_mr region = {
    .rkey = 0x11223344, .base = 0x0102030405060708, .len = 0x210000000};

static void reseal(uint8_t *bytes, size_t len)
{
    uint32_t sum = htole32(XXH32(bytes, len - 4, 0));

    memcpy(bytes + len - 4, &sum, 4);
}

static void expect_endpoint(const struct rdmx_qp_addr *addr)
{
    struct endpoint found = {0};

    assert_ok(rdmxi_endpoint_unpack(addr, &found));
    assert_memory_equal(&found, &endpoint, sizeof(found));
}

static void expect_region(const struct rdmx_mr_addr *addr)
{
    struct rdmx_remote base;
    uint64_t len;

    assert_ok(rdmx_mr_unpack(addr, &base, &len));
    assert_int_equal(base.key, region.rkey);
    assert_int_equal(base.addr, region.base);
    assert_int_equal(len, region.len);
}

static void a_qp_address_is_as_recorded(void **state)
{
    struct rdmx_qp_addr addr;

    (void)state;
    memset(&addr, 0xff, sizeof(addr));
    rdmxi_endpoint_pack(&endpoint, &addr);
    assert_recorded(&addr, sizeof(addr), QP);
    recall(&addr, sizeof(addr), QP);
    expect_endpoint(&addr);
    assert_numbered(1, CAP_MASKED, CAP_WIDE);
}

static void a_region_address_is_as_recorded(void **state)
{
    struct rdmx_mr_addr addr;

    (void)state;
    memset(&addr, 0xff, sizeof(addr));
    assert_ok(rdmx_mr_pack(&region, &addr));
    assert_recorded(&addr, sizeof(addr), REGION);
    recall(&addr, sizeof(addr), REGION);
    expect_region(&addr);
}

static void padding_is_ignored_and_a_later_version_refused(void **state)
{
    struct rdmx_qp_addr qp;
    struct rdmx_mr_addr mr;

    (void)state;
    recall(&qp, sizeof(qp), QP);
    memset(qp.bytes + 42, 0xff, 18);
    reseal(qp.bytes, sizeof(qp));
    expect_endpoint(&qp);
    qp.bytes[1] = 2;
    reseal(qp.bytes, sizeof(qp));
    assert_fails(rdmxi_endpoint_unpack(&qp, &(struct endpoint){0}), -EPROTO);
    assert_mentions("format 2");

    recall(&mr, sizeof(mr), REGION);
    memset(mr.bytes + 2, 0xff, 2);
    memset(mr.bytes + 24, 0xff, 4);
    reseal(mr.bytes, sizeof(mr));
    expect_region(&mr);
    mr.bytes[1] = 2;
    reseal(mr.bytes, sizeof(mr));
    assert_fails(rdmx_mr_unpack(&mr, &(struct rdmx_remote){0}, NULL), -EPROTO);
    assert_mentions("format 2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_qp_address_is_as_recorded),
        cmocka_unit_test(a_region_address_is_as_recorded),
        cmocka_unit_test(padding_is_ignored_and_a_later_version_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
