"""A model built anew from another, field by field. What is not copied here cannot leak."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import AttributeProto

from bisect_tool.graph.describe import attribute_text
from bisect_tool.graph.protos import all_nodes
from bisect_tool.graph.slicing import Tensors
from bisect_tool.report.scrub import constants
from bisect_tool.report.scrub.constants import MOST_VALUES, cannot_scrub
from bisect_tool.report.scrub.values import Style, random_like
from bisect_tool.text import quoted, shape_text

# Fixed, so that a scrub can be repeated. Not a small number, which the user's own values may have been drawn from.
SEED = 0x5C2B_BED_0F_DA7A
PLAIN_ATTRIBUTES = {AttributeProto.FLOAT, AttributeProto.INT, AttributeProto.STRING}
LIST_ATTRIBUTES = {AttributeProto.FLOATS, AttributeProto.INTS, AttributeProto.STRINGS}
# Their attributes are a trained model, or a vocabulary.
LEARNT_ATTRIBUTES = frozenset({"RegexFullMatch", "StringNormalizer", "TfIdfVectorizer", "Tokenizer"})


@dataclass(frozen=True)
class Scrubbed:
    """A model and its inputs with random values and names."""

    model: onnx.ModelProto
    feeds: dict[str, np.ndarray]
    kept: tuple[str, ...]
    """Every value of the original that is still in it."""


def scrubbed(model: onnx.ModelProto, feeds: Tensors, keep: Collection[str], style: Style, number: int) -> Scrubbed:
    """Models that are scrubbed under different `number`s share no name."""
    return _Rewriter(model, keep, style, number).scrubbed(feeds)


def side_by_side(parts: Sequence[Scrubbed]) -> Scrubbed:
    """They are all cut from one model, so their opsets agree."""
    model = onnx.ModelProto()
    for part in parts:
        model.MergeFrom(part.model)
    opsets = {each.domain: each.version for each in model.opset_import}
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*each) for each in opsets.items())
    feeds = {name: value for part in parts for name, value in part.feeds.items()}
    return Scrubbed(model, feeds, tuple(line for part in parts for line in part.kept))


class _Rewriter:
    """Builds one scrubbed model, and records every value that it keeps."""

    def __init__(self, source: onnx.ModelProto, keep: Collection[str], style: Style, number: int) -> None:
        self._source, self._keep, self._style = source, keep, style
        self._naming = np.random.default_rng([SEED, number])
        self._seed = [SEED, number, style.value]
        self._number = number
        self._names: dict[tuple[str, str], str] = {}
        self._draws: dict[object, int] = {}
        self._kept: dict[str, None] = {}
        self._local = {(each.domain, each.name) for each in source.functions}
        self._domains = {domain for domain, _ in self._local} - {"", "ai.onnx", "com.microsoft"}

    def scrubbed(self, feeds: Tensors) -> Scrubbed:
        model = onnx.ModelProto(ir_version=self._source.ir_version)
        model.graph.CopyFrom(self._graph(self._source.graph))
        model.functions.extend(map(self._function, self._source.functions))
        model.opset_import.extend(self._opsets(self._source.opset_import))
        fed = {self._name("tensor", name): self._values(name, value) for name, value in feeds.items()}
        return Scrubbed(model, fed, tuple(self._kept))

    def _name(self, kind: str, old: str) -> str:
        if old and (kind, old) not in self._names:
            # The counts keep names distinct, however the draw falls.
            self._names[kind, old] = f"{kind}_{self._naming.bytes(2).hex()}{self._number}_{len(self._names)}"
        return old and self._names[kind, old]

    def _tensors(self, names: Iterable[str]) -> list[str]:
        return [self._name("tensor", name) for name in names]

    def _values(self, name: str, value: np.ndarray) -> np.ndarray:
        # Equal tensors stay equal, as the scales of a quantising pair must. Nothing else of the values is used.
        content = (value.dtype.name, value.shape, hashlib.sha256(value.tobytes()).digest())
        draw = self._draws.setdefault(content, len(self._draws))
        if name not in self._keep or not constants.may_keep(value):
            return random_like(value, self._style, np.random.default_rng([*self._seed, draw]))
        if value.size:
            values = ", ".join(map(str, value.ravel()[: 1 if constants.is_uniform(value) else None]))
            self._kept[f"{self._name('tensor', name)}: {value.dtype}{shape_text(value.shape)} = {values}"] = None
        return value

    def _domain(self, domain: str) -> str:
        return self._name("domain", domain) if domain in self._domains else domain

    def _opsets(self, opsets: Iterable[onnx.OperatorSetIdProto]) -> list[onnx.OperatorSetIdProto]:
        """A slice imports all that its model did, also the domains of functions that it left behind."""
        used = {"", "ai.onnx", *(node.domain for node in all_nodes(self._source))}
        return [onnx.helper.make_opsetid(self._domain(o.domain), o.version) for o in opsets if o.domain in used]

    def _graph(self, source: onnx.GraphProto) -> onnx.GraphProto:
        if source.sparse_initializer:
            raise cannot_scrub("a sparse weight")
        return onnx.GraphProto(
            name=self._name("graph", f"{source.name}{len(self._names)}"),
            input=map(self._declaration, source.input),
            initializer=[
                onnx.numpy_helper.from_array(self._values(t.name, constants.array_of(t)), self._name("tensor", t.name))
                for t in source.initializer
            ],
            node=list(map(self._node, source.node)),
            output=map(self._declaration, source.output),
            value_info=map(self._declaration, source.value_info),
        )

    def _function(self, source: onnx.FunctionProto) -> onnx.FunctionProto:
        name = self._name("Function", source.name)
        return onnx.FunctionProto(
            name=name,
            domain=self._domain(source.domain),
            overload=self._name("overload", source.overload) or None,
            input=self._tensors(source.input),
            output=self._tensors(source.output),
            attribute=[self._name("attribute", each) for each in source.attribute],
            attribute_proto=[self._attribute(name, each, local=True) for each in source.attribute_proto],
            node=list(map(self._node, source.node)),
            opset_import=self._opsets(source.opset_import),
        )

    def _node(self, source: onnx.NodeProto) -> onnx.NodeProto:
        local = (source.domain, source.op_type) in self._local
        if not local and (source.domain == "ai.onnx.ml" or source.op_type in LEARNT_ATTRIBUTES):
            raise cannot_scrub(f"the attributes of {quoted(source.op_type)}")
        op_type = self._name("Function", source.op_type) if local else source.op_type
        node = onnx.NodeProto(
            name=self._name(op_type, str(len(self._names))),
            op_type=op_type,
            domain=self._domain(source.domain) or None,
            overload=self._name("overload", source.overload) or None,
            input=self._tensors(source.input),
            output=self._tensors(source.output),
        )
        if constants.is_constant(source):
            value = self._values(source.output[0], constants.constant_value(source))
            form = source.attribute[0].name
            content = onnx.numpy_helper.from_array(value) if form == "value" else value.tolist()
            node.attribute.append(onnx.helper.make_attribute(form, content, attr_type=source.attribute[0].type))
        else:
            node.attribute.extend([self._attribute(op_type, each, local) for each in source.attribute])
        return node

    def _attribute(self, op_type: str, source: AttributeProto, local: bool) -> AttributeProto:
        name = self._name("attribute", source.name) if local else source.name
        if source.ref_attr_name:
            return AttributeProto(
                name=name, type=source.type, ref_attr_name=self._name("attribute", source.ref_attr_name)
            )
        value = onnx.helper.get_attribute_value(source)
        if source.type == AttributeProto.GRAPH:
            return onnx.helper.make_attribute(name, self._graph(value))
        if source.type == AttributeProto.TENSOR and (array := constants.array_of(value)).size == 1:
            value, text = onnx.numpy_helper.from_array(array), str(array.flat[0])
        elif source.type in PLAIN_ATTRIBUTES:
            text = attribute_text(source)
        elif source.type in LIST_ATTRIBUTES and len(value) <= MOST_VALUES:
            text = ", ".join(each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in value)
        else:
            raise cannot_scrub(f"the data in attribute {quoted(source.name)}")
        self._kept[f"{op_type}: {name} = {text}"] = None
        return onnx.helper.make_attribute(name, value, attr_type=source.type)

    def _declaration(self, source: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        declared = onnx.ValueInfoProto(name=self._name("tensor", source.name))
        if source.HasField("type"):
            self._copy_type(source.type, declared.type)
        return declared

    def _copy_type(self, source: onnx.TypeProto, copy: onnx.TypeProto) -> None:
        kind = source.WhichOneof("value")
        if kind in ("sequence_type", "optional_type"):
            self._copy_type(getattr(source, kind).elem_type, getattr(copy, kind).elem_type)
        elif kind == "tensor_type":
            copy.tensor_type.elem_type = source.tensor_type.elem_type
            if source.tensor_type.HasField("shape"):
                copy.tensor_type.shape.SetInParent()
            for dim in source.tensor_type.shape.dim:
                size = dim.dim_value if dim.HasField("dim_value") else None
                copy.tensor_type.shape.dim.add(dim_value=size, dim_param=self._name("dim", dim.dim_param) or None)
        elif kind:
            raise cannot_scrub("a value that is no tensor")
