# The rows of $suite as the manual has them. $part is "headline", "tables" or "chart".
include "rows";
include "chart";

def table($heading; rows):
    "", (($heading, ($heading | map("---")), rows) | "| \(join(" | ")) |");

def capital: (.[:1] | ascii_upcase) + .[1:];
def by($name): map(select(way == $name));
def best: map(select(.peer != "memcpy")) | min_by(.theirs);
def ours: .unit as $unit | .ours | figure($unit);
def theirs: .unit as $unit | .theirs | figure($unit);
def spread: map(.ours_spread, .theirs_spread | values) | max | if . then percent else "" end;
def cell(text): if . then text else "" end;
def beside($peer): map(select(.peer == $peer))[0];
def named: .peer | sub("^UC(?<layer>[TP].*) (?<release>[0-9.]+)$"; "UC\(.layer) of UCX \(.release)");
def strongest($case): map(select(.case == $case)) | best;

# A row for each task, with a column for each of rdmx's $ways and then for each peer.
def grid($corner; $ways; $names; $has_spread):
    map(select(way | IN($ways[]))) | (map(.peer) | distinct) as $peers
    | table([$corner] + $names + $peers + if $has_spread then ["Spread"] else [] end;
            groups(task)[]
            | [(.[0] | task | capital), (by($ways[])[0] | cell(ours)), (beside($peers[]) | cell(theirs)),
               (select($has_spread) | [by($ways[]) | best | values] | spread)]);

def mlx5_tables:
    (("RC", "DC") as $transport
     | grid("Over \($transport)"; ["QP, \($transport)" + ("", ", prepared"), "worker, \($transport)" + ("", ", 2 nodes")];
            ["QP", "QP, prepared", "Worker", "Worker, two nodes"]; false)),
    table(["Other cases", "rdmx", "Peer", "Which is"];
          map(select(way | test("(blocking|verbs|\\.h)$")) | select(task | IN("read", "CAS+read", "checksum 1 KiB")))
          | groups(.case)[] | best | [(.case | capital), ours, theirs, .peer]);

def plain_table($heading):
    table([$heading, "rdmx", "Beside", "Which is", "Spread"];
          .[] | [.case, ours, theirs, .peer, ([.] | spread)]);

def tables:
    if $suite == "shm" then grid("Case"; ["blocking", "polled"]; ["Blocking", "Polled"]; true)
    elif $suite == "mlx5" then mlx5_tables
    elif $suite == "ycsb" then groups(.unit)[] | plain_table("Case, in \(.[0].unit)")
    else plain_table("Case") end;

def headline:
    if $suite == "mlx5" then
        "", "On the simulated ConnectX, posting and completing a 64-byte read takes:", "",
        (("RC", "DC") as $transport | strongest("read, QP, \($transport)") as $qp
         | "- Over \($transport), \($qp | ours) host instructions by the QP API and "
           + "\(strongest("read, worker, \($transport)") | ours) by global address. "
           + "The cheapest peer, \($qp | named), takes \($qp | theirs).")
    elif $suite == "shm" then
        strongest("read 64 B, blocking") | values
        | "", "On shared memory, a blocking 64-byte read by the QP API takes \(ours) ns. "
              + "The fastest peer, \(named), takes \(theirs) ns."
    else empty end;

def suite_chart:
    if $suite == "shm" then
        groups(.case) | map(if .[0] | task | test("64 KiB|MiB") then beside("memcpy") else best end | .series = way)
        | chart("shm: rate over the best peer's, or memcpy's from 64 KiB (more is better)")
    elif $suite == "mlx5" then
        map(select(way | test("^(QP|worker), [RD]C$"))) | groups(.case) | map(best | .series = way)
        | chart("ConnectX, simulated: share of the best peer's instructions (less is better)")
    else empty end;

# The stores' and the locks' own pages have the counts that no machine changes.
map(select(.peer != "limit" and .peer != "CAS spinning"))
| if $part == "chart" then suite_chart elif $part == "headline" then headline else tables end
