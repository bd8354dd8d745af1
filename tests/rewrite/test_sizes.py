"""Sizes as expressions in free dims, and the passes that rest on them, at sizes that the sample did not have."""

import math

import numpy as np
import pytest
from helpers import build, noise
from hypothesis import given, settings
from hypothesis import strategies as st
from rewrite_checks import assert_same, invariants_of

from bisect_tool.graph.model import Graph
from bisect_tool.inputs.limits import usual_limits
from bisect_tool.reference.runtime import ReferenceFailure, run_reference
from bisect_tool.rewrite.passes.floats import in_floats
from bisect_tool.rewrite.passes.positions import with_position_tables
from bisect_tool.rewrite.passes.ranks import with_full_ranks
from bisect_tool.rewrite.passes.sizes import with_plain_sizes
from bisect_tool.rewrite.sizes.bounds import least_sizes
from bisect_tool.rewrite.sizes.expression import Symbol, Varying, is_at_least, quotient, terms_of
from bisect_tool.rewrite.sizes.inference import SymbolicSizes

CAPACITY = 12
# Each takes x and gives y, both [1, 2, rows, columns]. h and w are x's sizes, as lists of one, and n is w as a scalar.
STEPS = [
    "y = Conv <pads=[1,0,1,0]> (x, kernel)",
    "y = MaxPool <kernel_shape=[2,2], strides=[2,2], pads=[1,1,0,0]> (x)",
    "y = AveragePool <kernel_shape=[1,2], strides=[1,2], ceil_mode=1> (x)",
    "y = Concat <axis=3> (x, x)",
    "y = Transpose <perm=[0,1,3,2]> (x)",
    "y = Slice (x, one, far, three)",
    "e = Sub (w, one)  y = Slice (x, zero, e, three)",
    "y = Slice (x, zero, h, three)",
    "f = Reshape (x, flat)  s = Concat <axis=0> (one, two, w, h)  y = Reshape (f, s)",
    "a = Mul (h, w)  s = Concat <axis=0> (one, two, one, a)  y = Reshape (x, s)",
    "s = Concat <axis=0> (one, one, h, w)  o = ConstantOfShape <value=float[1] {2}> (s)  y = Mul (x, o)",
    "m = ReduceMax <axes=[3]> (x)  s = Shape (x)  y = Expand (m, s)",
    "r = Range (nought, n, unit)  p = Cast <to=1> (r)  y = Add (x, p)",
    "r = Range (nought, n, unit)  y = Gather <axis=3> (x, r)",
    "t = Slice (table, zero, w, zero)  y = Add (x, t)",
    "c = Cast <to=1> (n)  y = Div (x, c)",
    "y = Trilu (x, unit)",
    "k = Sub (unit, n)  y = Trilu <upper=0> (x, k)",
    "y = CumSum (x, axis)",
    "y = CumSum <reverse=1, exclusive=1> (x, axis)",
    "e = Add (n, n)  q = Range (n, e, unit)  k = Range (nought, n, unit)  u = Unsqueeze (q, one)  d = Sub (u, k)"
    "  p = Cast <to=1> (d)  y = MatMul (x, p)",
    *(
        f's = Concat <axis=0> (one, two, w, h)  y = Resize <mode="linear", coordinate_transformation_mode="{mode}">'
        " (x, , , s)"
        for mode in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    ),
]
LISTS = {"zero": [0], "one": [1], "two": [2], "three": [3], "far": [2**62], "flat": [1, 2, -1]}
WEIGHTS = {name: np.array(value) for name, value in (LISTS | {"nought": 0, "unit": 1, "axis": 3}).items()}
WEIGHTS |= {"kernel": noise(2, 2, 3, 2), "table": noise(64)}


def chain(steps):
    lines = []
    for at, step in enumerate(steps):
        sizes = "z = Shape (x)  h = Gather (z, two)  w = Gather (z, three)  n = Squeeze (w)  "
        words = f"{sizes}{step}".replace("(", "( ").replace(",", " , ").replace(")", " )").split(" ")
        names = {"x": f"y{at - 1}" if at else "x", "y": f"y{at}"}
        lines += [names.get(word, f"{word}{at}") if len(word) == 1 and word.islower() else word for word in words]
    text = f"g (float[1,2,H,W] x) => (float[1,2,?,?] y{len(steps) - 1}) {{ {' '.join(lines)} }}"
    return build(text, **WEIGHTS)


def within_usual_limits(model, feeds):
    return invariants_of(model, feeds, usual_limits(Graph(model), [feeds]))


def evaluated(size, values):
    terms = terms_of(size).items()
    return sum(n * math.prod(values[each.tensor].shape[each.axis] for each in product) for product, n in terms)


SAMPLE = {"x": noise(1, 2, 6, 7)}
SIDES = st.lists(st.tuples(st.integers(1, CAPACITY), st.integers(1, CAPACITY)), min_size=2, max_size=3)


def assert_holds(steps, sides):
    sizes = SymbolicSizes(within_usual_limits(model := chain(steps), SAMPLE))
    least = least_sizes(sizes, ["x"])
    fitting = [[max(side, least.get(("x", axis), 1)) for axis, side in enumerate(each, 2)] for each in sides]
    others = [{"x": noise(1, 2, *each, seed=3)} for each in fitting]
    for feeds in others:
        try:
            run_reference(model, feeds)
        except ReferenceFailure:
            continue
        values = invariants_of(model, feeds).values
        for name in Graph(model).producer:
            assert tuple(evaluated(size, values) for size in sizes.shapes[name]) == values[name].shape, name
    new = model
    for change in (
        with_plain_sizes,
        in_floats,
        lambda x: with_position_tables(x, lambda _: CAPACITY)[0],
        with_full_ranks,
    ):
        new = change(within_usual_limits(new, SAMPLE)).model
        sessions = [SAMPLE, *(each for each in others if is_legal(model, each))]
        assert_same(model, new, sessions)
    return new


def is_legal(model, feeds):
    try:
        return bool(run_reference(model, feeds))
    except ReferenceFailure:
        return False


@pytest.mark.parametrize("step", STEPS)
def test_each_step_keeps_its_values_and_loses_what_no_phone_has(step):
    new = assert_holds([step], [(1, 1), (CAPACITY, CAPACITY), (2, 9)])
    assert {"ConstantOfShape", "CumSum", "Expand", "Range", "Resize", "Trilu"}.isdisjoint(
        x.op_type for x in new.graph.node
    )


@settings(max_examples=settings().max_examples // 6)
@given(st.lists(st.sampled_from(STEPS), min_size=2, max_size=3), SIDES)
def test_chains_of_steps_keep_their_values(steps, sides):
    if is_legal(chain(steps), SAMPLE):
        assert_holds(steps, sides)


def test_the_least_size_is_the_first_at_which_every_window_fits():
    pool = "MaxPool <kernel_shape=[3], strides=[2]>"
    model = build(f"g (float[1,1,n] x) => (float[1,1,m] y) {{ a = {pool} (x)  y = {pool} (a) }}")
    assert least_sizes(SymbolicSizes(within_usual_limits(model, {"x": noise(1, 1, 20)})), ["x"]) == {("x", 2): 7}


A, B = (Varying.of(Symbol("x", axis, axis)) for axis in (0, 1))
SIZES = st.builds(lambda n: n[0] + n[1] * A + n[2] * B + n[3] * A * B, st.tuples(*[st.integers(-3, 3)] * 4))


@given(SIZES, SIZES, st.integers(0, 9), st.integers(1, 9))
def test_arithmetic_on_sizes_is_that_on_their_values(first, second, a, b):
    values = {"x": np.empty((a, b))}
    x, y = evaluated(first, values), evaluated(second, values)
    assert [evaluated(each, values) for each in (first - second, first * second)] == [x - y, x * y]
    assert x >= y or not is_at_least(first, second)
    assert quotient(first * second, second) == (first if is_at_least(second, 1) else None)
    assert (exact := quotient(first, second)) is None or evaluated(exact, values) * y == x


def test_a_reshape_to_sizes_that_are_data_stays_as_it_is():
    model = build("g (float[n] x, int64[2] s) => (float[a,b] y) { y = Reshape (x, s) }")
    assert not with_plain_sizes(within_usual_limits(model, {"x": noise(6), "s": np.array([2, 3])})).count
