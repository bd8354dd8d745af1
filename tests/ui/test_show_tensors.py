"""The numbers behind the histograms, the heat map and a tie's table."""

import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from rich.console import Console

from bisect_tool.compare.choices import Contest
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.runs.drilldown.tensors import tensor_facts
from bisect_tool.runs.drilldown.tie_scores import contested_choices
from bisect_tool.runs.stored import TensorPair
from bisect_tool.search.result import Operator, Tie
from bisect_tool.ui.node import charts, tables
from bisect_tool.ui.node.formatting import error_text, tail


def facts(reference, target):
    return tensor_facts("t", "output", "", TensorPair(reference, target), Tolerance(1e-3))


@st.composite
def pairs(draw):
    dtype = draw(st.sampled_from(["float16", "float32", "float64", "int64", "uint8", "bool"]))
    shapes = array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)
    shape = draw(shapes)
    return draw(arrays(dtype, shape)), draw(arrays(dtype, draw(st.sampled_from([shape] * 5 + [(3,)]))))


@settings(max_examples=150)
@given(pairs())
def test_the_charts_of_any_tensor_agree_with_its_verdict_and_can_be_drawn(pair):
    found = facts(*pair)
    if found.heat_map:
        assert sum(each.count for each in found.errors) == pair[0].size
        assert sum(each.count for each in found.errors if each.up_to > found.limit) == found.difference.differing
        assert max(max(row.cells) for row in found.heat_map.rows) == found.difference.error
        assert bool(found.heat_map.wrong_channels) == found.difference.differs
    if found.values:
        assert (sum(found.values.reference), sum(found.values.target)) == tuple(np.isfinite(s).sum() for s in pair)
    console = Console(file=io.StringIO(), width=42)
    for view in (tables.values_table, charts.histogram, charts.heat_map):
        console.print(view(found, 42))


def test_the_heat_map_and_the_worst_elements_find_a_planted_error():
    reference = np.ones((1, 40, 8, 8), np.float32)
    target = reference.copy()
    target[0, 21, 7, 7], target[0, 3, 0, 0] = 3, 1.0005
    found = facts(reference, target)
    hot = [(row.first, row.last, at) for row in found.heat_map.rows for at, cell in enumerate(row.cells) if cell > 1e-3]
    assert hot == [(20, 23, 31)]
    assert (found.heat_map.wrong_channels, found.heat_map.worst_channel) == (1, 21)
    worst = [(each.index, each.target) for each in found.difference.worst]
    assert worst == [((0, 21, 7, 7), "3.0"), ((0, 3, 0, 0), "1.0005")]


def test_two_choices_that_swapped_places_are_one_duel_with_all_four_scores():
    contests = (Contest((0, 0), "2", "1", "0.75", "0.5", "0.625"), Contest((0, 1), "1", "2", "0.5", "0.75", "0.25"))
    operator = Operator("top", "TopK", {}, (), ())
    kept = TensorPair(np.float32([[0, 0.5, 0.75]]), np.float32([[0, 0.625, 0.25]]))
    for listed, scores in ((contests, None), (contests[:1], kept)):
        [choice] = contested_choices(Tie(2, 2, 0.25, 0.5, True, listed), operator, scores)
        assert [(s.name, s.reference, s.target) for s in choice.scores] == [
            ("#2", "0.75", "0.25"),
            ("#1", "0.5", "0.625"),
        ]


@given(st.text(), st.integers(1, 40), st.floats(), st.booleans())
def test_names_and_errors_fit_their_columns(name, width, error, disturbed):
    assert tail(name, width).cell_len <= width and tail(name, width).plain.isprintable()
    assert len(error_text(error, disturbed)) <= 7
