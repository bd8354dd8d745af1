"""Whether two models give the same outputs in the reference. The rules are exact, so this is a safeguard."""

import onnx

from bisect_tool.compare.choices import STEPPING
from bisect_tool.compare.judge import Judge, Judgement, worst_of
from bisect_tool.graph.model import RANDOM_OPS, Graph
from bisect_tool.graph.protos import all_nodes
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.runtime import Reference, layered


def compare_models(old: Reference, new: Reference, judge: Judge, outputs: Tensors | None = None) -> Judgement:
    """Another order of rounding may flip a tie, so a node that steps is also tried on the new model's own inputs.

    `outputs` stand for those of `new`, if it leaves some to its caller.
    """
    outputs = outputs or new.outputs
    plain = _worst(judge, old.outputs, outputs)
    steps = [node for node in old.graph.operators if node.op_type in STEPPING or node.op_type == "Cast"]
    if plain.agrees or not steps:
        return plain
    read = (name for node in steps for name in node.reads if name in old.graph.producer)
    known = (name for name in read if name in old.values and name in new.values and name not in old.graph.static)
    seen = {name: new.values[name] for name in known if old.values[name].dtype.kind == "f"}
    nodes = old.graph.downstream(seen, set(old.graph.nodes))
    again = layered({name: x for name, x in old.rerun(nodes, seen) if name in seen or name in old.outputs}, old.values)
    expected = {name: again[name] for name in (*seen, *old.outputs)}
    held = _worst(judge, expected, layered(outputs, seen))
    return held if held.agrees else plain


def _worst(judge: Judge, old: Tensors, new: Tensors) -> Judgement:
    """An output of whole numbers may have become a float."""
    return worst_of(judge(value, new[name].astype(value.dtype)) for name, value in old.items())


def seeded(graph: Graph) -> Graph:
    """Two sessions of the reference draw the same numbers once their random nodes have a seed."""
    if not any(node.op_type in RANDOM_OPS for node in all_nodes(graph.model)):
        return graph
    model = onnx.ModelProto()
    model.CopyFrom(graph.model)
    for node in all_nodes(model):
        if node.op_type in RANDOM_OPS and all(each.name != "seed" for each in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", 1.0))
    return Graph(model, graph.data_folder)
