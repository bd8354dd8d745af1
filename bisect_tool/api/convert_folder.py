"""`convert` on a folder of ONNX files, as optimum writes an encoder with its decoders."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bisect_tool.convert.result import Conversion
from bisect_tool.errors import UsageError
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.runs.opening import check_free
from bisect_tool.text import listed, quoted


def convert_folder(
    folder: Path, convert: Callable[..., Conversion], inputs: Sequence[str], out: Path | None, **settings: Any
) -> Iterator[tuple[Path, Conversion | Exception]]:
    """Each file in turn, into a folder of its own under `out`. One that cannot be run does not stop the others."""
    models = sorted(each for each in folder.iterdir() if each.suffix.lower() == ".onnx" and each.is_file())
    if not models:
        raise UsageError(f"The folder {quoted(str(folder))} holds no .onnx file.")
    samples = _samples(models, inputs)
    if out is not None:
        check_free(out)
    for model in models:
        try:
            yield model, convert(model, inputs=samples.get(model), out=out and out / model.stem, **settings)
        except (UsageError, ReferenceFailure) as error:
            yield model, error


def _samples(models: Sequence[Path], inputs: Sequence[str]) -> dict[Path, Path]:
    """For each model, the file or folder of its name. The others get generated inputs."""
    if not inputs:
        return {}
    names = listed(quoted(f"{each.stem}.npz") for each in models)
    expected = f"With a folder of models, --input is one folder with a sample for each, named like it: {names}."
    if len(inputs) > 1 or not Path(inputs[0]).is_dir():
        raise UsageError(expected)
    given = [each for each in sorted(Path(inputs[0]).iterdir()) if each not in models]
    by_name = {
        (each.name if each.is_dir() else each.stem).lower(): each for each in given if each.suffix != ".onnx_data"
    }
    if not (found := {each: by_name[each.stem.lower()] for each in models if each.stem.lower() in by_name}):
        raise UsageError(f"{quoted(inputs[0])} has no sample for any of the models. {expected}")
    return found
