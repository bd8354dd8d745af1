"""The versions and settings of a run, as every report lists them."""

from bisect_tool.report import phrases
from bisect_tool.search.result import Result
from bisect_tool.text import counted


def environment_rows(result: Result) -> list[tuple[str, str]]:
    target, setup = result.target, result.setup
    nodes = counted(result.model.nodes - result.model.constants, "node")
    return [
        ("target", ", ".join(f"{name} {version}" for name, version in target.packages.items()) or target.name),
        ("precision", target.precision),
        ("options", " ".join(f"{key}={value}" for key, value in target.options.items()) or "none"),
        ("reference", setup.reference),
        ("platform", setup.platform),
        ("model", f"{phrases.model_name(result)}, {nodes}, opset {result.model.opset}"),
        ("inputs", setup.inputs),
        ("tolerance", f"{setup.tolerance:g}" if setup.threshold is None else f"{setup.metric} {setup.threshold:g}"),
        ("found by", f"{setup.tool}; {phrases.cost(result)}"),
    ]
