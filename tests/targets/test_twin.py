"""A twin model is sliced like a converter's."""

import numpy as np
import pytest
from helpers import blamed, build, diagnose, noise, save

HEAD = "g (float[8,6] x) => (float[8,6] y)"


def against(steps, ours, theirs, weights=lambda value: {}, **settings):
    models = [
        build(f"{HEAD} {{ {steps.replace('VALUE', str(each))} }}", 20, **weights(each)) for each in (ours, theirs)
    ]
    return diagnose(models[0], None, against=save(models[1]), **settings)


def test_two_wrong_neighbours_are_two_findings():
    steps = "a = LeakyRelu <alpha=VALUE> (x)  b = HardSigmoid <alpha=VALUE> (a)  y = Neg (b)"
    result = against(steps, 0.1, 0.4, find_all=True)
    assert blamed(result) == [("operator", ["a"]), ("operator", ["b"])]
    assert all(finding.proved for finding in result.findings)


def test_a_fault_inside_an_if_is_named():
    steps = """y = If (c) <then_branch = t () => (float[8,6] u) { u = LeakyRelu <alpha=VALUE> (x) },
        else_branch = e () => (float[8,6] v) { v = Neg (x) }>"""
    assert blamed(against(steps, 0.1, 0.4, lambda _: {"c": np.array(True)})) == [("operator", ["u"])]


def test_a_faint_fault_is_no_drift():
    steps = "a = Add (x, bias)  b = Mul (a, k)  y = Sin (b)"
    result = against(steps, 0.0, 0.0008, lambda value: {"bias": np.float32(value), "k": np.float32(20)})
    assert (blamed(result), result.findings[0].proved) == ([("operator", ["a"])], True)


def test_one_formula_that_errs_plainly_at_one_site_and_faintly_at_others_is_one_finding():
    gelu = 'Gelu <approximate="VALUE">'
    steps = f"""a = {gelu} (x)  b = Mul (a, k)  c = Sin (b)  low = Sub (x, far)  d = {gelu} (low)  e = Mul (d, k)
        f = {gelu} (c)  h = Mul (f, k)  i = Sin (h)  y = Add (e, i)"""
    weights = {"k": np.float32(30), "far": np.float32(3.5)}
    inputs = {"x": np.clip(noise(8, 6), -2, 0.6)}
    [finding] = against(steps, "none", "tanh", lambda _: weights, inputs=inputs, find_all=True).findings
    assert finding.sites == (("a",), ("d",), ("f",))


@pytest.mark.parametrize("strategy", ["auto", "bisect"])
def test_every_site_of_one_change_is_listed_however_faint_or_harmless(strategy):
    """The first explains the outputs alone. The second hardly errs, the third is tiny, and the last is right."""
    steps = """a = LeakyRelu <alpha=VALUE> (x)  high = Add (x, k)  b = LeakyRelu <alpha=VALUE> (high)
        low = Mul (x, tiny)  c = LeakyRelu <alpha=VALUE> (low)  d = LeakyRelu <alpha=0.3> (x)  y = Sum (a, b, c, d)"""
    weights, x = {"k": np.float32(0.998), "tiny": np.float32(1e-4)}, np.clip(noise(8, 6), -1, 1)
    result = against(steps, 0.1, 0.2, lambda _: weights, inputs={"x": x}, strategy=strategy)
    [finding] = result.causes
    assert (finding.sites, finding.proved, result.harmless) == ((("a",), ("b",), ("c",)), True, ())


def test_the_sites_of_one_change_need_not_have_the_same_attributes():
    ours = "a = Elu (x)  b = Neg (a)  y = Elu <alpha=0.5> (b)"
    theirs = build(f"{HEAD} {{ a = Relu (x)  b = Neg (a)  y = Relu (b) }}")
    [finding] = diagnose(build(f"{HEAD} {{ {ours} }}"), None, against=save(theirs)).causes
    assert finding.sites == (("a",), ("y",))


def test_nodes_that_the_twin_fused_are_blamed_together():
    ours = build(f"{HEAD} {{ a = Sin (x)  b = Neg (a)  c = Neg (b)  y = Cos (c) }}")
    result = diagnose(ours, None, against=save(build(f"{HEAD} {{ a = Sin (x)  c = Abs (a)  y = Exp (c) }}")))
    assert blamed(result) == [("operator", ["y"])]
    result = diagnose(ours, None, against=save(build(f"{HEAD} {{ a = Sin (x)  c = Relu (a)  y = Cos (c) }}")))
    assert (blamed(result), result.findings[0].proved) == ([("fusion", ["b", "c"])], True)
