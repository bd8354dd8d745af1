"""A real converter and runtime behind the search's `Target` contract."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from bisect_tool.errors import SetupError, UsageError
from bisect_tool.graph.files import file_hash, save_model
from bisect_tool.graph.mapped_weights import LOCATION
from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import declared_shape, with_weights
from bisect_tool.graph.serialised import Serialised
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import RESULTS, FileTensors, TemporaryFolder, save_tensors
from bisect_tool.inputs.sizes import shapes_of
from bisect_tool.targets.backends.base import MODEL_FILE, YES_OR_NO, Backend, Fallback, Int8, Shipping, Switch
from bisect_tool.targets.cache import ProbeCache
from bisect_tool.targets.contract import Capability, Failure, FailureMode, Job, Latency, Loading, Outcome, Target
from bisect_tool.targets.conversions import Conversion, Conversions, Size
from bisect_tool.targets.early import EarlyConversion
from bisect_tool.targets.environments import install_quantiser
from bisect_tool.targets.folders import size_of
from bisect_tool.targets.keys import hash_of, identity_of, weights_hash
from bisect_tool.targets.packages import reported_packages
from bisect_tool.targets.processor import Processor
from bisect_tool.targets.quantise.calibration import Calibration, QuantiserRefusal
from bisect_tool.targets.quantise.weights import marks_of, with_int8_weights, with_weights_rounded_to_float16
from bisect_tool.targets.tracing import two_sizes
from bisect_tool.targets.twin import twin_job
from bisect_tool.targets.worker.asking import ask
from bisect_tool.targets.worker.pool import LONG_MODEL, WorkerPool
from bisect_tool.targets.worker.process import OUTSIDE_DEATHS, Json
from bisect_tool.text import printable
from bisect_tool.thresholds import SAMPLES_A_TIMEOUT

MOST_CACHED_BYTES = 2**26
SEVEN_BITS = (
    "Weights were quantised to 7 bits, because this target's sums overflow with 8, as on x86 without VNNI. "
    "Quantise the model that you ship likewise: onnxruntime calls it reduce_range."
)


class Converter(Target):
    """A stock converter with its runtime, which has every capability that its back end offers."""

    def __init__(
        self,
        backend: Backend,
        pool: WorkerPool,
        options: Mapping[str, str],
        precision: str,
        cache: ProbeCache | None = None,
        calibration: Calibration | None = None,
        early: EarlyConversion | None = None,
    ) -> None:
        """In int8, a model with no `calibration` is calibrated on the inputs that it is run on."""
        self.backend, self.pool, self.cache, self.early = backend, pool, cache, early
        self.worker, self.background = pool.first, pool.background
        self._conversions, self._saved = Conversions(self.worker.scratch), dict[tuple[str, Path | None], Path]()
        self.options, self.precision, self.calibration = dict(options), precision, calibration
        self.processor, self.widest = Processor.of(self.worker.environment()), backend.precisions[0]
        self.capabilities = Capability.SLICES | Capability.CONVERTS | Capability.RUNS_AGAIN
        if backend.reads_inner or (precision == "int8" and backend.keeps_names):
            self.capabilities |= Capability.READS_INNER
        self.name, self.converts_quickly = backend.name, pool.can_have_spares or bool(self.processor.emulated)
        self.patience = backend.patience
        self.reset, self.float32_arithmetic = backend.reset or self.reset, backend.float32_arithmetic
        self.reload_option = "reload" if "reload" in backend.options else ""
        self.reset_option = "reset" if "reset" in backend.options else ""
        self.free_dims_option, self.shapes, self.has_gpu_rules = (
            backend.two_sizes,
            backend.shapes,
            backend.has_gpu_rules,
        )
        self.works_beside = pool.can_have_spares
        if backend.resizes:
            self.capabilities |= Capability.RESIZES
        if backend.stock and precision == "fp32":
            stock = self.stock = Converter(backend, pool, backend.stock.options, "fp16", cache)
            stock._conversions, stock._saved = self._conversions, self._saved
            stock.title, stock.cure = "the model with the stock settings", backend.stock.cure
        if precision == "int8":
            self.title = "the int8 model"
            self.fresh = Converter(backend, pool, options, self.widest, cache) if self.widest != "int8" else None
            if backend.keeps_float(options, calibration.method if calibration else None):
                self.capabilities |= Capability.KEEPS_FLOAT
        self.biases: Tensors = {}
        """What the quantiser gets in place of the model's weights of these names."""
        self._asked_ahead: set[str] = set()
        self._rounded: tuple[onnx.ModelProto, object, Serialised] | None = None
        self._overflows: bool | None = None
        self._conversions_of_checks = 0

    @property
    def switches(self) -> Sequence[Switch]:  # type: ignore[override]
        return [each for each in self.backend.switches if self.computes_in_float16 or not each.for_float16]

    @property
    def computes_in_float16(self) -> bool:  # type: ignore[override]
        is_able = self.processor and self.processor.has_float16 and self.backend.float32_arithmetic
        return bool(is_able) and self._asks_for_float16 and not self.on_host

    @property
    def hides_float16(self) -> bool:  # type: ignore[override]
        """A device that the user named is the real one, unless the target only simulates another."""
        is_named = self.processor and self.processor.is_device and self.backend.float32_arithmetic
        return self._asks_for_float16 and not (self.computes_in_float16 or is_named)

    @property
    def _asks_for_float16(self) -> bool:
        return self.precision == "fp16" and self.backend.in_float16(self.options)

    @cached_property
    def packages(self) -> dict[str, str]:
        """The versions that a report should name, the converter's first."""
        return reported_packages(self.backend, self.worker.environment())

    @property
    def version(self) -> str:
        name, version = next(iter(self.packages.items()), ("", ""))
        return version if self.backend.package and name.startswith(self.backend.package) else "unknown"

    @property
    def spare_workers(self) -> int:
        return 0 if self.precision == "int8" else self.pool.spare_workers  # A quantiser works in this process.

    def prepared(self, job: Job) -> Job:
        """The job as the converter gets it. Raises `QuantiserRefusal`."""
        precision = job.precision or self.precision
        if self.biases and precision == "int8":
            kept = self._kept_in_float(job)  # Their weights are not rounded, so there is nothing to make up for.
            exact = {name for node in job.model.graph.node if set(node.output) & set(kept) for name in node.input}
            job = replace(job, model=with_weights(job.model, {k: v for k, v in self.biases.items() if k not in exact}))
        if precision == "fp16" and self.backend.simulates_fp16:
            from bisect_tool.targets.quantise.float16 import rounded

            return self._with_rounded(job, precision, lambda: rounded(job.model))
        if precision == "fp16" and self.options.get("rounding") == "nearest" and not job.converted:
            return self._with_rounded(
                job, precision, lambda: with_weights_rounded_to_float16(job.model, job.data_folder)
            )
        if precision == "int8" and self.backend.int8 is Int8.QDQ and not job.converted:
            from bisect_tool.targets.quantise.qdq import quantised

            if any(node.op_type == "QuantizeLinear" for node in job.model.graph.node):
                raise UsageError(
                    "--precision int8 quantises a float model, and this one has Q/DQ nodes already. "
                    f"To run it as it is, give --precision {self.backend.precisions[0]}."
                )
            if self.calibration and self.calibration.is_of_weights_alone:
                kept = self._kept_in_float(job)
                return self._with_rounded(job, kept, lambda: with_int8_weights(job.model, job.data_folder, kept))
            bits = self.options.get("weight_bits")
            seven_bits = bits == "7" if bits else self.sums_overflow(job.timeout)
            settings = self.worker.scratch, self.backend.symmetric_int8, seven_bits
            return twin_job(job, quantised(job, self._calibration_for(job), *settings))
        return job

    def _kept_in_float(self, job: Job) -> tuple[str, ...]:
        own = self.calibration.keep_float if self.calibration else ()
        return own if job.keep_float is None else tuple(job.keep_float)

    def _with_rounded(self, job: Job, how: object, make: Callable[[], onnx.ModelProto]) -> Job:
        """The latest is kept, since one model is run many times."""
        if not ((latest := self._rounded) and latest[0] is job.model and latest[1] == how):
            latest = self._rounded = job.model, how, Serialised(make())
        return replace(job, model=latest[2].model, serialised=latest[2])

    def sums_overflow(self, timeout: float) -> bool:
        """Whether Q/DQ nodes need weights of 7 bits on the processor that runs them."""
        from bisect_tool.targets.quantise.overflow import needs_7_bit_weights

        if self._overflows is None:
            symmetric = self.backend.symmetric_int8
            self._overflows = needs_7_bit_weights(self._run_check, self.worker.scratch, symmetric, timeout)
        return self._overflows

    def convert_ahead(self, job: Job) -> bool:
        if self.precision == "int8" or self.backend.recipe:
            return False  # These may need the outputs' shapes, and a quantiser has its own use for the processor.
        job = self.prepared(job)
        request, key = self._request(job)
        if self.cache and self.cache.has(hash_of(self._identity, key)):
            if self.early:
                self.early.cancel()
            return False
        self._asked_ahead.add(key)
        self.pool.expect(nodes=len(job.model.graph.node))
        return "words" not in self._converted(job, request, key).answer

    def run(self, job: Job) -> Outcome:
        try:
            job = self.prepared(job)
        except QuantiserRefusal as refusal:
            return Outcome(failure=Failure(FailureMode.REFUSED, "convert", str(refusal)), conversions=1)
        outcome = self._run_prepared(job)
        checks, self._conversions_of_checks = self._conversions_of_checks, 0
        return replace(outcome, conversions=outcome.conversions + checks)

    def _run_check(self, job: Job) -> Outcome:
        outcome = self._run_prepared(replace(job, precision="int8"))
        self._conversions_of_checks += outcome.conversions
        return outcome

    def _run_prepared(self, job: Job) -> Outcome:
        results = TemporaryFolder(self.worker.scratch)
        answer = self._cached(job, [*(job.earlier or ()), job.feeds], results)
        return _outcome(answer, results, -1)

    def _cached(self, job: Job, calls: Sequence[Tensors], results: TemporaryFolder) -> Json:
        request, artifact_key = self._request(job)
        values = [part for feeds in calls for value in feeds.values() for part in (value.shape, value)]
        key = hash_of(self._identity, artifact_key, request, *values) if self.cache else ""
        answer = self.cache.fetch(key, results.path) if self.cache else None
        if answer is not None:
            return {**answer, "conversions": 0, "cached": True}
        answer = self._execute(job, calls, request, artifact_key, results.path)
        # A crash, a hang or a lack of memory may not happen again.
        passing = answer.keys() & {"died", "hung"} or _ran_out(answer.get("words", ""))
        # Nor may a missing driver. A survey is as quick to run again, and writing it to disk slows all that follows.
        if self.cache and not (passing or answer.get("fallback") or size_of(results.path) > MOST_CACHED_BYTES):
            self.cache.store(key, answer, results.path)
            if artifact_key in self._asked_ahead:  # Next time, its result may well be in the cache.
                marker = TemporaryFolder(self.worker.scratch)
                self.cache.store(hash_of(self._identity, artifact_key), {}, marker.path)
        return answer

    def run_many(self, job: Job, samples: Sequence[Tensors]) -> list[Outcome]:
        """The job on each of `samples`, which have the shapes of its feeds. The model is loaded once."""
        results = TemporaryFolder(self.worker.scratch)
        whole = replace(job, timeout=job.timeout * len(samples))
        if job.caches_many and (job.precision or self.precision) != "int8":  # A quantiser may refuse.
            answer = self._cached(self.prepared(whole), samples, results)
        else:
            answer = self._uncached(whole, samples, results)
        if answer.get("stage") == "run" and len(samples) > 1:  # One sample's failure is not the others'.
            alone = replace(job, loading=Loading.OWN)
            return [outcome for sample in samples for outcome in self.run_many(alone, [sample])]
        return [_outcome(answer, results, number) for number in range(len(samples))]

    def remember(self, question: str, answer: list[Any]) -> None:
        if self.cache:
            nothing = TemporaryFolder(self.worker.scratch)
            self.cache.store(self.key_of(question), {"answer": answer}, nothing.path)

    def recall(self, question: str) -> list[Any] | None:
        if not (self.cache and self.cache.has(self.key_of(question))):
            return None
        nothing = TemporaryFolder(self.worker.scratch)
        return (self.cache.fetch(self.key_of(question), nothing.path) or {}).get("answer")

    def key_of(self, question: str) -> str:
        return hash_of(self._identity, self.options, self.precision, question)

    def time(self, job: Job, runs: int, seconds: float | None = None) -> Latency | Failure:
        self.background.wait()
        results, longer = TemporaryFolder(self.worker.scratch), replace(job, timeout=job.timeout * runs)
        answer = self._uncached(longer, [job.feeds], results, timed_runs=runs, timed_seconds=seconds)
        if failure := _outcome(answer, results).failure:
            return failure
        return Latency(answer["seconds"][0], tuple(answer["seconds"][1:]), answer["conversions"])

    def folder_of(self, job: Job) -> Path:
        """Where its converted files lie, until later conversions."""
        return self._converted(job := self.prepared(job), *self._request(job)).folder.path

    def left_to_cpu(self, job: Job) -> int:
        with suppress(SetupError):
            return (self.shipping(job)[1].gpu_delegate or {}).get("on_cpu", 0)
        return 0

    def shipping(self, job: Job) -> tuple[Path, Shipping, int]:
        """Where the job's converted files lie until later conversions, how they are used, and the conversions made."""
        job, conversions = self.prepared(job), 0
        request, key = self._request(job)
        for _ in range(2):
            conversion = self._converted(job, request, key)
            conversions += conversion.uncounted()
            if "words" in (answer := conversion.answer):
                self._conversions.forget(key)
            else:
                asked = {**request, "stage": "ship", "traced": conversion.answer.get("traced", [])}
                answer = ask(self.backend, self.pool, asked, [job.feeds], conversion.folder.path, job.timeout)
            if answer.get("died") not in OUTSIDE_DEATHS:
                break
        if words := answer.get("words"):
            raise SetupError(f"The target failed on a model that it took before: {printable(words, 300)}")
        return conversion.folder.path, Shipping(**answer["shipping"]), conversions + answer["conversions"]

    def _uncached(self, job: Job, samples: Sequence[Tensors], results: TemporaryFolder, **more: object) -> Json:
        try:
            job = self.prepared(job)
        except QuantiserRefusal as refusal:
            return {"stage": "convert", "words": str(refusal), "conversions": 1}
        request, key = self._request(job)
        return self._execute(job, samples, {**request, **more}, key, results.path)

    def _calibration_for(self, job: Job) -> Calibration:
        """The user's samples fit only the whole model."""
        feeds = job.converted_at or job.feeds
        given = self.calibration or Calibration.of([feeds], self.backend.calibrations[0], self.worker.scratch)
        if not given.fits(job.model, feeds):
            given = replace(Calibration.of([feeds], given.method, self.worker.scratch), keep_float=given.keep_float)
        return given if job.keep_float is None else replace(given, keep_float=tuple(job.keep_float))

    def _quantises(self, job: Job) -> bool:
        return (job.precision or self.precision) == "int8" and self.backend.int8 is not Int8.QDQ and not job.converted

    def _request(self, job: Job) -> tuple[Json, str]:
        """What to ask the worker, and a key for the converted model."""
        settings: Json = {
            "options": dict(self.options if job.options is None else job.options),
            "precision": job.precision or self.precision,
            "given": job.converted is not None,
            "declared": {
                value.name: [size if isinstance(size, int) else -1 for size in shape]
                for value in job.model.graph.input
                if value.name in job.feeds and (shape := declared_shape(value))
            },
        }
        calibration = self._calibration_for(job) if self._quantises(job) else None
        if calibration:
            settings |= {"keep_float": calibration.keep_float, "calibration_method": calibration.method}
            if calibration.keep_float and not self.backend.keeps_names:
                settings["float_weights"] = marks_of(job.model, calibration.keep_float, job.data_folder)
        request: Json = {
            "outputs": [vars(spec) for spec in job.outputs],
            "inner": [vars(spec) for spec in job.inner],
            "settings": settings,
            "warmups": job.warmups,
            "on_host": self.on_host,
        }
        at_run = {switch.option for switch in self.backend.switches if not switch.converts}
        return request, hash_of(
            job.content.sha256,
            [weights_hash(file) for file in job.content.external_files(job.data_folder)],
            [(name, file_hash(file)) for name, file in self._given_files(job).items()],
            [(name, value.shape, value.dtype.name) for name, value in (job.converted_at or job.feeds).items()],
            {**settings, "options": {key: value for key, value in settings["options"].items() if key not in at_run}},
            calibration and calibration.digest,
        )

    def _given_files(self, job: Job) -> dict[str, Path]:
        files = self.backend.artifact.files(job.converted) if job.converted and self.backend.artifact else {}
        return {name: file for name, file in files.items() if file.is_file()}

    @cached_property
    def _identity(self) -> str:
        source = self.backend.source and file_hash(Path(self.backend.source))
        return identity_of(self.backend.name, source, str(self.worker.python), self.worker.environment())

    def _execute(self, job: Job, samples: Sequence[Tensors], request: Json, key: str, results: Path) -> Json:
        answer = self._convert_and_run(job, samples, request, key, results)
        if answer.get("died") in OUTSIDE_DEATHS:
            conversions = answer["conversions"]
            answer = self._convert_and_run(job, samples, request, key, results)
            answer["conversions"] += conversions
        return answer

    def _convert_and_run(self, job: Job, samples: Sequence[Tensors], request: Json, key: str, results: Path) -> Json:
        conversion = self._converted(job, request, key)
        conversions = conversion.uncounted()
        if "words" in conversion.answer:
            self._conversions.forget(key)
            return {**conversion.answer, "conversions": conversions, "traced": None}
        request = {**request, "stage": "run", "results": str(results / RESULTS)}
        if job.loading is not Loading.OWN and self.pool.keeps_loaded:
            about = [request[each] for each in ("outputs", "inner", "settings")], shapes_of(job.feeds)
            request |= {"load": hash_of(conversion.folder.path.name, *about), "goes_on": job.loading is Loading.SHARED}
        answer = ask(self.backend, self.pool, request, samples, conversion.folder.path, job.timeout)
        conversions, notes = conversions + answer.get("conversions", 0), conversion.answer["notes"]
        caveats = [self.backend.caveat] if self.backend.caveat else []
        is_ours = request["settings"]["precision"] == "int8" and not job.converted
        if self._overflows and is_ours and "weight_bits" not in self.options:
            caveats.append(SEVEN_BITS)
        return {**answer, "conversions": conversions, "notes": caveats + notes + answer.get("notes", [])}

    def _converted(self, job: Job, request: Json, key: str) -> Conversion:
        is_whole = job.serialised is job.content
        size = Size.SMALL if len(job.model.graph.node) < LONG_MODEL else Size.WHOLE if is_whole else Size.LARGE
        return self._conversions.get(key, lambda folder: self._convert(job, request, folder), job.timeout, size)

    def _save(self, job: Job, file: Path) -> None:
        """A large model that is converted with other settings gets the file that it had, if that is still there.

        Only the built-in targets with spare workers are known never to write to it.
        """
        is_shared = job.content.external == {LOCATION} and self.backend.side_by_side and self.backend.ship
        key = job.content.sha256, job.data_folder
        with suppress(KeyError, OSError):
            file.hardlink_to(self._saved[key])
            return
        save_model(job.content, file, job.data_folder)
        if is_shared:
            self._saved[key] = file

    def _convert(self, job: Job, request: Json, folder: Path) -> Json:
        if self.early and (answer := self.early.moved_to(folder, job.content.read_from, request["settings"])):
            return {**answer, "conversions": 1, "traced": []}
        self._save(job, folder / MODEL_FILE)
        if job.converted:
            for name, file in self._given_files(job).items():
                shutil.copyfile(file, folder / name)
            return {"conversions": 0, "notes": []}
        calibration = self._calibration_for(job) if self._quantises(job) else None
        samples = calibration.files if calibration and not calibration.is_of_weights_alone else []
        request = {**request, "stage": "convert", "calibration": samples, "settings": dict(request["settings"])}
        if calibration:
            request["settings"]["calibration_folder"] = str(calibration.folder.path.absolute())
        if samples and self.backend.quantiser_for(request["settings"]["options"]):
            request["settings"]["quantiser_python"] = str(install_quantiser(self.backend))
        timeout = job.timeout * (1 + len(request["calibration"]) / SAMPLES_A_TIMEOUT)
        feeds, traced = job.converted_at or job.feeds, []
        if YES_OR_NO.get(request["settings"]["options"].get(self.free_dims_option, "").lower()):
            sizes = two_sizes(Graph(job.model, job.data_folder), feeds)
            traced = [save_tensors(each, folder / f"traced-{number}") for number, each in enumerate(sizes)]
        return {
            **ask(self.backend, self.pool, {**request, "traced": traced}, [feeds], folder, timeout),
            "conversions": 1,
            "traced": traced,
        }


def _ran_out(said: str) -> bool:
    return any(sign in said for sign in ("MemoryError", "bad_alloc", "allocate memory", "OSError"))


def _outcome(answer: Json, results: TemporaryFolder, sample: int = 0) -> Outcome:
    cached = answer.get("cached", False)
    notes, conversions = tuple(dict.fromkeys(answer.get("notes", ()))), answer["conversions"]
    if "words" in answer:
        how = FailureMode.HUNG if "hung" in answer else FailureMode.CRASHED if "died" in answer else FailureMode.REFUSED
        failure = Failure(
            how, answer["stage"], answer["words"], *(tuple(answer.get(x, ())) for x in ("raised_in", "suspects"))
        )
        return Outcome({}, failure, {}, notes, conversions, cached)
    readings = answer["places"][sample]
    first, second = (
        FileTensors(results, {name: places[nth] for name, places in readings.items() if len(places) > nth})
        for nth in (0, 1)
    )
    fallback = Fallback(*answer["fallback"]) if answer.get("fallback") else None
    return Outcome(first, None, second, notes, conversions, cached, fallback, answer.get("computed_in", ""))
