"""The public surface, and the direction of imports."""

import ast
import inspect
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import bisect_tool

PACKAGE = Path(bisect_tool.__file__).parent
LAYERS = """errors text spec thresholds graph inputs compare reference rewrite targets plugin search progress runs
repair executors fix convert versions evaluate suite report api testing ui cli __main__ __init__"""


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_a_folder_imports_only_from_those_above_it():
    rank = LAYERS.split().index
    for file in PACKAGE.rglob("*.py"):
        own = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        used = {name.split(".")[1] for name in imports_of(file) if name.startswith("bisect_tool.")}
        assert max(map(rank, used), default=0) <= rank(own), file


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count too."""
    files = {".".join(("bisect_tool", *f.relative_to(PACKAGE).with_suffix("").parts)): f for f in PACKAGE.rglob("*.py")}
    uses = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                uses[name] |= {alias.name for alias in node.names} & files.keys()
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                for alias in node.names:
                    found = (f"{module}.{alias.name}", f"{module}.{alias.name}.__init__", module, f"{module}.__init__")
                    uses[name] |= set([each for each in found if each in files][:1])
    assert "bisect_tool.targets.recipes" in uses["bisect_tool.targets.registry"]
    TopologicalSorter(uses).prepare()


def test_a_commands_folder_does_not_hide_its_function():
    names = ("convert", "evaluate", "suite")
    code = "".join(f"import bisect_tool.{name}.result\n" for name in names)
    code += f"from bisect_tool import {', '.join(names)}\nassert all(map(callable, [{', '.join(names)}]))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_search_knows_no_target_and_the_worker_nothing_of_ours():
    for file in (PACKAGE / "search").rglob("*.py"):
        assert not [
            name for name in imports_of(file) if ".backends" in name or name.endswith((".registry", ".converter"))
        ]
    for file in [PACKAGE / "targets/worker/serve.py", *(PACKAGE / "targets/backends").glob("*.py")]:
        assert not [name for name in imports_of(file) if name.startswith("bisect_tool")]


def test_the_public_surface():
    names = [
        "Finding",
        "Kind",
        "Progress",
        "Result",
        "Step",
        "UsageError",
        "Verdict",
        *["bisect", "convert", "evaluate", "fix", "suite", "versions"],
    ]
    assert [getattr(bisect_tool, name).__name__ for name in bisect_tool.__all__] == names
    assert " ".join(inspect.signature(bisect_tool.bisect).parameters) == (
        "model target inputs out precision tolerance metric find_all strategy options python device converted "
        "against dumps observed calibration calibrate_on keep_float image shapes ranges seed "
        "timeout probe_timeout memory cache progress feed steps"
    )


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bisect_tool", "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--target" in done.stdout
    assert "typer" in imported
    assert imported.isdisjoint({"numpy", "onnx", "onnxruntime", "rich", "textual"})


def test_no_threshold_is_defined_twice():
    statements = ast.parse((PACKAGE / "thresholds.py").read_text(encoding="utf-8")).body
    names = [each.targets[0].id for each in statements if isinstance(each, ast.Assign)]
    assert len(names) == len(set(names))
