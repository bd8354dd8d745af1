"""Charts in block characters, which also read without colour."""

import math
from collections.abc import Sequence
from itertools import pairwise

from rich.console import Group, RenderableType
from rich.text import Text

from bisect_tool.compare.difference import UNBOUNDED
from bisect_tool.runs.drilldown.node_errors import Errors
from bisect_tool.runs.drilldown.tensors import HeatMap, TensorFacts, ValueHistogram
from bisect_tool.ui.node.formatting import error_style, number

RISING = " ▁▂▃▄▅▆▇█"
WIDENING = " ▏▎▍▌▋▊▉█"
# Each is for errors up to this many times the tolerance.
SHADES = ((0, "·", "dim"), (1, "░", "green"), (10, "▒", "yellow"), (100, "▓", "red"), (math.inf, "█", "red"))
MOST_WIDTH = 100
MOST_DECADES = 4


def histogram(facts: TensorFacts, width: int) -> RenderableType:
    width = min(width, MOST_WIDTH)
    parts: list[RenderableType] = []
    if facts.errors:
        parts += [Text("Elements by error", "bold"), *_error_bars(facts, width)]
    if facts.values:
        parts += [Text("Elements by value", "bold"), *_value_bars(facts.values, width)]
    return Group(*parts) if parts else _nothing(facts)


def _error_bars(facts: TensorFacts, width: int) -> list[Text]:
    most = max(each.count for each in facts.errors)
    digits = len(f"{most:,}")
    filled = [at for at, each in enumerate(facts.errors) if each.count]
    line = max(at for at, each in enumerate(facts.errors) if each.up_to <= facts.limit)
    lines = []
    for at in range(min(filled[0], line), max(filled[-1], line) + 1):
        each, last = facts.errors[at], facts.errors[at - 1].up_to
        if each.up_to >= UNBOUNDED:
            label = f"> {number(last, 2)}" if facts.limit else "unequal"
        else:
            label = f"≤ {number(each.up_to, 2)}" if each.up_to else "equal"
        eighths = math.ceil(8 * max(width - digits - 12, 1) * each.count / most)
        bar = "█" * (eighths // 8) + WIDENING[eighths % 8].strip()
        style = "green" if at <= line else error_style(each.up_to, facts.limit).removeprefix("bold ")
        lines.append(Text.assemble((f"{label:>9} ", "dim"), f"{each.count:>{digits},} ", (bar, style)))
        if at == line and facts.limit:
            lines.append(Text("tolerance " + "╌" * (width - 11), "dim"))
    return lines


def _value_bars(values: ValueHistogram, width: int) -> list[Text]:
    repeat = max(1, (width - 10) // len(values.reference))
    most = max(*values.reference, *values.target)
    lines = []
    for label, counts, style in (("reference", values.reference, "cyan"), ("target", values.target, "magenta")):
        heights = [math.ceil(16 * math.sqrt(count / most)) for count in counts]  # One peak must not hide the rest.
        for level in (1, 0):
            bars = "".join(RISING[min(max(height - 8 * level, 0), 8)] * repeat for height in heights)
            lines.append(Text.assemble((f"{'' if level else label:>9} ", "dim"), (bars, style), no_wrap=True))
    return [*lines, _axis(10, number(values.low), number(values.high), repeat * len(values.reference))]


def heat_map(facts: TensorFacts, width: int) -> RenderableType:
    if not (found := facts.heat_map):
        return _nothing(facts)
    labels = [str(row.first) if row.first == row.last else f"{row.first}-{row.last}" for row in found.rows]
    margin = max(map(len, labels)) + 1
    repeat = max(1, min(3, (width - margin) // len(found.rows[0].cells)))
    lines = [_map_title(found)]
    for label, row in zip(labels, found.rows, strict=True):
        cells = (_shade(error, facts.limit) for error in row.cells)
        lines.append(Text.assemble((f"{label:>{margin - 1}} ", "dim"), *((c * repeat, s) for c, s in cells)))
    meanings = ("equal", "ok", "over", "10x", "100x") if facts.limit else ("equal", "", "", "", "unequal")
    keys = (Text.assemble((c, s), (f" {m}", "dim")) for (_, c, s), m in zip(SHADES, meanings, strict=True) if m)
    lines.append(Text("  ").join(keys))
    if found.axis is not None:
        lines.append(Text(f"Down: axis {found.axis}. Across: the other axes.", "dim"))
    return Group(*lines)


def _map_title(found: HeatMap) -> Text:
    things = "elements" if found.axis is None else "channels"
    if not found.wrong_channels:
        return Text(f"All {found.channels:,} {things} are within the tolerance", "green")
    return Text(f"{found.wrong_channels:,} of {found.channels:,} {things} off, worst no. {found.worst_channel}", "bold")


def _shade(error: float, limit: float) -> tuple[str, str]:
    return next(((char, style) for times, char, style in SHADES if error <= times * limit), SHADES[-1][1:])


def _nothing(facts: TensorFacts) -> Text:
    difference = facts.difference
    if difference.shape != difference.target_shape:
        return Text(f"The target gives {difference}, so elements cannot be paired.")
    return Text("It has no finite values." if facts.reference else "This needs its values, which are not here.")


def growth(errors: Sequence[Errors], here: int, limit: float, width: int, height: int = 6) -> RenderableType | None:
    """Total error along the graph on a log scale, and beneath it the part that each node adds itself."""
    columns = min(min(width, MOST_WIDTH) - 8, len(errors) * 4)
    if columns < 8:
        return None
    starts = [len(errors) * column // columns for column in range(columns + 1)]
    spans = [errors[start : max(start + 1, end)] for start, end in pairwise(starts)]
    totals = [max((e.total for e in span if e.total and e.total > 0), default=0.0) for span in spans]
    owns = [max((e.own for e in span if e.own and e.own > 0), default=0.0) for span in spans]
    if sum(map(bool, totals)) * 4 < columns:
        return None
    line = math.log10(limit)
    top = min(max(math.log10(max(totals)), line + 0.1), line + MOST_DECADES)
    least = math.log10(min(filter(None, totals + owns)))
    bottom = max(min(least, line) - 0.5, line - MOST_DECADES)
    # The tolerance falls between two rows, so that each row is wholly over it or under it.
    under = min(max(round(height * (line - bottom) / (top - bottom)), 1), height - 1)
    step = max((line - bottom) / under, (top - line) / (height - under))

    def eighths(error: float) -> int:
        return max(1, math.ceil(8 * (under + (min(math.log10(error), top) - line) / step))) if error else 0

    lines = []
    for level in reversed(range(height)):
        label = number(limit * 10 ** (step * (level + 1 - under)), 2) if level in (under - 1, height - 1) else ""
        row = Text.assemble((f"{label:>7} ", "dim"), no_wrap=True)
        for total, own in zip(totals, owns, strict=True):
            whole, made = (min(max(eighths(each) - 8 * level, 0), 8) for each in (total, own))
            if made >= 4:
                row.append("▒")
            elif whole:
                row.append(RISING[whole], "red" if level >= under else "green")
            else:
                row.append("▔" if level == under - 1 else " ", "dim")
        lines.append(row)
    mark = min(range(columns), key=lambda column: abs(starts[column] - here))
    pointer = "▲ this node" if mark + 11 <= columns or mark < 10 else "this node ▲"
    lines.append(Text(" " * (8 + max(mark if pointer[0] == "▲" else mark - 10, 0)) + pointer, "bold"))
    keys = ("▒ own  ", ("█", "green"), " total, allowed  ", ("█", "red"), " too much")
    return Group(Text("Error from the first node to the last", "bold"), *lines, Text.assemble(*keys))


def _axis(margin: int, left: str, right: str, width: int) -> Text:
    return Text(" " * margin + left + right.rjust(max(width - len(left), len(right) + 1)), "dim")
