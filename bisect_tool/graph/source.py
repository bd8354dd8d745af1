"""The torch module and the line of Python that made a node, as far as the exporter recorded them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath

import onnx

from bisect_tool.graph.protos import all_graphs, all_nodes

# With dynamo=True, a Python traceback: the innermost frame comes last, and its code follows each frame.
TRACEBACK_FRAME = re.compile(r'^ *File "([^"\n]+)", line (\d{1,9}).*(?:\n {4}(.*))?', re.M)
# With dynamo=False and verbose=True, `file(line): function` in the doc string: the innermost frame comes first.
TORCHSCRIPT_FRAME = re.compile(r"^(.+\.py)\((\d{1,9})\): ()", re.M)
# With dynamo=False, the name itself: `/layers.0/attn/MatMul_1`.
SCOPED_NAME = re.compile(r"((?:/[\w.]+)+)/[A-Z]\w*")
TORCHS_OWN = re.compile(r"(^|/)torch/(_|(amp|ao|autograd|export|functional|fx|jit|nn|onnx|utils)\b)|<eval_with_key>")
INSTALLED = re.compile(r"^.*/(?:site|dist)-packages/")


@dataclass(frozen=True)
class Source:
    """Where a node is in the code that the model was exported from. What is not known is empty."""

    module: str = ""
    """As `named_modules()` gives it, such as `layers.0.attn`. Empty for the model's own `forward` too."""
    module_class: str = ""
    file: str = ""
    """Its name, or its path within an installed package. Never a path of the exporting machine."""
    line: int | None = None
    code: str = ""


@dataclass(frozen=True)
class ModuleGroup:
    """The modules, alike but for their numbers, in which a finding has sites."""

    modules: str
    """As in `layers.*.attn`."""
    sites: int
    affected: int
    total: int
    """How many such modules the model has."""


def source_of(node: onnx.NodeProto) -> Source | None:
    metadata = {each.key: each.value for each in node.metadata_props if isinstance(each.value, str)}
    # `: Net/layers.0: Block/add: aten.add.Tensor` ends with the operator, after the modules around it.
    scopes = [scope.partition(": ") for scope in metadata.get("namespace", "").split("/")[:-1]]
    module, _, kind = scopes[-1] if scopes else (_module_in_name(node.name), "", "")
    frames = TRACEBACK_FRAME.findall(metadata.get("pkg.torch.onnx.stack_trace", ""))[::-1]
    frames += TORCHSCRIPT_FRAME.findall(node.doc_string) if isinstance(node.doc_string, str) else []
    for path, line, code in frames:
        if not TORCHS_OWN.search(path := path.replace("\\", "/")):
            file = INSTALLED.sub("", path) if INSTALLED.match(path) else PureWindowsPath(path).name
            return Source(module, kind.rpartition(".")[2], file.lstrip("/"), int(line), code.strip())
    return Source(module, kind.rpartition(".")[2]) if module or kind else None


def _module_in_name(name: str) -> str:
    """A numbered child repeats its parent's name: `/features/features.1/Conv` is in `features.1`."""
    parts: list[str] = []
    for part in found[1].split("/")[1:] if (found := SCOPED_NAME.fullmatch(name)) else ():
        if parts and part.startswith(f"{parts[-1]}."):
            parts.pop()
        parts.append(part)
    return ".".join(parts)


def module_groups(sites: Sequence[str], every_module: Iterable[str]) -> tuple[ModuleGroup, ...]:
    """`sites` has the module of each site of a finding. The group with the most sites comes first."""
    known = {parent for module in set(every_module) for parent in module_path(module)} | set(sites)
    totals, affected = Counter(map(_without_numbers, known)), Counter(map(_without_numbers, set(sites)))
    one_of = {_without_numbers(module): module for module in sites}
    return tuple(
        ModuleGroup(one_of[pattern], count, 1, 1)
        if affected[pattern] == 1
        else ModuleGroup(pattern, count, affected[pattern], totals[pattern])
        for pattern, count in Counter(map(_without_numbers, sites)).most_common()
    )


def module_path(module: str) -> list[str]:
    """The modules around it and itself, the outermost first: `a`, `a.0`, `a.0.b`."""
    return [module[: end.start()] for end in re.finditer(r"\.|$", module)][:32] if module else []


def _without_numbers(module: str) -> str:
    return ".".join("*" if part.isdigit() else part for part in module.split("."))


def without_metadata(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with no doc strings or metadata, which exporters fill with stack traces and their absolute paths."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graphs = all_graphs(copy)
    values = [each for g in graphs for group in (g.input, g.output, g.value_info, g.initializer) for each in group]
    for part in (copy, *copy.functions, *graphs, *all_nodes(copy), *values):
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    return copy
