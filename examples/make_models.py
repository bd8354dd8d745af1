"""Build the example models beside this file, from seeded weights."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

GRID = 16
KEPT = 64


def detector() -> onnx.ModelProto:
    """A small detector that ends as YOLOv10 does: TopK picks the best anchors, and their rows are gathered.

    Like any untrained head it gives nearly equal scores, here to the anchors in the middle of the image.
    """
    random = np.random.default_rng(0)
    prior = np.full((1, 1, GRID, GRID), -2, np.float32)
    prior[..., 4:12, 4:12] = 0.3
    return _model(
        f"""
        detector (float[1,3,64,64] images) => (float[1,{KEPT},5] detections) {{
            stem = Conv <kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]> (images, stem_weights)
            stem_gate = Sigmoid (stem)
            stem_silu = Mul (stem, stem_gate)
            neck = Conv <kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]> (stem_silu, neck_weights)
            neck_gate = Sigmoid (neck)
            neck_silu = Mul (neck, neck_gate)
            box_head = Conv <kernel_shape=[1,1]> (neck_silu, box_weights)
            box_fractions = Sigmoid (box_head)
            boxes = Mul (box_fractions, side)
            score_head = Conv <kernel_shape=[1,1]> (neck_silu, score_weights)
            logits = Add (score_head, prior)
            scores = Sigmoid (logits)
            joined = Concat <axis=1> (boxes, scores)
            columns = Reshape (joined, columns_shape)
            rows = Transpose <perm=[0,2,1]> (columns)
            flat_scores = Flatten (scores)
            best, anchors = TopK (flat_scores, k)
            anchor_column = Unsqueeze (anchors, last_axis)
            anchor_rows = Tile (anchor_column, repeats)
            detections = GatherElements <axis=1> (rows, anchor_rows)
        }}""",
        stem_weights=_weights(random, 8, 3, 3, 3),
        neck_weights=_weights(random, 24, 8, 3, 3),
        box_weights=_weights(random, 4, 24, 1, 1),
        score_weights=_weights(random, 1, 24, 1, 1) * 1e-5,
        prior=prior,
        side=np.float32(64),
        columns_shape=np.array([1, 5, GRID * GRID]),
        k=np.array([KEPT]),
        last_axis=np.array([-1]),
        repeats=np.array([1, 1, 5]),
    )


def classifier() -> onnx.ModelProto:
    """A classifier with one Elu whose alpha is not 1. TFLite's ELU has no alpha, and onnx2tf drops it silently."""
    random = np.random.default_rng(1)
    return _model(
        """
        classifier (float[1,3,32,32] images) => (float[1,10] logits) {
            conv1 = Conv <kernel_shape=[3,3], strides=[1,1], pads=[1,1,1,1]> (images, weights1)
            act1 = Relu (conv1)
            pool1 = MaxPool <kernel_shape=[2,2], strides=[2,2]> (act1)
            conv2 = Conv <kernel_shape=[3,3], strides=[1,1], pads=[1,1,1,1]> (pool1, weights2)
            act2 = Elu <alpha=0.2> (conv2)
            conv3 = Conv <kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]> (act2, weights3)
            act3 = Tanh (conv3)
            pool2 = GlobalAveragePool (act3)
            features = Flatten (pool2)
            logits = Gemm <transB=1> (features, weights4)
        }""",
        weights1=_weights(random, 8, 3, 3, 3),
        weights2=_weights(random, 12, 8, 3, 3),
        weights3=_weights(random, 16, 12, 3, 3),
        weights4=_weights(random, 10, 16),
    )


def pooling() -> onnx.ModelProto:
    """Zero padding before a MaxPool. onnxruntime 1.31 folds the two together, and loses the zeros."""
    random = np.random.default_rng(2)
    return _model(
        """
        pooling (float[1,3,16,16] images) => (float[1,6,8,8] features) {
            conv1 = Conv <kernel_shape=[3,3], strides=[1,1], pads=[1,1,1,1]> (images, weights1)
            act1 = Tanh (conv1)
            pad = Pad (act1, pads)
            pool = MaxPool <kernel_shape=[3,3], strides=[2,2]> (pad)
            conv2 = Conv <kernel_shape=[1,1], strides=[1,1]> (pool, weights2)
            features = Sigmoid (conv2)
        }""",
        weights1=_weights(random, 4, 3, 3, 3),
        weights2=_weights(random, 6, 4, 1, 1),
        pads=np.array([0, 0, 1, 1, 0, 0, 1, 1]),
    )


def _weights(random: np.random.Generator, *shape: int) -> np.ndarray:
    return (random.normal(size=shape) * np.sqrt(2 / np.prod(shape[1:]))).astype(np.float32)


def _model(text: str, **weights: np.ndarray) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    onnx.checker.check_model(model, full_check=True)
    return model


if __name__ == "__main__":
    for build in (detector, classifier, pooling):
        path = Path(__file__).with_name(f"{build.__name__}.onnx")
        onnx.save(build(), path)
        print(f"Wrote examples/{path.name}")
