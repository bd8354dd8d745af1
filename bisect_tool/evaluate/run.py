"""One evaluation: read the data here, and hand it to an executor in batches."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from bisect_tool.errors import SetupError, UsageError
from bisect_tool.evaluate.bench import Batch, Plan, judge_batch, open_bench
from bisect_tool.evaluate.data import labels_of, read_data
from bisect_tool.evaluate.reading import CLASSES, reading_of
from bisect_tool.evaluate.result import Evaluation, Judged, Unusable
from bisect_tool.evaluate.setting import Setting
from bisect_tool.evaluate.tally import Tally
from bisect_tool.executors.file_set import FileSet, model_files
from bisect_tool.executors.local import Executor
from bisect_tool.graph.files import load_graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.specs import input_specs, with_shapes
from bisect_tool.reference.runtime import load_reference
from bisect_tool.runs.arrays import save_npz
from bisect_tool.targets.quantise.calibration import MOST_SAMPLES
from bisect_tool.text import counted, quoted

SAMPLES = "samples.jsonl"
CALIBRATION = "calibration"
EXAMPLES = 8
MOST_BATCH_SAMPLES = 64
MOST_BATCH_BYTES = 64 * 2**20
MOST_TRIES_TO_START = 100
LOST = "Every process that tried it died. Memory may have run out."


@dataclass(frozen=True)
class Wishes:
    """The command's options."""

    model: Path
    data: Path
    labels: Path | None = None
    image: Mapping[str, Any] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    read_as: str | None = None
    top_k: int | None = None
    least_score: float = 0.25
    warmup: int = 3
    repeats: int = 20
    calibration: str | None = None
    keep_float: Sequence[str] = ()


class Evaluator:
    """Making one checks all that can be checked without the target."""

    def __init__(self, wishes: Wishes, target: str, setting: Setting) -> None:
        self.wishes, self.target, self.setting = wishes, target, setting
        graph = load_graph(wishes.model)
        if (wishes.calibration or wishes.keep_float) and setting.precision != "int8":
            raise UsageError("--calibration and --keep-float need --precision int8.")
        if unknown := [label for label in wishes.keep_float if label not in graph.by_label]:
            raise UsageError(f"--keep-float {quoted(unknown[0])} is no node of the model.")
        self._keep_float = tuple(graph.by_label[label].writes[0] for label in wishes.keep_float)
        self.specs = with_shapes(input_specs(graph), wishes.shapes)
        self.data = data = read_data(wishes.data, self.specs, wishes.image)
        if wishes.image and not any(item.is_image for item in data.items):
            raise UsageError("--fit, --mean, --scale and --bgr say how to read an image, and --data has none.")
        self.unreadable: dict[int, str] = {}
        examples = list(islice(self._loaded(self._spread(MOST_TRIES_TO_START)), EXAMPLES))
        if not examples:
            raise UsageError(f"No sample of --data could be read. {self.unreadable[0]}")
        self.first, self._example = examples[0]
        reference = load_reference(graph.model, graph.data_folder)
        outputs = [reference(feeds) for _, feeds in examples]
        if odd := [name for name in graph.outputs if name not in outputs[0]]:
            raise SetupError(f"Only tensors of numbers can be compared, and {quoted(odd[0])} is none.")
        self._output_bytes = sum(value.nbytes for value in outputs[0].values())
        reading = reading_of(outputs, wishes.read_as, data.items[self.first].is_image, setting.limit)
        top_k = min(wishes.top_k or data.top_k or reading.top_k, reading.classes or 1)
        self.reading = replace(reading, top_k=top_k, least_score=wishes.least_score)
        self.labels = labels_of(data, reading.classes, wishes.labels)
        self._tally = Tally(self.reading)
        notes = [self.labels.note]
        if reading.kind == CLASSES and len(graph.outputs) > 1:
            notes.append(f"The classes are read from the output {quoted(reading.output)}.")
        paths = str(wishes.model), target, setting.precision, str(wishes.data)
        self._head = Evaluation(*paths, reading.kind, setting.limit.relative, complete=False)
        self._note(*notes)

    def run(self, executor: Executor, folder: Path, advance: Callable[[int, str], None]) -> None:
        plan, wishes = self._plan(folder, executor.shares_files), self.wishes
        advance(0, "Converting the model, and timing it")
        [(_, opening)] = executor.map(open_bench, plan, [(self._example, wishes.warmup, wishes.repeats)])
        if opening is None:
            raise SetupError(f"The model could not be started. {LOST}")
        self._head = replace(
            self._head,
            target=opening.target,
            failure=opening.failure,
            reference_time=opening.reference_time,
            target_time=opening.target_time,
        )
        self._note(*opening.notes)
        with (folder / SAMPLES).open("w", encoding="ascii") as log:
            shown = 0
            for batch, results in executor.map(judge_batch, plan, () if opening.failure else self._batches()):
                for each in results or [(index, LOST) for index, _ in batch]:
                    if isinstance(each, Judged):
                        log.write(f"{json.dumps(msgspec.to_builtins(self._counted(each)))}\n")
                    else:
                        self.unreadable[each[0]] = each[1]
                counts, done = self._tally.counts, self._tally.counts["samples"] + len(self.unreadable)
                advance(done - shown, f"{counts['samples'] - counts['agreeing']:,} disagree")
                shown = done
        self._head = replace(self._head, complete=True)

    def result(self) -> Evaluation:
        """Of the samples so far."""
        items = self.data.items
        unreadable = tuple(Unusable(items[index].sample.name, why) for index, why in sorted(self.unreadable.items()))
        return self._tally.filled_in(replace(self._head, unreadable=unreadable))

    def discard(self, folder: Path) -> None:
        """Nothing was measured, so leave `folder` free for the next try."""
        shutil.rmtree(folder / CALIBRATION, ignore_errors=True)
        (folder / SAMPLES).unlink()
        with suppress(OSError):
            folder.rmdir()

    def _note(self, *notes: str) -> None:
        self._head = replace(self._head, notes=(*self._head.notes, *filter(None, notes)))

    def _counted(self, judged: Judged) -> Judged:
        label = self.labels.numbers[judged.index] if self.labels.numbers else None
        judged = replace(judged, name=self.data.items[judged.index].sample.name, label=label)
        self._tally.add(judged)
        return judged

    def _plan(self, folder: Path, here: bool) -> Plan:
        wishes, calibration = self.wishes, None
        model = FileSet.of(wishes.model.parent, model_files(wishes.model))
        if self.setting.precision == "int8":
            (place := folder / CALIBRATION).mkdir()
            for number, (_, feeds) in enumerate(self._loaded(self._spread(MOST_SAMPLES))):
                save_npz(place / f"{number:03}.npz", feeds)
            calibration = FileSet.of(place, sorted(place.iterdir()))
            self._note(f"It was calibrated on {counted(len(calibration.names), 'sample')} of this same data.")
        if not here:
            model, calibration = model.packed(), calibration and calibration.packed()
        return Plan(self.target, self.setting, model, self.reading, calibration, wishes.calibration, self._keep_float)

    def _spread(self, most: int) -> range:
        """Data is often sorted by class."""
        return range(0, len(self.data.items), -(-len(self.data.items) // most))

    def _loaded(self, indices: range) -> Iterator[tuple[int, Tensors]]:
        for index in indices:
            try:
                yield index, self.data.items[index].sample.load()
            except UsageError as error:
                self.unreadable[index] = str(error)

    def _batches(self) -> Iterator[Batch]:
        batch, size = [], 0
        for index, feeds in self._loaded(range(len(self.data.items))):
            batch.append((index, feeds))
            size += max(sum(value.nbytes for value in feeds.values()), self._output_bytes)
            if len(batch) >= MOST_BATCH_SAMPLES or size >= MOST_BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch
