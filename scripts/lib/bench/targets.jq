# Gives each row of $suite its ratio, and those that have a target its name, bounds and verdict.
include "rows";

# Above 1, times favour rdmx and counts favour the peer.
def with_ratio: .ratio = (if .unit == "ns" then .theirs / .ours else .ours / .theirs end);

# Sets $target on the one row of each case that is beside the best of its eligible peers.
def aim(eligible; $target):
    (map(select(eligible)) | groups(.case) | map(min_by(.theirs))) as $best
    | map(if IN($best[]) then . + $target else . end);

def is_small: task | test("^((read|write) ([0-9]+ B|1 KiB)|CAS|FAA)$");
def is_large: task | test(" (64 KiB|[0-9]+ MiB)$");
def is_composite: task | IN("masked CAS", "CAS+read", "write+CAS");

def geometric_mean(value): map(value | log) | add / length | exp * 100 | round / 100;

def with_means:
    . + (map(select(is_small and .peer != "memcpy")) | groups(.case) | map(min_by(.theirs))
         | groups(way) | map(select(length > 1) | {
             case: "geometric mean, \(.[0] | way)", unit: "ns", ours: geometric_mean(.ours),
             peer: "best peers", theirs: geometric_mean(.theirs)}));

# The peers' calls finish in line and make no completion, so the blocking way is the like one.
def shm:
    with_means
    | aim(way == "blocking" and is_small and .peer != "memcpy";
          {target: "Up to 1 KiB, CAS and FAA, beside the best peer", at_least: 1.25})
    | aim(.case == "geometric mean, blocking"; {target: "Their geometric mean", at_least: 1.5})
    | aim(way == "blocking" and is_large and .peer == "memcpy";
          {target: "64 KiB and more, beside memcpy", at_least: 0.95})
    | aim(way == "blocking" and is_composite and (.peer | startswith("UCX"));
          {target: "Masked CAS, CAS+read and write+CAS, beside UCX", at_least: 2});

def mlx5:
    aim(way == "polled, shared"; {target: "Shared library", at_most: 0.40})
    | aim(way == "polled, LTO"; {target: "Static with LTO", at_most: 0.25})
    | aim(way == "global address, shared"; {target: "By global address, shared", at_most: 0.60})
    | aim(way == "global address, LTO"; {target: "By global address, LTO", at_most: 0.45});

def rxe:
    reduce (["polled", "Latency"], ["polled, 16 in flight", "Rate"]) as [$way, $what] (.;
        aim(way == $way and .peer == "libibverbs";
            {target: "\($what), beside hand-written verbs", at_least: 0.95})
        | aim(way == $way and .peer == "perftest";
              {target: "\($what), beside perftest", at_least: 0.95}));

def ycsb:
    aim(.peer == "limit"; {target: "Round trips, beside their limits", at_most: 1})
    | aim(.peer == "one thread"; {target: "Workload C, two threads beside one", at_least: 1.8})
    | aim(.peer | endswith(" records");
          {target: "Round trips, beside a tenth of the records", at_least: 0.99, at_most: 1.01});

def alloc:
    aim(.unit == "instructions"; {target: "Instructions, beside their limit", at_most: 1})
    | aim(.unit == "round trips"; {target: "Round trips, beside their limit", at_most: 1});

if $suite == "shm" then shm
elif $suite == "mlx5" then mlx5
elif $suite == "rxe" then rxe
elif $suite == "alloc" then alloc
elif $suite == "ycsb" then ycsb
else . end
| .[] | with_ratio
| if .target then .met = (.ratio >= (.at_least // 0) and .ratio <= (.at_most // infinite)) else . end
| .ratio |= (. * 10000 | round / 10000)
