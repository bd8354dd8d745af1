"""Train a small CNN on Fashion-MNIST with numpy alone, and save it with labelled test images.

    apt install dataset-fashion-mnist
    python examples/fashion_mnist.py        # writes examples/fashion/{model.onnx,labels.txt,images/}

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research, under the MIT licence.
"""

import argparse
import gzip
import os
from pathlib import Path

if __name__ == "__main__":
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # On matrices this small, threads only wait for each other.

import numpy as np
import onnx
import onnx.parser
from PIL import Image

DEBIAN = Path("/usr/share/datasets/fashion-mnist")
NAMES = ("T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
BATCH = 64
Weights = dict[str, np.ndarray]


def read_split(split: str, source: Path = DEBIAN) -> tuple[np.ndarray, np.ndarray]:
    """`train` or `t10k`, as uint8 images and their labels."""
    images, labels = (
        np.frombuffer(gzip.decompress((source / f"{split}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return images.reshape(-1, 28, 28), labels


def train(images: np.ndarray, labels: np.ndarray, steps: int) -> Weights:
    """Two convolutions of stride 2 and a dense layer, by Adam. Each layer is a matrix over channel-last patches."""
    random = np.random.default_rng(0)
    weights = {}
    for layer, (rows, columns) in enumerate([(16, 16), (16 * 9, 32), (32 * 36, 10)], 1):
        weights[f"w{layer}"] = (random.normal(size=(rows, columns)) * np.sqrt(2 / rows)).astype(np.float32)
        weights[f"b{layer}"] = np.zeros(columns, np.float32)
    means, squares = ({name: np.zeros_like(value) for name, value in weights.items()} for _ in range(2))
    for step in range(1, steps + 1):
        chosen = random.integers(len(images), size=BATCH)
        rate = 0.006 * (1 - step / (steps + 1)) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        for name, gradient in _gradients(weights, images[chosen, ..., None] / np.float32(255), labels[chosen]).items():
            means[name] += 0.1 * (gradient - means[name])
            squares[name] += 0.001 * (gradient**2 - squares[name])
            weights[name] -= rate * means[name] / (np.sqrt(squares[name]) + 1e-8)
    return weights


def _patches(maps: np.ndarray, side: int) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(maps, (side, side), axis=(1, 2))[:, ::2, ::2]
    return windows.transpose(0, 1, 2, 4, 5, 3).reshape(-1, side * side * maps.shape[-1])


def _gradients(weights: Weights, pixels: np.ndarray, labels: np.ndarray) -> Weights:
    seen1 = _patches(pixels, 4)
    maps1 = np.maximum(seen1 @ weights["w1"] + weights["b1"], 0).reshape(-1, 13, 13, 16)
    seen2 = _patches(maps1, 3)
    seen3 = np.maximum(seen2 @ weights["w2"] + weights["b2"], 0).reshape(len(pixels), -1)
    logits = seen3 @ weights["w3"] + weights["b3"]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    error3 = (odds / odds.sum(axis=1, keepdims=True) - np.eye(10, dtype=np.float32)[labels]) / len(pixels)
    error2 = (error3 @ weights["w3"].T * (seen3 > 0)).reshape(-1, 32)
    spread, error1 = (error2 @ weights["w2"].T).reshape(-1, 6, 6, 3, 3, 16), np.zeros_like(maps1)
    for row, column in np.ndindex(3, 3):
        error1[:, row : row + 11 : 2, column : column + 11 : 2] += spread[:, :, :, row, column]
    error1 = (error1 * (maps1 > 0)).reshape(-1, 16)
    gradients = {}
    for layer, (seen, error) in enumerate([(seen1, error1), (seen2, error2), (seen3, error3)], 1):
        gradients |= {f"w{layer}": seen.T @ error, f"b{layer}": error.sum(axis=0)}
    return gradients


def as_onnx(weights: Weights) -> onnx.ModelProto:
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        fashion (float[1,1,28,28] images) => (float[1,10] logits) {
            conv1 = Conv <kernel_shape=[4,4], strides=[2,2]> (images, w1, b1)
            act1 = Relu (conv1)
            conv2 = Conv <kernel_shape=[3,3], strides=[2,2]> (act1, w2, b2)
            act2 = Relu (conv2)
            features = Flatten (act2)
            logits = Gemm <transB=1> (features, w3, b3)
        }"""
    )
    channel_first = {
        "w1": weights["w1"].reshape(4, 4, 1, 16).transpose(3, 2, 0, 1),
        "w2": weights["w2"].reshape(3, 3, 16, 32).transpose(3, 2, 0, 1),
        "w3": weights["w3"].reshape(6, 6, 32, 10).transpose(3, 2, 0, 1).reshape(10, -1),
    }
    for name, value in (weights | channel_first).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    onnx.checker.check_model(model, full_check=True)
    return model


def write_example(folder: Path, images: int = 1000, steps: int = 3000, source: Path = DEBIAN) -> None:
    """The first `images` of the test split go into a folder for each class."""
    folder.mkdir(parents=True)
    onnx.save(as_onnx(train(*read_split("train", source), steps)), folder / "model.onnx")
    (folder / "labels.txt").write_text("\n".join(NAMES) + "\n", encoding="utf-8")
    pictures, labels = read_split("t10k", source)
    for number in range(images):
        (place := folder / "images" / NAMES[labels[number]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pictures[number]).save(place / f"{number:04}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).with_name("fashion"))
    parser.add_argument("--images", type=int, default=1000, choices=range(1, 10_001), metavar="N")
    parser.add_argument("--steps", type=int, default=3000, help="of training")
    parser.add_argument("--source", type=Path, default=DEBIAN, help="the folder of the four .gz files")
    given = parser.parse_args()
    if given.folder.exists():
        parser.error(f"{given.folder} exists. Delete it, or name another folder.")
    if not (given.source / "train-images-idx3-ubyte.gz").is_file():
        parser.error(f"{given.source} has no Fashion-MNIST. Run `apt install dataset-fashion-mnist`, or give --source.")
    write_example(given.folder, given.images, given.steps, given.source)
    print(f"Wrote {given.folder}")
