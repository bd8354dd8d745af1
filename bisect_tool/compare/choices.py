"""Operators that select or step, where the least noise can flip the result, and whether a choice was a fair one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import onnx

from bisect_tool.graph.model import Node
from bisect_tool.thresholds import MOST_HALFWAY

RANKING = frozenset({"ArgMax", "ArgMin", "Hardmax", "TopK"})
COMPARING = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
QUANTISING = frozenset({"DynamicQuantizeLinear", "QuantizeLinear"})
ROUNDING = frozenset({"Ceil", "Floor", "Round", "Shrink", "Sign", "ThresholdedRelu"})
STEPPING = RANKING | COMPARING | QUANTISING | ROUNDING | {"NonMaxSuppression", "NonZero"}
FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE, onnx.TensorProto.BFLOAT16)
SHOWN_CONTESTS = 8

Inputs = Sequence[np.ndarray]


class Effect(StrEnum):
    """What a tie changes: only the order of what was chosen, or the selection."""

    ORDER = "order"
    SELECTION = "selection"


@dataclass(frozen=True)
class Contest:
    """One place where the two sides chose differently. Scores are the reference's, but for `target_saw`."""

    position: tuple[int, ...]
    reference_choice: str
    target_choice: str
    reference_score: str
    rival_score: str
    """The score of the target's choice; for a step, the value on its other side, where there is one."""
    target_saw: str = ""


@dataclass(frozen=True)
class Contested:
    """How a fair choice differs from the reference's."""

    effect: Effect
    moved: int
    choices: int
    gap: float | None
    """The widest margin by which the target's choice loses on the reference's values."""
    contests: tuple[Contest, ...]


def is_stepping(node: Node, first_input: np.ndarray) -> bool:
    if node.op_type in RANKING:
        return True
    if first_input.dtype.kind != "f":
        return False
    return node.attribute("to") not in FLOAT_TYPES if node.op_type == "Cast" else node.op_type in STEPPING


def choice_of(node: Node) -> str:
    """The output that holds the choice."""
    return node.proto.output[1 if node.op_type == "TopK" else 0]


def is_fair(
    node: Node,
    inputs: Inputs,
    due: np.ndarray,
    chosen: np.ndarray,
    slack: float,
    choose: Callable[[np.ndarray], np.ndarray],
) -> bool:
    """Whether `chosen` is right for some first input within `slack` of the given one, for which `due` is right.

    `choose` gives the right choice for another first input.
    """
    if due.shape != chosen.shape:
        return False
    moved = due != chosen
    if not moved.any():
        return True
    if node.op_type in RANKING or node.op_type == "NonMaxSuppression":
        if node.attribute("select_last_index") and not slack:
            return False  # The model has said which of two equals it wants.
        ours, theirs = _scores_of(node, inputs, due), _scores_of(node, inputs, chosen)
        if ours is None or theirs is None:
            return False
        if node.op_type == "TopK" and not node.attribute("sorted", 1):
            ours, theirs = np.sort(ours, _axis(node)), np.sort(theirs, _axis(node))
        return bool((np.abs(ours - theirs) <= 2 * slack).all())
    if node.op_type in QUANTISING:  # Dividing by the scale and multiplying by its inverse are both fair.
        slack = max(slack, 4 * float(np.finfo(inputs[0].dtype).eps * np.abs(inputs[0]).max()))
    if not slack or node.op_type == "NonZero":
        return False
    if node.op_type in COMPARING:
        return bool((np.broadcast_to(np.abs(inputs[0] - inputs[1]), due.shape)[moved] <= 2 * slack).all())
    if node.op_type == "DynamicQuantizeLinear":
        return _rounds_fairly(inputs[0].astype(np.float64), due, chosen, slack)
    options = np.stack([choose(inputs[0] - slack), due, choose(inputs[0] + slack)])
    return bool(((options.min(axis=0) <= chosen) & (chosen <= options.max(axis=0))).all())


def _rounds_fairly(x: np.ndarray, due: np.ndarray, chosen: np.ndarray, slack: float) -> bool:
    """A dynamic scale follows both ends of the input, so each end's slack adds to a value's own."""
    step, moved = (x.max(initial=0) - x.min(initial=0)) / 255, due != chosen
    halfway = np.abs(x[moved] % step - step / 2) <= 3 * slack
    few = moved.sum() <= max(moved.size * MOST_HALFWAY, 1)
    return bool(few and halfway.all() and (np.abs(due.astype(np.int64) - chosen) <= 1).all())


def contested(node: Node, inputs: Inputs, seen: Inputs | None, due: np.ndarray, chosen: np.ndarray) -> Contested:
    """Describe a fair choice that differs. `seen` is what the target had for `inputs`, if that could be read."""
    if due.shape != chosen.shape:
        return Contested(Effect.SELECTION, abs(due.size - chosen.size), due.size, None, ())
    ours = theirs = saw = None
    effect = Effect.SELECTION
    if node.op_type in RANKING or node.op_type == "NonMaxSuppression":
        ours, theirs = _scores_of(node, inputs, due), _scores_of(node, inputs, chosen)
        saw = None if seen is None else _scores_of(node, seen, chosen)
        if node.op_type == "TopK" and np.array_equal(np.sort(due, _axis(node)), np.sort(chosen, _axis(node))):
            effect = Effect.ORDER
        if node.op_type == "NonMaxSuppression":
            effect = Effect.ORDER if set(map(tuple, due)) == set(map(tuple, chosen)) else effect
            due, chosen = due[:, 2], chosen[:, 2]
        if node.op_type == "Hardmax":
            due, chosen = (each.argmax(_axis(node), keepdims=True) for each in (due, chosen))
    elif node.op_type != "NonZero":
        ours = np.broadcast_to(inputs[0], due.shape)
        theirs = np.broadcast_to(inputs[1], due.shape) if node.op_type in COMPARING else None
        saw = None if seen is None else np.broadcast_to(seen[0], due.shape)
    moved = due != chosen
    gap = None if ours is None or theirs is None else float(np.nan_to_num(np.abs(ours - theirs)[moved].max(initial=0)))
    contests = tuple(
        Contest(at, str(due[at]), str(chosen[at]), *(_score_text(each, at) for each in (ours, theirs, saw)))
        for at in (tuple(map(int, row)) for row in np.argwhere(moved)[:SHOWN_CONTESTS])
    )
    return Contested(effect, int(moved.sum()), moved.size, gap, contests)


def _score_text(scores: np.ndarray | None, at: tuple[int, ...]) -> str:
    return "" if scores is None else f"{scores[at]:.9g}"


def _axis(node: Node) -> int:
    return node.attribute("axis", 0 if node.op_type in ("ArgMax", "ArgMin") else -1)


def _scores_of(node: Node, inputs: Inputs, choice: np.ndarray) -> np.ndarray | None:
    """The score behind each chosen index, or None for a choice that is not even well formed."""
    if node.op_type == "NonMaxSuppression":
        scores = inputs[1]
        well_formed = (
            (choice >= 0).all() and (choice < scores.shape).all() and len(np.unique(choice, axis=0)) == len(choice)
        )
        return scores[tuple(choice.astype(np.int64).T)].astype(np.float64) if well_formed else None
    scores, axis = inputs[0].astype(np.float64), _axis(node)
    if node.op_type == "Hardmax":
        one_hot = np.isin(choice, (0, 1)).all() and (choice.sum(axis) == 1).all()
        return np.take_along_axis(scores, choice.argmax(axis, keepdims=True), axis) if one_hot else None
    indices = (choice if choice.ndim == scores.ndim else np.expand_dims(choice, axis)).astype(np.int64)
    repeated = (np.diff(np.sort(indices, axis), axis=axis) == 0).any()
    if repeated or (indices < 0).any() or (indices >= scores.shape[axis]).any():
        return None
    return np.take_along_axis(scores, indices, axis).reshape(choice.shape)
