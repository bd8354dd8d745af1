"""What run.py does around the runtime for one model, as C++ statements: its checks, casts and changes of layout."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from bisect_tool.convert.cpp.spelling import literal, type_name
from bisect_tool.convert.templates.run import whole_range
from bisect_tool.targets.backends.ncnn import NO_BATCH_AXIS
from bisect_tool.targets.worker.process import Json
from bisect_tool.text import quoted

ALLOWED = {"fractions": "kFractions", "nan": "kNan", "minus_inf": "kMinusInf", "plus_inf": "kPlusInf"}


def statements(described: Json, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Iterator[str]:
    """From `given` to `outputs`. The two mappings have each tensor's field in those."""
    given = {name: f"given.{field}" for name, field in inputs.items()}
    dtypes = {each["name"]: each["dtype"] for each in described["accepts"]}
    for each in described["accepts"]:
        what, x = literal(f"The input {quoted(each['name'])}"), given[each["name"]]
        yield f"check_shape({what}, {x}, {', '.join(map(literal, _sizes(each)))});"
        in_file = [fed["dtype"] for fed in described["inputs"] if fed["source"] == each["name"]]
        yield from _value_check(what, x, each["dtype"], _limits(each, in_file))
    yield from _dim_checks(described, given)
    for at, each in enumerate(described["inputs"]):
        yield f"const auto& x{at} = {_as_converted(each, given[each['source']], dtypes[each['source']])};"
    views = ", ".join(f"x{at}.view()" for at in range(len(described["inputs"])))
    yield f"const std::vector<View> y = runtime_({{{views}}});"
    yield "Outputs outputs;"
    for at, each in enumerate(described["outputs"]):
        if refuses := each.get("refuses"):  # The runtime gives these where the original has Inf.
            above = refuses["above"] or math.inf
            limits = dict.fromkeys(ALLOWED, True) | {"nan": not refuses["nan"], "low": -above, "high": above}
            what = literal(f"The output {quoted(each['name'])}")
            yield from _value_check(what, f"cast<double>(y.at({at}))", "float64", limits)
        yield f"outputs.{outputs[each['name']]} = {_as_original(each, f'y.at({at})')};"
    known = given | {each["name"]: f"outputs.{outputs[each['name']]}" for each in described["outputs"]}
    for each in described["other_outputs"]:
        field = outputs[each["name"]]
        value = f"{field}_" if "file" in each else f"cast<{type_name(each['dtype'])}>({known[each['copy_of']]}.view())"
        known[each["name"]] = f"outputs.{field}"
        yield f"outputs.{field} = {value};"


def batch_axis(blob: Json) -> int | None:
    """On ncnn, the axis that is no part of a Mat's dims."""
    axis = blob.get("squeeze", blob.get("batch_index"))
    return None if axis == NO_BATCH_AXIS else axis


def _sizes(accepted: Json) -> tuple[list[int], list[int]]:
    """The least shape and the largest."""
    shape = np.shape(accepted["value"]) if "value" in accepted else accepted["shape"]
    longest, fewest = accepted["longest_free_dim"], int(not accepted["limits"]["empty"])
    least = [max(size or 0, own, fewest) for size, own in zip(shape, accepted["least_shape"], strict=True)]
    most = [longest if size is None else size for size in shape]
    pairs = zip(most, accepted["most_shape"], strict=True)
    return least, [size if capacity is None else min(size, capacity) for size, capacity in pairs]


def _limits(accepted: Json, in_file: list[str]) -> Json:
    """The stated ones, narrowed to what the converted file's types hold."""
    limits, own = dict(accepted["limits"]), np.dtype(accepted["dtype"])
    bounds = [(limits["low"], limits["high"])]
    if "value" in accepted:
        bounds.append((np.array(accepted["value"]).item(),) * 2)
    for dtype in (own, *map(np.dtype, in_file)):
        if own.kind != "f" or dtype.kind != "f":
            bounds.append(whole_range(dtype))
            limits |= dict.fromkeys(ALLOWED, False)
        elif dtype.itemsize < own.itemsize:  # From half a step above its largest value, a number rounds to Inf.
            largest = np.finfo(dtype).max
            high = math.nextafter(float(largest) + float(largest - np.nextafter(largest, dtype.type(0))) / 2, 0)
            bounds.append((-high, high))
    lows, highs = ([bound for bound in side if bound is not None] for side in zip(*bounds, strict=True))
    return limits | {"low": max(lows, default=-math.inf), "high": min(highs, default=math.inf)}


def _value_check(what: str, x: str, dtype: str, limits: Json) -> Iterator[str]:
    low, high = limits["low"], limits["high"]
    if np.dtype(dtype).kind == "f":
        allowed = " | ".join(flag for key, flag in ALLOWED.items() if limits[key]) or "0"
        yield f"check_values({what}, {x}, {literal(float(low))}, {literal(float(high))}, {allowed});"
    elif dtype == "bool" or (low, high) != whole_range(np.dtype(dtype)):
        low, high = (math.ceil(low), math.floor(high)) if low <= high else (1, 0)
        wide = "uint64_t" if dtype == "uint64" else "int64_t"
        yield f"check_values({what}, {x}, {wide}({literal(low)}), {wide}({literal(high)}));"


def _dim_checks(described: Json, given: Mapping[str, str]) -> Iterator[str]:
    first: dict[str, str] = {}
    for each in described["accepts"]:
        for axis, dim in enumerate(each["dims"]):
            size = f"{given[each['name']]}.shape[{axis}]"
            if dim and first.setdefault(dim, size) != size:
                message = f"The dim {quoted(dim)} has another size in {quoted(each['name'])} than elsewhere."
                yield f"refuse_unless({size} == {first[dim]}, {literal(message)});"
    for dim, parts in described["sums"].items():
        message = f"The dim {quoted(dim)} is not the sum of its parts."
        yield f"refuse_unless({first[dim]} == {' + '.join(first[part] for part in parts)}, {literal(message)});"


def _as_converted(described: Json, x: str, dtype: str) -> str:
    x = x if described["dtype"] == dtype else f"cast<{type_name(described['dtype'])}>({x}.view())"
    x = f"reshaped({x}, {literal(described['merged'])})" if "merged" in described else x
    x = f"move_axis({x}, 1, -1)" if described["channel_last"] else x
    return f"move_axis({x}, {axis}, 0)" if (axis := batch_axis(described)) else x


def _as_original(described: Json, y: str) -> str:
    y = f"cast<{type_name(described['dtype'])}>({y})"
    y = f"move_axis({y}, 0, {axis})" if (axis := batch_axis(described)) else y
    y = f"move_axis({y}, -1, 1)" if described["channel_last"] else y
    if "merged" in described:
        return f"reshaped({y}, {literal(described['shape'])})"
    if "axes" not in described:
        return y
    axes = [-1 if axis is None else axis for axis in described["axes"]]
    return f"with_axes({y}, {literal(axes)}, {described.get('file_rank', 0)})"
