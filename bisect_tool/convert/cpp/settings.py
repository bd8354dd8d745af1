"""Each runtime's settings as C++ statements. One that is not known here is never left out: it raises `NoCpp`."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from bisect_tool.convert.cpp.spelling import NoCpp, literal

RESOLVERS = {
    "AUTO": "BuiltinOpResolver",
    "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "BuiltinOpResolverWithoutDefaultDelegates",
    "BUILTIN_REF": "BuiltinRefOpResolver",
}


def _tflite(key: str, value: Any) -> Iterator[str]:
    match key, value:
        case "op_resolver_type", str() if value in RESOLVERS:
            yield f"kernels_ = std::make_unique<tflite::ops::builtin::{RESOLVERS[value]}>();"
        case "num_threads", int():
            yield f"builder.SetNumThreads({value});"
        case _:
            raise NoCpp


def _ncnn(key: str, value: Any) -> Iterator[str]:
    if not (re.fullmatch(r"[a-z]\w*", key, re.ASCII) and isinstance(value, int)):
        raise NoCpp
    yield f"net_.opt.{key} = {literal(value)};"


def _mnn(key: str, value: Any) -> Iterator[str]:
    match key, value:
        case "runtime_manager", dict():
            yield from (line for each in value.items() for line in _mnn(*each))
        case "backend", int():
            yield f"config.type = MNNForwardType({value});"
        case "numThread", int():
            yield f"config.numThread = {value};"
        case "precision", "low" | "normal" | "high":
            yield f"backend.precision = MNN::BackendConfig::Precision_{value.title()};"
        case "set_hint", list():
            yield from (f"manager_->setHint(MNN::Interpreter::HintMode({int(a)}), {int(b)});" for a, b in value)
        case "reload", bool():
            pass  # The template has the lines for it.
        case _:
            raise NoCpp


def _openvino(key: str, value: Any) -> Iterator[str]:
    match key, value:
        case "device", str():
            yield f"const std::string device = {literal(value)};"
        case "properties", dict():
            yield from (f"properties[{literal(name)}] = {literal(each)};" for name, each in value.items())
        case _:
            raise NoCpp


def _onnxruntime(key: str, value: Any) -> Iterator[str]:
    match key, value:
        case "level", str() if re.fullmatch("ORT_[A-Z_]+", value):
            yield f"options.SetGraphOptimizationLevel({value});"
        case "config_entries", dict():
            yield from (f"options.AddConfigEntry({literal(name)}, {literal(each)});" for name, each in value.items())
        case "session", dict():
            yield from (line for each in value.items() for line in _onnxruntime(*each))
        case "providers", ["CPUExecutionProvider"]:
            pass
        case "disabled_optimizers", list():
            yield from _onnxruntime("config_entries", {"optimization.disable_specified_optimizers": ";".join(value)})
        case _:
            raise NoCpp


STATEMENTS: dict[str, Callable[[str, Any], Iterator[str]]] = {
    "mnn": _mnn,
    "ncnn": _ncnn,
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "tflite": _tflite,
}
