"""Usage: man_pages.py FOLDER PROGRAM...

Writes a man page from the --help of each program, and of each command that it lists under
"Commands:". A help text is its usage, then paragraphs, of which the first starts with a summary.
"Title:" starts a section, and an indented line is a term, a gap and its meaning.
"""
import re
import subprocess
import sys
from pathlib import Path

NOTICE = r'.\" Written by scripts/reference from --help. Edit that, not this.'
TITLE = re.compile(r"([A-Z][a-z]+(?: [a-z]+)?):\s")


def help_of(command):
    return subprocess.run([*command, "--help"], check=True, stdout=subprocess.PIPE, timeout=60,
                          encoding="utf-8").stdout


def roff(text):
    text = text.replace("\\", r"\e").replace("'", r"\(aq")
    text = re.sub(r"(?<![\w-])--?[A-Za-z][\w-]*|\$?\bRDMX_\w+", r"\\fB\\%\g<0>\\fP", text)
    return re.sub(r"(?m)^\.", r"\\&.", text.replace("-", r"\-"))


def terms(text):
    """Each indented term with its meaning, which may go on over lines that are indented further."""
    for item in re.findall(r"(?m)^  \S.*(?:\n   +\S.*)*", text):
        term, *meaning = re.split(r"\s{2,}", item.strip())
        yield term, " ".join(meaning)


def sections(paragraphs):
    """The paragraphs under each title. Without one, a list is the options."""
    found = {"DESCRIPTION": []}
    for paragraph in paragraphs:
        title = TITLE.match(paragraph)
        name = title[1].upper() if title else "OPTIONS" if paragraph[0] == " " else "DESCRIPTION"
        found.setdefault(name, []).append(paragraph[title.end():] if title else paragraph)
    return found


def paragraph_lines(paragraph):
    if text := re.split(r"(?m)^  ", paragraph)[0].strip():
        yield from (".PP", roff(text))
    for term, meaning in terms(paragraph):
        yield from (".TP", rf"\fB{roff(term)}\fR", roff(meaning)) if meaning else \
            (".PP", ".EX", roff(term), ".EE")


def page_lines(name, summary, text, others):
    usage, *paragraphs = text.strip().split("\n\n")
    yield from (NOTICE, f'.TH {name.upper()} 1 "" rdmx "rdmx manual"', ".nh", ".ad l", ".SH NAME")
    yield rf"{roff(name)} \- {roff(summary[0].lower() + summary[1:])}"
    yield from (".SH SYNOPSIS", ".nf", roff(re.sub(r"(?m)^(?:[Uu]sage:)? +", "", usage)), ".fi")
    for title, body in sections(paragraphs).items():
        lines = [line for paragraph in body for line in paragraph_lines(paragraph)]
        if lines:
            yield from (f".SH {title}", *lines[lines[0] == ".PP":])
    yield from (".SH SEE ALSO", ",\n".join(f".BR {roff(other)} (1)" for other in others), ".PP")
    yield "The manual starts at\n.I share/doc/rdmx/README.md\nunder the prefix of the installation."


def main(folder, *programs):
    commands = {}
    for program in programs:
        name, text = Path(program).name, help_of([program])
        commands[name] = re.split(r"[.,:]\s", text.split("\n\n")[1] + " ")[0], text
        for paragraph in sections(text.split("\n\n")).get("COMMANDS", ()):
            for command, summary in terms(paragraph):
                commands[f"{name}-{command}"] = summary, help_of([program, command])
    for name, (summary, text) in commands.items():
        lines = page_lines(name, summary, text, sorted(set(commands) - {name}))
        Path(folder, f"{name}.1").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
