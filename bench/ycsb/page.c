/* SPDX-License-Identifier: Apache-2.0 */
#include "page.h"

#include <inttypes.h>
#include <string.h>

#include "report.h"

static const char style[] =
    ":root{color-scheme:light dark;--rule:#8884;--soft:#777}\n"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:72rem;margin:2rem auto;padding:0 1rem}\n"
    "h1{font-size:1.6rem;margin:0}h2{font-size:1.1rem;margin:1.8rem 0 .5rem}\n"
    "small{font-weight:400;overflow-wrap:anywhere}\n"
    "p{margin:.3rem 0}.rate{font-size:1.5rem;margin-top:.8rem}\n"
    ".failure{border:2px solid #d33;padding:.6rem;margin:1rem 0}\n"
    ".grid{display:grid;gap:0 2rem;align-items:start;"
    "grid-template-columns:repeat(auto-fill,minmax(min(28rem,100%),1fr))}\n"
    ".columns{columns:20rem;gap:2rem}.columns table{break-inside:avoid;margin-bottom:1rem}\n"
    ".wide{overflow-x:auto}table{border-collapse:collapse;width:100%;"
    "font-variant-numeric:tabular-nums}\n"
    "caption{text-align:left;font-weight:600}\n"
    "td,th{border-bottom:1px solid var(--rule);padding:.2rem .5rem;text-align:right}\n"
    "td{overflow-wrap:anywhere}.wide td{white-space:nowrap}.wide .text{text-align:left}\n"
    "tr>:first-child{text-align:left;padding-left:0}tbody th{font-weight:400}\n"
    "svg text{font-size:12px;fill:currentColor;text-anchor:middle}svg .y{text-anchor:end}\n"
    "path{stroke:var(--rule)}polyline{fill:none;stroke:var(--c);stroke-width:2}\n"
    "g path{stroke:var(--c);stroke-width:1.5}circle{fill:var(--c)}\n"
    ".event{--c:#d33}svg .event text{fill:var(--c)}svg .after{text-anchor:start}\n"
    ".key{margin-right:1.2rem;display:inline-block;overflow-wrap:anywhere}"
    ".key:before{content:'';display:inline-block;"
    "width:1.6rem;margin:0 .4rem .25rem 0;border-top:3px var(--line,solid) var(--c)}\n"
    ".d1{--line:dashed}polyline.d1{stroke-dasharray:7 4}"
    ".d2{--line:dotted}polyline.d2{stroke-dasharray:2 3}\n"
    ".s0{--c:#0072b2}.s1{--c:#d55e00}.s2{--c:#009e73}.s3{--c:#e69f00}.s4{--c:#a855c7}"
    ".s5{--c:#56b4e9}\n";

void page_text(FILE *out, const char *before, const char *text, const char *after)
{
    fputs(before, out);
    while (*text) {
        size_t len = utf8_length(text);

        if (len == 0 || strchr("&<>\"'", *text))
            fprintf(out, "&#%u;", (unsigned char)*text);
        else
            fwrite(text, 1, len, out);
        text += len ? len : 1;
    }
    fputs(after, out);
}

void page_count(FILE *out, uint64_t count)
{
    char digits[NAME_BYTES];
    int len = snprintf(digits, sizeof(digits), "%" PRIu64, count);

    for (int i = 0; i < len; i++)
        fprintf(out, "%s%c", i && (len - i) % 3 == 0 ? "," : "", digits[i]);
}

void page_row(FILE *out, const char *name, const char *value)
{
    page_text(out, "<tr><th>", name, "");
    page_text(out, "<td>", value, "\n");
}

void page_end_labelled(FILE *out, const char *tag)
{
    const struct time_label label = time_label();

    if (label.kind && label.model)
        page_text(out, " <small>(modelled: ", label.model, ")</small>");
    else if (label.kind)
        fputs(" <small>(" VIRTUAL_NOTE ")</small>", out);
    fprintf(out, "</%s>\n", tag);
}

void page_section(FILE *out, const char *title)
{
    page_text(out, "<section><h2>", title, "");
    page_end_labelled(out, "h2");
}

void page_begin(FILE *out, const char *label)
{
    label = label ? label : "rdmx-ycsb";
    fputs("<!DOCTYPE html>\n<html lang='en'><meta charset='utf-8'>\n"
          "<meta name='viewport' content='width=device-width,initial-scale=1'>\n",
          out);
    page_text(out, "<title>", label, "</title>\n");
    fprintf(out, "<style>\n%s</style>\n", style);
    page_text(out, "<h1>", label, "</h1>\n");
}

void page_remarks(FILE *out, const char *note, const char *what, const char *failure)
{
    if (note)
        page_text(out, "<p><b>Note:</b> ", note, "</p>\n");
    if (failure) {
        fprintf(out, "<p class='failure'><b>This %s failed:</b> ", what);
        page_text(out, "", failure, "</p>\n");
    }
}

bool page_end(FILE *out)
{
    fprintf(out, "<p><small>rdmx %s</small></p>\n</html>\n", rdmx_version());
    return !ferror(out);
}
