"""The experiment that shows a cured model to give the outputs of the user's, at every size that it claims."""

from collections.abc import Iterator

import numpy as np
import onnx

from bisect_tool.compare.choices import STEPPING
from bisect_tool.compare.difference import compare, differs
from bisect_tool.compare.rows import match_rows
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.model import RANDOM_OPS
from bisect_tool.graph.protos import all_nodes
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.fresh import other_sizes, other_values
from bisect_tool.inputs.specs import input_specs
from bisect_tool.reference.runtime import ReferenceFailure, load_reference
from bisect_tool.repair.variant import Variant
from bisect_tool.rewrite.equivalence import MODEL_FACTORS, Equivalence, NotEquivalent, said_by, steps
from bisect_tool.text import quoted

SIZES_A_DIM = 2  # One more size can be right by chance, as where a Reshape keeps the count.


def prove_same_outputs(old: Variant, new: Variant) -> Equivalence:
    """Both run in the reference. Raises `NotEquivalent`."""
    run, sample = new.run, new.sample
    run.journal.doing("Comparing the new model with the old one in the reference")
    sessions = [(each, load_reference(_seeded(each.graph.model), each.graph.data_folder)) for each in (old, new)]
    tolerance = Tolerance.of("fp32") if run.tolerance.coarse else run.tolerance

    def difference(feeds: Tensors) -> str | None:
        """None if the inputs are not among those that it claims, or show nothing."""
        run.journal.check_clock()
        if not new.interface.accepts(feeds):
            return None
        results = []
        for variant, session in sessions:
            try:
                results.append(session(variant.interface.feeds(variant.graph, feeds)))
            except ReferenceFailure as failure:
                if variant is old:
                    return None
                raise NotEquivalent(f"the reference refuses it: {said_by(failure)}") from None
        wrong = next(_differences(results[0], results[1], tolerance), "")
        return None if wrong and feeds is not sample and _parts_at_a_tie(old, new, feeds, tolerance) else wrong

    if wrong := difference(sample):
        raise NotEquivalent(f"on the run's inputs, {wrong}")
    fresh = [
        each for each in map(difference, other_values(sample, MODEL_FACTORS, new.interface.values)) if each is not None
    ]
    resized: list[str] = []
    for spares in other_sizes(sample, input_specs(run.graph)):
        answers = (each for each in map(difference, spares) if each is not None)
        resized += [each for _, each in zip(range(SIZES_A_DIM), answers, strict=False)]
    # Behind a choice, the last bit can change anything, though not most of the time.
    may_step = any(steps(old.graph, node) for node in old.graph.nodes)
    for answers_of_a_kind in (fresh, resized):
        wrongs = list(filter(None, answers_of_a_kind))
        if wrongs and not (may_step and 2 * len(wrongs) < len(answers_of_a_kind)):
            raise NotEquivalent(f"on fresh inputs, {wrongs[0]}")
    return Equivalence([*fresh, *resized].count(""), resized.count(""), 0)


def _parts_at_a_tie(old: Variant, new: Variant, feeds: Tensors, tolerance: Tolerance) -> bool:
    """Whether the first step that goes otherwise is unchanged, and gets inputs that differ only by rounding."""
    kept = [
        node
        for node in old.graph.nodes
        if node.op_type in STEPPING and (twin := new.graph.producer.get(node.writes[0])) and twin.proto == node.proto
    ]
    if not kept:
        return False
    before, after = (
        each.run.reference(each.interface.feeds(each.graph, feeds), each.graph).values for each in (old, new)
    )
    for node in kept:
        given, made = (
            [name for name in names if name in before and name in after] for names in (node.reads, node.writes)
        )
        if any(differs(before[name], after[name], tolerance) for name in given):
            return False
        if any(differs(before[name], after[name], tolerance) for name in made):
            return True
    return False


def _seeded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Two sessions of the reference draw the same numbers once their random nodes have a seed."""
    if not any(node.op_type in RANDOM_OPS for node in all_nodes(model)):
        return model
    seeded = onnx.ModelProto()
    seeded.CopyFrom(model)
    for node in all_nodes(seeded):
        if node.op_type in RANDOM_OPS and all(each.name != "seed" for each in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", 1.0))
    return seeded


def _differences(old: Tensors, new: Tensors, tolerance: Tolerance) -> Iterator[str]:
    for name, value in old.items():
        other = new[name].astype(value.dtype)
        if value.shape == other.shape and value.dtype.kind == "f":
            other = np.where(np.isfinite(value), other, value)  # Made-up inputs can lie outside the model's domain.
        if differs(value, other, tolerance) and not match_rows(name, value, other, tolerance):
            yield f"{quoted(name)} changes in the reference: {compare(name, value, other, tolerance)}"
