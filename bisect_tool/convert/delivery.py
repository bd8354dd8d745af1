"""Cure, pack and check, and narrow the model if that is the only way."""

import math
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bisect_tool.compare.choices import Effect
from bisect_tool.convert.packing import pack
from bisect_tool.convert.result import Comparison, Package
from bisect_tool.convert.ship_check import Rejected, ShipCheck
from bisect_tool.convert.unseen import unseen_values
from bisect_tool.graph.slicing import Tensors
from bisect_tool.repair.int8 import with_wider_calibration
from bisect_tool.repair.loop import Repairer, Stuck
from bisect_tool.repair.result import Change
from bisect_tool.repair.variant import Reach, Variant
from bisect_tool.rewrite.interface import with_fixed_sizes, with_fixed_switches
from bisect_tool.search.probes.journal import OutOfTime
from bisect_tool.search.result import Answer
from bisect_tool.text import listed, quoted, shape_text

MOST_CHECKS = 3  # Each failed one hands the cures another input. A fault that outlasts three depends on the values.
MORE_CALIBRATION = 15  # With the input that failed, the next one sets a new maximum about one time in 16.
WIDER_SHARE = 1 / 3  # Of the time left, for a form that takes more inputs, while a narrower one is still to be tried.
SEARCH_SECONDS = 30  # Of that, for faults that take a search: enough for one, and a narrower form often has none.

Shipment = tuple[Package, tuple[Comparison, ...]]


@dataclass
class Delivery:
    """Fills `folder` with files that have passed their checks."""

    repairer: Repairer
    folder: Path
    keep_dynamic: bool
    allows_ties: bool
    why_narrowed: str = ""

    def run(self) -> Shipment:
        """Raises `Stuck` or `OutOfTime`."""
        start = first = self.repairer.first
        self._random = np.random.default_rng([first.run.spec.seed, 1])
        first.mismatch  # noqa: B018  # A healthy model gets all the time that it needs.
        samples = [] if self.keep_dynamic else [_outline(each.load()) for each in first.run.samples]
        if samples and (decided := _decided(first, samples)):
            if shipped := self._attempt(first, SEARCH_SECONDS):
                return shipped
            start = decided
        if samples and (fixed := _fixed(start, samples, only_batch=False)):
            # Narrowing will not help against values that are as wrong with fixed dims.
            is_no_help = 0 < start.error < math.inf and start.reach is Reach.NOTHING and not fixed.is_better_than(start)
            if shipped := self._attempt(start, math.inf if is_no_help else SEARCH_SECONDS):
                return shipped
            # Worth one conversion, of the model as far as it was cured.
            partly = _fixed(self.repairer.variant, samples, only_batch=True)
            is_wider = partly and partly.interface.sizes != fixed.interface.sizes and not partly.cuts
            if partly and is_wider and not partly.mismatch and (shipped := self._attempt(partly, 0)):
                return shipped
            start = fixed
        return self._deliver(start, math.inf, math.inf)

    def _attempt(self, start: Variant, search_seconds: float) -> Shipment | None:
        """With only some of the time, since a narrower form is still to be tried."""
        journal, deadline = start.run.journal, start.run.journal.deadline
        try:
            return self._deliver(start, journal.seconds_left() * WIDER_SHARE, search_seconds)
        except (Stuck, OutOfTime) as reason:
            self.why_narrowed = _why(self.repairer.variant, reason)
        finally:
            journal.deadline = deadline
        journal.check_clock()
        return None

    def _deliver(self, start: Variant, seconds: float, search_seconds: float) -> Shipment:
        repairer, journal = self.repairer, start.run.journal
        deadline = journal.deadline
        if start.changes and start.changes[-1].kind == "narrowing":
            journal.record("fix", start.changes[-1].text)
        for attempt in range(MOST_CHECKS):
            journal.deadline = min(deadline, time.monotonic() + seconds)
            repairer.cure(start, search_seconds)
            journal.deadline, variant, tie = deadline, repairer.variant, repairer.tie
            if tie and not (self.allows_ties and tie.effect is Effect.ORDER):
                allow = "--allow tie accepts the other order. " if tie.effect is Effect.ORDER else ""
                raise Stuck(f"{tie.summary} {allow}--cut-tail ships the model up to that node.")
            try:
                return self._checked(variant, excuses_noise=attempt > 0 and variant.target.precision == "int8")
            except Rejected as rejection:
                journal.record("ship", str(rejection), Answer.BAD)
                start = variant.changed(sample=rejection.feeds)
                same_size = all(value.shape == variant.sample[name].shape for name, value in rejection.feeds.items())
                failure = f"The converted files fail their check. {rejection}"
                if same_size and variant.target.precision == "int8":
                    more = unseen_values(repairer.first.sample, self._random, MORE_CALIBRATION)
                    start = with_wider_calibration(variant, [rejection.feeds, *more])
                elif not (same_size and start.mismatch):
                    break
        raise Stuck(failure)

    def _checked(self, variant: Variant, excuses_noise: bool) -> Shipment:
        journal = variant.run.journal
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        journal.doing("Running the converted files with run.py, on inputs that no cure has seen")
        check = ShipCheck(self.repairer, self.folder, self.allows_ties, excuses_noise)
        package = pack(
            variant.prober,
            variant.interface,
            variant.run.graph,
            variant.sample,
            {},
            self.folder,
            self.folder.with_name("stock-inputs"),
        )
        checks = check.run(package, self._random)
        journal.record("ship", f"run.py on {len(checks)} sets of inputs", Answer.GOOD)
        return package, checks


def _decided(variant: Variant, samples: list[Tensors]) -> Variant | None:
    if not (found := with_fixed_switches(variant.graph, variant.interface, samples)):
        return None
    values = listed(f"{quoted(name)} = {value.tolist()}" for name, value in found[1].values.items())
    return variant.changed(
        found[0], Change("narrowing", f"It takes only {values}, which decides an If."), interface=found[1]
    )


def _fixed(variant: Variant, samples: list[Tensors], only_batch: bool) -> Variant | None:
    if not (found := with_fixed_sizes(variant.graph, variant.interface, samples, only_batch)):
        return None
    sizes = listed(f"{quoted(name)} {shape_text(shape)}" for name, shape in found[1].sizes.items())
    return variant.changed(
        found[0], Change("narrowing", f"Free dims are fixed: it takes only {sizes}."), interface=found[1]
    )


def _outline(sample: Tensors) -> Tensors:
    """Its shapes and its single values, in next to no memory."""
    return {name: x if x.size == 1 else np.broadcast_to(x.dtype.type(0), x.shape) for name, x in sample.items()}


def _why(variant: Variant, reason: Exception) -> str:
    if variant.fixes and not variant.fixes[-1].cure:
        return f"{variant.fixes[-1].finding.summary} {reason}"
    return str(reason) or "It goes wrong otherwise, and no cure was found in the time set aside for that."
