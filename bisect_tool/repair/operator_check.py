"""What a target has, learnt by experiment: one node of each form in a model is converted alone.

That finds every operator that blocks a conversion in one go, where a search of the whole model finds the first.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bisect_tool.graph.model import Node
from bisect_tool.graph.slicing import Slice
from bisect_tool.reference.runtime import ReferenceFailure, run_reference
from bisect_tool.repair.operator_forms import Form, alone_model, elements_of, forms_in, is_simple, side_by_side
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.side_by_side import in_turn
from bisect_tool.search.probes.wording import what_is_wrong
from bisect_tool.targets.background import Deferred
from bisect_tool.targets.contract import UNAVAILABLE, Job, Outcome, spec_of
from bisect_tool.text import listed, printable

TOGETHER = 12  # Nodes in one conversion. With more, one of them usually fails, and all must be halved.
FEWEST_TOGETHER = 3
FAINT_ROUNDINGS = 10  # Times a node's honest rounding. Beyond it a node is suspect, though harmless alone.


@dataclass(frozen=True)
class Answer:
    """What the target made of a small model."""

    error: float
    """Infinite if it failed."""
    fails: bool = False
    text: str = ""


@dataclass(frozen=True)
class Blocker:
    """The nodes of one form, which the target refuses or gets wrong."""

    form: Form
    nodes: tuple[Node, ...]
    alone: Slice
    """The smallest of them, as a model."""
    answer: Answer


class OperatorCheck:
    """Asks the target about each form once, however many models it is asked about."""

    def __init__(self, prober: Prober) -> None:
        self.prober = prober
        self.answers: dict[Form, Answer] = {}

    def blockers(self, invariants: Invariants, limit: float) -> list[Blocker]:
        """The forms that fail, or whose error is over `limit`."""
        forms, parts = forms_in(invariants), {}
        for form, nodes in forms.items():
            is_right = form in self.answers and self.answers[form].error <= limit
            if not is_right and (
                alone := alone_model(invariants, min(nodes, key=lambda each: elements_of(invariants, each)))
            ):
                parts[form] = alone
        new = [form for form in parts if form not in self.answers]
        # Most forms are right, and a conversion costs about the same for a few nodes as for one.
        simple = [form for form in new if is_simple(invariants, forms[form][0], parts[form])]
        groups = [simple[start : start + TOGETHER] for start in range(0, len(simple), TOGETHER)]
        while groups := [group for group in groups if len(group) >= FEWEST_TOGETHER]:
            probes = in_turn(
                self.prober, (self._probe(side_by_side([parts[form] for form in each])) for each in groups)
            )
            failed = [
                group for group, probe in zip(groups, probes, strict=True) if not self._settle(group, parts, probe)
            ]
            groups = [half for group in failed for half in (group[: len(group) // 2], group[len(group) // 2 :])]
        left = [form for form in new if form not in self.answers]
        self.answers |= zip(left, self.ask_each(parts[form] for form in left), strict=True)
        wrong = (form for form in parts if self.answers[form].error > limit)
        return [Blocker(form, tuple(forms[form]), parts[form], self.answers[form]) for form in wrong]

    def _settle(self, forms: list[Form], parts: dict[Form, Slice], probe: Probe) -> bool:
        """Answer for those that are right side by side in one model. False if that model does not run."""
        for place, form in enumerate(() if probe.failure else forms):
            errors = [probe.errors.get(f"n{place}_{each.name}", math.inf) for each in parts[form].model.graph.output]
            if max(errors) <= self.prober.rounding * FAINT_ROUNDINGS:
                self.answers[form] = Answer(max(errors))
        return not probe.failure

    def _probe(self, part: Slice, options: dict[str, str] | None = None) -> Probe:
        prober = self.prober
        names = listed(dict.fromkeys(printable(node.op_type, 40) for node in part.model.graph.node), 4)
        prober.journal.doing(f"Converting {names} alone")
        try:
            expected = run_reference(part.model, part.feeds, prober.graph.data_folder)
        except ReferenceFailure:
            return Probe((), part.model, part.feeds, {}, Outcome(failure=UNAVAILABLE), prober.tolerance)
        job = Job(part.model, part.feeds, [spec_of(name, value) for name, value in expected.items()], options=options)
        return Probe((), part.model, part.feeds, expected, Deferred(lambda: prober.run(job)), prober.tolerance.inside())

    def ask(self, part: Slice) -> Answer:
        return _answer(self._probe(part))

    def ask_each(self, parts: Iterable[Slice], options: dict[str, str] | None = None) -> Iterator[Answer]:
        return map(_answer, in_turn(self.prober, (self._probe(part, options) for part in parts)))


def _answer(probe: Probe) -> Answer:
    if probe.failure and probe.failure.is_unavailable:
        return Answer(0)  # It cannot be judged alone.
    if probe.failure or len(probe.errors) < len(probe.expected):
        return Answer(math.inf, True, what_is_wrong(probe))
    exact = [name for name in probe.wrong() if probe.expected[name].dtype.kind != "f"]
    return Answer(math.inf if exact else probe.error, False, "the target gives wrong values for it")
