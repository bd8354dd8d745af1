"""The versions of a target's packages."""

from bisect_tool.targets.backends.base import Backend
from bisect_tool.targets.worker.process import Json


def reported_packages(backend: Backend, environment: Json) -> dict[str, str]:
    present, key = environment["packages"], _key(backend.package)
    # A build such as onnxruntime-gpu has a name of its own.
    builds = sorted((name for name in present if key and name.startswith(f"{key}_")), key=len)
    main = backend.package if key in present or not builds else builds[0].replace("_", "-")
    wanted = (main, *backend.reported, "numpy")
    places = {"": environment, " on the device": environment.get("device", {"packages": {}})}
    return {
        name + where: place["packages"][_key(name)]
        for where, place in places.items()
        for name in wanted
        if _key(name) in place["packages"]
    }


def runtime_requirements(backend: Backend, environment: Json) -> list[str]:
    """For another processor, the releases that this environment has. numpy must suit the Python there."""
    present = environment["packages"]
    return [
        *(f"{name}=={present[_key(name)]}" if _key(name) in present else name for name in backend.runtime),
        "numpy<3",
    ]


def _key(package: str) -> str:
    return package.lower().replace("-", "_")
