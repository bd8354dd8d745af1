"""Kind and proof follow from the evidence alone, and each fact has a sentence."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bisect_tool.report.evidence_text import NOTES, causes_of, experiments_of, note_text
from bisect_tool.search.evidence.conclusion import conclude
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.evidence.mistakes import Mistake


@pytest.mark.parametrize("fact", Fact)
def test_each_fact_has_a_sentence(fact):
    evidence = [Evidence(fact, detail="It is so.", mistakes=((Mistake.CROPS, "x"),))]
    said = [each.text for each in (*experiments_of(evidence), *causes_of(evidence))]
    said += [note_text(evidence[0])] if fact in NOTES else []
    assert said
    assert all(text.endswith(".") and "{" not in text for text in said)


@given(st.lists(st.sampled_from(Fact), unique=True, max_size=6), st.randoms())
def test_the_order_of_the_experiments_does_not_matter(facts, random):
    evidence = [Evidence(fact) for fact in facts]
    assert conclude(evidence, 1) == conclude(random.sample(evidence, len(evidence)), 1)


@pytest.mark.parametrize(
    ("facts", "nodes", "kind", "proved"),
    [
        ("WRONG_ALONE BASELINE_RETURNS", 1, "operator", True),
        ("WRONG_ALONE RECOVERS_WHEN_CUT_OUT", 2, "fusion", True),
        ("WRONG_ALONE RIGHT_IN_WIDER_TYPE", 1, "precision", False),
        ("WRONG_ALONE RIGHT_IN_WIDER_TYPE BEYOND_INT8_ROUNDING", 1, "operator", False),
        ("ONLY_SMALL_ERRORS BASELINE_RETURNS LOOKING_CHANGED_OUTPUTS", 5, "drift", False),
        ("WRONG_ON_OWN_INPUTS BASELINE_RETURNS", 40, "unexplained", False),
        ("WRONG_ALONE BASELINE_RETURNS ONLY_FRESH_OTHER_OUTPUTS", 1, "operator", False),
    ],
)
def test_conclusions(facts, nodes, kind, proved):
    conclusion = conclude([Evidence(Fact[name]) for name in facts.split()], nodes)
    assert (conclusion.kind, conclusion.proved) == (kind, proved)


def test_most_of_the_difference_is_a_share_and_no_proof():
    conclusion = conclude([Evidence(Fact.WRONG_ALONE), Evidence(Fact.EXPLAINS_SHARE, value=0.9)], 1)
    assert (conclusion.proved, conclusion.share) == (False, 0.9)
