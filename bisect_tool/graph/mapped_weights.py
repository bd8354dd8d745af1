"""A large model's weights in one scratch file, so that its many edited copies share them.

They are external data to us alone: whoever is given the model gets them inside it again, as the user had them.
"""

import math
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO
from weakref import WeakValueDictionary

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo

from bisect_tool.graph.protos import locate

LOCATION = "bisect-model-weights.bin"
LARGE_WEIGHT = 2**15  # Elements.
LEAST_MAPPED_BYTES = 2**24  # Of them all. Copies of less take no time.
ALIGNMENT = 64
LENGTH_FOLLOWS = 2  # Protobuf's wire type for bytes and messages.
_mappings: WeakValueDictionary[Path, mmap.mmap] = WeakValueDictionary()


def large_weights_of(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Without the user's own external ones, which can outgrow the memory."""
    declared = {value.name for value in (*model.graph.input, *model.graph.output)}
    return [
        each
        for each in model.graph.initializer
        if each.data_type == onnx.TensorProto.FLOAT and math.prod(each.dims) >= LARGE_WEIGHT
        if each.name not in declared and (is_mapped(each) or not each.external_data)
    ]


def is_worth_mapping(model: onnx.ModelProto) -> bool:
    return 4 * sum(math.prod(each.dims) for each in large_weights_of(model)) >= LEAST_MAPPED_BYTES


def with_weights_mapped(model: onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    """A new model, since protobuf frees nothing of an old one. That is spoilt, unless this raises `OSError`."""
    places = []
    with (folder / LOCATION).open("wb") as file:
        for weight in large_weights_of(model):
            if len(data := weight.raw_data) == 4 * math.prod(weight.dims):
                places.append((weight, file.seek(-file.tell() % ALIGNMENT, 1), file.write(data)))
    for weight, offset, length in places:
        weight.ClearField("raw_data")
        weight.data_location = onnx.TensorProto.EXTERNAL
        locate(weight, LOCATION, offset, length)
    return onnx.load_model_from_string(model.SerializeToString())


def is_mapped(weight: onnx.TensorProto) -> bool:
    return any(entry.key == "location" and entry.value == LOCATION for entry in weight.external_data)


def mapped_array(weight: onnx.TensorProto, folder: Path) -> np.ndarray:
    if (mapping := _mappings.get(folder)) is None:
        with (folder / LOCATION).open("rb") as file:
            mapping = _mappings[folder] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    offset = ExternalDataInfo(weight).offset or 0
    return np.frombuffer(mapping, "<f4", math.prod(weight.dims), offset).reshape(weight.dims)


def write_whole(model: onnx.ModelProto, folder: Path, file: BinaryIO) -> None:
    """With the weights inside. Protobuf's own writer would make three copies of them on the way."""
    rest = onnx.ModelProto()
    rest.CopyFrom(model)
    del rest.graph.initializer[:]
    graph = [memoryview(rest.graph.SerializeToString())]
    for weight in model.graph.initializer:
        graph += _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, list(_parts_of(weight, folder)))
    rest.ClearField("graph")
    file.writelines([rest.SerializeToString(), *_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)])


def _parts_of(weight: onnx.TensorProto, folder: Path) -> Iterator[memoryview]:
    if not is_mapped(weight):
        yield memoryview(weight.SerializeToString())
        return
    rest = onnx.TensorProto()
    rest.CopyFrom(weight)
    rest.ClearField("data_location")
    rest.ClearField("external_data")
    yield memoryview(rest.SerializeToString())
    yield from _field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [mapped_array(weight, folder).data.cast("B")])


def _field(number: int, parts: list[memoryview]) -> list[memoryview]:
    return [memoryview(_varint(number << 3 | LENGTH_FOLLOWS) + _varint(sum(map(len, parts)))), *parts]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
