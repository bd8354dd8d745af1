"""A finding in the user's own terms, and none of their paths in what they share."""

import json
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from exported import layered
from helpers import build, command, diagnose
from reported_runs import refused, run_of, two_faults

import bisect_tool
from bisect_tool.graph.source import Source
from bisect_tool.reference.torch_source import VERSION
from bisect_tool.report.markdown import render_markdown
from bisect_tool.targets import environments
from bisect_tool.targets.registry import TargetChoice


def shared_bytes(result, *flags):
    """All that a user hands on: report.md, the reproducers and a bundle."""
    assert command("bundle", result.folder, "--output", "b.zip", *flags).returncode == 0
    with zipfile.ZipFile("b.zip") as archive:
        bundled = [archive.read(name) for name in archive.namelist()]
    files = [] if flags else [result.folder / "report.md", *result.folder.glob("reproducers/*/*")]
    return b"".join([*bundled, *(each.read_bytes() for each in files)])


def test_the_module_and_the_line_are_in_every_report_and_the_path_in_none():
    result = run_of(layered)
    [finding] = json.loads((result.folder / "report.json").read_text())["findings"]
    assert finding["source"] == {
        "module": "layers.0.attn",
        "module_class": "Attention",
        "file": "blocks.py",
        "line": 11,
        "code": "x = torch.mod(x)",
    }
    assert finding["modules"] == [{"modules": "layers.*.attn", "sites": 3, "affected": 3, "total": 3}]
    for text in (command("show", result.folder).stdout, (result.folder / "report.md").read_text()):
        assert "layers.0.attn (Attention), blocks.py:11" in text and "3 sites: in all 3 modules" in text
    shared = shared_bytes(result)
    assert (b"zelda" in shared, b"secret-project" in shared, b"blocks.py" in shared) == (False, False, True)


def test_scrubbing_removes_modules_files_and_code_too():
    shared = shared_bytes(run_of(layered), "--scrub")
    assert [word for word in (b"zelda", b"blocks.py", b"layers.0", b"Attention", b"torch.mod") if word in shared] == []


def test_report_md_has_no_path_that_a_converter_printed_but_keeps_a_name_that_looks_like_one():
    result = run_of(refused)
    operator = replace(result.findings[0].operators[0], node="/opt/head/Hardmax")
    finding = replace(result.findings[0], words="Cannot read /home/zelda/nets/a.onnx", operators=(operator,))
    text = render_markdown(replace(result, findings=(finding,)))
    assert ("zelda" in text, "a.onnx" in text, "/opt/head/Hardmax" in text) == (False, True, True)


def test_a_second_fault_is_in_the_terminal_and_the_node_list_without_all():
    result = run_of(two_faults)
    assert [[each.nodes for each in group] for group in (result.findings, result.further)] == [
        [("rest",)],
        [("added",)],
    ]
    text = command("show", result.folder).stdout
    assert "ScatterND 'added' gives wrong values" in text
    assert [line.split()[2] for line in text.splitlines() if line.endswith(" added")] == ["operator"]


def test_pnnx_is_quoted_though_it_exits_as_if_all_were_well():
    [finding] = diagnose(build("g (float[2,6] x) => (float[2,6] y) { a = Sin(x) y = Hardmax(a) }"), "ncnn").findings
    assert "The converter said: todo Hardmax" in [each.text for each in finding.causes]


def test_the_advice_for_a_left_out_attribute_is_to_write_it():
    text = "g (float[1,3,6,8] x) => (float[1,3,6,8] y) { y = MaxPool <kernel_shape=[3,3], pads=[1,1,1,1]> (x) }"
    [finding] = diagnose(build(text), "mnn").findings
    assert finding.advice[0].startswith("Write strides=[1,1] on the node")


NET = """import torch

class Attention(torch.nn.Module):
    def forward(self, x):
        return torch.fmod(x * 3, 0.7)

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attn, self.out = Attention(), torch.nn.Linear(6, 6)

    def forward(self, x):
        return x + self.out(self.attn(x))

torch.manual_seed(0)
net = torch.nn.Sequential()
net.add_module("layers", torch.nn.Sequential(Block(), Block()))
torch.onnx.export(net.eval(), (torch.randn(2, 6),), "net.onnx", {flags})
"""


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("flags", "source"),
    [
        ("dynamo=True", Source("layers.0.attn", "Attention", "net.py", 5, "return torch.fmod(x * 3, 0.7)")),
        ("dynamo=False", Source("layers.0.attn")),
        ("dynamo=False, verbose=True", Source("layers.0.attn", "", "net.py", 5)),
    ],
)
def test_a_real_export_leads_to_its_module_and_line(flags, source):
    (project := Path("secret-project").absolute()).mkdir()
    (project / "net.py").write_text(NET.format(flags=flags))
    python = environments.install(TargetChoice(environments.TORCH, VERSION))
    subprocess.run([python, project / "net.py"], check=True)
    assert (b"secret-project" in Path("net.onnx").read_bytes()) == bool(source.file)
    result = bisect_tool.bisect("net.onnx", "mnn")
    [finding] = result.findings
    assert (finding.source, [each.modules for each in finding.modules]) == (source, ["layers.*.attn"])
    shared = shared_bytes(result)
    assert [word for word in (b"secret-project", b"site-packages", bytes(Path.cwd())) if word in shared] == []
