"""What a run keeps beside its reports: the inputs, the tensors that differ, reproducers and the log."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bisect_tool.runs.error_folder import Dump, write_error_folder
from bisect_tool.runs.folder import LOG
from bisect_tool.runs.reproducer import write_reproducer
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.reduce.reproducers import reproducer_for
from bisect_tool.search.result import Finding
from bisect_tool.targets.converter import Converter
from bisect_tool.text import plain_log

MOST_LOG_BYTES = 2**20


def save_tensors(folder: Path, diagnosis: Diagnosis) -> None:
    write_error_folder(folder, _dumps(diagnosis))


def _dumps(diagnosis: Diagnosis) -> Iterator[Dump]:
    if (baseline := diagnosis.baseline) is None:
        return
    outputs = baseline.wrong() if diagnosis.shown else {}
    for name, value in outputs.items():
        yield Dump(name, "output", baseline.expected[name], value)
    for culprit in diagnosis.culprits:
        for name, value in culprit.seen.items():
            if name not in outputs or culprit.outer:
                yield Dump(name, "culprit", culprit.prober.values[name], value)


def with_reproducer(folder: Path, name: str, finding: Finding, culprit: Culprit) -> Finding:
    journal = culprit.prober.journal
    journal.doing(f"Writing reproducer {name} and running it")
    reproducer, converter = reproducer_for(culprit), culprit.prober.target
    if reproducer is None or not isinstance(converter, Converter):
        return finding
    place = f"reproducers/{name}"
    with journal.keeping_time():
        checked = write_reproducer(folder / place, reproducer, converter)
    journal.count(1, len(reproducer.model.graph.node))
    return replace(finding, reproducer=place, experiments=(*finding.experiments, checked))


def save_log(folder: Path, log: Path, extra: str = "") -> None:
    """Its start has the baseline. The logs of spare workers follow the first one's."""
    text = b"".join(each.read_bytes() for each in sorted(log.parent.glob(f"{log.name}*")))
    if len(text) > MOST_LOG_BYTES:
        text = text[: MOST_LOG_BYTES // 2] + b"\n[...]\n" + text[-MOST_LOG_BYTES // 2 :]
    (folder / LOG).write_bytes(plain_log(text.decode(errors="replace") + extra).encode())
