/* What only a ConnectX's firmware can tell, asked in its own commands. */
#include "backend/verbs/internal.h"

enum command {
    QUERY_HCA_CAP = 0x100,
    QUERY_QP = 0x50b,
    QUERY_DCT = 0x713,
};

/* The pages of QUERY_HCA_CAP, with the bit that asks for current values. */
enum page {
    PAGE_GENERAL = 1,
    PAGE_ATOMICS = 7,
};

/* Replies start with a status byte. A field's place counts from there. */
enum {
    PAGE_REPLY_BYTES = 4112,
    QP_REPLY_BYTES = 272,
    DCT_REPLY_BYTES = 128,

    BYTE_OPERATIONS = 34,
    BYTE_RC_SIZES = 38,
    BYTE_DC_SIZES = 42,
    OPERATION_MASKED_CAS = 4,
    OPERATION_MASKED_FAA = 8,

    BIT_REPORTS_ORDER = 16 * 8 + 0x62,
    BIT_RELAXED_KEYS_ONLY = 16 * 8 + 0x3a9,
    BIT_QP_IN_ORDER = 24 * 8 + 0x5a,
    BIT_DCT_IN_ORDER = 16 * 8 + 0x1d,
};

static unsigned be16_at(const uint8_t *reply, size_t offset)
{
    return (unsigned)reply[offset] << 8 | reply[offset + 1];
}

static bool bit_at(const uint8_t *reply, size_t bit)
{
    return reply[bit / 8] & 0x80 >> bit % 8;
}

static bool read_page(const struct verbs_ctx *ctx, enum page page,
                      uint8_t reply[static PAGE_REPLY_BYTES])
{
    const uint32_t query[4] = {htobe32(QUERY_HCA_CAP << 16), htobe32(page)};

    memset(reply, 0, PAGE_REPLY_BYTES);
    return !ctx->lib.mlx5dv_devx_general_cmd(ctx->raw, query, sizeof(query), reply,
                                             PAGE_REPLY_BYTES) &&
           !reply[0];
}

/* An operand size is supported if its value is a set bit. */
static uint8_t caps_of_sizes(unsigned sizes)
{
    if (!(sizes & 8))
        return 0;
    return sizes & 16 ? CAP_MASKED | CAP_WIDE : CAP_MASKED;
}

static void detect_masked_atomics(struct verbs_ctx *ctx)
{
    const unsigned both = OPERATION_MASKED_CAS | OPERATION_MASKED_FAA;
    _Alignas(8) uint8_t reply[PAGE_REPLY_BYTES];
    struct rdmx_ctx *core = &ctx->core;

    if (!read_page(ctx, PAGE_ATOMICS, reply)) {
        append(core->reason, "; masked atomics are emulated, as the DEVX query for them fails");
        return;
    }
    if ((be16_at(reply, BYTE_OPERATIONS) & both) != both)
        return;
    core->self.caps |= caps_of_sizes(be16_at(reply, BYTE_RC_SIZES));
    core->dc_caps |= caps_of_sizes(be16_at(reply, BYTE_DC_SIZES));
    if (core->self.caps & CAP_MASKED)
        core->info.masked_atomics = RDMX_NATIVE;
    if (core->self.caps & CAP_WIDE)
        core->info.wide_atomics = RDMX_NATIVE;
}

void rdmxi_firmware_describe(struct verbs_ctx *ctx)
{
    _Alignas(8) uint8_t reply[PAGE_REPLY_BYTES];

    if (read_page(ctx, PAGE_GENERAL, reply)) {
        ctx->reports_order = bit_at(reply, BIT_REPORTS_ORDER);
        ctx->relaxed_keys_only = bit_at(reply, BIT_RELAXED_KEYS_ONLY);
    }
    if (ctx->atomics)
        detect_masked_atomics(ctx);
}

/*
 * With adaptive routing a ConnectX places data as it arrives, and an administrator or the firmware
 * can turn that on unasked. This is the question of ibv_query_qp_data_in_order(), which off x86
 * says no without asking, for the sake of programs that poll a message's last byte.
 */
bool rdmxi_firmware_keeps_order(const struct verbs_ctx *ctx, struct ibv_qp *raw)
{
    bool target = raw->qp_type == IBV_QPT_DRIVER;
    const uint32_t query[4] = {htobe32((target ? QUERY_DCT : QUERY_QP) << 16), 0,
                               htobe32(raw->qp_num)};
    _Alignas(8) uint8_t reply[QP_REPLY_BYTES] = {0};

    if (ctx->relaxed_keys_only)
        return false;
    if (ctx->core.opts.flags & RDMX_CTX_IN_ORDER)
        return true;
    return ctx->reports_order &&
           !ctx->lib.mlx5dv_devx_qp_query(raw, query, sizeof(query), reply,
                                          target ? DCT_REPLY_BYTES : QP_REPLY_BYTES) &&
           !reply[0] && bit_at(reply, target ? BIT_DCT_IN_ORDER : BIT_QP_IN_ORDER);
}
