"""Which releases to try, and what their answers mean. Nothing here installs or runs anything."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from bisect_tool.search.probes.halving import first_bad
from bisect_tool.search.result import Answer

Ask = Callable[[str], Answer]
SWAPPED = {Answer.GOOD: Answer.BAD, Answer.BAD: Answer.GOOD, Answer.UNTESTABLE: Answer.UNTESTABLE}


@dataclass(frozen=True)
class Edge:
    """Where the fault ends, in one direction."""

    wrong: str
    """The furthest release that is known to be wrong."""
    right: str | None
    """The nearest beyond it that is right."""
    untried: int
    """The releases between the two, or beyond `wrong`, none of which gave an answer."""


def find_edge(bad: str, outward: Iterable[str], ask: Ask) -> Edge:
    """Try the releases 1, 2, 4, 8, ... away until one is right, then halve the gap."""
    remaining, known = iter(outward), [bad]
    wrong, distance = 0, 1
    while True:
        known += islice(remaining, distance + 1 - len(known))
        position = min(distance, len(known) - 1)
        answer = ask(known[position]) if position > distance // 2 else Answer.UNTESTABLE
        wrong = position if answer is Answer.BAD else wrong
        if answer is Answer.GOOD or position < distance:
            break
        distance *= 2
    # With no right release so far, one past the end stands in for it.
    right = position if answer is Answer.GOOD else len(known)
    wrong, right = first_bad(wrong, right, lambda position, *_: SWAPPED[ask(known[position])])
    return Edge(known[wrong], known[right] if right < len(known) else None, right - wrong - 1)


def summary_of(older: Edge, newer: Edge, newest: tuple[str, Answer]) -> str:
    span = older.wrong if older.wrong == newer.wrong else f"{older.wrong} to {newer.wrong}"
    opening = f"Right in {older.right}, wrong in {span}" if older.right else f"Wrong in {span}"
    if newer.right and newest[1] is Answer.BAD:
        verdict = f"right in {newer.right}, and wrong again in the newest, {newest[0]}: use {newer.right}."
    elif newer.right:
        verdict = f"right from {newer.right}: upgrade."
    else:
        which = "the newest that could be tried" if newer.untried else "the newest"
        verdict = f"which is {which}: " + (
            f"go back to {older.right}." if older.right else "none that was tried is right."
        )
    remarks = [
        f"The releases between {low} and {high} could not be tried."
        for edge, low, high in ((older, older.right, older.wrong), (newer, newer.wrong, newer.right))
        if edge.right and edge.untried
    ]
    if not older.right:
        remarks.append(f"Nothing older than {older.wrong} could be tried here.")
    if newer.right and newest[0] != newer.right and newest[1] is not Answer.BAD:
        outcome = "is right too" if newest[1] is Answer.GOOD else "could not be tried"
        remarks.append(f"The newest, {newest[0]}, {outcome}.")
    return " ".join([f"{opening}, {verdict}", *remarks])
