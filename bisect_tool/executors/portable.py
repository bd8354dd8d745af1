"""A run spec for a process that may be on another machine."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bisect_tool.executors.file_set import FileSet, model_files
from bisect_tool.executors.local import announce
from bisect_tool.executors.workers import SESSION
from bisect_tool.progress import Progress
from bisect_tool.runs.opening import launch_for, target_name
from bisect_tool.spec import RunSpec
from bisect_tool.targets.environments import is_installed, obstacle
from bisect_tool.targets.launch import Launch
from bisect_tool.targets.registry import parse_target


@dataclass(frozen=True)
class PortableSpec:
    """A run spec, with the files that its fields name. The first file of each set is the one that is named."""

    spec: RunSpec
    target: str
    files: Mapping[str, FileSet]
    session: str = SESSION

    @classmethod
    def of(cls, spec: RunSpec, model: FileSet | None = None) -> "PortableSpec":
        files = {"model": model or FileSet.of(spec.model.parent, model_files(spec.model))}
        if spec.against:
            files["against"] = FileSet.of(spec.against.parent, model_files(spec.against))
        if spec.converted and (artifact := parse_target(target_name(spec)).backend.artifact):
            beside = filter(Path.is_file, artifact.files(spec.converted).values())
            files["converted"] = FileSet.of(spec.converted.parent, dict.fromkeys([spec.converted, *beside]))
        if spec.calibrate_on:
            files["calibrate_on"] = FileSet.of(spec.calibrate_on, sorted(spec.calibrate_on.iterdir()))
        return cls(spec, target_name(spec), files)

    def packed(self) -> "PortableSpec":
        return replace(self, files={field: files.packed() for field, files in self.files.items()})

    def launch(self, cleanup: ExitStack) -> Launch:
        return cleanup.enter_context(launch_for(replace(self.spec, target=self.target, converted=None)))

    def opened(self, spare: Path) -> RunSpec:
        """The spec with paths of this machine. Files that had to travel are written under `spare`."""
        places = {
            field: files.opened(spare / field) / ("" if field == "calibrate_on" else files.names[0])
            for field, files in self.files.items()
        }
        return replace(self.spec, **places)  # type: ignore[arg-type]


def spec_without(unfit: Collection[str], **keywords: Any) -> RunSpec:
    if given := keywords.keys() & set(unfit):
        raise TypeError(f"unexpected keyword argument {min(given)!r}")
    return RunSpec.of(**keywords)


def checked_target(spec: RunSpec, here: bool, progress: Progress) -> str:
    """The target as the results name it. A misspelt one is refused now, before any task is sent."""
    name = target_name(spec).strip()
    if name.lower().endswith(".toml") and not here:
        return name  # A recipe is read where it runs.
    choice = parse_target(name)
    if here and not (spec.python or is_installed(choice) or obstacle(choice)):
        announce(progress, f"Installing {choice} into its own environment (first use only)")
    return name if choice.backend.recipe else "".join(name.lower().split())
