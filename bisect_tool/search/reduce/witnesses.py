"""Who is right about one node, the reference or the target? It takes several witnesses, and none against."""

from dataclasses import replace

import onnx

from bisect_tool.compare.difference import differs
from bisect_tool.errors import SetupError
from bisect_tool.graph.protos import declared_shape
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.witnesses import NoOpinion, third_opinion
from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.result import Kind
from bisect_tool.text import printable


def ask_witnesses(culprit: Culprit, probe: Probe) -> None:
    """Other runtimes cost an install, so they are asked only if ONNX's own evaluator sides with the target."""
    prober = culprit.prober
    if len(culprit.nodes) > 1 or prober.graph.has_body(culprit.nodes[0]):
        return
    try:
        culprit.add(_side_of(third_opinion(probe.model, probe.feeds), culprit, probe), name="onnx.reference")
    except NoOpinion as reason:
        culprit.add(Fact.WITNESS_NOT_ASKED, name="onnx.reference", detail=str(reason))
    if not culprit.has(Fact.WITNESS_FOR_TARGET):
        return
    side = _side_of_inferred_shapes(probe)
    if side:
        culprit.add(side, name="ONNX's shape inference")
    for name, start in () if side else prober.witnesses.items():
        prober.journal.doing(f"Asking {name} for another opinion")
        try:
            asked = replace(prober.on(start()), earlier=None).vary(probe)
            failure = asked.failure
        except SetupError as error:
            culprit.add(Fact.WITNESS_NOT_ASKED, name=name, detail=printable(str(error).splitlines()[0], 200))
            continue
        if failure:
            culprit.add(Fact.WITNESS_NOT_ASKED, name=name, detail=str(failure))
            continue
        culprit.add(_side_of(asked.actual, culprit, probe), name=name)
        if culprit.has(Fact.WITNESS_FOR_REFERENCE):
            break
    if culprit.kind is not Kind.REFERENCE:
        culprit.add(Fact.RUNTIMES_DISAGREE)


def _side_of(opinion: Tensors, culprit: Culprit, probe: Probe) -> Fact:
    limit = probe.tolerance.at(culprit.threshold)
    for fact, side in ((Fact.WITNESS_FOR_REFERENCE, probe.expected), (Fact.WITNESS_FOR_TARGET, probe.actual)):
        if not any(differs(opinion[name], side[name], limit) for name in probe.errors):
            return fact
    return Fact.WITNESS_FOR_NEITHER


def _side_of_inferred_shapes(probe: Probe) -> Fact | None:
    """It is written apart from the evaluator, from the specification's formulas."""
    names = [name for name in probe.errors if probe.expected[name].shape != probe.actual[name].shape]
    model = onnx.ModelProto()
    model.CopyFrom(probe.model)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    shapes = {each.name: declared_shape(each) for each in onnx.shape_inference.infer_shapes(model).graph.output}
    for fact, side in ((Fact.WITNESS_FOR_REFERENCE, probe.expected), (Fact.WITNESS_FOR_TARGET, probe.actual)):
        if names and all(shapes[name] == side[name].shape for name in names):
            return fact
    return None
