"""The C++ files for one shipped model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from bisect_tool.convert.cpp.call import batch_axis, statements
from bisect_tool.convert.cpp.settings import STATEMENTS
from bisect_tool.convert.cpp.spelling import NoCpp, identifiers, literal, type_name
from bisect_tool.targets.worker.process import Json
from bisect_tool.text import printable, shape_text

TEMPLATES = Path(__file__).parents[1] / "templates" / "cpp"


class Field(NamedTuple):
    """A member of `Inputs` or `Outputs`."""

    name: str
    type: str
    comment: str


def cpp_sources(described: Json, files: Sequence[str]) -> dict[str, str]:
    """By file name. There are none unless the target, each setting and each type has a known form in C++."""
    try:
        return _sources(described, files) if described["target"] in STATEMENTS else {}
    except NoCpp:
        return {}


def field_names(described: Json) -> tuple[dict[str, str], dict[str, str]]:
    """For the original's inputs, and for its outputs. They name the program's .npy files too."""
    outputs = (each["name"] for each in (*described["outputs"], *described["other_outputs"]))
    return identifiers("in", (each["name"] for each in described["accepts"])), identifiers("out", outputs)


def _sources(described: Json, files: Sequence[str]) -> dict[str, str]:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"literal": literal, "batch_axis": batch_axis}
    target, others, (inputs, outputs) = described["target"], described["other_outputs"], field_names(described)
    values = {
        "described": described,
        "files": files,
        "runtime": printable(" ".join(filter(None, described["runtime"].values()))),
        "settings": {key: list(STATEMENTS[target](key, value)) for key, value in described["settings"].items()},
        "inputs": _fields(described["accepts"], inputs),
        "outputs": _fields([*described["outputs"], *others], outputs),
        "constants": [
            (outputs[each["name"]], each["file"], literal(each["shape"])) for each in others if "file" in each
        ],
        "statements": list(statements(described, inputs, outputs)),
    }
    templates = {"run.cpp": "run.cpp.jinja", "model.h": "model.h.jinja", "runtime.h": f"{target}.h.jinja"}
    sources = {name: environment.get_template(template).render(values) for name, template in templates.items()}
    return sources | {"tensor.h": (TEMPLATES / "tensor.h").read_text(encoding="utf-8")}


def _fields(tensors: Sequence[Json], names: Mapping[str, str]) -> list[Field]:
    return [
        Field(
            names[each["name"]],
            type_name(each["dtype"]),
            f"{literal(each['name'])} {shape_text(each['shape']) if 'shape' in each else ''}".strip(),
        )
        for each in tensors
    ]
