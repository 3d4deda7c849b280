# The judged rows of $suite as docs/performance.md has them. $part is "tables" or "chart".
include "rows";
include "chart";

def table($heading; rows):
    "", (($heading, ($heading | map("---")), rows) | "| \(join(" | ")) |");

def title: task | (.[:1] | ascii_upcase) + .[1:];
def by($name): map(select(way == $name));
def best: map(select(.peer != "memcpy")) | min_by(.theirs);
def ours: .unit as $unit | .ours | figure($unit);
def theirs: .unit as $unit | .theirs | figure($unit);
def marked: if .met == false then "**\(ratio_text)**" else ratio_text end;
def spread: map(.ours_spread, .theirs_spread | values) | max | if . then percent else "" end;
def in_us: .ours /= 1000 | .theirs /= 1000;
def cell(text): if . then text else "" end;
def beside($peer): map(select(.peer == $peer))[0];

# The row of a case that counts: the one with a target, or its like in the other ways.
def deciding: if .[0] | task | test("64 KiB|MiB") then beside("memcpy") else best end;

def shm_tables:
    (map(.peer) | distinct - ["best peers"]) as $peers
    | table(["Case", "Blocking", "Polled"] + $peers + ["Ratio, blocking", "Ratio, polled", "Spread"];
            groups(task)[] | by("blocking") as $rows
            | [$rows, by("polled") | deciding] as $both
            | [(.[0] | title), ($both[] | ours), ($peers[] as $peer | $rows | beside($peer) | cell(theirs)),
               ($both[] | marked), ($both | spread)]);

def mlx5_tables:
    table(["Case", "libmlx5", "Shared library", "Static, LTO", "By global address, shared",
           "By global address, LTO"];
          groups(task)[]
          | [(.[0] | title, theirs),
             (by("polled, shared", "polled, LTO", "global address, shared", "global address, LTO")[]
              | "\(ours) (\(marked))")]);

def rxe_table($way; $heading):
    table([$heading, "rdmx", "Verbs", "Ratio", "perftest", "Ratio", "Spread"];
          by($way) | map(in_us) | groups(task)[]
          | [(.[0] | title, ours), (beside("libibverbs", "perftest") | cell(theirs), cell(marked)),
             spread]);

def plain_table($heading):
    table([$heading, "rdmx", "Beside", "Which is", "Ratio", "Spread"];
          .[] | [.case, ours, theirs, .peer, marked, ([.] | spread)]);

def tables:
    if $suite == "shm" then shm_tables
    elif $suite == "mlx5" then mlx5_tables
    elif $suite == "rxe" then rxe_table("polled"; "One at a time"),
                              rxe_table("polled, 16 in flight"; "16 in flight")
    elif $suite == "ycsb" then groups(.unit)[] | plain_table("Case, in \(.[0].unit)")
    elif $suite == "msg-rxe" then map(in_us) | plain_table("Case")
    else plain_table("Case") end;

def suite_chart:
    if $suite == "shm" then
        groups(.case) | map(deciding | .series = way)
        | chart("shm: rate over the best peer's, or memcpy's from 64 KiB (more is better)")
    elif $suite == "mlx5" then
        map(.series = (way | sub("polled"; "QP"))) | sort_by(.series | startswith("global"))
        | chart("ConnectX, simulated: share of libmlx5's instructions (less is better)")
    elif $suite == "rxe" then
        map(select(.target and .peer == "libibverbs")
            | .series = if way == "polled" then "one at a time" else "16 in flight" end)
        | chart("Soft-RoCE: rate over hand-written verbs' (more is better)")
    else empty end;

# The stores' and the locks' own pages have the counts that no machine changes.
map(select(.peer != "limit" and .peer != "CAS spinning"))
| if $part == "chart" then suite_chart
  else (select(any(.target)) | table(["Target", "Bound", "Ratios", "Verdict"]; verdicts)), tables end
