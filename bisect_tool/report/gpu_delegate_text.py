"""What Android's GPU delegate would leave to the CPU, for the summary and the shipped README."""

from collections.abc import Iterator

from bisect_tool.convert.result import GpuDelegate
from bisect_tool.report.markdown_text import table
from bisect_tool.text import counted, listed

SOURCE = "This is read from LiteRT 2.1.2's source, and was not run on a GPU."
FLOAT16 = (
    "**From Java or Kotlin the delegate computes in float16 by default**, which was not run, and can overflow. "
    "`setPrecisionLossAllowed(false)` keeps float32."
)


def gpu_delegate_line(gpu: GpuDelegate) -> str:
    names = listed(dict.fromkeys(name for name, _, _ in gpu.refused), 4)
    return f"{_outcome(gpu)}{f', because of {names}' if names else ''}. {SOURCE}"


def gpu_delegate_section(gpu: GpuDelegate) -> Iterator[str]:
    yield "## On Android's GPU"
    yield f"{_outcome(gpu)}. {SOURCE}"
    if gpu.refused:
        rows = ((name, why, f"{count:,}") for name, why, count in gpu.refused)
        yield table(("Operator", "Why it fails" if gpu.fails else "Why it is refused", "Count"), rows)
    if not gpu.fails and (others := gpu.on_cpu - sum(count for _, _, count in gpu.refused)):
        yield f"These cut the graph into parts, and it takes only the largest. That leaves {others:,} more to the CPU."
    if gpu.on_cpu < gpu.operators:
        yield FLOAT16


def _outcome(gpu: GpuDelegate) -> str:
    if gpu.fails:
        return "Android's GPU delegate could not be applied to this file"
    if gpu.on_cpu:
        return f"Android's GPU delegate would leave {gpu.on_cpu:,} of {counted(gpu.operators, 'operator')} to the CPU"
    return "Android's GPU delegate would take every operator"
