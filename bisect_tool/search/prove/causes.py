"""One level below the node: the attribute, the input or the switch that cures it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import onnx

from bisect_tool.compare.difference import differs
from bisect_tool.graph.describe import attribute_text
from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import all_nodes, default_opset
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.probes.halving import minimise
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.side_by_side import in_turn
from bisect_tool.search.reduce.shrink import redeclared
from bisect_tool.search.result import Answer, Kind
from bisect_tool.targets.contract import Capability, FailureMode, Switch
from bisect_tool.text import listed, printable, quoted
from bisect_tool.thresholds import MOST_7_BIT_MAGNITUDE, MOST_VALUES_MADE_CONSTANT, MOST_VARIANTS

SUMS_OF_PRODUCTS = ("Conv", "Gemm", "MatMul")
# Optional, though their schemas give no default, since it depends on the rank.
PER_AXIS_DEFAULTS = {"strides": [1], "dilations": [1], "pads": [0, 0]}


def find_causes(culprit: Culprit, baseline: Probe) -> None:
    prober, probe = culprit.prober, culprit.probe
    has_its_cause = culprit.has(Fact.ONLY_INT8_NOISE, Fact.ONLY_WITH_STOCK_SETTINGS, Fact.RIGHT_ON_FIRST_CALL)
    if has_its_cause or not prober.can(Capability.CONVERTS):
        return
    if prober.dynamic_shapes is not None and probe and probe.nodes and _is_cured(culprit, _fixed_shapes(prober, probe)):
        culprit.add(Fact.KEEPS_FIRST_SIZE if prober.converted_at else Fact.RIGHT_WITH_FIXED_SHAPES)
    if culprit.kind is Kind.DRIFT and not culprit.outer:
        _find_switch(culprit, baseline, baseline)  # Only the whole model can show that drift is gone.
    if probe is None or not culprit.nodes or culprit.kind in (Kind.TIE, Kind.DRIFT, Kind.NONDETERMINISTIC):
        return
    if probe.failure and probe.failure.how is FailureMode.HUNG:
        culprit.add(Fact.HANGS_ARE_TOO_SLOW)
        return
    prober.journal.doing(f"Looking for what cures {named(culprit.nodes)}")
    if len(culprit.nodes) == 1 and culprit.kind is not Kind.PRECISION:
        _find_attributes(culprit, probe)
        _try_constant_settings(culprit, probe)
    _try_7_bit_weights(culprit, probe)
    if culprit.kind is not Kind.REFERENCE:
        _find_switch(culprit, probe, baseline)


def _is_cured(culprit: Culprit, probe: Probe) -> bool:
    return probe.answer(culprit.threshold) is Answer.GOOD


def _fixed_shapes(prober: Prober, probe: Probe) -> Probe:
    return prober.vary(probe, redeclared(prober, probe.model, probe.feeds))


def _find_attributes(culprit: Culprit, probe: Probe) -> None:
    prober = culprit.prober
    if prober.dynamic_shapes is not None:
        return  # A variant has fixed shapes, and those would be what cures it.
    variants = list(islice(_valid_variants(culprit, probe), MOST_VARIANTS))
    probes = in_turn(prober, (prober.vary(probe, model) for _, model in variants))
    for (cause, _), variant in zip(variants, probes, strict=True):
        change = f"{'without' if cause.fact is Fact.NEEDS_ATTRIBUTE else 'with'} {cause.name}"
        prober.journal.record("cause", f"{named(culprit.nodes)} {change}", variant.answer(culprit.threshold))
        if _is_cured(culprit, variant):
            same = not probe.failure and not any(
                differs(variant.expected[name], value, probe.tolerance) for name, value in probe.actual.items()
            )
            ignored = same and cause.fact is Fact.NEEDS_ATTRIBUTE and culprit.kind is not Kind.REFERENCE
            culprit.add(Fact.IGNORES_ATTRIBUTE if ignored else cause.fact, name=cause.name)


def _try_constant_settings(culprit: Culprit, probe: Probe) -> None:
    """Axes, pads and shapes are usually constants, and converters count on that."""
    prober, [node] = culprit.prober, culprit.nodes
    later = [name for name in node.proto.input[1:] if name in probe.feeds and name != node.proto.input[0]]
    names = [
        name for name in later if probe.feeds[name].ndim <= 1 and probe.feeds[name].size <= MOST_VALUES_MADE_CONSTANT
    ]
    if not names or len(names) == len(probe.feeds) or prober.dynamic_shapes is not None:
        return
    model = onnx.ModelProto()
    model.CopyFrom(probe.model)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(probe.feeds[name], name) for name in set(names))
    feeds = {name: value for name, value in probe.feeds.items() if name not in names}
    variant, shown = prober.vary(probe, redeclared(prober, model, feeds), feeds), listed(map(quoted, names))
    prober.journal.record("cause", f"{named(culprit.nodes)} with {shown} constant", variant.answer(culprit.threshold))
    if _is_cured(culprit, variant):
        culprit.add(Fact.RIGHT_WITH_CONSTANT, name=shown)


def _try_7_bit_weights(culprit: Culprit, probe: Probe) -> None:
    prober = culprit.prober
    multiplies = any(word in node.op_type for node in culprit.nodes for word in SUMS_OF_PRODUCTS)
    if probe.failure or not multiplies:
        return
    wide = [at for at, tensor in enumerate(probe.model.graph.initializer) if _needs_8_bits(tensor)]
    if not wide:
        return
    model = onnx.ModelProto()
    model.CopyFrom(probe.model)
    for at in wide:
        tensor = model.graph.initializer[at]
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) // 2, tensor.name))
    variant = prober.vary(probe, model)
    prober.journal.record("cause", f"{named(culprit.nodes)} with 7-bit weights", variant.answer(culprit.threshold))
    if _is_cured(culprit, variant):
        culprit.add(Fact.RIGHT_WITH_7_BIT_WEIGHTS)


def _needs_8_bits(tensor: onnx.TensorProto) -> bool:
    """Zero points have fewer than two dims."""
    if tensor.data_type != onnx.TensorProto.INT8 or len(tensor.dims) < 2 or tensor.external_data:
        return False
    return bool((np.abs(onnx.numpy_helper.to_array(tensor).astype(np.int16)) > MOST_7_BIT_MAGNITUDE).any())


def _valid_variants(culprit: Culprit, probe: Probe) -> Iterator[tuple[Evidence, onnx.ModelProto]]:
    """Models with one attribute changed, each with what it would show by being right."""
    node = culprit.nodes[0].proto
    if culprit.prober.graph.has_body(culprit.nodes[0]):
        return

    def variant(edit: Callable[[onnx.NodeProto], None]) -> onnx.ModelProto | None:
        model = onnx.ModelProto()
        model.CopyFrom(probe.model)
        edit(next(each for each in model.graph.node if each.output == node.output))
        try:
            return redeclared(culprit.prober, model, probe.feeds)
        except ReferenceFailure:
            return None

    defaults = _defaults(node, default_opset(probe.model))
    for attribute in node.attribute:
        default = defaults.pop(attribute.name, None)
        if default is not None and attribute_text(default) == attribute_text(attribute):
            continue
        shown = printable(f"{attribute.name}={attribute_text(attribute)}", 80)
        if model := variant(lambda each, attribute=attribute: each.attribute.remove(attribute)):  # type: ignore[misc]
            yield Evidence(Fact.NEEDS_ATTRIBUTE, name=shown), model
    # Converters crash on attributes that are left out far more often than they miscompute them.
    for default in defaults.values() if probe.failure or not node.attribute else ():
        shown = f"{default.name}={attribute_text(default)}"
        if model := variant(lambda each, default=default: each.attribute.append(default)):  # type: ignore[misc]
            yield Evidence(Fact.NEEDS_DEFAULT_LEFT_OUT, name=shown), model


def _defaults(node: onnx.NodeProto, opset: int) -> dict[str, onnx.AttributeProto]:
    if not onnx.defs.has(node.op_type, opset, node.domain):
        return {}
    attributes = onnx.defs.get_schema(node.op_type, opset, node.domain).attributes
    defaults = {name: each.default_value for name, each in sorted(attributes.items()) if each.default_value.name}
    if axes := next((len(each.ints) for each in node.attribute if each.name == "kernel_shape"), 0):
        per_axis = {name: value * axes for name, value in PER_AXIS_DEFAULTS.items() if name in attributes}
        defaults = {name: onnx.helper.make_attribute(name, value) for name, value in per_axis.items()} | defaults
    return defaults


def _find_switch(culprit: Culprit, probe: Probe, baseline: Probe) -> None:
    prober = culprit.prober

    def with_switch(switch: Switch, values: Sequence[str]) -> Probe:
        return prober.vary(probe, options={**prober.target.options, switch.option: ",".join(values)})

    def cures(switch: Switch, values: list[str]) -> bool:
        return _is_cured(culprit, with_switch(switch, values))

    switches = [each for each in prober.target.switches if (each.option in prober.target.options) == each.if_given]
    operators = {node.op_type for node in all_nodes(probe.model)}
    switches = [each for each in switches if each.may_change(operators)]
    if not Graph(probe.model).has_dynamic_inputs:
        switches = [each for each in switches if each.option != prober.target.free_dims_option]
    if probe.failure and probe.failure.stage == "convert":
        switches = [each for each in switches if each.converts]
    for switch, switched in zip(
        switches, in_turn(prober, (with_switch(each, each.values) for each in switches)), strict=True
    ):
        if not _is_cured(culprit, switched):
            tried = switch.values[0] if len(switch.values) == 1 else "(all)"
            prober.journal.record("cause", f"with {switch.option}={tried}", Answer.BAD)
            continue
        fewest = minimise(switch.values, lambda values, switch=switch: cures(switch, values))  # type: ignore[misc]
        value = ",".join(fewest)
        option = f"{switch.option}={value}"
        prober.journal.record("cause", f"with {option}", Answer.GOOD)
        whole = prober.vary(baseline, options={**prober.target.options, switch.option: value})
        prober.journal.record("cause", f"the whole model with {option}", whole.answer())
        if _is_as_before(whole, baseline):  # Out of their context, nodes can be fused by another pass.
            culprit.add(Fact.SWITCH_CHANGES_NO_OUTPUT, name=option)
        elif whole.answer() is not Answer.GOOD and (whole.failure or baseline.failure):
            culprit.add(Fact.SWITCH_LEAVES_MODEL_WRONG, name=option)
        else:
            rest = "" if whole.answer() is Answer.GOOD else ". The whole model then still differs, for another reason"
            culprit.add(Fact.RIGHT_WITH_SWITCH, name=option, detail=switch.meaning + rest)
            return


def _is_as_before(whole: Probe, baseline: Probe) -> bool:
    wrong = baseline.wrong()
    is_same = (np.array_equal(whole.actual[name], before, equal_nan=True) for name, before in wrong.items())
    return bool(wrong) and not whole.failure and all(is_same)
