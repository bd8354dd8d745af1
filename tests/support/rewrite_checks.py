"""What every rewrite and pass is held to: the same outputs on edge values, within the limits that it declared."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from rewrite_cases import constant, node

from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import all_nodes
from bisect_tool.inputs.limits import Range, sample_ranges
from bisect_tool.reference.runtime import Reference, ReferenceFailure, load_reference
from bisect_tool.rewrite.invariants import Invariants

FLOATS = (np.nan, np.inf, -np.inf, 0, 1, -1, 0.5, -0.5, 2.5, 30, -30)
INTEGERS = (0, 1, -1, -3, 2**24 + 1, -(2**24) - 1, 2**31, 2**40 + 1)


def invariants_of(model, feeds, limits=None, may_limit=True):
    graph = Graph(model)
    values = Reference(graph, feeds, Path(), 2**30).values
    return Invariants(graph, values, limits, sample_ranges([feeds]) if may_limit else None)


def copy_of(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def with_edges(d, model, feeds, limits):
    """The feeds, with a few or all of some inputs' values replaced by edge values within `limits`."""
    # The reference dies of an integer division by 0, or of the lowest integer by -1.
    divisors = {each.input[1] for each in all_nodes(model) if each.op_type in ("Div", "Mod")}
    changed = {}
    for name, value in feeds.items():
        limit = limits.get(name, Range()) & Range.of_type(value.dtype)
        edges = list(FLOATS if value.dtype.kind == "f" else INTEGERS)
        edges += [each for each in (limit.low, limit.high) if abs(each) != np.inf]
        edges = [each for each in edges if limit.holds(np.array(each))]
        edges = [each for each in edges if value.dtype.kind == "f" or name not in divisors or each not in (0, -1)]
        chosen = np.array([d.pick(*edges) for _ in range(d.int(1, 3))], value.dtype)
        places = d.random.random(value.shape) < d.pick(0, 0.1, 0.5, 1)
        changed[name] = np.asarray(np.where(places, d.random.choice(chosen, value.shape), value))
    return changed


def with_free_dim(d, model, feeds):
    """A copy in which every input's axes of one size are free, and feeds with other sizes there, none among them."""
    size = d.pick(*(size for value in feeds.values() for size in value.shape), -1)
    model = copy_of(model)
    for dim in (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim):
        if dim.dim_value == size:
            dim.dim_param = "n"

    def resized(value, length):
        for axis in (axis for axis, own in enumerate(value.shape) if own == size):
            value = value.take(np.arange(length) % size, axis)
        return value

    # On an empty tensor the reference dies in Einsum, and checks no sizes in Concat.
    lengths = (0, size + 1)[model.graph.node[0].op_type in ("Concat", "Einsum") :]
    return model, [{name: resized(value, n) for name, value in feeds.items()} for n in lengths if size > 0]


def with_nan_tests(model, values):
    """A copy that also tells where each output is NaN."""
    model = copy_of(model)
    for name in [each.name for each in model.graph.output if values[each.name].dtype == np.float32]:
        model.graph.node.append(node("IsNaN", name, f"{name}_is_nan"))
        model.graph.output.add(name=f"{name}_is_nan")
    return model


def on_another_cpu(model, old, values):
    """A copy whose new Max, Min, Relu and Sign nodes lose a NaN, where the reference's keep it."""
    model, nodes = copy_of(model), [constant("another_zero", np.float32(0))]
    for each in model.graph.node:
        is_new = each.op_type in ("Max", "Min", "Relu", "Sign") and each.output[0] in values
        is_new = is_new and values[each.output[0]].dtype == np.float32
        if is_new and each.op_type not in {other.op_type for other in all_nodes(old)}:
            for at, (name, other) in enumerate(zip(list(each.input), [*each.input[1:], *each.input[:1]], strict=True)):
                each.input[at] = kept = f"{each.output[0]}_{at}"
                other = other if each.input[1:] else "another_zero"
                nodes += [node("IsNaN", name, f"{kept}_nan"), node("Where", f"{kept}_nan {other} {name}", kept)]
        nodes.append(each)
    model.graph.CopyFrom(
        onnx.GraphProto(
            node=nodes, input=model.graph.input, output=model.graph.output, initializer=model.graph.initializer
        )
    )
    return model


def assert_same(old, new, feeds):
    """Wherever the original runs, and gives no NaN."""
    sessions = [load_reference(each, threads=1) for each in (old, new)]
    for at, each in enumerate(feeds):
        try:
            expected = sessions[0](each)
        except ReferenceFailure:
            assert at, "The first feeds must be legal."
            continue
        found = sessions[1](each)
        assert list(found) == list(expected)
        for key, value in expected.items():
            assert (found[key].dtype, found[key].shape) == (value.dtype, value.shape), each
            if value.dtype.kind == "f":
                known, error = ~np.isnan(value), 1e-2 if value.dtype == np.float16 else 1e-5
                # Edge values cancel, so rounding is judged by the largest that is not a mask or a bound.
                scales = [np.abs(value[np.abs(value) < 1e8]) if value.itemsize > 2 else np.ones(1)]
                scales += [np.abs(one[np.abs(one) < 1e4]) for one in each.values() if one.dtype.kind == "f"]
                peak = max(one.max(initial=1) for one in scales) if at else 1
                np.testing.assert_allclose(found[key][known], value[known], error, error * peak, err_msg=str(each))
            else:
                np.testing.assert_array_equal(found[key], value, err_msg=str(each))


def assert_exact(d, change, model, feeds):
    """`change` takes invariants, and gives a result with a `model` and its `limits`. Returns that of `model` itself."""
    first = change(invariants := invariants_of(model, feeds))
    assert first.model != model
    assert (first.model.graph.input, first.model.graph.output) == (model.graph.input, model.graph.output)
    assert_same(model, first.model, [feeds, *(with_edges(d, model, feeds, first.limits) for _ in range(6))])
    is_recent = model.opset_import[0].version >= 9
    tests_nan = is_recent and d.int(0, 1)
    variant, resized = (with_nan_tests(model, invariants.values), []) if tests_nan else with_free_dim(d, model, feeds)
    if (done := change(invariants_of(variant, feeds))).model != variant:
        new = done.model
        if tests_nan:
            new = on_another_cpu(new, variant, invariants_of(new, feeds).values)
        resized = [each for each in resized if all(done.limits.get(n, Range()).holds(v) for n, v in each.items())]
        assert_same(variant, new, [feeds, *resized, *(with_edges(d, model, feeds, done.limits) for _ in range(4))])
    return first


def assert_in_range(model, feeds, limits):
    """Every tensor of a run lies in the range that was worked out for it."""
    with suppress(ReferenceFailure):
        invariants = invariants_of(model, feeds, limits)
        for name in (name for name in invariants.graph.producer if name in invariants.values):
            found, value = invariants.scope().range_of(name), invariants.values[name]
            assert found.holds(value), (invariants.graph.producer[name].op_type, found, Range.of(value), feeds)
