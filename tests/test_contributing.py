"""The rewrite that CONTRIBUTING.md shows is a working one. The plug-in that it links to is in test_recipes.py."""

import re
from pathlib import Path

import numpy as np
import rewrite_cases

from bisect_tool.graph.model import Graph
from bisect_tool.reference.runtime import Reference, run_reference
from bisect_tool.rewrite.editing import apply_rewrite
from bisect_tool.rewrite.invariants import Invariants

TEXT = Path(__file__).parents[1].joinpath("CONTRIBUTING.md").read_text(encoding="utf-8")


def test_the_example_rewrite_computes_the_same_on_its_example_case(monkeypatch):
    monkeypatch.setattr(rewrite_cases, "CASES", {})
    names = dict(vars(rewrite_cases))
    for example in re.findall(r"```python\n(.*?)```", TEXT, re.S):
        exec(example, names)
    model, feeds, *_ = rewrite_cases.CASES["plain-softsign"](rewrite_cases.Dice(0))
    graph = Graph(model)
    invariants = Invariants(graph, Reference(graph, feeds, Path(), 2**30).values)
    rewritten = apply_rewrite(invariants, names["plain_softsign"], [((), "y")]).model
    assert "Softsign" not in {node.op_type for node in rewritten.graph.node}
    np.testing.assert_allclose(run_reference(rewritten, feeds)["y"], run_reference(model, feeds)["y"], 1e-6)
