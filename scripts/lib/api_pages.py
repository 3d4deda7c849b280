"""Usage: api_pages.py FOLDER HEADER...

Writes a Markdown page for each header, and an index. In a header, the first /** comment */ is the
introduction, /* ---- Title ---- */ starts a section, and blank lines part the entries: each a
/** comment */, if any, and the declarations that it describes.
"""
import re
import sys
import textwrap
from collections import namedtuple
from pathlib import Path

NOTICE = "<!-- Written by scripts/reference from the public headers. Edit those, not this. -->"

Entry = namedtuple("Entry", "section names comment code")
Header = namedtuple("Header", "path introduction entries")

DECLARATION = re.compile(r"""
      ^\#define\ (?P<macro>\w+)
    | ^(?P<type>(?:struct|enum|union)\ \w+)\ \{
    | ^typedef\ [^(]*?\(?\*?(?P<typedef>rdmx_\w+)\)?[(;]
    | ^extern\ .*\b(?P<variable>rdmx_\w+);
    | ^(?:\w[^(\n]*\b)?(?P<function>rdmx_\w+)\(""", re.M | re.X)

# What a header has for the compiler alone: its guard, conditionals, includes and opaque handles.
SCAFFOLDING = re.compile(r"""
      ^(?:/\*\ .*\n)?\#if.*\n(?:(?!\#if).*\n)*?\#endif\n
    | ^\#(?:ifndef.*\n\#define|endif|include|pragma).*\n
    | ^struct\ \w+;\n""", re.M | re.X)


def paragraphs(text):
    """Splits at the blank lines that are outside braces."""
    paragraph = ""
    for piece in text.split("\n\n"):
        paragraph += piece + "\n\n"
        if paragraph.count("{") == paragraph.count("}"):
            if paragraph.strip():
                yield paragraph.strip()
            paragraph = ""


def split_comment(text):
    """The text of a leading /** comment */, and what follows it."""
    match = re.match(r"(?s)/\*\*(.*?)\*/\n?", text)
    if not match:
        return "", text
    return re.sub(r"(?m)^ \* ?", "", match[1]).strip(), text[match.end():]


def parse(path):
    text = path.read_text(encoding="utf-8")
    introduction, text = split_comment(text[text.index("/**"):])
    section, entries = "", []
    for paragraph in paragraphs(SCAFFOLDING.sub("", text)):
        if title := re.fullmatch(r"/\* -+ (.*) -+ \*/", paragraph):
            section = title[1]
            continue
        for part in filter(None, re.split(r"(?m)^(?=/\*\*)", paragraph)):
            comment, code = split_comment(part.strip())
            names = [found[found.lastgroup] + "()" * (found.lastgroup == "function")
                     for found in DECLARATION.finditer(code)]
            if code and not names:
                sys.exit(f"{path}: cannot tell what this declares:\n{code}")
            code = re.sub(r"(?s)RDMX_HEADER_FN (.*?\))\n\{.*?\n\}", r"static inline \1;", code)
            entries.append(Entry(section, names, comment, code))
    return Header(path, introduction, entries)


def page_name(header):
    return header.path.stem + ".md"


def heading(entry):
    return ", ".join(entry.names)


def anchor(title):
    return re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")


def link_targets(headers):
    """Where each name is declared, constants included."""
    targets = {}
    for header in headers:
        for entry in header.entries:
            for name in entry.names + re.findall(r"(?m)^    (RDMX_\w+)", entry.code):
                targets[name] = f"{page_name(header)}#{anchor(heading(entry))}"
    return targets


WORD = re.compile(r"""`[^`]*` | (?:(?:struct|enum)\ )?\$?\b(?:rdmx|RDMX)_\w+(?:\*|\.h|\([^)]*\))?
                      | @\w+ | (?<!\w)-E[A-Z0-9]+ | \b\w+\(\) | \b\w+_\w+ | [*<>|]""", re.X)


def markup(text, targets):
    def word(match):
        name = match[0]
        if name[0] == "`":
            return name
        if len(name) == 1:
            return "\\" + name
        code = f"`{name.lstrip('@')}`"
        return f"[{code}]({targets[name]})" if name in targets else code

    return WORD.sub(word, " ".join(text.split()))


def prose(comment, targets):
    """Paragraphs. An indented one is a list, whose lines may start with a term and a gap."""
    for index, paragraph in enumerate(filter(None, comment.split("\n\n"))):
        if paragraph.startswith("  "):
            items = re.split(r"\n(?=\S)", textwrap.dedent(paragraph))
            yield "\n".join("- " + markup(re.sub(r"^(\S+)  +", r"\1: ", item), targets)
                            for item in items)
        else:
            text = markup(paragraph.replace("\nReturns ", "\0Returns "), targets)
            if index:  # it may start with a title, such as "Threads."
                text = re.sub(r"^(\w+(?: \w+)?\.) ", r"**\1** ", text)
            yield from text.split("\0")


def header_page(header, targets):
    yield f"# rdmx/{header.path.name}"
    yield from prose(header.introduction, targets)
    section = None
    for entry in header.entries:
        if entry.section != section:
            section = entry.section
            yield f"## {section or 'General'}"
        here = f"{page_name(header)}#{anchor(heading(entry))}"
        text = prose(entry.comment, {name: at for name, at in targets.items() if at != here})
        code = f"```c\n{entry.code}\n```"
        if entry.code:
            yield f"### {heading(entry)}"
            yield from (code, *text) if "()" in heading(entry) else (*text, code)
        else:
            yield from text


def index_page(headers, targets):
    yield "# API reference"
    yield ("Every call, type and constant of the public headers. [Concepts and ordering]"
           "(../concepts.md) has the model behind them, and [Moving from Sherman](../sherman.md) "
           "the `Rdma.h` dialects.")
    for header in headers:
        yield f"## [rdmx/{header.path.name}]({page_name(header)})"
        yield next(prose(header.introduction, targets))
        sections = {}
        for entry in header.entries:
            sections.setdefault(entry.section or "General", []).extend(
                f"[`{name}`]({targets[name]})" for name in entry.names)
        for section, links in sections.items():
            yield f"**{section}:**\n" + ",\n".join(links)


def main(folder, *paths):
    headers = [parse(Path(path)) for path in sorted(paths)]
    targets = link_targets(headers)
    pages = {page_name(header): header_page(header, targets) for header in headers}
    pages["README.md"] = index_page(headers, targets)
    for name, parts in pages.items():
        Path(folder, name).write_text("\n\n".join([NOTICE, *parts]) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
