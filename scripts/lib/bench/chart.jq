# A chart of ratios as SVG: a group of bars for each task.
include "rows";

def colours: ["#1f5fa8", "#8fbbe8", "#b4530a", "#f2b982"];
def left: 140;
def span: 450;
def top: 56;
def thickness: 11;

def text($x; $y; $anchor):
    "<text x=\"\($x | round)\" y=\"\($y)\" text-anchor=\"\($anchor)\">\(@html)</text>";
def box($x; $y; $width; $height; $fill):
    "<rect x=\"\($x | round)\" y=\"\($y)\" width=\"\($width | round)\" height=\"\($height)\" "
    + "fill=\"\($fill)\"/>";

def legend($names):
    foreach ($names | to_entries[]) as $entry ({next: 12};
        {x: .next, next: (.next + 34 + 6 * ($entry.value | length))};
        .x as $x
        | box($x; 32; 12; thickness - 1; colours[$entry.key]),
          ($entry.value | text($x + 17; 41; "start")));

# Takes rows that have a .series, at most one for each task and series.
def chart($title):
    (map(.series) | distinct) as $names
    | groups(task) as $tasks
    | (($names | length) * thickness + 8) as $pitch
    | (top + ($tasks | length) * $pitch) as $bottom
    | (map(.ratio) | max) as $most
    | first((0.1, 0.25, 0.5, 1, 2, 5, 10, $most) | select($most / . <= 8)) as $step
    | ($most / $step | ceil) as $steps
    | (span / ($steps * $step)) as $scale
    | "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"640\" height=\"\($bottom + 24)\" "
      + "font-family=\"sans-serif\" font-size=\"11\" fill=\"#222\" role=\"img\">",
      "<title>\($title | @html)</title>",
      box(0; 0; 640; $bottom + 24; "#fff"),
      "<g font-size=\"13\" font-weight=\"bold\">\($title | text(12; 20; "start"))</g>",
      legend($names),
      (range($steps + 1) * $step * 100 | round / 100 | (left + . * $scale) as $x
       | box($x; top - 4; 1; $bottom - top + 4; if . == 1 then "#888" else "#e2e2e2" end),
         (tostring | text($x; $bottom + 14; "middle"))),
      ($tasks | to_entries[] | (top + .key * $pitch) as $y | .value
       | (.[0] | task | text(left - 8; $y + $pitch / 2 | floor; "end")),
         (.[] | .series as $series | ($names | index($series)) as $index
          | ($y + $index * thickness) as $y
          | (.ratio * $scale) as $length
          | box(left; $y; $length; thickness - 1; colours[$index]),
            "<g font-size=\"10\">\(.ratio | fixed(2) | text(left + $length + 5; $y + 9; "start"))</g>")),
      "</svg>";
