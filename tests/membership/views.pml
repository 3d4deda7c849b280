/*
 * The rules of src/control/machine/ for views, batches and fences. spin.sh sets the bounds, and
 * takes one rule out at a time with WITHOUT=NUMBER.
 *
 * A cut link or a stopped process is a step that is not taken, and any node may suspect any other.
 * A message and its answer are one step, but a store's answer travels, and one request lands late.
 * A ledger is the view that it has entered and a set of items: one write for each coordinator, and
 * the doom and the fence of one compute node.
 */

#define REFUSAL     1 /* a keeper holds only the batches of its own view */
#define EXTENSION   2 /* a new view's first batch includes the one that its coordinator holds */
#define SINCE       3 /* a keeper has a say only once its ledger has a view that took it in */
#define TWO_BATCHES 4 /* a fence follows its doom by a batch */
#define KEPT_TO     5 /* a fence holds only on the nodes that held its batch */
#define CONFIRMING  6 /* a key is restored only when every keeper has confirmed */
#define NONCE       7 /* a placeholder is one restorer's, for one attempt */
#define VOIDING     8 /* a confirmation voids the store's answer that is on its way */
#define LEASE       9 /* an ended keeper is excused only if it decided nothing without us */
#define ERA        10 /* a restored view outranks those that were lost */
#define AFRESH     11 /* a keeper is excused only from a batch that is made after its end */
#define YIELDING   12 /* a coordinator that confirms stops, until the store names it again */

hidden byte without; /* read at the start, so that one verifier serves for every rule */
#define has(rule) (without != rule)

#define BIT(i) (1 << (i))
#define DOOM   8
#define FENCE  16

/* A view is one word. A placeholder is its nonce, negated, and 0 is no key. */
#define number(v)      ((v) & 15)
#define era_of(v)      (number(v) >> 2)
#define coordinator(v) ((v) >> 4 & 3)
#define keeps(v, k)    ((v) >> 6 + (k) & 1)
#define since(v, k)    ((v) >> 9 + 4 * (k) & 15)
#define renumbered(v, n, c) ((v) & ~63 | (n) | (c) << 4)
#define without(v, k)  ((v) & ~(BIT(6 + (k)) | 15 << 9 + 4 * (k)))
#define with(v, k)     ((v) | BIT(6 + (k)) | number(v) << 9 + 4 * (k))

typedef Node {
    int view;
    int answer;      /* of the store, on its way; or 0 */
    int attested;    /* a later view, on its way in a confirmation; or 0 */
    byte entered;    /* the ledger's view */
    byte items;      /* and its items */
    byte held_in;    /* the view of the batch that it holds */
    byte held;       /* with which the ledger would have these items */
    byte holders;    /* of its own batch */
    byte dropped[3]; /* the latest view that it proposed without each */
    byte era;
    byte nonce;
    byte nonce_era;
    byte confirmed;
    bit ended;
    bit leading;
    bit holds;
    bit placed;      /* the store's latest answer was its placeholder */
}

Node node[3];
int store;
int late_expect, late_value;
byte proposals, placeholders, forgets, kills, lates, writes;

/* What the promises are judged by. */
byte counted_in, counted;
int highest_led;

hidden int next;
byte j;

#define me      node[i]
#define peer    node[k]
#define say(v)  (keeps(v, i) && (!has(SINCE) || me.entered >= since(v, i)))
#define may_ask (!me.answer && say(me.view))

/* A lease or a goodbye shows no more than this. */
#define harmless(k) (node[k].ended && (!has(LEASE) || node[k].dropped[i] <= number(me.view)))
#define excused     (harmless(0) | harmless(1) << 1 | harmless(2) << 2)
#define all_in(set) (!(me.view >> 6 & 7 & ~(set)))

/* A coordinator sends its view before its ledger. */
#define is_told   (number(me.view) >= number(peer.view))
#define is_behind (peer.entered > me.entered || \
                   peer.entered == me.entered && peer.items & ~me.items)

inline adopt(later) {
    me.leading = me.leading && coordinator(later) == i;
    me.view = later;
    me.holders = 0;
    me.era = (era_of(later) > me.era -> era_of(later) : me.era)
}

inline learn(later) {
    if
    :: say(later) -> adopt(later)
    :: else -> me.leading = 0
    fi
}

/* ---- Batches ---- */

#define is_entering (me.entered != number(me.view))
#define is_offering (me.holds && me.held_in == number(me.view))
#define must_extend (is_offering -> excused & ~me.holders : is_entering)
#define may_commit  (is_offering && all_in(me.holders | (has(AFRESH) -> 0 : excused)))

inline prepare(change) {
    me.held = me.items | change | (me.holds && has(EXTENSION) -> me.held : 0);
    me.held_in = number(me.view);
    me.holds = 1;
    me.holders = BIT(i) | excused
}

inline apply(view_number, set) {
    me.entered = view_number;
    me.items = set;
    if
    :: me.held_in < me.entered || me.held_in == me.entered && !(me.held & ~me.items) ->
        me.holds = 0; me.held_in = 0; me.held = 0; me.holders = 0
    :: else
    fi
}

inline catch_up() {
    if
    :: is_behind -> apply(peer.entered, peer.items)
    :: else
    fi
}

#define may_hold (peer.leading && peer.holds && peer.held_in == number(peer.view) && \
                  is_told && keeps(peer.view, i) && !(peer.holders & BIT(i)) && \
                  (!has(REFUSAL) || coordinator(me.view) == k && number(me.view) == peer.held_in))

inline hold() {
    catch_up();
    me.held = peer.held;
    me.held_in = peer.held_in;
    me.holds = 1;
    me.holders = 0;
    peer.holders = peer.holders | BIT(i)
}

inline commit() {
    /* No split job: the batches that count form one history. */
    if
    :: me.held_in >= counted_in ->
        assert(!(counted & ~me.held));
        counted_in = me.held_in;
        counted = me.held
    :: else -> assert(!(me.held & ~counted))
    fi;
    apply(me.held_in, me.held);

    /* No reuse before fencing: a node serves the compute node until it applies its doom. */
    for (j : 0 .. NODES - 1) {
        assert(!(me.items & FENCE) || has(KEPT_TO) && !keeps(me.view, j) ||
               node[j].ended || node[j].items & DOOM)
    }
    j = 0
}

/* ---- The store ---- */

/* A read that could change nothing is left out. */
#define is_news (store < 0 -> store == -me.nonce && !me.placed : store > 0 && \
                 (number(store) > number(me.view) || \
                  number(store) == number(me.view) && coordinator(me.view) == i && !me.leading))

inline take_answer() {
    me.placed = me.nonce && me.answer == -me.nonce;
    if
    :: me.placed && !me.nonce_era -> me.era++; me.nonce_era = me.era
    :: me.answer > 0 && number(me.answer) >= number(me.view) ->
        if
        :: number(me.answer) > number(me.view) -> learn(me.answer)
        :: else
        fi;
        if
        :: number(me.answer) == number(me.view) && coordinator(me.view) == i ->
            me.leading = 1;
            /* Whoever has one view of a number takes no other. Only eras are for this. */
            assert(number(me.view) != number(highest_led) || me.view == highest_led ||
                   without && has(ERA));
            highest_led = (number(me.view) > number(highest_led) -> me.view : highest_led);
            if
            :: is_entering && !is_offering -> prepare(0)
            :: else
            fi
        :: else
        fi
    :: else
    fi;
    me.answer = 0
}

/* Unless the store forgets, a late answer only makes a coordinator of the past, as waiting does. */
inline ask() {
    me.answer = store;
#if !FORGETS
    take_answer()
#endif
}

inline swap(before, after, fails) {
    if
    :: fails -> late_expect = before; late_value = after; lates++
    :: else -> store = (store == before -> after : store); ask()
    fi
}

/* The coordinator takes @k in or drops it. Another keeper can only drop the coordinator. */
#define may_propose (may_ask && proposals < PROPOSALS && (number(me.view) & 3) < 3 && \
                     (me.leading && (keeps(me.view, k) || !peer.ended) || coordinator(me.view) == k))

inline propose(is_late) {
    proposals++;
    next = renumbered(me.view, number(me.view) + 1, i);
    next = (keeps(next, k) -> without(next, k) : with(next, k));
    /* To drop the living takes the failure timeout, which outlasts any lease. */
    for (j : 0 .. NODES - 1) {
        if
        :: KILLS && !peer.ended && !keeps(next, k) && !keeps(next, j) -> me.dropped[j] = number(next)
        :: else
        fi
    }
    j = 0;
    swap(me.view, next, is_late)
}

/* ---- Restoring ---- */

#define may_hold_place (may_ask && placeholders < PLACEHOLDERS && me.era < 3 && \
                        (store <= 0 || number(store) < number(me.view)))

inline hold_place() {
    placeholders++;
    me.nonce = (has(NONCE) -> placeholders : 1);
    me.nonce_era = 0;
    me.placed = 0;
    me.attested = 0;
    me.confirmed = BIT(i);
    store = -me.nonce;
    me.answer = store
}

inline confirm() {
    peer.answer = (has(VOIDING) -> 0 : peer.answer);
    peer.placed = peer.placed && !has(VOIDING);
    peer.leading = peer.leading && !has(YIELDING);
    peer.era = (me.nonce_era > peer.era -> me.nonce_era : peer.era);
    if
    :: number(peer.view) > number(me.view) -> me.attested = peer.view
    :: else -> me.confirmed = me.confirmed | BIT(k)
    fi
}

inline take_attested() {
    if
    :: me.placed && number(me.attested) > number(me.view) -> me.leading = 0; learn(me.attested)
    :: else
    fi;
    me.attested = 0
}

#define may_restore (may_ask && me.placed && me.nonce_era > era_of(me.view) && \
                     (!has(CONFIRMING) || all_in(me.confirmed | excused)))

inline restore(is_late) {
    next = renumbered(me.view, (has(ERA) -> 4 * me.nonce_era : number(me.view) + 1), i);
    me.placed = 0;
    swap(-me.nonce, next, is_late)
}

/* ---- What a node may do ---- */

/* What nobody can learn from it is cleared, which makes for fewer states. */
inline end_node() {
    me.ended = 1;
    me.answer = 0;
    me.attested = 0;
    me.era = 0;
    me.nonce = 0;
    me.nonce_era = 0;
    me.confirmed = 0;
    me.placed = 0;
    me.holders = 0
}

#define is_idle (me.leading && !is_offering && !is_entering)

/* With the node @k. What that sent before it ended may still arrive. */
proctype deal(byte i; byte k) {
end:
    do
    :: d_step { !me.ended && may_propose -> propose(0) }
    :: d_step { !me.ended && may_propose && lates < LATES -> propose(1) }
    :: d_step {
        !me.ended && !peer.ended && me.placed && keeps(me.view, k) && !(me.confirmed & BIT(k)) ->
        confirm()
    }
    :: d_step { !me.ended && peer.leading && !is_told -> adopt(peer.view) }
    :: d_step { !me.ended && peer.leading && is_told && is_behind -> catch_up() }
    :: d_step { !me.ended && may_hold -> hold() }
    od
}

proctype act(byte i) {
end:
    do
    :: d_step { !me.ended && !me.answer && is_news -> ask() }
    :: d_step { !me.ended && me.answer -> take_answer() }
    :: d_step { !me.ended && me.attested -> take_attested() }
    :: d_step { !me.ended && may_hold_place -> hold_place() }
    :: d_step { !me.ended && may_restore -> restore(0) }
    :: d_step { !me.ended && may_restore && lates < LATES -> restore(1) }
    :: d_step {
        !me.ended && is_idle && writes < WRITES && !(me.items & BIT(i)) ->
        writes++;
        prepare(BIT(i))
    }
    :: d_step {
        !me.ended && is_idle && FENCES && !(me.items & FENCE) ->
        prepare((me.items & DOOM || !has(TWO_BATCHES) -> DOOM | FENCE : DOOM))
    }
    :: d_step { !me.ended && me.leading && must_extend -> prepare(0) }
    :: d_step { !me.ended && me.leading && may_commit -> commit() }
    :: d_step { !me.ended && kills < KILLS -> kills++; end_node() }
    od
}

init {
    atomic {
        c_code { without = getenv("WITHOUT") ? atoi(getenv("WITHOUT")) : 0; };
        store = (BIT(FOUNDERS) - 1) << 6;
        highest_led = store;
        node[0].leading = 1;
        for (j : 0 .. NODES - 1) {
            node[j].view = store;
            run act(j);
            run deal(j, (j + 1) % NODES);
#if NODES == 3
            run deal(j, (j + 2) % NODES)
#endif
        }
        j = 0
    }
end:
    do
    :: d_step { store && forgets < FORGETS -> forgets++; store = 0 }
    :: d_step {
        late_value ->
        store = (store == late_expect -> late_value : store);
        late_expect = 0;
        late_value = 0
    }
    od
}
