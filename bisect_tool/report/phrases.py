"""Sentences that the terminal and the reports share. They are plain text: each renderer escapes them."""

import math
import re
import shlex
from pathlib import PurePath

from bisect_tool.compare.difference import UNBOUNDED
from bisect_tool.search.result import Finding, Kind, Operator, Result, Verdict
from bisect_tool.text import counted, listed, percent, printable, quoted

REWRITABLE = (Kind.OPERATOR, Kind.FUSION, Kind.UNSUPPORTED, Kind.CRASH)
# Each holds its kind's word in report.json. The others say enough as they are.
KIND_TITLES = {
    Kind.OPERATOR: "faulty operator",
    Kind.FUSION: "faulty fusion of nodes",
    Kind.TIE: "tie between close values",
    Kind.PRECISION: "too little precision",
    Kind.DRIFT: "drift from rounding",
    Kind.UNSUPPORTED: "unsupported by the target",
    Kind.REFERENCE: "fault in the reference",
    Kind.APPLICATION: "mistake in the application",
    Kind.EXPORT: "faulty export",
}
METRIC_TEXTS = {
    "abs": "Largest difference: {:.3g}.",
    "rel": "Largest difference over the value itself: {:.3g}.",
    "cosine": "Cosine similarity: {:.6f}, where 1 is a perfect fit.",
    "sqnr": "Signal-to-noise ratio: {:.3g} dB, where higher is closer.",
    "diff1": "diff1, the summed difference over the summed values: {:.3g}.",
    "diff2": "diff2, the root-mean-square difference over the values': {:.3g}.",
    "diff3": "diff3, the largest difference over the value itself: {:.3g}.",
    "diff3_2": "diff3_2, the largest difference: {:.3g}.",
    "diff4": "diff4, the share of differing values that are too low, where 0.5 is no bias: {:.3g}.",
}


def model_name(result: Result) -> str:
    return printable(PurePath(result.model.path).name, 80)


def target_name(result: Result) -> str:
    precision = "" if result.target.precision == "fp32" else f" in {result.target.precision}"
    device = f" at {result.target.device.partition(',')[0]}" if result.target.device else ""
    device = re.sub("^ at arm:?", " on ARM ", device, flags=re.I).rstrip()
    return printable(f"{result.target.name} {result.target.version}".strip() + precision + device, 120)


def headline(result: Result) -> str:
    model, target = model_name(result), target_name(result)
    kinds = [each.kind for each in result.findings]
    if Kind.EXPORT in kinds and result.verdict is Verdict.FAILS:
        return f"{model} does not run at this size, even before it is converted"
    if Kind.EXPORT in kinds:
        return f"{model} gives other outputs than the torch model that it is exported from"
    if kinds[:1] == [Kind.APPLICATION]:
        return f"Your application gets other outputs than {model} gives on {target}"
    if converted := printable(result.target.converted or "", 80):
        where = f"in the dumps in {converted}" if result.target.name == "dumps" else f"as {converted} on {target}"
    else:
        where = f"on {target}"
    is_int8 = result.target.precision == "int8"
    return {
        Verdict.MATCH: f"{model} {'stays within the tolerance' if is_int8 else 'gives the same outputs'} {where}",
        Verdict.DIVERGES: f"{model} gives other outputs {where}",
        Verdict.FAILS: f"{model} does not run {where}",
        Verdict.INCONCLUSIVE: f"{model} could not be compared {where}",
    }[result.verdict]


def _application(result: Result) -> Finding | None:
    """The finding that the headline is about, if that is the application's."""
    return next((each for each in result.findings[:1] if each.kind is Kind.APPLICATION), None)


def output_lines(result: Result, most: int = 4) -> list[str]:
    application = _application(result)
    ranked = sorted(application.differences if application else result.outputs, key=lambda each: not each.differs)
    rest = [f"and {counted(len(ranked) - most, 'more output')}"] if len(ranked) > most else []
    whose = " in your application, against the converted model's" if application else ""
    return [f"{quoted(each.tensor)}{whose}: {each}" for each in ranked[:most]] + rest


def metrics_line(result: Result) -> str:
    """The error and limit under each of the settings, then other measures of the output that is furthest off."""
    judged = result.checked.worst if result.checked else {}
    parts = [f"With {printable(settings, 80)}: {each}." for settings, each in judged.items()]
    if _application(result):
        return (
            " ".join(["These figures are of the converted model itself, against the reference.", *parts])
            if parts
            else ""
        )
    worst = max(result.outputs, key=lambda each: (each.differs, each.error), default=None)
    if worst is None or not (worst.metrics and 0 < worst.error < UNBOUNDED):
        return " ".join(parts)
    setup, metrics = result.setup, worst.metrics
    parts += [f"For {quoted(worst.tensor)}:"] * (len(result.outputs) > 1)
    if not judged and worst.dtype.startswith("float"):
        allowed = f", where {percent(setup.tolerance)} is allowed" if setup.threshold is None else ""
        parts.append(f"Largest error: {percent(worst.error).replace('%', '% of')} the size of its values{allowed}.")
    for name in dict.fromkeys(("cosine", "sqnr", setup.metric)):
        if name in metrics and name in METRIC_TEXTS:
            judge = f" It decides, against {setup.threshold:g}." if setup.threshold and name == setup.metric else ""
            parts.append(METRIC_TEXTS[name].format(metrics[name]) + judge)
    return " ".join(parts)


def reference_line(result: Result) -> str:
    return f"The ONNX model in {printable(result.setup.reference, 120)}" if result.setup.reference else ""


def finding_title(finding: Finding) -> str:
    """Its kind, and how sure that is."""
    title = KIND_TITLES.get(finding.kind, finding.kind)
    if finding.proved or finding.kind is Kind.UNEXPLAINED:
        return f"{title}, proved" if finding.proved else title
    return f"{title}, not proved" + (f": it explains {finding.share:.0%}" if finding.share else "")


def next_commands(result: Result) -> list[str]:
    """What to type next."""
    if not (result.folder and result.findings):
        return []
    folder = printable(shlex.quote(str(result.folder)))
    is_curable = any(each.reproducer and each.kind in REWRITABLE for each in result.findings)
    return [f"bisect-model fix {folder} --output fixed.onnx"] * is_curable + [f"bisect-model explore {folder}"]


def checked_line(result: Result) -> str:
    return printable(result.checked.summary, 600) if result.checked else ""


def match_limits(result: Result) -> list[str]:
    """What a match does not speak of, whatever the run."""
    if result.verdict is not Verdict.MATCH:
        return []
    if result.target.name == "dumps":
        return ["Any input but the one that the dumps were made with."]
    here = "the device that it ran on" if result.target.device else "the machine that it ran on"
    lines = [
        "Inputs with other values or sizes than those that were checked. `bisect-model convert` covers those.",
        f"Other processors than {here}. A phone's CPU, GPU or NPU can compute otherwise: `--device` runs it there.",
        "How your application prepares the input and reads the output, unless `--observed` gave its outputs.",
    ]
    return lines + ["Files that you convert with other releases or flags: `--converted` judges yours."] * (
        not result.target.converted
    )


def samples_line(result: Result) -> str:
    if (samples := result.samples) is None:
        return ""
    if samples.run < samples.given:
        return f"The target fails on {quoted(samples.worst)}, so the rest of {samples.given:,} samples were not run."
    if not samples.diverging:
        return f"All {samples.given:,} samples agree. This is about the least exact, {quoted(samples.worst)}."
    others = f" Next come {listed(map(quoted, samples.names[1:4]))}." if samples.diverging > 1 else ""
    count = f"{samples.diverging:,} of {counted(samples.given, 'sample')} diverge"
    return f"{count}. This is about {quoted(samples.worst)}.{others}"


def noise_table(result: Result) -> tuple[list[str], list[list[str]]]:
    """The nodes whose quantisation moves the outputs most."""
    nodes = result.quantisation.nodes if result.quantisation else ()
    # Independent errors add up in their squares. Where they cancel, those squares exceed the whole error's.
    whole = max(sum(each.effect**2 for each in nodes), 1)
    rows = [
        [
            printable(each.node, 60),
            printable(each.op_type, 30),
            f"{math.floor(100 * each.effect**2 / whole)}%" if each.effect**2 >= whole / 100 else "under 1%",
            f"{each.sqnr:.1f} dB",
            f"{each.total_sqnr:.1f} dB",
            f"{each.clipped:.1%}",
        ]
        for each in nodes
    ]
    return ["node", "operator", "share of error", "own SQNR", "total SQNR", "clipped"], rows


def keep_float_line(result: Result) -> str:
    found = result.quantisation
    if found is None or not found.keep_float:
        return ""
    outcome = "within the tolerance" if found.restores else "still past the tolerance"
    verb = "falls" if found.measured else "would fall"
    nodes = listed(map(quoted, found.keep_float), 12)
    return f"Keep in float: {nodes}. On this input the largest error {verb} to {percent(found.error or 0)}, {outcome}."


def signature(operator: Operator) -> str:
    attributes = ", ".join(f"{name}={value}" for name, value in operator.attributes.items())
    return printable(f"{operator.op_type}({attributes})" if attributes else operator.op_type, 300)


def data_flow(operator: Operator) -> str:
    return printable(f"{', '.join(operator.inputs)} -> {', '.join(operator.outputs)}", 300)


def tie_facts(finding: Finding) -> str:
    tie = finding.tie
    assert tie
    gap = "" if tie.gap is None else f" The values chosen between are at most {tie.gap:.2g} apart."
    noise = (
        " The target's own values could not be read."
        if tie.noise is None
        else f" Rounding moved them by up to {tie.noise:.2g}."
    )
    chosen = "The same set was chosen." if finding.effect == "order" else "Another set was chosen."
    return f"{tie.moved:,} of {counted(tie.choices, 'choice')} moved.{gap}{noise} {chosen}"


def contest_table(finding: Finding) -> tuple[list[str], list[list[str]]]:
    """Headings and rows, without the columns that are empty."""
    assert finding.tie
    headings = ["at", "reference chose", "its value", "target chose", "its value", "as the target had it"]
    rows = [
        [
            str(list(each.position)),
            each.reference_choice,
            each.reference_score,
            each.target_choice,
            each.rival_score,
            each.target_saw,
        ]
        for each in finding.tie.contests
    ]
    filled = [column for column in range(len(headings)) if any(row[column] for row in rows)]
    return [headings[column] for column in filled], [[printable(row[column], 40) for column in filled] for row in rows]


def contributors_text(finding: Finding) -> str:
    parts = (f"{printable(each.op_type, 40)} x{each.nodes} {each.effect:.0%}" for each in finding.contributors[:5])
    return f"Share of the outputs' error that each operator causes by itself: {', '.join(parts)}"


def remarks(result: Result) -> list[str]:
    """What qualifies the verdict."""
    lines = (
        [f"The search did not finish. {result.reason}"] if result.reason and result.outputs + result.findings else []
    )
    if result.unlisted:
        causes = counted(len(result.findings) + result.unlisted, "cause")
        lines.append(f"The search came across {causes}. --all looks for every one, and gives each a reproducer.")
    lines += [f"Also wrong, but without effect on the outputs: {each.summary}" for each in result.harmless]
    skipped = result.checked.not_checked if result.checked else ()
    return [*lines, *(f"Not checked: {each[:1].lower()}{each[1:]}" for each in skipped), *result.warnings]


def cost(result: Result) -> str:
    cached = f", {counted(result.stats.cached_probes, 'probe')} from the cache" if result.stats.cached_probes else ""
    return f"{counted(result.stats.conversions, 'conversion')}{cached}, {result.stats.seconds:.1f} s"
