/* A job's record in memcached, the server's address, and the records in control messages. */
#include "control/directory.h"
#include "fuzz/fuzz.h"

enum {
    POSTING,
    PEER,
    ROOT,
    SERVER,
};

/* What was accepted is written again with the same length, and but for a peer the same bytes. */
static bool parse(unsigned kind, const uint8_t *data, size_t len)
{
    struct reader in = {data, len, false};
    struct posting posting;
    struct record again;
    struct peer peer;
    struct root root;
    char text[512];

    record_start(&again);
    if (kind == POSTING && rdmxi_get_posting(&in, &posting)) {
        require(strchr(ADDR_TEXT(&posting.leader), ':'));
        rdmxi_put_posting(&again.out, &posting);
    } else if (kind == PEER && rdmxi_get_peer(&in, &peer)) {
        require(!strpbrk(peer.member.host, "\n\r\033"));
        rdmxi_put_peer(&again.out, &peer);
    } else if (kind == ROOT && rdmxi_get_root(&in, &root)) {
        rdmxi_put_root(&again.out, &root);
    } else {
        fuzz_fill(text, sizeof(text), data, len);
        text[sizeof(text) - 1] = '\0';
        return kind == SERVER && rdmxi_directory_check(text) == 0;
    }
    require(record_len(&again) == len && (kind == PEER || memcmp(again.bytes, data, len) == 0));
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    fuzz_accepted += len > 0 && parse(data[0], data + 1, len - 1);
    return 0;
}

static struct writer *begin(struct record *record, unsigned kind)
{
    put_uint(record_start(record), kind, 1);
    return &record->out;
}

void fuzz_seeds(seed_fn *add)
{
    struct peer peer = {.member = {2, RDMX_ALIVE, 0, 1, 1 << 20, 4096, "host", 99, 0, 0, {0}}};
    struct record record;

    for (int v6 = 0; v6 < 2; v6++) {
        peer.control.any.sa_family = v6 ? AF_INET6 : AF_INET;
        rdmxi_put_posting(begin(&record, POSTING), &(struct posting){peer.control, {1}});
        add(record.bytes, record_len(&record));
        rdmxi_put_peer(begin(&record, PEER), &peer);
        add(record.bytes, record_len(&record));
    }
    rdmxi_put_root(begin(&record, ROOT), &(struct root){"tree", {4096}});
    add(record.bytes, record_len(&record));
    add_text(add, "\3localhost:11211");
    add_text(add, "\3[::1]:11211");
    add_text(add, "\3/tmp/socket");
}
