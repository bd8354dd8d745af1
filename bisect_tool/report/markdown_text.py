"""Text put into GitHub's Markdown so that it stays text: no markup, link, mention or issue reference."""

import re
from collections.abc import Iterable, Sequence

from bisect_tool.text import printable

TEXT_LIMIT = 1_000
LINE_LIMIT = 400
# A quoted name with the punctuation around it, or else any word.
TOKEN = re.compile(r"(?<!\S)(\(?)'([^']+)'([).,:;]*)(?!\S)|\S+")
PLAIN_WORD = re.compile(r"""(?!.*(?:www\.|gh-\d))(?:[^\W_]|[-+=/.,;?%()'"…]|(?<=[^\W_])_(?=[^\W_]))+:?""", re.I)
BLOCK_MARKER = re.compile(r"^(?:\d+(?=[.)](?:\s|$))|(?=[-+=]))")


def escaped(text: str) -> str:
    """GitHub finds mentions and references after it has resolved backslashes. Only in code does it leave them be."""

    def token(found: re.Match[str]) -> str:
        if found[2]:
            return found[1] + _span(found[2]) + found[3]
        if PLAIN_WORD.fullmatch(found[0]):
            return found[0]
        word = found[0].rstrip(".,;") or found[0]
        return _span(word) + found[0][len(word) :]

    return BLOCK_MARKER.sub(r"\g<0>\\", TOKEN.sub(token, printable(text, TEXT_LIMIT).strip()), count=1)


def code(text: str) -> str:
    return _span(printable(text, LINE_LIMIT))


def fenced(text: str, language: str = "text") -> str:
    body = "\n".join(printable(line, LINE_LIMIT) for line in text.splitlines())
    fence = "`" * max(3, _longest_ticks(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(line)}" for line in lines)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = ([cell(each) for each in row] for row in rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in (headings, ["---"] * len(headings), *cells))


def cell(text: str) -> str:
    return code(text).replace("|", "\\|") if text else ""


def _span(text: str) -> str:
    longest = _longest_ticks(text)
    # A parser drops one space from each end, if both have one.
    pad = " " if longest or (text.strip() and text[0] == text[-1] == " ") else ""
    fence = "`" * (longest + 1)
    return f"{fence}{pad}{text or ' '}{pad}{fence}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall(r"`+", text)), default=0)
