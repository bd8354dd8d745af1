"""The run spec in a run folder: written with the run, and read back by the commands that go on from it."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

import msgspec

from bisect_tool.errors import UsageError
from bisect_tool.graph.files import load_graph
from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.formats import small_file
from bisect_tool.inputs.read import read_inputs
from bisect_tool.inputs.specs import input_specs
from bisect_tool.runs.arrays import save_npz
from bisect_tool.runs.folder import INPUTS, place_in, replace_file
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.search.result import Finding, Result
from bisect_tool.spec import RunSpec
from bisect_tool.targets.folders import cache_home
from bisect_tool.targets.recipe_files import recipe_path
from bisect_tool.targets.registry import BACKENDS
from bisect_tool.text import printable, quoted

SPEC = "spec.json"
FORMAT = 1
CALIBRATION = "calibration"
FIRST_INPUTS = "first_inputs.npz"


@dataclass(frozen=True)
class Case:
    """A model with its inputs."""

    graph: Graph
    feeds: Tensors


def save_spec(run: OpenRun, folder: Path) -> None:
    """With the samples that it was calibrated on, unless that was only the one in `inputs.npz`."""
    spec, calibration = run.spec, run.converter and run.converter.calibration
    changes: dict[str, Any] = {"inputs": None, "options": dict(run.converter.options if run.converter else {})}
    if run.criterion:  # A MACE file brings its own.
        changes |= {"metric": run.criterion.name, "tolerance": run.criterion.threshold}
    if recipe := recipe_path(spec.target or ""):
        changes["target"] = str(recipe.absolute())
    fields = asdict(replace(spec, observed=(), image=dict(spec.image), **changes))
    content = json.dumps({"format": FORMAT, **fields}, indent=1, default=_plain).encode()
    replace_file(folder / SPEC, content)
    if recipe or spec.python or spec.device:
        _marker_of(content).parent.mkdir(parents=True, exist_ok=True)
        _marker_of(content).touch()
    if calibration and (spec.calibrate_on or len(calibration.files) > 1):
        (folder / CALIBRATION).mkdir()
        for number, sample in enumerate(calibration.samples()):
            save_npz(folder / CALIBRATION / f"{number:03}.npz", sample)


def spec_of(result: Result, finding: Finding | None = None, **given: Any) -> RunSpec:
    """The spec that runs the model again on the sample that the report is about, or else a `finding`'s reproducer.

    A run folder may be a stranger's. So a recipe, a device or an interpreter is taken from it only if it was made on
    this machine, and otherwise has to be `given`, as keywords of the spec.
    """
    spec, is_own = _stored(result)
    info, given = result.target, {key: value for key, value in given.items() if value is not None}
    for flag, used in (("target", recipe_path(info.name)), ("device", info.device)):
        if used and not is_own and flag not in given:
            raise UsageError(f"This run is from elsewhere, and used a recipe or a device. Name that with --{flag}.")
    changes: dict[str, Any] = {"image": {}, "shapes": {}, "ranges": {}, "timeout": None, "calibrate_on": None}
    changes |= {
        "model": result.model.path,
        "inputs": [*filter(Path.is_file, [place_in(result, FIRST_INPUTS)]), place_in(result, INPUTS)],
    }
    changes |= {} if is_own else {"python": None, "device": None}
    if place_in(result, CALIBRATION).is_dir():
        changes["calibrate_on"] = place_in(result, CALIBRATION)
    if not (recipe_path(info.name) or spec.dumps or (spec.against and not spec.target)):
        # Another environment has whichever version it has.
        pinned = info.version and not (
            given.get("python") or (is_own and spec.python) or (_is_bundled(result) and "==" not in (spec.target or ""))
        )
        changes["target"] = f"{info.name}=={info.version}" if pinned else info.name
    shown = [finding] if finding else result.findings
    on_fresh = bool(shown) and all(each.reproducer for each in shown)
    if finding:
        if not finding.reproducer:
            raise UsageError("This finding has no reproducer.")
        model, inputs = (place_in(result, f"{finding.reproducer}/{name}") for name in ("model.onnx", INPUTS))
        changes |= {"model": model, "inputs": inputs, "calibrate_on": None, "keep_float": (), "metric": None}
        changes |= {"tolerance": result.setup.tolerance, "feed": {}, "steps": None}
        changes |= {"precision": "fp16"} if any(cause.kind == "stock" for cause in finding.causes) else {}
    in_float = finding and any(each.name == "fresh" for each in finding.experiments)
    if info.precision == "int8" and on_fresh and (info.converted or in_float):
        changes |= {"precision": "fp32", "calibration": None}
    if info.converted and on_fresh:
        changes["converted"] = None
    elif info.converted and not spec.given:
        raise _not_convertible(result)
    return RunSpec.of(**vars(spec) | changes | given)


def converting_spec_of(result: Result, finding: Finding | None = None, **given: Any) -> RunSpec:
    """`spec_of`, for a command that has to convert other models."""
    if (spec := spec_of(result, finding, **given)).given:
        raise _not_convertible(result)
    return spec


def reproducer_of(result: Result, finding: Finding) -> Case:
    graph = load_graph(place_in(result, f"{finding.reproducer}/model.onnx"))
    return Case(graph, read_inputs(place_in(result, f"{finding.reproducer}/{INPUTS}"), input_specs(graph)))


def _not_convertible(result: Result) -> UsageError:
    judged = quoted(result.target.converted or "")
    return UsageError(f"This run judged {judged}, and no fresh conversion shows the same, so nothing can be converted.")


def _stored(result: Result) -> tuple[RunSpec, bool]:
    """The spec as it was stored, and whether that was on this machine."""
    if not (file := place_in(result, SPEC)).is_file():
        return _from_report(result), False
    try:
        fields = json.loads(content := small_file(file))
        if fields["format"] > FORMAT:
            raise UsageError(f"{quoted(str(file))} was written by a newer bisect-model. Upgrade to open it.")
        return msgspec.convert(fields, RunSpec, dec_hook=lambda _, text: Path(text)), _marker_of(content).exists()
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"{quoted(str(file))} is damaged: {printable(str(error), 200)}. Delete it.") from None


def _from_report(result: Result) -> RunSpec:
    """Bundles have no spec, since it holds paths, and neither have the runs of the first release."""
    info, setup = result.target, result.setup
    # That release kept tflite's inputs in the ONNX layout, but for a user's file and for int8.
    kept = info.name == "tflite" and result.checked is None and not info.converted and info.precision != "int8"
    return RunSpec(
        Path(result.model.path),
        options={"input_layout": "onnx", **info.options} if kept else info.options,
        precision=info.precision,
        metric=setup.metric,
        tolerance=setup.threshold or setup.tolerance or None,
        find_all=setup.all,
        strategy=setup.strategy,
    )


def _is_bundled(result: Result) -> bool:
    backend = BACKENDS.get(result.target.name)
    return backend is None or (backend.bundled and result.target.version == installed_version(backend.package))


def _marker_of(content: bytes) -> Path:
    return cache_home() / "own-runs" / hashlib.sha256(content).hexdigest()


def _plain(value: Any) -> object:
    return os.fspath(value.absolute()) if isinstance(value, Path) else value.tolist()
