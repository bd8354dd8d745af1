"""Reads a recipe: a tool chain as a convert command and a run command."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from bisect_tool.errors import UsageError
from bisect_tool.targets.backends.base import Backend
from bisect_tool.targets.backends.commands import Text
from bisect_tool.targets.backends.recipe import backend_of
from bisect_tool.targets.recipe_files import recipe_path, shipped_recipes
from bisect_tool.text import printable, quoted

FORMAT = 1
MOST_BYTES = 2**20
TENSOR_VALUES = {"name", "index", "shape", "dtype", "layout"}
OWN_VALUES = {"model", "sha256", "here"}

Word = Annotated[str, Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]
Command = Annotated[list[str], Meta(min_length=1)]
Type = Literal[
    "bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"
]


class Table(msgspec.Struct, forbid_unknown_fields=True):
    """A TOML table in which an unknown key is an error."""


class TensorList(Table):
    """A value that lists the tensors: text for each, joined or as several arguments."""

    each: str | list[str]
    join: str | None = None

    def __post_init__(self) -> None:
        self.each = [self.each] if isinstance(self.each, str) else self.each


class Inputs(Table):
    """`[inputs]`: how tensors are written for the runtime."""

    file: str
    encoding: Literal["npy", "raw", "text"]
    channel_last: list[Annotated[int, Meta(ge=3)]] = []
    types: dict[Type, Type] = {}
    shape_separator: str = ","
    lists: dict[Word, TensorList] = {}


class Outputs(Inputs):
    """`[outputs]`: how the runtime's tensors are read."""

    flatten: bool = False


class Convert(Table):
    """`[convert]`: the commands that convert, and the files that they need and make."""

    commands: list[Command] = []
    makes: list[str] = field(default_factory=lambda: ["$model"])
    files: dict[str, str] = {}
    environment: dict[Word, str] = {}


class Run(Table):
    """`[run]`: the command that runs the model, and what a device needs for it."""

    command: Command
    push: list[str] = []
    environment: dict[Word, str] = {}


class Recipe(Table):
    """A recipe's file."""

    format: int
    run: Run
    inputs: Inputs
    outputs: Outputs
    convert: Convert = field(default_factory=Convert)
    summary: str = "a recipe"
    has_run: str = ""
    requirements: list[Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][\w.-]*==\d[\w.+]*\Z")]] = []
    python: Annotated[str, Meta(pattern=r"\A[<>=!~\d][<>=!~\d.,* ]*\Z")] = ">=3.11"
    converted: bool = False
    options: dict[Word, str | int | float | bool] = {}
    precisions: dict[Literal["fp32", "fp16", "int8"], dict[Word, str]] = field(default_factory=lambda: {"fp32": {}})


def read_recipe(given: str) -> Backend:
    path = recipe_path(given) or Path(given)
    if not path.is_file():
        ours = ", ".join(each.name for each in shipped_recipes())
        raise UsageError(f"There is no recipe {quoted(given)}. Expected a file of yours, or one of {ours}.")
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ValueError("it is larger than 1 MB, which is the limit")
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if content.get("format") != FORMAT:
            raise ValueError(f"it must have the line `format = {FORMAT}`, which is the only format that we know")
        recipe = msgspec.to_builtins(msgspec.convert(content, Recipe))
        _check(recipe)
    except (ValueError, OSError, RecursionError, msgspec.ValidationError) as error:
        hint = " A command is a list of arguments, never one string." if re.search("`str`.*comm", str(error)) else ""
        raise UsageError(
            f"The recipe {quoted(given)} cannot be used: {printable(str(error), 400)}.{hint} See docs/recipes.md."
        ) from None
    options = {
        key: str(value).lower() if type(value) is bool else str(value) for key, value in recipe["options"].items()
    }
    recipe["options"] = _with_whole_paths(options, path.parent)
    if re.search(r"\$\{?here", str(recipe)):  # A reproducer holds the values, so this one only if it is used.
        recipe["precisions"] = {
            name: {**values, "here": str(path.parent.resolve())} for name, values in recipe["precisions"].items()
        }
    return backend_of({**recipe, "name": path.name})


def checked_options(backend: Backend, options: Mapping[str, str]) -> dict[str, str]:
    if unknown := [key for key in options if key not in backend.options]:
        raise UsageError(
            f"The recipe has no option {quoted(unknown[0])}. Its options are: {', '.join(backend.options) or 'none'}."
        )
    return _with_whole_paths(options, Path())


def _with_whole_paths(options: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Commands run in a scratch folder."""
    return {
        key: str((folder / Path(text).expanduser()).absolute()) if text.startswith(("./", "../", "~/")) else text
        for key, text in options.items()
    }


def _check(recipe: Mapping[str, Any]) -> None:
    convert, run, precisions = recipe["convert"], recipe["run"], list(recipe["precisions"].values())
    if not precisions:
        raise ValueError("`precisions` is empty")
    if taken := OWN_VALUES.intersection(set(recipe["options"]).union(*precisions)):
        raise ValueError(f"the name {min(taken)} is taken")
    known = OWN_VALUES | set(recipe["options"]) | set.intersection(*map(set, precisions))
    several: set[str] = set()
    for side in ("inputs", "outputs"):
        rules = recipe[side]
        _check_texts([rules["file"]], TENSOR_VALUES, f"{side}.file")
        for key, rule in rules["lists"].items():
            _check_texts(rule["each"], {*TENSOR_VALUES, "file"}, f"{side}.lists.{key}")
            (several if rule["join"] is None else known).add(f"{side}.{key}")
    if {"name", "index"}.isdisjoint(Text(recipe["inputs"]["file"]).get_identifiers()):
        raise ValueError("inputs.file needs $name or $index, since each input has a file of its own")
    for command in convert["commands"]:
        _check_texts(_not_lists(command, several), known, "convert.commands")
    _check_texts([*convert["files"].values(), *convert["environment"].values()], known, "convert")
    _check_texts(convert["makes"], {"model"}, "convert.makes")
    texts = [*_not_lists(run["command"], several), *run["push"], *run["environment"].values()]
    _check_texts(texts, known - {"sha256"}, "run")
    for name in (*convert["files"], *convert["makes"], recipe["inputs"]["file"], recipe["outputs"]["file"]):
        if not re.fullmatch(r"[\w${][\w${}./-]*", name) or ".." in PurePosixPath(name).parts:
            raise ValueError(f"{quoted(name)} must be a plain path inside the working folder")
    if recipe["converted"] and (len(convert["makes"]) != 1 or recipe["outputs"]["flatten"] or not convert["commands"]):
        raise ValueError("`converted` needs commands that make one file, and outputs that are not flattened")


def _not_lists(command: list[str], several: set[str]) -> Iterator[str]:
    return (text for text in command if text not in {f"${{{name}}}" for name in several})


def _check_texts(texts: Iterable[str], known: set[str], where: str) -> None:
    for text in texts:
        if "\0" in text or not Text(text).is_valid():
            raise ValueError(f"{quoted(text)} in {where} has a NUL, or a $ with no name after it. Write $$ for a $")
        if unknown := [name for name in Text(text).get_identifiers() if name not in known]:
            raise ValueError(
                f"${{{unknown[0]}}} has no value in {where}. These have: {', '.join(sorted(known))}. "
                "A list with no `join` must be a whole argument"
            )
