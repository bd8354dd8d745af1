"""A finished run made live again, for the commands that go on from it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bisect_tool.errors import UsageError
from bisect_tool.graph.files import file_hash, load_graph
from bisect_tool.graph.model import Graph
from bisect_tool.graph.tensors import default_memory
from bisect_tool.inputs.read import read_inputs
from bisect_tool.inputs.specs import input_specs
from bisect_tool.reference.runtime import Reference
from bisect_tool.runs.folder import INPUTS, place_in, tolerance_of
from bisect_tool.search.journal import Journal
from bisect_tool.search.prober import Prober
from bisect_tool.search.result import Finding, Result
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.launch import launch
from bisect_tool.targets.registry import BACKENDS
from bisect_tool.text import quoted


@dataclass(frozen=True)
class Case:
    graph: Graph
    feeds: dict[str, np.ndarray]


def model_of(result: Result, moved_to: Path | None = None) -> Case:
    """The run's model and inputs. Raises if the model is gone, or is no longer the one that was run."""
    path = moved_to or Path(result.model.path)
    if not path.is_file():
        raise UsageError(f"The run's model, {quoted(str(path))}, is not there.")
    if file_hash(path) != result.model.sha256:
        raise UsageError(f"{quoted(str(path))} is not the model that this run was made from. Run bisect-model again.")
    return _case(path, place_in(result, INPUTS))


def reproducer_of(result: Result, finding: Finding) -> Case:
    if not finding.reproducer:
        raise UsageError("This finding has no reproducer.")
    return _case(*(place_in(result, f"{finding.reproducer}/{name}") for name in ("model.onnx", INPUTS)))


def _case(model: Path, inputs: Path) -> Case:
    graph = load_graph(model)
    return Case(graph, read_inputs(inputs, input_specs(graph)))


@contextmanager
def target_of(
    result: Result,
    version: str | None = None,
    python: Path | None = None,
    announce: Callable[[str], None] = lambda _: None,
) -> Iterator[Converter]:
    """The run's target with the run's settings, or another `version` of it.

    A report may come from a stranger, so the interpreter that it names is never started. The user gives `python`.
    """
    name, version = result.target.name, version or result.target.version
    if obstacle := _obstacle(result):
        raise UsageError(f"This run {obstacle}, so its target cannot be started again from the report.")
    at_hand = BACKENDS[name].bundled and version == _own_version(BACKENDS[name].package)
    with launch(name if python or at_hand or not version else f"{name}=={version}", python) as launched:
        yield launched.converter(result.target.options, result.target.precision, announce=announce)


def _obstacle(result: Result) -> str | None:
    target = result.target
    if target.converted and not (result.findings and all(each.reproducer for each in result.findings)):
        return f"judged {quoted(target.converted)}, and no fresh conversion shows the same"
    if target.name not in BACKENDS:
        return f"used {quoted(target.name)}, which is no built-in target"
    if target.device:
        return "ran on a device"
    return "was calibrated on samples that it did not keep" if target.precision == "int8" else None


def prober_of(result: Result, case: Case, converter: Converter, journal: Journal | None = None) -> Prober:
    reference = Reference(case.graph, case.feeds, converter.worker.scratch, default_memory())
    return Prober(reference, converter, tolerance_of(result), journal or Journal())


def _own_version(package: str) -> str:
    from importlib.metadata import version

    return version(package)
