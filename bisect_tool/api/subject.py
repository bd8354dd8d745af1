"""What a run judges: our own conversion, a quantised one, or something that the user has converted."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bisect_tool.api.request import Request
from bisect_tool.api.source import Source
from bisect_tool.compare.metrics import METRICS, Criterion
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.errors import UsageError
from bisect_tool.graph.files import load_graph
from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import all_nodes
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import default_memory
from bisect_tool.inputs.images import Preprocessing
from bisect_tool.inputs.samples import read_samples
from bisect_tool.inputs.specs import InputSpec, input_specs, with_shapes
from bisect_tool.reference.runtime import Reference
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.journal import Journal
from bisect_tool.search.observed import Observed
from bisect_tool.search.prober import Prober
from bisect_tool.targets.backends.base import Int8
from bisect_tool.targets.contract import Target
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.dumps import Dumps
from bisect_tool.targets.launch import Launch
from bisect_tool.targets.quantise.calibration import MOST_SAMPLES, Calibration
from bisect_tool.targets.sealed import converted_file, other_model
from bisect_tool.text import counted, listed, quoted


@dataclass
class Subject:
    request: Request
    source: Source
    launched: Launch
    journal: Journal
    converter: Converter | None = field(default=None, init=False)
    _target: Target | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        request, graph = self.request, self.source.graph
        self._other = _twin_of(graph, load_graph(request.against)) if request.against else None
        quantised = self._other and _is_quantised(self._other) and not _is_quantised(graph)
        self.precision = request.precision or ("int8" if quantised else "fp32")
        self.criterion = self.source.criterion
        if request.metric in METRICS:
            self.criterion = Criterion(request.metric, request.tolerance or METRICS[request.metric].threshold)
        self.tolerance = Tolerance.of(self.precision, None if self.criterion else request.tolerance)
        self._dumps = Dumps(graph, request.dumps, self.precision) if request.dumps else None

    def reference(self, feeds: Tensors) -> Reference:
        return Reference(self.source.graph, feeds, self.launched.scratch, self.request.memory or default_memory())

    def dumped_inputs(self) -> Tensors | None:
        """Settle the dumps' layout, and take the inputs from them unless the user gave some."""
        if (dumps := self._dumps) is None:
            return None
        specs, source = input_specs(self.source.graph), self.source
        trials = {}
        for dumps.channel_last in (False, True):
            feeds = dumps.inputs(specs) if source.generated else source.samples[0].load()
            trials[dumps.channel_last] = dumps.layout_votes(self.reference(feeds).values), feeds
        dumps.channel_last = trials[True][0] > trials[False][0]
        votes, feeds = trials[dumps.channel_last]
        why = "which fits them better" if votes > 0 else "though nothing in them shows which it is"
        self.journal.note(f"Dumps of four axes were read as {'NHWC' if dumps.channel_last else 'NCHW'}, {why}.")
        return feeds

    def diagnosis(self, reference: Reference, announce: Callable[[str], None]) -> Diagnosis:
        request = self.request
        self._target = target = self._target or self._dumps or self._start(announce)
        prober = Prober(reference, target, self.tolerance, self.journal, request.probe_timeout)
        settings: dict[str, Any] = {
            "surveys": request.strategy == "auto",
            "find_all": request.find_all,
            "criterion": self.criterion,
            "observed": self._observed(reference) if request.observed else None,
        }
        if request.given is None and self.precision != "int8":
            return Diagnosis(prober, **settings)
        from bisect_tool.search.sealed import SealedDiagnosis

        subject = "the dumps" if request.dumps else quoted(request.given.name) if request.given else "the int8 model"
        fresh = None
        if not (request.dumps or request.against):
            precision = "fp32" if self.precision == "int8" else self.precision
            floating = self.launched.converter(request.options, precision, request.cache)
            fresh = Prober(reference, floating, self.tolerance, self.journal, request.probe_timeout)
        keeps_float = request.given is None and self.launched.choice.backend.int8 is not Int8.OWN
        return SealedDiagnosis(prober, title=subject, fresh=fresh, keeps_float=keeps_float, **settings)

    def _start(self, announce: Callable[[str], None]) -> Target:
        request, graph = self.request, self.source.graph
        calibration = self._calibration() if self.precision == "int8" and request.given is None else None
        self.converter = self.launched.converter(request.options, self.precision, request.cache, announce, calibration)
        if request.converted:
            return converted_file(graph, self.converter, request.converted)
        return other_model(graph, self.converter, self._other) if self._other else self.converter

    def _calibration(self) -> Calibration:
        graph, samples = self.source.graph, self.source.samples
        if folder := self.request.calibrate_on:
            specs = with_shapes(input_specs(graph), self.request.shapes)
            samples = read_samples([folder], specs, Preprocessing(**self.request.image))
        if unknown := [label for label in self.request.keep_float if label not in graph.by_label]:
            raise UsageError(f"--keep-float {quoted(unknown[0])} is no node of the model.")
        spread = samples[:: -(-len(samples) // MOST_SAMPLES)]  # A folder is often sorted by class.
        kept = [graph.by_label[label].writes[0] for label in self.request.keep_float]
        calibration = self.launched.calibration((each.load() for each in spread), self.request.calibration, kept)
        few = " --calibrate-on FOLDER gives it more." if len(spread) < 10 else ""
        self.journal.note(f"It was calibrated by {calibration.method} on {counted(len(spread), 'sample')}.{few}")
        return calibration

    def _observed(self, reference: Reference) -> Observed:
        outputs = reference.outputs
        specs = {name: InputSpec(name, value.dtype, value.shape) for name, value in outputs.items()}
        seen: dict[str, Any] = {}
        try:
            for item in map(str, self.request.observed):
                named = {name: spec for name, spec in specs.items() if item.startswith(f"{name}=")}
                seen |= read_samples([item], named or specs, Preprocessing())[0].load()
        except UsageError as error:
            said = str(error).replace("--input", "--observed").replace("model expects", "outputs are")
            raise UsageError(said.replace("The input", "The output").replace("no input", "no output")) from None
        return Observed(seen, self.source.preprocessing)


def _is_quantised(graph: Graph) -> bool:
    return any(node.op_type.endswith("QuantizeLinear") for node in all_nodes(graph.model))


def _twin_of(graph: Graph, other: Graph) -> Graph:
    for role, ours, theirs in (("inputs", graph.inputs, other.inputs), ("outputs", graph.outputs, other.outputs)):
        if set(ours) != set(theirs):
            raise UsageError(
                f"--against has the {role} {listed(map(quoted, theirs))}. Expected {listed(map(quoted, ours))}."
            )
    return other
