"""Numbers and verdicts in words."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from reported_runs import healthy, run_of, wrong_operator

from bisect_tool.compare.metrics import METRICS
from bisect_tool.report import phrases
from bisect_tool.text import percent


@pytest.mark.parametrize(
    ("share", "text"),
    [(0, "0%"), (3e-8, "under 0.0001%"), (0.00104, "0.104%"), (0.12, "12%"), (1.6, "160%"), (2430, "2,400 times")],
)
def test_a_share_reads_without_exponents(share, text):
    assert percent(share) == text


def test_each_metric_that_is_shown_says_what_it_means():
    result = run_of(wrong_operator)
    line = phrases.metrics_line(result)
    assert f"largest error {percent(result.outputs[0].error)}, limit 0.1%" in line
    assert "diff" not in line and set(phrases.METRIC_TEXTS) == set(METRICS)
    judged = phrases.metrics_line(replace(result, setup=replace(result.setup, metric="diff1", threshold=0.003)))
    assert "the summed difference" in judged and judged.endswith("It decides, against 0.003.")


def test_a_title_says_how_sure_the_finding_is():
    [finding] = run_of(wrong_operator).findings
    assert phrases.finding_title(finding) == "faulty operator, proved"
    assert phrases.finding_title(replace(finding, proved=False, share=0.8)).endswith("not proved: it explains 80%")


def test_the_next_commands_can_be_pasted():
    commands = phrases.next_commands(replace(run_of(wrong_operator), folder=Path("my run; it's new")))
    assert [shlex.split(line)[1:3] for line in commands] == [[each, "my run; it's new"] for each in ("fix", "explore")]
    assert phrases.next_commands(run_of(healthy)) == []
