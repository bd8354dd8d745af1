"""The searches that everything else is built on. They know nothing of graphs."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

from bisect_tool.search.result import Answer
from bisect_tool.thresholds import MOST_UNTESTABLE

T = TypeVar("T")
R = TypeVar("R")


def first_bad(good: int, bad: int, ask: Callable[[int, int, int], Answer]) -> tuple[int, int]:
    """Narrow the gap between a good and a bad position. `ask` gets the position, and the two bounds so far.

    Invariant: `good` is good and `bad` is bad. They end up adjacent unless what lies between is untestable.
    """
    skipped: set[int] = set()
    while True:
        inside = sorted(position for position in skipped if good < position < bad)
        if len(inside) >= MOST_UNTESTABLE:
            return good, bad
        # Untestable positions come in runs, so try the middle of the widest stretch that has none.
        marks = [good, *inside, bad]
        low, high = max(pairwise(marks), key=lambda pair: pair[1] - pair[0])
        if high - low < 2:
            return good, bad
        position = (low + high) // 2
        match ask(position, good, bad):
            case Answer.GOOD:
                good = position
            case Answer.BAD:
                bad = position
            case Answer.UNTESTABLE:
                skipped.add(position)


def minimise(
    items: Sequence[T],
    holds: Callable[[list[T]], bool],
    budget: int = 200,
    announce: Callable[[list[T], Iterator[list[T]]], object] = lambda now, upcoming: None,
) -> list[T]:
    """Drop items, the last ones first, while `holds` stays true.

    Before each question, `announce` gets it and those that follow if the answers are no.

    Invariant: `holds` is true of what is kept. Unless the budget of calls runs out, no one item can be dropped.
    """
    kept = list(items)
    chunk = max(len(kept) // 2, 1)
    while len(kept) > 1:
        before = end = len(kept)
        while end > 0 and len(kept) > 1:
            start = max(end - chunk, 0)
            rest = kept[:start] + kept[end:]
            if rest:
                if (budget := budget - 1) < 0:
                    return kept
                announce(rest, _without_earlier_chunks(kept, start, chunk))
                kept = rest if holds(rest) else kept
            end = start
        if chunk == 1 and len(kept) == before:
            break
        chunk = max(min(chunk // 2, len(kept) // 2), 1)
    return kept


def _without_earlier_chunks(items: list[T], before: int, chunk: int) -> Iterator[list[T]]:
    return (items[: max(end - chunk, 0)] + items[end:] for end in range(before, 0, -chunk))


def in_halves(
    batches: list[list[T]],
    attempt: Callable[[list[list[T]]], Iterable[R]],
    is_refused: Callable[[R], bool],
    retries: float = math.inf,
    suspects_in: Callable[[list[T], R], list[T]] = lambda batch, result: [],
) -> Iterator[tuple[list[T], R]]:
    """Batches with their results. One item that is refused would hide the others, so its batch is tried in halves.

    If a refusal points at some items, each of those is tried alone instead, and the rest together.
    Invariant: each item comes once. It comes with a refusal only if it is alone, or the `retries` are used up.
    """
    while batches:
        halves: list[list[T]] = []
        for batch, result in zip(batches, attempt(batches), strict=True):
            if len(batch) > 1 and retries > 0 and is_refused(result):
                parts = [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
                if 0 < len(suspects := suspects_in(batch, result)) < retries:
                    parts = [[each for each in batch if each not in suspects], *([each] for each in suspects)]
                halves += filter(None, parts)
                retries -= len(parts)
            else:
                yield batch, result
        batches = halves
