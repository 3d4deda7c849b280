/* The ledger: every process's copy of what the job has decided, and the batches that change it. */
#include <stdlib.h>

#include "control/machine/parts.h"

enum item {
    ITEM_MEMBER = 1, /* peer */
    ITEM_RECORD,     /* record */
    ITEM_RECEIPT,    /* u16 id, u64 serial */
    ITEM_SLOT,       /* u8 slot, u64 number, u32 length, bytes */
};

void rdmxi_put_head(struct sheet *out, struct batch_head head)
{
    rdmxi_sheet_uint(out, head.view, 8);
    rdmxi_sheet_uint(out, head.base, 8);
    rdmxi_sheet_uint(out, head.index, 8);
}

struct batch_head rdmxi_head_of(const struct blob *batch)
{
    struct reader in = blob_reader(batch);
    struct batch_head head;

    head.view = get_uint(&in, 8);
    head.base = get_uint(&in, 8);
    head.index = get_uint(&in, 8);
    return head;
}

void rdmxi_put_member(struct sheet *out, const struct peer *peer)
{
    rdmxi_sheet_uint(out, ITEM_MEMBER, 1);
    rdmxi_put_peer(out, peer);
}

/* Either half may be left out, by a zero or a NULL. */
void rdmxi_put_write(struct sheet *out, uint32_t id, uint64_t serial, const struct record *record)
{
    if (record && record->kind != RECORD_NONE) {
        rdmxi_sheet_uint(out, ITEM_RECORD, 1);
        rdmxi_put_record(out, record);
    }
    if (id) {
        rdmxi_sheet_uint(out, ITEM_RECEIPT, 1);
        rdmxi_sheet_uint(out, id, 2);
        rdmxi_sheet_uint(out, serial, 8);
    }
}

void rdmxi_put_slot(struct sheet *out, enum slot slot, uint64_t number, size_t len)
{
    rdmxi_sheet_uint(out, ITEM_SLOT, 1);
    rdmxi_sheet_uint(out, slot, 1);
    rdmxi_sheet_uint(out, number, 8);
    rdmxi_sheet_uint(out, len, 4);
}

/* Only the latest value of each item is kept, so the ledger does not grow with its history. */
struct blob *rdmxi_changes_since(const struct machine *m, uint64_t index)
{
    const struct ledger *ledger = &m->ledger;
    struct sheet out = {0};

    rdmxi_put_head(&out, (struct batch_head){.base = index, .index = ledger->index});
    for (uint32_t id = 1; id <= ledger->last_id; id++) {
        const struct contact *member = member_of(m, id);

        if (member && member->stamp > index)
            rdmxi_put_member(&out, &member->peer);
        if (member && member->receipt_stamp > index)
            rdmxi_put_write(&out, id, member->receipt, NULL);
    }
    for (uint32_t i = 0; i < ledger->entry_count; i++)
        if (ledger->entries[i]->stamp > index)
            rdmxi_put_write(&out, 0, 0, &ledger->entries[i]->record);
    for (unsigned slot = 0; slot < SLOTS; slot++) {
        const struct blob *bytes = ledger->slots[slot].bytes;

        if (ledger->slots[slot].stamp <= index)
            continue;
        rdmxi_put_slot(&out, slot, ledger->slots[slot].number, bytes->len);
        rdmxi_sheet_bytes(&out, bytes->bytes, bytes->len);
    }
    return rdmxi_sheet_end(&out);
}

static void take_rank(struct ledger *ledger, unsigned role, int32_t rank, uint32_t id)
{
    unsigned table = holders_of(role);

    if (rank < 0 || ledger->holders[table][rank] > id)
        return;
    ledger->holders[table][rank] = (uint16_t)id;
    ledger->ranks[table] = max_u32(ledger->ranks[table], (uint32_t)rank + 1);
}

/*
 * A keeper holds a batch only after applying the one before. A state of RDMX_REVOKED or beyond
 * follows its doom by a batch, so where it counts, every keeper has fenced that member.
 */
static bool apply_member(struct machine *m, struct reader *in, uint64_t index)
{
    struct ledger *ledger = &m->ledger;
    struct contact *contact;
    struct peer peer;

    if (!rdmxi_get_peer(in, &peer) || !(contact = rdmxi_contact(m, peer.member.id)))
        return false;
    contact->peer = peer;
    contact->stamp = index;
    contact->shown = contact->shown ? contact->shown : RDMX_ALIVE;
    ledger->last_id = max_u32(ledger->last_id, peer.member.id);
    take_rank(ledger, RDMX_MEMORY, peer.member.memory_rank, peer.member.id);
    take_rank(ledger, RDMX_COMPUTE, peer.member.compute_rank, peer.member.id);
    if (peer.doom)
        rdmxi_shell_fence(m, contact);
    if (peer.member.state >= RDMX_REVOKED && peer.member.compute_rank >= 0 && !contact->fenced_at) {
        contact->fenced_at = index;
        ledger->last_fence = peer.ended ? ledger->last_fence : index;
        ledger->deaths += peer.member.state != RDMX_LEFT;
        atomic_fetch_add(&ledger->losses, 1);
    }
    return true;
}

static uint32_t find_entry(const struct ledger *ledger, unsigned kind, const char *name)
{
    uint32_t i = 0;

    while (i < ledger->entry_count && (ledger->entries[i]->record.kind != kind ||
                                       strcmp(ledger->entries[i]->record.name, name) != 0))
        i++;
    return i;
}

const struct record *rdmxi_record_find(const struct machine *m, unsigned kind, const char *name)
{
    uint32_t i = find_entry(&m->ledger, kind, name);

    return i < m->ledger.entry_count ? &m->ledger.entries[i]->record : NULL;
}

static bool apply_record(struct ledger *ledger, struct reader *in, uint64_t index)
{
    struct record record;

    if (!rdmxi_get_record(in, &record))
        return false;

    uint32_t i = find_entry(ledger, record.kind, record.name);
    bool is_new = i == ledger->entry_count;

    if (is_new) {
        struct kept_record **entries =
            reallocarray(ledger->entries, i + 1, sizeof(struct kept_record *));

        if (!entries)
            return false;
        ledger->entries = entries;
    }

    struct kept_record *entry =
        realloc(is_new ? NULL : ledger->entries[i], sizeof(*entry) + record.value.iov_len);

    if (!entry)
        return false;
    record.value.iov_base = memcpy(entry + 1, record.value.iov_base, record.value.iov_len);
    *entry = (struct kept_record){index, record};
    ledger->entries[i] = entry;
    ledger->entry_count += is_new;
    return true;
}

static bool apply_receipt(const struct machine *m, struct reader *in, uint64_t index)
{
    struct contact *writer = member_of(m, (uint32_t)get_uint(in, 2));

    if (writer) {
        writer->receipt = get_uint(in, 8);
        writer->receipt_stamp = index;
    }
    return writer;
}

static bool apply_slot(struct machine *m, struct reader *in, uint64_t index)
{
    struct ledger *ledger = &m->ledger;
    uint64_t slot = get_uint(in, 1), number = get_uint(in, 8), len = get_uint(in, 4);
    const uint8_t *data = skip_bytes(in, len);
    struct blob *bytes = data && slot < SLOTS ? rdmxi_blob_new(data, len) : NULL;

    if (!bytes || (slot == SLOT_GROUPS && !rdmxi_take_groups(m, blob_reader(bytes)))) {
        rdmxi_blob_put(bytes);
        return false;
    }
    blob_replace(&ledger->slots[slot].bytes, bytes);
    ledger->slots[slot].number = number;
    ledger->slots[slot].stamp = index;
    return true;
}

static bool apply_item(struct machine *m, struct reader *in, uint64_t index)
{
    switch (get_uint(in, 1)) {
    case ITEM_MEMBER:
        return apply_member(m, in, index);
    case ITEM_RECORD:
        return apply_record(&m->ledger, in, index);
    case ITEM_RECEIPT:
        return apply_receipt(m, in, index);
    case ITEM_SLOT:
        return apply_slot(m, in, index);
    default:
        return false;
    }
}

/* Each view's first batch enters it, so the keepers that the ledger names have held every batch. */
static void note_keepers(struct machine *m)
{
    struct ledger *ledger = &m->ledger;

    if (!ledger->slots[SLOT_VIEW].bytes)
        return;

    struct reader in = blob_reader(ledger->slots[SLOT_VIEW].bytes);

    ledger->started |= get_uint(&in, 1);
    while (in.left >= 2) {
        struct contact *keeper = contact_of(m, (uint32_t)get_uint(&in, 2));

        if (keeper)
            keeper->kept_to = ledger->index;
    }
}

/* After a failure the index stays, and what was applied is applied again with the rest. */
bool rdmxi_apply(struct machine *m, const struct blob *batch)
{
    struct batch_head head = rdmxi_head_of(batch);
    struct reader in = blob_reader(batch);

    if (!skip_bytes(&in, BATCH_HEAD_BYTES) || head.base > m->ledger.index)
        return false;
    if (head.index <= m->ledger.index)
        return true;
    while (in.left)
        if (!apply_item(m, &in, head.index) || in.overrun)
            return false;
    m->ledger.index = head.index;
    note_keepers(m);
    if (m->prepared && rdmxi_head_of(m->prepared).index <= head.index)
        blob_replace(&m->prepared, NULL);
    return true;
}

void rdmxi_ledger_clear(struct machine *m)
{
    struct ledger *ledger = &m->ledger;

    for (uint32_t i = 0; i < ledger->entry_count; i++)
        free(ledger->entries[i]);
    free(ledger->entries);
    free(ledger->groups);
    for (unsigned slot = 0; slot < SLOTS; slot++)
        rdmxi_blob_put(ledger->slots[slot].bytes);
    memset(ledger, 0, sizeof(*ledger));
    blob_replace(&m->prepared, NULL);
}
