"""What is wrong with the answer of a probe, in words."""

from bisect_tool.search.probes.probe import Probe


def what_is_wrong(probe: Probe, threshold: float | None = None) -> str:
    """What is wrong with the target's answer. Empty if it is right."""
    if probe.failure:
        return str(probe.failure)
    if missing := len(probe.expected) - len(probe.errors):
        return f"{missing} of its outputs are missing"
    return next((str(each) for each in probe.differences(threshold) if each.differs), "")
