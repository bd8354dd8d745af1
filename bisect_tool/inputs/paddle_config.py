"""The `config.txt` of Paddle-Lite's accuracy benchmark."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from bisect_tool.errors import UsageError
from bisect_tool.text import parse_channels, quoted

LIST = "ground_truth_images_path"
KEYS = (LIST, "label_path", "resize_short_size", "crop_size", "mean", "scale", "topk", "store_result_as_image")
SETTING = re.compile(r"""\s*["']?([\w-]+)["']?(?:\s*[:=]|[\s;,])\s*(.*?)(?:\s+#.*)?""")


@dataclass(frozen=True)
class PaddleConfig:
    """What a config names and sets."""

    samples: Path
    names: Path | None
    image: dict[str, Any]
    """Keywords for `Preprocessing`."""
    top_k: int | None


def is_config(lines: list[str]) -> bool:
    return any(_key(found) in KEYS[:4] for found in map(SETTING.fullmatch, lines[:100]) if found)


def read_config(path: Path, lines: list[str]) -> PaddleConfig:
    shown = quoted(str(path))
    given: dict[str, str] = {}
    for found in filter(None, map(SETTING.fullmatch, lines)):
        key, value = _key(found), found[2].strip(" \t;,\"'")
        if key not in KEYS and (close := difflib.get_close_matches(key, KEYS, 1, 0.75)):
            raise UsageError(f"{shown} has the key {quoted(found[1])}. Did you mean {close[0]}?")
        if key in KEYS and given.setdefault(key, value) != value:
            raise UsageError(f"{shown} gives {key} twice, with different values. Keep one.")
    if not given.get(LIST):
        raise UsageError(f"{shown} has no {LIST}. Expected a line such as {LIST}:val_list.txt")

    def whole(key: str) -> int | None:
        if key in given and not re.fullmatch(r"0*[1-9][0-9]{0,4}", given[key]):
            raise UsageError(f"{shown} has {key} {quoted(given[key])}. Expected a whole number above 0.")
        return int(given[key]) if key in given else None

    short_side, crop = whole("resize_short_size"), whole("crop_size")
    if short_side and crop and short_side < crop:
        raise UsageError(f"{shown} has a crop_size of {crop}, which is more than its resize_short_size.")
    image: dict[str, Any] = {"fit": "crop", "short_side": short_side, "size": crop and (crop, crop)}
    image |= {key: parse_channels(f"{shown} has {key}", given[key]) for key in ("mean", "scale") if key in given}
    samples = _located(given[LIST], path)
    return PaddleConfig(
        samples, _located(given["label_path"], path) if given.get("label_path") else None, image, whole("topk")
    )


def _key(found: re.Match[str]) -> str:
    return found[1].lower().replace("-", "_")


def _located(text: str, config: Path) -> Path:
    """The path is often the phone's. Then its longest tail that exists beside the config counts."""
    given = PurePosixPath(text.replace("\\", "/"))
    tails = (config.parent.joinpath(*given.parts[start:]) for start in range(len(given.parts)))
    if found := next(filter(Path.is_file, tails), None):
        return found
    raise UsageError(
        f"{quoted(str(config))} names {quoted(text)}, which is not on this machine. "
        f"Put {quoted(given.name)} beside the config, alone or within its folders."
    )
