"""User names, absolute paths and the names of sample files, taken out of text, results and models."""

import getpass
import re
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

import onnx
from google.protobuf.message import Message

import bisect_tool
from bisect_tool.report.sample_names import without_file_names
from bisect_tool.search.result import Result
from bisect_tool.targets.folders import cache_home

T = TypeVar("T")
USER = "USER"
SHORTEST_USER = 3  # A shorter name is also a word, a letter or a unit in most texts.
# PyTorch names nodes like `/features/Conv`, so a leading slash does not make a path. One of these does.
USUAL_ROOTS = "Applications Library Users Volumes home media mnt opt private root scratch srv tmp usr var workspace"
FILE_TYPES = "c cc cpp cu dll dylib h hpp ipynb json log npy npz onnx pt pth py pyd so txt"
PART = r"""[^\s/\\'"`<>|:;,()\[\]{}=*?]+"""
START = r"(?<![\w./\\~-])(?<![a-z]:(?=//))"
HOME_OF = re.compile(r"[/\\](?:home|Users)[/\\]+([^/\\]+)")
# These fields hold our own words or ONNX's, where a user called `max` or `tie` is not meant.
FIXED_FIELDS = frozenset({"dtype", "kind", "name", "op_type", "packages", "phase", "precision", "reproducer", "sha256"})
MESSAGE_FIELDS = frozenset({"inputs", "options", "reason", "remark", "warnings", "words"})
FREE_TEXT = ("doc_string", "metadata_props", "training_info", "denotation")


class Redactor:
    """Replaces paths and user names: equal ones equally and different ones differently, so that names stay matched."""

    def __init__(self, result: Result) -> None:
        places = {str(each) for each in _places(result) if each.parent != each}
        roots = {*USUAL_ROOTS.split(), *(place.split("/")[1] for place in places if place.startswith("/"))}
        with suppress(OSError):
            roots |= {each.name for each in Path("/").iterdir() if each.is_dir()}
        # Known places come first, because only they can be told to go on after a space.
        known = _any_of(form for place in places for form in (place, place.replace("\\", "\\\\")))
        self._path = re.compile(
            rf"(?:{START}|(?<=file://)|(?<=-[IL]))"
            rf"(?:(?:(?P<known>{known})|/(?:{_any_of(roots)})(?=/{PART})|[A-Za-z]:(?=\\|/[^/])|\\\\[\w.-]+(?=\\\w))"
            rf"(?![\w-]|\.\w)(?:[/\\]+{PART})*|(?:/{PART})+\.(?:{_any_of(FILE_TYPES.split())})(?![\w/]))"
        )
        users = {found for place in places for found in HOME_OF.findall(place)}
        with suppress(OSError, KeyError, RuntimeError):
            users.add(Path.home().name)
            users.add(getpass.getuser())
        names = _any_of(user for user in users if len(user) >= SHORTEST_USER)
        self._user = re.compile(rf"(?<![^\W\d_])(?:{names})(?![^\W\d_])")
        self._folders: dict[str, int] = {}

    def __call__(self, text: str) -> str:
        return self._user.sub(USER, self.paths(text))

    def paths(self, text: str) -> str:
        return self._path.sub(self._stand_in, text) if "/" in text or "\\" in text else text

    def _stand_in(self, found: re.Match[str]) -> str:
        path = found[0]
        file = "" if path == found["known"] or HOME_OF.fullmatch(path) else PureWindowsPath(path).name
        number = self._folders.setdefault(path.removesuffix(file), len(self._folders) + 1)
        return f"FOLDER{number}/{file}".removesuffix("/")

    def result(self, result: Result) -> Result:
        model = replace(result.model, path=PureWindowsPath(result.model.path).name)
        python = result.target.python and PureWindowsPath(result.target.python).name
        result = replace(without_file_names(result), model=model, target=replace(result.target, python=python))
        return self._value(result, self, lambda field: field not in FIXED_FIELDS)

    def messages(self, result: Result) -> Result:
        """Samples' files, and paths in text that may quote one: a node's name that looks like a path stays as it is."""
        return self._value(without_file_names(result), self.paths, lambda field: field in MESSAGE_FIELDS)

    def throughout(self, value: T, users: bool) -> T:
        """Of any other dataclass: paths, and if asked `users`, in all but its fixed words."""
        return self._value(value, self if users else self.paths, lambda field: field not in FIXED_FIELDS)

    def _value(self, value: Any, change: Callable[[str], str], is_free: Callable[[str], bool], field: str = "") -> Any:
        if type(value) is str:
            return change(value) if is_free(field) else value
        if isinstance(value, tuple | list):
            return type(value)(self._value(each, change, is_free, field) for each in value)
        if isinstance(value, dict):
            return {key: self._value(each, change, is_free, field) for key, each in value.items()}
        if not is_dataclass(value) or isinstance(value, type):
            return value
        new = {f.name: self._value(getattr(value, f.name), change, is_free, f.name) for f in fields(value)}
        if any(key in new and new[key] != getattr(value, key) for key in ("node", "nodes", "sites")):
            # A module that was read from such a name spells the same path with dots.
            new |= {key: empty for key, empty in (("source", None), ("modules", ())) if key in new}
        return replace(value, **new)

    def model(self, model: onnx.ModelProto) -> None:
        """Change it in place. Exporters fill doc strings and metadata with stack traces, so those go altogether."""
        model.DiscardUnknownFields()
        local = {name for function in model.functions for name in (function.name, function.domain) if name}
        self._message(model, local)

    def _message(self, message: Message, local: set[str]) -> None:
        for field, value in _fields_but_weights(message):
            if field.name in FREE_TEXT:
                message.ClearField(field.name)
            elif field.message_type:
                for each in [value] if isinstance(value, Message) else value:
                    self._message(each, local)
            elif field.name in ("op_type", "domain"):
                _change(message, field.name, lambda name: self(name) if name in local else self.paths(name))
            elif field.name in ("s", "strings", "string_data"):
                _change(message, field.name, lambda data: self.paths(data.decode("latin-1")).encode("latin-1"))
            elif field.type == field.TYPE_STRING and not _names_an_attribute(message, field.name):
                _change(message, field.name, lambda text: self(text) if isinstance(text, str) else "")


def _fields_but_weights(message: Message) -> list[tuple[Any, Any]]:
    if not isinstance(message, onnx.TensorProto):
        return list(message.ListFields())
    names = ("name", "doc_string", "metadata_props", "string_data")  # Listing `raw_data` would copy it.
    return [(message.DESCRIPTOR.fields_by_name[name], value) for name in names if (value := getattr(message, name))]


def _names_an_attribute(message: Message, field: str) -> bool:
    return isinstance(message, onnx.AttributeProto) or field == "attribute"


def _change(message: Message, field: str, change: Callable[[Any], Any]) -> None:
    value = getattr(message, field)
    if isinstance(value, str | bytes):
        setattr(message, field, change(value))
    else:
        value[:] = [change(each) for each in value]


def _places(result: Result) -> Iterable[Path]:
    places = [
        Path.cwd(),
        cache_home(),
        Path(sys.prefix),
        Path(tempfile.gettempdir()),
        Path(bisect_tool.__file__).parent,
    ]
    with suppress(RuntimeError):
        places.append(Path.home())
    places += [Path(each).parent for each in (result.model.path, result.target.python) if each]
    places += [result.folder.absolute(), result.folder.resolve()] if result.folder else []
    return (each for each in places if each.is_absolute())


def _any_of(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(set(words), key=len, reverse=True))) or "(?!)"
