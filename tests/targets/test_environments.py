import subprocess
from pathlib import Path

from bisect_tool.targets import environments
from bisect_tool.targets.registry import parse_target


def test_an_environment_made_through_a_link_outlives_the_link(monkeypatch):
    real, link, choice = Path("real").absolute(), Path("link").absolute(), parse_target("onnxruntime==1.31.1")
    real.mkdir()
    link.symlink_to(real)
    monkeypatch.setenv("BISECT_MODEL_CACHE", str(link))
    environments.install(choice)
    link.unlink()
    monkeypatch.setenv("BISECT_MODEL_CACHE", str(real))
    script = environments.python_of(choice).with_name("numpy-config")
    assert subprocess.run([script, "--version"], capture_output=True).returncode == 0
