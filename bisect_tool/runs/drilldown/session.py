"""A run opened for looking into: its nodes, their errors, and what has been computed since."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.errors import SetupError, UsageError
from bisect_tool.graph.files import file_hash, load_graph
from bisect_tool.graph.model import Graph
from bisect_tool.runs.drilldown.bench import Bench, Probed, Saved
from bisect_tool.runs.drilldown.kept import Kept
from bisect_tool.runs.drilldown.looks import Look, look_at_all, look_at_one
from bisect_tool.runs.drilldown.outline import Entry, Outline, Scope
from bisect_tool.runs.drilldown.ports import Ports
from bisect_tool.runs.drilldown.standing import UNKNOWN, Errors, blames_of, merged, reported_errors
from bisect_tool.runs.folder import place_in, read_run, tolerance_of
from bisect_tool.search.result import Finding, Kind
from bisect_tool.text import printable, quoted

KEPT_PROBES = 64


class Session:
    """Opening it runs nothing. `measure`, `probe` and `save` do, one at a time, while other threads may read."""

    def __init__(self, path: Path, python: Path | None = None, model: Path | None = None) -> None:
        self.result = result = read_run(path)
        setup = result.setup
        usable = 1e-30 < setup.tolerance < 1e30 and 0 < setup.floor < 1e30  # A report may be a stranger's.
        self.tolerance = tolerance_of(self.result) if usable else Tolerance.of("fp32")
        self.notes: list[str] = []
        """What is unavailable, and why."""
        graph = self._model(model)
        self.has_model = graph is not None
        self.outline = Outline.of_model(graph) if graph else Outline.of_report(result, list(self._reproducers()))
        self.kept, self.ports, self.bench = Kept(result), Ports(self.outline), Bench(result, python)
        self.blames = blames_of(result, self.outline)
        self.errors = self._reported = reported_errors(result, self.outline, self.blames, self.tolerance.relative)
        self.looks: dict[Scope | Entry, Look] = {}
        self.probes: dict[Entry, Probed] = {}
        self.setbacks: dict[Scope, str] = {}
        """Why a graph could not be measured."""

    @property
    def culprits(self) -> list[Entry]:
        """Each finding's nodes, first the one where its error shows."""
        labels = (
            label
            for finding in self.result.findings
            for site in (finding.nodes, *finding.sites)
            for label in (site if finding.kind is Kind.DRIFT else reversed(site))
        )
        return [self.outline.by_label[label] for label in dict.fromkeys(labels) if label in self.outline.by_label]

    def look_for(self, entry: Entry) -> Look | None:
        """The look at this node that is most to be trusted."""
        looks = [look for key in (entry, entry.scope) if key and (look := self.looks.get(key))]
        return max(looks, key=lambda look: (bool(look.outputs_of(entry)), look.faithful), default=None)

    def can_measure_unasked(self, entry: Entry) -> bool:
        """A folder without its model may be a stranger's, and its target starts only when the user says so."""
        tried = entry.scope in self.looks or entry.scope in self.setbacks
        return self.has_model and not tried and self.bench.obstacle(entry) is None

    def measure(self, entry: Entry, closely: bool = False) -> Look:
        """Every node of this node's graph. `closely` goes on to this node alone if that gave no true values for it."""
        scope = self._runnable(entry)
        assert entry.node
        blamed = [(node, self.blames[each]) for node, each in scope.entries.items() if each in self.blames]
        try:
            stage = self.bench.stage(scope, [node for node, each in scope.entries.items() if self._fails(each)])
            if scope not in self.looks and scope not in self.setbacks:
                inner = [n for n, b in blamed if b.finding.kind is Kind.FUSION and scope.entries[n].label != b.site[-1]]
                self._add(scope, look_at_all(stage, [stage.prober.graph.by_label[node.label] for node in inner]))
        except (SetupError, UsageError) as error:
            self.setbacks[scope] = str(error)
            if not closely or isinstance(error, UsageError):
                raise
            stage = self.bench.stage(scope, [])
        look = self.look_for(entry)
        if closely and entry not in self.looks and not (look and look.faithful and look.outputs_of(entry)):
            self._add(entry, look_at_one(stage, stage.prober.graph.by_label[entry.node.label]))
        if (look := self.look_for(entry)) is None:
            raise SetupError(self.setbacks[scope])
        return look

    def probe(self, entry: Entry) -> Probed:
        self._runnable(entry)
        probed = self.bench.probe([entry])
        self.probes = dict([*self.probes.items(), (entry, probed)][-KEPT_PROBES:])
        return probed

    def save(self, entry: Entry) -> Saved:
        """A node that is only wrong together with others is saved with them."""
        scope, blame = self._runnable(entry), self.blames.get(entry)
        together = blame and blame.finding.kind not in (Kind.DRIFT, Kind.UNEXPLAINED)
        group = [each for each in scope.entries.values() if blame and each.label in blame.site] if together else []
        return self.bench.save(group or [entry], entry.label)

    def _runnable(self, entry: Entry) -> Scope:
        if obstacle := self.bench.obstacle(entry):
            raise SetupError(obstacle)
        assert entry.scope
        return entry.scope

    def _fails(self, entry: Entry) -> bool:
        blame = self.blames.get(entry)
        inside = (each for body in self.outline.bodies.get(entry, ()) for each in body.entries.values())
        return bool(blame and blame.finding.kind in (Kind.UNSUPPORTED, Kind.CRASH)) or any(map(self._fails, inside))

    def _add(self, key: Scope | Entry, look: Look) -> None:
        """Replaces `looks` and `errors` instead of changing them, since another thread may be reading."""
        self.looks = {**self.looks, key: look}
        errors = dict(self.errors)
        for entry in key.entries.values() if isinstance(key, Scope) else [key]:
            best = self.look_for(entry)
            # A reproducer has other inputs than the model had, so its errors do not belong in the model's list.
            if not (best and entry.node and entry.scope) or entry.scope.reproducer:
                continue
            row = best.errors.get(entry.node.label)
            measured = Errors(row.own, row.total, not best.faithful) if row and row.total is not None else UNKNOWN
            reported = self._reported.get(entry, UNKNOWN)
            stands = entry in self.blames or not best.faithful or self.bench.other_version is not None
            errors[entry] = merged(reported, measured, stands, self.tolerance.relative)
        errors = {entry: each for entry, each in errors.items() if each != UNKNOWN}
        self.errors = errors

    def _model(self, moved_to: Path | None) -> Graph | None:
        path = moved_to or Path(self.result.model.path)
        shown = quoted(str(moved_to or path.name))
        try:
            if not path.is_file():
                problem = f"The model {shown} is not here."
            elif file_hash(path) != self.result.model.sha256:
                problem = f"{shown} is not the model that this run was made from."
            else:
                return load_graph(path)
        except OSError as error:
            problem = f"The model {shown} cannot be read: {error.strerror}."
        except UsageError as error:
            problem = str(error)
        if moved_to:
            raise UsageError(f"--model: {problem} Expected the file whose SHA-256 is in report.json.")
        self.notes.append(f"{problem} This is what the report and the reproducers hold; --model PATH adds the graph.")
        return None

    def _reproducers(self) -> Iterator[tuple[Finding, Graph]]:
        for finding in self.result.findings:
            if finding.reproducer:
                with suppress(UsageError, OSError, ValueError):
                    yield finding, load_graph(place_in(self.result, f"{finding.reproducer}/model.onnx"))
                    continue
                self.notes.append(f"The model in {printable(finding.reproducer, 80)} is missing or cannot be read.")
