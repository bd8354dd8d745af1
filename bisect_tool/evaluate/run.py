"""One evaluation: read the data here, and hand it to an executor in batches."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import msgspec

from bisect_tool.errors import SetupError, UsageError
from bisect_tool.evaluate.comparison import Batch, compare_batch, convert_and_time
from bisect_tool.evaluate.outputs import CLASSES, reader_for
from bisect_tool.evaluate.result import Evaluation, SampleResult, UnreadableSample
from bisect_tool.evaluate.tally import Tally
from bisect_tool.executors.local import LOST, Executor
from bisect_tool.executors.portable import PortableSpec
from bisect_tool.graph.files import load_graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.data_sets import labels_of, read_data
from bisect_tool.inputs.specs import input_specs, with_shapes
from bisect_tool.progress import Progress
from bisect_tool.reference.runtime import run_reference
from bisect_tool.runs.arrays import save_npz
from bisect_tool.spec import RunSpec
from bisect_tool.text import counted, quoted
from bisect_tool.thresholds import MOST_CALIBRATION_SAMPLES

SAMPLES = "samples.jsonl"
CALIBRATION = "calibration"
EXAMPLES = 8  # Whose outputs show what kind of model it is.
MOST_BATCH_SAMPLES = 64
MOST_BATCH_BYTES = 64 * 2**20
MOST_TRIES_TO_START = 100


class Evaluator:
    """Compares a spec's target with the reference over a data set. Making one checks all that needs no target."""

    def __init__(
        self, spec: RunSpec, path: Path, labels: Path | None, read_as: str | None, top_k: int | None, min_score: float
    ) -> None:
        self.spec, graph = spec, load_graph(spec.model)
        self.specs = with_shapes(input_specs(graph), spec.shapes)
        self.data = data = read_data(path, self.specs, spec.image)
        if spec.image and not any(item.is_image for item in data.items):
            raise UsageError("--fit, --mean, --scale and --bgr say how to read an image, and --data has none.")
        self.unreadable: dict[int, str] = {}
        examples = list(islice(self._loaded(MOST_TRIES_TO_START), EXAMPLES))
        if not examples:
            raise UsageError(f"No sample of --data could be read. {self.unreadable[0]}")
        self.first = examples[0][0]
        outputs = [run_reference(graph.model, feeds, graph.data_folder) for _, feeds in examples]
        if odd := [name for name in graph.outputs if name not in outputs[0]]:
            raise SetupError(f"Only tensors of numbers can be compared, and {quoted(odd[0])} is none.")
        self._output_bytes = sum(value.nbytes for value in outputs[0].values())
        reader = reader_for(outputs, read_as, data.items[self.first].is_image)
        top_k = min(top_k or data.top_k or reader.top_k, reader.classes or 1)
        self._tally = Tally(replace(reader, top_k=top_k, least_score=min_score))
        self.labels = labels_of(data, reader.classes, labels)
        self._notes = [self.labels.note]
        if reader.kind == CLASSES and len(graph.outputs) > 1:
            self._notes.append(f"The classes are read from the output {quoted(reader.output)}.")
        converted = str(spec.given) if spec.given else None
        self._head = Evaluation(str(spec.model), "", "", str(path), reader.kind, 0, converted, complete=False)

    def run(self, executor: Executor, folder: Path, warmup: int, repeats: int, progress: Progress) -> None:
        if self.spec.precision == "int8" and not self.spec.given:
            self._save_calibration(folder / CALIBRATION)
        portable = PortableSpec.of(replace(self.spec_for(self.first), cache=False))
        portable = portable if executor.shares_files else portable.packed()
        progress.status("Converting the model, and timing it")
        [(_, fields)] = executor.map(convert_and_time, portable, [(warmup, repeats)])
        if fields is None:
            raise SetupError(f"The model could not be started. {LOST}")
        self._head, counts = replace(self._head, **fields), self._tally.counts
        batches = () if self._head.failure else self._batches()
        with (folder / SAMPLES).open("w", encoding="ascii") as log:
            for batch, results in executor.map(compare_batch, (portable, self._tally.reader), batches):
                for each in results or [(index, LOST) for index, _ in batch]:
                    if isinstance(each, SampleResult):
                        log.write(f"{json.dumps(msgspec.to_builtins(self._counted(each)))}\n")
                    else:
                        self.unreadable[each[0]] = each[1]
                said = f"{counts['samples'] - counts['agreeing']:,} disagree"
                progress.count(counts["samples"] + len(self.unreadable), len(self.data.items), said)
        self._head = replace(self._head, complete=True)

    def spec_for(self, index: int) -> RunSpec:
        """The run on one sample, with the calibration that all of them get."""
        return replace(self.spec, inputs=self.data.items[index].sample.load(), image={}, shapes={})

    def result(self) -> Evaluation:
        """Of the samples so far."""
        left_out = (
            UnreadableSample(self.data.items[at].sample.name, why) for at, why in sorted(self.unreadable.items())
        )
        notes = (*filter(None, self._notes), *self._head.notes)
        return self._tally.filled_in(replace(self._head, unreadable=tuple(left_out), notes=notes))

    def _counted(self, sample: SampleResult) -> SampleResult:
        label = self.labels.numbers[sample.index] if self.labels.numbers else None
        sample = replace(sample, name=self.data.items[sample.index].sample.name, label=label)
        self._tally.add(sample)
        return sample

    def _save_calibration(self, place: Path) -> None:
        """As arrays, which a cluster's workers can be sent."""
        samples, source = (feeds for _, feeds in self._loaded(MOST_CALIBRATION_SAMPLES)), "this same data"
        if other := self.spec.calibrate_on:
            items, source = read_data(other, self.specs, self.spec.image).items, quoted(str(other))
            samples = (item.sample.load() for item in items[:: -(-len(items) // MOST_CALIBRATION_SAMPLES)])
        place.mkdir()
        for number, feeds in enumerate(samples):
            save_npz(place / f"{number:03}.npz", feeds)
        self._notes.append(f"It was calibrated on {counted(number + 1, 'sample')} of {source}.")
        self.spec = replace(self.spec, calibrate_on=place)

    def _loaded(self, most: int) -> Iterator[tuple[int, Tensors]]:
        """Spread evenly, since data is often sorted by class."""
        for index in range(0, len(self.data.items), -(-len(self.data.items) // most)):
            try:
                yield index, self.data.items[index].sample.load()
            except UsageError as error:
                self.unreadable[index] = str(error)

    def _batches(self) -> Iterator[Batch]:
        batch, size = [], 0
        for index, feeds in self._loaded(len(self.data.items)):
            batch.append((index, feeds))
            size += max(sum(value.nbytes for value in feeds.values()), self._output_bytes)
            if len(batch) >= MOST_BATCH_SAMPLES or size >= MOST_BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch
