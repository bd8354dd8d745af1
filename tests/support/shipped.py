"""A folder packed from a model as it is, with no cures."""

from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from helpers import save

from bisect_tool.convert.packing import pack
from bisect_tool.convert.result import Conversion
from bisect_tool.convert.running import run_folder
from bisect_tool.graph.model import Graph
from bisect_tool.report.ship_readme import ship_readme
from bisect_tool.rewrite.interface import Interface
from bisect_tool.runs.opening import open_run
from bisect_tool.spec import RunSpec

SHIP = Path("ship")


@contextmanager
def packed(model, target, sample, limits=None, precision="fp32", options=None, interface=None, original=None, **more):
    """`original` is the user's model and sample, if they differ from those that are converted."""
    spec = RunSpec.of(model=save(model), target=target, inputs=sample, precision=precision, options=options)
    with open_run(spec) as run:
        prober = run.prober(run.reference(sample))
        users = (Graph(original[0]), original[1]) if original else (run.graph, sample)
        package = pack(prober, interface or Interface(), *users, limits or {}, SHIP, Path("beside"), **more)
        yield SimpleNamespace(
            package=package,
            journal=run.journal,
            readme=ship_readme(Conversion("m.onnx", target, precision, 1e-3, Path(), package=package)),
            run=lambda *samples, timeout=60: run_folder(run.converter, SHIP, samples, timeout, run.journal),
        )
