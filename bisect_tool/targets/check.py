"""Finds set-up faults before a long run."""

import platform
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from bisect_tool.errors import SetupError, UsageError
from bisect_tool.targets import environments
from bisect_tool.targets.backends.base import Backend
from bisect_tool.targets.conformance import Requirement, trials
from bisect_tool.targets.devices.device import Device
from bisect_tool.targets.launch import Launch, launch
from bisect_tool.targets.processor import Processor
from bisect_tool.targets.registry import BACKENDS, TargetChoice
from bisect_tool.text import quoted

# How each runtime's files begin, where they say.
MAGIC = {
    "tflite": rb"....TFL3",
    "ncnn": rb"7767517\s",
    "openvino": rb"<\?xml.{0,80}<net ",
}
# FastRPC's words, and MACE's. They go to the system's log, and not always to the runtime's.
UNSIGNED = re.compile(r"signature verify start failed|Request unsigned PD failed")
UNSIGNED_CURE = (
    "The DSP refuses unsigned code. From the Snapdragon 855 on, have the runtime ask for an unsigned protection "
    "domain (in MACE, SetHexagonToUnsignedPD). Otherwise it takes a rooted phone without secure boot, "
    "signed by the Hexagon SDK's testsig.py."
)


def check_setup(
    target: str,
    python: Path | None = None,
    device: str | None = None,
    options: Mapping[str, str] | None = None,
    precision: str | None = None,
    converted: Path | None = None,
    announce: Callable[[str], None] = lambda _: None,
) -> Iterator[Requirement]:
    """Each check as it is made. They stop at a fault that leaves nothing more to try."""
    with launch(target, python, device) as launched:
        backend, title = launched.choice.backend, f"reaches {launched.address}"
        try:
            if there := launched.device:
                yield Requirement(f"{title}, which is {there.machine}")
            title = "the converted file fits"
            if converted:
                yield Requirement(title, _misfit(converted, backend, there.machine if there else platform.machine()))
            title = "starts, and runs a model"
            yield from _tried(launched, options or {}, precision or backend.precisions[0], announce)
        except SetupError as error:
            yield Requirement(title, str(error))


def ready_targets() -> list[str]:
    return [name for name, backend in BACKENDS.items() if environments.is_installed(TargetChoice(backend))]


def check_device(device: str) -> Iterator[Requirement]:
    with launch("onnxruntime", None, device) as launched:
        try:
            there = (
                launched.device.machine if launched.device else Processor.of(launched.pool(print).first.environment())
            )
            yield Requirement(f"reaches {device if launched.address is None else launched.address}, which is {there}")
        except SetupError as error:
            yield Requirement(f"reaches {launched.address}", str(error))


def _tried(
    launched: Launch, options: Mapping[str, str], precision: str, announce: Callable[[str], None]
) -> Iterator[Requirement]:
    converter = launched.converter(options, precision, False, announce)
    device = launched.device
    since = device.ask("date +%s") if device else ""
    for check in trials(converter):
        if check.fault and UNSIGNED.search(converter.worker.log.read_text("utf-8", "replace") + _log(device, since)):
            check = replace(check, fault=f"{check.fault}\n{UNSIGNED_CURE}")
        yield check


def _log(device: Device | None, since: str) -> str:
    if not device or not since.isdigit():
        return ""
    logs = f"logcat -d -T {since}.0; journalctl --no-pager --since @{since}"
    return device.ask(f"{{ {logs}; }} 2>/dev/null | grep -E '{UNSIGNED.pattern}'")


def _misfit(file: Path, backend: Backend, machine: str) -> str | None:
    shown = quoted(str(file))
    if not file.is_file():
        raise UsageError(f"--converted {shown} is not a file.")
    with file.open("rb") as content:
        start = content.read(200)
    by_content = next((name for name, magic in MAGIC.items() if re.match(magic, start, re.S)), None)
    takes = backend.artifact.suffixes if backend.artifact else ()
    suffix = file.suffix.lower()
    by_name = (name for name, each in BACKENDS.items() if each.artifact and suffix in each.artifact.suffixes)
    owner = by_content or next(by_name, None)
    if owner not in (None, backend.name) and not (backend.name not in BACKENDS and suffix in takes):
        return f"{shown} is built for {owner}, not {backend.name}. Give --target {owner}, or convert it again."
    if not backend.artifact:
        return f"{backend.name} runs no converted files. Leave out --converted."
    if suffix not in takes or (backend.name in MAGIC and not by_content):
        return f"{shown} is no model for {backend.name}. Expected what its converter writes: {' or '.join(takes)}."
    return backend.artifact.misfit(file, machine)
