"""A recipe as a target. It has been checked by now, and has all its defaults."""

from __future__ import annotations

import errno
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .base import MODEL_FILE, WINDOWS_CRASHES, Artifact, Backend, Died, Inputs, Int8, Readings, Runner, Task, Unfit
from .commands import Commands
from .scripts import part_of

Recipe = Mapping[str, Any]
NEVER_RUN = "This recipe is not marked as having run. `bisect-model targets --check` tries it on small models."


def values_of(recipe: Recipe, options: Mapping[str, str], precision: str) -> dict[str, str]:
    return {**recipe["options"], **recipe["precisions"].get(precision, {}), **options}


def commands_of(recipe: Recipe, task: Task) -> Commands:
    inputs = {name: (value.shape, value.dtype.name) for name, value in task.inputs.items()}
    outputs = {spec.name: (spec.shape, spec.dtype) for spec in task.outputs}
    return Commands(recipe, values_of(recipe, task.options, task.precision), task.folder, inputs, outputs)


def runner(steps: Commands, execute: Callable[[Commands], None]) -> Runner:
    def run(inputs: Inputs) -> Readings:
        steps.write_inputs(inputs)
        execute(steps)
        return steps.read_outputs()

    return run


@contextmanager
def _programs() -> Iterator[None]:
    try:
        yield
    except subprocess.CalledProcessError as error:
        program = Path(error.cmd[0]).name
        if not 0 <= error.returncode < WINDOWS_CRASHES:
            raise Died(-error.returncode) from None
        if error.returncode == 127:
            raise Unfit(f"{program} misses a library or another program, and ended with exit code 127.") from None
        raise RuntimeError(f"{program} ended with exit code {error.returncode}.") from None
    except OSError as error:
        if error.errno == errno.ENOEXEC:
            raise Unfit(f"{error.filename} is not a program for this machine. Name one that is: --device.") from None
        if error.errno in (errno.ENOENT, errno.EACCES):
            raise Unfit(
                f"The recipe cannot start {error.filename}: {error.strerror}. "
                "Install it and put it on PATH, or give its whole path in the recipe."
            ) from None
        raise


def _run_here(steps: Commands) -> None:
    beside = [str(Path(file).parent) for file in steps.fill(steps.recipe["run"]["push"]) if Path(file).is_absolute()]
    libraries = os.pathsep.join(filter(None, [*beside, os.environ.get("LD_LIBRARY_PATH")]))
    with _programs():
        command = steps.fill(steps.recipe["run"]["command"])
        steps.call(command, {"LD_LIBRARY_PATH": libraries, **steps.environment("run")})


def _script(recipe: Recipe, options: Mapping[str, str], precision: str) -> str:
    steps = {key: recipe[key] for key in ("convert", "run", "inputs", "outputs")}
    return part_of("recipe", RECIPE=steps, VALUES=values_of(recipe, options, precision))


def backend_of(recipe: Recipe) -> Backend:
    def load() -> None:
        import onnx  # noqa: F401

    def convert(task: Task) -> None:
        with _programs():
            commands_of(recipe, task).convert(MODEL_FILE)

    requirements, made = recipe["requirements"], recipe["convert"]["makes"]
    package, _, version = requirements[0].partition("==") if requirements else ("", "", "")
    return Backend(
        name=recipe["name"],
        summary=recipe["summary"],
        package=package,
        version=version,
        python=recipe["python"],
        requirements=lambda asked: [
            *(each.replace(f"=={version}", f"=={asked}") for each in requirements),
            "numpy",
            "onnx",
        ],
        issues="",
        load=load,
        convert=convert,
        start=lambda task: runner(commands_of(recipe, task), _run_here),
        script=lambda options, precision: _script(recipe, options, precision),
        options={key: f"default {text}" if text else "empty by default" for key, text in recipe["options"].items()},
        reported=tuple(each.partition("==")[0] for each in requirements[1:]),
        int8=Int8.QDQ if "int8" in recipe["precisions"] else Int8.NONE,
        artifact=Artifact((Path(made[0]).suffix,), lambda file: {made[0]: file}) if recipe["converted"] else None,
        bundled=not requirements,
        precisions=tuple(name for name in ("fp32", "fp16", "int8") if name in recipe["precisions"]),
        caveat="" if recipe["has_run"] else NEVER_RUN,
        cached=False,
        recipe=recipe,
    )
