"""A run as one zip file to attach to an issue."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisect_tool.errors import UsageError
from bisect_tool.graph.model import Graph
from bisect_tool.report import phrases
from bisect_tool.report.files import MARKDOWN, write_reports
from bisect_tool.report.pages import HTML
from bisect_tool.report.redact import Redactor
from bisect_tool.report.staging import Part, Staging
from bisect_tool.runs.error_folder import ERROR_FOLDER
from bisect_tool.runs.folder import INPUTS, LOG, REPORT
from bisect_tool.runs.reproducer import SCRIPT
from bisect_tool.runs.stored import model_if_present, script_of
from bisect_tool.search.result import Finding, Result
from bisect_tool.text import counted, printable, quoted, size_text

GITHUB_BYTES = 25_000_000
README = "README.txt"
REPORTS = (REPORT, MARKDOWN, HTML)
SPARE_BYTES = 20_000  # For the README, and for reports that change once a part is left out.
MOST_LISTED = 20
PURPOSES = {
    REPORT: "the result, for programs",
    MARKDOWN: "the text of an issue",
    HTML: "the same with charts and pictures, for a browser",
    LOG: "what the converter and runtime printed",
    ERROR_FOLDER: "the target's and the reference's values of the tensors that differ",
    "reproducers": "for each finding, the smallest model that shows it, with inputs and outputs",
    INPUTS: "the random inputs",
}


@dataclass(frozen=True)
class Bundle:
    """A zip file that has been written."""

    size: int
    description: str
    """What is inside, and what is not. It is also the bundle's README."""


def check_output(output: Path) -> None:
    shown = f"--output {quoted(str(output))}"
    if output.exists() or output.is_symlink():
        raise UsageError(f"{shown} already exists, and is never overwritten. Name a new file.")
    if output.suffix.lower() != ".zip":
        raise UsageError(f"{shown} does not end in .zip, so GitHub would refuse it. Name a file such as bundle.zip.")
    if not output.parent.is_dir():
        raise UsageError(f"{shown} is in a folder that does not exist. Make it, or name another.")


def write_bundle(result: Result, output: Path, kept: Sequence[str] | None = None, limit: int = GITHUB_BYTES) -> Bundle:
    """`kept` marks the run of a scrubbed model, which goes in whole. It lists what scrubbing left as it was."""
    assert result.folder
    check_output(output)
    redact = Redactor(result)
    graph = model_if_present(result)
    if graph:
        redact.model(graph.model)
        graph = Graph(graph.model)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        staging = Staging(result, folder, redact)
        placed = [*_placed(result.findings), *_placed(result.latent, "latent-")]
        parts = [staging.reproducer(finding, place) for place, finding in placed if finding.reproducer]
        exact, texts = staging.tensors()
        parts += [*exact, *staging.log()]
        shared = replace(redact.result(result), folder=folder)
        if kept is not None:
            staging.copy(Path(result.model.path), shared.model.path)
            staging.copy(result.folder / INPUTS, INPUTS)
            parts.append(Part(f"{shared.model.path} and {INPUTS}", (shared.model.path, INPUTS)))
        parts += texts

        def report(present: Iterable[Part]) -> Result:
            titles = {part.title for part in present}
            findings, latent = (
                tuple(replace(each, reproducer=place if f"{place}/" in titles else None) for place, each in group)
                for group in (_placed(shared.findings), _placed(shared.latent, "latent-"))
            )
            write_reports(final := replace(shared, findings=findings, latent=latent), graph)
            return final

        staged = [part for part in parts if part.staged]
        fixed = [*REPORTS, staging.index(set(_files(staged)))]
        final = report(staged)
        taken = _fitting(folder, staged, limit - SPARE_BYTES - _packed_size(folder, fixed, limit))
        if taken != staged:
            final = report(taken)  # Before the index shrinks, so that the page keeps its pictures.
            staging.index(set(_files(taken)))
        files = [*fixed, *_files(taken)]
        listed = None if kept is None else [redact(line) for line in kept]
        description = _description(final, files, [part for part in parts if part not in taken], listed)
        (folder / README).write_text(description, encoding="utf-8")
        return Bundle(write_zip(folder, [README, *files], output, limit), description)


def _placed(findings: Sequence[Finding], prefix: str = "") -> list[tuple[str, Finding]]:
    return [(f"reproducers/{prefix}{number}", each) for number, each in enumerate(findings, 1)]


def _files(parts: Iterable[Part]) -> list[str]:
    return list(dict.fromkeys(file for part in parts for file in part.files))


def _fitting(folder: Path, parts: Sequence[Part], room: int) -> list[Part]:
    taken = []
    for part in parts:
        if (size := _packed_size(folder, part.files, room)) <= room:
            taken.append(part)
            room -= size
    return taken


def _packed_size(folder: Path, files: Iterable[str], enough: int) -> int:
    """With the zip's own headers. It stops counting past `enough`."""
    size = 0
    for name in files:
        packer = zlib.compressobj()
        with (folder / name).open("rb") as file:
            while size <= enough and (chunk := file.read(2**20)):
                size += len(packer.compress(chunk))
        size += len(packer.flush()) + 2 * len(name.encode()) + 128
    return size


def write_zip(folder: Path, files: Sequence[str], output: Path, limit: int) -> int:
    draft = folder / "bundle.zip"
    with zipfile.ZipFile(draft, "w") as archive:
        for name in files:
            member = zipfile.ZipInfo(name)  # With no time of day and no owner.
            member.external_attr = 0o644 << 16
            archive.writestr(member, (folder / name).read_bytes(), zipfile.ZIP_DEFLATED)
    if (size := draft.stat().st_size) > limit:
        raise UsageError(f"The reports alone take {size_text(size)}, and the limit is {size_text(limit)}.")
    try:
        sink = output.open("xb")
    except OSError as error:
        raise UsageError(f"--output {quoted(str(output))} cannot be made: {error.strerror}. Name another.") from None
    try:
        with sink, draft.open("rb") as source:
            shutil.copyfileobj(source, sink)
    except BaseException:
        output.unlink()
        raise
    return size


def _description(result: Result, files: Sequence[str], left_out: Sequence[Part], kept: Sequence[str] | None) -> str:
    assert result.folder
    lines = [f"{phrases.headline(result)}."]
    lines += [f"{each.kind}: {printable(each.summary, 400)}" for each in result.findings[:MOST_LISTED]]
    lines += ["", "Inside:"]
    tops = {top: [name for name in files if name.split("/")[0] == top] for top in (f.split("/")[0] for f in files)}
    for top, names in tops.items():
        title = top if names == [top] else f"{top}/ ({counted(len(names), 'file')})"
        size = size_text(sum((result.folder / name).stat().st_size for name in names))
        lines.append(f"  {printable(title):<24} {size:>9}  {PURPOSES.get(top, 'the scrubbed model')}")
    if left_out:
        lines += ["", "Left out, to stay under the size limit:"]
        lines += [f"  {printable(part.title, 200)}" for part in left_out[:MOST_LISTED]]
        lines += [f"  and {len(left_out) - MOST_LISTED:,} more"] * (len(left_out) > MOST_LISTED)
    listed = (*result.findings, *result.latent)[:MOST_LISTED]
    scripts = {each.reproducer: script for each in listed if (script := script_of(result, each))}
    if scripts:
        installs = (
            line.strip() for script in scripts.values() for line in script.splitlines() if "pip install" in line
        )
        lines += ["", "To reproduce it, in the unpacked folder:"]
        lines += [f"  {printable(line, 1000)}" for line in dict.fromkeys(installs)]
        lines += [f"  python {place}/{SCRIPT}" for place in scripts]
    elif result.findings:
        lines += ["", "No script in this bundle reproduces it."]
    if kept is None:
        lines += ["", "It holds real weights, tensor values and node names. For a private model, use --scrub."]
    else:
        lines += [
            "",
            "Weights, inputs and names are random. Operators, their wiring, types and shapes are the original's,",
        ]
        lines += ["as are each tensor's signs and size to a power of two" + (", and these:" if kept else ".")]
        lines += [f"  {printable(line)}" for line in kept]
    return "\n".join(lines) + "\n"
