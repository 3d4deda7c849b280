# Judged rows, for a terminal.
include "rows";

# A negative width aligns to the left.
def columns($widths):
    [., $widths] | transpose
    | map(. as [$text, $width] | (" " | repeated(($width | fabs) - ($text | length))) as $space
          | if $width < 0 then $text + $space else $space + $text end)
    | join("  ");

def line: columns([-46, 10, 6, 10, 6, 6, -6, 0]);
def spread: if . then percent else "" end;

def row:
    .unit as $unit
    | [.case, (.ours | figure($unit)), (.ours_spread | spread),
       (.theirs | figure($unit)), (.theirs_spread | spread), ratio_text,
       (if .met then "met" elif .target then "MISSED" else "" end),
       ([.peer, .peer_route // empty] | join(", "))];

(groups(.unit)[]
 | ([.[0].unit, "rdmx", "spread", "beside", "spread", "ratio", "target", "which is"], (.[] | row)
    | line), ""),
(verdicts | columns([-48, -14, -14, 0]))
