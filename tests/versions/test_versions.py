import math

import numpy as np
from helpers import build, command, diagnose
from hypothesis import given
from hypothesis import strategies as st

from bisect_tool.runs.folder import read_run
from bisect_tool.search.result import Answer
from bisect_tool.versions.edges import Edge, find_edge, summary_of


@given(st.integers(0, 60), st.integers(1, 70), st.sets(st.integers(1, 60), max_size=4))
def test_the_edge_is_found_in_few_tries_around_releases_that_do_not_install(count, first_right, broken):
    asked = set()

    def ask(version):
        asked.add(number := int(version))
        return Answer.UNTESTABLE if number in broken else Answer.GOOD if number >= first_right else Answer.BAD

    edge = find_edge("0", map(str, range(1, count + 1)), ask)
    usable = [number for number in range(count + 1) if number not in broken]
    assert int(edge.wrong) == max(number for number in usable if number < first_right)
    assert edge.right == next((str(number) for number in usable if number >= first_right), None)
    assert len(asked) <= 2 * math.log2(count + 1) + 2 + 3 * len(broken)


def test_the_summary_says_what_to_do():
    assert "right from 3: upgrade" in summary_of(Edge("1", None, 0), Edge("2", "3", 0), ("3", Answer.GOOD))
    assert "go back to 1" in summary_of(Edge("2", "1", 0), Edge("3", None, 0), ("3", Answer.BAD))


def test_the_releases_that_broke_and_fixed_a_real_fault_go_into_the_reports():
    text = "g (float[1,1,4,4] x) => (float[1,1,4,4] y) { p = Pad (x, pads)  y = MaxPool <kernel_shape=[3,3]> (p) }"
    run = diagnose(build(text, pads=np.array([0, 0, 1, 1] * 2)), "onnxruntime==1.31.1", ranges={"": (-2, -1)})
    assert command("versions", run.folder).returncode == 0
    releases = read_run(run.folder).findings[0].releases
    answers = {each.version: each.answer for each in releases.tried}
    assert (answers["1.31.1"], answers["1.32.0"]) == ("bad", "good")
    assert releases.summary.startswith("Right in 1.1")
    assert "upgrade" in (run.folder / "report.md").read_text()
