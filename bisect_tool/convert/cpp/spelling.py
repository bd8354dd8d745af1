"""Values, types and names as C++ source. Text from a model only ever becomes a string literal or a plain word."""

import math
import re
from collections.abc import Iterable

FLOATS = {"float16": "_Float16", "float32": "float", "float64": "double"}
LONGEST_NAME = 60  # It is also a file's.


class NoCpp(Exception):
    """A setting or a type has no known form in C++, so a program could give other answers than run.py."""


def literal(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int():
            return "INT64_MIN" if value == -(2**63) else f"{value}{'u' * (value >= 2**63)}"
        case float():
            return repr(value) if math.isfinite(value) else f"{'-' * (value < 0)}HUGE_VAL"
        case str():
            # A hexadecimal escape would swallow the digits after it, and ?? can begin a trigraph.
            data = value.encode(errors="backslashreplace").decode("latin-1")
            return '"' + re.sub(r'[^ -~]|["\\]|(?<=\?)\?', lambda found: f"\\{ord(found[0]):03o}", data) + '"'
        case list() | tuple():
            return "{" + ", ".join(map(literal, value)) + "}"
    raise NoCpp


def type_name(dtype: str) -> str:
    if dtype in FLOATS or dtype == "bool":
        return FLOATS.get(dtype, dtype)
    if not re.fullmatch(r"u?int(8|16|32|64)", dtype):
        raise NoCpp
    return f"{dtype}_t"


def identifiers(prefix: str, names: Iterable[str]) -> dict[str, str]:
    """The prefix keeps them from keywords and macros. They differ as file names too, where case does not count."""
    given: dict[str, str] = {}
    for name in names:
        stem = word = "_".join([prefix, *re.findall("[a-z0-9]+", name[:LONGEST_NAME].lower())])
        for number in range(2, len(given) + 2):
            word = f"{stem}_{number}" if word in given.values() else word
        given[name] = word
    return given
