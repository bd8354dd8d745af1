"""RNN, GRU and LSTM = their cell's equations from the ONNX standard, written out for each step and direction."""

import numpy as np

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.thresholds import MOST_UNROLLED_STEPS

ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


@rewrite("unrolled", "each step is written out in MatMuls and activations", " ".join(ACTIVATIONS))
def unrolled(node: NodeView, g: Builder) -> list[str]:
    require(not node.setting("layout"), "its batch comes first")
    require(node.setting("clip") is None and not node.setting("input_forget"), "it clips or couples its gates")
    steps, direction = node.x.size(0), node.setting("direction")
    require(0 < steps <= MOST_UNROLLED_STEPS, f"it has no step, or more than {MOST_UNROLLED_STEPS}")
    require(set(node.setting("sequence_lens", [])) <= {steps}, "some of its sequences end early")
    g.require_finite(*node.inputs)
    inputs = [_row(g, node.x.name, step, node.inputs[1].size(2)) for step in range(steps)]
    results = []
    for side in range(2 if direction == "bidirectional" else 1):
        cell, order = _Cell(node, g, side), -1 if side or direction == "reverse" else 1
        hidden = [g.Reshape(cell.step(x), [1, 1, -1, cell.width]) for x in inputs[::order]]
        last = (g.Reshape(state, [1, -1, cell.width]) for state in (cell.h, cell.c) if state)
        results.append([g.joined(hidden[::order], 0), *last])
    joined = [g.joined(parts, 0 if at else 1) for at, parts in enumerate(zip(*results, strict=True))]
    return joined[: len(node.proto.output)]


class _Cell:
    """One direction. A state of None is zero, which spares knowing the size of the batch."""

    def __init__(self, node: NodeView, g: Builder, side: int) -> None:
        self._node, self._g, self.width = node, g, node.inputs[2].size(2)
        usual = ACTIVATIONS[node.op_type]
        named = [each.decode(errors="replace") for each in node.attributes.get("activations", [])]
        self._activations = named[side * len(usual) :][: len(usual)] or usual
        require(set(self._activations) <= {"Relu", "Sigmoid", "Tanh"}, "it has an activation with parameters")
        w, r = (each.array[side] for each in node.inputs[1:3])
        bias = given.array[side] if (given := node.optional(3)) else np.zeros(2 * len(w), w.dtype)
        self._w, self._r, self._wb, self._rb = map(self._by_gate, (w, r, *np.split(bias, 2)))
        self._peepholes = self._by_gate(given.array[side]) if (given := node.optional(7)) else []
        self.h, self.c = (_row(g, s.name, side, self.width) if (s := node.optional(at)) else None for at in (5, 6))

    def step(self, x: str) -> str:
        self.h = {"RNN": self._simple, "GRU": self._gru, "LSTM": self._lstm}[self._node.op_type](x)
        return self.h

    def _by_gate(self, weights: np.ndarray) -> list[str]:
        return [self._g.name_of(part.T.copy()) for part in np.split(weights, len(weights) // self.width)]

    def _from_input(self, gate: int, x: str) -> str:
        return self._g.Add(self._g.MatMul(x, self._w[gate]), self._wb[gate])

    def _from_state(self, gate: int, h: str | None) -> str:
        return self._g.Add(self._g.MatMul(h, self._r[gate]), self._rb[gate]) if h else self._rb[gate]

    def _gate(self, gate: int, x: str, activation: int = 0) -> str:
        g = self._g
        total = g.Add(self._from_input(gate, x), self._from_state(gate, self.h))
        if self.c and gate < len(self._peepholes):
            total = g.Add(total, g.Mul(self.c, self._peepholes[gate]))
        return g.op(self._activations[activation], total)

    def _simple(self, x: str) -> str:
        return self._gate(0, x)

    def _gru(self, x: str) -> str:
        g, h, update, reset = self._g, self.h, self._gate(0, x), self._gate(1, x)
        if self._node.setting("linear_before_reset"):
            past = g.Mul(reset, self._from_state(2, h))
        else:
            past = self._from_state(2, h and g.Mul(reset, h))
        new = g.Mul(g.Sub(1, update), g.op(self._activations[1], g.Add(self._from_input(2, x), past)))
        return g.Add(new, g.Mul(update, h)) if h else new

    def _lstm(self, x: str) -> str:
        g = self._g
        new = g.Mul(self._gate(0, x), self._gate(3, x, activation=1))
        self.c = g.Add(g.Mul(self._gate(2, x), self.c), new) if self.c else new
        return g.Mul(self._gate(1, x), g.op(self._activations[2], self.c))


def _row(g: Builder, tensor: str, index: int, width: int) -> str:
    return g.Reshape(g.slice(tensor, 0, index, index + 1), [-1, width])
