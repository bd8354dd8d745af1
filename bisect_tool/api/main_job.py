"""One run from start to end: read, search, and leave a valid run folder however it ends."""

import platform
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import bisect_tool
from bisect_tool.errors import NO_SPACE, OUT_OF_MEMORY, SetupError, UsageError, is_out_of_memory, says_disk_is_full
from bisect_tool.graph.files import whole_path
from bisect_tool.graph.protos import default_opset
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.samples import Sample
from bisect_tool.progress import Progress
from bisect_tool.reference.runtime import REFERENCE, ReferenceFailure
from bisect_tool.report.result import export_result, result_of, without_cures
from bisect_tool.report.sample_names import with_file_names
from bisect_tool.runs.arrays import save_npz
from bisect_tool.runs.folder import INPUTS, LOG, REPORT, claim_folder, write_report
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.runs.reopen import FIRST_INPUTS, save_spec
from bisect_tool.search.checks.export import check_export
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.probes.journal import OutOfTime
from bisect_tool.search.result import ModelInfo, NodeError, Result, Setup, TargetInfo, Verdict
from bisect_tool.spec import PathLike
from bisect_tool.targets.background import Background, Deferred
from bisect_tool.text import printable, quoted, shape_text
from bisect_tool.thresholds import MOST_TORCH_SAMPLES


class MainJob:
    """Diagnoses an open run, and writes its folder."""

    def __init__(self, run: OpenRun, out: PathLike | None, progress: Progress, is_beyond_cures: bool) -> None:
        self._is_beyond_cures = is_beyond_cures
        self.run, self.out, self.progress = run, None if out is None else Path(out), progress
        self.spec, self.launched, self.journal, self.source = run.spec, run.launched, run.journal, run.source
        source, graph = run.source, run.graph
        self.sample = source.samples[0]
        self.feeds: Tensors = self.sample.load()
        counts = len(graph.nodes), default_opset(graph.model), len(graph.nodes) - len(graph.operators)
        self.model = ModelInfo(str(whole_path(source.path)), graph.file_sha256, *counts)
        self.diagnosis: Diagnosis | None = None
        self.stopped: str | None = None
        self._export_fault: Result | None = None
        self._interrupted = False
        self._traceback = ""

    def execute(self) -> Result:
        unfinished = self._described(
            Result(Verdict.INCONCLUSIVE, False, reason="The run has not finished, or was killed.")
        )
        self.folder = claim_folder(self.out, f"{self.spec.model.stem}-{unfinished.target.name}", unfinished)
        try:
            with self._guarded(), self.journal.keeping_time():
                self._search()
        except UsageError:
            (self.folder / REPORT).unlink()
            with suppress(OSError):
                self.folder.rmdir()
            raise
        found = result_of(self.diagnosis, self.stopped) if self.diagnosis else replace(unfinished, reason=self.stopped)
        if self.diagnosis and (check := self.diagnosis.reported):
            self.feeds = check.prober.reference.feeds
            self.sample = Sample(check.sample, lambda: dict(self.feeds))
        with self._guarded():
            self.model = replace(self.model, path=str(whole_path(self.source.kept_in(self.folder))))
        result = replace(self._described(self._export_fault or found), folder=self.folder)
        result = without_cures(result) if self._is_beyond_cures else result
        self.progress.verdict(result)
        result = self._save(result)
        if self._interrupted:
            raise KeyboardInterrupt
        return result

    def _search(self) -> None:
        source, run = self.source, self.run
        random = source.generated and self.feeds and not self.spec.dumps
        for note in source.notes:
            self.journal.note(note)
        if random:
            shapes = (f"{quoted(name)} {shape_text(value.shape)}" for name, value in list(self.feeds.items())[:4])
            self.journal.note(f"The inputs are random numbers ({', '.join(shapes)}). A real --input is a better test.")
        try:
            if source.torch and self._is_export_wrong():
                return
            self.sample = run.samples[0]
            self.feeds = self.sample.load()
            if not (self.launched.is_started or run.graph.has_dynamic_inputs):
                run.reference(self.feeds).outputs  # noqa: B018  # A model that cannot run has no use for an install.
            self.diagnosis = run.diagnosis()
            self.diagnosis.run_with_latent()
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
                self._export_fault = export_result(fault, self.journal)
                return True
        return False

    def _save(self, result: Result) -> Result:
        from bisect_tool.runs.attachments import save_log, save_tensors, with_reproducer

        diagnosis, findings, latent = self.diagnosis, list(result.findings), list(result.latent)
        helper, ahead = Background(), Deferred(self._prepare_reports)
        with self._guarded():
            write_report(result, self.folder)
            save_npz(self.folder / INPUTS, self.feeds)
            save_spec(self.run, self.folder)
            if diagnosis and (first := diagnosis.prober.converted_at):
                save_npz(self.folder / FIRST_INPUTS, first.feeds)
            if diagnosis:
                save_tensors(self.folder, diagnosis)
            helper.start(ahead)  # While the reproducers run in processes of their own.
            if diagnosis and not self.stopped:
                for index, finding in enumerate(findings):
                    findings[index] = with_reproducer(self.folder, f"{index + 1}", finding, diagnosis.culprits[index])
                for index, culprit in enumerate(diagnosis.latent.culprits if diagnosis.latent else ()):
                    latent[index] = with_reproducer(self.folder, f"latent-{index + 1}", latent[index], culprit)
        with self._guarded():
            result = replace(result, survey=ahead.result())
        result = replace(result, findings=tuple(findings), latent=tuple(latent))
        result = replace(result, stats=self.journal.stats(), complete=not self.stopped, reason=self.stopped)
        with self._guarded():
            from bisect_tool.report.files import write_reports

            write_reports(result, self.source.graph)
        with self._guarded():
            save_log(self.folder, self.launched.scratch / LOG, self._traceback)
        return replace(result, complete=not self.stopped, reason=self.stopped)

    def _prepare_reports(self) -> tuple[NodeError, ...]:
        import_module("bisect_tool.report.files")
        return self.diagnosis.replay.table() if self.diagnosis and self.diagnosis.replay else ()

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
        except Exception as error:
            if is_out_of_memory(error):
                reason = OUT_OF_MEMORY
            elif isinstance(error, OSError):
                self.launched.release()
                cause = NO_SPACE if says_disk_is_full(str(error)) else str(error.strerror or error)
                reason = f"A file could not be written or read: {printable(cause, 300)}."
            else:
                self._traceback += traceback.format_exc()
                reason = f"bisect-model has a bug: {printable(repr(error), 300)}. The traceback is in {LOG}."
        self.stopped = self.stopped or reason

    def _described(self, result: Result) -> Result:
        spec, choice, python, run = self.spec, self.launched.choice, self.launched.python, self.run
        packages = run.converter.packages if run.converter else {}
        found = run.converter.version if run.converter else "unknown"
        version = ("" if python else choice.version) if found == "unknown" else found
        tolerance = self.diagnosis.prober.tolerance if self.diagnosis else run.tolerance
        result = replace(
            result,
            model=self.model,
            target=TargetInfo(
                *(("dumps", "") if spec.dumps else (choice.backend.name, version)),
                precision=run.precision,
                options=run.options,
                python=str(python) if python else None,
                packages=packages,
                device=spec.device and re.sub("//.*@", "//", spec.device),  # Reports are shared.
                converted=spec.given.absolute().name if spec.given else None,
            ),
            setup=Setup(
                tolerance=tolerance.relative,
                floor=tolerance.floor,
                metric=run.criterion.name if run.criterion else "default",
                threshold=run.criterion.threshold if run.criterion else None,
                strategy=spec.strategy,
                all=spec.find_all,
                inputs=self.sample.name,
                reference=f"{REFERENCE}, CPU, optimisation off",
                platform=f"{platform.system()} {platform.release()} {platform.machine()}",
                tool=f"bisect-model {bisect_tool.__version__}",
            ),
        )
        return with_file_names(result, self.source.files)
