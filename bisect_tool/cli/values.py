"""Option values as people type them."""

import re
from collections.abc import Sequence
from typing import Any

from bisect_tool.errors import UsageError
from bisect_tool.text import parse_channels, parse_size, quoted


def parse_options(items: Sequence[str]) -> dict[str, str]:
    options = {}
    for item in items:
        key, equals, value = (part.strip() for part in item.partition("="))
        if not (equals and key.lstrip("-")):
            raise UsageError(f"--option {quoted(item)} is not understood. Expected KEY=VALUE.")
        options[key.lstrip("-")] = value
    return options


def parse_feed(items: Sequence[str]) -> dict[str, str]:
    pairs = [[part.strip() for part in item.split("=")] for item in items]
    if odd := next((item for item, pair in zip(items, pairs, strict=True) if len(pair) != 2 or not all(pair)), None):
        raise UsageError(f"--feed {quoted(odd)} is not understood. Expected OUTPUT=INPUT.")
    return dict(pairs)


def parse_shapes(items: Sequence[str]) -> dict[str, list[int]]:
    shapes = {}
    for item in items:
        name, parts = _named(item, r"[,xX×\s]+")  # noqa: RUF001
        if not all(re.fullmatch(r"[0-9]{1,12}", part) for part in parts):
            raise UsageError(f"--shape {quoted(item)} is not understood. Expected [NAME=]1,3,224,224.")
        shapes[name] = [int(part) for part in parts]
    return shapes


def parse_ranges(items: Sequence[str]) -> dict[str, tuple[float, float]]:
    ranges = {}
    for item in items:
        name, parts = _named(item, r"\.\.|[,:\s]+")
        try:
            low, high = map(float, parts * 2 if len(parts) == 1 else parts)
        except ValueError:
            raise UsageError(f"--range {quoted(item)} is not understood. Expected [NAME=]LOW,HIGH.") from None
        ranges[name] = low, high
    return ranges


def parse_preprocessing(fit: str | None, mean: str | None, scale: str | None, bgr: bool) -> dict[str, Any]:
    """Keywords for `Preprocessing`, of those that were given."""
    given = {
        "fit": fit and fit.lower(),
        "mean": None if mean is None else parse_channels("--mean is", mean),
        "scale": None if scale is None else parse_channels("--scale is", scale),
        "bgr": bgr,
    }
    return {key: value for key, value in given.items() if value}


def parse_memory(text: str | None) -> int | None:
    try:
        return None if text is None else parse_size(text)
    except ValueError as error:
        raise UsageError(f"--memory: {error}") from None


def _named(item: str, separators: str) -> tuple[str, list[str]]:
    name, _, value = item.rpartition("=")
    return name.strip(), [part for part in re.split(separators, value.strip(" []()")) if part]
