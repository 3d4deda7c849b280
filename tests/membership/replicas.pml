/*
 * The rules for one replica group: its epochs, locks, releases and repair. spin.sh sets the
 * bounds, and takes one rule out at a time with WITHOUT=NUMBER. views.pml checks the ledger.
 *
 * A death is a step that is not taken. Any copy may be dropped and any writer lost while it runs
 * on, and a dropped copy serves its last epoch for ever. A copy shuts, outwaits its leases and
 * reports in one step, so its lease can be had until then. A reader sees all that it can. A
 * hand-over is an unlock and the next lock with no step between them. Chains need no lease.
 */

#define BACKUPS_FIRST    1 /* the primary's chain waits until all the others have completed */
#define INTENT_FIRST     2 /* a backup's chain begins with its intent */
#define INTENT_KEPT      3 /* which stays until the primary's chain has completed too */
#define WORD_NAMED       4 /* and names the lock word */
#define MARKING          5 /* a backup's lock word is marked while its bytes change */
#define CLOSING          6 /* a writer's new connection closes its old one */
#define ASKING           7 /* a release is repeated only if the word still names its writer */
#define COMPLETED        8 /* after a failover it is done only if the backups' chains completed */
#define NEXT_EPOCH       9 /* and the failover began the very next epoch */
#define EVER_POSTED     10 /* it wrote nothing only if no attempt was posted */
#define SPOILING        11 /* a writer that gives up goes on only in a later epoch */
#define SETTLED         12 /* a lost holder's word is free only in an epoch after the loss */
#define BASE            13 /* a word that was taken on another primary is free */
#define OWN_WORD        14 /* a word that already names its taker is taken as recovered */
#define SHUTTING        15 /* a copy serves clients only in the epoch that it has entered */
#define ALL_SHUT        16 /* a patch waits until every copy has entered */
#define ALL_PATCHED     17 /* an epoch opens when every copy has its patch */
#define OWN_INTENTS     18 /* a patch covers the copy's own intents */
#define PRIMARY_INTENTS 19 /* and those that the primary got as a backup */
#define ONE_PIECE       20 /* and is applied wholly or not at all */
#define READ_LEASE      21 /* a read counts only under a lease */
#define LOCK_LEASE      22 /* and so does taking a lock */
#define EVERY_GRANT     23 /* a lease takes the grant of every whole backup */
#define RECRUIT_TOO     24 /* a recruit gets the chains of a backup */
#define NOTE_INTENTS    25 /* a fill notes what the recruit's intents name */
#define NOTE_CHANGES    26 /* and what differs from the primary */
#define IN_THAT_ORDER   27 /* the intents first */

hidden byte without; /* read at the start, so that one verifier serves for every rule */
#define has(rule) (without != rule)

#define BIT(i)      (1 << (i))
#define lowest(set) ((set) & -(set))
#define first(set)  ((set) & 1 -> 0 : ((set) & 2 -> 1 : 2))
#define EPOCHS      (1 + DROPS + QUITS + SPOILS + 2 * SPARES)
#define SPARE       COPIES
#define NOBODY      2

/* A copy's memory is one byte, and a set of ranges is a mask of it. A write inverts its cells. */
#define GUARDED 3   /* two cells under the lock */
#define SOLE    4   /* a cell that only the first writer writes */
#define WORD    120 /* the lock's */
#define CELLS   (GUARDED | (SOLES -> SOLE : 0))

#define MARK          8
#define held_by(w, n) ((n) + 1 << 5 | (w) << 4)
#define base_of(word) ((word) >> 5)
#define owner(word)   writer[(word) >> 4 & 1]

#define first_range(set)      ((set) & CELLS -> lowest(set) : WORD)
#define put(to, from, ranges) to = to & ~(ranges) | (from) & (ranges)

/* A chain is a set of requests, which land from the lowest bit up. */
#define SET_INTENT    (has(INTENT_FIRST) -> 1 : 64)
#define SET_MARK      2
#define writes(cells) ((cells) << 2)
#define CLEAR_WORD    32

typedef Epoch {
    byte copies;
    byte wholes;   /* the first of them is the primary */
    byte since;    /* the epoch in which that was promoted */
    byte patching; /* the copies that have yet to patch, once all have entered */
    bit is_filled;
    bit was_open;
}

typedef Node {
    byte memory;
    byte intent[2];
    byte entered;
}

typedef Writer {
    byte epoch;    /* of its latest attempt */
    byte base;     /* under which it has, or may have, the word; or 0 */
    byte cells;    /* that it changes */
    byte values;
    byte left[3];  /* of each chain */
    byte lost_in;  /* the epoch that began with its loss; or 0 */
    bit is_busy;
    bit posted;    /* as late as can be: when a request lands */
    bit gave_up;
    bit found_any; /* of its writes, by the next holder */
    bit found_all;
}

Epoch epoch[EPOCHS];
Node node[3];
Writer writer[2];
byte latest, opened;
byte unfilled, range, stage, snapshot, noted; /* of the fill */
byte stray, stray_values, stray_epoch; /* a primary's chain on a connection left open */
byte releases, soles, drops, quits, cuts, spoils, spares;

/*
 * What the promises are judged by. Cells may be as their latest writer found them, have its first
 * write, or have all. What is read or acknowledged rules out the older.
 */
byte oldest = CELLS, middle = CELLS, newest = CELLS;
byte halves; /* the set of values that are half of a release */
byte holder = NOBODY;

hidden byte j, v;

#define current      epoch[latest]
#define primary(e)   first(epoch[e].wholes)
#define memory_in(e) node[primary(e)].memory
#define word_in(e)   (memory_in(e) & WORD)
#define serves(n, e) (node[n].entered == (e) || !has(SHUTTING))

#define backups(e)       (epoch[e].wholes & ~BIT(primary(e)))
#define grantors(e)      (has(EVERY_GRANT) -> backups(e) : lowest(backups(e)))
#define entered(e)       ((node[0].entered == (e)) | (node[1].entered == (e)) << 1 | \
                          (node[2].entered == (e)) << 2)
#define counts(e, lease) (epoch[e].was_open && serves(primary(e), e) && \
                          !(has(lease) && grantors(e) & ~entered(e)))

#define is_free(word, e) (!base_of(word) || has(BASE) && base_of(word) <= primary(e) || \
                          owner(word).lost_in && (owner(word).lost_in <= (e) || !has(SETTLED)))

/* ---- The promises ---- */

#define agree(a, b, cells) (!(((a) ^ (b)) & (cells)))
#define may_be(m, cells)   (agree(m, oldest, cells) || agree(m, middle, cells) || \
                            agree(m, newest, cells))
#define is_right(m)        (may_be(m, GUARDED) && may_be(m, SOLE))
#define is_writing(w)      (writer[w].is_busy && writer[w].epoch == latest)

inline settle(value, region) {
    put(oldest, value, region);
    put(middle, value, region);
    put(newest, value, region)
}

inline observe(when) {
    v = memory_in(when);
    put(middle, v, (agree(v, newest, GUARDED) -> GUARDED : 0));
    put(oldest, v, (agree(v, middle, GUARDED) -> GUARDED : 0) | ~(v ^ middle) & SOLE)
}

inline judge() {
    for (j : 0 .. opened) {
        /* No read is older than what was read or acknowledged. */
        v = memory_in(j);
        assert(!counts(j, READ_LEASE) || is_right(v))
    }
    for (j : 0 .. 2) {
        v = node[j].memory;
        if
        :: current.wholes & BIT(j) ->
            /* Any whole copy may be the last: it has lost nothing, and shows half a release. */
            assert(is_right(v));
            assert(v & WORD || !(halves & BIT(v & GUARDED)));
            /* Whole copies are equal when nobody writes. */
            assert(opened < latest || is_writing(0) || is_writing(1) ||
                   agree(v, memory_in(latest), CELLS))
        :: else
        fi
    }
    /* No lock outlives those who wanted it. */
    v = word_in(opened);
    assert(is_free(v, latest) || owner(v).base)
}

/* ---- Epochs ---- */

inline begin_epoch() {
    latest++;
    current.copies = epoch[latest - 1].copies;
    current.wholes = epoch[latest - 1].wholes;
    current.since = epoch[latest - 1].since;
    current.is_filled = epoch[latest - 1].is_filled
}

#define may_drop (drops < DROPS && current.copies & BIT(n) && current.wholes & ~BIT(n))

inline drop() {
    drops++;
    begin_epoch();
    current.since = (n == primary(latest) -> latest : current.since);
    current.copies = current.copies & ~BIT(n);
    current.wholes = current.wholes & ~BIT(n)
}

#define self       node[n]
#define its        epoch[self.entered]
#define intents(n) (node[n].intent[0] | node[n].intent[1])
#define source     primary(self.entered)
#define is_recruit (n == SPARE && its.copies & ~its.wholes)

/* Journals are erased as early as a client could connect. */
inline open_if_patched() {
    if
    :: self.entered == latest && opened < latest && !(current.copies & ~entered(latest)) &&
       !(has(ALL_PATCHED) && current.patching) ->
        opened = latest;
        current.was_open = 1;
        current.wholes = (current.is_filled -> current.copies : current.wholes);
        noted = (current.is_filled -> 0 : noted);
        for (j : 0 .. 2) {
            node[j].intent[0] = 0;
            node[j].intent[1] = 0
        }
        observe(latest)
    :: else
    fi
}

/* A step of the fill that this cuts short is begun again. */
inline enter() {
    its.patching = its.patching & ~BIT(n);
    self.entered = latest;
    if
    :: n == SPARE -> stage = 0; range = 0; snapshot = 0
    :: else
    fi;
    if
    :: !has(ALL_SHUT) -> current.patching = current.patching | BIT(n) & ~BIT(source)
    :: has(ALL_SHUT) && !(current.copies & ~entered(latest)) ->
        current.patching = current.copies & ~BIT(source)
    :: else
    fi;
    open_if_patched()
}

#define to_patch ((has(OWN_INTENTS) -> intents(n) : 0) | \
                  (has(PRIMARY_INTENTS) -> intents(source) : 0) | \
                  (is_recruit && its.is_filled -> noted : 0))

inline patch() {
    v = to_patch;
    put(self.memory, node[source].memory, v);
    its.patching = its.patching & ~BIT(n);
    open_if_patched()
}

/* ---- Filling ---- */

#define may_fill (is_recruit && its.was_open && unfilled)

/* Read; store, or skip the rest if it is equal; note the intents; read again; compare. */
inline fill() {
    range = (range -> (range) : first_range(unfilled));
    v = !agree(self.memory, snapshot, range);
    if
    :: stage == 1 -> put(self.memory, snapshot, range); snapshot = 0; stage = (v -> 1 : 4)
    :: stage == (has(IN_THAT_ORDER) -> 2 : 3) ->
        noted = noted | (has(NOTE_INTENTS) -> intents(n) & range : 0)
    :: stage == 4 -> noted = noted | (has(NOTE_CHANGES) && v -> range : 0)
    :: else -> snapshot = node[source].memory & range
    fi;
    stage = (stage + 1) % 5;
    if
    :: !stage -> unfilled = unfilled & ~range; range = 0; snapshot = 0
    :: else
    fi
}

/* ---- Writers ---- */

#define me         writer[w]
#define other      writer[1 - w]
#define leader     primary(me.epoch)
#define is_mine(e) (word_in(e) == held_by(w, primary(e)))
#define is_locking (me.cells != SOLE)
#define is_marking (me.cells == GUARDED) /* one cell cannot be half written */

inline prepare() {
    v = (has(RECRUIT_TOO) -> epoch[me.epoch].copies : epoch[me.epoch].wholes);
    for (j : 0 .. 2) {
        me.left[j] = (me.cells && v & BIT(j) -> SET_INTENT | writes(me.cells) |
                      (is_marking && has(MARKING) -> SET_MARK | CLEAR_WORD : 0) : 0)
    }
    me.left[leader] = writes(me.cells) | (is_locking -> CLEAR_WORD : 0)
}

inline begin(changed, part) {
    v = memory_in(e);
    settle(v, part);
    middle = middle ^ lowest(changed);
    newest = newest ^ changed;
    me.is_busy = 1;
    me.epoch = e;
    me.cells = changed;
    me.values = newest & changed;
    prepare()
}

#define is_idle (!me.is_busy && !me.lost_in)

/* Without a sole writer the two are alike, so the first begins. */
#define may_swap (releases < RELEASES && (releases || !w || SOLES) && epoch[e].was_open && \
                  serves(primary(e), e) && (is_free(word_in(e), e) || is_mine(e)))

/* Another holder has unlocked or is lost, or nothing counts any more on its earlier primary. */
#define is_exclusive (!(other.left[primary(other.epoch)] & CLEAR_WORD) || other.lost_in || \
                      other.base <= primary(e) && !counts(other.epoch, READ_LEASE))

inline swap() {
    put(memory_in(e), held_by(w, primary(e)), WORD);
    me.base = primary(e) + 1
}

inline lock(changed) {
    /* Half a release passes on as recovered. */
    v = memory_in(e) & GUARDED;
    assert(!(halves & BIT(v)) || word_in(e) && (has(OWN_WORD) || !is_mine(e)));
    if
    :: holder == 1 - w ->
        other.found_any = !agree(v, newest ^ other.cells, GUARDED);
        other.found_all = agree(v, newest, GUARDED)
    :: else
    fi;
    halves = (halves & BIT(v) | BIT(v ^ lowest(changed))) & ~BIT(v ^ changed);
    holder = w;
    releases++;
    swap();
    begin(changed, GUARDED)
}

#define left_on(w, n) (n != primary(writer[w].epoch) && writer[w].left[n])
#define has_backed(w) (!left_on(w, 0) && !left_on(w, 1) && !left_on(w, 2))
#define may_land(w)   (writer[w].left[n] && serves(n, writer[w].epoch) && \
                       (left_on(w, n) || has_backed(w) || !has(BACKUPS_FIRST)))
#define has_finished  (me.is_busy && !me.gave_up && has_backed(w) && !me.left[leader])

inline land(at, chain, bytes) {
    v = lowest(chain);
    chain = chain & ~v;
    if
    :: v == SET_MARK -> put(node[at].memory, MARK, WORD)
    :: v == CLEAR_WORD -> put(node[at].memory, 0, WORD)
    :: else -> put(node[at].memory, bytes, v >> 2 & CELLS)
    fi
}

inline send(w) {
    me.posted = 1;
    land(n, me.left[n], me.values);
    if
    :: v == SET_INTENT -> self.intent[w] = me.cells | (is_marking && has(WORD_NAMED) -> WORD : 0)
    :: !has(INTENT_KEPT) && n != leader && !me.left[n] -> self.intent[w] = 0
    :: n == leader && counts(me.epoch, READ_LEASE) -> observe(me.epoch)
    :: else
    fi
}

inline forget() {
    for (j : 0 .. 2) {
        me.left[j] = 0
    }
    holder = (holder == w -> NOBODY : holder);
    me.base = (is_locking -> 0 : me.base);
    me.is_busy = 0;
    me.epoch = 0;
    me.cells = 0;
    me.values = 0;
    me.posted = 0;
    me.gave_up = 0;
    me.found_any = 0;
    me.found_all = 0
}

inline acknowledge() {
    if
    :: !is_locking -> settle(newest, SOLE)
    :: holder == w -> settle(newest, GUARDED); halves = 0
    :: else -> assert(me.found_all)
    fi
}

/* -ENOLCK */
inline deny() {
    if
    :: holder == w -> settle(newest ^ me.cells, GUARDED)
    :: else -> assert(!me.found_any)
    fi
}

#define is_deposed    (primary(opened) != leader)
#define has_survived  ((has_backed(w) || !has(COMPLETED)) && \
                       (epoch[opened].since == me.epoch + 1 || !has(NEXT_EPOCH)))
#define may_reconnect (me.is_busy && !me.lost_in && serves(primary(opened), opened) && \
                       (opened > me.epoch || (me.gave_up -> !has(SPOILING) : cuts < CUTS)))

/* It forsakes its word, or finds out how the release ended, or starts again. */
inline reconnect() {
    cuts = cuts + (opened == me.epoch && !me.gave_up);
    if
    :: me.gave_up ->
        put(memory_in(opened), MARK, (is_locking && is_mine(opened) -> WORD : 0));
        forget()
    :: !me.gave_up && is_locking && (is_deposed || has(ASKING) && !is_mine(opened)) ->
        if
        :: is_deposed && !me.posted -> deny()
        :: !is_deposed || me.posted && has_survived -> acknowledge()
        :: else /* -ECONNRESET */
        fi;
        forget()
    :: else ->
        if
        :: !has(CLOSING) && opened == me.epoch && has_backed(w) ->
            stray = me.left[leader] & ~CLEAR_WORD; stray_values = me.values; stray_epoch = opened
        :: else
        fi;
        me.posted = me.posted && has(EVER_POSTED);
        me.epoch = opened;
        prepare()
    fi
}

#define may_quit (quits < QUITS && me.is_busy && !me.lost_in && !me.gave_up)

/* What it has sent may still land. */
inline give_up() {
    quits++;
    me.gave_up = 1;
    if
    :: me.epoch == latest && has(SPOILING) -> begin_epoch()
    :: else
    fi
}

/* ---- What each may do ---- */

/* It may try any epoch that was ever open. A swap that is cut off leaves the word, and no lock. */
proctype write(byte w) {
    byte e, changed;
end:
    do
    :: atomic {
        is_idle && (releases < RELEASES || !w && soles < SOLES) ->
        select (e : 0 .. opened);
        /* The first release changes both cells, and the others both, the second or none. */
        if
        :: changed = GUARDED
        :: releases -> changed = 2
        :: releases -> changed = 0
        fi;
        if
        :: d_step { may_swap && counts(e, LOCK_LEASE) -> assert(is_exclusive) }
        :: d_step { may_swap && counts(e, READ_LEASE) -> lock(changed) }
        :: d_step { may_swap && cuts < CUTS -> cuts++; swap() }
        :: d_step { !w && soles < SOLES && counts(e, READ_LEASE) -> soles++; begin(SOLE, SOLE) }
        :: else
        fi;
        e = 0;
        changed = 0
    }
    :: d_step { has_finished -> acknowledge(); forget() }
    :: d_step { may_reconnect -> reconnect() }
    :: d_step { may_quit -> give_up() }
    :: d_step { may_quit -> quits++; begin_epoch(); me.lost_in = latest }
    od
}

proctype keep(byte n) {
end:
    do
    :: d_step { may_land(0) -> send(0) }
    :: d_step { may_land(1) -> send(1) }
    :: d_step { may_drop -> drop() }
    :: d_step { current.copies & BIT(n) && self.entered < latest -> enter() }
    :: d_step { its.patching & BIT(n) -> patch() }
    :: d_step {
        !has(ONE_PIECE) && its.patching & BIT(n) && to_patch ->
        v = to_patch;
        put(self.memory, node[source].memory, first_range(v))
    }
    :: d_step { may_fill -> fill() }
    :: d_step { may_fill && !stage && unfilled & WORD -> range = WORD; fill() }
    od
}

init {
    atomic {
        c_code { without = getenv("WITHOUT") ? atoi(getenv("WITHOUT")) : 0; };
        current.copies = BIT(COPIES) - 1;
        current.wholes = current.copies;
        current.was_open = 1;
        for (j : 0 .. COPIES + SPARES - 1) {
            node[j].memory = (j < COPIES -> CELLS : 0);
            run keep(j)
        }
        run write(0);
        run write(1)
    }
end:
    do
    :: d_step { judge() }
    :: d_step { spoils < SPOILS -> spoils++; begin_epoch() }
    :: d_step {
        spares < SPARES ->
        spares++;
        begin_epoch();
        current.copies = current.copies | BIT(SPARE);
        unfilled = CELLS | WORD
    }
    :: d_step {
        current.copies != current.wholes && !unfilled && !current.is_filled ->
        begin_epoch();
        current.is_filled = 1
    }
    :: d_step {
        stray && serves(primary(stray_epoch), stray_epoch) ->
        j = primary(stray_epoch);
        land(j, stray, stray_values)
    }
    od
}
