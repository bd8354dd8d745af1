"""What `convert` did as one zip file: its reports, and the bundle of what is left. The shipped model stays out."""

import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

from bisect_tool.convert.result import RESULT, Conversion, read_conversion, reading, write_conversion
from bisect_tool.report.bundle import GITHUB_BYTES, README, Bundle, write_bundle, write_zip
from bisect_tool.report.conversion import conversion_headline, redactor_of, write_conversion_reports
from bisect_tool.report.pages import HTML
from bisect_tool.report.ship_readme import ship_readme
from bisect_tool.runs.folder import LEFT, read_run
from bisect_tool.text import printable

OWN_BYTES = 1_000_000  # For all but the bundle of what is left.
SHIP_README = "ship/README.md"
PURPOSES = {
    RESULT: "the result, for programs",
    HTML: "the same, for a browser",
    SHIP_README: "the shipped folder's own description, without its files",
    f"{LEFT}/{README}": "what is left, and how to reproduce it. The report.md beside it is the text of an issue",
}


def write_conversion_bundle(source: Path, output: Path) -> Bundle:
    result = read_conversion(source)
    with tempfile.TemporaryDirectory() as scratch, reading(source):
        folder = Path(scratch, "bundle")
        folder.mkdir()
        shared = replace(redactor_of(result).throughout(result, users=True), folder=folder, partial=None)
        if result.ship:
            shared = replace(shared, ship=folder / "ship")
            (folder / "ship").mkdir()
            (folder / SHIP_README).write_text(ship_readme(shared), encoding="utf-8")
        if (source / LEFT).is_dir():
            write_bundle(read_run(source / LEFT), inner := Path(scratch, "left.zip"), limit=GITHUB_BYTES - OWN_BYTES)
            with zipfile.ZipFile(inner) as archive:
                archive.extractall(folder / LEFT)
        files = sorted(each.relative_to(folder).as_posix() for each in folder.rglob("*") if each.is_file())
        left = (replace(f, reproducer=None) if f"{f.reproducer}/model.onnx" not in files else f for f in shared.left)
        write_conversion_reports(shared := replace(shared, left=tuple(left)))
        write_conversion(replace(shared, folder=Path(), ship=shared.ship and Path("ship")), folder)
        files = [RESULT, HTML, *files]
        (folder / README).write_text(description := _description(shared, files), encoding="utf-8")
        return Bundle(write_zip(folder, [README, *files], output, GITHUB_BYTES), description)


def _description(result: Conversion, files: list[str]) -> str:
    lines = [
        f"{printable(conversion_headline(result))}.",
        *filter(None, [printable(result.obstacle, 400)]),
        "",
        "Inside:",
    ]
    lines += [f"  {name:<24} {purpose}" for name, purpose in PURPOSES.items() if name in files]
    private = "real weights, tensor values and node names. For a private model, use --scrub"
    lines += ["", f"It holds {private if f'{LEFT}/{README}' in files else 'node names, and no weights or samples'}."]
    return "\n".join(lines) + "\n"
