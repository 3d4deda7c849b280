# The benchmarks' rows, and what the text, the tables and the charts all need of them.

# A case is a task, then the way that rdmx does it.
def task: .case | split(", ")[0];
def way: .case | split(", ")[1:] | join(", ");

# Unlike unique and group_by, these keep the order of first appearance.
def distinct: reduce .[] as $item ([]; if any(. == $item) then . else . + [$item] end);
def groups(key): . as $rows | map(key) | distinct | map(. as $key | $rows | map(select(key == $key)));

def repeated($count): if $count > 0 then . * $count else "" end;

def fixed($places):
    (. * pow(10; $places) | round | tostring) as $digits
    | (("0" | repeated($places + 1 - ($digits | length))) + $digits)
    | if $places == 0 then . else .[:-$places] + "." + .[-$places:] end;

def with_commas: if length > 3 then (.[:-3] | with_commas) + "," + .[-3:] else . end;

def figure($unit):
    if $unit == "round trips" then fixed(3)
    elif . < 100 and $unit != "instructions" then fixed(1)
    else fixed(0) | with_commas end;

def percent: "\(. * 100 | fixed(0))%";

# A miss never rounds to its bound.
def ratio_text:
    (.ratio | fixed(2) | tonumber) as $rounded
    | if .met == false and ($rounded == .at_least or $rounded == .at_most)
      then .ratio | fixed(3) else .ratio | fixed(2) end;

def bound:
    if .limit then "at most \(.limit)"
    elif .at_least and .at_most then "\(.at_least | fixed(2)) to \(.at_most | fixed(2))"
    elif .at_least then "at least \(.at_least | fixed(2))"
    else "at most \(.at_most | fixed(2))" end;

# For each target: its name, its bound, the range of what that bounds, and the verdict.
def verdicts:
    map(select(.target)) | groups(.target)[]
    | map(select(.met | not)) as $missed
    | [.[0].target, (.[0] | bound),
       ([min_by(.ratio), max_by(.ratio) | if .limit then .ours | fixed(0) else ratio_text end] | distinct | join(" to ")),
       if $missed == [] then "met"
       elif length == 1 then "missed"
       else "missed in \($missed | length) of \(length)" end];
