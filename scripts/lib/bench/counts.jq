# Makes rows of the counts that bench-count prints: each of rdmx's beside its peers, or its neighbour.
include "rows";

def row($peer; $theirs):
    {case: "\(.task), \(.route)", unit: "instructions", ours: .count, peer: $peer, theirs: $theirs};

# The libraries that one of rdmx's routes competes with.
def rivals:
    if test("DC") then "^UCT dc" elif test("verbs|Rdma.h") then "^ibv_post_send"
    else "^(UCT rc|libmlx5|xxHash)" end;

def beside_peers:
    (map(select(.library != "rdmx")) | groups([.task, .library]) | map(min_by(.count))) as $peers
    | map(select(.library == "rdmx") | . as $ours | $peers[]
          | select(.task == $ours.task and (.library | test($ours.route | rivals))) as $peer
          | $ours | row($peer.library; $peer.count) + {peer_route: $peer.route});

# The tasks that do about the same work as a plainer one.
def plainer: {
    "write": "read", "CAS": "read", "readv": "read", "recv": "read",
    "read after room": "read", "read after discard": "read", "read and wait": "read",
    "read and drain": "read", "read in a section": "read",
    "writev": "write", "inline write": "write", "write_imm": "write", "send": "write",
    "send_imm": "send", "sendv": "send", "recvv": "recv",
    "FAA": "CAS", "masked CAS": "CAS", "masked FAA": "FAA",
    "wide CAS": "masked CAS", "wide FAA": "masked FAA",
    "linked CAS and read": "CAS+read", "write+CAS": "CAS+read", "write+FAA": "write+CAS",
    "16 separate reads": "16 reads", "16 writes": "16 reads"}[.] // .;

# The cases that differ from this one in one respect, the nearest first. On shm the CPU moves the
# bytes, so there a large case is no neighbour of a small one.
def neighbours:
    (.route |= sub(", (8 nodes|blocking|prepared)"; "")),
    (select(.route | test("shm") | not) | .task |= rtrimstr(" 4 KiB")),
    (.task |= plainer),
    (select(.task | endswith(" 4 KiB")) | .task |= (rtrimstr(" 4 KiB") | plainer) + " 4 KiB"),
    (.route |= sub("DC"; "RC")),
    (.route |= sub("worker"; "QP"));

# A case that has no neighbour is where the tuning starts, and stands beside itself.
def beside_neighbours:
    def name: "\(.task), \(.route)";
    (map({key: name, value: .count}) | from_entries) as $counts
    | map(name as $own | first((neighbours | name | select(. != $own and $counts[.])), $own) as $other
          | row(if $other == $own then "itself" else $other end; $counts[$other]));
