"""Lists of samples and of class names, as people save them."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from bisect_tool.errors import UsageError
from bisect_tool.inputs.formats import RAW_SUFFIXES, small_file
from bisect_tool.inputs.images import IMAGE_SUFFIXES
from bisect_tool.inputs.samples import MOST_SAMPLES
from bisect_tool.text import quoted

SUFFIXES = (*IMAGE_SUFFIXES, *RAW_SUFFIXES, ".npy", ".npz", ".pb")
SPACED = re.compile(rf"""(.+?(?:{"|".join(map(re.escape, SUFFIXES))}))["']?(?:\s+(.*))?""", re.IGNORECASE)
DELIMITERS = "\t;,|"
LABEL_HEADING = re.compile(r"label|class|target|categor|truth", re.IGNORECASE)
MOST_LINE_LENGTH = 10_000
EXPECTED = "Expected a file and its class on each line, as in: images/0001.jpg 7"


@dataclass(frozen=True)
class Row:
    """A line of a list: a file and its label."""

    line: int
    file: str
    label: str


def read_lines(path: Path) -> list[str]:
    shown = quoted(str(path))
    if not path.is_file():
        raise UsageError(f"{shown} {'is not a file' if path.exists() else 'does not exist'}.")
    try:
        lines = small_file(path).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UsageError(f"{shown} is not UTF-8 text. Save it as UTF-8.") from None
    if max(map(len, lines), default=0) > MOST_LINE_LENGTH:
        raise UsageError(f"{shown} has a line of more than {MOST_LINE_LENGTH:,} characters, which is the limit.")
    return [line.strip(" \xa0") for line in lines]


def read_list(path: Path, lines: list[str]) -> list[Row]:
    """Lines above the first that names a file are a title or a header."""
    shown = quoted(str(path))
    filled = [
        (number, line) for number, line in enumerate(lines, 1) if line.strip(f'{DELIMITERS} "') and line[0] != "#"
    ]
    starts = (
        (at, delimiter)
        for at, (_, line) in enumerate(filled)
        for delimiter in (*DELIMITERS, " ")
        if (delimiter == " " or delimiter in line) and any(map(_is_file, _cells(line, delimiter)))
    )
    start, delimiter = next(starts, (None, ""))
    if start is None:
        raise UsageError(f"{shown} names no image or tensor file. {EXPECTED}")
    if len(filled) - start > MOST_SAMPLES:
        raise UsageError(f"{shown} has more than {MOST_SAMPLES:,} samples, which is the limit.")
    header = _cells(filled[start - 1][1], delimiter) if start else []
    rows = []
    for number, line in filled[start:]:
        cells = _cells(line, delimiter)
        if (place := next((at for at, cell in enumerate(cells) if _is_file(cell)), None)) is None:
            raise UsageError(f"Line {number:,} of {shown} names no image or tensor file: {quoted(line)}. {EXPECTED}")
        others = [at for at, cell in enumerate(cells) if cell and at != place]
        if len(others) > 1:
            others = [at for at, heading in enumerate(header[: len(cells)]) if LABEL_HEADING.search(heading)]
            if len(others) != 1:
                raise UsageError(
                    f"Line {number:,} of {shown} has several columns that could be the class: {quoted(line)}. "
                    "Head one of them, and no other, with: label"
                )
        rows.append(Row(number, cells[place].replace("\\", "/"), cells[others[0]] if others else ""))
    if any(row.label for row in rows) and (bare := next((row for row in rows if not row.label), None)):
        raise UsageError(f"Line {bare.line:,} of {shown} has no class, and others have. {EXPECTED}")
    return rows


def _is_file(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter in " \t" and (delimiter == " " or "\t" not in line):  # A name may have spaces of its own.
        found = SPACED.fullmatch(line.strip())
        cells = [found[1], found[2] or ""] if found else [line]
    else:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip().strip("\"'") for cell in cells]


def read_names(path: Path, classes: int) -> list[str]:
    """One class a line, in the model's order."""
    lines = [line.strip(f"{DELIMITERS} ").strip('"') for line in read_lines(path)]
    names = [line for line in lines if line]
    if len(names) != classes:
        raise UsageError(
            f"{quoted(str(path))} has {len(names):,} names, and the model {classes:,} classes. Expected one name a "
            "line in the model's order, with no title, and with a line for the background if the model has one."
        )
    numbered = [re.fullmatch(rf"{number}\s*[\s:;,]\s*(.+)", name) for number, name in enumerate(names)]
    return [found[1].strip('"') for found in numbered if found] if all(numbered) else names
