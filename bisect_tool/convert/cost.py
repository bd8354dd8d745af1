"""The size and the latency of the shipped files, beside those of the stock converter, of float32 and of onnxruntime."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bisect_tool.convert.result import Conversion, Cost
from bisect_tool.errors import SetupError
from bisect_tool.reference.runtime import time_optimised
from bisect_tool.repair.variant import Variant
from bisect_tool.search.probes.journal import OutOfTime
from bisect_tool.search.probes.prober import Prober
from bisect_tool.targets.background import Deferred
from bisect_tool.targets.contract import Latency, Loading
from bisect_tool.targets.converter import Converter
from bisect_tool.thresholds import TIMED_RUNS, TIMED_SECONDS


def with_costs(result: Conversion, variant: Variant) -> Conversion:
    """A figure is left out if its model fails or the time is up. The folder has passed by then."""
    target = variant.target
    assert result.package and isinstance(target, Converter)
    journal, files, stock = variant.task.run.journal, result.package.files, stock_prober(variant)
    is_there = target.processor and target.processor.is_device and not target.processor.emulated
    with suppress(OutOfTime), journal.keeping_time():
        journal.doing("Timing the converted files")
        result = replace(result, after=_cost(variant.prober, files), timed_on="the device" if is_there else "")
        result = replace(result, before=None if result.precision == "fp32" else _cost(variant.exact_prober, files))
        journal.doing("Timing the stock converter's file, and onnxruntime")
        result = replace(result, stock=result.after if stock is variant.prober else _cost(stock, files))
        result = replace(result, onnxruntime=None if is_there else _in_onnxruntime(variant, target))
    return result


def stock_prober(variant: Variant) -> Prober | None:
    """Of the model before any cure, with the stock tools' settings. None if it is known to fail."""
    first, own = variant.first, variant.target
    plain = own.fresh or first.target
    assert isinstance(plain, Converter)
    usual = plain.backend.stock
    stock = plain.changed(precision="fp16" if usual else plain.widest, options=usual.options if usual else {})
    if variant.graph is first.graph and (stock.precision, stock.options) == (own.precision, own.options):
        return variant.prober
    return None if first.prober.has_failed else first.prober.on(stock)


def load_stock_ahead(variant: Variant) -> None:
    def load(stock: Prober) -> None:
        job = replace(stock.whole_job(), loading=Loading.KEPT)
        stock.journal.count(stock.target.run_many(job, [job.feeds])[0].conversions, len(job.model.graph.node))

    if (stock := stock_prober(variant)) and stock is not variant.prober and variant.target.spare_workers:
        stock.target.background.start(Deferred(partial(load, stock)))


def _cost(prober: Prober | None, files: Sequence[str]) -> Cost | None:
    """An emulator's times say nothing of a phone's."""
    if prober is None:
        return None
    target, job = prober.target.changed(on_host=True), replace(prober.whole_job(), loading=Loading.SHARED)
    assert isinstance(target, Converter)
    with suppress(SetupError):
        if job.timeout > 0 and isinstance(latency := target.time(job, TIMED_RUNS, TIMED_SECONDS), Latency):
            prober.journal.count(latency.conversions, len(job.model.graph.node))
            made = (target.folder_of(job) / name for name in files)
            return Cost(sum(file.stat().st_size for file in made if file.exists()), min(latency.runs))
    return None


def _in_onnxruntime(variant: Variant, target: Converter) -> Cost | None:
    """With as many threads as the target has."""
    graph, feeds = variant.first.graph, variant.first.prober.reference.feeds
    threads = int(target.options.get("threads", "1")) if "threads" in target.backend.options else 0
    size = len(graph.serialised.data) + sum(
        x.stat().st_size for x in graph.serialised.external_files(graph.data_folder)
    )
    with suppress(SetupError):
        return Cost(size, min(time_optimised(graph, feeds, threads, TIMED_RUNS, TIMED_SECONDS)))
    return None
