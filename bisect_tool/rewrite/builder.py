"""New nodes, written as formulas: `g.Add(g.Relu(x), 1)`, in whichever form the model's opset wants."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx

from bisect_tool.inputs.limits import FINITE, NOT_EMPTY, NOT_NAN, Limits, Range
from bisect_tool.reference.runtime import ReferenceFailure, run_reference
from bisect_tool.rewrite.views import Declined, NodeView, Sizes, Value, require
from bisect_tool.text import quoted, size_text
from bisect_tool.thresholds import MOST_CONSTANT_BYTES

END = 2**31 - 1  # Of a slice. Several runtimes hold indices in 32 bits.

# A number takes the type of the node's first input, and a list is int64. None leaves an optional input out.
Operand = Value | str | np.ndarray | np.generic | float | Sequence[int] | None


def require_small(elements: int) -> None:
    require(elements * 4 <= MOST_CONSTANT_BYTES, f"it would need a constant of {size_text(elements * 4)}")


class Builder:
    """Collects the nodes and constants that replace one node. An attribute such as `g.Add` adds that operator."""

    def __init__(self, source: NodeView, taken: set[str], limits: Limits | None = None) -> None:
        """`taken` has every name in the model, and gets the new ones. `limits` are by default the model's own."""
        self.limits = limits
        self._source, self._taken = source, taken
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}

    def __getattr__(self, op_type: str) -> Callable[..., str]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self.op, op_type)

    def require_within(self, value: Value, wanted: Range, reason: str) -> None:
        """A precondition. It is proved from the graph, or else tightens `limits`, or else declines the rewrite."""
        limits = value.scope.limits_for(value.name, wanted, self.limits)
        require(limits is not None, f"{quoted(value.name)} {reason}")
        self.limits = limits

    def require_finite(self, *values: Value) -> None:
        """For a formula that multiplies them by zeros, or subtracts them from themselves."""
        for value in values:
            self.require_within(value, FINITE, "may hold NaN or Inf")

    def require_not_nan(self, *values: Value) -> None:
        for value in values:
            self.require_within(value, NOT_NAN, "may hold NaN")

    def may_lose_nan(self, *values: Value) -> None:
        """For a formula that may give a number where the node gives NaN, as Max and Relu do on some CPUs.

        That only matters if a later node would have noticed. Otherwise the original's output is NaN there.
        """
        if self._source.scope.is_tested_for_nan(self._source.y.name):
            self.require_not_nan(*values)

    def require_not_empty(self, *values: Value) -> None:
        for value in values:
            self.require_within(value, NOT_EMPTY, "may be empty")

    def op(self, op_type: str, /, *operands: Operand, **settings: Any) -> str:
        return self.several(op_type, 1, *operands, **settings)[0]

    def several(self, op_type: str, outputs: int, /, *operands: Operand, **settings: Any) -> list[str]:
        """Each setting becomes an attribute or an input, as this opset has it."""
        opset = self._source.opset
        require(onnx.defs.has(op_type, opset), f"opset {opset} has no {op_type}")
        schema = onnx.defs.get_schema(op_type, opset)
        formals = [each.name for each in schema.inputs]
        inputs, attributes = [self.name_of(each) for each in operands], []
        for key, value in settings.items():
            if value is None:
                continue
            if key in schema.attributes:
                kind = onnx.AttributeProto.AttributeType.Value(schema.attributes[key].type.name)  # type: ignore[attr-defined]
                value = float(value) if kind == onnx.AttributeProto.FLOAT else value
                attributes.append(onnx.helper.make_attribute(key, value, attr_type=kind))
            else:
                require(key in formals, f"{op_type} has no {key} in opset {opset}")
                inputs += [""] * (formals.index(key) + 1 - len(inputs))
                inputs[formals.index(key)] = self.name_of(value)
        while inputs and not inputs[-1]:
            inputs.pop()
        node = onnx.NodeProto(op_type=op_type, input=inputs, attribute=attributes)
        return self.add(node, outputs)

    def add(self, node: onnx.NodeProto, outputs: int) -> list[str]:
        """Take `node`, with new names for it and its outputs."""
        node.name = self.fresh(node.op_type)
        node.output[:] = [self.fresh(f"{node.op_type}_out") for _ in range(outputs)]
        self.nodes.append(node)
        return list(node.output)

    def again(self, node: NodeView, *operands: Operand, **changes: Any) -> list[str]:
        """`node` with other inputs, if any are given, and other settings. None drops an attribute."""
        inputs = operands or tuple(node.proto.input)
        if changes:
            made = self.several(node.op_type, len(node.proto.output), *inputs, **(node.attributes | changes))
        else:
            twin = onnx.NodeProto()
            twin.CopyFrom(node.proto)
            twin.input[:] = map(self.name_of, inputs)
            made = self.add(twin, len(node.proto.output))
        self.nodes[-1].output[:] = [new if old else "" for old, new in zip(node.proto.output, made, strict=True)]
        return made

    def fresh(self, role: str) -> str:
        stem = self._source.proto.name or self._source.y.name
        name = next(each for count in itertools.count() if (each := f"{stem}_{role}{count}") not in self._taken)
        self._taken.add(name)
        return name

    def name_of(self, operand: Operand) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        if isinstance(operand, Value):
            return operand.name
        if not isinstance(operand, np.ndarray | np.generic):
            operand = np.array(operand, np.int64 if isinstance(operand, Sequence) else self._source.x.dtype)
        require_small(operand.size)
        name = self.fresh("constant")
        self.constants[name] = np.asarray(operand)
        return name

    def cast(self, operand: Operand, dtype: np.dtype | type) -> str:
        return self.Cast(operand, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def as_float(self, value: Value) -> Operand:
        if value.is_constant:
            return value.array.astype(np.float32)
        return value if value.dtype == np.float32 else self.cast(value, np.float32)

    def slice(self, operand: Operand, axis: int, start: int, end: int, step: int = 1) -> str:
        return self.Slice(operand, starts=[start], ends=[end], axes=[axis], steps=None if step == 1 else [step])

    def cropped(self, operand: Operand, sizes: Sizes, axis: int, start: int, end: int) -> str:
        """A Slice of a free dim that takes half of a fixed one too, since pnnx drops one that keeps all it knows."""
        others = [(size, at) for at, size in enumerate(sizes) if at not in (0, axis) and size]
        if not others:
            wider = self.cropped(
                self.Unsqueeze(operand, axes=[1]), (sizes[0], 1, *sizes[1:]), axis + (axis > 0), start, end
            )
            return self.Squeeze(wider, axes=[1])
        size, other = min(others)
        longer = self.Concat(operand, self.slice(operand, other, 0, 1) if size > 1 else operand, axis=other)
        spans = sorted([(other, 0, size), (axis, start, end)])
        return self.Slice(
            longer, **{key: [*each] for key, *each in zip(("axes", "starts", "ends"), *spans, strict=True)}
        )

    def joined(self, parts: Sequence[str], axis: int) -> str:
        """One part needs no Concat."""
        return self.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]

    def pad(self, operand: Operand, pads: Sequence[int], mode: str = "constant", fill: float | None = None) -> str:
        key = "value" if self._source.opset < 11 else "constant_value"
        return self.Pad(operand, pads=list(pads), mode=mode, **{key: fill})

    def size(self, value: Value, axis: int) -> int | str:
        """A number, or where the size can vary, a tensor of one element."""
        known = value.sizes[axis]
        return self.Gather(self.Shape(value), [axis % value.rank], axis=0) if known is None else known

    def shape(self, sizes: Sequence[int | str]) -> Operand:
        """For a Reshape. One size that can vary is left for it to work out."""
        if sum(isinstance(each, str) or each == -1 for each in sizes) <= 1 and 0 not in sizes:
            return [-1 if isinstance(each, str) else each for each in sizes]
        if not any(isinstance(each, str) for each in sizes):
            return [int(each) for each in sizes]
        return self.Concat(*(each if isinstance(each, str) else [each] for each in sizes), axis=0)

    def resized(self, operand: Operand, shape: Operand, like: Value) -> str:
        """A Reshape to a shape that may be computed, and so hold a 0 if `like` is empty. That would copy a size."""
        if isinstance(shape, str) and like.range.empty:
            if self._source.opset >= 14:
                return self.Reshape(operand, shape, allowzero=1)
            self.require_not_empty(like)
        return self.Reshape(operand, shape)

    def positions(self, value: Value, axis: int) -> Operand:
        """0, 1, 2, ... along this axis, as a vector of float32."""
        size = self.size(value, axis)
        if isinstance(size, int):
            return np.arange(size, dtype=np.float32)
        return self.cast(self.Range(np.array(0), self.Squeeze(size, axes=[0]), np.array(1)), np.float32)

    def reshaped(self, value: Value, shape: Sequence[int]) -> Operand:
        return value.array.reshape(shape) if value.is_constant else self.Reshape(value, list(shape))

    def mix(self, operand: Operand, rank: int, axis: int, matrix: np.ndarray) -> str:
        """Multiply along one axis by a matrix of [inputs, outputs]."""
        matrix = np.ascontiguousarray(matrix, self._source.x.dtype)
        if axis == rank - 1:
            return self.MatMul(operand, matrix)
        swap = list(range(rank))
        swap[axis], swap[-1] = swap[-1], swap[axis]
        return self.Transpose(self.MatMul(self.Transpose(operand, perm=swap), matrix), perm=swap)

    def measure(self, formula: Callable[["Builder"], Sequence[str] | str]) -> np.ndarray:
        """What the reference makes of a formula of constants."""
        scratch = Builder(self._source, set())
        made = formula(scratch)
        name = made if isinstance(made, str) else made[0]
        return _evaluate(scratch.nodes, scratch.constants, name, self._source.opset)


def _evaluate(nodes: list[onnx.NodeProto], constants: Mapping[str, np.ndarray], name: str, opset: int) -> np.ndarray:
    weights = [onnx.numpy_helper.from_array(value, key) for key, value in constants.items()]
    graph = onnx.helper.make_graph(nodes, "measure", [], [onnx.ValueInfoProto(name=name)], weights)
    opsets = [onnx.helper.make_opsetid("", opset)]
    version = max(4, onnx.helper.find_min_ir_version_for(opsets))
    try:
        return run_reference(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=version), {})[name]
    except (ReferenceFailure, KeyError):
        raise Declined("the reference cannot work out its coefficients") from None
