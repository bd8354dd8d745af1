"""What `--observed` names: the outputs that an application saved, in whatever order and padding it had them."""

from contextlib import suppress
from dataclasses import replace

from bisect_tool.errors import UsageError
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.images import FITS, Preprocessing
from bisect_tool.inputs.samples import Arrays, read_samples
from bisect_tool.inputs.specs import InputSpec, input_specs, with_shapes
from bisect_tool.runs.source import Source
from bisect_tool.search.checks.observed import Observed
from bisect_tool.search.evidence.mistakes import output_orders
from bisect_tool.spec import RunSpec


def read_observed(spec: RunSpec, source: Source, outputs: Tensors) -> Observed:
    """`outputs` are the reference's, which give the types and shapes."""
    seen: Arrays = {}
    for item in spec.observed:
        named = {name: value for name, value in outputs.items() if item.startswith(f"{name}=")}
        try:
            seen |= _read(item, named or outputs)
        except UsageError as error:
            said = str(error).replace("--input", "--observed").replace("model expects", "outputs are")
            raise UsageError(said.replace("The input", "The output").replace("no input", "no output")) from None
    right, other_fits = source.preprocessing, {}
    if right and isinstance(spec.inputs, tuple):
        specs = with_shapes(input_specs(source.graph), spec.shapes)
        for fit in (each for each in FITS if each != right.fit):
            other_fits[fit] = read_samples(spec.inputs, specs, replace(right, fit=fit))[0].load()
    return Observed(seen, right, other_fits)


def _read(item: str, outputs: Tensors) -> Arrays:
    """A file of the wrong size is refused in terms of the output's own shape."""

    def read_as(shapes: dict[str, tuple[int, ...] | None]) -> Arrays:
        specs = {name: InputSpec(name, value.dtype, shapes.get(name)) for name, value in outputs.items()}
        return read_samples([item], specs, Preprocessing())[0].load()

    sizes = {name: {order.size for _, order in output_orders(value.shape)} for name, value in outputs.items()}
    # Files with a shape of their own are read with none expected, and the others as flat buffers.
    for shapes in ({}, *({name: (size,)} for name in sizes for size in sizes[name] if size != outputs[name].size)):
        with suppress(UsageError):
            found = read_as(dict(shapes))
            if all(value.size in sizes[name] for name, value in found.items()):
                return found
    return read_as({name: value.shape for name, value in outputs.items()})
