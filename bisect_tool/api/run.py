"""One run from start to end: read, search, and leave a valid run folder however it ends."""

import math
import platform
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import bisect_tool
from bisect_tool.api.request import Request
from bisect_tool.api.source import open_source
from bisect_tool.api.subject import Subject
from bisect_tool.errors import SetupError, UsageError
from bisect_tool.graph.files import file_hash
from bisect_tool.graph.protos import default_opset
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.runtime import REFERENCE, ReferenceFailure
from bisect_tool.runs.arrays import save_npz
from bisect_tool.runs.folder import INPUTS, LOG, REPORT, check_free, claim_folder, write_report
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.export import check_export
from bisect_tool.search.journal import Journal, OutOfTime
from bisect_tool.search.result import ModelInfo, Result, Samples, Setup, TargetInfo, Verdict
from bisect_tool.search.sampling import worst_of
from bisect_tool.targets.launch import Launch
from bisect_tool.text import printable, quoted, shape_text

MOST_TORCH_SAMPLES = 8


class Run:
    def __init__(self, request: Request, launched: Launch) -> None:
        self.request, self.launched = request, launched
        if request.out:
            check_free(request.out)
        deadline = request.started + (request.timeout or math.inf)
        self.journal = Journal(request.progress.step, request.progress.status, request.started, deadline)
        self.source = source = open_source(request, launched.scratch, self._announce)
        self.subject = Subject(request, source, launched, self.journal)
        self.sample = source.samples[0]
        self.feeds: Tensors = self.sample.load()
        graph = source.graph
        self.model = ModelInfo(
            str(source.path.resolve()), file_hash(source.path), len(graph.nodes), default_opset(graph.model)
        )
        self.diagnosis: Diagnosis | None = None
        self.stopped: str | None = None
        self._export_fault: Result | None = None
        self._samples: Samples | None = None
        self._interrupted = False
        self._traceback = ""

    def execute(self) -> Result:
        request = self.request
        unfinished = self._described(
            Result(Verdict.INCONCLUSIVE, False, reason="The run has not finished, or was killed.")
        )
        self.folder = claim_folder(request.out, f"{request.model.stem}-{unfinished.target.name}", unfinished)
        try:
            with self._guarded():
                self._search()
        except UsageError:
            (self.folder / REPORT).unlink()
            with suppress(OSError):
                self.folder.rmdir()
            raise
        found = self.diagnosis.result(self.stopped) if self.diagnosis else replace(unfinished, reason=self.stopped)
        with self._guarded():
            self.model = replace(self.model, path=str(self.source.kept_in(self.folder).resolve()))
        result = replace(self._described(self._export_fault or found), folder=self.folder)
        request.progress.verdict(result)
        result = self._save(result)
        if self._interrupted:
            raise KeyboardInterrupt
        return result

    def _search(self) -> None:
        source, subject = self.source, self.subject
        random = source.generated and self.feeds and not self.request.dumps
        for note in source.notes:
            self.journal.note(note)
        if random:
            shapes = (f"{quoted(name)} {shape_text(value.shape)}" for name, value in list(self.feeds.items())[:4])
            self.journal.note(f"The inputs are random numbers ({', '.join(shapes)}). A real --input is a better test.")
        try:
            if source.torch and self._is_export_wrong():
                return
            self.feeds = subject.dumped_inputs() or self.feeds
            reference = subject.reference(self.feeds)
            if not self.launched.is_started:
                reference.outputs  # noqa: B018  # A model that cannot run has no use for an install.
            if len(source.samples) > 1:
                if self.request.observed:
                    raise UsageError("--observed is the output for one input, and --input gives several.")
                self.sample, self._samples = worst_of(source.samples, subject.diagnosis(reference, self._announce))
                self.feeds = self.sample.load()
                reference = subject.reference(self.feeds)
            self.diagnosis = subject.diagnosis(reference, self._announce)
            self.diagnosis.run()
        except ReferenceFailure as failure:
            hint = "\nThe inputs were generated. Give real ones with --input, or set --shape and --range."
            raise SetupError(f"{failure}{hint if random else ''}") from None

    def _is_export_wrong(self) -> bool:
        assert self.source.torch
        self.journal.doing("Running the model in torch")
        samples = self.source.samples[:MOST_TORCH_SAMPLES]
        for sample, in_torch in zip(samples, self.source.torch.run([each.load() for each in samples]), strict=True):
            if fault := check_export(self.source.graph, sample.load(), in_torch, self.journal):
                self.sample, self.feeds = sample, sample.load()
                self._export_fault = replace(fault, warnings=tuple(self.journal.notes))
                return True
        return False

    def _announce(self, text: str) -> None:
        self.journal.record("prepare", text)
        self.journal.doing(text)

    def _save(self, result: Result) -> Result:
        from bisect_tool.report.files import write_reports
        from bisect_tool.runs.attachments import save_log, save_tensors, with_reproducer

        diagnosis, findings = self.diagnosis, list(result.findings)
        with self._guarded():
            write_report(result, self.folder)
            save_npz(self.folder / INPUTS, self.feeds)
            if diagnosis:
                save_tensors(self.folder, diagnosis)
                result = replace(result, survey=diagnosis.survey_table())
            if diagnosis and not self.stopped:
                for index, finding in enumerate(findings):
                    findings[index] = with_reproducer(self.folder, index + 1, finding, diagnosis)
        result = replace(
            result, findings=tuple(findings), stats=self.journal.stats(), complete=not self.stopped, reason=self.stopped
        )
        with self._guarded():
            write_reports(result, self.source.graph)
        with self._guarded():
            save_log(self.folder, self.launched.scratch / LOG, self._traceback)
        return replace(result, complete=not self.stopped, reason=self.stopped)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Turn whatever stops the work into the reason that the report gives."""
        reason = None
        try:
            yield
        except UsageError:
            raise
        except KeyboardInterrupt:
            self._interrupted, reason = True, "It was interrupted. A new run reuses the probes that were cached."
        except OutOfTime:
            reason = "--timeout ran out. A new run reuses the probes that were cached."
        except SetupError as error:
            reason = str(error)
        except MemoryError:
            reason = "Memory ran out. A lower --memory keeps more tensors on disk."
        except OSError as error:
            self.launched.release()
            reason = f"A file could not be written or read: {printable(str(error.strerror or error), 300)}."
        except Exception as error:
            self._traceback += traceback.format_exc()
            reason = f"bisect-model has a bug: {printable(repr(error), 300)}. The traceback is in {LOG}."
        self.stopped = self.stopped or reason

    def _described(self, result: Result) -> Result:
        request, choice, python, subject = self.request, self.launched.choice, self.launched.python, self.subject
        packages = subject.converter.packages if subject.converter else {}
        found = subject.converter.version if subject.converter else "unknown"
        version = ("" if python else choice.version) if found == "unknown" else found
        tolerance = self.diagnosis.prober.tolerance if self.diagnosis else subject.tolerance
        return replace(
            result,
            model=self.model,
            samples=self._samples,
            target=TargetInfo(
                *(("dumps", "") if request.dumps else (choice.backend.name, version)),
                precision=subject.precision,
                options=dict(request.options),
                python=str(python) if python else None,
                packages=packages,
                device=request.device and re.sub("//.*@", "//", request.device),  # Reports are shared.
                converted=request.given.absolute().name if request.given else None,
            ),
            setup=Setup(
                tolerance=tolerance.relative,
                floor=tolerance.floor,
                metric=subject.criterion.name if subject.criterion else "default",
                threshold=subject.criterion.threshold if subject.criterion else None,
                strategy=request.strategy,
                all=request.find_all,
                inputs="from the dumps" if request.dumps and self.source.generated else self.sample.name,
                reference=f"{REFERENCE}, CPU, optimisation off",
                platform=f"{platform.system()} {platform.release()} {platform.machine()}",
                tool=f"bisect-model {bisect_tool.__version__}",
            ),
        )
