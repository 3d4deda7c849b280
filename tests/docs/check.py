#!/usr/bin/env python3
"""Usage: tests/docs/check.py [CHECK...]
       tests/docs/check.py --extract PAGE FOLDER

Checks the manual against the tree, with no build. The checks, all by default:

  blocks    each fenced block is an excerpt of a file, or has a test in tests/docs/pages
  links     each link leads to a file, and to a heading in it
  names     each rdmx_ or RDMX_ name, and each path into the tree, exists
  messages  each message that docs/troubleshooting.md quotes is in the product

--extract writes each block of PAGE that has a test to a file of that name in FOLDER.
"""
import functools
import re
import sys
import textwrap
from collections import namedtuple
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PRODUCT = ("include", "src", "compat", "sim", "tools", "bench", "scripts")
TREE = PRODUCT + ("cmake", "docs", "examples", "tests", ".ci")

Block = namedtuple("Block", "line label text")
FENCE = re.compile(r"^ *(`{3,}|~{3,})(.*)\n((?:.*\n)*?) *\1 *$", re.M)


def read(path):
    return path.read_text(encoding="utf-8", errors="replace")


def files(*folders):
    return [path for folder in folders for path in sorted((ROOT / folder).rglob("*"))
            if path.is_file()]


def pages():
    """All but docs/api, which comes from the headers: reference.sh tests that."""
    return sorted(ROOT.glob("*.md")) + [path for path in files("docs") if path.suffix == ".md"
                                        and path.parent != ROOT / "docs/api"]


def matches(pattern, text):
    """Each match, after the number of its line."""
    for match in re.finditer(pattern, text):
        yield text.count("\n", 0, match.start()) + 1, match


def prose(page):
    """The page with its blocks blanked out."""
    return FENCE.sub(lambda block: "\n" * block[0].count("\n"), read(page))


def blocks(page):
    for line, match in matches(FENCE, read(page)):
        label = "".join(match[2].split()[1:2])
        yield Block(line, label, textwrap.dedent(match[3]))


def is_excerpt(block, source):
    """Whether the block's lines are in the source, where a line of ... skips any number."""
    def squeeze(text):
        return "".join(f"\n{' '.join(line.split())}\n" for line in text.split("\n") if line.strip())

    return in_order(squeeze(block).split("\n...\n"), squeeze(source))


def in_order(parts, text):
    for part in parts:
        if part not in text:
            return False
        text = text[text.index(part) + len(part):]
    return True


def check_blocks(page):
    tests = ROOT / f"tests/docs/pages/{page.stem}.sh"
    functions = re.findall(r"^(\w+)\(\)", read(tests), re.M) if tests.exists() else []
    seen = set()
    for line, _ in matches(r"(?m)^[ >]*(```|~~~)", prose(page)):
        yield line, "this fence is not closed, or is inside a quotation"
    for line, label, text in blocks(page):
        if not label:
            yield line, "nothing checks this block; see docs/testing.md#the-manual"
        elif "/" in label:
            if not (ROOT / label).is_file() or not is_excerpt(text, read(ROOT / label)):
                yield line, f"this block is no excerpt of {label}"
        elif label not in functions:
            yield line, f"{tests.relative_to(ROOT)} has no function {label}"
        elif label in seen:
            yield line, f"an earlier block is named {label} too"
        seen.add(label)


def anchors(page):
    """The names that GitHub gives the headings."""
    names = []
    for heading in re.findall(r"^#+ (.*)", prose(page), re.M):
        names.append(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-"))
    return {name + (f"-{n}" if (n := names[:i].count(name)) else "") for i, name in enumerate(names)}


def check_links(page):
    known = {}
    for line, link in matches(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)]*))?\)", prose(page)):
        target = page.parent / link[1] if link[1] else page
        if not target.exists():
            yield line, f"there is no {link[1]}"
        elif link[2]:
            if target not in known:
                known[target] = anchors(target)
            if link[2] not in known[target]:
                yield line, f"{target.name} has no heading #{link[2]}"


NAME = r"\b(?:rdmx|RDMX)_\w+"


@functools.cache
def defined_names():
    """A call or a type must be public. A variable may be anywhere in the code."""
    names = set()
    for path in files(*TREE) + [ROOT / "CMakeLists.txt"]:
        folder = path.relative_to(ROOT).parts[0]
        if folder == "docs" or "tests/docs" in path.as_posix():
            continue
        public = folder in ("include", "compat", "cmake", "examples")
        names.update(name for name in re.findall(NAME, f"{path.name} {read(path)}")
                     if public or name.isupper())
    return names


def check_names(page):
    for line, name in matches(rf"({NAME})(\*?)", re.sub(r"\]\([^)\s]*\)", "]", read(page))):
        if name[1] not in defined_names() and not (
                name[2] and any(known.startswith(name[1]) for known in defined_names())):
            yield line, f"{name[1]} does not exist"
    folders = "|".join(re.escape(folder) for folder in TREE if folder != "include")
    for line, path in matches(rf"`((?:{folders})/[\w./-]*)[` ]", prose(page)):
        # Capitals stand for a name of the reader's, and sherman.md tells of other projects' trees.
        if not (ROOT / path[1]).exists() and path[1].islower() and page.stem != "sherman":
            yield line, f"{path[1]} does not exist"


def sentences():
    """The product's string literals, with neighbours joined, and its scripts."""
    literal = r'"((?:[^"\\\n]|\\.)*)"'
    for path in files(*PRODUCT):
        text = read(path)
        if path.suffix not in (".c", ".h", ".cpp"):
            yield text
            continue
        text = re.sub(r"""(?s)/\*.*?\*/|'\\?.'|("(?:[^"\\\n]|\\.)*")""", r"\1", text)
        for run in re.finditer(rf"(?:{literal}(?:\s|PRI\w+)*)+", text):
            yield "".join(re.findall(literal, run[0])).replace('\\"', '"')


def check_messages(page):
    if page.name != "troubleshooting.md":
        return
    known = list(sentences())
    text = read(page).partition("## With no message")[0]
    rows = list(matches(r"(?m)^\| (?!Message \|)(.*?) \|", text))
    if not rows:
        yield 1, "no message is quoted"
    for line, cell in rows:
        quotes = re.findall(r"`([^`]+)`", cell[1])
        if not quotes:
            yield line, "this row quotes no message"
        for quote in quotes:
            if not any(in_order(quote.split("…"), sentence) for sentence in known):
                yield line, f"the product no longer says: {quote}"


CHECKS = {"blocks": check_blocks, "links": check_links, "names": check_names,
          "messages": check_messages}


def extract(name, folder):
    for page in pages():
        for block in blocks(page) if page.stem == name else ():
            if block.label and "/" not in block.label:
                Path(folder, block.label).write_text(block.text, encoding="utf-8")


def main(args):
    if args in (["-h"], ["--help"]):
        print(__doc__, end="")
        return 0
    if len(args) == 3 and args[0] == "--extract":
        extract(*args[1:])
        return 0
    if not set(args) <= set(CHECKS):
        print(f"check.py: the checks are {', '.join(CHECKS)} (see --help)", file=sys.stderr)
        return 2
    findings = [f"{page.relative_to(ROOT)}:{line}: {problem}"
                for check in args or CHECKS for page in pages()
                for line, problem in CHECKS[check](page)]
    for finding in findings:
        print(finding, file=sys.stderr)
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
