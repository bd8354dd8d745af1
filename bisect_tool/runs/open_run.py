"""A run spec made live: its model and samples, its target, and what counts as agreeing."""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial

from bisect_tool.compare.judge import Judge
from bisect_tool.compare.metrics import METRICS, Criterion
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.errors import UsageError
from bisect_tool.graph.files import load_graph
from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import all_nodes
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import default_memory
from bisect_tool.inputs.images import Preprocessing
from bisect_tool.inputs.samples import Sample, read_samples
from bisect_tool.inputs.specs import input_specs, with_shapes
from bisect_tool.progress import Progress
from bisect_tool.reference.runtime import Reference, Sessions
from bisect_tool.runs.held_out import Split
from bisect_tool.runs.labelled import Labelled, read_labels
from bisect_tool.runs.observed import read_observed
from bisect_tool.runs.source import open_source
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.probes.journal import Journal
from bisect_tool.search.probes.prober import Prober
from bisect_tool.spec import RunSpec
from bisect_tool.targets.contract import Target, weight_count
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.dumps import Dumps
from bisect_tool.targets.given import ConvertedFile, Twin
from bisect_tool.targets.launch import Launch
from bisect_tool.targets.quantise.calibration import Calibration
from bisect_tool.text import counted, listed, quoted
from bisect_tool.thresholds import MOST_CALIBRATION_SAMPLES

WITNESSES = ("openvino", "mnn")  # Runtimes that read ONNX with code of their own, and are quick to install.


class OpenRun:
    """Made by `open_run`. The converter is installed and started only when `target` is first used."""

    def __init__(self, spec: RunSpec, launched: Launch, progress: Progress, started: float) -> None:
        self.spec, self.launched = spec, launched
        self.journal = Journal(progress.step, progress.status, started, started + (spec.timeout or math.inf))
        self.source = open_source(spec, launched.scratch, self.announce)
        self.graph = graph = self.source.graph
        self._twin = _checked_twin(graph, load_graph(spec.against)) if spec.against else None
        quantised = self._twin and _is_quantised(self._twin) and not _is_quantised(graph)
        self.precision = spec.precision or ("int8" if quantised else "fp32")
        self.criterion = self.source.criterion
        if spec.metric in METRICS:
            self.criterion = Criterion(spec.metric, spec.tolerance or METRICS[spec.metric].threshold)
        self.tolerance = Tolerance.of(self.precision, None if self.criterion else spec.tolerance)
        self.judge = Judge(self.tolerance, self.criterion)
        # With no target, a twin runs as the reference does.
        self.options = {"level": "none", **spec.options} if spec.against and not spec.target else dict(spec.options)
        self._dumps = Dumps(graph, spec.dumps, self.precision) if spec.dumps else None
        self.converter: Converter | None = None
        """What runs the target, once that has started."""
        self.split: Split | None = None
        self._sessions = Sessions()

    def hold_out(self) -> Split:
        """Keep some samples from calibration. It must come before the first use of `target`."""
        self.split = Split.of(self.samples, is_for_accuracy=self.spec.max_drop is not None)
        return self.split

    @cached_property
    def labelled(self) -> Labelled | None:
        return read_labels(self.spec, self.source, self.reference({}).session()) if self.source.data else None

    def announce(self, text: str) -> None:
        self.journal.record("prepare", text)
        self.journal.doing(text)

    @cached_property
    def samples(self) -> list[Sample]:
        """Dumps bring their own inputs, and are read in the layout that fits the reference on those."""
        samples, dumps = list(self.source.samples), self._dumps
        if dumps is None:
            return samples
        specs, trials = input_specs(self.graph), {}
        for dumps.channel_last in (False, True):
            feeds = dumps.inputs(specs) if self.source.generated else samples[0].load()
            trials[dumps.channel_last] = dumps.layout_votes(self.reference(feeds).values), feeds
        dumps.channel_last = trials[True][0] > trials[False][0]
        votes, feeds = trials[dumps.channel_last]
        why = "which fits them better" if votes > 0 else "though nothing in them shows which it is"
        self.journal.note(f"Dumps of four axes were read as {'NHWC' if dumps.channel_last else 'NCHW'}, {why}.")
        return [Sample("from the dumps", lambda: dict(feeds))] if self.source.generated else samples

    @cached_property
    def target(self) -> Target:
        spec = self.spec
        if self._dumps and self.samples:
            return self._dumps
        calibration = self._calibration() if self.precision == "int8" and spec.given is None else None
        self.converter = self.launched.converter(self.options, self.precision, spec.cache, self.announce, calibration)
        self.converter.pool.allow_spares(spec.memory or default_memory(), weight_count(self.graph.model))
        if spec.converted:
            return ConvertedFile(self.converter, spec.converted)
        return (
            Twin(self.converter, spec.against, self.graph, self._twin)
            if spec.against and self._twin
            else self.converter
        )

    def reference(self, feeds: Tensors, graph: Graph | None = None) -> Reference:
        memory = self.spec.memory or default_memory()
        return Reference(graph or self.graph, feeds, self.launched.scratch, memory, self._sessions)

    def prober(self, reference: Reference) -> Prober:
        return Prober(
            reference, self.target, self.tolerance, self.journal, self.spec.probe_timeout, witnesses=self._witnesses
        )

    def diagnosis(self, graph: Graph | None = None, samples: Sequence[Sample] | None = None) -> Diagnosis:
        """Of the run's own model and samples, unless others are given."""
        samples = samples or self.samples
        reference = self.reference(samples[0].load(), graph)
        if self.spec.observed and len(samples) > 1:
            raise UsageError("--observed is the output for one input, and --input gives several.")
        observed = read_observed(self.spec, self.source, reference.outputs) if self.spec.observed else None
        return Diagnosis(self.prober(reference), self.spec, samples, self.criterion, observed)

    @cached_property
    def _witnesses(self) -> dict[str, Callable[[], Target]]:
        def start(name: str) -> Target:
            return self.launched.beside(name).converter({}, "fp32", self.spec.cache, self.announce)

        return {name: cache(partial(start, name)) for name in WITNESSES if name != self.launched.choice.backend.name}

    def _calibration(self) -> Calibration:
        spec, graph, samples = self.spec, self.graph, self.source.samples
        if spec.calibrate_on:
            specs = with_shapes(input_specs(graph), spec.shapes)
            samples = read_samples([spec.calibrate_on], specs, Preprocessing(**spec.image))
        elif self.split:
            samples = [samples[position] for position in self.split.tuning]
        if unknown := [label for label in spec.keep_float if label not in graph.by_label]:
            raise UsageError(f"--keep-float {quoted(unknown[0])} is no node of the model.")
        spread = samples[:: -(-len(samples) // MOST_CALIBRATION_SAMPLES)]  # A folder is often sorted by class.
        if self.split:
            spread = [each for each in spread if not self.split.holds_out(each.load())]
        if not spread:
            raise UsageError("--calibrate-on has only samples that are held out of --input. Leave it out.")
        kept = [graph.by_label[label].writes[0] for label in spec.keep_float]
        calibration = self.launched.calibration((each.load() for each in spread), self.options, spec.calibration, kept)
        few = " --calibrate-on FOLDER gives it more." if len(spread) < 10 else ""
        how = f"It was calibrated by {calibration.method} on {counted(len(spread), 'sample')}.{few}"
        self.journal.note("Only its weights are in int8." if calibration.is_of_weights_alone else how)
        return calibration


def _is_quantised(graph: Graph) -> bool:
    return any(node.op_type.endswith("QuantizeLinear") for node in all_nodes(graph.model))


def _checked_twin(graph: Graph, twin: Graph) -> Graph:
    for role, ours, theirs in (("inputs", graph.inputs, twin.inputs), ("outputs", graph.outputs, twin.outputs)):
        if set(ours) != set(theirs):
            raise UsageError(
                f"--against has the {role} {listed(map(quoted, theirs))}. Expected {listed(map(quoted, ours))}."
            )
    return twin
