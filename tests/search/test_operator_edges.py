"""Operators alone at their edges: the edges themselves, and the check on a target with planted faults."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import build, noise
from hypothesis import given
from hypothesis import strategies as st
from planted import CAPABILITIES, GROSS, ONLY_NEGATIVES, PlantedTarget, rounding

from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.model import Graph
from bisect_tool.inputs.limits import Range, usual_limits
from bisect_tool.reference.runtime import Reference
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.search.operators.alone import alone_of
from bisect_tool.search.operators.check import OperatorChecks
from bisect_tool.search.operators.edges import edges_of
from bisect_tool.search.operators.errors import compared
from bisect_tool.search.operators.sites import sites_in
from bisect_tool.search.probes.halving import in_halves
from bisect_tool.search.probes.prober import Prober
from bisect_tool.targets.contract import Capability, FailureMode

BRIGHT = {"x": np.abs(noise(4, 6)) + 1}
UNARY = ["Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Exp", "Sin", "Sqrt", "Log", "Floor", "Softmax", "Reciprocal"]


class Planted(PlantedTarget):
    """Nodes keep their faults under the prefixes that they get in a batch."""

    def run(self, job):
        for table in (self.faults, self.failures):
            names = {node.name: node.name.partition("_")[2] for node in job.model.graph.node}
            table |= {name: table[own] for name, own in names.items() if own in table}
        return super().run(job)


def opened(model, feeds=BRIGHT, **faults):
    graph = Graph(model)
    reference = Reference(graph, feeds, Path(tempfile.mkdtemp(dir=".")), 2**28)
    target = Planted(**faults, capabilities=CAPABILITIES["converter"] | Capability.RESIZES)
    invariants = Invariants(graph, reference.values, usual_limits(graph, [feeds]), {"x": Range.of(feeds["x"])})
    return Prober(reference, target, Tolerance.of("fp32")), invariants


def edges_at(label, model, feeds=BRIGHT):
    prober, invariants = opened(model, feeds)
    groups = sites_in(invariants, prober.reference)[0].values()
    site = next(site for group in groups for site in group if site.node.label == label)
    alone = alone_of(site, {name: site.range_of(name) for name in site.node.reads})
    return alone, edges_of(alone, resizes=True)


def chain(*operators):
    names = ["x", *(f"t{place}" for place in range(len(operators) - 1)), "y"]
    steps = " ".join(f"{b} = {op} ({a})" for op, a, b in zip(operators, names, names[1:], strict=False))
    return build(f"g (float[N,6] x) => (float[N,6] y) {{ {steps} }}")


@given(st.lists(st.sampled_from(UNARY), min_size=1, max_size=3))
def test_edges_stay_in_range_and_rounding_at_them_is_no_fault(operators):
    alone, edges = edges_at("y", chain(*operators))
    assert all(alone.ranges[name].holds(value) for edge in edges[1:] for name, value in edge.feeds.items())
    for edge in edges if operators[-1] != "Floor" else ():
        rounded = {name: value * np.float32(1 + 2e-7) for name, value in edge.expected.items()}
        assert compared(alone, edge, rounded, 0.01).error < 1e-4


@given(st.sets(st.integers(0, 19)), st.integers(0, 40))
def test_halving_gives_each_item_once_and_isolates_those_that_are_refused(bad, retries):
    def attempt(batches):
        return [not bad.isdisjoint(batch) for batch in batches]

    limited, full = (list(in_halves([list(range(20))], attempt, bool, most)) for most in (retries, np.inf))
    assert sorted(item for batch, _ in limited for item in batch) == list(range(20))
    assert sorted(batch for batch, is_refused in full if is_refused) == [[item] for item in sorted(bad)]


@given(st.sets(st.integers(0, 19)), st.sets(st.integers(0, 19)))
def test_suspects_save_halving_and_wrong_ones_hide_nothing(bad, suspects):
    def tried(named):
        asked = []

        def attempt(batches):
            asked.extend(batches)
            return [not bad.isdisjoint(batch) for batch in batches]

        results = list(in_halves([list(range(20))], attempt, bool, np.inf, lambda batch, _: [*named & set(batch)]))
        assert sorted(item for batch, _ in results for item in batch) == list(range(20))
        assert sorted(batch for batch, is_refused in results if is_refused) == [[item] for item in sorted(bad)]
        return len(asked)

    tried(suspects)
    assert tried(bad) <= len(bad) + 2


def test_a_fault_at_an_edge_has_its_sites_and_the_range_that_rules_it_out():
    model = build("g (float[4,6] x) => (float[4,6] y) { a = Tanh (x)  r = Relu (x)  y = Add (a, r) }")
    prober, invariants = opened(model, faults={"a": ONLY_NEGATIVES})
    check = OperatorChecks()
    [fault] = check.faults(prober, invariants)
    assert (fault.edge, fault.places, check.in_context(prober, fault).places) == (
        "negative values",
        *[(((), "a"),)] * 2,
    )
    assert invariants.limits_for(fault.needs)["x"].low == 0
    spent = prober.journal.conversions
    assert len(check.faults(prober, invariants)) == 1 and prober.journal.conversions == spent

    cured = build("g (float[4,6] x) => (float[4,6] a) { t = Tanh (x)  a = Identity (t) }")
    cured.graph.node[1].name = "other"
    assert check.problem(prober, fault, cured) == ""
    assert check.problem(prober, fault, fault.alone.model).endswith("for negative values")
    assert check.problem(prober, fault, fault.alone.model, {"x": Range(low=0)}) == ""


def test_a_fault_that_the_graph_rules_out_is_none():
    prober, invariants = opened(chain("Relu", "Tanh"), faults={"y": ONLY_NEGATIVES})
    assert OperatorChecks().faults(prober, invariants) == []


def test_a_faint_error_shows_only_under_a_finer_limit():
    prober, invariants = opened(chain("Tanh"), faults={"y": rounding(0.001)})
    check = OperatorChecks()
    assert [len(check.faults(prober, invariants, limit)) for limit in (None, 1e-4)] == [0, 1]


def test_every_refusal_is_found_at_once_and_is_not_real_in_a_model_that_runs():
    refused = dict.fromkeys(["t0", "y"], FailureMode.REFUSED)
    prober, invariants = opened(chain("Relu", "Sin", "Neg", "Tanh"), failures=refused, faults={"t1": GROSS})
    check = OperatorChecks()
    faults = {fault.nodes[0].label: fault for fault in check.faults(prober, invariants)}
    words = {label: fault.failure and fault.failure.words for label, fault in faults.items()}
    assert words == {"t0": "no such kernel", "t1": None, "y": "no such kernel"}
    assert not check.in_context(prober, faults["y"])
    assert [node.label for node in check.unchecked(prober, invariants)] == ["y"]


def test_a_slow_target_gets_few_conversions_and_the_rest_is_stated():
    refused = dict.fromkeys(["t0", "t3", "y"], FailureMode.REFUSED)
    prober, invariants = opened(chain("Relu", "Sin", "Neg", "Tanh", "Abs", "Cos"), failures=refused)
    check = OperatorChecks(most_conversions=3)
    assert check.faults(prober, invariants) == []
    assert (prober.journal.conversions, len(check.unchecked(prober, invariants))) == (3, 6)


def test_large_weights_are_cut_short_and_indices_stay_legal():
    model = build("g (int64[1,5] x) => (float[1,5,96] y) { y = Gather (table, x) }", table=noise(5000, 96))
    alone, edges = edges_at("y", model, {"x": np.array([[4999, 7, 2500, 0, 31]])})
    rows = len(alone.constants["table"])
    assert alone.constants["table"].size < 1000
    assert {0, -1, rows - 1, -rows} <= {int(each) for edge in edges for each in edge.feeds["x"].flat}


def test_integer_edges_leave_room_for_the_result():
    model = build("g (int32[8] x) => (int32[8] y) { y = Mul (x, k) }", k=np.int32(50000))
    _, edges = edges_at("y", model, {"x": np.arange(8, dtype=np.int32)})
    assert all((edge.feeds["x"].astype(np.int64) * 50000 == edge.expected["y"]).all() for edge in edges)
    assert max(edge.expected["y"].max() for edge in edges) > 2**24


@pytest.mark.parametrize(("after", "counts"), [("y = Neg (s)", False), ("n = IsNaN (s)  y = Cast <to=1> (n)", True)])
def test_a_nan_counts_only_where_the_model_tests_for_it(after, counts):
    alone, edges = edges_at("s", build(f"g (float[4,6] x) => (float[4,6] y) {{ s = Sqrt (x)  {after} }}"))
    edge = next(each for each in edges if each.words == "negative values")
    assert (compared(alone, edge, {"s": np.zeros((4, 6), np.float32)}, 0.01).error > 0.01) == counts


def test_another_choice_is_fair_only_among_equal_values():
    alone, edges = edges_at("y", build("g (float[4,6] x) => (int64[4,1] y) { y = ArgMax <axis=1> (x) }"))
    errors = {edge.words: compared(alone, edge, {"y": (edge.expected["y"] + 1) % 6}, 0.01).error for edge in edges}
    assert (errors["zeros"], errors["negative values"]) == (0, np.inf)


@pytest.mark.parametrize(("last", "is_tried"), [("y = Where (p, s, zero)", True), ("y = Mul (f, s)", False)])
def test_a_comparison_gets_a_nan_only_if_that_would_not_spoil_the_output(last, is_tried):
    nodes = f"s = Sqrt (x)  p = Greater (s, zero)  f = Cast <to=1> (p)  {last}"
    _, edges = edges_at("p", build(f"g (float[4,6] x) => (float[4,6] y) {{ {nodes} }}", zero=np.float32(0)))
    assert any(edge.words == "NaN" for edge in edges) == is_tried
