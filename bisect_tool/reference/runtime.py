"""The reference: onnxruntime on the CPU, with graph optimisation off."""

import os
import re
import threading
import timeit
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

from bisect_tool.errors import OUT_OF_MEMORY, SetupError, is_out_of_memory
from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.protos import declare, declare_rank
from bisect_tool.graph.serialised import Serialised
from bisect_tool.graph.slicing import Tensors, assemble, boundary_of, with_needed_producers, without_large_weights
from bisect_tool.graph.tensors import TensorStore
from bisect_tool.reference.interrupt import holding, interruptibly
from bisect_tool.text import printable

ELEMENTS = "bool double float float16 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
READABLE = frozenset(f"tensor({element})" for element in ELEMENTS.split())
MOST_WINDOW_NODES = 128
MOST_WINDOW_BYTES = 32 * 2**20  # Small windows reuse warm memory, which is quicker than asking for more.
REFERENCE = f"onnxruntime {onnxruntime.__version__}"
KEPT_SESSIONS = 2  # The user's model, and its latest cure.
OWN = "::own"
NOTHING: Tensors = {}


class ReferenceFailure(SetupError):
    """The reference cannot run this model, or cannot run it on these values."""


Session = Callable[[Tensors], dict[str, np.ndarray]]


def run_reference(model: onnx.ModelProto, feeds: Tensors, data_folder: Path | None = None) -> dict[str, np.ndarray]:
    """The outputs that numpy can hold."""
    tiny = sum(value.nbytes for value in feeds.values()) < 2**14 and len(model.graph.initializer) < 2
    return load_reference(model, data_folder, int(tiny), packs=False)(feeds)  # More threads would take longer to start.


def _loaded(
    model: onnx.ModelProto | Serialised, data_folder: Path | None, threads: int, packs: bool, optimises: bool = False
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # So that a Shape runs as soon as it can, and its input is freed.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if data_folder:
        folder = os.fsencode(data_folder)  # Its name may be no text.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        options.add_session_config_entry("session.disable_prepacking", str(int(not packs)))

    def load() -> onnxruntime.InferenceSession:
        with _as_failure():
            data = model.data if isinstance(model, Serialised) else model.SerializeToString()
            return onnxruntime.InferenceSession(
                data, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )

    return interruptibly(load, onnxruntime.RunOptions())


def time_optimised(graph: Graph, feeds: Tensors, threads: int, runs: int, seconds: float) -> list[float]:
    """Calls of onnxruntime with its usual settings: at least two, and no more once they have taken `seconds`."""
    session, options = _loaded(graph.serialised, graph.data_folder, threads, True, True), onnxruntime.RunOptions()

    def timed() -> list[float]:
        times, given = list[float](), dict(feeds)
        with _as_failure():
            while len(times) < 2 or (len(times) < runs and sum(times) < seconds):
                times.append(timeit.timeit(lambda: session.run(None, given, options), number=1))
        return times

    return interruptibly(timed, options)


def load_reference(
    model: onnx.ModelProto | Serialised,
    data_folder: Path | None = None,
    threads: int = 0,
    packs: bool = True,
    is_brief: bool = False,
) -> Session:
    """`run_reference`, for many inputs. Unless it `packs` external weights for speed, it uses them where they lie.

    If each run `is_brief`, none gets a thread for Ctrl-C's sake, which would take longer than the run.
    """
    session = _loaded(model, data_folder, threads, packs)
    names = list(dict.fromkeys(output.name for output in session.get_outputs() if output.type in READABLE))

    def run(feeds: Tensors) -> dict[str, np.ndarray]:
        run_options, given = onnxruntime.RunOptions(), dict(feeds)

        def compute() -> list[np.ndarray]:
            with _as_failure():
                return session.run(names, given, run_options) if names else []

        values = compute() if is_brief else interruptibly(compute, run_options)
        return {name: np.asarray(value) for name, value in zip(names, values, strict=True) if value is not None}

    return run


def session_of(graph: Graph, edited: onnx.ModelProto | None = None) -> Session:
    """`edited` was made by `without_large_weights`."""
    session = load_reference(edited or without_large_weights(graph), graph.data_folder, packs=False)
    weights = graph.large_weights
    return lambda feeds: session({**feeds, **weights})


@contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its errors share no base class.
        said = OUT_OF_MEMORY if is_out_of_memory(error) else _too_new(str(error))
        said = said or printable(" ".join(str(error).split()), 600)
        raise ReferenceFailure(f"The reference, {REFERENCE}, cannot run it: {said}") from None


def _too_new(said: str) -> str | None:
    """onnxruntime names its limits only when it refuses a model."""
    if found := re.search(r"Opset (\d+) is under development.*domain (?:ai.onnx)? is till opset (\d+)", said, re.S):
        cause = f"it is of opset {found[1]}, and the newest that this release knows is {found[2]}"
        again, change = f"with opset_version={found[2]}", f"m = onnx.version_converter.convert_version(m, {found[2]})"
    elif found := re.search(r"IR version: (\d+), max supported IR version: (\d+)", said):
        cause = f"its file is of IR version {found[1]}, and the newest that this release knows is {found[2]}"
        again, change = "with an older onnx", f"m.ir_version = {found[2]}"
    else:
        return None
    return (
        f"{cause}.\nUpgrade it (pip install -U onnxruntime), or export the model {again}, or convert the file:\n"
        f"python -c \"import onnx; m = onnx.load('MODEL.onnx'); {change}; onnx.save(m, 'older.onnx')\""
    )


def layered(*layers: Tensors) -> Tensors:
    """Each tensor from the first layer that has it."""
    return _Layers(*cast(Sequence[dict], layers))


class _Layers(ChainMap):
    """A ChainMap that asks `in` first, since a lazy layer may raise KeyError for other reasons."""

    def __getitem__(self, name: str) -> np.ndarray:
        for layer in self.maps:
            if name in layer:
                return layer[name]
        raise KeyError(name)


class Sessions:
    """The models that were loaded last. Loading a large one takes longer than ten runs of it."""

    def __init__(self) -> None:
        self._kept: dict[Graph, Session] = {}
        self._lock = threading.Lock()

    def of(self, graph: Graph) -> Session:
        with holding(self._lock):
            session = self._kept.pop(graph, None) or session_of(graph)
            # A seeded node draws the same numbers only on a session's first run.
            if not graph.has_random_nodes:
                self._kept = dict([*self._kept.items(), (graph, session)][-KEPT_SESSIONS:])
            return session


class Reference:
    """One graph on one sample: its outputs, every inner tensor, and any part run again on other values."""

    def __init__(
        self, graph: Graph, feeds: Tensors, scratch: Path, memory: int, sessions: Sessions | None = None
    ) -> None:
        self.graph, self.feeds, self.scratch, self.memory = graph, feeds, scratch, memory
        self._outputs: Tensors | None = None
        self._values: Tensors | None = None
        self._window_bytes = min(memory // 8, MOST_WINDOW_BYTES)
        self._store = TensorStore(scratch, memory // 2)
        for name, value in feeds.items():
            self._store[name] = value
        self._done, self._stride = 0, 2
        self._lock = threading.Lock()
        self._sessions = sessions or Sessions()

    @property
    def outputs(self) -> Tensors:
        """From the untouched model, which is all that a model that matches needs."""
        if self._outputs is None:
            with holding(self._lock):
                self._outputs = self._outputs or self.session()(self.feeds)
        return self._outputs

    def session(self) -> Session:
        return self._sessions.of(self.graph)

    @property
    def values(self) -> Tensors:
        """Every tensor that numpy can hold, but for the weights."""
        if self._values is None:
            self.work_ahead(until=lambda: False)
        assert self._values is not None
        return self._values

    def work_ahead(self, until: Callable[[], bool]) -> None:
        """Compute `outputs`, then as much of `values` as there is time for."""
        outputs = self.outputs
        while self._values is None and not until():
            with holding(self._lock):
                self._run_next_window(outputs)

    def _run_next_window(self, outputs: Tensors) -> None:
        if self._values is None:
            nodes = self.graph.nodes[self._done : self._done + self._stride]
            computed = self._run_window(nodes, self._store)
            for name, value in computed.items():
                self._store[name] = value
            self._done += len(nodes)
            # Sizes are not known yet, so each window's length follows from the one before.
            fitting = len(nodes) * self._window_bytes // (sum(value.nbytes for value in computed.values()) + 1)
            self._stride = max(1, min(fitting, 2 * len(nodes), MOST_WINDOW_NODES))
            if self._done == len(self.graph.nodes):
                self._values = layered(self._store, outputs)
                # Random operators have drawn anew, and all values must come from one draw.
                self._outputs = {name: self._values[name] for name in outputs}

    def on(self, feeds: Tensors, graph: Graph | None = None) -> "Reference":
        return Reference(graph or self.graph, feeds, self.scratch, self.memory, None if graph else self._sessions)

    def partial_values(self) -> Tensors:
        """The tensors that can be computed, of a sample that the whole model may be refused on."""
        known = dict(self.feeds)
        for start in range(0, len(self.graph.nodes), MOST_WINDOW_NODES):
            known |= self._run_window(self.graph.nodes[start : start + MOST_WINDOW_NODES], known, tolerant=True)
        return known

    def first_failing_node(self) -> Node | None:
        known = self.partial_values().keys()
        return next((node for node in self.graph.nodes if known.isdisjoint(node.writes)), None)

    def inputs_of(self, node: Node, values: Tensors) -> list[np.ndarray]:
        """The node's inputs in order, weights included."""
        return [values[name] if name in values else self.weight(name) for name in node.proto.input if name]

    def weight(self, name: str) -> np.ndarray:
        return self.array_of(self.graph.initializers[name])

    def array_of(self, tensor: onnx.TensorProto) -> np.ndarray:
        return onnx.numpy_helper.to_array(tensor, str(self.graph.data_folder or ""))

    def rerun(
        self, nodes: Collection[Node], replace: Tensors = NOTHING, offsets: Tensors = NOTHING, tolerant: bool = False
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Run `nodes` again, and yield what each computes.

        Its readers get a tensor from `replace` in place of what was computed, and with `offsets` added to it.
        Anything else that `nodes` do not make has its usual value. A `tolerant` run skips nodes that fail.
        """
        nodes = [node for node in sorted(nodes) if not self.graph.is_random(node)]
        readers = Counter(name for node in nodes for name in node.reads)
        live = TensorStore(self.scratch, self.memory // 4)
        known = layered(replace, live, self.values)
        for window in self._windows(nodes):
            computed = self._run_window(window, known, replace, offsets, tolerant)
            yield from computed.items()
            for node in window:
                # What numpy cannot hold is made again from its inputs, which must therefore stay.
                readers.subtract(node.reads if all(name in self.values for name in node.writes) else ())
            for name, value in computed.items():
                if readers[name] and name not in replace:
                    live[name] = value
            for name in {name for node in window for name in node.reads if not readers[name]}:
                live.discard(name)

    def _windows(self, nodes: Sequence[Node]) -> Iterator[list[Node]]:
        window: list[Node] = []
        room = self._window_bytes
        for node in nodes:
            window.append(node)
            room -= sum(self.values[name].nbytes for name in node.writes if name in self.values)
            if room <= 0 or len(window) >= MOST_WINDOW_NODES:
                yield window
                window, room = [], self._window_bytes
        if window:
            yield window

    def _run_window(
        self,
        nodes: Sequence[Node],
        known: Tensors,
        replace: Tensors = NOTHING,
        offsets: Tensors = NOTHING,
        tolerant: bool = False,
    ) -> dict[str, np.ndarray]:
        if not nodes:
            return {}
        model, feeds = self._window_model(nodes, known, replace, offsets)
        try:
            computed = self._run_loosely(model, feeds)
        except ReferenceFailure:
            if not tolerant:
                raise
            if len(nodes) == 1:
                return {}
            middle = len(nodes) // 2
            first = self._run_window(nodes[:middle], known, replace, offsets, tolerant)
            return first | self._run_window(nodes[middle:], layered(replace, first, known), replace, offsets, tolerant)
        names = (name for node in nodes for name in node.writes)
        return {name: computed[key] for name in names if (key := name + OWN if name in replace else name) in computed}

    def _run_loosely(self, model: onnx.ModelProto, feeds: Tensors) -> dict[str, np.ndarray]:
        """Without shapes, a wrong shape inference cannot get in the way. Some operators do need them, though."""
        try:
            return run_reference(model, feeds, self.graph.data_folder)
        except ReferenceFailure:
            del model.graph.input[:]
            model.graph.input.extend(declare(name, value) for name, value in feeds.items())
            return run_reference(model, feeds, self.graph.data_folder)

    def _window_model(
        self, nodes: Sequence[Node], known: Tensors, replace: Tensors, offsets: Mapping[str, np.ndarray]
    ) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
        kept = with_needed_producers(self.graph, nodes, known)
        boundary = boundary_of(kept)
        large = self.graph.large_weights
        model = assemble(self.graph, [node.proto for node in kept], (name for name in boundary if name not in large))
        feeds = {name: known[name] for name in boundary if name not in self.graph.weights}
        feeds |= {name: large[name] for name in boundary if name in large}
        read = {name for node in kept for name in node.reads}
        for proto in list(model.graph.node):
            for position, name in enumerate(proto.output):
                if name in replace or name in offsets:
                    proto.output[position] = name + OWN
                if name in replace and name in read:
                    feeds[name] = replace[name]
                elif name in offsets and name not in replace:
                    feeds[f"{name}::offset"] = offsets[name]
                    model.graph.node.append(onnx.helper.make_node("Add", [name + OWN, f"{name}::offset"], [name]))
        if self._values is not None:  # A target may have given another type.
            usual = self._values
            feeds = {name: _like(value, usual[name]) if name in replace else value for name, value in feeds.items()}
        model.graph.input.extend(declare_rank(name, value) for name, value in feeds.items())
        for name in (name for node in nodes for name in node.writes):
            model.graph.output.add(name=name + OWN if name in replace else name)
        return model, feeds


def _like(value: np.ndarray, usual: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return value.astype(usual.dtype, copy=False)
