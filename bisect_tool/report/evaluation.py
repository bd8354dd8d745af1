"""An evaluation in words and tables, which the terminal and the page share, and its files."""

import base64
import io
import json
from dataclasses import astuple, dataclass, replace
from pathlib import Path, PurePath

import msgspec

from bisect_tool.errors import UsageError
from bisect_tool.evaluate.outputs import CLASSES, VALUES
from bisect_tool.evaluate.result import Evaluation, SampleResult
from bisect_tool.evaluate.run import Evaluator
from bisect_tool.inputs.images import fitted_image
from bisect_tool.report.pages import HTML, render_page
from bisect_tool.runs.folder import replace_file
from bisect_tool.text import counted, printable

FORMAT = 1
JSON = "evaluation.json"
PICTURE_SIDE = 480
Table = tuple[list[str], list[list[str]]]


@dataclass(frozen=True)
class Picture:
    """A sample's image as base64, for the page."""

    png: str
    width: int
    height: int
    """Of the model's input, which is what boxes are measured in."""


def headline(result: Evaluation) -> str:
    precision = "" if result.precision == "fp32" else f" in {result.precision}"
    subject = (
        f"{printable(PurePath(result.converted or result.model).name, 80)} on {printable(result.target, 80)}{precision}"
    )
    if result.failure:
        return f"{subject} does not run"
    return f"{subject}, over {counted(result.samples, 'sample')}{'' if result.complete else ' before it was stopped'}"


def conclusions(result: Evaluation) -> list[str]:
    if result.failure or not result.samples:
        return [result.failure or "No sample was compared."]

    def share(count: int) -> str:
        return f"{count:,} of {result.samples:,} ({_percent(count, result.samples)})"

    lines = []
    if result.top_k:
        low, high = (100 * each for each in result.top_k[0].interval)
        change = 100 * result.top_k[0].difference
        if low > 0 or high < 0:
            lines.append(f"The target {'gains' if low > 0 else 'loses'} {abs(change):.2f} points of top-1 accuracy.")
        else:
            lines.append(f"No change in top-1 accuracy is shown. A loss of up to {-low:.2f} points is not ruled out.")
    if result.read_as != VALUES:
        same = "class" if result.read_as == CLASSES else "boxes"
        lines.append(f"The same {same} on {share(result.agreeing)}.")
    if boxes := result.boxes:
        lines.append(
            f"The target misses {boxes.missing:,} of the reference's {boxes.reference:,} boxes, "
            f"and adds {boxes.extra:,}. The outputs were read as {result.read_as}."
        )
    limit = "tolerance" if result.metric == "default" else f"{result.metric} threshold"
    lines.append(f"Outputs within the {limit} of {result.tolerance:g} on {share(result.close)}.")
    if result.failed:
        lines.append(f"The target did not run on {counted(result.failed, 'sample')}, which count as wrong.")
    return lines


def _percent(count: int, total: int) -> str:
    return f"{count / total:.2%}"


def tables(result: Evaluation) -> list[Table]:
    accuracy = [
        [
            f"top-{each.k}",
            *(_percent(count, result.samples) for count in (each.reference, each.target)),
            f"{100 * each.difference:+.2f}",
            " to ".join(f"{100 * end:+.2f}" for end in each.interval),
        ]
        for each in result.top_k
    ]
    sides = (("reference, unoptimised", result.reference_time), ("target", result.target_time))
    latency = [[side, *(f"{1000 * each:,.3f}" for each in astuple(timing))] for side, timing in sides if timing]
    found = (
        (["accuracy", "reference", "target", "points", "95% interval"], accuracy),
        (["latency, ms", "load", "first run", "min", "median", "mean", "max"], latency),
    )
    return [table for table in found if table[1]]


def write_evaluation(result: Evaluation, evaluator: Evaluator, folder: Path) -> None:
    fields = {"format": FORMAT, **msgspec.to_builtins(replace(result, folder=None))}
    del fields["folder"], fields["bisected"]
    replace_file(folder / JSON, json.dumps(fields, indent=1, allow_nan=False).encode() + b"\n")
    names = evaluator.labels.names
    page = render_page(
        "report/page/evaluation.html.jinja",
        result=result,
        headline=headline(result),
        conclusions=conclusions(result),
        tables=tables(result),
        shown=[(each, _picture(each, evaluator)) for each in result.worst],
        name_of=lambda label: names[label] if names else f"class {label}",
    )
    replace_file(folder / HTML, page.encode())


def _picture(sample: SampleResult, evaluator: Evaluator) -> Picture | None:
    item = evaluator.data.items[sample.index]
    if not item.is_image:
        return None
    try:
        image = fitted_image(item.file, next(iter(evaluator.specs.values())), evaluator.data.preprocessing)
    except UsageError:  # It has gone since.
        return None
    size, file = image.size, io.BytesIO()
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    image.save(file, "PNG")
    return Picture(base64.b64encode(file.getvalue()).decode(), *size)
