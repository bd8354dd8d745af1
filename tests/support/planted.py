"""A target that is the reference with faults planted in it, and random graphs to plant them in.

It tests the search alone. What real back ends do is tested on real back ends.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
from helpers import build, noise
from hypothesis import assume
from hypothesis import strategies as st

from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.model import Graph
from bisect_tool.inputs.limits import usual_limits
from bisect_tool.inputs.samples import Sample
from bisect_tool.reference.runtime import Reference, ReferenceFailure, run_reference
from bisect_tool.report.result import result_of
from bisect_tool.search.checks.coverage import seek_inputs
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.probes.prober import Prober
from bisect_tool.spec import RunSpec
from bisect_tool.targets.contract import Capability, Failure, FailureMode, Job, Outcome, Target

WIDTH = 6
# Each fault is a formula from the right value `t` to the wrong one `y`.
GROSS = "c = Constant <value_float=0.7> ()  y = Add (t, c)"
FAINT = "c = Constant <value_float=0.0004> ()  s = Mul (t, c)  y = Add (t, s)"
ONLY_NEGATIVES = "y = LeakyRelu <alpha=3.0> (t)"
EIGHT_BITS = "q, s, z = DynamicQuantizeLinear (t)  y = DequantizeLinear (q, s, z)"


def rounding(size):
    return (
        f"k = Constant <value_float=1000003.0> ()  e = Constant <value_float={size:.12f}> ()  "
        "a = Mul (t, k)  s = Sin (a)  r = Mul (s, e)  d = Mul (t, r)  y = Add (t, d)"
    )


C = Capability
# What each kind of target can do.
CAPABILITIES = {
    "converter": C.SLICES | C.CONVERTS | C.RUNS_AGAIN,
    "converter that reads inside": C.SLICES | C.CONVERTS | C.RUNS_AGAIN | C.READS_INNER,
    "twin": C.SLICES | C.RUNS_AGAIN | C.READS_INNER,
    "converted file": C.RUNS_AGAIN | C.READS_INNER,
    "dumps": C.READS_INNER,
    "opaque file": C.RUNS_AGAIN,
}


@dataclass
class PlantedTarget(Target):
    faults: dict = field(default_factory=dict)
    """Node name to formula."""
    fusions: list = field(default_factory=list)
    """Pairs of nodes whose second is wrong while the tensor between them is not an output."""
    failures: dict = field(default_factory=dict)
    when: Callable[[Job], bool] = lambda job: True
    """Whether the faults show in a job."""
    unexposable: frozenset = frozenset()
    """Tensors that make a conversion fail for a reason of its own when they are outputs."""
    misread: frozenset = frozenset()
    """Tensors that are right in the model, and come out in another order when they are read."""
    everywhere: str | None = None
    capabilities: Capability = CAPABILITIES["converter"]
    precision: str = "fp32"
    first: object = None

    def run(self, job):
        self.first = self.first or job
        assert job.model is self.first.model or C.SLICES in self.capabilities
        assert not job.inner or C.READS_INNER in self.capabilities
        assert (job.feeds is self.first.feeds and not (job.warmups or job.earlier)) or C.RUNS_AGAIN in self.capabilities
        assert job.converted_at is None or C.RESIZES in self.capabilities
        present = {node.name for node in job.model.graph.node}
        outputs = {output.name for output in job.model.graph.output}
        for name in present & self.failures.keys():
            return Outcome(failure=Failure(self.failures[name], "convert", "no such kernel"), conversions=1)
        if outputs & self.unexposable:
            return Outcome(failure=Failure(FailureMode.REFUSED, "run", "tensor data is null"), conversions=1)
        fused = {a: b for a, b in self.fusions if {a, b} <= present and a not in outputs}
        faults = {**self.faults, **dict.fromkeys(fused.values(), GROSS)} if self.when(job) else {}
        model = onnx.ModelProto()
        model.CopyFrom(job.model)
        for node in list(model.graph.node):
            if formula := faults.get(node.name, self.everywhere if node.name.startswith("n") else None):
                plant(model.graph, node, formula)
        model.graph.output.extend(onnx.ValueInfoProto(name=spec.name) for spec in job.inner if spec.name not in fused)
        for output in model.graph.output:
            output.ClearField("type")
        try:
            values = run_reference(model, job.feeds)
            return Outcome({n: v[::-1] if n in self.misread else v for n, v in values.items()}, conversions=1)
        except ReferenceFailure as failure:
            return Outcome(failure=Failure(FailureMode.REFUSED, "run", str(failure)), conversions=1)


def is_wrong(model, target, feeds=None):
    """Whether the planted faults show in the outputs, by plain numpy and with room to spare on either side."""
    feeds = feeds or {"x": noise(8, WIDTH)}
    expected, actual = run_reference(model, feeds), replace(target).run(Job(model, feeds, ())).values
    error = max(np.abs(actual[name] - value).max() / max(np.abs(value).max(), 1e-3) for name, value in expected.items())
    assume(not 1e-6 < error < 0.02)
    return error > 1e-6


def plant(graph, node, formula):
    result = node.output[0]
    node.output[0] = f"{result}.t"
    for step in onnx.parser.parse_graph(f"fault () => () {{ {formula} }}").node:
        for names in (step.input, step.output):
            names[:] = [result if name == "y" else f"{result}.{name}" for name in names]
        graph.node.append(step)


def search(*arguments, **settings):
    return diagnose(*arguments, then=result_of, **settings)


def diagnose(
    model, target, feeds=None, memory=2**28, surveys=True, more_samples=(), then=lambda it: it, seeks=False, **settings
):
    with tempfile.TemporaryDirectory() as scratch:
        reference = Reference(Graph(model), feeds or {"x": noise(8, WIDTH)}, Path(scratch), memory)
        spec = RunSpec(Path("planted.onnx"), strategy="auto" if surveys else "bisect", **settings)
        prober = Prober(reference, replace(target), Tolerance.of(target.precision))
        samples = [Sample(f"sample {at}", each.copy) for at, each in enumerate([reference.feeds, *more_samples])]
        sought = seek_inputs(reference, samples, usual_limits(prober.graph, [reference.feeds])) if seeks else None
        return then(Diagnosis(prober, spec, samples, sought=sought).run())


def model_of(steps, outputs, rows=8, **weights):
    """`steps` are lines like `n1 = Neg (n0)`, over one input `x`."""
    declared = ", ".join(f"float[{rows},{WIDTH}] {name}" for name in outputs)
    rotation = np.linalg.qr(noise(WIDTH, WIDTH, seed=1))[0]
    return build(f"g (float[{rows},{WIDTH}] x) => ({declared}) {{ {'  '.join(steps)} }}", w=rotation, **weights)


def chain(length, operators=("MatMul ({}, w)", "Neg ({})")):
    steps = [f"n{i} = {operators[i % len(operators)].format(f'n{i - 1}' if i else 'x')}" for i in range(length)]
    return model_of(steps, [f"n{length - 1}"])


@dataclass
class Dag:
    steps: list
    reads: dict

    @property
    def names(self):
        return list(self.reads)

    @property
    def outputs(self):
        read = {name for names in self.reads.values() for name in names}
        return [name for name in self.names if name not in read]

    @property
    def model(self):
        return model_of(self.steps, self.outputs)

    @property
    def private_edges(self):
        """Pairs in which the first feeds only the second, as a fusion needs."""
        readers = {name: [b for b, reads in self.reads.items() if name in reads] for name in self.names}
        return [(name, found[0]) for name, found in readers.items() if len(found) == 1]


@st.composite
def dags(draw, most=30):
    steps, reads = [], {}
    for index in range(draw(st.integers(3, most))):
        recent = st.sampled_from(["x", *reads][-4:])
        form = draw(st.sampled_from(["Neg ({})", "MatMul ({}, w)", "Asinh ({})", "Add ({}, {})", "Mean ({}, {})"]))
        reads[f"n{index}"] = [draw(recent) for _ in range(form.count("{}"))]
        steps.append(f"n{index} = {form.format(*reads[f'n{index}'])}")
    return Dag(steps, reads)
