import subprocess
import zipfile
from pathlib import Path

import pytest
from helpers import command

import bisect_tool
from bisect_tool.errors import UsageError
from bisect_tool.reference.torch_source import VERSION
from bisect_tool.targets import environments
from bisect_tool.targets.registry import TargetChoice


def saved(body, how):
    """A module whose `forward` returns `body`."""
    Path("make.py").write_text(f"""
import torch

class Net(torch.nn.Module):
    def forward(self, x):
        return {body}

{how}
""")
    subprocess.run([environments.install(TargetChoice(environments.TORCH, VERSION)), "make.py"], check=True)
    return "net.pt"


SCRIPT = "torch.jit.save(torch.jit.script(Net()), 'net.pt')"
PROGRAM = "torch.export.save(torch.export.export(Net(), (torch.rand(4, 6),)), open('net.pt', 'wb'))"


@pytest.mark.heavy
@pytest.mark.parametrize(("how", "shapes"), [(SCRIPT, {"": [4, 6]}), (PROGRAM, {})], ids=["script", "program"])
def test_a_right_export_leads_on_to_the_targets_fault(how, shapes):
    result = bisect_tool.bisect(saved("torch.fmod(torch.sin(x), 0.3), x + 1", how), "mnn", shapes=shapes)
    assert [each.op_type for each in result.findings[0].operators] == ["Mod"]
    assert "The export to ONNX gives torch's outputs." in result.warnings
    assert "runs the code in it" in result.steps[0].text + result.warnings[0]
    assert command("fix", result.folder, "--output", "fixed.onnx").returncode == 0


@pytest.mark.heavy
def test_a_wrong_export_is_blamed_and_the_target_is_not_tried():
    # The exporter ignores divisor_override.
    model = saved("torch.nn.functional.avg_pool2d(x, 2, divisor_override=1)", SCRIPT)
    with pytest.raises(UsageError, match="Add --shape"):
        bisect_tool.bisect(model, "mnn")
    result = bisect_tool.bisect(model, "mnn", shapes={"x": [1, 2, 4, 4]})
    assert (result.verdict, result.findings[0].kind, result.stats.conversions) == ("diverges", "export", 0)


def test_a_checkpoint_is_refused_without_being_loaded():
    with zipfile.ZipFile("best.pt", "w") as archive:
        archive.writestr("best/data.pkl", "")
    done = command("best.pt", "-t", "onnxruntime")
    assert (done.returncode, "is a checkpoint" in done.stderr) == (2, True)
