"""Names and messages from models and converters, made safe and short enough to show."""

import re
from collections.abc import Iterable
from contextlib import suppress

from bisect_tool.errors import UsageError

NAME_LIMIT = 200


def printable(text: str, limit: int | None = None) -> str:
    """One line, with control and direction characters spelled out, and its middle dropped past `limit`."""
    if limit is not None and len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-(limit // 2 - 1) :]}"
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def plain_log(text: str) -> str:
    """A program's output, safe to `cat`: colours are dropped, and other control characters are spelled out."""
    lines = re.split(r"\r\n?|\n", re.sub(r"\x1b\[[0-9;]*m", "", text))
    return "\n".join(line if line.isprintable() else "\t".join(map(printable, line.split("\t"))) for line in lines)


def quoted(name: str) -> str:
    return f"'{printable(name, NAME_LIMIT)}'"


def listed(items: Iterable[str], most: int = 6) -> str:
    items = list(items)
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    """As in `0.012%`, `86%`, or for what is far past the whole, `240 times`."""
    if share >= 10:
        return f"{float(f'{share:.2g}'):,.0f} times"
    return "under 0.0001%" if 0 < share < 1e-6 else f"{float(f'{100 * share:.3g}'):g}%"


def shape_text(shape: Iterable[int | str | None]) -> str:
    return "[" + ",".join("?" if size is None else printable(str(size), 40) for size in shape) + "]"


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", text.strip().lower())
    if not found:
        raise ValueError(f"{quoted(text)} is not a size. Expected one like 500MB or 4GB.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " "))


def parse_channels(where: str, text: str) -> tuple[float, ...]:
    """A mean or a scale: one number or fraction, or one for each channel."""
    parts = [part.partition("/") for part in re.split(r"[,;\s]+", re.sub(r"\s*/\s*", "/", text.strip("[]() ")))]
    with suppress(ValueError, ZeroDivisionError):
        if len(parts) in (1, 3, 4):
            return tuple(float(above) / float(below if line else 1) for above, line, below in parts)
    raise UsageError(
        f"{where} {quoted(text)}. Expected a number for each channel, with decimal points: 0.5,0.5,1/0.225"
    )
