"""The README of a shipped folder, for whoever puts its files into an application."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pprint import pformat
from typing import Any

import numpy as np

from bisect_tool.convert.packing import TAIL
from bisect_tool.convert.result import Accuracy, Comparison, Conversion, Cost, Package
from bisect_tool.convert.templates.run import whole_range
from bisect_tool.report.gpu_delegate_text import gpu_delegate_section
from bisect_tool.report.markdown_text import bullets, code, escaped, fenced, table
from bisect_tool.report.redact import Redactor
from bisect_tool.report.ship_calling import calling_sections
from bisect_tool.search.result import Result, Verdict
from bisect_tool.targets.backends.ncnn import NO_BATCH_AXIS
from bisect_tool.text import counted, listed, quoted, shape_text, size_text

USE = """`run.py` takes and gives the original model's names, layouts and types, and needs only numpy and {}.
`runtime.py` has the runtime's calls, and `model.json` the facts below."""
OUTSIDE = """Nothing is promised for a value that the original gives as NaN. Each operator was tried on values up to
2^40, and on Inf where the model can make one."""
QUANTISED = """**It is quantised, so its outputs are only close to the original's, and only for inputs like the samples
that it was made with.** `run.py` cannot tell other inputs from those."""
FLOAT16 = "Its weights are stored in float16. With the settings below, activations and arithmetic are in float32."
FLOAT16_ARITHMETIC = (
    "Its weights are stored in float16. With the settings below, a CPU that has float16 computes in it."
)
USUAL_MEASURE = "relative to each output's scale"
STEPS = "Each call hands its state to the next."
CACHE = " Where a cache grows, a mask must grow with it, and positions go on from where they were."
LOOP = """from run import Model

STATE = {}
model, state = Model(), {{}}
for inputs in steps:  # Only the first holds a state: {}.
    outputs = model({{**inputs, **state}})
    state = {{name: outputs[output] for output, name in STATE.items()}}"""
RUN_TAIL = f"""import numpy as np, onnxruntime
tail, known = onnxruntime.InferenceSession("{TAIL}"), {{**np.load("INPUTS.npz"), **np.load("OUTPUTS.npz")}}
outputs = tail.run(None, {{each.name: known[each.name] for each in tail.get_inputs()}})"""


def ship_readme(result: Conversion) -> str:
    assert result.package
    redact = Redactor(Result(Verdict.MATCH, folder=result.folder)).paths  # A converter's words can hold a path.
    changes = tuple(replace(each, text=redact(each.text), reason=redact(each.reason)) for each in result.changes)
    shared = replace(result, changes=changes, notes=tuple(map(redact, result.notes)))
    return "\n\n".join(_parts(shared, result.package)) + "\n"


def _parts(result: Conversion, package: Package) -> Iterator[str]:
    described = package.described
    yield f"# A model for {escaped(result.target)}, in {result.precision}"
    yield f"The converted model is {', '.join(map(code, package.files))}."
    if result.accuracy:
        yield f"{QUANTISED} {result.accuracy.step}".strip()
    elif result.precision == "fp16":
        yield FLOAT16_ARITHMETIC if result.float16_arithmetic else FLOAT16
    if changed := list(before_and_after(result)):
        yield bullets(f"{title}: {line}" for title, line in changed)
    if less := limits_of(result):
        yield "**It does less than the original.**"
        yield bullets(less)
    yield fenced("python run.py INPUTS.npz OUTPUTS.npz", "sh")
    yield USE.format(code("==".join(filter(None, described["runtime"].values()))))
    if result.cuts:
        yield f"`{TAIL}` is the rest of the model. To run it in onnxruntime on what `run.py` took and gave:"
        yield fenced(RUN_TAIL, "python")
    if result.state:
        yield "## Step after step"
        grows, state = _has_cache(described, result.state), pformat(result.state, sort_dicts=False)
        yield STEPS + CACHE * grows
        yield fenced(LOOP.format(state, "zeros, or a cache of length 0" if grows else "zeros"), "python")
    yield from calling_sections(package)
    if limits := [*result.limits, *type_limits(package)]:
        yield "## Limits"
        yield "`run.py` refuses other inputs. The converted file does not, so your application must keep to these."
        yield bullets(limits)
        yield OUTSIDE
    if result.ties:
        yield "## Ties"
        yield bullets(result.ties)
    yield "## Inputs and outputs of the converted file"
    accepted = {each["name"]: each for each in described["accepts"]}
    inputs = (_input_row(each, accepted[each["source"]]) for each in described["inputs"])
    yield table(("Input", "Takes the original's", "Type", "Shape", "Layout"), inputs)
    outputs = (
        (each.get("blob", each["name"]), each["name"], each["file_dtype"], _shape(each, each), _layout(each))
        for each in described["outputs"]
    )
    yield table(("Output", "Gives the original's", "Type", "Shape", "Layout"), outputs)
    if others := described.get("other_outputs"):
        yield "The converted file lacks these outputs, which `run.py` adds:"
        yield table(("Output", "Type", "What it is"), ((each["name"], each["dtype"], _origin(each)) for each in others))
    yield "## Settings that the runtime needs"
    yield "It was checked with these, and with no others."
    yield fenced(json.dumps(described["settings"], indent=1), "json")
    yield from package.advice
    yield from gpu_delegate_section(package.gpu_delegate) if package.gpu_delegate else ()
    yield "## What was changed"
    yield bullets(f"{each.text} {each.reason}".strip() for each in result.changes) or "Nothing."
    yield "## How it was checked"
    yield from [escaped(processor_line(result))] if result.processor else []
    if accuracy := result.accuracy:
        yield f"{held_out_text(accuracy)} Its outputs were compared with the original's in onnxruntime."
        yield bullets(accuracy_lines(accuracy))
    else:
        yield (
            "`run.py` ran these in one process, and its outputs were compared with the original's in onnxruntime. "
            f"The error is {escaped(result.measure or USUAL_MEASURE)}, and the limit was {result.tolerance:g}."
        )
        yield table(("Inputs", "Sizes", "Error"), map(check_row, result.checks))
    for heading, lines in (("Covered", result.covered), ("Not covered", result.uncovered), ("Notes", result.notes)):
        yield from (f"{heading}:", bullets(lines)) if lines else ()
    if package.commands:
        yield "## Making the same files"
        versions = ", ".join(code(f"{name}=={version}") for name, version in result.packages.items())
        yield f"`model.onnx` is the model after the changes. In a copy of this folder, with {versions}:"
        yield fenced("\n".join(package.commands), "sh")
    if package.private:
        yield (
            f"These commands also read {', '.join(map(code, package.private))}, to be copied in first. That is data "
            "of whoever converted the model, so it was left next to this folder, and is no part of it."
        )


def held_out_text(accuracy: Accuracy) -> str:
    ran = f"run.py ran on {counted(accuracy.held_out, 'sample')} that"
    if not accuracy.clips:
        return f"{ran} nothing was fitted to."
    return f"{ran} neither calibration nor any cure saw. It was calibrated on {accuracy.calibrated_on:,} others."


def accuracy_lines(accuracy: Accuracy) -> Iterator[str]:
    for (name, use), measured in groupby(accuracy.measured, lambda each: (each.output, each.use)):
        yield f"{quoted(name)}{f', read as {use}' if use else ''}: {'; '.join(str(m.judgement) for m in measured)}."


def before_and_after(result: Conversion) -> Iterator[tuple[str, str]]:
    """Size, accuracy and latency, each with a title."""
    before, after, accuracy = result.before, result.after, result.accuracy
    others = {
        "in float32": before,
        "for the stock converter's file": result.stock,
        "in onnxruntime": result.onnxruntime,
    }
    if after:
        sizes = (f"{size_text(x.size)} {where.replace('onnxruntime', 'ONNX')}" for where, x in others.items() if x)
        yield "Size", _against(size_text(after.size), list(sizes)) + "."
    elif accuracy:
        yield "Size", f"{size_text(accuracy.original_size)} in ONNX, and {size_text(accuracy.size)} now."
    if top := result.top_1:
        old, new = (f"{count / top.samples:.1%}" for count in (top.before, top.after))
        change, (low, high) = (top.after - top.before) / top.samples, top.interval
        points = f"{100 * change:+.1f} points, with a 95% interval of {100 * low:+.1f} to {100 * high:+.1f}"
        yield "Top-1", f"{old} for the original, and {new} now, on {counted(top.samples, 'sample')}: {points}."
        if top.max_drop is not None and -100 * low > top.max_drop:
            yield "Caution", f"So few samples do not rule out a loss of over {top.max_drop:g} on others."
    if after:
        times = [f"{_milliseconds(each)} {where}" for where, each in others.items() if each]
        place = result.timed_on or "the machine that converted it"
        yield "Latency", f"{_against(_milliseconds(after), times)}. Each is its fastest call, on {place}."


def _against(own: str, others: list[str]) -> str:
    return f"{own}, against {listed(others)}" if others else own


def _milliseconds(cost: Cost) -> str:
    return f"{float(f'{1000 * cost.seconds:.2g}'):g} ms"


def processor_line(result: Conversion) -> str:
    where = result.processor.replace("this ", "an ", 1) if result.processor.startswith("this ") else result.processor
    is_off = result.precision == "fp16" and not result.float16_arithmetic and "ARM" not in where
    hint = " Float16 arithmetic is off: --device arm keeps it where it is safe." * (
        is_off and "tflite" not in result.target
    )
    return f"It was checked on {where}.{hint}"


def limits_of(result: Conversion) -> list[str]:
    """What the original model does, and the shipped one does not."""
    lines = [each.text for each in result.changes if each.kind == "narrowing"]
    for cut in result.cuts:
        before, dropped = (listed(map(quoted, names), 12) for names in (cut.before, cut.dropped))
        lines.append(f"It ends before {before}, so your application must compute {dropped}.")
        lines += [f"Its new outputs are {listed(cut.outputs, 12)}."] if cut.outputs else []
    return lines


def type_limits(package: Package) -> list[str]:
    """What follows from a converted file's narrower types, from a runtime that loses an Inf, and from defaults."""
    accepted, lines = {each["name"]: each for each in package.described["accepts"]}, []
    for each in package.described["inputs"]:
        source, dtype = accepted[each["source"]], np.dtype(each["dtype"])
        if np.dtype(source["dtype"]).kind in "iu":
            (low, high), (least, most) = whole_range(dtype), whole_range(np.dtype(source["dtype"]))
            bounds = [source.get("limits", {}).get(side) for side in ("low", "high")]
            is_stated = "value" in source or all(bound is not None and low <= bound <= high for bound in bounds)
            if (least < low or high < most) and not is_stated:
                lines.append(f"{quoted(source['name'])} is {dtype} in the file, so it must lie from {low} to {high}.")
    if longest := [each.get("longest_free_dim") for each in accepted.values() if None in each["shape"]]:
        lines += [f"A free dim is at most {longest[0]:,}."] if longest[0] else []
    if names := [quoted(each["name"]) for each in package.described["outputs"] if each.get("refuses")]:
        lines.append(
            f"No input that makes {listed(names)} NaN or larger than 2^96. The runtime gives such values where the "
            "original has Inf, as after a division by zero or the logarithm of zero."
        )
    if defaults := package.described.get("defaults"):
        lines.append(f"The default of {listed(map(quoted, defaults))} is built in, and no other value can be given.")
    return lines


def _origin(described: dict[str, Any]) -> str:
    if "file" in described:
        return f"a constant of {shape_text(described['shape'])}, whose bare values are in {described['file']}"
    return f"a copy of {quoted(described['copy_of'])}"


def _has_cache(described: dict[str, Any], state: dict[str, str]) -> bool:
    """A state that may be empty, or that comes out with another size than it went in with."""
    inputs, outputs = ({each["name"]: each for each in described[side]} for side in ("accepts", "outputs"))
    return any(
        inputs[name]["limits"]["empty"] or any("+" in (dim or "") for dim in outputs.get(output, {}).get("dims", ()))
        for output, name in state.items()
    )


def _shape(original: dict[str, Any], in_file: dict[str, Any]) -> str:
    shape = [dim if size is None else size for size, dim in zip(original["shape"], original["dims"], strict=True)]
    shape = in_file.get("merged", shape)
    return shape_text([shape[0], *shape[2:], shape[1]] if in_file["channel_last"] else shape)


def _input_row(described: dict[str, Any], accepted: dict[str, Any]) -> tuple[str, ...]:
    name = described.get("blob") or described.get("file_name") or described["name"]
    return name, described["source"], described["dtype"], _shape(accepted, described), _layout(described)


def _layout(described: dict[str, Any]) -> str:
    if described.get("merged"):
        return f"with the original's leading axes merged, and then {_layout({**described, 'merged': None})}"
    if (axis := described.get("squeeze")) is not None:
        return f"as in ONNX, without axis {axis}"
    if described.get("batch_index", NO_BATCH_AXIS) != NO_BATCH_AXIS:
        return f"as in ONNX, with axis {described['batch_index']} as the batch"
    return "channel-last" if described["channel_last"] else "as in ONNX"


def check_row(check: Comparison) -> tuple[str, str, str]:
    sizes = ", ".join(f"{name} {shape_text(shape)}" for name, shape in check.shapes.items())
    return check.inputs, sizes, f"{check.error:.2g}"
