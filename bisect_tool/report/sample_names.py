"""The names of the user's sample files, which their terminal and report.json have, and nothing that is handed on.

The search knows samples only by number. A result has the files' names in `setup.inputs` and `samples`, and in
`setup.sample_files`, which leads back to the numbers.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from bisect_tool.search.result import Result
from bisect_tool.text import quoted

NUMBERED = re.compile(r"sample \d+")
OUR_OWN = re.compile(r"(sample \d+|generated from seed \d+|given as arrays|the validation data|from the dumps)(,|$)|$")
WORST = re.compile(r"off; the worst is '(.*)'$")
DERIVED = re.compile(r", (resized to|at step) .*")


def with_file_names(result: Result, files: Mapping[str, str]) -> Result:
    named = (result.setup.inputs, *_names(result), *(step.text for step in result.steps))
    used = {number: files[number] for text in named for number in NUMBERED.findall(text) if number in files}
    result = _renamed(result, lambda name: NUMBERED.sub(lambda found: used.get(found[0], found[0]), name, count=1))
    return replace(result, setup=replace(result.setup, sample_files=used))


def without_file_names(result: Result) -> Result:
    numbers = {file: number for number, file in result.setup.sample_files.items()}
    if not numbers:  # A run of an earlier release has no numbers, and the files' names in its log too.
        worst = (name for step in result.steps for name in WORST.findall(step.text))
        names = dict.fromkeys((DERIVED.sub("", result.setup.inputs), *_names(result), *worst))
        numbers = {name: f"sample {at}" for at, name in enumerate(names, 1) if not OUR_OWN.match(name)}
        steps = list(result.steps)
        for name, number in numbers.items():
            steps = [replace(step, text=step.text.replace(quoted(name), quoted(number))) for step in steps]
        result = replace(result, steps=tuple(steps))

    def numbered(name: str) -> str:
        file = max((each for each in numbers if f"{name},".startswith(f"{each},")), key=len, default=None)
        return name if file is None else numbers[file] + name[len(file) :]

    result = _renamed(result, numbered)
    return replace(result, setup=replace(result.setup, sample_files={}))


def _names(result: Result) -> tuple[str, ...]:
    return (result.samples.worst, *result.samples.names) if result.samples else ()


def _renamed(result: Result, rename: Callable[[str], str]) -> Result:
    if samples := result.samples:
        samples = replace(samples, worst=rename(samples.worst), names=tuple(map(rename, samples.names)))
    return replace(result, samples=samples, setup=replace(result.setup, inputs=rename(result.setup.inputs)))
