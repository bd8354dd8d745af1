"""onnxruntime with its graph optimisations on."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .base import (
    MODEL_FILE,
    WEIGHT_BITS,
    WEIGHTS_ALONE,
    Backend,
    Fallback,
    Int8,
    Runner,
    Shipping,
    Switch,
    Task,
    choose,
    named,
    others,
)
from .scripts import part_of

CPU = "CPUExecutionProvider"
OPTIONS = {
    "level": "all (default), extended, basic or none: how much the graph is optimised",
    "disabled_optimizers": "passes to leave out, with commas between them",
    **WEIGHT_BITS,
    "provider": "the execution provider (default CPUExecutionProvider)",
    "provider.*": "any option of that provider, such as provider.device_id",
    "session.*, optimization.*": "any session configuration entry",
}
LEVELS = {"all": "ENABLE_ALL", "extended": "ENABLE_EXTENDED", "basic": "ENABLE_BASIC", "none": "DISABLE_ALL"}
# A release ignores the names that it does not have.
PASSES = """
    EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination CastElimination
    CastChainElimination PreShapeNodeElimination NoopElimination DivMulFusion FuseReluClip GemmSumFusion
    GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion ConvBNFusion Pad_Fusion
    MatMul_BatchNormalization_Fusion ClipQuantRewrite ReluQuantRewrite LabelEncoderFusion DoubleQDQPairsRemover
    ConstantSharing CommonSubexpressionElimination ConstantFolding MatMulAddFusion ReshapeFusion
    SliceConcatToSpaceToDepthFusion GeluFusion GeluFusionL1 GeluFusionL2 LayerNormFusion LayerNormFusionL1
    LayerNormFusionL2 QDQPropagationTransformer WeightBiasQuantization WhereDummyDq TransposeOptimizer
    TransposeOptimizer_CPUExecutionProvider QDQS8ToU8Transformer Avx2WeightS8ToU8Transformer
    QDQSelectorActionTransformer GemmActivationFusion MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion
    DQMatMulNBitsFusion ConvActivationFusion SimplifiedLayerNormFusion AttentionFusion EmbedLayerNormFusion
    GatherSliceToSplitFusion GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion GroupQueryAttentionFusion
    SkipLayerNormFusion BiasSkipLayerNormFusion FastGeluFusion QuickGeluFusion SwiGluFusion BiasSoftmaxFusion
    BiasDropoutFusion MatMulScaleFusion MatMulActivationFusion MatMulNBitsFusion QDQFinalCleanupTransformer
    NchwcTransformer NhwcTransformer ConvAddActivationFusion
"""


def settings_for(options: Mapping[str, str]) -> tuple[str, dict[str, str], dict[str, Any]]:
    entries = others(options, OPTIONS)
    for key in entries:
        if "." not in key:
            raise ValueError(f"there is no option {key!r}")
    arguments: dict[str, Any] = {"providers": [options.get("provider", CPU)]}
    own = {key.partition(".")[2]: entries.pop(key) for key in list(entries) if key.startswith("provider.")}
    if own:
        arguments["provider_options"] = [own]
    if "disabled_optimizers" in options:
        arguments["disabled_optimizers"] = options["disabled_optimizers"].split(",")
    return "ORT_" + choose(options, "level", LEVELS), entries, arguments


def load() -> None:
    import onnxruntime  # noqa: F401


def convert(task: Task) -> None:
    """Nothing is written: the graph is optimised as the session is made."""


def start(task: Task) -> Runner:
    import onnxruntime

    level, entries, arguments = settings_for(task.options)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    for key, value in entries.items():
        settings.add_session_config_entry(key, value)
    provider = arguments["providers"][0]
    settings.enable_profiling = profiling = provider != CPU
    session = onnxruntime.InferenceSession(MODEL_FILE, settings, **arguments)
    if provider not in session.get_providers():
        raise ValueError(f"the provider did not start; this build has: {onnxruntime.get_available_providers()}")
    session.disable_fallback()
    if task.precision == "fp16":
        task.notes.append(
            "fp16 is simulated: every input, weight and node output is rounded to float16, "
            "and the sums inside a node stay in float32."
        )
    names = [spec.name for spec in task.outputs]

    def run(inputs: Mapping[str, Any]) -> Any:
        nonlocal profiling
        outputs = session.run(names, inputs)
        if profiling:
            profiling = False
            task.fallback = _left_to_the_cpu(provider, Path(session.end_profiling()))
        return zip(names, outputs)

    return run


def _left_to_the_cpu(provider: str, profile: Path) -> Fallback | None:
    """A provider that takes no node, as when its device is missing, still starts without a word."""
    events = json.loads(profile.read_text(encoding="utf-8", errors="replace"), strict=False)
    ran_on = {event["name"]: event["args"]["provider"] for event in events if "provider" in event.get("args", ())}
    on_cpu = sum(each != provider for each in ran_on.values())
    return Fallback(provider, on_cpu, len(ran_on)) if on_cpu else None


def ship(task: Task) -> Shipping:
    settings = dict(zip(("level", "config_entries", "session"), settings_for(task.options)))
    return Shipping(settings, named(task.inputs), named(spec.name for spec in task.outputs), [MODEL_FILE], [])


def script(options: Mapping[str, str], precision: str) -> str:
    level, entries, arguments = settings_for(options)
    return part_of("onnxruntime", LEVEL=level, ENTRIES=entries, ARGUMENTS=arguments)


def requirements(version: str) -> list[str]:
    built_for_numpy_1 = [int(part) for part in version.split(".")[:2]] < [1, 19]
    return [f"onnxruntime=={version}", "numpy<2" if built_for_numpy_1 else "numpy<3"]


BACKEND = Backend(
    name="onnxruntime",
    summary="onnxruntime, optimised against unoptimised",
    package="onnxruntime",
    version="1.32.0",
    python=">=3.11,<3.14",
    requirements=requirements,
    issues="https://github.com/microsoft/onnxruntime/issues",
    load=load,
    convert=convert,
    start=start,
    script=script,
    ship=ship,
    options=OPTIONS,
    switches=(
        Switch("session.x64quantprecision", ("1",), "keeps int8 sums from overflowing on x86 without VNNI"),
        Switch("disabled_optimizers", tuple(PASSES.split()), "leaves out that optimiser pass"),
        Switch("level", ("none",), "turns graph optimisation off"),
    ),
    simulates_fp16=True,
    resizes=True,
    int8=Int8.QDQ,
    calibrations=("minmax", "entropy", WEIGHTS_ALONE),
    ships_with={"int8": {"weight_bits": "8"}},
    bundled=True,
    runtime=("onnxruntime",),
)
