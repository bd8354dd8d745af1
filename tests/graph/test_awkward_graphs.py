"""Bodies, unnamed nodes, data-dependent shapes, empty tensors, sequences and Q/DQ."""

import numpy as np
import pytest
from helpers import blamed, build, diagnose, noise
from planted import GROSS, PlantedTarget, search

OLD_ORT = "onnxruntime==1.31.1"  # It computes Transpose(A) @ v as A @ v.
FLIPPED = "s = Sin ({})  flip = Transpose <perm=[1,0]> (s)  product = MatMul (flip, {})  {} = Neg (product)"


def branching():
    return build(
        f"""g (float[5,5] a, float[5] v, bool c) => (float[5] y) {{
            p = Tanh (a)
            q = If (c) <then_branch = t () => (float[5] yes) {{ {FLIPPED.format("p", "v", "yes")} }},
                        else_branch = e () => (float[5] no) {{ no = Abs (v) }}>
            y = Add (q, v) }}"""
    )


def test_the_search_goes_into_the_branch_that_is_taken():
    model = branching()
    feeds = {"a": noise(5, 5), "v": noise(5), "c": np.array(True)}
    assert blamed(diagnose(model, OLD_ORT, inputs=feeds)) == [("fusion", ["flip", "product"])]
    untaken = diagnose(model, OLD_ORT, inputs={**feeds, "c": np.array(False)})
    assert untaken.verdict == "match"
    assert any("other branch of 'q'" in line for line in untaken.checked.not_checked)
    assert [each.nodes for each in untaken.latent] == [("q",)]


def test_unnamed_and_repeated_names_become_paths():
    model = branching()
    model.graph.node[1].name = ""
    branch = model.graph.node[1].attribute[0].g
    branch.node[1].name, branch.node[2].name = "", "p"
    result = diagnose(model, OLD_ORT, inputs={"a": noise(5, 5), "v": noise(5), "c": np.array(True)})
    assert blamed(result) == [("fusion", ["If#1/then_branch/Transpose#1", "If#1/then_branch/MatMul#2"])]


@pytest.mark.parametrize(
    "loop",
    [
        f"""y = Loop (n, , v) <body = b (int64 i, bool go, float[5] state) => (bool on, float[5] next) {{
            on = Identity (go)  {FLIPPED.format("a", "state", "next")} }}>""",
        f"""y = Scan (v, rows) <num_scan_inputs=1, body = b (float[5] state, float[5,5] row) => (float[5] next) {{
            {FLIPPED.format("row", "state", "next")} }}>""",
    ],
    ids=["Loop", "Scan"],
)
def test_the_search_goes_into_a_loop(loop):
    model = build(f"g (float[5,5] a, float[3,5,5] rows, float[5] v) => (float[5] y) {{ {loop} }}", n=np.array(3))
    result = diagnose(model, OLD_ORT)
    assert blamed(result) == [("fusion", ["flip", "product"])]
    assert result.findings[0].proved


def test_the_search_goes_into_a_local_function():
    model = build(
        """g (float[5,5] a, float[5] v) => (float[5] y) {
            p = Tanh (a)  q = local.Weigh <slope=0.5> (p, v)  y = Abs (q) }
        <domain: "local", opset_import: ["": 17]>
        Weigh <slope> (m, u) => (r) {
            s = LeakyRelu <alpha: float = @slope> (m)  flip = Transpose <perm=[1,0]> (s)
            product = MatMul (flip, u)  r = Neg (product) }"""
    )
    assert blamed(diagnose(model, OLD_ORT)) == [("fusion", ["flip", "product"])]


@pytest.mark.parametrize("surveys", [True, False])
@pytest.mark.parametrize(
    "middle",
    [
        "big = Greater (a, zero)  at = NonZero (big)  pairs = Transpose (at)  b = GatherND (a, pairs)",
        "none = Slice (a, start, start)  b = Concat <axis=0> (none, a)",
        "left, right = Split <axis=1> (a)  b = Add (left, right)",
        "parts = SplitToSequence (a)  b = SequenceAt (parts, one)",
        "q = QuantizeLinear (a, step)  b = DequantizeLinear (q, step)",
        "narrow = Cast <to=16> (a)  b = Cast <to=1> (narrow)",
        "shape = Shape (a)  ones = ConstantOfShape (shape)  b = Add (a, ones)",
    ],
    ids=["data-dependent", "empty", "two outputs", "sequence", "Q/DQ", "bfloat16", "shapes"],
)
def test_a_fault_is_found_on_either_side_of_awkward_tensors(middle, surveys):
    weights = {"zero": np.float32(0), "start": np.array([1]), "one": np.array(1), "step": np.float32(0.01)}
    text = f"g (float[8,6] x) => (float y) {{ a = Sin (x)  {middle}  c = Neg (b)  y = ReduceSum <keepdims=0> (c) }}"
    for node in ("a", "c"):
        assert blamed(search(build(text, **weights), PlantedTarget({node: GROSS}), surveys=surveys)) == [
            ("operator", [node])
        ]


def test_nodes_out_of_order_keep_their_places_in_their_names():
    model = build("g (float[8,6] x) => (float[8,6] y) { y = Mod <fmod=1> (a, m)  a = Sin (x) }", m=np.float32(0.3))
    model.graph.node[0].name = ""
    assert blamed(diagnose(model, "mnn")) == [("operator", ["Mod#0"])]


def test_two_quantisations_merged_into_one_are_no_tie():
    model = build(
        """g (float[8,6] x) => (float[8,6] y) { a = Sin (x)
            q1 = QuantizeLinear (a, coarse, zero)  d1 = DequantizeLinear (q1, coarse, zero)
            q2 = QuantizeLinear (d1, fine, zero)  d2 = DequantizeLinear (q2, fine, zero)  y = Neg (d2) }""",
        coarse=np.float32(0.25),
        fine=np.float32(0.01),
        zero=np.int8(0),
    )
    assert blamed(diagnose(model, OLD_ORT)) == [("fusion", ["q1", "d1", "q2", "d2"])]
