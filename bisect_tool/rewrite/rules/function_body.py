"""op(x) = the body that the ONNX standard defines it by, carried over to the model's opset."""

import numpy as np
import onnx

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.invariants import constant_of
from bisect_tool.rewrite.rule import Declined, NodeView, Value, require, rewrite

UNSTABLE = ("LayerNormalization", "Mish", "ReduceLogSumExp", "Softplus")


@rewrite("function-body", "it is the simpler operators that ONNX defines it by", computes_sizes=True)
def function_body(node: NodeView, g: Builder) -> list[str]:
    require(node.op_type not in UNSTABLE, "its definition overflows or cancels where runtimes do not")
    body = _body_of(node)
    require(not any(each.HasField("g") for inner in body.node for each in inner.attribute), "its definition has a loop")
    given = {name: each.default_value for name, each in node.schema.attributes.items() if each.default_value.name}
    given |= {each.name: each for each in node.proto.attribute}
    formals = dict(zip(body.input, node.proto.input, strict=False))
    names = dict(formals)
    opset = next((each.version for each in body.opset_import if not each.domain), node.opset)
    for inner in body.node:
        attributes = [each for each in (_resolved(each, given) for each in inner.attribute) if each]
        inputs = [names.get(name, "") for name in inner.input]
        if inner.op_type == "Constant" and attributes and (value := constant_of(attributes[0])) is not None:
            made = [g.name_of(value)]
        elif inner.op_type == "CastLike" and inner.input[1] in formals:  # Few converters have it.
            dtype, value = Value(inputs[1], node.scope).dtype, g.constants.get(inputs[0])
            made = [g.cast(inputs[0], dtype) if value is None else g.name_of(np.asarray(value, dtype))]
        else:
            settings = {each.name: onnx.helper.get_attribute_value(each) for each in attributes}
            if inner.op_type.startswith("Reduce") and opset >= 18 > node.opset and inner.op_type != "ReduceSum":
                require(all(name in g.constants for name in inputs[1:]), f"its definition needs opset {opset}")
                settings["axes"] = g.constants[inputs[1]].tolist() if inputs[1:] else None
                del inputs[1:]
            made = g.several(inner.op_type, len(inner.output), *inputs, **settings)
        names.update(zip(inner.output, made, strict=True))
    g.may_lose_nan(*node.inputs)
    return [names.get(name, "") for name in body.output]


def _body_of(node: NodeView) -> onnx.FunctionProto:
    schema = node.schema
    fixed, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    require(fixed or dependent, "ONNX does not define it by other operators")
    version = max((each for each in fixed or dependent if each <= node.opset), default=min(fixed or dependent))
    if fixed:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))  # type: ignore[attr-defined]
    types = [_type_of(node.optional(at)).SerializeToString() for at in range(len(node.proto.input))]
    try:
        text = schema.get_context_dependent_function_with_opset_version(version, node.proto.SerializeToString(), types)  # type: ignore[attr-defined]
    except (RuntimeError, ValueError):
        text = b""
    if not (body := onnx.FunctionProto.FromString(text)).node:
        raise Declined("ONNX has no definition for these types and attributes")
    return body


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.sizes)


def _resolved(attribute: onnx.AttributeProto, given: dict[str, onnx.AttributeProto]) -> onnx.AttributeProto | None:
    if not attribute.ref_attr_name:
        return attribute
    if attribute.ref_attr_name not in given:
        return None
    filled = onnx.AttributeProto()
    filled.CopyFrom(given[attribute.ref_attr_name])
    filled.name = attribute.name
    return filled
