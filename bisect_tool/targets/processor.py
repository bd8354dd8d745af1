"""The processor that a target's runs are made on, which is all that a verdict speaks of."""

from dataclasses import dataclass

from bisect_tool.targets.worker.process import Json
from bisect_tool.text import printable

FAMILIES = {"x86_64": "x86-64", "amd64": "x86-64", "aarch64": "ARM", "arm64": "ARM"}


@dataclass(frozen=True)
class Processor:
    """Prints as "an emulated ARM CPU (cortex-a76) with float16"."""

    family: str = ""
    has_float16: bool = False
    emulated: str = ""
    """The name of the CPU that qemu plays."""
    is_device: bool = False

    @classmethod
    def of(cls, environment: Json) -> "Processor":
        """From what a worker says of its surroundings."""
        place = environment.get("device", environment)
        machine = printable(place.get("machine", ""), 20)
        family = FAMILIES.get(machine.lower(), machine)
        return cls(family, place.get("float16", False), place.get("emulated", ""), "device" in environment)

    def __str__(self) -> str:
        float16 = f" {'with' if self.has_float16 else 'without'} float16" if self.family == "ARM" else ""
        if self.emulated:
            return f"an emulated ARM CPU ({self.emulated}){float16}"
        return f"the device ({self.family})" if self.is_device else f"this {self.family} machine"
