"""One run from start to end: read, search, and leave a valid run folder however it ends."""

import math
import platform
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

import bisect_tool
from bisect_tool.api.request import Request
from bisect_tool.compare.tolerance import DEFAULT_TOLERANCE, Tolerance
from bisect_tool.errors import SetupError, UsageError
from bisect_tool.graph.files import file_hash, load_graph
from bisect_tool.graph.protos import default_opset
from bisect_tool.inputs.generate import generate_inputs
from bisect_tool.inputs.read import checked, read_inputs
from bisect_tool.inputs.specs import input_specs
from bisect_tool.runs.arrays import save_npz
from bisect_tool.runs.folder import INPUTS, LOG, REPORT, check_free, claim_folder, write_report
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.journal import Journal, OutOfTime
from bisect_tool.search.lab import Lab
from bisect_tool.search.result import ModelInfo, Result, Setup, TargetInfo, Verdict
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.launch import Launch
from bisect_tool.targets.reference import REFERENCE, Reference, ReferenceFailure
from bisect_tool.targets.tensors import default_memory
from bisect_tool.text import printable, quoted, shape_text


class Run:
    def __init__(self, request: Request, launched: Launch) -> None:
        self.request, self.launched = request, launched
        if request.out:
            check_free(request.out)
        self.graph = load_graph(request.model)
        self.feeds, self.origin = self._inputs()
        self.tolerance = Tolerance(request.tolerance or DEFAULT_TOLERANCE[request.precision])
        deadline = request.started + (request.timeout or math.inf)
        self.journal = Journal(request.progress.step, request.progress.status, request.started, deadline)
        self.model = ModelInfo(
            str(request.model.resolve()),
            file_hash(request.model),
            len(self.graph.nodes),
            default_opset(self.graph.model),
        )
        self.converter: Converter | None = None
        self.diagnosis: Diagnosis | None = None
        self.stopped: str | None = None
        self._interrupted = False
        self._traceback = ""

    def execute(self) -> Result:
        request = self.request
        unfinished = self._described(
            Result(Verdict.INCONCLUSIVE, False, reason="The run has not finished, or was killed.")
        )
        self.folder = claim_folder(request.out, f"{request.model.stem}-{self.launched.choice.backend.name}", unfinished)
        try:
            with self._guarded():
                self._search()
        except UsageError:
            (self.folder / REPORT).unlink()
            with suppress(OSError):
                self.folder.rmdir()
            raise
        found = self.diagnosis.result(self.stopped) if self.diagnosis else replace(unfinished, reason=self.stopped)
        result = replace(self._described(found), folder=self.folder)
        request.progress.verdict(result)
        result = self._save(result)
        if self._interrupted:
            raise KeyboardInterrupt
        return result

    def _inputs(self) -> tuple[dict[str, np.ndarray], str]:
        request, specs = self.request, input_specs(self.graph)
        if isinstance(request.inputs, Mapping):
            return checked(request.inputs, specs, "`inputs`"), "given as arrays"
        if request.inputs:
            return read_inputs(request.inputs, specs), request.inputs.name
        feeds = generate_inputs(self.graph, specs, request.shapes, request.ranges, request.seed)
        return feeds, f"generated from seed {request.seed}"

    def _search(self) -> None:
        request = self.request
        reference = Reference(self.graph, self.feeds, self.launched.scratch, request.memory or default_memory())
        if request.inputs is None and self.feeds:
            shapes = ", ".join(
                f"{quoted(name)} {shape_text(value.shape)}" for name, value in list(self.feeds.items())[:4]
            )
            self.journal.note(f"The inputs are random numbers ({shapes}). A real --input is a better test.")
        try:
            if not self.launched.is_started:
                reference.outputs  # noqa: B018  # A model that cannot run has no use for an install.
            self.converter = self.launched.converter(
                request.options, request.precision, request.cache, self._installing
            )
            lab = Lab(reference, self.converter, self.tolerance, self.journal, request.probe_timeout)
            self.diagnosis = Diagnosis(lab, request.strategy == "auto", request.find_all)
            self.diagnosis.run()
        except ReferenceFailure as failure:
            hint = "\nThe inputs were generated. Give real ones with --input, or set --shape and --range."
            raise SetupError(f"{failure}{hint if request.inputs is None and self.feeds else ''}") from None

    def _installing(self, text: str) -> None:
        self.journal.record("install", text)
        self.journal.doing(text)

    def _save(self, result: Result) -> Result:
        from bisect_tool.report.files import write_reports
        from bisect_tool.runs.evidence import save_log, save_tensors, with_reproducer

        diagnosis, findings = self.diagnosis, list(result.findings)
        with self._guarded():
            write_report(result, self.folder)
            save_npz(self.folder / INPUTS, self.feeds)
            if diagnosis:
                save_tensors(self.folder, diagnosis)
                result = replace(result, survey=diagnosis.survey_table())
            if diagnosis and self.converter and not self.stopped:
                for index, finding in enumerate(findings):
                    findings[index] = with_reproducer(self.folder, index + 1, finding, diagnosis, self.converter)
        result = replace(
            result, findings=tuple(findings), stats=self.journal.stats(), complete=not self.stopped, reason=self.stopped
        )
        with self._guarded():
            write_reports(result)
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
            self._interrupted, reason = True, "It was interrupted. Run it again to go on from the cached probes."
        except OutOfTime:
            reason = "--timeout ran out. Run it again to go on from the cached probes."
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
        request, choice, python = self.request, self.launched.choice, self.launched.python
        packages = self.converter.packages if self.converter else {}
        version = packages.get(choice.backend.package, "" if python else choice.version)
        return replace(
            result,
            model=self.model,
            target=TargetInfo(
                choice.backend.name,
                version,
                request.precision,
                dict(request.options),
                str(python) if python else None,
                packages,
                request.device,
            ),
            setup=Setup(
                tolerance=self.tolerance.relative,
                floor=self.tolerance.floor,
                strategy=request.strategy,
                all=request.find_all,
                inputs=self.origin,
                reference=f"{REFERENCE}, CPU, optimisation off",
                platform=f"{platform.system()} {platform.release()} {platform.machine()}",
                tool=f"bisect-model {bisect_tool.__version__}",
            ),
        )
