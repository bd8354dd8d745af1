"""From float.ncnn.param and .bin to model.ncnn.param and .bin in int8, by quantise.json.

It stands in for ncnn2table and ncnn2int8, which ncnn's wheels lack, and writes their format: a layer's weights as int8,
and after its bias the scales of those and of its input. Other large weights become float16. Blobs stay float.
It keeps the ranges in ranges.json, so delete that to calibrate again.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

FLOAT_FILES = ("float.ncnn.param", "float.ncnn.bin")
FLOAT32, FLOAT16, INT8, TABLE = (tag.to_bytes(4, "little") for tag in (0, 0x01306B47, 0x000D4B38, 1))
# The parameter that turns int8 on, and its value. The last two find their input's scale as they run, or need none.
TERMS = {
    "Convolution": ("8", "2"),
    "ConvolutionDepthWise": ("8", "1"),
    "InnerProduct": ("8", "2"),
    "Gemm": ("18", "2"),
    "Embed": ("18", "2"),
}
STEPS, BINS, LEVELS = 127, 2048, 256
LEAST_NARROWED = 64  # Weights. Fewer save next to nothing.


@dataclass
class Layer:
    """A line of the .param file, with its part of the .bin file in the pieces in which ncnn reads that."""

    head: list[str]
    params: dict[str, str]
    pieces: list[bytes]

    @property
    def kind(self) -> str:
        return self.head[0]

    @property
    def name(self) -> str:
        return self.head[1]

    @property
    def line(self) -> str:
        return " ".join([*self.head, *map("=".join, self.params.items())])

    @property
    def weights(self) -> Any:
        """A row for each output. None if it cannot run in int8."""
        if self.kind not in TERMS or self.pieces[:1] != [FLOAT32]:
            return None
        values = np.frombuffer(self.pieces[1], "<f4")
        if self.kind != "Gemm":
            return values.reshape(int(self.params["0"]), -1)
        if self.params.get("4", "0") != "0" or self.params.get("5") != "1":
            return None
        outputs = int(self.params["8"])
        return values.reshape(outputs, -1) if self.params.get("3") == "1" else values.reshape(-1, outputs).T


def read_layers() -> tuple[list[str], list[Layer]]:
    """The .bin file has no index, so ncnn loads each layer alone, and shows by its reads how long the pieces are."""
    import ncnn

    class Reader(ncnn.DataReaderFromEmpty):  # type: ignore[misc]
        def read(self, buffer: Any, size: int) -> int:
            layers[-1].pieces.append(weights.read(size))
            return super().read(buffer, size)

    lines, layers = Path(FLOAT_FILES[0]).read_text(encoding="utf-8").splitlines(), list[Layer]()
    with Path(FLOAT_FILES[1]).open("rb") as weights:
        for words in map(str.split, lines[2:]):
            blobs, net = int(words[2]) + int(words[3]), ncnn.Net()
            params = dict(each.partition("=")[::2] for each in words[4 + blobs :])
            layers.append(Layer(words[: 4 + blobs], params, []))
            net.opt.use_winograd_convolution = False
            if net.load_param_mem(f"{lines[0]}\n1 {blobs}\n{layers[-1].line}\n") or net.load_model(Reader()):
                raise RuntimeError(f"ncnn cannot load the layer {words[0]}.")
        if weights.read(1):
            raise RuntimeError("The float model has weights that no layer reads.")
    return lines[:2], layers


def magnitudes(blobs: list[str], settings: dict[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """Of each blob of the float model, on each sample."""
    import ncnn

    net = ncnn.Net()
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    if net.load_param(FLOAT_FILES[0]) or net.load_model(FLOAT_FILES[1]):
        raise RuntimeError("ncnn cannot load the float model.")
    with np.load("calibration.npz") as values:
        for number in range(settings["samples"]):
            extractor = net.create_extractor()
            extractor.set_light_mode(False)
            for at, batch in enumerate(settings["batch_axes"]):
                value = values[f"{number}-{at}"]
                extractor.input(f"in{at}", ncnn.Mat(value, **batch).clone())
            for blob in blobs:
                status, mat = extractor.extract(blob)
                if status:
                    raise RuntimeError(f"ncnn cannot run the float model (status {status}).")
                value = np.abs(mat.numpy(**({"batch_index": 0} if getattr(mat, "n", 1) > 1 else {})))
                yield blob, value[np.isfinite(value)]


def ranges_of(blobs: list[str], settings: dict[str, Any]) -> dict[str, float]:
    peaks = dict.fromkeys(blobs, 0.0)
    for blob, values in magnitudes(blobs, settings):
        peaks[blob] = max(peaks[blob], float(values.max(initial=0)))
    if settings["method"] == "minmax":
        return peaks
    counts = {blob: np.zeros(BINS) for blob in blobs}
    for blob, values in magnitudes(blobs, settings):
        counts[blob] += np.histogram(values[values > 0], BINS, (0, peaks[blob]))[0]
    return {blob: peaks[blob] * least_error_range(counts[blob]) for blob in blobs}


def least_error_range(counts: np.ndarray) -> float:
    """The share of a histogram's range at which rounding and clipping together have the least squared error."""
    ends = np.arange(1, len(counts) + 1) / len(counts)
    clipped = np.square(np.maximum(ends - ends[:, None], 0)) @ counts
    return float(ends[np.argmin(clipped + np.cumsum(counts) * np.square(ends / STEPS) / 12)])


def scales_of(peaks: Any) -> np.ndarray:
    """ncnn multiplies by a scale to quantise. Two are multiplied to dequantise, which must not overflow."""
    peaks = np.atleast_1d(peaks)
    return (STEPS / np.where(peaks > 1e-15, peaks, STEPS)).astype("<f4")


def padded(values: np.ndarray) -> bytes:
    return values.tobytes() + bytes(-values.nbytes % 4)


def quantise(layer: Layer, ranges: dict[str, float]) -> None:
    weights, has_one_scale = layer.weights, layer.kind in ("Gemm", "Embed")
    rows = int(layer.params.get("7", 1)) if layer.kind == "ConvolutionDepthWise" else len(weights)
    weights = weights.reshape(1 if has_one_scale else rows, -1)
    scales = scales_of(np.abs(weights).max(axis=1))
    layer.pieces[:2] = INT8, padded(np.round(weights * scales[:, None]).astype(np.int8))
    layer.pieces.append(scales.tobytes() + (b"" if has_one_scale else scales_of(ranges[layer.head[4]]).tobytes()))
    layer.params.update([TERMS[layer.kind], *([("3", "1")] if layer.kind == "Gemm" else [])])


def as_table(weights: np.ndarray) -> bytes:
    """256 values, and a byte for each weight. The error is least at the cube root of the weights' density."""
    counts, edges = np.histogram(weights.astype(np.float64), LEVELS // 4)
    shares = np.concatenate([[0], np.cumsum(np.cbrt(counts))])
    table = np.interp(np.linspace(0, shares[-1], LEVELS), shares, edges).astype("<f4")
    table[np.abs(table).argmin()] *= weights.all()  # Pruned weights stay 0.
    return table.tobytes() + padded(np.searchsorted((table[1:] + table[:-1]) / 2, weights).astype(np.uint8))


def narrow(layer: Layer, with_tables: bool) -> None:
    """For a layer that computes in float. Each piece that follows a tag can have another type."""
    for at, piece in enumerate(layer.pieces[1:]):
        if layer.pieces[at] == FLOAT32 and len(piece) >= 4 * LEAST_NARROWED and layer.kind != "MemoryData":
            weights = np.frombuffer(piece, "<f4")
            if np.abs(weights).max() <= np.finfo(np.float16).max:
                is_smaller = with_tables and weights.size > 4 * LEVELS
                new = (TABLE, as_table(weights)) if is_smaller else (FLOAT16, padded(weights.astype("<f2")))
                layer.pieces[at : at + 2] = new


def main() -> None:
    settings, known = json.loads(Path("quantise.json").read_text(encoding="utf-8")), Path("ranges.json")
    (header, layers), weights_alone = read_layers(), settings["method"] == "none"
    able = [] if weights_alone else [each for each in layers if each.weights is not None]
    if not known.exists():
        blobs = list(dict.fromkeys(each.head[4] for each in able if each.kind not in ("Gemm", "Embed")))
        known.write_text(json.dumps(ranges_of(blobs, settings) if blobs else {}), encoding="utf-8")
    ranges, chosen = json.loads(known.read_text(encoding="utf-8")), {each.name for each in able}
    for layer in layers:
        is_kept = layer.name in settings["keep_float"]
        if layer.name in chosen and not is_kept:
            quantise(layer, ranges)
        else:
            narrow(layer, with_tables=weights_alone and not is_kept)
    Path("model.ncnn.param").write_text("\n".join([*header, *(each.line for each in layers), ""]), encoding="utf-8")
    Path("model.ncnn.bin").write_bytes(b"".join(piece for each in layers for piece in each.pieces))


if __name__ == "__main__":
    main()
