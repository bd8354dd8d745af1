"""Running a packed folder as its user will, with `run.py` in a process of its own, against the user's own model."""

import os
import subprocess
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from bisect_tool.compare.difference import compare, error_of
from bisect_tool.compare.rows import match_rows
from bisect_tool.convert.result import Comparison, Package
from bisect_tool.convert.unseen import unseen_values
from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import TemporaryFolder
from bisect_tool.inputs.fresh import other_sizes
from bisect_tool.inputs.specs import input_specs
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.repair.loop import Repairer
from bisect_tool.runs.arrays import save_npz
from bisect_tool.search.probes.journal import OutOfTime
from bisect_tool.targets.contract import LEAST_TIMEOUT, allowance_for
from bisect_tool.text import printable, quoted, shape_text

UNSEEN_SETS = 3  # Each costs a run on both sides. A fault of the converter's seldom spares three.
MOST_SAMPLES = 16  # Of the user's, spread evenly: their outputs are held until the folder has run.
SIZES_A_DIM = 2  # One more size can be right by chance, as where a Reshape keeps the count.

Case = tuple[str, Tensors, Tensors]


class Rejected(Exception):
    """The folder fails on `feeds`, or gives other outputs. The message says how."""

    def __init__(self, message: str, feeds: Tensors) -> None:
        super().__init__(message)
        self.feeds = feeds


class ShipCheck:
    """Checks the folder of a repairer's variant against its standard: the user's model, but for a cut."""

    def __init__(self, repairer: Repairer, folder: Path, allows_ties: bool, excuses_noise: bool) -> None:
        """It `excuses_noise` of int8 once better calibration has been tried."""
        self._standard, self._variant = standard, variant = repairer.standard, repairer.variant
        self._run, self._folder, self._allows_ties = variant.run, folder, allows_ties
        self._is_rounding, self._drawn = repairer.is_rounding, drawn_outputs(standard.graph)
        self._excuses_noise = excuses_noise
        self._reference = standard.prober.reference.session()
        self._judge = self._run.judge

    def expected(self, feeds: Tensors) -> Tensors:
        self._run.journal.check_clock()
        return self._reference(self._standard.interface.feeds(self._standard.graph, feeds))

    def run(self, package: Package, random: np.random.Generator) -> tuple[Comparison, ...]:
        """Raises `Rejected`."""
        cases = list(self._cases(random))
        cases.append(("the first again, as the last call", *cases[0][1:]))
        results = self._outputs([feeds for _, feeds, _ in cases])
        return tuple(self._judged(case, actual) for case, actual in zip(cases, results, strict=False))

    def _cases(self, random: np.random.Generator) -> Iterator[Case]:
        def accepted(title: str, many: Iterator[Tensors]) -> Iterator[Case]:
            for feeds in filter(self._variant.interface.accepts, many):
                try:
                    yield title, feeds, self.expected(feeds)
                except ReferenceFailure:
                    continue

        samples, sample = self._run.samples, self._variant.sample
        given = "generated" if self._run.source.generated else "yours"
        yield from accepted(given, (each.load() for each in samples[:: -(-len(samples) // MOST_SAMPLES)]))
        unseen = list(islice(accepted("unseen values", unseen_values(sample, random, 2 * UNSEEN_SETS)), UNSEEN_SETS))
        yield from unseen
        for spares in other_sizes(unseen[0][1] if unseen else sample, input_specs(self._run.graph)):
            yield from islice(accepted("another size", iter(spares)), SIZES_A_DIM)

    def _judged(self, case: Case, actual: Tensors) -> Comparison:
        title, feeds, expected = case
        tolerance, errors, reordered = self._run.tolerance, [0.0], False
        for name, value in expected.items():
            if name in self._drawn:
                if actual[name].ndim != value.ndim or np.isfinite(value).all() > np.isfinite(actual[name]).all():
                    raise Rejected(f"On {_sizes(feeds)}, {quoted(name)} has another rank, or is not finite.", feeds)
            elif self._judge(value, actual[name]).agrees:
                errors.append(error_of(value, actual[name], tolerance))
            elif self._allows_ties and (rows := match_rows(name, value, actual[name], tolerance)):
                errors, reordered = [*errors, rows.error], True
            else:
                difference = compare(name, value, actual[name], tolerance)
                raise Rejected(f"On {_sizes(feeds)} ({title}), {quoted(name)} is wrong: {difference}.", feeds)
        return Comparison(title, {name: value.shape for name, value in feeds.items()}, max(errors), reordered)

    def _outputs(self, samples: list[Tensors]) -> Iterator[Tensors]:
        scratch = TemporaryFolder(self._run.launched.scratch)
        pairs = [(scratch.path / f"in{at}.npz", scratch.path / f"out{at}.npz") for at in range(len(samples))]
        for (file, _), feeds in zip(pairs, samples, strict=True):
            save_npz(file, feeds)
        done = self._python("run.py", *(str(file) for pair in pairs for file in pair), count=len(samples))
        for (_, file), feeds in zip(pairs, samples, strict=True):
            if not file.exists() or (done.returncode and file == pairs[-1][1]):
                said = printable(done.stderr.strip().rpartition("\n")[2], 300) or f"exit code {done.returncode}"
                raise Rejected(f"On {_sizes(feeds)}, run.py fails: {said}", feeds)
            with np.load(file) as archive:
                yield dict(archive)

    def _python(self, *arguments: str, count: int) -> subprocess.CompletedProcess[str]:
        run = self._run
        assert run.converter
        limit = (run.spec.probe_timeout or LEAST_TIMEOUT + allowance_for(self._variant.graph.model)) * count
        try:
            return subprocess.run(
                [run.converter.worker.python, "-B", *arguments],
                cwd=self._folder,
                env={**run.converter.backend.environment, **os.environ},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=min(limit, run.journal.seconds_left()),
            )
        except subprocess.TimeoutExpired:
            if run.journal.seconds_left() <= 0:
                raise OutOfTime from None
            return subprocess.CompletedProcess(arguments, 1, "", f"it gave no answer in {limit:.0f} s")


def drawn_outputs(graph: Graph) -> set[str]:
    """Those that depend on random numbers, which no two runtimes draw alike."""
    drawn = [name for node in graph.nodes if graph.is_random(node) for name in node.writes]
    after = graph.downstream(drawn, set(graph.nodes))
    return {*drawn, *(name for node in after for name in node.writes)} & set(graph.outputs)


def _sizes(feeds: Tensors) -> str:
    return ", ".join(f"{quoted(name)} {shape_text(value.shape)}" for name, value in list(feeds.items())[:4])
