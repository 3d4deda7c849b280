# The runs of the views suite, as figures with their targets.
def median: sort | .[length / 2 | floor];
def rounded: . * 100 | round / 100;
def named($name): map(select(.name == $name));

def killed($name; $node): named($name) | map(.ms)
    | {case: "a killed \($node) is out of the view", value: median, unit: "ms", at_most: 20,
       note: "the slowest of \(length) took \(max | rounded)"};

def compared($case; time): (named("ours") | map(time) | median) as $ours
    | (named("theirs") | select(length > 0) | map(time) | median) as $theirs
    | {case: $case, value: ($ours / $theirs), unit: "times the other build's time",
       note: "\($ours | round) ms against \($theirs | round)"};

def figures:
    killed("compute"; "compute node"), killed("memory"; "memory node"), killed("coordinator"; "coordinator"),
    compared("joining"; .join_ms) + {at_most: 1},
    compared("joining and opening a worker"; .join_ms + .connect_ms),
    (named("messages") as [$small, $large]
     | {case: "the coordinator's messages, \($large.nodes) nodes over \($small.nodes)",
        value: ($large.messages / $small.messages), unit: "times", at_most: 15,
        note: "\($large.messages) against \($small.messages), with heartbeats"});

figures
| if $json then . else
    "\(.case): \(.value | rounded) \(.unit) (\(.note))"
    + if .at_most then "; at most \(.at_most): \(if .value <= .at_most then "met" else "missed" end)" else "" end
  end
