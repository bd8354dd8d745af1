"""Models read from the user's files, and written for a converter."""

import hashlib
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePath

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from bisect_tool.errors import UsageError, is_out_of_memory
from bisect_tool.graph.mapped_weights import LOCATION, is_worth_mapping, with_weights_mapped, write_whole
from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import all_graphs, all_nodes, all_tensors, locate
from bisect_tool.graph.serialised import Serialised
from bisect_tool.graph.tensors import TemporaryFolder
from bisect_tool.text import printable, quoted, size_text

MAX_FILE_BYTES = 2**31 - 1  # Protobuf's own limit. Larger models keep their weights in external data.
MAX_NODES = 1_000_000
INLINE_BYTES = 256 * 2**20  # Below this, external weights are simply read in.
SMALL_TENSOR_BYTES = 4096  # Shapes and axes, which converters need to see in the graph.
BLOBS = "blobs"  # The folder that Hugging Face's cache links each file into.
COPY_CHUNK_BYTES = 16 * 2**20


def load_graph(path: Path, scratch: Path | None = None) -> Graph:
    """With `scratch`, large weights are mapped from a file there, which lasts as long as this graph."""
    content = _parse(path)
    model = content.model
    _check_contents(model, path)
    repeated = _clear_repeated_names(model)
    is_as_read = not (repeated or content.external)
    folder, mapped = _read_external_data(model, path) if content.external else None, None
    if scratch and not folder and is_worth_mapping(model):
        with suppress(OSError):  # A full disk is reported where a report can be written.
            mapped = TemporaryFolder(scratch)
            model, folder = with_weights_mapped(model, mapped.path), mapped.path
    graph = Graph(model, folder)
    graph.repeated_names, graph.file_sha256, graph.mapped = repeated, content.sha256, mapped
    graph.serialised = content if is_as_read and model is content.model else graph.serialised
    graph.serialised.read_from = content.sha256 if is_as_read else ""
    known = {*graph.producer, *graph.inputs, *graph.weights}
    for name in (*graph.consumers, *graph.outputs):
        if name not in known:
            raise UsageError(f"{quoted(str(path))} is not a valid ONNX model: nothing produces tensor {quoted(name)}.")
    return graph


def whole_path(model: Path) -> Path:
    """For a later command to find it by. A model that is a link has its external data beside the link."""
    return model.parent.resolve() / model.name


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def save_model(model: onnx.ModelProto | Serialised, path: Path, data_folder: Path | None = None) -> None:
    """Write a model that stands alone: weights still in `data_folder` are copied to `<name>.data` beside it."""
    content = model if isinstance(model, Serialised) else Serialised(model)
    if data_folder and content.external == {LOCATION}:
        with path.open("wb") as file:
            write_whole(content.model, data_folder, file)
        return
    if content.external:
        content = Serialised(onnx.load_model_from_string(content.data))
        _copy_external_data(content.model, data_folder or Path(), path.with_name(f"{path.name}.data"))
    path.write_bytes(content.data)


def _parse(path: Path) -> Serialised:
    expected = "Expected an ONNX model file, such as one from torch.onnx.export."
    shown = quoted(str(path))
    if not path.is_file():
        raise UsageError(f"{shown} {'is not a file' if path.exists() else 'does not exist'}. {expected}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(
            f"{shown} is {size_text(path.stat().st_size)}, and an ONNX file holds at most 2 GiB. "
            "Save the model with external data."
        )
    try:
        data = path.read_bytes()
        with ThreadPoolExecutor(1) as pool:
            hashed = pool.submit(hashlib.sha256, data)
            model = onnx.load_model_from_string(data)
    except OSError as error:
        raise UsageError(f"{shown} cannot be read: {error.strerror}.") from None
    except DecodeError as error:
        if is_out_of_memory(error):
            raise MemoryError from None
        raise UsageError(f"{shown} is not an ONNX model, is cut short, or nests too deeply. {expected}") from None
    if not (model.graph.output and model.opset_import):
        raise UsageError(f"{shown} is not an ONNX model, or is cut short: it has no outputs or no opset. {expected}")
    return Serialised(model, data, hashed.result().hexdigest())


def _check_contents(model: onnx.ModelProto, path: Path) -> None:
    for count, node in enumerate(all_nodes(model), 1):
        if count > MAX_NODES:
            raise UsageError(f"{quoted(str(path))} has more than {MAX_NODES:,} nodes, which is the limit.")
        if not all(isinstance(name, str) for name in (node.name, node.op_type, *node.input, *node.output)):
            raise UsageError(f"{quoted(str(path))} is not a valid ONNX model: a name in it is not UTF-8 text.")


def _clear_repeated_names(model: onnx.ModelProto) -> list[str]:
    """onnxruntime refuses a graph with two nodes of one name. With no name, a node has the same label."""
    groups = [*(graph.node for graph in all_graphs(model)), *(function.node for function in model.functions)]
    counts = (Counter(node.name for node in nodes if node.name) for nodes in groups)
    repeated = {name: None for each in counts for name, count in each.items() if count > 1}
    for node in all_nodes(model) if repeated else ():
        node.name = "" if node.name in repeated else node.name
    return list(repeated)


def _read_external_data(model: onnx.ModelProto, path: Path) -> Path | None:
    """The folder of the weights that stay on disk, if any do. Their real files are named, as runtimes refuse links."""
    tensors = [tensor for tensor in all_tensors(model) if uses_external_data(tensor)]
    try:
        files = [_real_file(ExternalDataInfo(tensor).location, path) for tensor in tensors]
        folder = Path(os.path.commonpath([file.parent for file in files]))
        ranges = [_range_in(file, ExternalDataInfo(tensor)) for tensor, file in zip(tensors, files, strict=True)]
        small_model = sum(length for _, length in ranges) <= INLINE_BYTES
        for tensor, file, (offset, length) in zip(tensors, files, ranges, strict=True):
            locate(tensor, file.relative_to(folder).as_posix(), offset, length)
            if small_model or length <= SMALL_TENSOR_BYTES:
                with file.open("rb") as content:
                    content.seek(offset)
                    tensor.raw_data = content.read(length)
                tensor.ClearField("data_location")
                del tensor.external_data[:]
    except (OSError, ValueError) as error:
        raise UsageError(
            f"The external data of {quoted(str(path))} cannot be used: {printable(str(error), 400)}. "
            "Expected the weights in plain files in the model's own folder."
        ) from None
    return None if small_model else folder


def _real_file(location: str, model: Path) -> Path:
    """A stranger's model must not read the user's other files. A link may lead to where a cache keeps the model too."""
    file = (model.parent / location).resolve()
    by_name = PurePath(os.path.normpath(location))
    homes = (model.parent.resolve(), model.resolve().parent)
    if (
        by_name.anchor
        or ".." in by_name.parts
        or not (any(map(file.is_relative_to, homes)) or file.parent.name == BLOBS)
    ):
        raise ValueError(f"{location!r} is outside the model's folder")
    return file


def _range_in(file: Path, info: ExternalDataInfo) -> tuple[int, int]:
    if not file.is_file():
        raise ValueError(f"{info.location!r} is missing")
    offset = info.offset or 0
    available = file.stat().st_size - offset
    length = available if info.length is None else info.length
    if not 0 <= length <= available:
        raise ValueError(f"{info.location!r} is cut short")
    return offset, length


def _copy_external_data(model: onnx.ModelProto, folder: Path, destination: Path) -> None:
    with destination.open("wb") as sink:
        for tensor in filter(uses_external_data, all_tensors(model)):
            info = ExternalDataInfo(tensor)
            offset, length = _range_in(file := _real_file(info.location, folder / destination.name), info)
            start = sink.seek(-sink.tell() % 65536, os.SEEK_CUR)  # Runtimes map aligned weights instead of reading.
            with file.open("rb") as source:
                source.seek(offset)
                for done in range(0, length, COPY_CHUNK_BYTES):
                    sink.write(source.read(min(COPY_CHUNK_BYTES, length - done)))
            locate(tensor, destination.name, start, length)
