"""What a rewrite is told about a node and its tensors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import onnx

from bisect_tool.inputs.limits import Limits, Range
from bisect_tool.text import quoted

Sizes = tuple[int | None, ...]


class Declined(Exception):
    """The rewrite would not be equivalent here, or would change nothing. The message says why."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


class Scope(Protocol):
    """One graph or body. It only tells what holds for every input that the model accepts."""

    opset: int
    nodes: dict[str, onnx.NodeProto]

    def type_of(self, name: str) -> tuple[np.dtype | None, Sizes | None]: ...

    def constant(self, name: str) -> np.ndarray | None: ...

    def readers(self, name: str) -> list[onnx.NodeProto]: ...

    def writer(self, name: str) -> onnx.NodeProto | None: ...

    def is_used(self, name: str) -> bool: ...

    def is_output(self, name: str) -> bool: ...

    def body(self, node: onnx.NodeProto, attribute: str) -> "Scope": ...

    def range_of(self, name: str) -> Range: ...

    def limits_for(self, name: str, wanted: Range, within: Limits | None) -> Limits | None: ...

    def is_tested_for_nan(self, name: str) -> bool: ...


@dataclass(frozen=True)
class Value:
    """A tensor. Asking for what is unknown, or can vary, declines the rewrite."""

    name: str
    scope: Scope

    @property
    def dtype(self) -> np.dtype:
        if (dtype := self.scope.type_of(self.name)[0]) is None:
            raise Declined(f"the type of {quoted(self.name)} is not known")
        return dtype

    @property
    def sizes(self) -> Sizes:
        """None for a dim that can vary."""
        if (sizes := self.scope.type_of(self.name)[1]) is None:
            raise Declined(f"the rank of {quoted(self.name)} is not known")
        return sizes

    @property
    def rank(self) -> int:
        return len(self.sizes)

    def size(self, axis: int) -> int:
        if (size := self.sizes[axis]) is None:
            raise Declined(f"axis {axis % self.rank} of {quoted(self.name)} can vary in size")
        return size

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.size(axis) for axis in range(self.rank))

    @property
    def range(self) -> Range:
        return self.scope.range_of(self.name)

    @property
    def is_constant(self) -> bool:
        return self.scope.constant(self.name) is not None

    @property
    def array(self) -> np.ndarray:
        if (array := self.scope.constant(self.name)) is None:
            raise Declined(f"{quoted(self.name)} is not a constant")
        return array

    @property
    def readers(self) -> list["NodeView"]:
        return [NodeView(proto, self.scope) for proto in self.scope.readers(self.name)]

    @property
    def writer(self) -> "NodeView | None":
        proto = self.scope.writer(self.name)
        return NodeView(proto, self.scope) if proto else None

    @property
    def only_reader(self) -> "NodeView | None":
        readers = self.readers
        return readers[0] if len(readers) == 1 and not self.scope.is_output(self.name) else None


@dataclass(frozen=True)
class NodeView:
    """A node, with the invariants about its tensors and settings."""

    proto: onnx.NodeProto
    scope: Scope

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @property
    def opset(self) -> int:
        return self.scope.opset

    @property
    def inputs(self) -> list[Value]:
        """Those that are given. `optional` goes by position."""
        return [Value(name, self.scope) for name in self.proto.input if name]

    def optional(self, position: int) -> Value | None:
        name = self.proto.input[position] if position < len(self.proto.input) else ""
        return Value(name, self.scope) if name else None

    @property
    def x(self) -> Value:
        require(self.inputs, "it has no input")
        return self.inputs[0]

    @property
    def y(self) -> Value:
        return Value(self.proto.output[0], self.scope)

    @cached_property
    def schema(self) -> onnx.defs.OpSchema:
        known = self.proto.domain in ("", "ai.onnx") and onnx.defs.has(self.op_type, self.opset)
        require(known, "it is not a standard operator")
        return onnx.defs.get_schema(self.op_type, self.opset)

    @property
    def attributes(self) -> dict[str, Any]:
        """Those that are written out."""
        return {each.name: _plain(each) for each in self.proto.attribute}

    @property
    def defaults(self) -> dict[str, Any]:
        described = self.schema.attributes.items()
        return {name: _plain(each.default_value) for name, each in described if each.default_value.name}

    def setting(self, name: str, default: Any = None) -> Any:
        """An attribute, or the constant input of that name: opsets move settings from one to the other."""
        for position, formal in enumerate(self.schema.inputs):
            if formal.name == name:
                given = self.optional(position)
                return given.array.tolist() if given and given.array.size else default
        return (self.defaults | self.attributes).get(name, default)

    @property
    def axis(self) -> int:
        return int(self.setting("axis", 0)) % max(self.x.rank, 1)

    @property
    def reduced_axes(self) -> list[int]:
        """Of a reduction or a global pool."""
        rank = self.x.rank
        if self.op_type.startswith("Global"):
            return list(range(2, rank))
        everything = range(0 if self.setting("noop_with_empty_axes") else rank)
        return sorted({axis % rank for axis in self.setting("axes") or everything})


def _plain(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
